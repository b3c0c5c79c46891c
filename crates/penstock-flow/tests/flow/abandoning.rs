//! `catchCancel` for work that is dropped while its instance goes on.

use penstock_flow::machine::Progress;
use penstock_flow::{Fault, Value};

use crate::cancelling::{NAP, act, guarded};
use crate::runner::*;

const JAM: &str = "jam: {raise: {error: {type: 'urn:jam', status: 409}}}";

/// Books and then waits, and its handler undoes that in 20 ms.
fn booking() -> String {
    guarded(&format!("{}, {NAP}", act("\"book\"", 0)), &format!("do: [{}]", act("\"undo\"", 20)))
}

fn race(loser: &str, winner_takes: u64) -> String {
    format!("{{fork: {{compete: true, branches: [a: {loser}, b: {{wait: {{milliseconds: {winner_takes}}}}}]}}}}")
}

/// Runs a flow to its end. The same is seen if it is also reloaded after every turn.
#[track_caller]
fn finished(body: &str) -> (Result<Value, Fault>, Run) {
    let [plain, reloaded] = [false, true].map(|reloads| {
        let mut run = Run::new(body, "{}");
        loop {
            let mut progress = run.turn();
            if reloads && matches!(progress, Progress::Runnable { .. } | Progress::Blocked { .. }) {
                run.reload();
                progress = run.advance(None, 0);
            }
            if let Some(result) = run.follow(progress) {
                return (result, run);
            }
        }
    });
    assert_eq!((&plain.0, &plain.1.seen.calls), (&reloaded.0, &reloaded.1.seen.calls));
    plain
}

