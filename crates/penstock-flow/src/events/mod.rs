//! Which events a `listen` filter matches, and the topics by which a store finds its listeners.
//!
//! A filter's *pattern* is the part that reads no variable, so it is the same for every instance. A *topic* is a
//! hash of a pattern and the values that an instance expects. A listener and a publisher work out the same topic,
//! each from what it knows, so delivery is a look-up however many instances wait.

pub mod envelope;
mod filter;
pub mod lifecycle;

use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
pub(crate) use filter::Test;
use filter::{Reading, expression};
use sha2::{Digest, Sha256};

use crate::definition::model::{Expr, Name};
use crate::expr::bounds::Bounds;
use crate::expr::value::Value;
use crate::time::Timestamp;

pub type Topic = [u8; 16];

/// A listener and a publisher must agree, whatever their hosts' settings.
const BOUNDS: Bounds = Bounds { value: Bounds::HIGHEST.value, nesting: Bounds::HIGHEST.nesting + 4, ..Bounds::DEFAULT };

/// Publishers choose the types, so what is remembered of them is bounded.
const MAX_TYPES: usize = 4096;

/// What a flow is given of an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Read {
    Data,
    Envelope,
    Raw,
}

impl Read {
    pub(crate) const WORDS: [(&str, Self); 3] =
        [("data", Self::Data), ("envelope", Self::Envelope), ("raw", Self::Raw)];

    pub(crate) fn of(self, event: &Value, raw: Option<&[u8]>) -> Value {
        let (data, encoded) = (event.get("data"), event.get("data_base64"));
        let kind = event.get("datacontenttype").and_then(Value::as_str);
        let is_json = kind.is_none_or(|kind| kind.to_ascii_lowercase().contains("json"));
        match (self, raw, data) {
            (Self::Envelope, ..) => event.clone(),
            (Self::Raw, Some(raw), _) => BASE64_STANDARD.encode(raw).into(),
            (Self::Raw, _, Some(data)) => {
                BASE64_STANDARD.encode(if is_json { data.to_json() } else { data.to_text() }).into()
            }
            (Self::Raw, ..) => encoded.cloned().unwrap_or_else(|| "".into()),
            (Self::Data, ..) => data.or(encoded).cloned().unwrap_or_default(),
        }
    }
}

pub(crate) struct Pattern {
    /// As the store keeps it: `{"with": {...}, "from": [...]}`. One of a flow as code has `type` in place of `with`.
    pub text: String,
    with: Test,
    /// For each correlation key that has an `expect`.
    from: Vec<Expr>,
    is_by_type: bool,
}

impl Pattern {
    pub fn new(with: Value, from: impl IntoIterator<Item = Value>) -> Option<Self> {
        Self::parse(Value::object([("with", with), ("from", Value::array(from))]).to_canonical_json())
    }

    /// Unlike a `type` in `with`, this one is neither an expression nor a regular expression.
    pub fn of_exact_type(kind: &str, from: impl IntoIterator<Item = Value>) -> Option<Self> {
        Self::parse(Value::object([("type", kind.into()), ("from", Value::array(from))]).to_canonical_json())
    }

    /// For listeners that expect only a type. They all share it, so a flow as code can work out any number of types.
    pub fn by_type() -> Option<Self> {
        Self::parse(
            Value::object([("type", Value::Null), ("from", Value::array([".type".into()]))]).to_canonical_json(),
        )
    }

    fn parse(text: String) -> Option<Self> {
        let parts = Value::from_stored(&text).ok()?;
        let from = parts.get("from")?.as_array()?.iter().map(|code| expression(code.as_str()?));
        let with = match parts.get("type") {
            None => Test::of_event(parts.get("with")?)?,
            Some(Value::Null) => Test::Subset(Vec::new()),
            Some(kind) => Test::Subset(vec![("type".into(), Test::Equal(kind.clone(), Reading::Json))]),
        };
        let is_by_type = parts.get("type") == Some(&Value::Null);
        Some(Self { with, from: from.collect::<Option<_>>()?, is_by_type, text })
    }

    pub fn is_by_type(&self) -> bool {
        self.is_by_type
    }

