//! The async shell of a host: its tasks, and the state that they share.
//!
//! Each loaded instance has a task, its [`driver`], which does what the instance's core asks for. One more task, the
//! [`committer`], carries all changes to the store. They meet in the [`state`], under one lock that is never held
//! across a wait.

mod amendments;
pub(crate) mod catalog;
mod code_flows;
mod commands;
mod committer;
mod dispatcher;
mod driver;
mod flows;
mod handle;
mod limits;
mod listing;
mod long_work;
mod mending;
mod migration;
mod operations;
mod reruns;
mod router;
mod runners;
mod schedules;
mod starts;
mod state;
mod submissions;
mod waiters;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_flow::Functions;
use penstock_flow::{Diagnostic, Timestamp};
use penstock_store::{Level, Listing, Micros, Overview, Store};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use uuid::Uuid;

use self::catalog::{Catalog, Chosen};
pub(crate) use self::migration::MigrationRequest;
use self::router::Router;
pub(crate) use self::runners::RunnerResult;
pub(crate) use self::starts::{Accepted, StartOptions, Target};
use self::state::{HostState, Phase};
use crate::actions::Actions;
use crate::actor;
use crate::clock::Clock;
use crate::core::metrics::{Counts, Metrics, Usage};
use crate::error::Error;
use crate::settings::Settings;
use crate::telemetry::Telemetry;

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
    pub flows: Catalog,
    pub actions: Actions,
    pub telemetry: Telemetry,
    router: Arc<Router>,
    long_work: long_work::LongWork,
    state: Mutex<HostState>,
    /// Tells the committer that the batcher or the scheduler has something for it.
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
    /// As `next_job`, but only for the pending triggers of high work.
    next_high_job: watch::Sender<Option<Micros>>,
    /// Whether the store had any runner at the last poll.
    has_runners: watch::Sender<bool>,
    /// False until the flows of a served directory are deployed, since their old schedules must not fire meanwhile.
    pub may_do_jobs: watch::Sender<bool>,
    /// Becomes true when the committer has given up the lease.
    has_left: watch::Sender<bool>,
}

impl Host {
    pub async fn open(
        store: Arc<dyn Store>,
        mut settings: Settings,
        actions: Actions,
        telemetry: Telemetry,
        mode: HostMode,
        clock: Clock,
        may_do_jobs: bool,
    ) -> Result<Arc<Self>, Error> {
        if mode == HostMode::Own {
            // Settings meant for a server must not leave it without a worker.
            settings.queue.workers = settings.queue.workers.max(1);
            settings.queue.background_workers = settings.queue.background_workers.max(1);
        }
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let host = Arc::new(Self {
            flows: Catalog::new(store.clone(), clock),
            state: Mutex::new(HostState::new(&settings)),
            name: format!("{machine}:{}", std::process::id()),
            router: Arc::default(),
            long_work: long_work::LongWork::new(),
            work: Notify::new(),
            has_questions: Notify::new(),
            trials: Arc::default(),
            clock_was_ahead: Notify::new(),
            elsewhere: watch::Sender::new(()),
            next_job: watch::Sender::new(None),
            next_high_job: watch::Sender::new(None),
            has_runners: watch::Sender::new(false),
            may_do_jobs: watch::Sender::new(may_do_jobs),
            has_left: watch::Sender::new(false),
            store,
            settings,
            clock,
            mode,
            actions,
            telemetry,
        });
        // The limits of the settings go in the first batch, so that no permit is granted by an older rule.
        let configured = async { if mode == HostMode::Client { Ok(()) } else { host.configure_limits().await } };
        let started = async { Ok(committer::start(&host).await?) };
        tokio::try_join!(biased; configured, started).inspect_err(|_| host.close())?;
        Ok(host)
    }

    /// Changes the state, and then wakes whoever the change concerns.
    fn update<T>(&self, change: impl FnOnce(&mut HostState) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        state.wake_granted();
        let has_work = state.has_work();
        drop(state);
        if has_work {
            self.work.notify_one();
        }
        result
    }

    /// After a change to the store that its committer did not make.
    pub fn look_again(&self) {
        self.update(|state| state.batcher.wants_maintenance |= self.mode != HostMode::Client);
    }

    /// Compiles a flow and stores it. Also tells whether that changed anything, and gives the advice on its file.
    pub async fn define(
        &self,
        source: &str,
        listing: Listing,
        directory: Option<&str>,
    ) -> Result<(Chosen, bool, Vec<Diagnostic>), Error> {
        let (text, names) =
            (source.to_owned(), Vec::from_iter(self.actions.function_names().into_iter().map(str::to_owned)));
        let load =
            move || penstock_flow::load(&text, Functions::Only(&Vec::from_iter(names.iter().map(String::as_str))));
        let flow = actor::confine(self.flows.compile(load, self.settings.max.bounds).await?)?;
        self.settings.check_grants(&flow)?;
        if self.mode != HostMode::Client {
            self.actions.check(&flow)?;
        }
        if let Some(directory) = directory {
            self.restore_withdrawn(&catalog::name_of(&flow), directory).await?;
        }
        self.check_limits(&flow, Some(listing)).await?;
        let advice = flow.advice.clone();
        let (chosen, has_changed) = self.flows.deploy(flow, source, listing, directory, self.clock.now()).await?;
        if chosen.flow.schedule.is_some() {
            self.look_again();
        }
        Ok((chosen, has_changed, advice))
    }

