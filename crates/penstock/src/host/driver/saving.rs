//! When a driver writes a checkpoint, and what goes into it.

use std::mem::take;

use penstock_flow::Timestamp;
use penstock_flow::machine::{Effects, Snapshot};
use penstock_flow::pace::heavy;
use penstock_store::{NEVER, State};
use serde::Serialize;

use super::{Driver, Halt};
use crate::host::handle::{Change, Then};

/// A loop that never acts is checkpointed after this many tasks, so that its history does not pile up in memory.
const MAX_UNSAVED: usize = 4096;

fn encode(data: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(data).expect("plain data always encodes into memory")
}

impl Driver<'_> {
    /// The position up to which messages are of no use to it.
    pub(super) fn inbox_seen(&self) -> i64 {
        if self.machine.awaits_messages() { self.machine.inbox_seen().unwrap_or(0) } else { i64::MAX }
    }

    /// Whether a snapshot is due whatever else happens.
    pub(super) fn must_save(&self) -> bool {
        let reaches_children =
            !(self.children.is_empty() && self.effects.abandoned.is_empty() && self.effects.continued.is_empty());
        self.has_unsaved_work || self.effects.persists || !self.effects.events.is_empty() || reaches_children
    }

    fn has_new_topics(&self) -> bool {
        self.machine.topics().iter().any(|topic| !self.subscribed.contains(topic))
    }

    /// Between turns, while it holds a worker: saves what must be on disk before it goes on.
    pub(super) async fn save_running(
        &mut self,
        is_runnable: bool,
        mut then: Then,
        is_wanted: bool,
    ) -> Result<(), Halt> {
        // If it is paused here, its next actions never start. If it is not, the store must learn that they may.
        if is_wanted && self.machine.mark_requests(&self.effects, false) {
            let change = self.change(None)?;
            self.handle.save(change, then).await?;
            self.machine.mark_requests(&self.effects, true);
            (self.restored, then) = (None, Then::Run);
        }
        let tasks = self.effects.history.len();
        let has_news = tasks >= MAX_UNSAVED || self.has_new_topics() || self.has_permit_news();
        let is_due = self.is_dirty && !self.policy.is_manual && (has_news || (tasks > 0 && !is_runnable));
        if self.must_save() || is_due || is_wanted {
            let change = self.change(None)?;
            // An instance that was paused before an action comes back asking for just that action.
            let is_stored = self.restored.take().is_some_and(|stored| {
                change.history.is_none()
                    && change.permits.is_none()
                    && change.state.as_ref().is_some_and(|it| it.snapshot == stored && it.parts.is_empty())
            });
            if !is_stored || then != Then::Run {
                self.handle.save(change, then).await?;
            }
        } else if has_news || (self.handle.is_shown_idle() && (!is_runnable || tasks > 0)) {
            let note = self.note();
            self.handle.save(note, Then::Run).await?;
        }
        Ok(())
    }

    /// The history and the events since the last checkpoint.
    pub(super) fn record(&mut self) -> Change {
        let Effects { history, events, .. } = &mut self.effects;
        let entries = (!history.is_empty() && !self.handle.is_quick).then(|| encode(history));
        history.clear();
        Change {
            max_history: entries.is_some().then_some(self.handle.host.settings.max.history),
            history: entries,
            events: events.drain(..).map(|it| crate::event::stored(&it)).collect(),
            ..Change::default()
        }
    }

    /// What cannot wait for a snapshot: new subscriptions, permits, and a history that has grown long.
    pub(super) fn note(&mut self) -> Change {
        let mut topics = self.machine.topics();
        topics.retain(|topic| !self.subscribed.contains(topic));
        self.subscribed.extend(&topics);
        let change = if self.effects.history.len() >= MAX_UNSAVED { self.record() } else { Change::default() };
        Change { topics: (!topics.is_empty()).then_some(topics), permits: self.permit_change(), ..change }
    }

    /// Everything, with a snapshot. `idle_until` is `Some` if nothing is left for it to do but wait.
    pub(super) fn change(&mut self, idle_until: Option<Option<Timestamp>>) -> Result<Change, Halt> {
        (self.has_unsaved_work, self.is_dirty, self.effects.persists) = (false, false, false);
        if self.handle.is_quick {
            return Ok(self.record());
        }
        let drops_all_parts = take(&mut self.has_stray_parts);
        let Snapshot { bytes, parts, dropped } = self.machine.snapshot(&mut self.ledger);
        let size = bytes.len() + parts.iter().map(|part| part.1.len()).sum::<usize>();
        if size > self.handle.host.settings.max.instance {
            return Err(self.too_large());
        }
        let encoding = self.handle.host.settings.persistence.encoding;
        // A snapshot shows a zone at its beginning, which is not idle.
        let idle_until = idle_until.filter(|_| self.machine.zone().is_none());
        let state = State {
            snapshot: encoding.seal(&bytes),
            waiting_for: encode(&self.machine.activities()),
            wake_at: idle_until.map(|until| until.map_or(NEVER, Timestamp::as_micros)),
            parts: heavy(size, || parts.into_iter().map(|(number, part)| (number, encoding.seal(&part))).collect()),
            dropped_parts: dropped,
            drops_all_parts,
            catches_cancel: self.machine.catches_cancel(),
        };
        let topics = self.machine.topics();
        let has_changed = take(&mut self.has_stray_topics) || topics != self.subscribed;
        self.subscribed.clone_from(&topics);
        let inbox_seen = idle_until.map(|_| self.inbox_seen());
        let permits = self.permit_change();
        Ok(Change { state: Some(state), topics: has_changed.then_some(topics), inbox_seen, permits, ..self.last() })
    }

    /// With its children, and the messages that it has dealt with, which only a snapshot or its end may settle.
    pub(super) fn last(&mut self) -> Change {
        let (consumed, declined) = (take(&mut self.effects.consumed), take(&mut self.effects.declined));
        let (children, child_commands, origin) =
            (take(&mut self.children), self.child_commands(), self.origin_for_parent());
        Change { consumed, declined, children, child_commands, origin, ..self.record() }
    }
}
