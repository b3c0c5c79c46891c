// The engine through its public API, on a real store. Time is virtual, so minutes pass at once and exactly.

mod advice;
mod children;
mod classic;
mod commands;
mod delegation;
mod durability;
mod events;
mod fairness;
mod functions;
mod insight;
mod isolation;
mod limits;
mod locks;
mod max;
mod mending;
mod migration;
mod modes;
mod numbers;
mod operations;
mod preemption;
mod recovery;
mod residency;
mod retention;
mod rig;
mod schedules;
mod selection;
mod settings;
mod starts;
mod state;
mod transactions;
mod versions;
#[cfg(feature = "postgres")]
mod waited;
mod zones;
