//! A file as a tree of values that remember where they were written. JSON is read as the YAML that it is.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{
    DuplicateKeyPolicy, Error, Location, MessageFormatter, NonFiniteFloatPolicy, Spanned, UserMessageFormatter,
};

use super::{Diagnostic, Severity};
use crate::definition::model::Name;
use crate::expr::bounds::Bounds;
use crate::expr::value::{Number, Value};

/// Leaves room for the descriptors in which expressions see a definition.
fn max_nesting() -> usize {
    Bounds::current().nesting - 2
}

/// For each usual `max.flow`, or part of one.
const MAX_NODES: usize = 250_000;

pub(super) struct Node {
    pub value: Value,
    /// The key that it stands under, or nothing in a list.
    pub key: Name,
    pub key_span: Option<Range<usize>>,
    pub value_span: Range<usize>,
    /// The items of a list, or the entries of a map with any repeated keys.
    pub children: Vec<Node>,
}

impl Node {
    pub fn parse(source: &str) -> Result<Self, Box<Diagnostic>> {
        Self::parse_up_to(source, MAX_NODES * Bounds::current().flow.div_ceil(Bounds::DEFAULT.flow))
    }

    fn parse_up_to(source: &str, max_nodes: usize) -> Result<Self, Box<Diagnostic>> {
        let options = serde_saphyr::options! {
            strict_booleans: true,
            allow_numeric_underscores: false,
            null_as_string: true,
            reject_unsupported_tags: true,
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            with_snippet: false,
            duplicate_keys: DuplicateKeyPolicy::PassThrough,
            budget: serde_saphyr::budget! {
                max_depth: max_nesting(),
                max_nodes: max_nodes,
                max_events: 4 * max_nodes,
                enforce_alias_anchor_ratio: false,
            },
        };
        let mut root: Self = serde_saphyr::from_str_with_options(source, options)
            .map_err(|error| Box::new(explain(source, max_nodes, &error)))?;
        root.finish(source)?;
        Ok(root)
    }

    /// Reads each number again from the source, because the parser rounds it, and then fills in the collections.
    fn finish(&mut self, source: &str) -> Result<(), Box<Diagnostic>> {
        self.children.iter_mut().try_for_each(|child| child.finish(source))?;
        let children = self.children.iter();
        self.value = match &self.value {
            Value::Array(_) => Value::array(children.map(|item| item.value.clone())),
            Value::Object(_) => Value::object(children.map(|entry| (entry.key.clone(), entry.value.clone()))),
            Value::Number(parsed) => {
                // A tag, as in `!!float "1.10"`, makes a number of quoted text.
                let text = source.get(self.value_span.clone()).unwrap_or_default().trim_matches(['"', '\'']).trim();
                match Number::parse(text).filter(|written| written.as_f64() == parsed.as_f64()) {
                    Some(written) => written.into(),
                    None if parsed.as_f64().is_finite() => return Ok(()),
                    None => {
                        let message = format!("invalid YAML: JSON has no such number as `{text}`");
                        return Err(Box::new(Diagnostic::new(source, self.span(), Severity::Error, message)));
                    }
                }
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    /// Where to point at it: a scalar itself, and anything larger by its key.
    pub fn span(&self) -> Range<usize> {
        match self.value {
            Value::Null | Value::Array(_) | Value::Object(_) => self.name_span(),
            _ => self.value_span.clone(),
        }
    }

    pub fn name_span(&self) -> Range<usize> {
        self.key_span.clone().unwrap_or(self.value_span.clone())
    }

    /// How to call it in a message.
    pub fn label(&self) -> String {
        if self.key.is_empty() { "this".to_owned() } else { format!("`{}`", self.key) }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Object(_))
    }

    pub fn child(&self, key: &str) -> Option<&Node> {
        self.children.iter().find(|child| &*child.key == key)
    }
}

/// A document other than a flow, which may be much larger.
pub fn parse_yaml(source: &str) -> Result<Value, String> {
    let parse =
        || Node::parse_up_to(source.strip_prefix('\u{feff}').unwrap_or(source), 8 * MAX_NODES).map(|it| it.value);
    stacker::maybe_grow(super::STACK, super::STACK, parse).map_err(|it| format!("line {}: {}", it.line, it.message))
}

fn explain(source: &str, max_nodes: usize, error: &Error) -> Diagnostic {
    let at = error.location().map_or(0, |location| location.span().offset() as usize);
    let at = source.char_indices().nth(at).map_or(source.trim_end().len(), |(at, _)| at);
    let message = match error {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("the file is nested deeper than the limit of {} levels (`max.nesting`, less two)", max_nesting())
        }
        Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => {
            format!(
                "the file is too large: with its aliases expanded, it has over {max_nodes} keys and values (`max.flow`)"
            )
        }
        Error::MultipleDocuments { .. } => "a file holds one document, and this is a second".to_owned(),
        _ => format!("invalid YAML: {}", UserMessageFormatter.format_message(error)),
    };
    let mut diagnostic = Diagnostic::new(source, at..at + 1, Severity::Error, message);
    if diagnostic.excerpt.trim_start().starts_with("```") {
        diagnostic.help("this line is a Markdown fence; remove the lines that begin with ```".to_owned());
    } else if [": ${", "- ${", "[${", ", ${"].iter().any(|unquoted| diagnostic.excerpt.contains(unquoted)) {
        diagnostic.help("put the expression in single quotes: '${ ... }'".to_owned());
    }
    diagnostic
}

fn span_of(location: Location) -> Range<usize> {
    let start = location.span().byte_offset().unwrap_or(0) as usize;
    start..start + location.span().byte_len().unwrap_or(0) as usize
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value: Content(value, children), defined, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { value, key: Name::default(), key_span: None, value_span: span_of(defined), children })
    }
}

/// A collection's value is empty until [`Node::finish`].
#[derive(Default)]
struct Content(Value, Vec<Node>);

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Content::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E>(self, scalar: $type) -> Result<Self, E> {
            Ok(Self(scalar.into(), Vec::new()))
        }
    )*};
}

impl<'de> Visitor<'de> for Content {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_i128<E>(self, int: i128) -> Result<Self, E> {
        Ok(Self(Number::from_int(int).into(), Vec::new()))
    }

    fn visit_u128<E>(self, int: u128) -> Result<Self, E> {
        Ok(Self(Number::parse(&int.to_string()).map(Value::Number).unwrap_or_default(), Vec::new()))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.1.push(item);
        }
        Ok(Self(Value::array([]), self.1))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, node)) = entries.next_entry::<Spanned<String>, Node>()? {
            self.1.push(Node { key: key.value.into(), key_span: Some(span_of(key.defined)), ..node });
        }
        Ok(Self(Value::empty_object(), self.1))
    }
}
