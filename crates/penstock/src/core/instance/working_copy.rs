//! An instance as it is in memory, beside what the store is known to have of it. A checkpoint is the difference.
//!
//! Making a checkpoint does not change what counts as stored. Only [`WorkingCopy::acknowledge`] does, so nothing has to be
//! undone when a commit fails.

use std::collections::{BTreeSet, HashSet};
use std::mem::take;
use std::sync::Arc;

use penstock_flow::expr::bounds::too_large;
use penstock_flow::machine::{self, Attempt, Effects, Entry, Ledger, Machine, Outcome, Progress, Unread};
use penstock_flow::{Timestamp, Value, expr::pace};
use penstock_store::{
    AttemptCall, AwaitedAttempt, ChildCommand, Event, Message, NEVER, NewAttempt, NewDefinition, Permit, Permits,
    Start, State, Tasks, Topic,
};
use serde::Serialize;
use uuid::Uuid;

use super::protocol::{ActionResult, Migration};
use super::rules::Rules;
use crate::actor;
use crate::core::change::{Change, Log, Outgoing, Snapshot, TaskEnds, stored_event};
use crate::encoding::{Unreadable, restore};
use crate::insight::marks;

/// A loop that never acts is checkpointed after this many tasks, so that its history does not pile up in memory.
const MAX_UNSAVED_TASKS: usize = 4096;

/// A larger input is not stored with its attempt, since the snapshot gives it too.
const MAX_STORED_INPUT: usize = 64 << 10;

/// The instance has passed a limit, and faults at its last checkpoint with this detail.
pub(super) struct PastLimit(pub String);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unsaved {
    Nothing,
    /// The state may differ from the snapshot.
    State,
    /// A result was taken in, or an action was asked for, that must be on disk before the instance goes on.
    Work,
}

#[derive(Default)]
struct Stored {
    /// The large values of its snapshot. `None` while that is not known.
    parts: Option<Box<Ledger>>,
    topics: Vec<(Topic, bool)>,
    /// A host that died may have added subscriptions that the snapshot does not have.
    may_have_other_topics: bool,
    permits: BTreeSet<u64>,
    /// The snapshot that it was loaded from, while the store still has that as the state of a running instance.
    snapshot: Option<Vec<u8>>,
}

/// What the store has once a checkpoint is acknowledged.
pub(super) enum Written {
    Nothing,
    Note { added_topics: Vec<(Topic, bool)>, permits: BTreeSet<u64> },
    Snapshot { parts: Box<Ledger>, topics: Vec<(Topic, bool)>, permits: BTreeSet<u64> },
}

/// What the store has of an instance's state.
pub(super) struct Saved<'a> {
    pub snapshot: Option<Vec<u8>>,
    pub parts: &'a [(u64, Vec<u8>)],
    pub permits: &'a [(u64, bool)],
    pub is_cancelling: bool,
}

pub(super) struct WorkingCopy {
    pub machine: Machine,
    pub effects: Effects,
    /// Those that go with its next snapshot.
    pub children: Vec<Start>,
    pub rules: Rules,
    /// The definition that it has moved to, and the request that it has answered, until a checkpoint has them.
    migration: (Option<NewDefinition>, Option<String>),
    unsaved: Unsaved,
    stored: Stored,
    /// The most bytes that it can have gained since it was last measured.
    growth: usize,
}

fn encode(data: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    rmp_serde::encode::write(&mut bytes, data).expect("plain data always encodes into memory");
    bytes
}

/// An error that leaves a task also ends the tasks around that, and those do not count.
fn failures(history: &[Entry]) -> Vec<Arc<str>> {
    let mut failed = Vec::<Arc<str>>::new();
    let mut last = "";
    for Entry { task, .. } in history.iter().filter(|entry| matches!(entry.outcome, Outcome::Faulted(_))) {
        let is_around_last =
            std::mem::replace(&mut last, task).strip_prefix(&**task).is_some_and(|it| it.starts_with('/'));
        failed.extend((!is_around_last && !task.is_empty()).then(|| task.clone()));
    }
    failed
}

