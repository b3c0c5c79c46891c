//! Sends the engine's log to stderr, as text or as a JSON object for each line.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::config::Config;
use crate::failure::Result;

pub fn start(config: &Config) -> Result<()> {
    let word = |name| config.get(name).unwrap_or_default().trim().to_ascii_lowercase();
    let level = match word("log.level").as_str() {
        "error" => LevelFilter::ERROR,
        "warn" | "warning" => LevelFilter::WARN,
        "info" => LevelFilter::INFO,
        "debug" => LevelFilter::DEBUG,
        _ => return Err(config.refuse("log.level", "it must be one of: error, warn, info, debug")),
    };
    // A library's warning would only repeat the engine's, in other words.
    let ours = Targets::new().with_default(LevelFilter::ERROR).with_target("penstock", level);
    let lines = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level);
    match word("log.format").as_str() {
        "text" => lines.finish().with(ours).init(),
        "json" => lines.json().flatten_event(true).finish().with(ours).init(),
        _ => return Err(config.refuse("log.format", "it must be text or json")),
    }
    Ok(())
}
