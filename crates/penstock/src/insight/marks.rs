//! The moments at which an instance gave up its worker or got one again.
//!
//! A piece of history is an array of the tasks that ended, and then any marks, all in MessagePack. Marks wait for a
//! checkpoint that is written anyway, and an instance that runs straight through has none.

use penstock_flow::Timestamp;
use penstock_flow::machine::Entry;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

const NO_ENTRIES: u8 = 0x90;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Transition {
    Queued,
    Preempted,
    /// With when its next timer is due.
    Idle(Option<Timestamp>),
    /// It got a worker, and was still in memory.
    Woken,
    /// It got a worker, and was read from the store.
    Loaded,
}

pub(crate) type Mark = (Timestamp, Transition);

/// Those of one loaded instance.
#[derive(Default)]
pub(crate) struct Marks {
    unsaved: Vec<Mark>,
    last: Option<Transition>,
}

impl Marks {
    pub fn has_worker(&self) -> bool {
        matches!(self.last, None | Some(Transition::Woken | Transition::Loaded))
    }

    /// Unless it repeats the last.
    pub fn note(&mut self, at: Timestamp, transition: Transition) {
        if self.last.replace(transition) != Some(transition) {
            self.unsaved.push((at, transition));
        }
    }

    pub fn append_to(&mut self, piece: &mut Option<Vec<u8>>) {
        for mark in self.unsaved.drain(..) {
            let piece = piece.get_or_insert_with(|| vec![NO_ENTRIES]);
            rmp_serde::encode::write(piece, &mark).expect("plain data always encodes into memory");
        }
    }
}

pub(crate) fn entries(piece: &[u8]) -> Result<Vec<Entry>, rmp_serde::decode::Error> {
    rmp_serde::from_slice(piece)
}

/// As many as can be read.
pub(crate) fn marks(mut piece: &[u8]) -> Vec<Mark> {
    let has_entries = rmp_serde::from_read::<_, IgnoredAny>(&mut piece).is_ok();
    std::iter::from_fn(|| (has_entries && !piece.is_empty()).then(|| rmp_serde::from_read(&mut piece).ok())?).collect()
}
