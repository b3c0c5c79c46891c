//! Every change of an instance's record, as one pure function.
//!
//! What it does to another instance, a schedule or a host, it gives back as a [`Message`].

mod admission;
mod attempts;
mod protocol;

pub(super) use attempts::{is_suspect_attempt, must_stop};
pub(super) use protocol::{AttemptInput, Facts, Input, Message, Report, Unwritten};

use super::record::{Record, UNPLACED};
use crate::rows::statements::instances::Run;
use crate::rows::statements::limits::PermitRow;
use crate::rows::statements::queue::QueueEntry;
use crate::{
    Checkpoint, ChildCommand, Command, Commanded, HostId, LifecycleEvent, Line, Micros, NEVER, Next, NotificationKind,
    Permits, Priority, Status, Stop,
};

/// A place in line that is before every time.
const HEAD: Micros = 0;
/// An instance is suspended when this many hosts in a row have died running it, with no snapshot saved in between.
/// For the last of those it is a [suspect](crate::Claimed::is_suspect).
const MAX_CRASHES: i64 = 4;

macro_rules! runtime_error {
    ($title:literal, $detail:literal) => {
        concat!(
            r#"{"type":"https://open-workflow-specification.org/spec/1.0.0/errors/runtime","status":500,"title":""#,
            $title,
            r#"","detail":""#,
            $detail,
            r#""}"#
        )
    };
}

/// The ending of an attempt that the store itself fails.
macro_rules! faulted {
    ($title:literal, $detail:literal) => {
        concat!(r#"{"status":"faulted","error":"#, $crate::rules::transition::runtime_error!($title, $detail), "}")
    };
}

pub(super) use {faulted, runtime_error};

const CRASH_LOOP: &str = runtime_error!(
    "The instance may be killing its hosts",
    "four hosts in a row died while it was running, and it made no progress; `resume` lets it try again"
);
const INBOX_OVERFLOW: &str = runtime_error!(
    "The inbox is full",
    "more events came while it was stopped than may wait for it (`max.inbox`), so it has stopped listening; `retry` goes on with those that it has"
);

/// Gives the answer to a command, and the messages to send.
pub(super) fn transition<'a>(
    record: &mut Record,
    unwritten: &mut Unwritten<'a>,
    input: Input<'a>,
    facts: Facts,
    now: Micros,
) -> (Commanded, Vec<Message<'a>>) {
    let mut change = Change { record, unwritten, facts, now, messages: Vec::new() };
    let (mut answer, had_faulted) = (Commanded::Done, change.status() == Status::Faulted);
    match input {
        Input::Enqueue { home } => change.enqueue_new(home),
        Input::Hold(host) => change.claim(host, change.record.identity.created_at),
        Input::Claim { host, is_demoted } => {
            if is_demoted {
                change.record.progress.priority = Priority::Medium;
            }
            change.claim(host, now);
        }
        Input::Save(checkpoint) => change.save(checkpoint),
        Input::Move(next) => change.move_on(next),
        Input::Migrated { definition, needs, looks_back } => {
            (change.record.identity.definition, change.record.identity.needs) = (definition, needs);
            change.unwritten.looks_back = looks_back;
        }
        Input::Needs(needs) => change.record.identity.needs = needs,
        Input::Amended if change.status() == Status::Waiting => change.make_ready(Entry::InTurn),
        Input::Amended => {}
        Input::AskToMigrate(migration) => {
            change.with_run(|run| run.migration = Some(migration.into()));
            change.messages.push(Message::Notify(NotificationKind::Migration));
            answer = Commanded::Pending;
        }
        Input::Command(command) => answer = change.command(command),
        Input::FromParent(command) => change.obey_parent(command),
        Input::ParentStopped(stop) => {
            change.record.progress.is_awaited = false;
            change.command(Command::Stop(stop));
        }
        Input::Replaced if change.status() == Status::Faulted => {
            change.record.progress.is_replaced = true;
            // The result of a deferred attempt would reach no instance that goes on.
            change.record.attempts.clear();
        }
        Input::Replaced => {}
        Input::Merged { start, definition, needs } => change.merge(start, definition, needs),
        Input::Placed(place) => change.take_place(place),
        Input::Dismissed(reason) => change.conclude(Status::Cancelled, Some(reason)),
        Input::TimerDue => change.make_ready(Entry::InTurn),
        Input::Delivered(position) => change.receive(position),
        Input::InboxOverflow => change.overflow(),
        Input::Granted { number, at } => change.grant(number, at),
        Input::Attempt(number, input) => change.change_attempt(number, input),
        Input::HostLeft => change.lose_host(false),
        Input::HostDied => change.lose_host(true),
    }
    if had_faulted && !change.status().has_ended() {
        change.record.progress.retried_at = Some(now);
    }
    (answer, change.messages)
}

