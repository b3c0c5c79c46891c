//! Values to and from JSON and other serde formats.

use std::{fmt, io};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::ser::{CompactFormatter, Formatter};

use super::number::spelt_as_in_jq;
use super::parse::parse;
use super::{Array, Number, Object, Value};
use crate::expr::bounds::Bounds;
use crate::{expr::pace, redact};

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

    /// Its JSON as jq's `tojson` spells it.
    pub(crate) fn to_jq_json(&self) -> String {
        let mut json = Vec::new();
        let written = pace::heavy(self.size(), || write_as_jq(self, &mut json));
        written.ok().and_then(|()| String::from_utf8(json).ok()).expect("every value has a JSON form")
    }

    /// For messages: its JSON, cut short, at a cost that does not depend on its size.
    pub fn preview(&self) -> String {
        self.shortened(48, 48, "...")
    }

    /// Its JSON if that has at most `longest` bytes, and otherwise the first `kept` of them and the `ending`.
    pub(crate) fn shortened(&self, longest: usize, kept: usize, ending: &str) -> String {
        let mut buffer = vec![0; longest + redact::reach()];
        let clipped = Clipped { value: self, length: buffer.len() };
        let mut rest = buffer.as_mut_slice();
        let fits = write_as_jq(&clipped, &mut rest).is_ok();
        let unused = rest.len();
        let json = buffer[..buffer.len() - unused].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if fits && json.len() <= longest {
            return redact::hide(json);
        }
        let cut = (0..=kept).rfind(|at| json.is_char_boundary(*at)).unwrap_or(0);
        redact::excerpt(json, 0..cut) + ending
    }

    /// For messages: `string ("abc")`.
    pub fn describe(&self) -> String {
        format!("{} ({})", self.type_name(), self.preview())
    }
}

fn write_as_jq(value: &impl Serialize, writer: impl io::Write) -> Result<(), serde_json::Error> {
    value.serialize(&mut serde_json::Serializer::with_formatter(writer, AsJq))
}

/// A value with each string and key cut after `length` bytes. The serializer scans a whole string before it writes any
/// of it, so a full buffer alone would not stop it early.
struct Clipped<'v> {
    value: &'v Value,
    length: usize,
}

impl<'v> Clipped<'v> {
    fn cut(&self, text: &'v str) -> &'v str {
        (self.length..text.len()).find_map(|end| text.get(..end)).unwrap_or(text)
    }
}

impl Serialize for Clipped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let clipped = |value| Clipped { value, length: self.length };
        match self.value {
            Value::String(text) => serializer.serialize_str(self.cut(text)),
            Value::Array(array) => serializer.collect_seq(array.iter().map(clipped)),
            Value::Object(object) => {
                serializer.collect_map(object.iter().map(|(key, it)| (self.cut(key), clipped(it))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

/// jq spells large doubles in its own way, and escapes DEL.
struct AsJq;

impl Formatter for AsJq {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, float: f64) -> io::Result<()> {
        if float.abs() < 1e15 {
            return CompactFormatter.write_f64(writer, float);
        }
        writer.write_all(spelt_as_in_jq(float).as_bytes())
    }

    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        let mut pieces = fragment.split('\x7f');
        writer.write_all(pieces.next().unwrap_or_default().as_bytes())?;
        pieces.try_for_each(|piece| write!(writer, "\\u007f{piece}"))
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
