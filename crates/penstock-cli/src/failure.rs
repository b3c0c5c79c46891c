//! Why a command failed, how that is shown, and the exit code.

use std::fmt::Display;
use std::process::ExitCode;

use penstock::Error;
use penstock_server::wire::Problem;
use serde_json::{Value, json};

use crate::terminal::{note, plain, say};

pub type Result<T> = std::result::Result<T, Failure>;

pub const FAILED: u8 = 1;
pub const USAGE: u8 = 2;

#[derive(Debug)]
pub struct Failure {
    pub code: u8,
    /// Empty if the command has already said all that there is.
    pub message: String,
    /// For `--json`, where there is more to it than the message.
    pub error: Option<Value>,
}

impl Failure {
    pub fn failed(message: impl Display) -> Self {
        Self { code: FAILED, message: message.to_string(), error: None }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { code: USAGE, ..Self::failed(message) }
    }

    pub fn reported(code: u8) -> Self {
        Self { code, ..Self::failed("") }
    }

    pub fn within(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    pub fn to_json(&self) -> Value {
        json!({ "error": self.error.clone().unwrap_or_else(|| json!({ "detail": self.message })) })
    }

    pub fn report(self, is_json: bool) -> ExitCode {
        if !self.message.is_empty() {
            note(format_args!("error: {}", plain(&self.message)));
            if is_json {
                _ = say(self.to_json());
            }
        }
        ExitCode::from(self.code)
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let code = if matches!(problem.status, 400 | 413) { USAGE } else { FAILED };
        Self { code, error: serde_json::to_value(&problem).ok(), message: problem.detail }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Problem::from(error).into()
    }
}
