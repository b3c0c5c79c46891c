//! `undo` and `onFault`.

mod keys;
mod mending;
mod on_fault;
mod reruns;

use std::collections::HashSet;
use std::sync::Arc;

use penstock_flow::action::{Action, unreadable};
use penstock_flow::machine::{Awaited, Choice, Effects, Outcome, Progress, attempt_ending};
use penstock_flow::{Fault, Flow, Standard, Value, undone_task};

use crate::runner::*;

const JAM: &str = "jam: {raise: {error: {type: 'urn:jam', status: 409}}}";
const NAP: &str = "nap: {wait: PT1H}";
const UNDO: &str = "metadata: {penstock: {undo: back}}";
/// The undo of a call that gave `n` is a call with `-n`, which fails as often as that call's `undoFails` says.
const BACK: &str =
    r#"back: {call: act, with: {n: '${ "-\(.output.n)" }', takes: 10, fails: '${ .output.undoFails }'}}"#;

/// A task with an undo, whose call has its name as `n`.
fn step(name: &str, more: &str) -> String {
    format!("{name}: {{{UNDO}, call: act, with: {{n: {name}, {more}}}}}")
}

fn plain(name: &str, more: &str) -> String {
    format!("{name}: {{call: act, with: {{n: {name}, {more}}}}}")
}

fn body(tasks: &[&str]) -> String {
    format!("use: {{functions: {{{BACK}}}}}\ndo: [{}]", tasks.join(", "))
}

fn caught(name: &str, tasks: &[&str], catch: &str) -> String {
    format!("{name}: {{try: [{}], catch: {{{catch}}}}}", tasks.join(", "))
}

fn fork(branches: &[&str]) -> String {
    format!("both: {{fork: {{branches: [{}]}}}}", branches.join(", "))
}

fn after(millis: u64, task: &str) -> String {
    format!("later: {{do: [pause: {{wait: {{milliseconds: {millis}}}}}, {task}]}}")
}

fn undoing_flow(body: &str) -> Arc<Flow> {
    let source = source(body).replace("'0.1.0'", "'0.1.0', metadata: {penstock: {onFault: undo}}");
    Arc::new(load_file(&source).unwrap_or_else(|invalid| panic!("{invalid}")))
}

fn undoing(body: &str) -> Run {
    Run::of(undoing_flow(body), ID, json("{}"))
}

fn calls(run: &Run) -> String {
    Vec::from_iter(run.numbers().as_array().unwrap().iter().map(Value::to_text)).join(" ")
}

/// Runs to the end, with a reload after every turn.
fn finish(run: &mut Run) -> Result<Value, Fault> {
    loop {
        let mut progress = run.turn();
        run.reload();
        if matches!(progress, Progress::Runnable { .. } | Progress::Blocked { .. }) {
            progress = run.advance(None, 0);
        }
        if let Some(result) = run.follow(progress) {
            return result;
        }
    }
}

#[track_caller]
fn completed(tasks: &[&str]) -> Run {
    let mut run = Run::new(&body(tasks), "{}");
    finish(&mut run).unwrap();
    run
}

#[track_caller]
fn cancel(run: &mut Run) {
    assert!(run.machine.catches_cancel());
    run.machine.cancel();
    assert_eq!(finish(run), Ok(Value::Null));
}

fn distinct_keys(run: &Run) -> usize {
    HashSet::<String>::from_iter(run.keys()).len()
}

#[test]
fn a_try_that_catches_undoes_only_its_own_tasks_in_reverse_and_before_its_handler() {
    let inner = caught("inner", &[&step("c", "")], "");
    let handler = format!("do: [{}]", plain("handler", ""));
    let run = completed(&[&step("a", ""), &caught("t", &[&step("b", ""), &inner, &step("d", "fails: 1")], &handler)]);
    assert_eq!(calls(&run), "a b c d -c -b handler");
    assert_eq!(distinct_keys(&run), 7);
    let undos = run.seen.history.iter().filter(|entry| entry.kind == "undo");
    let undone = Vec::from_iter(undos.map(|entry| undone_task(&entry.task).unwrap()));
    assert_eq!(undone, ["/do/1/t/try/1/inner/try/0/c", "/do/1/t/try/0/b"]);
}

