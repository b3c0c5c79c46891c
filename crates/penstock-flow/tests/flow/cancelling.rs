//! `catchCancel`, and ending a back-off early.

use penstock_flow::Value;
use penstock_flow::machine::{HURRY, OWN_SOURCE, Outcome, Progress};

use crate::runner::*;

pub const NAP: &str = "nap: {wait: PT1H}";

pub fn guarded(tasks: &str, catch: &str) -> String {
    format!("{{metadata: {{penstock: {{catchCancel: true}}}}, try: [{tasks}], catch: {{{catch}}}}}")
}

pub fn act(n: &str, takes: u64) -> String {
    format!("act{takes}: {{call: act, with: {{n: '${{ {n} }}', takes: {takes}}}}}")
}

/// Cancels it at a time. All that is seen is the same if it is also reloaded after every turn.
#[track_caller]
fn cancelled(body: &str, millis: u64) -> Run {
    let [plain, reloaded] = [false, true].map(|reloads| {
        let mut run = Run::new(body, "{}");
        run.run_until(millis);
        run.machine.cancel();
        loop {
            if reloads {
                run.reload();
                run.advance(None, 0);
            }
            let progress = run.turn();
            if let Some(result) = run.follow(progress) {
                assert_eq!((result, run.machine.is_cancelling()), (Ok(Value::Null), true));
                return run;
            }
        }
    });
    assert_eq!((plain.call_times(), plain.keys()), (reloaded.call_times(), reloaded.keys()));
    assert_eq!(plain.seen.abandoned, reloaded.seen.abandoned);
    plain
}

#[test]
fn handlers_run_from_the_inside_out_across_branches_and_nothing_else_does() {
    let branch = |n, takes| guarded(NAP, &format!("do: [{}]", act(n, takes)));
    let child = "c: {run: {workflow: {namespace: a, name: b, input: {takes: 9999}}}}";
    let plain = format!("d: {{try: [{NAP}], catch: {{do: [{}]}}}}", act("0", 0));
    let fork = format!("f: {{fork: {{branches: [a: {}, b: {}, {child}, {plain}]}}}}", branch("1", 30), branch("2", 10));
    let outer = guarded(&format!("{fork}, {}", act("0", 1)), &format!("do: [{}]", act("3", 0)));
    let run = cancelled(&format!("- t: {outer}\n- {}", act("0", 2)), 100);
    assert_eq!((run.numbers(), run.call_times()), (json("[1, 2, 3]"), vec![100, 100, 130]));
    assert_eq!(run.seen.abandoned, [run.seen.children[0].id]);
}

