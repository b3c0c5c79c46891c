//! Plays the host of one instance. The clock jumps to whatever happens next.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::starts::Beginning;
use super::{Arrival, Call, Case, Stub};
use crate::action::Action;
use crate::action::arguments::arguments;
use crate::action::timeouts::{Timeouts, http_timed_out, transaction_timed_out};
use crate::definition::model::{Flow, Name};
use crate::events::{Router, Topic};
use crate::expr::value::Value;
use crate::fault::{Fault, Standard};
use crate::machine::{
    ATTEMPT_ENDED, Attempt, CHILD_ENDED, Child, Effects, Machine, Message, OWN_SOURCE, Progress, Request, Ticket,
    attempt_ending,
};
use crate::time::{Timestamp, format_duration};

const ID: Uuid = Uuid::from_u128(0x7000_8000_0000_0000_0001);
const BUDGET: usize = 256;
/// Of turns and tasks together.
const MAX_STEPS: usize = 200_000;

pub(super) enum Ending {
    Completed(Value),
    Faulted(Fault),
    Cancelled,
    Waiting,
}

struct Flight {
    ticket: Ticket,
    ends: Duration,
    result: Result<Value, Fault>,
    is_begin: bool,
    /// The transaction that it is a statement of.
    block: Option<Ticket>,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Child(Uuid),
    Attempt(u64),
}

/// A transaction that is open. No result from outside it is taken in until it ends.
struct Block {
    ticket: Ticket,
    /// The instance as it was before, to which a rollback returns.
    before: Machine,
    deadline: Duration,
}

/// A published event that has not been delivered. A correlated `listen` may still take it.
struct Retained {
    event: Value,
    topics: Vec<Topic>,
    arrival: (i64, Timestamp),
    /// Its time, if it is the test's and not the flow's own.
    given_at: Option<Duration>,
}

pub(super) struct World<'a> {
    case: &'a Case,
    pub beginning: Beginning,
    machine: Machine,
    router: Router,
    effects: Effects,
    flights: Vec<Flight>,
    timeouts: Timeouts,
    block: Option<Block>,
    /// The children and the attempts under way, each with when it ends, and how.
    outcomes: Vec<(Duration, Awaited, Value)>,
    arrivals: VecDeque<&'a Arrival>,
    retained: Vec<Retained>,
    /// The `source` and `id` of each event so far. As on a host, a second event with those is dropped.
    known_events: HashSet<[String; 2]>,
    /// Until it has come.
    cancel_at: Option<Duration>,
    messages: i64,
    events: i64,
    counts: HashMap<Name, usize>,
    pub elapsed: Duration,
    pub calls: Vec<Call>,
    pub emitted: Vec<Value>,
}

impl<'a> World<'a> {
    pub fn new(case: &'a Case, flow: &Arc<Flow>, timeouts: Timeouts) -> Self {
        let beginning = Beginning::of(case, flow);
        let machine = Machine::new(flow.clone(), ID, beginning.input.clone())
            .with_environment(case.environment.clone())
            .with_origin(beginning.origin.clone());
        let mut router = Router::default();
        for pattern in &flow.patterns {
            router.learn(pattern.clone());
        }
        let (effects, flights, block, outcomes, retained, messages, counts, calls, emitted) = Default::default();
        let (arrivals, cancel_at, elapsed) = (case.events.iter().collect(), beginning.cancel_at, beginning.at);
        Self {
            case,
            beginning,
            machine,
            router,
            effects,
            flights,
            timeouts,
            known_events: HashSet::new(),
            block,
            outcomes,
            arrivals,
            retained,
            cancel_at,
            messages,
            events: 0,
            counts,
            elapsed,
            calls,
            emitted,
        }
    }

    fn now(&self) -> Timestamp {
        self.case.start + self.elapsed
    }

