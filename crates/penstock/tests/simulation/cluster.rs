//! The hosts, and what befalls them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use penstock::Clock;
use penstock::{Context, Engine, Fault};
use penstock_flow::Timestamp;
use tokio::time::{Instant, sleep};

use crate::dice::Dice;
use crate::flows::CONCURRENCY;
use crate::ledger::{Call, Caller, SECRET};
use crate::link::{Link, Network, Process, UNSTORABLE};

/// 2030-01-01, in microseconds.
pub const EPOCH: i64 = 1_893_456_000_000_000;
const SCENARIOS: [&str; 6] =
    ["balanced", "low-latency", "long-idle", "bursts-one-host", "bursts-many-hosts", "short-delays"];

pub type Host = (Engine, Arc<Process>);

pub struct Cluster {
    pub network: Arc<Network>,
    /// By machine. One that is down has none.
    pub hosts: Mutex<Vec<Option<Host>>>,
    pub settings: Vec<(&'static str, String)>,
    /// The most that a clock is ahead, in milliseconds.
    pub skew: u64,
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

struct UnderWay(Arc<Process>, usize);

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.network.ledger.lock().end_call(self.1);
    }
}

async fn act(process: Arc<Process>, skew: u64, call: Call, context: Context) -> Result<usize, penstock::BoxError> {
    if process.is_dead.load(Relaxed) {
        std::future::pending::<()>().await;
    }
    let caller = caller(&process.network, skew, Some(&process));
    let (id, key) = (context.instance_id(), context.idempotency_key());
    let (receipt, fails) = process.network.ledger.lock().call(id, key, &call, &caller);
    let under_way = UnderWay(process, receipt);
    sleep(ms(call.ms)).await;
    under_way.0.awake().await;
    if fails { Err(busy(&call).into()) } else { Ok(receipt) }
}

pub fn busy(call: &Call) -> Fault {
    Fault::new("urn:busy", 503).with_detail(format!("{} is busy", call.secret))
}

/// With no process, it is a runner.
pub fn caller(network: &Network, skew: u64, process: Option<&Process>) -> Caller {
    let latest_time = EPOCH / 1000 + (network.began.elapsed() + ms(skew)).as_millis() as i64;
    let is_draining = process.is_some_and(|it| it.is_draining.load(Relaxed));
    Caller { process: process.map(|it| it.number), is_draining, latest_time }
}

impl Cluster {
    pub fn new(network: Arc<Network>) -> Self {
        let (seed, mut dice) = (network.seed as usize, Dice::of((network.seed, "settings")));
        let (seats, lease) = (CONCURRENCY.to_string(), format!("{}s", crate::runners::LEASE.as_secs()));
        let mut settings = vec![
            ("queue.profile", ["responsive", "classic"][seed % 2]),
            ("persistence.scenario", SCENARIOS[seed / 2 % SCENARIOS.len()]),
            ("queue.workers", dice.pick(&["2", "4", "16"])),
            ("persistence.lock_renewal_period", "500ms"),
            ("persistence.encoding", "none"),
            ("runners.lease", &lease),
            ("shutdown_grace", dice.pick(&["20ms", "2s"])),
            ("limits.seats.concurrency", &seats),
            ("limits.pace.rate", "20/s"),
            ("limits.whole.concurrency", "3"),
        ];
        settings.extend(dice.percent(15).then_some(("persistence.max_loaded", "30kB")));
        settings.extend(dice.percent(15).then_some(("persistence.time_to_persist", "never")));
        let settings = settings.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
        Self { network, hosts: vec![None; dice.within(1..4) as usize].into(), settings, skew: dice.pick(&[0, 0, 3000]) }
    }

    /// Its clock is this much ahead of the others.
    pub async fn open(&self, ahead: Duration) -> Host {
        loop {
            let (process, skew) = (Process::new(&self.network), self.skew);
            let ahead = ahead + ms(Dice::of((self.network.seed, process.number)).within(0..skew + 1));
            let clock = Clock::Virtual { began: self.network.began, at: Timestamp::from_micros(EPOCH) + ahead };
            let builder = Engine::builder("unused").store(Arc::new(Link(process.clone())));
            let builder = self.settings.iter().fold(builder, |builder, (name, value)| builder.set(name, value));
            let own = process.clone();
            let builder = builder.function("act", move |call, context| act(own.clone(), skew, call, context));
            let builder = crate::undo::with_functions(builder, &process);
            match builder.allow_sql().secret("key", SECRET).clock(clock).open().await {
                Ok(engine) => return (engine, process),
                Err(penstock::Error::Store(_)) => {}
                Err(other) => panic!("{other}"),
            }
        }
    }

    pub fn setting(&self, name: &str) -> &str {
        &self.settings.iter().find(|setting| setting.0 == name).unwrap().1
    }

    pub async fn boot(&self, machine: usize) {
        let host = self.open(Duration::ZERO).await;
        self.hosts.lock()[machine] = Some(host);
    }

    /// Crashes, stalls and restarts one machine until the time is up, and leaves it running.
    pub async fn torment(&self, machine: usize, until: Instant) {
        let mut dice = Dice::of((self.network.seed, "torment", machine));
        let longest_peace = dice.pick(&[600, 3000, 3000, 20_000]);
        while let Some(at) = Some(Instant::now() + ms(dice.within(1..longest_peace))).filter(|at| *at < until) {
            tokio::time::sleep_until(at).await;
            let fate = dice.pick(&["crash", "crash", "stall", "drain"]);
            let (engine, process) = self.hosts.lock()[machine].clone().unwrap();
            process.note(fate);
            if fate == "stall" {
                *process.stalled_until.lock() = Instant::now() + ms(dice.pick(&[200, 1400, 1600, 4000]));
                process.awake().await;
                continue;
            }
            self.hosts.lock()[machine] = None;
            if fate == "drain" {
                // An action that was launched in this very instant may have yet to be polled.
                tokio::join!(engine.shutdown(), async {
                    sleep(ms(1)).await;
                    process.is_draining.store(true, Relaxed);
                });
            }
            process.is_dead.store(true, Relaxed);
            drop(engine);
            sleep(ms(dice.within(0..2000))).await;
            self.boot(machine).await;
        }
    }

    /// Asks any host, and another if that fails or dies.
    pub async fn ask<T>(
        &self,
        dice: &mut Dice,
        request: impl AsyncFn(&Engine) -> Result<T, penstock::Error>,
    ) -> Result<T, penstock::Error> {
        use penstock::Error::{Busy, Closed, Locked, Store};
        loop {
            let host = { dice.pick(&self.hosts.lock()) };
            if let Some((engine, process)) = host {
                let death = async {
                    while !process.is_dead.load(Relaxed) {
                        sleep(ms(50)).await;
                    }
                };
                tokio::select! {
                    biased;
                    () = death => {}
                    reply = request(&engine) => match reply {
                        Err(Store(cause)) if cause.to_string().contains(UNSTORABLE) => return Err(Store(cause)),
                        Err(Store(_) | Closed | Busy(_) | Locked(_)) => {}
                        reply => return reply,
                    },
                }
            }
            sleep(ms(dice.within(1..200))).await;
        }
    }
}
