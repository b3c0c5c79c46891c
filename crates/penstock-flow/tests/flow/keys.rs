//! Idempotency keys: the same action repeats its key, and a different one never reuses it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use penstock_flow::action::Action;
use uuid::Uuid;

use crate::cancelling::{NAP, act, guarded};
use crate::runner::*;

/// Fails until the `try` around it is at this attempt.
fn fail_before(attempt: u32) -> String {
    format!("fail: {{if: '$task.attempt < {attempt}', raise: {{error: {{type: 'urn:x', status: 503}}}}}}")
}

fn retried(tasks: &str) -> String {
    format!("- all: {{try: [{tasks}], catch: {{retry: {{}}}}}}")
}

/// The keys of the calls with each `n`, in their order.
fn keys_by_number(run: &Run) -> HashMap<String, Vec<String>> {
    let mut keys = HashMap::<_, Vec<_>>::new();
    for call in &run.seen.calls {
        let Action::Function { input, .. } = &call.action else { continue };
        keys.entry(input.get("n").unwrap().to_text()).or_default().push(call.key.clone());
    }
    keys
}

fn distinct(keys: &[String]) -> usize {
    HashSet::<&String>::from_iter(keys).len()
}

#[test]
fn an_item_keeps_its_key_in_a_list_that_is_fetched_again() {
    let lists = r#"[["a", "b", "b", {x: 1, y: 2}], [{y: 2, x: 1}, "c", "b", "b"]][$task.attempt - 1]"#;
    for settings in ["", "concurrency: 3"] {
        let pay = act("if $item | type == \"object\" then \"map\" else $item end", 0);
        let each = format!("each: {{metadata: {{penstock: {{{settings}}}}}, for: {{in: '{lists}'}}, do: [{pay}]}}");
        let mut run = Run::new(&retried(&format!("{each}, {}", fail_before(2))), "{}");
        run.finish().unwrap();
        let keys = keys_by_number(&run);
        assert_eq!(["a", "b", "c", "map"].map(|item| distinct(&keys[item])), [1, 2, 1, 1]);
        assert_eq!(
            (keys["b"][..2] == keys["b"][2..], distinct(&keys.into_values().flatten().collect::<Vec<_>>())),
            (true, 5)
        );
    }
}

