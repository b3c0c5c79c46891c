//! The arguments of the tasks that reach outside their instance, before they are evaluated.

use super::{Name, Template};
use crate::action::{HttpOutput, Language, ShellOutput};

pub(crate) enum ActionCall {
    Http(Box<HttpCall>),
    OpenApi(Box<OpenApiCall>),
    Shell(Box<ShellCall>),
    Script(Box<ScriptCall>),
    /// With a pool it goes to a runner, and without to a Rust function.
    Function {
        name: Name,
        with: Template,
        pool: Option<Name>,
    },
    Sql {
        query: Template,
        params: Template,
    },
}

impl ActionCall {
    /// Its pool and its function, if it goes to a runner.
    pub fn pooled(&self) -> Option<(&Name, &Name)> {
        if let Self::Function { name, pool, .. } = self { pool.as_ref().map(|pool| (pool, name)) } else { None }
    }

    pub fn process(&self) -> Option<&ShellCall> {
        match self {
            Self::Shell(process) => Some(process),
            Self::Script(script) => Some(&script.process),
            _ => None,
        }
    }
}

pub(crate) struct HttpCall {
    pub method: Template,
    pub endpoint: Endpoint,
    pub headers: Template,
    pub query: Template,
    pub body: Option<Template>,
    pub output: HttpOutput,
    pub redirect: bool,
}

pub(crate) struct OpenApiCall {
    pub document: Endpoint,
    pub operation: Template,
    pub parameters: Template,
    pub authentication: Option<Authentication>,
    pub output: HttpOutput,
    pub redirect: bool,
}

pub(crate) struct Endpoint {
    pub uri: Uri,
    pub authentication: Option<Authentication>,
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

pub(crate) struct Authentication {
    /// As the flow names it, such as `basic`.
    pub scheme: &'static str,
    pub credentials: Credentials,
}

pub(crate) enum Credentials {
    /// The name of a secret that holds the same fields.
    Secret(Name),
    Inline {
        fields: Template,
        authority: Option<Box<Uri>>,
        /// Those that are written out as a list. Otherwise `fields` has them.
        issuers: Vec<Uri>,
    },
}

pub(crate) enum Arguments {
    /// A list, or an expression that gives a list or a map.
    Whole(Template),
    /// The keys and values of a map, as DSL 1.0.0 writes them. Unlike those of other maps, a key may be an expression.
    Pairs(Vec<(Template, Template)>),
}

pub(crate) struct ShellCall {
    pub command: Template,
    pub arguments: Arguments,
    pub environment: Template,
    pub stdin: Option<Template>,
    pub output: Option<ShellOutput>,
}

pub(crate) struct ScriptCall {
    pub language: Language,
    pub source: Option<Endpoint>,
    /// Its `command` is the code.
    pub process: ShellCall,
}

pub(crate) struct ChildCall {
    pub namespace: Template,
    pub name: Template,
    pub version: Template,
    pub input: Template,
    pub is_awaited: bool,
}
