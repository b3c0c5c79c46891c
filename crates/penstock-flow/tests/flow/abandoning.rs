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
    assert_eq!((run.machine.topics(), run.mail.len()), (vec![], 1));
}