pub(super) fn is_suspect(run: &Run) -> bool {
    run.crashes + 1 >= MAX_CRASHES
}

/// How an instance that has run before returns to the queue.
#[derive(Clone, Copy, PartialEq)]
enum Entry {
    InTurn,
    AtHead,
    /// In turn, but if it has a timer, then only when that is fired.
    ByTimer,
}

struct Change<'r, 'a> {
    record: &'r mut Record,
    unwritten: &'r mut Unwritten<'a>,
    facts: Facts,
    now: Micros,
    messages: Vec<Message<'a>>,
}

/// Moves between a host, the queue and a timer.
impl<'a> Change<'_, 'a> {
    fn status(&self) -> Status {
        self.record.progress.status
    }

    fn with_run(&mut self, change: impl FnOnce(&mut Run)) {
        if let Some(run) = &mut self.record.run {
            change(run);
        }
    }

    fn announce(&mut self, event: LifecycleEvent, at: Micros, error: Option<&'a str>) {
        if !self.record.identity.is_quiet {
            self.messages.push(Message::Announce { event, at, level: self.record.progress.priority, error });
        }
    }

    fn enqueue(&mut self, home: Option<HostId>, line: Line, place: i64, queued_at: Micros) {
        let Record { progress, queued, timer, .. } = self.record;
        let (priority, is_child) = (progress.priority, progress.is_awaited);
        *queued = Some(QueueEntry { home: home.unwrap_or(0), priority, line, place, queued_at, is_child });
        (*timer, progress.status) = (None, Status::Pending);
    }

    /// An awaited child goes on with work that has begun, unless its key must take turns.
    fn enqueue_new(&mut self, home: Option<HostId>) {
        if self.hold_back() {
            return;
        }
        let created_at = self.record.identity.created_at;
        match (&self.record.identity.fairness, self.record.progress.is_awaited) {
            (Some(_), _) => self.enqueue(home, Line::Keyed, UNPLACED, created_at),
            (None, true) => self.enqueue(home, Line::Resumed, created_at, created_at),
            (None, false) => self.enqueue(home, Line::New, HEAD, created_at),
        }
    }

    /// Puts an instance that no host holds where it belongs: at its timer if it is idle, else in the queue.
    fn make_ready(&mut self, entry: Entry) {
        if self.hold_back() {
            return;
        }
        let Some(run) = &self.record.run else {
            let is_keyed = self.record.identity.fairness.is_some();
            let (line, place) = if is_keyed { (Line::Keyed, UNPLACED) } else { (Line::New, HEAD) };
            return self.enqueue(None, line, place, self.now);
        };
        // A message may have come, or a permit been granted, since its host last looked, and it is then not idle.
        let has_input =
            self.record.newest_message > run.inbox_seen || self.record.permits.iter().any(PermitRow::is_granted);
        match run.wake_at.filter(|_| !has_input && run.migration.is_none()) {
            Some(due) if due > self.now || entry == Entry::ByTimer => {
                (self.record.timer, self.record.progress.status) = ((due != NEVER).then_some(due), Status::Waiting);
            }
            _ if entry == Entry::AtHead => self.enqueue(None, Line::Resumed, HEAD, self.now),
            due => self.enqueue(None, Line::Resumed, due.unwrap_or(self.now), self.now),
        }
    }

    fn claim(&mut self, host: HostId, at: Micros) {
        (self.record.queued, self.record.timer) = (None, None);
        if self.record.progress.started_at.is_none() {
            self.record.progress.started_at = Some(at);
            self.announce(LifecycleEvent::Started, at, None);
        }
        self.with_run(|run| run.revision += 1);
        let run = self.record.run.get_or_insert_default();
        run.owner = Some(host);
        self.record.progress.status = if is_suspect(run) { Status::Waiting } else { Status::Running };
    }

    fn save(&mut self, checkpoint: &'a Checkpoint) {
        // An instance may be amended before any host has claimed it.
        self.record.run.get_or_insert_default();
        self.with_run(|run| {
            run.migration.take_if(|pending| checkpoint.migration.as_deref() == Some(pending));
            run.revision += 1;
            run.recorded += checkpoint.history.as_ref().map_or(0, Vec::len);
            run.inbox_seen = checkpoint.inbox_seen.unwrap_or(run.inbox_seen);
            if let Some(state) = &checkpoint.state {
                (run.crashes, run.wake_at, run.catches) = (0, state.wake_at, state.catches_cancel);
                run.tasks.clone_from(&state.tasks.0);
                run.open_spans.clone_from(&state.open_spans);
            } else if checkpoint.permits.is_some() {
                // The stored snapshot may count on a permit that is gone.
                run.wake_at = None;
            }
        });
        let progress = &mut self.record.progress;
        progress.priority = checkpoint.priority.unwrap_or(progress.priority);
        if let Some(origin) = &checkpoint.origin {
            progress.origin = Some(origin.as_str().into());
        }
        match checkpoint.next {
            Next::Hold(status) => progress.status = status,
            Next::Preempt => progress.preemptions += 1,
            _ => {}
        }
        if let Some(change) = &checkpoint.permits {
            self.change_permits(change);
        }
        if let Some(state) = &checkpoint.state {
            self.save_attempts(state);
        }
    }

    fn move_on(&mut self, next: &'a Next) {
        match next {
            Next::Hold(_) => {}
            Next::Release | Next::LeaveToNewer => self.release(Entry::InTurn),
            Next::Preempt => self.release(Entry::AtHead),
            Next::Suspend { error } => self.halt(Status::Suspended, error),
            Next::Fault { error } => self.halt(Status::Faulted, error),
            Next::Complete { output } => self.conclude(Status::Completed, Some(output)),
            Next::Cancel => self.conclude(Status::Cancelled, None),
            Next::Vanish { output } => {
                self.conclude(Status::Completed, Some(output));
                (self.unwritten.is_deleted, self.unwritten.leaves_outcome) = (true, true);
            }
        }
    }

    /// Takes it from its host, and gives its pending stop.
    fn unlock(&mut self) -> Option<Stop> {
        self.with_run(|run| run.owner = None);
        self.give_back(|permit| permit.is_held() && permit.is_action_scoped);
        self.record.pending_stop.take()
    }

    /// A pending stop outlives the host that was to carry it out, because every release passes through here.
    fn release(&mut self, entry: Entry) {
        match self.unlock() {
            Some(stop) => self.stop(stop),
            None => self.make_ready(entry),
        }
    }

    /// Takes it from its host, faulted or suspended, unless its cancellation is pending.
    fn halt(&mut self, status: Status, error: &'a str) {
        match self.unlock() {
            Some(stop @ (Stop::Cancel | Stop::Abort)) => self.stop(stop),
            _ => self.conclude(status, Some(error)),
        }
    }

    /// Timers go by the time of a host that finds another dead. For a host that leaves, none is due.
    fn lose_host(&mut self, has_died: bool) {
        let was_running = self.status() == Status::Running;
        self.with_run(|run| run.crashes += i64::from(has_died && was_running));
        if self.record.run.as_ref().is_some_and(|run| run.crashes >= MAX_CRASHES) {
            self.halt(Status::Suspended, CRASH_LOOP);
        } else {
            self.release(if has_died { Entry::InTurn } else { Entry::ByTimer });
        }
    }

    fn receive(&mut self, position: i64) {
        self.record.newest_message = position;
        match self.record.run {
            Some(Run { owner: Some(_), .. }) => self.messages.push(Message::Notify(NotificationKind::Message)),
            Some(Run { inbox_seen, .. })
                if self.status() == Status::Waiting && inbox_seen < position && self.record.is_free() =>
            {
                self.enqueue(None, Line::Resumed, self.now, self.now);
            }
            _ => {}
        }
    }
}

