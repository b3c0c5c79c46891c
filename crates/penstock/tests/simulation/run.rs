//! One run: a storm, a calm in which everything must end, and a look at what is left.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use penstock::{Event, Instance, Query, Status};
use tokio::time::{Instant, sleep, timeout};

use crate::callers::{self, Family};
use crate::cluster::{Cluster, ms};
use crate::database::{Database, Kind};
use crate::dice::Dice;
use crate::flows::{self, Script};
use crate::ledger::{Ledger, Summary};
use crate::link::{Network, UNSTORABLE, Weather};
use crate::{backlog, releases, runners, undo};

const STORM: Duration = Duration::from_secs(8);
const PATIENCE: Duration = Duration::from_secs(900);

/// What only an instance that has not ended has use for.
const STATE: [&str; 12] = [
    "ps_attempts",
    "ps_checkpoints",
    "ps_queue",
    "ps_timers",
    "ps_subscriptions",
    "ps_permits",
    "ps_parts",
    "ps_pending_commands",
    "ps_pending_triggers",
    "ps_broadcasts",
    "ps_inbox WHERE NOT is_consumed",
    "ps_instances WHERE is_awaited",
];
const RECORDS: [&str; 10] = [
    "ps_runners",
    "ps_instances",
    "ps_inputs",
    "ps_labels",
    "ps_history",
    "ps_inbox",
    "ps_events",
    "ps_topics",
    "ps_notifications",
    "ps_hosts",
];

struct Run {
    cluster: Rc<Cluster>,
    scripts: Vec<Script>,
    runners: usize,
    dice: Dice,
}

/// With `has_faults`, hosts die and calls to the store fail.
pub async fn run(seed: u64, kind: Kind, has_faults: bool) -> Result<Summary, String> {
    let (began, mut dice) = (Instant::now(), Dice::of(seed));
    let mut ledger = Ledger::default();
    (ledger.began, ledger.is_traced) = (Some(began), std::env::var_os("TRACE").is_some());
    let ((weather, leases, wakers, delayed), database) = (Default::default(), Database::new(kind));
    let network = Arc::new(Network { seed, began, database, ledger: ledger.into(), weather, leases, wakers, delayed });
    // Runners' requests make a run three times as costly, so most have none.
    let runners = if seed % 5 == 3 { dice.within(2..5) as usize } else { 0 };
    let scripts = [("child", None), ("a", Some("child")), ("b", Some("child"))];
    let scripts = scripts.map(|(name, child)| flows::script(&mut dice, name, child, runners > 0)).into();
    let mut run = Run { cluster: Cluster::new(network.clone()).into(), scripts, runners, dice };
    let broken = async {
        while network.ledger.lock().broken.is_none() {
            sleep(ms(500)).await;
        }
    };
    tokio::select! {
        biased;
        () = broken => {}
        ended = timeout(PATIENCE * 2, run.play(has_faults)) => network.ledger.lock().require(ended.is_ok(), "every request is answered", String::new),
    }
    let ledger = network.ledger.lock();
    ledger.broken.clone().map_or(Ok(ledger.summary.clone()), Err)
}

async fn beside<T>(background: impl Future, work: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        output = background.then(|_| std::future::pending()) => output,
        output = work => output,
    }
}

impl Run {
    fn require(&self, is_kept: bool, promise: &str, detail: impl FnOnce() -> String) {
        self.cluster.network.ledger.lock().require(is_kept, promise, detail);
    }

