//! The built-in functions that depend on our value type, or where jaq's differ from jq's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jaq_core::box_iter::box_once;
use jaq_core::native::{Filter, Fun, bome, unary, v};
use jaq_core::{Error, Native, RunPtr, ValR, ValT};

use super::access::{bounds_in, position, slice_of};
use super::meter::{self, admit};
use super::{Jq, owned};
use crate::value::{Array, Number, Object, Value};

pub(super) fn all() -> Vec<Filter<RunPtr<Jq>>> {
    let all: [Filter<RunPtr<Jq>>; _] = [
        ("null", v(0), |_| bome(Ok(Value::Null))),
        ("true", v(0), |_| bome(Ok(true.into()))),
        ("false", v(0), |_| bome(Ok(false.into()))),
        ("nan", v(0), |_| bome(Ok(f64::NAN.into()))),
        ("infinite", v(0), |_| bome(Ok(f64::INFINITY.into()))),
        ("now", v(0), |cv| bome(Ok((cv.0.data().0.now.as_micros() as f64 / 1e6).into()))),
        ("type", v(0), |cv| bome(Ok(cv.1.type_name().into()))),
        ("isnan", v(0), |cv| bome(Ok(cv.1.as_number().is_some_and(|it| it.as_f64().is_nan()).into()))),
        ("length", v(0), |cv| bome(length(cv.1))),
        ("add", v(0), |cv| bome(add(cv.1))),
        ("tojson", v(0), |cv| bome(Ok(to_json(&cv.1)))),
        ("fromjson", v(0), |cv| bome(from_json(&cv.1))),
        ("tonumber", v(0), |cv| bome(to_number(cv.1))),
        ("has", v(1), |cv| unary(cv, has)),
        ("contains", v(1), |cv| unary(cv, contains)),
        ("indices", v(1), |cv| unary(cv, indices)),
        ("bsearch", v(1), |cv| unary(cv, bsearch)),
        ("join", v(1), |cv| unary(cv, join)),
        ("delpaths", v(1), |cv| unary(cv, delete_paths)),
        ("builtins", v(0), |_| bome(Ok(builtins()))),
        ("@base32", v(0), |cv| bome(Ok(to_base32(&cv.1)))),
        ("@base32d", v(0), |cv| bome(from_base32(&cv.1))),
        ("_pieces", v(2), |mut cv| {
            let (flags, pattern) = (cv.0.pop_var(), cv.0.pop_var());
            bome(super::regex::pieces(&cv.1, pattern, flags))
        }),
        ("range", v(3), |mut cv| {
            let (by, to, from) = (cv.0.pop_var(), cv.0.pop_var(), cv.0.pop_var());
            match (from.as_number(), to.as_number(), by.as_number()) {
                (Some(from), Some(to), Some(by)) => Box::new(range(from, to, by).map(Ok)),
                _ => bome(Err(Error::str("Range bounds must be numeric"))),
            }
        }),
    ];
    all.into()
}

/// `_bounded` is `.`, but stops a path that has grown too long, as one that descends into null for ever does.
pub(super) fn bounded() -> Fun<Jq> {
    let native = Native::<Jq>::new(|cv| bome(Ok(cv.1))).with_update(|cv, change| change(cv.1)).with_paths(|cv| {
        meter::follow(cv.1.1.iter().count());
        box_once(Ok(cv.1))
    });
    ("_bounded", v(0), native)
}

pub(super) fn refuse<T>(value: &Value, problem: &str) -> ValR<T, Value> {
    Err(Error::str(format_args!("{} {problem}", value.describe())))
}

fn range(from: Number, to: Number, by: Number) -> impl Iterator<Item = Value> {
    let direction = by.cmp(&Number::from_int(0));
    std::iter::successors(Some(from), move |at| Some(at.combine(&by, i128::checked_add, |a, b| a + b)))
        .take_while(move |at| direction.is_ne() && to.cmp(at) == direction)
        .inspect(|_| meter::charge(1))
        .map(Value::Number)
}

pub(super) fn to_json(value: &Value) -> Value {
    meter::text(value.size(), || value.to_json())
}

fn to_base32(value: &Value) -> Value {
    meter::text(value.size(), || data_encoding::BASE32.encode(value.to_text().as_bytes()))
}

