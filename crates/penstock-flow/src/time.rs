//! Points in time, and the ways in which people write a duration.

use std::fmt;
use std::ops::Add;
use std::time::{Duration, SystemTime};

use jiff::tz::{TimeZone, TimeZoneDatabase};
use serde::{Deserialize, Serialize};

use crate::expr::value::Value;
use crate::suggest::{choices, did_you_mean};

/// Microseconds since the Unix epoch. This crate never reads a clock: it is handed these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(i64);

impl Timestamp {
    pub const MIN: Self = Self(0);
    /// The start of the year 9999. Sums stop here, so every timestamp has an RFC 3339 form.
    pub const MAX: Self = Self(253_370_764_800_000_000);

    pub fn from_micros(micros: i64) -> Self {
        Self(micros).clamp(Self::MIN, Self::MAX)
    }

    pub fn as_micros(self) -> i64 {
        self.0
    }

    pub(crate) fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(i64::try_from(span.as_micros()).unwrap_or(i64::MAX)).max(0))
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    /// The DSL's date and time descriptor.
    pub(crate) fn descriptor(self) -> Value {
        let epoch = [("seconds", (self.0 / 1_000_000).into()), ("milliseconds", (self.0 / 1000).into())];
        Value::object([("iso8601", self.to_string().into()), ("epoch", Value::object(epoch))])
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let micros = duration.as_nanos().div_ceil(1000).try_into().unwrap_or(i64::MAX);
        Self::from_micros(self.0.saturating_add(micros))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::MIN + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + time.since(Timestamp::MIN)
    }
}

/// RFC 3339, in UTC and to the millisecond.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from_microsecond(self.0).unwrap_or(jiff::Timestamp::MAX))
    }
}

/// The zone with this IANA name, or else what to write. The rules are the binary's own, so that all hosts agree.
pub(crate) fn time_zone(name: &str) -> Result<TimeZone, String> {
    let zones = TimeZoneDatabase::bundled();
    zones.get(name.trim()).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let names = Vec::from_iter(zones.available().map(|name| name.to_string()));
        // Abbreviations and offsets that are spelt alike are hours apart, so only places are suggested.
        let places = || names.iter().map(String::as_str).filter(|it| it.contains('/') && !it.starts_with("Etc/"));
        let is_city = |place: &&str| place.rsplit('/').next().is_some_and(|it| it.eq_ignore_ascii_case(name.trim()));
        let help = match name.contains('/') {
            true => did_you_mean(name, places()),
            false => places().find(|it| is_city(it) && name.len() > 4).map(|it| format!("did you mean `{it}`?")),
        };
        help.unwrap_or_else(|| "use a name such as Europe/Lisbon".to_owned())
    })
}

const SECOND: f64 = 1000.0;
const MINUTE: f64 = 60.0 * SECOND;
const HOUR: f64 = 60.0 * MINUTE;
const DAY: f64 = 24.0 * HOUR;

/// The fields of a duration written as an object, in milliseconds.
const FIELDS: [(&str, f64); 5] =
    [("days", DAY), ("hours", HOUR), ("minutes", MINUTE), ("seconds", SECOND), ("milliseconds", 1.0)];

const NO_CALENDAR: &str =
    "years and months have no fixed length; use days, or in a flow `${ now | add_months(1) | duration_until }`";
const NEGATIVE: &str = "a duration cannot be negative";

/// Reads a duration that is written out, from an object of units or from text.
pub(crate) fn duration_of(value: &Value) -> Result<Duration, String> {
    not_negative(millis_of(value)?)
}

/// Reads a duration that an expression gave. A negative one is the time until a moment that has passed, and so zero.
pub(crate) fn computed_duration(value: &Value) -> Result<Duration, String> {
    Ok(from_millis(millis_of(value)?.into_iter().sum()))
}

/// The milliseconds of each of a duration's parts.
fn millis_of(value: &Value) -> Result<Vec<f64>, String> {
    let time = value.get("iso8601").unwrap_or(value).as_str();
    match value {
        _ if time.is_some_and(|text| jiff::fmt::temporal::Pieces::parse(text.trim()).is_ok() && text.contains('-')) => {
            Err(format!(
                "{} is a time, not a duration; pass it through `duration_until` in an expression",
                value.preview()
            ))
        }
        Value::String(text) => parts_of(text),
        Value::Object(fields) if !fields.is_empty() => fields.iter().map(|(unit, it)| field_millis(unit, it)).collect(),
        _ => Err(format!("{} is not a duration; write it like PT30S or {{seconds: 30}}", value.describe())),
    }
}

