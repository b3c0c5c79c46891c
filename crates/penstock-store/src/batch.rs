//! A batch of changes and its receipt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use crate::admission::Admission;
use crate::amendments::{Amendment, NewDefinition};
use crate::audit::AuditedChange;
use crate::budget::Budget;
use crate::commands::{Commanded, InstanceCommand, PendingCommand};
use crate::events::{Event, Message, Notification, Router, Submission, Submitted, Topic};
use crate::jobs::SystemJob;
use crate::limits::{Adjustment, Permits};
use crate::observations::Observation;
use crate::records::{Digest, HostId, Lineage, Micros, Priority, Status};
use crate::runners::{AttemptReport, AwaitedAttempt, Exchange, Exchanged, NewAttempt, RunnerWork};

/// Its parts are applied in the order of these fields. A refused change leaves the others standing.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    /// The whole batch fails if this host's lease has ended. Without a host, a batch can hold nothing.
    pub host: Option<HostId>,
    /// Grows with each of its host's batches. A doubt can be resolved only for one that has a number.
    pub number: Option<i64>,
    pub now: Micros,
    pub renew_lease: bool,
    /// End the leases of dead hosts, queue the instances whose timers are due, and go on with broadcasts.
    pub maintenance: bool,
    /// Keeps maintenance from ending leases.
    pub spares_hosts: bool,
    /// Its sender is a spawned task with nothing else to do, so the store may work on that task's thread.
    pub may_block: bool,
    /// Its sender sends again the checkpoints that are [deferred](Receipt::deferred).
    pub may_defer: bool,
    pub purge: Option<Purge>,
    /// Without one, a published event reaches no listener.
    pub router: Option<Arc<dyn Router>>,
    pub starts: Vec<Start>,
    /// At most one for each instance. They are applied in stages, each in the order of this list: all are saved; they
    /// subscribe; they publish; they start and command children, and change permits; and they move on, one kind of
    /// [`Next`] after another. So an instance's events come before its children's starts, and before its own end.
    pub checkpoints: Vec<Checkpoint>,
    /// Events of instances that have no checkpoints.
    pub events: Vec<Event>,
    pub submissions: Vec<Submission>,
    /// The most messages that may wait for an instance that a submission is sent to. By default [`crate::MAX_INBOX`].
    pub max_inbox: Option<usize>,
    pub commands: Vec<InstanceCommand>,
    pub amendments: Vec<Amendment>,
    pub jobs: Vec<SystemJob>,
    pub pauses: Vec<Pause>,
    /// From whoever has an attempt's token.
    pub reports: Vec<AttemptReport>,
    /// The keys of runners, each with a `sequence`. One that has sent no later request is taken for dead.
    pub silent_runners: Vec<(Arc<str>, i64)>,
    /// At most one for each runner.
    pub exchanges: Vec<Exchange>,
    pub adjustments: Vec<(String, Adjustment)>,
    pub audit: Vec<AuditedChange>,
    /// By priority, as a number: the levels' shares of each limit's permits, of each runner's slots, of due timers, and of deliveries.
    pub weights: [u64; 3],
    /// Urgent work waits for this batch, so it works off less of any backlog.
    pub is_urgent: bool,
    /// Instances to claim out of turn, if they can run and no host holds them.
    pub adoptions: Vec<Uuid>,
    pub claims: Vec<Claim>,
    /// By priority and line, as numbers: how many its host has claimed so far. Namespaces take turns by this count.
    pub claimed_before: [[usize; 3]; 3],
    /// Ask for a [`QueuePoll`] that counts each line of the queue up to this many.
    pub queue_poll: Option<usize>,
}

impl Batch {
    /// For due timers, and again for deliveries to the listeners of broadcasts.
    pub(crate) fn budget(&self) -> Budget {
        Budget::new(if self.is_urgent { 16 } else { 256 }, self.weights)
    }

    /// Whether it brings or takes on any work, and so may make the store much larger.
    pub(crate) fn adds_data(&self) -> bool {
        let has_instances = !(self.starts.is_empty() && self.checkpoints.is_empty() && self.jobs.is_empty());
        has_instances
            || !(self.amendments.is_empty() && self.reports.is_empty() && self.exchanges.is_empty())
            || !(self.events.is_empty() && self.submissions.is_empty() && self.claims.is_empty())
    }

    /// About how many bytes it writes.
    pub(crate) fn size(&self) -> usize {
        const ROW_BYTES: usize = 256;
        let starts = self.starts.iter().chain(self.jobs.iter().filter_map(|job| job.start.as_ref()));
        let events = self.events.iter().chain(self.submissions.iter().map(|it| &it.event));
        let texts = starts.map(Start::size).chain(events.map(|event| event.json.len()));
        let states = self.checkpoints.iter().map(Checkpoint::size).chain(self.amendments.iter().map(Amendment::size));
        let results = self.reports.iter().map(AttemptReport::size).chain(self.exchanges.iter().map(Exchange::size));
        texts.chain(states).chain(results).map(|bytes| bytes + ROW_BYTES).sum()
    }

