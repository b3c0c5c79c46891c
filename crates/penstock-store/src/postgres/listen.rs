//! Wakes other hosts, and hears on a connection of its own when they wake this one. Polling finds whatever is missed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_postgres::AsyncMessage;

use super::connect::Connector;
use super::pool::{Pool, param};
use crate::{HostId, PostgresOptions};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Waker {
    is_on: bool,
}

impl Waker {
    pub fn new(options: &PostgresOptions) -> Self {
        Self { is_on: options.notifies }
    }

    /// Wakes all hosts but the sender, or some. Transactions that notify commit under one lock for the whole server, so
    /// this has one of its own, which has nothing to flush.
    pub async fn wake(self, pool: &Pool, sender: Option<HostId>, all: bool, some: &[HostId]) {
        if self.is_on && (all || !some.is_empty()) {
            let sql =
                "SELECT pg_notify($1, id::text) FROM ps_hosts WHERE id IS DISTINCT FROM $2 AND ($3 OR id = ANY ($4))";
            _ = pool.read(sql, &[param(&&*pool.schema), param(&sender), param(&all), param(&some)], |_| Ok(())).await;
        }
    }
}

pub(super) struct Listener {
    shared: Arc<Shared>,
    /// Begun by the first host that joins, and ended when it is dropped.
    task: Mutex<JoinSet<()>>,
}

struct Shared {
    connector: Arc<Connector>,
    /// `None` if notifications are off.
    channel: Option<String>,
    hosts: Mutex<HashSet<HostId>>,
    woken: Notify,
}

impl Listener {
    pub fn new(connector: Arc<Connector>, options: &PostgresOptions) -> Self {
        let channel = options.notifies.then(|| options.schema.clone());
        let shared = Shared { connector, channel, hosts: Mutex::default(), woken: Notify::new() };
        Self { shared: Arc::new(shared), task: Mutex::default() }
    }

    pub fn listen_for(&self, host: HostId) {
        self.shared.hosts.lock().insert(host);
        let (mut task, shared) = (self.task.lock(), self.shared.clone());
        if let Some(channel) = shared.channel.clone().filter(|_| task.is_empty()) {
            task.spawn(async move {
                loop {
                    shared.listen(&channel).await;
                    tokio::time::sleep(RETRY).await;
                }
            });
        }
    }

    pub fn forget(&self, host: HostId) {
        self.shared.hosts.lock().remove(&host);
    }

    pub async fn woken(&self) {
        self.shared.woken.notified().await;
    }
}

impl Shared {
    /// Returns when the connection is lost. An outage is for the next commit to report.
    async fn listen(&self, channel: &str) {
        let Ok((client, mut connection)) = self.connector.open().await else { return };
        let subscribe = async {
            if client.batch_execute(&format!("LISTEN \"{channel}\"")).await.is_ok() {
                // For what was sent while no one listened.
                self.woken.notify_one();
                std::future::pending().await
            }
        };
        let receive = async {
            while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(it) = message
                    && it.payload().parse().is_ok_and(|host| self.hosts.lock().contains(&host))
                {
                    self.woken.notify_one();
                }
            }
        };
        tokio::select! {
            () = subscribe => {}
            () = receive => {}
        }
    }
}
