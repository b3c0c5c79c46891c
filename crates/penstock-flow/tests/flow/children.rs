//! `run.workflow`.

use std::collections::BTreeSet;

use penstock_flow::machine::{Awaited, Message, Progress};

use crate::runner::*;

fn child(input: &str) -> String {
    format!("run: {{workflow: {{namespace: shop, name: pack, input: {input}}}}}")
}

fn slow() -> String {
    child("{takes: 5000}")
}

#[test]
fn a_child_is_asked_for_once_and_its_output_is_the_task_s() {
    let mut run = Run::new(&format!("- a: {{{}}}", child("{takes: 70, n: '${ .n }'}")), r#"{"n": 3}"#);
    assert_eq!(run.turn(), Progress::Blocked { until: None });
    let asked = run.seen.children[0].clone();
    assert_eq!((asked.flow.as_str(), asked.version, asked.is_awaited), ("shop/pack", None, true));
    assert_eq!((asked.id.get_version_num(), (asked.id.as_u128() >> 80) as i64), (7, at(0).as_micros() / 1000));
    run.reload();
    assert!(run.machine.awaits_messages() && run.machine.activities()[0].awaited == Awaited::Child(asked.id));
    assert_eq!(run.finish(), Ok(json(r#"{"takes": 70, "n": 3}"#)));
    assert_eq!((run.seen.children.len(), run.inbox.len(), run.millis), (1, 0, 70));
    assert!(run.machine.flow().takes_messages() && run.machine.flow().needs_store_at() == Some("a"));
}

#[test]
fn one_that_is_not_awaited_leaves_the_input_as_it_was() {
    let start = |version: &str| {
        let body =
            format!("- a: {{run: {{await: false, workflow: {{namespace: a, name: '${{ . }}', version: {version}}}}}}}");
        let mut run = assert_output(&body, r#""b""#, r#""b""#);
        assert!(!run.machine.flow().takes_messages() && run.machine.flow().needs_store_at().is_some());
        let child = run.seen.children.remove(0);
        assert_eq!((child.flow.as_str(), child.input, child.is_awaited), ("a/b", json("{}"), false));
        child.version
    };
    assert_eq!([start("Latest"), start("1.2.3")], [None, Some("1.2.3".to_owned())]);
}

#[test]
fn a_child_s_error_is_the_task_s_and_a_policy_s_retry_starts_another_while_an_operator_s_continues_it() {
    let body = format!(
        "- t: {{try: [a: {{{}}}], catch: {{retry: {{limit: {{attempt: {{count: 1}}}}}}}}}}",
        child("{fails: 2}")
    );
    let mut run = Run::new(&body, "{}");
    let fault = run.finish().unwrap_err();
    assert_eq!((fault.kind.as_str(), fault.instance.as_deref()), ("urn:busy", Some("/do/0/t/try/0/a/do/0/x")));
    run.reload();
    assert_eq!((run.finish(), run.millis), (Ok(json(r#""continued""#)), 100));
    assert_eq!(BTreeSet::from_iter(run.seen.children.iter().map(|child| child.id)).len(), 2);
    assert!(run.seen.abandoned.is_empty());
}

#[test]
fn a_cancelled_child_is_a_runtime_error() {
    let mut run = Run::new(&format!("- a: {{{}}}", slow()), "{}");
    run.turn();
    run.end_child(run.seen.children[0].id, r#"{"status": "cancelled"}"#);
    let fault = run.finish().unwrap_err();
    assert!(fault.kind.ends_with("/runtime") && fault.detail.unwrap().ends_with("was cancelled"));
}

#[test]
fn a_child_whose_frame_is_dropped_is_abandoned_and_its_message_reaches_no_listen() {
    let jam = "{do: [w: {wait: PT1S}, r: {raise: {error: {type: 'urn:jam', status: 409}}}]}";
    for first in [
        format!("try: [a: {{{}, timeout: {{after: PT1S}}}}], catch: {{}}", slow()),
        format!("fork: {{compete: true, branches: [a: {{{}}}, b: {{wait: PT1S}}]}}", slow()),
        format!("try: [f: {{fork: {{branches: [a: {{{}}}, b: {jam}]}}}}], catch: {{}}", slow()),
    ] {
        let mut run = Run::new(&format!("- first: {{{first}}}\n- hear: {{listen: {{to: {{any: []}}}}}}"), "{}");
        run.run_until(2000);
        let id = run.seen.children[0].id;
        assert_eq!(run.seen.abandoned, [id]);
        run.end_child(id, r#"{"status": "cancelled"}"#);
        assert_eq!((run.turn(), run.inbox.len()), (Progress::Blocked { until: None }, 0));
    }
}

#[test]
fn a_child_that_loses_before_it_is_stored_is_never_started() {
    let body = format!("- f: {{fork: {{compete: true, branches: [a: {{{}}}, b: {{set: 1}}]}}}}", slow());
    let run = assert_output(&body, "{}", "1");
    assert!(run.seen.children.is_empty() && run.seen.abandoned.is_empty());
}

#[test]
fn a_faulted_parent_keeps_its_children_for_a_retry() {
    let body = format!("- f: {{fork: {{branches: [b: {{call: act, with: {{fails: 1}}}}, a: {{{}}}]}}}}", slow());
    let mut run = Run::new(&body, "{}");
    run.finish().unwrap_err();
    run.millis = 9000;
    run.reload();
    assert_eq!(run.finish(), Ok(json(r#"[{"fails": 1}, {"takes": 5000}]"#)));
    assert_eq!((run.seen.children.len(), run.seen.abandoned.len()), (1, 0));
}

#[test]
fn after_downtime_a_child_wins_if_it_ended_in_time_and_only_then() {
    for (ends, expected) in [(999, "7"), (1001, "{}")] {
        let mut run =
            Run::new(&format!("- t: {{try: [a: {{{}, timeout: {{after: PT1S}}}}], catch: {{}}}}", slow()), "{}");
        run.turn();
        run.millis = ends;
        run.end_child(run.seen.children[0].id, r#"{"status": "completed", "output": 7}"#);
        run.millis = 60_000;
        run.reload();
        assert_eq!(run.finish(), Ok(json(expected)));
    }
}

#[test]
fn a_deadline_waits_for_messages_that_the_host_has_yet_to_hand_over() {
    let mut run = Run::new(&format!("- a: {{{}, timeout: {{after: PT1S}}}}", slow()), "{}");
    run.turn();
    run.millis = 2000;
    let other = Message { position: 1, number: 1, event: json("{}"), raw: None, at: at(500), is_direct: true };
    run.read(vec![other], true);
    assert_eq!(run.turn(), Progress::Runnable { deadline: None });
}

#[test]
fn a_published_event_cannot_pass_for_a_child_s_message() {
    let mut run = Run::new(&format!("- a: {{{}}}", slow()), "{}");
    run.turn();
    let from = r#""type": "penstock.child.ended", "source": "/penstock/children", "data": {"status": "completed"}"#;
    run.post(&format!(r#"{{{from}, "subject": "{}"}}"#, run.seen.children[0].id), false);
    assert_eq!(run.finish(), Ok(json(r#"{"takes": 5000}"#)));
}

#[test]
fn many_children_cost_the_same_each_and_no_event_among_their_messages_is_lost() {
    let listen = |kind| format!("listen: {{to: {{one: {{with: {{type: {kind}}}}}}}}}");
    let [few, many] = [600, 6000].map(|count| {
        let each = format!(
            "metadata: {{penstock: {{concurrency: 20}}}}, for: {{in: '[range({count})]'}}, do: [a: {{{}}}]",
            child("{takes: '${ 1 + $item % 3 }'}")
        );
        let body = format!(
            "- both: {{fork: {{branches: [each: {{{each}, output: {{as: length}}}}, now: {{{}}}]}}}}
- later: {{{}, output: {{as: '$input + [.]'}}}}",
            listen("now"),
            listen("later")
        );
        let mut run = Run::new(&body, "{}");
        run.post(r#"{"type": "later", "data": 2}"#, true);
        run.run_until(10);
        run.post(r#"{"type": "now", "data": 1}"#, true);
        let (output, most) = run.finish_saving();
        assert_eq!((output, run.inbox.len()), (json(&format!("[{count}, [1], [2]]")), 0));
        (run.written, most)
    });
    assert!(many.0 < few.0 * 13 && many.1 < 8192, "{few:?}, then {many:?}");
}

#[test]
fn a_child_that_makes_no_sense_is_refused() {
    refused("- a: {run: {workflow: {name: a}}}", "needs the key `namespace`");
    refused("- a: {run: {workflow: {namespace: a, name: a/b}}}", "cannot be a name");
    refused("- a: {run: {workflow: {namespace: a, name: b, version: 1.0}}}", "three numbers");
    refused("- a: {run: {workflow: {namespace: a, name: b}, return: code}}", "`return`");
    refused(
        &format!("- z: {{metadata: {{penstock: {{persist: false}}}}, do: [a: {{{}}}]}}", slow()),
        "no-persist zone",
    );
    refused(&format!("- z: {{metadata: {{penstock: {{transaction: true}}}}, do: [a: {{{}}}]}}", slow()), "transaction");
    assert_fault("- a: {run: {workflow: {namespace: a, name: '${ . }'}}}", r#""b@1.0.0""#, "expression", "/do/0/a");
}