    pub(crate) fn publishes(&self) -> bool {
        let has_own = !(self.events.is_empty() && self.submissions.is_empty() && self.jobs.is_empty());
        has_own || self.checkpoints.iter().any(|it| !it.events.is_empty())
    }

    /// Whether it has anything from a runner, or about one.
    pub fn concerns_runners(&self) -> bool {
        !(self.reports.is_empty() && self.silent_runners.is_empty() && self.exchanges.is_empty())
    }

    /// Whether it may change instances that its host does not hold. Only such a batch, or maintenance, grants permits.
    pub fn reaches_others(&self) -> bool {
        let has_requests = !(self.commands.is_empty() && self.adoptions.is_empty() && self.jobs.is_empty());
        let has_rules = !(self.pauses.is_empty() && self.adjustments.is_empty());
        let has_events = !(self.events.is_empty() && self.submissions.is_empty());
        let reaches = |it: &Checkpoint| it.reaches_others() || !it.events.is_empty();
        let has_requests = has_requests || self.concerns_runners();
        has_requests || !self.amendments.is_empty() || has_rules || has_events || self.checkpoints.iter().any(reaches)
    }
}

/// The answers to a batch's lists, in their order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Receipt {
    pub starts: Vec<Started>,
    /// The status that each instance now has, or `None` if its owner or revision did not match.
    pub checkpoints: Vec<Option<Status>>,
    /// The checkpoints that were not saved yet, because they subscribe to more earlier events than one batch delivers.
    /// Of each, only the `declined` were applied.
    pub deferred: Vec<(Uuid, Deferral)>,
    pub submissions: Vec<Submitted>,
    pub commands: Vec<Commanded>,
    /// `None` if the instance has changed since it was read.
    pub amendments: Vec<Option<Commanded>>,
    /// False for one whose attempt is gone or has another token.
    pub reports: Vec<bool>,
    pub exchanges: Vec<Exchanged>,
    pub runner_work: RunnerWork,
    pub adoptions: Vec<Option<Claimed>>,
    pub claims: Vec<Vec<Claimed>>,
    pub queue_poll: Option<QueuePoll>,
    /// A dead host's instances were released, or stopped by their pending commands.
    pub has_revoked: bool,
    /// The instances that a singleton key has ended.
    pub cancelled: Vec<Uuid>,
    /// An instance has had its turn at a singleton key, and so may have been queued.
    pub has_admitted: bool,
    pub has_more_to_purge: bool,
    /// The permits that its checkpoints took.
    pub taken: Vec<(Uuid, u64)>,
    /// When there is next a job. For a pending trigger, that is before every time.
    pub next_job: Option<Micros>,
    pub has_high_triggers: bool,
    /// By instance, and for each in their order.
    pub observations: Vec<Observation>,
}

/// Pauses a flow's schedule, or lets it go on.
#[derive(Debug, Clone)]
pub struct Pause {
    pub flow: String,
    pub is_paused: bool,
    /// For one that was paused, and is due at set times: the next of them.
    pub due_at: Option<Micros>,
}

/// Removes a piece of what ended or arrived before these times. `None` keeps for ever.
#[derive(Debug, Clone, Copy, Default)]
pub struct Purge {
    /// For completed and cancelled instances.
    pub ended: Option<Micros>,
    pub faulted: Option<Micros>,
    pub events: Option<Micros>,
    pub audit: Option<Micros>,
    /// About how many instances or events.
    pub piece: usize,
}

#[derive(Debug, Clone)]
pub struct Start {
    pub id: Uuid,
    pub definition: Digest,
    /// The revision of the catalog by which the definition was chosen, if it was.
    pub catalog: Option<i64>,
    pub key: Option<String>,
    /// JSON.
    pub input: String,
    pub priority: Priority,
    pub created_at: Micros,
    /// Held by the batch's host at revision 0, and not queued.
    pub claimed: bool,
    pub lineage: Lineage,
    /// It may ask for events that came before its subscriptions, which are then kept for as long as it lives.
    pub looks_back: bool,
    /// Of a child. It replaces each faulted instance that has this for its own seed, or for its id.
    pub key_seed: Option<Uuid>,
    /// With distinct names.
    pub labels: Vec<(String, String)>,
    pub admission: Option<Box<Admission>>,
    /// For the inbox of the instance that stands for this start, whether that is new or not. Only a batch's own starts have one.
    pub event: Option<Box<Event>>,
}

impl Start {
    /// About how many bytes it writes.
    pub fn size(&self) -> usize {
        self.input.len() + self.event.as_ref().map_or(0, |event| event.json.len())
    }

