//! What values take in memory together, where a part that they share counts once.

use std::collections::HashSet;

use super::{NODE_SIZE, Value};

/// Remembering a smaller value would take about as much as it does.
const SMALL: usize = 256;

/// Unlike [`Value::size`], this reads them.
pub(crate) fn weight<'a>(values: impl IntoIterator<Item = &'a Value>) -> usize {
    let mut seen = HashSet::new();
    values.into_iter().map(|value| unseen(value, &mut seen)).sum()
}

fn unseen(value: &Value, seen: &mut HashSet<Option<usize>>) -> usize {
    match value {
        _ if value.size() < SMALL => value.size(),
        _ if !seen.insert(value.address()) => NODE_SIZE,
        Value::Array(array) => {
            let (blocks, items) = array.pieces().map_or_else(|| (None, &array[..]), |it| (Some(it.0), it.1));
            NODE_SIZE + blocks.into_iter().chain(items).map(|item| unseen(item, seen)).sum::<usize>()
        }
        Value::Object(object) => {
            NODE_SIZE + object.iter().map(|(key, it)| NODE_SIZE + key.len() + unseen(it, seen)).sum::<usize>()
        }
        _ => value.size(),
    }
}