#[test]
fn an_undo_gets_the_input_and_the_output_as_the_task_shaped_them() {
    let task = "a: {metadata: {penstock: {undo: act}}, input: {from: '{id: 7}'}, call: act, with: {n: 1}, output: {as: '[.n]'}}";
    let run = completed(&[&caught("t", &[task, JAM], "")]);
    let sent = run.seen.history.iter().find(|entry| entry.task.ends_with("/undo/0/act")).unwrap();
    assert_eq!(sent.outcome, Outcome::Output(json(r#"{"input": {"id": 7}, "output": [1]}"#)));
}

#[test]
fn an_action_whose_output_or_export_fails_is_undone() {
    for stage in ["output", "export"] {
        let task = format!("a: {{{UNDO}, call: act, with: {{n: a}}, {stage}: {{as: error}}}}");
        assert_eq!(calls(&completed(&[&caught("t", &[&task], "")])), "a -a");
    }
}

#[test]
fn a_retry_undoes_nothing_and_a_task_that_it_repeats_is_undone_once() {
    let tasks = [&*step("a", ""), &step("b", "fails: 9")];
    let run = completed(&[&caught("t", &tasks, "retry: {limit: {attempt: {count: 2}}}, do: []")]);
    assert_eq!((&*calls(&run), distinct_keys(&run)), ("a b a b a b -a", 3));
}

#[test]
fn an_action_in_flight_settles_first_and_is_undone_if_it_succeeded() {
    let branches =
        [&*step("slow", "takes: 50"), &step("bad", "takes: 70, fails: 1"), &step("quick", ""), &after(10, JAM)];
    let run = completed(&[&caught("t", &[&fork(&branches)], "")]);
    assert_eq!((&*calls(&run), &run.call_times()[3..]), ("slow bad quick -slow -quick", &[70, 80][..]));
}

#[test]
fn the_passes_of_loops_are_undone_in_the_reverse_of_the_order_in_which_they_completed() {
    let pass = format!("a: {{{UNDO}, call: act, with: {{n: '${{ $item }}', takes: '${{ $item }}'}}}}");
    for (settings, expected) in [("", "30 10 20 -20 -10 -30"), ("concurrency: 3", "30 10 20 -30 -20 -10")] {
        let each = format!("each: {{metadata: {{penstock: {{{settings}}}}}, for: {{in: [30, 10, 20]}}, do: [{pass}]}}");
        assert_eq!(calls(&completed(&[&caught("t", &[&each, JAM], "")])), expected);
    }
}

#[test]
fn a_try_in_one_branch_leaves_the_other_branches_alone() {
    let failing = caught("t", &[&step("a", ""), &after(20, JAM)], "");
    let mut run = Run::new(&body(&[&fork(&[&failing, &step("b", "takes: 10")]), NAP]), "{}");
    run.run_until(100);
    assert_eq!((&*calls(&run), run.machine.view().undos), ("a b -a", vec![("/do/0/both/fork/branches/1/b".into(), 1)]));
    cancel(&mut run);
    assert_eq!(calls(&run), "a b -a -b");
}

#[test]
fn the_loser_of_a_race_settles_and_is_undone_with_the_rest() {
    let race =
        format!("race: {{fork: {{compete: true, branches: [{}, {}]}}}}", step("slow", "takes: 50"), step("quick", ""));
    assert_eq!(calls(&completed(&[&caught("t", &[&race, JAM], "")])), "slow quick -slow -quick");
}

#[test]
fn after_a_timeout_further_out_an_action_has_a_minute_to_settle() {
    for (takes, expected, ends) in [(5000, "a -a", 5010), (100_000, "a", 61_000)] {
        let limited = format!("d: {{timeout: {{after: PT1S}}, do: [{}]}}", step("a", &format!("takes: {takes}")));
        let run = completed(&[&caught("t", &[&limited], "")]);
        assert_eq!((&*calls(&run), run.millis), (expected, ends));
    }
    let own = format!("a: {{{UNDO}, timeout: {{after: PT1S}}, call: act, with: {{n: a, takes: 5000}}}}");
    assert_eq!(completed(&[&caught("t", &[&own], "")]).millis, 1000);
}

#[test]
fn an_attempt_that_runs_out_of_time_lets_its_action_settle_before_the_retry() {
    let (slow, catch) =
        (step("a", "takes: 5000"), "retry: {delay: PT0S, limit: {attempt: {count: 1, duration: PT1S}}}, do: []");
    let run = completed(&[&caught("t", &[&slow], catch)]);
    assert_eq!((&*calls(&run), run.call_times()), ("a a -a", vec![0, 5000, 10_000]));
    let guarded = format!("g: {{metadata: {{penstock: {{catchCancel: true}}}}, try: [{slow}], catch: {{do: []}}}}");
    assert_eq!(calls(&completed(&[&caught("t", &[&guarded], catch)])), "a -a a -a");
}

#[test]
fn an_undo_is_retried_and_one_that_still_fails_faults_the_instance_past_every_try() {
    let inner = caught("inner", &[&step("a", ""), &step("b", "undoFails: 7"), JAM], "");
    let mut run = Run::new(&body(&[&caught("outer", &[&inner], "")]), "{}");
    let fault = finish(&mut run).unwrap_err();
    assert_eq!(fault.instance.as_deref(), Some("/do/0/outer/try/0/inner/try/1/b/undo/0/back"));
    assert_eq!((&*calls(&run), run.millis), ("a b -b -b -b -b -b -b", 31_060));
    let mut skipped = Run::new(&body(&[&caught("outer", &[&inner], "")]), "{}");
    finish(&mut skipped).unwrap_err();
    let choice = Choice { name: None, failed_at: fault.instance.as_deref() };
    skipped.machine.skip(choice, None, at(skipped.millis), &mut Effects::default()).unwrap();
    finish(&mut skipped).unwrap();
    assert_eq!(calls(&skipped), "a b -b -b -b -b -b -b -a");
    finish(&mut run).unwrap();
    assert_eq!((&*calls(&run), distinct_keys(&run)), ("a b -b -b -b -b -b -b -b -b -a", 4));
}

#[test]
fn a_cancel_runs_undos_and_handlers_from_the_inside_out() {
    let catch = format!("catch: {{do: [{}]}}", step("handler", ""));
    let guarded =
        format!("g: {{metadata: {{penstock: {{catchCancel: true}}}}, try: [{}, {NAP}], {catch}}}", step("b", ""));
    let mut run = Run::new(&body(&[&step("a", ""), &guarded]), "{}");
    run.run_until(100);
    cancel(&mut run);
    assert_eq!(calls(&run), "a b -b handler -a");
}

#[test]
fn a_cancel_lets_an_undo_that_is_under_way_end() {
    let mut run = Run::new(&body(&[&step("a", ""), &caught("t", &[&step("b", ""), &step("c", ""), JAM], "")]), "{}");
    run.run_until(5);
    cancel(&mut run);
    assert_eq!((&*calls(&run), run.seen.cancelled.len()), ("a b c -c -b -a", 0));
}

#[test]
fn a_fault_keeps_the_effects_and_a_cancel_then_undoes_them_with_the_action_that_it_cut_off() {
    let mut run = Run::new(&body(&[&step("a", ""), &fork(&[&step("b", "takes: 50"), &after(10, JAM)])]), "{}");
    assert_eq!((finish(&mut run).unwrap_err().status, &*calls(&run)), (409, "a b"));
    cancel(&mut run);
    assert_eq!((&*calls(&run), distinct_keys(&run)), ("a b b -b -a", 4));
}

#[test]
fn a_runners_function_that_has_an_undo_is_not_stopped_and_its_undo_goes_to_its_pool() {
    let mut run = Run::new("- a: {metadata: {penstock: {pool: shop, undo: release}}, call: reserve}", "{}");
    run.turn();
    run.machine.cancel();
    run.turn();
    let awaited = run.machine.attempts().remove(0);
    assert!(!awaited.is_stopping && !awaited.stops_on_cancel);
    run.machine.end_attempt(awaited.number, &attempt_ending(Ok("held".into())));
    let mut effects = Effects::default();
    run.machine.advance(at(0), None, 100, &mut effects);
    let undo = effects.attempts.remove(0);
    assert_eq!(
        (&*undo.pool, &*undo.function, undo.input),
        ("shop", "release", json(r#"{"input": {}, "output": "held"}"#))
    );
}

#[test]
fn no_snapshot_has_a_secret_that_a_task_or_its_undo_sends() {
    let tasks = "a: {metadata: {penstock: {undo: back}}, call: http, with: {method: put, endpoint: 'https://a.example', body: '${ $secrets.key }'}}";
    let back = "back: {call: act, with: {n: '${ $secrets.key }', takes: 10}}";
    let body = format!("use: {{secrets: [key], functions: {{{back}}}}}\ndo: [{}]", caught("t", &[tasks, JAM], ""));
    let mut run = Run::new(&body, "{}").with(&[("key", "zq-planted")], "{}");
    run.run_until(5);
    assert_eq!(calls(&run), "zq-planted");
    assert!(!String::from_utf8_lossy(&run.save()).contains("zq-planted"));
}

#[test]
fn a_checkpoint_costs_the_same_however_many_passes_are_to_be_undone() {
    let most_written = |passes: usize| {
        let pass = format!("a: {{{UNDO}, call: act, with: {{n: '${{ $item }}'}}}}");
        let each = format!("each: {{metadata: {{penstock: {{concurrency: 2}}}}, for: {{in: .items}}, do: [{pass}]}}");
        let items = format!("items: {{set: '${{ {{items: [range({passes})]}} }}'}}");
        let retried = caught("outer", &[&items, &caught("t", &[&each, JAM], "")], "retry: {}");
        let mut run = Run::new(&body(&[&retried]), "{}");
        let (_, most) = run.finish_saving();
        let undos = Vec::from_iter((0..passes).rev().map(|pass| format!("-{pass}"))).join(" ");
        assert!(calls(&run).ends_with(&undos));
        (most, run.written / passes)
    };
    let (short, long) = (most_written(500), most_written(4000));
    assert!(long.0 < 2 * short.0 && long.1 < 2 * short.1 && long.1 < 8 << 10, "{short:?} {long:?}");
}

#[test]
fn a_wrong_undo_is_a_load_error_that_names_the_cause() {
    let with_undo = |undo: &str| format!("- a: {{metadata: {{penstock: {{undo: {undo}}}}}, call: act}}");
    assert_eq!(refused(&with_undo("akt"), "unknown function `akt`").help.as_deref(), Some("did you mean `act`?"));
    refused(&with_undo("http"), "cannot be an undo");
    refused(&with_undo("'${ .name }'"), "must be the name of a function");
    refused(&with_undo("{call: act}"), "must be the name of a function");
    let zone = format!("z: {{metadata: {{penstock: {{persist: false}}}}, do: [{}]}}", step("a", ""));
    refused(&body(&[&zone]), "`undo` cannot stand in a no-persist zone");
    refused(&body(&["a: {metadata: {penstock: {undo: back, pool: shop}}, wait: PT1S}"]), "`pool` has no effect here");
    assert!(undoing_flow("- a: {call: act}").advice[0].message.contains("`onFault: undo` has no effect"));
}

/// A task with an undo, and with the key that this expression gives.
fn keyed(name: &str, key: &str, more: &str) -> String {
    let settings = format!("metadata: {{penstock: {{undo: back, idempotencyKey: '${{ {key} }}'}}}}");
    format!("{name}: {{{settings}, call: act, with: {{n: {name}, {more}}}}}")
}

/// A flow that also has the function `book`.
fn with_book(book: &str, tasks: &[&str]) -> String {
    body(tasks).replace("functions: {", &format!("functions: {{book: {book}, "))
}

/// Two rounds of these tasks, each of which is undone.
fn undone_twice(tasks: &[&str]) -> String {
    let inner = caught("inner", &[tasks, &[JAM]].concat(), "");
    caught("outer", &[&inner, &plain("z", "fails: 1")], "retry: {}")
}

#[test]
fn a_try_that_is_abandoned_in_its_pause_runs_its_undos_before_its_handler() {
    let (tasks, handler) = (format!("{}, {JAM}", step("a", "")), plain("handler", ""));
    let catch = format!("catch: {{retry: {{delay: PT1H}}, do: [{handler}]}}");
    let guarded = format!("g: {{metadata: {{penstock: {{catchCancel: true}}}}, try: [{tasks}], {catch}}}");
    let race = format!("race: {{fork: {{compete: true, branches: [{guarded}, soon: {{wait: PT1S}}]}}}}");
    assert_eq!(calls(&completed(&[&race])), "a -a handler");
    let mut run = Run::new(&body(&[&guarded]), "{}");
    run.run_until(100);
    cancel(&mut run);
    assert_eq!(calls(&run), "a -a handler");
}

#[test]
fn an_action_whose_attempt_ran_out_of_time_is_undone_by_a_cancel_in_the_pause() {
    let catch = "retry: {delay: PT1H, limit: {attempt: {duration: PT1S}}}";
    let mut run = Run::new(&body(&[&caught("t", &[&step("a", "takes: 5000")], catch)]), "{}");
    run.run_until(10_000);
    cancel(&mut run);
    assert_eq!(calls(&run), "a -a");
}

#[test]
fn a_task_that_a_retry_repeats_is_undone_in_the_order_of_its_last_run() {
    let second_time = step("a", "").replace("call:", "if: '$task.attempt > 1', call:");
    let retried = caught("t", &[&second_time, &step("b", ""), JAM], "retry: {limit: {attempt: {count: 1}}}, do: []");
    assert_eq!(calls(&completed(&[&retried])), "b a b -b -a");
}

#[test]
fn a_task_of_several_steps_runs_to_its_end_and_is_then_undone() {
    let task = format!("a: {{{UNDO}, call: book}}");
    for takes in [50, 100_000] {
        let book = format!("{{do: [{}, shape: {{set: {{n: a}}}}]}}", plain("post", &format!("takes: {takes}")));
        let mut cancelled = Run::new(&with_book(&book, &[&task, &plain("next", "")]), "{}");
        cancelled.turn();
        cancel(&mut cancelled);
        let mut failed = Run::new(&with_book(&book, &[&caught("t", &[&fork(&[&task, &after(10, JAM)])], "")]), "{}");
        finish(&mut failed).unwrap();
        let mut rolled_back = undoing(&with_book(&book, &[&fork(&[&task, &after(10, JAM)])]));
        assert_eq!(finish(&mut rolled_back).unwrap_err().status, 409);
        assert_eq!([cancelled, failed, rolled_back].map(|run| calls(&run)), ["post -a"; 3]);
    }
}

#[test]
fn an_abandoned_task_of_several_steps_is_given_up_if_it_fails_or_still_waits_after_a_minute() {
    for (last, ends) in [(NAP, 60_010), (JAM, 60)] {
        let task = format!("whole: {{{UNDO}, do: [{}, {last}]}}", step("a", "takes: 50"));
        let mut run = Run::new(&body(&[&task]), "{}");
        run.turn();
        cancel(&mut run);
        assert_eq!((&*calls(&run), run.millis), ("a -a", ends));
    }
}

#[test]
fn an_action_whose_output_is_too_large_is_undone_without_it() {
    let mut run = Run::new(&body(&[&caught("t", &[&step("a", "")], "")]), "{}");
    let mut effects = Effects::default();
    run.machine.advance(at(0), None, 100, &mut effects);
    let huge = Value::array(std::iter::repeat_n(Value::from("x".repeat(1 << 20)), 1 << 10));
    let progress = run.advance(Some((effects.starts[0].ticket, Ok(huge))), 100);
    assert_eq!((run.follow(progress), &*calls(&run)), (None, "-null"));
}

#[test]
fn an_expression_error_in_an_undo_is_not_retried_and_says_what_its_input_is() {
    let mut run = Run::new(
        &body(&[&caught("t", &[&step("a", ""), JAM], "")]).replace(".output.n", ".url | ascii_downcase"),
        "{}",
    );
    assert!(finish(&mut run).unwrap_err().detail.unwrap().contains("`{input, output}`"));
    assert_eq!(run.millis, 0);
}

#[test]
fn a_misplaced_or_misspelt_undo_gets_a_hint() {
    assert!(refused("- a: {call: act, undo: act}", "unknown key `undo`").help.unwrap().contains("metadata"));
    let pooled = flow(&body(&["a: {metadata: {penstock: {pool: shop, undo: bakc}}, call: reserve}"]));
    assert!(pooled.advice.iter().any(|it| it.help.as_deref() == Some("did you mean `back`?")));
}

#[test]
fn a_call_that_was_accepted_is_undone_although_its_reply_cannot_be_read() {
    let charge = format!("charge: {{{UNDO}, call: http, with: {{method: post, endpoint: 'https://bank.test/'}}}}");
    for (error, undone) in [(unreadable("it is not JSON"), "-null"), (Standard::Communication.fault("refused"), "")] {
        let (mut run, mut effects) = (Run::new(&body(&[&caught("t", &[&charge], "")]), "{}"), Effects::default());
        run.machine.advance(at(0), None, 100, &mut effects);
        run.advance(Some((effects.starts[0].ticket, Err(error))), 100);
        finish(&mut run).unwrap();
        assert_eq!(calls(&run), undone);
    }
}

#[test]
fn an_unreadable_reply_is_undone_through_a_function_and_keeps_an_earlier_reply_for_the_undo() {
    let once = "retry: {delay: PT0S, limit: {attempt: {count: 1}}}, do: [none: {set: {}}]";
    let tasks = body(&[&caught("t", &[&format!("pay: {{{UNDO}, call: charge}}"), JAM], once)]);
    let charge = "functions: {charge: {call: http, with: {method: post, endpoint: 'https://bank.test/'}}, ";
    for (first, undone) in [(Ok(json(r#"{"n": 7}"#)), "-7"), (Err(unreadable("cut off")), "-null")] {
        let (mut run, mut effects) = (Run::new(&tasks.replace("functions: {", charge), "{}"), Effects::default());
        run.machine.advance(at(0), None, 100, &mut effects);
        run.machine.advance(at(0), Some((effects.starts[0].ticket, first)), 100, &mut effects);
        run.advance(Some((effects.starts[1].ticket, Err(unreadable("cut off")))), 100);
        finish(&mut run).unwrap();
        assert_eq!(calls(&run), undone);
    }
}
