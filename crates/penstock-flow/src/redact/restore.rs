//! Puts the secrets back into data that an operator has read with its secrets hidden, and has then edited.

use super::{MASK, hide_in_value};
use crate::definition::model::{Flow, Name};
use crate::expr::value::Value;

/// The stored item that an edited one was made from.
fn source<'s>(edited: &[Value], at: usize, stored: &'s [Value], shown: &[Value]) -> Option<&'s Value> {
    if shown.get(at) == Some(&edited[at]) {
        // Items that look alike may hide different secrets, and nothing tells which of them was removed.
        let is_alone = || shown.iter().zip(stored).all(|(other, its)| *other != edited[at] || *its == stored[at]);
        return stored.get(at).filter(|_| edited.len() >= stored.len() || is_alone());
    }
    let mut alike = shown.iter().zip(stored).filter(|(shown, _)| **shown == edited[at]).map(|(_, stored)| stored);
    match alike.next() {
        Some(moved) => alike.all(|other| other == moved).then_some(moved),
        None => stored.get(at).filter(|_| edited.len() == stored.len() && !edited.contains(&shown[at])),
    }
}

fn has_mask(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_mask),
        Value::Object(fields) => fields.iter().any(|(name, field)| name.contains(MASK) || has_mask(field)),
        other => other.as_str().is_some_and(|text| text.contains(MASK)),
    }
}

/// `stored` is what was at the same place. The error is a masked text that was not shown there.
fn restore(edited: &Value, stored: Option<&Value>) -> Result<Value, Value> {
    match edited {
        _ if !has_mask(edited) => Ok(edited.clone()),
        Value::Array(items) => {
            let stored = stored.and_then(Value::as_array).unwrap_or_default();
            let shown = Vec::from_iter(stored.iter().map(hide_in_value));
            let item = |(at, item)| restore(item, has_mask(item).then(|| source(items, at, stored, &shown)).flatten());
            items.iter().enumerate().map(item).collect::<Result<Vec<_>, _>>().map(Value::array)
        }
        Value::Object(fields) => {
            let field = |(name, field): (&Name, &Value)| {
                let earlier = stored.and_then(|stored| stored.get(name));
                if name.contains(MASK) && earlier.is_none() {
                    return Err(Value::from(&**name));
                }
                Ok((name.clone(), restore(field, earlier)?))
            };
            fields.iter().map(field).collect::<Result<Vec<_>, _>>().map(Value::object)
        }
        _ => stored.filter(|stored| hide_in_value(stored) == *edited).cloned().ok_or_else(|| edited.clone()),
    }
}

/// `edited` is to replace `stored` in an instance of this flow. Each masked text in it gets the value that it hid at the
/// same place, so that no mask is stored in place of a secret.
pub(crate) fn restore_hidden(edited: &Value, stored: Option<&Value>, flow: &Flow) -> Result<Value, String> {
    if flow.secrets.is_empty() && stored.is_none_or(|stored| hide_in_value(stored) == *stored) {
        return Ok(edited.clone());
    }
    restore(edited, stored).map_err(|text| {
        format!("{} may hide a secret, and was not shown at that place; give its real value", text.preview())
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::redact::{Redactor, during};

    #[test]
    fn an_item_of_a_list_keeps_its_own_secret_or_is_refused() {
        let json = |text: &str| {
            Value::from_json(text.replace('A', "first-s3cret").replace('B', "other-s3cret").as_bytes()).unwrap()
        };
        let redactor = Arc::new(Redactor::of_values([&json(r#""A""#), &json(r#""B""#)]));
        let pairs = r#"[["a", "A"], ["b", "B"]]"#;
        for (stored, edited, expected) in [
            (pairs, r#"[["b", "***"], ["a", "***"]]"#, Some(r#"[["b", "B"], ["a", "A"]]"#)),
            (pairs, r#"[["x", "***"], ["b", "***"]]"#, Some(r#"[["x", "A"], ["b", "B"]]"#)),
            (pairs, r#"[["b", "***"], ["c", "***"]]"#, None),
            (r#"["A", "B"]"#, r#"["***"]"#, None),
        ] {
            let restored = during(Some(&redactor), || restore(&json(edited), Some(&json(stored))));
            assert_eq!(restored.ok(), expected.map(json), "{edited}");
        }
    }
}
