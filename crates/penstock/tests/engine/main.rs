//! The engine through its public API, on a real store. Time is virtual, so minutes pass at once and exactly.

mod classic;
mod commands;
mod durability;
mod functions;
mod modes;
mod preemption;
mod rig;
mod selection;
mod settings;
mod starts;
