//! Reads the times in requests.

use std::time::SystemTime;

use crate::problem::Result;
use crate::wire::Problem;

const WITH_ZONE: &str = "a real time with its zone, as in 2026-01-31T09:00:00Z";

fn parse(text: &str) -> Option<SystemTime> {
    let time = text.trim().parse::<jiff::Timestamp>().ok()?;
    Some(penstock_flow::Timestamp::from_micros(time.as_microsecond().max(0)).into())
}

fn start_of_date(text: &str) -> Option<SystemTime> {
    parse(&format!("{}T00:00:00Z", text.trim()))
}

pub(crate) fn exact(name: &str, text: &str) -> Result<SystemTime> {
    parse(text).ok_or_else(|| Problem::bad_request(format!("{name}: `{text}` must be {WITH_ZONE}")))
}

/// It may also be a date in UTC, or a duration before now.
pub(crate) fn past(name: &str, text: &str) -> Result<SystemTime> {
    let text = text.trim();
    // In a URL, a `+` that was not escaped arrives as a space.
    let with_plus = || text.rsplit_once(' ').and_then(|(time, offset)| parse(&format!("{time}+{offset}")));
    let ago = || SystemTime::now().checked_sub(penstock_flow::time::parse_duration(text).ok()?);
    let found = parse(text).or_else(with_plus).or_else(|| start_of_date(text)).or_else(ago);
    let problem = || {
        format!("{name}: `{text}` must be {WITH_ZONE}; a date, as in 2026-01-31; or a duration before now, as in 2h")
    };
    Ok(found.ok_or_else(|| Problem::bad_request(problem()))?.max(SystemTime::UNIX_EPOCH))
}

/// It may also be a date in UTC, or a duration from now.
pub(crate) fn future(name: &str, text: &str) -> Result<SystemTime> {
    let ahead = || SystemTime::now().checked_add(penstock_flow::time::parse_duration(text.trim()).ok()?);
    let problem =
        || format!("{name}: `{text}` must be a duration from now, as in 90d; a date, as in 2026-01-31; or {WITH_ZONE}");
    parse(text).or_else(|| start_of_date(text)).or_else(ahead).ok_or_else(|| Problem::bad_request(problem()))
}
