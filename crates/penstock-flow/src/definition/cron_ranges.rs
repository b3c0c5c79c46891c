//! The ranges of a cron's fields. Those that wrap around, such as `fri-mon` and `22-6/2`, are spelt out for its parser.

use std::ops::RangeInclusive;

const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// The values of each field and their names, from the last field to the first, which may be left out.
const FIELDS: [(RangeInclusive<usize>, &[&str]); 6] =
    [(0..=6, WEEKDAYS), (1..=12, MONTHS), (1..=31, &[]), (0..=23, &[]), (0..=59, &[]), (0..=59, &[])];

pub(crate) fn unwrapped(fields: &[&str]) -> String {
    let spell_out = |(field, (values, names)): (&&str, (RangeInclusive<usize>, &[&str]))| {
        // A `+` before the weekdays asks for both them and the day of the month.
        let items = field.trim_start_matches('+');
        let spelt = items.split(',').map(|item| as_list(item, &values, names).unwrap_or_else(|| item.to_owned()));
        format!("{}{}", &field[..field.len() - items.len()], Vec::from_iter(spelt).join(","))
    };
    let mut spelt = Vec::from_iter(fields.iter().rev().zip(FIELDS).map(spell_out));
    spelt.reverse();
    spelt.join(" ")
}

/// `None` for anything but a range that wraps.
fn as_list(item: &str, values: &RangeInclusive<usize>, names: &[&str]) -> Option<String> {
    let (range, step) = item.split_once('/').unwrap_or((item, "1"));
    let ((first, last), step) = (range.split_once('-')?, step.parse().ok().filter(|step| *step > 0)?);
    let value = |text: &str| match names.iter().position(|name| name.eq_ignore_ascii_case(text)) {
        Some(index) => Some(values.start() + index),
        None => text.parse().ok(),
    };
    // Sunday is 7 as well as 0.
    let (first, last) = (value(first)?, value(last)?);
    let is_late_sunday = names == WEEKDAYS && first == 7;
    if first <= last || !(values.contains(&first) || is_late_sunday) || !values.contains(&last) {
        return None;
    }
    let all = (first..=*values.end()).chain(*values.start()..=last);
    Some(Vec::from_iter(all.step_by(step).map(|value| value.to_string())).join(","))
}

/// The first step that is larger than its field, such as the 90 of `*/90` minutes. It does not carry into the next field.
pub(crate) fn oversized_step(cron: &str) -> Option<usize> {
    cron.split_whitespace().rev().zip(FIELDS).find_map(|(field, (values, _))| {
        let mut steps = field.split(',').filter_map(|item| item.split_once('/')?.1.parse().ok());
        steps.find(|step| *step > values.clone().count())
    })
}
