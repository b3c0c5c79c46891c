//! A fetched document. It is read as plain values, so a flaw in one operation does not keep the others from being called.

use std::fmt::Display;

use penstock_flow::{Fault, Standard, Value};
use reqwest::Url;

const MAX_REFERENCES: usize = 32;

#[derive(Clone)]
pub(super) struct Document {
    /// Where it came from, after any redirects.
    pub url: Url,
    pub root: Value,
}

impl Document {
    pub fn is_swagger(&self) -> bool {
        self.root.get("swagger").is_some()
    }

    /// What a `$ref` names, or else the value itself.
    pub fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, Fault> {
        for _ in 0..MAX_REFERENCES {
            let Some(reference) = text(value, "$ref") else { return Ok(value) };
            let elsewhere = || unsupported(format_args!("refers to another (`{reference}`)"));
            let pointer = percent_encoding::percent_decode_str(reference.strip_prefix("#/").ok_or_else(elsewhere)?);
            let found = pointer.decode_utf8_lossy().split('/').try_fold(&self.root, |value, step| {
                let item = || value.as_array()?.get(step.parse::<usize>().ok()?);
                value.get(&step.replace("~1", "/").replace("~0", "~")).or_else(item)
            });
            value = found.ok_or_else(|| faulty(format_args!("has nothing at `{reference}`")))?;
        }
        Err(faulty("has a `$ref` that leads back to itself"))
    }
}

pub(super) fn faulty(problem: impl Display) -> Fault {
    Standard::Configuration.fault(format!("the OpenAPI document {problem}"))
}

pub(super) fn unsupported(demand: impl Display) -> Fault {
    faulty(format_args!("{demand}, which is not supported"))
}

pub(super) fn field<'a>(value: &'a Value, key: &str) -> &'a Value {
    value.get(key).unwrap_or(&Value::Null)
}

pub(super) fn text<'a>(value: &'a Value, key: &str) -> Option<&'a str> {
    field(value, key).as_str()
}

pub(super) fn items<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    field(value, key).as_array().unwrap_or_default()
}

pub(super) fn entries(map: &Value) -> impl Iterator<Item = (&str, &Value)> {
    map.as_object().into_iter().flat_map(|it| it.iter()).map(|(key, it)| (&**key, it))
}
