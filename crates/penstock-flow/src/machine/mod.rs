//! The interpreter: state + an action's result + the time → new state + effects.
//!
//! The state is a tree of frames, one for each task that is under way. A turn walks that tree from the
//! root and moves whatever can move, much as a future is polled. So a restored instance needs no path of
//! its own: its pending actions have no ticket, and the next turn asks for them again.
//!
//! An error travels up without changing the tree. A `try` that catches it unwinds the frames below; if none
//! does, the state still stands at the failed task, and another turn retries from there.

mod aliases;
mod arguments;
mod attempt;
mod authentication;
mod bookmarks;
mod child;
mod cleanup;
mod code;
mod control;
mod counts;
mod entering;
mod extension;
mod history;
mod inbox;
mod keys;
mod listen;
mod mend;
mod migration;
mod parts;
mod permit;
mod place;
mod recovery;
mod rerun;
mod schema;
mod scope;
mod sent;
mod snapshot;
mod spans;
mod spread;
mod state;
mod task;
mod tree;
mod turn;
mod undo;
mod unfinished_listens;
mod view;
mod zone;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

pub use attempt::{Attempt, AwaitedAttempt, attempt_ending};
pub use bookmarks::{Beginnings, Bookmark};
pub use child::Child;
pub use code::{Prerequisite, journal};
pub use history::{Activity, Awaited, Entry, Expected, Outcome};
use inbox::Inbox;
pub use inbox::{ATTEMPT_ENDED, CHILD_ENDED, FLOW_REQUESTED, HURRY, Message, OWN_SOURCE, Unread};
pub use keys::Origin;
pub use mend::Choice;
pub use migration::{Conflict, Standing, Versions, check_map, unknown_task};
pub use parts::Ledger;
pub use permit::Permit;
pub use rerun::{Rerun, taken_over_by};
pub use snapshot::{Snapshot, SnapshotError};
pub use spans::{SpanEnd, TaskSpan, span_id};
use state::{Body, ChildState, Root, State};
pub use turn::START_REFUSED;
use turn::{Outlook, Polled, Turn};
use uuid::Uuid;
pub use view::{TaskView, View};
use zone::Mark;

use crate::action::Action;
use crate::definition::model::{Flow, Kind};
use crate::definition::schedule::Overlap;
use crate::events::Topic;
use crate::expr::environment::Environment;
use crate::expr::value::Value;
use crate::fault::Fault;
use crate::redact::Redactor;
use crate::time::Timestamp;

pub(crate) const STANDARD_VARIABLES: [&str; 9] =
    ["context", "input", "output", "task", "workflow", "runtime", "authorization", "secrets", "vars"];

/// The attributes of a CloudEvent that are always text.
pub(crate) const TEXT_ATTRIBUTES: [&str; 8] =
    ["id", "source", "type", "specversion", "time", "subject", "datacontenttype", "dataschema"];

/// One instance of a flow.
#[derive(Clone)]
pub struct Machine {
    flow: Arc<Flow>,
    id: Uuid,
    input: Value,
    state: State,
    tickets: u64,
    inbox: Inbox,
    zone: Option<Mark>,
    /// The numbers of the permits that it holds. The store knows that, and so no snapshot does.
    held: HashSet<u64>,
    /// The topics that it was subscribed to when its inbox was last read. It lacks no event of theirs up to then.
    subscriptions: HashSet<Topic>,
    environment: Option<Arc<Environment>>,
    instance_span: Option<u64>,
    is_settling: bool,
    /// The `raise` task at which the last turn faulted, if a retry would only run that again.
    raising_task: Option<Arc<str>>,
}

/// Names one request, so that the result of an abandoned one is ignored. It does not outlive the [`Machine`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Debug, Clone)]
pub struct Request {
    pub ticket: Ticket,
    /// The same whenever this visit of this task is repeated.
    pub idempotency_key: String,
    /// The JSON Pointer of its task.
    pub task: Arc<str>,
    /// That of its task, if the instance is traced.
    pub span: Option<u64>,
    pub action: Action,
}

