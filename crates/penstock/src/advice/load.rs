//! Samples the instances of the last day: the newest for their mix, and a few of each flow for how they ran.

use std::collections::HashMap;
use std::time::Duration;

use penstock_flow::Timestamp;
use penstock_flow::machine::{Entry, Outcome};
use penstock_store::{Priority, Status, Summary};

use crate::actor;
use crate::error::Error;
use crate::insight::marks::{self, Transition};
use crate::insight::timeline::{self, SpanKind};
use crate::runtime::Host;

const WINDOW: Duration = Duration::from_secs(24 * 3600);
const NEWEST: usize = 1000;
/// Of each status in which an instance has run. The newest may all be queued.
const UNDER_WAY: usize = 200;
/// Of so many cohorts, so many instances have so many of their first checkpoints read.
const TRACED: (usize, usize, usize) = (24, 5, 200);
const QUICK_RELOAD: Duration = Duration::from_secs(2);
const ACTIONS: [&str; 5] = ["http", "openapi", "shell", "script", "function"];

pub(super) struct Load {
    /// By flow and level.
    pub cohorts: HashMap<(String, Priority), Cohort>,
    /// How many the newest are, and how long ago the first of those was started.
    pub starts: usize,
    pub span: Duration,
    pub oldest_low_wait: Duration,
}

#[derive(Default)]
pub(super) struct Cohort {
    /// Among the newest.
    pub starts: usize,
    /// Those that have had a worker.
    pub ran: Vec<Summary>,
    pub traces: Vec<Trace>,
}

/// What one instance has done.
pub(super) struct Trace {
    /// With a worker.
    pub running: Duration,
    pub actions: usize,
    pub persists: usize,
    /// How often it was read back just after it went idle.
    pub quick_reloads: usize,
    pub slowest_in_zone: Option<(Duration, String)>,
}

impl Cohort {
    /// So that one odd instance draws no advice.
    pub fn median<T: Ord + Default>(&self, of: impl Fn(&Trace) -> T) -> T {
        let mut values = Vec::from_iter(self.traces.iter().map(of));
        values.sort();
        values.into_iter().nth(self.traces.len().saturating_sub(1) / 2).unwrap_or_default()
    }
}

impl Load {
    pub async fn sample(host: &Host) -> Result<Self, Error> {
        let (now, mut cohorts) = (host.clock.now(), HashMap::<_, Cohort>::new());
        let age = |it: &Summary| now.since(Timestamp::from_micros(it.created_at));
        let mut newest = host.store.summaries(None, NEWEST).await?;
        newest.retain(|it| age(it) < WINDOW && actor::sees(&it.flow));
        newest.iter().for_each(|it| cohorts.entry((it.flow.clone(), it.priority)).or_default().starts += 1);
        for status in [Status::Completed, Status::Running, Status::Waiting] {
            let summaries =
                host.store.summaries(Some(status), UNDER_WAY).await?.into_iter().filter(|it| actor::sees(&it.flow));
            for it in summaries.filter(|it| status != Status::Completed || age(it) < WINDOW) {
                cohorts.entry((it.flow.clone(), it.priority)).or_default().ran.push(it);
            }
        }
        let mut busiest = Vec::from_iter(cohorts.values_mut());
        busiest.sort_by_key(|cohort| std::cmp::Reverse(cohort.ran.len()));
        for cohort in busiest.into_iter().take(TRACED.0) {
            for summary in cohort.ran.iter().step_by(cohort.ran.len().div_ceil(TRACED.1).max(1)) {
                cohort.traces.extend(trace(host, summary, now).await?);
            }
        }
        let oldest =
            host.store.depths(0, actor::namespaces()).await?[Priority::Low as usize].oldest.map(Timestamp::from_micros);
        let (span, oldest_low_wait) = (newest.last().map(age), oldest.map(|since| now.since(since)));
        Ok(Self {
            cohorts,
            starts: newest.len(),
            span: span.unwrap_or_default(),
            oldest_low_wait: oldest_low_wait.unwrap_or_default(),
        })
    }
}

async fn trace(host: &Host, summary: &Summary, now: Timestamp) -> Result<Option<Trace>, Error> {
    let Some(record) = host.store.instance(summary.id).await? else { return Ok(None) };
    let pieces = host.store.history(summary.id, 0, TRACED.2).await?;
    let entries = pieces.iter().flat_map(|piece| marks::entries(&piece.1).unwrap_or_default());
    let entries =
        Vec::from_iter(entries.filter(|it| !matches!(it.outcome, Outcome::Skipped | Outcome::Command { .. })));
    let marks = Vec::from_iter(pieces.iter().flat_map(|piece| marks::marks(&piece.1)));
    let is_quick_reload = |pair: &&[marks::Mark]| match **pair {
        [(left, Transition::Idle(_)), (back, Transition::Loaded)] => back.since(left) < QUICK_RELOAD,
        _ => false,
    };
    let quick_reloads = marks.windows(2).filter(is_quick_reload).count();
    // Of what came after the last checkpoint that was read, nothing is known.
    let last = entries.last().map(|it| it.finished_at).max(marks.last().map(|it| it.0));
    let end = last.filter(|_| pieces.len() == TRACED.2).unwrap_or(now);
    let spans = timeline::spans(&record, &host.store.standing(summary.id, 0).await?.halts, marks, now);
    let running = spans.iter().filter(|span| span.kind == SpanKind::Running);
    let zones = Vec::from_iter(entries.iter().filter(|it| it.kind == "zone").map(|it| format!("{}/", it.task)));
    let actions = entries.iter().filter(|it| ACTIONS.contains(&&*it.kind));
    let in_zones = actions.clone().filter(|it| zones.iter().any(|zone| it.task.starts_with(zone)));
    let took = |it: &Entry| (it.finished_at.since(it.started_at), penstock_flow::task_name(&it.task));
    Ok(Some(Trace {
        running: running.map(|span| span.to.unwrap_or(now).min(end).since(span.from)).sum(),
        slowest_in_zone: in_zones.map(took).max(),
        actions: actions.count(),
        persists: entries.iter().filter(|it| it.kind == "persist").count(),
        quick_reloads,
    }))
}
