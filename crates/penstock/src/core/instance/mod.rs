//! The life of one loaded instance, as a state machine: turn the flow's machine, commit, act, and again.
//!
//! The commit comes before the actions. So a result is on disk before anything that follows from it acts, and after a
//! crash only the actions in flight run again.

mod draft;
mod in_flight;
mod protocol;
mod rules;
#[cfg(test)]
mod tests;
mod transaction;
mod working_copy;

use std::mem::{replace, take};
use std::time::Duration;

pub(crate) use draft::Draft;
use in_flight::InFlight;
use penstock_flow::action::timeouts::transaction_timed_out;
use penstock_flow::machine::{Effects, Machine, Progress, Ticket};
use penstock_flow::{Fault, Standard, Timestamp};
use penstock_store::{Claimed, Next, SqlError};
pub(crate) use protocol::{ActionResult, Directive, HostView, Input, Migration, Moved, Output, Signals, Then};
pub(crate) use rules::Rules;
use transaction::{Transaction, is_sql};
use working_copy::{PastLimit, Saved, Unsaved, WorkingCopy, Written};

use super::change::Change;
use super::residency::{Decision, Residency};
use crate::encoding::Unreadable;

const INBOX_PAGE: usize = 256;
/// How long a fault waits for the actions in flight before it frees a singleton key or a permit.
const FAULT_GRACE: Duration = Duration::from_secs(60);
/// Between turns, a busy loop can be stopped or paused.
const TASKS_PER_TURN: usize = 256;
/// How often an instance that holds its actions back looks whether it still must.
const HOLD_PERIOD: Duration = Duration::from_millis(10);
/// When a transaction is interrupted so many times in a row, its own SQL is taken to be the cause. An outage would also
/// keep it from beginning.
const MAX_INTERRUPTIONS: u8 = 10;

enum State {
    AwaitingWorker,
    Running(Step),
    Committing(Written, AfterCommit),
    Transacting(Box<Transaction>),
    /// It has no worker, and waits for a timer, a message or a permit.
    Idle(Residency),
    /// It leaves its host with the next poll.
    Releasing,
}

enum AfterCommit {
    Run(Step),
    Idle(Residency),
}

/// Where a running instance is in its round. They come in this order, and a round may begin again after any.
enum Step {
    ReadInbox,
    CheckDeadline,
    /// With the time at which its deadline was found to have come. The turn goes by that time too.
    ReadLateMessages(Timestamp),
    Turn(Timestamp),
    /// It has faulted, and waits for the actions of its other branches. The time limit is set when the wait begins.
    AwaitActions(Box<Fault>, Option<Timestamp>),
    /// With the directive that the turn went by.
    Decide(Progress, Directive),
    BecomeIdle(Residency),
    /// It has saved itself as paused, and has kept its worker after all.
    Unpause(Round),
    Act(Round),
    Rest(Round),
}

#[derive(Clone, Copy)]
struct Round {
    /// The turn ran out of its budget, and could go on at once.
    is_runnable: bool,
    directive: Directive,
}

pub(crate) struct InstanceCore {
    state: State,
    copy: WorkingCopy,
    actions: InFlight,
    /// The latest view. Its signals stay set until they are acted on.
    host: HostView,
    /// The next timer or timeout, as of the last turn.
    deadline: Option<Timestamp>,
    /// It has got somewhere since it got its worker. Until then it is not paused, or it might never advance.
    has_advanced: bool,
    /// A zone in which it has done something that a checkpoint would lose.
    entered_zone: Option<Ticket>,
    /// The store shows it as waiting.
    is_shown_idle: bool,
    /// How many times in a row its transaction has been interrupted.
    interruptions: u8,
    /// It has yet to look for a version to follow since it was loaded or was idle.
    has_woken: bool,
    /// What its own version demands of it: to leave, once it has moved to one that this host cannot run.
    own_directive: Directive,
    /// It has met something that only a newer release can read. It stops as for a shutdown, so that nothing is repeated.
    needs_newer_host: bool,
}

/// `None` if the next step follows at once.
type Polled = Result<Option<Output>, PastLimit>;

pub(crate) fn error_json(fault: &Fault) -> String {
    serde_json::to_string(fault).expect("a fault is only text and numbers")
}

