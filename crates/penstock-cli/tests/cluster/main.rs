//! Several real processes on one PostgreSQL database, checked against a ledger of their actions that is kept outside.

mod failures;
mod limits;
mod rig;
#[path = "../soak/runner.rs"]
mod runner;
mod sharing;
#[allow(dead_code, reason = "it serves the tests of the command line too")]
#[path = "../cli/support.rs"]
mod support;
mod upgrades;
