//! What the machine asks its host to do. Every argument is already evaluated.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::value::Value;

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Http(Box<HttpRequest>),
    Shell(ShellCommand),
    /// A Rust function that was registered with the library.
    Function {
        name: Arc<str>,
        input: Value,
    },
    /// Opens a transaction. Its statements follow, until [`crate::machine::Machine::zone`] is another.
    Begin,
    /// Outside a transaction, it is one by itself.
    Sql {
        query: String,
        params: Vec<Value>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct HttpRequest {
    pub method: http::Method,
    pub uri: String,
    pub query: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    pub body: Option<Value>,
    pub authorization: Option<Authorization>,
    pub output: HttpOutput,
    pub redirect: bool,
    /// The task has a timeout of its own, which replaces the host's.
    pub has_timeout: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HttpOutput {
    Content,
    Raw,
    Response,
}

/// The two parts of an `Authorization` header.
#[derive(Clone, PartialEq)]
pub struct Authorization {
    pub scheme: &'static str,
    pub parameter: String,
}

impl Authorization {
    pub(crate) fn basic(username: &str, password: &str) -> Self {
        Self { scheme: "Basic", parameter: BASE64_STANDARD.encode(format!("{username}:{password}")) }
    }
}

impl std::fmt::Debug for Authorization {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (hidden)", self.scheme)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ShellCommand {
    pub command: String,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub stdin: String,
    /// `None` starts the process and does not wait for it.
    pub output: Option<ShellOutput>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShellOutput {
    Stdout,
    Stderr,
    Code,
    All,
    None,
}

/// An object as a query, a form or headers: an array repeats its key, and null leaves it out.
pub fn pairs(entries: impl IntoIterator<Item = (String, Value)>) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    for (key, value) in entries {
        let values = value.as_array().unwrap_or(std::slice::from_ref(&value));
        pairs.extend(values.iter().filter(|it| **it != Value::Null).map(|it| (key.clone(), it.to_text())));
    }
    pairs
}
