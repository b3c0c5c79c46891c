//! The real binary, with real files, processes, signals and sockets.

mod advice;
mod api;
mod backup;
mod bad_input;
mod bench;
mod bulk;
mod commands;
mod conformance;
mod contract;
mod crashes;
mod events;
mod exactly_once;
mod examples;
mod frozen;
mod hooks;
#[cfg(target_os = "linux")]
mod hostile;
mod http_calls;
mod limits;
mod logins;
mod manual;
mod max;
mod numbers;
mod openapi;
mod operations;
mod reach;
mod secrets;
mod settings;
mod shell;
mod sign_in;
mod support;
mod surface;
mod testing;
mod trust;
mod truthful;
mod typed_by_people;
