//! Those who start instances, send them events and command them. Each asks again until it is acknowledged.

use futures_util::future::join_all;
use penstock::{Error, Event, InstanceId, Priority};
use serde_json::json;
use tokio::time::sleep;

use crate::cluster::{Cluster, ms};
use crate::dice::Dice;
use crate::flows::Script;
use crate::link::UNSTORABLE;
use crate::releases;

/// An instance that a caller started, and what was acknowledged of it.
#[derive(Debug)]
pub struct Family {
    pub number: u64,
    pub id: InstanceId,
    pub script: usize,
    pub commands: Commands,
}

#[derive(Debug, Default)]
pub struct Commands {
    /// A cancel was asked for, whether or not it was acknowledged.
    pub may_be_cancelled: bool,
    pub is_cancelled: bool,
    pub is_forced: bool,
    pub is_suspended: bool,
}

pub async fn family(cluster: &Cluster, scripts: &[Script], number: u64) -> Family {
    let mut dice = Dice::of((cluster.network.seed, "family", number));
    let (script, level, is_foreground) =
        (dice.within(1..scripts.len() as u64) as usize, dice.pick(&Priority::ALL), dice.percent(15));
    sleep(ms(dice.within(0..3000))).await;
    let start = async |engine: &penstock::Engine| {
        let start = engine.start(&format!("sim/{}", scripts[script].name), json!({ "family": number }));
        let start = start.key(number.to_string()).priority(level);
        match if is_foreground { start.foreground().await } else { start.await } {
            Err(Error::Busy(_)) => {
                engine
                    .start(&format!("sim/{}", scripts[script].name), json!({ "family": number }))
                    .key(number.to_string())
                    .await
            }
            started => started,
        }
    };
    let id = cluster.ask(&mut dice, start).await.unwrap().id();
    cluster.network.ledger.lock().note("start", format_args!("{id} of {}, family {number}", scripts[script].name));
    let events = scripts[script].events.iter().enumerate().map(|(at, event)| send(cluster, (number, id), at, event));
    let (_, commands, ()) =
        futures_util::join!(join_all(events), command(cluster, &mut dice, id), releases::mend(cluster, number, id));
    Family { number, id, script, commands }
}

pub async fn send(cluster: &Cluster, (family, id): (u64, InstanceId), at: usize, (kind, is_direct): &(String, bool)) {
    let mut dice = Dice::of((cluster.network.seed, "event", family, at));
    let name = format!("{id}-{at}");
    let (event, waits) = (Event::new(kind, family).with("id", &name), dice.percent(30));
    let submission = async |engine: &penstock::Engine| match is_direct {
        true if waits => engine.send_and_wait(id, event.clone(), ms(300)).await.map(drop),
        true => engine.send(id, event.clone()).await.map(drop),
        false => engine.publish(event.clone()).await.map(drop),
    };
    for gap in [5000, 100].into_iter().take(dice.within(1..3) as usize) {
        sleep(ms(dice.within(0..gap))).await;
        let sent = cluster.ask(&mut dice, &submission).await;
        assert!(matches!(sent, Ok(()) | Err(Error::WrongStatus(_) | Error::TakenOver(_))), "{sent:?}");
        cluster.network.ledger.lock().note("event", format_args!("{name} of {kind} for {id}: {sent:?}"));
    }
}

async fn command(cluster: &Cluster, dice: &mut Dice, id: InstanceId) -> Commands {
    let mut commands = Commands::default();
    for _ in 0..dice.pick(&[0, 0, 1, 1, 3]) {
        sleep(ms(dice.within(0..1500))).await;
        let verb = dice.pick(&["suspend", "suspend", "resume", "priority", "retry", "cancel", "cancel", "force"]);
        let level = dice.pick(&Priority::ALL);
        let request = async |engine: &penstock::Engine| match verb {
            "suspend" => engine.suspend(id).await,
            "resume" => engine.resume(id).await,
            "priority" => engine.set_priority(id, level).await,
            "retry" => engine.retry_now(id).await,
            "cancel" => engine.cancel(id).await,
            _ => engine.force_cancel(id).await,
        };
        let done = cluster.ask(dice, request).await;
        assert!(matches!(done, Ok(()) | Err(Error::WrongStatus(_))), "{done:?}");
        cluster.network.ledger.lock().note("command", format_args!("{verb} {id}: {done:?}"));
        match verb {
            "suspend" => commands.is_suspended |= done.is_ok(),
            "resume" | "retry" => commands.is_suspended = false,
            "cancel" | "force" => {
                commands.may_be_cancelled = true;
                commands.is_cancelled |= done.is_ok();
                commands.is_forced |= verb == "force";
            }
            _ => {}
        }
    }
    commands
}

/// Sends what the database refuses for good. The other callers' requests share its batches, and are not refused.
pub async fn bad_requests(cluster: &Cluster, flow: &str) {
    let mut dice = Dice::of((cluster.network.seed, "bad requests"));
    for _ in 0..dice.pick(&[0, 4]) {
        sleep(ms(dice.within(0..1500))).await;
        let is_start = dice.percent(50);
        let request = async |engine: &penstock::Engine| match is_start {
            true => engine.start(flow, json!({ "family": 99 })).key(UNSTORABLE).await.map(drop),
            false => engine.publish(Event::new("bad", ()).with("id", UNSTORABLE)).await.map(drop),
        };
        let refused = cluster.ask(&mut dice, request).await;
        let ledger = &mut *cluster.network.ledger.lock();
        ledger.note("refused request", format_args!("{refused:?}"));
        ledger.require(matches!(refused, Err(Error::Store(_))), "10, what cannot be stored is refused", String::new);
    }
}

/// A quick run that is lost with its host is started afresh, as another instance.
pub async fn quick_runs(cluster: &Cluster) {
    let mut dice = Dice::of((cluster.network.seed, "quick runs"));
    for number in 0..dice.pick(&[0, 6]) {
        sleep(ms(dice.within(0..1000))).await;
        let level = dice.pick(&Priority::ALL);
        let run = async |engine: &penstock::Engine| {
            let handle = engine.start("sim/quick", json!({ "family": 100 + number })).priority(level).quick().await?;
            Ok((handle.id(), handle.output::<serde_json::Value>().await?))
        };
        let (id, _) = cluster.ask(&mut dice, run).await.unwrap();
        let ledger = &mut *cluster.network.ledger.lock();
        ledger.note("quick run", id);
        let is_whole = ["first", "second"].iter().all(|site| ledger.has_succeeded(id, site));
        ledger.require(is_whole, "a quick run leaves no action out", || id.to_string());
    }
}
