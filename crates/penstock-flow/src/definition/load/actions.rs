//! Loads `call` and `run`: the tasks that touch the world, and calls of a flow's own functions.

use super::expressions::is_expression;
use super::fields::Fields;
use super::{Functions, Loader, Node};
use crate::action::HttpOutput;
use crate::definition::model::{ActionCall, Endpoint, HttpCall, Kind, Need, OpenApiCall, Template, Uri, UriPart};
use crate::lint::advice::Code;
use crate::suggest::did_you_mean;

const CALLS: [&str; 4] = ["http", "openapi", "sql", "persist"];
const MISSING_CALLS: [&str; 4] = ["asyncapi", "grpc", "a2a", "mcp"];
const METHODS: [&str; 7] = ["get", "post", "put", "patch", "delete", "head", "options"];

pub(super) fn is_built_in(call: &str) -> bool {
    CALLS.contains(&call) || MISSING_CALLS.contains(&call)
}

impl<'a> Loader<'a> {
    pub(super) fn call(&mut self, task: &Fields<'a>, node: &'a Node, pool: Option<&'a Node>) -> Option<Kind> {
        let name = self.text(node)?;
        if name == "http" {
            let with = self.need(task, "with")?;
            return self.action(|loader| loader.http(with).map(Box::new).map(ActionCall::Http));
        } else if name == "openapi" {
            let with = self.need(task, "with")?;
            return self.action(|loader| loader.openapi(with).map(Box::new).map(ActionCall::OpenApi));
        } else if name == "sql" {
            let with = self.need(task, "with")?;
            self.needs.insert(Need::Sql);
            return self.action(|loader| loader.sql(with));
        } else if name == "persist" {
            if let Some(with) = task.get("with").filter(|with| !with.is_map() || !with.children.is_empty()) {
                self.error(with.name_span(), "`call: persist` takes no arguments");
            }
            return Some(Kind::Persist);
        } else if is_built_in(name) {
            self.unsupported(node.span(), format_args!("`call: {name}`"));
            return None;
        }
        self.function_call(node, name, pool, |loader| loader.arguments(task.get("with")))
    }

