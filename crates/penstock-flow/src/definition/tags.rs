//! An instance's fairness key, its weight and its labels, which its flow works out from the raw input as it is started.

use crate::definition::model::{Flow, Template};
use crate::expr::value::Value;
use crate::time::Timestamp;

pub(crate) const MAX_LABELS: usize = 16;
const MAX_NAME: usize = 64;
/// In bytes. Tags are indexed.
const MAX_TAG: usize = 256;
const MAX_WEIGHT: u16 = 1000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tags {
    pub fairness_key: Option<String>,
    /// Without one, it is 1.
    pub fairness_weight: Option<u16>,
    pub labels: Vec<(String, String)>,
}

fn check_text(what: &str, text: &str) -> Result<(), String> {
    let is_fit = text.len() <= MAX_TAG && !text.contains('\0');
    if is_fit { Ok(()) } else { Err(format!("{what} must have at most {MAX_TAG} bytes, and no NUL")) }
}

pub fn check_fairness_key(key: &str) -> Result<(), String> {
    if key.is_empty() { Err("a fairness key cannot be empty".to_owned()) } else { check_text("a fairness key", key) }
}

pub fn check_label(name: &str) -> Result<(), String> {
    let is_fit =
        (1..=MAX_NAME).contains(&name.len()) && name.chars().all(|it| it.is_alphanumeric() || "-_./".contains(it));
    let problem =
        || format!("`{name}` cannot name a label; use up to {MAX_NAME} letters, digits, `-`, `_`, `.` and `/`");
    is_fit.then_some(()).ok_or_else(problem)
}

pub fn check_fairness_weight(weight: i128) -> Result<u16, String> {
    let fitting = u16::try_from(weight).ok().filter(|weight| (1..=MAX_WEIGHT).contains(weight));
    fitting.ok_or_else(|| format!("a fairness weight must be a whole number from 1 to {MAX_WEIGHT}"))
}

/// Null gives none.
pub(crate) fn weight_of(value: &Value) -> Result<Option<u16>, String> {
    if *value == Value::Null {
        return Ok(None);
    }
    let weight = check_fairness_weight(value.as_number().and_then(|number| number.as_int()).unwrap_or(0));
    weight.map(Some).map_err(|rule| format!("{rule}, and the flow's `fairnessWeight` gave {}", value.describe()))
}

/// On the raw input of a start.
pub(super) fn evaluate(
    what: &str,
    template: &Template,
    input: &Value,
    vars: &Value,
    now: Timestamp,
) -> Result<Value, String> {
    match template {
        Template::Expr(expr) => {
            let variable = |name: &str| if name == "vars" { vars.clone() } else { input.clone() };
            let variables = Vec::from_iter(expr.program.variables().iter().map(|name| variable(name)));
            let value = expr.program.evaluate_briefly(input, &variables, now);
            value.map_err(|cause| format!("{what} fails on this input: {cause}"))
        }
        Template::Literal(value) => Ok(value.clone()),
        Template::Array(_) | Template::Object(_) => Ok(Value::Null),
    }
}

/// A key that is missing is an error, or all that lack it would share one.
pub(crate) fn key_text(what: &str, value: &Value) -> Result<String, String> {
    let missing = || format!("{what} must give text or a number, and gave {}", value.to_json());
    tag_text(what, value)?.ok_or_else(missing)
}

/// Null, and empty text, give none.
pub(crate) fn tag_text(what: &str, value: &Value) -> Result<Option<String>, String> {
    if matches!(value, Value::Array(_) | Value::Object(_)) {
        return Err(format!("{what} must give text or a number, and gave {}", value.describe()));
    }
    // Equal numbers are one key, however a sender spells them.
    let text = if let Value::Number(number) = value { number.hashed().to_string() } else { value.to_text() };
    let text = Some(text).filter(|text| *value != Value::Null && !text.is_empty());
    text.map(|text| check_text(what, &text).map(|()| text)).transpose()
}

impl Flow {
    /// A key or a weight that is `given` takes the place of the flow's own.
    pub fn tags(&self, given: Tags, input: &Value, vars: &Value, now: Timestamp) -> Result<Tags, String> {
        let tag = |what: &str, template| tag_text(what, &evaluate(what, template, input, vars, now)?);
        let fairness_key = match &self.fairness_key {
            Some(template) if given.fairness_key.is_none() => tag("the flow's `fairnessKey`", template)?,
            _ => given.fairness_key,
        };
        let fairness_weight = match &self.fairness_weight {
            Some(template) if given.fairness_weight.is_none() => {
                weight_of(&evaluate("the flow's `fairnessWeight`", template, input, vars, now)?)?
            }
            _ => given.fairness_weight,
        };
        let mut labels = Vec::new();
        for (name, template) in &self.labels {
            let value = tag(&format!("the flow's label `{name}`"), template)?;
            labels.extend(value.map(|value| (name.to_string(), value)));
        }
        Ok(Tags { fairness_key, fairness_weight, labels })
    }
}
