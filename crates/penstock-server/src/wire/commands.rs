//! Commands that mend an instance, and operations on many. Each `reason` goes into the audit log, and that of a
//! mending command into the history too.

use std::collections::BTreeMap;

use penstock::{Priority, Status};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{Level, Phase, given, time};

/// For a command that takes nothing else.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Why {
    pub reason: Option<String>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Migration {
    /// Left out, it is the promoted version.
    pub version: Option<String>,
    /// The new names of the tasks that were renamed, by their old ones.
    pub map: BTreeMap<String, String>,
    /// Only find out whether it would work.
    pub dry_run: bool,
    pub reason: Option<String>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// The version to move to first.
    pub version: Option<String>,
    /// As for a migration.
    pub map: BTreeMap<String, String>,
    /// What the task that failed begins with, before its `input.from`.
    #[serde(deserialize_with = "given")]
    #[schema(value_type = Value)]
    pub input: Option<Box<RawValue>>,
    /// Which task gets the input, if the instance stands at several.
    pub task: Option<String>,
    pub reason: Option<String>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Skip {
    /// What the task ends with, after its `output.as`. Left out, its input passes through, and it exports nothing.
    #[serde(deserialize_with = "given")]
    #[schema(value_type = Value)]
    pub output: Option<Box<RawValue>>,
    /// Which task, if the instance stands at several.
    pub task: Option<String>,
    pub reason: Option<String>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// The whole `$context`.
    #[schema(value_type = Value)]
    pub context: Box<RawValue>,
    pub reason: Option<String>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rerun {
    /// The task at which the new instance begins.
    pub from: String,
    /// Left out, it is the instance's own.
    pub version: Option<String>,
    /// As for a migration.
    #[serde(default)]
    pub map: BTreeMap<String, String>,
    /// In place of the input that the task had, before its `input.from`.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Value)]
    pub input: Option<Box<RawValue>>,
    /// In place of the `$context` that it had.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Value)]
    pub context: Option<Box<RawValue>>,
    pub reason: Option<String>,
}

/// A command on all the instances that match a filter. It takes the fields of that command's own route.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewOperation {
    /// `suspend`, `resume`, `cancel`, `priority`, `purge`, `retry`, `migrate`, `skip`, `edit` or `rerun`.
    #[schema(required)]
    pub command: String,
    #[schema(required)]
    pub filter: Filter,
    pub version: Option<String>,
    pub map: BTreeMap<String, String>,
    pub dry_run: bool,
    pub task: Option<String>,
    pub from: Option<String>,
    #[serde(deserialize_with = "given")]
    #[schema(value_type = Value)]
    pub input: Option<Box<RawValue>>,
    #[serde(deserialize_with = "given")]
    #[schema(value_type = Value)]
    pub output: Option<Box<RawValue>>,
    #[serde(deserialize_with = "given")]
    #[schema(value_type = Value)]
    pub context: Option<Box<RawValue>>,
    /// The new level, for `priority`.
    #[schema(value_type = Option<Level>)]
    pub priority: Option<Priority>,
    pub force: bool,
    pub now: bool,
    pub reason: Option<String>,
}

/// The conditions of a listing. A time is RFC 3339, a date in UTC, or a duration before now, as in `2h`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// One, or several with commas between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub flow: Option<String>,
    pub version: Option<String>,
    #[schema(value_type = Option<Phase>)]
    pub status: Option<Status>,
    #[schema(value_type = Option<Level>)]
    pub priority: Option<Priority>,
    pub key: Option<String>,
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun_of: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub suspending: bool,
    pub created_after: Option<String>,
    pub created_before: Option<String>,
    pub finished_after: Option<String>,
    pub finished_before: Option<String>,
}

impl From<penstock::Query> for Filter {
    fn from(it: penstock::Query) -> Self {
        Self {
            namespace: (!it.namespaces.is_empty()).then(|| it.namespaces.join(",")),
            flow: it.flow,
            version: it.version,
            status: it.status,
            priority: it.priority,
            key: it.key,
            task: it.task,
            id: it.id,
            parent: it.parent.map(|id| id.to_string()),
            rerun_of: it.rerun_of.map(|id| id.to_string()),
            error: it.error,
            labels: it.labels.into_iter().collect(),
            suspending: it.is_suspending,
            created_after: it.created_after.map(time),
            created_before: it.created_before.map(time),
            finished_after: it.finished_after.map(time),
            finished_before: it.finished_before.map(time),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Operations {
    /// The newest first.
    pub operations: Vec<Operation>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Operation {
    pub id: String,
    pub command: String,
    pub filter: Filter,
    /// The version that it takes instances to.
    pub version: Option<String>,
    pub dry_run: bool,
    pub actor: String,
    pub reason: Option<String>,
    /// `running`, `completed` or `stopped`.
    pub status: String,
    /// How many instances matched when it began.
    pub total: u64,
    /// How many it has changed, or in a dry run would change.
    pub done: u64,
    pub skipped: u64,
    /// Those that it has skipped, and in a dry run the others too.
    pub groups: Vec<Group>,
    pub created_at: String,
    pub finished_at: Option<String>,
}

/// Instances that stand alike, and of which the same has come.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Group {
    pub count: u64,
    pub version: String,
    /// The names of the tasks at which they wait.
    pub tasks: Vec<String>,
    /// Why they were skipped. Null for those that a dry run would move.
    pub reason: Option<String>,
    pub conflicts: Vec<Conflict>,
    /// The ids of the first few.
    pub examples: Vec<String>,
}

/// Why an instance cannot move to a version.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Conflict {
    /// The names of the task in the instance's own version.
    pub task: String,
    pub problem: String,
    pub remedy: String,
}

impl From<penstock::Conflict> for Conflict {
    fn from(it: penstock::Conflict) -> Self {
        Self { task: it.task, problem: it.problem, remedy: it.remedy }
    }
}

impl From<penstock::Operation> for Operation {
    fn from(it: penstock::Operation) -> Self {
        let group = |it: penstock::Group| Group {
            count: it.count,
            version: it.version,
            tasks: it.tasks,
            reason: it.reason,
            conflicts: it.conflicts.into_iter().map(Into::into).collect(),
            examples: it.examples,
        };
        Self {
            id: it.id,
            command: it.command.to_owned(),
            filter: it.query.into(),
            version: it.version,
            dry_run: it.is_dry_run,
            actor: it.actor,
            reason: it.reason,
            status: it.status.to_owned(),
            total: it.total,
            done: it.done,
            skipped: it.skipped,
            groups: it.groups.into_iter().map(group).collect(),
            created_at: time(it.created_at),
            finished_at: it.finished_at.map(time),
        }
    }
}
