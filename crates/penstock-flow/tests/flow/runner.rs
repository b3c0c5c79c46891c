//! Drives a machine with a virtual clock and stub actions.
//!
//! The function `act` returns its arguments after `takes` milliseconds, but fails with status 503 the first
//! `fails` times that it sees a key, asking for a pause of `retryAfter` milliseconds. Other actions return "reply".
//! A child does the same with its input, and counts its failures by task. One that is continued completes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use penstock_flow::action::Action;
use penstock_flow::machine::{Beginnings, Child, Conflict, Effects, Entry, Ledger, Machine, Message, Progress, Ticket};
use penstock_flow::{Diagnostic, Environment, Fault, Flow, Functions, InvalidFlow, Timestamp, Value, load};
use uuid::Uuid;

pub const ID: Uuid = Uuid::from_u128(7);
pub const DOCUMENT: &str = "document: {dsl: '1.0.3', namespace: test, name: sample, version: '0.1.0'}";
/// 2030-01-01T00:00:00Z.
const START_MICROS: i64 = 1_893_456_000_000_000;

pub fn at(millis: u64) -> Timestamp {
    Timestamp::from_micros(START_MICROS) + Duration::from_millis(millis)
}

#[track_caller]
pub fn json(text: &str) -> Value {
    Value::from_json(text.as_bytes()).unwrap_or_else(|error| panic!("{error} in {text}"))
}

/// A whole file from an indented list of tasks, or from top-level keys. `body` begins on line 3.
pub fn source(body: &str) -> String {
    let body = body.trim_start_matches('\n');
    let indent = body.len() - body.trim_start().len();
    let lines: Vec<_> = body.lines().map(|line| line.get(indent..).unwrap_or_default()).collect();
    format!("{DOCUMENT}\n{}\n{}\n", if lines[0].starts_with('-') { "do:" } else { "" }, lines.join("\n"))
}

pub fn load_file(source: &str) -> Result<Flow, InvalidFlow> {
    load(source, Functions::Only(&["act"]))
}

#[track_caller]
pub fn flow(body: &str) -> Flow {
    load_file(&source(body)).unwrap_or_else(|invalid| panic!("{invalid}"))
}

#[track_caller]
pub fn diagnostics(source: &str) -> Vec<Diagnostic> {
    load_file(source).err().unwrap_or_else(|| panic!("this loaded:\n{source}")).diagnostics
}

/// Asserts that the flow has one error, and that its message contains `words`.
#[track_caller]
pub fn refused(body: &str, words: &str) -> Diagnostic {
    let mut found = diagnostics(&source(body));
    assert!(found.len() == 1 && found[0].message.contains(words), "wanted only `{words}`, got {found:#?}");
    found.remove(0)
}

#[track_caller]
pub fn assert_output(body: &str, input: &str, expected: &str) -> Run {
    let mut run = Run::new(body, input);
    assert_eq!(run.finish(), Ok(json(expected)));
    run
}

/// Asserts a standard error, of the kind that ends its URI.
#[track_caller]
pub fn assert_fault(body: &str, input: &str, kind: &str, instance: &str) -> Fault {
    let fault = Run::new(body, input).finish().unwrap_err();
    let status = [("timeout", 408), ("runtime", 500)].iter().find(|it| it.0 == kind).map_or(400, |it| it.1);
    assert_eq!(fault.kind, format!("https://open-workflow-specification.org/spec/1.0.0/errors/{kind}"), "{fault}");
    assert_eq!((fault.status, fault.instance.as_deref()), (status, Some(instance)), "{fault}");
    assert!(fault.title.is_some() && fault.detail.is_some());
    fault
}

#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub millis: u64,
    pub key: String,
    pub action: Action,
}

