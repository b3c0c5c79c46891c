//! Loads `listen`: its filters, when it ends, and what it does with each event.

use super::fields::Fields;
use super::{Loader, Node};
use crate::definition::model::{Each, Expr, Filter, Kind, Listen, Until};
use crate::events::lifecycle::{FAMILIES, TYPES};
use crate::events::{Pattern, Read, Test};
use crate::expr::value::Value;
use crate::lint::advice::Code;
use crate::suggest::closest;
use crate::time::Timestamp;

const STRATEGIES: [&str; 3] = ["one", "any", "all"];

impl<'a> Loader<'a> {
    pub(super) fn listen(&mut self, task: &Fields<'a>, node: &'a Node, pointer: &str) -> Option<Kind> {
        let fields = self.fields(node, &["to", "read"]);
        let read = fields.get("read").and_then(|node| self.choice(node, &Read::WORDS)).unwrap_or(Read::Data);
        let each = self.each_event(task.get("foreach"), pointer);
        let to = self.need(&fields, "to")?;
        let to = self.fields(to, &["one", "any", "all", "until"]);
        let (strategy, mut filters) = self.strategy(&to)?;
        let wanted = filters.len();
        let until = match to.entry("until") {
            None if strategy == "all" => Until::All,
            None => Until::First,
            Some(until) if strategy != "any" => {
                self.error(until.name_span(), "`until` goes only with `any`");
                return None;
            }
            Some(until) if until.is_map() => {
                let until = self.fields(until, &STRATEGIES);
                let (strategy, ending) = self.strategy(&until)?;
                filters.extend(ending);
                Until::Events { needs_all: strategy == "all" }
            }
            Some(until) => match self.expression(until)? {
                never if never.code == "false" => Until::Never,
                condition => Until::Condition(condition),
            },
        };
        self.takes_messages = true;
        self.looks_back |= filters.iter().any(|filter| filter.pattern.is_correlated());
        self.patterns.extend(filters.iter().map(|filter| filter.pattern.text.clone()));
        Some(Kind::Listen(Box::new(Listen { filters, wanted, until, read, each })))
    }

    pub(super) fn strategy(&mut self, fields: &Fields<'a>) -> Option<(&'static str, Vec<Filter>)> {
        let (strategy, node) = self.one_of(fields, &STRATEGIES)?;
        let nodes = if strategy == "one" { std::slice::from_ref(node) } else { self.items(node) };
        let mut filters: Vec<_> = nodes.iter().map(|node| self.event_filter(node)).collect();
        if strategy == "all" && node.value.as_array().is_some_and(<[_]>::is_empty) {
            self.error(node.span(), "`all` needs at least one filter");
        } else if filters.is_empty() {
            let pattern = Pattern::new(Value::empty_object(), [])?;
            filters.push(Some(Filter { pattern, own: Vec::new(), expects: Vec::new(), shared: Vec::new() }));
        }
        Some((strategy, filters.into_iter().collect::<Option<_>>()?))
    }

    fn event_filter(&mut self, node: &'a Node) -> Option<Filter> {
        let fields = self.fields(node, &["with", "correlate"]);
        let (mut from, mut expects, mut shared) = (Vec::new(), Vec::new(), Vec::new());
        for key in fields.get("correlate").map_or(&[][..], |node| self.entries(node)) {
            let parts = self.fields(key, &["from", "expect"]);
            let expect = parts.entry("expect").map(|node| self.template(node));
            let Some(node) = self.need(&parts, "from") else { continue };
            let Some(expr) = self.expression(node) else { continue };
            if let Some(variable) = expr.program.variables().first() {
                let help = "it reads only the event; the instance's side belongs in `expect`".to_owned();
                self.error(node.span(), format!("`from` cannot read `${variable}`")).help(help);
            }
            match expect {
                Some(expect) => {
                    from.push(expr.code.as_str().into());
                    expects.push((key.key.clone(), expect));
                }
                None => shared.push((key.key.clone(), expr)),
            }
        }
        let with = self.need(&fields, "with")?;
        let (mut common, mut own) = (Vec::new(), Vec::new());
        for attribute in self.entries(with) {
            // For its errors and advice.
            self.template(attribute);
            let standard = || crate::machine::TEXT_ATTRIBUTES.into_iter().chain(["data"]);
            if let Some(meant) =
                closest(&attribute.key, standard()).filter(|_| standard().all(|it| it != &*attribute.key))
            {
                self.advise(
                    Code::LikelyTypo,
                    attribute.name_span(),
                    format!("`{}` is taken for an extension attribute", attribute.key),
                )
                .help(format!("did you mean `{meant}`?"));
            }
            if &*attribute.key == "type" {
                self.watch(attribute);
            }
            match Test::of_attribute(&attribute.key, &attribute.value) {
                Some(test) if test.reads_variables() => own.push((attribute.key.clone(), test)),
                _ => common.push((attribute.key.clone(), attribute.value.clone())),
            }
        }
        if with.children.is_empty() && (with.is_map() || with.value == Value::Null) {
            self.error(with.span(), "a filter needs at least one attribute, such as `type`");
        }
        Some(Filter { pattern: Pattern::new(Value::object(common), from)?, own, expects, shared })
    }

    /// Notes the lifecycle events that a filter's `type` admits. They are published only for such a filter.
    fn watch(&mut self, kind: &Node) {
        let Some(test) = Test::of_attribute("type", &kind.value).filter(|test| !test.reads_variables()) else { return };
        let evaluate = |expr: &Expr, data: &Value| expr.program.evaluate(data, &[], Timestamp::default()).ok();
        let admitted = Vec::from_iter((0..TYPES.len()).filter(|at| test.passes(&TYPES[*at].into(), &evaluate)));
        let is_lifecycle = |text: &str| FAMILIES.iter().any(|family| text.starts_with(family));
        if let Some(text) = kind.value.as_str().filter(|text| is_lifecycle(text) && admitted.is_empty()) {
            self.unsupported(kind.span(), format_args!("the lifecycle event `{text}`"))
                .help(format!("these are published: {}", TYPES.join(", ")));
        }
        self.watches.extend(admitted);
    }

    fn each_event(&mut self, node: Option<&'a Node>, pointer: &str) -> Each {
        let Some(node) = node else { return Each::default() };
        let fields = self.fields(node, &["item", "at", "do", "output", "export"]);
        let (item, at) = (self.variable(fields.get("item"), "item"), self.variable(fields.get("at"), "index"));
        if item == at {
            self.error(node.span(), format!("the item and its index cannot both be named `{at}`"));
        }
        self.with_variables(&[&item, &at], |loader| Each {
            tasks: fields
                .get("do")
                .map(|node| loader.tasks(node, &format!("{pointer}/foreach/do")))
                .unwrap_or_default(),
            output: loader.stage(fields.get("output"), "as"),
            export: loader.stage(fields.get("export"), "as"),
            item: item.clone(),
            at: at.clone(),
        })
    }
}
