//! Loads `pool`, by which a call goes to a runner.

use super::expressions::is_expression;
use super::fields::Fields;
use super::limits::check_name;
use super::{Loader, Node};
use crate::definition::model::{ActionCall, Kind, Name};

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

    pub(super) fn pooled_call(&mut self, task: &Fields<'a>, node: &'a Node, name: &str, pool: Name) -> Option<Kind> {
        if let Err(problem) = check_function_name(name) {
            self.error(node.span(), problem);
        }
        self.pooled_calls.insert((pool.clone(), name.into()));
        self.takes_messages = true;
        self.action(|loader| {
            Some(ActionCall::Function { name: name.into(), with: loader.arguments(task.get("with")), pool: Some(pool) })
        })
    }
}
