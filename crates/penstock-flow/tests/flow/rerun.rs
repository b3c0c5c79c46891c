//! A new instance begins at a task, with the data that an earlier one had there.

use std::sync::Arc;

use penstock_flow::Value;
use penstock_flow::machine::{Effects, Rerun};
use uuid::Uuid;

use crate::runner::{Run, at, flow, json};

const ORDER: &str = "
    use:
      functions:
        notify: {do: [draft: {set: '${ {n: (.n + 1)} }'}, mail: {call: act, with: '${ . }'}]}
    do:
      - reserve: {call: act, with: {n: '${ .n }'}, export: {as: '{held: .n}'}}
      - pay:
          input: {from: '{n: (.n + 1)}'}
          try:
            - charge: {call: act, with: {n: '${ .n }'}}
            - jam: {raise: {error: {type: 'urn:jam', status: 409}}}
          catch:
            do: [refund: {call: act, with: {n: '${ $error.status }'}}]
      - tell: {call: notify, with: '${ . }', export: {as: '$context + {told: .n}'}}
      - rows: {for: {in: '[1]'}, do: [post: {set: '${ [$context, $workflow.input] }'}]}";

fn ended(body: &str, input: &str) -> Run {
    let mut run = Run::new(body, input);
    run.finish().unwrap();
    run
}

fn corrected(old: &Run, body: &str, from: &str, [input, context]: [Option<Value>; 2]) -> Result<Run, String> {
    let mut new = Run::of(Arc::new(flow(body)), Uuid::from_u128(8), old.machine.input().clone());
    let rerun = Rerun { from, earlier: old.machine.flow(), input, context, map: &[], original: None };
    new.machine.begin_at(rerun, &old.beginnings, at(0), &mut Effects::default())?;
    new.reload();
    Ok(new)
}

fn rerun(old: &Run, body: &str, from: &str) -> Result<Run, String> {
    corrected(old, body, from, [None, None])
}

#[test]
fn from_any_task_it_does_just_what_was_left_and_under_new_keys() {
    let old = ended(ORDER, r#"{"n": 1}"#);
    let left = [
        ("reserve", "[1, 2, 409, 410]"),
        ("pay", "[2, 409, 410]"),
        ("charge", "[2, 409, 410]"),
        ("pay/jam", "[409, 410]"),
        ("refund", "[409, 410]"),
        ("tell", "[410]"),
        ("mail", "[410]"),
        ("rows", "[]"),
    ];
    for (task, numbers) in left {
        let mut new = rerun(&old, ORDER, task).unwrap();
        assert_eq!(new.finish(), Ok(json(r#"[{"held": 1, "told": 410}, {"n": 1}]"#)), "{task}");
        assert_eq!(new.numbers(), json(numbers), "{task}");
        assert!(new.keys().iter().all(|key| !old.keys().contains(key)));
    }
}

#[test]
fn it_takes_corrected_data_and_another_version() {
    let (old, body) = (ended(ORDER, r#"{"n": 1}"#), ORDER.replace(".n + 1)} }", ".n + 2)} }"));
    let (input, context) = (Some(json(r#"{"n": 5}"#)), Some(json(r#"{"held": 0}"#)));
    let mut new = corrected(&old, &body, "tell", [input, context]).unwrap();
    assert_eq!(new.finish(), Ok(json(r#"[{"held": 0, "told": 7}, {"n": 1}]"#)));
}

#[test]
fn a_task_that_it_cannot_begin_at_is_refused_with_the_reason() {
    let (old, added) = (ended(ORDER, r#"{"n": 1}"#), format!("{ORDER}\n      - last: {{set: 1}}"));
    for (task, words) in [("post", "inside a loop"), ("chrage", "`charge`"), ("last", "must be given")] {
        let refusal = rerun(&old, &added, task).err().unwrap();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn large_data_that_passes_through_many_tasks_is_kept_once() {
    let task = |number| format!("- t{number}: {{set: '${{ .done += [{number}] }}', export: {{as: .}}}}\n");
    let body = format!("- load: {{set: {{rows: '${{ [range(20000)] }}'}}}}\n{}", String::from_iter((0..30).map(task)));
    let mut old = Run::new(&body, "null");
    let output: Value = old.finish().unwrap();
    assert!(old.bookmarked < output.to_json().len() * 3 / 2, "{} bytes", old.bookmarked);
    assert_eq!(rerun(&old, &body, "t17").unwrap().finish(), Ok(output));
}

#[test]
fn a_task_that_was_wrapped_has_its_data_and_a_namesake_does_not() {
    let jam = "jam: {raise: {error: {type: 'urn:jam', status: 409}}}";
    let body = format!("- first: {{do: [mark: {{set: [1]}}, mail: {{set: [2]}}, {jam}]}}\n- mail: {{set: '${{ . }}'}}");
    let mut old = Run::new(&body, "null");
    old.finish().unwrap_err();
    assert!(rerun(&old, &body, "mail").err().unwrap().contains("does not show that `mail` began"));
    let mut new = rerun(&old, "- around: {do: [jam: {set: '${ . }'}]}", "jam").unwrap();
    assert_eq!(new.finish(), Ok(json("[2]")));
}

#[test]
fn a_retry_around_it_repeats_nothing_earlier_however_deep_it_began() {
    let steps = "[reserve: {call: act, with: {n: 1}}, charge: {call: act, with: {n: 2, fails: 1}}]";
    let caught =
        format!("{{try: [jam: {{raise: {{error: {{type: 'urn:jam', status: 409}}}}}}], catch: {{do: {steps}}}}}");
    for inner in [format!("{{do: {steps}, timeout: {{after: PT0.5S}}}}"), "{call: helper}".to_owned(), caught] {
        let guard =
            format!("{{try: [steps: {inner}], catch: {{retry: {{delay: PT1S, limit: {{attempt: {{count: 3}}}}}}}}}}");
        let body = format!("use: {{functions: {{helper: {{do: {steps}}}}}}}\ndo: [guard: {guard}]");
        let mut new = rerun(&ended(&body, "{}"), &body, "charge").unwrap();
        new.run_until(500);
        new.migrate(&body.replace("charge", "pay"), "charge=pay").unwrap();
        new.reload();
        new.finish().unwrap();
        assert_eq!((new.numbers(), &new.keys()[0]), (json("[2, 2]"), &new.keys()[1]), "{body}");
    }
}
