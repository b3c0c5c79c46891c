//! Loads a file of tests for a flow.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::errors::{ERROR_FIELDS, STATUS_RANGE};
use super::fields::Fields;
use super::{Diagnostic, Functions, InvalidFlow, Loader, Node, Severity};
use crate::definition::model::{Flow, Kind, Name, Task, Tasks};
use crate::definition::schedule::Trigger;
use crate::events::envelope::{self, Sender};
use crate::expr::environment::Environment;
use crate::expr::value::Value;
use crate::fault::{Fault, STANDARD_KINDS, standard_uri};
use crate::suggest::{choices, did_you_mean};
use crate::testkit::{Arrival, Call, Case, Expected, FATES, LaterStart, Stub};
use crate::time::{Timestamp, duration_of};

/// What a file gives to all its tests, and each may add to.
const SHARED: [&str; 3] = ["stubs", "secrets", "vars"];
const OWN: [&str; 8] = ["input", "now", "scheduledAt", "events", "starts", "cancelAt", "stopAt", "expect"];
/// 2030-01-01T00:00:00Z.
const START_MICROS: i64 = 1_893_456_000_000_000;

/// The path that the file gives for its flow, if it does.
pub fn flow_of_tests(source: &str) -> Result<Option<String>, InvalidFlow> {
    let path =
        |_: &mut Loader<'_>, root: &Node| Some(root.child("flow").and_then(|it| it.value.as_str()).map(str::to_owned));
    super::read(source, Functions::Any, path).map(|read| read.0)
}

pub fn load_tests(source: &str, flow: &Flow) -> Result<Vec<Case>, InvalidFlow> {
    super::read(source, Functions::Any, |loader, root| loader.cases(root, flow)).map(|read| read.0)
}

/// The names under which a flow's actions and children appear. A function that is one goes by its caller's name,
/// and an undo by its function's.
fn acting(flow: &Flow) -> BTreeSet<&str> {
    let extensions = flow.extensions.iter().flat_map(|it| [&it.before, &it.after]);
    let mut lists: Vec<&Tasks> =
        flow.functions.values().chain(flow.undos.values()).flat_map(|it| it.kind.lists()).chain(extensions).collect();
    let (mut names, mut list) = (BTreeSet::new(), Some(&flow.tasks));
    while let Some(tasks) = list {
        for task in tasks.by_name.values() {
            let callee = |task: &&Task| match &task.kind {
                Kind::Call { function, .. } => flow.functions.get(function),
                _ => None,
            };
            let mut chain = std::iter::successors(Some(task), callee).take(flow.functions.len() + 1);
            names
                .extend(chain.any(|it| matches!(it.kind, Kind::Action { .. } | Kind::Child(_))).then_some(&*task.name));
            lists.extend(task.kind.lists());
        }
        list = lists.pop();
    }
    names
}

fn full_type(kind: &str) -> String {
    if STANDARD_KINDS.contains(&kind) { standard_uri(kind) } else { kind.to_owned() }
}

impl<'a> Loader<'a> {
    fn cases(&mut self, root: &'a Node, flow: &Flow) -> Option<Vec<Case>> {
        let Some(tests) = root.child("tests").or(root.is_map().then_some(root)).filter(|it| !it.children.is_empty())
        else {
            self.error(root.span(), "there are no tests").help("list them under `tests`, as `- its name:`".to_owned());
            return None;
        };
        let file = self.fields(root, &[&["flow", "tests"][..], &SHARED].concat());
        file.get("flow").map(|node| self.text(node));
        if file.entry("tests").is_none() {
            self.error(tests.span(), "the file needs the key `tests`");
        }
        let names = Vec::from_iter(acting(flow));
        let tests = self.named_items(file.entry("tests")?, "test").into_iter();
        Some(tests.filter_map(|node| self.case(node, &file, flow, &names)).collect())
    }

