//! The commands and their flags.

mod access;
mod instances;

use std::path::PathBuf;

pub use access::{Audit, Token};
use clap::{Parser, Subcommand};
pub use instances::{Edit, Filter, List, Migrate, Operations, Rerun, Retry, Selection, Skip};
use instances::{not_empty, renaming};
use penstock::Priority;

/// A durable workflow engine in which priority means something.
#[derive(Parser)]
#[command(name = "penstock", version, max_term_width = 120)]
#[command(after_help = "Results go to stdout and progress to stderr. The exit code is 0 when done, 1 if the flow \
    faulted or was cancelled or the request failed, and 2 for bad usage, settings, flow or input.")]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Common {
    /// A SQLite file, or a postgres:// URL [default: ./penstock.db]
    #[arg(long, global = true, value_name = "PATH|URL")]
    pub store: Option<String>,
    /// Speak to this server, and not to a store
    #[arg(long, global = true, value_name = "URL")]
    pub server: Option<String>,
    /// The token for --server; PENSTOCK_TOKEN keeps it out of the process list [default: the one that server saved]
    #[arg(long, global = true)]
    pub token: Option<String>,
    /// Trust only the certificates in this PEM file, for an https:// --server
    #[arg(long, global = true, value_name = "FILE")]
    pub ca_file: Option<String>,
    /// The settings file [default: ./penstock.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A setting, as in queue.workers=64; `penstock config` lists them
    #[arg(long, global = true, value_name = "NAME=VALUE")]
    pub set: Vec<String>,
    /// Why you make this change, for the audit log
    #[arg(long, global = true, value_name = "TEXT", value_parser = not_empty)]
    pub reason: Option<String>,
    /// Print results and errors as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a flow's file to its end, and print its output
    #[command(after_help = "Example:\n  penstock run order.yaml --input '{\"id\": 7}' --key order-7")]
    Run(Run),
    /// Show the errors and advice for flows, without running them
    #[command(after_help = "Example:\n  penstock check flows/")]
    Check(Check),
    /// Run flows against stubbed actions, timed events and a virtual clock
    #[command(after_help = "Example:\n  penstock test flows/")]
    Test(Test),
    /// Run a host with workers, the HTTP API and the console
    #[command(after_help = "Examples:\n  penstock serve --flows flows/ --allow shell\n  \
        penstock serve --store postgres://db.example.com/shop --listen 0.0.0.0:7878")]
    Serve(Serve),
    /// Store flows, so that they can be started by name
    #[command(after_help = "Example:\n  penstock deploy flows/ --server http://127.0.0.1:7878")]
    Deploy(Deploy),
    /// List the deployed flows, or promote, disable, enable or delete one
    #[command(
        after_help = "Examples:\n  penstock flows promote shop/order 1.2.0\n  penstock flows disable shop/import"
    )]
    Flows {
        #[command(subcommand)]
        command: Option<Flows>,
    },
    /// Start a deployed flow, and print the instance's id
    #[command(after_help = "Examples:\n  penstock start shop/refund --input @refund.json --priority high --wait\n  \
        penstock start shop/import --inputs rows.jsonl --priority low --key import-17\n  \
        penstock start shop/reminder --in 3d\n  \
        penstock start shop/cart --key cart-7 --event cart.added --data '{\"sku\": 12}'")]
    Start(Start),
    /// Publish an event, or send it to one instance, and print its id
    #[command(after_help = "Examples:\n  penstock send com.example.paid --data '{\"order\": 7}' --id payment-81\n  \
        penstock send com.example.approved --to ID --wait")]
    Send(Send),
    /// List events, the newest first, with the instances that each matched
    #[command(after_help = "Example:\n  penstock events --type com.example.paid")]
    Events(Events),
    /// List instances, the newest first
    #[command(after_help = "Examples:\n  penstock list --status faulted\n  \
        penstock list --flow shop/order --label customer=c-7")]
    List(List),
    /// Show an instance, why it is not moving, and its history
    Show {
        id: String,
        /// Show its $context, and the input of each task under way, instead
        #[arg(long)]
        state: bool,
        /// Print its history as it grows instead, and then its output
        #[arg(long, conflicts_with = "state")]
        follow: bool,
    },
    /// Stop instances until they are resumed
    #[command(after_help = "Example:\n  penstock suspend --flow shop/import")]
    Suspend(Selection),
    /// Let suspended instances go on
    #[command(after_help = "Example:\n  penstock resume --flow shop/import")]
    Resume(Selection),
    /// End instances
    #[command(after_help = "Examples:\n  penstock cancel ID\n  \
        penstock cancel --flow shop/import --status pending")]
    Cancel {
        #[command(flatten)]
        selection: Selection,
        /// Drop the actions in flight, and run no catchCancel handler
        #[arg(long)]
        force: bool,
    },
    /// Continue faulted instances at the task that failed
    #[command(after_help = "Examples:\n  penstock retry --flow shop/order --status faulted\n  \
        penstock retry --now ID\n  penstock retry ID --version 1.1.0 --input @fixed.json")]
    Retry(Retry),
    /// Move live instances to another version of their flow
    #[command(after_help = "Examples:\n  penstock migrate --flow shop/order --to 1.1.0 --dry-run\n  \
        penstock migrate ID --to 1.1.0 --map approve=review")]
    Migrate(Migrate),
    /// End the task at which instances have faulted or wait, and let them go on
    #[command(after_help = "Example:\n  penstock skip ID --output '{\"paid\": true}' --reason 'paid by phone'")]
    Skip(Skip),
    /// Replace the $context of suspended or faulted instances
    #[command(after_help = "Example:\n  penstock edit ID --context @context.json")]
    Edit(Edit),
    /// Make a new instance that begins at a task, with the data that an ended one had there
    #[command(after_help = "Example:\n  penstock rerun ID --from ship --version 1.1.0")]
    Rerun(Rerun),
    /// List the commands that were given with a filter, or show, wait for or stop one
    #[command(after_help = "Example:\n  penstock operations stop ID")]
    Operations {
        #[command(subcommand)]
        command: Option<Operations>,
    },
    /// Move instances to another level
    #[command(override_usage = "penstock priority [OPTIONS] [ID]... <LEVEL>")]
    #[command(after_help = "Examples:\n  penstock priority ID high\n  penstock priority --flow shop/import low")]
    Priority(Selection),
    /// Delete instances that have ended, and free their keys
    #[command(after_help = "Example:\n  penstock purge --flow shop/import --older-than 1d")]
    Purge {
        #[command(flatten)]
        selection: Selection,
        /// Only those that ended longer ago than this, as in 12h. Alone, it is filter enough
        #[arg(long, value_name = "DURATION", value_parser = penstock_flow::time::parse_duration, conflicts_with_all = ["ids", "finished_before"])]
        older_than: Option<std::time::Duration>,
    },
    /// Show what waits and what runs at each level
    Queue,
    /// List the hosts that hold a lease, and what each holds
    Hosts,
    /// List the runners, and the functions that each offers
    Runners,
    /// End an attempt that a runner's function has deferred, by its token
    #[command(after_help = "Examples:\n  penstock attempt complete TOKEN --output '{\"approved\": true}'\n  \
        penstock attempt fail TOKEN --detail 'the card was declined' --status 402")]
    #[command(subcommand)]
    Attempt(Attempt),
    /// List the limits and who waits for them, or change one
    #[command(after_help = "Examples:\n  penstock limits set vendor --concurrency 10 --rate 50/s\n  \
        penstock limits pause vendor")]
    Limits {
        #[command(subcommand)]
        command: Option<Limits>,
    },
    /// List the schedules, pause one, or ask for its runs
    #[command(after_help = "Examples:\n  penstock schedules pause shop/import\n  \
        penstock schedules backfill shop/report --from 2026-01-01 --to 2026-01-31")]
    Schedules {
        #[command(subcommand)]
        command: Option<Schedules>,
    },
    /// Show every setting, and where its value came from
    Config,
    /// Manage the tokens of the HTTP API
    #[command(after_help = "Examples:\n  penstock token create deployer --role admin\n  \
        penstock token create shop-ci --role deploy --namespace shop --expires 90d\n  \
        curl --oauth2-bearer \"$(penstock token show)\" http://127.0.0.1:7878/v1/queue")]
    #[command(subcommand)]
    Token(Token),
    /// List the changes that were made, the newest first: who, what, when and why
    #[command(after_help = "Examples:\n  penstock audit --target ID\n  penstock audit --action cancel --after 1d")]
    Audit(Audit),
    /// Say what the settings, the deployed flows and the recent load call for
    #[command(after_help = "Example:\n  penstock doctor --server http://127.0.0.1:7878")]
    Doctor,
    /// Copy a SQLite store, even while it is in use
    #[command(after_help = "Example:\n  penstock backup backups/monday.db")]
    Backup {
        /// A new file, which is a store like any other
        file: PathBuf,
    },
    /// Serve a made-up shop on a temporary store, to see priorities at work in the console
    Demo {
        /// [default: 127.0.0.1:7878]
        #[arg(long, value_name = "ADDRESS:PORT")]
        listen: Option<String>,
    },
    /// Measure speed beside your store: on its disk or in its database, and never in it
    #[command(after_help = "Examples:\n  penstock bench\n  \
        penstock bench steps http --store postgres://db.example.com/shop --duration 30s")]
    Bench(Bench),
    /// Print the script by which a shell completes these commands
    #[command(after_help = "Example:\n  source <(penstock completions bash)")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Whether it can make a change that the audit log has.
    pub fn makes_changes(&self) -> bool {
        use Command::*;
        let only_reads = matches!(
            self,
            Events(_)
                | List(_)
                | Show { .. }
                | Queue
                | Hosts
                | Runners
                | Audit(_)
                | Doctor
                | Config
                | Completions { .. }
        );
        !(only_reads || matches!(self, Check(_) | Test(_) | Serve(_) | Backup { .. } | Demo { .. } | Bench(_)))
    }
}

