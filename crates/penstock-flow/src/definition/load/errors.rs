//! Loads the tasks that raise and catch errors, and retry policies.

use super::expressions::is_expression;
use super::fields::Fields;
use super::tasks::Targets;
use super::{Loader, Node};
use crate::definition::model::{Backoff, Guard, Kind, Retry, Span, Template, Try};
use crate::expr::value::Value;
use crate::lint::advice::Code;

pub(super) const ERROR_FIELDS: [&str; 5] = ["type", "status", "instance", "title", "detail"];
pub(super) const STATUS_RANGE: &str = "from 0 to 65535";

impl<'a> Loader<'a> {
    pub(super) fn raise(&mut self, node: &'a Node) -> Option<Kind> {
        let fields = self.fields(node, &["error"]);
        let error = self.need(&fields, "error")?;
        if is_expression(error) {
            return Some(Kind::Raise(self.template(error)));
        }
        let error = self.resolve(error, "errors")?;
        Some(Kind::Raise(self.error_template(error)))
    }

    pub(super) fn error_template(&mut self, node: &'a Node) -> Template {
        let fields = self.fields(node, &ERROR_FIELDS);
        let mut entries = Vec::new();
        for key in ERROR_FIELDS {
            let is_required = matches!(key, "type" | "status");
            let Some(field) = (if is_required { self.need(&fields, key) } else { fields.get(key) }) else { continue };
            let template = if key == "status" && !is_expression(field) {
                self.whole_number::<u16>(field, STATUS_RANGE);
                Template::Literal(field.value.clone())
            } else {
                self.template_of(field, "text")
            };
            entries.push((key.into(), template));
        }
        Template::Object(entries)
    }

    pub(super) fn try_task(
        &mut self,
        task: &Fields<'a>,
        settings: Option<Fields<'a>>,
        pointer: &str,
        targets: Targets<'_>,
    ) -> Option<Kind> {
        let tasks = self.tasks(task.entry("try")?, &format!("{pointer}/try"));
        let catch = self.need(task, "catch")?;
        let catch = self.fields(catch, &["errors", "as", "when", "exceptWhen", "retry", "do", "then"]);
        let variable = self.variable(catch.get("as"), "error");
        let mut retry = catch.get("retry").and_then(|node| self.resolve(node, "retries")).map(|node| {
            let fields = self.retry_fields(node);
            let guard = self.with_variables(&[&variable], |loader| loader.guard(&fields));
            Retry { guard, ..self.pacing(&fields) }
        });
        let setting = |name| settings.as_ref()?.get(name);
        let catches_cancel = self.flag(setting("catchCancel"), false);
        self.catches_cancel |= catches_cancel;
        self.takes_messages |= catch.get("retry").is_some();
        if catches_cancel {
            self.first_stored = self.first_stored.take().or_else(|| self.task.clone());
        }
        if let Some(node) = setting("catchCancel").filter(|_| catches_cancel && catch.get("do").is_none()) {
            self.error(node.name_span(), "`catchCancel` has no effect without `catch.do`");
        }
        match (&mut retry, setting("maxDelay")) {
            (Some(retry), Some(node)) => retry.max_delay = Some(self.own_duration(node)),
            (None, Some(node)) if catch.get("retry").is_none() => {
                self.error(node.name_span(), "`maxDelay` has no effect without `catch.retry`");
            }
            _ => {}
        }
        let (guard, handler) = self.with_variables(&[&variable], |loader| {
            (loader.guard(&catch), catch.get("do").map(|node| loader.tasks(node, &format!("{pointer}/catch/do"))))
        });
        let filter = catch.get("errors").map(|node| self.filter(node)).unwrap_or_default();
        let then = catch.get("then").map(|node| self.then(node, targets));
        Some(Kind::Try(Box::new(Try {
            tasks,
            filter,
            variable,
            guard,
            retry,
            handler,
            then,
            catches_cancel,
            is_undo: false,
        })))
    }

