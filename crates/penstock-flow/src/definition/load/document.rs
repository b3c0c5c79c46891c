//! Loads the top level of a flow: its identity, its declarations and its settings.

use std::collections::HashMap;
use std::time::Duration;

use super::fields::Fields;
use super::{Loader, Node};
use crate::definition::admission::{Debounce, Singleton};
use crate::definition::model::{Extension, Flow, Follow, Limit, Name, Priority, Residency, Task, Template};
use crate::lint::advice::Code;
use crate::suggest::closest;

const TOP_LEVEL: &[&str] = &["document", "input", "use", "do", "timeout", "output", "schedule", "evaluate"];
const DECLARATIONS: [&str; 5] = ["authentications", "errors", "functions", "retries", "timeouts"];
const MISSING_DECLARATIONS: [&str; 1] = ["catalogs"];
const SETTINGS: [&str; 16] = [
    "priority",
    "follow",
    "checkpoint",
    "timeToPersist",
    "timeToUnload",
    "onCompletion",
    "schedule",
    "labels",
    "fairnessKey",
    "fairnessWeight",
    "limit",
    "singleton",
    "debounce",
    "pool",
    "onFault",
    "silence",
];

#[derive(Default)]
struct Document<'a> {
    namespace: String,
    name: String,
    version: String,
    priority: Option<Priority>,
    follow: Option<Follow>,
    undoes_on_fault: bool,
    residency: Residency,
    schedule: Option<&'a Node>,
    limit: Option<Limit>,
    singleton: Option<Singleton<Option<Template>>>,
    debounce: Option<Debounce<Option<Template>>>,
    fairness_key: Option<Template>,
    fairness_weight: Option<Template>,
    labels: Vec<(Name, Template)>,
}

/// Whether it can be the name or the namespace of a flow.
pub(crate) fn is_identifier(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && text.trim_matches('-') == text
}

impl<'a> Loader<'a> {
    pub(super) fn flow(&mut self, root: &'a Node) -> Option<Flow> {
        if !root.is_map() {
            let help = "a flow is a map with the keys `document` and `do`".to_owned();
            let found = if self.source.trim().is_empty() { "the file is empty" } else { "this is not a flow" };
            self.error(root.span(), found).help(help);
            return None;
        }
        let fields = self.fields(root, TOP_LEVEL);
        let document = self.need(&fields, "document").map(|node| self.document(node)).unwrap_or_default();
        if let Some(node) = fields.get("evaluate") {
            self.evaluate(node);
        }
        let (functions, extensions) = fields.get("use").map(|node| self.declarations(node)).unwrap_or_default();
        self.check_zones(root);
        let has_admission = document.singleton.is_some() || document.debounce.is_some();
        Some(Flow {
            schedule: self.schedule(fields.entry("schedule"), document.schedule, has_admission),
            residency: document.residency,
            namespace: document.namespace,
            name: document.name,
            version: document.version,
            priority: document.priority,
            is_code: self.is_code,
            confined_to: Vec::new(),
            follow: document.follow,
            definition: root.value.clone(),
            input: self.stage(fields.get("input"), "from"),
            output: self.stage(fields.get("output"), "as"),
            timeout: fields.get("timeout").and_then(|node| self.timeout(node)),
            tasks: self.need(&fields, "do").map(|node| self.tasks(node, "/do")).unwrap_or_default(),
            functions,
            undos: std::mem::take(&mut self.undos),
            undoes_on_fault: document.undoes_on_fault,
            extensions,
            needs: std::mem::take(&mut self.needs),
            patterns: std::mem::take(&mut self.patterns),
            first_stored: self.first_stored.take(),
            secrets: std::mem::take(&mut self.secrets),
            limits: self.limits.keys().cloned().collect(),
            pooled_calls: std::mem::take(&mut self.pooled_calls),
            watches: std::mem::take(&mut self.watches),
            limit: document.limit,
            singleton: document.singleton,
            debounce: document.debounce,
            fairness_key: document.fairness_key,
            fairness_weight: document.fairness_weight,
            labels: document.labels,
            emits: self.emits,
            takes_messages: self.takes_messages || self.awaits_children,
            looks_back: self.looks_back,
            awaits_children: self.awaits_children,
            catches_cancel: self.catches_cancel,
            silenced: std::mem::take(&mut self.silenced),
            advice: Vec::new(),
        })
    }