/// Stops and ends.
impl<'a> Change<'_, 'a> {
    /// Stops an instance that no host holds. One that has something to clean up is queued for that.
    fn stop(&mut self, stop: Stop) {
        (self.record.queued, self.record.timer) = (None, None);
        self.stop_attempts(stop);
        match stop {
            Stop::Suspend => self.conclude(Status::Suspended, None),
            Stop::Cancel if self.facts.has_cleanup => {
                self.with_run(|run| (run.cancelling, run.wake_at, run.crashes) = (true, None, 0));
                self.unwritten.outcome = Some(None);
                // Its next snapshot tells which of its attempts are part of the clean-up.
                self.pause_attempts(true);
                self.make_ready(Entry::InTurn);
            }
            Stop::Cancel | Stop::Abort => {
                self.conclude(Status::Cancelled, None);
                self.messages.push(Message::StopChildren(stop));
            }
        }
    }

    /// Gives an instance its outcome, tells whom it concerns, and drops its state unless it may yet go on.
    fn conclude(&mut self, status: Status, outcome: Option<&'a str>) {
        self.record.progress.status = status;
        self.record.progress.finished_at = status.has_ended().then_some(self.now);
        self.unwritten.outcome = Some(outcome);
        if status.has_ended() {
            self.leave_line();
        }
        let event = match status {
            Status::Suspended => LifecycleEvent::Suspended,
            Status::Faulted => LifecycleEvent::Faulted,
            Status::Cancelled => LifecycleEvent::Cancelled,
            _ => LifecycleEvent::Completed,
        };
        if matches!(status, Status::Suspended | Status::Faulted) {
            self.note_halt(status);
            self.pause_attempts(true);
            self.give_back(|permit| status == Status::Faulted || !permit.is_held());
        } else {
            self.drop_state();
        }
        self.announce(event, self.now, outcome.filter(|_| status != Status::Completed));
        if !status.has_ended() {
            return;
        } else if std::mem::take(&mut self.record.is_last_run) {
            self.messages.push(Message::EndRun);
        }
        // A parent is told of a fault once, unless it asks again. It is also told when that child later completes or is
        // cancelled, since the child may be deleted before the parent asks.
        if self.record.progress.is_awaited || self.record.progress.has_reported_fault && status != Status::Faulted {
            self.report(status, Some(outcome.unwrap_or("null")));
        }
    }

    fn drop_state(&mut self) {
        let record = &mut *self.record;
        self.unwritten.drops_messages |= record.newest_message > 0;
        (record.run, record.pending_stop, record.newest_message) = (None, None, 0);
        (record.permits, record.subscriptions, record.attempts, record.admission) = Default::default();
    }

    fn note_halt(&mut self, status: Status) {
        self.unwritten.halts += &format!("{}:{} ", status as u8, self.now);
    }

    /// Ends a suspension or a fault.
    fn reopen(&mut self) {
        self.record.progress.finished_at = None;
        self.note_halt(Status::Pending);
    }

    fn report(&mut self, status: Status, outcome: Option<&'a str>) {
        let Record { progress, run, .. } = self.record;
        (progress.is_awaited, progress.has_reported_fault) = (false, progress.status == Status::Faulted);
        let is_cancelling = run.as_ref().is_some_and(|run| run.cancelling);
        self.messages.push(Message::Report(Report { status, outcome, origin: progress.origin.clone(), is_cancelling }));
    }

    fn overflow(&mut self) {
        self.record.subscriptions.clear();
        match self.status() {
            Status::Suspended => self.conclude(Status::Faulted, Some(INBOX_OVERFLOW)),
            _ => self.unwritten.outcome = Some(Some(INBOX_OVERFLOW)),
        }
    }
}

