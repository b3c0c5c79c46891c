//! `penstock test`.

use serde_json::{Value, json};

use crate::support::*;

const CALL: &str =
    "{ call: http, with: { method: post, endpoint: 'http://shop.test/orders', query: { n: 2 }, body: '${ . }' } }";

fn sandbox(tasks: &str, tests: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.flow("it", tasks);
    sandbox.write("it.test.yaml", tests);
    sandbox
}

#[track_caller]
fn assert_passes(tasks: &str, test: &str) {
    let sandbox = sandbox(tasks, &format!("tests:\n- one: {{ {test} }}"));
    assert!(sandbox.run("test it.test.yaml").ok().ends_with("1 test: 1 passed, 0 failed"));
    assert!(!sandbox.path("penstock.db").exists());
}

#[test]
fn the_example_in_the_manual_passes_and_fails_as_it_shows() {
    let manual = std::fs::read_to_string(root().join("docs/testing.md")).unwrap();
    let blocks = |kind: &str| Vec::from_iter(manual.split(kind).skip(1).filter_map(|rest| rest.split("```").next()));
    let (files, outputs, sandbox) = (blocks("```yaml\n"), blocks("```text\n"), Sandbox::new());
    sandbox.write("flows/order.yaml", files[0]);
    sandbox.write("flows/order.test.yaml", files[1]);
    assert_eq!(sandbox.run("test flows").fails(0, &[]).out, outputs[0]);
    assert_eq!(sandbox.run("check flows").ok(), "flows/order.yaml: ok");
    assert_eq!(sandbox.run("deploy flows").ok().lines().count(), 1);
    sandbox.write("flows/order.yaml", files[0].replace("cents: '${ .cents }'", "cents: '${ .cents / 100 }'"));
    let failed = sandbox.run("test flows");
    assert!(failed.code == 1 && failed.out.starts_with(outputs[1]), "{}", failed.out);
}

#[test]
fn every_kind_of_expectation_can_fail_and_says_how() {
    let tasks = format!(
        "- pay: {CALL}\n- tell: {{ emit: {{ event: {{ with: {{ type: paid }} }} }}, output: {{ as: $input }} }}"
    );
    let paid = "stubs: { pay: { output: { a: [1], b: 2 }, takes: 1s } }";
    let cases = [
        (
            paid,
            "output: { a: [1, 2] }",
            json!([{ "path": "output.a[1]", "expected": 2 }, { "path": "output.b", "actual": 2 }]),
        ),
        (paid, "status: cancelled", json!([{ "path": "status", "expected": "cancelled", "actual": "completed" }])),
        (paid, "calls: []", json!([{ "path": "calls", "expected": [], "actual": ["pay"] }])),
        (paid, "calls: [pay: { at: 1m }]", json!([{ "path": "calls[0].pay.at", "expected": "1m", "actual": "0s" }])),
        (
            paid,
            "calls: [pay: { with: { query: { n: 3 } } }]",
            json!([{ "path": "calls[0].pay.with.query.n", "expected": "3", "actual": "2" }]),
        ),
        (paid, "events: [sent]", json!([{ "path": "events[0].type", "expected": "sent", "actual": "paid" }])),
        (paid, "elapsed: 2s", json!([{ "path": "elapsed", "expected": "2s", "actual": "1s" }])),
        (
            "stubs: { pay: { error: { status: 402 } } }",
            "error: { type: communication, status: 400 }",
            json!([{ "path": "error.status", "expected": 400, "actual": 402 }]),
        ),
    ];
    let tests = cases
        .iter()
        .enumerate()
        .map(|(at, (given, expect, _))| format!("- t{at}: {{ {given}, expect: {{ {expect} }} }}\n"));
    let ran = sandbox(&tasks, &format!("tests:\n{}- unstubbed: {{ expect: }}", String::from_iter(tests)))
        .run("test . --json");
    let report: Value = serde_json::from_str(&ran.fails(1, &[]).out).unwrap();
    assert_eq!((&report["passed"], &report["failed"]), (&json!(0), &json!(9)));
    for (at, (.., differences)) in cases.iter().enumerate() {
        assert_eq!((&report["tests"][at]["differences"], &report["tests"][at]["line"]), (differences, &json!(at + 2)));
    }
    assert_eq!(report["tests"][8]["problem"], "the task `pay` acts, and has no entry under `stubs`");
}

#[test]
fn children_functions_commands_and_sql_are_stubbed_by_the_name_of_their_task() {
    let block =
        "{ metadata: { penstock: { transaction: true } }, do: [ q: { call: sql, with: { query: a, params: [1] } } ] }";
    let tasks = format!(
        "- all: {{ fork: {{ branches: [ own: {{ call: post }}, x: {block}, y: {block}, rust: {{ call: charge, with: {{ n: 1 }} }},
            child: {{ run: {{ workflow: {{ namespace: a, name: b, input: 1 }} }} }},
            loose: {{ run: {{ await: false, shell: {{ command: a, arguments: [1] }} }} }} ] }} }}