/// All that the world sees of a run.
#[derive(Debug, Default, PartialEq)]
pub struct Seen {
    pub calls: Vec<Call>,
    pub cancelled: Vec<String>,
    pub events: Vec<Value>,
    pub children: Vec<Child>,
    pub abandoned: Vec<Uuid>,
    pub history: Vec<Entry>,
    pub labels: BTreeMap<String, Option<String>>,
}

struct InFlight {
    /// `None` from a reload until the machine asks for it again.
    ticket: Option<Ticket>,
    call: Call,
    ends: u64,
    result: Result<Value, Fault>,
}

pub struct Run {
    pub machine: Machine,
    pub id: Uuid,
    pub millis: u64,
    pub budget: usize,
    pub seen: Seen,
    pub parts: BTreeMap<u64, Vec<u8>>,
    /// The bytes of all its snapshots and parts.
    pub written: usize,
    /// The messages that are neither consumed nor declined.
    pub inbox: Vec<Message>,
    pub beginnings: Beginnings,
    /// The bytes of all its bookmarks.
    pub bookmarked: usize,
    posted: i64,
    ledger: Ledger,
    input: Value,
    in_flight: Vec<InFlight>,
    /// The awaited ones, with when and how each ends.
    children: Vec<(Uuid, u64, String)>,
}

impl Run {
    #[track_caller]
    pub fn new(body: &str, input: &str) -> Self {
        Self::of(Arc::new(flow(body)), ID, json(input))
    }

    pub fn of(flow: Arc<Flow>, id: Uuid, input: Value) -> Self {
        let machine = Machine::new(flow, id, input.clone());
        let (seen, parts, written, inbox, posted, ledger, in_flight, children) = Default::default();
        Self {
            machine,
            id,
            millis: 0,
            budget: 1000,
            seen,
            parts,
            written,
            inbox,
            beginnings: Beginnings::new(input.clone()),
            bookmarked: 0,
            posted,
            ledger,
            input,
            in_flight,
            children,
        }
    }

    /// Gives its machine a host's secrets and variables.
    pub fn with(mut self, secrets: &[(&str, &str)], vars: &str) -> Self {
        let secrets = secrets.iter().map(|(name, text)| (name.to_string(), text.to_string()));
        self.machine = self.machine.with_environment(Arc::new(Environment::new(secrets, json(vars))));
        self
    }

    pub fn call_times(&self) -> Vec<u64> {
        self.seen.calls.iter().map(|call| call.millis).collect()
    }

    pub fn keys(&self) -> Vec<String> {
        self.seen.calls.iter().map(|call| call.key.clone()).collect()
    }

    pub fn actions_in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// Gives the snapshot, and keeps its parts as a store would.
    pub fn save(&mut self) -> Vec<u8> {
        let snapshot = self.machine.snapshot(&mut self.ledger);
        snapshot.dropped.iter().for_each(|number| assert!(self.parts.remove(number).is_some()));
        self.written += snapshot.bytes.len() + snapshot.parts.iter().map(|part| part.1.len()).sum::<usize>();
        snapshot.parts.into_iter().for_each(|(number, part)| assert!(self.parts.insert(number, part).is_none()));
        snapshot.bytes
    }

    /// Delivers an event now.
    pub fn post(&mut self, event: &str, is_direct: bool) {
        self.posted += 1;
        let (position, at) = (self.posted, at(self.millis));
        let message = Message { position, number: position, event: json(event), raw: None, at, is_direct };
        self.inbox.push(message.clone());
        self.read(vec![message], false);
    }

    /// Gives it a page of its inbox, as a host does that has made all its subscriptions.
    pub fn read(&mut self, page: Vec<Message>, has_more: bool) {
        let unread = has_more.then_some(penstock_flow::machine::Unread { earliest_late: None });
        self.machine.receive(page, unread, &self.machine.topics());
    }

