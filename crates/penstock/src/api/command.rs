//! What an operator can ask of one instance, or of all that match a query.

use penstock_store::Priority;
use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::instance::Instance;
use crate::actor::{self, Actor};
use crate::error::Error;
use crate::id::InstanceId;

const MAX_MAP: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Verb {
    Suspend,
    Resume,
    Cancel,
    SetPriority(Priority),
    Purge,
    Retry,
    Migrate,
    Skip,
    Edit,
    Rerun,
}

/// A command for [`Engine::apply`] or [`Operations::start`](crate::Operations::start). An option that the command does
/// not take is refused there.
///
/// ```
/// let fix = penstock::Command::migrate().version("1.1.0").map("approve", "review").reason("the refund bug");
/// ```
#[derive(Debug, Clone, Serialize, Deserialize)]
#[must_use]
pub struct Command {
    pub(crate) verb: Verb,
    pub(crate) options: Options,
}

/// The data is JSON, or why it could not be written as that.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Options {
    pub version: Option<String>,
    pub map: Vec<(String, String)>,
    pub task: Option<String>,
    pub input: Option<Result<String, String>>,
    pub output: Option<Result<String, String>>,
    pub context: Option<Result<String, String>>,
    pub is_dry_run: bool,
    pub is_forced: bool,
    pub is_now: bool,
    pub actor: Option<String>,
    pub reason: Option<String>,
}

fn json(data: impl Serialize) -> Option<Result<String, String>> {
    Some(serde_json::to_string(&data).map_err(|error| error.to_string()))
}

impl Command {
    fn of(verb: Verb) -> Self {
        Self { verb, options: Options::default() }
    }

    /// As [`Engine::suspend`].
    pub fn suspend() -> Self {
        Self::of(Verb::Suspend)
    }

    /// As [`Engine::resume`].
    pub fn resume() -> Self {
        Self::of(Verb::Resume)
    }

    /// As [`Engine::cancel`]. It takes [`force`](Self::force).
    pub fn cancel() -> Self {
        Self::of(Verb::Cancel)
    }

    /// As [`Engine::set_priority`].
    pub fn set_priority(priority: Priority) -> Self {
        Self::of(Verb::SetPriority(priority))
    }

    /// As [`Engine::delete`].
    pub fn purge() -> Self {
        Self::of(Verb::Purge)
    }

    /// As [`Engine::retry`]. It takes [`now`](Self::now), or else a [`version`](Self::version) to move to first, with a
    /// [`map`](Self::map), and an [`input`](Self::input) for the [`task`](Self::task) that failed.
    pub fn retry() -> Self {
        Self::of(Verb::Retry)
    }

    /// Moves an instance to its flow's promoted version. It takes another [`version`](Self::version), a
    /// [`map`](Self::map) and [`dry_run`](Self::dry_run).
    pub fn migrate() -> Self {
        Self::of(Verb::Migrate)
    }

    /// Ends the task at which an instance has faulted or waits. It takes an [`output`](Self::output), and the
    /// [`task`](Self::task) if there are several.
    pub fn skip() -> Self {
        Self::of(Verb::Skip)
    }

    /// Replaces the `$context` of a suspended or faulted instance.
    pub fn edit(context: impl Serialize) -> Self {
        Self::of(Verb::Edit).context(context)
    }

    /// Makes a new instance that begins at this task, with the data that an ended one had there. It takes a
    /// [`version`](Self::version) with a [`map`](Self::map), an [`input`](Self::input) and a [`context`](Self::context).
    pub fn rerun(from: impl Into<String>) -> Self {
        Self::of(Verb::Rerun).task(from)
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// The version of the instance's own flow to go to.
    pub fn version(self, version: impl Into<String>) -> Self {
        self.with(|it| it.version = Some(version.into()))
    }

    /// Says that a task has another name in the new version. With `goto:` before `new`, an instance that only waits at
    /// `old` gives that up, and goes on at `new`.
    pub fn map(self, old: impl Into<String>, new: impl Into<String>) -> Self {
        self.with(|it| it.map.push((old.into(), new.into())))
    }

    /// A task's name, the names that lead to it as in `pay/charge`, or its JSON Pointer.
    pub fn task(self, task: impl Into<String>) -> Self {
        self.with(|it| it.task = Some(task.into()))
    }

    /// What the task begins with, before its `input.from`.
    pub fn input(self, input: impl Serialize) -> Self {
        self.with(|it| it.input = json(input))
    }

    /// What the task ends with, after its `output.as`.
    pub fn output(self, output: impl Serialize) -> Self {
        self.with(|it| it.output = json(output))
    }

    /// The whole `$context`.
    pub fn context(self, context: impl Serialize) -> Self {
        self.with(|it| it.context = json(context))
    }

    /// Only finds out whether the migration would work.
    pub fn dry_run(self) -> Self {
        self.with(|it| it.is_dry_run = true)
    }

    /// As [`Engine::force_cancel`].
    pub fn force(self) -> Self {
        self.with(|it| it.is_forced = true)
    }

    /// As [`Engine::retry_now`].
    pub fn now(self) -> Self {
        self.with(|it| it.is_now = true)
    }

    /// Who asks, for the history and the audit log. By default it is `library`.
    pub fn actor(self, actor: impl Into<String>) -> Self {
        self.with(|it| it.actor = Some(actor.into()))
    }

    /// Why, for the history and the audit log.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        self.with(|it| it.reason = Some(reason.into()))
    }

