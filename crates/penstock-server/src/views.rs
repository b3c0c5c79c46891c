//! The samples and the advice that a server keeps, apart for each set of namespaces that callers are confined to.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use penstock::Engine;
use penstock::internal::{self, Adviser, Monitor, Namespaces};
use quick_cache::sync::Cache;

/// Each samples the store every two seconds, so only those in use lately are kept.
const MAX_TEAMS: usize = 64;

pub(crate) struct View {
    engine: Engine,
    monitor: OnceLock<Monitor>,
    pub adviser: Adviser,
}

impl View {
    fn new(engine: &Engine) -> Arc<Self> {
        Arc::new(Self { engine: engine.clone(), monitor: OnceLock::new(), adviser: Adviser::default() })
    }

    /// It begins to sample when it is first asked for.
    pub fn monitor(&self) -> &Monitor {
        self.monitor.get_or_init(|| Monitor::start(&self.engine))
    }
}

pub(crate) struct Views {
    whole: Arc<View>,
    of_teams: Cache<Namespaces, Arc<View>>,
}

impl Views {
    pub fn new(engine: &Engine) -> Self {
        Self { whole: View::new(engine), of_teams: Cache::new(MAX_TEAMS) }
    }

    /// That of the request's actor.
    pub fn current(&self) -> Arc<View> {
        let Some(namespaces) = internal::namespaces() else { return self.whole.clone() };
        let Ok(view) =
            self.of_teams.get_or_insert_with(&namespaces, || Ok::<_, Infallible>(View::new(&self.whole.engine)));
        view
    }
}