    async fn play(&mut self, has_faults: bool) {
        let (network, machines) = (self.cluster.network.clone(), 0..self.cluster.hosts.lock().len());
        network.database.sql("CREATE TABLE booked (instance text, site text)");
        join_all(machines.clone().map(|machine| self.cluster.boot(machine))).await;
        network.ledger.lock().note("settings", format_args!("{:?}", self.cluster.settings));
        for script in &self.scripts {
            network.ledger.lock().note("flow", &script.source);
            self.cluster.ask(&mut self.dice, async |engine| engine.deploy(&script.source).await).await.unwrap();
        }
        self.cluster.ask(&mut self.dice, async |engine| engine.deploy(&flows::quick()).await).await.unwrap();
        let mut chance = |choices: &[u64]| if has_faults { self.dice.pick(choices) } else { 0 };
        let (refusals, lost_replies, slow_calls) = (chance(&[0, 2, 15]), chance(&[0, 2, 15]), chance(&[0, 0, 5]));
        let (lost_notifications, late_commits, unstorable) =
            (chance(&[0, 30, 100]), chance(&[0, 2]), chance(&[0, 0, 30]));
        *network.weather.lock() =
            Weather { refusals, lost_replies, slow_calls, lost_notifications, late_commits, unstorable };
        let until = Instant::now() + STORM;
        let storm = async {
            join_all(machines.filter(|_| has_faults).map(|machine| self.cluster.torment(machine, until))).await;
            tokio::time::sleep_until(until).await;
            *network.weather.lock() = Weather::default();
            network.ledger.lock().note("calm", "");
        };
        let families = (0..self.dice.within(2..9)).map(|number| callers::family(&self.cluster, &self.scripts, number));
        let (bad, quick) = (callers::bad_requests(&self.cluster, "sim/a"), callers::quick_runs(&self.cluster));
        let shipping = join_all(self.scripts.iter().map(|script| releases::ship(&self.cluster, script)));
        let cluster = self.cluster.clone();
        let calm_at = if has_faults { until } else { Instant::now() };
        let mut runners = join_all((0..self.runners).map(|number| runners::keep_running(&cluster, number, calm_at)));
        let callers =
            async { futures_util::join!(storm, join_all(families), bad, quick, shipping, undo::sagas(&cluster)).1 };
        let families = beside(&mut runners, callers).await;
        let calm = async {
            self.check_suspensions(&families).await;
            let instances = self.let_all_end(&families).await;
            self.check_endings(&families, &instances).await;
        };
        beside(runners, calm).await;
        backlog::check(&self.cluster, &mut self.dice).await;
        self.check_leftovers().await;
    }

    async fn instances(&mut self) -> Vec<Instance> {
        let mut query = Query::default();
        query.limit = Some(1000);
        self.cluster.ask(&mut self.dice, async |engine| engine.instances(query.clone()).await).await.unwrap().items
    }

    async fn check_suspensions(&mut self, families: &[Family]) {
        // Long enough for a dead holder's lease to be ended, by a host that spared it for a while.
        sleep(ms(8000)).await;
        let instances = self.instances().await;
        for Family { id, commands, .. } in families {
            let status = instances.iter().find(|it| it.id == *id).map(|it| it.status);
            self.require(status.is_some(), "1, an acknowledged start is on disk", || id.to_string());
            let has_stopped = status.is_some_and(|status| status == Status::Suspended || status.has_ended());
            let must_have = commands.is_suspended && !commands.may_be_cancelled;
            self.require(has_stopped || !must_have, "1, an acknowledged suspension holds", || {
                format!("{id} {status:?}")
            });
        }
    }

    /// As an operator would, it resumes and retries whatever has stopped, and cancels what a rerun has taken over.
    async fn let_all_end(&mut self, families: &[Family]) -> Vec<Instance> {
        let mut roots = Vec::from_iter(families.iter().map(|it| (it.id, it.script)));
        // A caller whose reply was lost has made a rerun that it does not know of.
        for rerun in self.instances().await {
            let Some(Family { number, script, .. }) = families.iter().find(|it| Some(it.id) == rerun.rerun_of) else {
                continue;
            };
            let events = self.scripts[*script].events.iter().enumerate();
            join_all(events.map(|(at, event)| callers::send(&self.cluster, (*number, rerun.id), at, event))).await;
            roots.push((rerun.id, *script));
        }
        for (id, _) in roots.iter().filter(|it| self.scripts[it.1].is_gated) {
            let gate = Event::new("gate", ()).with("id", id.to_string());
            _ = self.cluster.ask(&mut self.dice, async |engine| engine.send(*id, gate.clone()).await).await;
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            let instances = self.instances().await;
            let mut left =
                instances.iter().filter(|it| !matches!(it.status, Status::Completed | Status::Cancelled)).peekable();
            let Some(first) = left.peek() else { return instances };
            self.require(Instant::now() < deadline, "4 and 6, every instance ends", || format!("{first:#?}"));
            for Instance { id, status, error, .. } in left {
                let is_injected = |text: String| {
                    text.contains("hosts in a row") || text.contains("runners in a row") || text.contains(UNSTORABLE)
                };
                let is_taken_over = error.as_ref().is_some_and(|it| it.to_string().contains("has taken over its work"));
                let is_expected =
                    is_taken_over || error.as_ref().is_none_or(|it| it.status == 503 || is_injected(it.to_string()));
                self.require(is_expected, "only actions fail", || format!("{id}: {error:?}"));
                let help = async |engine: &penstock::Engine| match status {
                    Status::Faulted if is_taken_over => engine.cancel(*id).await,
                    Status::Faulted => engine.retry(*id).await,
                    Status::Suspended => engine.resume(*id).await,
                    _ => Ok(()),
                };
                _ = self.cluster.ask(&mut self.dice, help).await;
            }
            sleep(ms(1000)).await;
        }
    }