    pub fn run(&mut self) -> Result<Ending, String> {
        // A debounced instance may not get to begin.
        if let Some(at) = self.cancel_at.filter(|at| *at < self.elapsed) {
            self.elapsed = at;
            return Ok(Ending::Cancelled);
        } else if let Some(stop) = self.case.stop_at.filter(|stop| *stop < self.elapsed) {
            self.elapsed = stop;
            return Ok(Ending::Waiting);
        }
        let mut steps = 0;
        while steps < MAX_STEPS {
            if self.is_settling() && self.flights.is_empty() {
                self.machine.cancel();
            } else if self.is_settling() {
                self.machine.expect_cancel();
            }
            let progress = self.turn();
            steps += 1 + std::mem::take(&mut self.effects.history).len();
            let has_news = self.absorb()? | self.grant_permits();
            // Nothing else happens to an instance while a statement of its transaction runs.
            if let Some((block, statement)) = self.block.as_ref().zip(self.flights.iter().find(|it| it.block.is_some()))
            {
                self.elapsed = self.elapsed.max(statement.ends.min(block.deadline));
                continue;
            }
            let until = match progress {
                Progress::Completed(_) if self.machine.is_cancelling() => return Ok(Ending::Cancelled),
                Progress::Completed(output) => return Ok(Ending::Completed(output)),
                Progress::Faulted(fault) if !self.is_settling() => {
                    // As on a host, a faulted instance can still be cancelled.
                    let Some(at) = self
                        .case
                        .cancel_at
                        .filter(|at| self.case.stop_at.is_none_or(|stop| *at <= stop))
                        .filter(|_| self.cancel_at.take().is_some())
                    else {
                        return Ok(Ending::Faulted(fault));
                    };
                    self.elapsed = self.elapsed.max(at);
                    continue;
                }
                Progress::Runnable { deadline } if self.is_settling() && !self.flights.is_empty() => deadline,
                Progress::Blocked { until } if !(has_news || self.is_settling() && self.flights.is_empty()) => until,
                _ => continue,
            };
            if !self.step(until.map(|until| until.since(self.case.start))) {
                return Ok(Ending::Waiting);
            }
        }
        Err(format!("the flow has not ended after {MAX_STEPS} steps; if it is meant to go on, give the test `stopAt`"))
    }

    /// As on a host, a cancel lets actions in flight settle, and nothing else begins meanwhile.
    fn is_settling(&self) -> bool {
        self.cancel_at.is_none() && self.beginning.cancel_at.is_some() && !self.machine.is_cancelling()
    }

    fn open_block(&self) -> Option<Ticket> {
        self.block.as_ref().map(|block| block.ticket)
    }

    fn turn(&mut self) -> Progress {
        if let Some(Block { ticket, before, .. }) = self.block.take_if(|block| block.deadline <= self.elapsed) {
            self.flights.retain(|flight| flight.block.is_none());
            self.machine = before;
            let rolled_back = Some((ticket, Err(transaction_timed_out(self.timeouts.transaction))));
            return self.machine.advance(self.now(), rolled_back, 0, &mut self.effects);
        }
        let is_ready = |it: &Flight| it.block == self.open_block() && it.ends <= self.elapsed;
        let flight = self.flights.iter().position(is_ready).map(|at| self.flights.remove(at));
        let begun = flight.as_ref().filter(|it| it.is_begin).map(|it| it.ticket);
        if let Some(ticket) = begun {
            let deadline = self.elapsed.saturating_add(self.timeouts.transaction);
            self.block = Some(Block { ticket, before: self.machine.clone(), deadline });
        }
        let budget = if self.is_settling() || begun.is_some() { 0 } else { BUDGET };
        let landing = flight.map(|it| (it.ticket, it.result));
        let progress = self.machine.advance(self.now(), landing, budget, &mut self.effects);
        self.block.take_if(|block| self.machine.zone() != Some(block.ticket));
        progress
    }

    /// Lets the next thing happen, or moves the clock to it. False if nothing more is to happen.
    fn step(&mut self, timer: Option<Duration>) -> bool {
        let now = self.elapsed;
        if self.flights.iter().any(|it| it.ends <= now) {
            return true;
        } else if let Some(at) = self.outcomes.iter().position(|outcome| outcome.0 <= now) {
            let (_, awaited, data) = self.outcomes.remove(at);
            let (kind, subject) = match awaited {
                Awaited::Child(id) => (CHILD_ENDED, id.to_string()),
                Awaited::Attempt(number) => (ATTEMPT_ENDED, number.to_string()),
            };
            let texts = [("type", kind), ("source", OWN_SOURCE), ("subject", &subject)];
            let texts = texts.map(|(key, text)| (key, Value::from(text)));
            self.deliver(Value::object(texts.into_iter().chain([("data", data)])), true);
        } else if let Some(arrival) = self.arrivals.front().copied().filter(|it| it.at <= now) {
            self.arrivals.pop_front();
            match arrival.is_direct {
                _ if !self.is_new(&arrival.event) => {}
                true => self.deliver(arrival.event.clone(), true),
                false => self.publish(arrival.event.clone(), Some(arrival.at)),
            }
        } else if self.cancel_at.take_if(|at| *at <= now).is_none() {
            let ends = self.flights.iter().map(|it| it.ends).chain(self.outcomes.iter().map(|it| it.0));
            let times = [self.arrivals.front().map(|it| it.at), self.cancel_at, timer].into_iter().flatten();
            let next = ends.chain(times).min().filter(|next| self.case.stop_at.is_none_or(|stop| *next <= stop));
            self.elapsed = next.or(self.case.stop_at).unwrap_or(now).max(now);
            return next.is_some();
        }
        true
    }