    pub fn check_open(&self) -> Result<(), Error> {
        if self.state.lock().phase == Phase::Open { Ok(()) } else { Err(Error::Closed) }
    }

    /// A lease that is being renewed shows that the store can be written.
    pub fn readiness(&self) -> Result<(), Error> {
        let state = self.state.lock();
        match (state.phase, &state.outage) {
            // Anyone may ask, so the cause is left to the log.
            (Phase::Open, Some(_)) => Err(Error::Store("this host cannot write to the store".into())),
            (Phase::Open, None) if state.has_lease() => Ok(()),
            (Phase::Open, None) => Err(Error::Store("this host cannot renew its lease in the store".into())),
            _ => Err(Error::Closed),
        }
    }

    pub async fn overview(&self) -> Result<Overview, Error> {
        let mut overview = self.store.overview(actor::namespaces()).await?;
        self.add_unstored(&mut overview.levels);
        Ok(overview)
    }

    /// Adds what the store does not know of: quick runs, and loaded instances that wait for a worker.
    pub fn add_unstored(&self, levels: &mut [Level; 3]) {
        let state = self.state.lock();
        for (level, waiting) in levels.iter_mut().zip(state.scheduler.waiting_in_memory(actor::sees)) {
            level.queued += waiting as u64;
        }
        let quick = state.loaded.iter().take_while(|_| state.quick > 0).filter(|(_, loaded)| loaded.is_quick);
        for (_, loaded) in
            quick.filter(|(id, loaded)| state.scheduler.has_worker(**id) && actor::sees(&loaded.namespace))
        {
            levels[loaded.priority as usize].running += 1;
        }
    }

    /// A confined actor is told only of its own instances.
    pub fn usage(&self) -> Usage {
        let own_done = actor::namespaces().map(|_| self.telemetry.flow_metrics().done());
        let (state, rules) = (self.state.lock(), &self.settings.queue);
        let own = || state.loaded.iter().filter(|(_, loaded)| actor::sees(&loaded.namespace)).map(|(id, _)| *id);
        let (metrics, counts, (background_busy, foreground), loaded) = match own_done {
            None => (state.metrics, state.counts, state.scheduler.busy(), state.loaded.len()),
            Some(done) => (
                Metrics { done, ..Metrics::default() },
                Counts::default(),
                state.scheduler.busy_with(own()),
                own().count(),
            ),
        };
        let (workers, background_workers) = (rules.workers, rules.background_workers);
        Usage {
            metrics,
            counts,
            workers,
            background_workers,
            busy: background_busy + foreground,
            background_busy,
            loaded,
        }
    }

    /// Fails for an instance outside the actor's namespaces just as for one that does not exist.
    pub async fn check_visible(&self, id: Uuid) -> Result<(), Error> {
        let Some(own) = actor::namespaces() else { return Ok(()) };
        let quick = self.state.lock().loaded.get(&id).filter(|it| it.is_quick).map(|it| it.namespace.to_string());
        let flow = if let Some(namespace) = quick { namespace } else { self.record(id).await?.flow };
        own.contains(&flow).then_some(()).ok_or(Error::InstanceNotFound(crate::id::InstanceId(id)))
    }

    pub fn running_since(&self, id: Uuid) -> Option<Timestamp> {
        self.state.lock().scheduler.running_since(id)
    }

    pub fn counts(&self) -> Counts {
        self.state.lock().counts
    }

    pub async fn drain(&self) {
        let empties = async |phase, limit| {
            let mut is_empty = self.update(|state| state.enter(phase, self.clock.now()));
            timeout(limit, is_empty.wait_for(|is_empty| *is_empty)).await.is_ok()
        };
        if !empties(Phase::Draining, self.settings.shutdown_grace).await {
            let instances = self.state.lock().loaded.len();
            tracing::warn!(
                instances,
                "`shutdown_grace` is over: the actions in flight are stopped, and will run again"
            );
        }
        empties(Phase::Evicting, LAST_WAIT).await;
        self.close();
        _ = self.has_left.subscribe().wait_for(|has_left| *has_left).await;
    }

    /// Drops what is still loaded, as a crash would. Changes that were already handed in are committed.
    pub fn close(&self) {
        self.update(|state| state.enter(Phase::Closed, self.clock.now()));
    }
}
