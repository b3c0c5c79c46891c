//! Reads a time in a format. As in jq, a zone or an offset is read and then ignored.

use super::calendar::{CalendarTime, Extension, MONTHS, WEEKDAYS, date_in, days_until, expansion, weekday};

/// What jq leaves in the fields that the text does not determine.
const UNKNOWN_WEEKDAY: i64 = 8;
const UNKNOWN_YEAR_DAY: i64 = 367;

/// Also gives the rest of the text, which must be empty or begin with a space.
pub(super) fn read<'t>(text: &'t str, format: &str) -> Option<(CalendarTime, &'t str)> {
    let mut reader = Reader { rest: text, ..Reader::default() };
    reader.all(format)?;
    (reader.rest.is_empty() || reader.rest.starts_with(is_space)).then(|| (reader.completed(), reader.rest))
}

fn is_space(letter: char) -> bool {
    matches!(letter, ' ' | '\t'..='\r')
}

#[derive(Default)]
struct Reader<'t> {
    rest: &'t str,
    year: Option<Year>,
    century: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    hour: i64,
    is_clock_hour: bool,
    is_afternoon: bool,
    minute: i64,
    second: i64,
    nanosecond: i64,
    weekday: Option<i64>,
    year_day: Option<i64>,
    /// Its number, and the weekday on which weeks begin.
    week: Option<(i64, i64)>,
}

#[derive(Clone, Copy)]
enum Year {
    Full(i64),
    InCentury(i64),
}

