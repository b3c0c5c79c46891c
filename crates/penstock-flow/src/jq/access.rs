//! How jaq reads and updates a [`Value`]. The rules are jq's: an update creates missing parents.

use std::ops::Range;

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::val::Range as Bounds;
use jaq_core::{Error, Exn, ValR, ValX};

use super::meter::{self, admit};
use super::owned;
use crate::value::{Array, Number, Object, Value};

fn cannot_index(value: &Value, index: &Value) -> Error<Value> {
    let index = if let Value::String(_) = index { index.preview() } else { index.type_name().to_owned() };
    Error::str(format_args!("Cannot index {} with {index}", value.type_name()))
}

fn cannot_iterate(value: &Value) -> Error<Value> {
    Error::str(format_args!("Cannot iterate over {}", value.describe()))
}

/// Counts a negative index from the end. `None` is before the start.
pub(super) fn position(index: &Number, len: usize) -> Option<usize> {
    let index = index.as_f64().floor();
    let index = if index < 0.0 { index + len as f64 } else { index };
    (index >= 0.0).then_some(index as usize)
}

pub(super) fn slice_of(bounds: Bounds<&Value>, len: usize) -> ValR<Range<usize>, Value> {
    let bound = |bound: Option<&Value>, default: usize, round: fn(f64) -> f64| match bound {
        None | Some(Value::Null) => Ok(default),
        Some(Value::Number(at)) => Ok(position(&Number::from_float(round(at.as_f64())), len).unwrap_or(0).min(len)),
        Some(_) => Err(Error::str("Start and end indices of an array slice must be numbers")),
    };
    let start = bound(bounds.start, 0, f64::floor)?;
    Ok(start..bound(bounds.end, len, f64::ceil)?.max(start))
}

/// A slice as it appears in a path: `{"start": 1, "end": 3}`.
pub(super) fn bounds_in(slice: &Object) -> Bounds<&Value> {
    slice.get("start")..slice.get("end")
}

impl From<Bounds<Value>> for Value {
    fn from(bounds: Bounds<Value>) -> Self {
        Self::object([("start", bounds.start.unwrap_or_default()), ("end", bounds.end.unwrap_or_default())])
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        let (mut array, mut filling) = (Array::default(), super::held::Filling::default());
        for item in items {
            filling.add(&item);
            array.push(item);
            meter::charge(1);
            meter::fit(array.size());
        }
        drop(filling);
        admit(array)
    }
}

impl jaq_core::ValT for Value {
    fn from_num(text: &str) -> ValR<Self> {
        Number::parse(text).map(admit).ok_or_else(|| Error::str(format_args!("Invalid number {text}")))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(entries: I) -> ValR<Self> {
        let entries = entries.into_iter().map(|(key, value)| match key {
            Self::String(key) => Ok((key, value)),
            _ => Err(Error::str(format_args!("Object keys must be strings, not {}", key.describe()))),
        });
        entries.collect::<Result<Object, _>>().map(admit)
    }

    fn key_values(self) -> BoxIter<'static, ValR<(Self, Self), Self>> {
        match self {
            Self::Array(array) => Box::new(counted(array.len()).map(move |at| Ok((at.into(), array[at].clone())))),
            Self::Object(object) => Box::new(counted(object.len()).filter_map(move |at| {
                object.get_index(at).map(|(key, value)| Ok((key.clone().into(), value.clone())))
            })),
            _ => box_once(Err(cannot_iterate(&self))),
        }
    }

    fn values(self) -> Box<dyn Iterator<Item = ValR<Self>>> {
        match self {
            Self::Array(array) => Box::new(counted(array.len()).map(move |at| Ok(array[at].clone()))),
            Self::Object(object) => Box::new(counted(object.len()).map(move |at| Ok(object[at].clone()))),
            _ => box_once(Err(cannot_iterate(&self))),
        }
    }

    fn index(self, index: &Self) -> ValR<Self> {
        match (&self, index) {
            (Self::Null, Self::String(_) | Self::Number(_) | Self::Object(_)) => Ok(Self::Null),
            (Self::Object(object), Self::String(key)) => {
                meter::touch(key.len());
                Ok(object.get(key).cloned().unwrap_or_else(|| super::watch::miss(&self, key)))
            }
            (Self::Array(array), Self::Number(at)) => {
                Ok(position(at, array.len()).and_then(|at| array.get(at)).cloned().unwrap_or_default())
            }
            (Self::Array(_), Self::Array(_)) => super::builtins::indices(self, index.clone()),
            (Self::Array(_) | Self::String(_), Self::Object(slice)) => self.range(bounds_in(slice)),
            _ => Err(cannot_index(&self, index)),
        }
    }

