//! Errors as a flow sees them.

use std::fmt;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::expr::value::Value;
use crate::redact;

/// An error within a flow, in the shape of RFC 9457. A `try` task can catch it; uncaught, it faults the instance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fault {
    /// A URI that names the kind of error: `type` in JSON.
    #[serde(rename = "type")]
    pub kind: String,
    /// A status, with the meanings that HTTP gives them.
    pub status: u16,
    /// A short summary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// What went wrong this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The JSON Pointer of the failing task in the flow's definition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// Where a runner's function failed, as its language tells that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceback: Option<String>,
    /// The least that a retry should wait, up to the `try` task's `maxDelay`.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Reported {
    #[serde(rename = "type")]
    kind: Option<String>,
    status: Option<u16>,
    title: Option<String>,
    detail: Option<String>,
    traceback: Option<String>,
    retry_after: Option<f64>,
    step: Option<String>,
    /// An error from a journal has it, and may be raised again as it is.
    #[serde(rename = "instance")]
    _instance: IgnoredAny,
}

impl Fault {
    /// An error of this kind, which should be a URI, and this status.
    pub fn new(kind: impl Into<String>, status: u16) -> Self {
        Self {
            kind: kind.into(),
            status,
            title: None,
            detail: None,
            instance: None,
            traceback: None,
            retry_after: None,
        }
    }

    /// Sets the title.
    pub fn with_title(self, title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    /// Sets the detail.
    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// Reads the error that a runner reports. The step that it names takes the place of a pointer.
    #[doc(hidden)]
    pub fn reported(json: &str) -> Result<Self, String> {
        let error: Reported = serde_json::from_str(json).map_err(|problem| format!("its `error`: {problem}"))?;
        let kind = error.kind.filter(|kind| !kind.trim().is_empty());
        let standard = kind.as_deref().map_or(Some(Standard::Runtime), |kind| Standard::named(kind.trim()));
        let base = standard.map_or_else(|| Self::new(kind.unwrap_or_default(), 500), |standard| standard.fault(""));
        let pause = error.retry_after.map(|seconds| Duration::try_from_secs_f64(seconds.max(0.0))).transpose();
        Ok(Self {
            kind: base.kind,
            status: error.status.unwrap_or(base.status),
            title: error.title.or(base.title),
            detail: error.detail,
            instance: error.step,
            traceback: error.traceback,
            retry_after: pause.map_err(|_| "`retry_after` is too long")?,
        })
    }

    /// For one that was made outside the machine, or from a flow's data.
    pub(crate) fn redacted(self) -> Self {
        let [title, detail, traceback] =
            [&self.title, &self.detail, &self.traceback].map(|text| text.as_deref().map(redact::hide));
        // The standard types and the pointers to tasks are the engine's own text, even where a secret resembles them.
        let kind = if standard_kind(&self.kind).is_some() { self.kind } else { redact::hide_in_identifier(&self.kind) };
        let instance = self.instance.map(|it| if is_task_pointer(&it) { it } else { redact::hide_in_identifier(&it) });
        Self { kind, title, detail, instance, traceback, ..self }
    }

    /// For one from a runner, whose texts may be of any length.
    pub(crate) fn shortened(self) -> Self {
        let [title, detail] = [&self.title, &self.detail].map(|text| text.as_deref().map(beginning));
        let kind = if self.kind.len() > MAX_DETAIL { beginning(&self.kind) } else { self.kind };
        Self { kind, title, detail, traceback: self.traceback.as_deref().map(both_ends), ..self }
    }

    pub(crate) fn to_value(&self) -> Value {
        let texts = [
            ("title", &self.title),
            ("detail", &self.detail),
            ("instance", &self.instance),
            ("traceback", &self.traceback),
        ];
        let texts = texts.into_iter().filter_map(|(key, text)| Some((key, text.as_deref()?.into())));
        let always = [("type", self.kind.as_str().into()), ("status", u64::from(self.status).into())];
        Value::object(always.into_iter().chain(texts))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.title.as_ref().unwrap_or(&self.kind), self.status)?;
        self.instance.iter().try_for_each(|instance| write!(f, " at {instance}"))?;
        self.detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
    }
}

