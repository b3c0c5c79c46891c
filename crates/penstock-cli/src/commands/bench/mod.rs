//! `bench`: runs each workload in a scratch store, and prints what it measured.

mod workloads;

use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use penstock::HostMode;
use serde_json::json;
use uuid::Uuid;
use workloads::Measured;

use crate::args::{Bench, Workload};
use crate::config::Config;
use crate::failure::{Failure, Result};
use crate::signals::Signals;
use crate::terminal::{headed, note, say};

/// For the last flows to end.
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST: Duration = Duration::from_secs(3600);

fn name(workload: Workload) -> String {
    workload.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
}

pub async fn bench(config: &Config, Bench { workloads, duration }: Bench, is_json: bool) -> Result<()> {
    if config.is_on_command_line("server") {
        return Err(config.refuse("server", "`bench` runs a host of its own; give it --store"));
    } else if duration.is_zero() || duration > LONGEST {
        return Err(Failure::usage("--duration must be above zero, and at most 1h"));
    }
    let (mut signals, mut results) = (Signals::catch()?, Vec::new());
    for &workload in if workloads.is_empty() { Workload::value_variants() } else { &workloads } {
        note(format_args!("Measuring {}...", name(workload)));
        results.push(in_scratch(config, workload, duration, &mut signals).await?);
    }
    if is_json {
        return say(json!({ "results": results }));
    }
    let row = |it: &Measured| {
        let [p50, p99] = [it.p50_ms, it.p99_ms].map(|ms| format!("{ms:.1}ms"));
        [name(it.workload), it.flows.to_string(), format!("{:.0}", it.steps_per_second), p50, p99]
    };
    headed(["WORKLOAD", "FLOWS", "STEPS/S", "P50", "P99"], results.iter().map(row))
}

async fn in_scratch(config: &Config, workload: Workload, span: Duration, signals: &mut Signals) -> Result<Measured> {
    let (store, url) = (config.store(), config.store().to_string_lossy());
    let directory = penstock::store::is_file(&url).then(|| directory_beside(store)).transpose()?;
    let builder = match &directory {
        Some(directory) => config.builder(&directory.path().join("bench.db"), HostMode::Serve),
        None => config
            .builder(store, HostMode::Serve)
            .set("postgres.schema", format!("penstock_bench_{}", Uuid::now_v7().simple())),
    };
    let engine = workloads::prepare(builder).open().await.map_err(Failure::usage)?;
    let measured = tokio::select! {
        measured = workloads::run(&engine, workload, span) => measured,
        () = tokio::time::sleep(span * 2 + PATIENCE) => {
            Err(Failure::failed(format!("`{}` timed out: these settings may keep its flows waiting", name(workload))))
        }
        code = signals.next() => Err(Failure::reported(code)),
    };
    engine.shutdown().await;
    if directory.is_none() {
        let left = format!("cannot drop the schema `{}`", engine.settings().postgres.schema);
        penstock::store::destroy_schema(&url, engine.settings())
            .await
            .map_err(|error| Failure::failed(error).within(&left))?;
    }
    measured
}

fn directory_beside(store: &Path) -> Result<tempfile::TempDir> {
    let place = if store.is_dir() { store } else { store.parent().unwrap_or(store) };
    let made = tempfile::TempDir::with_prefix_in("penstock-bench-", place);
    made.map_err(|error| Failure::usage(error).within("cannot make a scratch store"))
}
