//! Runners that crash and stall, and whose requests are lost, repeated or overtaken.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use penstock::{Assignment, AttemptResult, Error, SyncReply, SyncRequest};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::cluster::{Cluster, busy, caller, ms};
use crate::dice::Dice;
use crate::ledger::{Call, SECRET};

pub const POOLS: [&str; 2] = ["near", "far"];
pub const LEASE: Duration = Duration::from_secs(3);

/// Keeps one runner of a pool going for ever. Until `calm_at`, it crashes and stalls.
pub async fn keep_running(cluster: &Cluster, number: usize, calm_at: Instant) {
    let mut dice = Dice::of((cluster.network.seed, "runner", number));
    for life in 0.. {
        let mut request = SyncRequest::default();
        (request.pool, request.functions) = (POOLS[number % POOLS.len()].to_owned(), vec!["act".to_owned()]);
        request.slots = dice.pick(&[1, 4]);
        let (exchanges, functions, stops, sequences, unsent) = Default::default();
        let id = format!("r{number}-{life}");
        let mut runner =
            Runner { cluster, id, request, exchanges, functions, stops, sequences, unsent, is_reporting: false };
        loop {
            let fate_at = Some(Instant::now() + ms(dice.within(1..6000))).filter(|at| *at < calm_at);
            // A runner is mostly idle, and a crash or a stall then harms nothing.
            runner.run_until(fate_at, dice.percent(40).then_some(calm_at)).await;
            let fate = dice.pick(&["runner crash", "runner stall"]);
            cluster.network.ledger.lock().note(fate, &runner.id);
            if fate == "runner crash" {
                break;
            }
            // Replies that come during a stall are lost.
            (runner.exchanges, runner.sequences, runner.is_reporting) = Default::default();
            sleep(ms(dice.pick(&[500, 2800, 5000]))).await;
        }
    }
}

/// A request, and its reply if one came.
type Exchanged = (SyncRequest, Option<SyncReply>);

struct Runner<'a> {
    cluster: &'a Cluster,
    id: String,
    /// What does not change, and its last `sequence`.
    request: SyncRequest,
    exchanges: FuturesUnordered<LocalBoxFuture<'a, Exchanged>>,
    /// Each gives its token, and its result unless it was stopped.
    functions: FuturesUnordered<LocalBoxFuture<'a, (String, Option<AttemptResult>)>>,
    stops: BTreeMap<String, AbortHandle>,
    /// Of the requests under way.
    sequences: Vec<u64>,
    unsent: BTreeMap<String, AttemptResult>,
    is_reporting: bool,
}

impl Runner<'_> {
    /// With `busy_before`, it goes on past `end` until it runs a function before that time.
    async fn run_until(&mut self, end: Option<Instant>, busy_before: Option<Instant>) {
        let mut has_news = true;
        loop {
            let is_polling = self.sequences.contains(&self.request.sequence);
            if !self.is_reporting && (std::mem::take(&mut has_news) || !is_polling) {
                self.send();
            }
            let may_end =
                end.is_some() && busy_before.is_none_or(|last| !self.stops.is_empty() && Instant::now() < last);
            tokio::select! {
                biased;
                () = sleep_until(end.unwrap_or_else(Instant::now)), if may_end => return,
                Some((token, result)) = self.functions.next() => {
                    self.stops.remove(&token);
                    self.unsent.extend(result.map(|result| (token, result)));
                    has_news = true;
                }
                Some((request, reply)) = self.exchanges.next() => {
                    // The attempts of a reply that was lost count against its free slots until it says so.
                    has_news |= reply.is_none();
                    self.receive(&request, reply);
                }
            }
        }
    }

    fn send(&mut self) {
        self.request.sequence += 1;
        self.sequences.push(self.request.sequence);
        let mut request = self.request.clone();
        (request.awaiting, request.free) = (self.sequences.first().copied(), request.slots - self.stops.len());
        (request.held, request.results) =
            (self.stops.keys().cloned().collect(), self.unsent.clone().into_iter().collect());
        self.is_reporting = !request.results.is_empty();
        let (cluster, id) = (self.cluster, self.id.clone());
        let exchange = async move {
            let reply = timeout(LEASE / 2, exchange(cluster, &id, &request)).await.ok().flatten();
            if reply.is_none() {
                sleep(ms(50)).await;
            }
            (request, reply)
        };
        self.exchanges.push(exchange.boxed_local());
    }

    fn receive(&mut self, request: &SyncRequest, reply: Option<SyncReply>) {
        self.sequences.retain(|sequence| *sequence != request.sequence);
        self.is_reporting &= request.results.is_empty();
        let Some(reply) = reply else { return };
        self.unsent.retain(|token, _| request.results.iter().all(|sent| sent.0 != *token));
        for (token, _) in &reply.refused {
            self.cluster.network.ledger.lock().note("refused result", token);
        }
        reply.cancels.iter().filter_map(|token| self.stops.get(token)).for_each(AbortHandle::abort);
        for attempt in reply.attempts {
            let ((stop, registration), token) = (AbortHandle::new_pair(), attempt.token.clone());
            self.stops.insert(token.clone(), stop);
            let function = Abortable::new(act(self.cluster, attempt), registration);
            self.functions.push(function.map(|result| (token, result.ok())).boxed_local());
        }
        let fits = self.stops.len() <= self.request.slots;
        self.cluster.network.ledger.lock().require(fits, "work goes only to a free slot", || self.id.clone());
    }
}

async fn exchange(cluster: &Cluster, id: &str, request: &SyncRequest) -> Option<SyncReply> {
    let (mut dice, weather) = (Dice::of((cluster.network.seed, id, request.sequence)), *cluster.network.weather.lock());
    let send = async |dice: &mut Dice| {
        let (engine, process) = { dice.pick(&cluster.hosts.lock()) }?;
        sleep(ms(dice.within(1..4))).await;
        process.awake().await;
        let reply = engine.runners().sync(id, request.clone()).await;
        assert!(matches!(reply, Ok(_) | Err(Error::Store(_) | Error::Closed | Error::Overtaken)), "{reply:?}");
        process.awake().await;
        reply.ok()
    };
    if dice.percent(weather.lost_replies) {
        cluster.network.ledger.lock().note("repeated request", id);
        send(&mut dice).await;
    }
    let reply = send(&mut dice).await;
    let is_lost = dice.percent(weather.lost_replies);
    reply.filter(|_| is_lost.then(|| cluster.network.ledger.lock().note("lost runner reply", id)).is_none())
}

/// The call is noted at once, and not when the function is first polled.
fn act(cluster: &Cluster, attempt: Assignment) -> impl Future<Output = AttemptResult> {
    let call: Call = attempt.input.parse().unwrap();
    let ledger = &mut *cluster.network.ledger.lock();
    ledger.require(call.secret == SECRET, "a secret reaches its runner", || call.site.clone());
    let (receipt, fails) =
        ledger.call(attempt.instance, attempt.idempotency_key, &call, &caller(&cluster.network, cluster.skew, None));
    ledger.note("runner call", attempt.attempt);
    async move {
        sleep(ms(call.ms)).await;
        if fails { AttemptResult::Error(busy(&call)) } else { AttemptResult::Output(receipt.to_string()) }
    }
}
