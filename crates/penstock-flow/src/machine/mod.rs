//! The interpreter: state + an action's result + the time → new state + effects.
//!
//! The state is a tree of frames, one for each task that is under way. A turn walks that tree from the
//! root and moves whatever can move, much as a future is polled. So a restored instance needs no path of
//! its own: its pending actions have no ticket, and the next turn asks for them again.
//!
//! An error travels up without changing the tree. A `try` that catches it drops the frames below; if none
//! does, the state still stands at the failed task, and another turn retries from there.

mod arguments;
mod control;
mod history;
mod place;
mod recovery;
mod scope;
mod snapshot;
mod state;
mod task;

use std::sync::Arc;

pub use history::{Activity, Awaited, Entry, Outcome};
use place::Place;
use scope::Scope;
pub use snapshot::SnapshotError;
use state::{Cursor, Deadline, Root, State};
use uuid::Uuid;

use crate::action::Action;
use crate::fault::{Fault, Standard};
use crate::model::Flow;
use crate::time::Timestamp;
use crate::value::Value;

pub(crate) const STANDARD_VARIABLES: [&str; 7] =
    ["context", "input", "output", "task", "workflow", "runtime", "authorization"];

/// The attributes of a CloudEvent that are always text.
pub(crate) const TEXT_ATTRIBUTES: [&str; 8] =
    ["id", "source", "type", "specversion", "time", "subject", "datacontenttype", "dataschema"];

/// Only a function that calls itself in several branches can have so many tasks under way.
const MAX_UNFINISHED: usize = 100_000;

/// One instance of a flow.
pub struct Machine {
    flow: Arc<Flow>,
    id: Uuid,
    input: Value,
    state: State,
    tickets: u64,
}

/// Names one request, so that the result of an abandoned one is ignored. It does not outlive the [`Machine`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Debug, Clone)]
pub struct Request {
    pub ticket: Ticket,
    /// The same whenever this visit of this task is repeated.
    pub idempotency_key: Uuid,
    pub action: Action,
}

/// What the host must do. It commits the events and the history with the state, and only then starts the actions.
/// Effects may be gathered over several turns.
#[derive(Debug, Default)]
pub struct Effects {
    pub starts: Vec<Request>,
    /// Actions in flight whose results are no longer wanted.
    pub cancels: Vec<Ticket>,
    /// Emitted CloudEvents.
    pub events: Vec<Value>,
    pub history: Vec<Entry>,
}

impl Effects {
    fn cancel(&mut self, ticket: Ticket) {
        match self.starts.iter().position(|request| request.ticket == ticket) {
            Some(unstarted) => _ = self.starts.remove(unstarted),
            None => self.cancels.push(ticket),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    /// The turn used up its budget. Something times out at the deadline, even in a turn with none.
    Runnable {
        deadline: Option<Timestamp>,
    },
    /// Nothing moves until an action ends or this time comes.
    Blocked {
        until: Option<Timestamp>,
    },
    Completed(Value),
    /// Its actions are withdrawn or cancelled. Another turn retries from the failed task.
    Faulted(Fault),
}

/// `None` while the work is not finished.
type Polled<T> = Result<Option<T>, Fault>;

/// What one turn reads and gathers.
struct Turn<'a> {
    flow: &'a Flow,
    id: Uuid,
    flow_input: &'a Value,
    started_at: Timestamp,
    now: Timestamp,
    context: &'a mut Value,
    emitted: &'a mut u64,
    tickets: &'a mut u64,
    result: Option<(Ticket, Result<Value, Fault>)>,
    effects: &'a mut Effects,
    /// How many more tasks may begin.
    budget: usize,
    /// The instance had faulted, so deadlines and retry counts start afresh.
    refresh: bool,
    /// Waits that end by this time are over. It moves from one wait to the next, so that
    /// after downtime they still end in their order.
    horizon: Option<Timestamp>,
    outlook: Outlook,
}

/// What a walk of the tree has left unfinished. A task that ends takes its part back,
/// or the instance would be woken for a timer that no longer exists.
#[derive(Clone, Copy, Default)]
struct Outlook {
    tasks: usize,
    yielded: bool,
    wait: Option<Timestamp>,
    deadline: Option<Timestamp>,
}

impl Machine {
    pub fn new(flow: Arc<Flow>, id: Uuid, input: Value) -> Self {
        Self { flow, id, input, state: State::default(), tickets: 0 }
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
        let State { started_at, context, emitted, faulted, root } = &mut self.state;
        let mut turn = Turn {
            flow: &self.flow,
            id: self.id,
            flow_input: &self.input,
            started_at: *started_at.get_or_insert(now),
            now,
            context,
            emitted,
            tickets: &mut self.tickets,
            result,
            effects,
            budget,
            refresh: std::mem::take(faulted),
            horizon: None,
            outlook: Outlook::default(),
        };
        loop {
            match turn.poll_flow(root) {
                Ok(Some(_)) if budget == 0 => return Progress::Runnable { deadline: None },
                Ok(Some(output)) => return Progress::Completed(output),
                Ok(None) => {}
                Err(fault) => {
                    *faulted = true;
                    root.iter().for_each(|root| turn.cancel_actions(&root.cursor));
                    return Progress::Faulted(fault);
                }
            }
            let Outlook { yielded, wait, deadline, .. } = std::mem::take(&mut turn.outlook);
            let due = wait.filter(|wait| *wait <= now);
            // One wait ends even in a spent turn, so that a busy branch cannot hold up its siblings' timers.
            if yielded && (due.is_none() || turn.horizon.is_some()) {
                return Progress::Runnable { deadline };
            } else if due.is_none() {
                return Progress::Blocked { until: wait.into_iter().chain(deadline).min() };
            }
            (turn.horizon, turn.refresh) = (due, false);
        }
    }

