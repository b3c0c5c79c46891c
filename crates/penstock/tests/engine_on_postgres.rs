//! The engine's tests once more. Their rig chooses its store by the name of this crate.
#![cfg(feature = "postgres")]

include!("engine/main.rs");