    async fn check_endings(&mut self, families: &[Family], instances: &[Instance]) {
        let network = self.cluster.network.clone();
        let rows = network.database.sql("SELECT instance || ' ' || site FROM booked");
        let booked = HashSet::<&String>::from_iter(&rows);
        self.require(booked.len() == rows.len(), "5, a transaction takes effect once", || format!("{rows:?}"));
        let roots = instances.iter().filter(|it| it.parent.or(it.rerun_of).is_none()).count();
        self.require(roots == families.len(), "a key names one instance", || roots.to_string());
        let (mut sound, mut completed) = (HashSet::new(), HashSet::new());
        for child in instances {
            let Some(site) = child.parent.map(|parent| format!("{parent} {}", child.labels["site"])) else { continue };
            // A parent's retry starts a new child in place of one that faulted.
            let has_faulted = network.ledger.lock().faulted.contains(&child.id.to_string());
            self.require(has_faulted || sound.insert(site.clone()), "a child is started once", || site.clone());
            completed.extend((child.status == Status::Completed).then_some(site));
        }
        for Instance { id, status, flow, labels, parent, rerun_of, .. } in instances {
            let script = self.scripts.iter().find(|it| flow.ends_with(&format!("/{}", it.name))).unwrap();
            let commands = &families.iter().find(|it| it.number.to_string() == labels["family"]).unwrap().commands;
            let (ledger, at) = (&mut *network.ledger.lock(), |site: &str| format!("{id} {site}"));
            if *status == Status::Completed {
                let must_be_cancelled = script.is_gated && commands.is_cancelled && rerun_of.is_none();
                ledger.require(!must_be_cancelled, "1, an acknowledged cancel holds", || at(""));
                let [actions, transactions, children] = if rerun_of.is_some() { script.earlier } else { [0; 3] };
                for site in &script.actions[..actions] {
                    ledger.require(!ledger.has_called(*id, site), "a rerun repeats nothing earlier", || at(site));
                }
                for site in &script.actions[actions..] {
                    ledger.require(ledger.has_called(*id, site), "no action is left out", || at(site));
                    ledger.require(ledger.has_succeeded(*id, site), "13, no failure is passed over", || at(site));
                }
                for site in &script.children[children..] {
                    ledger.require(completed.contains(&at(site)), "a child completes", || at(site));
                }
                for site in &script.transactions[transactions..] {
                    ledger.require(booked.contains(&at(site)), "5, a transaction takes effect", || at(site));
                }
                continue;
            }
            let has_rerun = instances.iter().any(|it| it.rerun_of == Some(*id));
            ledger.require(parent.is_some() || commands.may_be_cancelled || has_rerun, "only a cancel cancels", || {
                at("")
            });
            for guard in script.guards.iter().filter(|_| !commands.is_forced) {
                let [entered, left, undone] =
                    ["enter", "leave", "undo"].map(|it| ledger.has_called(*id, &format!("{it} {guard}")));
                ledger.require(!entered || left || undone, "a cancel runs its handlers", || at(guard));
            }
        }
        for operation in
            self.cluster.ask(&mut self.dice, async |engine| engine.operations().list().await).await.unwrap()
        {
            self.require(operation.status == "completed", "an operation outlives its host", || operation.id);
        }
        for Family { id, .. } in families {
            let waited = self.cluster.ask(&mut self.dice, async |engine| engine.handle(*id).wait().await).await;
            self.require(waited.is_ok(), "whoever waits is told the end", || id.to_string());
        }
    }

    async fn check_leftovers(&mut self) {
        let database = &self.cluster.network.database;
        let left = database.not_empty(&STATE);
        self.require(left.is_empty(), "nothing is left behind", || format!("{left:?}"));
        let hosts = std::mem::take(&mut *self.cluster.hosts.lock());
        join_all(hosts.iter().flatten().map(|host| host.0.shutdown())).await;
        let (later, _) = self.cluster.open(Duration::from_secs(100 * 86_400)).await;
        sleep(ms(3000) + runners::LEASE).await;
        later.shutdown().await;
        let left = database.not_empty(&RECORDS);
        self.require(left.is_empty(), "all is purged in the end", || format!("{left:?}"));
    }
}
