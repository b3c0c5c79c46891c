//! The moments at which an instance gave up its worker or got one again.
//!
//! A piece of history is an array of the tasks that ended, then any bookmarks as one binary value, and then any marks, all in
//! MessagePack. Marks wait for a checkpoint that is written anyway, and an instance that runs straight through has none.

use penstock_flow::Timestamp;
use penstock_flow::machine::{Bookmark, Entry};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

const NO_ENTRIES: u8 = 0x90;
/// Begins a binary value whose length takes four bytes.
const BINARY: u8 = 0xc6;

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

/// A piece that has no marks yet.
pub(crate) fn piece(entries: &[Entry], bookmarks: &[Bookmark]) -> Vec<u8> {
    const ENCODES: &str = "plain data always encodes into memory";
    let mut piece = Vec::with_capacity(512);
    rmp_serde::encode::write(&mut piece, entries).expect(ENCODES);
    if !bookmarks.is_empty() {
        piece.extend([BINARY, 0, 0, 0, 0]);
        let start = piece.len();
        rmp_serde::encode::write(&mut piece, bookmarks).expect(ENCODES);
        let length = u32::try_from(piece.len() - start).unwrap_or(u32::MAX);
        piece[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    piece
}

/// The bookmarks and the marks of a piece, from what follows its entries.
fn split(rest: &[u8]) -> (&[u8], &[u8]) {
    match rest.split_first_chunk::<5>() {
        Some(([BINARY, length @ ..], rest)) => {
            rest.split_at_checked(u32::from_be_bytes(*length) as usize).unwrap_or_default()
        }
        _ => (&[], rest),
    }
}

pub(crate) fn entries_and_bookmarks(mut piece: &[u8]) -> Result<(Vec<Entry>, Vec<Bookmark>), rmp_serde::decode::Error> {
    let entries = rmp_serde::from_read(&mut piece)?;
    let (bookmarks, _) = split(piece);
    Ok((entries, if bookmarks.is_empty() { Vec::new() } else { rmp_serde::from_slice(bookmarks)? }))
}

/// As many as can be read.
pub(crate) fn marks(mut piece: &[u8]) -> Vec<Mark> {
    let has_entries = rmp_serde::from_read::<_, IgnoredAny>(&mut piece).is_ok();
    piece = split(piece).1;
    std::iter::from_fn(|| (has_entries && !piece.is_empty()).then(|| rmp_serde::from_read(&mut piece).ok())?).collect()
}
