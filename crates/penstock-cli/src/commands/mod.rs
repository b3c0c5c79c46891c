//! A module for each command, or for a few that are alike.

mod audit;
mod backup;
mod bench;
mod bulk;
mod check;
mod compare;
mod control;
mod demo;
mod deploy;
mod doctor;
mod events;
mod flows;
mod follow;
mod hosts;
mod inspect;
mod limits;
mod mend;
mod operations;
mod outcome;
mod progress;
mod run;
mod runners;
mod schedules;
mod serve;
mod sign_in;
mod start;
mod test;
mod token;

use clap::CommandFactory;
use control::Request;
pub use events::DEFAULT_SOURCE;

use crate::args::{self, Args, Command};
use crate::client::{Client, Use};
use crate::config::Config;
use crate::failure::{Failure, Result};
use crate::otlp::Otlp;
use crate::signals::Signals;
use crate::terminal::{note, say};

pub async fn dispatch(args: Args) -> Result<()> {
    if args.common.reason.is_some() && !args.command.makes_changes() {
        return Err(Failure::usage("--reason is for the audit log, and this command puts nothing there"));
    }
    let mut config = Config::gather(&args)?;
    crate::logging::start(&config)?;
    config.exporter = exporter(&config, &args.command)?;
    let done = carry_out(&config, args).await;
    if let Some(exporter) = config.exporter {
        exporter.finish().await;
    }
    done
}

/// For a command that may run or end instances in this process. Only a host insists on it, since the variables may be
/// meant for the program that calls a passing command.
fn exporter(config: &Config, command: &Command) -> Result<Option<std::sync::Arc<Otlp>>> {
    if matches!(command, Command::Serve(_) | Command::Bench(_) | Command::Demo { .. }) {
        return Otlp::from_environment().map_err(Failure::usage);
    } else if !command.makes_changes() || config.server().is_ok_and(|server| server.is_some()) {
        return Ok(None);
    }
    let warn = |problem: &String| note(format_args!("warning: no spans are exported, since {problem}"));
    Ok(Otlp::from_environment().inspect_err(warn).unwrap_or_default())
}

async fn carry_out(config: &Config, args: Args) -> Result<()> {
    let json = args.common.json;
    let control =
        async |request: Request| with(config, Use::Look, async |client| request.apply(client, json).await).await;
    match args.command {
        Command::Run(run) => run::run(config, run).await,
        Command::Check(check) => match &check.against {
            Some(old) => compare::compare(config, &check, old, json),
            None => check::check(config, &check, json),
        },
        Command::Test(test) => test::test(&config.engine, &test, json),
        Command::Serve(_) => serve::serve(config, json).await,
        Command::Deploy(deploy) => deploy::deploy(config, deploy, json).await,
        Command::Flows { command } => {
            with(config, Use::Look, async |client| flows::flows(client, command, json).await).await
        }
        Command::Start(start) => start::start(config, start, json).await,
        Command::Send(send) => events::send(config, send, json).await,
        Command::Events(list) => with(config, Use::Look, async |client| events::list(client, list, json).await).await,
        Command::List(list) => with(config, Use::Look, async |client| inspect::list(client, list, json).await).await,
        Command::Show { id, follow: true, .. } => {
            with(config, Use::Look, async |client| follow::follow(client, &id, json).await).await
        }
        Command::Show { id, state: true, .. } => {
            with(config, Use::Look, async |client| inspect::state(client, &id, json).await).await
        }
        Command::Show { id, .. } => {
            with(config, Use::Look, async |client| inspect::show(client, &id, json).await).await
        }
        Command::Suspend(selection) => control(Request::new("suspend", selection)).await,
        Command::Resume(selection) => control(Request::new("resume", selection)).await,
        Command::Cancel { selection, force } => {
            control(Request::new("cancel", selection).with_flag("force", force)).await
        }
        Command::Priority(selection) => control(Request::priority(selection)?).await,
        Command::Purge { selection, older_than } => control(Request::purge(selection, older_than)).await,
        Command::Retry(retry) => control(mend::retry(retry)?).await,
        Command::Migrate(migrate) => control(mend::migrate(migrate)?).await,
        Command::Skip(skip) => control(mend::skip(skip)?).await,
        Command::Edit(edit) => control(mend::edit(edit)?).await,
        Command::Rerun(rerun) => control(mend::rerun(rerun)?).await,
        Command::Operations { command } => {
            with(config, Use::Look, async |client| operations::operations(client, command, json).await).await
        }
        Command::Queue => with(config, Use::Look, async |client| inspect::queue(client, json).await).await,
        Command::Hosts => with(config, Use::Look, async |client| hosts::hosts(client, json).await).await,
        Command::Runners => with(config, Use::Look, async |client| runners::list(client, json).await).await,
        Command::Attempt(command) => {
            with(config, Use::Look, async |client| runners::end_attempt(client, command, json).await).await
        }
        Command::Limits { command } => {
            let purpose = if matches!(command, Some(args::Limits::Set { .. })) { Use::Add } else { Use::Look };
            with(config, purpose, async |client| limits::limits(client, command, json).await).await
        }
        Command::Schedules { command } => {
            with(config, Use::Look, async |client| schedules::schedules(client, command, json).await).await
        }
        Command::Audit(asked) => with(config, Use::Look, async |client| audit::audit(client, asked, json).await).await,
        Command::Doctor => with(config, Use::Look, async |client| doctor::doctor(client, json).await).await,
        Command::Backup { file } => backup::backup(config, &file, json),
        Command::Bench(args) => bench::bench(config, args, json).await,
        Command::Demo { .. } => demo::demo(config, json).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "penstock", &mut script);
            say(String::from_utf8_lossy(&script))
        }
        Command::Config => inspect::config(config, json).await,
        Command::Token(command) => {
            let purpose = if matches!(command, args::Token::Create { .. }) { Use::Add } else { Use::Look };
            with(config, purpose, async |client| token::token(config, client, command, json).await).await
        }
    }
}

async fn with(config: &Config, purpose: Use, work: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
    let client = Client::open(config, purpose).await?;
    let done = work(&client).await;
    client.close().await;
    done
}

/// For a command that may be running an instance, which a signal must then leave in good order.
async fn with_signals(
    config: &Config,
    purpose: Use,
    on_signal: impl FnOnce(&Client),
    work: impl AsyncFnOnce(&Client) -> Result<()>,
) -> Result<()> {
    let mut signals = Signals::catch()?;
    let client = Client::open(config, purpose).await?;
    let done = tokio::select! {
        done = work(&client) => done,
        code = signals.next() => {
            on_signal(&client);
            Err(Failure::reported(code))
        }
    };
    close(&client, &mut signals).await;
    done
}

fn note_instance_stays(_: &Client) {
    note("\nInterrupted. An instance that is stored stays, and goes on wherever a host has workers.");
}

/// Waits for the actions in flight, unless another signal comes.
async fn close(client: &Client, signals: &mut Signals) {
    let explain = async {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        note("Waiting for the action in flight, so that it need not run again. Ctrl-C ends it now.");
        std::future::pending().await
    };
    tokio::select! {
        () = client.close() => {}
        _ = signals.next() => {}
        () = explain => {}
    }
}