    /// Those in `use.functions`.
    pub(super) fn own_functions(&self) -> &'a [Node] {
        self.declared.get("functions").map_or(&[][..], |functions| &functions.children)
    }

    /// A call of a function of the flow, of a runner or of the Rust library.
    pub(super) fn function_call(
        &mut self,
        node: &'a Node,
        name: &str,
        pool: Option<&'a Node>,
        with: impl FnOnce(&mut Self) -> Template,
    ) -> Option<Kind> {
        let own = self.own_functions();
        if own.iter().any(|function| &*function.key == name) {
            return Some(Kind::Call { function: name.into(), with: with(self) });
        }
        let is_from_catalog = !self.is_code && (name.contains('@') || name.contains("://"));
        if let Some(pool) = pool.map(|pool| self.pool(pool)).or(self.default_pool.clone()).filter(|_| !is_from_catalog)
        {
            return self.pooled_call(node, name, pool, with);
        }
        match self.functions {
            Functions::Only(known) if known.contains(&name) => {}
            _ if is_from_catalog => {
                self.unsupported(node.span(), format_args!("a function from a catalog (`{name}`)"));
            }
            Functions::Only(known) => {
                let all = own.iter().map(|it| &*it.key).chain(known.iter().copied()).chain(CALLS);
                let hint = || {
                    "give the task a `pool` of runners, declare it in `use.functions`, or register it with the Rust library".to_owned()
                };
                let help = did_you_mean(name, all).unwrap_or_else(hint);
                self.error(node.span(), format!("unknown function `{name}`")).help(help);
            }
            Functions::Any => {}
        }
        self.needs.insert(Need::Function(name.into()));
        self.action(|loader| Some(ActionCall::Function { name: name.into(), with: with(loader), pool: None }))
    }

    pub(super) fn action(&mut self, load: impl FnOnce(&mut Self) -> Option<ActionCall>) -> Option<Kind> {
        self.read_context = false;
        let call = load(self)?;
        Some(Kind::Action { call, reads_context: self.read_context })
    }

    pub(super) fn optional(&mut self, node: Option<&'a Node>, expected: &str) -> Template {
        node.map(|node| self.template_of(node, expected)).unwrap_or_default()
    }

    fn http(&mut self, node: &'a Node) -> Option<HttpCall> {
        let fields = self.fields(node, &["method", "endpoint", "headers", "query", "body", "output", "redirect"]);
        let method = self.need(&fields, "method").map(|node| self.method(node));
        let endpoint = self.need(&fields, "endpoint").and_then(|node| self.endpoint(node));
        for header in fields.get("headers").filter(|node| node.is_map()).map_or(&[][..], |node| &node.children) {
            if http::HeaderName::from_bytes(header.key.as_bytes()).is_err() {
                self.error(header.name_span(), format!("`{}` cannot be the name of a header", header.key));
            }
        }
        Some(HttpCall {
            headers: self.optional(fields.get("headers"), "a map"),
            query: self.optional(fields.get("query"), "a map"),
            body: fields.get("body").map(|node| self.template(node)),
            output: self.http_output(&fields),
            redirect: self.flag(fields.get("redirect"), false),
            method: method?,
            endpoint: endpoint?,
        })
    }

    fn http_output(&mut self, fields: &Fields<'a>) -> HttpOutput {
        let outputs = [("content", HttpOutput::Content), ("raw", HttpOutput::Raw), ("response", HttpOutput::Response)];
        fields.get("output").and_then(|node| self.choice(node, &outputs)).unwrap_or_default()
    }

    fn endpoint(&mut self, node: &'a Node) -> Option<Endpoint> {
        if !node.is_map() {
            return Some(Endpoint { uri: self.uri(node)?, authentication: None });
        }
        let fields = self.fields(node, &["uri", "authentication"]);
        let authentication = fields.get("authentication").and_then(|node| self.authentication(node));
        let uri = self.need(&fields, "uri")?;
        Some(Endpoint { uri: self.uri(uri)?, authentication })
    }

    /// A document that is fetched when its task runs.
    pub(super) fn resource(&mut self, node: &'a Node) -> Option<Endpoint> {
        let fields = self.fields(node, &["name", "endpoint"]);
        let endpoint = self.need(&fields, "endpoint")?;
        self.endpoint(endpoint)
    }

    fn openapi(&mut self, node: &'a Node) -> Option<OpenApiCall> {
        let fields =
            self.fields(node, &["document", "operationId", "parameters", "authentication", "output", "redirect"]);
        let document = self.need(&fields, "document").and_then(|node| self.resource(node));
        let operation = self.need(&fields, "operationId").map(|node| self.template_of(node, "text"));
        Some(OpenApiCall {
            parameters: self.optional(fields.get("parameters"), "a map"),
            authentication: fields.get("authentication").and_then(|node| self.authentication(node)),
            output: self.http_output(&fields),
            redirect: self.flag(fields.get("redirect"), false),
            document: document?,
            operation: operation?,
        })
    }

    fn sql(&mut self, node: &'a Node) -> Option<ActionCall> {
        let fields = self.fields(node, &["query", "params"]);
        let params = self.optional(fields.get("params"), "a list");
        let query = self.need(&fields, "query")?;
        if is_expression(query) {
            let help = "pass data in `params`, and read it as $1".to_owned();
            self.advise(Code::Injection, query.span(), "a computed query lets input become SQL").help(help);
        }
        Some(ActionCall::Sql { query: self.template_of(query, "text"), params })
    }

    fn method(&mut self, node: &'a Node) -> Template {
        if let Some(method) = node.value.as_str().filter(|_| !is_expression(node)) {
            let help = did_you_mean(method, METHODS);
            if http::Method::from_bytes(method.as_bytes()).is_err() {
                self.error(node.span(), format!("`{method}` is not an HTTP method")).help(help);
            } else if help.is_some() && !METHODS.contains(&method.to_lowercase().as_str()) {
                self.advise(Code::LikelyTypo, node.span(), format!("`{method}` is not a common HTTP method"))
                    .help(help);
            }
        }
        self.template_of(node, "text")
    }

    pub(super) fn uri(&mut self, node: &'a Node) -> Option<Uri> {
        if is_expression(node) {
            self.advise_on_template_in(node);
            return Some(Uri::Computed(self.template(node)));
        }
        let text = self.text(node)?.trim();
        let computed = "to compute it, write `${ \"https://example.com/\\(.path)\" }`".to_owned();
        if !["http://", "https://"].iter().any(|scheme| text.to_ascii_lowercase().starts_with(scheme)) {
            self.error(node.span(), "an endpoint must begin with http:// or https://").help(computed);
            return None;
        }
        let mut pieces = text.split('{');
        let mut parts = vec![UriPart::Text(pieces.next()?.to_owned())];
        for piece in pieces {
            let Some((name, rest)) = piece.split_once('}').filter(|(name, _)| is_field(name)) else {
                let message = "in a URI, `{ }` holds the name of one top-level key of the input";
                self.error(node.span(), message).help(computed);
                return None;
            };
            parts.extend([UriPart::Field(name.to_owned()), UriPart::Text(rest.to_owned())]);
        }
        Some(Uri::Parts(parts))
    }

    /// `{name}` is filled in only in a URI that is written out, and would otherwise be sent as it is.
    fn advise_on_template_in(&mut self, node: &Node) {
        let texts = node.value.as_str().unwrap_or_default().split('"').skip(1).step_by(2);
        let mut names = texts.flat_map(|text| text.split('{').skip(1)).filter_map(|rest| Some(rest.split_once('}')?.0));
        if let Some(name) = names.find(|name| is_field(name)) {
            self.advise(Code::PlainText, node.span(), format!("`{{{name}}}` is not filled in within an expression"))
                .help(format!("write `\\(.{name} | @uri)`"));
        }
    }
}

fn is_field(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}
