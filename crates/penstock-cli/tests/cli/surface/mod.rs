//! What users depend on, a fact a line, against the record in `recorded.txt`. A fact that is gone is a breaking change.

mod library;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::*;

type Facts = BTreeSet<String>;

const RECORD: &str = "PENSTOCK_RECORD_SURFACE=1 cargo test --workspace --test cli surface";

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// One for each type, word and field that it allows. So widening it only adds.
fn schema(at: &str, of: &Value, facts: &mut Facts) {
    let kinds = items(&of["type"]).chain([&of["type"]]).filter_map(Value::as_str);
    facts.extend(kinds.chain(of["$ref"].as_str().and_then(|it| it.rsplit('/').next())).map(|it| format!("{at}: {it}")));
    facts.extend(items(&of["enum"]).map(|word| format!("{at}: {word}")));
    for (name, field) in entries(&of["properties"]) {
        let need = if items(&of["required"]).any(|it| it == name) { "" } else { "?" };
        facts.insert(format!("{at}.{name}{need}"));
        schema(&format!("{at}.{name}"), field, facts);
    }
    ["oneOf", "anyOf", "allOf"].iter().flat_map(|key| items(&of[key])).for_each(|part| schema(at, part, facts));
    of.get("items").inspect(|item| schema(&format!("{at}[]"), item, facts));
}

fn routes(document: &Value, facts: &mut Facts) {
    for (path, methods) in entries(&document["paths"]) {
        for (method, operation) in entries(methods) {
            let route = format!("route {path} {}", method.to_uppercase());
            for parameter in items(&operation["parameters"]).filter(|it| it["in"] != "path") {
                let need = if parameter["required"] == true { "" } else { "?" };
                schema(&format!("{route} ?{}{need}", parameter["name"].as_str().unwrap()), &parameter["schema"], facts);
            }
            let takes = "takes".to_owned();
            let replies = entries(&operation["responses"]).filter(|reply| reply.0.starts_with('2'));
            for (status, body) in replies.chain([(&takes, &operation["requestBody"])]).filter(|it| !it.1.is_null()) {
                facts.insert(format!("{route} {status}"));
                entries(&body["content"])
                    .for_each(|it| schema(&format!("{route} {status} {}", it.0), &it.1["schema"], facts));
            }
        }
    }
    entries(&document["components"]["schemas"]).for_each(|(name, it)| schema(&format!("json {name}"), it, facts));
}

/// Flags that every command has are noted once, at the top.
fn commands(sandbox: &Sandbox, command: &str, facts: &mut Facts) {
    let (help, mut section) = (sandbox.run(&format!("{command} -h")).ok().to_owned(), "");
    let mut inner = Vec::new();
    for line in help.lines() {
        // A description is set further in, or two spaces apart.
        let entry = line.trim_start().split("  ").next().unwrap_or_default();
        match line.len() - line.trim_start().len() {
            0 => section = line,
            2 if section == "Commands:" && entry != "help" => {
                facts.insert(format!("command{command} {entry}"));
                inner.push(format!("{command} {entry}"));
            }
            2 if section == "Arguments:" => _ = facts.insert(format!("command{command} {entry}")),
            2 | 6 if entry.starts_with('-') => {
                let takes = if entry.contains(['<', '[']) { " VALUE" } else { "" };
                for flag in entry.split([' ', ',']).filter(|word| word.starts_with('-')) {
                    if !facts.contains(&format!("command {flag}{takes}")) {
                        facts.insert(format!("command{command} {flag}{takes}"));
                    }
                }
            }
            _ => {}
        }
    }
    inner.iter().for_each(|command| commands(sandbox, command, facts));
}

pub async fn facts() -> Facts {
    let (sandbox, mut facts) = (Sandbox::new(), library::facts());
    routes(&sandbox.serve("").await.get("/openapi.json").await, &mut facts);
    commands(&sandbox, "", &mut facts);
    facts.extend(entries(&sandbox.run("config --json").json()["settings"]).map(|it| format!("setting {}", it.0)));
    facts
}

#[tokio::test]
async fn nothing_recorded_of_the_library_routes_commands_or_settings_has_gone_or_changed() {
    let facts = facts().await;
    let path = root().join("crates/penstock-cli/tests/cli/surface/recorded.txt");
    let recorded = Facts::from_iter(std::fs::read_to_string(&path).unwrap().lines().map(str::to_owned));
    let lines = |facts: &mut dyn Iterator<Item = &String>| String::from_iter(facts.map(|fact| format!("{fact}\n")));
    let (gone, new) = (lines(&mut recorded.difference(&facts)), lines(&mut facts.difference(&recorded)));
    assert!(
        gone.is_empty(),
        "a breaking change; these have gone or changed:\n{gone}\nThese are new:\n{new}\n\
         If it is meant, delete the old lines from {}, and run\n{RECORD}",
        path.display()
    );
    if std::env::var_os("PENSTOCK_RECORD_SURFACE").is_some() {
        std::fs::write(&path, lines(&mut facts.iter())).unwrap();
    } else {
        assert!(new.is_empty(), "these additions are not guarded yet:\n{new}\nRun\n{RECORD}");
    }
}
