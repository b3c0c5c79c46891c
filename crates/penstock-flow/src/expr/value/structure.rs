//! Large values taken apart along the lines on which they share with their earlier versions, and put together again.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::text::Pieces;
use super::{Array, Object, Text, Value};

/// What a list of values stands for. Snapshots hold these names.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Shape {
    Array,
    /// Each key followed by its value.
    Object,
    /// Arrays that together are one array.
    Blocks,
    /// Changes to another object.
    Layer,
    /// One array, of the pieces of a text.
    Text,
}

impl Value {
    /// `None` for a value that has no parts.
    pub(crate) fn taken_apart(&self) -> Option<(Shape, Cow<'_, [Value]>)> {
        Some(match self {
            Self::Array(array) => match array.blocks() {
                Some(blocks) => (Shape::Blocks, blocks.into()),
                None => (Shape::Array, array[..].into()),
            },
            Self::Object(object) => match object.as_layer() {
                Some(layer) => (Shape::Layer, layer.into()),
                None => (Shape::Object, object.own_pairs().collect()),
            },
            Self::String(Text::Pieces(text)) => (Shape::Text, vec![text.array()].into()),
            _ => return None,
        })
    }

    /// `None` if the values do not have that shape.
    pub(crate) fn put_together(shape: Shape, values: Vec<Value>) -> Option<Self> {
        Some(match (shape, &values[..]) {
            (Shape::Array, _) => Self::array(values),
            (Shape::Object, _) => Object::default().with_pairs(&values)?.into(),
            (Shape::Blocks, _) => Array::from_blocks(values)?.into(),
            (Shape::Layer, _) => Object::from_layer(&values)?.into(),
            (Shape::Text, [Self::Array(pieces)]) => {
                Self::String(Text::Pieces(Pieces::from_array(pieces.clone())?.into()))
            }
            (Shape::Text, _) => return None,
        })
    }
}
