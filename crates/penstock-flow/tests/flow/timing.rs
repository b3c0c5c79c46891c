//! Waits, timeouts, and sharing a worker.

use penstock_flow::machine::{Activity, Awaited, Progress};

use crate::runner::{Run, assert_fault, assert_output, at, flow, json, refused};

#[test]
fn a_duration_may_be_written_in_every_form() {
    let forms = [
        ("{days: 1, hours: 1, minutes: 1, seconds: 1, milliseconds: 1}", 90_061_001),
        ("P1W", 604_800_000),
        ("P0.5DT1.5M", 43_290_000),
        ("PT0S", 0),
        ("90s", 90_000),
        ("'${ \"PT\\(.)S\" }'", 3_000),
        ("'${ {minutes: .} }'", 180_000),
        ("{seconds: '${ . }'}", 3_000),
    ];
    for (form, millis) in forms {
        assert_eq!(assert_output(&format!("- w: {{wait: {form}}}"), "3", "3").millis, millis, "{form}");
    }
    assert!(flow("- w: {wait: 7d}").advice[0].message.contains("not portable"));
}

#[test]
fn calendar_units_and_malformed_durations_are_refused() {
    for form in [r#""P1Y""#, r#""P2M""#, r#"{"months": 1}"#, r#""PT1-2S""#, r#""PT""#, "5"] {
        refused(&format!("- w: {{wait: {form}}}"), "");
        assert_fault("- w: {wait: '${ . }'}", form, "expression", "/do/0/w");
    }
}

#[test]
fn a_wait_never_ends_early_however_long_it_is() {
    let mut run = Run::new("- w: {wait: PT1S}", "{}");
    run.turn();
    run.millis = 999;
    assert_eq!(run.turn(), Progress::Blocked { until: Some(at(1000)) });
    let waiting = Activity { started_at: Some(at(0)), ..Activity::new("/do/0/w".into(), Awaited::Timer(at(1000))) };
    assert_eq!(run.machine.activities(), [waiting]);
    let endless = Run::new("- w: {wait: {days: 1e300}}", "{}").turn();
    assert_eq!(endless, Progress::Blocked { until: Some(penstock_flow::Timestamp::MAX) });
}

#[test]
fn waits_that_fell_due_during_downtime_end_in_their_order() {
    let body = "- f: {fork: {compete: true, branches: [a: {wait: PT2S, output: {as: '2'}}, b: {wait: PT1S}]}}";
    let mut run = Run::new(body, "1");
    run.turn();
    run.crash();
    run.millis = 60_000;
    assert_eq!(run.finish(), Ok(json("1")));
}

#[test]
fn a_task_that_has_ended_leaves_no_timer() {
    let ended = [
        "call: act, timeout: {after: PT1S}",
        "fork: {compete: true, branches: [a: {wait: PT1S}, b: {call: act}]}",
        "try: [a: {call: act}], catch: {retry: {limit: {attempt: {duration: PT1S}}}}",
        "try: [a: {call: act, with: {fails: 1}}], catch: {retry: {delay: PT9S, limit: {attempt: {duration: PT1S}}}}",
    ];
    for task in ended {
        let mut run = Run::new(&format!("- first: {{{task}}}\n- rest: {{wait: PT9S}}"), "{}");
        run.turn();
        assert_eq!(run.turn(), Progress::Blocked { until: Some(at(9000)) }, "{task}");
    }
}

