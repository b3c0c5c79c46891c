//! A setting that is either fixed text, or an expression in `${ }`.

use std::sync::Arc;

use penstock_flow::expr::jq::Program;
use penstock_flow::{Timestamp, Value};

#[derive(Clone)]
pub(super) enum Computed {
    Fixed(String),
    Expression(Arc<Program>),
}

impl std::fmt::Debug for Computed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Computed").finish_non_exhaustive()
    }
}

fn unwrapped(text: &str) -> Option<&str> {
    text.strip_prefix("${")?.strip_suffix('}')
}

impl Computed {
    /// `variable` names the one that an expression may read.
    pub fn parse(text: &str, variable: Option<&str>) -> Result<Self, String> {
        match unwrapped(text) {
            Some(_) => Self::expression(text, variable),
            None if text.starts_with(['.', '$']) => Err(format!("to compute it, write `${{ {text} }}`")),
            None => Ok(Self::Fixed(text.to_owned())),
        }
    }

    /// For a setting that is never fixed, and so needs no `${ }`.
    pub fn expression(text: &str, variable: Option<&str>) -> Result<Self, String> {
        let compiled = Program::compile(unwrapped(text).unwrap_or(text), Some(variable.as_slice()));
        let problem = |errors: Vec<penstock_flow::expr::jq::CompileError>| {
            Vec::from_iter(errors.into_iter().map(|error| error.message)).join("; ")
        };
        Ok(Self::Expression(compiled.map_err(problem)?.into()))
    }

    pub fn evaluate(&self, input: &Value, variable: &Value, now: Timestamp) -> Result<Value, String> {
        match self {
            Self::Fixed(text) => Ok(text.as_str().into()),
            Self::Expression(program) => {
                program.evaluate_briefly(input, &vec![variable.clone(); program.variables().len()], now)
            }
        }
    }
}