pub(crate) fn sql_failure(cause: String) -> Fault {
    Standard::Runtime.fault(cause).with_title("SQL failed")
}

impl InstanceCore {
    fn of(copy: WorkingCopy, signals: Signals) -> Self {
        Self {
            state: State::AwaitingWorker,
            copy,
            actions: InFlight::default(),
            host: HostView { signals, ..HostView::default() },
            deadline: None,
            has_advanced: false,
            entered_zone: None,
            is_shown_idle: false,
            interruptions: 0,
            has_woken: false,
            own_directive: Directive::Go,
            needs_newer_host: false,
        }
    }

    /// `is_unwritten` if its start goes to the store with its first checkpoint.
    pub fn new(machine: Machine, rules: Rules, is_unwritten: bool) -> Self {
        let unsaved = if is_unwritten { Unsaved::Work } else { Unsaved::Nothing };
        Self::of(WorkingCopy::new(machine, rules, unsaved), Signals::default())
    }

    pub fn restore(machine: Machine, rules: Rules, claimed: Claimed) -> Result<Self, Unreadable> {
        let has_grant = claimed.permits.iter().any(|(_, is_held)| !is_held);
        let Claimed { has_messages, has_migration, snapshot, parts, permits, is_cancelling, .. } = claimed;
        let signals = Signals { has_messages, has_grant, has_migration, ..Signals::default() };
        let (mut copy, has_woken) = (WorkingCopy::new(machine, rules, Unsaved::Nothing), snapshot.is_some());
        copy.restore(Saved { snapshot, parts: &parts, permits: &permits, is_cancelling })?;
        Ok(Self { has_woken, ..Self::of(copy, signals) })
    }

    pub fn machine(&self) -> &Machine {
        &self.copy.machine
    }

    pub fn handle(&mut self, input: Input) {
        self.state = match (input, replace(&mut self.state, State::Releasing)) {
            (Input::ActionEnded(result), state) => {
                self.actions.end(result);
                state
            }
            (Input::Messages(page, unread), state) => {
                self.host.signals.has_messages = unread.is_some();
                self.copy.receive(page, unread);
                state
            }
            (Input::Migration(migration), state) => {
                if let Some(moved) = &migration.moved {
                    self.own_directive = if moved.can_run_here { Directive::Go } else { Directive::Drain };
                }
                self.copy.migrate(*migration);
                state
            }
            (Input::WorkerGranted, State::AwaitingWorker) => State::Running(Step::ReadInbox),
            (Input::WorkerRefused, State::AwaitingWorker) => State::Releasing,
            (Input::Saved, State::Committing(written, next)) => {
                self.copy.acknowledge(written);
                match next {
                    AfterCommit::Run(step) => State::Running(step),
                    AfterCommit::Idle(residency) => State::Idle(residency),
                }
            }
            (Input::Children(children), State::Running(step)) => {
                let has_ended = matches!(step, Step::Decide(Progress::Completed(_) | Progress::Faulted(_), _));
                let has_refusals = children.iter().any(|(_, start)| start.is_err());
                for (id, start) in children {
                    match start {
                        Ok(start) => self.copy.children.push(start),
                        Err(fault) => self.copy.machine.refuse_child(id, &fault),
                    }
                }
                State::Running(if has_refusals && !has_ended { Step::ReadInbox } else { step })
            }
            (Input::NeedsNewerHost { withheld }, state) => {
                self.needs_newer_host = true;
                self.copy.machine.withhold_children(&withheld);
                match state {
                    // The next host has those children to start, so the instance must not be stored as waiting.
                    State::Running(Step::Decide(
                        Progress::Blocked { until: deadline } | Progress::Runnable { deadline },
                        _,
                    )) => State::Running(Step::Decide(Progress::Runnable { deadline }, self.directive())),
                    state => state,
                }
            }
            (Input::Refusals(refusals), state) => {
                for (id, fault) in refusals {
                    self.copy.machine.refuse_request(&id, &fault, &mut self.copy.effects);
                }
                state
            }
            (Input::Executed(result), State::Transacting(mut transaction)) => {
                transaction.handle_result(result);
                State::Transacting(transaction)
            }
            (Input::Saved, State::Transacting(transaction)) => {
                self.is_shown_idle = false;
                self.finish(*transaction)
            }
            (Input::RolledBack(error), State::Transacting(transaction)) => self.undo(*transaction, error),
            // An answer to a question that is not open.
            (_, state) => state,
        };
    }

