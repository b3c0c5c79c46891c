//! The real binary, with real files, processes, signals and sockets.

mod api;
mod bad_input;
mod bulk;
mod commands;
mod conformance;
mod crashes;
mod events;
mod exactly_once;
mod examples;
mod hooks;
mod http_calls;
mod limits;
mod logins;
mod openapi;
mod secrets;
mod settings;
mod shell;
mod support;
mod testing;
mod trust;
mod typed_by_people;
