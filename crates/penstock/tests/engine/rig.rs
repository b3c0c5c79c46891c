//! An engine on a virtual clock, with a function `work` that takes a given time and keeps a log.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use penstock::Clock;
use penstock::{Builder, Command, Context, Engine, Handle, Instance, InstanceId, Priority, Start};
use penstock_testing::{Database, Postgres};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

/// Runs `steps` actions of `ms` each. With `nap`, it first waits that many milliseconds.
const JOB: &str = r#"
- nap: { if: .nap, wait: '${ { milliseconds: .nap } }' }
- steps:
    for: { in: '[range(.steps)]', each: step }
    do:
      - step:
          call: work
          with: { name: '${ .name }', step: '${ $step }', ms: '${ .ms }' }
          output: { as: '. as $step | $input | .done += [$step]' }
"#;

const BLIP: &str = "- step: { call: work, with: { name: '${ .name }', step: 0, ms: '${ .ms }' } }";

pub fn flow(name: &str, tasks: &str) -> String {
    format!("document: {{ dsl: '1.0.3', namespace: test, name: {name}, version: '1.0.0' }}\ndo:\n{tasks}")
}

#[derive(Debug, Clone, Deserialize)]
pub struct Call {
    pub name: String,
    pub step: u64,
    ms: u64,
    /// Milliseconds since the rig was made.
    #[serde(skip)]
    pub at: u64,
    #[serde(skip)]
    pub key: String,
}

#[derive(Default)]
pub struct Log {
    pub calls: Vec<Call>,
    pub running: usize,
    pub peak: usize,
}

struct Running(Arc<Mutex<Log>>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().running -= 1;
    }
}

pub const ON_POSTGRES: bool = matches!(env!("CARGO_CRATE_NAME").as_bytes(), b"engine_on_postgres");

/// Where the stores' own SQL differs.
pub fn either<T>(sqlite: T, postgres: T) -> T {
    if ON_POSTGRES { postgres } else { sqlite }
}

pub struct World {
    database: Option<Database>,
    directory: tempfile::TempDir,
    began: Instant,
    began_at: SystemTime,
    pub clock: Clock,
    pub log: Arc<Mutex<Log>>,
}

impl World {
    pub fn new() -> Self {
        let (began, at) = (Instant::now(), SystemTime::now().into());
        let (clock, began_at) = (Clock::Virtual { began, at }, at.into());
        let database = ON_POSTGRES.then(|| Postgres::shared().database());
        Self { database, directory: tempfile::tempdir().unwrap(), began, began_at, clock, log: Arc::default() }
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path().join("test.db")
    }

    pub fn bare(&self, settings: &[&str]) -> Builder {
        let settings = settings.iter().map(|setting| setting.split_once('=').unwrap());
        let builder = settings.fold(Engine::builder(self.path()), |builder, (name, value)| builder.set(name, value));
        #[cfg(feature = "postgres")]
        if let Some(database) = &self.database {
            let store = Arc::new(crate::waited::Waited::open(&database.url()));
            return builder.store(store).clock(self.clock);
        }
        builder.clock(self.clock)
    }

    pub fn builder(&self, settings: &[&str]) -> Builder {
        self.with_work(self.bare(settings).allow_sql())
    }

    pub fn with_work(&self, builder: Builder) -> Builder {
        let (log, began) = (self.log.clone(), self.began);
        builder.function("work", move |call: Call, context: Context| {
            let running = Running(log.clone());
            let mut log = log.lock();
            log.running += 1;
            log.peak = log.peak.max(log.running);
            let (at, key) = (began.elapsed().as_millis() as u64, context.idempotency_key());
            log.calls.push(Call { at, key, ..call.clone() });
            async move {
                let _running = running;
                tokio::time::sleep(Duration::from_millis(call.ms)).await;
                Ok(call.step)
            }
        })
    }

    pub async fn open(&self, settings: &[&str]) -> Engine {
        let engine = self.builder(settings).open().await.unwrap();
        engine.deploy(&flow("job", JOB)).await.unwrap();
        engine.deploy(&flow("blip", BLIP)).await.unwrap();
        engine
    }

    pub fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    /// The time of day so many milliseconds after the rig was made.
    pub fn time(&self, ms: u64) -> SystemTime {
        self.began_at + Duration::from_millis(ms)
    }

    pub async fn until(&self, ms: u64) {
        tokio::time::sleep_until(self.began + Duration::from_millis(ms)).await;
    }

