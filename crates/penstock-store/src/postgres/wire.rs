//! A batch as the two arguments of `ps_commit`: its shape as JSON, and its bytes as a list of blobs.
//!
//! `sql/types.sql` mirrors it. A field that is left out is null.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::open::VERSION;
use super::pool::{Param, param};
use crate::{
    Adjustment, Batch, Cause, Checkpoint, Command, Event, Lineage, Micros, Next, Start, Status, SystemJob, Topic,
};

pub(super) const COMMIT: &str = "SELECT ps_commit($1::jsonb, $2)";

pub(super) struct Wire<'a> {
    json: String,
    blobs: Vec<Cow<'a, [u8]>>,
}

/// A place among the blobs, from 1.
type Blob = usize;

// These two come by the hundred, so they are written out with no JSON value in between.
#[derive(Serialize)]
struct WireStart {
    id: Uuid,
    definition: Blob,
    catalog: Option<i64>,
    key: Option<Blob>,
    input: Blob,
    priority: u8,
    created_at: Micros,
    claimed: bool,
    line: u8,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    looks_back: bool,
    #[serde(flatten)]
    rare: Option<Value>,
}

#[derive(Serialize)]
struct WireCheckpoint {
    id: Uuid,
    revision: u64,
    snapshot: Option<Blob>,
    waiting_for: Option<Blob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wake_at: Option<Micros>,
    history: Option<Blob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_history: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inbox_seen: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
    next: &'static str,
    status: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Blob>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    catches: bool,
}

#[derive(Serialize)]
struct WireBatch {
    starts: Vec<WireStart>,
    checkpoints: Vec<WireCheckpoint>,
    #[serde(flatten)]
    rest: Value,
}

/// Room is left to add to it.
pub(super) fn count(count: usize) -> i64 {
    count.min(1 << 62) as i64
}

/// All of them, and those that are marked.
fn topics(topics: &[(Topic, bool)]) -> (Vec<Uuid>, Vec<Uuid>) {
    let list =
        |only_marked: bool| topics.iter().filter(move |it| it.1 || !only_marked).map(|it| Uuid::from_bytes(it.0));
    (list(false).collect(), list(true).collect())
}

impl<'a> Wire<'a> {
    pub fn new(batch: &'a Batch, notifies: bool) -> Self {
        let mut wire = Self { json: String::new(), blobs: Vec::new() };
        // Read before any event is routed, so that it claims no more than the routing knew.
        let last_pattern = batch.router.as_ref().map(|router| router.last_pattern());
        let (mut extras, mut emits) = (Vec::new(), Vec::new());
        for (number, checkpoint) in (1..).zip(&batch.checkpoints) {
            extras.extend(wire.extra(number, checkpoint));
            emits.extend(checkpoint.events.iter().map(|event| wire.submission(batch, event, Some(number), None)));
        }
        let mut submissions =
            Vec::from_iter(batch.events.iter().map(|event| wire.submission(batch, event, None, None)));
        submissions.extend(
            batch.submissions.iter().map(|submission| wire.submission(batch, &submission.event, None, submission.to)),
        );
        let jobs = Vec::from_iter(batch.jobs.iter().map(|job| wire.job(batch, job)));
        let pauses = batch.pauses.iter();
        let pauses = pauses.map(|it| json!({ "flow": it.flow, "is_paused": it.is_paused, "due_at": it.due_at }));
        let claims = batch.claims.iter();
        let claims =
            claims.map(|it| json!({ "priority": it.priority as u8, "line": it.line as u8, "count": count(it.count) }));
        let rest = json!({
            "version": VERSION,
            "actor": { "host": batch.host, "now": batch.now, "notifies": notifies },
            "number": batch.number,
            "renews": batch.renew_lease,
            "maintenance": batch.maintenance,
            "spares_hosts": batch.spares_hosts,
            "purge": batch.purge.map(|it| {
                json!({ "ended": it.ended, "faulted": it.faulted, "events": it.events, "piece": it.piece.min(1 << 20) })
            }),
            "last_pattern": last_pattern.filter(|_| !(emits.is_empty() && submissions.is_empty() && jobs.is_empty())),
            "extras": extras,
            "emits": emits,
            "submissions": submissions,
            "max_inbox": count(batch.max_inbox.unwrap_or(crate::MAX_INBOX)),
            "commands": Vec::from_iter(batch.commands.iter().map(|(id, it)| command(*id, *it))),
            "jobs": jobs,
            "pauses": Vec::from_iter(pauses),
            "adjustments": Vec::from_iter(batch.adjustments.iter().map(|(name, it)| adjustment(name, *it))),
            "weights": batch.weights.map(|weight| weight.max(1)),
            "budget": { "total": batch.budget().left, "kept": batch.budget().kept },
            "reaches_others": batch.reaches_others(),
            "adoptions": batch.adoptions,
            "claims": Vec::from_iter(claims),
            "queue_poll": batch.queue_poll.map(count),
        });
        let starts = batch.starts.iter().map(|start| wire.start(start)).collect();
        let checkpoints = batch.checkpoints.iter().map(|checkpoint| wire.checkpoint(checkpoint)).collect();
        wire.json =
            serde_json::to_string(&WireBatch { starts, checkpoints, rest }).expect("it is only numbers and words");
        wire
    }

