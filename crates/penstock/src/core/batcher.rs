//! Changes that wait for the next batch.
//!
//! A batch takes every checkpoint that fits, since the workers bound their number. Starts, events and commands can come by the
//! million, so they go in pieces, and urgent work waits for one small piece at the most.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use penstock_store::{
    Adjustment, Amendment, AttemptReport, Batch, Checkpoint, Commanded, Event, InstanceCommand, Next, Pause, Priority,
    Receipt, Start, Started, StoreError, Submission, Submitted, SystemJob,
};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::core::exchanges::Exchanges;
use crate::core::replies::{AfterCheckpoint, Replies, Reply, refuse};
use crate::core::rotation::Rotation;

const PIECE: usize = 64;
/// While urgent work is under way, each of its commits would wait for a piece.
const SMALL_PIECE: usize = 8;
pub(super) const PIECE_BYTES: usize = 256 << 10;
/// PostgreSQL takes no message of over 1 GB.
const BATCH_BYTES: usize = 64 << 20;
/// Each may be of another key of a limit, and cost the batch statements of its own.
const BATCH_PERMITS: usize = 1024;
/// While quick runs' events of more bytes than this wait, a run that emits waits too, and no new one of those starts.
const QUICK_EVENT_BYTES: usize = 4 << 20;

/// How many changes of one bulk kind a batch takes.
pub(crate) fn piece(is_urgent: bool) -> usize {
    if is_urgent { SMALL_PIECE } else { PIECE }
}

/// A change to a schedule or a limit, or the work of a pending trigger.
#[derive(Clone)]
pub(crate) enum SystemChange {
    Job(Box<SystemJob>),
    Pause(Pause),
    Adjust(String, Adjustment),
}

impl SystemChange {
    /// That of the instance that it starts, if it starts one.
    fn level(&self) -> Option<Priority> {
        if let Self::Job(job) = self { job.start.as_ref().map(|start| start.priority) } else { None }
    }
}

fn size_of_event(event: &Event) -> usize {
    size_of::<Event>() + event.json.len()
}

#[derive(Default)]
pub(crate) struct Batcher {
    pub wants_maintenance: bool,
    /// Of quick runs, which do not wait for their events to be stored.
    events: VecDeque<Event>,
    event_bytes: usize,
    /// The quick runs that go on once there are fewer of those.
    emitters: Vec<oneshot::Sender<()>>,
    claimed: Vec<(Start, Reply<Started>)>,
    /// By priority.
    queued: [Rotation<(Start, Reply<Started>)>; 3],
    /// How many of each priority are in the batch that is on its way.
    queuing: [usize; 3],
    checkpoints: Vec<(Checkpoint, AfterCheckpoint)>,
    /// Events that came alone, and those that came in bulk. An event has no level, so this stands in for one.
    submissions: [VecDeque<(Submission, Reply<Submitted>)>; 2],
    commands: VecDeque<(InstanceCommand, Reply<Commanded>)>,
    amendments: VecDeque<(Amendment, Reply<Option<Commanded>>)>,
    reports: VecDeque<(AttemptReport, Reply<bool>)>,
    pub exchanges: Exchanges,
    pub silent_runners: Vec<(Arc<str>, i64)>,
    /// Their senders bound their number.
    system: Vec<(SystemChange, Reply<()>)>,
}

/// How many items of these sizes go in one piece. The first always does.
fn fitting(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.scan(0, |bytes, size| (std::mem::replace(bytes, *bytes + size) < PIECE_BYTES).then_some(())).count()
}

impl Batcher {
    pub fn is_empty(&self) -> bool {
        let has_starts = !self.claimed.is_empty() || self.queued.iter().any(|starts| !starts.is_empty());
        !(self.wants_maintenance || has_starts || self.exchanges.has_due())
            && self.reports.is_empty()
            && self.silent_runners.is_empty()
            && self.checkpoints.is_empty()
            && self.submissions.iter().all(VecDeque::is_empty)
            && self.commands.is_empty()
            && self.amendments.is_empty()
            && self.system.is_empty()
            && self.events.is_empty()
    }

    /// Whether starts of this level are on their way to the queue, so that a new one would overtake them.
    pub fn is_queuing(&self, level: Priority) -> bool {
        self.queued[level as usize].len() + self.queuing[level as usize] > 0
    }

    /// Whether it has a job that starts high work, or an event that came alone and so may be for high work.
    pub fn may_have_high_work(&self) -> bool {
        !self.submissions[0].is_empty() || self.system.iter().any(|(change, _)| change.level() == Some(Priority::High))
    }

    pub fn checkpoints(&self) -> usize {
        self.checkpoints.len()
    }

    /// For a start that has a worker. It goes with its instance's first checkpoint.
    pub fn start_claimed(&mut self, start: Start, reply: Reply<Started>) {
        self.claimed.push((start, reply));
    }

