//! The exchange by which a runner is served. `docs/runner-protocol.md` has its rules.

use std::collections::HashSet;
use std::time::Duration;

use penstock_flow::machine::journal;
use penstock_flow::{Fault, Standard, Value, check_function_name, check_pool_name, redact};
use penstock_store::{Assigned, AttemptToken, Exchange, NewEntry, Priority, ProgressReport, Reported};

use super::json::Json;
use super::runners::{NO_SUCH_ATTEMPT, Runners};
use crate::error::Error;
use crate::id::InstanceId;
use crate::net::trace::headers;
use crate::runtime::{Host, RunnerResult};
use crate::telemetry::attempt_span;

const MAX_ID: usize = 128;
const MAX_FUNCTIONS: usize = 1000;
const MAX_SLOTS: usize = 10_000;
/// Functions that were told to stop may be listed beside those that took their slots.
const MAX_TOKENS: usize = 2 * MAX_SLOTS;
const MAX_PROGRESS: usize = 64 << 10;

/// What a runner says in one exchange.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SyncRequest {
    /// The one that it serves.
    pub pool: String,
    /// Those that it offers.
    pub functions: Vec<String>,
    /// How many it runs at once.
    pub slots: usize,
    /// How many more it could start now.
    pub free: usize,
    /// Higher in each of its requests.
    pub sequence: u64,
    /// The lowest `sequence` whose reply it has yet to take in, if that is not this request's.
    pub awaiting: Option<u64>,
    /// The tokens of the attempts that it has, other than those in `results`.
    pub held: Vec<String>,
    /// Those of them whose cancels it has been told of.
    pub cancelled: Vec<String>,
    /// Tokens, each with JSON.
    pub progress: Vec<(String, String)>,
    /// Tokens, each with how its function ended.
    pub results: Vec<(String, AttemptResult)>,
    /// One for each flow as code that it has, or that it ends or pauses in this request.
    pub flows: Vec<FlowReport>,
    /// The answer is wanted even if there is nothing to say.
    pub at_once: bool,
    /// It is the runner's last request.
    pub is_leaving: bool,
}

/// What a runner says of one flow as code.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FlowReport {
    /// That of its attempt.
    pub token: String,
    /// How many entries of its journal the runner has.
    pub seen: u64,
    /// How many entries the runner has sent under this token before these.
    pub saved: u64,
    /// New ones, as JSON.
    pub entries: Vec<String>,
}

/// What a runner is told of one flow as code.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FlowNews {
    /// That of its attempt.
    pub token: String,
    /// How many entries of its journal come before these.
    pub after: u64,
    /// The runner's own are among them.
    pub entries: Vec<Json>,
    /// That of the whole journal.
    pub length: u64,
    /// It is to give up its slot once its steps in flight are saved.
    pub must_yield: bool,
}

/// How a runner's function ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum AttemptResult {
    /// It returned this JSON.
    Output(String),
    /// It failed.
    Error(Fault),
    /// It has handed out its token, and whoever has that is to end the attempt.
    Deferred,
    /// A flow as code gives up its slot.
    Paused {
        /// With the request's `seen`, it waits until its journal grows. Without, it returns to its line.
        seen: Option<u64>,
    },
}

/// What a runner is told in one exchange.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SyncReply {
    /// Those that it is to start.
    pub attempts: Vec<Assignment>,
    /// The tokens of those that it is to stop.
    pub cancels: Vec<String>,
    /// The tokens whose results or progress were not taken, each with the reason.
    pub refused: Vec<(String, String)>,
    /// Those of its flows as code that have news.
    pub flows: Vec<FlowNews>,
    /// After this long without a request, it counts as dead.
    pub lease: Duration,
}

/// An attempt, as its runner gets it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Assignment {
    /// Whoever has it can end the attempt.
    pub token: String,
    /// The one to call.
    pub function: String,
    /// The task's `with`.
    pub input: Json,
    /// As [`Context::idempotency_key`](crate::Context::idempotency_key).
    pub idempotency_key: String,
    /// 1 at first, and higher after a retry or a runner's death.
    pub attempt: u32,
    /// What was last reported for it by a runner that had it before.
    pub last_progress: Option<Json>,
    /// That of its instance.
    pub priority: Priority,
    /// The instance that calls.
    pub instance: InstanceId,
    /// The JSON Pointer of the task that calls.
    pub task: String,
    /// Only for a flow as code: the length of its journal.
    pub journal: Option<u64>,
    /// The W3C `traceparent` for the calls that the function makes, if its instance is in a trace.
    pub traceparent: Option<String>,
    /// The `tracestate` that goes with that.
    pub tracestate: Option<String>,
}

