//! Flows, tests, inputs and settings as people type them and their editors save them.

use serde_json::json;

use crate::support::*;

/// With a byte order mark, CRLF, blank lines and spaces at the ends of lines.
fn as_saved(text: &str) -> String {
    format!("\u{feff}\r\n{}\r\n \t\r\n", text.replace('\n', " \r\n\r\n"))
}

const GREETING: &str = "document:
  dsl: 1.0.3
  namespace: test
  name: greet
  version: 1.0.0\t# a tab
  metadata: { penstock: { priority: High } }
do:
  - préparer 挨拶:
      set:
        text: ${ \"\\($vars[\"größe\"]) \\(.[\"имя\"])\" }
  - say:
      run:
        return: StdOut
        shell: { command: 'echo \"$1\"', arguments: ['${ .text }'] }";

#[tokio::test]
async fn every_kind_of_file_gives_the_clean_result() {
    let sandbox = Sandbox::new();
    sandbox.write("flows/grüße.yaml", as_saved(GREETING));
    sandbox
        .write("penstock.toml", as_saved("allow = ['Shell']\n[Queue]\n\tProfile = 'Classic'\n[vars]\n'größe' = 'Olá'"));
    sandbox.write("input.json", as_saved("{\n\t\"имя\": \"Зоя\"\n}"));
    assert_eq!(sandbox.run("run flows/grüße.yaml --input @input.json").json(), "Olá Зоя");
    assert_eq!(
        sandbox.run("list --json --priority HIGH --status Completed").json()["instances"][0]["priority"],
        "high"
    );

    let test = "vars: { größe: é }\ntests:\n  - 挨拶する:\n      stubs: { say: { output: ü } }\n      expect: { status: Completed, output: ü }";
    sandbox.write("flows/grüße.Test.YML", as_saved(test));
    assert!(sandbox.run("test flows").ok().contains("挨拶する"));

    let server = sandbox.serve("--flows flows").await;
    sandbox.write("inputs.jsonl", as_saved("{\"имя\": \"a\"}\n\t{\"имя\": \"日本\"}"));
    let ran =
        sandbox.run(&format!("start test/greet --inputs inputs.jsonl --priority Low --wait --server {}", server.url));
    assert_eq!(Vec::from_iter(ran.ok().lines()), [json!("Olá a").to_string(), json!("Olá 日本").to_string()]);
}

#[test]
fn a_method_may_be_in_either_case_in_a_flow_and_in_its_test() {
    let sandbox = Sandbox::new();
    sandbox.flow("get", "- get: { call: http, with: { method: GET, endpoint: 'HTTP://shop.test/', output: Raw } }");
    sandbox
        .write("get.test.yaml", "tests: [a: { stubs: { get: }, expect: { calls: [get: { with: { method: Get } }] } }]");
    assert_eq!(sandbox.run("test .").fails(0, &[]).err, "");
}

#[test]
fn what_cannot_be_read_one_way_only_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    for (clean, typed, causes) in [
        ("version: 1.0.0", "version: 1.0", &["greet.yaml:5:12", "three numbers, like '1.0.0'"][..]),
        ("dsl: 1.0.3", "dsl: 1.0", &["greet.yaml:2:8", "'1.0.0'"]),
        ("      set:", "\tset:", &["greet.yaml:9:", "tab"]),
        ("      set:", "      Set:", &["did you mean `set`"]),
        ("name: greet", "name: grüße", &["ASCII letters"]),
        ("High", "Urgent", &["high, medium, low"]),
        ("      set:", "      then: End\n      set:", &["did you mean `end`"]),
        ("      set:", "      if: .a == “b”\n      set:", &["greet.yaml:9:17", "“"]),
        ("      set:", "    \u{a0} set:", &["no-break space"]),
    ] {
        sandbox.write("greet.yaml", GREETING.replace(clean, typed));
        sandbox.run("check greet.yaml").fails(2, causes);
    }
}