impl Reader<'_> {
    fn all(&mut self, format: &str) -> Option<()> {
        let mut letters = format.chars();
        while let Some(letter) = letters.next() {
            if letter == '%'
                && let Some((extension, after)) = Extension::parse(letters.as_str())
            {
                letters = after.chars();
                match extension {
                    Extension::Fraction { has_dot, .. } => self.fraction(has_dot)?,
                    Extension::Offset => self.offset()?,
                }
            } else if letter == '%' {
                let letter = letters.find(|it| !"_-^#".contains(*it) && !it.is_ascii_digit())?;
                self.directive(match letter {
                    'E' => letters.next().filter(|it| "cCyYxX".contains(*it))?,
                    'O' => letters.next().filter(|it| "bBhdeHImMSUWVwy".contains(*it))?,
                    _ => letter,
                })?;
            } else if is_space(letter) {
                self.skip_space();
            } else {
                self.rest = self.rest.strip_prefix(letter)?;
            }
        }
        Some(())
    }

    fn directive(&mut self, letter: char) -> Option<()> {
        match letter {
            '%' => self.rest = self.rest.strip_prefix('%')?,
            'a' | 'A' => self.weekday = Some(self.name(&WEEKDAYS)?),
            'b' | 'B' | 'h' => self.month = Some(self.name(&MONTHS)?),
            'C' => self.century = Some(self.number(0, 99)?),
            'd' | 'e' => self.day = Some(self.number(1, 31)?),
            'g' => _ = self.number(0, 99)?,
            'G' => _ = self.digits()?,
            'H' | 'k' => (self.hour, self.is_clock_hour) = (self.number(0, 23)?, false),
            'I' | 'l' => (self.hour, self.is_clock_hour) = (self.number(1, 12)? % 12, true),
            'j' => self.year_day = Some(self.number(1, 366)? - 1),
            'm' => self.month = Some(self.number(1, 12)? - 1),
            'M' => self.minute = self.number(0, 59)?,
            'n' | 't' => self.skip_space(),
            'p' => self.is_afternoon = self.name(&["AM", "PM"])? == 1,
            's' => self.seconds()?,
            'S' => self.second = self.number(0, 61)?,
            'u' => self.weekday = Some(self.number(1, 7)? % 7),
            'U' | 'W' => self.week = Some((self.number(0, 53)?, (letter == 'W').into())),
            'V' => _ = self.number(0, 53)?,
            'w' => self.weekday = Some(self.number(0, 6)?),
            'y' => self.year = Some(Year::InCentury(self.number(0, 99)?)),
            'Y' => self.year = Some(Year::Full(self.number(0, 9999)?)),
            'z' => self.offset()?,
            'Z' => self.rest = self.rest.trim_start_matches(is_space).trim_start_matches(|it| !is_space(it)),
            _ => self.all(expansion(letter)?)?,
        }
        Some(())
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start_matches(is_space);
    }

    fn digit(&mut self) -> Option<i64> {
        let digit = self.rest.chars().next()?.to_digit(10)?;
        self.rest = &self.rest[1..];
        Some(digit.into())
    }

    fn digits(&mut self) -> Option<i64> {
        let first = self.digit()?;
        Some(std::iter::from_fn(|| self.digit()).fold(first, |sum, digit| sum.saturating_mul(10).saturating_add(digit)))
    }

    /// Reads as many digits as `most` has, and fewer if one more could only pass it.
    fn number(&mut self, least: i64, most: i64) -> Option<i64> {
        self.skip_space();
        let mut number = self.digit()?;
        for _ in 0..most.ilog10() {
            let Some(digit) = (number * 10 <= most).then(|| self.digit()).flatten() else { break };
            number = number * 10 + digit;
        }
        (least..=most).contains(&number).then_some(number)
    }

    /// The position of a name that is written in full or with three letters, in any case.
    fn name(&mut self, names: &[&str]) -> Option<i64> {
        let begins_with = |form: &&str| self.rest.get(..form.len()).is_some_and(|it| it.eq_ignore_ascii_case(form));
        let (at, form) = (0..)
            .zip(names)
            .find_map(|(at, name)| Some((at, [*name, name.get(..3).unwrap_or(name)].into_iter().find(begins_with)?)))?;
        self.rest = &self.rest[form.len()..];
        Some(at)
    }

    fn seconds(&mut self) -> Option<()> {
        let time = CalendarTime::at(self.digits()?)?;
        (self.year, self.month, self.day) = (Some(Year::Full(time.year)), Some(time.month), Some(time.day));
        (self.hour, self.minute, self.second) = (time.hour, time.minute, time.second);
        (self.weekday, self.year_day) = (self.weekday.and(Some(time.weekday)), self.year_day.and(Some(time.year_day)));
        Some(())
    }

    /// Up to nine digits. If the directive includes the dot, the whole fraction may be absent.
    fn fraction(&mut self, has_dot: bool) -> Option<()> {
        if has_dot {
            let Some(rest) = self.rest.strip_prefix('.') else { return Some(()) };
            self.rest = rest;
        }
        let first = self.digit()?;
        self.nanosecond = (1..9).fold(first, |sum, _| sum * 10 + self.digit().unwrap_or(0));
        Some(())
    }

    /// `Z`, `+01`, `+0130` or `+01:30`.
    fn offset(&mut self) -> Option<()> {
        self.skip_space();
        if let Some(rest) = self.rest.strip_prefix('Z') {
            self.rest = rest;
            return Some(());
        }
        self.rest = self.rest.strip_prefix(['+', '-'])?;
        self.digit().and(self.digit())?;
        self.rest = self.rest.strip_prefix(':').unwrap_or(self.rest);
        self.digit().map_or(Some(()), |tens| self.digit().filter(|_| tens < 6).map(drop))
    }

    /// Works out the fields that follow from the others.
    fn completed(&self) -> CalendarTime {
        let year = match (self.year, self.century) {
            (Some(Year::InCentury(year)), Some(century)) => century * 100 + year,
            (_, Some(century)) => century * 100,
            (Some(Year::InCentury(year)), None) => year + if year < 69 { 2000 } else { 1900 },
            (Some(Year::Full(year)), None) => year,
            (None, None) => 1900,
        };
        let hour = self.hour + if self.is_clock_hour && self.is_afternoon { 12 } else { 0 };
        let has_date = self.year.is_some() || [self.century, self.month, self.day].iter().any(Option::is_some);
        let new_year = days_until(year, 0);
        let of_week = self
            .week
            .zip(self.weekday)
            .map(|((week, first), day)| (7 - weekday(new_year) + first) % 7 + (week - 1) * 7 + (day - first + 7) % 7);
        let year_day = self.year_day.or(of_week);
        let gives_date = of_week.is_some() || (has_date && self.weekday.is_none());
        let (month, day) = year_day.filter(|_| gives_date).map_or((0, 0), |year_day| date_in(year, year_day));
        let (month, day) = (self.month.unwrap_or(month), self.day.unwrap_or(day));
        let time = CalendarTime {
            year,
            month,
            day,
            hour,
            minute: self.minute,
            second: self.second,
            ..CalendarTime::default()
        };
        let days = has_date.then(|| time.days());
        CalendarTime {
            nanosecond: self.nanosecond,
            weekday: self.weekday.or(days.map(weekday)).unwrap_or(UNKNOWN_WEEKDAY),
            year_day: year_day.or(days.map(|days| days - new_year)).unwrap_or(UNKNOWN_YEAR_DAY),
            ..time
        }
    }
}