fn stored_attempt(attempt: Attempt, is_confined: bool, has_ungranted_secret: bool) -> NewAttempt {
    let Attempt {
        number,
        pool,
        function,
        limit,
        limit_key,
        task,
        span,
        idempotency_key,
        try_number,
        input,
        has_secrets,
        is_flow,
    } = attempt;
    let input = (!has_secrets && input.size() <= MAX_STORED_INPUT).then(|| input.to_json());
    NewAttempt {
        number,
        is_flow,
        is_confined,
        // The runner of a flow as code acts with that flow's rights, which must be no more than its own.
        is_for_team: is_confined || !(is_flow || has_secrets && has_ungranted_secret),
        span,
        pool,
        function,
        limit: limit.map(|limit| penstock_store::line_name(&limit, limit_key.as_deref()).into()),
        call: AttemptCall { task, idempotency_key, try_number, input },
    }
}

fn decoded(Message { position, number, json, raw, at, is_direct }: Message) -> machine::Message {
    // One that cannot be read matches nothing, and stays in the store.
    let event = Value::from_stored(&json).unwrap_or_default();
    machine::Message { position, number, event, raw: raw.map(Into::into), at: Timestamp::from_micros(at), is_direct }
}

fn awaited_attempt(attempt: machine::AwaitedAttempt) -> AwaitedAttempt {
    let machine::AwaitedAttempt { number, is_stopping, stops_at, stops_on_cancel, ends_if_unsent } = attempt;
    AwaitedAttempt {
        number,
        is_stopping,
        stops_at: stops_at.map(Timestamp::as_micros),
        stops_on_cancel,
        ends_if_unsent,
    }
}

impl WorkingCopy {
    pub fn new(machine: Machine, rules: Rules, unsaved: Unsaved) -> Self {
        let stored = Stored { parts: Some(Box::default()), ..Stored::default() };
        let (effects, children, migration) = Default::default();
        Self { machine, effects, children, rules, migration, unsaved, stored, growth: 0 }
    }

    pub fn restore(&mut self, saved: Saved<'_>) -> Result<(), Unreadable> {
        if let Some(snapshot) = &saved.snapshot {
            self.stored.parts = Some(restore(&mut self.machine, snapshot, saved.parts)?.into());
            (self.stored.topics, self.growth) = (self.machine.topics(), self.machine.size());
            // A claim tells whether there are messages, which is as good as a read that finds none.
            self.receive(Vec::new(), None);
        }
        for &(number, is_held) in saved.permits {
            self.machine.recall_permit(number, is_held);
            self.stored.permits.insert(number);
        }
        if saved.is_cancelling {
            self.machine.cancel();
        }
        // The store keeps a cancelled instance's attempts out of line until a snapshot says which are still wanted.
        self.effects.persists = saved.is_cancelling && !self.machine.attempts().is_empty();
        self.stored.snapshot = saved.snapshot.filter(|_| !self.effects.persists);
        self.stored.may_have_other_topics = !self.machine.flow().patterns.is_empty();
        Ok(())
    }

    /// Nothing follows from a migration until a snapshot has it.
    pub fn migrate(&mut self, Migration { moved, entry, request }: Migration) {
        if let Some(moved) = moved {
            self.effects.bookmarks.extend(moved.bookmark);
            self.stored.may_have_other_topics |= !moved.machine.flow().patterns.is_empty();
            (self.machine, self.migration.0) = (moved.machine, Some(moved.definition));
            (self.rules.policy, self.rules.has_ungranted_secret) =
                (moved.rules.policy, moved.rules.has_ungranted_secret);
        }
        self.effects.history.extend(entry);
        (self.migration.1, self.effects.persists) = (request.or(self.migration.1.take()), true);
        self.forget_loaded_snapshot();
        self.mark(Unsaved::State);
    }

    pub fn advance(&mut self, result: Option<ActionResult>, budget: usize, now: Timestamp) -> Progress {
        let received = result.as_ref().and_then(|it| it.1.as_ref().ok()).map_or(0, Value::size);
        let (progress, made) = pace::counting(|| self.machine.advance(now, result, budget, &mut self.effects));
        self.growth = self.growth.saturating_add(received).saturating_add(made);
        progress
    }