fn assignment(host: &Host, assigned: Assigned) -> Assignment {
    let Assigned { token, function, priority, crashes, call, progress, journal, trace, has_span } = assigned;
    let own = host.telemetry.trace(token.instance, trace.as_deref(), None);
    let own = own.map(|trace| trace.context(has_span.then(|| attempt_span(token.secret))));
    let (traceparent, tracestate) = own.as_deref().or(trace.as_deref()).map(headers).unzip();
    Assignment {
        traceparent: traceparent.map(str::to_owned),
        tracestate: tracestate.flatten().map(str::to_owned),
        token: token.to_string(),
        function: function.to_string(),
        input: Json(call.input.unwrap_or_default()),
        idempotency_key: call.idempotency_key,
        attempt: call.try_number.saturating_add(crashes),
        last_progress: progress.map(Json),
        priority,
        instance: InstanceId(token.instance),
        task: call.task.to_string(),
        journal,
    }
}

fn flow_news(
    penstock_store::FlowNews { token, after, entries, length, must_yield }: penstock_store::FlowNews,
) -> FlowNews {
    FlowNews { token: token.to_string(), after, entries: entries.into_iter().map(Json).collect(), length, must_yield }
}

/// Gives all of it but the lists of tokens.
fn check(id: &str, request: &SyncRequest) -> Result<Exchange, String> {
    let SyncRequest { functions, slots, free, sequence, awaiting, held, cancelled, progress, results, flows, .. } =
        request;
    let (Ok(sequence @ 1..), awaiting) = (i64::try_from(*sequence), awaiting.unwrap_or(*sequence)) else {
        return Err("`sequence` must be from 1 to 2^63 - 1".to_owned());
    };
    let Some(awaiting) = i64::try_from(awaiting).ok().filter(|awaiting| (1..=sequence).contains(awaiting)) else {
        return Err("`awaiting` must be from 1 to `sequence`".to_owned());
    };
    if !(1..=MAX_ID).contains(&id.len()) || !id.chars().all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it)) {
        return Err(format!("a runner's id must be up to {MAX_ID} ASCII letters, digits, `.`, `-` and `_`"));
    } else if !(1..=MAX_SLOTS).contains(slots) || free > slots {
        return Err(format!("`slots` must be from 1 to {MAX_SLOTS}, and `free` no more than that"));
    } else if functions.len() > MAX_FUNCTIONS {
        return Err(format!("a runner may offer up to {MAX_FUNCTIONS} functions"));
    } else if [held.len(), cancelled.len(), progress.len(), results.len(), flows.len()]
        .iter()
        .any(|count| *count > MAX_TOKENS)
    {
        return Err(format!("a list may have up to {MAX_TOKENS} tokens"));
    } else if HashSet::<_>::from_iter(flows.iter().map(|it| it.token.parse::<AttemptToken>().map_err(|()| &it.token)))
        .len()
        < flows.len()
    {
        return Err("`flows` has a token twice".to_owned());
    }
    functions.iter().try_for_each(|function| check_function_name(function))?;
    Ok(Exchange {
        pool: check_pool_name(request.pool.trim())?.into(),
        runner: id.into(),
        namespaces: crate::actor::namespaces(),
        functions: functions.iter().cloned().collect(),
        slots: *slots,
        free: *free,
        sequence,
        awaiting,
        is_leaving: request.is_leaving,
        ..Exchange::default()
    })
}

/// An output that is past a limit fails its attempt, since sending it again would not help.
fn result_of(result: AttemptResult) -> RunnerResult {
    let unfit = |error| Standard::Runtime.fault(format!("the function's result cannot be taken: {error}"));
    match result {
        AttemptResult::Output(json) => RunnerResult::Ended(Value::from_json(json.as_bytes()).map_err(unfit)),
        AttemptResult::Error(fault) => RunnerResult::Ended(Err(fault)),
        AttemptResult::Deferred => RunnerResult::GoesOn(Reported::Deferred),
        AttemptResult::Paused { seen } => RunnerResult::GoesOn(Reported::Paused { seen }),
    }
}

