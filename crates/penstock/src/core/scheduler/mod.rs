//! Decides who holds a host's workers, who gets the next one, and who is paused.
//!
//! It does no I/O and is handed the time. A worker that it gives to the store's queue is only reserved:
//! the host sends the claim, and reports how many instances came.

mod lines;
mod stride;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use lines::{Lines, Pick};
use penstock_flow::Timestamp;
use penstock_store::{Claim, Line, Priority, QueuePoll};
use stride::Stride;
use uuid::Uuid;

use crate::settings::Queue;

const LATELY: Duration = Duration::from_secs(1);

/// How an instance uses a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Background,
    /// In the background, but never paused, because it cannot go back to the store's queue.
    Pinned,
    Foreground,
}

#[derive(Debug, Clone, Copy)]
struct Member {
    level: Priority,
    class: Class,
    state: State,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Waiting(Line),
    Running { since: Timestamp },
}

/// Each array of three is by priority, as a number.
pub(crate) struct Scheduler {
    rules: Queue,
    stride: Stride,
    /// The loaded instances that hold a worker or wait for one.
    members: HashMap<Uuid, Member>,
    lines: [Lines; 3],
    /// Background workers, held or reserved.
    busy: [usize; 3],
    foreground: usize,
    /// When each level last gave up a background worker.
    last_ran: [Option<Timestamp>; 3],
    last_foreground: Option<Timestamp>,
    /// Reserved workers whose claims the host has yet to take, by line.
    unsent: [[usize; 3]; 3],
    granted: Vec<Uuid>,
}

impl Scheduler {
    pub fn new(rules: Queue) -> Self {
        Self {
            stride: Stride::new(rules.weights),
            rules,
            members: HashMap::default(),
            lines: Default::default(),
            busy: [0; 3],
            foreground: 0,
            last_ran: [None; 3],
            last_foreground: None,
            unsent: Default::default(),
            granted: Vec::new(),
        }
    }

    /// How far a queue poll must count for any decision to be right.
    pub fn poll_depth(&self) -> usize {
        self.rules.background_workers + self.rules.high_borrow + self.rules.preempt.backlog
    }

    /// Whether high or foreground work runs, or ran so lately that more is likely to come.
    pub fn has_urgent_work(&self, now: Timestamp) -> bool {
        let last = self.last_ran[Priority::High as usize].max(self.last_foreground);
        self.busy[Priority::High as usize] + self.foreground > 0 || last.is_some_and(|at| now.since(at) < LATELY)
    }

    /// Of the namespaces that count.
    pub fn waiting_in_memory(&self, counts: impl Fn(&str) -> bool) -> [usize; 3] {
        self.lines.each_ref().map(|lines| {
            let all = lines.loaded.iter().flat_map(|line| line.namespaces());
            all.filter(|(namespace, _)| counts(namespace)).map(|(_, waiting)| waiting).sum()
        })
    }

    fn has_free_worker(&self) -> bool {
        self.busy.iter().sum::<usize>() + self.foreground < self.rules.workers
    }

    pub fn can_serve_a_sender(&self) -> bool {
        self.rules.background_workers > 0 || self.has_free_worker()
    }

    fn has_worker_for(&self, level: Priority) -> bool {
        let [high, medium, low] = self.busy;
        let Queue { background_workers, high_reserve, high_borrow, .. } = self.rules;
        // High work fills the borrowed workers first, so that the others are still shared by the weights.
        let has_background_worker = high.saturating_sub(high_borrow) + medium + low < background_workers;
        self.has_free_worker()
            && match level {
                Priority::High => high + medium + low < background_workers + high_borrow,
                _ => has_background_worker && medium + low + high_reserve < background_workers,
            }
    }

    /// Gives a new instance a worker at once, if one is free. No one is passed over, because
    /// whoever still waits cannot use that worker.
    pub fn admit(&mut self, id: Uuid, level: Priority, class: Class, now: Timestamp) -> bool {
        match class {
            Class::Foreground if self.has_free_worker() => self.foreground += 1,
            Class::Background | Class::Pinned if self.has_worker_for(level) => {
                self.stride.choose([level].into_iter());
                self.busy[level as usize] += 1;
            }
            _ => return false,
        }
        self.members.insert(id, Member { level, class, state: State::Running { since: now } });
        true
    }