#[test]
fn a_handler_runs_once_however_its_try_is_abandoned_and_before_the_flow_goes_on() {
    let (booking, pause) = (booking(), "w: {wait: PT0.1S}");
    let caught = |tasks: &str| format!("{{try: [{tasks}], catch: {{}}}}");
    let beside = |other: &str| format!("f: {{fork: {{branches: [a: {booking}, b: {{do: [{pause}, {other}]}}]}}}}");
    let passes = |last: &str| {
        let tasks = format!("a: {{if: $item, do: [t: {booking}]}}, {pause}, {last}");
        format!("each: {{for: {{in: [true, false]}}, metadata: {{penstock: {{concurrency: 2}}}}, do: [{tasks}]}}")
    };
    let limit = "timeout: {after: PT0.1S}";
    for task in [
        race(&booking, 100),
        caught(&beside(JAM)),
        caught(&passes(JAM)),
        caught(&format!("d: {{{limit}, do: [t: {booking}]}}")),
        caught(&format!("t: {}", booking.replacen('{', &format!("{{{limit}, "), 1))),
        format!(
            "{{try: [t: {booking}], catch: {{retry: {{limit: {{attempt: {{count: 0, duration: PT0.1S}}}}}}, do: []}}}}"
        ),
        "{call: branchEnds}".to_owned(),
        "{call: passEnds}".to_owned(),
    ] {
        let end = "e: {set: 1, then: end}";
        let functions = format!("branchEnds: {{do: [{}]}}, passEnds: {{do: [{}]}}", beside(end), passes(end));
        let (result, run) =
            finished(&format!("use: {{functions: {{{functions}}}}}\ndo: [it: {task}, {}]", act("\"next\"", 0)));
        assert!(result.is_ok(), "{task}: {result:?}");
        assert_eq!(
            (run.numbers(), run.call_times()),
            (json(r#"["book", "undo", "next"]"#), vec![0, 100, 120]),
            "{task}"
        );
    }
}

#[test]
fn an_uncaught_error_and_the_flow_s_timeout_abandon_nothing_until_a_cancel() {
    let sibling = format!("- f: {{fork: {{branches: [a: {}, b: {{do: [w: {{wait: PT1S}}, {JAM}]}}]}}}}", booking());
    for body in [sibling, format!("timeout: {{after: PT1S}}\ndo: [t: {}]", booking())] {
        let (result, mut run) = finished(&body);
        assert_eq!((result.is_err(), run.numbers()), (true, json(r#"["book"]"#)));
        run.reload();
        run.machine.cancel();
        assert_eq!((run.finish(), run.numbers()), (Ok(Value::Null), json(r#"["book", "undo"]"#)));
    }
}

#[test]
fn a_try_that_ends_by_itself_is_not_abandoned() {
    let undo = act("\"undo\"", 0);
    for (inner, calls) in [
        (guarded(JAM, &format!("errors: {{with: {{status: 404}}}}, do: [{undo}]")), "[]"),
        (guarded(JAM, &format!("do: [{undo}, again: {{raise: {{error: '${{ $error }}'}}}}]")), r#"["undo"]"#),
        (guarded("s: {set: 1}", &format!("do: [{undo}]")), "[]"),
    ] {
        let (result, run) = finished(&format!("- outer: {{try: [t: {inner}, {JAM}], catch: {{}}}}"));
        assert_eq!((result.is_ok(), run.numbers()), (true, json(calls)));
    }
}

#[test]
fn an_action_in_flight_ends_first_and_its_handler_sees_what_it_exported() {
    let export = "export: {as: '{hold: .n}'}";
    let direct = format!("book: {{call: act, with: {{n: 7, takes: 300}}, {export}}}");
    let wrapped = format!("insist: {{try: [{}], catch: {{retry: {{}}}}, {export}}}", act("7", 300));
    for book in [direct, wrapped] {
        let loser = guarded(&format!("{book}, {}", act("0", 1)), &format!("do: [{}]", act("[$context.hold]", 0)));
        let (result, run) = finished(&format!("- r: {}", race(&loser, 100)));
        assert_eq!((result, run.numbers(), run.call_times()), (Ok(json("{}")), json("[7, [7]]"), vec![0, 300]));
    }
}

#[test]
fn an_action_that_a_crash_cut_off_is_repeated_before_its_handler() {
    let loser = guarded(&act("1", 300), &format!("do: [{}]", act("2", 0)));
    let mut run = Run::new(&format!("- r: {}", race(&loser, 100)), "{}");
    run.run_until(50);
    run.crash();
    run.millis = 200;
    run.finish().unwrap();
    assert_eq!(
        (run.numbers(), run.call_times(), &run.keys()[0]),
        (json("[1, 1, 2]"), vec![0, 200, 500], &run.keys()[1])
    );
}

#[test]
fn a_timeout_does_not_wait_for_an_action_in_flight_and_nor_does_work_with_no_handler() {
    let slow = guarded(&act("1", 9000), &format!("do: [{}]", act("2", 0)));
    let (_, run) = finished(&format!("- t: {{try: [d: {{timeout: {{after: PT1S}}, do: [s: {slow}]}}], catch: {{}}}}"));
    assert_eq!((run.call_times(), run.seen.cancelled.len()), (vec![0, 1000], 1));

    let limited =
        guarded("a: {call: act, with: {takes: 9000}, timeout: {after: PT1S}}", &format!("do: [{}]", act("2", 0)));
    assert_eq!(finished(&format!("- r: {}", race(&limited, 100))).1.call_times(), [0, 1000]);
    assert_eq!(finished(&format!("- r: {}", race("{call: act, with: {takes: 9000}}", 100))).1.millis, 100);
}

#[test]
fn an_action_that_has_yet_to_start_never_does() {
    let loser = guarded(&act("1", 0), &format!("do: [{}]", act("2", 0)));
    let mut run = Run::new(&format!("- r: {{fork: {{compete: true, branches: [a: {loser}, b: {{set: 5}}]}}}}"), "{}");
    assert_eq!((run.finish(), run.numbers()), (Ok(json("5")), json("[2]")));
}

#[test]
fn a_failed_clean_up_is_caught_by_nothing_and_a_retry_finishes_it() {
    let loser = guarded(NAP, "do: [undo: {call: act, with: {n: 1, fails: 1}}]");
    let body = format!("- t: {{try: [r: {}], catch: {{do: [{}]}}}}\n- {}", race(&loser, 100), act("0", 0), act("2", 0));
    let (result, mut run) = finished(&body);
    assert_eq!(result.unwrap_err().instance.as_deref(), Some("/do/0/t/try/0/r/fork/branches/0/a/catch/do/0/undo"));
    run.reload();
    assert_eq!((run.finish().is_ok(), run.numbers()), (true, json("[1, 1, 2]")));
}

#[test]
fn a_cancel_in_the_midst_of_a_clean_up_lets_that_end_and_runs_nothing_else() {
    let slow = guarded(NAP, &format!("do: [w: {{wait: PT1S}}, {}]", act("1", 0)));
    let outer = guarded(&format!("r: {}, {}", race(&slow, 100), act("0", 0)), &format!("do: [{}]", act("2", 0)));
    let mut run = Run::new(&format!("- t: {outer}"), "{}");
    run.run_until(500);
    assert!(run.machine.catches_cancel());
    run.machine.cancel();
    assert_eq!((run.finish(), run.numbers(), run.millis), (Ok(Value::Null), json("[1, 2]"), 1100));
}

#[test]
fn a_loser_s_listen_takes_no_more_events() {
    let listener = guarded("l: {listen: {to: {one: {with: {type: a}}}}}", "do: [w: {wait: PT1S}]");
    let mut run = Run::new(&format!("- r: {}", race(&listener, 100)), "{}");
    run.run_until(500);
    run.post(r#"{"type": "a"}"#, true);
    assert!(matches!(run.turn(), Progress::Blocked { .. }));
    assert_eq!((run.machine.topics(), run.inbox.len()), (vec![], 1));
}

#[test]
fn a_cancel_first_repeats_an_action_that_a_crash_or_a_fault_cut_off_but_not_one_that_never_started() {
    let book = "book: {call: act, with: {n: 7, takes: 300}, export: {as: '{hold: .n}'}}";
    let leg = guarded(book, &format!("do: [{}]", act("[$context.hold]", 0)));
    let mut crashed = Run::new(&format!("- t: {leg}"), "{}");
    crashed.run_until(100);
    let beside = |tasks: &str| format!("- f: {{fork: {{branches: [a: {leg}, b: {{do: [{tasks}]}}]}}}}");
    let [mut cut_off, mut unstarted] =
        [format!("w: {{wait: PT0.1S}}, {JAM}"), JAM.to_owned()].map(|it| Run::new(&beside(&it), "{}"));
    assert!(cut_off.finish().is_err() && unstarted.finish().is_err());
    let (mut left, mut effects) = (Run::new(&format!("- t: {leg}"), "{}"), Default::default());
    left.machine.advance(at(0), None, 10, &mut effects);
    assert!(left.machine.mark_requests(&effects, false));
    for (mut run, calls) in
        [(crashed, "[7, 7, [7]]"), (cut_off, "[7, 7, [7]]"), (unstarted, "[[null]]"), (left, "[[null]]")]
    {
        run.crash();
        run.machine.cancel();
        assert_eq!((run.finish(), run.numbers()), (Ok(Value::Null), json(calls)));
    }
}

#[test]
fn a_handler_sees_the_export_of_a_child_or_an_extended_action_that_has_ended() {
    let (export, handler) = ("export: {as: '{hold: .n}'}", format!("do: [{}]", act("[$context.hold]", 0)));
    let extension = "use: {extensions: [e: {extend: call, when: '$task.name == \"book\"', after: [w: {wait: PT1S}]}]}";
    let loser = guarded(&format!("book: {{call: act, with: {{n: 7}}, {export}}}"), &handler);
    assert_eq!(finished(&format!("{extension}\ndo: [r: {}]", race(&loser, 100))).1.numbers(), json("[7, [7]]"));

    let child = format!("c: {{run: {{workflow: {{namespace: a, name: b, input: {{takes: 9000}}}}}}, {export}}}");
    let mut run = Run::new(&format!("- t: {}", guarded(&child, &handler)), "{}");
    run.run_until(100);
    run.end_child(run.seen.children[0].id, r#"{"status": "completed", "output": {"n": 7}}"#);
    run.machine.cancel();
    assert_eq!((run.finish(), run.numbers()), (Ok(Value::Null), json("[[7]]")));
}

#[test]
fn a_retry_goes_past_a_handler_s_own_raise_to_the_handlers_around_it() {
    let inner = guarded(NAP, &format!("do: [{}, {JAM}]", act("1", 0)));
    let loser = guarded(&format!("t: {inner}"), &format!("do: [{}]", act("2", 0)));
    let (result, mut run) = finished(&format!("- r: {}", race(&loser, 100)));
    assert_eq!(result.unwrap_err().status, 409);
    run.reload();
    assert_eq!((run.finish().is_ok(), run.numbers()), (true, json("[1, 2]")));
}

#[test]
fn a_handler_that_raises_its_undo_s_error_has_failed_even_if_that_is_like_its_own() {
    let again = "catch: {do: [r: {raise: {error: '${ $error }'}}]}";
    let handler = format!("do: [w: {{wait: PT1S}}, u: {{try: [undo: {{call: act, with: {{fails: 1}}}}], {again}}}]");
    let loser = guarded("book: {call: act, with: {fails: 1}}", &handler);
    assert_eq!(finished(&format!("- r: {}", race(&loser, 100))).0.unwrap_err().status, 503);
}

#[test]
fn an_undo_that_fails_is_not_retried_around_as_if_it_had_worked() {
    let leg = guarded(&format!("{}, {JAM}", act("1", 0)), "do: [undo: {call: act, with: {n: 2, fails: 1}}]");
    let (result, run) = finished(&format!("- all: {{try: [t: {leg}], catch: {{retry: {{}}}}}}"));
    assert_eq!((result.unwrap_err().status, run.numbers()), (503, json("[1, 2]")));
}

#[test]
fn an_attempt_s_timeout_that_is_caught_further_out_runs_the_handler_whatever_its_filter() {
    let catch = format!(
        "errors: {{with: {{status: 503}}}}, retry: {{limit: {{attempt: {{duration: PT1S}}}}}}, do: [{}]",
        act("1", 0)
    );
    assert_eq!(
        finished(&format!("- outer: {{try: [t: {}], catch: {{}}}}", guarded(NAP, &catch))).1.call_times(),
        [1000]
    );
}

#[test]
fn a_race_that_was_won_in_time_does_not_time_out_while_its_loser_cleans_up() {
    let slow = guarded(NAP, &format!("do: [w: {{wait: PT2S}}, {}]", act("1", 0)));
    let (result, run) = finished(&format!("- r: {}", race(&slow, 100).replacen('{', "{timeout: {after: PT1S}, ", 1)));
    assert_eq!((result.is_ok(), run.call_times()), (true, vec![2100]));
}
