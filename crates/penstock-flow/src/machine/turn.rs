//! One turn of the machine: its walks of the tree, and the time that passes in them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use uuid::Uuid;

use super::aliases::Aliases;
use super::bookmarks::Bookmarked;
use super::cleanup::{Abandonment, Unwound};
use super::inbox::{Answer, Inbox, Message};
use super::keys::Origin;
use super::permit::{Permit, awaited_limit};
use super::place::Place;
use super::scope::Scope;
use super::state::{Cursor, Deadline, FaultedChildren, Mend, Root, Slot};
use super::undo::{Inside, UndoState, WHOLE_FLOW};
use super::unfinished_listens::UnfinishedListens;
use super::zone::Mark;
use super::{Effects, Progress, Ticket};
use crate::definition::model::Flow;
use crate::events::Topic;
use crate::expr::bounds::Bounds;
use crate::expr::environment::Environment;
use crate::expr::value::Value;
use crate::fault::{Fault, Standard};
use crate::time::Timestamp;

/// The title of the error of an instance whose event or schedule gave no key.
pub const START_REFUSED: &str = "Start refused";

/// `None` while the work is not finished.
pub(super) type Polled<T> = Result<Option<T>, Fault>;

/// What one turn reads and gathers.
pub(super) struct Turn<'a> {
    pub flow: &'a Flow,
    pub environment: Option<&'a Environment>,
    pub instance_span: Option<u64>,
    pub id: Uuid,
    pub flow_input: &'a Value,
    pub started_at: Timestamp,
    pub now: Timestamp,
    pub context: &'a mut Value,
    pub emitted: &'a mut u64,
    pub children: &'a mut u64,
    pub permits: &'a mut u64,
    pub attempts: &'a mut u64,
    pub origin: &'a mut Origin,
    pub aliases: &'a mut Aliases,
    pub bookmarked: &'a mut Bookmarked,
    pub has_begun: &'a mut bool,
    pub mends: &'a mut BTreeMap<Uuid, Mend>,
    pub undo: &'a mut Option<Box<UndoState>>,
    pub faulted_children: &'a mut FaultedChildren,
    pub unfinished_listens: &'a mut UnfinishedListens,
    pub held: &'a HashSet<u64>,
    pub subscriptions: &'a HashSet<Topic>,
    pub is_cancelling: bool,
    /// It is about to be cancelled.
    pub is_settling: bool,
    pub tickets: &'a mut u64,
    pub zone: &'a mut Option<Mark>,
    pub result: Option<(Ticket, Result<Value, Fault>)>,
    pub effects: &'a mut Effects,
    /// How many more tasks may begin.
    pub budget: usize,
    /// The instance had faulted, so deadlines and retry counts start afresh.
    pub refresh: bool,
    /// Waits that end by this time are over. It moves from one wait to the next, so that
    /// after downtime they still end in their order.
    pub horizon: Option<Timestamp>,
    /// Deadlines count up to this time. It is that of the next message, so that after downtime an event that
    /// came in time still wins.
    pub expiry: Timestamp,
    pub offer: Option<(Message, Answer)>,
    /// A `listen` began to wait in this walk.
    pub rewinds: bool,
    /// It also takes earlier events, and the inbox may lack some.
    pub looks_back: bool,
    /// A transaction has ended well, so nothing more may happen.
    pub has_committed: bool,
    /// The earliest of the time limits that the flow states and that the walk is inside.
    pub time_limit: Option<Timestamp>,
    /// The key of the limit of the task that is being polled.
    pub limit_key: Option<Arc<str>>,
    /// The limits of the tasks that the walk is inside.
    pub task_limits: Vec<Arc<str>>,
    /// No `try` may catch the error under way: a clean-up has failed, or a rerun has taken over a child.
    pub is_uncatchable: bool,
    /// The walk is inside an undo, or inside the handler of a `try` that was abandoned.
    pub is_cleaning_up: bool,
    pub inside: Inside,
    /// Under `onFault: undo`: a task has waited for a restart point in this walk, or has begun with one.
    pub wants_restart_point: bool,
    pub has_used_restart_point: bool,
    /// The `raise` task that the error under way comes from, if an operator's retry would only run that task again.
    pub raising_task: Option<Arc<str>>,
    /// What an action was given, on its way to the action's frame, or from there to the history.
    pub sent: Option<Value>,
    pub outlook: Outlook,
}

/// What a walk of the tree has left unfinished. A task that ends takes its part back,
/// or the instance would be woken for a timer that no longer exists.
#[derive(Clone, Copy, Default)]
pub(super) struct Outlook {
    pub tasks: usize,
    pub actions: usize,
    pub yielded: bool,
    pub is_listening: bool,
    /// That of a child, or of an attempt on a runner.
    pub awaits_outcome: bool,
    pub wait: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
}