    /// Does what the last turn asked for. True if that put a message in the inbox.
    fn absorb(&mut self) -> Result<bool, String> {
        let (messages, effects) = (self.messages, std::mem::take(&mut self.effects));
        self.flights.retain(|flight| !effects.cancels.contains(&flight.ticket));
        let awaited = Vec::from_iter(self.machine.attempts().iter().map(|it| (it.number, it.is_stopping)));
        let is_awaited = |attempt: &Attempt| awaited.contains(&(attempt.number, false));
        effects.attempts.into_iter().filter(is_awaited).try_for_each(|attempt| self.start_attempt(attempt))?;
        self.outcomes.retain(|outcome| match outcome.1 {
            Awaited::Child(id) => !effects.abandoned.contains(&id),
            Awaited::Attempt(number) => awaited.contains(&(number, false)),
        });
        // A stub stops as soon as it is told to.
        let stopping = awaited.iter().filter(|attempt| attempt.1).map(|attempt| Awaited::Attempt(attempt.0));
        let cancelled = Value::object([("status", "cancelled".into())]);
        let stopped = effects.abandoned.iter().copied().map(Awaited::Child).chain(stopping);
        self.outcomes.extend(stopped.map(|awaited| (self.elapsed, awaited, cancelled.clone())));
        effects.children.into_iter().try_for_each(|child| self.start_child(child))?;
        if self.is_settling() {
            self.effects.starts = effects.starts;
        } else {
            effects.starts.into_iter().try_for_each(|request| self.start(request))?;
        }
        for event in effects.events {
            self.emitted.push(event.clone());
            if self.is_new(&event) {
                self.publish(event, None);
            }
        }
        if self.retained.is_empty() && !self.machine.lacks_earlier_events() {
            return Ok(self.messages > messages);
        }
        let wanted = self.machine.topics();
        let is_wanted = |it: &mut Retained| it.topics.iter().any(|topic| wanted.contains(&(*topic, true)));
        for found in Vec::from_iter(self.retained.extract_if(.., is_wanted)) {
            self.deliver_from(found.event, false, found.arrival);
        }
        self.machine.receive(Vec::new(), None, &wanted);
        Ok(self.messages > messages)
    }

    /// A test is alone at every limit. True if that gave it a permit.
    fn grant_permits(&mut self) -> bool {
        self.machine.permits().into_iter().filter(|permit| self.machine.hold(permit.number)).count() > 0
    }

    /// Notes a call, and gives its stub. Only a task that waits for a result needs one.
    fn stub(&mut self, pointer: &str, with: Value, usual: Standard, is_awaited: bool) -> Result<Stub, String> {
        let task: Name = pointer.rsplit('/').next().unwrap_or_default().replace("~1", "/").replace("~0", "~").into();
        let count = self.counts.entry(task.clone()).or_default();
        let stub = self.case.stubs.get(&task).and_then(|stubs| stubs.get(*count).or(stubs.last())).cloned();
        *count += 1;
        let lacking = format!("the task `{task}` acts, and has no entry under `stubs`");
        self.calls.push(Call { task, at: Some(self.elapsed), with: Some(with), sends_text: false });
        let mut stub =
            stub.or((!is_awaited).then_some(Stub { result: Ok(Value::Null), takes: Duration::ZERO })).ok_or(lacking)?;
        if let Err(fault) = &mut stub.result
            && fault.kind.is_empty()
        {
            fault.kind = usual.fault("").kind;
        }
        Ok(stub)
    }

