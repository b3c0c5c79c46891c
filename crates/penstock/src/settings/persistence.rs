//! The settings under `[persistence]`, and the scenarios that choose their defaults.

use std::time::Duration;

use penstock_flow::Residency;
use penstock_flow::time::{format_duration, parse_duration};

use super::Reader;
use crate::encoding::Encoding;
use crate::error::Error;

/// A duration of `None` is never, or for ever.
#[derive(Debug, Clone)]
pub(crate) struct Persistence {
    policy: Policy,
    pub max_loaded: usize,
    pub detection_period: Duration,
    pub lock_renewal_period: Duration,
    pub locked_action: LockedAction,
    pub locked_timeout: Duration,
    pub encoding: Encoding,
    pub retain: Option<Duration>,
    pub retain_faulted: Option<Duration>,
    pub retain_events: Option<Duration>,
    pub retain_audit: Option<Duration>,
    pub transaction_timeout: Duration,
}

/// The settings that a flow may override.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    pub is_manual: bool,
    pub time_to_persist: Option<Duration>,
    pub time_to_unload: Option<Duration>,
    pub deletes_on_completion: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LockedAction {
    None,
    Basic,
    Aggressive,
}

impl Persistence {
    pub fn policy_for(&self, flow: Residency) -> Policy {
        let host = self.policy;
        Policy {
            is_manual: flow.is_manual.unwrap_or(host.is_manual),
            time_to_persist: flow.time_to_persist.unwrap_or(host.time_to_persist),
            time_to_unload: flow.time_to_unload.unwrap_or(host.time_to_unload),
            deletes_on_completion: flow.deletes_on_completion.unwrap_or(host.deletes_on_completion),
        }
    }
}

/// Each with its time to unload. The other settings that a scenario stands for are already the defaults.
const SCENARIOS: [(&str, Option<&str>); 6] = [
    ("balanced", Some("10s")),
    ("low-latency", Some("never")),
    ("long-idle", Some("0s")),
    ("bursts-one-host", Some("60s")),
    ("bursts-many-hosts", Some("0s")),
    // The detection period.
    ("short-delays", None),
];

const UNITS: [(&str, usize); 8] = [
    ("", 1),
    ("b", 1),
    ("kb", 1000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
];

pub(super) fn size(text: &str) -> Result<usize, String> {
    let (digits, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let unit = UNITS.iter().find(|known| known.0.eq_ignore_ascii_case(unit.trim()));
    let size = unit.and_then(|unit| digits.parse::<usize>().ok()?.checked_mul(unit.1));
    size.ok_or_else(|| format!("`{text}` is not a whole number of bytes, KiB, MiB or GiB, such as 256MiB"))
}

impl Reader<'_> {
    pub(super) fn persistence(&mut self) -> Result<Persistence, Error> {
        let unload = self.word("persistence.scenario", "balanced", &SCENARIOS)?;
        let detection_period = self.duration("persistence.detection_period", "5s", 10)?;
        let unload = unload.map_or_else(|| format_duration(detection_period), str::to_owned);
        let actions =
            [("none", LockedAction::None), ("basic", LockedAction::Basic), ("aggressive", LockedAction::Aggressive)];
        let encodings = [("zstd", Encoding::Zstd), ("gzip", Encoding::Gzip), ("none", Encoding::None)];
        Ok(Persistence {
            policy: Policy {
                is_manual: self.word("persistence.checkpoint", "actions", &[("actions", false), ("manual", true)])?,
                time_to_persist: self.endless("persistence.time_to_persist", "0s", "never")?,
                time_to_unload: self.endless("persistence.time_to_unload", &unload, "never")?,
                deletes_on_completion: self.word(
                    "persistence.on_completion",
                    "keep",
                    &[("keep", false), ("delete", true)],
                )?,
            },
            max_loaded: self.read("persistence.max_loaded", "256MiB", size)?,
            detection_period,
            lock_renewal_period: self.duration("persistence.lock_renewal_period", "2s", 10)?,
            locked_action: self.word("persistence.locked_action", "aggressive", &actions)?,
            locked_timeout: self.duration("persistence.locked_timeout", "30s", 0)?,
            encoding: self.word("persistence.encoding", "zstd", &encodings)?,
            retain: self.endless("persistence.retain", "7d", "forever")?,
            retain_faulted: self.endless("persistence.retain_faulted", "30d", "forever")?,
            retain_events: self.endless("persistence.retain_events", "3d", "forever")?,
            retain_audit: self.endless("persistence.retain_audit", "90d", "forever")?,
            transaction_timeout: self.duration("persistence.transaction_timeout", "1s", 1)?,
        })
    }

    fn endless(&mut self, name: &'static str, default: &str, word: &str) -> Result<Option<Duration>, Error> {
        self.read(name, default, |text| {
            let duration = (!text.eq_ignore_ascii_case(word)).then(|| parse_duration(text)).transpose();
            duration.map_err(|problem| format!("{problem}; it may also be `{word}`"))
        })
    }
}