    pub fn poll_output(&mut self, now: Timestamp) -> Output {
        loop {
            if let Some(tickets) = self.actions.take_cancelled() {
                return Output::CancelActions(tickets);
            }
            match self.poll_state(now) {
                Ok(None) => {}
                Ok(Some(Output::Leave(change, Next::Release))) if self.needs_newer_host => {
                    return Output::Leave(change, Next::LeaveToNewer);
                }
                Ok(Some(output)) => return output,
                Err(PastLimit(detail)) => {
                    return Output::Leave(
                        Change::Status,
                        Next::Fault { error: error_json(&Standard::Runtime.fault(detail)) },
                    );
                }
            }
        }
    }

    fn poll_state(&mut self, now: Timestamp) -> Polled {
        match replace(&mut self.state, State::Releasing) {
            State::AwaitingWorker | State::Idle(_) if self.directive() >= Directive::Drain => Ok(None),
            State::AwaitingWorker => self.emit(Output::RequestWorker, State::AwaitingWorker),
            State::Running(step) => self.run(step, now),
            committing @ State::Committing(..) => self.emit(Output::Sleep(None), committing),
            State::Transacting(mut transaction) => match transaction.poll(&mut self.copy, now)? {
                Output::RollBack => {
                    let next = self.finish(*transaction);
                    self.emit(Output::RollBack, next)
                }
                output => self.emit(output, State::Transacting(transaction)),
            },
            State::Idle(residency) => self.idle(residency, now),
            State::Releasing if self.is_shown_idle => self.unload().map(Some),
            // It has not had a turn on this host.
            State::Releasing => Ok(Some(Output::Leave(Change::Status, Next::Release))),
        }
    }

    fn emit(&mut self, output: Output, next: State) -> Polled {
        self.state = next;
        Ok(Some(output))
    }

    fn go_to(&mut self, step: Step) -> Polled {
        self.state = State::Running(step);
        Ok(None)
    }

    fn save(&mut self, (change, written): (Change, Written), then: Then, next: AfterCommit) -> Polled {
        self.is_shown_idle = then == Then::Idle;
        self.emit(Output::Save(change, then), State::Committing(written, next))
    }

    /// Comes before every poll.
    pub fn observe(&mut self, mut view: HostView) {
        view.signals.has_messages |= self.host.signals.has_messages;
        view.signals.has_grant |= self.host.signals.has_grant;
        view.signals.has_migration |= self.host.signals.has_migration;
        view.signals.ended_attempts.splice(..0, take(&mut self.host.signals.ended_attempts));
        for permit in take(&mut view.signals.taken_permits) {
            self.copy.machine.hold(permit);
            // A pause before the permit is used would waste it.
            self.has_advanced = false;
        }
        self.host = view;
    }

    /// A `listen` that is busy with one event passes over the rest of its page, and those count against `max.inbox`.
    fn page_length(&self) -> usize {
        self.copy.rules.max_inbox.clamp(1, INBOX_PAGE)
    }

    fn wants_messages(&self) -> bool {
        self.host.signals.has_messages && self.copy.machine.awaits_messages()
    }

    fn has_news(&self) -> bool {
        self.wants_messages() || !self.host.signals.ended_attempts.is_empty()
    }

    /// A snapshot has nothing of a zone, and a request that has yet to start has the old version's arguments.
    fn can_migrate(&self) -> bool {
        !self.copy.rules.is_quick && self.copy.machine.zone().is_none() && self.copy.effects.starts.is_empty()
    }

    /// Whether it is inside a zone, and not just at its beginning.
    fn is_inside_zone(&self) -> bool {
        self.entered_zone.is_some() && self.entered_zone == self.copy.machine.zone()
    }

