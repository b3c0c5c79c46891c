//! One process's way to the store, on which calls are slow, are refused, lose their replies, or never return.
//!
//! The store counts leases in real time, so they are made to last, and are ended here when they are virtually over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use penstock_store::*;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use crate::cluster::EPOCH;
use crate::database::{Database, Kind, at_once};
use crate::dice::Dice;
use crate::ledger::Ledger;
use crate::store_calls;

/// The database refuses for good a start with this key, and an event with this id.
pub const UNSTORABLE: &str = "unstorable";
const DAY: Duration = Duration::from_secs(86_400);

/// How often each thing goes wrong, in percent.
#[derive(Debug, Default, Clone, Copy)]
pub struct Weather {
    pub refusals: u64,
    pub lost_replies: u64,
    pub lost_notifications: u64,
    pub slow_calls: u64,
    /// Commits that do not arrive until their host has given them up.
    pub late_commits: u64,
    /// Of the instances: those whose later snapshots the database refuses for good.
    pub unstorable: u64,
}

pub struct Lease {
    span: Duration,
    until: Instant,
    has_run_out: bool,
}

/// What all processes share.
pub struct Network {
    pub seed: u64,
    pub began: Instant,
    pub database: Database,
    pub ledger: Mutex<Ledger>,
    pub weather: Mutex<Weather>,
    pub leases: Mutex<BTreeMap<HostId, Lease>>,
    pub wakers: Mutex<BTreeMap<u64, Arc<Notify>>>,
    /// The commits that are still on their way.
    pub delayed: Mutex<Vec<Arc<Batch>>>,
}

impl Network {
    fn let_leases_run_out(&self, renewing: Option<HostId>) {
        for (host, lease) in self.leases.lock().iter_mut() {
            let is_over = lease.until <= Instant::now() && renewing != Some(*host);
            if std::mem::replace(&mut lease.has_run_out, is_over) != is_over {
                let span = if is_over { 0 } else { DAY.as_micros() };
                self.database.sql(&format!("UPDATE ps_hosts SET expires_at = 0, lease = {span} WHERE id = {host}"));
            }
        }
    }

    /// What a leaving host was ordered to cancel is dated by the store's real clock, and would seem ripe for purging.
    fn date_endings_virtually(&self) {
        let (now, last) = (EPOCH + self.began.elapsed().as_micros() as i64, EPOCH + DAY.as_micros() as i64);
        self.database.sql(&format!(
            "UPDATE ps_instances SET finished_at = {now} WHERE finished_at NOT BETWEEN {EPOCH} AND {last}"
        ));
    }

    fn forget_ended_leases(&self) {
        let standing = self.database.sql("SELECT CAST(id AS text) FROM ps_hosts");
        self.leases.lock().retain(|host, _| standing.contains(&host.to_string()));
        self.ledger.lock().leases.retain(|host, _| standing.contains(&host.to_string()));
        self.deliver_late(|host| !standing.contains(&host.to_string()));
    }

    fn deliver_late(&self, has_given_up: impl Fn(HostId) -> bool) {
        let late = Vec::from_iter(self.delayed.lock().extract_if(.., |batch| batch.host.is_some_and(&has_given_up)));
        for batch in late {
            let (store, host) = (self.database.store.clone(), format!("{:?}", batch.host));
            let result = at_once(async move { store.commit(batch).await });
            let mut ledger = self.ledger.lock();
            ledger.note("late commit", &host);
            ledger.require(result.is_err(), "3, a commit that was given up never takes effect", || host);
        }
    }

    /// Whether the database would refuse a batch for good.
    fn refuses(&self, batch: &Batch) -> bool {
        let (chance, ledger) = (self.weather.lock().unstorable, &mut *self.ledger.lock());
        let is_unstorable =
            |it: &&Checkpoint| it.state.is_some() && it.revision > 2 && Dice::of((self.seed, it.id)).percent(chance);
        let culprits = Vec::from_iter(batch.checkpoints.iter().filter(is_unstorable).map(|it| it.id));
        ledger.unstorable.extend(&culprits);
        let has_bad_request = batch.starts.iter().any(|start| start.key.as_deref() == Some(UNSTORABLE))
            || batch.submissions.iter().any(|submission| submission.event.id == UNSTORABLE);
        has_bad_request || !culprits.is_empty()
    }
}

pub struct Process {
    pub number: u64,
    pub network: Arc<Network>,
    pub is_dead: AtomicBool,
    pub is_draining: AtomicBool,
    /// Nothing reaches it or leaves it before this time.
    pub stalled_until: Mutex<Instant>,
    /// What became of its last batch, if it was told that this is in doubt.
    doubted: Mutex<Option<Receipt>>,
    waker: Arc<Notify>,
}