    fn start(&mut self, Request { ticket, task, action, idempotency_key, .. }: Request) -> Result<(), String> {
        let (usual, is_awaited) = match &action {
            Action::Http(_) | Action::OpenApi(_) => (Standard::Communication, true),
            Action::Shell(process) => (Standard::Runtime, process.output.is_some()),
            Action::Script(script) => (Standard::Runtime, script.process.output.is_some()),
            _ => (Standard::Runtime, true),
        };
        let (is_begin, block) = (action == Action::Begin, self.open_block());
        let stub = match is_begin {
            true => Stub { result: Ok(Value::Null), takes: Duration::ZERO },
            false => self.stub(&task, arguments(&action, &idempotency_key), usual, is_awaited)?,
        };
        if let Some(call) = self.calls.last_mut().filter(|_| !is_begin) {
            call.sends_text = matches!(action, Action::Http(_) | Action::Shell(_) | Action::Script(_));
        }
        let Stub { result, takes } = self.within_time_limit(&action, stub);
        self.flights.push(Flight { ticket, ends: self.elapsed.saturating_add(takes), result, is_begin, block });
        Ok(())
    }

    /// The stub, or the error with which a host would cut its action short.
    fn within_time_limit(&self, action: &Action, stub: Stub) -> Stub {
        let Timeouts { http, transaction } = self.timeouts;
        let (limit, fault): (_, fn(Duration) -> Fault) = match action {
            Action::Http(call) if !call.has_timeout => (http, http_timed_out),
            Action::OpenApi(call) if !call.request.has_timeout => (http, http_timed_out),
            Action::Sql { .. } if self.block.is_none() => (transaction, transaction_timed_out),
            _ => return stub,
        };
        if stub.takes > limit { Stub { result: Err(fault(limit)), takes: limit } } else { stub }
    }

    fn start_child(&mut self, Child { id, flow, version, input, is_awaited, task, .. }: Child) -> Result<(), String> {
        let version = version.unwrap_or_else(|| "latest".to_owned()).into();
        let with = Value::object([("flow", flow.into()), ("version", version), ("input", input)]);
        let Stub { result, takes } = self.stub(&task, with, Standard::Runtime, is_awaited)?;
        let data = Value::object(match result {
            Ok(output) => [("status", "completed".into()), ("output", output)],
            Err(fault) => [("status", "faulted".into()), ("error", fault.to_value())],
        });
        self.outcomes.extend(is_awaited.then_some((self.elapsed.saturating_add(takes), Awaited::Child(id), data)));
        Ok(())
    }

    fn start_attempt(&mut self, Attempt { number, task, input, .. }: Attempt) -> Result<(), String> {
        let Stub { result, takes } = self.stub(&task, input, Standard::Runtime, true)?;
        self.outcomes.push((self.elapsed.saturating_add(takes), Awaited::Attempt(number), attempt_ending(result)));
        Ok(())
    }

    fn is_new(&mut self, event: &Value) -> bool {
        self.known_events.insert(["source", "id"].map(|name| event.get(name).map(Value::to_text).unwrap_or_default()))
    }

    /// The number and the time of an event that comes now.
    fn arrival(&mut self) -> (i64, Timestamp) {
        self.events += 1;
        (self.events, self.now())
    }

    fn deliver(&mut self, event: Value, is_direct: bool) {
        let arrival = self.arrival();
        self.deliver_from(event, is_direct, arrival);
    }

    fn deliver_from(&mut self, event: Value, is_direct: bool, (number, at): (i64, Timestamp)) {
        self.messages += 1;
        let (event, raw) =
            crate::events::envelope::with_json_as_data(&event).map_or((event, None), |it| (it.0, Some(it.1.into())));
        let message = Message { position: self.messages, number, event, raw, at, is_direct };
        self.machine.receive(vec![message], None, &self.machine.topics());
    }

    fn publish(&mut self, event: Value, given_at: Option<Duration>) {
        let parsed = crate::events::envelope::with_json_as_data(&event).map(|it| it.0);
        let (topics, wanted) =
            (self.router.topics(parsed.as_ref().unwrap_or(&event), self.now()), self.machine.topics());
        if topics.iter().any(|topic| wanted.contains(topic)) {
            self.deliver(event, false);
        } else if given_at.is_some() || topics.iter().any(|topic| topic.1) {
            let (topics, arrival) = (topics.into_iter().map(|it| it.0).collect(), self.arrival());
            self.retained.push(Retained { event, topics, arrival, given_at });
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let name = |event: &Value| event.get("type").map(Value::to_text).unwrap_or_default();
        let missed = self.retained.iter().filter_map(|it| Some((name(&it.event), format_duration(it.given_at?))));
        let missed = missed.map(|(kind, at)| format!("no `listen` wanted the event `{kind}` at {at}"));
        let waits = self.machine.activities().into_iter().map(|it| format!("the flow stands at {}", it.task));
        let mut notes = Vec::from_iter(missed.chain(waits));
        notes.dedup();
        notes
    }
}
