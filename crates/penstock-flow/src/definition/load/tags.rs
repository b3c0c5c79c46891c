//! Loads `fairnessKey` and `labels`.

use super::{Loader, Node};
use crate::definition::model::{Name, Template};
use crate::definition::tags::{MAX_LABELS, check_label};

impl<'a> Loader<'a> {
    pub(super) fn task_label(&mut self, node: &'a Node) -> Template {
        if node.is_map() || node.value.as_array().is_some() {
            self.wrong_type(node, "text, a number or an expression");
        }
        self.template(node)
    }

    /// A flow's own label, or its fairness key.
    pub(super) fn tag(&mut self, node: &'a Node) -> Template {
        let template = self.task_label(node);
        if let Template::Expr(expr) = &template
            && let Some(name) = expr.program.variables().iter().find(|name| !["input", "vars"].contains(&&***name))
        {
            self.error(node.span(), format!("{} cannot read `${name}`", node.label()))
                .help("it is worked out before the instance exists, from the raw input and `$vars`".to_owned());
        }
        template
    }

    /// The limit on their number is for the flow's own and all its tasks' together.
    pub(super) fn labels(
        &mut self,
        node: &'a Node,
        value: fn(&mut Self, &'a Node) -> Template,
    ) -> Vec<(Name, Template)> {
        let entries = self.entries(node);
        self.label_names.extend(entries.iter().map(|entry| entry.key.clone()));
        if self.label_names.len() > MAX_LABELS {
            self.error(node.name_span(), format!("there are more labels than the limit of {MAX_LABELS}"));
        }
        let label = |entry: &'a Node| {
            _ = check_label(&entry.key).map_err(|problem| self.error(entry.name_span(), problem));
            (entry.key.clone(), value(self, entry))
        };
        entries.iter().map(label).collect()
    }
}
