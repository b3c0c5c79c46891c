//! Regular expressions as jq has them, which is Oniguruma's dialect of Perl's.
//!
//! A pattern is parsed here, since the `regex` crate gives much of the same text another meaning. That crate's automata
//! find its matches where they can. Backtracking finds the rest, and the groups of every match. Both are metered.

mod automata;
mod backtrack;
mod classes;
mod compiled;
mod pattern;

use std::ops::Range;
use std::rc::Rc;

use self::compiled::Compiled;
use super::access::Collector;
use super::arithmetic::append;
use super::errors::{Outcome, refuse};
use super::meter::{self, Stop, account_for};
use crate::expr::value::Value;

/// Every match is held in memory before the first is returned.
const MAX_SEARCHED: usize = 2 << 20;
/// About what a search does before it reads anything.
const SEARCH_STEPS: usize = 50;

/// The bytes that each group matched. The first is the whole match.
type Groups = Vec<Option<Range<usize>>>;

fn prepare<'t>(subject: &'t Value, pattern: &Value, flags: &Value) -> Outcome<(&'t str, Rc<Compiled>)> {
    let Some(text) = subject.as_str() else { return refuse(subject, "cannot be matched, as it is not a string") };
    let Value::String(pattern) = pattern else { return refuse(pattern, "is not a string") };
    let flags = match flags {
        Value::Null => "".into(),
        Value::String(flags) => flags.shared(),
        _ => return refuse(flags, "is not a string"),
    };
    meter::charge_bytes(pattern.len() + flags.len());
    if text.len() > MAX_SEARCHED && flags.contains('g') {
        meter::stop(Stop::Searched(MAX_SEARCHED));
    }
    meter::charge(SEARCH_STEPS + text.len());
    Ok((text, Compiled::of(pattern.shared(), flags)?))
}

pub(super) fn test(subject: Value, pattern: Value, flags: Value) -> Outcome {
    let (text, regex) = prepare(&subject, &pattern, &flags)?;
    Ok(regex.is_match(text).into())
}

/// The first match, or under the `g` flag all of them, each with its groups.
fn search<'a>(text: &'a str, regex: &'a Compiled) -> impl Iterator<Item = (Range<usize>, Groups)> + 'a {
    let mut start = Some(0);
    std::iter::from_fn(move || {
        let groups = regex.find(text, start?)?;
        let whole = groups.first()?.clone()?;
        meter::charge(groups.len() * (1 + whole.len() / 64));
        let skipped = if whole.is_empty() { text[whole.end..].chars().next().map(char::len_utf8) } else { Some(0) };
        start = skipped.filter(|_| regex.is_global).map(|skipped| whole.end + skipped);
        Some((whole, groups))
    })
}

/// The matches as `match` gives them, with their keys in jq's order.
pub(super) fn matches(subject: Value, pattern: Value, flags: Value) -> Outcome {
    let (text, regex) = prepare(&subject, &pattern, &flags)?;
    // Offsets count characters. Each is counted on from the one before.
    let (mut byte, mut offset) = (0usize, 0usize);
    let mut describe = |range: Option<Range<usize>>, last: (&'static str, Value)| {
        let at = range.as_ref().map(|range| {
            meter::charge_bytes(byte.abs_diff(range.start));
            let between = text[byte.min(range.start)..byte.max(range.start)].chars().count();
            (offset, byte) = (if range.start < byte { offset - between } else { offset + between }, range.start);
            offset
        });
        let found = range.map(|range| &text[range]);
        let length = found.map_or(0, |found| found.chars().count());
        let mut entries = [
            ("offset", at.map_or((-1i64).into(), Value::from)),
            ("length", length.into()),
            ("string", found.map(account_for).unwrap_or_default()),
            last,
        ];
        if length == 0 && entries[3].0 == "name" {
            entries.swap(1, 2);
        }
        Value::object(entries)
    };
    let described = search(text, &regex).map(|(whole, groups)| {
        let named = groups.into_iter().skip(1).zip(&regex.names);
        let captures = named.map(|(group, name)| {
            describe(within(&whole, group), ("name", name.clone().map(Value::from).unwrap_or_default()))
        });
        let captures = captures.collect();
        describe(Some(whole), ("captures", captures))
    });
    Ok(described.collect())
}

/// jq takes the groups of an empty match to be empty too, even those that looked around.
fn within(whole: &Range<usize>, group: Option<Range<usize>>) -> Option<Range<usize>> {
    group.map(|group| if whole.is_empty() { whole.clone() } else { group })
}

/// The text before the first match, an object of that match's named groups, and so on to the rest of the text.
pub(super) fn cut(subject: Value, pattern: Value, flags: Value) -> Outcome {
    let (text, regex) = prepare(&subject, &pattern, &flags)?;
    let (mut pieces, mut end) = (Collector::default(), 0);
    for (whole, groups) in search(text, &regex) {
        let named = groups.into_iter().skip(1).zip(&regex.names).filter_map(|(group, name)| {
            Some((name.clone()?, within(&whole, group).map(|group| account_for(&text[group])).unwrap_or_default()))
        });
        pieces.push(text[end..whole.start].into());
        pieces.push(Value::object(named));
        end = whole.end;
    }
    pieces.push(text[end..].into());
    Ok(pieces.finish())
}

/// Builds the results of `sub` from the pieces of [`cut`], in which each match has become an array of its replacements.
/// The nth result uses the nth replacement of every match. As in jq, if a match has no nth replacement, that result
/// omits both the match and the text before it.
pub(super) fn splice(subject: Value, pieces: Value) -> Outcome {
    let Some((rest, pairs)) = pieces.as_array().and_then(<[_]>::split_last) else { return Ok(Value::array([])) };
    let mut results = Vec::<String>::new();
    let mut size = 0;
    for pair in pairs.chunks_exact(2) {
        for (at, replacement) in pair[1].as_array().unwrap_or_default().iter().enumerate() {
            let mut more = String::new();
            append(&mut more, &pair[0])?;
            append(&mut more, replacement)?;
            size += more.len();
            meter::check_size(size);
            match results.get_mut(at) {
                Some(result) => *result += &more,
                None => results.push(more),
            }
        }
    }
    if results.is_empty() {
        return Ok(Value::array([subject]));
    }
    results.into_iter().map(|mut result| append(&mut result, rest).map(|()| account_for(result))).collect()
}
