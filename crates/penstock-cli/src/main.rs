//! The `penstock` command.

mod args;
mod certificate;
mod client;
mod commands;
mod config;
mod connections;
mod endpoint;
mod failure;
mod files;
mod gathering;
mod logging;
mod otlp;
mod remote;
mod reply;
mod saved;
mod signals;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::args::Args;
use crate::failure::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As much as a main thread has, for expressions that nest deeply.
const STACK: usize = 8 << 20;

/// An instance keeps a thread while it waits for its turn at a long expression, and the store must still get one.
const THREADS: usize = 16_384;

/// Each action in flight takes up to six descriptors, and a shell's usual limit is too low for every worker.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // macOS refuses more than the last.
    let wanted = [65_536, 10_240].map(|wanted| limit.maximum.map_or(wanted, |most| most.min(wanted)));
    let mut higher = wanted.into_iter().filter(|wanted| limit.current.is_some_and(|current| current < *wanted));
    higher.find(|wanted| setrlimit(Resource::Nofile, Rlimit { current: Some(*wanted), ..limit }).is_ok());
}

fn main() -> ExitCode {
    let args = Args::parse();
    let is_json = args.common.json;
    raise_file_limit();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().thread_stack_size(STACK).max_blocking_threads(THREADS).build();
    // The runtime is dropped before the process ends, because that is what kills the commands still in flight.
    let done = runtime.map_err(Failure::failed).and_then(|runtime| runtime.block_on(commands::dispatch(args)));
    done.map_or_else(|failure| failure.report(is_json), |()| ExitCode::SUCCESS)
}
