//! `use.extensions`.

use std::collections::BTreeSet;

use crate::runner::*;

fn note(what: &str) -> String {
    format!("note: {{call: act, with: {{n: '${{ [\"{what}\", .] }}'}}}}")
}

fn extended(extensions: &str, tasks: &str) -> String {
    format!("use: {{extensions: [{extensions}]}}\ndo: [{tasks}]")
}

#[test]
fn before_lists_run_in_order_on_the_input_and_after_lists_in_reverse_on_the_raw_output() {
    let around = |name: &str| format!("{name}: {{extend: set, before: [{}], after: [{}]}}", note(name), note(name));
    let task = "a: {input: {from: . + 1}, set: '${ . * 10 }', output: {as: . + 5}}";
    let run = assert_output(&extended(&format!("{}, {}", around("x"), around("y")), task), "1", "25");
    assert_eq!(run.numbers(), json(r#"[["x", 2], ["y", 2], ["y", 20], ["x", 20]]"#));
    assert_eq!(BTreeSet::from_iter(run.keys()).len(), 4);
}

#[test]
fn extend_and_when_choose_the_tasks_and_a_skipped_one_is_left_out() {
    let count = |extend: &str, when: &str| {
        let extension = format!(
            "e: {{extend: {extend}, when: '{when}', before: [c: {{call: f, export: {{as: '{{n: ($context.n + 1)}}'}}}}]}}"
        );
        let tasks = "a: {do: [b: {set: 1}, c: {if: 'false', set: 2}]}, d: {fork: {branches: []}}, e: {call: act}";
        let body = format!(
            "use: {{functions: {{f: {{set: 1}}}}, extensions: [{extension}]}}\ndo: [{tasks}]\noutput: {{as: $context.n}}"
        );
        Run::new(&body, "{}").finish().unwrap().to_json()
    };
    assert_eq!(["all", "composite", "Set", "call", "wait"].map(|it| count(it, "true")), ["4", "2", "1", "1", "null"]);
    assert_eq!(count("all", r#"$task.name == "b""#), "1");
}

#[test]
fn exit_in_before_stands_in_for_the_body() {
    let first = format!("x: {{extend: emit, before: [fake: {{set: 7, then: exit}}], after: [{}]}}", note("after"));
    let second = format!("y: {{extend: emit, before: [{}]}}", note("never"));
    let task = "a: {emit: {event: {with: {type: t}}}, output: {as: . + 1}}";
    let run = assert_output(&extended(&format!("{first}, {second}"), task), "{}", "8");
    assert_eq!((run.numbers(), run.seen.events.len()), (json(r#"[["after", 7]]"#), 0));
}

#[test]
fn end_in_an_extension_ends_the_flow_and_a_switch_keeps_its_jump() {
    assert_output(
        &extended("e: {extend: wait, before: [s: {set: 1, then: end}]}", "a: {wait: PT1S}, b: {set: 2}"),
        "{}",
        "1",
    );
    let tasks = "a: {switch: [always: {then: c}]}, b: {set: 2, then: end}, c: {set: 3}";
    assert_output(&extended("e: {extend: switch, after: [w: {wait: PT1S, then: exit}]}", tasks), "{}", "3");
}

#[test]
fn an_error_in_an_after_list_points_there_and_a_retry_does_not_repeat_the_body() {
    let extension = "e: {extend: emit, after: [log: {call: act, with: {fails: 1}}]}";
    let mut run = Run::new(&extended(extension, "a: {emit: {event: {with: {type: t}}}, output: {as: .type}}"), "{}");
    assert_eq!(run.finish().unwrap_err().instance.as_deref(), Some("/use/extensions/0/e/after/0/log"));
    run.reload();
    assert_eq!((run.finish(), run.seen.events.len()), (Ok("t".into()), 1));
}

#[test]
fn an_extension_obeys_the_rules_of_each_place_that_it_reaches() {
    let block = "t: {metadata: {penstock: {transaction: true}}, do: [s: {set: 1}]}";
    refused(&extended(&format!("e: {{extend: all, before: [{}]}}", note("x")), block), "which an extension adds");
    flow(&extended(&format!("e: {{extend: composite, before: [{}]}}", note("x")), block));
    refused(&extended("e: {extend: everything}", ""), "`extend` cannot be");
    refused(&extended("e: {extend: all, when: $item}", "l: {for: {in: [1]}, do: []}"), "unknown variable");
}