    /// `suspend`, `resume`, `cancel`, `priority`, `purge`, `retry`, `migrate`, `skip`, `edit` or `rerun`.
    pub fn name(&self) -> &'static str {
        match self.verb {
            Verb::Suspend => "suspend",
            Verb::Resume => "resume",
            Verb::Cancel => "cancel",
            Verb::SetPriority(_) => "priority",
            Verb::Purge => "purge",
            Verb::Retry => "retry",
            Verb::Migrate => "migrate",
            Verb::Skip => "skip",
            Verb::Edit => "edit",
            Verb::Rerun => "rerun",
        }
    }

    /// Whether it changes an instance's version or its data, or has its flow go another way than it would.
    pub fn overrides_flow(&self) -> bool {
        let changes_retry = self.options.version.is_some() || self.options.input.is_some();
        matches!(self.verb, Verb::Migrate | Verb::Skip | Verb::Edit | Verb::Rerun) || changes_retry
    }

    /// Whether it writes to the instance's history, and so takes more than a change of its status.
    pub(crate) fn is_amendment(&self) -> bool {
        self.overrides_flow() || (self.verb == Verb::Retry && self.options.reason.is_some() && !self.options.is_now)
    }

    pub(crate) fn migrates(&self) -> bool {
        self.verb == Verb::Migrate || (self.verb == Verb::Retry && self.options.version.is_some())
    }

    pub(crate) fn actor_name(&self) -> &str {
        self.options.actor.as_deref().unwrap_or("library")
    }

    /// Whom it is carried out for. A program's own command is audited only if it says who asks or why.
    pub(crate) fn acting(&self) -> Option<Actor> {
        let Options { actor: name, reason, .. } = &self.options;
        let own =
            || name.as_ref().or(reason.as_ref()).map(|_| Actor { name: self.actor_name().into(), ..Actor::default() });
        let actor = actor::current().as_deref().cloned().or_else(own)?;
        Some(Actor { reason: reason.clone().or(actor.reason), ..actor })
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        use Verb::{Cancel, Edit, Migrate, Rerun, Retry, Skip};
        let (it, refuse) = (&self.options, |problem: String| Err(Error::InvalidRequest(problem)));
        let options: [(&str, bool, &[Verb]); 9] = [
            ("version", it.version.is_some(), &[Retry, Migrate, Rerun]),
            ("map", !it.map.is_empty(), &[Retry, Migrate, Rerun]),
            ("task", it.task.is_some(), &[Retry, Skip, Rerun]),
            ("input", it.input.is_some(), &[Retry, Rerun]),
            ("output", it.output.is_some(), &[Skip]),
            ("context", it.context.is_some(), &[Edit, Rerun]),
            ("dry_run", it.is_dry_run, &[Migrate]),
            ("force", it.is_forced, &[Cancel]),
            ("now", it.is_now, &[Retry]),
        ];
        it.reason.as_deref().map_or(Ok(()), actor::check_reason)?;
        let is_twice =
            |(at, (old, _)): &(usize, &(String, String))| it.map[..*at].iter().any(|earlier| earlier.0 == *old);
        if let Some((name, ..)) = options.iter().find(|(_, is_given, verbs)| *is_given && !verbs.contains(&self.verb)) {
            refuse(format!("`{}` takes no `{name}`", self.name()))
        } else if it.is_now && self.is_amendment() {
            refuse("`now` only ends a pause, so it cannot go with a version or an input".to_owned())
        } else if self.verb != Migrate && !it.map.is_empty() && it.version.is_none() {
            refuse(format!("`{}` takes a `map` only with a `version`", self.name()))
        } else if self.verb == Retry && it.task.is_some() && it.input.is_none() {
            refuse("a retry takes a `task` only with an `input` for it".to_owned())
        } else if it.map.len() > MAX_MAP {
            refuse(format!("a map must have at most {MAX_MAP} entries"))
        } else if let Some((_, (old, _))) = it.map.iter().enumerate().find(is_twice) {
            refuse(format!("the map names `{old}` twice"))
        } else {
            Ok(())
        }
    }
}

impl Engine {
    /// Carries a command out on one instance, whole or not at all. Gives the instance as it then stands, or the new one
    /// that a rerun has made. After a purge, and after the cancel of a quick run, there is none.
    pub async fn apply(&self, id: InstanceId, command: Command) -> Result<Option<Instance>, Error> {
        let (host, is_purge) = (self.host(), command.verb == Verb::Purge);
        let actor = command.acting().map(Into::into);
        let apply = host.paced(async { host.apply(id.0, &host.prepare(command, None)?).await });
        let applied = actor::acting_as(actor, apply).await?;
        match host.record(applied.instance().unwrap_or(id.0)).await {
            Err(Error::InstanceNotFound(_)) => Ok(None),
            record => Ok(Some(record?.into()).filter(|_| !is_purge)),
        }
    }
}