fn entries_of(sent: &[String]) -> Result<Vec<NewEntry>, Fault> {
    let entries =
        sent.iter().map(|json| journal::from_runner(json).map(|(json, is_request)| NewEntry { json, is_request }));
    let malformed = |problem| Standard::Runtime.fault(format!("the runner sent a malformed entry: {problem}"));
    entries.collect::<Result<_, _>>().map_err(malformed)
}

/// Progress that is past a limit fails its attempt. If it were refused, the attempt would be given out again, and send the same.
fn progress_of(token: AttemptToken, json: &str) -> Result<ProgressReport, Fault> {
    let unfit =
        |problem: String| Standard::Runtime.fault(format!("the function's progress cannot be taken: {problem}"));
    if json.len() > MAX_PROGRESS {
        return Err(unfit(format!("it is larger than {MAX_PROGRESS} bytes")));
    }
    let value = Value::from_json(json.as_bytes()).map_err(|error| unfit(error.to_string()))?;
    let shown = redact::hide_in_value(&value);
    Ok(ProgressReport { token, json: shown.to_json(), hides_secret: shown != value })
}

/// Adds the request's tokens to its exchange, and gives its results. What is wrong in itself is answered at once.
fn read_lists(
    request: SyncRequest,
    exchange: &mut Exchange,
    reply: &mut SyncReply,
) -> Vec<(AttemptToken, RunnerResult)> {
    let (cancelled, mut results) = (HashSet::<String>::from_iter(request.cancelled), Vec::new());
    let parse = |token: &str| token.parse::<AttemptToken>().map_err(|()| NO_SUCH_ATTEMPT.to_owned());
    for text in request.held {
        match (parse(&text), cancelled.contains(&text)) {
            (Ok(token), is_told) => exchange.held.push((token, is_told)),
            (Err(_), false) => reply.cancels.push(text),
            (Err(_), true) => {}
        }
    }
    for (text, json) in request.progress {
        match parse(&text).map(|token| (token, progress_of(token, &json))) {
            Ok((_, Ok(progress))) => exchange.progress.push(progress),
            Ok((_, Err(_))) if request.results.iter().any(|(ended, _)| *ended == text) => {}
            Ok((token, Err(fault))) => results.push((token, RunnerResult::Ended(Err(fault)))),
            Err(reason) => reply.refused.push((text, reason)),
        }
    }
    for FlowReport { token, seen, saved, entries } in request.flows {
        match (parse(&token), entries_of(&entries)) {
            (Ok(token), Ok(entries)) => exchange.flows.push(penstock_store::FlowReport { token, seen, saved, entries }),
            (Ok(token), Err(fault)) => results.push((token, RunnerResult::Ended(Err(fault)))),
            (Err(reason), _) => reply.refused.push((token, reason)),
        }
    }
    for (text, result) in request.results {
        match parse(&text) {
            Ok(token) => results.push((token, result_of(result))),
            Err(reason) => reply.refused.push((text, reason)),
        }
    }
    results
}

impl Runners<'_> {
    /// One exchange with the runner that has this id. It is held while there is nothing to say.
    pub async fn sync(&self, id: &str, request: SyncRequest) -> Result<SyncReply, Error> {
        let (host, at_once): (&Host, _) = (self.0, request.at_once);
        let mut exchange = check(id, &request).map_err(Error::InvalidRequest)?;
        let (attempts, cancels, refused, flows) = Default::default();
        let mut reply = SyncReply { attempts, cancels, refused, flows, lease: host.settings.runner_lease };
        let hiding = host.actions.environments.hiding(exchange.namespaces.clone());
        let read = || redact::during(hiding.redactor(), || read_lists(request, &mut exchange, &mut reply));
        let results = host.settings.max.bounds.during(read);
        let may_hold = !at_once && reply.cancels.is_empty() && reply.refused.is_empty();
        let answer = host.paced(host.exchange(exchange, results, may_hold)).await?;
        if answer.is_overtaken {
            return Err(Error::Overtaken);
        }
        reply.attempts = answer.assigned.into_iter().map(|assigned| assignment(host, assigned)).collect();
        reply.flows = answer.flows.into_iter().map(flow_news).collect();
        reply.cancels.extend(answer.cancels.iter().map(AttemptToken::to_string));
        reply.refused.extend(answer.refused.iter().map(|token| (token.to_string(), NO_SUCH_ATTEMPT.to_owned())));
        Ok(reply)
    }
}
