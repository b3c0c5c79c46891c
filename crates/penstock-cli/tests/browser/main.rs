//! The console in headless Chromium, against the real binary.

mod connection;
mod demo;
mod driver;
mod hosts;
#[allow(dead_code, reason = "the tests of the command line use the rest")]
#[path = "../identity_provider/mod.rs"]
mod identity_provider;
mod intent;
mod mending;
mod numbers;
mod oidc;
mod operating;
mod proxy;
mod safety;
mod showing;
#[allow(dead_code, reason = "the tests of the command line use the rest")]
#[path = "../cli/support.rs"]
mod support;
mod teams;
