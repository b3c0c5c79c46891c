//! When a flow starts by itself. The host does the firing.

use std::time::Duration;

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;

use crate::events::{Read, Topic};
use crate::expr::value::Value;
use crate::time::{Timestamp, format_duration};

#[derive(Debug, Clone)]
pub struct Schedule {
    pub trigger: Trigger,
    pub overlap: Overlap,
    pub catch_up: CatchUp,
    /// For a start that no event caused.
    pub input: Value,
    pub read: Read,
}

#[derive(Debug, Clone)]
pub enum Trigger {
    Cron(Box<Cron>),
    Every(Duration),
    /// This long after the last run ended.
    After(Duration),
    On {
        topics: Vec<Topic>,
        /// The types of its filters, in words.
        types: String,
    },
}

/// What happens when a run is due and the one before has not ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    Skip,
    Allow,
    /// The earlier run.
    Cancel,
}

/// Which of the runs that fell due during downtime are still made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CatchUp {
    Latest,
    All,
    None,
}

#[derive(Debug, Clone)]
pub struct Cron {
    text: String,
    pattern: croner::Cron,
    zone: TimeZone,
}

impl Cron {
    pub(crate) fn new(text: &str, zone: TimeZone) -> Result<Self, String> {
        let fields = Vec::from_iter(text.split_whitespace());
        if !matches!(fields[..], [_, _, _, _, _] | [_, _, _, _, _, _]) && !text.trim().starts_with('@') {
            return Err(
                "it needs five fields: minute, hour, day, month and weekday; seconds may go in front".to_owned()
            );
        }
        // A job that names its hours runs once for a time that the clocks skip or repeat.
        let names_hours = fields.iter().nth_back(3).is_some_and(|hours| !hours.contains('*'));
        let rule = if names_hours { FixedTimeRule::All } else { FixedTimeRule::NoWildcard };
        let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true).fixed_time_rule(rule).build();
        let pattern =
            parser.parse(&crate::definition::cron_ranges::unwrapped(&fields)).map_err(|error| match fields.len() {
                6 => format!("{error}; of six fields, the first is the seconds"),
                _ if text.to_ascii_lowercase().contains("day") => {
                    "a weekday has three letters, as in `fri-mon`".to_owned()
                }
                _ => error.to_string(),
            })?;
        let cron = Self { text: fields.join(" "), pattern, zone };
        cron.next_after(Timestamp::MIN).map(|_| cron).ok_or_else(|| "no such time ever comes".to_owned())
    }

    fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time =
            jiff::Timestamp::from_second(time.as_micros() / 1_000_000).ok()?.to_zoned_datetime(self.zone.clone());
        let next = self.pattern.find_next_occurrence(&time, false).ok()?;
        Some(Timestamp::from_micros(next.timestamp().as_microsecond()))
    }
}

impl Schedule {
    /// The first and the last moment of a day in its time zone, which is UTC unless its `cron` has another.
    pub fn day(&self, date: &str) -> Option<[Timestamp; 2]> {
        let zone = if let Trigger::Cron(cron) = &self.trigger { cron.zone.clone() } else { TimeZone::UTC };
        // The parser of dates would also take text that has a time, and drop that.
        let day =
            format!("{}T00:00", date.trim()).parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(zone).ok()?;
        let ends = [day.start_of_day().ok()?, day.end_of_day().ok()?];
        Some(ends.map(|time| Timestamp::from_micros(time.timestamp().as_microsecond().max(0))))
    }

    /// For `cron` and `every`: the first time that it is due after `time`. `every` counts whole periods from `anchor`,
    /// which is not itself due.
    pub fn next_after(&self, anchor: Timestamp, time: Timestamp) -> Option<Timestamp> {
        let next = match &self.trigger {
            Trigger::Cron(cron) => cron.next_after(time)?,
            Trigger::Every(period) => {
                let into_period = time.since(anchor).as_micros().checked_rem(period.as_micros())?;
                time.max(anchor) + (*period - Duration::from_micros(into_period.try_into().ok()?))
            }
            Trigger::After(_) | Trigger::On { .. } => return None,
        };
        (next < Timestamp::MAX).then_some(next)
    }

    /// For `cron` and `every`: the times that it is or would have been due, from `from` up to `to`, both included.
    pub fn times(&self, anchor: Timestamp, from: Timestamp, to: Timestamp) -> impl Iterator<Item = Timestamp> {
        let first = match &self.trigger {
            Trigger::Every(period) => {
                let period = i64::try_from(period.as_micros()).unwrap_or(i64::MAX).max(1);
                let ahead = (anchor.as_micros() - from.as_micros()).rem_euclid(period);
                Some(from + Duration::from_micros(ahead.unsigned_abs()))
            }
            _ => self.next_after(anchor, from.before(Duration::from_micros(1))),
        };
        std::iter::successors(first, |time| self.next_after(*time, *time)).take_while(move |time| *time <= to)
    }

    /// The last time that it is due after `from` and up to `until`, at a cost that does not depend on how many are.
    pub fn latest_until(&self, anchor: Timestamp, from: Timestamp, until: Timestamp) -> Option<Timestamp> {
        let next = |micros| self.next_after(anchor, Timestamp::from_micros(micros)).filter(|next| *next <= until);
        let (mut latest, mut none_after) = (next(from.as_micros())?, until.as_micros());
        // Searching only forwards, it cannot disagree with `next_after` about a change of the clocks.
        while latest.as_micros() < none_after {
            let middle = latest.as_micros().midpoint(none_after);
            match next(middle) {
                Some(later) => latest = later,
                None => none_after = middle,
            }
        }
        Some(latest)
    }

    /// An event starts an instance if a [`crate::events::Router`] gives it any of these.
    pub fn topics(&self) -> Vec<Topic> {
        if let Trigger::On { topics, .. } = &self.trigger { topics.clone() } else { Vec::new() }
    }

    /// The input of the instance that an event starts. `raw` is as in a [`crate::machine::Message`].
    pub fn input_for(&self, event: &Value, raw: Option<&[u8]>) -> Value {
        Value::array([self.read.of(event, raw)])
    }
}

/// One line, for a listing.
impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.trigger {
            Trigger::Cron(cron) => write!(f, "cron {} ({})", cron.text, cron.zone.iana_name().unwrap_or("UTC")),
            Trigger::Every(period) => write!(f, "every {}", format_duration(*period)),
            Trigger::After(delay) => write!(f, "{} after each run", format_duration(*delay)),
            Trigger::On { types, .. } => write!(f, "on {types}"),
        }
    }
}
