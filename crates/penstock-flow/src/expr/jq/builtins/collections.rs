//! The built-ins on arrays and objects.

use std::cmp::Ordering;

use super::{Builtin, Kind, text};
use crate::expr::jq::access::{self, parts};
use crate::expr::jq::arithmetic;
use crate::expr::jq::errors::{Outcome, fail, refuse, refuse_both};
use crate::expr::jq::meter::{self, account_for};
use crate::expr::value::{Object, Value};

/// Those that end in `_by` take an array with a key for each item.
pub(super) static ALL: &[Builtin] = &[
    ("length", Kind::Zero(length)),
    ("keys", Kind::Zero(|it| sort(keys(it)?))),
    ("keys_unsorted", Kind::Zero(keys)),
    ("has", Kind::One(has)),
    ("add", Kind::Zero(add)),
    ("contains", Kind::One(contains)),
    ("indices", Kind::One(indices)),
    ("reverse", Kind::Zero(reverse)),
    ("to_entries", Kind::Zero(to_entries)),
    ("from_entries", Kind::Zero(from_entries)),
    ("bsearch", Kind::One(bsearch)),
    ("sort", Kind::Zero(sort)),
    ("unique", Kind::Zero(|it| sort(it).and_then(|sorted| unique_by(sorted.clone(), sorted)))),
    ("min", Kind::Zero(|it| extreme_by(it.clone(), it, Ordering::is_lt))),
    ("max", Kind::Zero(|it| extreme_by(it.clone(), it, Ordering::is_ge))),
    ("_sort_by", Kind::One(|it, keys| Ok(items_of(&sorted_by(&it, &keys)?)))),
    ("_group_by", Kind::One(|it, keys| Ok(groups(&sorted_by(&it, &keys)?).map(items_of).collect()))),
    ("_unique_by", Kind::One(unique_by)),
    ("_min_by", Kind::One(|it, keys| extreme_by(it, keys, Ordering::is_lt))),
    ("_max_by", Kind::One(|it, keys| extreme_by(it, keys, Ordering::is_ge))),
];

fn length(value: Value) -> Outcome {
    match &value {
        Value::Null => Ok(0i64.into()),
        Value::Bool(_) => refuse(&value, "has no length"),
        Value::Number(number) if number.as_f64().is_sign_negative() => arithmetic::negate(value),
        Value::Number(_) => Ok(value),
        Value::String(text) => {
            meter::charge_bytes(text.len());
            Ok(text.chars().count().into())
        }
        Value::Array(array) => Ok(array.len().into()),
        Value::Object(object) => Ok(object.len().into()),
    }
}

fn keys(value: Value) -> Outcome {
    match &value {
        Value::Array(array) => Ok((0..array.len()).map(Value::from).collect()),
        Value::Object(object) => Ok(object.keys().cloned().map(Value::from).collect()),
        _ => refuse(&value, "has no keys"),
    }
}

fn has(value: Value, key: Value) -> Outcome {
    meter::charge_bytes(key.size());
    match (&value, &key) {
        (Value::Null, _) => Ok(false.into()),
        (Value::Object(object), Value::String(key)) => Ok(object.contains_key(key).into()),
        (Value::Array(array), Value::Number(at)) => Ok((0.0..array.len() as f64).contains(&at.as_f64().trunc()).into()),
        _ => fail(format_args!("Cannot check whether {} has a {} key", value.type_name(), key.type_name())),
    }
}

fn add(items: Value) -> Outcome {
    // Adding strings one by one would copy the sum each time.
    if items.as_array().is_some_and(|items| !items.is_empty() && items.iter().all(|item| item.as_str().is_some())) {
        return text::join(items, Value::Null);
    }
    parts(&items)?.cloned().try_fold(Value::Null, arithmetic::add)
}

fn contains(whole: Value, part: Value) -> Outcome {
    fn includes(whole: &Value, part: &Value) -> bool {
        meter::charge(1);
        match (whole, part) {
            (Value::String(whole), Value::String(part)) => {
                meter::charge_bytes(whole.len());
                whole.contains(&**part)
            }
            (Value::Array(whole), Value::Array(part)) => {
                part.iter().all(|it| whole.iter().any(|item| includes(item, it)))
            }
            (Value::Object(whole), Value::Object(part)) => {
                let mut entries = part.iter().inspect(|(key, _)| meter::charge_bytes(key.len()));
                entries.all(|(key, it)| whole.get(key).is_some_and(|value| includes(value, it)))
            }
            _ => arithmetic::is_equal(whole, part),
        }
    }
    // To jq, true and false are of different kinds.
    if whole.type_name() != part.type_name() || whole.is_truthy() != part.is_truthy() {
        return refuse_both(&whole, &part, "cannot have their containment checked");
    }
    Ok(includes(&whole, &part).into())
}

fn indices(whole: Value, part: Value) -> Outcome {
    match (&whole, &part) {
        (Value::String(whole), Value::String(part)) => Ok(text_indices(whole, part)),
        (Value::Array(items), _) if part.as_array().is_none() => Ok(access::occurrences(items, &[part])),
        _ => access::index(&whole, &part),
    }
}

