//! The events that have been delivered to an instance, and that no `listen` has taken yet.
//!
//! The store keeps them until a checkpoint consumes them, so they are no part of a snapshot.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Effects;
use crate::time::Timestamp;
use crate::value::Value;

#[derive(Debug, Clone)]
pub struct Letter {
    /// Grows in the order of arrival.
    pub position: i64,
    /// The whole CloudEvent.
    pub event: Value,
    /// The payload as it came, where the event's JSON does not give it.
    pub raw: Option<Arc<[u8]>>,
    pub at: Timestamp,
    /// Sent to this instance, and not found by a subscription.
    pub is_direct: bool,
}

/// What the `listen` tasks made of a letter in one walk of the tree. A later answer overrides a lesser one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Answer {
    Ignored,
    /// It came for a filter, which turned it down by the instance's own data.
    Declined,
    /// A `listen` that is busy with an earlier event may want it.
    Held,
    Taken,
}

#[derive(Clone, Default)]
pub(super) struct Inbox {
    letters: VecDeque<Letter>,
    /// How many of them every `listen` that waits has been offered.
    offered: usize,
    /// The position of the last to arrive.
    pub last: i64,
    /// The host has more, none of which came before this time.
    pub more_from: Option<Timestamp>,
}

impl Inbox {
    pub fn push(&mut self, letter: Letter) {
        self.last = letter.position;
        self.letters.push_back(letter);
    }

    pub fn next(&self) -> Option<&Letter> {
        self.letters.get(self.offered)
    }

    pub fn size(&self) -> usize {
        self.letters.iter().map(|letter| letter.event.size()).sum()
    }

    /// Passes over events, up to the next letter from a child.
    pub fn skip_events(&mut self) {
        self.offered += self.letters.range(self.offered..).take_while(|letter| !letter.is_from_child()).count();
    }

    /// `rewinds` if a `listen` began to wait, which has then seen none of them.
    pub fn settle(&mut self, offer: Option<(Letter, Answer)>, rewinds: bool, effects: &mut Effects) {
        match offer {
            Some((letter, Answer::Taken)) => {
                effects.consumed.push(letter.position);
                self.letters.remove(self.offered);
            }
            Some((letter, Answer::Declined)) if !letter.is_direct && !rewinds => {
                effects.declined.push(letter.position);
                self.letters.remove(self.offered);
            }
            Some(_) => self.offered += 1,
            None => {}
        }
        if rewinds {
            self.offered = 0;
        }
    }
}
