//! Promise 9: high work behind a backlog of low work that waits for the same thing.

use futures_util::future::join_all;
use penstock::{Engine, Event, InstanceId, Priority, Status};
use serde_json::json;
use tokio::time::sleep;

use crate::cluster::{Cluster, ms};
use crate::dice::Dice;

const LOW: u64 = 60;
/// While a high instance is read from the store and waits for an action in flight, each worker may begin so many low ones.
const OVERTAKERS_PER_WORKER: usize = 4;

async fn start(cluster: &Cluster, wait: &str, level: Priority, number: u64) -> InstanceId {
    let input = json!({ "family": 1000 + number, "wait": wait, "level": level.as_str() });
    let start = async |engine: &Engine| engine.start("sim/backlog", &input).priority(level).await;
    cluster.ask(&mut Dice::of((cluster.network.seed, "backlog", number)), start).await.unwrap().id()
}

/// For hosts that have calmed down. With many workers, so short a backlog would be gone at once.
pub async fn check(cluster: &Cluster, dice: &mut Dice) {
    let workers = cluster.setting("queue.workers").parse::<usize>().unwrap() / 2 * cluster.hosts.lock().len();
    if cluster.setting("queue.profile") != "responsive" || workers > 6 {
        return;
    }
    // Under skew, a timer is due at another moment on each host.
    let waits = &["timer", "worker", "event", "permit"][usize::from(cluster.skew > 0)..];
    let (wait, ledger) = (dice.pick(waits), &cluster.network.ledger);
    cluster.ask(dice, async |engine| engine.deploy(&crate::flows::backlog()).await).await.unwrap();
    let mut ids = join_all((0..LOW).map(|number| start(cluster, wait, Priority::Low, number))).await;
    let mut before = ledger.lock().sites_called().count();
    ids.push(start(cluster, wait, Priority::High, LOW).await);
    if matches!(wait, "timer" | "event") {
        sleep(ms(5000)).await;
        before = ledger.lock().sites_called().count();
        cluster.ask(dice, async |engine| engine.publish(Event::new("go", ())).await).await.unwrap();
    }
    for id in ids {
        let status = cluster.ask(dice, async |engine| engine.handle(id).wait().await).await.unwrap().status;
        ledger.lock().require(status == Status::Completed, "9, no low work is starved", || id.to_string());
    }
    let ledger = &mut *ledger.lock();
    let overtakers = ledger.sites_called().position(|site| site == "high").unwrap().saturating_sub(before);
    let detail = format!("{overtakers} low actions went first, on {workers} workers, when all waited for a {wait}");
    ledger.note("backlog", &detail);
    ledger.require(overtakers <= OVERTAKERS_PER_WORKER * workers, "9, no backlog delays high work", || detail);
}
