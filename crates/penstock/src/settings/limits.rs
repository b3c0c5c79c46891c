//! The settings under `[limits.NAME]`.

use std::collections::BTreeMap;
use std::time::Duration;

use penstock_flow::check_limit_name;
use penstock_flow::time::{format_duration, parse_duration};
use penstock_store::{Rate, Rule};

use super::{MAX_COUNT, MAX_DURATION, Reader};
use crate::error::Error;

const NONE: &str = "none";

fn count(text: &str) -> Option<u32> {
    text.trim().parse().ok().filter(|count| (1..=MAX_COUNT as u32).contains(count))
}

pub fn parse_concurrency(text: &str) -> Result<Option<u32>, String> {
    let problem = || format!("`{text}` is not a whole number from 1 to {MAX_COUNT}, or `{NONE}`");
    if text.trim().eq_ignore_ascii_case(NONE) { Ok(None) } else { count(text).map(Some).ok_or_else(problem) }
}

pub fn parse_rate(text: &str) -> Result<Option<Rate>, String> {
    let rate = || {
        let (count_text, period) = text.split_once('/')?;
        let period = match period.trim().to_ascii_lowercase().as_str() {
            "s" | "sec" | "second" => "1s".to_owned(),
            "m" | "min" | "minute" => "1m".to_owned(),
            "h" | "hour" => "1h".to_owned(),
            "d" | "day" => "1d".to_owned(),
            other => other.to_owned(),
        };
        let per = parse_duration(&period).ok().filter(|per| (Duration::from_millis(1)..=MAX_DURATION).contains(per))?;
        Some(Rate { count: count(count_text)?, per: per.as_micros().try_into().ok()? })
    };
    let problem = || format!("`{text}` is not a rate such as `50/s`, `600/m` or `5/10s`, or `{NONE}`");
    if text.trim().eq_ignore_ascii_case(NONE) { Ok(None) } else { rate().map(Some).ok_or_else(problem) }
}

pub fn format_rate(Rate { count, per }: Rate) -> String {
    let period = format_duration(Duration::from_micros(per.unsigned_abs()));
    format!("{count}/{}", period.strip_prefix('1').filter(|unit| unit.len() == 1).unwrap_or(&period))
}

impl Reader<'_> {
    pub(super) fn limits(&mut self) -> Result<BTreeMap<String, Rule>, Error> {
        let mut limits = BTreeMap::new();
        for name in self.members("limits", &["concurrency", "rate"])? {
            check_limit_name(&name).map_err(|problem| Error::Setting { name: format!("limits.{name}"), problem })?;
            let concurrency = self.read(&format!("limits.{name}.concurrency"), NONE, parse_concurrency)?;
            let rate = self.read(&format!("limits.{name}.rate"), NONE, parse_rate)?;
            limits.insert(name, Rule { concurrency, rate });
        }
        Ok(limits)
    }
}