    /// As a JSON object, if it has any.
    pub(crate) fn labels_as_json(&self) -> Option<String> {
        let labels = self.labels.iter().filter(|(name, _)| !crate::lookups::is_lookup(name));
        let labels = Vec::from_iter(labels.map(|(name, value)| (name.as_str(), value.as_str())));
        (!labels.is_empty()).then(|| serde_json::Value::from_iter(labels).to_string())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Started {
    Created,
    /// It was created, and its admission has kept it from the queue and from the batch's host.
    HeldBack,
    /// This instance of the same flow has the key, or the alias.
    Exists(Uuid),
    /// This earlier instance stands for it, by a debounce key or a singleton key.
    Joined(Uuid),
    /// The instance that stands for it did not take its event.
    Undelivered(Uuid, Submitted),
    /// Another event has the source and id of its event, which would so be dropped. Nothing was changed.
    EventIdTaken,
    /// The catalog has changed since, or the definition is not stored.
    Stale,
}

#[derive(Debug, Clone, Default)]
pub struct Checkpoint {
    pub id: Uuid,
    /// The revision that the host holds. The checkpoint adds one to it, and so does every claim.
    pub revision: u64,
    /// `None` keeps the stored snapshot and what it waits for.
    pub state: Option<State>,
    pub history: Option<Vec<u8>>,
    /// With `history`: drops some of the pieces that have this many bytes after them, more than it adds.
    pub max_history: Option<usize>,
    pub events: Vec<Event>,
    /// New entries of its journal.
    pub journal: Vec<String>,
    /// What it listens to, if that may have changed, and for each whether it takes events from before. With a
    /// state these replace its subscriptions, and without one they are added.
    pub topics: Option<Vec<(Topic, bool)>>,
    /// What the receipt gave, if it has been deferred.
    pub deferral: Option<Deferral>,
    /// The stored snapshot has no use for the messages up to this position. A later one keeps it from going idle.
    /// It is [`i64::MAX`] for an instance that does not listen.
    pub inbox_seen: Option<i64>,
    /// The positions of the messages whose effects it includes.
    pub consumed: Vec<i64>,
    /// Those of messages that turned out not to match.
    pub declined: Vec<i64>,
    pub children: Vec<Start>,
    /// What it asks of its children. Each child then sends it a message when it ends, or at once if it has.
    pub child_commands: Vec<(Uuid, ChildCommand)>,
    /// Replaces that of its [`Lineage`].
    pub origin: Option<String>,
    /// Without a state, this also makes the stored one not idle, since that may count on a permit that is gone.
    pub permits: Option<Permits>,
    /// The labels that change. `None` removes one.
    pub labels: BTreeMap<String, Option<String>>,
    pub definition: Option<NewDefinition>,
    /// The migration that it has carried out or refused, which is then no longer pending.
    pub migration: Option<String>,
    pub priority: Option<Priority>,
    pub next: Next,
    /// It may reach other instances: its parent, its children, or those in a limit's line.
    pub may_reach_others: bool,
}

/// How far the store has got with the earlier events that a deferred checkpoint asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Deferral {
    /// The number of the last event that it has delivered.
    pub(crate) reached: i64,
    /// A round delivers the events that there were when it began. Each has pages twice as large as the one before, so that
    /// it catches up with any publisher.
    pub(crate) round: u32,
    pub(crate) round_ends_at: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChildCommand {
    /// Retries it, if it has faulted.
    Continue = 0,
    Cancel = 1,
    /// As `Cancel`, but unless the child has a handler to run, its message does not wait for its actions in flight.
    CancelPromptly = 2,
    /// As `Cancel`, for a faulted child whose replacement has not completed, and so has not taken its work over.
    CancelReplaced = 3,
}

impl Checkpoint {
    /// One that saves nothing.
    pub fn new(id: Uuid, revision: u64, next: Next) -> Self {
        Self { id, revision, next, ..Self::default() }
    }

    /// Whether applying it may change another instance, other than by an event or a new child.
    pub fn reaches_others(&self) -> bool {
        self.may_reach_others || self.permits.is_some() || !self.child_commands.is_empty()
    }

    /// About how many bytes it writes.
    pub fn size(&self) -> usize {
        let state = self.state.iter().flat_map(|it| it.parts.iter().map(|part| &part.1).chain([&it.snapshot]));
        let output =
            if let Next::Complete { output } | Next::Vanish { output } = &self.next { output.len() } else { 0 };
        let texts = self.events.iter().map(|it| &it.json).chain(self.children.iter().map(|it| &it.input));
        let inputs = self.state.iter().flat_map(|it| &it.new_attempts).filter_map(|it| it.call.input.as_ref());
        state
            .chain(&self.history)
            .map(Vec::len)
            .chain(texts.chain(inputs).chain(&self.journal).map(String::len))
            .sum::<usize>()
            + output
    }
}

#[derive(Debug, Clone, Default)]
pub struct State {
    pub snapshot: Vec<u8>,
    pub waiting_for: Vec<u8>,
    pub tasks: crate::Tasks,
    /// When it next needs a worker, if it is idle: perhaps [`NEVER`].
    pub wake_at: Option<Micros>,
    /// New parts of the snapshot, by their numbers.
    pub parts: Vec<(u64, Vec<u8>)>,
    pub dropped_parts: Vec<u64>,
    /// Drop every stored part first.
    pub drops_all_parts: bool,
    /// A cancel must let it run, for it has a handler for that.
    pub catches_cancel: bool,
    /// In the order of their numbers. Others are withdrawn.
    pub attempts: Vec<AwaitedAttempt>,
    /// The numbers of others that stay if they are deferred.
    pub withdrawn_attempts: Vec<u64>,
    pub new_attempts: Vec<NewAttempt>,
    /// The spans of the tasks under way, if it is traced. They come back if it ends with those tasks unfinished.
    pub open_spans: Option<Vec<u8>>,
}

/// Only an event wakes it.
pub const NEVER: Micros = Micros::MAX;

/// What becomes of an instance with its checkpoint.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Next {
    /// It stays loaded, with this status.
    Hold(Status),
    /// It goes to the queue or to its timer, unless a [`PendingCommand`] stops it.
    #[default]
    Release,
    /// As `Release`, but counted and to the head of its line.
    Preempt,
    /// As `Release`, but from now on only hosts of a later format take it.
    LeaveToNewer,
    /// It cannot go on, for this reason.
    Suspend {
        error: String,
    },
    Fault {
        error: String,
    },
    Complete {
        output: String,
    },
    /// Its handlers for a cancel have ended.
    Cancel,
    /// It completes and is deleted. For a minute, [`crate::Instances::outcome`] has it.
    Vanish {
        output: String,
    },
}

impl Next {
    /// Whether the instance can never run again.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Complete { .. } | Self::Cancel | Self::Vanish { .. })
    }
}