    /// The host's directive, less what has to wait.
    fn directive(&self) -> Directive {
        let directive = match self.host.directive {
            Directive::Yield if !self.has_advanced || self.is_inside_zone() => Directive::Go,
            Directive::Suspend if self.is_inside_zone() => Directive::Go,
            directive => directive,
        };
        let directive = directive.max(if self.needs_newer_host { Directive::Stop } else { self.own_directive });
        if self.host.may_act { directive } else { directive.max(Directive::Hold) }
    }

    fn run(&mut self, step: Step, now: Timestamp) -> Polled {
        match step {
            Step::ReadInbox if (self.has_woken || self.host.signals.has_migration) && self.can_migrate() => {
                self.has_woken = false;
                let is_asked = take(&mut self.host.signals.has_migration);
                self.emit(Output::FindMigration { is_asked }, State::Running(Step::ReadInbox))
            }
            Step::ReadInbox if self.copy.must_look_back() => {
                self.host.signals.has_messages = true;
                let change = self.copy.look_back()?;
                self.save(change, Then::Run, AfterCommit::Run(Step::ReadInbox))
            }
            Step::ReadInbox => self.read_inbox(Step::CheckDeadline),
            Step::CheckDeadline => self.check_deadline(now),
            Step::ReadLateMessages(at) => {
                self.host.signals.has_messages = true;
                self.read_inbox(Step::Turn(at))
            }
            Step::Turn(at) => self.turn(at),
            Step::AwaitActions(fault, until) => self.await_actions(fault, until.unwrap_or(now + FAULT_GRACE), now),
            Step::Decide(progress, directive) => self.decide(progress, directive, now),
            Step::BecomeIdle(residency) => {
                let size = residency.may_unload.then(|| self.copy.machine.size());
                self.emit(Output::BecomeIdle { inbox_seen: self.copy.inbox_seen(), size }, State::Idle(residency))
            }
            Step::Unpause(round) => {
                // The store must learn that its next actions may have started.
                self.copy.machine.mark_requests(&self.copy.effects, true);
                let snapshot = self.copy.snapshot(None)?;
                self.save(snapshot, Then::Run, AfterCommit::Run(Step::Act(round)))
            }
            Step::Act(round) => self.act(round),
            Step::Rest(round) => self.rest(round, now),
        }
    }

    /// The machine has a position only once it has looked at the whole of the last page.
    fn read_inbox(&mut self, next: Step) -> Polled {
        match self.copy.machine.inbox_seen().filter(|_| self.wants_messages()) {
            Some(after) => self.emit(Output::ReadInbox { after, most: self.page_length() }, State::Running(next)),
            None => self.go_to(next),
        }
    }

    /// An event that was acknowledged before a deadline wins. The host may not have been told of it yet, and its
    /// broadcast may not have got this far.
    fn check_deadline(&mut self, now: Timestamp) -> Polled {
        if self.deadline.is_none_or(|at| now < at) || self.copy.rules.is_quick || !self.copy.machine.awaits_messages() {
            self.go_to(Step::Turn(now))
        } else if self.copy.has_subscriptions() {
            self.save((Change::CatchUp, Written::Nothing), Then::Run, AfterCommit::Run(Step::ReadLateMessages(now)))
        } else {
            self.go_to(Step::ReadLateMessages(now))
        }
    }

    fn turn(&mut self, now: Timestamp) -> Polled {
        let directive = self.directive();
        if directive == Directive::Cancel {
            self.copy.machine.expect_cancel();
        }
        // A message that it has yet to take may hold an earlier ending of the same attempt, and the first one counts.
        let has_unread = self.host.signals.has_messages || self.copy.machine.inbox_seen().is_none();
        for (number, ending) in take(&mut self.host.signals.ended_attempts).into_iter().filter(|_| !has_unread) {
            self.copy.end_attempt(number, &ending);
        }
        // A transaction brings its own checkpoint.
        let last_action = |effects: &Effects| effects.starts.iter().rfind(|it| !is_sql(it)).map(|it| it.ticket);
        let result = self.actions.take_result();
        let (has_result, asked, zone) = (result.is_some(), last_action(&self.copy.effects), self.copy.machine.zone());
        let budget = match zone {
            // A draining host still lets it finish what needs no action.
            _ if directive > Directive::Drain => 0,
            // The task after the zone is to be the new version's, so no turn may both end the zone and begin that.
            Some(_) if self.host.signals.has_migration => usize::from(!has_result),
            _ => TASKS_PER_TURN,
        };
        let progress = self.copy.advance(result, budget, now);
        if let Some(waiting) = self.await_or_cancel_actions(Some(&progress)) {
            return self.go_to(waiting);
        }
        self.host.signals.has_messages |=
            matches!(progress, Progress::Runnable { .. }) && self.copy.machine.lacks_earlier_events();
        self.has_advanced |=
            has_result || matches!(progress, Progress::Runnable { .. }) && self.copy.machine.zone().is_none();
        if zone.is_none() || zone != self.copy.machine.zone() {
            let has_work = has_result || last_action(&self.copy.effects) != asked;
            self.copy.mark(if has_work { Unsaved::Work } else { Unsaved::State });
        } else if self.copy.effects.starts.is_empty() {
            self.entered_zone = zone;
        }
        self.emit(Output::Continue, State::Running(Step::Decide(progress, directive)))
    }