fn from_base32(text: &Value) -> ValR<Value> {
    meter::touch(text.size());
    let decoded = data_encoding::BASE32_NOPAD.decode(text.to_text().trim_end_matches('=').as_bytes());
    decoded.map_or_else(|_| refuse(text, "is not valid base32"), |bytes| Ok(admit(&*String::from_utf8_lossy(&bytes))))
}

fn builtins() -> Value {
    let public = super::prelude::signatures().into_iter().filter(|(name, _)| !name.starts_with(['_', '@', '!']));
    public.map(|(name, arity)| Value::from(format!("{name}/{arity}"))).collect()
}

fn length(value: Value) -> ValR<Value> {
    match &value {
        Value::Null => Ok(0i64.into()),
        Value::Bool(_) => refuse(&value, "has no length"),
        Value::Number(number) if number.as_f64().is_sign_negative() => -value,
        Value::Number(_) => Ok(value),
        Value::String(text) => {
            meter::touch(text.len());
            Ok(text.chars().count().into())
        }
        Value::Array(array) => Ok(array.len().into()),
        Value::Object(object) => Ok(object.len().into()),
    }
}

fn add(items: Value) -> ValR<Value> {
    // Adding strings one by one would copy the sum each time.
    if items.as_array().is_some_and(|items| !items.is_empty() && items.iter().all(|item| item.as_str().is_some())) {
        return join(items, "".into());
    }
    items.values().try_fold(Value::Null, |sum, item| sum + item?)
}

fn from_json(text: &Value) -> ValR<Value> {
    let Some(json) = text.as_str() else { return refuse(text, "is not a string, so it cannot be parsed") };
    meter::charge(json.len() / 8);
    Value::from_json(json.as_bytes()).map(admit).or_else(|error| refuse(text, &format!("is not valid JSON: {error}")))
}

fn to_number(value: Value) -> ValR<Value> {
    meter::touch(value.size());
    let parsed = value.as_str().and_then(|text| Number::parse(text.trim()));
    value.as_number().or(parsed).map_or_else(|| refuse(&value, "cannot be parsed as a number"), |it| Ok(admit(it)))
}

fn has(value: Value, key: Value) -> ValR<Value> {
    meter::touch(key.size());
    match (&value, &key) {
        (Value::Null, _) => Ok(false.into()),
        (Value::Object(object), Value::String(key)) => Ok(object.contains_key(key).into()),
        (Value::Array(array), Value::Number(at)) => Ok((0.0..array.len() as f64).contains(&at.as_f64()).into()),
        _ => Err(Error::str(format_args!("Cannot check whether {} has a {} key", value.type_name(), key.type_name()))),
    }
}

fn contains(whole: Value, part: Value) -> ValR<Value> {
    fn holds(whole: &Value, part: &Value) -> bool {
        meter::charge(1);
        match (whole, part) {
            (Value::String(whole), Value::String(part)) => {
                meter::touch(whole.len());
                whole.contains(&**part)
            }
            (Value::Array(whole), Value::Array(part)) => part.iter().all(|it| whole.iter().any(|item| holds(item, it))),
            (Value::Object(whole), Value::Object(part)) => {
                let mut entries = part.iter().inspect(|(key, _)| meter::touch(key.len()));
                entries.all(|(key, it)| whole.get(key).is_some_and(|value| holds(value, it)))
            }
            _ => whole == part,
        }
    }
    if whole.type_name() != part.type_name() {
        return refuse(&whole, &format!("and {} cannot have their containment checked", part.describe()));
    }
    Ok(holds(&whole, &part).into())
}

pub(super) fn indices(whole: Value, part: Value) -> ValR<Value> {
    fn find<T: PartialEq>(whole: &[T], part: &[T]) -> Value {
        meter::charge(whole.len().saturating_mul(1 + part.len() / 64) / 8);
        let windows = whole.windows(part.len().max(1)).enumerate();
        windows.filter(|(_, window)| *window == part).map(|(at, _)| Value::from(at)).collect()
    }
    match (&whole, &part) {
        (Value::Null, _) => Ok(Value::Null),
        (Value::String(whole), Value::String(part)) => {
            meter::touch(size_of::<char>() * (whole.len() + part.len()));
            Ok(find(&Vec::from_iter(whole.chars()), &Vec::from_iter(part.chars())))
        }
        (Value::Array(whole), Value::Array(part)) => Ok(find(whole, part)),
        (Value::Array(whole), _) => Ok(find(whole, &[part])),
        _ => refuse(&whole, &format!("cannot be searched for {}", part.describe())),
    }
}