impl std::error::Error for Fault {}

/// The DSL's standard errors that the engine raises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standard {
    Configuration,
    Validation,
    Expression,
    Authentication,
    Authorization,
    Timeout,
    Communication,
    Runtime,
}

/// A detail may quote data or a reply of any size, and is stored with every task that it passes.
const MAX_DETAIL: usize = 8 << 10;

impl Standard {
    /// By the last segment of its URI, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        use Standard::*;
        let all =
            [Configuration, Validation, Expression, Authentication, Authorization, Timeout, Communication, Runtime];
        all.into_iter().zip(STANDARD_KINDS).find(|(_, known)| known.eq_ignore_ascii_case(name)).map(|(kind, _)| kind)
    }

    /// Whether an error has this type, in any of its spellings.
    pub fn is_type_of(self, fault: &Fault) -> bool {
        is_same_kind(&self.fault("").kind, &fault.kind)
    }

    pub fn fault(self, detail: impl Into<String>) -> Fault {
        let (kind, status, title) = match self {
            Self::Configuration => ("configuration", 400, "Invalid configuration"),
            Self::Validation => ("validation", 400, "Validation failed"),
            Self::Expression => ("expression", 400, "Expression failed"),
            Self::Authentication => ("authentication", 401, "Authentication failed"),
            Self::Authorization => ("authorization", 403, "Not allowed"),
            Self::Timeout => ("timeout", 408, "Timed out"),
            Self::Communication => ("communication", 500, "Communication failed"),
            Self::Runtime => ("runtime", 500, "Runtime error"),
        };
        Fault::new(standard_uri(kind), status).with_title(title).with_detail(beginning(&detail.into()))
    }
}

/// With secrets hidden, as is the next.
fn beginning(text: &str) -> String {
    match text.char_indices().nth(MAX_DETAIL) {
        Some((cut, _)) => redact::excerpt(text, 0..cut) + "...",
        None => redact::hide(text),
    }
}

/// Some languages put the innermost call first, and others last.
fn both_ends(traceback: &str) -> String {
    let (head, tail) = (traceback.char_indices().nth(MAX_DETAIL), traceback.char_indices().nth_back(MAX_DETAIL));
    match head.zip(tail).filter(|(head, tail)| head.0 < tail.0) {
        Some((_, (cut, _))) => beginning(traceback) + &redact::excerpt(traceback, cut..traceback.len()),
        None => redact::hide(traceback),
    }
}

fn is_task_pointer(instance: &str) -> bool {
    let position = instance.strip_prefix("/do/").and_then(|rest| rest.split_once('/'));
    position.is_some_and(|(position, _)| position.parse::<u16>().is_ok())
}

pub(crate) fn standard_uri(kind: &str) -> String {
    format!("https://open-workflow-specification.org/spec/1.0.0/errors/{kind}")
}

/// Whether two type URIs mean the same. The standard ones have been published under several hosts and paths.
pub(crate) fn is_same_kind(a: &str, b: &str) -> bool {
    // A filter must still catch an error whose type had a secret hidden in it.
    let is_masked =
        |masked: &str, plain: &str| masked.contains(redact::MASK) && masked == redact::hide_in_identifier(plain);
    a == b || standard_kind(a).is_some_and(|kind| standard_kind(b) == Some(kind)) || is_masked(a, b) || is_masked(b, a)
}

pub(crate) const STANDARD_KINDS: [&str; 8] = [
    "configuration",
    "validation",
    "expression",
    "authentication",
    "authorization",
    "timeout",
    "communication",
    "runtime",
];

fn standard_kind(uri: &str) -> Option<&str> {
    let hosts = ["https://open-workflow-specification.org/", "https://serverlessworkflow.io/"];
    let (path, kind) = hosts.iter().find_map(|host| uri.strip_prefix(host))?.rsplit_once('/')?;
    let patch = path.strip_prefix("spec/1.0.").and_then(|rest| rest.strip_suffix("/errors"));
    let is_known = matches!(path, "dsl/errors/types" | "errors/types" | "errors")
        || patch.is_some_and(|patch| patch.parse::<u32>().is_ok());
    (is_known && STANDARD_KINDS.contains(&kind)).then_some(kind)
}