    pub fn queue(&mut self, namespace: Arc<str>, start: Start, reply: Reply<Started>) {
        // One that shares a singleton or debounce key with a start of another level must not overtake that.
        let follows = |earlier: &Start| {
            earlier
                .admission
                .as_ref()
                .zip(start.admission.as_ref())
                .is_some_and(|(one, other)| one.is_ordered_with(other))
        };
        let own = start.priority as usize;
        let mut others = (0..self.queued.len()).filter(|level| *level != own && start.admission.is_some());
        let level = others.find(|level| self.queued[*level].iter().any(|(earlier, _)| follows(earlier)));
        self.queued[level.unwrap_or(own)].push(namespace, (start, reply));
    }

    pub fn checkpoint(&mut self, checkpoint: Checkpoint, after: AfterCheckpoint) {
        self.checkpoints.push((checkpoint, after));
    }

    pub fn is_full_of_events(&self) -> bool {
        self.event_bytes > QUICK_EVENT_BYTES
    }

    /// Takes a quick run's events. Its driver is told when it may go on.
    pub fn emit(&mut self, events: Vec<Event>, driver: Option<oneshot::Sender<()>>) {
        let must_wait = !events.is_empty();
        self.event_bytes += events.iter().map(size_of_event).sum::<usize>();
        self.events.extend(events);
        match driver {
            Some(driver) if must_wait && self.is_full_of_events() => self.emitters.push(driver),
            Some(driver) => _ = driver.send(()),
            None => {}
        }
    }

    pub fn submit(&mut self, submission: Submission, is_bulk: bool, reply: Reply<Submitted>) {
        self.submissions[usize::from(is_bulk)].push_back((submission, reply));
    }

    pub fn command(&mut self, command: InstanceCommand, reply: Reply<Commanded>) {
        self.commands.push_back((command, reply));
    }

    pub fn amend(&mut self, amendment: Amendment, reply: Reply<Option<Commanded>>) {
        self.amendments.push_back((amendment, reply));
    }

    pub fn report(&mut self, report: AttemptReport, reply: Reply<bool>) {
        self.reports.push_back((report, reply));
    }

    pub fn change_system(&mut self, change: SystemChange, reply: Reply<()>) {
        self.system.push((change, reply));
    }

    /// With the starts that ride on them.
    pub fn drop_checkpoints(&mut self) {
        self.claimed.clear();
        self.checkpoints.clear();
    }

    /// Answers all the callers whose requests wait here.
    pub fn refuse(&mut self, error: &StoreError) {
        let unmade: HashSet<Uuid> = self.claimed.iter().map(|it| it.0.id).collect();
        self.checkpoints.retain(|it| !unmade.contains(&it.0.id));
        refuse(self.claimed.drain(..).chain(self.queued.iter_mut().flat_map(Rotation::drain)).map(|it| it.1), error);
        refuse(self.submissions.iter_mut().flat_map(std::mem::take).map(|it| it.1), error);
        refuse(self.commands.drain(..).map(|it| it.1), error);
        refuse(self.amendments.drain(..).map(|it| it.1), error);
        refuse(self.reports.drain(..).map(|it| it.1), error);
        refuse(self.exchanges.take_due_replies(), error);
        refuse(self.system.drain(..).map(|it| it.1), error);
    }

