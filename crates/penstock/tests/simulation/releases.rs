//! Later versions of the flows, and the operator who ships them: migrations, roll-backs and reruns.
//!
//! A version names and nests its tasks otherwise, and does the same. So every promise about an instance holds across a move.

use penstock::{Command, Engine, Error, InstanceId, Query};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::{Cluster, ms};
use crate::dice::Dice;
use crate::flows::Script;

/// Each with its name for the second task of every list. Instances follow to the patch by themselves.
const VERSIONS: [(&str, &str); 4] = [("1.0.0", "t1"), ("1.0.1", "t1"), ("1.1.0", "u1"), ("2.0.0", "v1")];

struct Editor<'a> {
    dice: Dice,
    second: &'a str,
    wrappers: u64,
}

impl Editor<'_> {
    fn wrapped(&mut self, tasks: Value) -> Value {
        self.wrappers += 1;
        let guard = json!({ "try": tasks, "catch": { "errors": { "with": { "type": "urn:never" } } } });
        json!({ format!("around{}", self.wrappers): self.dice.pick(&[json!({ "do": tasks }), guard]) })
    }

    fn list(&mut self, tasks: &mut Value, may_wrap: bool) {
        for entry in tasks.as_array_mut().into_iter().flatten() {
            let (name, mut task) = entry.as_object().unwrap().clone().into_iter().next().unwrap();
            let settings = &task["metadata"]["penstock"];
            let is_zone = settings["persist"] == false || settings["transaction"] == true;
            let mut is_leaf = true;
            for pointer in ["/do", "/try", "/catch/do", "/fork/branches"] {
                let Some(inner) = task.pointer_mut(pointer) else { continue };
                is_leaf = false;
                self.list(inner, !is_zone);
                if !is_zone && pointer != "/fork/branches" && self.dice.percent(15) {
                    *inner = json!([self.wrapped(inner.clone())]);
                }
            }
            *entry = json!({ if name == "t1" { self.second } else { &name }: task });
            if may_wrap && is_leaf && self.dice.percent(30) {
                *entry = self.wrapped(json!([entry]));
            }
        }
    }
}

fn edited(seed: u64, script: &Script, (version, second): (&str, &str)) -> String {
    let mut flow: Value = serde_json::from_str(&script.source).unwrap();
    flow["document"]["version"] = version.into();
    flow["document"]["metadata"]["penstock"]["follow"] = "patch".into();
    Editor { dice: Dice::of((seed, &script.name, version)), second, wrappers: 0 }.list(&mut flow["do"], true);
    flow.to_string()
}

fn migration(dice: &mut Dice, from: &str) -> Command {
    let ((to, new), old) = (dice.pick(&VERSIONS), VERSIONS.iter().find(|it| it.0 == from).unwrap().1);
    Command::migrate().version(to).map(old, new)
}

/// Deploys the later versions, and then rolls back and migrates whole versions.
pub async fn ship(cluster: &Cluster, script: &Script) {
    let (seed, flow) = (cluster.network.seed, format!("sim/{}", script.name));
    let mut dice = Dice::of((seed, "releases", &script.name));
    sleep(ms(dice.within(0..1500))).await;
    for version in &VERSIONS[1..] {
        let source = edited(seed, script, *version);
        cluster.network.ledger.lock().note("flow", &source);
        cluster.ask(&mut dice, async |engine| engine.deploy(&source).await).await.unwrap();
    }
    for _ in 0..dice.within(0..4) {
        let (promoted, from) = (dice.pick(&VERSIONS).0, dice.pick(&VERSIONS).0);
        cluster.ask(&mut dice, async |engine| engine.flows().promote(&flow, promoted).await).await.unwrap();
        sleep(ms(dice.within(0..2000))).await;
        let (command, mut query) = (migration(&mut dice, from), Query::default());
        query.flow = Some(format!("{flow}@{from}"));
        let start = async |engine: &Engine| engine.operations().start(command.clone(), query.clone()).await;
        let operation = cluster.ask(&mut dice, start).await.unwrap();
        cluster.network.ledger.lock().note("operation", format_args!("{}: {command:?}", operation.id));
    }
}

/// Moves one instance, and runs it again from its third task. A version may not have been deployed yet.
pub async fn mend(cluster: &Cluster, family: u64, id: InstanceId) {
    let mut dice = Dice::of((cluster.network.seed, "mending", family));
    for what in ["migration", "migration", "migration", "rerun"] {
        sleep(ms(dice.within(0..2000))).await;
        let from = cluster.ask(&mut dice, async |engine| engine.instance(id).await).await.unwrap().version;
        let command = if what == "rerun" {
            Command::rerun("t2").version(dice.pick(&VERSIONS).0)
        } else {
            migration(&mut dice, &from)
        };
        let done = cluster.ask(&mut dice, async |engine| engine.apply(id, command.clone()).await).await.map(drop);
        let ledger = &mut *cluster.network.ledger.lock();
        match &done {
            Ok(()) => ledger.note(what, format_args!("{id}: {command:?}")),
            Err(Error::WrongStatus(_) | Error::FlowNotFound(_) | Error::InvalidRequest(_)) => {
                ledger.note("refusal", id)
            }
            Err(error @ Error::Conflicts { .. }) => ledger.note("conflict", format_args!("{id}: {error}")),
            Err(error) => ledger.require(false, "a command is carried out or refused", || format!("{id}: {error}")),
        }
    }
}
