//! Loads `singleton` and `debounce`.

use std::time::Duration;

use super::fields::Fields;
use super::{Loader, Node};
use crate::definition::admission::{Debounce, OnConflict, Singleton};
use crate::definition::model::Template;
use crate::lint::advice::Code;

impl<'a> Loader<'a> {
    pub(super) fn singleton(&mut self, node: &'a Node) -> Singleton<Option<Template>> {
        let fields = self.fields(node, &["key", "onConflict"]);
        let choices = [("queue", OnConflict::Queue), ("skip", OnConflict::Skip), ("cancel", OnConflict::Cancel)];
        let on_conflict = fields.get("onConflict").and_then(|node| self.choice(node, &choices));
        Singleton { key: self.admission_key(node, &fields), on_conflict: on_conflict.unwrap_or(OnConflict::Queue) }
    }

    pub(super) fn debounce(&mut self, node: &'a Node) -> Debounce<Option<Template>> {
        let fields = self.fields(node, &["key", "for", "atMost"]);
        let quiet = self.need(&fields, "for").and_then(|node| self.debounce_time(node)).unwrap_or(Duration::ZERO);
        let at_most = fields.get("atMost").and_then(|node| self.debounce_time(node));
        if let Some(node) = fields.get("atMost").filter(|_| at_most.is_some_and(|most| most < quiet)) {
            self.error(node.span(), "`atMost` is shorter than `for`, so no run would wait for its quiet time");
        }
        Debounce { key: self.admission_key(node, &fields), quiet, at_most }
    }

    fn debounce_time(&mut self, node: &'a Node) -> Option<Duration> {
        let span = self.own_duration(node);
        self.period(node, span, "debounce")
    }

    fn admission_key(&mut self, setting: &Node, fields: &Fields<'a>) -> Option<Template> {
        self.first_stored.get_or_insert(format!("metadata.penstock.{}", setting.key).into());
        let node = fields.entry("key")?;
        let is_name = |text: &&str| text.chars().all(|it| it.is_alphanumeric() || it == '_') && !text.is_empty();
        if let Some(name) = node.value.as_str().filter(is_name) {
            self.advise(
                Code::PlainText,
                node.span(),
                format!("`{name}` is plain text, so every start has the same key"),
            )
            .help(format!("to read a field, write `${{ .{name} }}`; for one key, leave `key` out"));
        }
        Some(self.key(node, Self::tag))
    }
}
