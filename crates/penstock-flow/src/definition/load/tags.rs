//! Loads `fairnessKey` and `labels`.

use super::{Loader, Node};
use crate::definition::model::{Name, Template};
use crate::definition::tags::{MAX_LABELS, check_label};

impl<'a> Loader<'a> {
    pub(super) fn tag(&mut self, node: &'a Node) -> Template {
        if node.is_map() || node.value.as_array().is_some() {
            self.wrong_type(node, "text, a number or an expression");
        }
        let template = self.template(node);
        if let Template::Expr(expr) = &template
            && let Some(name) = expr.program.variables().iter().find(|name| !["input", "vars"].contains(&&***name))
        {
            self.error(node.span(), format!("{} cannot read `${name}`", node.label()))
                .help("it is worked out before the instance exists, from the raw input and `$vars`".to_owned());
        }
        template
    }

    pub(super) fn labels(&mut self, node: &'a Node) -> Vec<(Name, Template)> {
        let entries = self.entries(node);
        if entries.len() > MAX_LABELS {
            self.error(node.name_span(), format!("there are more labels than the limit of {MAX_LABELS}"));
        }
        let label = |entry: &'a Node| {
            _ = check_label(&entry.key).map_err(|problem| self.error(entry.name_span(), problem));
            (entry.key.clone(), self.tag(entry))
        };
        entries.iter().map(label).collect()
    }
}