/// Commands.
impl Change<'_, '_> {
    fn command(&mut self, command: Command) -> Commanded {
        let (status, is_replaced) = (self.status(), self.record.progress.is_replaced);
        match command {
            Command::Retry if status == Status::Faulted && is_replaced => return Commanded::Replaced,
            // Its handlers would undo what its replacement has taken over.
            Command::Stop(Stop::Cancel) if status == Status::Faulted && is_replaced => {
                return self.command_stop(Stop::Abort);
            }
            Command::Stop(stop) => return self.command_stop(stop),
            Command::Delete if status.has_ended() => {
                self.drop_state();
                self.unwritten.is_deleted = true;
            }
            Command::HandOver | Command::Evict if self.record.owner().is_none() => {}
            Command::HandOver | Command::Evict => {
                let kind = if command == Command::Evict { NotificationKind::Evicted } else { NotificationKind::Wanted };
                self.messages.push(Message::Notify(kind));
                return Commanded::Pending;
            }
            Command::Resume if self.record.pending_stop == Some(Stop::Suspend) => return self.leave_pending(None),
            Command::Resume if self.record.pending_stop.is_some() => return Commanded::Refused(Status::Cancelled),
            Command::Resume if status == Status::Suspended => self.resume(),
            Command::Retry if status == Status::Faulted => {
                if let Some(other) = self.facts.other_run {
                    return Commanded::Overlaps(other);
                } else if self.record.identity.is_exclusive {
                    self.record.is_last_run = true;
                    self.messages.push(Message::ResumeRun);
                }
                self.resume();
            }
            // A faulted instance may be given the level at which it is to be retried.
            Command::SetPriority(level) if !status.has_ended() || status == Status::Faulted => {
                self.set_level(level);
                return self.leave_pending(self.record.pending_stop);
            }
            _ => return Commanded::Refused(status),
        }
        Commanded::Done
    }

