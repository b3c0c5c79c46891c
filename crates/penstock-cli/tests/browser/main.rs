//! The console in headless Chromium, against the real binary.

mod connection;
mod demo;
mod driver;
mod intent;
mod mending;
mod numbers;
mod operating;
mod proxy;
mod safety;
mod showing;
#[allow(dead_code, reason = "the tests of the command line use the rest")]
#[path = "../cli/support.rs"]
mod support;
