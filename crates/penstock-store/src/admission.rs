//! What a start must wait for before it is queued: its time, and its turn among the instances that share a singleton key.
//!
//! The keys here hold across the whole store, so the engine puts the flow's name in each.

use uuid::Uuid;

use crate::records::{Digest, Micros};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Admission {
    pub start_at: Option<Micros>,
    pub debounce: Option<Debounce>,
    /// It joins the key's line only when its time has come.
    pub singleton: Option<(String, OnConflict)>,
    pub alias: Option<Alias>,
}

impl Admission {
    /// Whether the result depends on which of two starts reaches the store first.
    pub fn is_ordered_with(&self, other: &Self) -> bool {
        let singleton = self.singleton.as_ref().zip(other.singleton.as_ref());
        let debounce = self.debounce.as_ref().zip(other.debounce.as_ref());
        singleton.is_some_and(|(own, other)| own.0 == other.0)
            || debounce.is_some_and(|(own, other)| own.key == other.key)
    }
}

/// While an instance with this key waits for its time, a start gives that instance its input and its time, and makes none.
#[derive(Debug, Clone, PartialEq)]
pub struct Debounce {
    pub key: String,
    /// Later starts cannot put it off past this time.
    pub latest_at: Option<Micros>,
}

/// What a start does if others are in the line of its singleton key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Queue = 0,
    Skip = 1,
    /// It cancels them, and waits for their clean-up.
    Cancel = 2,
    /// It lets all the others go first, unless it has begun, and none of them cancels it.
    GiveWay = 3,
}

impl OnConflict {
    pub(crate) const ALL: [Self; 4] = [Self::Queue, Self::Skip, Self::Cancel, Self::GiveWay];
}

/// A second name for the instance that stands for a start. A later start with this name makes nothing.
/// A caller's key is named by its flow, a space and the key, and then also meets a later start that has no admission.
#[derive(Debug, Clone, PartialEq)]
pub struct Alias {
    pub name: String,
    /// That of the start's input, if it was a caller's. Such an alias goes with its instance. One without stands for
    /// a schedule's time, and also outlives an instance that is deleted as it completes.
    pub input: Option<Digest>,
    /// It is kept for this much longer than others.
    pub extra_life: Micros,
}

/// Why an instance is not yet queued.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct HeldBack {
    pub start_at: Option<Micros>,
    pub debounce_key: Option<String>,
    pub singleton_key: Option<String>,
    /// The instance whose turn it is, if it waits in that key's line.
    pub behind: Option<Uuid>,
}
