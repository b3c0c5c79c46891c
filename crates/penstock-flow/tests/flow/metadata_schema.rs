//! `schema/flow.json`, which editors read, agrees with the loader about `metadata.penstock`.

use std::collections::BTreeSet;

use penstock_flow::lint::advice::Code;
use penstock_flow::parse_yaml;
use serde_json::Value as Json;

use crate::runner::{diagnostics, source};

const SCHEMA: &str = include_str!("../../../../schema/flow.json");
/// It resembles no known word, so the loader answers it with a list of all that it knows.
const UNKNOWN: &str = "zzzzzzzz";

/// A task of each type, and the schema's definition of its options.
const TASKS: [(&str, &str); 12] = [
    ("call: act", "callOptions"),
    ("do: [b: {wait: PT1S}]", "doOptions"),
    ("for: {in: .items}, do: [b: {wait: PT1S}]", "forOptions"),
    ("try: [b: {wait: PT1S}], catch: {}", "tryOptions"),
    ("emit: {event: {with: {type: t}}}", "commonOptions"),
    ("fork: {branches: [b: {wait: PT1S}]}", "commonOptions"),
    ("listen: {to: {one: {with: {type: t}}}}", "commonOptions"),
    ("raise: {error: {type: 'https://a.example/e', status: 400}}", "commonOptions"),
    ("run: {shell: {command: ls}}", "commonOptions"),
    ("set: {a: 1}", "commonOptions"),
    ("switch: [b: {then: end}]", "commonOptions"),
    ("wait: PT1S", "commonOptions"),
];

fn schema() -> Json {
    serde_json::from_str(SCHEMA).unwrap()
}

fn is_valid(file: &str) -> bool {
    let file: Json = serde_json::from_str(&parse_yaml(file).unwrap().to_json()).unwrap();
    jsonschema::validator_for(&schema()).unwrap().is_valid(&file)
}

fn flow_with(options: &str) -> String {
    let document = "dsl: '1.0.3', namespace: test, name: sample, version: '0.1.0'";
    let rest = "schedule: {cron: '@daily'}\ndo: [a: {wait: PT1S}]";
    format!("document: {{{document}, metadata: {{penstock: {{{options}}}}}}}\n{rest}")
}

fn task_with(task: &str, options: &str) -> String {
    source(&format!("- a: {{{task}, metadata: {{penstock: {{{options}}}}}}}"))
}

/// The words that the loader would take in the place where `file` has [`UNKNOWN`].
#[track_caller]
fn known_to_loader(file: &str) -> BTreeSet<String> {
    let found = diagnostics(file);
    let help = found.iter().find(|it| it.message.contains(UNKNOWN)).and_then(|it| it.help.as_deref());
    let list = help.and_then(|help| help.strip_prefix("expected one of: "));
    list.unwrap_or_else(|| panic!("no list of words in {found:#?}")).split(", ").map(str::to_owned).collect()
}

fn keys(map: &Json) -> BTreeSet<String> {
    map["properties"].as_object().unwrap().keys().cloned().collect()
}

fn choices(option: &Json) -> BTreeSet<String> {
    option["enum"].as_array().unwrap().iter().map(|word| word.as_str().unwrap().to_owned()).collect()
}

/// Compares the keys or the choices of `option`, and of all within it. `file` makes a flow that gives it a value.
fn assert_agrees(option: &Json, file: &dyn Fn(&str) -> String) {
    if option.get("enum").is_some() {
        let file = file(UNKNOWN);
        assert_eq!(choices(option), known_to_loader(&file), "{file}");
    }
    if let Some(properties) = option["properties"].as_object() {
        let with_unknown_key = file(&format!("{{{UNKNOWN}: 1}}"));
        assert_eq!(keys(option), known_to_loader(&with_unknown_key), "{with_unknown_key}");
        for (key, inner) in properties {
            assert_agrees(inner, &|value| file(&format!("{{{key}: {value}}}")));
        }
    }
    for alternative in option["anyOf"].as_array().into_iter().flatten() {
        assert_agrees(alternative, file);
    }
}

#[test]
fn the_schema_and_the_loader_know_the_same_options_of_a_flow() {
    let schema = schema();
    let options = &schema["definitions"]["flowOptions"];
    assert_eq!(keys(options), known_to_loader(&flow_with(&format!("{UNKNOWN}: 1"))));
    for (key, option) in options["properties"].as_object().unwrap() {
        assert!(option["description"].is_string(), "{key}");
        assert_agrees(option, &|value| flow_with(&format!("{key}: {value}")));
    }
}

#[test]
fn the_schema_and_the_loader_know_the_same_options_of_each_type_of_task() {
    let (schema, mut all) = (schema(), BTreeSet::new());
    for (task, definition) in TASKS {
        // With an `undo`, a task of any type may have a `pool`.
        let known = known_to_loader(&task_with(task, &format!("undo: act, {UNKNOWN}: 1")));
        assert_eq!(keys(&schema["definitions"][definition]), known, "{task}");
        all.extend(known);
    }
    let options = &schema["definitions"]["taskOptions"];
    assert_eq!(keys(options), all);
    for (key, option) in options["properties"].as_object().unwrap() {
        assert!(option["description"].is_string(), "{key}");
        assert_agrees(option, &|value| task_with("call: act", &format!("{key}: {value}")));
    }
}

#[test]
fn the_schema_has_every_code_of_advice() {
    let codes = BTreeSet::from_iter(Code::ALL.iter().map(|code| code.as_str().to_owned()));
    assert_eq!(choices(&schema()["definitions"]["adviceCode"]), codes);
}

#[test]
fn the_schema_allows_an_option_only_on_its_own_type_of_task() {
    let options = [
        ("pool: images", "callOptions"),
        ("persist: false", "doOptions"),
        ("concurrency: 2", "forOptions"),
        ("catchCancel: true", "tryOptions"),
    ];
    for (task, definition) in TASKS {
        for (option, owner) in options {
            assert_eq!(is_valid(&task_with(task, option)), definition == owner, "{option} with {task}");
        }
    }
}

#[test]
fn the_schema_reaches_the_document_and_every_place_that_holds_a_task() {
    assert!(is_valid(&flow_with("limit: vendor")) && !is_valid(&flow_with("limt: vendor")));
    let places = [
        "do: [a: TASK]",
        "do: [a: {do: [b: {for: {in: .items}, do: [c: TASK]}]}]",
        "do: [a: {try: [b: TASK], catch: {}}]",
        "do: [a: {try: [], catch: {do: [b: TASK]}}]",
        "do: [a: {fork: {branches: [b: TASK]}}]",
        "do: [a: {listen: {to: {any: []}}, foreach: {do: [b: TASK]}}]",
        "use: {functions: {a: TASK}}",
        "use: {extensions: [a: {extend: all, before: [b: TASK]}]}",
        "use: {extensions: [a: {extend: all, after: [b: TASK]}]}",
    ];
    for place in places {
        let task = |key: &str| format!("{{call: act, metadata: {{penstock: {{{key}: vendor}}}}}}");
        let file = |key: &str| source(&place.replace("TASK", &task(key)));
        assert!(is_valid(&file("limit")) && !is_valid(&file("limt")), "{place}");
    }
}