    /// Puts a loaded instance in line. It appears in [`Self::take_granted`] when it has a worker.
    pub fn wait(&mut self, id: Uuid, namespace: Arc<str>, level: Priority, class: Class, line: Line, now: Timestamp) {
        self.members.insert(id, Member { level, class, state: State::Waiting(line) });
        self.lines[level as usize].loaded[line as usize].push(namespace, (id, now));
        self.dispatch(now);
    }

    /// Whether it holds a worker or waits for one.
    pub fn knows(&self, id: Uuid) -> bool {
        self.members.contains_key(&id)
    }

    pub fn has_worker(&self, id: Uuid) -> bool {
        self.members.get(&id).is_some_and(|member| matches!(member.state, State::Running { .. }))
    }

    pub fn running_since(&self, id: Uuid) -> Option<Timestamp> {
        if let State::Running { since } = self.members.get(&id)?.state { Some(since) } else { None }
    }

    /// The workers in use for the background, and for the foreground.
    pub fn busy(&self) -> (usize, usize) {
        (self.busy.iter().sum(), self.foreground)
    }

    /// As [`Self::busy`], by these instances.
    pub fn busy_with(&self, ids: impl Iterator<Item = Uuid>) -> (usize, usize) {
        let running = ids.filter(|id| self.has_worker(*id)).filter_map(|id| self.members.get(&id));
        running.fold((0, 0), |(background, foreground), member| match member.class {
            Class::Foreground => (background, foreground + 1),
            Class::Background | Class::Pinned => (background + 1, foreground),
        })
    }

    /// Frees an instance's worker, or its place in line.
    pub fn release(&mut self, id: Uuid, now: Timestamp) {
        self.remove(id, now);
        self.dispatch(now);
    }

    fn remove(&mut self, id: Uuid, now: Timestamp) {
        match self.members.remove(&id) {
            Some(Member { level, state: State::Waiting(line), .. }) => _ = self.lines[level as usize].remove(id, line),
            Some(Member { class: Class::Foreground, .. }) => {
                self.foreground -= 1;
                self.last_foreground = Some(now);
            }
            Some(Member { level, .. }) => {
                self.busy[level as usize] -= 1;
                self.last_ran[level as usize] = Some(now);
            }
            None => {}
        }
    }

    pub fn set_level(&mut self, id: Uuid, level: Priority, now: Timestamp) {
        let Some(member) = self.members.get_mut(&id).filter(|member| member.level != level) else { return };
        let (old, new) = (std::mem::replace(&mut member.level, level) as usize, level as usize);
        match member.state {
            State::Running { .. } if member.class == Class::Foreground => {}
            State::Running { .. } => (self.busy[old], self.busy[new]) = (self.busy[old] - 1, self.busy[new] + 1),
            State::Waiting(line) => {
                if let Some((namespace, since)) = self.lines[old].remove(id, line) {
                    self.lines[new].loaded[line as usize].insert(namespace, (id, since), |waiter| waiter.1 <= since);
                }
            }
        }
        self.dispatch(now);
    }

    /// Learns what waits in the store.
    pub fn polled(&mut self, queue_poll: &QueuePoll, now: Timestamp) {
        for (level, lines) in self.lines.iter_mut().enumerate() {
            lines.stored =
                std::array::from_fn(|line| queue_poll.backlog[level][line].saturating_sub(self.unsent[level][line]));
            lines.stored_resumed_since = queue_poll.resumed_since[level].map(Timestamp::from_micros);
            lines.stored_resuming.clone_from(&queue_poll.resuming[level]);
        }
        self.dispatch(now);
    }

    fn dispatch(&mut self, now: Timestamp) {
        loop {
            let ready = Priority::ALL.map(|level| self.lines[level as usize].len() > 0 && self.has_worker_for(level));
            let ready = Priority::ALL.into_iter().filter(|level| ready[*level as usize]);
            let Some(level) = self.stride.choose(ready) else { break };
            self.assign(level, now);
        }
        for lines in &mut self.lines {
            lines.busy_since = (lines.len() > 0).then(|| lines.busy_since.unwrap_or(now));
        }
    }

