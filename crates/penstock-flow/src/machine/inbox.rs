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

/// What the host knows of the messages that follow a page of them.
#[derive(Debug, Clone, Copy)]
pub struct Unread {
    /// The number and the time of the earliest that was published before its `listen` began. All the others came later
    /// than the page's last.
    pub earliest_late: Option<(i64, Timestamp)>,
}

impl Message {
    /// An event that was published before its `listen` began is delivered after messages that came later than it did.
    /// Both tests are needed: clocks differ, and an event that is sent before it is published keeps its number.
    fn follows(&self, (number, at): (i64, Timestamp)) -> bool {
        number < self.number && at <= self.at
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
    /// If the host has more messages, none of those came before this time.
    pub more_from: Option<Timestamp>,
    /// As in [`Unread`].
    earliest_late: Option<(i64, Timestamp)>,
    /// A `listen` has begun that also takes earlier events, and the host has yet to bring those.
    pub lacks_earlier_events: bool,
}

impl Inbox {
    pub fn push(&mut self, message: Message) {
        let is_later = |other: &&Message| !message.is_direct && other.follows((message.number, message.at));
        let later = self.messages.range(self.offered..).rev().take_while(is_later).count();
        self.last = message.position;
        self.messages.insert(self.messages.len() - later, message);
    }

    pub fn push_page(&mut self, page: Vec<Message>, unread: Option<Unread>) {
        (self.earliest_late, self.lacks_earlier_events) = (unread.and_then(|it| it.earliest_late), false);
        let end_of_page = unread.and(page.last()).map(|last| last.at);
        self.more_from = end_of_page.into_iter().chain(self.earliest_late.map(|(_, at)| at)).min();
        page.into_iter().for_each(|message| self.push(message));
    }

    /// A message that came later than an unread one waits for the page that has that one.
    pub fn next(&self) -> Option<&Message> {
        self.messages.get(self.offered).filter(|next| self.earliest_late.is_none_or(|late| !next.follows(late)))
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