fn refusal() -> StoreError {
    StoreError::Unavailable("a simulated refusal".into())
}

impl Process {
    pub fn new(network: &Arc<Network>) -> Arc<Self> {
        let (mut wakers, waker) = (network.wakers.lock(), Arc::new(Notify::new()));
        let (number, (is_dead, is_draining, doubted)) = (wakers.len() as u64, Default::default());
        wakers.insert(number, waker.clone());
        let (network, stalled_until) = (network.clone(), Instant::now().into());
        Arc::new(Self { number, network, is_dead, is_draining, stalled_until, doubted, waker })
    }

    /// They depend on the time, and not on how many calls came before.
    fn dice(&self, purpose: &str) -> Dice {
        Dice::of((self.network.seed, self.number, self.network.began.elapsed(), purpose))
    }

    pub fn note(&self, what: &'static str) {
        self.network.ledger.lock().note(what, format_args!("process {}", self.number));
    }

    /// Returns when it is awake, and never if it is dead.
    pub async fn awake(&self) {
        while let Some(until) = { Some(*self.stalled_until.lock()) }.filter(|until| *until > Instant::now()) {
            sleep_until(until).await;
        }
        if self.is_dead.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    }

    async fn travel(&self) {
        let (mut dice, weather) = (self.dice("travel"), *self.network.weather.lock());
        let longest = if dice.percent(weather.slow_calls) { 400 } else { 4 };
        sleep(Duration::from_millis(dice.within(1..longest))).await;
        self.awake().await;
    }

    async fn reach(&self) -> Result<OwnedMutexGuard<()>> {
        self.travel().await;
        if self.dice("refusal").percent(self.network.weather.lock().refusals) {
            return Err(refusal());
        }
        Ok(self.network.database.turn.clone().lock_owned().await)
    }

    async fn call<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        let result = self.reach().await.and_then(|_turn| at_once(work));
        self.travel().await;
        result
    }

    fn loses_reply(&self) -> bool {
        let is_lost = self.dice("reply").percent(self.network.weather.lock().lost_replies);
        is_lost.then(|| self.note("lost reply")).is_some()
    }

    fn applied(&self, batch: &Batch, receipt: &mut Receipt) {
        let network = &self.network;
        network.ledger.lock().commit(batch, receipt);
        if receipt.has_revoked {
            network.forget_ended_leases();
        }
        if let Some(lease) = network.leases.lock().get_mut(&batch.host.filter(|_| batch.renew_lease).unwrap_or(0)) {
            lease.until = Instant::now() + lease.span;
        }
        self.correct(batch, receipt);
        let has_news =
            [batch.starts.len(), batch.checkpoints.len(), batch.submissions.len(), batch.commands.len()] != [0; 4];
        if has_news
            || receipt.has_revoked
            || batch.exchanges.iter().any(|it| !it.is_repeat)
            || !batch.silent_runners.is_empty()
        {
            self.notify();
        }
    }

    fn correct(&self, batch: &Batch, receipt: &mut Receipt) {
        let leases = self.network.leases.lock();
        let first = leases.iter().filter(|lease| Some(*lease.0) != batch.host).map(|lease| lease.1.until).min();
        receipt.queue_poll.iter_mut().for_each(|it| it.next_lapse = first.map(|until| until - Instant::now()));
    }

    fn notify(&self) {
        let (mut dice, lost) = (self.dice("notify"), self.network.weather.lock().lost_notifications);
        let wakers = self.network.wakers.lock();
        wakers
            .iter()
            .filter(|waker| *waker.0 != self.number && !dice.percent(lost))
            .for_each(|waker| waker.1.notify_one());
    }
}

pub struct Link(pub Arc<Process>);

store_calls::pass_on_calls!(Link);

#[async_trait]
impl Commits for Link {
    async fn commit(&self, batch: Arc<Batch>) -> Result<Receipt> {
        self.send(batch).await
    }

    async fn resolve_doubt(&self, batch: Arc<Batch>) -> Result<Option<Receipt>> {
        self.ask_about(batch).await
    }

    async fn join(&self, host: NewHost) -> Result<HostId> {
        self.take_lease(host).await
    }

    async fn leave(&self, host: HostId) -> Result<()> {
        let (store, _turn) = (self.store(), self.0.reach().await?);
        at_once(async move { store.leave(host).await })?;
        self.0.network.date_endings_virtually();
        self.0.network.forget_ended_leases();
        self.0.notify();
        Ok(())
    }

    async fn begin(&self, _: Duration, isolation: Isolation) -> Result<Box<dyn Transaction>> {
        let (store, turn) = (self.store(), self.0.reach().await?);
        let transaction = Some(at_once(async move { store.begin(DAY, isolation).await })?);
        Ok(Box::new(Open { transaction, process: self.0.clone(), turn }))
    }