    fn case(&mut self, node: &'a Node, file: &Fields<'a>, flow: &Flow, names: &[&str]) -> Option<Case> {
        let fields = self.fields(node, &[&OWN[..], &SHARED].concat());
        let [stubs, secrets, vars] = SHARED.map(|key| {
            Vec::from_iter([file, &fields].into_iter().filter_map(|it| it.get(key)).flat_map(|it| self.entries(it)))
        });
        let declared = Vec::from_iter(flow.secrets.iter().map(|name| &**name));
        for secret in secrets.iter().filter(|secret| !declared.contains(&&*secret.key)) {
            self.error(secret.name_span(), format!("`{}` is not in the flow's `use.secrets`", secret.key))
                .help(did_you_mean(&secret.key, declared.iter().copied()));
        }
        let secrets = secrets.iter().map(|secret| (secret.key.to_string(), secret.value.to_text()));
        let vars = Value::object(vars.iter().map(|var| (var.key.clone(), var.value.clone())));
        let start =
            fields.get("now").and_then(|node| self.moment(node)).unwrap_or(Timestamp::from_micros(START_MICROS));
        let is_timed = flow.schedule.as_ref().is_some_and(|it| !matches!(it.trigger, Trigger::On { .. }));
        let scheduled_at = fields.get("scheduledAt").and_then(|node| self.moment(node)).or(is_timed.then_some(start));
        let events = fields.get("events").map_or(&[][..], |node| self.items(node)).iter().enumerate();
        let mut events = Vec::from_iter(events.filter_map(|(at, node)| self.arrival(node, at + 1, start)));
        events.sort_by_key(|arrival| arrival.at);
        Some(Case {
            name: node.key.to_string(),
            line: Diagnostic::new(self.source, node.name_span(), Severity::Advice, String::new()).line,
            input: fields.entry("input").map_or_else(Value::empty_object, |node| node.value.clone()),
            start,
            scheduled_at,
            environment: Arc::new(Environment::new(secrets, vars)),
            stubs: HashMap::from_iter(stubs.into_iter().map(|node| self.stubs(node, names))),
            events,
            starts: fields.get("starts").map(|node| self.later_starts(node)).unwrap_or_default(),
            cancel_at: self.span(fields.get("cancelAt")),
            stop_at: self.span(fields.get("stopAt")),
            expected: self.need(&fields, "expect").map(|node| self.expected(node, names))?,
        })
    }

    fn later_starts(&mut self, list: &'a Node) -> Vec<LaterStart> {
        let mut starts = Vec::<LaterStart>::new();
        for node in self.items(list) {
            let fields = self.fields(node, &["at", "input"]);
            let at = self.span(fields.get("at")).unwrap_or_default();
            if starts.last().is_some_and(|last| last.at > at) {
                self.error(node.span(), "`starts` must be in the order of their times");
            }
            let input = fields.entry("input").map_or_else(Value::empty_object, |node| node.value.clone());
            starts.push(LaterStart { at, input });
        }
        starts
    }

    fn span(&mut self, node: Option<&Node>) -> Option<Duration> {
        node.and_then(|node| duration_of(&node.value).map_err(|problem| _ = self.error(node.span(), problem)).ok())
    }

    fn moment(&mut self, node: &'a Node) -> Option<Timestamp> {
        let time = self.text(node)?.trim().parse::<jiff::Timestamp>().ok().map(|time| time.as_microsecond());
        if time.is_none_or(|micros| micros < 0) {
            self.error(
                node.span(),
                format!("`{}` must be a time since 1970 with its offset, like 2030-01-31T09:00:00Z", node.key),
            );
        }
        time.map(Timestamp::from_micros)
    }

    fn check_acts(&mut self, name: &str, span: std::ops::Range<usize>, names: &[&str]) {
        if !names.contains(&name) {
            self.error(span, format!("the flow has no task `{name}` that calls or runs anything"))
                .help(choices(name, names));
        }
    }

    fn stubs(&mut self, node: &'a Node, names: &[&str]) -> (Name, Vec<Stub>) {
        self.check_acts(&node.key, node.name_span(), names);
        let nodes = if node.value.as_array().is_some() { &node.children } else { std::slice::from_ref(node) };
        (node.key.clone(), nodes.iter().map(|node| self.stub(node)).collect())
    }

    fn stub(&mut self, node: &'a Node) -> Stub {
        let fields = self.fields(node, &["output", "error", "takes"]);
        let takes = self.span(fields.get("takes")).unwrap_or_default();
        let Some(error) = fields.entry("error") else {
            return Stub {
                result: Ok(fields.entry("output").map(|node| node.value.clone()).unwrap_or_default()),
                takes,
            };
        };
        self.one_of(&fields, &["output", "error"]);
        let error = self.fields(error, &[&ERROR_FIELDS[..], &["retryAfter"]].concat());
        let status = error.get("status").and_then(|node| self.whole_number(node, STATUS_RANGE));
        let retry_after = self.span(error.get("retryAfter"));
        let [kind, title, detail, instance] =
            ["type", "title", "detail", "instance"].map(|key| self.text(error.get(key)?).map(str::to_owned));
        let fault = Fault::new(kind.as_deref().map(full_type).unwrap_or_default(), status.unwrap_or(500));
        Stub { result: Err(Fault { title, detail, instance, retry_after, ..fault }), takes }
    }

