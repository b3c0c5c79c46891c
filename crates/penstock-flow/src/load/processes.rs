//! Loads `run`: a command, a script, or another flow.

use super::expressions::is_expression;
use super::fields::Fields;
use super::{Loader, Node};
use crate::action::ShellOutput;
use crate::model::{ActionCall, ChildCall, Kind, Need, ShellCall, Template};
use crate::value::Value;

const MISSING_PROCESSES: [&str; 2] = ["container", "script"];

impl<'a> Loader<'a> {
    pub(super) fn run(&mut self, node: &'a Node) -> Option<Kind> {
        let processes = [&["shell", "workflow"][..], &MISSING_PROCESSES].concat();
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
            self.advise(node.name_span(), "`return` has no effect with `await: false`");
        }
        let shell = match self.one_of(&fields, &processes)? {
            ("shell", shell) => shell,
            ("workflow", flow) => return self.child(&fields, flow, is_awaited),
            _ => return None,
        };
        self.needs.insert(Need::Shell);
        let output = is_awaited.then(|| output.unwrap_or(ShellOutput::Stdout));
        self.action(|loader| loader.shell(shell, output).map(Box::new).map(ActionCall::Shell))
    }

    fn child(&mut self, run: &Fields<'a>, node: &'a Node, is_awaited: bool) -> Option<Kind> {
        if let Some(node) = run.get("return").filter(|_| is_awaited) {
            let help = "the task outputs what the child does; reshape that with `output.as`".to_owned();
            self.error(node.name_span(), "`return` does not go with `run.workflow`").help(help);
        }
        self.takes_mail |= is_awaited;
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
            self.advise(command.span(), "a computed command lets input become shell code").help(help);
        }
        Some(ShellCall {
            arguments: self.optional(fields.get("arguments"), "a list"),
            environment: self.optional(fields.get("environment"), "a map"),
            stdin: fields.get("stdin").map(|node| self.template(node)),
            command: self.template_of(command?, "text"),
            output,
        })
    }
}
