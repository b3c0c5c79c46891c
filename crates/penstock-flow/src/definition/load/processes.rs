//! Loads `run`: a command, a script, or another flow.

use super::expressions::is_expression;
use super::fields::Fields;
use super::{Loader, Node};
use crate::action::{Language, ShellOutput};
use crate::definition::model::{ActionCall, Arguments, ChildCall, Kind, Need, ScriptCall, ShellCall, Template};
use crate::expr::value::Value;
use crate::lint::advice::Code;
use crate::lint::shell_syntax::{ArgumentUse, argument_use};

const MISSING_PROCESSES: [&str; 1] = ["container"];

impl<'a> Loader<'a> {
    pub(super) fn run(&mut self, node: &'a Node) -> Option<Kind> {
        let processes = [&["shell", "script", "workflow"][..], &MISSING_PROCESSES].concat();
        let fields = self.fields(node, &[&processes[..], &["await", "return"]].concat());
        self.refuse(&fields, "run.", &MISSING_PROCESSES);
        let outputs = [
            ("stdout", ShellOutput::Stdout),
            ("stderr", ShellOutput::Stderr),
            ("code", ShellOutput::Code),
            ("all", ShellOutput::All),
            ("none", ShellOutput::None),
        ];
        let output = fields.get("return").and_then(|node| self.choice(node, &outputs));
        let is_awaited = self.flag(fields.get("await"), true);
        if let Some(node) = fields.get("return").filter(|_| !is_awaited) {
            self.advise(Code::NoEffect, node.name_span(), "`return` has no effect with `await: false`");
        }
        let output = is_awaited.then(|| output.unwrap_or(ShellOutput::Stdout));
        match self.one_of(&fields, &processes)? {
            ("shell", node) => self.action(|loader| loader.shell(node, output).map(Box::new).map(ActionCall::Shell)),
            ("script", node) => self.action(|loader| loader.script(node, output).map(Box::new).map(ActionCall::Script)),
            ("workflow", node) => self.child(&fields, node, is_awaited),
            _ => None,
        }
    }

    fn child(&mut self, run: &Fields<'a>, node: &'a Node, is_awaited: bool) -> Option<Kind> {
        if let Some(node) = run.get("return").filter(|_| is_awaited) {
            let help = "the task outputs what the child does; reshape that with `output.as`".to_owned();
            self.error(node.name_span(), "`return` does not go with `run.workflow`").help(help);
        }
        self.awaits_children |= is_awaited;
        let fields = self.fields(node, &["namespace", "name", "version", "input"]);
        let [namespace, name] = ["namespace", "name"].map(|key| match fields.get(key) {
            Some(node) if is_expression(node) => Some(self.template(node)),
            _ => self.identifier(&fields, key).map(|text| Template::Literal(text.into())),
        });
        let is_latest = |node: &Node| node.value.as_str().is_some_and(|text| text.eq_ignore_ascii_case("latest"));
        let version =
            fields.get("version").filter(|it| is_expression(it) || is_latest(it) || self.version(it).is_some());
        let version = version.map(|node| self.template(node)).unwrap_or_default();
        let input = fields.entry("input").map_or(Template::Literal(Value::empty_object()), |node| self.template(node));
        Some(Kind::Child(Box::new(ChildCall { namespace: namespace?, name: name?, version, input, is_awaited })))
    }

    fn shell(&mut self, node: &'a Node, output: Option<ShellOutput>) -> Option<ShellCall> {
        let fields = self.fields(node, &["command", "arguments", "environment", "stdin"]);
        let command = self.need(&fields, "command");
        if let Some(command) = command.filter(|command| is_expression(command)) {
            let help = "pass data in `arguments`, and read it as \"$1\"".to_owned();
            self.advise(Code::Injection, command.span(), "a computed command lets input become shell code").help(help);
        }
        let has_arguments = |node: &&Node| is_expression(node) || !node.children.is_empty();
        if let Some(arguments) = fields.get("arguments").filter(has_arguments)
            && let Some(text) = command.filter(|it| !is_expression(it)).and_then(|it| it.value.as_str())
            && argument_use(text) == ArgumentUse::Ignored
        {
            let help =
                "write \"$1\" or \"$@\" where they belong; only one simple command gets them at its end".to_owned();
            self.advise(Code::NoEffect, arguments.name_span(), "the command never reads its `arguments`").help(help);
        }
        self.refuse_blank(command);
        self.needs.insert(Need::Shell);
        let command = command.map(|node| self.template_of(node, "text")).unwrap_or_default();
        Some(self.process(&fields, command, output))
    }

    fn script(&mut self, node: &'a Node, output: Option<ShellOutput>) -> Option<ScriptCall> {
        let fields = self.fields(node, &["language", "code", "source", "arguments", "environment", "stdin"]);
        self.needs.insert(Need::Script);
        let (mut code, mut source) = (Template::Literal("".into()), None);
        match self.one_of(&fields, &["code", "source"]) {
            Some(("code", node)) if is_expression(node) => {
                let help = "pass data in `arguments` or `stdin`".to_owned();
                self.advise(Code::Injection, node.span(), "computed `code` lets input become code").help(help);
                code = self.template(node);
            }
            // `${ }` within it is JavaScript's.
            Some(("code", node)) => code = Template::Literal(self.text(node).unwrap_or_default().into()),
            Some((_, node)) => source = self.resource(node),
            None => {}
        }
        self.refuse_blank(fields.get("code"));
        let (process, node) = (self.process(&fields, code, output), self.need(&fields, "language")?);
        let language = match self.text(node)?.trim().to_lowercase().as_str() {
            "js" | "javascript" => Language::JavaScript,
            "python" => Language::Python,
            other => {
                self.unsupported(node.span(), format_args!("the script language `{other}`"))
                    .help("use `js` or `python`, or run it with `run.shell`".to_owned());
                return None;
            }
        };
        Some(ScriptCall { language, source, process })
    }

    /// Blank code would succeed, having done nothing.
    fn refuse_blank(&mut self, code: Option<&Node>) {
        let is_blank = |node: &&Node| node.value.as_str().is_some_and(|text| text.trim().is_empty());
        if let Some(node) = code.filter(is_blank).filter(|_| !self.is_stored) {
            self.error(node.name_span(), format!("`{}` is empty, so there is nothing to run", node.key));
        }
    }

    fn process(&mut self, fields: &Fields<'a>, command: Template, output: Option<ShellOutput>) -> ShellCall {
        let arguments = match fields.get("arguments") {
            Some(map) if map.is_map() => {
                Arguments::Pairs(map.children.iter().map(|it| (self.key_template(it), self.template(it))).collect())
            }
            other => Arguments::Whole(self.optional(other, "a list")),
        };
        ShellCall {
            arguments,
            environment: self.optional(fields.get("environment"), "a map"),
            stdin: fields.get("stdin").map(|node| self.template(node)),
            command,
            output,
        }
    }
}