#[test]
fn each_event_of_a_retried_listen_has_its_own_key() {
    let listen = format!("l: {{listen: {{to: {{any: []}}}}, foreach: {{do: [{}]}}}}", act(".", 0));
    let mut run = Run::new(&retried(&format!("{listen}, {}", fail_before(2))), "{}");
    for id in [1, 2] {
        run.post(&format!(r#"{{"type": "a", "source": "/s", "id": "{id}", "data": 5}}"#), true);
    }
    run.finish().unwrap();
    assert_eq!(distinct(&keys_by_number(&run)["5"]), 2);
}

#[test]
fn work_that_was_undone_gets_new_keys_and_other_work_keeps_its_own() {
    let again = "again: {raise: {error: '${ $error }'}}";
    let kept = guarded(&act("\"kept\"", 0), "do: []");
    let by_error = guarded(
        &format!("{}, {}", act("\"book\"", 0), fail_before(3)),
        &format!("do: [{}, {again}]", act("\"undo\"", 0)),
    );
    let booking =
        guarded(&format!("{}, w: {{wait: PT1S}}", act("\"book\"", 0)), &format!("do: [{}]", act("\"undo\"", 0)));
    let by_sibling =
        format!("{{fork: {{branches: [a: {booking}, b: {{do: [w: {{wait: PT0.5S}}, {}]}}]}}}}", fail_before(3));
    for undone in [by_error, by_sibling] {
        let mut run = Run::new(&format!("{}\n- {NAP}", retried(&format!("k: {kept}, u: {undone}"))), "{}");
        run.run_until(550);
        run.reload();
        run.run_until(10_000);
        let keys = keys_by_number(&run);
        assert_eq!(["kept", "book", "undo"].map(|n| (keys[n].len(), distinct(&keys[n]))), [(3, 1), (3, 3), (2, 2)]);
        assert!(!run.machine.origin().has_cleanups(), "it is forgotten once no retry can follow");
    }
}

#[test]
fn a_child_that_takes_another_s_place_repeats_its_keys() {
    let child = "c: {run: {workflow: {namespace: a, name: b, input: {fails: 1}}}}";
    let mut parent = Run::new(&format!("{}\n- {}", retried(child), child.replace("fails", "n")), "{}");
    parent.finish().unwrap();
    let key_of = |child: &penstock_flow::machine::Child| {
        let mut run = Run::of(Arc::new(flow(&format!("- {}", act("1", 0)))), child.id, json("{}"));
        run.machine = run.machine.with_origin(child.origin.clone());
        run.finish().unwrap();
        run.keys().remove(0)
    };
    let [first, second, other] = &parent.seen.children[..] else { panic!("{:?}", parent.seen.children) };
    assert!(first.id != second.id && key_of(first) == key_of(second) && key_of(first) != key_of(other));
}

#[test]
fn the_attempt_counts_from_one_in_the_nearest_try_that_retries_and_on_through_an_operator_s_retry() {
    let tell = act("$task.attempt", 0);
    let inner = format!("plain: {{try: [{tell}], catch: {{}}}}, {}", fail_before(4));
    let mut run = Run::new(
        &format!("- {tell}\n- t: {{try: [{inner}], catch: {{retry: {{limit: {{attempt: {{count: 1}}}}}}}}}}"),
        "{}",
    );
    run.finish().unwrap_err();
    run.finish().unwrap_err();
    run.finish().unwrap();
    assert_eq!(run.numbers(), json("[1, 1, 2, 3, 4]"));
}

#[test]
fn a_stated_key_is_an_action_s_own_and_the_seed_of_the_keys_within_any_other_task() {
    let keyed = "metadata: {penstock: {idempotencyKey: '${ \"pay-\\($workflow.input.id)\" }'}}";
    let block = |name| format!("- {name}: {{{keyed}, do: [{}, {}]}}", act("1", 0), act("2", 1));
    let body = format!("- a: {{{keyed}, call: act}}\n{}\n{}", block("charge"), block("refund"));
    let keys = |instance, id| {
        let mut run = Run::of(Arc::new(flow(&body)), Uuid::from_u128(instance), json(&format!(r#"{{"id": {id}}}"#)));
        run.finish().unwrap();
        run.keys()
    };
    assert_eq!((&*keys(1, 7)[0], keys(1, 7)), ("pay-7", keys(2, 7)));
    assert_eq!(distinct(&[keys(1, 7), keys(1, 8)].concat()), 10);
}

#[test]
fn a_stated_key_that_would_be_shared_or_cannot_be_sent_is_refused() {
    let task = |key: &str, rest: &str| format!("- a: {{metadata: {{penstock: {{idempotencyKey: '{key}'}}}}, {rest}}}");
    refused(&task("fixed", "call: act"), "shared by every instance");
    refused(&task("${ .id }", "set: 1"), "no effect");
    for id in ["null", r#""""#, r#""a\nb""#, r#"" a""#, "[1]", &format!("\"{}\"", "x".repeat(256))] {
        assert_fault(&task("${ .id }", "call: act"), &format!(r#"{{"id": {id}}}"#), "expression", "/do/0/a");
    }
}

/// The release of format 1 wrote the snapshot during this flow's first action, and sent these two keys.
#[test]
fn an_instance_of_format_1_keeps_its_keys() {
    let pay = "t: {try: [pay: {run: {shell: {command: pay}}}], catch: {retry: {}}}";
    let compiled = Arc::new(flow(&format!("- each: {{for: {{in: [5, 6]}}, do: [{pay}]}}")));
    let instance = || Run::of(compiled.clone(), Uuid::from_u128(0x01a2_c448_2828_7196_bdb4_4f68_bc5b_5e18), json("{}"));
    let (mut restored, mut queued) = (instance(), instance());
    restored.machine.restore(include_bytes!("format-1.snapshot"), &[]).unwrap();
    // As the stores' migrations mark it.
    queued.machine = queued.machine.with_origin(serde_json::from_str(r#"{"is_from_format_1": true}"#).unwrap());
    for mut run in [restored, queued] {
        run.reload();
        run.finish().unwrap();
        let keys = run.keys();
        assert_eq!(keys, ["cf3a3ccc-0344-88d5-853a-83e759f4054c", "92649b86-90be-851e-b470-2747e243851b"]);
    }
}