    pub fn receive(&mut self, page: Vec<Message>, unread: Option<Unread>) {
        let page = Vec::from_iter(page.into_iter().map(decoded));
        self.growth = self.growth.saturating_add(page.iter().map(|message| message.event.size()).sum());
        self.machine.receive(page, unread, &self.stored.topics);
    }

    pub fn end_attempt(&mut self, number: u64, ending: &Value) {
        self.growth = self.growth.saturating_add(ending.size());
        self.machine.end_attempt(number, ending);
    }

    /// Measuring reads the whole state, so it waits until that can have grown by an eighth of the limit.
    pub fn check_limits(&mut self) -> Result<(), PastLimit> {
        let Rules { max_inbox, max_bytes, .. } = self.rules;
        // A published event cannot be refused for one listener's sake, and must not be dropped.
        if self.machine.messages_passed_over() > max_inbox {
            return Err(PastLimit(format!("more than {max_inbox} events wait for it to take them (`max.inbox`)")));
        } else if self.growth > max_bytes / 8 {
            self.growth = 0;
            if self.machine.is_larger_than(max_bytes) {
                return Err(self.too_large());
            }
        }
        Ok(())
    }

    fn too_large(&self) -> PastLimit {
        PastLimit(format!("the instance is {}", too_large("instance", self.rules.max_bytes)))
    }

    /// Under manual checkpoints, no work calls for one.
    pub fn mark(&mut self, unsaved: Unsaved) {
        self.unsaved = self.unsaved.max(if self.rules.policy.is_manual { Unsaved::State } else { unsaved });
    }

    /// For when the store's record of the instance has changed, so that even the same snapshot must be written again.
    pub fn forget_loaded_snapshot(&mut self) {
        self.stored.snapshot = None;
    }

    pub fn has_unsaved_state(&self) -> bool {
        self.unsaved != Unsaved::Nothing
    }

    /// Whether a snapshot is due whatever else happens.
    pub fn must_save(&self) -> bool {
        let Effects { abandoned, continued, events, persists, .. } = &self.effects;
        let reaches_children = !(self.children.is_empty() && abandoned.is_empty() && continued.is_empty());
        self.unsaved == Unsaved::Work || *persists || !events.is_empty() || reaches_children
    }

    /// Whether others may be waiting for it to end, or for one of its permits.
    pub fn excludes_others(&self) -> bool {
        self.machine.takes_turns() || !self.stored.permits.is_empty()
    }

    pub fn has_subscriptions(&self) -> bool {
        !self.stored.topics.is_empty()
    }

    /// Whether the store has yet to be told of a subscription that brings earlier events.
    pub fn must_look_back(&self) -> bool {
        self.added_topics().iter().any(|(_, is_correlated)| *is_correlated)
    }

    /// The change that subscribes. The store finds the earlier events by the instance's stored definition, and leaves
    /// out those that are in its inbox, so a migration and the declined messages must go with it.
    pub fn look_back(&mut self) -> Result<(Change, Written), PastLimit> {
        let needs_snapshot = self.migration.0.is_some() || !self.effects.declined.is_empty();
        if needs_snapshot { self.snapshot(None) } else { Ok(self.note(false)) }
    }

    pub fn wants_new_permit(&mut self) -> bool {
        self.machine.permits().iter().any(|permit| !self.stored.permits.contains(&permit.number))
    }

    /// Whether [`Self::note`] would write anything.
    pub fn needs_note(&mut self) -> bool {
        self.effects.history.len() >= MAX_UNSAVED_TASKS || !self.added_topics().is_empty() || self.permits().0.is_some()
    }

    /// The position up to which messages are of no use to it.
    pub fn inbox_seen(&self) -> i64 {
        if self.machine.awaits_messages() { self.machine.inbox_seen().unwrap_or(0) } else { i64::MAX }
    }

    fn added_topics(&self) -> Vec<(Topic, bool)> {
        let mut topics = self.machine.topics();
        topics.retain(|topic| !self.stored.topics.contains(topic));
        topics
    }

