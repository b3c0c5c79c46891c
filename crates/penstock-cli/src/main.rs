//! The `penstock` command.

mod args;
mod client;
mod commands;
mod config;
mod failure;
mod files;
mod signals;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::args::Args;
use crate::failure::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As much as a main thread has, for expressions that nest deeply.
const STACK: usize = 8 << 20;

fn main() -> ExitCode {
    let args = Args::parse();
    let is_json = args.common.json;
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK).build();
    // The runtime is dropped before the process ends, because that is what kills the commands still in flight.
    let done = runtime.map_err(Failure::failed).and_then(|runtime| runtime.block_on(commands::dispatch(args)));
    done.map_or_else(|failure| failure.report(is_json), |()| ExitCode::SUCCESS)
}
