//! Loads expressions and what is made of them: templates, durations, and the data stages of a task.

use std::ops::Range;

use super::{Loader, Node};
use crate::definition::model::{Expr, Span, Stage, Template};
use crate::expr::jq::Program;
use crate::expr::value::Value;
use crate::lint::advice::Code;
use crate::machine::STANDARD_VARIABLES;
use crate::suggest::did_you_mean;
use crate::time::{duration_of, unit_millis};

/// The code inside `${ }`, if that is the whole of `text`.
pub(crate) fn unwrapped(text: &str) -> Option<&str> {
    text.trim().strip_prefix("${")?.strip_suffix('}').map(str::trim)
}

pub(super) fn is_expression(node: &Node) -> bool {
    node.value.as_str().and_then(unwrapped).is_some()
}

fn looks_like_path(text: &str) -> bool {
    let is_name = |part: &str| {
        let name = part.trim_end_matches(|c: char| c.is_ascii_digit() || c == '[' || c == ']');
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let variable = STANDARD_VARIABLES.iter().find_map(|name| text.strip_prefix('$')?.strip_prefix(name));
    variable.unwrap_or(text).strip_prefix('.').is_some_and(|path| path.split('.').all(is_name))
}

impl<'a> Loader<'a> {
    fn compile(&mut self, node: &Node, code: &str) -> Option<Expr> {
        let own = self.variables.as_ref().map(|own| own.iter().map(|name| &**name));
        let in_scope: Option<Vec<&str>> = own.map(|own| own.chain(STANDARD_VARIABLES).collect());
        match Program::compile(code, in_scope.as_deref()) {
            Ok(program) => {
                self.read_context |= program.variables().iter().any(|name| &**name == "context");
                self.advise_on_secrets(node, code);
                return Some(Expr { code: code.to_owned(), program });
            }
            Err(errors) => errors.into_iter().for_each(|error| {
                let span = self.place_in(node, code, error.span.clone());
                let help = "a value holds one expression: to join text, write `${ \"a \\(.b) c\" }`";
                self.error(span, error.message).help(if code.contains("${") {
                    Some(help.to_owned())
                } else {
                    error.help
                });
            }),
        }
        None
    }

    fn advise_on_secrets(&mut self, node: &Node, code: &str) {
        for rest in code.split("$secrets.").skip(1) {
            let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
            if !name.is_empty() && !self.secrets.iter().any(|declared| &**declared == name) {
                let help = did_you_mean(name, self.secrets.iter().map(|declared| &**declared));
                self.advise(
                    Code::UndeclaredSecret,
                    node.span(),
                    format!("the secret `{name}` is not declared in `use.secrets`"),
                )
                .help(help);
            }
        }
    }

    /// Finds a part of an expression in the file, where YAML's quoting and folding may have changed the text.
    fn place_in(&self, node: &Node, code: &str, part: Range<usize>) -> Range<usize> {
        let written = self.source.get(node.value_span.clone()).unwrap_or_default();
        let (before, token) = (code.get(..part.start).unwrap_or_default(), code.get(part.clone()).unwrap_or_default());
        let by_token = || written.match_indices(token).nth(before.matches(token).count()).filter(|_| !token.is_empty());
        match written.find(code).map(|at| at + part.start).or_else(|| by_token().map(|found| found.0)) {
            Some(at) => node.value_span.start + at..node.value_span.start + at + part.len(),
            None => node.span(),
        }
    }

    /// An expression in a place where `${ }` is optional.
    pub(super) fn expression(&mut self, node: &'a Node) -> Option<Expr> {
        if let Value::Bool(flag) = node.value {
            return self.compile(node, &flag.to_string());
        }
        let text = self.text(node)?;
        self.compile(node, unwrapped(text).unwrap_or(text.trim()))
    }

    /// A value in which each string of the form `${ }` is an expression.
    pub(super) fn template(&mut self, node: &'a Node) -> Template {
        if let Some(text) = node.value.as_str() {
            if let Some(code) = unwrapped(text) {
                return self.compile(node, code).map(Template::Expr).unwrap_or_default();
            }
            self.advise_on_literal(node, text);
        }
        let parts: Vec<_> = node.children.iter().map(|child| self.template(child)).collect();
        if parts.iter().all(|part| matches!(part, Template::Literal(_))) {
            Template::Literal(node.value.clone())
        } else if node.is_map() {
            Template::Object(node.children.iter().map(|child| child.key.clone()).zip(parts).collect())
        } else {
            Template::Array(parts)
        }
    }

    /// The key that a node stands under, which may be an expression.
    pub(super) fn key_template(&mut self, node: &Node) -> Template {
        match unwrapped(&node.key) {
            Some(code) => self.compile(node, code).map(Template::Expr).unwrap_or_default(),
            None => Template::Literal((&*node.key).into()),
        }
    }

    pub(super) fn advise_on_literal(&mut self, node: &Node, text: &str) {
        if ["${ .", "${ $", "${.", "${$"].iter().any(|start| text.contains(start)) {
            let help = "only a whole value is an expression: write `${ \"text \\(.field)\" }`".to_owned();
            self.advise(Code::PlainText, node.span(), "this is plain text, and the `${ }` inside it is not evaluated")
                .help(help);
        } else if looks_like_path(text) {
            self.advise(Code::PlainText, node.span(), format!("`{text}` is plain text here"))
                .help(format!("to read it, write `${{ {text} }}`"));
        }
    }

    /// A template that must be of one type, unless it is an expression.
    pub(super) fn template_of(&mut self, node: &'a Node, expected: &str) -> Template {
        let found = match node.value {
            Value::String(_) => "text",
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
            _ => "",
        };
        if found != expected && !is_expression(node) {
            self.wrong_type(node, expected);
            return Template::default();
        }
        self.template(node)
    }

    /// A template whose string form is an expression, with or without `${ }`.
    pub(super) fn transform(&mut self, node: &'a Node) -> Template {
        match node.value {
            Value::String(_) => self.expression(node).map(Template::Expr).unwrap_or_default(),
            _ => self.template(node),
        }
    }

    /// A duration in a field of the specification, which other runtimes read too.
    pub(super) fn duration(&mut self, node: &'a Node) -> Span {
        if let (Ok(duration), Some(text)) = (duration_of(&node.value), node.value.as_str())
            && !text.trim_start().starts_with(['P', 'p'])
        {
            let help = format!("ISO 8601 works everywhere: PT{}S", duration.as_secs_f64());
            self.advise(Code::NotPortable, node.span(), format!("`{text}` is not portable to other runtimes"))
                .help(help);
        }
        self.own_duration(node)
    }

    /// A duration under `metadata.penstock`, where any spelling is as good as another.
    pub(super) fn own_duration(&mut self, node: &'a Node) -> Span {
        let unknown_units = node.children.iter().filter(|_| node.is_map());
        let unknown_units: Vec<_> = unknown_units.filter_map(|it| Some((it, unit_millis(&it.key).err()?))).collect();
        if !unknown_units.is_empty() {
            unknown_units
                .into_iter()
                .for_each(|(unit, (problem, help))| self.error(unit.name_span(), problem).help(help));
            return Span::Fixed(Default::default());
        }
        if is_expression(node) || (node.is_map() && node.children.iter().any(is_expression)) {
            return Span::Computed(self.template(node));
        }
        let duration = duration_of(&node.value).map_err(|problem| _ = self.error(node.span(), problem));
        Span::Fixed(duration.unwrap_or_default())
    }

    pub(super) fn timeout(&mut self, node: &'a Node) -> Option<Span> {
        let node = self.resolve(node, "timeouts")?;
        let fields = self.fields(node, &["after"]);
        self.need(&fields, "after").map(|after| self.duration(after))
    }

    /// `input`, `output` or `export`, whose transformation stands under `key`.
    pub(super) fn stage(&mut self, node: Option<&'a Node>, key: &'static str) -> Stage {
        let Some(node) = node else { return Stage::default() };
        let fields = self.fields(node, &["schema", key]);
        Stage {
            schema: fields.get("schema").and_then(|schema| self.schema(schema)),
            transform: fields.get(key).map(|transform| self.transform(transform)),
        }
    }

    fn schema(&mut self, node: &'a Node) -> Option<Box<jsonschema::Validator>> {
        let fields = self.fields(node, &["format", "document", "resource"]);
        if let Some(node) = fields.get("format")
            && let Some(format) = self.text(node).filter(|format| !format.eq_ignore_ascii_case("json"))
        {
            self.unsupported(node.span(), format_args!("the schema format `{format}`"));
            return None;
        }
        self.refuse(&fields, "schema.", &["resource"]);
        let ("document", document) = self.one_of(&fields, &["document", "resource"])? else { return None };
        let schema = serde_json::to_value(document.value.map_numbers(&crate::expr::value::Number::rounded)).ok()?;
        let validator = jsonschema::options().with_retriever(NoFetching).build(&schema);
        let report = |error: jsonschema::ValidationError<'_>| {
            let path = error.instance_path().to_string();
            let at = path.split('/').skip(1).fold(document, |node, step| {
                node.child(step).or_else(|| node.children.get(step.parse::<usize>().ok()?)).unwrap_or(node)
            });
            self.error(at.span(), format!("invalid schema: {error}"));
        };
        validator.map(Box::new).map_err(report).ok()
    }
}

/// Loading does no I/O, even where another crate of the program switches on jsonschema's own resolvers.
struct NoFetching;

impl jsonschema::Retrieve for NoFetching {
    fn retrieve(
        &self,
        _: &jsonschema::Uri<String>,
    ) -> Result<serde_json::Value, Box<dyn std::error::Error + Send + Sync>> {
        Err("a `$ref` to another document is not supported".into())
    }
}
