//! The events that have been delivered to an instance, and that no `listen` has taken yet.
//!
//! The store keeps them until a checkpoint consumes them, so they are no part of a snapshot.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Effects;
use super::state::{Attempts, Body, FaultedChildren, Pending, Phase, Root};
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
    /// Grows in the order of delivery.
    pub position: i64,
    /// That of its event. It grows in the order in which the store got the events.
    pub number: i64,
    /// The whole CloudEvent.
    pub event: Value,
    /// The payload as it came, where the event's JSON does not give it.
    pub raw: Option<Arc<[u8]>>,
    pub at: Timestamp,
    /// Sent to this instance, and not found by a subscription.
    pub is_direct: bool,
}

impl Message {
    /// An event that was published before its `listen` began is delivered after messages that came later than it did.
    /// Both tests are needed: clocks differ, and an event that is sent before it is published keeps its number.
    fn precedes(&self, other: &Self) -> bool {
        !self.is_direct && self.number < other.number && self.at <= other.at
    }

    pub(super) fn is_from_engine(&self) -> bool {
        self.is_direct && self.event.get("source").and_then(Value::as_str) == Some(OWN_SOURCE)
    }

    /// Puts one from the engine straight into the frames that it is for, so that it is safe even if no walk gets there.
    pub(super) fn deliver(&self, root: &mut Root, faulted_children: &mut FaultedChildren) {
        let data = || self.event.get("data").cloned().unwrap_or_default();
        let of_type = |kind| (self.event.get("type").and_then(Value::as_str) == Some(kind)).then_some(());
        let subject = self.event.get("subject").and_then(Value::as_str);
        let child = of_type(CHILD_ENDED).and_then(|()| subject?.parse().ok());
        let attempt = of_type(ATTEMPT_ENDED).and_then(|()| subject?.parse().ok());
        let hurried = of_type(HURRY).and_then(|()| i64::try_from(data().as_number()?.as_int()?).ok());
        if let Some(id) = child {
            faulted_children.values_mut().for_each(|child| child.state.end(id, self.at, data));
        }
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
    /// The last message of a page, if the host has more. None of those came before it.
    more_after: Option<Message>,
    /// A `listen` has begun that also takes earlier events, and the host has yet to bring those.
    pub lacks_earlier_events: bool,
}

impl Inbox {
    pub fn push(&mut self, message: Message) {
        let later = self.messages.range(self.offered..).rev().take_while(|it| message.precedes(it)).count();
        self.last = message.position;
        self.messages.insert(self.messages.len() - later, message);
    }

    pub fn push_page(&mut self, page: Vec<Message>, has_more: bool) {
        (self.more_after, self.lacks_earlier_events) = (page.last().filter(|_| has_more).cloned(), false);
        page.into_iter().for_each(|message| self.push(message));
    }

    pub fn more_from(&self) -> Option<Timestamp> {
        self.more_after.as_ref().map(|last| last.at)
    }

    /// A message that the end of a page has overtaken waits for the next page, which may overtake it too.
    pub fn next(&self) -> Option<&Message> {
        let may_be_overtaken = |next: &Message| self.more_after.as_ref().is_some_and(|last| last.precedes(next));
        self.messages.get(self.offered).filter(|next| !may_be_overtaken(next))
    }

    pub fn size(&self) -> usize {
        self.messages.iter().map(|message| message.event.size()).sum()
    }

    /// Passes over events, up to the next message from the engine.
    pub fn skip_events(&mut self) {
        while self.next().is_some_and(|message| !message.is_from_engine()) {
            self.offered += 1;
        }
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
