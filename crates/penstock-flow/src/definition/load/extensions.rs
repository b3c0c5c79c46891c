//! Loads `use.extensions`.

use super::tasks::pointer_to;
use super::{Loader, Node};
use crate::definition::model::Extension;

/// What `extend` may say, and the keywords of the tasks that each word means.
pub(super) const FAMILIES: [(&str, &[&str]); 12] = [
    ("all", &["call", "do", "emit", "for", "fork", "listen", "raise", "run", "set", "switch", "try", "wait"]),
    ("call", &["call"]),
    ("composite", &["do", "fork"]),
    ("emit", &["emit"]),
    ("for", &["for"]),
    ("listen", &["listen"]),
    ("raise", &["raise"]),
    ("run", &["run"]),
    ("set", &["set"]),
    ("switch", &["switch"]),
    ("try", &["try"]),
    ("wait", &["wait"]),
];

impl<'a> Loader<'a> {
    pub(super) fn extensions(&mut self, node: &'a Node) -> Vec<Extension> {
        let named = self.named_items(node, "extension").into_iter().enumerate();
        named.filter_map(|(at, node)| self.extension(node, &pointer_to("/use/extensions", at, &node.key))).collect()
    }

    fn extension(&mut self, node: &'a Node, pointer: &str) -> Option<Extension> {
        let fields = self.fields(node, &["extend", "when", "before", "after"]);
        let [before, after] = ["before", "after"]
            .map(|key| fields.get(key).map(|list| self.tasks(list, &format!("{pointer}/{key}"))).unwrap_or_default());
        let when = fields.entry("when").and_then(|node| self.expression(node));
        let extend = self.need(&fields, "extend")?;
        Some(Extension { name: node.key.clone(), keywords: self.choice(extend, &FAMILIES)?, when, before, after })
    }
}
