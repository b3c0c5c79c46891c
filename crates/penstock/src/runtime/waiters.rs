//! Callers who wait for an instance to end. This host's own commits tell them; what other hosts do, they read.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use penstock_store::Record;
use tokio::sync::{oneshot, watch};
use uuid::Uuid;

use super::Host;
use crate::core::backoff::Backoff;
use crate::core::ending::Ending;
use crate::error::Error;
use crate::id::InstanceId;

/// The gaps between a waiter's reads while other hosts write. They grow, so that long waits cost little.
const FIRST_GAP: Duration = Duration::from_millis(2);
const LONGEST_GAP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Waiters {
    endings: HashMap<Uuid, watch::Sender<Option<Ending>>>,
    /// Whether these have ended. They are put to the store together, so thousands of waiters cost few reads.
    questions: Vec<(Uuid, oneshot::Sender<()>)>,
}

struct Waiter<'a> {
    host: &'a Host,
    id: Uuid,
    ending: Option<watch::Receiver<Option<Ending>>>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let waiters = &mut self.host.state.lock().waiters.endings;
        self.ending = None;
        if waiters.get(&self.id).is_some_and(watch::Sender::is_closed) {
            waiters.remove(&self.id);
        }
    }
}

impl Host {
    pub(super) fn announce(&self, id: Uuid, ending: &Ending) {
        let state = &mut *self.state.lock();
        state.own.remove(&id);
        let waiters = state.waiters.endings.remove(&id);
        waiters.map(|waiters| waiters.send(Some(ending.clone())));
    }

    /// An instance as it is stored, or as it was if it has just been deleted on completion.
    pub async fn record(&self, id: Uuid) -> Result<Record, Error> {
        match self.store.instance(id).await? {
            Some(record) => Ok(record),
            None => self.store.outcome(id).await?.ok_or(Error::InstanceNotFound(InstanceId(id))),
        }
    }

    pub async fn ending(&self, id: Uuid) -> Result<Ending, Error> {
        // It listens before it reads, so that an ending between the two is not missed.
        let ending = self.state.lock().waiters.endings.entry(id).or_default().subscribe();
        let mut waiter = Waiter { host: self, id, ending: None };
        let ending = waiter.ending.insert(ending);
        let (mut elsewhere, mut has_left) = (self.elsewhere.subscribe(), self.has_left.subscribe());
        let mut gaps = Backoff::new(FIRST_GAP, 1.25, LONGEST_GAP);
        let mut may_have_ended = !self.state.lock().loaded.contains_key(&id);
        loop {
            if may_have_ended && let Some(ending) = Ending::recorded(self.record(id).await?) {
                return Ok(ending);
            }
            may_have_ended = tokio::select! {
                biased;
                _ = ending.changed() => return ending.borrow().clone().ok_or(Error::Closed),
                _ = has_left.wait_for(|has_left| *has_left) => return Err(Error::Closed),
                has_ended = async {
                    if !self.state.lock().has_peers {
                        _ = elsewhere.changed().await;
                    }
                    tokio::time::sleep(gaps.next_gap()).await;
                    elsewhere.mark_unchanged();
                    self.has_ended_elsewhere(id).await
                } => has_ended,
            };
        }
    }

    async fn has_ended_elsewhere(&self, id: Uuid) -> bool {
        let (question, answer) = oneshot::channel();
        {
            let state = &mut *self.state.lock();
            if state.loaded.contains_key(&id) {
                return false;
            }
            state.waiters.questions.push((id, question));
        }
        self.has_questions.notify_one();
        answer.await.is_ok()
    }

    /// Answers waiters' questions for as long as the host lives. In an outage they go on waiting.
    pub(super) async fn look_for_endings(&self) {
        loop {
            self.has_questions.notified().await;
            let questions = std::mem::take(&mut self.state.lock().waiters.questions);
            if questions.is_empty() {
                continue;
            }
            let ended = self.store.ended(questions.iter().map(|it| it.0).collect()).await;
            let ended: HashSet<Uuid> = ended.into_iter().flatten().collect();
            questions.into_iter().filter(|it| ended.contains(&it.0)).for_each(|it| _ = it.1.send(()));
            tokio::time::sleep(FIRST_GAP).await;
        }
    }
}
