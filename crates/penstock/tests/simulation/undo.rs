//! Sagas that fail, are retried and are cancelled during the storm. Every booking must stand or be undone as it should.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use penstock::{BoxError, Builder, Context, Engine, Fault, InstanceId, Status};
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use crate::cluster::{Cluster, ms};
use crate::dice::Dice;
use crate::ledger::Ledger;
use crate::link::Process;

const FLOW: &str = r#"
document: {dsl: '1.0.3', namespace: sim, name: saga-POLICY, version: '1.0.0', metadata: {penstock: {onFault: POLICY}}}
use:
  functions:
    reserve:
      metadata: {penstock: {undo: unbook}}
      input: {from: '. + {ms: $workflow.input.ms}'}
      call: book
      with: '${ . }'
do:
  - first: {call: reserve, with: {site: first, stage: 1}}
  - both:
      fork:
        branches:
          - one: {call: reserve, with: {site: one, stage: 2}}
          - many:
              metadata: {penstock: {concurrency: 2}}
              for: {in: [a, b, c]}
              do: [each: {call: reserve, with: {site: '${ $item }', stage: 2}}]
          - flaky: {call: reserve, with: {site: flaky, stage: 2, fails: '${ $workflow.input.fails }'}}
  - extras:
      try:
        - extra: {call: reserve, with: {site: extra, stage: 3}}
        - jam: {raise: {error: {type: 'urn:jam', status: 409}}}
      catch: {errors: {with: {status: 409}}}
  - pause: {wait: PT0.4S}
  - last: {call: reserve, with: {site: last, stage: 4, fails: '${ $workflow.input.fails }'}}
"#;
/// What a completed instance has booked.
const SITES: [&str; 7] = ["a", "b", "c", "first", "flaky", "last", "one"];
const SOLD_OUT: u16 = 410;
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
struct Booking {
    site: String,
    /// Each booking follows all those of a lower stage.
    stage: u64,
    ms: u64,
    /// How often it fails before it succeeds.
    #[serde(default)]
    fails: u64,
}

#[derive(Deserialize)]
struct Undo {
    input: Booking,
    /// The idempotency key of the booking.
    output: String,
}

/// The service's records, for each instance.
#[derive(Default)]
pub struct Books(HashMap<InstanceId, Account>);

#[derive(Default)]
struct Account {
    /// By site: the key and the stage of the booking that stands.
    standing: BTreeMap<String, (String, u64)>,
    undone_keys: Vec<String>,
    /// By site: the key of a booking that has failed, until the next call.
    failed: HashMap<String, String>,
    calls: HashMap<String, u64>,
}

impl Account {
    fn count_call(&mut self, what: &str) -> u64 {
        let count = self.calls.entry(what.to_owned()).or_default();
        *count += 1;
        *count
    }
}

/// Does what a call does at once, and replies after a while.
async fn serve<T>(process: Arc<Process>, takes: u64, act: impl FnOnce(&mut Ledger) -> T) -> T {
    if process.is_dead.load(Relaxed) {
        std::future::pending::<()>().await;
    }
    let reply = act(&mut process.network.ledger.lock());
    sleep(ms(takes)).await;
    process.awake().await;
    reply
}

pub fn with_functions(builder: Builder, process: &Arc<Process>) -> Builder {
    let [first, second] = [process.clone(), process.clone()];
    let builder = builder.function("book", move |booking, context| book(first.clone(), booking, context));
    builder.function("unbook", move |undo, context| unbook(second.clone(), undo, context))
}

async fn book(process: Arc<Process>, booking: Booking, context: Context) -> Result<String, BoxError> {
    let (id, key, Booking { site, stage, ms, fails }) = (context.instance_id(), context.idempotency_key(), booking);
    let act = |ledger: &mut Ledger| {
        ledger.note("booking", format_args!("{id} {site} {key}"));
        let account = ledger.books.0.entry(id).or_default();
        let is_kept = account.failed.remove(&site).is_none_or(|failed| failed == key);
        ledger.require(is_kept, "12, work that was not undone keeps its key", || format!("{id} {site}"));
        let account = ledger.books.0.entry(id).or_default();
        if account.count_call(&site) <= fails {
            account.failed.insert(site, key);
            return Err(Fault::new("urn:sold-out", SOLD_OUT).into());
        }
        let is_new_key = !account.undone_keys.contains(&key);
        let is_only = account.standing.entry(site.clone()).or_insert((key.clone(), stage)).0 == key;
        ledger
            .require(is_new_key, "12, work that is done again after its undo has a new key", || format!("{id} {site}"));
        ledger.require(is_only, "12, work that stands keeps its key", || format!("{id} {site}"));
        Ok(key)
    };
    serve(process, ms, act).await
}