    fn command_stop(&mut self, stop: Stop) -> Commanded {
        let (status, pending) = (self.status(), self.record.pending_stop);
        let is_cleaning_up = self.record.run.as_ref().is_some_and(|run| run.cancelling)
            && !matches!(status, Status::Suspended | Status::Faulted);
        match (stop, status) {
            (Stop::Cancel | Stop::Abort, Status::Cancelled) | (Stop::Suspend, Status::Suspended) => {
                return Commanded::Done;
            }
            (Stop::Cancel, _) if pending == Some(Stop::Abort) || is_cleaning_up && pending.is_none() => {
                return Commanded::Pending;
            }
            (Stop::Suspend, _) if matches!(pending, Some(Stop::Cancel | Stop::Abort)) => {
                return Commanded::Refused(Status::Cancelled);
            }
            _ if self.record.owner().is_some() => {
                self.stop_attempts(stop);
                return self.leave_pending(Some(stop));
            }
            // A faulted instance can be given up, and may have handlers to run and children that go on.
            (Stop::Cancel | Stop::Abort, Status::Faulted) => self.reopen(),
            _ if status.has_ended() => return Commanded::Refused(status),
            _ => {}
        }
        self.stop(stop);
        if matches!(self.status(), Status::Pending | Status::Waiting) { Commanded::Pending } else { Commanded::Done }
    }

    /// Leaves the rest to its host, if it has one.
    fn leave_pending(&mut self, stop: Option<Stop>) -> Commanded {
        if self.record.owner().is_none() {
            return Commanded::Done;
        }
        self.record.pending_stop = stop;
        self.messages.push(Message::NotifyOfCommand);
        Commanded::Pending
    }

