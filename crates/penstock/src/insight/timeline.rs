//! Turns an instance's record and marks into the spans of its life.

use penstock_flow::Timestamp;
use penstock_store::{Micros, Record, Status};

use super::marks::{Mark, Transition};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpanKind {
    Queued,
    Running,
    Waiting,
    Preempted,
    Suspended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub kind: SpanKind,
    pub from: Timestamp,
    pub to: Option<Timestamp>,
}

enum Change {
    Turned(Transition),
    Halted(Status),
    Ended,
}

#[derive(Default)]
struct Spans(Vec<Span>);

impl Spans {
    fn open(&self) -> Option<SpanKind> {
        self.0.last().filter(|last| last.to.is_none()).map(|last| last.kind)
    }

    /// Hosts' clocks may differ, so no span begins before the last.
    fn turn(&mut self, at: Timestamp, kind: Option<SpanKind>) {
        // One that is preempted is in the queue.
        if kind == self.open() || (kind, self.open()) == (Some(SpanKind::Queued), Some(SpanKind::Preempted)) {
            return;
        }
        let from = self.0.last().map_or(at, |last| at.max(last.to.unwrap_or(last.from)));
        self.0.last_mut().map(|last| last.to.get_or_insert(from));
        self.0.pop_if(|last| last.to == Some(last.from) && last.kind != SpanKind::Running);
        self.0.extend(kind.map(|kind| Span { kind, from, to: None }));
    }
}

/// Between a fault and its retry there is a gap.
pub(crate) fn spans(record: &Record, halts: &[(Status, Micros)], marks: Vec<Mark>, now: Timestamp) -> Vec<Span> {
    let time = Timestamp::from_micros;
    let mut changes = vec![(time(record.created_at), Change::Turned(Transition::Queued))];
    changes.extend(record.started_at.map(|at| (time(at), Change::Turned(Transition::Loaded))));
    changes.extend(marks.into_iter().map(|(at, transition)| (at, Change::Turned(transition))));
    changes.extend(halts.iter().map(|(status, at)| (time(*at), Change::Halted(*status))));
    changes.extend(record.finished_at.map(|at| (time(at), Change::Ended)));
    changes.sort_by_key(|change| change.0);
    let (mut spans, mut idle) = (Spans::default(), None::<Option<Timestamp>>);
    let fall_due = |spans: &mut Spans, idle: Option<Option<Timestamp>>, by: Timestamp| {
        if let Some(due) = idle.flatten().filter(|due| *due < by && spans.open() == Some(SpanKind::Waiting)) {
            spans.turn(due, Some(SpanKind::Queued));
        }
    };
    for (at, change) in changes {
        // An instance in memory says itself when it has to queue.
        if !matches!(change, Change::Turned(Transition::Woken)) {
            fall_due(&mut spans, idle, at);
        }
        if let Change::Turned(transition) = change {
            idle = if let Transition::Idle(until) = transition { Some(until) } else { None };
        }
        let kind = match change {
            Change::Turned(Transition::Preempted) => Some(SpanKind::Preempted),
            Change::Turned(Transition::Woken | Transition::Loaded) => Some(SpanKind::Running),
            Change::Turned(Transition::Idle(_)) | Change::Halted(Status::Waiting) => Some(SpanKind::Waiting),
            Change::Halted(Status::Pending) if idle.is_some() => Some(SpanKind::Waiting),
            Change::Turned(Transition::Queued) | Change::Halted(Status::Pending) => Some(SpanKind::Queued),
            Change::Halted(Status::Suspended) => Some(SpanKind::Suspended),
            Change::Halted(_) | Change::Ended => None,
        };
        spans.turn(at, kind);
    }
    fall_due(&mut spans, idle, now);
    // Its status may be ahead of its history, and the time of the change is then not known yet.
    match (record.status, spans.open()) {
        (Status::Running, _) => spans.turn(now, Some(SpanKind::Running)),
        (Status::Pending, _) => spans.turn(now, Some(SpanKind::Queued)),
        (Status::Waiting, Some(SpanKind::Queued)) if idle.is_some() => {}
        (Status::Waiting, _) => spans.turn(now, Some(SpanKind::Waiting)),
        (Status::Suspended, _) => {}
        _ => spans.turn(now, None),
    }
    spans.0
}
