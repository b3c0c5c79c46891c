//! The manual agrees with the binary.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::*;

fn page(name: &str) -> String {
    std::fs::read_to_string(root().join(name)).unwrap()
}

fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(root().join("docs")).unwrap();
    let docs = docs.map(|it| format!("docs/{}", it.unwrap().file_name().display())).filter(|it| it.ends_with(".md"));
    docs.chain(["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md"].map(str::to_owned)).collect()
}

/// Each with the text before it.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<(&'a str, &'a str)> {
    let pieces = Vec::from_iter(page.split("```"));
    let block = |pair: &[&'a str]| Some((pair[0], pair.get(1)?.strip_prefix(language)?.strip_prefix('\n')?));
    pieces.chunks(2).filter_map(block).collect()
}

#[test]
fn the_tutorial_runs_as_written_and_prints_what_it_says() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (sandbox, tutorial) = (Sandbox::new(), page("docs/tutorial.md").replace("7878", &port.to_string()));
    for (before, file) in blocks(&tutorial, "yaml") {
        sandbox.write(before.rsplit('`').nth(1).unwrap(), file);
    }
    let script = String::from_iter(blocks(&tutorial, "sh").into_iter().map(|block| block.1));
    let binary = std::path::Path::new(env!("CARGO_BIN_EXE_penstock")).parent().unwrap();
    let mut shell = Command::new("timeout");
    shell.args(["180", "bash", "-ec", &format!("exec 2>&1; trap 'kill $! 2>&- || true' EXIT\n{script}")]);
    shell.current_dir(sandbox.path("")).env_clear().env("HOME", sandbox.home());
    shell.env("PENSTOCK_LISTEN", format!("127.0.0.1:{port}"));
    let ran = Ran::of(shell.env("PATH", format!("{}:{}", binary.display(), std::env::var("PATH").unwrap())));

    let mut rest = ran.ok();
    for stated in script.lines().filter_map(|line| line.strip_prefix("# → ")) {
        rest = rest.split_once(stated).unwrap_or_else(|| panic!("no `{stated}` in:\n{rest}")).1;
    }
}

#[test]
fn every_flow_loads_and_every_link_leads_somewhere() {
    let (sandbox, mut flows) = (Sandbox::new(), 0);
    for name in pages() {
        let text = page(&name);
        for (_, block) in blocks(&text, "yaml") {
            let begins = |key: &str| block.lines().any(|line| line.starts_with(key));
            let file = match () {
                () if begins("document:") => block.to_owned(),
                () if begins("do:") => flow("it", "").replace("do:\n", block),
                // The rest of that page is parts of test files.
                () if name == "docs/testing.md" || begins("tests:") => continue,
                () => flow("it", block),
            };
            flows += 1;
            sandbox.write(&format!("{name}/{flows}.yaml"), file);
        }
        for link in text.split("](").skip(1).filter_map(|it| it.split(')').next()).filter(|it| !it.contains("://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { root().join(&name) } else { root().join(&name).with_file_name(path) };
            let slug = |line: &str| {
                let title = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
                title.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
            };
            let has_anchor = || std::fs::read_to_string(&target).unwrap().lines().any(|line| slug(line) == anchor);
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{name}: {link}");
        }
    }
    assert!(flows > 25);
    sandbox.run("check . --function charge").ok();
}

#[tokio::test]
async fn every_command_flag_setting_and_route_is_in_the_manual() {
    let (commands, routes) = (page("docs/commands.md"), page("docs/api.md"));
    let manual = String::from_iter(pages().iter().map(|name| page(name)));
    let words = BTreeSet::from_iter(manual.split(|it: char| !it.is_alphanumeric() && !"-_.".contains(it)));
    let is_missing = |fact: &&String| match Vec::from_iter(fact.split(' '))[..] {
        ["command", name] if !name.starts_with('-') => !commands.contains(&format!("`{name}")),
        ["command", .., flag] | ["command", .., flag, "VALUE"] if flag.starts_with("--") => !words.contains(flag),
        ["route", path, method, ..] => !routes.contains(&format!("`{method} {path}`")),
        // A table of one section leaves out its name.
        ["setting", name] => {
            let short = name.split_once('.').map_or(name, |it| it.1).split(".high").next().unwrap();
            let short = short.trim_end_matches(".medium").trim_end_matches(".low");
            ![name, short]
                .iter()
                .any(|name| manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{name}.")))
        }
        _ => false,
    };
    let facts = crate::surface::facts().await;
    assert_eq!(Vec::from_iter(facts.iter().filter(is_missing)), [""; 0]);

    let listed = routes.split('`').filter_map(|code| code.split_once(" /v1/")).filter(|it| !it.0.contains(' '));
    for (method, path) in listed.filter(|it| it.0.chars().all(|it| it.is_ascii_uppercase()) && !it.1.contains('?')) {
        assert!(facts.iter().any(|it| it.starts_with(&format!("route /v1/{path} {method} "))), "{method} {path}");
    }
    let is_setting =
        |word: &&&str| ["queue.", "persistence.", "max.", "postgres.", "log."].iter().any(|it| word.starts_with(it));
    for word in words.iter().filter(is_setting).filter(|word| !word.ends_with(".md") && !word.ends_with(".rs")) {
        let setting = format!("setting {}", word.trim_end_matches('.'));
        assert!(facts.iter().any(|it| it.starts_with(&setting)), "{word}");
    }
    for row in commands.split("| Command | Does |").nth(1).unwrap().lines().filter_map(|it| it.strip_prefix("| `")) {
        let name = row.split([' ', '`']).next().unwrap();
        assert!(facts.contains(&format!("command {name}")), "{name}");
    }
}
