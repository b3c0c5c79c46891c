//! The arguments of the tasks that reach outside their instance, before they are evaluated.

use super::{Name, Template};
use crate::action::{HttpOutput, ShellOutput};

pub(crate) enum ActionCall {
    Http(Box<HttpCall>),
    Shell(Box<ShellCall>),
    Function { name: Name, with: Template },
    Sql { query: Template, params: Template },
}

pub(crate) struct HttpCall {
    pub method: Template,
    pub uri: Uri,
    pub authentication: Option<Authentication>,
    pub headers: Template,
    pub query: Template,
    pub body: Option<Template>,
    pub output: HttpOutput,
    pub redirect: bool,
}

pub(crate) enum Uri {
    Computed(Template),
    Parts(Vec<UriPart>),
}

pub(crate) enum UriPart {
    Text(String),
    /// A top-level key of the task's input.
    Field(String),
}

pub(crate) enum Authentication {
    Basic { username: Template, password: Template },
    Bearer { token: Template },
}

pub(crate) struct ShellCall {
    pub command: Template,
    pub arguments: Template,
    pub environment: Template,
    pub stdin: Option<Template>,
    pub output: Option<ShellOutput>,
}

pub(crate) struct ChildCall {
    pub namespace: Template,
    pub name: Template,
    pub version: Template,
    pub input: Template,
    pub is_awaited: bool,
}