    fn resume(&mut self) {
        self.reopen();
        self.unwritten.outcome = Some(None);
        self.with_run(|run| run.crashes = 0);
        match &mut self.record.run {
            // Only its next snapshot tells which of its attempts are part of the clean-up.
            Some(run) if run.cancelling && !self.record.attempts.is_empty() => run.wake_at = None,
            _ => self.pause_attempts(false),
        }
        self.announce(LifecycleEvent::Resumed, self.now, None);
        self.make_ready(Entry::InTurn);
    }

    fn set_level(&mut self, level: Priority) {
        let Record { progress, queued, permits, subscriptions, attempts, .. } = self.record;
        progress.priority = level;
        if let Some(entry) = queued.as_mut().filter(|entry| entry.priority != level) {
            (entry.priority, entry.place) = (level, if entry.line == Line::Keyed { UNPLACED } else { entry.place });
        }
        for permit in permits.iter_mut().filter(|permit| permit.priority != level) {
            (permit.priority, permit.place) = (level, UNPLACED);
        }
        for attempt in attempts.values_mut().filter(|attempt| attempt.priority != level) {
            (attempt.priority, attempt.place) = (level, UNPLACED);
        }
        for subscription in subscriptions {
            subscription.priority = level;
        }
        self.messages.push(Message::RaiseChildren(level));
        self.tell_line();
    }

    fn obey_parent(&mut self, command: ChildCommand) {
        self.record.progress.is_awaited = true;
        match (command, self.status()) {
            (_, status @ (Status::Completed | Status::Cancelled)) => {
                return self.report(status, self.unwritten.outcome.flatten());
            }
            (ChildCommand::Continue, Status::Faulted) => _ = self.command(Command::Retry),
            (ChildCommand::Continue, _) => {}
            (ChildCommand::CancelReplaced, _) => {
                self.record.progress.is_replaced = false;
                self.command(Command::Stop(Stop::Cancel));
            }
            _ => _ = self.command(Command::Stop(Stop::Cancel)),
        }
        if command == ChildCommand::CancelPromptly && self.record.progress.is_awaited && !self.facts.has_cleanup {
            self.report(Status::Cancelled, Some("null"));
        }
    }
}

/// Permits.
impl Change<'_, '_> {
    fn change_permits(&mut self, change: &Permits) {
        let (permits, priority) = (&mut self.record.permits, self.record.progress.priority);
        permits.retain(|permit| !change.dropped.contains(&permit.number));
        for added in &change.added {
            if let Err(at) = permits.binary_search_by_key(&added.number, |permit| permit.number) {
                let (number, name, is_action_scoped) =
                    (added.number, added.limit.as_str().into(), added.is_action_scoped);
                let permit = PermitRow {
                    number,
                    name,
                    is_action_scoped,
                    priority,
                    place: UNPLACED,
                    asked_at: self.now,
                    granted_at: None,
                };
                permits.insert(at, permit);
            }
        }
    }

    /// Its snapshot still waits for those that it did not hold, so it must run, and ask again, before it sleeps.
    fn give_back(&mut self, is_meant: impl Fn(&PermitRow) -> bool) {
        let was_waiting = self.record.permits.iter().any(|permit| is_meant(permit) && !permit.is_held());
        self.record.permits.retain(|permit| !is_meant(permit));
        if was_waiting {
            self.with_run(|run| run.wake_at = None);
        }
    }

    fn grant(&mut self, number: u64, at: Micros) {
        for permit in self.record.permits.iter_mut().filter(|permit| permit.number == number) {
            permit.granted_at = Some(at);
        }
        match self.record.owner() {
            Some(_) => self.messages.push(Message::Notify(NotificationKind::Granted)),
            None if self.status() == Status::Waiting => self.make_ready(Entry::InTurn),
            None => {}
        }
    }
}
