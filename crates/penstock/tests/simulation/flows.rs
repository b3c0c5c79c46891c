//! Makes up flows, and says what a run of each must do.
//!
//! The data that goes from task to task is the receipts of the latest actions. So each action tells the ledger which
//! results it follows from.

use serde_json::{Value, json};

use crate::dice::Dice;
use crate::runners::POOLS;

pub const CONCURRENCY: usize = 2;

#[derive(Debug, Default)]
pub struct Script {
    pub name: String,
    pub source: String,
    /// The sites of the actions that a completed instance has called, and of the transactions that it has made.
    pub actions: Vec<String>,
    pub transactions: Vec<String>,
    /// The sites at which a completed instance has started a child.
    pub children: Vec<String>,
    /// How many of the actions, transactions and children come before its third task, from which it is run again.
    pub earlier: [usize; 3],
    /// The type of each event that it needs, and whether that is sent to it and not published.
    pub events: Vec<(String, bool)>,
    /// The `try` tasks whose handlers a cancel must run.
    pub guards: Vec<String>,
    /// It ends only after an event that comes when the faults have stopped.
    pub is_gated: bool,
}

#[derive(Clone)]
struct Place {
    depth: u64,
    /// The number of passes of each loop around it.
    loops: Vec<u64>,
    /// No race or timeout around it can skip it.
    is_certain: bool,
    /// Its results may be lost in a crash.
    is_loose: bool,
    is_parallel: bool,
    is_in_zone: bool,
}

struct Writer<'a> {
    dice: &'a mut Dice,
    script: Script,
    nodes: u64,
    /// The percentage of its actions that go to runners.
    pooled_share: u64,
    /// The flow that it may start. One that has none is itself a child, and does not listen.
    child: Option<&'a str>,
}

fn ours(settings: Value) -> Value {
    json!({ "penstock": settings })
}

fn with(mut task: Value, more: Value) -> Value {
    task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    task
}

fn list(tasks: impl IntoIterator<Item = Value>) -> Value {
    tasks.into_iter().enumerate().map(|(at, task)| json!({ format!("t{at}"): task })).collect()
}

impl Place {
    /// An expression for the site of a node: its name, and the pass of each loop.
    fn site(&self, name: &str) -> String {
        format!("${{ \"{name}{}\" }}", String::from_iter((0..self.loops.len()).map(|at| format!(r"/\($pass{at})"))))
    }

    fn sites(&self, name: &str) -> Vec<String> {
        let passes = |sites: Vec<String>, count: &u64| {
            sites.iter().flat_map(|site| (0..*count).map(move |pass| format!("{site}/{pass}"))).collect()
        };
        self.loops.iter().fold(vec![name.to_owned()], passes)
    }

    fn certain_sites(&self, name: &str) -> Vec<String> {
        if self.is_certain { self.sites(name) } else { Vec::new() }
    }
}

