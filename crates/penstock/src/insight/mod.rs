//! What an operator is shown: where an instance stands, what it went through, and how the queue fares.

pub(crate) mod marks;
pub(crate) mod monitor;
pub(crate) mod throttled;
pub(crate) mod timeline;

use std::sync::Arc;

use penstock_flow::machine::Activity;
use penstock_flow::{Flow, Timestamp};
pub use penstock_flow::{task_name, undone_task};
use penstock_store::{AttemptRecord, AuditEntry, AuditFilter, Record, RunnerRecord, Status, Stop, serves};

use self::marks::{Mark, Transition};
pub use self::monitor::{LONGEST_WINDOW, Monitor, Point, Reading, Sample};
pub use self::timeline::{Span, SpanKind};
use crate::actor::sees;
use crate::api::instance::{HistoryEntry, Instance, activities, history_entry};
pub use crate::core::metrics::{Counts, Done, Histogram, Usage};
use crate::error::Error;
use crate::id::InstanceId;
use crate::runtime::Host;
use crate::runtime::catalog::{missing, need_name};
use crate::telemetry::FlowMetrics;
use crate::{Engine, Priority};

/// Instances in the queue are counted up to this many, so that asking costs the same behind any backlog.
pub const COUNT_CAP: u32 = 10_000;
/// How many checkpoints a timeline covers, and how many it reads at once.
const TIMELINE_PIECES: usize = 10_000;
const PAGE: usize = 250;

/// All that bears on why an instance is not moving.
#[derive(Debug, Clone)]
pub struct Situation {
    pub now: Timestamp,
    pub instance: Instance,
    /// It is a faulted child, and its parent has started another in its place.
    pub is_replaced: bool,
    /// The request for which it is cancelled or suspended, if one was made through the API.
    pub stopped_by: Option<AuditEntry>,
    pub activities: Vec<Activity>,
    /// Of its last few checkpoints, the newest first.
    pub latest: Vec<HistoryEntry>,
    pub queued_at: Option<Timestamp>,
    /// In the queue at its own level, and at those above. Each stops at [`COUNT_CAP`].
    pub ahead: u64,
    pub above: u64,
    /// What a host must offer to run it.
    pub needs: Vec<String>,
    /// What each host that has background workers offers.
    pub offers: Vec<Vec<String>>,
    pub paused_limits: Vec<String>,
    pub attempts: Vec<AttemptRecord>,
    /// Those of any pool that may be given its attempts.
    pub runners: Vec<RunnerRecord>,
}

async fn record(host: &Host, id: InstanceId) -> Result<Record, Error> {
    host.store.instance(id.0).await?.ok_or(Error::InstanceNotFound(id))
}

async fn stopped_by(host: &Host, record: &Record) -> Result<Option<AuditEntry>, Error> {
    let action = match (record.status, record.pending_stop) {
        (Status::Cancelled, _) | (_, Some(Stop::Cancel | Stop::Abort)) => "cancel",
        _ if record.is_cancelling => "cancel",
        // One that the engine has suspended has an error.
        (Status::Suspended, _) | (_, Some(Stop::Suspend)) if record.outcome.is_none() => "suspend",
        _ => return Ok(None),
    };
    let (action, target) = (Some(action.to_owned()), Some(record.id.to_string()));
    Ok(host.store.audit(AuditFilter { action, target, limit: 1, ..AuditFilter::default() }).await?.pop().map(|it| it.1))
}

/// [`Engine::insight`] gives it.
pub struct Insight<'a>(&'a Engine);

impl Engine {
    /// What the console and the metrics show.
    pub fn insight(&self) -> Insight<'_> {
        Insight(self)
    }
}

