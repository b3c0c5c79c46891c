//! Reading, changing and deleting the parts of a value, by jq's rules: a change creates missing parents.

use std::ops::Range;
use std::sync::Arc;

use super::errors::{Outcome, described, fail};
use super::held::Filling;
use super::meter::{self, account_for, owned};
use crate::expr::value::{Array, Number, Object, Value};

/// An array that is being filled, within the limits.
#[derive(Default)]
pub(super) struct Collector {
    items: Array,
    filling: Filling,
}

impl Collector {
    pub fn push(&mut self, item: Value) {
        self.filling.add(&item);
        self.items.push(item);
        meter::charge(1);
        meter::check_size(self.items.size());
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn finish(self) -> Value {
        drop(self.filling);
        account_for(self.items)
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        let mut collected = Collector::default();
        items.into_iter().for_each(|item| collected.push(item));
        collected.finish()
    }
}

pub(super) fn cannot_iterate<T>(value: &Value) -> Outcome<T> {
    fail(format_args!("Cannot iterate over {}", described(value)))
}

/// The items of an array, or the values of an object.
pub(super) fn parts(whole: &Value) -> Outcome<impl Iterator<Item = &Value>> {
    if whole.depth() == 0 {
        return cannot_iterate(whole);
    }
    let values = whole.as_object().into_iter().flat_map(|object| object.values());
    Ok(whole.as_array().unwrap_or_default().iter().chain(values).inspect(|_| meter::charge(1)))
}

pub(super) fn object_key(key: &Value) -> Outcome<Arc<str>> {
    let Value::String(name) = key else { return fail(format_args!("Cannot use {} as object key", described(key))) };
    Ok(name.shared())
}

pub(super) fn keys_of(path: &Value) -> Outcome<&[Value]> {
    let Some(keys) = path.as_array() else { return fail("Path must be specified as an array") };
    meter::charge(keys.len());
    Ok(keys)
}

/// Drops an index's fraction, and counts a negative one from the end. `None` is before the start, or NaN.
fn position(index: &Number, len: usize) -> Option<usize> {
    let index = index.as_f64().trunc();
    let index = if index < 0.0 { index + len as f64 } else { index };
    (index >= 0.0).then_some(index as usize)
}

/// `slice` is as it appears in a path: `{"start": 1, "end": 3}`.
fn range_of(slice: &Object, len: usize) -> Outcome<Range<usize>> {
    let bound = |name: &str, default: usize, round: fn(f64) -> f64| match slice.get(name) {
        Some(Value::Null) => Ok(default),
        Some(Value::Number(at)) => Ok(match at.as_f64() {
            at if at.is_nan() => default,
            at => (round(if at < 0.0 { at + len as f64 } else { at }) as usize).min(len),
        }),
        _ => fail("Array/string slice indices must be integers"),
    };
    let start = bound("start", 0, f64::floor)?;
    Ok(start..bound("end", len, f64::ceil)?.max(start))
}

pub(super) fn index(whole: &Value, key: &Value) -> Outcome {
    match (whole, key) {
        (Value::Object(object), Value::String(key)) => {
            Ok(object.get(key).cloned().unwrap_or_else(|| super::watch::miss(whole, key)))
        }
        (Value::Array(array), Value::Number(at)) => {
            Ok(position(at, array.len()).and_then(|at| array.item(at)).cloned().unwrap_or_default())
        }
        (Value::Null, Value::String(_) | Value::Number(_) | Value::Object(_)) => Ok(Value::Null),
        (Value::Array(array), Value::Object(slice)) => {
            Ok(account_for(array.clone().slice(range_of(slice, array.len())?)))
        }
        (Value::String(text), Value::Object(slice)) => {
            meter::charge_bytes(text.len());
            let range = range_of(slice, text.chars().count())?;
            Ok(account_for(String::from_iter(text.chars().skip(range.start).take(range.len()))))
        }
        (Value::Array(whole), Value::Array(part)) => Ok(occurrences(whole, part)),
        _ => fail(format_args!("Cannot index {} with {}", whole.type_name(), described(key))),
    }
}

/// The positions at which `part` begins.
pub(super) fn occurrences(whole: &[Value], part: &[Value]) -> Value {
    meter::charge(whole.len().saturating_mul(1 + part.len() / 64) / 8);
    let windows = whole.windows(part.len().max(1)).enumerate();
    windows.filter(|(_, window)| *window == part).map(|(at, _)| Value::from(at)).collect()
}

pub(super) fn value_at(root: &Value, path: &[Value]) -> Outcome {
    path.iter().try_fold(root.clone(), |whole, key| index(&whole, key))
}

pub(super) fn change_at(root: Value, path: &[Value], change: &mut dyn FnMut(Value) -> Outcome) -> Outcome {
    let [key, rest @ ..] = path else { return change(root) };
    meter::check_path_length(path.len());
    meter::step();
    change_part(root, key, &mut |part| change_at(part, rest, change))
}

fn change_part(whole: Value, key: &Value, change: &mut dyn FnMut(Value) -> Outcome) -> Outcome {
    match (whole, key) {
        (Value::Null, Value::String(_)) => change_part(Value::empty_object(), key, change),
        (Value::Null, Value::Number(_)) => change_part(Value::array([]), key, change),
        (Value::Object(object), Value::String(key)) => {
            let mut object = object.reopened();
            object.update(&key.shared(), change).map(|()| account_for(object))
        }
        (Value::Array(array), Value::Number(at)) => {
            let Some(at) = position(at, array.len()) else {
                change(Value::Null)?;
                let is_nan = at.as_f64().is_nan();
                return fail(if is_nan {
                    "Cannot set array element at NaN index"
                } else {
                    "Out of bounds negative array index"
                });
            };
            meter::check_size(at.saturating_mul(Value::Null.size()));
            meter::charge(at.saturating_sub(array.len()));
            let mut array = array.reopened();
            array.update(at, change).map(|()| account_for(array))
        }
        (whole, _) => match (change(index(&whole, key)?)?, &whole, key) {
            (_, Value::String(_), _) => fail("Cannot update string slices"),
            (new, _, Value::Object(slice)) => {
                let items = whole.as_array().unwrap_or_default();
                let Range { start, end } = range_of(slice, items.len())?;
                let Some(new) = new.as_array() else {
                    return fail("A slice of an array can only be assigned another array");
                };
                Ok(items[..start].iter().chain(new).chain(&items[end..]).cloned().collect())
            }
            _ => fail(format_args!("Cannot update field at {} index of {}", key.type_name(), whole.type_name())),
        },
    }
}

/// Replaces each item or value, and drops those for which `change` gives nothing.
pub(super) fn change_parts(whole: Value, change: impl Fn(Value) -> Outcome<Option<Value>>) -> Outcome {
    match whole {
        Value::Array(array) => {
            owned(array, |it| it.len()).into_iter().filter_map(|it| change(it).transpose()).collect()
        }
        Value::Object(object) => {
            let (mut changed, mut filling) = (Object::default(), Filling::default());
            for (key, old) in owned(object, |it| it.len()) {
                if let Some(new) = change(old)? {
                    filling.add(&new);
                    changed.insert(key, new);
                    meter::check_size(changed.size());
                }
            }
            drop(filling);
            Ok(account_for(changed))
        }
        _ => cannot_iterate(&whole),
    }
}

/// The items of one array are deleted together, so that one deletion does not shift the next.
pub(super) fn delete_paths(root: Value, paths: Value) -> Outcome {
    let Some(paths) = paths.as_array() else { return fail("Paths must be specified as an array") };
    meter::charge(paths.len());
    let mut sorted = Vec::from_iter(paths);
    sorted.sort();
    let keys = sorted.into_iter().map(|path| match path.as_array() {
        Some(keys) => Ok(keys),
        None => fail(format_args!("Path must be specified as array, not {}", path.type_name())),
    });
    match &keys.collect::<Outcome<Vec<_>>>()?[..] {
        [[], ..] => Ok(Value::Null),
        paths => delete_below(root, paths, 0),
    }
}

/// The paths are sorted, agree in their first `depth` keys, and are longer than that.
fn delete_below(mut whole: Value, paths: &[&[Value]], depth: usize) -> Outcome {
    meter::check_path_length(depth);
    meter::step();
    meter::charge(paths.len());
    let mut keys = Vec::new();
    for group in paths.chunk_by(|a, b| a[depth] == b[depth]) {
        let key = &group[0][depth];
        if group[0].len() == depth + 1 {
            keys.push(key);
        } else if !matches!(index(&whole, key)?, Value::Null) {
            whole = change_part(whole, key, &mut |part| delete_below(part, group, depth + 1))?;
        }
    }
    match whole {
        _ if keys.is_empty() => Ok(whole),
        Value::Null => Ok(whole),
        Value::Array(array) => delete_items(array, &keys),
        Value::Object(object) => {
            if let Some(key) = keys.iter().find(|key| key.as_str().is_none()) {
                return fail(format_args!("Cannot delete {} field of object", key.type_name()));
            }
            let mut object = object.reopened();
            object.remove_all(keys.iter().filter_map(|key| object_key(key).ok()));
            Ok(account_for(object))
        }
        _ => fail(format_args!("Cannot delete fields from {}", whole.type_name())),
    }
}

fn delete_items(items: Arc<Array>, keys: &[&Value]) -> Outcome {
    let mut ranges = Vec::new();
    for key in keys {
        ranges.push(match key {
            // jq finds nothing to delete at an index between -1 and 0.
            Value::Number(at) if at.as_f64() < 0.0 && at.as_f64() > -1.0 => continue,
            Value::Number(at) => position(at, items.len()).filter(|at| *at < items.len()).map_or(0..0, |at| at..at + 1),
            Value::Object(slice) => range_of(slice, items.len())?,
            _ => return fail(format_args!("Cannot delete {} element of array", key.type_name())),
        });
    }
    if let [range] = &ranges[..] {
        let mut items = items.reopened();
        items.remove(range.clone());
        return Ok(account_for(items));
    }
    let mut is_kept = vec![true; items.len()];
    for range in ranges {
        meter::charge_bytes(range.len());
        is_kept[range].fill(false);
    }
    meter::charge(items.len() / 8);
    Ok(items.iter().zip(is_kept).filter(|(_, is_kept)| *is_kept).map(|(item, _)| item.clone()).collect())
}