    fn format(&self) -> u32 {
        self.store().format()
    }

    async fn finish_upgrade(&self) -> Result<()> {
        self.pass_on(|store| async move { store.finish_upgrade().await }).await
    }

    async fn changed(&self) {
        self.0.waker.notified().await;
        self.0.awake().await;
    }
}

impl Link {
    fn store(&self) -> Arc<dyn Store> {
        self.0.network.database.store.clone()
    }

    async fn pass_on<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        call: impl FnOnce(Arc<dyn Store>) -> F,
    ) -> Result<T> {
        self.0.call(call(self.store())).await
    }

    async fn take_lease(&self, host: NewHost) -> Result<HostId> {
        let (store, network, span, turn) = (self.store(), &self.0.network, host.lease, self.0.reach().await?);
        let id = at_once(async move { store.join(NewHost { lease: DAY, ..host }).await })?;
        network.leases.lock().insert(id, Lease { span, until: Instant::now() + span, has_run_out: false });
        network.ledger.lock().leases.insert(id, self.0.number);
        network.ledger.lock().note("lease", format_args!("{id} for process {}", self.0.number));
        self.0.notify();
        drop(turn);
        self.0.travel().await;
        if self.0.loses_reply() { Err(refusal()) } else { Ok(id) }
    }

    async fn send(&self, batch: Arc<Batch>) -> Result<Receipt> {
        let (store, sent) = (self.store(), batch.clone());
        let network = &self.0.network;
        if batch.host.is_some() && self.0.dice("delay").percent(network.weather.lock().late_commits) {
            network.delayed.lock().push(batch);
            *self.0.doubted.lock() = None;
            self.0.travel().await;
            return Err(StoreError::InDoubt("a simulated delay".into()));
        }
        let mut result = self.0.reach().await.and_then(|_turn| {
            if network.refuses(&batch) {
                return Err(StoreError::Refused(UNSTORABLE.into()));
            }
            self.0.network.let_leases_run_out(batch.host.filter(|_| batch.renew_lease));
            at_once(async move { store.commit(sent).await })
        });
        result.iter_mut().for_each(|receipt| self.0.applied(&batch, receipt));
        self.0.travel().await;
        if !self.0.loses_reply() {
            return result;
        } else if batch.number.is_some() {
            *self.0.doubted.lock() = result.ok();
        }
        Err(StoreError::InDoubt("a simulated loss".into()))
    }

    /// SQLite never leaves a commit in doubt, so this answers for it as PostgreSQL does.
    async fn ask_about(&self, batch: Arc<Batch>) -> Result<Option<Receipt>> {
        let (store, asked) = (self.store(), batch.clone());
        let mut receipt = self.0.call(async move { store.resolve_doubt(asked).await }).await?;
        if self.0.network.database.kind == Kind::Sqlite {
            batch.host.filter(|host| self.0.network.leases.lock().contains_key(host)).ok_or(StoreError::LeaseLost)?;
            receipt = self.0.doubted.lock().take();
        } else {
            let _turn = self.0.network.database.turn.lock().await;
            self.0.network.deliver_late(|host| batch.host == Some(host));
        }
        receipt.iter_mut().for_each(|receipt| self.0.correct(&batch, receipt));
        Ok(receipt)
    }
}

struct Open {
    transaction: Option<Box<dyn Transaction>>,
    process: Arc<Process>,
    turn: OwnedMutexGuard<()>,
}

#[async_trait]
impl Transaction for Open {
    async fn execute(
        &mut self,
        query: String,
        params: Vec<penstock_store::Param>,
    ) -> std::result::Result<String, SqlError> {
        let mut open = self.transaction.take().unwrap();
        let (result, open) = at_once(async move { (open.execute(query, params).await, open) });
        self.transaction = Some(open);
        result
    }

    async fn commit(self: Box<Self>, batch: Batch) -> std::result::Result<Receipt, SqlError> {
        let (Self { transaction, process, turn }, sent) = (*self, batch.clone());
        let is_cut = process.dice("cut").percent(process.network.weather.lock().refusals);
        let mut result = at_once(async move {
            if is_cut {
                Err(SqlError::Unavailable("a simulated cut".into()))
            } else {
                transaction.unwrap().commit(sent).await
            }
        });
        drop(turn);
        if let Ok(receipt) = &mut result {
            process.note("transaction");
            process.applied(&batch, receipt);
        }
        process.travel().await;
        if process.loses_reply() { Err(SqlError::InDoubt("a simulated loss".into())) } else { result }
    }
}
