//! What the store tells those who ask why work is slow. No such read grows with the queue or the store.

use uuid::Uuid;

use crate::records::{Micros, Priority, Status};

/// How many of each lane's first instances are asked how long they have waited. Preempted ones go to the head, so
/// the very first need not be the oldest.
pub(crate) const HEADS: usize = 256;
/// How many pieces of an instance's history its standing has.
pub(crate) const LAST_PIECES: usize = 16;

/// What an instance's record does not say of it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Standing {
    /// When it joined the queue, if it is there.
    pub queued_at: Option<Micros>,
    /// Of its own namespace: those before it in its line, and for a new instance those of its level that resume. It stops
    /// at the cap.
    pub ahead: u64,
    /// In order: each time that it became suspended or faulted, or was held back as `Waiting`, and as `Pending` each time that it was let go on.
    pub halts: Vec<(Status, Micros)>,
    /// The newest first.
    pub last_pieces: Vec<Vec<u8>>,
    /// All that a host must offer to run it, if one has [left it to newer hosts](crate::Next::LeaveToNewer).
    pub own_needs: Vec<String>,
}

/// They are stored as `status:time status:time `.
pub(crate) fn halts(text: Option<String>) -> Vec<(Status, Micros)> {
    let halt = |word: &str| {
        let (status, at) = word.split_once(':')?;
        Some((*Status::ALL.get(status.parse::<usize>().ok()?)?, at.parse().ok()?))
    };
    text.unwrap_or_default().split(' ').filter_map(halt).collect()
}

/// An instance without its data.
#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    pub id: Uuid,
    pub flow: String,
    pub status: Status,
    pub priority: Priority,
    pub preemptions: u32,
    pub created_at: Micros,
    pub finished_at: Option<Micros>,
    /// Of its snapshot and parts, as they are stored.
    pub bytes: u64,
}
