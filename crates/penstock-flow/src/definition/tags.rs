//! An instance's fairness key and labels, which its flow works out from the raw input as it is started.

use crate::definition::model::{Flow, Template};
use crate::expr::value::Value;
use crate::time::Timestamp;

pub(crate) const MAX_LABELS: usize = 16;
const MAX_NAME: usize = 64;
/// In bytes. Tags are indexed.
const MAX_TAG: usize = 256;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tags {
    pub fairness_key: Option<String>,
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

fn tag(what: &str, template: &Template, input: &Value, vars: &Value, now: Timestamp) -> Result<Option<String>, String> {
    let value = match template {
        Template::Expr(expr) => {
            let variable = |name: &str| if name == "vars" { vars.clone() } else { input.clone() };
            let variables = Vec::from_iter(expr.program.variables().iter().map(|name| variable(name)));
            expr.program
                .evaluate_briefly(input, &variables, now)
                .map_err(|cause| format!("{what} fails on this input: {cause}"))?
        }
        Template::Literal(value) => value.clone(),
        Template::Array(_) | Template::Object(_) => Value::Null,
    };
    tag_text(what, &value)
}

/// Null, and empty text, give none.
pub(crate) fn tag_text(what: &str, value: &Value) -> Result<Option<String>, String> {
    if matches!(value, Value::Array(_) | Value::Object(_)) {
        return Err(format!("{what} must give text or a number, and gave {}", value.describe()));
    }
    let text = Some(value.to_text()).filter(|text| *value != Value::Null && !text.is_empty());
    text.map(|text| check_text(what, &text).map(|()| text)).transpose()
}

impl Flow {
    /// A key that is `given` takes the place of the flow's own.
    pub fn tags(&self, given: Option<String>, input: &Value, vars: &Value, now: Timestamp) -> Result<Tags, String> {
        let fairness_key = match &self.fairness_key {
            Some(template) if given.is_none() => tag("the flow's `fairnessKey`", template, input, vars, now)?,
            _ => given,
        };
        let mut labels = Vec::new();
        for (name, template) in &self.labels {
            let value = tag(&format!("the flow's label `{name}`"), template, input, vars, now)?;
            labels.extend(value.map(|value| (name.to_string(), value)));
        }
        Ok(Tags { fairness_key, labels })
    }
}