#[test]
fn a_timeout_covers_retries_and_only_an_enclosing_try_catches_it() {
    let body = "
        use: {timeouts: {brief: {after: PT0.1S}}}
        do:
          - outer:
              try:
                - inner:
                    timeout: brief
                    try: [a: {call: act, with: {fails: 9, takes: 30}}]
                    catch: {retry: {delay: PT0.01S}, do: [h: {set: [wrong]}]}
              catch: {do: [h: {set: '${ [$error.status, $error.instance] }'}]}";
    let run = assert_output(body, "{}", r#"[408, "/do/0/outer/try/0/inner"]"#);
    assert_eq!((run.call_times(), run.seen.cancelled.len(), run.millis), (vec![0, 40, 80], 1, 100));
}

#[test]
fn other_errors_pass_through_a_timeout_unchanged() {
    assert_fault("- d: {timeout: {after: PT1S}, do: [a: {set: '${ error }'}]}", "{}", "expression", "/do/0/d/do/0/a");
}

#[test]
fn the_flows_timeout_cannot_be_caught() {
    assert_fault("timeout: {after: PT1S}\ndo: [t: {try: [w: {wait: PT2S}], catch: {}}]", "{}", "timeout", "/timeout");
}

#[test]
fn downtime_counts_against_timeouts() {
    for body in ["- a: {call: act, timeout: {after: PT1S}}", "timeout: {after: PT1S}\ndo: [a: {call: act}]"] {
        let mut run = Run::new(body, "{}");
        run.turn();
        run.crash();
        run.millis = 1000;
        assert_eq!((run.finish().unwrap_err().status, run.seen.calls.len()), (408, 1));
    }
}

#[test]
fn every_kind_of_busy_loop_yields_within_its_budget() {
    let loops = [
        "set: {}, then: busy",
        "wait: PT0S, then: busy",
        "for: {in: '[range(1000)]'}, do: []",
        "for: {in: '[range(1000)]'}, do: [a: {if: 'false', set: {}}]",
        "try: [a: {set: '${ error }'}], catch: {retry: {delay: PT0S}}",
        "try: [], catch: {retry: {delay: PT0S, limit: {attempt: {duration: PT0S}}}}",
    ];
    for task in loops {
        let mut run = Run::new(&format!("- busy: {{{task}}}"), "{}");
        assert_eq!(run.advance(None, 10), Progress::Runnable { deadline: None }, "{task}");
        assert!(run.seen.history.len() <= 11, "{task}");
    }
}

#[test]
fn a_busy_loop_still_times_out() {
    let mut run = Run::new("- d: {timeout: {after: PT1S}, do: [busy: {set: {}, then: busy}]}", "{}");
    assert_eq!(run.turn(), Progress::Runnable { deadline: Some(at(1000)) });
    run.millis = 1000;
    assert!(matches!(run.advance(None, 0), Progress::Faulted(fault) if fault.status == 408));
}

#[test]
fn a_busy_branch_does_not_hold_up_its_siblings() {
    let body = "
        - f:
            fork:
              compete: true
              branches:
                - busy: {do: [a: {set: {}, then: a}]}
                - timer: {do: [w: {wait: PT1S}, done: {set: [1]}]}";
    let mut run = Run::new(body, "{}");
    run.turn();
    run.millis = 1000;
    assert_eq!(run.finish(), Ok(json("[1]")));
}

#[test]
fn a_turn_with_no_budget_takes_in_a_result_and_goes_no_further() {
    let mut run = Run::new("- a: {call: act}\n- b: {call: act}", "{}");
    for calls in [1, 2] {
        run.budget = 10;
        run.turn();
        run.budget = 0;
        assert_eq!(run.turn(), Progress::Runnable { deadline: None });
        assert_eq!((run.seen.calls.len(), run.seen.history.len()), (calls, calls));
        run.crash();
    }
    assert_eq!(run.advance(None, 1), Progress::Completed(json("{}")));
}

#[test]
fn a_computed_wait_for_a_moment_that_has_passed_ends_at_once() {
    for (span, millis) in [
        ("{seconds: -0.2}", 0),
        ("{minutes: 1, seconds: -45}", 15_000),
        (r#""PT-3S""#, 0),
        (r#""-PT3S""#, 0),
        (r#""-3s""#, 0),
        (r#""PT-1.5e-05S""#, 0),
    ] {
        assert_eq!(assert_output(&format!("- w: {{wait: '${{ {span} }}'}}"), "1", "1").millis, millis, "{span}");
    }
    for literal in ["{seconds: -1}", "PT-3S", "-3s"] {
        refused(&format!("- w: {{wait: {literal}}}"), "negative");
    }
}

#[test]
fn any_time_limit_around_a_call_replaces_the_host_s_but_not_in_a_clean_up() {
    let (call, limit) = ("{call: http, with: {method: get, endpoint: 'http://a.test'}}", "timeout: {after: PT5M}");
    let loser = format!(
        "{{metadata: {{penstock: {{catchCancel: true}}}}, try: [w: {{wait: PT9S}}], catch: {{do: [a: {call}]}}}}"
    );
    for (body, has_timeout) in [
        (format!("- a: {call}"), false),
        (format!("- d: {{{limit}, do: [a: {call}]}}"), true),
        (format!("- d: {{{limit}, do: [t: {}]}}", loser.replace("wait: PT9S", "set: '${ error }'")), false),
        (format!("- d: {{{limit}, do: []}}\n- a: {call}"), false),
        (format!("{limit}\ndo: [a: {call}]"), true),
        (format!("use: {{functions: {{f: {call}}}}}\ndo: [a: {{call: f, {limit}}}]"), true),
        (format!("- t: {{try: [a: {call}], catch: {{retry: {{limit: {{attempt: {{duration: PT5M}}}}}}}}}}"), true),
        (format!("- t: {{try: [a: {call}], catch: {{retry: {{limit: {{duration: PT5M}}}}}}}}"), false),
        (format!("- f: {{fork: {{branches: [w: {{wait: PT1S, {limit}}}, a: {call}]}}}}"), false),
        (format!("- f: {{{limit}, fork: {{compete: true, branches: [l: {loser}, w: {{wait: PT1S}}]}}}}"), false),
    ] {
        let mut run = Run::new(&body, "{}");
        run.finish().unwrap();
        let penstock_flow::action::Action::Http(request) = &run.seen.calls[0].action else { panic!("{body}") };
        assert_eq!(request.has_timeout, has_timeout, "{body}");
    }
}

#[test]
fn a_timeout_that_is_spent_waiting_for_a_permit_says_so() {
    let (limited, limit) = ("metadata: {penstock: {limit: vendor}}, call: act", "timeout: {after: PT1S}");
    for body in [
        format!("- a: {{{limited}, {limit}}}"),
        format!("- d: {{{limit}, do: [a: {{{limited}}}]}}"),
        format!("{limit}\ndo: [a: {{{limited}}}]"),
        format!(
            "- t: {{try: [a: {{{limited}}}], catch: {{retry: {{limit: {{attempt: {{count: 0, duration: PT1S}}}}}}}}}}"
        ),
    ] {
        let detail = Run::new(&body, "{}").finish().unwrap_err().detail.unwrap();
        assert!(detail.ends_with("within 1s: it was still waiting for a permit of the limit `vendor`"), "{detail}");
    }
}