fn at(pointer: &str, fault: Fault) -> Fault {
    Fault { instance: Some(pointer.to_owned()), ..fault }
}

impl Turn<'_> {
    /// Walks the tree once for each wait that is over and each message, in the order of their times.
    pub fn run(&mut self, root: &mut Option<Root>, inbox: &mut Inbox) -> Progress {
        let (now, is_stopping) = (self.now, self.budget == 0);
        let next_message =
            |inbox: &Inbox, more: Option<Timestamp>| inbox.next().map(|it| it.at).or(more).map(|at| at.min(now));
        let (mut offers, mut more) = (self.budget, inbox.more_from);
        // What the thread did before is not this turn's to pay for.
        crate::expr::jq::take_spent();
        loop {
            let was_in_transaction = self.focus().is_some();
            self.expiry = next_message(inbox, more).filter(|_| !was_in_transaction).unwrap_or(now);
            self.time_limit = None;
            let polled = self.poll_flow(root);
            inbox.settle(self.offer.take(), std::mem::take(&mut self.rewinds), self.effects);
            inbox.lacks_earlier_events |= std::mem::take(&mut self.looks_back);
            match polled {
                Ok(Some(_)) if is_stopping || self.has_committed => return Progress::Runnable { deadline: None },
                Ok(Some(output)) => return Progress::Completed(output),
                Ok(None) => {}
                Err(fault) => {
                    if let Some(root) = root {
                        root.cursor.slot.mark_requests(&self.effects.starts, false);
                        self.cancel_actions(&root.cursor);
                    }
                    return Progress::Faulted(fault);
                }
            }
            let Outlook { yielded, is_listening, awaits_outcome, wait, deadline, .. } =
                std::mem::take(&mut self.outlook);
            // The branches that stood still have not been looked at.
            if was_in_transaction || self.focus().is_some() || self.has_committed {
                return Progress::Runnable { deadline };
            }
            self.refresh = false;
            if self.update_restart_point(root) {
                continue;
            }
            // An earlier event wins against a later one, and against a time that has come since.
            let is_overdue = wait.into_iter().chain(deadline).any(|at| at <= now);
            if inbox.lacks_earlier_events && is_listening && (is_overdue || inbox.next().is_some()) {
                return Progress::Runnable { deadline: None };
            }
            let due = wait.filter(|wait| *wait <= next_message(inbox, more).unwrap_or(now));
            // One wait ends even in a spent turn, so that a busy branch cannot hold up its siblings' timers.
            if due.is_some() && !(yielded && self.horizon.is_some()) {
                self.horizon = due;
            } else if let Some(message) = inbox.next() {
                if offers == 0 || due.is_some() {
                    return Progress::Runnable { deadline: None };
                } else if message.is_from_engine() {
                    root.iter_mut().for_each(|root| message.deliver(root, self.faulted_children));
                    (self.offer, offers) = (Some((message.clone(), Answer::Taken)), offers - 1);
                } else if is_listening {
                    (self.offer, offers) = (Some((message.clone(), Answer::Ignored)), offers - 1);
                } else {
                    inbox.skip_events();
                }
            } else if more.take().is_some() {
                if is_listening || awaits_outcome {
                    return Progress::Runnable { deadline: None };
                }
            } else if self.expiry == now || deadline.is_none_or(|deadline| deadline > now) {
                let until = wait.into_iter().chain(deadline).min();
                return if yielded { Progress::Runnable { deadline } } else { Progress::Blocked { until } };
            }
        }
    }

    pub fn ticket(&mut self) -> Ticket {
        *self.tickets += 1;
        Ticket(*self.tickets)
    }

    pub fn begin_flow(&mut self, raw_input: &Value) -> Result<Root, Fault> {
        let flow = self.flow;
        if let Some(reason) = &self.origin.refusal {
            return Err(at("/input", Standard::Expression.fault(reason.clone()).with_title(START_REFUSED)));
        }
        let wanted = Scope::of_flow(self, raw_input).wanted(&flow.limit).map_err(|it| at("/input", it))?;
        let input =
            Scope::of_flow(self, raw_input).read_input(&flow.input, raw_input).map_err(|it| at("/input", it))?;
        let timeout = Scope::of_flow(self, &input).optional_duration(&flow.timeout);
        let deadline = timeout.map_err(|fault| at("/timeout", fault))?.map(|span| Deadline::new(self.now, span));
        let permit = self.permit(wanted, false);
        Ok(Root { cursor: Cursor::start(&flow.tasks, input.clone()), input, deadline, permit })
    }

    fn poll_flow(&mut self, root: &mut Option<Root>) -> Polled<Value> {
        if self.is_cancelling {
            let Some(root) = root else { return Ok(Some(Value::Null)) };
            return Ok((!self.unwind_root(root)?.is_pending()).then_some(Value::Null));
        }
        let root = match root {
            Some(root) => root,
            None => root.insert(self.begin_flow(self.flow_input)?),
        };
        self.poll_or_roll_back(root)
    }

    /// Abandons all that is under way, and then undoes all that has completed.
    pub fn unwind_root(&mut self, root: &mut Root) -> Result<Unwound, Fault> {
        self.waive(&mut root.permit);
        let how = self.under_deadline(Abandonment { is_cancel: true, ..Abandonment::default() }, &mut root.deadline);
        // A migration may have removed the `try` that was retrying some faulted children.
        if self.unwind_list(&self.flow.tasks, &mut root.cursor, &Place::ROOT, how)?.is_pending()
            || self.cancel_faulted_children(|_| true, how)?.is_pending()
        {
            return Ok(Unwound::Pending);
        }
        self.undo_scope(WHOLE_FLOW, &mut root.cursor, &Place::ROOT)
    }

    pub fn poll_root(&mut self, root: &mut Root) -> Polled<Value> {
        let flow = self.flow;
        if self.is_past(&mut root.deadline) {
            return Err(at(
                "/timeout",
                self.timed_out("the flow", &root.deadline, &root.permit, &mut root.cursor.slot),
            ));
        }
        let Some(refresh) = self.admit(&mut root.permit) else { return Ok(None) };
        self.refresh = refresh;
        let Some(done) = self.poll_list(&flow.tasks, &mut root.cursor, &Place::ROOT)? else {
            return self.check_unfinished().map(|()| None).map_err(|fault| at("/do", fault));
        };
        let scope = Scope { output: Some(&done.data), ..Scope::of_flow(self, &root.input) };
        scope.write_output(&flow.output, &done.data).map(Some).map_err(|fault| at("/output", fault))
    }

    /// Only nested parallel loops, or a function that calls itself in several branches, can have too many.
    pub fn check_unfinished(&self) -> Result<(), Fault> {
        let Bounds { tasks, actions, .. } = Bounds::current();
        let detail = if self.outlook.tasks > tasks {
            format!("more than {tasks} tasks are under way (`max.tasks`); does a function call itself?")
        } else if self.outlook.actions > actions {
            format!("more than {actions} actions would be in flight (`max.actions`); lower a loop's `concurrency`")
        } else {
            return Ok(());
        };
        Err(Standard::Runtime.fault(detail))
    }

    /// Gives a branch its own share of the budget, so that a busy one cannot shut out those after it.
    pub fn with_share<T>(&mut self, share: usize, poll: impl FnOnce(&mut Self) -> T) -> T {
        let budget = std::mem::replace(&mut self.budget, share);
        let polled = poll(self);
        self.budget = budget.saturating_sub(share - self.budget);
        polled
    }

    /// Takes one task from the budget, or notes that the turn must yield.
    pub fn spend(&mut self) -> bool {
        // No task overtakes one that waits for the next walk.
        if self.wants_restart_point {
            return false;
        }
        let left = self.budget.checked_sub(1).filter(|_| !self.has_committed);
        self.budget = left.unwrap_or(0);
        self.outlook.yielded |= left.is_none();
        left.is_some()
    }

    pub fn is_over(&mut self, wait_until: Timestamp) -> bool {
        let is_over = self.horizon.is_some_and(|horizon| wait_until <= horizon);
        if !is_over {
            self.outlook.wait = Some(self.outlook.wait.map_or(wait_until, |next| next.min(wait_until)));
        }
        is_over
    }

    /// Whether a time limit has run out. If it has not, the walk is now inside it, and its caller restores `time_limit`.
    pub fn is_past(&mut self, deadline: &mut Option<Deadline>) -> bool {
        let Some(deadline) = deadline else { return false };
        if self.refresh {
            *deadline = Deadline::new(self.now, deadline.span);
        }
        if deadline.at <= self.expiry {
            return true;
        }
        self.outlook.deadline = Some(self.outlook.deadline.map_or(deadline.at, |next| next.min(deadline.at)));
        self.time_limit = self.time_limit.into_iter().chain([deadline.at]).min();
        false
    }

    /// The error of `what`, which needs `permit` and whose subtasks are in `slot`.
    pub fn timed_out(
        &self,
        what: &str,
        deadline: &Option<Deadline>,
        permit: &Option<Permit>,
        slot: &mut Slot,
    ) -> Fault {
        let span = crate::time::format_duration(deadline.map(|deadline| deadline.span).unwrap_or_default());
        let cause = awaited_limit(permit, slot, self.held)
            .map(|limit| format!(": it was still waiting for a permit of the limit `{limit}`"));
        Standard::Timeout.fault(format!("{what} did not finish within {span}{}", cause.unwrap_or_default()))
    }
}