fn bsearch(sorted: Value, target: Value) -> ValR<Value> {
    let Some(items) = sorted.as_array() else { return refuse(&sorted, "cannot be searched") };
    Ok(items.binary_search(&target).map_or_else(|gap| -1 - gap as isize, |at| at as isize).into())
}

fn join(items: Value, separator: Value) -> ValR<Value> {
    let Some(separator) = separator.as_str() else { return refuse(&separator, "cannot be a separator") };
    let mut joined = String::new();
    for (at, item) in items.values().enumerate() {
        let item = item?;
        meter::touch(separator.len() + item.size());
        if at > 0 {
            joined += separator;
        }
        match item {
            Value::Null => {}
            Value::String(text) => joined += &text,
            nested @ (Value::Array(_) | Value::Object(_)) => return refuse(&nested, "cannot be joined"),
            scalar => joined += &scalar.to_json(),
        }
        meter::fit(joined.len());
    }
    Ok(admit(joined))
}

/// Every path is read against the value as it was, so that one deletion does not shift the next.
fn delete_paths(value: Value, paths: Value) -> ValR<Value> {
    let listed = paths.as_array().and_then(|paths| paths.iter().map(Value::as_array).collect::<Option<Vec<_>>>());
    let Some(listed) = listed else { return refuse(&paths, "is not an array of paths") };
    meter::touch(paths.size());
    Ok(admit(delete(value, &listed)?.unwrap_or_default()))
}

fn delete(value: Value, paths: &[&[Value]]) -> ValR<Option<Value>, Value> {
    meter::charge(paths.len());
    let Some(steps) = paths.iter().map(|path| path.split_first()).collect::<Option<Vec<_>>>() else { return Ok(None) };
    Ok(Some(match value {
        _ if paths.is_empty() => value,
        Value::Null => value,
        Value::Object(object) => delete_keys(object, steps)?.into(),
        Value::Array(array) => delete_items(&array, steps)?,
        _ => return refuse(&value, "has nothing to delete"),
    }))
}

fn delete_keys(object: Arc<Object>, steps: Vec<(&Value, &[Value])>) -> ValR<Object, Value> {
    let mut below = BTreeMap::<&str, Vec<&[Value]>>::new();
    for (key, rest) in steps {
        let Some(name) = key.as_str() else { return refuse(key, "cannot be deleted from an object") };
        below.entry(name).or_default().push(rest);
    }
    let entries = owned(object, |object| object.len()).into_iter().filter_map(|(key, value)| {
        let kept = delete(value, below.get(&*key).map_or(&[], Vec::as_slice));
        kept.map(|kept| kept.map(|value| (key, value))).transpose()
    });
    entries.collect()
}

fn delete_items(array: &Array, steps: Vec<(&Value, &[Value])>) -> ValR<Value> {
    let (mut below, mut sliced) = (BTreeMap::<usize, Vec<&[Value]>>::new(), BTreeSet::new());
    for (mut key, mut rest) in steps {
        let mut window = 0..array.len();
        // An index after a slice counts within that slice.
        while let Value::Object(slice) = key {
            let inner = slice_of(bounds_in(slice), window.len())?;
            window = window.start + inner.start..window.start + inner.end;
            let Some(next) = rest.split_first() else { break };
            (key, rest) = next;
        }
        match key {
            Value::Object(_) => sliced.extend(window.inspect(|_| meter::charge(1))),
            Value::Number(at) => {
                if let Some(at) = position(at, window.len()).filter(|at| *at < window.len()) {
                    below.entry(window.start + at).or_default().push(rest);
                }
            }
            _ => return refuse(key, "cannot be deleted from an array"),
        }
    }
    let kept = array.iter().enumerate().filter(|(at, _)| !sliced.contains(at));
    kept.filter_map(|(at, item)| delete(item.clone(), below.get(&at).map_or(&[], Vec::as_slice)).transpose()).collect()
}