use: {{ functions: {{ post: {CALL} }} }}"
    );
    let stubs = "own: { output: 1 }, q: [output: 2, output: 3], rust: { output: 4 }, child: { output: 5, takes: 1h }";
    let calls = "child: { with: { flow: a/b, input: 1 } }, own, rust: { with: { n: 1 } }, loose: { with: { arguments: [1] } }, \
        q: { with: { params: [1] } }, q";
    assert_passes(
        &tasks,
        &format!(
            "input: 6, stubs: {{ {stubs} }}, expect: {{ output: [1, 2, 3, 4, 5, 6], elapsed: 1h, calls: [{calls}] }}"
        ),
    );
    let failing = "stubs: { child: { error: { type: timeout, status: 408 } } }, expect: { error: { type: timeout } }";
    assert_passes("- child: { run: { workflow: { namespace: a, name: b } } }", failing);
}

#[test]
fn an_early_event_counts_only_if_it_would_on_a_host() {
    let tasks = |filter| {
        format!(
            "- nap: {{ wait: PT1H }}\n- hear: {{ listen: {{ to: {{ one: {{ with: {{ type: a }}, {filter} }} }} }} }}"
        )
    };
    let early = |more| format!("events: [{{ at: 1m, type: a, data: 1, attributes: {{ tenant: t }}, {more} }}]");
    assert_passes(&tasks(""), &format!("{}, expect: {{ status: waiting }}", early("")));
    assert_passes(&tasks(""), &format!("{}, expect: {{ output: [1], elapsed: 1h }}", early("direct: true")));
    assert_passes(
        &tasks("correlate: { k: { from: .tenant, expect: t } }"),
        &format!("{}, expect: {{ output: [1] }}", early("")),
    );
    let missed = sandbox(&tasks(""), &format!("tests: [one: {{ {}, expect: }}]", early(""))).run("test .");
    assert!(
        missed.out.contains("no `listen` wanted the event `a` at 1m") && missed.out.contains("stands at /do/1/hear")
    );
}

#[test]
fn a_cancel_lets_the_action_in_flight_settle_and_starts_no_other() {
    let tasks = "- t: { metadata: { penstock: { catchCancel: true } }, catch: { do: [ undo: { call: f, with: { held: '${ $context }' } } ] },
        try: [ first: { call: f, export: { as: . } }, second: { call: f } ] }";
    let expect = "expect: { status: cancelled, calls: [first, undo: { at: 10s, with: { held: 7 } }] }";
    assert_passes(tasks, &format!("cancelAt: 1s, stubs: {{ first: {{ output: 7, takes: 10s }}, undo: }}, {expect}"));
    assert_passes(tasks, "cancelAt: 1s, stubs: { first:, second: }, expect: { status: completed }");
    assert_passes(
        "- f: { call: f }",
        "cancelAt: 1s, stubs: { f: { error:, takes: 2s } }, expect: { status: cancelled }",
    );
}

#[test]
fn a_flow_without_end_is_stopped_at_a_time_or_else_reported() {
    let tasks = "- remind: { call: f, with: { day: '${ now | todate }' } }\n- nap: { wait: P1D, then: remind }";
    let calls = "calls: [remind, remind: { at: 1d, with: { day: '2031-05-02T07:00:00Z' } }]";
    let given = "now: 2031-05-01T09:00:00+02:00, stubs: { remind: }";
    assert_passes(tasks, &format!("{given}, stopAt: 36h, expect: {{ status: waiting, elapsed: 36h, {calls} }}"));
    let endless = sandbox("- spin: { set: 1, then: spin }", "tests: [one: { expect: }]").run("test .");
    assert!(endless.code == 1 && endless.out.contains("has not ended after"), "{endless:?}");
}