impl Writer<'_> {
    fn name(&mut self) -> String {
        self.nodes += 1;
        format!("{}{}", self.script.name, self.nodes)
    }

    fn named_action(&mut self, name: &str, place: &Place, more: Value) -> Value {
        self.script.actions.extend(place.certain_sites(name));
        let arguments = json!({
            "family": "${ $workflow.input.family }", "site": place.site(name), "after": "${ [.] | flatten }",
            "ms": self.dice.pick(&[0, 5, 40, 300]), "is_loose": place.is_loose, "secret": "${ $secrets.key }",
        });
        let mut task = json!({ "call": "act", "with": with(arguments, more) });
        if !place.is_in_zone && self.dice.percent(self.pooled_share) {
            task["metadata"] = ours(json!({ "pool": self.dice.pick(&POOLS) }));
        }
        task
    }

    fn action(&mut self, place: &Place, more: Value) -> Value {
        let name = self.name();
        self.named_action(&name, place, more)
    }

    fn tasks(&mut self, place: &Place) -> Value {
        let inner = Place { depth: place.depth + 1, ..place.clone() };
        list(Vec::from_iter((0..self.dice.within(1..4)).map(|_| self.task(&inner))))
    }

    fn task(&mut self, place: &Place) -> Value {
        match self.dice.within(0..if place.depth < 3 { 16 } else { 10 }) {
            0 => self.wait(place),
            1 | 2 if self.child.is_some() => self.listen(place),
            3 => self.transaction(place),
            4 => {
                let fails = json!({ "fails": self.dice.within(1..3) });
                let catch = json!({ "errors": { "with": { "status": 503 } }, "retry": { "delay": "PT0.2S" } });
                json!({ "try": list([self.action(place, fails)]), "catch": catch })
            }
            5 if self.dice.percent(30) => self.action(place, json!({ "fails": 1 })),
            6 => {
                let name = self.dice.pick(&["seats", "pace"]);
                let mut task = self.action(place, json!({ "limit": name }));
                task["metadata"]["penstock"]["limit"] = name.into();
                task
            }
            7 if self.child.is_some() => {
                let (name, is_awaited) = (self.name(), self.dice.percent(80));
                self.script.children.extend(place.certain_sites(&name));
                let input = json!({ "family": "${ $workflow.input.family }", "site": place.site(&name) });
                let workflow = json!({ "namespace": "sim", "name": self.child, "input": input });
                json!({ "run": { "workflow": workflow, "await": is_awaited }, "output": { "as": "$input" } })
            }
            8 if !place.is_parallel => {
                let inside = Place { is_loose: true, is_in_zone: true, ..place.clone() };
                let actions = [self.action(&inside, json!({})), self.action(&inside, json!({}))];
                json!({ "metadata": ours(json!({ "persist": false })), "do": list(actions) })
            }
            10 | 11 => self.each(place),
            12 => {
                let compete = self.dice.percent(30);
                let inside = Place { is_parallel: true, is_certain: place.is_certain && !compete, ..place.clone() };
                json!({ "fork": { "compete": compete, "branches": self.tasks(&inside) } })
            }
            13 => {
                let tasks = self.tasks(&Place { is_certain: false, ..place.clone() });
                let hasty =
                    json!({ "do": tasks, "timeout": { "after": { "milliseconds": self.dice.within(1..1500) } } });
                json!({ "try": list([hasty]), "catch": { "errors": { "with": { "status": 408 } } } })
            }
            14 | 15 => self.guard(place),
            _ => self.action(place, json!({})),
        }
    }

    fn wait(&mut self, place: &Place) -> Value {
        let ms = self.dice.pick(&[10, 400, 3000]);
        let check = json!({ "after": "${ [.data] | flatten }", "not_before": format!("${{ .at + {ms} }}") });
        let mark = json!({ "set": { "data": "${ . }", "at": "${ now * 1000 | floor }" } });
        json!({ "do": list([mark, json!({ "wait": { "milliseconds": ms } }), self.action(place, check)]) })
    }

    fn listen(&mut self, place: &Place) -> Value {
        let (kind, is_direct) = (self.name(), self.dice.percent(40));
        self.script.events.extend(place.sites("").iter().map(|_| (kind.clone(), is_direct)));
        let mut filter = json!({ "with": { "type": kind } });
        if !is_direct {
            filter["correlate"] = json!({ "family": { "from": ".data", "expect": "${ $workflow.input.family }" } });
        }
        let output = json!({ "as": "{ data: $input, event: .[0].id }" });
        let listen = json!({ "listen": { "to": { "one": filter }, "read": "envelope" }, "output": output });
        let report = json!({ "after": "${ [.data] | flatten }", "event": "${ .event }" });
        json!({ "do": list([listen, self.action(place, report)]) })
    }

    fn transaction(&mut self, place: &Place) -> Value {
        let name = self.name();
        self.script.transactions.extend(place.certain_sites(&name));
        let params = json!(["${ $workflow.id }", place.site(&name)]);
        let insert =
            json!({ "call": "sql", "with": { "query": "insert into booked values ($1, $2)", "params": params } });
        json!({ "metadata": ours(json!({ "transaction": true })), "do": list([insert]), "output": { "as": "$input" } })
    }

    fn each(&mut self, place: &Place) -> Value {
        let (count, is_parallel, mut inside) = (self.dice.within(2..4), self.dice.percent(40), place.clone());
        inside.loops.push(count);
        inside.is_parallel |= is_parallel;
        let each = json!({ "in": format!("[range({count})]"), "each": format!("pass{}", place.loops.len()) });
        let task = json!({ "for": each, "do": self.tasks(&inside) });
        if is_parallel { with(task, json!({ "metadata": ours(json!({ "concurrency": 2 })) })) } else { task }
    }

    fn guard(&mut self, place: &Place) -> Value {
        let name = self.name();
        self.script.guards.extend(if place.is_loose { Vec::new() } else { place.certain_sites(&name) });
        let enter = self.named_action(&format!("enter {name}"), place, json!({}));
        let body = json!({ "do": self.tasks(place) });
        let leave = self.named_action(&format!("leave {name}"), place, json!({}));
        let undo = self.named_action(&format!("undo {name}"), &Place { is_certain: false, ..place.clone() }, json!({}));
        let catch = json!({ "errors": { "with": { "status": 418 } }, "do": list([undo]) });
        json!({ "metadata": ours(json!({ "catchCancel": true })), "try": list([enter, body, leave]), "catch": catch })
    }
}