    fn document(&mut self, node: &'a Node) -> Document<'a> {
        let fields =
            self.fields(node, &["dsl", "namespace", "name", "version", "title", "summary", "tags", "metadata"]);
        if let Some(node) = self.need(&fields, "dsl")
            && let Some(dsl) = self.version(node).filter(|dsl| !dsl.starts_with("1.0."))
        {
            self.unsupported(node.span(), format_args!("DSL version {dsl}")).help("write `dsl: '1.0.3'`".to_owned());
        }
        for node in ["title", "summary"].iter().filter_map(|key| fields.get(key)) {
            self.text(node);
        }
        if let Some(tags) = fields.get("tags") {
            self.entries(tags);
        }
        let known = Vec::from_iter(SETTINGS.into_iter().chain(self.may_be_code.then_some("code")));
        let settings = self.settings(fields.get("metadata"), &known);
        let setting = |name| settings.as_ref()?.get(name);
        if self.may_be_code && setting("code").is_some() {
            self.take_as_code();
        }
        setting("silence").inspect(|node| self.silence(node));
        self.default_pool = setting("pool").map(|node| self.pool(node));
        let levels = [("high", Priority::High), ("medium", Priority::Medium), ("low", Priority::Low)];
        let followed = [("patch", Follow::Patch), ("minor", Follow::Minor), ("none", Follow::None)];
        Document {
            undoes_on_fault: setting("onFault").and_then(|node| self.choice(node, &[("keep", false), ("undo", true)]))
                == Some(true),
            follow: setting("follow").and_then(|node| self.choice(node, &followed)),
            namespace: self.identifier(&fields, "namespace").unwrap_or_default(),
            name: self.identifier(&fields, "name").unwrap_or_default(),
            version: self.need(&fields, "version").and_then(|node| self.version(node)).unwrap_or_default().to_owned(),
            residency: settings.as_ref().map(|settings| self.residency(settings)).unwrap_or_default(),
            schedule: setting("schedule"),
            limit: setting("limit").and_then(|node| self.limit(node, Self::tag)),
            singleton: setting("singleton").map(|node| self.singleton(node)),
            debounce: setting("debounce").map(|node| self.debounce(node)),
            fairness_weight: setting("fairnessWeight").map(|node| self.fairness_weight(node)),
            fairness_key: setting("fairnessKey").map(|node| self.tag(node)),
            labels: setting("labels").map(|node| self.labels(node, Self::tag)).unwrap_or_default(),
            priority: setting("priority").and_then(|node| self.choice(node, &levels)),
        }
    }

    fn residency(&mut self, settings: &Fields<'a>) -> Residency {
        let (checkpoints, endings) = ([("actions", false), ("manual", true)], [("keep", false), ("delete", true)]);
        Residency {
            is_manual: settings.get("checkpoint").and_then(|node| self.choice(node, &checkpoints)),
            time_to_persist: settings.get("timeToPersist").map(|node| self.time_or_never(node)),
            time_to_unload: settings.get("timeToUnload").map(|node| self.time_or_never(node)),
            deletes_on_completion: settings.get("onCompletion").and_then(|node| self.choice(node, &endings)),
        }
    }

    fn time_or_never(&mut self, node: &Node) -> Option<Duration> {
        if node.value.as_str().is_some_and(|word| word.trim().eq_ignore_ascii_case("never")) {
            return None;
        }
        let help = || "write a duration, such as `10s`, or `never`".to_owned();
        crate::time::duration_of(&node.value).map_err(|problem| self.error(node.span(), problem).help(help())).ok()
    }

    /// Our keys, under `metadata.penstock`. The rest of `metadata` belongs to the author.
    pub(super) fn settings(&mut self, metadata: Option<&'a Node>, known: &[&'static str]) -> Option<Fields<'a>> {
        let entries = self.entries(metadata?);
        for entry in entries.iter().filter(|entry| &*entry.key != "penstock") {
            let help = if closest(&entry.key, ["penstock"]).is_some() {
                "did you mean `penstock`?".to_owned()
            } else if known.contains(&&*entry.key) {
                format!("Penstock reads `metadata.penstock.{}`", entry.key)
            } else {
                continue;
            };
            self.advise(Code::NoEffect, entry.name_span(), format!("`metadata.{}` has no effect", entry.key))
                .help(help);
        }
        Some(self.fields(metadata?.child("penstock")?, known))
    }

    pub(super) fn identifier(&mut self, fields: &Fields<'a>, key: &str) -> Option<String> {
        let node = self.need(fields, key)?;
        let text = self.text(node)?;
        if !is_identifier(text) {
            let help = "use up to 63 ASCII letters, digits and inner hyphens".to_owned();
            self.error(node.span(), format!("`{text}` cannot be a {key}")).help(help);
        }
        Some(text.to_owned())
    }

    pub(super) fn version(&mut self, node: &'a Node) -> Option<&'a str> {
        let version = node.value.as_str().filter(|text| semver::Version::parse(text).is_ok());
        if version.is_none() {
            let message = format!("{} must be a semantic version of three numbers, like '1.0.0'", node.label());
            self.error(node.span(), message);
        }
        version
    }

    fn evaluate(&mut self, node: &'a Node) {
        let fields = self.fields(node, &["language", "mode"]);
        if let Some(node) = fields.get("language")
            && let Some(language) = self.text(node).filter(|language| !language.eq_ignore_ascii_case("jq"))
        {
            self.unsupported(node.span(), format_args!("the expression language `{language}`"));
        }
        if let Some(node) = fields.get("mode")
            && self.choice(node, &[("strict", false), ("loose", true)]) == Some(true)
        {
            self.unsupported(node.span(), "`evaluate.mode: loose`");
        }
    }

    /// Reads `use`, and gives its functions and extensions.
    fn declarations(&mut self, node: &'a Node) -> (HashMap<Name, Task>, Vec<Extension>) {
        let fields =
            self.fields(node, &[&DECLARATIONS[..], &["extensions", "secrets"], &MISSING_DECLARATIONS].concat());
        self.refuse(&fields, "use.", &MISSING_DECLARATIONS);
        self.declared = DECLARATIONS.iter().filter_map(|section| Some((*section, fields.get(section)?))).collect();
        let secrets = fields.get("secrets").map_or(&[][..], |node| self.items(node));
        self.secrets = secrets.iter().filter_map(|name| self.text(name)).map(Name::from).collect();

        // Each is checked here in case nothing names it, and again with the variables of each place that does.
        let variables = self.variables.take();
        for section in DECLARATIONS.into_iter().filter(|section| *section != "functions") {
            for entry in fields.get(section).map_or(&[][..], |node| self.entries(node)) {
                match section {
                    _ if !entry.is_map() => self.wrong_type(entry, "a map"),
                    "authentications" => drop(self.authentication_policy(entry)),
                    "errors" => drop(self.error_template(entry)),
                    "retries" => drop(self.retry(entry)),
                    _ => drop(self.timeout(entry)),
                }
            }
        }
        self.variables = variables;

        let functions = fields.get("functions").map_or(&[][..], |node| self.entries(node));
        let functions = functions.iter().filter_map(|node| Some((node.key.clone(), self.function(node)?))).collect();
        (functions, fields.get("extensions").map(|node| self.extensions(node)).unwrap_or_default())
    }
}