    /// Cancels the actions that a turn has given up, unless a fault must wait for them: a service may go on with a call
    /// that is dropped, and the next instance would then act beside it. Gives the step that waits.
    fn await_or_cancel_actions(&mut self, progress: Option<&Progress>) -> Option<Step> {
        if let Some(Progress::Faulted(fault)) = progress
            && self.actions.is_running()
            && self.copy.excludes_others()
            && !Standard::Timeout.is_type_of(fault)
        {
            return Some(Step::AwaitActions(fault.clone().into(), None));
        }
        self.actions.cancel(self.copy.effects.cancels.drain(..));
        None
    }

    fn await_actions(&mut self, fault: Box<Fault>, until: Timestamp, now: Timestamp) -> Polled {
        if self.actions.is_running() && now < until && self.directive() < Directive::Abort {
            return self.emit(Output::Sleep(Some(until)), State::Running(Step::AwaitActions(fault, Some(until))));
        }
        self.actions.cancel(self.copy.effects.cancels.drain(..));
        self.go_to(Step::Decide(Progress::Faulted(*fault), self.directive()))
    }

    fn decide(&mut self, progress: Progress, directive: Directive, now: Timestamp) -> Polled {
        if !matches!(progress, Progress::Completed(_)) {
            self.copy.check_limits()?;
        }
        // The prerequisites come first, because a child that is refused leads straight to the next turn.
        if !self.copy.effects.prerequisites.is_empty() {
            let needed = take(&mut self.copy.effects.prerequisites);
            return self.emit(Output::MeetPrerequisites(needed), State::Running(Step::Decide(progress, directive)));
        } else if !self.copy.effects.children.is_empty() {
            let children = take(&mut self.copy.effects.children);
            return self.emit(Output::PrepareChildren(children), State::Running(Step::Decide(progress, directive)));
        }
        let is_runnable;
        (is_runnable, self.deadline) = match progress {
            Progress::Runnable { deadline } => (true, deadline),
            Progress::Blocked { until } => (false, until),
            Progress::Faulted(fault) => {
                return Ok(Some(Output::Leave(self.copy.snapshot(None)?.0, Next::Fault { error: error_json(&fault) })));
            }
            Progress::Completed(output) => {
                let next = match self.copy.rules {
                    _ if self.copy.machine.is_cancelling() => Next::Cancel,
                    Rules { policy, is_quick: false, .. } if policy.deletes_on_completion => {
                        Next::Vanish { output: output.to_json() }
                    }
                    _ => Next::Complete { output: output.to_json() },
                };
                return Ok(Some(Output::Leave(Change::End(self.copy.outgoing().into()), next)));
            }
        };
        // The turn may have left a zone, or entered one.
        let directive = if self.entered_zone.is_some() { self.directive() } else { directive };
        let is_leaving = directive >= Directive::Drain;
        let is_idle = self.actions.is_empty() && !is_runnable && self.copy.effects.starts.is_empty();
        let may_take_permits = matches!(directive, Directive::Go | Directive::Hold);
        if self.actions.has_results() || !is_runnable && !is_leaving && !self.copy.must_save() && self.wants_messages()
        {
            // Results and messages that are already in share one checkpoint.
            self.go_to(Step::ReadInbox)
        } else if may_take_permits && (self.host.signals.has_grant || self.copy.wants_new_permit()) {
            self.take_permits()
        } else if directive == Directive::Abort || is_leaving && self.actions.is_empty() {
            self.copy.machine.mark_requests(&self.copy.effects, false);
            Ok(Some(Output::Leave(self.copy.snapshot(is_idle.then_some(self.deadline))?.0, Next::Release)))
        } else if is_idle {
            self.give_up_worker(now)
        } else {
            self.checkpoint(Round { is_runnable, directive })
        }
    }

