//! The console in headless Chromium, against the real binary.

mod demo;
mod driver;
mod numbers;
mod operating;
mod safety;
#[allow(dead_code, reason = "the tests of the command line use the rest")]
#[path = "../cli/support.rs"]
mod support;