/// The offsets, in characters, at which `part` begins. Its occurrences may overlap.
fn text_indices(whole: &str, part: &str) -> Value {
    let starts = if part.is_empty() { 0 } else { (whole.len() + 1).saturating_sub(part.len()) };
    meter::charge(starts.saturating_mul(1 + part.len() / 32) / 8);
    let candidates = whole.char_indices().map(|(byte, _)| byte).take_while(|byte| *byte < starts).enumerate();
    candidates.filter(|(_, byte)| whole[*byte..].starts_with(part)).map(|(at, _)| Value::from(at)).collect()
}

fn reverse(value: Value) -> Outcome {
    if let Some(items) = value.as_array() {
        return Ok(items.iter().rev().cloned().collect());
    }
    // jq has an error for every string but the empty one, for which it gives `[]`.
    if let Some(text) = value.as_str().filter(|text| !text.is_empty()) {
        meter::charge(text.len() / 16);
        return Ok(meter::text(text.len(), || text.chars().rev().collect()));
    }
    // jq reads the last item of anything that has a length, and fails there.
    let last = arithmetic::subtract(length(value.clone())?, 1i64.into())?;
    if last == (-1i64).into() { Ok(Value::array([])) } else { access::index(&value, &last) }
}

fn to_entries(value: Value) -> Outcome {
    let (keys, [key_name, value_name]) = (keys(value.clone())?, ["key", "value"].map(std::sync::Arc::<str>::from));
    let entry = |(key, value): (&Value, &Value)| {
        account_for(Value::object([(key_name.clone(), key.clone()), (value_name.clone(), value.clone())]))
    };
    Ok(parts(&keys)?.zip(parts(&value)?).map(entry).collect())
}

fn from_entries(entries: Value) -> Outcome {
    let (mut object, key_names) = (Object::default(), ["key", "Key", "name", "Name"].map(Value::from));
    for entry in parts(&entries)? {
        let mut key = Value::Null;
        for name in &key_names {
            if !key.is_truthy() {
                key = access::index(entry, name)?;
            }
        }
        let mut value = entry.get("value").or_else(|| entry.get("Value"));
        if key.as_str().is_none()
            && let Some(lenient) = lenient_key(entry)
        {
            (key, value) = (lenient, value.or_else(|| entry.get("v")));
        }
        object.insert(access::object_key(&key)?, value.cloned().unwrap_or_default());
    }
    Ok(account_for(object))
}

/// The key of an entry that jq refuses, as Penstock 0.1 read it: any scalar, under more names.
fn lenient_key(entry: &Value) -> Option<Value> {
    let mut keys = ["key", "k", "name", "Name", "Key", "K"].into_iter().filter_map(|name| entry.get(name));
    let key = keys.clone().find(|key| !matches!(key, Value::Null)).or_else(|| keys.next())?;
    (key.depth() == 0).then(|| text::to_string(key.clone()))
}

/// Among equal items it finds the one that jq finds, which the standard library does not promise.
fn bsearch(sorted: Value, target: Value) -> Outcome {
    let Some(items) = sorted.as_array() else { return refuse(&sorted, "cannot be searched from") };
    let mut left = 0..items.len();
    while !left.is_empty() {
        let middle = left.start + left.len() / 2;
        match target.cmp(&items[middle]) {
            Ordering::Equal => return Ok(middle.into()),
            Ordering::Less => left.end = middle,
            Ordering::Greater => left.start = middle + 1,
        }
    }
    Ok((-1 - left.start as isize).into())
}

fn sort(items: Value) -> Outcome {
    if items.as_array().is_none() {
        return refuse(&items, "cannot be sorted, as it is not an array");
    }
    Ok(items_of(&sorted_by(&items, &items)?))
}

/// A key and its item.
type Keyed<'v> = (&'v Value, &'v Value);

fn sorted_by<'v>(items: &'v Value, keys: &'v Value) -> Outcome<Vec<Keyed<'v>>> {
    let Some((items, keys)) = items.as_array().zip(keys.as_array()) else {
        return refuse_both(items, keys, "cannot be sorted, as they are not both arrays");
    };
    meter::charge(items.len());
    let mut keyed = Vec::from_iter(keys.iter().zip(items));
    keyed.sort_by_key(|(key, _)| *key);
    Ok(keyed)
}

fn items_of(keyed: &[Keyed<'_>]) -> Value {
    keyed.iter().map(|(_, item)| (*item).clone()).collect()
}

fn groups<'a, 'v>(sorted: &'a [Keyed<'v>]) -> impl Iterator<Item = &'a [Keyed<'v>]> {
    sorted.chunk_by(|a, b| arithmetic::is_equal(a.0, b.0))
}

fn unique_by(items: Value, keys: Value) -> Outcome {
    Ok(groups(&sorted_by(&items, &keys)?).map(|group| group[0].1.clone()).collect())
}

/// `replaces` is given the order of a key against the best so far.
fn extreme_by(items: Value, keys: Value, replaces: fn(Ordering) -> bool) -> Outcome {
    let Some((items, keys)) = items.as_array().zip(keys.as_array()) else {
        return refuse_both(&items, &keys, "cannot be iterated over");
    };
    meter::charge(items.len());
    let best = keys.iter().zip(items).reduce(|best, next| if replaces(next.0.cmp(best.0)) { next } else { best });
    Ok(best.map(|(_, item)| item.clone()).unwrap_or_default())
}
