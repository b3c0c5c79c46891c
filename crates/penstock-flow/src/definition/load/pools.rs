//! Loads `pool`, by which a call goes to a runner.

use super::actions::is_built_in;
use super::expressions::is_expression;
use super::limits::check_name;
use super::{Loader, Node};
use crate::definition::model::{ActionCall, Kind, Name, Template};

const MAX_FUNCTION_NAME: usize = 200;

/// Gives it in lower case.
pub fn check_pool_name(name: &str) -> Result<String, String> {
    check_name(name, "a pool")
}

pub fn check_function_name(name: &str) -> Result<(), String> {
    let is_fit = (1..=MAX_FUNCTION_NAME).contains(&name.len()) && !name.contains(char::is_control);
    is_fit.then_some(()).ok_or_else(|| format!("a function's name must be 1 to {MAX_FUNCTION_NAME} bytes, on one line"))
}

impl<'a> Loader<'a> {
    /// After an error it gives a stand-in, so that the pool's functions are not also reported as unknown.
    pub(super) fn pool(&mut self, node: &'a Node) -> Name {
        if is_expression(node) {
            self.unsupported(node.span(), "an expression in `pool`");
            return "".into();
        }
        let checked = self.text(node).map(|name| check_pool_name(name.trim()));
        checked
            .and_then(|it| it.map_err(|problem| _ = self.error(node.span(), problem)).ok())
            .unwrap_or_default()
            .into()
    }

    /// `calls` are the `call` and the `undo` of the task that has the pool.
    pub(super) fn check_pool_is_used(&mut self, pool: &'a Node, calls: [Option<&'a Node>; 2]) {
        let reason = |name: &str| match self.own_functions().iter().any(|function| &*function.key == name) {
            true => Some(format!("`{name}` is in `use.functions`")),
            false => is_built_in(name).then(|| format!("`{name}` is built in")),
        };
        let reasons = calls.into_iter().filter_map(|call| call?.value.as_str()).map(reason);
        if let Some(reasons) = reasons.collect::<Option<Vec<_>>>().filter(|reasons| !reasons.is_empty()) {
            let reasons = reasons.join(" and ");
            self.error(pool.name_span(), format!("`pool` has no effect here: {reasons}, so no runner runs it"));
        }
    }

    pub(super) fn pooled_call(
        &mut self,
        node: &'a Node,
        name: &str,
        pool: Name,
        with: impl FnOnce(&mut Self) -> Template,
    ) -> Option<Kind> {
        if let Err(problem) = check_function_name(name) {
            self.error(node.span(), problem);
        }
        self.pooled_calls.insert((pool.clone(), name.into()));
        self.takes_messages = true;
        self.action(|loader| Some(ActionCall::Function { name: name.into(), with: with(loader), pool: Some(pool) }))
    }
}