    /// Also tells whether the batch may change the queue or bring messages. [`Self::finish`] must follow.
    ///
    /// With `skips_backlog`, it leaves for a later batch amendments, the jobs that start lower work, and the last
    /// checkpoints of that.
    pub fn take(&mut self, is_urgent: bool, skips_backlog: bool) -> (Batch, Replies, bool) {
        let (mut batch, mut replies, mut bytes, mut permits) = (Batch::default(), Replies::default(), 0, 0);
        let is_skipped = |level: Priority| skips_backlog && level != Priority::High;
        let goes = |(checkpoint, after): &mut (Checkpoint, AfterCheckpoint)| {
            let goes =
                bytes < BATCH_BYTES && !matches!(after, AfterCheckpoint::Leave(_, level, _) if is_skipped(*level));
            let changed = checkpoint.permits.as_ref().map_or(0, |it| it.added.len() + it.dropped.len());
            if !goes || changed > 1 && permits >= BATCH_PERMITS {
                return false;
            }
            (bytes, permits) = (bytes + checkpoint.size(), permits + changed);
            true
        };
        (batch.checkpoints, replies.checkpoints) = self.checkpoints.extract_if(.., goes).unzip();
        let is_left = |start: &Start| self.checkpoints.iter().any(|it| it.0.id == start.id);
        (batch.starts, replies.starts) = self.claimed.extract_if(.., |it| !is_left(&it.0)).unzip();
        let piece = piece(is_urgent || !self.queued[Priority::High as usize].is_empty());
        // Each level has a piece of its own, so that a flood at one does not keep the others out.
        for (level, starts) in self.queued.iter_mut().enumerate() {
            let (piece, mut bytes) = (if level == Priority::High as usize { PIECE } else { piece }, 0);
            while self.queuing[level] < piece && bytes < PIECE_BYTES {
                let Some((start, reply)) = starts.pop() else { break };
                (self.queuing[level], bytes) = (self.queuing[level] + 1, bytes + start.size());
                batch.starts.push(start);
                replies.starts.push(reply);
            }
        }
        (batch.commands, replies.commands) = self.commands.drain(..piece.min(self.commands.len())).unzip();
        let sizes = self.amendments.iter().take(if skips_backlog { 0 } else { piece }).map(|it| it.0.size());
        (batch.amendments, replies.amendments) = self.amendments.drain(..fitting(sizes)).unzip();
        (batch.submissions, replies.submissions) = self
            .submissions
            .iter_mut()
            .flat_map(|submissions| submissions.drain(..piece.min(submissions.len())))
            .unzip();
        batch.events = self.events.drain(..(4 * piece).min(self.events.len())).collect();
        self.event_bytes -= batch.events.iter().map(size_of_event).sum::<usize>();
        self.system.sort_by_key(|(change, _)| match change {
            SystemChange::Job(_) => 0,
            SystemChange::Pause(_) => 1,
            SystemChange::Adjust(..) => 2,
        });
        for (change, reply) in self.system.extract_if(.., |(change, _)| !change.level().is_some_and(is_skipped)) {
            match change {
                SystemChange::Job(job) => batch.jobs.push(*job),
                SystemChange::Pause(pause) => batch.pauses.push(pause),
                SystemChange::Adjust(name, adjustment) => batch.adjustments.push((name, adjustment)),
            }
            replies.system.push(reply);
        }
        let sizes = self.reports.iter().take(piece).map(|it| it.0.size());
        (batch.reports, replies.reports) = self.reports.drain(..fitting(sizes)).unzip();
        batch.silent_runners = std::mem::take(&mut self.silent_runners);
        batch.maintenance = std::mem::take(&mut self.wants_maintenance);
        let moves = |it: &Checkpoint| {
            let adds = !(it.events.is_empty() && it.children.is_empty());
            let stops_attempts =
                it.state.iter().flat_map(|state| &state.attempts).any(|it| it.is_stopping || it.ends_if_unsent);
            matches!(it.next, Next::Release | Next::Preempt | Next::LeaveToNewer)
                || stops_attempts
                || it.topics.is_some()
                || adds
                || it.reaches_others()
        };
        let has_requests = !(batch.commands.is_empty() && batch.submissions.is_empty() && batch.events.is_empty());
        let changes_queue = has_requests
            || !batch.amendments.is_empty()
            || !replies.system.is_empty()
            || self.queuing != [0; 3]
            || batch.starts.iter().any(|start| start.admission.is_some() || start.event.is_some())
            || batch.checkpoints.iter().any(moves);
        (batch, replies, changes_queue)
    }

    pub fn finish(&mut self) {
        self.queuing = [0; 3];
    }

    /// After a commit that succeeded.
    pub fn release_emitters(&mut self) {
        if !self.is_full_of_events() {
            for driver in self.emitters.drain(..) {
                _ = driver.send(());
            }
        }
    }

    /// Takes the checkpoints that the store has deferred out of a batch and its receipt, to send them again.
    pub fn take_back_deferred(&mut self, batch: &mut Batch, replies: &mut Replies, receipt: &mut Receipt) {
        for (id, deferral) in receipt.deferred.drain(..) {
            let Some(at) = batch.checkpoints.iter().position(|checkpoint| checkpoint.id == id) else { continue };
            receipt.checkpoints.remove(at);
            let checkpoint =
                Checkpoint { deferral: Some(deferral), declined: Vec::new(), ..batch.checkpoints.remove(at) };
            self.checkpoints.push((checkpoint, replies.checkpoints.remove(at)));
        }
    }

    /// After a failed commit. Checkpoints and events are sent again, because no one else has them.
    pub fn put_back(&mut self, batch: Batch, checkpoints: Vec<AfterCheckpoint>) {
        let unmade: HashSet<Uuid> = batch.starts.iter().map(|start| start.id).collect();
        let checkpoints = batch.checkpoints.into_iter().zip(checkpoints);
        self.checkpoints.splice(..0, checkpoints.filter(|it| !unmade.contains(&it.0.id)));
        self.event_bytes += batch.events.iter().map(size_of_event).sum::<usize>();
        for event in batch.events.into_iter().rev() {
            self.events.push_front(event);
        }
        self.wants_maintenance = true;
    }
}
