//! What an engine is told before it opens.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use penstock_flow::{Environment, Need};
use penstock_store::Store;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::actions::{Actions, Context, Function, erase};
use crate::api::engine::Engine;
use crate::clock::Clock;
use crate::environments::Environments;
use crate::error::{BoxError, Error};
use crate::runtime::catalog::need_name;
use crate::runtime::{Host, HostMode};
use crate::secrets::{self, Secret};
use crate::settings::Settings;
use crate::store::Location;
use crate::telemetry::{Exporter, Telemetry};

/// The names that `call` gives a meaning of its own, now or in the DSL.
const BUILT_IN: [&str; 8] = ["http", "openapi", "grpc", "asyncapi", "a2a", "mcp", "sql", "persist"];

/// Sets up an [`Engine`].
#[must_use]
pub struct Builder {
    store: Location,
    functions: HashMap<String, Function>,
    permissions: BTreeSet<Need>,
    settings: BTreeMap<String, String>,
    secrets: Vec<Secret>,
    exporter: Option<Arc<dyn Exporter>>,
    mode: HostMode,
    clock: Clock,
    awaits_directory: bool,
}

impl Engine {
    /// Begins to set up an engine on the SQLite file at this path, or on PostgreSQL at a `postgres://` URL.
    pub fn builder(store: impl Into<PathBuf>) -> Builder {
        Builder::new(store.into())
    }
}

impl Builder {
    fn new(store: PathBuf) -> Self {
        let (functions, permissions, settings, secrets) = Default::default();
        Self {
            store: Location::Named(store),
            functions,
            permissions,
            settings,
            secrets,
            exporter: None,
            mode: HostMode::Serve,
            clock: Clock::System,
            awaits_directory: false,
        }
    }

    /// Lets flows use `call: NAME`. The function gets the task's `with`, and its result is the task's output.
    ///
    /// An error or a panic faults the task; return a [`Fault`](crate::Fault) to choose its type and status.
    /// The future is dropped if the task times out or its branch is cancelled. After a crash a call that was in
    /// flight is made again, with the same [`Context::idempotency_key`].
    pub fn function<I, O, F, Fut>(mut self, name: &str, function: F) -> Self
    where
        I: DeserializeOwned,
        O: Serialize,
        F: Fn(I, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, BoxError>> + Send + 'static,
    {
        self.functions.insert(name.to_owned(), erase(name, function));
        self
    }

    /// Lets flows use `run.shell`. Whoever may deploy a flow can then run any command as this process's user.
    pub fn allow_shell(mut self) -> Self {
        self.permissions.insert(Need::Shell);
        self
    }

    /// Lets flows use `run.script`, with the `python3` and `node` on this process's path. That is as much trust as
    /// [`Self::allow_shell`].
    pub fn allow_script(mut self) -> Self {
        self.permissions.insert(Need::Script);
        self
    }

    /// Lets flows use `call: sql` on the store's own database, where they can reach all but the engine's tables.
    pub fn allow_sql(mut self) -> Self {
        self.permissions.insert(Need::Sql);
        self
    }

    /// Gives a setting its value, as in `set("queue.workers", 64)`. [`Self::open`] checks it.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.insert(Settings::normal_name(name), value.to_string());
        self
    }

    /// Gives a secret to the flows that declare it in `use.secrets`. Text that is a JSON object is read as one.
    /// It replaces a secret of the same name in `secrets_dir`.
    pub fn secret(mut self, name: &str, text: impl Into<String>) -> Self {
        self.secrets.push(Secret { namespace: None, name: name.to_owned(), text: text.into() });
        self
    }

    /// As [`Self::secret`], for the flows of one namespace. For them it replaces the host's secret of the same name.
    pub fn namespace_secret(mut self, namespace: &str, name: &str, text: impl Into<String>) -> Self {
        let namespace = Some(namespace.trim().to_ascii_lowercase());
        self.secrets.push(Secret { namespace, name: name.to_owned(), text: text.into() });
        self
    }

