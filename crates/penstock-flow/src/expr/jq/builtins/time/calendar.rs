//! A time in the fields of C's `struct tm`. Its years go far beyond jiff's, and its fields may be out of their range.

use crate::expr::value::Value;

pub(super) const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

const DAY: i64 = 86_400;

/// What a directive that stands for several others is short for.
pub(super) fn expansion(directive: char) -> Option<&'static str> {
    Some(match directive {
        'c' => "%a %b %e %H:%M:%S %Y",
        'D' | 'x' => "%m/%d/%y",
        'F' => "%Y-%m-%d",
        'r' => "%I:%M:%S %p",
        'R' => "%H:%M",
        'T' | 'X' => "%H:%M:%S",
        _ => return None,
    })
}

/// A directive that C lacks, and that Penstock 0.1 had.
pub(super) enum Extension {
    /// `%f`, `%3f`, `%.f`, `%.3f`, `%N` or `%3N`. Without `digits`, it has as many as it needs.
    Fraction { has_dot: bool, digits: Option<usize> },
    /// `%:z`
    Offset,
}

impl Extension {
    /// Reads what follows a `%`, and also gives the rest of the format.
    pub fn parse(directive: &str) -> Option<(Self, &str)> {
        if let Some(rest) = directive.strip_prefix(":z") {
            return Some((Self::Offset, rest));
        }
        let has_dot = directive.starts_with('.');
        let rest = &directive[usize::from(has_dot)..];
        let digits = rest.chars().next()?.to_digit(10).filter(|it| *it > 0).map(|it| it as usize);
        let rest = &rest[usize::from(digits.is_some())..];
        let digits = digits.or(rest.starts_with('N').then_some(9));
        Some((Self::Fraction { has_dot, digits }, rest.strip_prefix(['f', 'N'])?))
    }
}

/// The month, the weekday (from Sunday) and the day of the year count from 0.
#[derive(Clone, Copy, Default)]
pub(super) struct CalendarTime {
    pub year: i64,
    pub month: i64,
    pub day: i64,
    pub hour: i64,
    pub minute: i64,
    pub second: i64,
    /// C has no such field. Only the directives for a fraction of a second use it.
    pub nanosecond: i64,
    pub weekday: i64,
    pub year_day: i64,
}

impl CalendarTime {
    /// `None` if C could not hold the year.
    pub fn at(seconds: i64) -> Option<Self> {
        let (days, time) = (seconds.div_euclid(DAY), seconds.rem_euclid(DAY));
        // 400 years have 146,097 days, so this is at most a year out.
        let guess = 1970 + (days * 400).div_euclid(146_097);
        let year = (guess - 1..=guess + 1).rfind(|year| days_until(*year, 0) <= days)?;
        i32::try_from(year - 1900).ok()?;
        let year_day = days - days_until(year, 0);
        let (month, day) = date_in(year, year_day);
        let (hour, minute, second) = (time / 3600, time / 60 % 60, time % 60);
        Some(Self { year, month, day, hour, minute, second, nanosecond: 0, weekday: weekday(days), year_day })
    }

    /// As in C, a year counts from 1900, and a missing field is zero. `None` if one is not a number.
    pub fn from_fields(fields: &[Value]) -> Option<Self> {
        let mut numbers = [1900, 0, 0, 0, 0, 0, 0, 0];
        for (number, field) in numbers.iter_mut().zip(fields) {
            let field = field.as_number().map(|it| it.as_f64()).filter(|it| !it.is_nan())?;
            *number += i64::from((field - *number as f64) as i32);
        }
        let [year, month, day, hour, minute, second, weekday, year_day] = numbers;
        Some(Self { year, month, day, hour, minute, second, nanosecond: 0, weekday, year_day })
    }

    pub fn to_fields(self, fraction: f64) -> [Value; 8] {
        let Self { year, month, day, hour, minute, second, weekday, year_day, .. } = self;
        let mut fields = [year, month, day, hour, minute, second, weekday, year_day].map(Value::from);
        fields[5] = (second as f64 + fraction).into();
        fields
    }

    /// Days since 1970. A field that is out of its range carries into the next.
    pub fn days(&self) -> i64 {
        days_until(self.year, self.month) + self.day - 1
    }

    pub fn seconds(&self) -> i64 {
        self.days() * DAY + self.hour * 3600 + self.minute * 60 + self.second
    }

    /// The year and the week of ISO 8601, in which a week belongs to the year that has its Thursday.
    pub fn iso_week(&self) -> (i64, i64) {
        let thursday = self.days() - (self.weekday + 6) % 7 + 3;
        let year = (self.year..=self.year + 1).rfind(|year| days_until(*year, 0) <= thursday).unwrap_or(self.year - 1);
        (year, (thursday - days_until(year, 0)) / 7 + 1)
    }
}

/// The days from 1970 to the first of a month.
pub(super) fn days_until(year: i64, month: i64) -> i64 {
    // Counted from March, a year has its leap day last.
    let months = year * 12 + month - 2;
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12));
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5 - 719_468
}

pub(super) fn weekday(days: i64) -> i64 {
    (days + 4).rem_euclid(7)
}

/// The month and the day of a day of the year.
pub(super) fn date_in(year: i64, year_day: i64) -> (i64, i64) {
    let days = days_until(year, 0) + year_day;
    let month = (0..=12).rfind(|month| days_until(year, *month) <= days).unwrap_or(-1);
    (month, days - days_until(year, month) + 1)
}
