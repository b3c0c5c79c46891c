//! Values to and from JSON and other serde formats.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

use super::{Array, NODE_SIZE, Object, Oversized, Value};
use crate::bounds::Bounds;
use crate::{pace, redact};

impl Value {
    /// Parses JSON, within the limits on values. A byte order mark is ignored, as RFC 8259 permits.
    pub fn from_json(json: &[u8]) -> Result<Self, serde_json::Error> {
        let mut parser = serde_json::Deserializer::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json));
        let reader = Reader { bounds: &Bounds::current(), size: &Cell::new(0), depth: 0 };
        pace::heavy(json.len(), || reader.deserialize(&mut parser).and_then(|value| parser.end().map(|()| value)))
    }

    /// Parses JSON that was within some host's limits, which may be higher than this one's.
    pub fn from_stored(json: &str) -> Result<Self, serde_json::Error> {
        pace::heavy(json.len(), || serde_json::from_str(json))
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

/// With no limits but the format's own, so that what is stored stays readable.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const NONE: Bounds = Bounds { value: usize::MAX, nesting: usize::MAX, ..Bounds::DEFAULT };
        Reader { bounds: &NONE, size: &Cell::new(0), depth: 0 }.deserialize(deserializer)
    }
}

/// Stops as soon as what it has read is past a limit.
#[derive(Clone, Copy)]
struct Reader<'a> {
    bounds: &'a Bounds,
    size: &'a Cell<usize>,
    depth: usize,
}

impl Reader<'_> {
    fn count<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        self.size.set(self.size.get().saturating_add(bytes));
        if self.size.get() > self.bounds.value { Err(E::custom(Oversized::Size(self.bounds.value))) } else { Ok(()) }
    }

    fn inner<E: de::Error>(self) -> Result<Self, E> {
        let inner = (self.depth < self.bounds.nesting).then_some(Self { depth: self.depth + 1, ..self });
        inner.ok_or_else(|| E::custom(Oversized::Depth(self.bounds.nesting)))
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.count(NODE_SIZE)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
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

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.count(text.len()).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let (mut array, inner) = (Array::default(), self.inner()?);
        while let Some(item) = items.next_element_seed(inner)? {
            array.push(item);
        }
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut object, inner) = (Object::default(), self.inner()?);
        while let Some(key) = entries.next_key::<std::sync::Arc<str>>()? {
            self.count(NODE_SIZE + key.len())?;
            object.insert(key, entries.next_value_seed(inner)?);
        }
        Ok(object.into())
    }
}