impl Insight<'_> {
    /// This host's workers, and what it has done since it opened.
    pub fn usage(self) -> Usage {
        self.0.host().usage()
    }

    /// How often this host has loaded, saved and polled.
    pub fn counts(self) -> Counts {
        self.0.host().counts()
    }

    /// This host's counts by flow and by task.
    pub fn flow_metrics(self) -> FlowMetrics {
        self.0.host().telemetry.flow_metrics()
    }

    /// The tasks and settings of the definition that has this digest.
    pub async fn definition(self, digest: [u8; 32]) -> Result<Arc<Flow>, Error> {
        let flow = self.0.host().flows.by_digest(digest).await?;
        sees(&flow.namespace).then_some(flow).ok_or_else(missing)
    }

    pub async fn situation(self, id: InstanceId) -> Result<Situation, Error> {
        let host = self.0.host();
        let (record, standing) = (record(host, id).await?, host.store.standing(id.0, COUNT_CAP).await?);
        let is_queued = standing.queued_at.is_some() && record.priority != Priority::High;
        let depths = if is_queued {
            host.store.depths(COUNT_CAP, crate::actor::namespaces()).await?
        } else {
            Default::default()
        };
        let above: u64 = depths[..record.priority as usize].iter().map(|level| level.queued).sum();
        // One whose flow no longer loads is explained all the same.
        let flow = host.flows.by_digest(record.definition).await.ok();
        let hosts = host.store.hosts().await?.into_iter().filter(|it| it.background_workers > 0);
        let limits = host.store.limits(false).await?.into_iter().filter(|it| it.is_paused);
        let pieces = standing.last_pieces.iter().filter_map(|piece| marks::entries(piece).ok());
        let attempts = host.store.attempts(id.0).await?;
        let mut runners = if attempts.is_empty() { Vec::new() } else { host.store.runners().await? };
        runners.retain(|runner| {
            attempts.iter().any(|attempt| serves(runner.namespaces.as_ref(), &attempt.namespace, attempt.is_confined))
        });
        Ok(Situation {
            stopped_by: stopped_by(host, &record).await?,
            runners,
            attempts,
            now: host.clock.now(),
            activities: activities(&record.waiting_for),
            is_replaced: record.is_replaced,
            instance: record.into(),
            latest: pieces.flat_map(|entries| entries.into_iter().rev().map(history_entry)).collect(),
            queued_at: standing.queued_at.map(Timestamp::from_micros),
            ahead: standing.ahead,
            above: above.min(COUNT_CAP.into()),
            needs: match standing.own_needs {
                own if own.is_empty() => flow.iter().flat_map(|flow| &flow.needs).map(need_name).collect(),
                own => own,
            },
            offers: hosts.map(|it| it.offers).collect(),
            paused_limits: limits.map(|it| it.name).collect(),
        })
    }

    /// Also tells whether it is whole. That of a very long history stops early.
    pub async fn timeline(self, id: InstanceId) -> Result<(Vec<Span>, bool), Error> {
        let host = self.0.host();
        let (mut marks, mut after, mut is_whole) = (Vec::<Mark>::new(), 0, false);
        for _ in 0..TIMELINE_PIECES / PAGE {
            let pieces = host.store.history(id.0, after, PAGE).await?;
            marks.extend(pieces.iter().flat_map(|piece| marks::marks(&piece.1)));
            (after, is_whole) = (pieces.last().map_or(after, |last| last.0), pieces.len() < PAGE);
            if is_whole {
                break;
            }
        }
        let (standing, record) = (host.store.standing(id.0, 0).await?, record(host, id).await?);
        if !is_whole {
            let end = marks.last().map_or_else(|| host.clock.now(), |last| last.0);
            let mut spans = timeline::spans(&record, &standing.halts, marks, host.clock.now());
            spans.retain(|span| span.from <= end);
            spans.pop_if(|last| last.from == end);
            return Ok((spans, false));
        }
        // These two reach its history only with its next checkpoint, if at all.
        marks.extend(standing.queued_at.map(|at| (Timestamp::from_micros(at), Transition::Queued)));
        marks.extend(
            host.running_since(id.0).filter(|_| record.status == Status::Running).map(|at| (at, Transition::Woken)),
        );
        Ok((timeline::spans(&record, &standing.halts, marks, host.clock.now()), true))
    }

    /// The steps and requests that a flow as code has ended, and whether those are all. A flow in YAML has none.
    pub async fn steps(self, id: InstanceId) -> Result<(Vec<HistoryEntry>, bool), Error> {
        let host = self.0.host();
        let (flow, mut steps, mut cursor) =
            (host.flows.by_digest(record(host, id).await?.definition).await, Vec::new(), None);
        if !flow.is_ok_and(|flow| flow.is_code) {
            return Ok((steps, true));
        }
        while steps.len() < TIMELINE_PIECES {
            let page = self.0.history(id, cursor.as_deref()).await?;
            let calls = page.items.into_iter().filter(|entry| !entry.task.is_empty() && entry.kind != "function");
            steps.extend(calls.map(|entry| HistoryEntry { output: None, ..entry }));
            cursor = page.next_cursor;
            if cursor.is_none() {
                break;
            }
        }
        Ok((steps, cursor.is_none()))
    }
}
