//! Loads `schedule`, and `metadata.penstock.schedule`.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::expressions::is_expression;
use super::{Loader, Node};
use crate::definition::cron_ranges::oversized_step;
use crate::definition::model::{Filter, Span, Template};
use crate::definition::schedule::{CatchUp, Cron, Overlap, Schedule, Trigger};
use crate::events::Read;
use crate::expr::value::Value;
use crate::lint::advice::Code;
use crate::time::time_zone;

pub(super) const TRIGGERS: [&str; 4] = ["cron", "every", "after", "on"];

/// Our options, and the triggers on which each has an effect.
const OPTIONS: [(&str, &[&str]); 4] = [
    ("timezone", &["cron"]),
    ("overlap", &["cron", "every", "on"]),
    ("catchUp", &["cron", "every"]),
    ("input", &["cron", "every", "after"]),
];

impl<'a> Loader<'a> {
    /// With `has_admission`, the flow has `singleton` or `debounce`, which decide what becomes of runs that overlap.
    pub(super) fn schedule(
        &mut self,
        node: Option<&'a Node>,
        options: Option<&'a Node>,
        has_admission: bool,
    ) -> Option<Schedule> {
        let Some(node) = node else {
            self.error(options?.name_span(), "`metadata.penstock.schedule` has no effect without a `schedule`");
            return None;
        };
        let fields = self.fields(node, &[&TRIGGERS[..], &["read"]].concat());
        let options = options.map(|node| self.fields(node, &OPTIONS.map(|option| option.0)));
        let option = |name| options.as_ref()?.get(name);
        let mut given = TRIGGERS.into_iter().filter_map(|key| Some((key, fields.entry(key)?)));
        if let Some(((first, _), (second, node))) = given.next().zip(given.next()) {
            self.unsupported(node.name_span(), format_args!("a `schedule` with both `{first}` and `{second}`"))
                .help("let a second flow have the other, and run this one as its child".to_owned());
            return None;
        }
        let (kind, node) = self.one_of(&fields, &TRIGGERS)?;
        let idle = OPTIONS.iter().filter(|it| !it.1.contains(&kind)).filter_map(|it| option(it.0));
        for node in idle.chain(fields.get("read").filter(|_| kind != "on")) {
            self.error(node.name_span(), format!("`{}` has no effect with `schedule.{kind}`", node.key));
        }
        let overlaps = [("skip", Overlap::Skip), ("allow", Overlap::Allow), ("cancel", Overlap::Cancel)];
        let overlap = option("overlap").and_then(|node| self.choice(node, &overlaps));
        if let Some(node) = option("overlap").filter(|_| has_admission && overlap != Some(Overlap::Allow)) {
            self.error(
                node.name_span(),
                "`overlap` would hold for all keys together, before `singleton` or `debounce` could",
            )
            .help("leave it out".to_owned());
        }
        let catch_ups = [("latest", CatchUp::Latest), ("all", CatchUp::All), ("none", CatchUp::None)];
        Some(Schedule {
            overlap: overlap.unwrap_or(if kind == "on" || has_admission { Overlap::Allow } else { Overlap::Skip }),
            catch_up: option("catchUp").and_then(|node| self.choice(node, &catch_ups)).unwrap_or(CatchUp::Latest),
            input: option("input").map_or_else(Value::empty_object, |node| self.fixed_input(node)),
            read: fields.get("read").and_then(|node| self.choice(node, &Read::WORDS)).unwrap_or(Read::Data),
            trigger: match kind {
                "cron" => Trigger::Cron(self.cron(node, option("timezone"))?.into()),
                "every" => Trigger::Every(self.interval(node)?),
                "after" => Trigger::After(self.interval(node)?),
                _ => self.events(node)?,
            },
        })
    }

    fn fixed_input(&mut self, node: &'a Node) -> Value {
        if !matches!(self.template(node), Template::Literal(_)) {
            self.unsupported(node.span(), "an expression in a schedule's `input`")
                .help("compute it in the flow's own `input.from`".to_owned());
        }
        node.value.clone()
    }

    fn interval(&mut self, node: &'a Node) -> Option<Duration> {
        let span = self.duration(node);
        self.period(node, span, "schedule")
    }

    pub(super) fn period(&mut self, node: &Node, span: Span, section: &str) -> Option<Duration> {
        let Span::Fixed(period) = span else {
            self.unsupported(node.span(), format_args!("an expression in `{section}.{}`", node.key));
            return None;
        };
        if period < Duration::from_millis(1) && crate::time::duration_of(&node.value).is_ok() {
            self.error(node.span(), format!("`{}` must be at least a millisecond", node.key));
        }
        Some(period)
    }

    fn cron(&mut self, node: &'a Node, zone: Option<&'a Node>) -> Option<Cron> {
        let zone = zone.and_then(|node| self.time_zone(node)).unwrap_or(TimeZone::UTC);
        let text = self.text(node)?;
        if let Some(step) = oversized_step(text) {
            let message = format!("the step of {step} is larger than its field, so it selects only the first value");
            self.advise(Code::LikelyTypo, node.span(), message)
                .help("for such a period use `every`, as in `every: PT90M`".to_owned());
        }
        Cron::new(text, zone).map_err(|problem| _ = self.error(node.span(), format!("invalid cron: {problem}"))).ok()
    }

    fn time_zone(&mut self, node: &'a Node) -> Option<TimeZone> {
        let name = self.text(node)?.trim();
        let zone = time_zone(name);
        if let Err(help) = &zone {
            self.error(node.span(), format!("unknown time zone `{name}`")).help(help.clone());
        }
        zone.ok()
    }

    fn events(&mut self, node: &'a Node) -> Option<Trigger> {
        let fields = self.fields(node, &["one", "any", "all", "until"]);
        self.refuse(&fields, "schedule.on.", &["until"]);
        let (strategy, filters) = self.strategy(&fields)?;
        let list = fields.entry(strategy)?;
        if strategy == "all" && filters.len() > 1 {
            self.unsupported(list.name_span(), "`schedule.on.all` with several filters")
                .help("start on one of them, and `listen` for the rest".to_owned());
        }
        let nodes = if strategy == "one" { std::slice::from_ref(list) } else { &list.children };
        let mut topics = Vec::new();
        for (at, Filter { pattern, own, expects, shared }) in filters.iter().enumerate() {
            let place = nodes.get(at).unwrap_or(list).span();
            let fixed = |expect: &Template| if let Template::Literal(it) = expect { Some(it.clone()) } else { None };
            match expects.iter().map(|expect| fixed(&expect.1)).collect::<Option<Vec<_>>>() {
                _ if !own.is_empty() => _ = self.unsupported(place, "a filter that reads a variable in `schedule.on`"),
                Some(values) if shared.is_empty() => topics.push(pattern.topic(&values)),
                _ => _ = self.unsupported(place, "`correlate` with no fixed `expect` in `schedule.on`"),
            }
            self.patterns.insert(pattern.text.clone());
        }
        topics.sort_unstable();
        topics.dedup();
        let kind = |filter: &'a Node| filter.child("with")?.child("type").filter(|kind| !is_expression(kind));
        let mut types = Vec::from_iter(nodes.iter().map(|it| kind(it).and_then(|it| it.value.as_str())));
        types.dedup();
        let types = Vec::from_iter(types.into_iter().map(|kind| kind.unwrap_or("a matching event"))).join(", ");
        Some(Trigger::On { topics, types: if types.is_empty() { "any event".to_owned() } else { types } })
    }
}