    /// A permit that is new may be granted at once, and then costs no commit but this one.
    fn take_permits(&mut self) -> Polled {
        self.host.signals.has_grant = false;
        // The store will no longer have it as idle.
        self.copy.forget_loaded_snapshot();
        self.copy.mark(Unsaved::State);
        let note = self.copy.note(true);
        self.save(note, Then::Run, AfterCommit::Run(Step::ReadInbox))
    }

    /// Saves what must be on disk before the instance goes on.
    fn checkpoint(&mut self, round: Round) -> Polled {
        let may_pause = self.actions.is_empty() && self.has_advanced && !self.is_inside_zone();
        let then = if may_pause { Then::RunOrPause } else { Then::Run };
        let is_wanted = may_pause && self.directive() == Directive::Yield;
        // If it is paused here, its next actions never start.
        if is_wanted && self.copy.machine.mark_requests(&self.copy.effects, false) {
            let snapshot = self.copy.snapshot(None)?;
            return self.save(snapshot, then, AfterCommit::Run(Step::Unpause(round)));
        }
        let (has_history, needs_note) = (!self.copy.effects.history.is_empty(), self.copy.needs_note());
        let saves_by_itself = self.copy.has_unsaved_state() && !self.copy.rules.policy.is_manual;
        if self.copy.must_save() || is_wanted || saves_by_itself && (needs_note || has_history && !round.is_runnable) {
            let (change, written) = self.copy.snapshot(None)?;
            if then == Then::Run && self.copy.is_stored(&change) {
                self.copy.acknowledge(written);
                return self.emit(Output::Continue, State::Running(Step::Act(round)));
            }
            self.save((change, written), then, AfterCommit::Run(Step::Act(round)))
        } else if needs_note || self.is_shown_idle && (has_history || !round.is_runnable) {
            let note = self.copy.note(false);
            self.save(note, Then::Run, AfterCommit::Run(Step::Act(round)))
        } else {
            self.go_to(Step::Act(round))
        }
    }

    fn act(&mut self, round: Round) -> Polled {
        if self.copy.effects.starts.is_empty() || self.directive() != Directive::Go {
            return self.go_to(Step::Rest(round));
        }
        self.entered_zone = self.copy.machine.zone();
        let requests = Vec::from_iter(self.copy.effects.starts.extract_if(.., |it| !is_sql(it)));
        let has_other_work = !self.actions.is_empty() || round.is_runnable || self.deadline.is_some();
        requests.iter().for_each(|request| self.actions.start(request.ticket));
        if self.copy.effects.starts.is_empty() {
            let is_alone = requests.len() == 1 && !has_other_work && !self.copy.machine.awaits_messages();
            return self.emit(Output::StartActions { requests, is_alone }, State::Running(Step::Rest(round)));
        }
        self.has_advanced = true;
        let transaction = Transaction::begin(self.copy.effects.starts.remove(0), &mut self.copy);
        self.emit(Output::StartActions { requests, is_alone: false }, State::Transacting(transaction.into()))
    }

    fn rest(&mut self, Round { is_runnable, directive }: Round, now: Timestamp) -> Polled {
        let (is_leaving, has_grant) = (directive >= Directive::Drain, self.host.signals.has_grant);
        if is_runnable && !is_leaving {
            return self.emit(Output::GiveWay, State::Running(Step::ReadInbox));
        }
        let has_input = !is_leaving && (self.has_news() || directive == Directive::Go && has_grant);
        let is_holding_back = !self.copy.effects.starts.is_empty() || has_grant;
        // The demand for its worker came during the commit, and it can still pause here.
        let may_pause = is_holding_back && self.actions.is_empty() && self.directive() == Directive::Yield;
        if has_input || may_pause || self.actions.has_results() {
            return self.go_to(Step::ReadInbox);
        }
        let until = self.deadline.into_iter().chain(is_holding_back.then(|| now + HOLD_PERIOD)).min();
        self.emit(Output::Sleep(until), State::Running(Step::ReadInbox))
    }

