//! What a flow asks of its starts: one instance at a time for a key, or one run for a burst of starts.

use std::time::Duration;

use super::model::{Flow, Template};
use super::schedule::Trigger;
use super::tags::{evaluate, key_text};
use crate::expr::value::Value;
use crate::time::Timestamp;

/// What a start does if an earlier instance with its key has not ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Queue,
    Skip,
    /// The earlier one.
    Cancel,
}

/// The key is an expression in a flow, and a text once it is worked out for a start. Without one, it is empty.
#[derive(Debug, Clone, PartialEq)]
pub struct Singleton<Key = String> {
    pub key: Key,
    pub on_conflict: OnConflict,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Debounce<Key = String> {
    pub key: Key,
    /// The run begins this long after the last start of a burst.
    pub quiet: Duration,
    /// And no later than this after the first.
    pub at_most: Option<Duration>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Admission {
    pub singleton: Option<Singleton>,
    pub debounce: Option<Debounce>,
}

impl Flow {
    pub fn is_debounced(&self) -> bool {
        self.debounce.is_some()
    }

    /// For a start with this raw input, or why it is refused. The key of the flow's `limit` is checked too.
    pub fn admission(&self, input: &Value, vars: &Value, now: Timestamp) -> Result<Admission, String> {
        let key = |setting: &str, template: &Option<Template>| {
            let Some(template) = template else { return Ok(String::new()) };
            let what = format!("the key of the flow's `{setting}`");
            let key = evaluate(&what, template, input, vars, now).and_then(|value| key_text(&what, &value));
            key.map_err(|problem| problem + self.hint_for(input))
        };
        let mut admission = Admission::default();
        if let Some(limit) = &self.limit {
            key("limit", &limit.key)?;
        }
        if let Some(Debounce { key: template, quiet, at_most }) = &self.debounce {
            admission.debounce = Some(Debounce { key: key("debounce", template)?, quiet: *quiet, at_most: *at_most });
        }
        if let Some(Singleton { key: template, on_conflict }) = &self.singleton {
            admission.singleton = Some(Singleton { key: key("singleton", template)?, on_conflict: *on_conflict });
        }
        Ok(admission)
    }

    fn hint_for(&self, input: &Value) -> &'static str {
        let starts_on_events = self.schedule.as_ref().is_some_and(|it| matches!(it.trigger, Trigger::On { .. }));
        match starts_on_events && input.as_array().is_some() {
            true => "; an event gives its flow an array as input, so read it as in `.[0].customer`",
            false => "",
        }
    }
}