    /// How the stored permits must change, and the numbers of all that it then has.
    fn permits(&mut self) -> (Option<Permits>, BTreeSet<u64>) {
        let (wanted, stored) = (self.machine.permits(), &self.stored.permits);
        let numbers = BTreeSet::from_iter(wanted.iter().map(|permit| permit.number));
        let added = wanted.into_iter().filter(|permit| !stored.contains(&permit.number));
        let added = added.map(|it| Permit {
            number: it.number,
            limit: penstock_store::line_name(&it.limit, it.key.as_deref()),
            is_action_scoped: it.is_action_scoped,
        });
        let dropped = stored.difference(&numbers).copied();
        (
            (*stored != numbers).then(|| Permits { added: added.collect(), dropped: dropped.collect(), takes: false }),
            numbers,
        )
    }

    fn log(&mut self) -> Log {
        let Effects { history, bookmarks, events, spans, .. } = &mut self.effects;
        let ends = TaskEnds { spans: take(spans), failures: failures(history) };
        let is_empty = history.is_empty() && bookmarks.is_empty();
        let entries = (!is_empty && !self.rules.is_quick).then(|| marks::piece(history, bookmarks));
        history.clear();
        bookmarks.clear();
        let emitted = |event| {
            let event = stored_event(&event);
            let has_unique_id = self.machine.has_made_id(&event.id);
            Event { audience: actor::audience(self.machine.flow()), has_unique_id, ..event }
        };
        Log { history: entries, events: events.drain(..).map(emitted).collect(), ends }
    }

    pub fn outgoing(&mut self) -> Outgoing {
        let Effects { continued, abandoned, hurried, replaced, consumed, declined, .. } = &mut self.effects;
        let [hurried, replaced] = [hurried, replaced].map(|ids| HashSet::<Uuid>::from_iter(ids.drain(..)));
        let cancel = |id| match id {
            _ if replaced.contains(&id) => (id, ChildCommand::CancelReplaced),
            _ if hurried.contains(&id) => (id, ChildCommand::CancelPromptly),
            _ => (id, ChildCommand::Cancel),
        };
        let continues = continued.drain(..).map(|id| (id, ChildCommand::Continue));
        let child_commands = continues.chain(abandoned.drain(..).map(cancel)).collect();
        let (consumed, declined) = (take(consumed), take(declined));
        // A parent needs to know what its child has undone, for the keys of a child that takes its place.
        let origin =
            Some(self.machine.origin()).filter(|it| self.rules.has_parent && it.has_cleanups()).map(|it| it.to_json());
        let (children, labels, (definition, migration)) =
            (take(&mut self.children), take(&mut self.effects.labels), take(&mut self.migration));
        Outgoing {
            log: self.log(),
            consumed,
            declined,
            children,
            journal: self.effects.journal.drain(..).map(|entry| entry.to_json()).collect(),
            child_commands,
            origin,
            labels,
            definition,
            migration,
        }
    }

    /// New subscriptions, permits, and a history that has grown long.
    pub fn note(&mut self, takes_permits: bool) -> (Change, Written) {
        let mut log = Log::default();
        if self.effects.history.len() >= MAX_UNSAVED_TASKS {
            self.machine.end_bookmarks(&mut self.effects.bookmarks);
            log = self.log();
        }
        let (added_topics, (mut change, permits)) = (self.added_topics(), self.permits());
        if takes_permits {
            change.get_or_insert_default().takes = true;
        }
        (
            Change::Note { log, added_topics: added_topics.clone(), permits: change },
            Written::Note { added_topics, permits },
        )
    }

