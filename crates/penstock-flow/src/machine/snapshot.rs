//! An instance's state as bytes: a version, then MessagePack of a table of values and the frames.
//!
//! Nested frames mostly hold the same data, so each value is written once and the frames hold its
//! number. Number 0 is the instance's input, which the store already has.

use std::collections::HashMap;
use std::sync::Arc;

use uuid::Uuid;

use super::Machine;
use super::state::State;
use crate::model::Flow;
use crate::value::Value;

/// Changes whenever the types of `state.rs` do.
const VERSION: u8 = 1;
/// The decoder allows 1,024 levels of nesting, which is more than a thread's usual stack holds.
const DECODER_STACK: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("its snapshot has format {0}, but this build reads up to format {VERSION}; upgrade Penstock")]
    TooNew(u8),
    #[error("its snapshot is damaged: {0}")]
    Damaged(String),
}

impl Machine {
    pub fn snapshot(&self) -> Vec<u8> {
        let (mut state, mut table) = (self.state.clone(), Vec::new());
        let mut numbers: HashMap<_, _> = self.input.address().map(|address| (address, 0)).into_iter().collect();
        state.values(&mut |value| {
            let mut append = || {
                table.push(value.clone());
                table.len()
            };
            let number = match value.address() {
                Some(address) => *numbers.entry(address).or_insert_with(append),
                None => append(),
            };
            *value = number.into();
        });
        let mut bytes = Vec::with_capacity(512);
        bytes.push(VERSION);
        rmp_serde::encode::write(&mut bytes, &(table, state)).expect("plain data always encodes into memory");
        bytes
    }

    /// `flow`, `id` and `input` are those that the instance began with.
    pub fn restore(flow: Arc<Flow>, id: Uuid, input: Value, snapshot: &[u8]) -> Result<Self, SnapshotError> {
        let mut body = match snapshot {
            [VERSION, body @ ..] => body,
            [version, ..] if *version > VERSION => return Err(SnapshotError::TooNew(*version)),
            _ => return Err(SnapshotError::Damaged("it has no version".to_owned())),
        };
        let decode = || rmp_serde::from_read::<_, (Vec<Value>, State)>(&mut body);
        let decoded = stacker::maybe_grow(DECODER_STACK, DECODER_STACK, decode);
        let (mut table, mut state) = decoded.map_err(|error| SnapshotError::Damaged(error.to_string()))?;
        if !body.is_empty() {
            return Err(SnapshotError::Damaged("there are bytes after its end".to_owned()));
        }
        table.insert(0, input.clone());
        let mut is_whole = true;
        state.values(&mut |value| {
            let found = value.as_number().and_then(|number| table.get(usize::try_from(number.as_int()?).ok()?));
            is_whole &= found.is_some();
            *value = found.cloned().unwrap_or_default();
        });
        if !is_whole {
            return Err(SnapshotError::Damaged("a value is missing".to_owned()));
        }
        Ok(Self { flow, id, input, state, tickets: 0 })
    }
}
