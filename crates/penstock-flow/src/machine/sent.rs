//! What an action was given, as the history keeps it: without credentials, and without what comes from secrets.

use super::scope::Scope;
use crate::action::Action;
use crate::action::arguments::arguments;
use crate::definition::model::{ActionCall, Name};
use crate::expr::value::Value;
use crate::redact::{MASK, hide_in_value, is_credential_name};

/// The largest of an action's arguments that is kept.
const MAX_ARGUMENT: usize = 8 << 10;

impl Scope<'_> {
    /// `action` is what `call` gives in this scope.
    pub fn sent(&self, call: &ActionCall, action: &Action, idempotency_key: &str) -> Value {
        let mut sent = abridged(arguments(action, idempotency_key));
        let has_credentials = sent.get("authorization").is_some_and(Value::is_truthy);
        if has_credentials || !self.turn.flow.secrets.is_empty() {
            // An expression can turn a secret into text that no search would find. It shows by changing with the secret.
            let masked = Scope { masks_secrets: true, ..*self }.action(call);
            sent = without_changes(&sent, masked.ok().map(|it| abridged(arguments(&it, idempotency_key))).as_ref());
        }
        hide_in_value(&without_credentials(&sent).unwrap_or(sent))
    }
}

fn abridged(arguments: Value) -> Value {
    let kept = |value: &Value| if value.size() > MAX_ARGUMENT { "(too large to keep)".into() } else { value.clone() };
    match arguments.as_object().filter(|_| arguments.size() > MAX_ARGUMENT) {
        Some(fields) if fields.len() <= 64 => Value::object(fields.iter().map(|(name, it)| (name.clone(), kept(it)))),
        _ => kept(&arguments),
    }
}

/// `masked` is what stands in the place of `value` when every secret is a mask.
fn without_changes(value: &Value, masked: Option<&Value>) -> Value {
    match (value, masked) {
        _ if masked == Some(value) => value.clone(),
        (Value::Object(fields), Some(Value::Object(others))) if fields.keys().eq(others.keys()) => {
            Value::object(fields.iter().map(|(name, value)| (name.clone(), without_changes(value, others.get(name)))))
        }
        (Value::Array(items), Some(Value::Array(others))) if items.len() == others.len() => {
            Value::array(items.iter().zip(others.iter()).map(|(item, other)| without_changes(item, Some(other))))
        }
        (_, Some(text)) if text.as_str().is_some_and(|text| text.contains(MASK)) => text.clone(),
        _ => MASK.into(),
    }
}

/// Masks the fields that are named as credentials are, and those of URLs. `None` if it has none.
fn without_credentials(value: &Value) -> Option<Value> {
    let of_field = |name: &str, value: &Value| match value {
        Value::Null | Value::Bool(_) => None,
        // A number under such a name is commonly a count, as in `max_tokens`.
        Value::Number(_) => (is_credential_name(name) && has_mark(name, &["passw"])).then(|| MASK.into()),
        _ if holds_credential(name) => Some(MASK.into()),
        Value::Object(fields) if name == "query" => {
            let field = |(name, value): (&Name, &Value)| {
                (name.clone(), if is_credential_parameter(name) { MASK.into() } else { value.clone() })
            };
            let hidden = Value::object(fields.iter().map(field));
            without_credentials(&hidden).or(Some(hidden))
        }
        other => without_credentials(other),
    };
    match value {
        Value::String(text) if text.contains("://") || text.contains('=') => {
            let mut hidden = if text.contains("://") { url_without_credentials(text) } else { text.to_string() };
            // A form may have a URL for a value, as in `redirect_uri=https://…`.
            if text.split("://").next().is_some_and(|start| start.contains('=')) {
                hidden = form_without_credentials(&hidden);
            }
            (*hidden != **text).then(|| hidden.into())
        }
        Value::Array(items) => {
            let changed = Vec::from_iter(items.iter().map(without_credentials));
            let merged = || changed.iter().zip(items.iter()).map(|(new, old)| new.as_ref().unwrap_or(old).clone());
            changed.iter().any(Option::is_some).then(|| Value::array(merged()))
        }
        Value::Object(fields) => {
            let mut changed =
                fields.iter().filter_map(|(name, it)| Some((name.clone(), of_field(name, it)?))).peekable();
            changed.peek()?;
            let mut copy = (**fields).clone();
            changed.for_each(|(name, value)| copy.insert(name, value));
            Some(copy.into())
        }
        _ => None,
    }
}

fn url_without_credentials(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#', ' ']).unwrap_or(rest.len()));
    let authority = authority.rsplit_once('@').map_or(authority.to_owned(), |(_, host)| format!("{MASK}@{host}"));
    let Some((path, query)) = rest.split_once('?') else { return format!("{scheme}://{authority}{rest}") };
    format!("{scheme}://{authority}{path}?{}", form_without_credentials(query))
}

fn form_without_credentials(form: &str) -> String {
    let pair = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if is_credential_parameter(name) && !name.contains(char::is_whitespace) => {
            format!("{name}={MASK}")
        }
        _ => pair.to_owned(),
    };
    Vec::from_iter(form.split('&').map(pair)).join("&")
}

/// Whatever the name's letter case, and however its words are joined.
fn has_mark(name: &str, marks: &[&str]) -> bool {
    let letters = String::from_iter(name.chars().filter(char::is_ascii_alphabetic).map(|it| it.to_ascii_lowercase()));
    marks.iter().any(|mark| letters.contains(mark))
}

fn holds_credential(name: &str) -> bool {
    let is_key = name.len() > 3 && name.get(name.len() - 3..).is_some_and(|end| end.eq_ignore_ascii_case("key"));
    is_credential_name(name) || is_key && has_mark(name, &["privatekey", "subscriptionkey", "accesskey", "signingkey"])
}

fn is_credential_parameter(name: &str) -> bool {
    holds_credential(name) || ["key", "sig", "signature"].iter().any(|it| it.eq_ignore_ascii_case(name))
}