#[test]
fn a_handler_sees_the_cancel_its_variables_and_the_context_whatever_the_filter() {
    let seen = act("[$error.type, $error.status, $item, $context, .]", 0);
    let tasks = format!("mark: {{set: kept, export: {{as: .}}}}, {NAP}");
    let inner = guarded(&tasks, &format!("errors: {{with: {{status: 503}}}}, when: 'false', do: [{seen}]"));
    let expected = |item| format!(r#"["urn:penstock:cancelled", 499, {item}, "kept", {{}}]"#);
    let each = format!("for: {{in: [7, 8, 9]}}, do: [t: {inner}]");
    assert_eq!(cancelled(&format!("- each: {{{each}}}"), 5).numbers(), json(&format!("[{}]", expected(7))));
    let run = cancelled(&format!("- each: {{{each}, metadata: {{penstock: {{concurrency: 2}}}}}}"), 5);
    assert_eq!(run.numbers(), json(&format!("[{}, {}]", expected(7), expected(8))));
}

#[test]
fn a_try_is_found_within_a_function_a_listen_and_an_extension() {
    let inner = guarded(NAP, &format!("do: [{}]", act("1", 0)));
    for body in [
        format!("use: {{functions: {{f: {inner}}}}}\ndo: [a: {{call: f}}]"),
        format!("use: {{extensions: [e: {{extend: set, after: [t: {inner}]}}]}}\ndo: [a: {{set: 1}}]"),
    ] {
        assert_eq!(cancelled(&body, 5).numbers(), json("[1]"));
    }
    let mut run =
        Run::new(&format!("- l: {{listen: {{to: {{any: [], until: 'false'}}}}, foreach: {{do: [t: {inner}]}}}}"), "1");
    run.post(r#"{"type": "a"}"#, true);
    run.turn();
    run.machine.cancel();
    run.turn();
    assert_eq!((run.numbers(), run.machine.topics()), (json("[1]"), vec![]));
}

#[test]
fn a_handler_may_wait_retry_and_listen_past_every_timeout_around_it() {
    let flaky = "r: {try: [a: {call: act, with: {fails: 1}}], catch: {retry: {delay: PT2S}}}";
    let handler = format!("do: [w: {{wait: PT5S}}, {flaky}, l: {{listen: {{to: {{any: []}}}}}}, {}]", act(".", 0));
    let body =
        format!("timeout: {{after: PT1S}}\ndo: [d: {{timeout: {{after: PT1S}}, do: [t: {}]}}]", guarded(NAP, &handler));
    let mut run = Run::new(&body, "{}");
    run.turn();
    run.machine.cancel();
    run.run_until(9000);
    run.reload();
    run.machine.cancel();
    assert!(run.machine.awaits_messages());
    run.post(r#"{"type": "a", "data": 4}"#, true);
    assert_eq!(
        (run.finish(), run.call_times(), run.numbers()),
        (Ok(Value::Null), vec![5000, 7000, 9000], json("[[4]]"))
    );
}

#[test]
fn a_handler_under_way_for_an_error_ends_once_and_only_if_its_try_catches_cancels() {
    let (jam, handler) = ("r: {raise: {error: {type: 'urn:jam', status: 409}}}", act("$error.status", 0));
    let body = format!("- t: {}\n- {}", guarded(jam, &format!("do: [w: {{wait: PT1S}}, {handler}]")), act("0", 1));
    assert_eq!(cancelled(&body, 10).numbers(), json("[409]"));
    assert_eq!(cancelled(&body.replace("catchCancel: true", ""), 10).numbers(), json("[]"));
    let backing_off = format!("- t: {}", guarded(jam, &format!("retry: {{delay: PT1M}}, do: [{handler}]")));
    assert_eq!(cancelled(&backing_off, 10).numbers(), json("[499]"));
}

#[test]
fn a_handler_that_fails_faults_the_instance_and_a_retry_goes_on_with_the_clean_up() {
    let failing = format!("do: [{}, a: {{call: act, with: {{n: 2, fails: 1}}}}, {}]", act("1", 0), act("3", 1));
    let outer = guarded(&format!("t: {}", guarded(NAP, &failing)), &format!("do: [{}]", act("4", 0)));
    let mut run = Run::new(&format!("- t: {outer}"), "{}");
    run.run_until(10);
    run.machine.cancel();
    let fault = run.finish().unwrap_err();
    assert_eq!((fault.status, fault.instance.as_deref()), (503, Some("/do/0/t/try/0/t/catch/do/1/a")));
    assert_eq!(run.numbers(), json("[1, 2]"));
    run.reload();
    assert_eq!((run.finish(), run.numbers()), (Ok(Value::Null), json("[1, 2, 2, 3, 4]")));
    assert_eq!(run.keys()[1], run.keys()[2]);
    let outcome = |task: &str| &run.seen.history.iter().rfind(|entry| &*entry.task == task).unwrap().outcome;
    assert_eq!([outcome("/do/0/t/try/0/t/try/0/nap"), outcome("/do/0/t")], [&Outcome::Cancelled; 2]);
}

#[test]
fn a_handler_that_raises_its_error_again_has_not_failed() {
    let again = format!("do: [{}, again: {{raise: {{error: '${{ $error }}'}}}}]", act("$error.status", 0));
    let outer = guarded(&format!("t: {}", guarded(NAP, &again)), &again);
    assert_eq!(cancelled(&format!("- t: {outer}"), 10).numbers(), json("[499, 499]"));
}

#[test]
fn an_instance_that_faulted_at_its_handler_s_raise_can_be_cancelled() {
    for error in ["'${ $error }'", "{type: 'urn:other', status: 400}"] {
        let handler = format!("do: [{}, r: {{raise: {{error: {error}}}}}]", act("1", 0));
        let mut run = Run::new(&format!("- t: {}", guarded("a: {call: act, with: {fails: 1}}", &handler)), "{}");
        run.finish().unwrap_err();
        run.reload();
        run.machine.cancel();
        assert_eq!((run.finish(), run.numbers()), (Ok(Value::Null), json("[1]")));
    }
}

#[test]
fn an_instance_that_has_faulted_or_never_begun_can_be_cancelled() {
    let catch = format!("errors: {{with: {{status: 404}}}}, do: [{}]", act("1", 0));
    let body = format!("- t: {}", guarded("a: {call: act, with: {fails: 1}}", &catch));
    let mut run = Run::new(&body, "{}");
    run.finish().unwrap_err();
    run.reload();
    run.machine.cancel();
    assert_eq!((run.finish(), run.seen.calls.len(), run.numbers()), (Ok(Value::Null), 2, json("[1]")));
    let mut run = Run::new(&body, "{}");
    run.machine.cancel();
    assert_eq!((run.turn(), run.seen.calls.len()), (Progress::Completed(Value::Null), 0));
}

#[test]
fn an_action_that_has_not_started_is_withdrawn() {
    let mut run = Run::new(&format!("- t: {}", guarded(&act("1", 0), "do: []")), "{}");
    let mut effects = Default::default();
    run.machine.advance(at(0), None, 10, &mut effects);
    run.machine.cancel();
    assert_eq!(run.machine.advance(at(0), None, 10, &mut effects), Progress::Completed(Value::Null));
    assert!(effects.starts.is_empty() && effects.cancels.is_empty());
}

#[test]
fn an_action_that_settles_takes_it_out_of_no_try_however_it_ends() {
    let jam = penstock_flow::Fault::new("urn:jam", 409);
    for result in [Ok(json("1")), Err(jam)] {
        let catch = format!("errors: {{with: {{status: 404}}}}, do: [{}]", act("$error.status", 0));
        let mut run = Run::new(&format!("- t: {}\n- {}", guarded(&act("1", 5), &catch), act("0", 1)), "{}");
        let mut effects = Default::default();
        run.machine.advance(at(0), None, 10, &mut effects);
        let ticket = effects.starts.remove(0).ticket;
        run.machine.expect_cancel();
        run.machine.advance(at(0), Some((ticket, result)), 0, &mut effects);
        run.reload();
        run.machine.cancel();
        assert_eq!((run.finish(), run.numbers()), (Ok(Value::Null), json("[499]")));
    }
}

#[test]
fn catch_cancel_needs_a_handler_and_checkpoints() {
    refused(&format!("- t: {}", guarded("", "")), "without `catch.do`");
    refused(
        &format!("- z: {{metadata: {{penstock: {{persist: false}}}}, do: [t: {}]}}", guarded("", "do: []")),
        "zone",
    );
}

#[test]
fn skipping_a_back_off_brings_every_retry_forward_and_no_wait() {
    let flaky = "{try: [a: {call: act, with: {fails: 1}}], catch: {retry: {delay: PT1M}}}";
    let mut run = Run::new(&format!("- f: {{fork: {{branches: [a: {flaky}, b: {flaky}, c: {{wait: PT9S}}]}}}}"), "{}");
    run.run_until(100);
    let hurry = format!(r#"{{"type": "{HURRY}", "source": "{OWN_SOURCE}", "data": {}}}"#, at(60_000).as_micros());
    run.post(&hurry, true);
    run.reload();
    assert!(run.finish().is_ok());
    assert_eq!((run.call_times(), run.millis), (vec![0, 0, 100, 100], 9000));
}
