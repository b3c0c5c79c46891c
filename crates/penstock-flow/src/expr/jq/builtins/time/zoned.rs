//! Our own built-ins for calendar time: named zones, days and months by the calendar, and the duration until a time.
//!
//! They pass a time on as text in the form of RFC 9557, which names the zone, so a flow can keep one in its data.

use jiff::civil::{DateTime, Time};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Span, Timestamp, ZonedDateTime};

use super::{Builtin, Kind};
use crate::expr::jq::errors::{Outcome, fail};
use crate::expr::jq::meter::{self, account_for};
use crate::expr::value::Value;
use crate::time::time_zone;

pub(in crate::expr::jq::builtins) static ALL: &[Builtin] = &[
    ("in_zone", Kind::One(in_zone)),
    ("at_time", Kind::One(|time, clock| shift(&time, Span::new(), Some(&clock)))),
    ("add_days", Kind::One(|time, count| shift(&time, days(&count)?, None))),
    ("add_days", Kind::Two(|time, count, clock| shift(&time, days(&count)?, Some(&clock)))),
    ("add_months", Kind::One(|time, count| shift(&time, months(&count)?, None))),
    ("add_months", Kind::Two(|time, count, clock| shift(&time, months(&count)?, Some(&clock)))),
    ("format_time", Kind::One(format_time)),
    ("_duration_from", Kind::One(duration_from)),
];

/// About what it costs to look up a zone and convert a time, in steps of jq.
const STEPS: usize = 64;
const MAX_FORMAT: usize = 1024;

fn out_of_range<T>(_: jiff::Error) -> Outcome<T> {
    fail("the time is outside the years -9999 to 9999")
}

fn in_zone(time: Value, name: Value) -> Outcome {
    let Some(name) = name.as_str() else {
        return fail(format_args!("a zone is a name such as Europe/Lisbon, not {}", name.describe()));
    };
    let zone = time_zone(name).or_else(|help| {
        meter::charge(STEPS * STEPS);
        fail(format_args!("unknown time zone `{name}`; {help}"))
    })?;
    Ok(write(&read(&time, Some(&zone))?.with_time_zone(zone)))
}

/// `assumed` is the zone of a date or a time that states no offset and no zone.
fn read(time: &Value, assumed: Option<&TimeZone>) -> Outcome<ZonedDateTime> {
    meter::charge(STEPS);
    if let Some(seconds) = time.as_number().map(|it| it.as_f64()).filter(|it| !it.is_nan()) {
        let moment = Timestamp::from_microsecond((seconds * 1e6).round() as i64).or_else(out_of_range)?;
        return Ok(moment.to_zoned_datetime(TimeZone::UTC));
    }
    let text = time.get("iso8601").unwrap_or(time).as_str().map(str::trim);
    meter::charge(text.map_or(0, str::len) / 4);
    let Some(pieces) = text.and_then(|text| Pieces::parse(text).ok()) else {
        return fail(format_args!("{} is not a time; write it like 2030-01-31T09:00:00Z", time.describe()));
    };
    let Ok(named) = pieces.to_time_zone_with(&TimeZoneDatabase::bundled()) else {
        return fail(format_args!("{} names an unknown time zone", time.describe()));
    };
    let local = DateTime::from_parts(pieces.date(), pieces.time().unwrap_or(Time::midnight()));
    match (pieces.to_numeric_offset(), named.as_ref().or(assumed)) {
        // The offset decides the moment, even if the zone's rules have changed since the text was written.
        (Some(offset), zone) => {
            let zone = zone.cloned().unwrap_or(TimeZone::fixed(offset));
            Ok(offset.to_timestamp(local).or_else(out_of_range)?.to_zoned_datetime(zone))
        }
        (None, Some(zone)) => zone.to_zoned_datetime(local).or_else(out_of_range),
        (None, None) => fail(format_args!("{} has no offset; give it a zone with `in_zone`", time.describe())),
    }
}

fn write(time: &ZonedDateTime) -> Value {
    let moment = time.timestamp();
    account_for(match time.time_zone().iana_name() {
        Some("UTC") => moment.to_string(),
        // The usual forms round an offset to minutes, which would move the moment when the text is read again.
        name if time.offset().seconds() % 60 != 0 => {
            let zone = name.map(|name| format!("[{name}]")).unwrap_or_default();
            format!("{}{}{zone}", time.datetime(), time.strftime("%:z"))
        }
        Some(_) => time.to_string(),
        None => moment.display_with_offset(time.offset()).to_string(),
    })
}

fn whole(count: &Value, unit: &str) -> Outcome<i64> {
    let number = count.as_number().map(|it| it.as_f64()).filter(|it| it.fract() == 0.0);
    number
        .map_or_else(|| fail(format_args!("{} is not a whole number of {unit}", count.describe())), |it| Ok(it as i64))
}

fn days(count: &Value) -> Outcome<Span> {
    Span::new().try_days(whole(count, "days")?).or_else(out_of_range)
}

fn months(count: &Value) -> Outcome<Span> {
    Span::new().try_months(whole(count, "months")?).or_else(out_of_range)
}

fn time_of_day(clock: &Value) -> Outcome<Time> {
    let text =
        clock.as_str().map(str::trim).filter(|text| text.chars().all(|it| it.is_ascii_digit() || ":.".contains(it)));
    let padded = text.map(|text| if text.find(':') == Some(1) { format!("0{text}") } else { text.to_owned() });
    let time = padded.filter(|text| text.contains(':')).and_then(|text| text.parse().ok());
    time.map_or_else(|| fail(format_args!("{} is not a time of day; write it like 09:00", clock.describe())), Ok)
}

/// The date and the time of day both change before the zone's rules apply, so a gap on the way changes neither.
fn shift(time: &Value, span: Span, clock: Option<&Value>) -> Outcome {
    let time = read(time, None)?;
    // The second of two equal times of day must not become the first.
    if span.is_zero() && clock.is_none() {
        return Ok(write(&time));
    }
    let date = time.date().checked_add(span).or_else(out_of_range)?;
    let local = DateTime::from_parts(date, clock.map(time_of_day).transpose()?.unwrap_or(time.time()));
    Ok(write(&time.time_zone().to_zoned_datetime(local).or_else(out_of_range)?))
}

fn format_time(time: Value, format: Value) -> Outcome {
    let Some(format) = format.as_str().filter(|format| format.len() <= MAX_FORMAT) else {
        return fail(format_args!("format_time/1 requires a string format of up to {MAX_FORMAT} bytes"));
    };
    meter::charge(format.len());
    let in_c_locale = strtime::Config::new().custom(strtime::PosixCustom::new());
    let text = strtime::BrokenDownTime::from(&read(&time, None)?).to_string_with_config(&in_c_locale, format);
    text.map(account_for).or_else(|problem| fail(format_args!("format_time/1: {problem}")))
}

fn duration_from(time: Value, now: Value) -> Outcome {
    let [until, now] = [read(&time, None)?, read(&now, None)?].map(|it| it.timestamp().as_microsecond());
    Ok(Value::object([("seconds", ((until - now) as f64 / 1e6).into())]))
}
