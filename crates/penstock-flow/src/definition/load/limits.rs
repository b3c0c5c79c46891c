//! Loads `limit`, and refuses limits that are nested so that they could deadlock.

use super::expressions::is_expression;
use super::{Loader, Node};
use crate::definition::model::{Flow, Limit, Name, Template};
use crate::definition::nesting::{deadlock, latest};

/// Gives it in lower case, as settings have it.
pub fn check_limit_name(name: &str) -> Result<String, String> {
    check_name(name, "a limit")
}

pub(super) fn check_name(name: &str, what: &str) -> Result<String, String> {
    let is_fit =
        (1..=63).contains(&name.len()) && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    let problem = || format!("`{name}` cannot name {what}; use up to 63 ASCII letters, digits, `-` and `_`");
    is_fit.then(|| name.to_ascii_lowercase()).ok_or_else(problem)
}

impl<'a> Loader<'a> {
    /// A name, or a map of `name` and `key`. `load_key` knows which variables the key may read.
    pub(super) fn limit(&mut self, node: &'a Node, load_key: fn(&mut Self, &'a Node) -> Template) -> Option<Limit> {
        if !node.is_map() {
            return Some(Limit { name: self.limit_name(node)?, key: None });
        }
        let fields = self.fields(node, &["name", "key"]);
        let key = fields.entry("key").map(|node| self.key(node, load_key));
        Some(Limit { name: self.need(&fields, "name").and_then(|node| self.limit_name(node))?, key })
    }

    fn limit_name(&mut self, node: &'a Node) -> Option<Name> {
        if is_expression(node) {
            self.unsupported(node.span(), "an expression in the name of a `limit`")
                .help("to give each tenant its own, write `limit: { name: vendor, key: '${ .tenant }' }`".to_owned());
            return None;
        }
        let name = check_limit_name(self.text(node)?.trim()).map_err(|problem| _ = self.error(node.span(), problem));
        let name = Name::from(name.ok()?);
        self.limits.entry(name.clone()).or_insert(node.span());
        self.first_stored.get_or_insert(self.task.clone().unwrap_or_else(|| "metadata.penstock.limit".into()));
        Some(name)
    }

    pub(super) fn check_nesting(&mut self, flow: &Flow) {
        let mut nestings = flow.nestings();
        nestings.insert(latest(&format!("{}/{}", flow.namespace, flow.name), &flow.version));
        if let Some(found) = deadlock(&nestings) {
            let span = self.limits.get(&*found.limit).cloned().unwrap_or_default();
            self.error(span, found.to_string()).help("nest limits in one order, and none within itself".to_owned());
        }
    }
}
