//! The real store, called so that no virtual time passes and nothing else runs meanwhile.

use std::sync::{Arc, LazyLock, mpsc};

use penstock_store::{SqliteStore, Store};
use tokio::runtime::Runtime;

static REAL: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn at_once<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let (done, result) = mpsc::channel();
    REAL.spawn(async move { done.send(work.await) });
    result.recv().unwrap()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Sqlite,
    #[cfg(feature = "postgres")]
    Postgres,
}

enum Door {
    Sqlite(parking_lot::Mutex<rusqlite::Connection>, #[expect(dead_code, reason = "it is kept")] tempfile::TempDir),
    #[cfg(feature = "postgres")]
    Postgres(penstock_testing::Database),
}

pub struct Database {
    pub kind: Kind,
    pub store: Arc<dyn Store>,
    /// An open transaction holds it, since a call that waited for one would block the only thread.
    pub turn: Arc<tokio::sync::Mutex<()>>,
    door: Door,
}

impl Database {
    pub fn new(kind: Kind) -> Self {
        let (store, door): (Arc<dyn Store>, _) = match kind {
            Kind::Sqlite => {
                // No power is cut here, so memory is as good as a disk.
                let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
                let (path, own) = (directory.path().join("sim.db"), directory.path().join("sim.db"));
                let store = at_once(async move { SqliteStore::open(&own).await.unwrap() });
                (Arc::new(store), Door::Sqlite(rusqlite::Connection::open(path).unwrap().into(), directory))
            }
            #[cfg(feature = "postgres")]
            Kind::Postgres => {
                let database = penstock_testing::Postgres::shared().database();
                let (url, timeout) = (database.url(), std::time::Duration::from_secs(60));
                let options = penstock_store::PostgresOptions {
                    schema: "penstock".into(),
                    pool_size: 2,
                    notifies: false,
                    timeout,
                };
                let store = at_once(async move { penstock_store::PostgresStore::open(&url, &options).await.unwrap() });
                (Arc::new(store), Door::Postgres(database))
            }
        };
        Self { kind, store, turn: Arc::default(), door }
    }

    /// Gives the one column of each row, which must be text.
    pub fn sql(&self, sql: &str) -> Vec<String> {
        match &self.door {
            Door::Sqlite(db, _) => {
                db.lock().prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
            #[cfg(feature = "postgres")]
            Door::Postgres(database) => database.sql(sql).lines().map(str::to_owned).collect(),
        }
    }

    /// Those of these tables, each perhaps with a condition, that have any row.
    pub fn not_empty(&self, tables: &[&str]) -> Vec<String> {
        let test = |table: &&str| format!("SELECT '{table}' WHERE EXISTS (SELECT 1 FROM {table})");
        self.sql(&Vec::from_iter(tables.iter().map(test)).join(" UNION ALL "))
    }
}