    fn range(self, bounds: Bounds<&Self>) -> ValR<Self> {
        match &self {
            Self::Null => Ok(Self::Null),
            Self::Array(array) => Ok(array[slice_of(bounds, array.len())?].iter().cloned().collect()),
            Self::String(text) => {
                meter::touch(text.len());
                let slice = slice_of(bounds, text.chars().count())?;
                Ok(admit(text.chars().skip(slice.start).take(slice.len()).collect::<String>()))
            }
            _ => Err(cannot_index(&self, &Self::empty_object())),
        }
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(self, opt: Opt, f: impl Fn(Self) -> I) -> ValX<'a, Self> {
        match self {
            Self::Array(array) => owned(array, |array| array.len()).into_iter().filter_map(|it| f(it).next()).collect(),
            Self::Object(object) => {
                let entries = owned(object, |object| object.len()).into_iter();
                let entries = entries.filter_map(|(key, value)| Some(f(value).next()?.map(|value| (key, value))));
                entries.collect::<Result<Object, _>>().map(admit)
            }
            _ => opt.fail(self, |value| cannot_iterate(&value).into()),
        }
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        index: &Self,
        opt: Opt,
        f: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let change = |old| f(old).next().transpose();
        match (self, index) {
            (Self::Null, Self::String(_)) => Self::empty_object().map_index(index, opt, f),
            (Self::Null, Self::Number(_)) => Self::array([]).map_index(index, opt, f),
            (Self::Object(object), Self::String(key)) => owned(object, |it| it.len()).update(key, change).map(admit),
            (Self::Array(array), Self::Number(at)) => {
                let at = position(at, array.len()).ok_or_else(|| Error::str("Out of bounds negative array index"))?;
                if at < array.len() {
                    return owned(array, |array| array.len()).update(at, change).map(admit);
                }
                let Some(item) = change(Self::Null)? else { return Ok(Self::Array(array)) };
                meter::fit(at.saturating_mul(Self::Null.size()));
                meter::charge(at - array.len());
                owned(array, |array| array.len()).update(at, |_| Ok(Some(item))).map(admit)
            }
            (value @ (Self::Null | Self::Array(_)), Self::Object(slice)) => value.map_range(bounds_in(slice), opt, f),
            (value, _) => opt.fail(value, |value| cannot_index(&value, index).into()),
        }
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        bounds: Bounds<&Self>,
        opt: Opt,
        f: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let refuse = |what: &str, value: &Self| Exn::from(Error::str(format_args!("{what} {}", value.describe())));
        let items: &[Self] = match &self {
            Self::Null => &[],
            Self::Array(array) => array,
            _ => return opt.fail(self, |value| refuse("Cannot update a slice of", &value)),
        };
        let slice = slice_of(bounds.clone(), items.len())?;
        let new = f(self.clone().range(bounds)?).next().transpose()?.unwrap_or_else(|| Self::array([]));
        let middle = new.as_array().ok_or_else(|| refuse("A slice of an array cannot be replaced by", &new))?;
        Ok(items[..slice.start].iter().chain(middle).chain(&items[slice.end..]).cloned().collect())
    }

    fn as_bool(&self) -> bool {
        self.is_truthy()
    }

    fn into_string(self) -> Self {
        if let Self::String(_) = self { self } else { super::builtins::to_json(&self) }
    }
}

/// Iterating runs no term of the program, so it is charged here.
fn counted(len: usize) -> impl Iterator<Item = usize> {
    (0..len).inspect(|_| meter::charge(1))
}

impl jaq_std::ValT for Value {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        match self {
            Self::Array(array) => {
                meter::charge(array.len());
                Ok(owned(array, |array| array.len()).into_iter().collect())
            }
            _ => Err(self),
        }
    }

    fn is_int(&self) -> bool {
        // jaq's `floor`, `round` and `ceil` return such a number as it is, and they must turn `1.0` into `1`.
        matches!(self, Self::Number(number) if number.is_plain_integer())
    }

    fn as_isize(&self) -> Option<isize> {
        self.as_number()?.as_int()?.try_into().ok()
    }

    fn as_f64(&self) -> Option<f64> {
        self.as_number().map(|number| number.as_f64())
    }

    fn is_utf8_str(&self) -> bool {
        matches!(self, Self::String(_))
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.as_str().map(str::as_bytes).inspect(|bytes| meter::touch(bytes.len()))
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        admit(&*String::from_utf8_lossy(part))
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        admit(&*String::from_utf8_lossy(bytes.as_ref()))
    }
}