pub fn script(dice: &mut Dice, name: &str, child: Option<&str>, has_runners: bool) -> Script {
    let (is_manual, is_gated) = (dice.percent(10), child.is_some() && dice.percent(30));
    let mut settings = json!({ "labels": { "family": "${ .family }", "site": "${ .site // 0 }" } });
    for (key, value, is_set) in [
        ("checkpoint", "manual", is_manual),
        ("priority", dice.pick(&["high", "low"]), dice.percent(40)),
        ("fairnessKey", "${ .family % 3 }", dice.percent(40)),
        ("limit", "whole", child.is_some() && !is_gated && dice.percent(15)),
    ] {
        is_set.then(|| settings[key] = value.into());
    }
    let script = Script { name: name.to_owned(), is_gated, ..Script::default() };
    let pooled_share = if has_runners { dice.pick(&[30, 90]) } else { 0 };
    let mut writer = Writer { dice, script, nodes: 0, pooled_share, child };
    let depth = if child.is_some() { 0 } else { 1 };
    let place = Place {
        depth,
        loops: Vec::new(),
        is_certain: true,
        is_loose: is_manual,
        is_parallel: false,
        is_in_zone: false,
    };
    // A value large enough to be stored apart from the snapshot.
    let begin = json!({ "set": "${ [] }", "export": { "as": r#"{ large: ("x" * 20000) }"# } });
    let mut tasks = vec![begin, json!({ "do": writer.tasks(&place) })];
    writer.script.earlier =
        [&writer.script.actions, &writer.script.transactions, &writer.script.children].map(Vec::len);
    tasks.push(json!({ "do": writer.tasks(&place) }));
    tasks.extend(is_gated.then(|| json!({ "listen": { "to": { "one": { "with": { "type": "gate" } } } } })));
    let document =
        json!({ "dsl": "1.0.3", "namespace": "sim", "name": name, "version": "1.0.0", "metadata": ours(settings) });
    let source = json!({ "document": document, "use": { "secrets": ["key"] }, "do": list(tasks) }).to_string();
    Script { source, ..writer.script }
}

fn fixed(name: &str, tasks: Vec<Value>) -> String {
    let document = json!({ "dsl": "1.0.3", "namespace": "sim", "name": name, "version": "1.0.0" });
    json!({ "document": document, "do": list(tasks) }).to_string()
}

fn fixed_action(site: &str, more: Value) -> Value {
    let arguments = json!({
        "family": "${ $workflow.input.family }", "site": site, "after": [], "ms": 40, "is_loose": false, "secret": "",
    });
    json!({ "call": "act", "with": with(arguments, more) })
}

pub fn quick() -> String {
    let [first, second] = ["first", "second"].map(|site| fixed_action(site, json!({ "is_quick": true })));
    fixed("quick", vec![first, json!({ "emit": { "event": { "with": { "type": "quick" } } } }), second])
}

/// It waits in the way that its input's `wait` names, and then acts at the site that is named after its level.
pub fn backlog() -> String {
    let only_if = |wait: &str, task| with(task, json!({ "if": format!("$workflow.input.wait == \"{wait}\"") }));
    let action = fixed_action("${ $workflow.input.level }", json!({}));
    let limited = with(action.clone(), json!({ "metadata": ours(json!({ "limit": "seats" })), "then": "end" }));
    let listen = json!({ "listen": { "to": { "one": { "with": { "type": "go" } } } } });
    let waits = [only_if("timer", json!({ "wait": "PT5S" })), only_if("event", listen), only_if("permit", limited)];
    fixed("backlog", waits.into_iter().chain([action]).collect())
}
