//! A PostgreSQL store that a paused clock waits for.
//!
//! Tokio moves a paused clock on whenever it has nothing to do but wait for a socket, and not while a blocking task
//! runs. So each call is made from a blocking task, on a runtime with a real clock.

#[path = "store_calls.rs"]
mod store_calls;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use penstock_store::*;
use tokio::runtime::Runtime;
use uuid::Uuid;

static REAL: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

async fn waited<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    tokio::task::spawn_blocking(|| REAL.block_on(work)).await.unwrap()
}

pub struct Waited {
    store: Arc<PostgresStore>,
    has_joined: AtomicBool,
}

impl Waited {
    pub fn open(url: &str) -> Self {
        let options = PostgresOptions {
            schema: "penstock".into(),
            pool_size: 2,
            notifies: true,
            timeout: Duration::from_secs(60),
        };
        let store =
            std::thread::scope(|scope| scope.spawn(|| REAL.block_on(PostgresStore::open(url, &options))).join());
        Self { store: Arc::new(store.unwrap().unwrap()), has_joined: AtomicBool::new(false) }
    }

    async fn pass_on<F: Future<Output: Send> + Send + 'static>(
        &self,
        call: impl FnOnce(Arc<dyn Store>) -> F,
    ) -> F::Output {
        waited(call(self.store.clone())).await
    }
}

store_calls::pass_on_calls!(Waited);

#[async_trait]
impl Commits for Waited {
    async fn commit(&self, batch: Arc<Batch>) -> Result<Receipt> {
        self.pass_on(|store| async move { store.commit(batch).await }).await
    }

    async fn resolve_doubt(&self, batch: Arc<Batch>) -> Result<Option<Receipt>> {
        self.pass_on(|store| async move { store.resolve_doubt(batch).await }).await
    }

    async fn leave(&self, host: HostId) -> Result<()> {
        self.pass_on(|store| async move { store.leave(host).await }).await
    }

    /// It is woken once as it begins to listen, which would otherwise come at any virtual time.
    async fn join(&self, host: NewHost) -> Result<HostId> {
        let (store, has_joined) = (self.store.clone(), self.has_joined.swap(true, Ordering::Relaxed));
        waited(async move {
            let id = store.join(host).await?;
            if !has_joined {
                store.changed().await;
            }
            Ok(id)
        })
        .await
    }

    async fn begin(&self, limit: Duration, isolation: Isolation) -> Result<Box<dyn Transaction>> {
        let store = self.store.clone();
        Ok(Box::new(Open(Some(waited(async move { store.begin(limit, isolation).await }).await?))))
    }

    fn format(&self) -> u32 {
        self.store.format()
    }

    async fn finish_upgrade(&self) -> Result<()> {
        self.pass_on(|store| async move { store.finish_upgrade().await }).await
    }

    async fn changed(&self) {
        self.store.changed().await;
    }
}

struct Open(Option<Box<dyn Transaction>>);

#[async_trait]
impl Transaction for Open {
    async fn execute(&mut self, query: String, params: Vec<Param>) -> std::result::Result<String, SqlError> {
        let mut transaction = self.0.take().unwrap();
        let (result, transaction) =
            waited(async move { (transaction.execute(query, params).await, transaction) }).await;
        self.0 = Some(transaction);
        result
    }

    async fn commit(mut self: Box<Self>, batch: Batch) -> std::result::Result<Receipt, SqlError> {
        waited(self.0.take().unwrap().commit(batch)).await
    }
}
