//! Values to and from JSON and other serde formats.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

use super::parse::parse;
use super::{Array, Number, Object, Value};
use crate::bounds::Bounds;
use crate::{pace, redact};

/// Room for the deepest value that any host allows, and an envelope around it.
const MAX_STORED_DEPTH: usize = Bounds::HIGHEST.nesting + 8;

impl Value {
    /// Parses JSON, within the limits on values. A byte order mark is ignored, as RFC 8259 permits.
    pub fn from_json(json: &[u8]) -> Result<Self, serde_json::Error> {
        let (json, bounds) = (json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json), Bounds::current());
        pace::heavy(json.len(), || parse(json, bounds.value, bounds.nesting))
    }

    /// Parses JSON that was within some host's limits, which may be higher than this one's.
    pub fn from_stored(json: &str) -> Result<Self, serde_json::Error> {
        pace::heavy(json.len(), || parse(json.as_bytes(), usize::MAX, MAX_STORED_DEPTH))
    }

    pub fn to_json(&self) -> String {
        let json = pace::heavy(self.size(), || serde_json::to_string(self));
        json.expect("keys are strings, so every value has a JSON form")
    }

    /// For messages: its JSON, cut short, at a cost that does not depend on its size.
    pub fn preview(&self) -> String {
        const SHOWN: usize = 48;
        let mut buffer = vec![0; SHOWN + redact::reach()];
        let mut rest = buffer.as_mut_slice();
        let fits = serde_json::to_writer(&mut rest, self).is_ok();
        let unused = rest.len();
        let json = buffer[..buffer.len() - unused].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let cut = (0..=SHOWN).rfind(|at| json.is_char_boundary(*at)).unwrap_or(0);
        redact::excerpt(json, 0..cut) + if fits && cut == json.len() { "" } else { "..." }
    }

    /// For messages, as jq puts it: `string ("abc")`.
    pub fn describe(&self) -> String {
        format!("{} ({})", self.type_name(), self.preview())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_json())
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Number(number) => number.serialize(serializer),
            Self::String(text) => serializer.serialize_str(text),
            Self::Array(array) => serializer.collect_seq(array.iter()),
            Self::Object(object) => serializer.collect_map(object.iter()),
        }
    }
}

/// For stored MessagePack, with no limits but the format's own. JSON text goes through [`Value::from_json`], because
/// `serde_json` rounds numbers before it hands them over.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader)
    }
}

struct Reader;

impl<'de> Visitor<'de> for Reader {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, int: i64) -> Result<Value, E> {
        Ok(int.into())
    }

    fn visit_u64<E>(self, int: u64) -> Result<Value, E> {
        Ok(int.into())
    }

    fn visit_f64<E>(self, float: f64) -> Result<Value, E> {
        Ok(float.into())
    }

    fn visit_bytes<E: de::Error>(self, digits: &[u8]) -> Result<Value, E> {
        let number = str::from_utf8(digits).ok().and_then(Number::parse);
        number.map(Value::Number).ok_or_else(|| E::custom("a number is not readable"))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut array = Array::default();
        while let Some(item) = items.next_element()? {
            array.push(item);
        }
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Object::default();
        while let Some((key, value)) = entries.next_entry()? {
            object.insert(key, value);
        }
        Ok(object.into())
    }
}
