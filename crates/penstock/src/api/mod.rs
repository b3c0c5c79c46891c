//! The public API: [`engine::Engine`], and a file for each subject that it gives access to.

pub(crate) mod audit;
pub(crate) mod builder;
pub(crate) mod command;
pub(crate) mod engine;
pub(crate) mod event;
pub(crate) mod events;
pub(crate) mod flows;
mod history;
pub(crate) mod instance;
pub(crate) mod json;
pub(crate) mod limits;
pub(crate) mod operations;
pub(crate) mod query;
pub(crate) mod runner_sync;
pub(crate) mod runners;
pub(crate) mod schedules;
pub(crate) mod start;
pub(crate) mod state;
pub(crate) mod status;
pub(crate) mod tokens;
