//! A request of a flow as code, and the task that carries it out.
//!
//! A request holds users' data, so its task has only literals, and no text in it is read as an expression.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::journal::pointer;
use crate::definition::load::{check_limit_name, unwrapped};
use crate::definition::model::{self, ChildCall, Each, Filter, Kind, Limit, Listen, Name, Span, Task, Template, Until};
use crate::events::{Pattern, Read, lifecycle};
use crate::expr::jq::Program;
use crate::expr::value::Value;
use crate::machine::TEXT_ATTRIBUTES;
use crate::machine::state::Slot;
use crate::time::computed_duration;

/// What must hold in the store before a request is saved. For a flow in YAML, its deploy sees to it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Prerequisite {
    /// This limit exists.
    Limit(Arc<str>),
    /// Events of this type are routed by this pattern, those of the past too. Without one, they are only published.
    Events { kind: String, pattern: Option<String> },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::machine) enum Stage {
    New,
    Open,
    HoldsPermit,
    /// It has ended or is no longer wanted, and goes once its frame is unwound.
    Abandoned,
    /// As `Abandoned`, for a child that a `stop` waits for. If it completes all the same, its output counts.
    Stopping,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::machine) struct CodeRequest {
    pub id: Name,
    pub begin: Value,
    pub slot: Slot,
    pub stage: Stage,
    #[serde(skip)]
    task: OnceLock<Result<Arc<Task>, String>>,
}

impl CodeRequest {
    pub fn new(id: Name, begin: Value) -> Self {
        Self { id, begin, slot: Slot::new(Value::Null), stage: Stage::New, task: OnceLock::new() }
    }

    /// Or what is wrong with the request.
    pub fn task(&self) -> Result<Arc<Task>, String> {
        self.task.get_or_init(|| task(&self.id, &self.begin).map(Arc::new)).clone()
    }

    /// That whose permit it asks for.
    pub fn limit(&self) -> Option<&Value> {
        self.begin.get("permit")
    }

    /// Of a `listen`: all that bears on which event it takes, and on what it gives.
    pub fn filter(&self) -> Option<Value> {
        let listen = self.begin.get("listen")?;
        Some(Value::array(["type", "correlate", "envelope"].map(|key| listen.get(key).cloned().unwrap_or_default())))
    }

    /// A field of a `child` request.
    pub fn of_child(&self, field: &str) -> Option<&Value> {
        self.begin.get("child")?.get(field)
    }

    /// Of a `child` request: how often the call has been undone.
    pub fn redone(&self) -> u64 {
        self.of_child("redone").and_then(|count| count.as_number()?.as_int()?.try_into().ok()).unwrap_or(0)
    }

    pub fn is_unwanted(&self) -> bool {
        matches!(self.stage, Stage::Abandoned | Stage::Stopping)
    }

    pub fn can_be_skipped(&self) -> bool {
        self.stage == Stage::Open && self.limit().is_none()
    }

    pub fn prerequisite(&self, task: &Task) -> Option<Prerequisite> {
        let Kind::Listen(listen) = &task.kind else {
            return task.limit.as_ref().map(|limit| Prerequisite::Limit(limit.name.clone()));
        };
        let kind = self.begin.get("listen")?.get("type")?.to_text();
        let pattern =
            listen.filters.first().map(|it| &it.pattern).filter(|it| !it.is_by_type()).map(|it| it.text.clone());
        (pattern.is_some() || lifecycle::TYPES.contains(&&*kind)).then_some(Prerequisite::Events { kind, pattern })
    }
}

/// The fields of one kind of request. Null counts as left out.
struct Fields<'a>(&'a Value);

impl<'a> Fields<'a> {
    fn of(kind: &str, value: &'a Value, known: &[&str]) -> Result<Self, String> {
        let fields = value.as_object().ok_or_else(|| format!("`{kind}` must be an object"))?;
        match fields.keys().find(|key| !known.contains(&&***key)) {
            Some(key) => Err(format!("`{kind}` has no field `{key}`; it has {}", known.join(", "))),
            None => Ok(Self(value)),
        }
    }

    fn get(&self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| **value != Value::Null)
    }

    fn text(&self, key: &str) -> Result<&'a str, String> {
        self.get(key).and_then(Value::as_str).filter(|it| !it.is_empty()).ok_or_else(|| format!("`{key}` must be text"))
    }

    fn timeout(&self) -> Result<Option<Span>, String> {
        self.get("timeout").map(span).transpose()
    }
}

/// A time that has passed already is no error, since a function may work it out from the clock.
fn span(value: &Value) -> Result<Span, String> {
    let duration = match value.as_number() {
        Some(seconds) => Duration::try_from_secs_f64(seconds.as_f64().max(0.0)).map_err(|_| "the time is too long")?,
        None => computed_duration(value)?,
    };
    Ok(Span::Fixed(duration))
}

