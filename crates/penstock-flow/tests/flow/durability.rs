//! Idempotency keys, snapshots, and continuing after a fault.

use std::collections::BTreeSet;
use std::sync::Arc;

use penstock_flow::Value;
use penstock_flow::machine::{Effects, Machine, Progress, SnapshotError};
use uuid::Uuid;

use crate::runner::{ID, Run, assert_output, at, flow, json};

#[test]
fn a_key_is_the_same_on_a_retry_and_after_a_crash() {
    let mut run = Run::new("- t: {try: [a: {call: act, with: {fails: 2}}], catch: {retry: {}}}", "{}");
    run.turn();
    run.crash();
    run.finish().unwrap();
    assert_eq!(run.keys(), [&*run.keys()[0]; 3]);
}

#[test]
fn a_key_differs_for_each_pass_jump_branch_caller_handler_and_instance() {
    let body = "
        use: {functions: {f: {call: act}}}
        do:
          - l: {for: {in: [x, x]}, do: [m: {for: {in: [x, x]}, do: [a: {call: act}]}]}
          - f: {fork: {branches: [a: {call: f}, b: {call: f}]}}
          - t: {try: [a: {call: act, with: {fails: 1}}], catch: {do: [a: {call: act}]}}
          - back: {do: [a: {call: act}], export: {as: '$context | .n += 1'}}
          - again: {switch: [more: {when: $context.n < 3, then: back}]}";
    let flow = Arc::new(flow(body));
    let keys = [1, 2].map(|id| {
        let mut run = Run::of(flow.clone(), Uuid::from_u128(id), Value::Null);
        run.finish().unwrap();
        run.keys()
    });
    assert_eq!((keys[0].len(), BTreeSet::from_iter(keys.concat()).len()), (11, 22));
}

#[test]
fn an_action_that_is_repeated_after_a_crash_has_the_same_arguments() {
    let body = "
        - f:
            fork:
              branches:
                - a: {call: act, with: {takes: 50, context: '${ $context }', now: '${ now }'}}
                - b: {set: {changed: true}, export: {as: .}}";
    let mut run = Run::new(body, "{}");
    run.turn();
    run.crash();
    run.millis = 5000;
    run.finish().unwrap();
    assert_eq!(run.seen.calls[0].action, run.seen.calls[1].action);
}

#[test]
fn a_snapshot_does_not_hold_an_actions_evaluated_arguments() {
    let mut run = Run::new("- a: {call: act, with: {password: '${ \"hunter\" + \"two\" }'}}", "{}");
    run.turn();
    assert!(format!("{:?}", run.seen.calls).contains("huntertwo"));
    assert!(!String::from_utf8_lossy(&run.machine.snapshot(&mut Default::default()).bytes).contains("hunter"));
}

#[test]
fn data_that_nested_tasks_share_is_saved_once_and_the_input_not_at_all() {
    let nested = "- a: {do: [b: {try: [c: {for: {in: [1]}, do: [w: {wait: PT1S}]}], catch: {}}]}";
    let size = |body: &str| {
        let mut run = Run::new(body, &format!("\"{}\"", "x".repeat(10_000)));
        run.turn();
        run.reload();
        run.save().len() + run.parts.values().map(Vec::len).sum::<usize>()
    };
    assert!(size(nested) < 500);
    assert!((10_000..10_500).contains(&size(&format!("- copy: {{set: '${{ \"y\" + . }}'}}\n{nested}"))));
    assert!(size(&format!("- append: {{set: '${{ . + \"y\" }}'}}\n{nested}")) < 500);
}

