//! An instance's state as bytes: a version, then MessagePack of a table of values and the frames.
//!
//! Nested frames mostly hold the same data, so each value is written once and the frames hold its
//! number. Large values are kept apart from it, as [`super::parts`].

use foldhash::{HashMap, HashMapExt};

use super::Machine;
use super::parts::{Items, Ledger, Written};
use super::state::State;
use crate::expr::pace;
use crate::expr::value::{Value, weight};

/// Changes whenever the types of `state.rs` do.
const VERSION: u8 = 2;
/// The decoder allows 1,024 levels of nesting, which is more than a thread's usual stack holds.
const DECODER_STACK: usize = 1024 * STACK_PER_LEVEL;
const STACK_PER_LEVEL: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("its snapshot has format {0}, but this build reads up to format {VERSION}; upgrade Penstock")]
    TooNew(u8),
    #[error("its snapshot is damaged: {0}")]
    Damaged(String),
}

pub struct Snapshot {
    pub bytes: Vec<u8>,
    /// The parts that the store does not have yet, by their numbers.
    pub parts: Vec<(u64, Vec<u8>)>,
    /// Those that it no longer needs.
    pub dropped: Vec<u64>,
}

impl Machine {
    /// Its state as it is to be saved, with each value replaced by its number in the table.
    fn tabulate(&self) -> (Vec<Value>, State) {
        let (mut state, mut table, mut numbers) =
            (self.state.clone(), Vec::with_capacity(8), HashMap::with_capacity(8));
        if let Some(zone) = &self.zone {
            state.context = zone.context.clone();
        }
        let bookmarked = std::mem::take(&mut state.bookmarked);
        state.values(&mut |value| {
            let mut append = || {
                table.push(value.clone());
                table.len() - 1
            };
            let number = match value.address() {
                Some(address) => *numbers.entry(address).or_insert_with(append),
                None => append(),
            };
            *value = number.into();
        });
        // A value that only the last bookmark has is not worth storing. The next bookmark then gives its own whole.
        state.bookmarked = bookmarked.map(|value| Some((*numbers.get(&value?.address()?)?).into()));
        (table, state)
    }

    /// Roughly the bytes of its data.
    pub fn size(&self) -> usize {
        let values = self.tabulate().0.into_iter().filter(|value| value.address() != self.input.address());
        values.map(|value| value.size()).sum::<usize>() + self.input.size() + self.inbox.size()
    }

    /// Whether its data and its messages take more than this, where what they share counts once.
    pub fn is_larger_than(&self, limit: usize) -> bool {
        let size = self.size();
        let values = || self.tabulate().0.into_iter().chain([self.input.clone()]).collect::<Vec<_>>();
        size > limit && pace::heavy(size, || weight(&values())) + self.inbox.size() > limit
    }

    /// How many messages it has been given and has not taken.
    pub fn messages_passed_over(&self) -> usize {
        self.inbox.offered
    }

    /// The ledger takes it that the snapshot will be stored.
    pub fn snapshot(&self, ledger: &mut Ledger) -> Snapshot {
        let (table, state) = self.tabulate();
        // Most of it is usually stored already, and is not read.
        let size = table.iter().filter(|it| it.address() != self.input.address()).map(|it| it.size() / 16).sum();
        let Written { items, added, dropped } = pace::heavy(size, || ledger.write(&table, &self.input));
        let mut bytes = Vec::with_capacity(512);
        bytes.push(VERSION);
        rmp_serde::encode::write(&mut bytes, &(items, state)).expect("plain data always encodes into memory");
        Snapshot { bytes, parts: added, dropped }
    }

    /// Takes up a saved state, from a snapshot and all the stored parts in their order.
    /// It must have the flow, the id and the input that the instance began with.
    pub fn restore(&mut self, snapshot: &[u8], parts: &[(u64, Vec<u8>)]) -> Result<Ledger, SnapshotError> {
        let damaged = |cause: &str| SnapshotError::Damaged(cause.to_owned());
        let (version, mut body) = match snapshot {
            [version @ 1..=VERSION, body @ ..] => (*version, body),
            [version, ..] if *version > VERSION => return Err(SnapshotError::TooNew(*version)),
            _ => return Err(damaged("it has no version")),
        };
        // Each level of nesting takes at least a byte.
        let longest = parts.iter().map(|part| part.1.len()).fold(body.len(), usize::max);
        let stack = DECODER_STACK.min(longest.saturating_mul(STACK_PER_LEVEL));
        let (mut state, (ledger, table)) = stacker::maybe_grow(stack, stack, || {
            let decoded = rmp_serde::from_read::<_, (Items, State)>(&mut body);
            let (items, state) = decoded.map_err(|error| damaged(&error.to_string()))?;
            Ok((state, Ledger::read(items, parts, &self.input).ok_or_else(|| damaged("a large value is not whole"))?))
        })?;
        if !body.is_empty() {
            return Err(damaged("there are bytes after its end"));
        }
        let mut is_whole = true;
        state.values(&mut |value| {
            let found = value.as_number().and_then(|number| table.get(usize::try_from(number.as_int()?).ok()?));
            is_whole &= found.is_some();
            *value = found.cloned().unwrap_or_default();
        });
        if !is_whole {
            return Err(damaged("a value is missing"));
        }
        if version == 1 {
            state.origin = super::Origin { is_from_format_1: true, ..self.state.origin.clone() };
        }
        self.state = state;
        Ok(ledger)
    }
}
