//! A process's share of the work: its lease, its workers and the instances that it has loaded.
//!
//! Each loaded instance has a task, its [`driver`], which turns the machine and runs the actions. One more task,
//! the [`committer`], carries all changes to the store. They meet in the [`core`], under one lock that is never
//! held across a wait.

mod commands;
mod committer;
mod core;
mod dispatcher;
mod driver;
mod handle;
mod lanes;
mod limits;
mod metrics;
mod outbox;
mod schedules;
mod starts;
mod submissions;
mod waiters;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_store::{Batch, Level, Micros, Overview, Store, StoreError};
pub(crate) use starts::{Accepted, StartOptions, Target, level_of};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
pub(crate) use waiters::Ending;

pub use self::core::Counts;
use self::core::{Core, Phase};
pub use self::metrics::{Done, Histogram, Usage};
use crate::actions::Actions;
use crate::clock::Clock;
use crate::error::Error;
use crate::event::Router;
use crate::flows::Flows;
use crate::settings::Settings;

/// How long a shutdown waits for a store that does not answer.
const LAST_WAIT: Duration = Duration::from_secs(10);

/// Which instances a process runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostMode {
    /// Any whose needs it meets.
    Serve,
    /// Only those that it starts, and it keeps them while it lives.
    Own,
    /// None, so it needs no lease.
    Client,
}

pub(crate) struct Host {
    pub store: Arc<dyn Store>,
    pub settings: Settings,
    pub clock: Clock,
    pub mode: HostMode,
    pub name: String,
    pub flows: Flows,
    pub actions: Actions,
    router: Arc<Router>,
    lanes: lanes::Lanes,
    core: Mutex<Core>,
    /// Tells the committer that the outbox or the scheduler has something for it.
    work: Notify,
    /// Changes when another process may have written.
    elsewhere: watch::Sender<()>,
    /// Tells that a waiter wants the store asked about its instance.
    has_questions: Notify,
    /// Held by the one instance that runs here of those that are suspected of killing their hosts.
    trials: Arc<tokio::sync::Mutex<()>>,
    /// Tells that a host's clock may have been ahead: this one's has gone back, or another host has died.
    clock_was_ahead: Notify,
    /// When the store next has a job, as of the last batch.
    next_job: watch::Sender<Option<Micros>>,
    /// Becomes true when the committer has given up the lease.
    has_left: watch::Sender<bool>,
}

impl Host {
    pub async fn open(
        store: Arc<dyn Store>,
        mut settings: Settings,
        actions: Actions,
        mode: HostMode,
        clock: Clock,
    ) -> Result<Arc<Self>, Error> {
        if mode == HostMode::Own {
            // Settings meant for a server must not leave it without a worker.
            settings.queue.workers = settings.queue.workers.max(1);
            settings.queue.background_workers = settings.queue.background_workers.max(1);
        }
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let host = Arc::new(Self {
            flows: Flows::new(store.clone()),
            core: Mutex::new(Core::new(settings.queue.clone())),
            name: format!("{machine}:{}", std::process::id()),
            router: Arc::default(),
            lanes: lanes::Lanes::new(),
            work: Notify::new(),
            has_questions: Notify::new(),
            trials: Arc::default(),
            clock_was_ahead: Notify::new(),
            elsewhere: watch::Sender::new(()),
            next_job: watch::Sender::new(None),
            has_left: watch::Sender::new(false),
            store,
            settings,
            clock,
            mode,
            actions,
        });
        if mode != HostMode::Client {
            host.configure_limits().await?;
        }
        committer::start(&host).await?;
        Ok(host)
    }

    /// Changes the core, and then wakes whoever the change concerns.
    fn update<T>(&self, change: impl FnOnce(&mut Core) -> T) -> T {
        let mut core = self.core.lock();
        let result = change(&mut core);
        core.wake_granted();
        let has_work = core.has_work();
        drop(core);
        if has_work {
            self.work.notify_one();
        }
        result
    }

    /// For a change that needs no lease, is rare, and is safe to repeat. It goes beside the committer's batches.
    async fn commit_aside(&self, batch: Batch) -> Result<(), StoreError> {
        let (now, weights) = (self.clock.now().as_micros(), self.settings.queue.weights);
        let receipt =
            self.store.commit(Batch { now, weights, router: Some(self.router.clone()), ..batch }.into()).await?;
        self.next_job.send_replace(receipt.next_job);
        self.look_again();
        Ok(())
    }

    /// After a change to the store that its committer did not make.
    pub fn look_again(&self) {
        self.update(|core| core.outbox.wants_maintenance |= self.mode != HostMode::Client);
    }

    /// A lease that is being renewed shows that the store can be written.
    pub fn readiness(&self) -> Result<(), Error> {
        let core = self.core.lock();
        match (core.phase, &core.outage) {
            // Anyone may ask, so the cause is left to the log.
            (Phase::Open, Some(_)) => Err(Error::Store("this host cannot write to the store".into())),
            (Phase::Open, None) if core.has_lease() => Ok(()),
            (Phase::Open, None) => Err(Error::Store("this host cannot renew its lease in the store".into())),
            _ => Err(Error::Closed),
        }
    }

    pub async fn overview(&self) -> Result<Overview, Error> {
        let mut overview = self.store.overview().await?;
        self.add_unstored(&mut overview.levels);
        Ok(overview)
    }

    /// Adds what the store does not know of: quick runs, and loaded instances that wait for a worker.
    pub fn add_unstored(&self, levels: &mut [Level; 3]) {
        let core = self.core.lock();
        for (level, waiting) in levels.iter_mut().zip(core.scheduler.waiting_in_memory()) {
            level.queued += waiting as u64;
        }
        let quick = core.loaded.iter().take_while(|_| core.quick > 0).filter(|(_, loaded)| loaded.is_quick);
        for (_, loaded) in quick.filter(|(id, _)| core.scheduler.has_worker(**id)) {
            levels[loaded.priority as usize].running += 1;
        }
    }

    pub fn counts(&self) -> Counts {
        self.core.lock().counts
    }

    pub async fn drain(&self) {
        for (phase, limit) in [(Phase::Draining, self.settings.shutdown_grace), (Phase::Evicting, LAST_WAIT)] {
            let mut is_empty = self.update(|core| core.enter(phase, self.clock.now()));
            _ = timeout(limit, is_empty.wait_for(|is_empty| *is_empty)).await;
        }
        self.close();
        _ = self.has_left.subscribe().wait_for(|has_left| *has_left).await;
    }

    /// Drops what is still loaded, as a crash would. Changes that were already handed in are committed.
    pub fn close(&self) {
        self.update(|core| core.enter(Phase::Closed, self.clock.now()));
    }
}