#[test]
fn times_ids_and_numbers_survive_a_reload() {
    let body = "
        - a: {set: '${ [18446744073709551615, -9223372036854775807, 0.1, 1e300] }'}
        - w:
            wait: PT1S
            output: {as: '. + [$workflow.id, $workflow.startedAt.iso8601, now - $task.startedAt.epoch.seconds]'}";
    let mut run = Run::new(body, "{}");
    run.turn();
    run.crash();
    run.millis = 5000;
    let expected =
        format!(r#"[18446744073709551615, -9223372036854775807, 0.1, 1e300, "{ID}", "2030-01-01T00:00:00.000Z", 5]"#);
    assert_eq!(run.finish(), Ok(json(&expected)));
}

#[test]
fn an_events_id_is_new_for_each_execution_and_the_same_when_one_is_repeated() {
    let body =
        "- t: {try: [e: {emit: {event: {with: {type: t}}}}, a: {call: act, with: {fails: 1}}], catch: {retry: {}}}";
    let ids = || {
        Vec::from_iter(assert_output(body, "{}", r#"{"fails": 1}"#).seen.events.iter().map(|it| it.get("id").cloned()))
    };
    assert_ne!(ids()[0], ids()[1]);
    assert_eq!(ids(), ids());
}

#[test]
fn the_result_of_an_abandoned_attempt_is_ignored() {
    let body = "- t: {try: [a: {call: act}], catch: {retry: {delay: PT0S, limit: {attempt: {duration: PT1S}}}}}";
    let (mut machine, mut first, mut second) =
        (Machine::new(Arc::new(flow(body)), ID, Value::Null), Effects::default(), Effects::default());
    machine.advance(at(0), None, 10, &mut first);
    machine.advance(at(1000), None, 10, &mut second);
    let (old, new) = (first.starts[0].ticket, second.starts[0].ticket);
    assert_eq!(second.cancels, [old]);
    let mut answer = |ticket| machine.advance(at(1001), Some((ticket, Ok(true.into()))), 10, &mut second);
    assert_eq!(answer(old), Progress::Blocked { until: Some(at(2000)) });
    assert_eq!(answer(new), Progress::Completed(true.into()));
}

#[test]
fn a_faulted_instance_continues_at_the_failed_task_with_its_unfinished_siblings() {
    let body = "
        - before: {call: act}
        - f:
            fork:
              branches:
                - done: {call: act, with: {takes: 1}}
                - slow: {call: act, with: {takes: 50}}
                - flaky: {call: act, with: {takes: 5, fails: 1}}
            output: {as: map(.takes)}";
    for is_reloaded in [false, true] {
        let mut run = Run::new(body, "{}");
        assert_eq!(run.finish().unwrap_err().status, 503);
        if is_reloaded {
            run.reload();
        }
        assert_eq!(run.finish(), Ok(json("[1, 50, 5]")));
        assert_eq!(run.keys()[4..], run.keys()[2..4]);
    }
}

#[test]
fn a_faulted_instance_continues_with_fresh_deadlines_and_retry_counts() {
    let body = "
        timeout: {after: PT1S}
        do:
          - t:
              timeout: {after: PT1S}
              try: [a: {call: act, with: {fails: 3}}]
              catch: {retry: {limit: {duration: PT1S, attempt: {count: 1, duration: PT1S}}}}";
    let mut run = Run::new(body, "{}");
    assert_eq!(run.finish().unwrap_err().status, 503);
    run.crash();
    run.millis = 60_000;
    assert_eq!(run.finish(), Ok(json(r#"{"fails": 3}"#)));
    assert_eq!(run.call_times(), [0, 100, 60_000, 60_100]);
}

fn restored(flow: std::sync::Arc<penstock_flow::Flow>, snapshot: &[u8]) -> Result<Machine, SnapshotError> {
    let mut machine = Machine::new(flow, ID, json("{}"));
    machine.restore(snapshot, &[]).map(|_| machine)
}

fn waiting_run() -> Run {
    let body = "
        - f:
            fork:
              branches:
                - a: {for: {in: [1, 2]}, do: [w: {wait: PT1S, timeout: {after: PT2S}}, e: {emit: {event: {with: {type: t}}}}]}
                - b: {try: [a: {call: act, with: {fails: 1}}], catch: {retry: {delay: PT1S, jitter: {from: PT1S, to: PT2S}}}}";
    let mut run = Run::new(body, "{}");
    run.turn();
    run
}

#[test]
fn a_snapshot_from_a_newer_build_is_refused_as_such() {
    let run = waiting_run();
    let mut snapshot = run.machine.snapshot(&mut Default::default()).bytes;
    snapshot[0] += 1;
    let outcome = restored(run.machine.flow().clone(), &snapshot);
    assert!(matches!(outcome, Err(SnapshotError::TooNew(version)) if version == snapshot[0]));
}

#[test]
fn a_damaged_snapshot_is_refused_or_runs_without_a_panic() {
    let run = waiting_run();
    let snapshot = run.machine.snapshot(&mut Default::default()).bytes;
    let restore = |bytes: &[u8]| restored(run.machine.flow().clone(), bytes);
    let is_damaged = |bytes: &[u8]| matches!(restore(bytes), Err(SnapshotError::Damaged(_)));
    assert!((0..snapshot.len()).all(|length| is_damaged(&snapshot[..length])));
    assert!(is_damaged(&[&snapshot[..2], &[0x91; 100_000]].concat()));
    assert!(is_damaged(&[&snapshot[..], &[0]].concat()));
    for (position, byte) in (1..snapshot.len()).flat_map(|at| [0, 0x7f, 0x90, 0xc0, 0xdd, 0xff].map(|byte| (at, byte)))
    {
        let mut bytes = snapshot.clone();
        bytes[position] = byte;
        if let Ok(mut machine) = restore(&bytes) {
            machine.advance(at(1500), None, 100, &mut Effects::default());
        }
    }
}

#[test]
fn a_snapshot_of_another_flow_faults() {
    let other = Arc::new(flow("- f: {wait: PT1S}"));
    let mut machine = restored(other, &waiting_run().save()).unwrap();
    let progress = machine.advance(at(0), None, 10, &mut Effects::default());
    assert!(matches!(progress, Progress::Faulted(fault) if fault.to_string().contains("does not fit")));
}

#[test]
fn the_deepest_state_can_be_saved_and_restored() {
    let body = "
        use:
          functions:
            down:
              try:
                - deeper: {if: .n > 0, call: down, with: {n: '${ .n - 1 }'}, then: exit}
                - deep: {set: '${ reduce range(100) as $_ (1; [.]) }'}
                - w: {wait: PT1S, output: {as: flatten}}
              catch: {when: 'false'}
        do: [c: {call: down, with: {n: 30}}]";
    let mut run = Run::new(body, "{}");
    run.turn();
    run.reload();
    assert_eq!(run.finish(), Ok(json("[1]")));
}