fn not_negative(parts: Vec<f64>) -> Result<Duration, String> {
    let is_negative = parts.iter().any(|part| *part < 0.0);
    if is_negative { Err(NEGATIVE.to_owned()) } else { Ok(from_millis(parts.into_iter().sum())) }
}

/// For an unknown unit, gives the problem and its remedy.
pub(crate) fn unit_millis(unit: &str) -> Result<f64, (String, Option<String>)> {
    match FIELDS.iter().find(|field| field.0 == unit) {
        Some(field) => Ok(field.1),
        None if matches!(unit, "years" | "months") => Err((NO_CALENDAR.to_owned(), None)),
        None => Err((format!("unknown unit `{unit}`"), choices(unit, &FIELDS.map(|it| it.0)))),
    }
}

fn field_millis(unit: &str, amount: &Value) -> Result<f64, String> {
    let millis =
        unit_millis(unit).map_err(|(problem, help)| problem + &help.map_or(String::new(), |it| format!("; {it}")))?;
    match amount.as_number().map(|number| number.as_f64()) {
        Some(amount) if !amount.is_nan() => Ok(amount * millis),
        _ => Err(format!("`{unit}` must be a number, not {}", amount.describe())),
    }
}

/// The cast makes a negative number zero.
fn from_millis(millis: f64) -> Duration {
    Duration::from_micros((millis * 1000.0).round() as u64)
}

/// Reads ISO 8601 (`PT1M30S`) or the short form (`90s`, `1h 30m`). A day is 24 hours.
///
/// Date libraries allow a fraction only on the last unit of the time, and the DSL allows it on any.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match text.trim().strip_suffix('M').filter(|count| count.trim_end().parse::<f64>().is_ok()) {
        Some(count) => {
            Err(format!("`{count}M` may mean months or minutes; write days as in 30d, or minutes as {count}m"))
        }
        None => not_negative(parts_of(text)?),
    }
}

fn parts_of(text: &str) -> Result<Vec<f64>, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (sign, lower) = lower.strip_prefix('-').map_or((1.0, &*lower), |rest| (-1.0, rest));
    let parts = match lower.strip_prefix('p').map(|iso| iso.split_once('t').ok_or(iso)) {
        Some(Ok((date, _)) | Err(date))
            if date.starts_with(|c: char| c.is_ascii_digit()) && date.contains(['y', 'm']) =>
        {
            return Err(NO_CALENDAR.to_owned());
        }
        Some(Ok(("", time))) => amounts(time, TIME_UNITS),
        Some(Ok((date, time))) => {
            amounts(date, DATE_UNITS).zip(amounts(time, TIME_UNITS)).map(|it| [it.0, it.1].concat())
        }
        Some(Err(date)) => amounts(date, DATE_UNITS),
        None => amounts(lower, SHORT_UNITS),
    };
    let unreadable =
        || format!("{} is not a duration; write it like PT30S, 30s, 2m or 7d", Value::from(text).preview());
    Ok(parts.ok_or_else(unreadable)?.into_iter().map(|part| sign * part).collect())
}

type Units = &'static [(&'static str, f64)];
const DATE_UNITS: Units = &[("w", 7.0 * DAY), ("d", DAY)];
const TIME_UNITS: Units = &[("h", HOUR), ("m", MINUTE), ("s", SECOND)];
const SHORT_UNITS: Units = &[("w", 7.0 * DAY), ("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1.0)];

/// The milliseconds of one or more pairs of an amount and a unit, which must come in the order of `units`.
fn amounts(mut text: &str, units: Units) -> Option<Vec<f64>> {
    let (mut units, mut parts) = (units.iter(), Vec::new());
    while !text.is_empty() {
        // jq prints a very small number with an exponent, and no unit begins with `e`.
        let (amount, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && !".-e".contains(c))?);
        let rest = rest.trim_start();
        let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        parts.push(amount.parse::<f64>().ok()? * units.find(|known| known.0 == unit)?.1);
        text = rest.trim_start();
    }
    (!parts.is_empty()).then_some(parts)
}

/// The short form, which [`parse_duration`] reads back to the millisecond.
pub fn format_duration(duration: Duration) -> String {
    let (mut left, mut parts) = (duration.as_millis(), Vec::new());
    for (unit, millis) in &SHORT_UNITS[1..] {
        let millis = *millis as u128;
        if left >= millis {
            parts.push(format!("{}{unit}", left / millis));
            left %= millis;
        }
    }
    if parts.is_empty() { "0s".to_owned() } else { parts.join(" ") }
}

/// For people: its two largest units, and no less than a millisecond.
pub fn roughly(duration: Duration) -> String {
    let duration = if duration.as_secs() > 0 { Duration::from_secs(duration.as_secs()) } else { duration };
    Vec::from_iter(format_duration(duration).split(' ').take(2)).join(" ")
}
