//! jq expressions, which give what jq 1.8 gives, over our values and within our limits.
//!
//! `parse` turns the text into a `tree` whose names are resolved, and `run` walks that tree. `docs/jq.md` lists where
//! the results differ from jq's.

mod access;
mod arithmetic;
mod builtins;
mod errors;
mod held;
pub(crate) mod meter;
mod parse;
mod reading;
mod regex;
mod run;
mod tree;
mod watch;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use self::meter::take_spent;
use self::run::Evaluation;
use self::tree::{Id, Tree};
pub(crate) use self::watch::watching;
use crate::expr::value::Value;
use crate::time::Timestamp;

const MAX_LENGTH: usize = 16 << 10;

/// Why an expression does not compile.
#[derive(Debug, Clone)]
pub struct CompileError {
    /// The bytes of the expression that are at fault.
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

/// A compiled expression.
pub struct Program {
    tree: Box<Tree>,
    root: Id,
    variables: Vec<Arc<str>>,
}

impl Program {
    /// Compiles `code`, in which the variables of `in_scope` (named without their `$`) may be used.
    /// With `None`, any may.
    pub fn compile(code: &str, in_scope: Option<&[&str]>) -> Result<Self, Vec<CompileError>> {
        if code.len() > MAX_LENGTH {
            let message = format!("the expression is longer than the limit of {} KiB", MAX_LENGTH >> 10);
            return Err(vec![CompileError { span: 0..0, message, help: None }]);
        }
        parse::program(code, in_scope)
    }

    /// The variables that it reads, without their `$`.
    pub fn variables(&self) -> &[Arc<str>] {
        &self.variables
    }

    /// Whether it reads its own input: `.a` does, and `$input | .a` does not.
    pub(crate) fn reads_input(&self) -> bool {
        reading::reads_input(&self.tree, self.root)
    }

    /// Up to `limit` results. `variables` holds the values of [`Self::variables`], in that order.
    pub fn results(
        &self,
        input: &Value,
        variables: &[Value],
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<Value>, String> {
        meter::metered(|| self.run(input, variables, now, limit)).unwrap_or_else(|stop| Err(stop.to_string()))
    }

    /// Its one result, or null if it has none.
    pub fn evaluate(&self, input: &Value, variables: &[Value], now: Timestamp) -> Result<Value, String> {
        only(self.results(input, variables, now, 2)?)
    }

    /// As [`Self::evaluate`], with only as many steps as its input warrants. It is for the expressions that run on no
    /// worker, while a request or a commit waits.
    pub fn evaluate_briefly(&self, input: &Value, variables: &[Value], now: Timestamp) -> Result<Value, String> {
        let results = meter::metered_briefly(input.size(), || self.run(input, variables, now, 2));
        only(results.unwrap_or_else(|stop| Err(stop.to_string()))?)
    }

    fn run(&self, input: &Value, variables: &[Value], now: Timestamp, limit: usize) -> Result<Vec<Value>, String> {
        let evaluation = Evaluation::new(&self.tree, variables, now);
        evaluation.results(self.root, input.clone(), limit).map_err(|error| error.to_text())
    }
}

fn only(mut results: Vec<Value>) -> Result<Value, String> {
    if results.len() > 1 {
        return Err("it gave more than one result; wrap it in [ ] to collect them".to_owned());
    }
    Ok(results.pop().unwrap_or_default())
}