    pub fn calls(&self, name: &str) -> Vec<Call> {
        self.log.lock().calls.iter().filter(|call| call.name == name).cloned().collect()
    }

    pub fn times(&self, name: &str) -> Vec<u64> {
        self.calls(name).iter().map(|call| call.at).collect()
    }

    pub fn steps(&self, name: &str) -> Vec<u64> {
        self.calls(name).iter().map(|call| call.step).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.log.lock().calls.iter().map(|call| call.name.clone()).collect()
    }

    pub fn count(&self, rows: &str) -> usize {
        self.value(&format!("SELECT count(*) FROM {rows}")).parse().unwrap()
    }

    pub fn value(&self, query: &str) -> String {
        let sqlite =
            || self.file().query_row(&format!("SELECT CAST(({query}) AS text)"), [], |row| row.get(0)).unwrap();
        self.database.as_ref().map_or_else(sqlite, |database| database.sql(query))
    }

    pub fn sql(&self, statements: &str) {
        match &self.database {
            Some(database) => drop(database.sql(statements)),
            None => self.file().execute_batch(statements).unwrap(),
        }
    }

    fn file(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path()).unwrap()
    }
}

/// Settings for this many background workers, as many for the foreground, and none for high work alone.
pub fn workers(count: usize) -> [&'static str; 3] {
    [format!("queue.workers={}", count * 2).leak(), "queue.high_reserve=0", "queue.high_borrow=0"]
}

pub fn with<const N: usize>(base: [&'static str; N], more: &[&'static str]) -> Vec<&'static str> {
    [&base[..], more].concat()
}

pub fn job(engine: &Engine, name: &str, steps: u64, ms: u64) -> Start {
    engine.start("test/job", json!({ "name": name, "steps": steps, "ms": ms }))
}

pub fn napper(engine: &Engine, name: &str, nap: u64) -> Start {
    engine.start("test/job", json!({ "name": name, "steps": 1, "ms": 10, "nap": nap }))
}

/// One action, and no `wait`, so it may be quick.
pub fn blip(engine: &Engine, name: &str, ms: u64) -> Start {
    engine.start("test/blip", json!({ "name": name, "ms": ms }))
}

/// Blips that are named after their level.
pub async fn flood(engine: &Engine, level: Priority, count: usize, ms: u64) -> Vec<Handle> {
    let starts = (0..count).map(|_| blip(engine, level.as_str(), ms).priority(level).into_future());
    futures_util::future::try_join_all(starts).await.unwrap()
}

pub async fn output(handle: Handle) -> Value {
    handle.output().await.unwrap()
}

/// Drops the engine as a crash would, and waits until the store is rid of it.
pub async fn crash(engine: Engine) {
    let store = engine.store().clone();
    let before = store.hosts().await.unwrap().len();
    drop(engine);
    while store.hosts().await.unwrap().len() == before {}
}

/// Deploys a flow and starts it.
pub async fn begin(engine: &Engine, source: &str, input: Value) -> Handle {
    engine.start(&engine.replace(source).await.unwrap().flow, input).await.unwrap()
}

/// With keys under its `metadata.penstock`.
pub fn flow_with(settings: &str, tasks: &str) -> String {
    flow("own", tasks).replacen("version:", &format!("metadata: {{ penstock: {{ {settings} }} }}, version:"), 1)
}

pub fn work(name: &str, ms: u64) -> String {
    format!("{{ call: work, with: {{ name: {name}, step: 0, ms: {ms} }} }}")
}

pub async fn look(engine: &Engine, id: InstanceId) -> Instance {
    engine.instance(id).await.unwrap()
}

/// Deploys a version of `test/own`.
pub async fn release(engine: &Engine, version: &str, tasks: &str) {
    engine.deploy(&flow("own", tasks).replacen("1.0.0", version, 1)).await.unwrap();
}

pub async fn apply(engine: &Engine, id: InstanceId, command: Command) -> Instance {
    engine.apply(id, command).await.unwrap().unwrap()
}

/// The commands in an instance's history, each as `actor: detail (reason)`.
pub async fn commands(engine: &Engine, id: InstanceId) -> Vec<String> {
    let entries = engine.history(id, None).await.unwrap().items.into_iter();
    entries
        .filter_map(|it| Some(format!("{}: {} ({})", it.actor?, it.detail?, it.reason.unwrap_or_default())))
        .collect()
}
