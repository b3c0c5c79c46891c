//! The engine's tests once more. Their rig chooses its store by the name of this crate.
#![cfg(feature = "postgres")]

#[penstock_testing::suite_needs(postgres)]
include!("engine/main.rs");