/// The first undo of each booking of the first stage fails.
async fn unbook(process: Arc<Process>, Undo { input, output: key }: Undo, context: Context) -> Result<(), BoxError> {
    let (id, Booking { site, stage, ms, .. }) = (context.instance_id(), input);
    let act = |ledger: &mut Ledger| {
        ledger.note("undo", format_args!("{id} {site} {key}"));
        let account = ledger.books.0.entry(id).or_default();
        if account.count_call(&key) == 1 && stage == 1 {
            return Err(Fault::new("urn:busy", 503).into());
        }
        let is_last = account.standing.values().all(|later| later.1 <= stage);
        let stands = account.standing.get(&site).is_some_and(|booked| booked.0 == key);
        if stands {
            account.standing.remove(&site);
            account.undone_keys.push(key.clone());
        }
        let was_booked = account.undone_keys.contains(&key);
        ledger.require(was_booked, "only work that was done is undone", || format!("{id} {site}"));
        ledger.require(is_last, "undos run in reverse order", || format!("{id} {site}"));
        Ok(())
    };
    serve(process, ms, act).await
}

pub async fn sagas(cluster: &Cluster) {
    let mut dice = Dice::of((cluster.network.seed, "sagas"));
    let (policy, count) = (dice.pick(&["keep", "undo"]), dice.pick(&[0, 3]));
    if count > 0 {
        cluster.ask(&mut dice, async |engine| engine.deploy(&FLOW.replace("POLICY", policy)).await).await.unwrap();
        join_all((0..count).map(|number| saga(cluster, policy, number))).await;
    }
}

/// Sees one instance to its end as an operator would, and then deletes it.
async fn saga(cluster: &Cluster, policy: &str, number: u64) {
    let mut dice = Dice::of((cluster.network.seed, "saga", number));
    let input = json!({ "ms": dice.pick(&[5, 40, 300]), "fails": dice.within(0..2) });
    sleep(ms(dice.within(0..3000))).await;
    let (flow, key) = (format!("sim/saga-{policy}"), format!("saga {number}"));
    let id = cluster.ask(&mut dice, async |engine| engine.start(&flow, &input).key(&key).await).await.unwrap().id();
    let require = |expected: &[&str], promise: &str| {
        let ledger = &mut *cluster.network.ledger.lock();
        let standing = Vec::from_iter(ledger.books.0.entry(id).or_default().standing.keys().cloned());
        ledger.require(standing == expected, promise, || format!("{id} has {standing:?}"));
    };
    loop {
        sleep(ms(dice.within(1..700))).await;
        let instance = cluster.ask(&mut dice, async |engine| engine.instance(id).await).await.unwrap();
        let is_sold_out = instance.error.is_some_and(|error| error.status == SOLD_OUT);
        let is_in_time = cluster.network.began.elapsed() < PATIENCE;
        cluster.network.ledger.lock().require(is_in_time, "every saga ends", || id.to_string());
        match instance.status {
            Status::Completed => break require(&SITES, "what completes keeps its work"),
            Status::Cancelled => break require(&[], "a cancel undoes all that was done"),
            Status::Faulted if is_sold_out && policy == "undo" => require(&[], "`onFault: undo` undoes all"),
            _ => {}
        }
        let cancels = dice.percent(if instance.status == Status::Faulted { 30 } else { 8 });
        let command = async |engine: &Engine| match instance.status {
            _ if cancels => engine.cancel(id).await,
            Status::Faulted => engine.retry(id).await,
            Status::Suspended => engine.resume(id).await,
            _ => Ok(()),
        };
        _ = cluster.ask(&mut dice, command).await;
    }
    _ = cluster.ask(&mut dice, async |engine| engine.delete(id).await).await;
}
