//! A group as the two arguments of `ps_commit`: its shape as JSON, and its bytes as a list of blobs.
//!
//! `sql/types.sql` mirrors it. A field that is left out is null.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::open::VERSION;
use super::pool::{Param, param};
use crate::{Adjustment, Cause, Checkpoint, Chore, Command, Event, Group, Lineage, Micros, Next, Start, Status, Topic};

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
    mail_seen: Option<i64>,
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
struct WireGroup {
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
    pub fn new(group: &'a Group, notifies: bool) -> Self {
        let mut wire = Self { json: String::new(), blobs: Vec::new() };
        // Read before any event is routed, so that it claims no more than the routing knew.
        let last_pattern = group.router.as_ref().map(|router| router.last_pattern());
        let (mut extras, mut emits) = (Vec::new(), Vec::new());
        for (number, checkpoint) in (1..).zip(&group.checkpoints) {
            extras.extend(wire.extra(number, checkpoint));
            emits.extend(checkpoint.events.iter().map(|event| wire.post(group, event, Some(number), None)));
        }
        let mut posts = Vec::from_iter(group.events.iter().map(|event| wire.post(group, event, None, None)));
        posts.extend(group.posts.iter().map(|post| wire.post(group, &post.event, None, post.to)));
        let chores = Vec::from_iter(group.chores.iter().map(|chore| wire.chore(group, chore)));
        let pauses = group.pauses.iter();
        let pauses = pauses.map(|it| json!({ "flow": it.flow, "is_paused": it.is_paused, "due_at": it.due_at }));
        let claims = group.claims.iter();
        let claims =
            claims.map(|it| json!({ "priority": it.priority as u8, "line": it.line as u8, "count": count(it.count) }));
        let rest = json!({
            "version": VERSION,
            "actor": { "host": group.host, "now": group.now, "notifies": notifies },
            "number": group.number,
            "renews": group.renew_lease,
            "upkeep": group.upkeep,
            "spares_hosts": group.spares_hosts,
            "purge": group.purge.map(|it| {
                json!({ "ended": it.ended, "faulted": it.faulted, "events": it.events, "piece": it.piece.min(1 << 20) })
            }),
            "last_pattern": last_pattern.filter(|_| !(emits.is_empty() && posts.is_empty() && chores.is_empty())),
            "extras": extras,
            "emits": emits,
            "posts": posts,
            "max_inbox": count(group.max_inbox.unwrap_or(crate::MAX_INBOX)),
            "commands": Vec::from_iter(group.commands.iter().map(|(id, it)| command(*id, *it))),
            "chores": chores,
            "pauses": Vec::from_iter(pauses),
            "adjustments": Vec::from_iter(group.adjustments.iter().map(|(name, it)| adjustment(name, *it))),
            "weights": group.weights.map(|weight| weight.max(1)),
            "budget": { "total": group.budget().left, "kept": group.budget().kept },
            "reaches_others": group.reaches_others(),
            "adoptions": group.adoptions,
            "claims": Vec::from_iter(claims),
            "survey": group.survey.map(count),
        });
        let starts = group.starts.iter().map(|start| wire.start(start)).collect();
        let checkpoints = group.checkpoints.iter().map(|checkpoint| wire.checkpoint(checkpoint)).collect();
        wire.json =
            serde_json::to_string(&WireGroup { starts, checkpoints, rest }).expect("it is only numbers and words");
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
            mail_seen: checkpoint.mail_seen,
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
        let has_mail = wanted.is_some() || !consumed.is_empty() || !declined.is_empty();
        let has_relatives = !children.is_empty() || !child_commands.is_empty() || origin.is_some();
        if parts.is_none() && !has_mail && !has_relatives && permits.is_none() {
            return None;
        }
        let (all, takes_earlier) = wanted.as_deref().map(topics).unzip();
        let new = parts.iter().flat_map(|state| &state.parts);
        let (numbers, blobs): (Vec<u64>, Vec<Blob>) = new.map(|(number, part)| (*number, self.blob(part))).unzip();
        let added = permits.iter().flat_map(|permits| &permits.added);
        let added = added.map(|it| json!({ "number": it.number, "name": it.limit, "is_brief": it.is_brief }));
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

    fn chore(&mut self, group: &Group, chore: &'a Chore) -> Value {
        let mut wire = match &chore.cause {
            Cause::Errand(number) => json!({ "errand": number }),
            Cause::Due { definition, at, next_at } => {
                json!({ "definition": self.blob(definition), "due_at": at, "next_at": next_at })
            }
        };
        wire["flow"] = json!(chore.flow);
        wire["post"] = json!(chore.event.as_ref().map(|event| self.post(group, event, None, None)));
        wire["start"] = json!(chore.start.as_ref().map(|start| self.start(start)));
        wire["overlap"] = json!(chore.overlap as u8);
        wire
    }

    fn post(&mut self, group: &Group, event: &'a Event, checkpoint: Option<usize>, to: Option<Uuid>) -> Value {
        let router = group.router.as_ref().filter(|_| to.is_none());
        let (all, retained) = topics(&router.map(|router| router.topics(event, group.now)).unwrap_or_default());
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
