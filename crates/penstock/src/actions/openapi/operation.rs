//! One operation of a document, with what it inherits from its path and from the document.

use std::fmt::Display;

use penstock_flow::suggest::did_you_mean;
use penstock_flow::{Fault, Standard, Value};

use super::document::{Document, entries, faulty, field, items, text};

const METHODS: [&str; 9] = ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];

pub(super) struct Operation<'a> {
    pub document: &'a Document,
    pub method: http::Method,
    /// A template, such as `/orders/{id}`.
    pub path: &'a str,
    pub path_item: &'a Value,
    pub definition: &'a Value,
    id: &'a str,
}

impl<'a> Operation<'a> {
    pub fn find(document: &'a Document, id: &'a str) -> Result<Self, Fault> {
        let (mut others, mut unread) = (Vec::new(), None);
        for (path, item) in entries(field(&document.root, "paths")) {
            let Ok(path_item) = document.resolve(item).map_err(|fault| unread = Some(fault)) else { continue };
            let usual = entries(path_item).filter(|(key, _)| METHODS.contains(key));
            for (method, definition) in usual.chain(entries(field(path_item, "additionalOperations"))) {
                match text(definition, "operationId") {
                    Some(found) if found == id => {
                        let method = method.to_uppercase().parse();
                        let method = method.map_err(|_| faulty(format_args!("gives `{id}` no valid method")))?;
                        return Ok(Self { document, method, path, path_item, definition, id });
                    }
                    other => others.extend(other),
                }
            }
        }
        let help = did_you_mean(id, others).map(|help| format!("; {help}")).unwrap_or_default();
        Err(unread.unwrap_or_else(|| faulty(format_args!("has no operation `{id}`{help}"))))
    }

    /// The nearest list under `key` that is not empty.
    pub fn inherited(&self, key: &str) -> &'a [Value] {
        let lists = [self.definition, self.path_item, &self.document.root].map(|owner| items(owner, key));
        lists.into_iter().find(|list| !list.is_empty()).unwrap_or_default()
    }

    /// The error for a call whose parameters do not fit this operation.
    pub fn unfit(&self, problem: impl Display) -> Fault {
        Standard::Validation.fault(format!("the operation `{}` {problem}", self.id))
    }
}

/// The names between the braces of a path or of a server's URL.
pub(super) fn placeholders(template: &str) -> impl Iterator<Item = &str> {
    template.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}