    /// Tells it now how a child ended.
    pub fn end_child(&mut self, id: Uuid, outcome: &str) {
        self.children.retain(|child| child.0 != id);
        let from = r#""type": "penstock.child.ended", "source": "/penstock/engine""#;
        self.post(&format!(r#"{{{from}, "id": "{id}", "subject": "{id}", "data": {outcome}}}"#), true);
    }

    /// Replaces the machine by one made from its snapshot. Actions carry on, and are found again by their keys.
    pub fn reload(&mut self) {
        let (flow, input) = (self.machine.flow().clone(), json(&self.input.to_json()));
        let snapshot = self.save();
        self.machine = Machine::new(flow, self.id, input);
        self.ledger = self.machine.restore(&snapshot, &Vec::from_iter(self.parts.clone())).unwrap();
        self.read(self.inbox.clone(), false);
        self.in_flight.iter_mut().for_each(|action| action.ticket = None);
    }

    /// Moves it to the version with this body. The map is as in `old=new, other=another`.
    pub fn migrate(&mut self, body: &str, map: &str) -> Result<(), Vec<Conflict>> {
        let map = map.split(", ").filter_map(|pair| pair.split_once('=')).map(|(old, new)| (old.into(), new.into()));
        let new = load_file(&source(body).replace("0.1.0", "0.2.0")).unwrap_or_else(|invalid| panic!("{invalid}"));
        self.migrate_to(Arc::new(new), &Vec::from_iter(map))
    }

    pub fn migrate_to(&mut self, flow: Arc<Flow>, map: &[(String, String)]) -> Result<(), Vec<Conflict>> {
        self.machine = self.machine.migrated(flow, map, at(self.millis))?;
        Ok(())
    }

    /// Reloads, and loses the actions in flight.
    pub fn crash(&mut self) {
        self.reload();
        self.in_flight.clear();
    }

    /// One turn, with a result if one is ready.
    pub fn turn(&mut self) -> Progress {
        while let Some((id, _, outcome)) = self.children.iter().find(|child| child.1 <= self.millis).cloned() {
            self.end_child(id, &outcome);
        }
        let ready = self.in_flight.iter().position(|action| action.ends <= self.millis);
        let result = ready.map(|at| self.in_flight.remove(at)).map(|it| (it.ticket.unwrap(), it.result));
        self.advance(result, self.budget)
    }

    pub fn advance(&mut self, result: Option<(Ticket, Result<Value, Fault>)>, budget: usize) -> Progress {
        let mut effects = Effects::default();
        if self.machine.lacks_earlier_events() {
            self.read(Vec::new(), false);
        }
        let progress = self.machine.advance(at(self.millis), result, budget, &mut effects);
        for request in effects.starts {
            let call = Call { millis: self.millis, key: request.idempotency_key, action: request.action };
            match self.in_flight.iter_mut().find(|it| it.ticket.is_none() && it.call.key == call.key) {
                Some(known) => {
                    assert_eq!(known.call.action, call.action, "a reload changed an action's arguments");
                    known.ticket = Some(request.ticket);
                }
                None => self.start(request.ticket, call),
            }
        }
        let is_unwanted = |it: &mut InFlight| it.ticket.is_none_or(|ticket| effects.cancels.contains(&ticket));
        self.seen.cancelled.extend(self.in_flight.extract_if(.., is_unwanted).map(|it| it.call.key));
        self.inbox.retain(|it| !effects.consumed.contains(&it.position) && !effects.declined.contains(&it.position));
        effects.children.into_iter().for_each(|child| self.start_child(child));
        self.children.retain(|child| !effects.abandoned.contains(&child.0));
        self.children
            .extend(effects.abandoned.iter().map(|id| (*id, self.millis, r#"{"status": "cancelled"}"#.into())));
        let continued = r#"{"status": "completed", "output": "continued"}"#;
        self.children.extend(effects.continued.iter().map(|id| (*id, self.millis, continued.into())));
        self.seen.abandoned.extend(effects.abandoned);
        self.seen.events.extend(effects.events);
        self.bookmarked += serde_json::to_vec(&effects.bookmarks).unwrap().len();
        self.beginnings.read(&effects.history, effects.bookmarks);
        self.seen.history.extend(effects.history);
        self.seen.labels.extend(effects.labels);
        progress
    }

    fn start_child(&mut self, child: Child) {
        let number = |key| child.input.get(key).and_then(Value::as_number).map_or(0, |number| number.as_f64() as usize);
        let earlier = self.seen.children.iter().filter(|it| it.task == child.task).take(number("fails")).count();
        let outcome = match earlier < number("fails") {
            true => {
                r#"{"status": "faulted", "error": {"type": "urn:busy", "status": 503, "instance": "/do/0/x"}}"#.into()
            }
            false => format!(r#"{{"status": "completed", "output": {}}}"#, child.input),
        };
        self.children.extend(child.is_awaited.then_some((child.id, self.millis + number("takes") as u64, outcome)));
        self.seen.children.push(child);
    }

    fn start(&mut self, ticket: Ticket, call: Call) {
        let reply = if let Action::Function { input, .. } = &call.action { input.clone() } else { "reply".into() };
        let number = |key| reply.get(key).and_then(Value::as_number).map(|number| number.as_f64() as u64);
        let ends = self.millis + number("takes").unwrap_or(0);
        let fails = number("fails").unwrap_or(0) as usize;
        let earlier = self.seen.calls.iter().filter(|it| it.key == call.key).take(fails).count();
        let mut busy = Fault::new("urn:busy", 503);
        busy.retry_after = number("retryAfter").map(Duration::from_millis);
        let result = if earlier < fails { Err(busy) } else { Ok(reply) };
        self.seen.calls.push(call.clone());
        self.in_flight.push(InFlight { ticket: Some(ticket), call, ends, result });
    }

    /// Gives the result if there is one, or else moves the clock to when something next happens.
    pub fn follow(&mut self, progress: Progress) -> Option<Result<Value, Fault>> {
        match progress {
            Progress::Completed(output) => return Some(Ok(output)),
            Progress::Faulted(fault) => return Some(Err(fault)),
            Progress::Runnable { .. } => {}
            Progress::Blocked { until } => {
                let timer = until.map(|until| until.since(at(0)).as_micros().div_ceil(1000) as u64);
                let children = self.children.iter().map(|child| child.1);
                let next = self.in_flight.iter().map(|action| action.ends).chain(children).chain(timer).min();
                self.millis = self.millis.max(next.expect("the instance is blocked on nothing"));
            }
        }
        None
    }

    /// Takes turns until nothing more happens by this time, and then it is that time.
    #[track_caller]
    pub fn run_until(&mut self, millis: u64) {
        while self.millis <= millis {
            let progress = self.turn();
            if progress == (Progress::Blocked { until: None }) && self.in_flight.is_empty() && self.children.is_empty()
            {
                break;
            }
            assert_eq!(self.follow(progress), None, "it ended early");
        }
        self.millis = millis;
    }

    /// Runs to the end with a snapshot after every turn. Gives its output, and the most that one snapshot wrote.
    pub fn finish_saving(&mut self) -> (Value, usize) {
        let mut most = 0;
        loop {
            let (progress, before) = (self.turn(), self.written);
            if let Some(result) = self.follow(progress) {
                return (result.unwrap(), most);
            }
            self.save();
            most = most.max(if before == 0 { 0 } else { self.written - before });
        }
    }

    /// The argument `n` of each call.
    pub fn numbers(&self) -> Value {
        let number = |call: &Call| match &call.action {
            Action::Function { input, .. } => input.get("n").cloned(),
            _ => None,
        };
        Value::array(self.seen.calls.iter().filter_map(number))
    }

    pub fn finish(&mut self) -> Result<Value, Fault> {
        let mut turns = (0..100_000).filter_map(|_| {
            let progress = self.turn();
            self.follow(progress)
        });
        turns.next().expect("the instance does not end")
    }
}