fn task(id: &Name, begin: &Value) -> Result<Task, String> {
    let mut fields = begin.as_object().into_iter().flat_map(|fields| fields.iter());
    let (Some((kind, value)), None) = (fields.next(), fields.next()) else {
        return Err("a request must be an object with one field".to_owned());
    };
    let plain = |keyword, kind| Task::plain(id.clone(), pointer(id), keyword, kind);
    let literal = || Template::Literal(value.clone());
    Ok(match &**kind {
        "sleep" => plain("wait", Kind::Wait(span(value)?)),
        "listen" => {
            let fields = Fields::of(kind, value, &["type", "correlate", "timeout", "envelope"])?;
            Task { timeout: fields.timeout()?, ..plain("listen", Kind::Listen(listen(&fields)?.into())) }
        }
        "child" => {
            let fields = Fields::of(kind, value, &["flow", "input", "timeout", "await", "undoable", "redone"])?;
            Task { timeout: fields.timeout()?, ..plain("run", Kind::Child(child(&fields)?.into())) }
        }
        "emit" => {
            Fields::of(kind, value, &["type", "data", "subject", "source"])?;
            plain("emit", Kind::Emit(literal()))
        }
        "state" => Task {
            export: model::Stage { schema: None, transform: Some(literal()) },
            ..plain("set", Kind::Set(literal()))
        },
        "permit" => Task { limit: Some(limit(value)?), ..plain("call", Kind::Persist) },
        other => return Err(format!("the request `{other}` is not supported")),
    })
}

/// A name, or an object of `name` and `key`.
fn limit(value: &Value) -> Result<Limit, String> {
    let (name, key) = match value.as_str() {
        Some(name) => (name, None),
        None => (Fields::of("permit", value, &["name", "key"])?.text("name")?, value.get("key").cloned()),
    };
    Ok(Limit { name: check_limit_name(name.trim())?.into(), key: key.map(Template::Literal) })
}

fn child(fields: &Fields<'_>) -> Result<ChildCall, String> {
    let flow = fields.text("flow")?.trim();
    let (names, version) = flow.split_once('@').map_or((flow, Value::Null), |(names, it)| (names, it.into()));
    let (namespace, name) = names.split_once('/').ok_or_else(|| format!("`{flow}` is not like `namespace/name`"))?;
    let input = fields.0.get("input").cloned().unwrap_or_else(Value::empty_object);
    let [namespace, name, version, input] = [namespace.into(), name.into(), version, input].map(Template::Literal);
    Ok(ChildCall { namespace, name, version, input, is_awaited: fields.get("await").is_none_or(Value::is_truthy) })
}

/// An expression on the event, and the value that it must give.
fn correlation(written: &str, expected: &Value) -> Result<(Name, Template), String> {
    let code = unwrapped(written).unwrap_or(written).trim();
    if Program::compile(code, Some(&[])).is_err() {
        return Err(format!("`{written}` in `correlate` is not a jq expression on the event, such as `.subject`"));
    }
    let is_text = code.strip_prefix('.').is_some_and(|attribute| TEXT_ATTRIBUTES.contains(&attribute));
    let expected = match expected {
        Value::Null => return Err(format!("`{written}` in `correlate` is to be null, which no event matches")),
        Value::Number(_) if is_text => expected.to_text().into(),
        other => other.clone(),
    };
    Ok((code.into(), Template::Literal(expected)))
}

fn listen(fields: &Fields<'_>) -> Result<Listen, String> {
    let kind = fields.text("type")?;
    let correlate =
        fields.get("correlate").map(|it| it.as_object().ok_or("`correlate` must be an object")).transpose()?;
    let correlations = correlate.into_iter().flat_map(|it| it.sorted()).map(|(code, value)| correlation(code, value));
    let mut expects = correlations.collect::<Result<Vec<_>, _>>()?;
    let pattern = if expects.is_empty() {
        expects.push(("type".into(), Template::Literal(kind.into())));
        Pattern::by_type()
    } else {
        Pattern::of_exact_type(kind, expects.iter().map(|(code, _)| code.clone().into()))
    };
    let pattern = pattern.ok_or("`correlate` cannot be compiled")?;
    Ok(Listen {
        filters: vec![Filter { pattern, own: Vec::new(), expects, shared: Vec::new() }],
        wanted: 1,
        until: Until::First,
        read: if fields.get("envelope").is_some_and(Value::is_truthy) { Read::Envelope } else { Read::Data },
        each: Each::default(),
    })
}
