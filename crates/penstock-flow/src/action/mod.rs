//! What the machine asks its host to do. Every argument is already evaluated.

pub(crate) mod arguments;
pub mod media;
pub mod timeouts;

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::expr::value::Value;
use crate::fault::{Fault, Standard};
use crate::lint::shell_syntax::{ArgumentUse, argument_use};

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Http(Box<HttpRequest>),
    OpenApi(Box<OpenApiRequest>),
    Shell(ShellCommand),
    Script(Box<Script>),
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

#[derive(Debug, Clone, Default, PartialEq)]
pub struct HttpRequest {
    pub method: http::Method,
    pub uri: String,
    pub query: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    pub body: Option<Value>,
    /// In place of `body`, where an OpenAPI document has said how to write it.
    pub encoded_body: Option<Vec<u8>>,
    /// The values in the query and the headers that an OpenAPI document marks as credentials.
    pub api_keys: Vec<String>,
    pub authorization: Option<Authorization>,
    /// In place of `authorization`, where the host must work that out.
    pub login: Option<Login>,
    pub output: HttpOutput,
    pub redirect: bool,
    /// The flow states a time limit on or around the task, which replaces the host's.
    pub has_timeout: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct OpenApiRequest {
    pub document: HttpRequest,
    pub operation: String,
    pub parameters: Vec<(String, Value)>,
    /// The call itself, without what the document gives it.
    pub request: HttpRequest,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum HttpOutput {
    #[default]
    Content,
    Raw,
    Response,
}

/// The two parts of an `Authorization` header.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Authorization {
    pub scheme: &'static str,
    pub parameter: String,
}

impl Authorization {
    pub fn basic(username: &str, password: &str) -> Self {
        Self { scheme: "Basic", parameter: BASE64_STANDARD.encode(format!("{username}:{password}")) }
    }
}

impl std::fmt::Debug for Authorization {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (hidden)", self.scheme)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Login {
    Digest { username: String, password: String },
    OAuth(Box<TokenRequest>),
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(hidden)")
    }
}

/// How to get an OAuth2 access token.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TokenRequest {
    pub uri: String,
    /// `uri` is that of an OpenID configuration, which names the token endpoint.
    pub is_discovered: bool,
    pub authorization: Option<Authorization>,
    pub fields: Vec<(&'static str, String)>,
    /// The fields go as JSON, and not as a form.
    pub is_json: bool,
    /// Unless this is empty, a token from any other issuer is refused.
    pub issuers: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Script {
    pub language: Language,
    /// Where its code comes from. Without one, the code is the process's `command`.
    pub source: Option<HttpRequest>,
    pub process: ShellCommand,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    JavaScript,
    Python,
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

impl ShellCommand {
    /// What `/bin/sh` is to run. A simple command that reads none of its arguments gets them at its end.
    pub fn shell_code(&self) -> String {
        if !self.arguments.is_empty() && argument_use(&self.command) == ArgumentUse::Appended {
            format!("{} \"$@\"", self.command.trim_end())
        } else {
            self.command.clone()
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShellOutput {
    Stdout,
    Stderr,
    Code,
    All,
    None,
}

/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Text as one segment of a path, or one value in a query.
pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Whether the segment of a URI's path at this offset is empty, `.` or `..`. The URI then names another resource than
/// its template does, such as the whole collection, and no encoding can prevent that.
pub fn leaves_its_segment(uri: &str, at: usize) -> bool {
    let path = uri.split(['?', '#']).next().unwrap_or_default();
    let Some((before, after)) = path.split_at_checked(at) else { return false };
    let segment = [before.rsplit('/').next(), after.split('/').next()].map(Option::unwrap_or_default).concat();
    matches!(&*segment, "" | "." | "..")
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

const UNREADABLE_STATUS: u16 = 422;

/// The action took effect, so its error must not look like a server's failure, which flows retry.
pub fn unreadable(problem: impl Into<String>) -> Fault {
    Fault { status: UNREADABLE_STATUS, ..Standard::Validation.fault(problem).with_title("Unreadable reply") }
}

/// For the error of an HTTP call or a process. A service's own 422 has another type.
pub(crate) fn is_unreadable(fault: &Fault) -> bool {
    fault.status == UNREADABLE_STATUS && Standard::Validation.is_type_of(fault)
}
