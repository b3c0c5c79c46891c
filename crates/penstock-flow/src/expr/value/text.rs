//! Strings that a loop can append to at the cost of what it appends.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use super::{Array, Value};
use crate::expr::jq::meter;

/// A shorter text is copied when it is appended to.
const LONG: usize = 4 << 10;
/// A shorter last piece is copied too, so that pieces do not take much more memory than their text.
const SHORT_PIECE: usize = 256;

#[derive(Clone)]
pub enum Text {
    Whole(Arc<str>),
    Pieces(Arc<Pieces>),
}

pub struct Pieces {
    /// Each is a whole text.
    pieces: Arc<Array>,
    len: usize,
    /// All its text, once that has been asked for.
    joined: OnceLock<Arc<str>>,
}

impl Pieces {
    /// The reverse of [`Self::array`]. It gives `None` if an item is not a whole text.
    pub(super) fn from_array(pieces: Arc<Array>) -> Option<Self> {
        let mut len = Some(0usize);
        pieces.for_runs(0..pieces.len(), &mut |run| {
            for piece in run {
                let more = if let Value::String(Text::Whole(text)) = piece { Some(text.len()) } else { None };
                len = len.zip(more).map(|(len, more)| len + more);
            }
        });
        Some(Self { pieces, len: len?, joined: OnceLock::new() })
    }

    pub(super) fn array(&self) -> Value {
        Value::Array(self.pieces.clone())
    }

    /// The bytes that it has copied out of its pieces.
    pub(super) fn joined_len(&self) -> usize {
        self.joined.get().map_or(0, |text| text.len())
    }
}

impl Text {
    /// In bytes.
    pub fn len(&self) -> usize {
        match self {
            Self::Whole(text) => text.len(),
            Self::Pieces(pieces) => pieces.len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn whole(&self) -> &Arc<str> {
        let Pieces { pieces, len, joined } = match self {
            Self::Whole(text) => return text,
            Self::Pieces(pieces) => &**pieces,
        };
        joined.get_or_init(|| {
            meter::charge_bytes(*len);
            let mut text = String::with_capacity(*len);
            pieces.for_runs(0..pieces.len(), &mut |run| text.extend(run.iter().filter_map(Value::as_str)));
            text.into()
        })
    }

    pub fn shared(&self) -> Arc<str> {
        self.whole().clone()
    }

    pub(crate) fn is_cheap_to_append_to(&self) -> bool {
        self.len() >= LONG
    }

    pub(crate) fn appended(&self, more: &Self) -> Self {
        let mut pieces = match self {
            Self::Whole(_) => Array::from_iter([Value::String(self.clone())]),
            Self::Pieces(text) => text.pieces.clone().reopened(),
        };
        let (count, mut piece) = (pieces.len(), more.shared());
        let last = count.checked_sub(1).and_then(|at| pieces.item(at)?.as_str());
        if let Some(last) = last.filter(|last| last.len() + more.len() < SHORT_PIECE) {
            piece = [last, more].concat().into();
            pieces.remove(count - 1..count);
        }
        pieces.push(piece.into());
        Self::Pieces(Pieces { pieces: pieces.into(), len: self.len() + more.len(), joined: OnceLock::new() }.into())
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        self.whole()
    }
}
