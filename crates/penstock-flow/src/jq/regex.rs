//! Regular expressions. jaq's own know only ASCII, leave out unmatched groups, and panic on groups out of order.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use jaq_core::{Error, ValR};
use regex::{Match, Regex, RegexBuilder};

use super::builtins::refuse;
use super::meter::{self, admit};
use crate::value::Value;

/// Every match is held in memory before the first is returned.
const MAX_SEARCHED: usize = 2 << 20;
const MAX_COMPILED: usize = 32 << 20;
/// A pattern that compiles to more than this is made in the lane, and few such are kept.
const LARGE: usize = 1 << 20;
const MAX_KEPT: usize = 32;
const MAX_KEPT_WITH_LARGE: usize = 4;
/// About what compiling a pattern costs, and what a search does before it reads anything.
const COMPILE_STEPS: usize = 2000;
const SEARCH_STEPS: usize = 50;

type Source = (Arc<str>, Arc<str>);

thread_local! {
    static KEPT: RefCell<HashMap<Source, Arc<Regex>>> = RefCell::default();
}

fn compile(source: Source) -> ValR<Arc<Regex>, Value> {
    if let Some(regex) = KEPT.with_borrow(|kept| kept.get(&source).cloned()) {
        return Ok(regex);
    }
    let (pattern, flags) = &source;
    meter::charge(COMPILE_STEPS + pattern.len().saturating_mul(8));
    if let Some(flag) = flags.chars().find(|flag| !"gnimsplx".contains(*flag)) {
        return Err(Error::str(format_args!("invalid regex flag: {flag}")));
    }
    let mut builder = RegexBuilder::new(pattern);
    builder
        .case_insensitive(flags.contains('i'))
        .ignore_whitespace(flags.contains('x'))
        .swap_greed(flags.contains('l'));
    builder.multi_line(flags.contains(['m', 'p'])).dot_matches_new_line(flags.contains(['s', 'p']));
    let (mut built, mut most_kept) = (builder.size_limit(LARGE).build(), MAX_KEPT);
    if let Err(regex::Error::CompiledTooBig(_)) = built {
        meter::charge(meter::QUICK_STEPS);
        (built, most_kept) = (builder.size_limit(MAX_COMPILED).build(), MAX_KEPT_WITH_LARGE);
    }
    let regex = Arc::new(built.map_err(|error| {
        let cause = error.to_string();
        Error::str(format_args!("invalid regex: {}", cause.rsplit("error: ").next().unwrap_or_default()))
    })?);
    KEPT.with_borrow_mut(|kept| {
        if kept.len() >= most_kept {
            kept.clear();
        }
        kept.insert(source, regex.clone());
    });
    Ok(regex)
}

/// The text cut at its matches: what comes before the first, that match as `match` gives it, and so on to the rest.
pub(super) fn pieces(subject: &Value, pattern: Value, flags: Value) -> ValR<Value> {
    let Some(text) = subject.as_str() else { return refuse(subject, "cannot be matched, as it is not a string") };
    let (Value::String(pattern), Value::String(flags)) = (pattern.clone(), (Value::from("") + flags)?) else {
        return refuse(&pattern, "cannot be a regex, as it is not a string");
    };
    let (is_global, skips_empty) = (flags.contains('g'), flags.contains('n'));
    if is_global && text.len() > MAX_SEARCHED {
        return refuse(subject, &format!("is over the limit of {} MiB for finding every match", MAX_SEARCHED >> 20));
    }
    meter::touch(pattern.len() + flags.len());
    meter::charge(SEARCH_STEPS + text.len());
    let regex = compile((pattern, flags))?;
    let matches = regex.captures_iter(text).filter_map(|groups| Some((groups.get(0)?, groups)));
    let matches = matches.filter(|(whole, _)| !(skips_empty && whole.is_empty()));
    // Offsets count characters, and `end` bytes.
    let (mut end, mut offset) = (0, 0);
    let pairs = matches.take(if is_global { usize::MAX } else { 1 }).flat_map(|(whole, groups)| {
        let (before, start) = (&text[end..whole.start()], whole.start());
        offset += before.chars().count();
        let describe = |group: Option<Match<'_>>, last: (&'static str, Value)| {
            meter::charge(1 + whole.len() / 64);
            let at = group.and_then(|group| Some(offset + text.get(start..group.start())?.chars().count()));
            let found = group.map(|group| group.as_str());
            Value::object([
                ("offset", at.map_or((-1i64).into(), Value::from)),
                ("length", found.map_or(0, |found| found.chars().count()).into()),
                ("string", found.map(Value::from).unwrap_or_default()),
                last,
            ])
        };
        let named = groups.iter().zip(regex.capture_names()).skip(1);
        let captures = named.map(|(group, name)| describe(group, ("name", name.map(Value::from).unwrap_or_default())));
        let described = describe(Some(whole), ("captures", captures.collect()));
        (end, offset) = (whole.end(), offset + whole.as_str().chars().count());
        [before.into(), described]
    });
    let Value::Array(pieces) = pairs.collect() else { return Ok(Value::Null) };
    let mut pieces = pieces.reopened();
    pieces.push(text[end..].into());
    Ok(admit(pieces))
}
