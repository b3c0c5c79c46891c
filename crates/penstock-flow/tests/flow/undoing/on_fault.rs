//! `onFault: undo`, and the retry that follows it.

use super::*;

#[test]
fn under_on_fault_undo_a_retry_begins_at_the_first_undone_task_with_the_context_of_that_time() {
    let count = "count: {set: '${ . }', export: {as: '.n = $context.n + 1 | {n}'}}";
    let early = caught("early", &[&step("x", ""), JAM], "");
    let each = format!("each: {{for: {{in: [1, 2]}}, do: [{}, {}, {count}]}}", plain("p", ""), step("a", ""));
    let tasks = [&*early, &each, &plain("z", "fails: 1"), "report: {set: '${ $context }'}"];
    let mut run = undoing(&body(&tasks));
    assert_eq!(finish(&mut run).unwrap_err().instance.as_deref(), Some("/do/2/z"));
    assert_eq!(calls(&run), "x -x p a p a z -a -a");
    let standing = run.machine.activities().remove(0);
    assert_eq!((&*standing.task, standing.awaited), ("/do/1/each/do/1/a", Awaited::Undone));
    let refused = run.machine.clone().skip(Choice::default(), None, at(run.millis), &mut Effects::default());
    assert!(refused.unwrap_err().contains("stands at `each/a`"));
    assert!(!run.machine.catches_cancel());
    assert_eq!(finish(&mut run), Ok(json(r#"{"n": 2}"#)));
    assert_eq!(calls(&run), "x -x p a p a z -a -a a p a z");
    let keys = run.keys();
    assert_eq!((distinct_keys(&run), &keys[10], &keys[12]), (11, &keys[4], &keys[6]));
}

#[test]
fn under_on_fault_undo_the_flows_timeout_undoes_and_a_retry_has_the_whole_time_again() {
    let tasks = body(&[&fork(&[&step("a", ""), &step("b", "takes: 1500"), &plain("p", "takes: 9000")])]);
    let mut run = undoing(&format!("timeout: {{after: PT1S}}\n{tasks}"));
    for round in 1..=2 {
        assert_eq!(finish(&mut run).unwrap_err().instance.as_deref(), Some("/timeout"));
        assert_eq!((run.millis, distinct_keys(&run)), (1520 * round, 4 * round as usize + 1));
    }
    assert_eq!(calls(&run), "a b p -b -a a b p -b -a");
}

#[test]
fn under_on_fault_undo_a_failed_undo_is_retried_before_the_flows_own_error_is_raised() {
    let mut run = undoing(&body(&[&step("a", "undoFails: 6"), JAM]));
    assert_eq!([finish(&mut run), finish(&mut run)].map(|it| it.unwrap_err().status), [503, 409]);
}

#[test]
fn under_on_fault_undo_a_fault_with_nothing_to_undo_is_retried_where_it_stands() {
    let mut run = undoing(&body(&[&plain("p", ""), &step("a", "fails: 1")]));
    finish(&mut run).unwrap_err();
    finish(&mut run).unwrap();
    assert_eq!((&*calls(&run), distinct_keys(&run)), ("p a a", 2));
}

#[test]
fn under_on_fault_undo_a_handler_that_has_raised_its_own_error_does_not_run_again() {
    let catch = format!("catch: {{do: [{}, {JAM}]}}", plain("handler", ""));
    let guarded =
        format!("g: {{metadata: {{penstock: {{catchCancel: true}}}}, try: [{}], {catch}}}", plain("p", "fails: 1"));
    let mut run = undoing(&body(&[&step("a", ""), &guarded]));
    assert_eq!((finish(&mut run).unwrap_err().status, &*calls(&run)), (409, "a p handler -a"));
    finish(&mut run).unwrap_err();
    assert_eq!(distinct_keys(&run), 8, "all that was undone has new keys");
}

#[test]
fn under_on_fault_undo_a_faulted_child_is_cancelled_and_only_an_undone_one_is_started_with_new_keys() {
    let child = |name: &str, more: &str| {
        format!("{name}: {{{UNDO}, run: {{workflow: {{namespace: t, name: c, input: {{n: {name}, {more}}}}}}}}}")
    };
    let mut run = undoing(&body(&[&child("a", ""), &child("b", "fails: 1")]));
    finish(&mut run).unwrap_err();
    assert_eq!((&*calls(&run), &run.seen.abandoned[..]), ("-a", &[run.seen.children[1].id][..]));
    finish(&mut run).unwrap();
    assert_eq!(HashSet::<_>::from_iter(run.seen.children.iter().map(|it| it.origin.key_seed())).len(), 3);
}

#[test]
fn under_on_fault_undo_a_retry_repeats_the_id_of_an_event() {
    let each = "each: {for: {in: [1, 2]}, do: [tell: {emit: {event: {with: {type: booked}}}}]}";
    let mut run = undoing(&body(&[&step("a", ""), each, &plain("z", "fails: 1")]));
    finish(&mut run).unwrap_err();
    finish(&mut run).unwrap();
    let ids = Vec::from_iter(run.seen.events.iter().map(|event| event.get("id").unwrap()));
    assert!(ids[0] != ids[1] && ids[..2] == ids[2..], "{ids:?}");
}

#[test]
fn under_on_fault_undo_an_event_that_has_changed_or_that_a_try_repeats_has_a_new_id() {
    let tell = "tell: {emit: {event: {with: {type: booked, data: '${ $context }'}}}}";
    let book = step("a", "").replacen("call:", "export: {as: '{at: $task.startedAt}'}, call:", 1);
    let retried = caught("guard", &[tell, &plain("y", "fails: 1")], "retry: {delay: {seconds: 1}}");
    for tasks in [[&*book, tell, &plain("z", "takes: 10, fails: 1")], [&book, &retried, JAM]] {
        let mut run = undoing(&body(&tasks));
        while run.seen.events.len() < 2 {
            _ = finish(&mut run);
        }
        assert_ne!(run.seen.events[0].get("id"), run.seen.events[1].get("id"));
    }
}

#[test]
fn under_on_fault_undo_sql_that_a_retry_would_repeat_gets_advice() {
    let advice = |settings: &str, query: &str| {
        let sql = format!("s: {{{settings} call: sql, with: {{query: '{query}'}}}}");
        Vec::from_iter(undoing_flow(&body(&[&step("a", ""), &sql])).advice.iter().filter_map(|it| it.code.clone()))
    };
    assert_eq!(advice("", "INSERT INTO t VALUES (1)"), ["repeated-sql"]);
    assert!(advice(&format!("{UNDO},"), "INSERT INTO t VALUES (1)").is_empty());
    assert!(
        advice("", "INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING").is_empty() && advice("", "SELECT 1").is_empty()
    );
}

#[test]
fn under_on_fault_undo_the_clean_ups_before_the_restart_point_are_forgotten() {
    let catch = "catch: {do: [none: {set: {}}]}";
    let guarded =
        format!("g: {{metadata: {{penstock: {{catchCancel: true}}}}, try: [{}, {JAM}], {catch}}}", step("a", ""));
    let mut run = undoing(&body(&[&format!("each: {{for: {{in: '[range(100)]'}}, do: [{guarded}]}}"), NAP]));
    run.run_until(10_000);
    assert_eq!(run.seen.calls.len(), 200);
    assert!(run.machine.origin().to_json().len() < 400);
}

#[test]
fn under_on_fault_undo_an_instance_whose_undo_was_skipped_is_only_partly_undone() {
    let mut run = undoing(&body(&[&step("a", "undoFails: 99"), JAM]));
    finish(&mut run).unwrap_err();
    run.machine.skip(Choice::default(), None, at(run.millis), &mut Effects::default()).unwrap();
    assert_eq!(finish(&mut run).unwrap_err().status, 409);
    assert_eq!(run.machine.activities()[0].awaited, Awaited::PartlyUndone);
}

fn post(run: &mut Run, kinds: &[&str]) {
    for (number, kind) in kinds.iter().enumerate() {
        run.post(&format!(r#"{{"id": "{number}", "source": "/s", "type": "{kind}", "data": {number}}}"#), true);
    }
}

#[test]
fn under_on_fault_undo_a_retry_takes_again_the_events_whose_work_was_undone() {
    for (row_fails, end_fails, expected) in [(1, 0, "0 1 2 -1 -0 0 1 2 3 z"), (0, 1, "0 1 2 3 z -3 -2 -1 -0 0 1 2 3 z")]
    {
        let rows = format!(
            "rows: {{listen: {{to: {{any: [with: {{type: row}}], until: {{one: {{with: {{type: end}}}}}}}}}}, \
            foreach: {{output: {{as: .n}}, do: [save: {{{UNDO}, call: act, \
            with: {{n: '${{ . }}', fails: '${{ if . == 2 then {row_fails} else 0 end }}'}}}}]}}, export: {{as: '{{rows: .}}'}}}}"
        );
        let last = plain("z", &format!("fails: {end_fails}"));
        let mut run = undoing(&body(&[&rows, &last, "report: {set: '${ $context.rows }'}"]));
        post(&mut run, &["row", "row", "row", "row", "end"]);
        run.finish().unwrap_err();
        run.reload();
        assert_eq!((run.finish(), &*calls(&run)), (Ok(json("[0, 1, 2, 3]")), expected));
    }
}

#[test]
fn under_on_fault_undo_each_retry_takes_again_only_the_events_after_the_first_undone_task() {
    let tasks =
        [&*hear("before", "it"), &step("a", ""), &hear("after", "it"), &plain("z", "heard: '${ .[0] }', fails: 2")];
    let mut run = undoing(&body(&tasks));
    post(&mut run, &["it", "it", "it"]);
    run.finish().unwrap_err();
    run.reload();
    run.finish().unwrap_err();
    run.reload();
    assert_eq!(run.finish().unwrap().get("heard"), Some(&json("1")));
}

fn hear(name: &str, kind: &str) -> String {
    format!("{name}: {{listen: {{to: {{one: {{with: {{type: {kind}}}}}}}}}}}")
}

const SAY: &str = "say: {call: act, with: {n: '${ .[0] }'}}";

#[test]
fn under_on_fault_undo_a_retry_gives_each_event_to_the_listen_that_had_it() {
    let race = format!("race: {{fork: {{compete: true, branches: [{}, {}]}}}}", hear("x", "x"), hear("y", "y"));
    let tasks = |last| body(&[&step("a", ""), &race, SAY, &hear(last, "x"), &plain("z", "fails: 1")]);
    let mut run = undoing(&tasks("last"));
    post(&mut run, &["y", "x"]);
    run.finish().unwrap_err();
    run.migrate_to(undoing_flow(&tasks("renamed")), &[("last".into(), "renamed".into())]).unwrap();
    run.finish().unwrap();
    assert_eq!(calls(&run), "a 0 z -a a 0 z");
}

#[test]
fn under_on_fault_undo_a_retry_leaves_out_the_event_of_an_attempt_that_failed() {
    let say = SAY.replace("}}", ", fails: '${ 1 - .[0] }'}}");
    let mut run = undoing(&body(&[
        &step("a", ""),
        &caught("t", &[&hear("it", "it"), &say], "retry: {}"),
        &plain("z", "fails: 1"),
    ]));
    post(&mut run, &["it", "it"]);
    run.finish().unwrap_err();
    run.finish().unwrap();
    assert_eq!(calls(&run), "a 0 1 z -a a 1 z");
}
