//! Gives the URL that an operation's path is added to.

use penstock_flow::action::encoded;
use penstock_flow::{Fault, Value};
use reqwest::Url;

use super::document::{entries, faulty, field, items, text};
use super::operation::Operation;

/// The variables of all the servers that an operation may be called on.
pub(super) fn variables<'a>(operation: &Operation<'a>) -> impl Iterator<Item = &'a str> {
    operation.inherited("servers").iter().flat_map(|server| entries(field(server, "variables"))).map(|it| it.0)
}

/// It has no query, and no slash at its end.
pub(super) fn base_url(operation: &Operation, given: &[(String, Value)]) -> Result<String, Fault> {
    let document = operation.document;
    let base = if document.is_swagger() { swagger_url(operation) } else { filled_url(operation, given)? };
    let mut url: Url = document.url.join(&base).map_err(|error| match given {
        [] => faulty(format_args!("names the server `{base}`: {error}")),
        _ => operation.unfit(format_args!("cannot be called on the server `{base}`: {error}")),
    })?;
    url.set_query(None);
    url.set_fragment(None);
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn swagger_url(operation: &Operation) -> String {
    let (root, source) = (&operation.document.root, &operation.document.url);
    let is_offered = |scheme: &&str| operation.inherited("schemes").iter().any(|it| it.as_str() == Some(*scheme));
    let scheme = ["https", "http"].into_iter().find(is_offered).unwrap_or(source.scheme());
    let host = text(root, "host").unwrap_or(source.authority());
    format!("{scheme}://{host}{}", text(root, "basePath").unwrap_or_default())
}

/// The URL of the first server that has every variable that is given.
fn filled_url(operation: &Operation, given: &[(String, Value)]) -> Result<String, Fault> {
    let has_all = |server: &&Value| given.iter().all(|(name, _)| field(server, "variables").get(name).is_some());
    let server = match operation.inherited("servers").iter().find(has_all) {
        Some(server) => server,
        None if given.is_empty() => &Value::Null,
        None => {
            let names = Vec::from_iter(given.iter().map(|it| format!("`{}`", it.0))).join(", ");
            return Err(operation.unfit(format_args!("has no one server with the variables {names}")));
        }
    };
    let template = text(server, "url").unwrap_or("/");
    let mut url = template.to_owned();
    for (name, variable) in entries(field(server, "variables")) {
        let placeholder = format!("{{{name}}}");
        let default = variable.get("default").map(Value::to_text).unwrap_or_default();
        let written = match given.iter().find(|it| it.0 == name) {
            None => default,
            Some((_, value)) => {
                let choices = Vec::from_iter(items(variable, "enum").iter().map(Value::to_text));
                let is_origin = template.starts_with(&placeholder) && !template.contains("://");
                let shape = if default.is_empty() && follows_host(template, &placeholder) { "/" } else { &default };
                let (written, help) = match choices.is_empty() {
                    true => (free_text(value, shape, is_origin), String::new()),
                    false => (
                        Some(value.to_text()).filter(|it| choices.contains(it)),
                        format!("; expected one of: {}", choices.join(", ")),
                    ),
                };
                let problem = || format!("cannot take {} for the server variable `{name}`{help}", value.preview());
                written.ok_or_else(|| operation.unfit(problem()))?
            }
        };
        url = url.replace(&placeholder, &written);
    }
    Ok(url)
}

/// Whether text in the variable's place would lengthen the host's name, as in `https://example.com{base}`.
fn follows_host(template: &str, placeholder: &str) -> bool {
    let Some((before, after)) = template.split_once(placeholder) else { return false };
    let host = before.split_once("//").map_or(before, |it| it.1);
    !host.is_empty() && !host.contains('/') && (after.is_empty() || after.starts_with(['/', ':', '{']))
}

/// A variable may stand for any stretch of a URL, and its default shows which. A value is kept within that stretch, so
/// that a tenant's name, say, cannot move a call and its credentials to another host or path.
fn free_text(value: &Value, default: &str, is_origin: bool) -> Option<String> {
    let text = matches!(value, Value::String(_) | Value::Number(_)).then(|| value.to_text())?;
    let keeps_slashes = is_origin || default.contains('/');
    let leading_slashes = |text: &str| text.bytes().take_while(|byte| *byte == b'/').count();
    let begins_alike = match text.is_empty() {
        true => default.is_empty() || default.starts_with('/'),
        false => !keeps_slashes || leading_slashes(&text) == leading_slashes(default),
    };
    if !begins_alike || text.split('/').any(|segment| matches!(segment, "." | "..")) {
        return None;
    }
    // A port and an IPv6 address need these.
    let written = encoded(&text).replace("%3A", ":").replace("%5B", "[").replace("%5D", "]");
    Some(if keeps_slashes { written.replace("%2F", "/") } else { written })
}