    fn give_up_worker(&mut self, now: Timestamp) -> Polled {
        let (Rules { policy, may_unload, .. }, zone) = (self.copy.rules, self.copy.machine.zone());
        let residency = Residency::new(&policy, may_unload && zone.is_none(), now);
        if residency.may_unload && policy.time_to_unload == Some(Duration::ZERO) && !self.host.demand.has_waiting_sender
        {
            return Ok(Some(self.unload()?));
        }
        let is_due = self.copy.has_unsaved_state() && policy.time_to_persist == Some(Duration::ZERO);
        let change = if self.copy.must_save() || is_due {
            self.copy.snapshot(Some(self.deadline))?
        } else {
            self.copy.note(false)
        };
        self.copy.forget_loaded_snapshot();
        (self.has_advanced, self.entered_zone) = (false, zone);
        self.save(change, Then::Idle, AfterCommit::Run(Step::BecomeIdle(residency)))
    }

    fn idle(&mut self, residency: Residency, now: Timestamp) -> Polled {
        let has_signal = self.host.signals.has_grant || (self.host.signals.has_migration && self.can_migrate());
        if self.has_news() || has_signal || self.deadline.is_some_and(|at| at <= now) {
            self.has_woken = true;
            return self.emit(Output::RequestWorker, State::AwaitingWorker);
        }
        match residency.decide(self.host.demand, self.copy.has_unsaved_state(), now) {
            Decision::Keep(until) => {
                self.emit(Output::Sleep(until.into_iter().chain(self.deadline).min()), State::Idle(residency))
            }
            Decision::Save => {
                let snapshot = self.copy.snapshot(Some(self.deadline))?;
                self.save(snapshot, Then::Idle, AfterCommit::Idle(residency))
            }
            Decision::Unload => Ok(Some(self.unload()?)),
        }
    }

    /// For an instance that only waits.
    fn unload(&mut self) -> Result<Output, PastLimit> {
        let is_saved = !self.copy.has_unsaved_state() && self.copy.machine.zone().is_none();
        Ok(Output::Leave(
            if is_saved { Change::Status } else { self.copy.snapshot(Some(self.deadline))?.0 },
            Next::Release,
        ))
    }

    fn finish(&mut self, transaction: Transaction) -> State {
        self.interruptions = 0;
        let progress = transaction.finish(&mut self.copy);
        if let Some(waiting) = self.await_or_cancel_actions(progress.as_ref()) {
            return State::Running(waiting);
        }
        State::Running(match progress {
            Some(ended @ (Progress::Completed(_) | Progress::Faulted(_))) => Step::Decide(ended, self.directive()),
            _ => Step::ReadInbox,
        })
    }

    /// The transaction is run again, or else the whole block fails as if it could not begin: no `try` inside it can go on.
    fn undo(&mut self, transaction: Transaction, error: SqlError) -> State {
        let (first, interruptions) = (transaction.undo(&mut self.copy), take(&mut self.interruptions) + 1);
        let fault = match error {
            SqlError::Interrupted(_) if interruptions < MAX_INTERRUPTIONS => {
                self.interruptions = interruptions;
                None
            }
            SqlError::Interrupted(cause) => {
                Some(sql_failure(format!("a statement was interrupted {MAX_INTERRUPTIONS} times in a row: {cause}")))
            }
            SqlError::Conflict(_) | SqlError::MustRunAlone => None,
            SqlError::Unavailable(_) | SqlError::InDoubt(_) | SqlError::NotHeld => None,
            SqlError::Statement(cause) | SqlError::RolledBack(cause) => Some(sql_failure(cause)),
            SqlError::TimedOut => Some(transaction_timed_out(self.copy.rules.transaction_timeout)),
        };
        match fault {
            Some(fault) => self.actions.end_first((first.ticket, Err(fault))),
            None => self.copy.effects.starts.push(first),
        }
        State::Running(Step::ReadInbox)
    }
}