    fn arrival(&mut self, node: &'a Node, number: usize, start: Timestamp) -> Option<Arrival> {
        let attributes = ["type", "source", "subject", "id", "datacontenttype"];
        let fields = self.fields(node, &[&attributes[..], &["data", "attributes", "at", "direct"]].concat());
        self.need(&fields, "type");
        let at = self.span(fields.get("at")).unwrap_or_default();
        let defaults = [
            ("specversion", "1.0"),
            ("source", "/test"),
            ("id", &number.to_string()),
            ("time", &(start + at).to_string()),
        ];
        let mut event = Vec::from_iter(defaults.map(|(key, text)| (Name::from(key), Value::from(text))));
        let texts = attributes.iter().filter_map(|key| fields.entry(key)).filter(|node| self.text(node).is_some());
        let given = Vec::from_iter(texts.chain(fields.entry("data")));
        let others = fields.get("attributes").map_or(&[][..], |node| self.entries(node));
        event.extend(others.iter().chain(given).map(|node| (node.key.clone(), node.value.clone())));
        let event = Value::object(event);
        // A test may stand in for a webhook.
        if let Some(Err(problem)) = event.get("type").map(|_| envelope::check(&event, Sender::Hook)) {
            self.error(node.span(), format!("a host would refuse this event: {problem}"));
        }
        Some(Arrival { at, event, is_direct: self.flag(fields.get("direct"), false) })
    }

    fn expected(&mut self, node: &'a Node, names: &[&str]) -> Expected {
        let fields = self.fields(node, &["status", "output", "error", "calls", "events", "starts", "elapsed"]);
        let statuses = ["completed", "faulted", "cancelled", "waiting"].map(|status| (status, status));
        let implied = if fields.get("error").is_some() { "faulted" } else { "completed" };
        let status = fields.get("status").and_then(|node| self.choice(node, &statuses)).unwrap_or(implied);
        for (key, needed) in [("output", "completed"), ("error", "faulted")] {
            if let Some(node) = fields.entry(key).filter(|_| status != needed) {
                self.error(node.name_span(), format!("a flow that is {status} has no `{key}`"));
            }
        }
        let error = fields.get("error").map(|node| {
            self.fields(node, &ERROR_FIELDS);
            Value::object(node.children.iter().map(|field| match field.value.as_str() {
                Some(kind) if &*field.key == "type" => (field.key.clone(), full_type(kind).into()),
                _ => (field.key.clone(), field.value.clone()),
            }))
        });
        let calls = fields.entry("calls").map(|node| self.items(node));
        let events = fields.entry("events").map(|node| self.items(node));
        let event = |node: &Node| match node.value {
            Value::String(_) => Value::object([("type", node.value.clone())]),
            _ => node.value.clone(),
        };
        let fates = fields.entry("starts").map(|node| self.items(node));
        let mut fate = |node| self.choice(node, &FATES.map(|word| (word, word))).map(Value::from);
        Expected {
            starts: fates.map(|nodes| Value::array(nodes.iter().filter_map(&mut fate))),
            status,
            output: fields.entry("output").map(|node| node.value.clone()),
            error,
            elapsed: self.span(fields.get("elapsed")),
            calls: calls.map(|calls| calls.iter().filter_map(|node| self.expected_call(node, names)).collect()),
            events: events.map(|events| Value::array(events.iter().map(event))),
        }
    }

    fn expected_call(&mut self, node: &'a Node, names: &[&str]) -> Option<Call> {
        let (task, at, with) = match (&node.value, &node.children[..]) {
            (Value::String(name), _) => (name.shared(), None, None),
            (Value::Object(_), [call]) => {
                let fields = self.fields(call, &["at", "with"]);
                (call.key.clone(), self.span(fields.get("at")), fields.get("with").map(|node| node.value.clone()))
            }
            _ => {
                self.error(node.span(), "a call is written as `- taskName`, or as `- taskName: {at: ..., with: ...}`");
                return None;
            }
        };
        self.check_acts(&task, node.children.first().unwrap_or(node).name_span(), names);
        Some(Call { task, at, with, sends_text: false })
    }
}
