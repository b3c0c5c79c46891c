//! The one type for all data in a flow: JSON that is cheap to clone and knows its own size.
//!
//! Arrays and objects keep their size and depth up to date as they change, so an oversized value is
//! refused while it is built, at no cost that depends on its contents.

mod array;
mod canonical;
mod decimal;
mod entries;
mod extent;
mod json;
mod number;
mod object;
mod order;
mod parse;
mod structure;
mod text;
mod weight;

use std::sync::Arc;

pub use array::Array;
pub(crate) use number::Literal;
pub use number::Number;
pub use object::Object;
pub(crate) use structure::Shape;
pub(crate) use text::Pieces;
pub use text::Text;
pub(crate) use weight::weight;

use crate::expr::bounds::{Bounds, too_large};

/// What any value or key weighs before its contents.
const NODE_SIZE: usize = size_of::<Value>();
const _: () = assert!(NODE_SIZE <= 24, "a larger value would slow every flow, and lower `max.value` in effect");

/// A JSON value. Its order is jq's.
#[derive(Clone, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Text),
    Array(Arc<Array>),
    Object(Arc<Object>),
}

/// A value is past this limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Oversized {
    #[error("a value is {}", too_large("value", *.0))]
    Size(usize),
    #[error("a value is nested deeper than the limit of {0} levels (`max.nesting`)")]
    Depth(usize),
}

impl Value {
    pub fn array(items: impl IntoIterator<Item = Value>) -> Self {
        items.into_iter().collect::<Array>().into()
    }

    pub fn object<K: Into<Arc<str>>>(entries: impl IntoIterator<Item = (K, Value)>) -> Self {
        entries.into_iter().map(|(key, value)| (key.into(), value)).collect::<Object>().into()
    }

    pub fn empty_object() -> Self {
        Object::default().into()
    }

    /// Roughly the bytes that it would take in memory if none of its parts were shared.
    pub fn size(&self) -> usize {
        NODE_SIZE
            + match self {
                Self::Number(number) => number.as_literal().map_or(0, |literal| literal.text().len()),
                Self::String(text) => text.len(),
                Self::Array(array) => array.extent().size,
                Self::Object(object) => object.extent().size,
                _ => 0,
            }
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::Array(array) => array.extent().depth + 1,
            Self::Object(object) => object.extent().depth + 1,
            _ => 0,
        }
    }

    pub fn check_limits(&self) -> Result<(), Oversized> {
        let Bounds { value, nesting, .. } = Bounds::current();
        if self.size() > value {
            Err(Oversized::Size(value))
        } else if self.depth() > nesting {
            Err(Oversized::Depth(nesting))
        } else {
            Ok(())
        }
    }

    pub fn is_truthy(&self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false))
    }

    /// Where its contents live. Two values with one address are equal, which is known without reading them.
    pub(crate) fn address(&self) -> Option<usize> {
        match self {
            Self::Number(number) => number.as_literal().map(|literal| Arc::as_ptr(literal).addr()),
            Self::String(Text::Whole(text)) => Some(Arc::as_ptr(text).addr()),
            Self::String(Text::Pieces(text)) => Some(Arc::as_ptr(text).addr()),
            Self::Array(array) => Some(Arc::as_ptr(array).addr()),
            Self::Object(object) => Some(Arc::as_ptr(object).addr()),
            _ => None,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::Number(_) => "number",
            Self::String(_) => "string",
            Self::Array(_) => "array",
            Self::Object(_) => "object",
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn as_number(&self) -> Option<Number> {
        if let Self::Number(number) = self { Some(number.clone()) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    pub fn as_object(&self) -> Option<&Object> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_object()?.get(key)
    }

    /// A copy in which each number is replaced.
    pub fn map_numbers(&self, replace: &impl Fn(&Number) -> Number) -> Self {
        match self {
            Self::Number(number) => replace(number).into(),
            Self::Array(items) => Self::array(items.iter().map(|item| item.map_numbers(replace))),
            Self::Object(fields) => Self::object(fields.iter().map(|(key, it)| (key.clone(), it.map_numbers(replace)))),
            other => other.clone(),
        }
    }

    /// A string as it is, and anything else as compact JSON.
    pub fn to_text(&self) -> String {
        self.as_str().map_or_else(|| self.to_string(), str::to_owned)
    }
}

macro_rules! convert {
    ($($from:ty => |$it:ident| $value:expr;)*) => {$(
        impl From<$from> for Value {
            fn from($it: $from) -> Self {
                $value
            }
        }
    )*};
}

convert! {
    bool => |it| Self::Bool(it);
    Number => |it| Self::Number(it);
    i64 => |it| Self::Number(Number::from_int(it.into()));
    u64 => |it| Self::Number(Number::from_int(it.into()));
    isize => |it| Self::Number(Number::from_int(it as i128));
    usize => |it| Self::Number(Number::from_int(it as i128));
    f64 => |it| Self::Number(Number::from_float(it));
    &str => |it| Self::String(Text::Whole(it.into()));
    String => |it| Self::String(Text::Whole(it.into()));
    Arc<str> => |it| Self::String(Text::Whole(it));
    Array => |it| Self::Array(Arc::new(it));
    Object => |it| Self::Object(Arc::new(it.compacted()));
}
