//! Turns what a runner registers of a flow as code into a flow file, so that it is deployed and stored like any other.

use super::Loader;
use super::schedule::TRIGGERS;
use crate::definition::model::Name;
use crate::events::Pattern;
use crate::expr::value::Value;

/// The fields of a registration that are settings of the flow, each with its name there.
const SETTINGS: [(&str, &str); 5] = [
    ("on_fault", "onFault"),
    ("priority", "priority"),
    ("fairness_key", "fairnessKey"),
    ("fairness_weight", "fairnessWeight"),
    ("labels", "labels"),
];
/// The fields within `schedule`, `singleton` and `debounce` that a flow file spells otherwise.
const SPELLINGS: [(&str, &str); 3] = [("catch_up", "catchUp"), ("on_conflict", "onConflict"), ("at_most", "atMost")];

fn entries(name: &str, section: &Value) -> Result<Vec<(Name, Value)>, String> {
    let spelt = |key: &Name| SPELLINGS.iter().find(|it| it.0 == &**key).map_or(key.clone(), |it| it.1.into());
    let fields = section.as_object().ok_or_else(|| format!("`{name}` must be an object"))?;
    Ok(fields.iter().map(|(key, value)| (spelt(key), value.clone())).collect())
}

/// `docs/runner-protocol.md` has the fields of a registration.
pub fn code_source(pool: &str, registration: &Value) -> Result<String, String> {
    let field = |key| registration.get(key).filter(|value| **value != Value::Null).cloned();
    let [flow, version] = ["flow", "version"].map(|key| field(key).map(|it| it.to_text()).unwrap_or_default());
    let (namespace, name) = flow.split_once('/').ok_or_else(|| format!("`{flow}` is not like `namespace/name`"))?;
    let mut settings = vec![("code", true.into()), ("pool", pool.into())];
    settings.extend(SETTINGS.into_iter().filter_map(|(key, setting)| Some((setting, field(key)?))));
    for (name, section) in ["singleton", "debounce"].into_iter().filter_map(|name| Some((name, field(name)?))) {
        settings.push((name, Value::object(entries(name, &section)?)));
    }
    settings.extend(field("limit").map(|limit| ("limit", limit)));
    let mut sections = Vec::new();
    if let Some(schema) = field("input_schema") {
        sections.push(("input", Value::object([("schema", Value::object([("document", schema)]))])));
    }
    if let Some(schedule) = field("schedule") {
        let (trigger, options): (Vec<_>, Vec<_>) = entries("schedule", &schedule)?
            .into_iter()
            .partition(|(key, _)| TRIGGERS.contains(&&**key) || &**key == "read");
        sections.push(("schedule", Value::object(trigger)));
        settings.extend((!options.is_empty()).then(|| ("schedule", Value::object(options))));
    }
    let call = Value::object([("call", format!("{flow}@{version}").into()), ("with", "${ . }".into())]);
    sections.push(("do", Value::array([Value::object([(name, call)])])));
    let document = Value::object([
        ("dsl", "1.0.3".into()),
        ("namespace", namespace.into()),
        ("name", name.into()),
        ("version", version.into()),
        ("metadata", Value::object([("penstock", Value::object(settings))])),
    ]);
    let file = Value::object([("document", document)].into_iter().chain(sections));
    serde_json::to_string_pretty(&file).map_err(|problem| problem.to_string())
}

impl Loader<'_> {
    /// Its function may do anything that tasks can.
    pub(super) fn take_as_code(&mut self) {
        (self.is_code, self.emits, self.looks_back) = (true, true, true);
        (self.awaits_children, self.catches_cancel) = (true, true);
        self.patterns.extend(Pattern::by_type().map(|pattern| pattern.text));
    }
}
