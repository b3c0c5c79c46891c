//! What values take in memory together, where a part that they share counts once.

use std::collections::HashSet;

use super::{NODE_SIZE, Text, Value};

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
            let (nodes, copied) = array.held();
            NODE_SIZE * (1 + copied) + nodes.iter().map(|node| unseen(node, seen)).sum::<usize>()
        }
        Value::Object(object) => {
            let (own, base, copied) = object.held();
            let own = own.list().iter().map(|(key, it)| NODE_SIZE + key.len() + unseen(it, seen)).sum::<usize>();
            NODE_SIZE * (1 + 2 * copied) + own + base.map_or(0, |base| unseen(&base, seen))
        }
        Value::String(Text::Pieces(text)) => NODE_SIZE + text.joined_len() + unseen(&text.array(), seen),
        _ => value.size(),
    }
}
