//! The flow language, tested through the crate's public API. It is one binary, because linking is slow.

mod advice;
mod arguments;
mod cancelling;
mod children;
mod control;
mod data;
mod durability;
mod errors;
mod extensions;
mod fuzzing;
mod generate;
mod jq;
mod listening;
mod loading;
mod manual;
mod masking;
mod parallel;
mod parts;
mod published;
mod reloading;
mod runner;
mod schedules;
mod secrets;
mod targets;
mod timing;
mod zones;
