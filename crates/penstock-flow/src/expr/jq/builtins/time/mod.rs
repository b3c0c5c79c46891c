//! The built-ins on dates. They follow the GNU C library, as jq on Linux does, in the C locale and in UTC.

mod calendar;
mod strftime;
mod strptime;
pub(super) mod zoned;

use self::calendar::CalendarTime;
use super::{Builtin, Kind};
use crate::expr::jq::errors::{Outcome, fail};
use crate::expr::jq::meter::{self, account_for};
use crate::expr::value::Value;

/// The host's time zone must not change a result, so local time is UTC.
pub(super) static ALL: &[Builtin] = &[
    ("gmtime", Kind::Zero(|it| break_down(&it, "gmtime"))),
    ("localtime", Kind::Zero(|it| break_down(&it, "localtime"))),
    ("mktime", Kind::Zero(mktime)),
    ("strftime", Kind::One(|it, format| write(it, format, "strftime", "GMT"))),
    ("strflocaltime", Kind::One(|it, format| write(it, format, "strflocaltime", "UTC"))),
    ("strptime", Kind::One(|it, format| read(&it, &format))),
    ("fromdateiso8601", Kind::Zero(from_iso8601)),
];

fn at(seconds: i64) -> Outcome<CalendarTime> {
    let problem = "error converting number of seconds since epoch to datetime";
    CalendarTime::at(seconds).map_or_else(|| fail(problem), Ok)
}

fn break_down(seconds: &Value, function: &str) -> Outcome {
    let Some(seconds) = seconds.as_number().map(|it| it.as_f64()) else {
        return fail(format_args!("{function}() requires numeric inputs"));
    };
    let time = at(if seconds.is_nan() { i64::MAX } else { seconds as i64 })?;
    Ok(Value::array(time.to_fields(seconds - seconds.floor())))
}

fn seconds_of(fields: &Value, function: &str) -> Outcome<i64> {
    let time = fields.as_array().and_then(CalendarTime::from_fields);
    time.map_or_else(|| fail(format_args!("{function} requires parsed datetime inputs")), |time| Ok(time.seconds()))
}

fn mktime(fields: Value) -> Outcome {
    if fields.as_array().is_none() {
        return fail("mktime requires array inputs");
    }
    let seconds = seconds_of(&fields, "mktime")?;
    if CalendarTime::at(seconds).is_some() { Ok(seconds.into()) } else { fail("invalid gmtime representation") }
}

fn write(time: Value, format: Value, function: &str, zone: &str) -> Outcome {
    let time = if let Value::Number(_) = time { break_down(&time, function)? } else { time };
    if format.as_str().is_none() && time.as_array().is_some() {
        return fail(format_args!("{function}/1 requires a string format"));
    }
    let second = time.as_array().and_then(|fields| fields.get(5)?.as_number()).map_or(0.0, |it| it.as_f64());
    // A double holds a present-day time to within a microsecond, so further digits would be noise.
    let microsecond = ((second.fract() * 1e6).round() as i64).clamp(0, 999_999);
    let time = at(seconds_of(&time, &format!("{function}/1"))?)?;
    strftime::write(&CalendarTime { nanosecond: microsecond * 1000, ..time }, format.as_str().unwrap_or_default(), zone)
        .map(account_for)
}

fn read(text: &Value, format: &Value) -> Outcome {
    let Some((text, format)) = text.as_str().zip(format.as_str()) else {
        return fail("strptime/1 requires string inputs and arguments");
    };
    meter::charge((format.len() + text.len()) / 4);
    let Some((time, rest)) = strptime::read(text, format) else {
        return fail(format_args!("date \"{text}\" does not match format \"{format}\""));
    };
    Ok(time
        .to_fields(time.nanosecond as f64 / 1e9)
        .into_iter()
        .chain((!rest.is_empty()).then(|| account_for(rest)))
        .collect())
}

/// Unlike jq's, it also takes a fraction and an offset, which the engine's own times and those of events have.
fn from_iso8601(text: Value) -> Outcome {
    read(&text, &"%Y-%m-%dT%H:%M:%SZ".into()).and_then(mktime).or_else(|error| {
        let time: jiff::Timestamp = text.as_str().and_then(|text| text.parse().ok()).ok_or(error)?;
        Ok((time.as_microsecond() as f64 / 1e6).into())
    })
}
