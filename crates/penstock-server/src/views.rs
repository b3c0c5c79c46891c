//! The samples and the advice that a server keeps, apart for each set of namespaces that callers are confined to.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use penstock::Engine;
use penstock::actor::Namespaces;
use penstock::advice::Adviser;
use penstock::insight::Monitor;
use quick_cache::sync::Cache;
use tokio::sync::Notify;

/// Each samples the store every two seconds, so their number is bounded, and one that is not asked for is dropped.
const MAX_TEAMS: usize = 64;
const LONGEST_UNUSED: Duration = Duration::from_secs(3600);
/// How long a request waits for the first sample of a view that it has made.
const FIRST_SAMPLE: Duration = Duration::from_secs(1);

pub(crate) struct View {
    engine: Engine,
    monitor: OnceLock<Monitor>,
    pub adviser: Adviser,
    used: Arc<Notify>,
}

impl View {
    fn new(engine: &Engine) -> Arc<Self> {
        Arc::new(Self {
            engine: engine.clone(),
            monitor: OnceLock::new(),
            adviser: Adviser::default(),
            used: Arc::default(),
        })
    }

    pub fn begin_sampling(&self) -> &Monitor {
        self.monitor.get_or_init(|| Monitor::start(&self.engine))
    }

    pub async fn monitor(&self) -> &Monitor {
        let (is_new, monitor) = (self.monitor.get().is_none(), self.begin_sampling());
        if is_new {
            _ = tokio::time::timeout(FIRST_SAMPLE, monitor.first_sample()).await;
        }
        monitor
    }
}

pub(crate) struct Views {
    whole: Arc<View>,
    of_teams: Arc<Cache<Namespaces, Arc<View>>>,
}

impl Views {
    pub fn new(engine: &Engine) -> Self {
        Self { whole: View::new(engine), of_teams: Arc::new(Cache::new(MAX_TEAMS)) }
    }

    /// That of the request's actor.
    pub fn current(&self) -> Arc<View> {
        let Some(namespaces) = penstock::actor::namespaces() else { return self.whole.clone() };
        let Ok(view) = self.of_teams.get_or_insert_with(&namespaces, || Ok::<_, Infallible>(self.of_team(&namespaces)));
        view.used.notify_one();
        view
    }

    fn of_team(&self, namespaces: &Namespaces) -> Arc<View> {
        let view = View::new(&self.whole.engine);
        let (used, own, all, key) =
            (view.used.clone(), Arc::downgrade(&view), Arc::downgrade(&self.of_teams), namespaces.clone());
        tokio::spawn(async move {
            while tokio::time::timeout(LONGEST_UNUSED, used.notified()).await.is_ok() {}
            own.upgrade().and(all.upgrade()).map(|all| all.remove(&key));
        });
        view
    }
}
