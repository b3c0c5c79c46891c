//! Singletons, debounce, keyed limits, starts for later or with an event, and backfills, while hosts die and replies are lost.
//!
//! Each key has one caller, who asks again until a start is acknowledged, and so knows the order of arrival.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use penstock::{Engine, Event, Instance, InstanceId, Priority, Query, Status};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, EPOCH, ms};
use crate::database::{Database, Kind};
use crate::dice::Dice;
use crate::ledger::Ledger;
use crate::link::{Network, Weather};

const PATTERNS: [&str; 7] = ["queue", "skip", "cancel", "debounce", "limit", "later", "signal"];
const STARTS: u64 = 5;

fn act(site: &str, more: Value) -> Value {
    let mut arguments = json!({ "family": 0, "site": site, "after": [], "ms": 40, "is_loose": false, "secret": "" });
    arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({ site: { "call": "act", "with": arguments } })
}

fn source(pattern: &str) -> String {
    let key = "${ .key }";
    let settings = match pattern {
        "queue" | "skip" | "cancel" => json!({ "singleton": { "key": key, "onConflict": pattern } }),
        "debounce" => json!({ "debounce": { "key": key, "for": "PT0.8S", "atMost": "PT2S" } }),
        "limit" => json!({ "limit": { "name": "single", "key": key } }),
        _ => json!({}),
    };
    let middle = match pattern {
        "signal" => {
            json!({ "listen": { "to": { "any": [{ "with": { "type": "n" } }], "until": format!("length == {STARTS}") } } })
        }
        _ => json!({ "wait": "PT0.5S" }),
    };
    let steps = [
        act("enter", json!({ "not_before": "${ $workflow.input.not_before }" })),
        json!({ "middle": { "do": [{ "it": middle }], "export": { "as": "{ taken: . }" } } }),
        act("leave", json!({})),
    ];
    let catch = json!({ "errors": { "with": { "status": 418 } }, "do": [act("undo", json!({}))] });
    let guarded = json!({ "metadata": { "penstock": { "catchCancel": true } }, "try": steps, "catch": catch });
    let document = json!({ "dsl": "1.0.3", "namespace": "sim", "name": pattern, "version": "1.0.0", "metadata": { "penstock": settings } });
    let output = json!({ "as": "{ n: $workflow.input.n, taken: $context.taken }" });
    let mut flow = json!({ "document": document, "do": [{ "all": guarded }], "output": output });
    if pattern == "backfill" {
        flow["schedule"] = json!({ "cron": "0 12 * * *" });
    }
    flow.to_string()
}

/// The instance that each of a caller's starts was told of.
async fn call(cluster: &Cluster, pattern: &'static str, key: u64) -> (&'static str, Vec<InstanceId>) {
    let (mut dice, mut ids) = (Dice::of((cluster.network.seed, pattern, key)), Vec::new());
    for n in 0..STARTS {
        sleep(ms(dice.within(0..1200))).await;
        let (level, due) = (dice.pick(&Priority::ALL), EPOCH as u64 / 1000 + dice.within(0..12_000));
        let (input, event) =
            (json!({ "key": key, "n": n, "not_before": (pattern == "later").then_some(due) }), Event::new("n", n));
        let event = event.with("id", format!("{key} {n}"));
        let start = async |engine: &Engine| {
            let start = engine.start(&format!("sim/{pattern}"), &input).key(format!("{key} {n}")).priority(level);
            match pattern {
                "later" => start.at(SystemTime::UNIX_EPOCH + ms(due)).await,
                "signal" => start.key(key.to_string()).event(event.clone()).await,
                _ => start.await,
            }
        };
        let id = cluster.ask(&mut dice, &start).await.unwrap().id();
        let again = if dice.percent(30) { cluster.ask(&mut dice, &start).await.unwrap().id() } else { id };
        cluster
            .network
            .ledger
            .lock()
            .require(again == id, "a repeated start is told the same instance", || id.to_string());
        ids.push(id);
    }
    (pattern, ids)
}

async fn backfill(cluster: &Cluster, number: u64) -> (&'static str, Vec<InstanceId>) {
    let mut dice = Dice::of((cluster.network.seed, "backfill", number));
    sleep(ms(dice.within(0..3000))).await;
    let now = SystemTime::UNIX_EPOCH + Duration::from_micros(EPOCH as u64);
    let from = now - Duration::from_secs(STARTS * 86_400);
    let runs = cluster.ask(&mut dice, async |engine| {
        engine.schedules().backfill("sim/backfill", from, now, Priority::Low, None).await
    });
    ("backfill", runs.await.unwrap().into_iter().map(|run| run.id).collect())
}

async fn let_all_end(cluster: &Cluster, dice: &mut Dice) -> BTreeMap<InstanceId, Instance> {
    let mut query = Query::default();
    query.limit = Some(1000);
    for _ in 0..300 {
        let instances = cluster.ask(dice, async |engine| engine.instances(query.clone()).await).await.unwrap().items;
        if instances.iter().all(|it| it.status.has_ended()) {
            return instances.into_iter().map(|it| (it.id, it)).collect();
        }
        // Only one that sat through the deaths of four hosts is suspended.
        for suspended in instances.iter().filter(|it| it.status == Status::Suspended) {
            _ = cluster.ask(dice, async |engine| engine.resume(suspended.id).await).await;
        }
        sleep(ms(1000)).await;
    }
    panic!("not every instance has ended");
}