/// Each level has three lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Resumed = 0,
    New = 1,
    /// New, with a fairness key. The keys take turns.
    Keyed = 2,
}

impl Line {
    pub const ALL: [Self; 3] = [Self::Resumed, Self::New, Self::Keyed];
}

/// Takes from the head of a line, among the instances whose needs the host meets and that no other host keeps.
/// What is delegated may come at another priority than that of the claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub priority: Priority,
    pub line: Line,
    pub count: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Claimed {
    pub id: Uuid,
    pub revision: u64,
    pub definition: Digest,
    pub priority: Priority,
    pub input: String,
    /// `None` if it has never been checkpointed.
    pub snapshot: Option<Vec<u8>>,
    /// In the order of their numbers.
    pub parts: Vec<(u64, Vec<u8>)>,
    pub has_messages: bool,
    /// All its messages, if they are few and small. Its host is notified of any that come later.
    pub messages: Option<Vec<Message>>,
    pub lineage: Lineage,
    pub is_cancelling: bool,
    /// A migration waits for its host.
    pub has_migration: bool,
    /// One more host that dies running it would suspend it. So it comes as waiting, and its host is to run it apart
    /// from other suspects, one of which may be what kills the hosts.
    pub is_suspect: bool,
    /// The numbers of its permits, and whether it holds each.
    pub permits: Vec<(u64, bool)>,
}

/// What there is for a host to do, once the rest of its batch has been applied.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct QueuePoll {
    /// By priority and line, as numbers.
    pub backlog: [[usize; 3]; 3],
    /// When the head of each level's resumed line took its place. For a preempted one, that is before every time.
    pub resumed_since: [Option<Micros>; 3],
    /// The namespaces that have instances in each level's resumed line.
    pub resuming: [BTreeSet<Arc<str>>; 3],
    pub next_timer: Option<Micros>,
    /// When a limit next has room for one that waits.
    pub next_grant: Option<Micros>,
    /// When work that another host keeps is next delegated.
    pub next_delegation: Option<Micros>,
    /// How soon the first of the other hosts' leases runs out, unless it is renewed. `None` if it is alone.
    pub next_lapse: Option<Duration>,
    /// There is more than one batch could do or tell, such as an unfinished broadcast. Maintenance goes on with it.
    pub is_behind: bool,
    pub commands: Vec<PendingCommand>,
    pub notifications: Vec<Notification>,
    pub catalog: i64,
    pub has_runners: bool,
}

impl Purge {
    /// A piece is this many rows for each item. An instance or an event counts as that many, and each of its pieces of
    /// history or its messages as one more.
    pub const ROWS_PER_ITEM: usize = 16;
}