    /// `idle_until` is `Some` if nothing is left for it to do but wait.
    pub fn snapshot(&mut self, idle_until: Option<Option<Timestamp>>) -> Result<(Change, Written), PastLimit> {
        if self.rules.is_quick {
            let (parts, topics, permits) = Default::default();
            let change = Change::Note { log: self.log(), added_topics: Vec::new(), permits: None };
            return Ok((change, Written::Snapshot { parts, topics, permits }));
        }
        let drops_all_parts = self.stored.parts.is_none();
        let mut ledger = self.stored.parts.take().unwrap_or_default();
        let machine::Snapshot { bytes, parts, dropped } = self.machine.snapshot(&mut ledger);
        let size = bytes.len() + parts.iter().map(|part| part.1.len()).sum::<usize>();
        if size > self.rules.max_bytes {
            return Err(self.too_large());
        }
        let Rules { encoding, format, .. } = self.rules;
        // A snapshot shows a zone at its beginning, which is not idle.
        let idle_until = idle_until.filter(|_| self.machine.zone().is_none());
        let activities = self.machine.activities();
        let attempts = Vec::from_iter(self.machine.attempts().into_iter().map(awaited_attempt));
        let is_awaited = |new: &Attempt| attempts.binary_search_by_key(&new.number, |awaited| awaited.number).is_ok();
        let (is_confined, open_spans) = (self.machine.flow().is_confined(), self.machine.open_spans());
        let new_attempts = self.effects.attempts.drain(..).filter(is_awaited);
        let state = State {
            new_attempts: new_attempts
                .map(|attempt| stored_attempt(attempt, is_confined, self.rules.has_ungranted_secret))
                .collect(),
            open_spans: (!open_spans.is_empty()).then(|| encode(&open_spans)),
            attempts,
            withdrawn_attempts: self.machine.withdrawn_attempts(),
            snapshot: encoding.seal(format, &bytes),
            waiting_for: encode(&activities),
            tasks: Tasks::new(activities.iter().map(|activity| &*activity.task)),
            wake_at: idle_until.map(|until| until.map_or(NEVER, Timestamp::as_micros)),
            parts: pace::heavy(size, || {
                parts.into_iter().map(|(number, part)| (number, encoding.seal(format, &part))).collect()
            }),
            dropped_parts: dropped,
            drops_all_parts,
            catches_cancel: self.machine.catches_cancel(),
        };
        let (topics, (permit_change, permits)) = (self.machine.topics(), self.permits());
        let snapshot = Snapshot {
            state,
            topics: (self.stored.may_have_other_topics || topics != self.stored.topics).then(|| topics.clone()),
            inbox_seen: idle_until.map(|_| self.inbox_seen()),
            permits: permit_change,
            outgoing: self.outgoing(),
        };
        Ok((Change::Snapshot(snapshot.into()), Written::Snapshot { parts: ledger, topics, permits }))
    }

    /// Leaves the permits that are done with to the next checkpoint. Returning one serves its limit's line, for which the
    /// transaction would have to run alone.
    pub fn snapshot_of_transaction(&mut self) -> Result<(Change, Written), PastLimit> {
        let (mut change, mut written) = self.snapshot(None)?;
        if let (Change::Snapshot(snapshot), Written::Snapshot { permits, .. }) = (&mut change, &mut written)
            && let Some(returned) = snapshot.permits.take_if(|permits| permits.added.is_empty())
        {
            permits.extend(returned.dropped);
        }
        Ok((change, written))
    }

    /// Whether the store has all of a change already. An instance that was paused before an action comes back asking
    /// for just that action.
    pub fn is_stored(&self, change: &Change) -> bool {
        let Change::Snapshot(snapshot) = change else { return false };
        let Snapshot { state, topics: None, permits: None, outgoing, .. } = &**snapshot else { return false };
        outgoing.log.history.is_none()
            && outgoing.journal.is_empty()
            && state.parts.is_empty()
            && self.stored.snapshot.as_ref() == Some(&state.snapshot)
    }

    pub fn acknowledge(&mut self, written: Written) {
        match written {
            Written::Nothing => {}
            Written::Note { added_topics, permits } => {
                self.stored.topics.extend(added_topics);
                self.stored.permits = permits;
            }
            Written::Snapshot { parts, topics, permits } => {
                self.machine.keep_subscriptions(&topics);
                self.stored = Stored { parts: Some(parts), topics, permits, ..Stored::default() };
                (self.unsaved, self.effects.persists) = (Unsaved::Nothing, false);
            }
        }
    }
}