    /// Chooses which instances it runs. By default that is any whose needs it meets.
    pub fn mode(mut self, mode: HostMode) -> Self {
        self.mode = mode;
        self
    }

    /// Gives the spans of traced instances to an exporter.
    pub fn exporter(mut self, exporter: Arc<dyn Exporter>) -> Self {
        self.exporter = Some(exporter);
        self
    }

    /// The engine fires no schedule until [`Flows::finish_directory`](crate::Flows::finish_directory) is called.
    pub fn awaiting_directory(mut self) -> Self {
        self.awaits_directory = true;
        self
    }

    /// For tests, which run on a virtual clock.
    #[doc(hidden)]
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// For tests, which put a faulty store in place of the one that the builder names.
    #[doc(hidden)]
    pub fn store(mut self, store: Arc<dyn Store>) -> Self {
        self.store = Location::Open(store);
        self
    }

    /// Opens the store, or makes it, and begins to run the instances that are queued there.
    pub async fn open(mut self) -> Result<Engine, Error> {
        if self.mode == HostMode::Own {
            // A passing command must not purge by defaults that the store's server may not share.
            for name in ["retain", "retain_faulted", "retain_events", "retain_audit"] {
                self.settings.entry(format!("persistence.{name}")).or_insert_with(|| "forever".to_owned());
            }
        }
        let settings = Settings::resolve(&self.settings)?;
        if let Some(name) = BUILT_IN.iter().find(|name| self.functions.contains_key(**name)) {
            return Err(Error::InvalidRequest(format!("`{name}` is a built-in call; give the function another name")));
        }
        let in_files = match settings.secrets_dir.as_deref().map(secrets::read) {
            // A command that runs no flow need not be allowed to read them.
            Some(Err(_)) if self.mode == HostMode::Client => None,
            read => read.transpose()?,
        };
        let owners = self.secrets.iter().filter_map(|secret| secret.namespace.as_ref());
        penstock_store::Namespaces::new(owners).map_err(Error::InvalidRequest)?;
        let finish: fn(Environment) -> Environment = match self.mode {
            HostMode::Client => Environment::of_client,
            _ if in_files.is_some() => Environment::replaceable,
            _ => std::convert::identity,
        };
        let all = in_files.iter().flatten().chain(&self.secrets).cloned().collect();
        let environments = Environments::new(&settings, all, finish);
        if self.mode == HostMode::Serve {
            for (name, hook) in &settings.hooks {
                hook.check_secret(name, &environments.of_settings(hook.namespace.as_ref()))?;
            }
            for (name, granted) in &settings.namespaces {
                let lacking = granted.allow.difference(&self.permissions).map(|need| ("allow", need_name(need)));
                let unset = granted.secrets.iter().filter(|key| environments.of_settings(None).secret(key).is_none());
                for (setting, what) in lacking.chain(unset.map(|key| ("secrets", key.clone()))) {
                    tracing::warn!("`namespaces.{name}.{setting}` grants `{what}`, which this host does not have");
                }
            }
            let client_secret = settings.oidc.as_ref().and_then(|oidc| oidc.client_secret.as_deref());
            if client_secret.is_some_and(|name| environments.of_settings(None).secret(name).is_none()) {
                let problem =
                    "it must name a secret that this host has, from PENSTOCK_SECRET_* or `secrets_dir`".into();
                return Err(Error::Setting { name: "oidc.client_secret".to_owned(), problem });
            }
        }
        let actions = Actions::new(self.functions, self.permissions, &settings, environments);
        if let Some((directory, in_files)) = settings.secrets_dir.clone().zip(in_files)
            && self.mode != HostMode::Client
        {
            tokio::spawn(secrets::follow(directory, in_files, self.secrets, Arc::downgrade(&actions.environments)));
        }
        let store = self.store.open(&settings).await?;
        let telemetry = Telemetry::new(self.exporter);
        Ok(Engine::new(
            Host::open(store, settings, actions, telemetry, self.mode, self.clock, !self.awaits_directory).await?,
        ))
    }
}
