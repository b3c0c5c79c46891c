//! The store's rules, written once for both databases.
//!
//! [`transition`] gives every change of an instance's record, and the messages that follow from it. The rest reads the
//! rows that a batch needs, carries those messages to their receivers, and writes what has changed.

mod admission;
mod amendments;
mod attempts;
mod audience;
mod audit;
mod batch;
mod broadcasts;
pub(crate) mod catalog;
mod commands;
mod events;
pub(crate) mod flows;
mod hand_out;
mod hosts;
mod inbox;
pub(crate) mod interests;
mod jobs;
mod journal;
mod limits;
mod locks;
mod memory;
mod messages;
mod newer_hosts;
mod observing;
pub(crate) mod operations;
mod permits;
mod preemption;
mod pruning;
mod purge;
mod queue;
mod record;
mod runners;
mod schedules;
mod singletons;
mod starts;
mod subscriptions;
mod transition;
mod unit;
mod writing;

pub(crate) use batch::{Applied, Work, apply, read_bodies, resolve_doubt};
pub(crate) use hosts::join;
pub(crate) use memory::Memory;
pub(crate) use record::HELD;
