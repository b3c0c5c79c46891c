//! Loads lists of tasks, what all tasks share, and the tasks that steer a flow.

use super::fields::Fields;
use super::{Loader, Node, Severity};
use crate::definition::model::{Kind, Loop, Need, Task, Tasks, Template, Then};
use crate::expr::value::Value;
use crate::lint::advice::Code;
use crate::suggest::{choices, closest};

const SHARED_KEYS: &[&str] = &["if", "input", "output", "export", "timeout", "then", "metadata"];

/// The keys of each type of task, the first of which names it. `for` precedes `do`, which it contains.
const TYPES: &[&[&str]] = &[
    &["for", "while", "do"],
    &["call", "with"],
    &["try", "catch"],
    &["listen", "foreach"],
    &["emit"],
    &["fork"],
    &["raise"],
    &["run"],
    &["set"],
    &["switch"],
    &["wait"],
    &["do"],
];

/// Every turn and every snapshot visits each pass that is under way.
const MAX_CONCURRENCY: usize = 1000;

/// The key that names a task's type.
pub(super) fn keyword_of(task: &Node) -> Option<&'static str> {
    TYPES.iter().map(|keys| keys[0]).find(|keyword| task.child(keyword).is_some())
}

pub(super) fn pointer_to(list: &str, index: usize, name: &str) -> String {
    format!("{list}/{index}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// Where a task may go next.
#[derive(Clone, Copy)]
pub(super) enum Targets<'s> {
    Siblings(&'s [&'s str]),
    /// None, because the task is this.
    Alone(&'static str),
}

impl<'a> Loader<'a> {
    pub(super) fn tasks(&mut self, node: &'a Node, pointer: &str) -> Tasks {
        self.list(node, pointer, None)
    }

    fn list(&mut self, node: &'a Node, pointer: &str, alone: Option<&'static str>) -> Tasks {
        let named = self.named_items(node, "task");
        let names: Vec<&str> = named.iter().map(|task| &*task.key).collect();
        let targets = alone.map_or(Targets::Siblings(&names), Targets::Alone);
        let mut tasks = Tasks::default();
        for (index, node) in named.iter().enumerate() {
            // Further errors would be dropped, and finding each one's suggestion takes a while.
            if !self.has_room_for(Severity::Error) {
                break;
            }
            if let Some(task) = self.task(node, &pointer_to(pointer, index, &node.key), targets) {
                let is_behind = |name: &str| name == &*task.name || tasks.by_name.contains_key(name);
                tasks.jumps_back |= task.jumps().iter().any(|then| matches!(then, Then::Goto(to) if is_behind(to)));
                tasks.by_name.insert(task.name.clone(), task);
            }
        }
        tasks
    }

    pub(super) fn function(&mut self, node: &'a Node) -> Option<Task> {
        if super::actions::is_built_in(&node.key) {
            self.advise(
                Code::NoEffect,
                node.name_span(),
                format!("`call: {}` is built in, so this function is never called", node.key),
            );
        }
        self.task(node, "", Targets::Alone("function"))
    }

    fn task(&mut self, node: &'a Node, pointer: &str, targets: Targets<'_>) -> Option<Task> {
        let outer = self.task.replace(node.key.clone());
        let task = self.task_type(node).and_then(|keys| self.typed_task(node, keys, pointer, targets));
        self.task = outer;
        task
    }

    fn task_type(&mut self, node: &'a Node) -> Option<&'static [&'static str]> {
        if !node.is_map() {
            self.wrong_type(node, "a map with the task's keys");
            return None;
        }
        let keys = || node.children.iter().map(|child| &*child.key).filter(|key| !SHARED_KEYS.contains(key));
        let is_known = |key: &str| TYPES.iter().any(|keys| keys.contains(&key));
        let exact = |name: &str| node.child(name).is_some();
        let misspelt = |name: &str| keys().any(|key| !is_known(key) && closest(key, [name]).is_some());
        // A misspelt `for` would otherwise leave a well-formed `do`.
        let found = (TYPES.iter().find(|keys| exact(keys[0]) && !(keys[0] == "do" && misspelt("for"))))
            .or_else(|| TYPES.iter().find(|keys| misspelt(keys[0])));
        if found.is_none() {
            let mut names: Vec<_> = TYPES.iter().map(|keys| keys[0]).collect();
            names.sort_unstable();
            let given = keys().next().map(|key| format!(" (`{key}` is not one)")).unwrap_or_default();
            self.error(node.name_span(), format!("the task `{}` has no type{given}", node.key))
                .help(choices("", &names));
        }
        found.copied()
    }

    fn typed_task(
        &mut self,
        node: &'a Node,
        keys: &[&'static str],
        pointer: &str,
        targets: Targets<'_>,
    ) -> Option<Task> {
        let fields = self.fields(node, &[keys, SHARED_KEYS].concat());
        let own_settings: &[&str] = match keys[0] {
            "try" => &["maxDelay", "catchCancel"],
            "for" => &["concurrency"],
            "do" => &["persist", "transaction"],
            _ => &[],
        };
        let has_undo = ["metadata", "penstock", "undo"].into_iter().try_fold(node, Node::child).is_some();
        let pool: &[&str] = if keys[0] == "call" || has_undo { &["pool"] } else { &[] };
        let known = [own_settings, pool, &["limit", "idempotencyKey", "labels", "undo"]].concat();
        let settings = self.settings(fields.get("metadata"), &known);
        let [pool, undo] = ["pool", "undo"].map(|name| settings.as_ref()?.get(name));
        if let Some(pool) = pool {
            self.check_pool_is_used(pool, [fields.get("call"), undo]);
        }
        let undo = undo.and_then(|node| self.undo(node, pool));
        let key = settings.as_ref().and_then(|it| it.get("idempotencyKey"));
        let limit =
            settings.as_ref().and_then(|it| it.get("limit")).and_then(|node| self.limit(node, Self::task_label));
        let labels = settings.as_ref().and_then(|it| it.get("labels")).map(|node| self.labels(node, Self::task_label));
        let body = fields.entry(keys[0])?;
        let mut kind = match keys[0] {
            "set" if body.value == Value::Null => {
                self.wrong_type(body, "a map or an expression");
                None
            }
            "set" => Some(Kind::Set(self.template(body))),
            "do" => Some(self.do_task(body, settings, pointer)),
            "for" => self.for_task(&fields, settings.and_then(|it| it.get("concurrency")), pointer),
            "fork" => self.fork(body, pointer),
            "switch" => Some(self.switch(body, targets)),
            "try" => self.try_task(&fields, settings, pointer, targets),
            "raise" => self.raise(body),
            "emit" => self.emit(body),
            "wait" => Some(Kind::Wait(self.duration(body))),
            "listen" => self.listen(&fields, body, pointer),
            "call" => self.call(&fields, body, pool),
            _ => self.run(body),
        };
        let needs_store = kind.as_ref().is_some_and(|kind| {
            kind.pooled().is_some() || matches!(kind.label(), "wait" | "listen" | "persist" | "sql" | "workflow")
        });
        if needs_store {
            self.first_stored.get_or_insert(node.key.clone());
        }
        let key = key.zip(kind.as_mut()).and_then(|(node, kind)| self.idempotency_key(node, kind));
        Some(Task {
            name: node.key.clone(),
            pointer: pointer.into(),
            definition: node.value.clone(),
            keyword: keys[0],
            condition: fields.entry("if").and_then(|node| self.expression(node)),
            input: self.stage(fields.get("input"), "from"),
            output: self.stage(fields.get("output"), "as"),
            export: self.stage(fields.get("export"), "as"),
            timeout: fields.get("timeout").and_then(|node| self.timeout(node)),
            then: fields.get("then").map(|node| self.then(node, targets)).unwrap_or_default(),
            limit,
            key,
            labels: labels.unwrap_or_default(),
            undo,
            kind: kind?,
        })
    }

    fn idempotency_key(&mut self, node: &'a Node, kind: &mut Kind) -> Option<Template> {
        if !kind.has_keys() || kind.label() == "sql" || kind.label() == "transaction" {
            self.error(node.name_span(), format!("`idempotencyKey` has no effect on a `{}` task", kind.label()));
            return None;
        } else if !super::expressions::is_expression(node) {
            let help = "compute it from what tells this action from others, as in `${ \"pay-\\(.id)\" }`".to_owned();
            self.error(node.span(), "a fixed `idempotencyKey` would be shared by every instance").help(help);
            return None;
        }
        let key = self.template(node);
        if let (Kind::Action { reads_context, .. }, Template::Expr(expr)) = (kind, &key) {
            *reads_context |= expr.program.variables().iter().any(|name| &**name == "context");
        }
        Some(key)
    }

    pub(super) fn then(&mut self, node: &'a Node, targets: Targets<'_>) -> Then {
        match (self.text(node), targets) {
            (Some("continue") | None, _) => {}
            (Some("exit"), _) => return Then::Exit,
            (Some("end"), _) => return Then::End,
            (Some(name), Targets::Siblings(names)) if names.contains(&name) => return Then::Goto(name.into()),
            (Some(name), Targets::Siblings(names)) => {
                let help = choices(name, &[names, &["continue", "exit", "end"]].concat());
                self.error(node.span(), format!("there is no task `{name}` in this list")).help(help);
            }
            (Some(name), Targets::Alone(what)) => {
                let help = "it may only `continue`, `exit` or `end`".to_owned();
                self.error(node.span(), format!("a {what} cannot jump to `{name}`")).help(help);
            }
        }
        Then::Continue
    }

    fn do_task(&mut self, node: &'a Node, settings: Option<Fields<'a>>, pointer: &str) -> Kind {
        let setting = |name| settings.as_ref()?.get(name);
        let is_transaction = self.flag(setting("transaction"), false);
        let persists = self.flag(setting("persist"), !is_transaction);
        if let Some(node) = setting("persist").filter(|_| persists && is_transaction) {
            self.error(node.span(), "a transaction is a no-persist zone, so `persist` cannot be true");
        }
        self.needs.extend(is_transaction.then_some(Need::Sql));
        // So that a quick start names the block, and not a task inside it.
        if is_transaction && self.first_stored.is_none() {
            self.first_stored = self.task.clone();
        }
        let tasks = self.tasks(node, &format!("{pointer}/do"));
        if persists { Kind::Do(tasks) } else { Kind::Zone { tasks, is_transaction } }
    }

    fn for_task(&mut self, task: &Fields<'a>, concurrency: Option<&'a Node>, pointer: &str) -> Option<Kind> {
        let concurrency = concurrency.and_then(|node| {
            let count = node.value.as_number().and_then(|number| usize::try_from(number.as_int()?).ok());
            count.filter(|count| (1..=MAX_CONCURRENCY).contains(count)).or_else(|| {
                self.wrong_type(node, &format!("a whole number from 1 to {MAX_CONCURRENCY}"));
                None
            })
        });
        let node = task.entry("for")?;
        let fields = self.fields(node, &["each", "in", "at"]);
        let (each, at) = (self.variable(fields.get("each"), "item"), self.variable(fields.get("at"), "index"));
        if each == at {
            self.error(node.span(), format!("the item and its index cannot both be named `{at}`"));
        }
        let items = self.need(&fields, "in").map(|items| match items.value {
            Value::String(_) => self.transform(items),
            _ => self.template_of(items, "a list"),
        });
        let (condition, tasks) = self.with_variables(&[&each, &at], |loader| {
            let condition = task.entry("while").and_then(|node| loader.expression(node));
            (condition, loader.need(task, "do").map(|node| loader.tasks(node, &format!("{pointer}/do"))))
        });
        Some(Kind::For(Loop { each, at, items: items?, condition, tasks: tasks?, concurrency }))
    }

    fn fork(&mut self, node: &'a Node, pointer: &str) -> Option<Kind> {
        let fields = self.fields(node, &["branches", "compete"]);
        let compete = self.flag(fields.get("compete"), false);
        let branches = self.need(&fields, "branches")?;
        Some(Kind::Fork { branches: self.list(branches, &format!("{pointer}/fork/branches"), Some("branch")), compete })
    }

    fn switch(&mut self, node: &'a Node, targets: Targets<'_>) -> Kind {
        if node.value.as_array().is_some_and(<[_]>::is_empty) {
            self.error(node.span(), "`switch` needs at least one case");
        }
        let (mut cases, mut default) = (Vec::new(), None);
        for case in self.named_items(node, "case") {
            let fields = self.fields(case, &["when", "then"]);
            let then = self.need(&fields, "then").map(|node| self.then(node, targets)).unwrap_or_default();
            if let Some(when) = fields.entry("when") {
                cases.extend(self.expression(when).map(|when| (when, then)));
            } else if default.replace(then).is_some() {
                let help = "only one case may go without `when`".to_owned();
                self.error(case.name_span(), format!("`{}` is a second default case", case.key)).help(help);
            }
        }
        Kind::Switch { cases, default }
    }

    fn emit(&mut self, node: &'a Node) -> Option<Kind> {
        let fields = self.fields(node, &["event"]);
        let event = self.need(&fields, "event")?;
        let fields = self.fields(event, &["with"]);
        let with = self.need(&fields, "with")?;
        for attribute in self.entries(with) {
            if crate::machine::TEXT_ATTRIBUTES.contains(&&*attribute.key) {
                self.text(attribute);
            }
        }
        if with.child("type").is_none() && (with.is_map() || with.value == Value::Null) {
            let misspelt = with.children.iter().find(|attribute| closest(&attribute.key, ["type"]).is_some());
            self.error(misspelt.map_or(with.span(), Node::name_span), "an event needs the key `type`")
                .help(misspelt.map(|_| "did you mean `type`?".to_owned()));
        }
        self.emits = true;
        Some(Kind::Emit(self.template(with)))
    }

    /// The arguments of a function.
    pub(super) fn arguments(&mut self, with: Option<&'a Node>) -> Template {
        with.map_or(Template::Literal(Value::empty_object()), |with| self.template_of(with, "a map"))
    }
}
