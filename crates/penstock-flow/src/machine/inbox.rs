//! The events that have been delivered to an instance, and that no `listen` has taken yet.
//!
//! The store keeps them until a checkpoint consumes them, so they are no part of a snapshot.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Effects;
use super::state::{Attempts, Body, Pending, Phase, Root};
use crate::expr::value::Value;
use crate::time::Timestamp;

/// The `source` of the engine's own events. No caller may use it.
pub const OWN_SOURCE: &str = "/penstock/engine";
/// The `type` of the message that tells a parent how its child ended.
pub const CHILD_ENDED: &str = "penstock.child.ended";
/// The `type` of the message that tells how an attempt on a runner ended. Its `subject` is the attempt's number.
pub const ATTEMPT_ENDED: &str = "penstock.attempt.ended";
/// The `type` of the message whose `data` lists the entries by which a flow as code begins and abandons requests.
pub const FLOW_REQUESTED: &str = "penstock.flow.requested";
/// The `type` of the message that ends the pauses before retries that are due up to its `data`, in microseconds.
pub const HURRY: &str = "penstock.retry.hurried";

#[derive(Debug, Clone)]
pub struct Message {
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

impl Message {
    pub(super) fn is_from_engine(&self) -> bool {
        self.is_direct && self.event.get("source").and_then(Value::as_str) == Some(OWN_SOURCE)
    }

    /// Puts one from the engine straight into the frames that it is for, so that it is safe even if no walk gets there.
    pub(super) fn deliver(&self, root: &mut Root) {
        let data = || self.event.get("data").cloned().unwrap_or_default();
        let of_type = |kind| (self.event.get("type").and_then(Value::as_str) == Some(kind)).then_some(());
        let subject = self.event.get("subject").and_then(Value::as_str);
        let child = of_type(CHILD_ENDED).and_then(|()| subject?.parse().ok());
        let attempt = of_type(ATTEMPT_ENDED).and_then(|()| subject?.parse().ok());
        let hurried = of_type(HURRY).and_then(|()| i64::try_from(data().as_number()?.as_int()?).ok());
        root.cursor.slot.bodies(&mut |body| match body {
            Body::Child(state) => child.into_iter().for_each(|id| state.end(id, self.at, data)),
            Body::Action(Pending { code: Some(code), .. }) if of_type(FLOW_REQUESTED).is_some() => {
                data().as_array().unwrap_or_default().iter().for_each(|entry| code.receive(entry));
            }
            Body::Action(pending) => attempt.into_iter().for_each(|number| pending.end_attempt(number, data)),
            Body::Try(Attempts { phase: Phase::BackingOff { until }, .. }) if Some(until.as_micros()) <= hurried => {
                *until = self.at.min(*until);
            }
            _ => {}
        });
    }
}

/// What the `listen` tasks made of a message in one walk of the tree. A later answer overrides a lesser one.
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
    messages: VecDeque<Message>,
    /// How many of them every `listen` that waits has been offered.
    pub offered: usize,
    /// The position of the last to arrive.
    pub last: i64,
    /// The host has more, none of which came before this time.
    pub more_from: Option<Timestamp>,
}

impl Inbox {
    pub fn push(&mut self, message: Message) {
        self.last = message.position;
        self.messages.push_back(message);
    }

    pub fn next(&self) -> Option<&Message> {
        self.messages.get(self.offered)
    }

    pub fn size(&self) -> usize {
        self.messages.iter().map(|message| message.event.size()).sum()
    }

    /// Passes over events, up to the next message from the engine.
    pub fn skip_events(&mut self) {
        self.offered += self.messages.range(self.offered..).take_while(|message| !message.is_from_engine()).count();
    }

    /// `rewinds` if a `listen` began to wait, which has then seen none of them.
    pub fn settle(&mut self, offer: Option<(Message, Answer)>, rewinds: bool, effects: &mut Effects) {
        match offer {
            Some((message, Answer::Taken)) => {
                effects.consumed.push(message.position);
                self.messages.remove(self.offered);
            }
            Some((message, Answer::Declined)) if !message.is_direct && !rewinds => {
                effects.declined.push(message.position);
                self.messages.remove(self.offered);
            }
            Some(_) => self.offered += 1,
            None => {}
        }
        if rewinds {
            self.offered = 0;
        }
    }
}
