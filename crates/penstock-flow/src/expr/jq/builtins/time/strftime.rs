//! Writes a time in a format. As in C, a directive that means nothing is copied as it is.

use super::calendar::{CalendarTime, Extension, MONTHS, WEEKDAYS, expansion};
use crate::expr::jq::errors::{Outcome, fail};
use crate::expr::jq::meter;

enum Field {
    /// With its usual width and padding.
    Number(i64, usize, char),
    Text(String),
}

pub(super) fn write(time: &CalendarTime, format: &str, zone: &str) -> Outcome<String> {
    meter::charge(format.len() / 2);
    let (mut written, mut rest) = (String::new(), format);
    while let Some((before, directive)) = rest.split_once('%') {
        written += before;
        if let Some((extension, after)) = Extension::parse(directive) {
            written += &extended(time, extension);
            meter::check_size(written.len());
            rest = after;
            continue;
        }
        let after_flags = directive.trim_start_matches(['_', '-', '0', '^', '#']);
        let after_width = after_flags.trim_start_matches(|it: char| it.is_ascii_digit());
        let flags = &directive[..directive.len() - after_flags.len()];
        let width = &after_flags[..after_flags.len() - after_width.len()];
        let width = if width.is_empty() { 0 } else { width.parse().unwrap_or(usize::MAX) };
        meter::check_size(written.len().saturating_add(width));
        meter::charge_bytes(width);

        let mut letters = after_width.strip_prefix(['E', 'O']).unwrap_or(after_width).chars();
        let letter = letters.next().unwrap_or_default();
        let as_written = &rest[before.len()..rest.len() - letters.as_str().len()];
        let takes_modifier = match after_width.chars().next() {
            Some('E') => "cCnpPrRstTuxXyYzZ%".contains(letter),
            Some('O') => !"aAcDFxXY".contains(letter),
            _ => true,
        };
        if letter == 'z' && (width > 0 || flags.contains(['_', '-'])) {
            return fail(format_args!("strftime's `{as_written}` is not supported"));
        }
        let field = field(time, letter, zone)?.filter(|_| takes_modifier);
        let padding = flags.chars().rfind(|flag| "_-0".contains(*flag));
        written += &match field.unwrap_or_else(|| Field::Text(as_written.to_owned())) {
            Field::Number(number, digits, usual) => padded_number(number, digits, usual, padding, width),
            Field::Text(text) => {
                padded(&cased(text, letter, flags), if padding == Some('0') { '0' } else { ' ' }, width)
            }
        };
        rest = letters.as_str();
    }
    Ok(written + rest)
}

fn extended(time: &CalendarTime, extension: Extension) -> String {
    let Extension::Fraction { has_dot, digits } = extension else { return "+00:00".to_owned() };
    let all = format!("{:09}", time.nanosecond);
    match (has_dot, digits.map_or(all.trim_end_matches('0'), |digits| &all[..digits])) {
        (true, "") => String::new(),
        (true, fraction) => format!(".{fraction}"),
        (false, "") => "0".to_owned(),
        (false, fraction) => fraction.to_owned(),
    }
}

fn field(time: &CalendarTime, letter: char, zone: &str) -> Outcome<Option<Field>> {
    if let Some(format) = expansion(letter) {
        return write(time, format, zone).map(|text| Some(Field::Text(text)));
    }
    let text = |text: &str| Field::Text(text.to_owned());
    let two_digits = |number| Field::Number(number, 2, '0');
    let (weekday, month) = (WEEKDAYS[time.weekday as usize], MONTHS[time.month as usize]);
    let (clock_hour, days_since_monday) = ((time.hour + 11) % 12 + 1, (time.weekday + 6) % 7);
    Ok(Some(match letter {
        'a' => text(&weekday[..3]),
        'A' => text(weekday),
        'b' | 'h' => text(&month[..3]),
        'B' => text(month),
        'C' => Field::Number(time.year.div_euclid(100), 1, '0'),
        'd' => two_digits(time.day),
        'e' => Field::Number(time.day, 2, ' '),
        'g' => two_digits(time.iso_week().0.rem_euclid(100)),
        'G' => Field::Number(time.iso_week().0, 1, '0'),
        'H' => two_digits(time.hour),
        'I' => two_digits(clock_hour),
        'j' => Field::Number(time.year_day + 1, 3, '0'),
        'k' => Field::Number(time.hour, 2, ' '),
        'l' => Field::Number(clock_hour, 2, ' '),
        'm' => two_digits(time.month + 1),
        'M' => two_digits(time.minute),
        'n' => text("\n"),
        'p' | 'P' => text(if time.hour < 12 { "AM" } else { "PM" }),
        's' => text(&time.seconds().to_string()),
        'S' => two_digits(time.second),
        't' => text("\t"),
        'u' => Field::Number(days_since_monday + 1, 1, '0'),
        'U' => two_digits((time.year_day - time.weekday + 7) / 7),
        'V' => two_digits(time.iso_week().1),
        'w' => Field::Number(time.weekday, 1, '0'),
        'W' => two_digits((time.year_day - days_since_monday + 7) / 7),
        'y' => two_digits(time.year.rem_euclid(100)),
        'Y' => Field::Number(time.year, 1, '0'),
        'z' => text("+0000"),
        'Z' => text(zone),
        '%' => text("%"),
        _ => return Ok(None),
    }))
}

/// `^` asks for capitals, and `#` for the other case than the usual.
fn cased(text: String, letter: char, flags: &str) -> String {
    let is_swapped = flags.contains('#');
    if letter == 'P' || (is_swapped && "pZ".contains(letter)) {
        text.to_ascii_lowercase()
    } else if flags.contains('^') || (is_swapped && "aAbBh".contains(letter)) {
        text.to_ascii_uppercase()
    } else {
        text
    }
}

fn padded_number(number: i64, digits: usize, usual: char, flag: Option<char>, width: usize) -> String {
    match (flag, usual) {
        (Some('-'), _) => padded(&number.to_string(), ' ', width),
        (Some('_'), _) | (None, ' ') => padded(&number.to_string(), ' ', digits.max(width)),
        _ if number < 0 => format!("-{}", padded(&number.unsigned_abs().to_string(), '0', digits.max(width) - 1)),
        _ => padded(&number.to_string(), '0', digits.max(width)),
    }
}

fn padded(text: &str, padding: char, width: usize) -> String {
    String::from_iter(std::iter::repeat_n(padding, width.saturating_sub(text.len()))) + text
}
