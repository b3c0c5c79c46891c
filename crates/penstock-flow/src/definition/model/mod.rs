//! A compiled flow: names are resolved, and every expression and schema is ready to run.

mod calls;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use calls::*;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::definition::admission::{Debounce, Singleton};
use crate::definition::load::Diagnostic;
use crate::definition::schedule::Schedule;
use crate::events::{Pattern, Read, Test};
use crate::expr::jq::Program;
use crate::expr::value::Value;
use crate::lint::advice::Code;

pub(crate) type Name = Arc<str>;

pub struct Flow {
    pub namespace: String,
    pub name: String,
    pub version: String,
    pub priority: Option<Priority>,
    /// A runner has registered it. Its one task calls the function that is the flow.
    pub is_code: bool,
    /// The namespaces of the token that deployed it, in order. It is empty if that was not confined.
    pub confined_to: Vec<String>,
    /// What a host must offer to run it.
    pub needs: BTreeSet<Need>,
    pub residency: Residency,
    pub schedule: Option<Schedule>,
    /// Which later versions its instances move to by themselves.
    pub follow: Option<Follow>,
    /// Those of the filters of its `listen` tasks and its schedule, for a [`crate::events::Router`].
    pub patterns: BTreeSet<String>,
    /// The limits that it or its tasks name.
    pub limits: BTreeSet<Arc<str>>,
    /// The pools that it calls, each with a function.
    pub pooled_calls: BTreeSet<(Arc<str>, Arc<str>)>,
    /// By their places in [`crate::events::lifecycle::TYPES`], the lifecycle events that its filters name.
    pub watches: BTreeSet<usize>,
    pub advice: Vec<Diagnostic>,
    /// The advice that its author does not want.
    pub silenced: BTreeSet<Code>,
    pub(crate) limit: Option<Limit>,
    pub(crate) singleton: Option<Singleton<Option<Template>>>,
    pub(crate) debounce: Option<Debounce<Option<Template>>>,
    pub(crate) fairness_key: Option<Template>,
    pub(crate) fairness_weight: Option<Template>,
    pub(crate) labels: Vec<(Name, Template)>,
    pub(crate) definition: Value,
    pub(crate) input: Stage,
    pub(crate) output: Stage,
    pub(crate) timeout: Option<Span>,
    pub(crate) tasks: Tasks,
    pub(crate) functions: HashMap<Name, Task>,
    /// The task that runs each undo, by its function's name and, if that goes to a runner, `@` and the pool.
    pub(crate) undos: HashMap<Name, Task>,
    /// It has `onFault: undo`.
    pub(crate) undoes_on_fault: bool,
    pub(crate) extensions: Vec<Extension>,
    /// The names in `use.secrets`.
    pub secrets: Vec<Name>,
    pub(crate) first_stored: Option<Name>,
    pub(crate) takes_messages: bool,
    pub(crate) emits: bool,
    pub(crate) looks_back: bool,
    pub(crate) awaits_children: bool,
    /// It has a `catchCancel` or an `undo`.
    pub(crate) catches_cancel: bool,
}

impl Flow {
    /// Identifies its content, whatever the file's comments, layout and line endings.
    pub fn content_digest(&self) -> [u8; 32] {
        Sha256::digest(self.definition.to_canonical_json()).into()
    }

    /// Identifies its content and its confinement. So what an instance may reach changes only if it migrates.
    pub fn digest(&self) -> [u8; 32] {
        self.digest_if_confined_to(&self.confined_to)
    }

    pub fn digest_if_confined_to(&self, namespaces: &[String]) -> [u8; 32] {
        match namespaces.is_empty() {
            true => self.content_digest(),
            false => {
                Sha256::new_with_prefix(self.content_digest()).chain_update(namespaces.join(",")).finalize().into()
            }
        }
    }

    pub fn confined(self, confined_to: Vec<String>) -> Self {
        Self { confined_to, ..self }
    }

    pub fn is_confined(&self) -> bool {
        !self.confined_to.is_empty()
    }

    /// The name of a task that waits or that needs a checkpoint, if it has one.
    pub fn needs_store_at(&self) -> Option<&str> {
        self.first_stored.as_deref()
    }

    /// Whether it has a `listen`, an awaited child, a call with a pool, or a retry that can be hurried.
    pub fn takes_messages(&self) -> bool {
        self.takes_messages
    }

    /// Whether it has a `listen` that also takes events from before that task began.
    pub fn looks_back(&self) -> bool {
        self.looks_back
    }

    /// Whether it has an `emit` task.
    pub fn emits(&self) -> bool {
        self.emits
    }

    pub fn awaits_children(&self) -> bool {
        self.awaits_children
    }
}