#[derive(clap::Args)]
pub struct Run {
    /// The flow, in YAML or JSON
    pub file: PathBuf,
    /// JSON, or @FILE, or - for stdin [default: {}]
    #[arg(long, allow_negative_numbers = true)]
    pub input: Option<String>,
    /// Names the run. With the same key and input, an interrupted run continues
    #[arg(long, conflicts_with = "quick")]
    pub key: Option<String>,
    /// Store nothing
    #[arg(long)]
    pub quick: bool,
}

#[derive(clap::Args)]
pub struct Check {
    /// Files, or directories of .yaml, .yml and .json files
    #[arg(required = true, value_name = "FILE|DIR")]
    pub paths: Vec<PathBuf>,
    /// Rust functions that your program registers, and that flows may call
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub function: Vec<String>,
    /// An earlier version of the flow. Show where its instances could migrate to this one
    #[arg(long, value_name = "FILE")]
    pub against: Option<PathBuf>,
    /// A task's old name and its new one; it can be given several times
    #[arg(long, value_name = "OLD=NEW", value_parser = renaming, requires = "against")]
    pub map: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Test {
    /// Files named NAME.test.yaml, or directories of them
    #[arg(required = true, value_name = "FILE|DIR")]
    pub paths: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct Serve {
    /// Where the API and the console are served [default: 127.0.0.1:7878]
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub listen: Option<String>,
    /// Speak HTTPS, with the certificate and its chain in this PEM file. A renewed one is taken up without a restart
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<String>,
    /// The PEM file with the private key of --tls-cert
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<String>,
    /// Deploy the flows in this directory first, and withdraw those that have left it
    #[arg(long, value_name = "DIR")]
    pub flows: Option<String>,
    /// What flows may do beyond HTTP: shell, script, sql
    #[arg(long, value_name = "PERMISSION", value_delimiter = ',')]
    pub allow: Vec<String>,
    /// Demand a token of every request, whatever the settings say. This is the default
    #[arg(long)]
    pub require_tokens: bool,
    /// Demand no token, so that every program on this machine is an admin. Only on loopback
    #[arg(long, conflicts_with = "require_tokens")]
    pub no_auth: bool,
}

#[derive(clap::Args)]
pub struct Bench {
    /// [default: all]
    #[arg(value_name = "WORKLOAD", ignore_case = true)]
    pub workloads: Vec<Workload>,
    /// How long each is measured, after a warm-up of a fifth as long
    #[arg(long, default_value = "5s", value_parser = penstock_flow::time::parse_duration)]
    pub duration: std::time::Duration,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Flows of 10 calls to a Rust function, 64 at a time
    Steps,
    /// The same, started over HTTP, and each step an HTTP call to a mock
    Http,
    /// Flows of 3 calls, one at a time
    Latency,
    /// The same at high priority, while low flows fill the workers and the queue
    Priority,
}

#[derive(clap::Args)]
pub struct Deploy {
    /// Files, or directories of .yaml, .yml and .json files
    #[arg(required = true, value_name = "FILE|DIR")]
    pub paths: Vec<PathBuf>,
    /// Replace a version that is deployed with other content. Its instances keep theirs
    #[arg(long)]
    pub replace: bool,
}

#[derive(clap::Args)]
pub struct Start {
    /// namespace/name, or namespace/name@version
    pub flow: String,
    /// JSON, or @FILE, or - for stdin [default: {}]
    #[arg(long, allow_negative_numbers = true)]
    pub input: Option<String>,
    /// Start one instance for each line of JSON in this file, or - for stdin
    #[arg(long, value_name = "FILE.jsonl", conflicts_with_all = ["input", "foreground"])]
    pub inputs: Option<PathBuf>,
    /// high, medium or low [default: the flow's own, else medium]
    #[arg(long, value_name = "LEVEL")]
    pub priority: Option<Priority>,
    /// Makes the start safe to repeat. With --inputs, each line's key is KEY:LINE
    #[arg(long, conflicts_with = "quick", value_parser = not_empty)]
    pub key: Option<String>,
    /// Instances that differ in it take turns [default: the flow's own]
    #[arg(long, value_name = "KEY", value_parser = not_empty, conflicts_with = "quick")]
    pub fairness_key: Option<String>,
    /// Its fairness key gets this many turns for each of a key with 1 [default: the flow's own, else 1]
    #[arg(long, value_name = "N", conflicts_with = "quick")]
    pub fairness_weight: Option<u16>,
    /// Begin at this time, as in 2026-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", conflicts_with_all = ["quick", "foreground"])]
    pub at: Option<String>,
    /// Begin after this long, as in 90m or 3d
    #[arg(long = "in", value_name = "DURATION", value_parser = penstock_flow::time::parse_duration, conflicts_with_all = ["at", "quick", "foreground"])]
    pub delay: Option<std::time::Duration>,
    /// Also give the instance an event of this type. If --key is known, only that is done
    #[arg(long, value_name = "TYPE", conflicts_with_all = ["quick", "inputs"])]
    pub event: Option<String>,
    /// The event's payload: JSON, or @FILE, or - for stdin
    #[arg(long, allow_negative_numbers = true, requires = "event")]
    pub data: Option<String>,
    /// Makes the event safe to repeat [default: a new one]
    #[arg(long, value_name = "ID", requires = "event")]
    pub event_id: Option<String>,
    /// Run at once, outside the queue, and print the output
    #[arg(long)]
    pub foreground: bool,
    /// Store nothing
    #[arg(long)]
    pub quick: bool,
    /// Wait for the end, and print the output
    #[arg(long)]
    pub wait: bool,
}

#[derive(clap::Args)]
pub struct Send {
    /// The event's type
    #[arg(value_name = "TYPE")]
    pub kind: String,
    /// Its payload: JSON, or @FILE, or - for stdin
    #[arg(long, allow_negative_numbers = true)]
    pub data: Option<String>,
    /// Put it in this instance's inbox, and do not publish it
    #[arg(long, value_name = "ID")]
    pub to: Option<String>,
    /// Run that instance until it is next idle, and print where it waits, or its output
    #[arg(long, requires = "to")]
    pub wait: bool,
    /// Makes it safe to repeat: an event with a known source and id is dropped [default: a new one]
    #[arg(long)]
    pub id: Option<String>,
    /// Its source
    #[arg(long, default_value = crate::commands::DEFAULT_SOURCE)]
    pub source: String,
    /// Its subject
    #[arg(long)]
    pub subject: Option<String>,
}

#[derive(clap::Args)]
pub struct Events {
    /// Only of this type
    #[arg(long = "type", value_name = "TYPE")]
    pub kind: Option<String>,
    /// Only from this source
    #[arg(long)]
    pub source: Option<String>,
    /// Only with this id
    #[arg(long)]
    pub id: Option<String>,
    /// The most to list, up to 1000
    #[arg(long, default_value_t = 100)]
    pub limit: usize,
    /// Go on from where another list ended
    #[arg(long)]
    pub cursor: Option<String>,
}

#[derive(Subcommand)]
pub enum Flows {
    /// List them, as with no command
    List,
    /// Choose the version that starts by name and the schedule use; an earlier one is a roll-back
    #[command(alias = "rollback")]
    Promote {
        /// namespace/name, or namespace/name@version
        flow: String,
        version: Option<String>,
    },
    /// Refuse new starts of namespace/name and stop its schedule; its instances go on
    Disable { flow: String },
    /// Let it start instances again
    Enable { flow: String },
    /// Remove all its versions, unless it has live instances
    Delete { flow: String },
}

#[derive(Subcommand)]
pub enum Attempt {
    /// End it as if its function had returned
    Complete {
        #[arg(value_name = "ATTEMPT_TOKEN")]
        attempt: String,
        /// JSON, or @FILE, or - for stdin [default: null]
        #[arg(long, allow_negative_numbers = true)]
        output: Option<String>,
    },
    /// End it as if its function had failed
    Fail {
        #[arg(value_name = "ATTEMPT_TOKEN")]
        attempt: String,
        /// What went wrong
        #[arg(long)]
        detail: Option<String>,
        /// The error's status [default: 500]
        #[arg(long)]
        status: Option<u16>,
        /// A URI, or the short name of a standard error [default: runtime]
        #[arg(long = "type", value_name = "TYPE")]
        kind: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum Limits {
    /// List them, as with no command
    List,
    /// Change a limit on all hosts, or make it
    #[command(group = clap::ArgGroup::new("rule").args(["concurrency", "rate"]).required(true).multiple(true))]
    Set {
        name: String,
        /// The most permits in use at once, or none
        #[arg(long, value_name = "N")]
        concurrency: Option<String>,
        /// As in 50/s, 600/m or 5/10s, or none
        #[arg(long)]
        rate: Option<String>,
    },
    /// Give out no more permits
    Pause { name: String },
    /// Give out permits again
    Resume { name: String },
}

#[derive(Subcommand)]
pub enum Schedules {
    /// List them, as with no command
    List,
    /// Start no more runs of namespace/name
    Pause { flow: String },
    /// Start runs again, from now on
    Resume { flow: String },
    /// Make a run now, and print its id
    Trigger {
        flow: String,
        /// high, medium or low [default: the flow's own]
        #[arg(long, value_name = "LEVEL")]
        priority: Option<Priority>,
        /// Makes it safe to repeat
        #[arg(long)]
        key: Option<String>,
    },
    /// Make a run for each of its past times in a range, unless that has one
    Backfill {
        flow: String,
        /// The first time: 2026-01-31T09:00:00Z, a date in the schedule's time zone, or a duration ago such as 7d
        #[arg(long, value_name = "TIME")]
        from: String,
        /// The last time, given in the same way [default: now]
        #[arg(long, value_name = "TIME")]
        to: Option<String>,
        /// high, medium or low [default: low]
        #[arg(long, value_name = "LEVEL")]
        priority: Option<Priority>,
        /// Run each time again, unless it has had a run under this key
        #[arg(long)]
        key: Option<String>,
    },
}
