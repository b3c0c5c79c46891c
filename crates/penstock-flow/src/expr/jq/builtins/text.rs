//! The built-ins on strings, and the conversions to and from them.

use super::{Builtin, Kind};
use crate::expr::jq::access::parts;
use crate::expr::jq::arithmetic::{self, append};
use crate::expr::jq::errors::{Outcome, fail, refuse};
use crate::expr::jq::meter::{self, account_for};
use crate::expr::value::{Number, Value};

pub(super) static ALL: &[Builtin] = &[
    ("tostring", Kind::Zero(|it| Ok(to_string(it)))),
    ("tojson", Kind::Zero(|it| Ok(to_json(&it)))),
    ("fromjson", Kind::Zero(from_json)),
    ("tonumber", Kind::Zero(to_number)),
    ("utf8bytelength", Kind::Zero(byte_length)),
    ("explode", Kind::Zero(|it| Ok(read(&it, "explode")?.chars().map(|it| Value::from(u64::from(it))).collect()))),
    ("implode", Kind::Zero(implode)),
    // jq changes case by way of `explode`, which its error names.
    ("ascii_downcase", Kind::Zero(|it| Ok(account_for(read(&it, "explode")?.to_ascii_lowercase())))),
    ("ascii_upcase", Kind::Zero(|it| Ok(account_for(read(&it, "explode")?.to_ascii_uppercase())))),
    ("trim", Kind::Zero(|it| Ok(account_for(read(&it, "trim")?.trim())))),
    ("ltrim", Kind::Zero(|it| Ok(account_for(read(&it, "trim")?.trim_start())))),
    ("rtrim", Kind::Zero(|it| Ok(account_for(read(&it, "trim")?.trim_end())))),
    ("startswith", Kind::One(|it, start| starts_with(&it, &start))),
    ("endswith", Kind::One(|it, end| ends_with(&it, &end))),
    ("ltrimstr", Kind::One(|it, start| Ok(trimmed(it, &start, |text, start| text.strip_prefix(start))))),
    ("rtrimstr", Kind::One(|it, end| Ok(trimmed(it, &end, |text, end| text.strip_suffix(end))))),
    ("split", Kind::One(split)),
    ("join", Kind::One(join)),
];

pub(super) fn to_string(value: Value) -> Value {
    if let Value::String(_) = value { value } else { to_json(&value) }
}

pub(super) fn to_json(value: &Value) -> Value {
    meter::text(value.size(), || value.to_jq_json())
}

/// Also what jq reads as a number and JSON does not, such as `007` and `nan`.
fn number_in(text: &str) -> Option<Value> {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is_word = ["nan", "inf", "infinity"].iter().any(|name| word.eq_ignore_ascii_case(name));
    if is_word { text.parse::<f64>().ok().map(Value::from) } else { Number::parse(text).map(account_for) }
}

fn from_json(text: Value) -> Outcome {
    let Some(json) = text.as_str() else { return refuse(&text, "only strings can be parsed") };
    meter::charge(json.len() / 8);
    Value::from_json(json.as_bytes()).map(account_for).or_else(|error| match number_in(json.trim_ascii()) {
        Some(number) => Ok(number),
        None => refuse(&text, &format!("is not valid JSON: {error}")),
    })
}

/// Unlike jq's, it takes surrounding white space, such as the line break that ends a command's output.
fn to_number(value: Value) -> Outcome {
    if let Value::Number(_) = value {
        return Ok(value);
    }
    meter::charge_bytes(value.size());
    let number = value.as_str().and_then(|text| number_in(text.trim()));
    number.map_or_else(|| refuse(&value, "cannot be parsed as a number"), Ok)
}

fn byte_length(value: Value) -> Outcome {
    value.as_str().map_or_else(|| refuse(&value, "only strings have UTF-8 byte length"), |text| Ok(text.len().into()))
}

fn read<'v>(input: &'v Value, function: &str) -> Outcome<&'v str> {
    let Some(text) = input.as_str() else { return fail(format_args!("{function} input must be a string")) };
    meter::charge_bytes(text.len());
    Ok(text)
}

fn implode(codes: Value) -> Outcome {
    let Some(codes) = codes.as_array() else { return fail("implode input must be an array") };
    meter::charge(codes.len());
    let letter = |code: &Value| match code.as_number().map(|it| it.as_f64()).filter(|it| !it.is_nan()) {
        Some(code) => {
            Ok(u32::try_from(code as i64).ok().and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER))
        }
        None => refuse(code, "can't be imploded, unicode codepoint needs to be numeric"),
    };
    codes.iter().map(letter).collect::<Outcome<String>>().map(account_for)
}

fn both<'v>(text: &'v Value, part: &'v Value, problem: &str) -> Outcome<(&'v str, &'v str)> {
    meter::charge_bytes(part.size());
    text.as_str().zip(part.as_str()).map_or_else(|| fail(problem), Ok)
}

fn starts_with(text: &Value, start: &Value) -> Outcome {
    both(text, start, "startswith() requires string inputs").map(|(text, start)| text.starts_with(start).into())
}

fn ends_with(text: &Value, end: &Value) -> Outcome {
    both(text, end, "endswith() requires string inputs").map(|(text, end)| text.ends_with(end).into())
}

/// Unlike jq's, it returns the input unchanged if that or the affix is not a string.
fn trimmed(input: Value, affix: &Value, strip: for<'t> fn(&'t str, &str) -> Option<&'t str>) -> Value {
    let rest = input.as_str().zip(affix.as_str()).and_then(|(text, affix)| {
        meter::charge_bytes(affix.len());
        strip(text, affix)
    });
    rest.map(account_for).unwrap_or(input)
}

fn split(text: Value, separator: Value) -> Outcome {
    let (text, separator) = both(&text, &separator, "split input and separator must be strings")?;
    Ok(arithmetic::split(text, separator))
}

pub(super) fn join(items: Value, separator: Value) -> Outcome {
    let mut joined = String::new();
    for (at, item) in parts(&items)?.enumerate() {
        if at > 0 {
            append(&mut joined, &separator)?;
        }
        match item {
            Value::Bool(_) | Value::Number(_) => append(&mut joined, &to_json(item))?,
            _ => append(&mut joined, item)?,
        }
    }
    Ok(account_for(joined))
}