/// What the host must do. It commits the events, the children and the history with the state, and only then starts
/// the actions. Effects may be gathered over several turns.
#[derive(Debug, Clone, Default)]
pub struct Effects {
    pub starts: Vec<Request>,
    /// Actions in flight whose results are no longer wanted.
    pub cancels: Vec<Ticket>,
    /// The host stores those of them that the instance [still awaits](Machine::attempts).
    pub attempts: Vec<Attempt>,
    /// New entries of the journal of a flow as code.
    pub journal: Vec<Value>,
    /// By the ids of new requests of a flow as code. The host sees to these before the next snapshot, or
    /// [refuses](Machine::refuse_request) the requests.
    pub prerequisites: Vec<(Arc<str>, Prerequisite)>,
    /// Emitted CloudEvents.
    pub events: Vec<Value>,
    /// The host takes these before the next turn, and may [refuse](Machine::refuse_child) them.
    pub children: Vec<Child>,
    /// Awaited children to cancel.
    pub abandoned: Vec<Uuid>,
    /// Those of them whose actions in flight are not waited for, unless they have something to clean up.
    pub hurried: Vec<Uuid>,
    /// Those of them that a retry has tried to replace, without success.
    pub replaced: Vec<Uuid>,
    /// Children whose faults an operator's retry is to continue.
    pub continued: Vec<Uuid>,
    pub history: Vec<Entry>,
    /// Of a traced instance: the tasks that have ended, with when and how.
    pub spans: Vec<(TaskSpan, Timestamp, SpanEnd)>,
    /// They refer to `history` by position, so the two are stored together.
    pub bookmarks: Vec<Bookmark>,
    /// The labels that have changed. `None` removes one.
    pub labels: BTreeMap<String, Option<String>>,
    /// The positions of messages that a `listen` took, or that came from a child.
    pub consumed: Vec<i64>,
    /// Those of messages that came by a subscription, and that its `listen` turned down.
    pub declined: Vec<i64>,
    /// The flow asked for a checkpoint, or an attempt is to be stored or withdrawn.
    pub persists: bool,
    /// A transaction has ended well, and the turn went no further. It must commit with this very state.
    pub commits: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    /// The turn used up its budget. Something times out at the deadline, even in a turn with none.
    Runnable { deadline: Option<Timestamp> },
    /// Nothing moves until an action ends, a message arrives or this time comes.
    Blocked { until: Option<Timestamp> },
    /// With null, also the end of an instance that [is cancelling](Machine::is_cancelling).
    Completed(Value),
    /// Its actions are withdrawn or cancelled. Another turn retries from the failed task.
    Faulted(Fault),
}

impl Machine {
    pub fn new(flow: Arc<Flow>, id: Uuid, input: Value) -> Self {
        Self {
            flow,
            id,
            input,
            state: State::default(),
            tickets: 0,
            inbox: Inbox::default(),
            zone: None,
            held: HashSet::new(),
            subscriptions: HashSet::new(),
            environment: None,
            instance_span: None,
            is_settling: false,
            raising_task: None,
        }
    }

    /// Gives it its host's secrets and variables.
    pub fn with_environment(self, environment: Arc<Environment>) -> Self {
        Self { environment: Some(environment), ..self }
    }

    /// A snapshot that is restored afterwards replaces it.
    pub fn with_origin(mut self, origin: Origin) -> Self {
        self.state.origin = origin;
        self
    }

    pub fn environment(&self) -> Option<&Arc<Environment>> {
        self.environment.as_ref()
    }

    pub fn origin(&self) -> &Origin {
        &self.state.origin
    }

    /// Whether it may take turns with other instances: at its singleton key, or with the other runs of its schedule.
    pub fn takes_turns(&self) -> bool {
        let forbids_overlap = self.flow.schedule.as_ref().is_some_and(|it| it.overlap != Overlap::Allow);
        self.flow.singleton.is_some() || forbids_overlap && self.state.origin.scheduled_at().is_some()
    }

    pub fn input(&self) -> &Value {
        &self.input
    }

    pub fn flow(&self) -> &Arc<Flow> {
        &self.flow
    }

