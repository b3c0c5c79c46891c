//! Real processes under load, killed at random, cut off from each other or run out of disk.
//!
//! `KILLS=100 FAULTS=100 cargo test --release --workspace --test soak -- --nocapture` runs for longer.

#[cfg(target_os = "linux")]
mod cuts;
#[cfg(target_os = "linux")]
mod full_disk;
mod kills;
mod ledger;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod runner;
#[allow(dead_code, reason = "the tests of the command line use the rest")]
#[path = "../cli/support.rs"]
mod support;