#[test]
fn a_mistake_in_a_file_of_tests_is_shown_at_its_place_and_nothing_runs() {
    for (tests, causes) in [
        ("tests:\n- one:\n    stubs: { pya: }\n    expect:", &["it.test.yaml:3:14", "did you mean `pay`"][..]),
        ("tests:\n- one:\n    expect: { calls: [pay, nap] }", &["it.test.yaml:3:28", "no task `nap`"]),
        ("tests:\n- one:\n    expect: { ouptut: 1 }", &["it.test.yaml:3:15", "did you mean `output`"]),
        ("tests: [one: { stubs: { pay: { id: 1 } }, expect: }]", &["unknown key `id`", "output, error, takes"]),
        ("tests: [one: { stubs: { pay: { output: 1, error: } }, expect: }]", &["only one of"]),
        ("tests: [one: { cancelAt: 5, expect: }]", &["not a duration"]),
        ("tests: [one: { secrets: { a: b }, expect: }]", &["`use.secrets`"]),
        ("tests: [one: { expect: { status: cancelled, output: 1 } }]", &["has no `output`"]),
        ("tests: [one: { input: 1 }]", &["needs the key `expect`"]),
        ("tests: []", &["there are no tests"]),
        ("", &["there are no tests"]),
        ("flow: other.yaml\ntests: [one: { expect: }]", &["cannot read ./other.yaml"]),
    ] {
        let sandbox = sandbox(&format!("- pay: {CALL}\n- nap: {{ wait: PT1S }}"), tests);
        assert_eq!(sandbox.run("test .").fails(2, causes).out, "");
    }
    let sandbox = sandbox(ECHO, "tests: [one: { expect: }]");
    sandbox.run("test it.yaml").fails(2, &["NAME.test.yaml"]);
    sandbox.run("run it.test.yaml").fails(2, &["`penstock test`"]);
    sandbox.write("far/away.test.yaml", "tests: [one: { expect: }]");
    sandbox.run("test far").fails(2, &["there is no far/away.yaml"]);
    sandbox.run("check far").fails(2, &["has no"]);
    sandbox.write("far/away.test.yaml", "flow: ../it.yaml\ntests: [one: { expect: }]");
    sandbox.run("test far").ok();
}

#[test]
fn a_test_applies_the_timeouts_and_limits_that_a_host_would() {
    let (call, sql) = (
        "{ call: http, with: { method: get, endpoint: 'http://shop.test' } }",
        "{ call: sql, with: { query: select 1 } }",
    );
    let block = format!("{{ metadata: {{ penstock: {{ transaction: true }} }}, do: [a: {sql}, b: {sql}] }}");
    for (tasks, stubs, setting, elapsed) in [
        (format!("- a: {call}"), "a: { takes: 45s }", "http.timeout=1m", "30s"),
        (format!("- a: {sql}"), "a: { takes: 2s }", "persistence.transaction_timeout=3s", "1s"),
        (
            format!("- t: {block}"),
            "a: { takes: 600ms }, b: { takes: 600ms }",
            "persistence.transaction_timeout=3s",
            "1s",
        ),
    ] {
        assert_passes(
            &tasks,
            &format!("stubs: {{ {stubs} }}, expect: {{ error: {{ type: timeout }}, elapsed: {elapsed} }}"),
        );
        let sandbox = sandbox(&tasks, &format!("tests:\n- one: {{ stubs: {{ {stubs} }}, expect: {{}} }}"));
        sandbox.run(&format!("test it.test.yaml --set {setting}")).ok();
    }
    assert_passes(
        &format!("- d: {{ timeout: {{ after: PT1M }}, do: [a: {call}] }}"),
        "stubs: { a: { takes: 45s } }, expect: {}",
    );
    let sandbox =
        sandbox("- a: { set: '${ [range(1000)] }' }", "tests:\n- one: { expect: { error: { type: expression } } }");
    sandbox.run("test it.test.yaml --set max.value=8KiB").ok();
}

#[test]
fn a_test_s_events_are_checked_and_dropped_as_duplicates_as_on_a_host() {
    let tasks = "- l: { listen: { to: { any: [], until: length == 2 } } }";
    assert_passes(tasks, "events: [{ type: a, id: x }, { type: a, id: x }], expect: { status: waiting }");
    let forged = sandbox(tasks, "tests:\n- one: { events: [{ type: a, source: /penstock/engine }], expect: {} }");
    forged.run("test it.test.yaml").fails(2, &["a host would refuse this event"]);
}

#[test]
fn a_test_may_say_which_time_a_scheduled_run_stands_for() {
    let tasks = "- it: { set: '${ $workflow.scheduledAt.iso8601 }' }\nschedule: { every: P1D }";
    assert_passes(tasks, "expect: { output: '2030-01-01T00:00:00.000Z' }");
    assert_passes(tasks, "scheduledAt: '2029-12-30T00:00:00Z', expect: { output: '2029-12-30T00:00:00.000Z' }");
}

#[test]
fn a_test_sees_idempotency_keys_and_may_cancel_a_flow_that_has_faulted() {
    let keyed = CALL.replacen('{', "{ metadata: { penstock: { idempotencyKey: '${ \"pay-\\(.id)\" }' } },", 1);
    let catch = format!("errors: {{ with: {{ status: 404 }} }}, do: [undo: {CALL}]");
    let tasks = format!(
        "- t: {{ metadata: {{ penstock: {{ catchCancel: true }} }}, try: [pay: {keyed}], catch: {{ {catch} }} }}"
    );
    let expected = "status: cancelled, calls: [pay: { with: { idempotencyKey: pay-7 } }, undo: { at: 1h }]";
    assert_passes(
        &tasks,
        &format!(
            "input: {{ id: 7 }}, stubs: {{ pay: {{ error: {{}} }}, undo: {{}} }}, cancelAt: 1h, expect: {{ {expected} }}"
        ),
    );
}