fn check(ledger: &mut Ledger, pattern: &str, told: &[InstanceId], instances: &BTreeMap<InstanceId, Instance>) {
    let at = || format!("{pattern}: {told:?}");
    let output =
        |id: &InstanceId| instances[id].output.as_ref().map(|it| it.parse::<Value>().unwrap()).unwrap_or_default();
    let (mut turns, mut distinct) = (Vec::from_iter(ledger.callers().filter(|id| told.contains(id))), told.to_vec());
    turns.dedup();
    distinct.dedup();
    let must_complete = if pattern == "cancel" { &told[told.len() - 1..] } else { told };
    ledger.require(must_complete.iter().all(|id| instances[id].status == Status::Completed), "no start is lost", at);
    let is_alone = BTreeSet::from_iter(&turns).len() == turns.len();
    let is_in_order = turns.is_sorted_by_key(|id| told.iter().position(|it| it == id));
    match pattern {
        "queue" | "skip" | "cancel" => {
            ledger.require(is_alone && is_in_order, "one at a time, in order of arrival", at)
        }
        "limit" | "backfill" => ledger.require(is_alone, "one at a time for a key", at),
        "debounce" => {
            let has_last_input = |id| output(id)["n"] == json!(told.iter().rposition(|it| it == id));
            ledger.require(told.iter().all(has_last_input), "a burst runs with its last input", at);
        }
        "signal" => {
            let is_whole = distinct.len() == 1 && output(&told[0])["taken"] == json!(Vec::from_iter(0..STARTS));
            ledger.require(is_whole, "one instance takes each event once", at);
        }
        _ => {}
    }
    if distinct.len() < told.len() {
        ledger.note(if pattern == "debounce" { "merged start" } else { "joined start" }, pattern);
    }
}

async fn run(seed: u64, kind: Kind) -> Ledger {
    let (began, mut dice, mut ledger) = (Instant::now(), Dice::of((seed, "patterns")), Ledger::default());
    (ledger.began, ledger.is_traced) = (Some(began), std::env::var_os("TRACE").is_some());
    let ((weather, leases, wakers, delayed), database) = (Default::default(), Database::new(kind));
    let network = Arc::new(Network { seed, began, database, ledger: ledger.into(), weather, leases, wakers, delayed });
    let mut cluster = Cluster::new(network.clone());
    cluster.settings.push(("limits.single.concurrency", "1".to_owned()));
    let machines = 0..cluster.hosts.lock().len();
    join_all(machines.clone().map(|machine| cluster.boot(machine))).await;
    for pattern in PATTERNS.into_iter().chain(["backfill"]) {
        cluster.ask(&mut dice, async |engine| engine.deploy(&source(pattern)).await).await.unwrap();
    }
    let (refusals, lost_replies, lost_notifications) = (dice.pick(&[0, 10]), dice.pick(&[2, 15]), dice.pick(&[0, 100]));
    *network.weather.lock() =
        Weather { refusals, lost_replies, lost_notifications, late_commits: 2, ..Weather::default() };
    let until = Instant::now() + Duration::from_secs(6);
    let storm = async {
        join_all(machines.map(|machine| cluster.torment(machine, until))).await;
        tokio::time::sleep_until(until).await;
        *network.weather.lock() = Weather::default();
    };
    let callers = join_all(PATTERNS.into_iter().flat_map(|pattern| [0, 1].map(|key| call(&cluster, pattern, key))));
    let ((), callers, backfills) =
        futures_util::join!(storm, callers, join_all([0, 1].map(|it| backfill(&cluster, it))));
    let instances = let_all_end(&cluster, &mut dice).await;
    let left = network.database.not_empty(&["ps_admissions", "ps_limit_keys", "ps_permits", "ps_timers"]);
    let mut ledger = std::mem::take(&mut *network.ledger.lock());
    ledger.require(left.is_empty(), "nothing is left behind", || format!("{left:?}"));
    ledger.require(backfills[0] == backfills[1], "asking twice makes no run twice", || format!("{backfills:?}"));
    let told = BTreeSet::from_iter(callers.iter().chain(&backfills).flat_map(|(_, ids)| ids));
    ledger.require(told.into_iter().eq(instances.keys()), "each instance stands for a start", String::new);
    for (pattern, ids) in callers.iter().chain(&backfills) {
        check(&mut ledger, pattern, ids, &instances);
    }
    ledger
}

pub fn explore(kind: Kind, seeds: Range<u64>) {
    let mut total = crate::ledger::Summary::default();
    for seed in seeds.clone() {
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let ran = std::thread::spawn(move || runtime().block_on(run(seed, kind))).join();
        let ledger = ran.unwrap_or_else(|_| panic!("seed {seed} panicked"));
        assert_eq!(ledger.broken, None, "seed {seed}");
        total.add(&ledger.summary);
    }
    // Or the checks would pass for want of anything to check.
    for what in ["crash", "lost reply", "merged start", "joined start", "handler"] {
        assert!(seeds.end - seeds.start < 20 || total.counts.get(what) > Some(&10), "too few of: {what}");
    }
}
