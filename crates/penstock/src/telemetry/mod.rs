//! Turns what has been committed into spans, and into metrics by flow and task.
//!
//! An instance's own span comes from the store's observations, since an instance can end with no host holding it. The
//! spans of its tasks go with the checkpoint that has their ends, so a task that runs again after a crash has one span.

mod flow_metrics;
mod span;
mod trace;

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_flow::machine::{SpanEnd, TaskSpan, journal};
use penstock_flow::{Timestamp, task_name, undone_task};
use penstock_store::{HandOut, Micros, Observation, Observed, Status};
use uuid::Uuid;

pub use self::flow_metrics::{FlowCounts, FlowMetrics};
pub use self::span::{Exporter, Span};
pub(crate) use self::trace::{Trace, attempt_span};
use crate::core::change::TaskEnds;

/// A start that joins the queue later than this was held back, by its time, its `debounce` or its `singleton`.
const LEAST_DELAY: Micros = 1000;

/// The ends of one instance's tasks, on their way to the store.
pub(crate) struct TaskReport {
    pub flow: Arc<str>,
    pub trace: Option<Arc<Trace>>,
    pub ends: TaskEnds,
}

pub(crate) struct Telemetry {
    exporter: Option<Arc<dyn Exporter>>,
    flows: Mutex<FlowMetrics>,
}

impl Telemetry {
    pub fn new(exporter: Option<Arc<dyn Exporter>>) -> Self {
        Self { exporter, flows: Mutex::default() }
    }

    /// `None` if this host exports no spans. The other arguments are as in [`penstock_store::Lineage`].
    pub fn trace(&self, instance: Uuid, context: Option<&str>, retried_at: Option<Micros>) -> Option<Trace> {
        Some(Trace::new(self.exporter.clone()?, instance, context, retried_at))
    }

    /// Of the flows that the actor sees.
    pub fn flow_metrics(&self) -> FlowMetrics {
        self.flows.lock().only(crate::actor::sees)
    }

    pub fn report(&self, TaskReport { flow, trace, ends }: TaskReport) {
        ends.failures.iter().for_each(|task| self.flows.lock().count_failure(&flow, task_name(task)));
        if let Some(trace) = trace {
            ends.spans.into_iter().for_each(|(span, at, end)| export_task(&trace, span, at, end));
        }
    }

    pub fn observe(&self, observation: Observation, now: Timestamp) {
        self.flows.lock().count(&observation, now);
        let Observation { id, flow, priority, trace, retried_at, created_at, what } = observation;
        let step =
            if let Observed::Journaled { entry, .. } = &what { journal::step_in_history(entry, now) } else { None };
        let step = step.map(|step| (SpanEnd::of(&step.outcome), step));
        if let Some((SpanEnd::Faulted(_) | SpanEnd::Retrying(_), step)) = &step {
            self.flows.lock().count_failure(&flow, step_name(&step.task));
        }
        let has_span =
            !matches!(what, Observed::Started | Observed::Preempted | Observed::Ended { had_ended: true, .. });
        let trace = has_span.then(|| self.trace(id, trace.as_deref(), retried_at)).flatten();
        let Some(trace) = trace.filter(|trace| trace.is_sampled) else { return };
        let time = Timestamp::from_micros;
        match what {
            Observed::Dequeued { since, is_first } => {
                if is_first && since - created_at > LEAST_DELAY {
                    trace.export(Span::new("delayed", trace.span, time(created_at), time(since)));
                }
                trace.export(
                    Span::new("queued", trace.span, time(since), now).with("penstock.priority", priority.as_str()),
                );
            }
            Observed::Ended { status, open_spans, .. } => {
                let open = open_spans.and_then(|bytes| rmp_serde::from_slice::<Vec<TaskSpan>>(&bytes).ok());
                open.into_iter().flatten().for_each(|span| export_task(&trace, span, now, SpanEnd::Cancelled));
                let from = time(retried_at.unwrap_or(created_at));
                let span = Span { id: trace.span, parent: trace.parent, ..Span::new(flow.to_string(), 0, from, now) };
                let span = span.with("penstock.flow", flow.to_string()).with("penstock.priority", priority.as_str());
                let error = (status == Status::Faulted).then(|| status.as_str().into());
                trace.export(Span { error, ..span.with("penstock.status", status.as_str()) });
            }
            Observed::Returned(hand_out) => export_hand_out(&trace, &hand_out, now),
            Observed::Journaled { secret: Some(secret), .. } => {
                let Some((end, step)) = step else { return };
                let span = Span::new(step_name(&step.task), attempt_span(secret), step.started_at, now);
                trace.export(span.with("penstock.task.kind", step.kind).ended(end));
            }
            _ => {}
        }
    }
}

/// What follows a step's first word is its counter, or data such as an item's id.
fn step_name(pointer: &str) -> String {
    task_name(pointer).split([' ', '#']).next().unwrap_or_default().to_owned()
}

fn export_task(
    trace: &Trace,
    TaskSpan { id, parent, task, kind, attempt, started_at }: TaskSpan,
    at: Timestamp,
    end: SpanEnd,
) {
    if let SpanEnd::Retrying(until) = end {
        return trace.export(Span::new("backoff", id, at, until));
    }
    let is_undo = undone_task(&task).is_some_and(|undone| task.strip_prefix(undone) == Some("/undo"));
    let name = task_name(&task) + if is_undo { "/undo" } else { "" };
    let span = Span { id, attempt, ..Span::new(name, parent, started_at, at) };
    trace.export(span.with("penstock.task", task.to_string()).with("penstock.task.kind", kind).ended(end));
}

fn export_hand_out(trace: &Trace, hand_out: &HandOut, now: Timestamp) {
    let HandOut { task_span, secret, pool, function, has_crashed, .. } = hand_out;
    let [asked_at, given_at] = [hand_out.asked_at, hand_out.given_at].map(Timestamp::from_micros);
    if asked_at < given_at {
        trace.export(Span::new("queued", *task_span, asked_at, given_at).with("penstock.pool", pool.to_string()));
    }
    let span = Span::attempt(*task_span, given_at, now).with("penstock.pool", pool.to_string());
    let span = span.with("penstock.function", function.to_string());
    trace.export(Span { id: attempt_span(*secret), error: has_crashed.then(|| "runner lost".into()), ..span });
}