    /// Its listeners also take an event that came before them.
    pub fn is_correlated(&self) -> bool {
        !(self.from.is_empty() || self.is_by_type)
    }

    /// The event's correlation values, if it matches.
    pub fn values(&self, event: &Value, now: Timestamp) -> Option<Vec<Value>> {
        let evaluate = |expr: &Expr, data: &Value| BOUNDS.during(|| expr.program.evaluate_briefly(data, &[], now).ok());
        let values = self.from.iter().map(|from| evaluate(from, event).filter(|value| *value != Value::Null));
        self.with.passes(event, &evaluate).then(|| values.collect())?
    }

    /// For each correlation key that has an `expect`, the expression that reads it from an event.
    pub fn correlated_by(&self) -> &[Expr] {
        &self.from
    }

    /// By attribute.
    pub fn tests(&self) -> &[(Name, Test)] {
        if let Test::Subset(tests) = &self.with { tests } else { &[] }
    }

    fn admits_type(&self, kind: &Value) -> bool {
        let Test::Subset(tests) = &self.with else { return true };
        tests.iter().filter(|test| &*test.0 == "type").all(|test| test.1.passes(kind, &|_, _| Some(true.into())))
    }

    /// Stores hold these hashes, so the derivation must never change.
    pub fn topic(&self, values: &[Value]) -> Topic {
        self.topic_by(Value::hash_into, values)
    }

    /// An event's topics. Instances from a store of format 1 are subscribed by their rounded numbers.
    fn published_topics(&self, values: &[Value]) -> impl Iterator<Item = Topic> + use<> {
        let (exact, rounded) = (self.topic(values), self.topic_by(Value::hash_rounded_into, values));
        std::iter::once(exact).chain((rounded != exact).then_some(rounded))
    }

    fn topic_by(&self, hash_into: fn(&Value, &mut Sha256), values: &[Value]) -> Topic {
        let mut hash = Sha256::new_with_prefix(&self.text);
        values.iter().for_each(|value| hash_into(value, &mut hash));
        let digest = hash.finalize();
        std::array::from_fn(|at| digest[at])
    }
}

/// Whether the listeners of a stored pattern also take events that came before them.
pub fn is_correlated(pattern: &str) -> bool {
    Pattern::parse(pattern.to_owned()).is_some_and(|pattern| pattern.is_correlated())
}

/// The `type` that a stored pattern asks for, unless that is an expression or a regular expression. A dot between
/// two words counts as plain text.
pub fn only_type(pattern: &str) -> Option<String> {
    let pattern = Pattern::parse(pattern.to_owned())?;
    let kind = pattern.tests().iter().find(|test| &*test.0 == "type")?.1.written().to_text();
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || "_-:/".contains(it));
    kind.split('.').all(is_word).then_some(kind)
}

/// Works out an event's topics from the patterns of every stored flow.
#[derive(Default)]
pub struct Router {
    patterns: Vec<Pattern>,
    /// Their texts. Many versions of a flow may have the same.
    known: HashSet<String>,
    by_type: HashMap<String, Vec<usize>>,
}

impl Router {
    /// False if the pattern does not compile. It is then of a flow that this build cannot load either.
    pub fn learn(&mut self, text: String) -> bool {
        if !self.known.contains(&text) {
            let Some(pattern) = Pattern::parse(text.clone()) else { return false };
            self.known.insert(text);
            self.patterns.push(pattern);
            self.by_type.clear();
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// With each, whether it is correlated.
    pub fn topics(&mut self, event: &Value, now: Timestamp) -> Vec<(Topic, bool)> {
        if self.by_type.len() >= MAX_TYPES {
            self.by_type.clear();
        }
        let (patterns, kind) = (&self.patterns, event.get("type").unwrap_or(&Value::Null));
        let admitting = || (0..patterns.len()).filter(|at| patterns[*at].admits_type(kind)).collect();
        let candidates = self.by_type.entry(kind.to_text()).or_insert_with(admitting).iter().map(|at| &patterns[*at]);
        let matching = candidates.filter_map(|it| Some((it, it.values(event, now)?)));
        matching
            .flat_map(|(it, values)| it.published_topics(&values).map(|topic| (topic, it.is_correlated())))
            .collect()
    }
}