/// What a flow sets in place of its host's settings. A time of `Some(None)` is never.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Residency {
    pub is_manual: Option<bool>,
    pub time_to_persist: Option<Option<Duration>>,
    pub time_to_unload: Option<Option<Duration>>,
    pub deletes_on_completion: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    High,
    Medium,
    Low,
}

/// Each takes in those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Follow {
    None,
    /// Those with the same first two numbers.
    Patch,
    /// Those with the same first number.
    Minor,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Shell,
    Script,
    Sql,
    Function(Arc<str>),
}

/// The `limit` of a flow or a task.
pub(crate) struct Limit {
    pub name: Name,
    /// Each of its values gets the limit's whole rule.
    pub key: Option<Template>,
}

/// A list of tasks, in order and by name.
#[derive(Default)]
pub(crate) struct Tasks {
    pub by_name: IndexMap<Name, Task>,
    /// Some task can run twice in one pass, so visits must be counted.
    pub jumps_back: bool,
}

pub(crate) struct Task {
    pub name: Name,
    /// Within a function, relative to that function.
    pub pointer: Arc<str>,
    pub definition: Value,
    /// The key that names its type, such as `call`.
    pub keyword: &'static str,
    pub condition: Option<Expr>,
    pub input: Stage,
    pub output: Stage,
    pub export: Stage,
    pub timeout: Option<Span>,
    pub limit: Option<Limit>,
    /// Its `idempotencyKey`.
    pub key: Option<Template>,
    /// The labels that it gives the instance when it ends.
    pub labels: Vec<(Name, Template)>,
    /// The key of its undo in [`Flow::undos`].
    pub undo: Option<Name>,
    pub then: Then,
    pub kind: Kind,
}

impl Task {
    /// One that no file has, with nothing but its kind.
    pub fn plain(name: Name, pointer: Arc<str>, keyword: &'static str, kind: Kind) -> Self {
        let (definition, condition, input, output, export, timeout, limit, key, labels, undo, then) =
            Default::default();
        Self {
            name,
            pointer,
            definition,
            keyword,
            condition,
            input,
            output,
            export,
            timeout,
            limit,
            key,
            labels,
            undo,
            then,
            kind,
        }
    }

    /// Every way on from it.
    pub fn jumps(&self) -> Vec<&Then> {
        let own: Vec<_> = match &self.kind {
            Kind::Switch { cases, default } => cases.iter().map(|case| &case.1).chain(default).collect(),
            Kind::Try(guarded) => guarded.then.iter().collect(),
            _ => Vec::new(),
        };
        own.into_iter().chain([&self.then]).collect()
    }
}

pub(crate) struct Extension {
    pub name: Name,
    /// The keywords of the tasks that it extends.
    pub keywords: &'static [&'static str],
    pub when: Option<Expr>,
    pub before: Tasks,
    pub after: Tasks,
}

