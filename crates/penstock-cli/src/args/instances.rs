//! The flags of the commands that find, command and mend instances.

use clap::Subcommand;
use penstock::{Priority, Status};

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    pub filter: Filter,
    /// The most to list, up to 1000
    #[arg(long, default_value_t = 100)]
    pub limit: usize,
    /// Go on from where another list ended
    #[arg(long)]
    pub cursor: Option<String>,
    /// Only say how many there are
    #[arg(long, conflicts_with_all = ["limit", "cursor"])]
    pub count: bool,
    /// Count them by status, flow, version, task or error
    #[arg(long, value_name = "WHAT", conflicts_with_all = ["limit", "cursor"])]
    pub group_by: Option<String>,
}

#[derive(clap::Args)]
pub struct Selection {
    /// The instances, unless a filter selects them
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    #[command(flatten)]
    pub filter: Filter,
    /// With a filter and --server: print the operation's id, and do not wait for it
    #[arg(long)]
    pub detach: bool,
}

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Filter {
    /// Only instances of flows in this namespace, or in these with commas between them
    #[arg(long, value_parser = not_empty)]
    pub namespace: Option<String>,
    /// Only instances of namespace/name[@version]
    #[arg(long, value_parser = not_empty)]
    pub flow: Option<String>,
    /// Only pending, running, waiting, suspended, cancelled, faulted or completed
    #[arg(long)]
    pub status: Option<Status>,
    /// Only high, medium or low
    #[arg(long, value_name = "LEVEL")]
    pub priority: Option<Priority>,
    /// Only with this key
    #[arg(long, value_parser = not_empty)]
    pub key: Option<String>,
    /// Only of this version of their flow
    #[arg(long, value_parser = not_empty)]
    pub version: Option<String>,
    /// Only those that wait at the task with this name
    #[arg(long, value_name = "NAME", value_parser = not_empty)]
    pub task: Option<String>,
    /// Only the instance whose id ends in these 8 or more digits
    #[arg(long, value_name = "END", value_parser = not_empty)]
    pub id: Option<String>,
    /// Only the children of this instance
    #[arg(long, value_name = "ID", value_parser = not_empty)]
    pub parent: Option<String>,
    /// Only the reruns of this instance
    #[arg(long, value_name = "ID", value_parser = not_empty)]
    pub rerun_of: Option<String>,
    /// Only those that have faulted with this error, as `list --group-by error` prints it
    #[arg(long, value_name = "TEXT", value_parser = not_empty)]
    pub error: Option<String>,
    /// Only with this label; it can be given several times
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Only those accepted from this time on: 2026-01-31T09:00:00Z, a date in UTC, or a duration ago such as 2h
    #[arg(long, value_name = "TIME", value_parser = not_empty)]
    pub created_after: Option<String>,
    /// Only those accepted before this time
    #[arg(long, value_name = "TIME", value_parser = not_empty)]
    pub created_before: Option<String>,
    /// Only those that ended from this time on
    #[arg(long, value_name = "TIME", value_parser = not_empty)]
    pub finished_after: Option<String>,
    /// Only those that ended before this time
    #[arg(long, value_name = "TIME", value_parser = not_empty)]
    pub finished_before: Option<String>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((not_empty(name)?, not_empty(value)?))
}

pub(super) fn renaming(text: &str) -> Result<(String, String), &'static str> {
    let (old, new) = text.split_once('=').ok_or("write it as OLD=NEW")?;
    Ok((not_empty(old.trim())?, not_empty(new.trim())?))
}

/// A shell variable that was never set must not widen a filter to everything.
pub(super) fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

#[derive(clap::Args)]
pub struct Retry {
    #[command(flatten)]
    pub selection: Selection,
    /// Also end the pause of those that wait to retry by themselves
    #[arg(long)]
    pub now: bool,
    /// Move to this version first. With ids, --version means the same
    #[arg(long, value_name = "VERSION", value_parser = not_empty)]
    pub to: Option<String>,
    /// A task's old name and its new one; it can be given several times
    #[arg(long, value_name = "OLD=NEW", value_parser = renaming)]
    pub map: Vec<(String, String)>,
    /// Begin the task that failed with this: JSON, or @FILE, or - for stdin
    #[arg(long, allow_negative_numbers = true)]
    pub input: Option<String>,
}

#[derive(clap::Args)]
pub struct Migrate {
    #[command(flatten)]
    pub selection: Selection,
    /// The version to move to [default: the promoted one]. With ids, --version means the same
    #[arg(long, value_name = "VERSION", value_parser = not_empty)]
    pub to: Option<String>,
    /// A task's old name and its new one; it can be given several times
    #[arg(long, value_name = "OLD=NEW", value_parser = renaming)]
    pub map: Vec<(String, String)>,
    /// Change nothing, and show which could move
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(clap::Args)]
pub struct Skip {
    #[command(flatten)]
    pub selection: Selection,
    /// The task's output: JSON, or @FILE, or - for stdin [default: its input, and nothing is exported]
    #[arg(long, allow_negative_numbers = true)]
    pub output: Option<String>,
}

#[derive(clap::Args)]
pub struct Edit {
    #[command(flatten)]
    pub selection: Selection,
    /// The whole $context: JSON, or @FILE, or - for stdin
    #[arg(long, allow_negative_numbers = true)]
    pub context: String,
}

#[derive(clap::Args)]
pub struct Rerun {
    #[command(flatten)]
    pub selection: Selection,
    /// The task at which to begin, which must be outside loops and forks
    #[arg(long, value_name = "TASK", value_parser = not_empty)]
    pub from: String,
    /// The version to run [default: the instance's own]. With ids, --version means the same
    #[arg(long, value_name = "VERSION", value_parser = not_empty)]
    pub to: Option<String>,
    /// A task's old name and its new one; it can be given several times
    #[arg(long, value_name = "OLD=NEW", value_parser = renaming)]
    pub map: Vec<(String, String)>,
    /// In place of the task's input: JSON, or @FILE, or - for stdin
    #[arg(long, allow_negative_numbers = true)]
    pub input: Option<String>,
    /// In place of its $context, given in the same way
    #[arg(long, allow_negative_numbers = true)]
    pub context: Option<String>,
}

#[derive(Subcommand)]
pub enum Operations {
    /// List the latest, as with no command
    List,
    /// Show how far one has come, and what it has skipped
    Show { id: String },
    /// Wait until one has finished, and carry it out if no other process does
    Wait { id: String },
    /// Stop one; what it has done stays done
    Stop { id: String },
}