    /// Gives a free worker to the next instance of a level.
    fn assign(&mut self, level: Priority, now: Timestamp) {
        match self.lines[level as usize].pop() {
            Some(Pick::Stored(line)) => self.unsent[level as usize][line as usize] += 1,
            Some(Pick::Loaded(id)) => {
                self.members.entry(id).and_modify(|member| member.state = State::Running { since: now });
                self.granted.push(id);
            }
            None => return,
        }
        self.busy[level as usize] += 1;
    }

    /// The loaded instances that have got a worker since the last call.
    pub fn take_granted(&mut self) -> Vec<Uuid> {
        std::mem::take(&mut self.granted)
    }

    pub fn has_claims(&self) -> bool {
        self.unsent != [[0; 3]; 3]
    }

    pub fn has_high_claims(&self) -> bool {
        self.unsent[Priority::High as usize] != [0; 3]
    }

    /// The claims for one batch: all those of high work, and up to `most` from each lower line. Each must be answered
    /// with [`Self::claimed`].
    pub fn take_claims(&mut self, most: usize) -> Vec<Claim> {
        let mut claim = |priority: Priority, line: Line| {
            let unsent = &mut self.unsent[priority as usize][line as usize];
            let count = if priority == Priority::High { *unsent } else { most.min(*unsent) };
            *unsent -= count;
            Claim { priority, line, count }
        };
        let claims = Priority::ALL.into_iter().flat_map(|priority| Line::ALL.map(|line| claim(priority, line)));
        claims.filter(|claim| claim.count > 0).collect()
    }

    /// Gives the instances that a claim brought their workers, and frees the rest. A queue poll should follow.
    pub fn claimed(&mut self, claim: Claim, ids: impl IntoIterator<Item = Uuid>, now: Timestamp) {
        self.busy[claim.priority as usize] -= claim.count;
        for id in ids {
            self.busy[claim.priority as usize] += 1;
            let running = State::Running { since: now };
            self.members.insert(id, Member { level: claim.priority, class: Class::Background, state: running });
        }
    }

    fn is_eligible(&self, member: &Member, now: Timestamp) -> bool {
        let has_run_long =
            matches!(member.state, State::Running { since } if now.since(since) >= self.rules.preempt.after);
        member.class == Class::Background && has_run_long
    }

    /// The level, if any, that should have this instance's worker.
    pub fn wanted_by(&self, id: Uuid, now: Timestamp) -> Option<Priority> {
        let rules = &self.rules.preempt;
        let member = self.members.get(&id).filter(|member| rules.enabled && self.is_eligible(member, now))?;
        let above = (member.level as usize).min(rules.down_to as usize + 1);
        Priority::ALL[..above].iter().copied().find(|level| {
            let (level, waiting) = (*level as usize, self.lines[*level as usize].len());
            let has_been_quiet =
                self.busy[level] == 0 && self.last_ran[level].is_none_or(|at| now.since(at) >= rules.quiet);
            let is_lower =
                |other: &&Member| other.level as usize > member.level as usize && self.is_eligible(other, now);
            // Lower instances get a head start, and no more: they may be in long actions.
            let has_waited = self.lines[level].busy_since.is_some_and(|since| now.since(since) > rules.after);
            waiting >= rules.backlog
                && (rules.quiet.is_zero() || has_been_quiet)
                && (member.level == Priority::Low
                    || has_waited
                    || waiting > self.members.values().filter(is_lower).count())
        })
    }

    /// At a safe point: hands the instance's worker to higher work, if any wants it.
    /// That start is outside the weights, which share only the workers that come free by themselves.
    pub fn preempt(&mut self, id: Uuid, now: Timestamp) -> bool {
        let Some(level) = self.wanted_by(id, now) else { return false };
        self.remove(id, now);
        // A change of level can have left medium and low in the reserve.
        if self.has_worker_for(level) {
            self.assign(level, now);
        }
        self.dispatch(now);
        true
    }
}
