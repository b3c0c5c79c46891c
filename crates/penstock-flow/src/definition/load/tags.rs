//! Loads `fairnessKey`, `fairnessWeight`, `labels`, and the keys of other settings.

use super::expressions::is_expression;
use super::{Loader, Node};
use crate::definition::model::{Name, Template};
use crate::definition::tags::{MAX_LABELS, check_label, key_text, weight_of};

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

    pub(super) fn fairness_weight(&mut self, node: &'a Node) -> Template {
        let template = self.tag(node);
        if let Template::Literal(weight) = &template {
            _ = weight_of(weight).map_err(|problem| self.error(node.span(), problem));
        }
        template
    }

    /// The `key` of a limit, of `singleton` or of `debounce`.
    pub(super) fn key(&mut self, node: &'a Node, load: fn(&mut Self, &'a Node) -> Template) -> Template {
        let template = load(self, node);
        match (&template, node.value.as_str().map(str::trim)) {
            // Every start would share this text as its key, which no one means.
            (Template::Literal(_), Some(text))
                if !is_expression(node) && (text.starts_with(['.', '$']) || text.contains("${")) =>
            {
                self.error(node.span(), format!("`{text}` is plain text, and would be the key of every instance"))
                    .help("write the whole of it as an expression, as in `${ .customer }`".to_owned());
            }
            (Template::Literal(key), _) if !is_expression(node) && node.children.is_empty() => {
                _ = key_text("`key`", key).map_err(|problem| self.error(node.span(), problem));
            }
            (Template::Expr(expr), _) if expr.program.variables().iter().any(|name| &**name == "secrets") => {
                self.error(node.span(), "a key is stored, so it cannot read `$secrets`");
            }
            _ => {}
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
