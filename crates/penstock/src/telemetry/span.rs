//! A span that has ended, and whoever sends it on.

use std::borrow::Cow;
use std::sync::Arc;

use penstock_flow::Timestamp;
use penstock_flow::machine::SpanEnd;

type Text = Cow<'static, str>;

/// It has names, times and statuses, and nothing of a flow's data.
#[derive(Debug, Clone)]
pub struct Span {
    pub trace_id: u128,
    pub trace_state: Option<Arc<str>>,
    pub id: u64,
    pub parent: Option<u64>,
    pub name: Text,
    /// It stands for a call that leaves the engine.
    pub is_call: bool,
    pub from: Timestamp,
    pub to: Timestamp,
    /// What kind of error it ended with.
    pub error: Option<Text>,
    /// Which try of the nearest `try` task it is in.
    pub attempt: Option<u32>,
    pub attributes: Vec<(&'static str, Text)>,
}

/// Neither method may block, since both are called on the paths of commits and actions.
pub trait Exporter: Send + Sync {
    /// Every host must come to the same answer. `parent` has a caller's span, and whether that is sampled.
    fn samples(&self, trace_id: u128, parent: Option<(u64, bool)>) -> bool;

    fn export(&self, span: Span);
}

impl Span {
    /// Its id is random. It gets its trace as it is exported.
    pub(crate) fn new(name: impl Into<Text>, parent: u64, from: Timestamp, to: Timestamp) -> Self {
        Self {
            trace_id: 0,
            trace_state: None,
            id: rand::random::<u64>().max(1),
            parent: Some(parent),
            name: name.into(),
            is_call: false,
            from,
            // The two times may be from different hosts' clocks.
            to: to.max(from),
            error: None,
            attempt: None,
            attributes: Vec::with_capacity(4),
        }
    }

    /// One run of a task's action or function.
    pub(crate) fn attempt(task: u64, from: Timestamp, to: Timestamp) -> Self {
        Self { is_call: true, ..Self::new("attempt", task, from, to) }
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl Into<Text>) -> Self {
        self.attributes.push((name, value.into()));
        self
    }

    pub(crate) fn ended(self, end: SpanEnd) -> Self {
        let (status, error) = match end {
            SpanEnd::Completed => ("completed", None),
            SpanEnd::Skipped => ("skipped", None),
            SpanEnd::Cancelled => ("cancelled", None),
            SpanEnd::Faulted(status) => ("faulted", Some(status.to_string().into())),
            SpanEnd::Retrying(_) => ("retrying", Some("retrying".into())),
        };
        Self { error, ..self.with("penstock.status", status) }
    }
}