/// `input`, `output` or `export`.
#[derive(Default)]
pub(crate) struct Stage {
    pub schema: Option<Box<jsonschema::Validator>>,
    pub transform: Option<Template>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Then {
    #[default]
    Continue,
    Exit,
    End,
    Goto(Name),
}

pub(crate) enum Kind {
    Set(Template),
    Switch {
        cases: Vec<(Expr, Then)>,
        default: Option<Then>,
    },
    Raise(Template),
    Emit(Template),
    Wait(Span),
    Listen(Box<Listen>),
    Persist,
    Child(Box<ChildCall>),
    Do(Tasks),
    Zone {
        tasks: Tasks,
        is_transaction: bool,
    },
    For(Loop),
    Fork {
        branches: Tasks,
        compete: bool,
    },
    Try(Box<Try>),
    /// A task of `use.functions`.
    Call {
        function: Name,
        with: Template,
    },
    Action {
        call: ActionCall,
        reads_context: bool,
    },
}

impl Kind {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Set(_) => "set",
            Self::Switch { .. } => "switch",
            Self::Raise(_) => "raise",
            Self::Emit(_) => "emit",
            Self::Wait(_) => "wait",
            Self::Listen(_) => "listen",
            Self::Persist => "persist",
            Self::Child(_) => "workflow",
            Self::Do(_) => "do",
            Self::Zone { is_transaction: false, .. } => "zone",
            Self::Zone { .. } => "transaction",
            Self::For(_) => "for",
            Self::Fork { .. } => "fork",
            Self::Try(guarded) if guarded.is_undo => "undo",
            Self::Try(_) => "try",
            Self::Call { .. } => "call",
            Self::Action { call, .. } => match call {
                ActionCall::Http(_) => "http",
                ActionCall::OpenApi(_) => "openapi",
                ActionCall::Shell(_) => "shell",
                ActionCall::Script(_) => "script",
                ActionCall::Sql { .. } => "sql",
                ActionCall::Function { .. } => "function",
            },
        }
    }

    /// As [`ActionCall::pooled`].
    pub fn pooled(&self) -> Option<(&Name, &Name)> {
        if let Self::Action { call, .. } = self { call.pooled() } else { None }
    }

    /// Whether it is an action that stops when its instance leaves its host.
    pub fn acts_on_host(&self) -> bool {
        matches!(self, Self::Action { .. }) && self.pooled().is_none()
    }

    /// The lists of tasks that are written inside it.
    pub fn lists(&self) -> Vec<&Tasks> {
        match self {
            Self::Do(tasks)
            | Self::Zone { tasks, .. }
            | Self::For(Loop { tasks, .. })
            | Self::Fork { branches: tasks, .. } => vec![tasks],
            Self::Listen(listen) => vec![&listen.each.tasks],
            Self::Try(guarded) => guarded.handler.iter().chain([&guarded.tasks]).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether it, or a task inside it, may have an idempotency key.
    pub fn has_keys(&self) -> bool {
        self.has_subtasks() || matches!(self, Self::Action { .. } | Self::Child(_))
    }

    /// Whether something that leaves the instance may derive from its key, so that a migration must keep that key.
    pub fn derives_ids(&self) -> bool {
        self.has_keys() || matches!(self, Self::Emit(_))
    }

    pub fn has_subtasks(&self) -> bool {
        match self {
            Self::Listen(listen) => !listen.each.tasks.by_name.is_empty(),
            Self::Do(_) | Self::Zone { .. } | Self::For(_) | Self::Fork { .. } | Self::Try(_) | Self::Call { .. } => {
                true
            }
            _ => false,
        }
    }
}

pub(crate) struct Loop {
    pub each: Name,
    pub at: Name,
    pub items: Template,
    pub condition: Option<Expr>,
    pub tasks: Tasks,
    /// With one, the passes run side by side.
    pub concurrency: Option<usize>,
}

pub(crate) struct Listen {
    /// Those whose events it outputs, and then those of an `until`.
    pub filters: Vec<Filter>,
    /// How many are of the first kind.
    pub wanted: usize,
    pub until: Until,
    pub read: Read,
    pub each: Each,
}

pub(crate) struct Filter {
    pub pattern: Pattern,
    /// The tests that read the instance's variables.
    pub own: Vec<(Name, Test)>,
    /// The correlation keys of the pattern, in its order.
    pub expects: Vec<(Name, Template)>,
    /// The other correlation keys, which the first event fixes.
    pub shared: Vec<(Name, Expr)>,
}

/// When a `listen` ends.
pub(crate) enum Until {
    First,
    /// Each filter has had an event.
    All,
    Condition(Expr),
    Events {
        needs_all: bool,
    },
    Never,
}

/// `foreach`. Its default leaves each event as it is.
#[derive(Default)]
pub(crate) struct Each {
    pub item: Name,
    pub at: Name,
    pub tasks: Tasks,
    pub output: Stage,
    pub export: Stage,
}

#[derive(Default)]
pub(crate) struct Try {
    pub tasks: Tasks,
    /// The fields that an error must have.
    pub filter: Vec<(&'static str, Value)>,
    pub variable: Name,
    pub guard: Guard,
    pub retry: Option<Retry>,
    pub handler: Option<Tasks>,
    pub then: Option<Then>,
    pub catches_cancel: bool,
    /// It is one of [`Flow::undos`].
    pub is_undo: bool,
}

#[derive(Default, PartialEq)]
pub(crate) struct Guard {
    pub when: Option<Expr>,
    pub except_when: Option<Expr>,
}

#[derive(Default, PartialEq)]
pub(crate) struct Retry {
    pub guard: Guard,
    pub delay: Option<Span>,
    pub max_delay: Option<Span>,
    pub backoff: Option<Backoff>,
    pub jitter: Option<(Span, Span)>,
    pub count: Option<u32>,
    pub attempt_duration: Option<Span>,
    pub duration: Option<Span>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Backoff {
    Constant,
    Linear,
    Exponential,
}

#[derive(PartialEq)]
pub(crate) enum Span {
    Fixed(Duration),
    Computed(Template),
}

/// A value with expressions in it.
#[derive(PartialEq)]
pub(crate) enum Template {
    Literal(Value),
    Expr(Expr),
    Array(Vec<Template>),
    Object(Vec<(Name, Template)>),
}

impl Default for Template {
    fn default() -> Self {
        Self::Literal(Value::Null)
    }
}

pub(crate) struct Expr {
    pub code: String,
    pub program: Program,
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code
    }
}