    /// The actions and timers that it waits for.
    pub fn activities(&self) -> Vec<Activity> {
        self.state.root.as_ref().map(|root| history::activities(&self.flow, &root.cursor)).unwrap_or_default()
    }
}

impl Turn<'_> {
    fn poll_flow(&mut self, root: &mut Option<Root>) -> Polled<Value> {
        let at = |pointer: &str, fault: Fault| Fault { instance: Some(pointer.to_owned()), ..fault };
        let flow = self.flow;
        let root = match root {
            Some(root) => root,
            None => {
                let scope = Scope::of_flow(self, self.flow_input);
                let input = scope.read_input(&flow.input, self.flow_input).map_err(|fault| at("/input", fault))?;
                let timeout = Scope::of_flow(self, &input).optional_duration(&flow.timeout);
                let deadline =
                    timeout.map_err(|fault| at("/timeout", fault))?.map(|span| Deadline::new(self.now, span));
                root.insert(Root { cursor: Cursor::start(&flow.tasks, input.clone()), input, deadline })
            }
        };
        self.check_deadline(&mut root.deadline, "the flow").map_err(|fault| at("/timeout", fault))?;
        let Some(done) = self.poll_list(&flow.tasks, &mut root.cursor, &Place::ROOT)? else {
            if self.outlook.tasks > MAX_UNFINISHED {
                let detail = format!("more than {MAX_UNFINISHED} tasks are under way; does a function call itself?");
                return Err(at("/do", Standard::Runtime.fault(detail)));
            }
            return Ok(None);
        };
        let scope = Scope { output: Some(&done.data), ..Scope::of_flow(self, &root.input) };
        scope.write_output(&flow.output, &done.data).map(Some).map_err(|fault| at("/output", fault))
    }

    /// Takes one task from the budget, or notes that the turn must yield.
    fn spend(&mut self) -> bool {
        let left = self.budget.checked_sub(1);
        self.budget = left.unwrap_or(0);
        self.outlook.yielded |= left.is_none();
        left.is_some()
    }

    fn is_over(&mut self, wait_until: Timestamp) -> bool {
        let is_over = self.horizon.is_some_and(|horizon| wait_until <= horizon);
        if !is_over {
            self.outlook.wait = Some(self.outlook.wait.map_or(wait_until, |next| next.min(wait_until)));
        }
        is_over
    }

    fn check_deadline(&mut self, deadline: &mut Option<Deadline>, what: &str) -> Result<(), Fault> {
        let Some(deadline) = deadline else { return Ok(()) };
        if self.refresh {
            *deadline = Deadline::new(self.now, deadline.span);
        }
        if deadline.at <= self.now {
            let span = crate::time::format_duration(deadline.span);
            return Err(Standard::Timeout.fault(format!("{what} did not finish within {span}")));
        }
        self.outlook.deadline = Some(self.outlook.deadline.map_or(deadline.at, |next| next.min(deadline.at)));
        Ok(())
    }
}