    pub fn params(&self) -> [Param<'_>; 2] {
        [param(&self.json), param(&self.blobs)]
    }

    pub fn size(&self) -> usize {
        self.json.len() + self.blobs.iter().map(|blob| blob.len()).sum::<usize>()
    }

    fn blob(&mut self, bytes: &'a (impl AsRef<[u8]> + ?Sized)) -> Blob {
        self.blobs.push(bytes.as_ref().into());
        self.blobs.len()
    }

    fn start(&mut self, start: &'a Start) -> WireStart {
        let Lineage { parent, depth, is_awaited, is_quiet, fairness_key, trace, origin } = &start.lineage;
        let rare = (start.lineage != Lineage::default() || !start.labels.is_empty()).then(|| {
            let labels = start.labels_as_json().map(|labels| {
                self.blobs.push(labels.into_bytes().into());
                self.blobs.len()
            });
            let (names, values): (Vec<_>, Vec<_>) =
                start.labels.iter().map(|(name, value)| (self.blob(name), self.blob(value))).unzip();
            json!({
                "parent": parent,
                "depth": depth,
                "is_awaited": is_awaited,
                "is_quiet": is_quiet,
                "fairness": fairness_key.as_ref().map(|key| self.blob(key)),
                "trace": trace,
                "key_seed": start.key_seed,
                "origin": origin.as_ref().map(|origin| self.blob(origin)),
                "labels": labels,
                "label_names": names,
                "label_values": values,
            })
        });
        WireStart {
            rare,
            line: start.line() as u8,
            id: start.id,
            definition: self.blob(&start.definition),
            catalog: start.catalog,
            key: start.key.as_ref().map(|key| self.blob(key)),
            input: self.blob(&start.input),
            priority: start.priority as u8,
            created_at: start.created_at,
            claimed: start.claimed,
            looks_back: start.looks_back,
        }
    }

    fn checkpoint(&mut self, checkpoint: &'a Checkpoint) -> WireCheckpoint {
        let (next, status, outcome) = match &checkpoint.next {
            Next::Hold(status) => ("hold", Some(*status), None),
            Next::Release => ("release", None, None),
            Next::Preempt => ("preempt", None, None),
            Next::Suspend { error } => ("halt", Some(Status::Suspended), Some(error)),
            Next::Fault { error } => ("halt", Some(Status::Faulted), Some(error)),
            Next::Complete { output } => ("conclude", Some(Status::Completed), Some(output)),
            Next::Cancel => ("conclude", Some(Status::Cancelled), None),
            Next::Vanish { output } => ("vanish", Some(Status::Completed), Some(output)),
        };
        let state = checkpoint.state.as_ref();
        WireCheckpoint {
            id: checkpoint.id,
            revision: checkpoint.revision,
            snapshot: state.map(|state| self.blob(&state.snapshot)),
            waiting_for: state.map(|state| self.blob(&state.waiting_for)),
            wake_at: state.and_then(|state| state.wake_at),
            history: checkpoint.history.as_ref().map(|history| self.blob(history)),
            max_history: checkpoint.max_history.map(count),
            inbox_seen: checkpoint.inbox_seen,
            priority: checkpoint.priority.map(|priority| priority as u8),
            next,
            status: status.map(|status| status as u8),
            outcome: outcome.map(|outcome| self.blob(outcome)),
            catches: state.is_some_and(|state| state.catches_cancel),
        }
    }