    /// Takes one turn, in which about `budget` tasks may begin.
    /// With none, it takes in the result and goes no further, not even to complete.
    pub fn advance(
        &mut self,
        now: Timestamp,
        result: Option<(Ticket, Result<Value, Fault>)>,
        budget: usize,
        effects: &mut Effects,
    ) -> Progress {
        if let Some(fault) = self.refusal_after_rerun() {
            return Progress::Faulted(fault);
        }
        let (refresh, redactor) = (std::mem::take(&mut self.state.faulted), self.redactor());
        let (turn, root, inbox) = self.turn(now, effects);
        let mut turn = Turn { result, budget, refresh, ..turn };
        let progress = crate::redact::during(redactor.as_ref(), || turn.run(root, inbox));
        turn.effects.commits |= turn.has_committed;
        self.raising_task = turn.raising_task;
        let State { faulted, root, context, .. } = &mut self.state;
        *faulted = matches!(progress, Progress::Faulted(_));
        self.zone.take_if(|zone| root.as_ref().is_none_or(|root| !root.cursor.slot.is_in(zone.ticket)));
        if let Some(zone) = self.zone.take_if(|_| *faulted) {
            *context = zone.context;
        }
        if *faulted {
            self.withdraw_attempts(now);
        }
        self.forget_cleanups();
        progress
    }

    fn redactor(&self) -> Option<Arc<Redactor>> {
        self.environment.as_ref()?.redactor().cloned()
    }

