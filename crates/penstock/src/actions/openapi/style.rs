//! Writes a value as `style`, `explode` and `allowReserved` say, or as Swagger 2.0's `collectionFormat` does.
//!
//! Each piece is escaped before the pieces are joined, so a comma in a value differs from a comma between values.

use penstock_flow::action::{encoded, pairs};
use penstock_flow::{Fault, Value};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::document::{Document, field, text, unsupported};
use super::parameter::{Parameter, Place};
use crate::actions::http::request_body::add_form_field;

/// What `allowReserved` still escapes: the characters that no URL holds, and those that would end or alter the value.
const UNFIT_FOR_QUERY: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}')
    .add(b'[')
    .add(b']')
    .add(b'#')
    .add(b'&')
    .add(b'+');
/// All but RFC 6265's `cookie-octet`.
const UNFIT_FOR_COOKIE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\');

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Delimited(&'static str),
    Label,
    Matrix,
    DeepObject,
}

#[derive(Clone, Copy)]
enum Escaping {
    Nothing,
    Full,
    AllowingReserved,
    Cookie,
}

impl Escaping {
    fn value(self, text: &str) -> String {
        match self {
            Self::Nothing => text.to_owned(),
            Self::Full => encoded(text),
            Self::Cookie => utf8_percent_encode(text, UNFIT_FOR_COOKIE).to_string(),
            Self::AllowingReserved => {
                let mut pieces = text.split('%').map(|piece| utf8_percent_encode(piece, UNFIT_FOR_QUERY).to_string());
                let first = pieces.next().unwrap_or_default();
                pieces.fold(first, |written, piece| {
                    let is_escape = piece.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
                    written + if is_escape { "%" } else { "%25" } + piece.as_str()
                })
            }
        }
    }

    fn name(self, text: &str) -> String {
        match self {
            Self::Nothing => text.to_owned(),
            _ => self.value(text).replace('=', "%3D"),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Style {
    layout: Layout,
    explodes: bool,
    escaping: Escaping,
}

impl Style {
    pub fn of(document: &Document, parameter: &Parameter) -> Result<Self, Fault> {
        let Parameter { name, place, definition, .. } = *parameter;
        let usual = match place {
            _ if document.is_swagger() => "csv",
            Place::Path | Place::Header => "simple",
            _ => "form",
        };
        let style = text(definition, "style").or(text(definition, "collectionFormat")).unwrap_or(usual);
        let is_in_query_or_form = matches!(place, Place::Query | Place::Form);
        let layout = match style {
            "form" | "simple" | "cookie" | "csv" | "multi" => Layout::Delimited(","),
            "spaceDelimited" | "ssv" => Layout::Delimited(" "),
            "pipeDelimited" | "pipes" => Layout::Delimited("|"),
            "tsv" => Layout::Delimited("\t"),
            "label" if place == Place::Path => Layout::Label,
            "matrix" if place == Place::Path => Layout::Matrix,
            "deepObject" if is_in_query_or_form => Layout::DeepObject,
            _ => return Err(unsupported(format_args!("gives `{name}` the style `{style}` in that place"))),
        };
        let escaping = match place {
            Place::Header => Escaping::Nothing,
            // A service compares a key as it gave it out, with the `=` and `/` of its base64.
            Place::Cookie if style == "cookie" || parameter.is_api_key => Escaping::Cookie,
            _ if is_in_query_or_form && field(definition, "allowReserved").is_truthy() => Escaping::AllowingReserved,
            _ => Escaping::Full,
        };
        let explodes = definition.get("explode").map_or(matches!(style, "form" | "cookie" | "multi"), Value::is_truthy);
        Ok(Self { layout, explodes, escaping })
    }

    /// For the parts of a multipart body.
    pub fn unescaped(self) -> Self {
        Self { escaping: Escaping::Nothing, ..self }
    }

    /// The value as names and texts, for a query, a form or cookies. An empty list or map gives none.
    pub fn pairs(&self, name: &str, value: &Value) -> Vec<(String, String)> {
        let plain = match value {
            _ if self.layout == Layout::DeepObject => deep_pairs(name, value),
            Value::Object(fields) if self.explodes => {
                pairs(fields.iter().map(|(key, field)| (key.to_string(), field.clone())))
            }
            _ if self.explodes => pairs([(name.to_owned(), value.clone())]),
            _ => return Vec::from_iter(self.joined(value).map(|text| (self.escaping.name(name), text))),
        };
        plain.iter().map(|(name, text)| (self.escaping.name(name), self.escaping.value(text))).collect()
    }

    /// The value as one text, for a path or a header. An empty list or map gives none.
    pub fn text(&self, name: &str, value: &Value) -> Option<String> {
        let pieces = match value {
            _ if self.layout == Layout::Matrix => {
                let assigned = |(name, text): (String, String)| if text.is_empty() { name } else { name + "=" + &text };
                self.pairs(name, value).into_iter().map(assigned).collect()
            }
            Value::Object(_) if self.explodes => assignments(self.pairs(name, value)),
            _ if self.explodes => self.pairs(name, value).into_iter().map(|pair| pair.1).collect(),
            _ => Vec::from_iter(self.joined(value)),
        };
        let (prefix, separator) = match self.layout {
            Layout::Label => (".", "."),
            Layout::Matrix => (";", ";"),
            _ => ("", ","),
        };
        (!pieces.is_empty()).then(|| format!("{prefix}{}", pieces.join(separator)))
    }

    /// A value that does not explode: the items of a list, or the keys and values of a map, between delimiters.
    fn joined(&self, value: &Value) -> Option<String> {
        let is_defined = |value: &Value| *value != Value::Null;
        let texts: Vec<String> = match value {
            Value::Array(items) => items.iter().filter(|it| is_defined(it)).map(Value::to_text).collect(),
            Value::Object(fields) => {
                fields.iter().filter(|it| is_defined(it.1)).flat_map(|it| [it.0.to_string(), it.1.to_text()]).collect()
            }
            Value::Null => Vec::new(),
            scalar => vec![scalar.to_text()],
        };
        let delimiter = match self.layout {
            Layout::Delimited(delimiter) if delimiter != "," => self.escaping.value(delimiter),
            _ => ",".to_owned(),
        };
        (!texts.is_empty()).then(|| Vec::from_iter(texts.iter().map(|it| self.escaping.value(it))).join(&delimiter))
    }
}

/// Each pair as `name=text`.
pub(super) fn assignments(pairs: Vec<(String, String)>) -> Vec<String> {
    pairs.into_iter().map(|(name, text)| format!("{name}={text}")).collect()
}

/// The specification defines `deepObject` only for a flat map. Lists and deeper maps go as Stripe reads them.
fn deep_pairs(name: &str, value: &Value) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    match value {
        Value::Array(items) if !name.ends_with("[]") => {
            for (index, item) in items.iter().enumerate() {
                add_form_field(&format!("{name}[{index}]"), item, &mut pairs);
            }
        }
        _ => add_form_field(name, value, &mut pairs),
    }
    pairs
}