    fn extra(&mut self, number: usize, checkpoint: &'a Checkpoint) -> Option<Value> {
        let Checkpoint { state, consumed, declined, topics: wanted, children, child_commands, origin, permits, .. } =
            checkpoint;
        let parts =
            state.as_ref().filter(|it| it.drops_all_parts || !it.parts.is_empty() || !it.dropped_parts.is_empty());
        let has_messages = wanted.is_some() || !consumed.is_empty() || !declined.is_empty();
        let has_relatives = !children.is_empty() || !child_commands.is_empty() || origin.is_some();
        if parts.is_none() && !has_messages && !has_relatives && permits.is_none() {
            return None;
        }
        let (all, takes_earlier) = wanted.as_deref().map(topics).unzip();
        let new = parts.iter().flat_map(|state| &state.parts);
        let (numbers, blobs): (Vec<u64>, Vec<Blob>) = new.map(|(number, part)| (*number, self.blob(part))).unzip();
        let added = permits.iter().flat_map(|permits| &permits.added);
        let added =
            added.map(|it| json!({ "number": it.number, "name": it.limit, "is_action_scoped": it.is_action_scoped }));
        Some(json!({
            "checkpoint": number,
            "drops_all_parts": parts.map(|state| state.drops_all_parts),
            "dropped_parts": parts.map(|state| &state.dropped_parts),
            "numbers": numbers,
            "parts": blobs,
            "consumed": consumed,
            "declined": declined,
            "topics": all,
            "takes_earlier": takes_earlier,
            "has_state": state.is_some(),
            "children": Vec::from_iter(children.iter().map(|child| self.start(child))),
            "child_commands": Vec::from_iter(child_commands.iter().map(|(id, it)| json!({ "id": id, "command": *it as u8 }))),
            "origin": origin.as_ref().map(|origin| self.blob(origin)),
            "added": Vec::from_iter(added),
            "dropped": permits.as_ref().map(|permits| &permits.dropped),
            "takes": permits.as_ref().map(|permits| permits.takes),
        }))
    }

    fn job(&mut self, batch: &Batch, job: &'a SystemJob) -> Value {
        let mut wire = match &job.cause {
            Cause::PendingTrigger(number) => json!({ "pending_trigger": number }),
            Cause::Due { definition, at, next_at } => {
                json!({ "definition": self.blob(definition), "due_at": at, "next_at": next_at })
            }
        };
        wire["flow"] = json!(job.flow);
        wire["submission"] = json!(job.event.as_ref().map(|event| self.submission(batch, event, None, None)));
        wire["start"] = json!(job.start.as_ref().map(|start| self.start(start)));
        wire["overlap"] = json!(job.overlap as u8);
        wire
    }

    fn submission(&mut self, batch: &Batch, event: &'a Event, checkpoint: Option<usize>, to: Option<Uuid>) -> Value {
        let router = batch.router.as_ref().filter(|_| to.is_none());
        let (all, retained) = topics(&router.map(|router| router.topics(event, batch.now)).unwrap_or_default());
        json!({
            "checkpoint": checkpoint,
            "addressee": to,
            "source": self.blob(&event.source),
            "id": self.blob(&event.id),
            "type": self.blob(&event.kind),
            "event": self.blob(&event.json),
            "raw": event.raw.as_ref().map(|raw| self.blob(raw)),
            "topics": all,
            "retained": retained,
        })
    }
}

fn command(id: Uuid, command: Command) -> Value {
    let (verb, argument) = match command {
        Command::Stop(stop) => ("stop", Some(stop as u8)),
        Command::Resume => ("resume", None),
        Command::Retry => ("retry", None),
        Command::SetPriority(priority) => ("set_priority", Some(priority as u8)),
        Command::Delete => ("delete", None),
        Command::HandOver => ("hand_over", None),
    };
    json!({ "id": id, "verb": verb, "argument": argument })
}

fn adjustment(name: &str, adjustment: Adjustment) -> Value {
    let (change, configured) = match adjustment {
        Adjustment::Pause(is_paused) => return json!({ "name": name, "is_paused": is_paused }),
        Adjustment::Set(change) => (change, None),
        Adjustment::Configure(rule) | Adjustment::Introduce(rule) => (rule.into(), Some(rule.signature())),
    };
    json!({
        "name": name,
        "sets_concurrency": change.concurrency.is_some(),
        "concurrency": change.concurrency.flatten(),
        "sets_rate": change.rate.is_some(),
        "rate_count": change.rate.flatten().map(|rate| rate.count),
        "rate_per": change.rate.flatten().map(|rate| rate.per),
        "configured": configured,
        "replaces": !matches!(adjustment, Adjustment::Introduce(_)),
    })
}