    fn filter(&mut self, node: &'a Node) -> Vec<(&'static str, Value)> {
        let Some(with) = self.fields(node, &["with"]).get("with") else { return Vec::new() };
        let known = [&ERROR_FIELDS[..], &["details"]].concat();
        let fields = self.fields(with, &known);
        let mut filter = Vec::new();
        for (key, field) in known.into_iter().filter_map(|key| Some((key, fields.entry(key)?))) {
            if is_expression(field) {
                let help = "for a condition, use `catch.when`".to_owned();
                self.error(field.span(), "a filter compares fixed values, and takes no expression").help(help);
            } else if key == "status" {
                self.whole_number::<u16>(field, STATUS_RANGE);
            } else if let Some(kind) = self.text(field).filter(|_| key == "type")
                && crate::fault::STANDARD_KINDS.contains(&kind)
            {
                let help = format!("write {}", crate::fault::standard_uri(kind));
                self.advise(Code::LikelyTypo, field.span(), format!("the type `{kind}` matches no standard error"))
                    .help(help);
            }
            filter.push((if key == "details" { "detail" } else { key }, field.value.clone()));
        }
        filter
    }

    fn guard(&mut self, fields: &Fields<'a>) -> Guard {
        Guard {
            when: fields.entry("when").and_then(|node| self.expression(node)),
            except_when: fields.entry("exceptWhen").and_then(|node| self.expression(node)),
        }
    }

    fn retry_fields(&mut self, node: &'a Node) -> Fields<'a> {
        self.fields(node, &["when", "exceptWhen", "delay", "backoff", "limit", "jitter"])
    }

    pub(super) fn retry(&mut self, node: &'a Node) -> Retry {
        let fields = self.retry_fields(node);
        Retry { guard: self.guard(&fields), ..self.pacing(&fields) }
    }

    /// The durations are evaluated when the `try` task begins, so they cannot see an error.
    fn pacing(&mut self, fields: &Fields<'a>) -> Retry {
        let mut retry = Retry {
            delay: fields.get("delay").map(|node| self.duration(node)),
            backoff: fields.get("backoff").and_then(|node| self.backoff(node)),
            jitter: fields.get("jitter").and_then(|node| self.jitter(node)),
            ..Retry::default()
        };
        let Some(limit) = fields.get("limit") else { return retry };
        let limit = self.fields(limit, &["attempt", "duration"]);
        retry.duration = limit.get("duration").map(|node| self.duration(node));
        if let Some(attempt) = limit.get("attempt") {
            let attempt = self.fields(attempt, &["count", "duration"]);
            retry.count = attempt.get("count").and_then(|node| self.whole_number(node, "from 0 to 4294967295"));
            retry.attempt_duration = attempt.get("duration").map(|node| self.duration(node));
        }
        retry
    }

    fn backoff(&mut self, node: &'a Node) -> Option<Backoff> {
        let kinds = ["constant", "linear", "exponential"];
        if let Some(word) = node.value.as_str().filter(|word| kinds.contains(word)) {
            self.error(node.span(), "`backoff` must be a map").help(format!("write `backoff: {{{word}: {{}}}}`"));
            return None;
        }
        let fields = self.fields(node, &kinds);
        let (kind, options) = self.one_of(&fields, &kinds)?;
        for option in self.entries(options) {
            let help = "a back-off is set by `delay` and `metadata.penstock.maxDelay`".to_owned();
            self.advise(Code::NoEffect, option.name_span(), format!("`{}` has no effect", option.key)).help(help);
        }
        Some(match kind {
            "linear" => Backoff::Linear,
            "exponential" => Backoff::Exponential,
            _ => Backoff::Constant,
        })
    }

    fn jitter(&mut self, node: &'a Node) -> Option<(Span, Span)> {
        let fields = self.fields(node, &["from", "to"]);
        let [from, to] = ["from", "to"].map(|key| self.need(&fields, key).map(|node| self.duration(node)));
        if let (Some(Span::Fixed(from)), Some(Span::Fixed(to))) = (&from, &to)
            && from > to
        {
            self.error(node.span(), "the jitter's `from` is longer than its `to`");
        }
        from.zip(to)
    }
}