    /// A turn with no result and no budget, and the parts of the machine that a turn walks.
    fn turn<'a>(
        &'a mut self,
        now: Timestamp,
        effects: &'a mut Effects,
    ) -> (Turn<'a>, &'a mut Option<Root>, &'a mut Inbox) {
        let state = &mut self.state;
        let turn = Turn {
            flow: &self.flow,
            environment: self.environment.as_deref(),
            instance_span: self.instance_span,
            id: self.id,
            flow_input: &self.input,
            started_at: *state.started_at.get_or_insert(now),
            now,
            context: &mut state.context,
            emitted: &mut state.emitted,
            children: &mut state.children,
            permits: &mut state.permits,
            attempts: &mut state.attempts,
            origin: &mut state.origin,
            aliases: &mut state.aliases,
            bookmarked: &mut state.bookmarked,
            has_begun: &mut state.has_begun,
            mends: &mut state.mends,
            undo: &mut state.undo,
            faulted_children: &mut state.faulted_children,
            unfinished_listens: &mut state.unfinished_listens,
            held: &self.held,
            subscriptions: &self.subscriptions,
            is_cancelling: state.is_cancelling,
            is_settling: self.is_settling && !state.is_cancelling,
            tickets: &mut self.tickets,
            zone: &mut self.zone,
            result: None,
            effects,
            budget: 0,
            refresh: false,
            horizon: None,
            expiry: now,
            offer: None,
            rewinds: false,
            looks_back: false,
            has_committed: false,
            time_limit: None,
            limit_key: None,
            task_limits: Vec::new(),
            is_uncatchable: false,
            is_cleaning_up: false,
            inside: undo::Inside::Nothing,
            wants_restart_point: false,
            has_used_restart_point: false,
            raising_task: None,
            sent: None,
            outlook: Outlook::default(),
        };
        (turn, &mut state.root, &mut self.inbox)
    }

    /// For a change to the state that evaluates the flow's expressions, and that runs no task.
    fn in_turn<T>(
        &mut self,
        now: Timestamp,
        effects: &mut Effects,
        change: impl FnOnce(&mut Turn<'_>, &mut Option<Root>) -> T,
    ) -> T {
        let redactor = self.redactor();
        let (mut turn, root, _) = self.turn(now, effects);
        crate::redact::during(redactor.as_ref(), || change(&mut turn, root))
    }

    /// `Some` if it would do nothing until that time, or until a message or a permit comes. It changes nothing.
    pub fn idle_until(&self, now: Timestamp) -> Option<Option<Timestamp>> {
        let (mut trial, mut effects) = (self.clone(), Effects::default());
        let Progress::Blocked { until } = trial.advance(now, None, 0, &mut effects) else { return None };
        // No permit comes that only the trial has asked for, as when the flow has a limit and has yet to begin.
        let asks_for_permit = trial.state.permits != self.state.permits;
        let Effects { starts, children, abandoned, continued, history, persists, .. } = effects;
        let reaches_children = !(children.is_empty() && abandoned.is_empty() && continued.is_empty());
        let has_work = reaches_children || asks_for_permit || persists || !starts.is_empty() || !history.is_empty();
        (!self.state.faulted && !has_work).then_some(until)
    }

    /// Notes that an operation on many instances changes it. False if that operation already has.
    pub fn note_operation(&mut self, operation: Uuid) -> bool {
        self.state.operation.replace(operation) != Some(operation)
    }

    /// What was undone or mended matters only while a task is under way that may run it again.
    fn forget_cleanups(&mut self) {
        let repeats = |kind: &Kind, body: &Body| match (kind, body) {
            (Kind::Try(guarded), _) => guarded.retry.is_some(),
            // An operator's retry runs the calls of a flow as code again.
            (_, Body::Action(pending)) => pending.code.is_some(),
            (other, _) => matches!(other, Kind::Child(_)),
        };
        if !self.state.mends.is_empty() && !self.has_task(repeats) {
            self.state.mends.clear();
        }
        if !self.state.unfinished_listens.is_empty() && !self.has_task(repeats) {
            self.state.unfinished_listens.clear();
        }
        let is_unwinding = self.state.is_cancelling || self.state.undo.as_ref().is_some_and(|it| it.is_rolling_back());
        if !self.state.faulted_children.is_empty() && !is_unwinding && !self.has_task(repeats) {
            self.state.faulted_children.clear();
        }
        let may_restart = self.state.origin.is_repeatable || self.flow.undoes_on_fault;
        if self.state.origin.has_cleanups() && !may_restart && !self.has_task(repeats) {
            let origin = &mut self.state.origin;
            (origin.cleanups, origin.undone_runs, origin.children) = Default::default();
        }
    }

    fn has_task(&self, test: impl Fn(&Kind, &Body) -> bool) -> bool {
        self.state.root.as_ref().is_some_and(|root| history::any_task(&self.flow, &root.cursor, test))
    }

    /// Says, for the next snapshot, whether the host is going to start the actions in `effects` or leaves without them.
    /// A later clean-up then knows that it need not see them to their end. Tells whether that made a difference.
    pub fn mark_requests(&mut self, effects: &Effects, will_start: bool) -> bool {
        let root = self.state.root.as_mut().filter(|_| self.flow.catches_cancel && !effects.starts.is_empty());
        root.is_some_and(|root| root.cursor.slot.mark_requests(&effects.starts, will_start))
    }

    /// A cancel waits for the actions in flight. Their results must not take it out of a `try` that catches cancels.
    pub fn expect_cancel(&mut self) {
        self.is_settling = true;
    }

    /// From now on, turns drop what is pending and run the undos and the handlers of `try` tasks that have `catchCancel`.
    pub fn cancel(&mut self) {
        self.state.is_cancelling = true;
    }

    pub fn is_cancelling(&self) -> bool {
        self.state.is_cancelling
    }

    /// Whether a cancel would have a handler or an undo to run or a faulted child to cancel, or is under way.
    pub fn catches_cancel(&self) -> bool {
        let has_cleanup = |kind: &Kind, body: &Body| match (kind, body) {
            (Kind::Try(guarded), Body::Try(_)) => guarded.catches_cancel,
            (_, Body::Action(pending)) => pending.code.as_ref().is_some_and(|code| code.has_cleanup()),
            // The store no longer has a child that has faulted as awaited, and would not cancel it.
            (_, Body::Child(ChildState::Faulted(_) | ChildState::Retried(..))) => true,
            (_, Body::Child(ChildState::Running(_) | ChildState::Ended(..))) => self.state.faulted,
            _ => false,
        };
        let may_need_undo = |root: &Root| {
            let mut found = false;
            history::each_task(&self.flow, &root.cursor, &mut |task, _, _| found |= task.undo.is_some());
            found
        };
        // The next instance with its singleton key must not begin until a runner has stopped this one's function.
        let is_on_runner = |_: &Kind, body: &Body| matches!(body, Body::Action(pending) if pending.attempt.is_some());
        self.state.is_cancelling
            || !self.state.faulted_children.is_empty()
            || (self.flow.singleton.is_some() && self.has_task(is_on_runner))
            || self.state.undo.as_ref().is_some_and(|undo| undo.has_work() || undo.is_rolling_back())
            || (!self.flow.undos.is_empty() && self.state.root.as_ref().is_some_and(may_need_undo))
            || ((self.flow.catches_cancel || self.flow.awaits_children) && self.has_task(has_cleanup))
    }

    /// Whether it has faulted under `onFault: undo`, and stands at the first task that was undone.
    fn is_undone(&self) -> bool {
        self.state.faulted && self.state.undo.as_ref().is_some_and(|it| matches!(it.stage, undo::Stage::Undone { .. }))
    }

    /// Whether a message could move it now.
    pub fn awaits_messages(&self) -> bool {
        let is_message = |it: &Activity| {
            matches!(it.awaited, Awaited::Event | Awaited::Child(_) | Awaited::Retry(_) | Awaited::Attempt { .. })
        };
        (self.flow.takes_messages || !self.state.faulted_children.is_empty())
            && self.activities().iter().any(is_message)
    }

    /// Tells each entry into a zone or an open transaction from the others.
    pub fn zone(&self) -> Option<Ticket> {
        self.zone.as_ref().map(|zone| zone.ticket)
    }

    /// The actions, timers, events, children and permits that it waits for.
    pub fn activities(&self) -> Vec<Activity> {
        let of = |root| {
            crate::redact::during(self.redactor().as_ref(), || history::activities(&self.flow, root, &self.held))
        };
        let mut activities = self.state.root.as_ref().map(of).unwrap_or_default();
        for child in self.state.faulted_children.values() {
            activities.extend(child.state.running().map(|id| Activity::new(child.pointer.clone(), Awaited::Child(id))));
        }
        let raising = self.raising_task.clone().map(|task| Activity::new(task, Awaited::Raise));
        let halted = match self.state.undo.as_ref().map(|undo| &undo.stage) {
            Some(undo::Stage::Undone { has_skipped_undo: false }) => Awaited::Undone,
            Some(undo::Stage::Undone { has_skipped_undo: true }) => Awaited::PartlyUndone,
            _ => Awaited::Failure,
        };
        let is_undone_code = |_: &Kind, body: &Body| matches!(body, Body::Action(pending) if pending.code.as_ref().is_some_and(|code| code.is_undone()));
        if self.flow.is_code && self.state.faulted && !self.state.is_cancelling && self.has_task(is_undone_code) {
            activities.push(Activity::new("".into(), Awaited::Undone));
        }
        activities.extend(raising.or_else(|| Some(Activity::new(self.frameless_failure()?.0, halted))));
        activities
    }

    /// What it listens to, in order, and for each whether it also takes events that came before.
    pub fn topics(&self) -> Vec<(Topic, bool)> {
        let root = self.state.root.as_ref().filter(|_| !self.flow.patterns.is_empty());
        let mut topics = root.map(|root| history::topics(&self.flow, &root.cursor)).unwrap_or_default();
        topics.extend(self.state.unfinished_listens.values().flat_map(|kept| &kept.topics));
        topics.sort_unstable();
        topics.dedup();
        topics
    }

    /// Takes what the host has read from the inbox, in the order of the positions, while it had these subscriptions. If
    /// the host has more, a task that waits for a message keeps later timers and deadlines from coming due.
    pub fn receive(&mut self, page: Vec<Message>, unread: Option<Unread>, subscriptions: &[(Topic, bool)]) {
        self.subscriptions = subscriptions.iter().map(|(topic, _)| *topic).collect();
        self.inbox.push_page(page, unread);
    }

    /// Says that the host has dropped every subscription but these.
    pub fn keep_subscriptions(&mut self, kept: &[(Topic, bool)]) {
        self.subscriptions = kept.iter().map(|it| it.0).filter(|topic| self.subscriptions.contains(topic)).collect();
    }

    /// Whether a `listen` has begun that also takes earlier events. It takes no event, and does not time out, until the
    /// host has subscribed to its [topics](Self::topics) and has [read](Self::receive) the inbox again.
    pub fn lacks_earlier_events(&self) -> bool {
        self.inbox.lacks_earlier_events
    }

    /// The position of the last message, or 0, once it can do no more with those that it has.
    pub fn inbox_seen(&self) -> Option<i64> {
        (self.inbox.next().is_none() || self.inbox.lacks_earlier_events).then_some(self.inbox.last)
    }
}
