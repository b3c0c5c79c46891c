// The engine through its public API, on a real store. Time is virtual, so minutes pass at once and exactly.

mod classic;
mod commands;
mod delegation;
mod durability;
mod events;
mod functions;
mod locks;
mod modes;
mod preemption;
mod residency;
mod retention;
mod rig;
mod selection;
mod settings;
mod starts;
mod transactions;
#[cfg(feature = "postgres")]
mod waited;
mod zones;
