//! Runners' requests: those that go with the next batch, and those that are held because the store had nothing to say.
//!
//! A held request goes to the store again whenever there may be something for it. So an attempt is chosen at the moment that
//! it is handed out, and none waits in a host's memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use penstock_store::{Checkpoint, Exchange, Exchanged, RunnerWork};
use tokio::time::Instant;

use super::batcher::PIECE_BYTES;
use super::replies::Reply;

const REMEMBERED_LEAVERS: usize = 64;
const SMALL_REQUEST: usize = 64 << 10;

/// Who waits for the answer to a request.
pub(crate) struct Caller {
    pub reply: Reply<Exchanged>,
    /// From then on it is answered even if there is nothing to say.
    pub holds_until: Instant,
}

type Request = (Exchange, Caller);

fn answer_with_nothing((_, caller): Request) {
    caller.reply.send(Ok(Exchanged::default()));
}

#[derive(Default)]
pub(crate) struct Exchanges {
    due: Vec<(Arc<str>, Request)>,
    /// By the runner's key.
    held: BTreeMap<Arc<str>, Request>,
    /// The keys of the last runners to leave, each with its last `sequence`. The store has forgotten them.
    left: VecDeque<(Arc<str>, i64)>,
    is_closed: bool,
}

impl Exchanges {
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// A runner's new request ends the wait of its earlier one.
    pub fn add(&mut self, exchange: Exchange, caller: Caller) {
        let key = exchange.key();
        // A first request is from a new process that has the same id.
        self.left.retain(|(other, _)| exchange.sequence > 1 || *other != key);
        if self.left.iter().any(|(other, last)| *other == key && exchange.sequence < *last) {
            caller.reply.send(Ok(Exchanged { is_overtaken: true, ..Exchanged::default() }));
            return;
        } else if exchange.is_leaving {
            self.left.truncate(REMEMBERED_LEAVERS - 1);
            self.left.push_front((key.clone(), exchange.sequence));
        }
        self.wake(|held, _| *held == key);
        let is_outdated = |(other, (old, _)): &mut (Arc<str>, Request)| {
            *other == key && old.is_repeat && old.sequence <= exchange.sequence
        };
        self.due.extract_if(.., is_outdated).for_each(|(_, request)| answer_with_nothing(request));
        self.due.push((key, (exchange, caller)));
    }

    fn release(&mut self, mut is_meant: impl FnMut(&Arc<str>, &Request) -> bool) -> Vec<(Arc<str>, Request)> {
        let keys = Vec::from_iter(self.held.iter().filter(|(key, held)| is_meant(key, held)).map(|it| it.0.clone()));
        keys.iter().filter_map(|key| self.held.remove_entry(key)).collect()
    }

    fn wake(&mut self, mut is_meant: impl FnMut(&Arc<str>, &Exchange) -> bool) {
        let woken = self.release(|key, (exchange, _)| is_meant(key, exchange));
        self.due.extend(woken);
    }

    pub fn wake_all(&mut self) {
        self.wake(|_, _| true);
    }

    /// For the requests that were not in the batch that left this work.
    pub fn wake_for(&mut self, work: &RunnerWork) {
        self.wake(|key, held| work.news_for.contains(key) || held.free > 0 && work.pools.contains(&held.pool));
    }

    /// Those for a batch that has these checkpoints. Enough of the held ones go along to take its new attempts.
    pub fn take(&mut self, checkpoints: &[Checkpoint]) -> (Vec<Exchange>, Vec<Caller>) {
        let mut added = BTreeMap::<_, usize>::new();
        for attempt in checkpoints.iter().filter_map(|it| it.state.as_ref()).flat_map(|state| &state.new_attempts) {
            *added.entry((&*attempt.pool, &*attempt.function)).or_default() += 1;
        }
        for ((pool, function), count) in added {
            let takers = self
                .held
                .iter()
                .filter(|(_, (it, _))| it.free > 0 && *it.pool == *pool && it.functions.contains(function));
            let mut takers = Vec::from_iter(takers.map(|(key, (held, _))| (std::cmp::Reverse(held.free), key.clone())));
            takers.sort_unstable();
            self.due.extend(takers.iter().take(count).filter_map(|(_, key)| self.held.remove_entry(key)));
        }
        self.due.retain(|(_, (exchange, caller))| !(exchange.is_repeat && caller.reply.is_closed()));
        // Once the batch has a piece of results, only small requests go with it.
        let (mut keys, mut bytes) = (BTreeSet::new(), 0);
        let goes = |(key, (exchange, _)): &mut (Arc<str>, Request)| {
            let size = if exchange.is_repeat { 0 } else { exchange.size() };
            let goes = keys.insert(key.clone()) && (bytes < PIECE_BYTES || size < SMALL_REQUEST);
            bytes += if goes { size } else { 0 };
            goes
        };
        self.due.extract_if(.., goes).map(|(_, request)| request).unzip()
    }

    /// Answers a request that the store has dealt with, or holds it.
    pub fn finish(&mut self, exchange: Exchange, caller: Caller, answer: Exchanged, now: Instant) {
        let key = exchange.key();
        if answer.is_overtaken && exchange.is_repeat {
            return answer_with_nothing((exchange, caller));
        }
        let may_hold = now < caller.holds_until && !self.is_closed && self.due.iter().all(|(other, _)| *other != key);
        if may_hold && answer == Exchanged::default() {
            self.held
                .insert(key, (Exchange { is_repeat: true, ..exchange }, caller))
                .into_iter()
                .for_each(answer_with_nothing);
        } else {
            caller.reply.send(Ok(answer));
        }
    }

    pub fn answer_overdue(&mut self, now: Instant) {
        let is_closed = self.is_closed;
        for (_, request) in self.release(|_, (_, caller)| is_closed || caller.holds_until <= now) {
            answer_with_nothing(request);
        }
    }

    /// No request is held from now on.
    pub fn close(&mut self, now: Instant) {
        self.is_closed = true;
        self.answer_overdue(now);
    }

    pub fn take_due_replies(&mut self) -> impl Iterator<Item = Reply<Exchanged>> {
        self.due.drain(..).map(|(_, (_, caller))| caller.reply)
    }
}
