//! Keeps long work off the async threads, and lets only a few long evaluations run at once.
//!
//! Each may take a state and much memory. High instances have lines of their own, so they wait for no others.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use penstock_flow::expr::bounds::Bounds;
use penstock_flow::expr::pace::{self, Lane};
use penstock_store::{Priority, Stop};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Notify, Semaphore};
use uuid::Uuid;

use super::Host;
use super::state::Phase;

/// How often one that waits looks whether it is still wanted.
const LOOK_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct LongWork {
    /// By whether they are for high instances, and then by whether they are for long evaluations.
    gates: [[Gate; 2]; 2],
    /// A place for each async thread.
    busy: Semaphore,
}

#[derive(Default)]
struct Gate {
    /// Those who run, and then those who wait.
    line: Mutex<VecDeque<Uuid>>,
    moved: Condvar,
}

struct Place<'a>(&'a Gate, Uuid);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.line.lock().retain(|id| *id != self.1);
        self.0.moved.notify_all();
    }
}

impl LongWork {
    pub fn new() -> Self {
        Self { gates: Default::default(), busy: Semaphore::new(Handle::current().metrics().num_workers()) }
    }

    /// Between the turns of a busy loop. Most such loops wait here, and not in the runtime's queues ahead of other work.
    pub async fn give_way(&self, priority: Priority) {
        let _place = if priority == Priority::High { None } else { Some(self.busy.acquire().await) };
        tokio::task::yield_now().await;
    }
}

fn has_other_threads() -> bool {
    Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// The lane of actions and requests.
struct Aside;

impl Lane for Aside {
    fn aside(&self, work: &mut dyn FnMut()) {
        if has_other_threads() { tokio::task::block_in_place(work) } else { work() }
    }
}

/// The lane of one loaded instance.
pub(super) struct InstanceLane {
    pub host: Arc<Host>,
    pub id: Uuid,
    pub waker: Arc<Notify>,
    /// Its caller waits for its first checkpoint. So a turn that would take long is abandoned, to store the start first.
    pub is_unwritten: AtomicBool,
}

impl InstanceLane {
    /// `None` if it must leave at once.
    fn priority(&self) -> Option<Priority> {
        let state = self.host.state.lock();
        let loaded = state.loaded.get(&self.id).filter(|loaded| Arc::ptr_eq(&loaded.waker, &self.waker))?;
        (state.phase < Phase::Evicting && loaded.stop != Some(Stop::Abort)).then_some(loaded.priority)
    }
}

impl Lane for InstanceLane {
    fn aside(&self, work: &mut dyn FnMut()) {
        Aside.aside(work);
    }

    fn in_turn(&self, is_long: bool, work: &mut dyn FnMut()) {
        if !has_other_threads() {
            return work();
        }
        let is_high = self.priority() == Some(Priority::High);
        let gate = &self.host.long_work.gates[usize::from(is_high)][usize::from(is_long)];
        let may_run =
            |line: &VecDeque<Uuid>| line.iter().take(self.host.settings.max.long_expressions).any(|id| *id == self.id);
        gate.line.lock().push_back(self.id);
        let _place = Place(gate, self.id);
        if self.is_unwritten.load(Ordering::Relaxed) && (is_long || !may_run(&gate.line.lock())) {
            pace::abandon();
        }
        tokio::task::block_in_place(|| {
            loop {
                let mut line = gate.line.lock();
                if may_run(&line) {
                    drop(line);
                    return work();
                }
                gate.moved.wait_for(&mut line, LOOK_PERIOD);
                drop(line);
                if self.is_unwanted() {
                    pace::abandon();
                }
            }
        });
    }

    fn is_unwanted(&self) -> bool {
        self.priority().is_none()
    }
}

/// A future whose every poll has a host's limits, and a lane.
pub struct Paced<F> {
    bounds: Bounds,
    lane: Arc<dyn Lane>,
    work: Pin<Box<F>>,
}

impl<F: Future> Future for Paced<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<F::Output> {
        let Self { bounds, lane, work } = &mut *self;
        bounds.during(|| pace::stretch(lane.clone(), || work.as_mut().poll(task)))
    }
}

impl Host {
    pub fn paced<F: Future>(&self, work: F) -> Paced<F> {
        Paced { bounds: self.settings.max.bounds, lane: Arc::new(Aside), work: Box::pin(work) }
    }
}

impl InstanceLane {
    pub fn paced<F: Future>(self: Arc<Self>, work: F) -> Paced<F> {
        Paced { bounds: self.host.settings.max.bounds, lane: self, work: Box::pin(work) }
    }
}
