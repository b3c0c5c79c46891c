//! An operator skips a task, gives it another input, or changes the context.

use penstock_flow::machine::{Choice, Effects, Outcome};

use crate::runner::{Run, at, json};

const ORDER: &str = "
    - reserve: {call: act, with: {n: 1}, output: {as: '{fails: 9}'}, export: {as: '{rate: 1}'}}
    - charge:
        call: act
        with: {n: '${ $context.rate * 2 }', fails: '${ .fails }'}
        output: {as: '{paid: .n}'}
        export: {as: '$context + .'}
    - finish: {set: '${ [., $context] }'}";

fn faulted() -> Run {
    let mut run = Run::new(ORDER, "{}");
    run.finish().unwrap_err();
    run.reload();
    run
}

fn skip(run: &mut Run, name: Option<&str>, output: Option<&str>) -> Result<String, String> {
    let (choice, output) = (Choice { name, failed_at: None }, output.map(json));
    run.machine.skip(choice, output.as_ref(), at(run.millis), &mut Effects::default()).map(|it| it.to_string())
}

#[test]
fn a_skipped_task_exports_the_given_output_and_is_not_called_again() {
    let mut run = faulted();
    assert_eq!(skip(&mut run, None, Some(r#"{"paid": 5}"#)).unwrap(), "/do/1/charge");
    run.reload();
    assert_eq!(run.finish(), Ok(json(r#"[{"paid": 5}, {"rate": 1, "paid": 5}]"#)));
    assert_eq!(run.numbers(), json("[1, 2]"));
    assert_eq!(run.seen.history[run.seen.history.len() - 2].outcome, Outcome::Skipped);
}

#[test]
fn without_an_output_a_skipped_task_passes_its_input_on() {
    let mut run = faulted();
    skip(&mut run, Some("charge"), None).unwrap();
    assert_eq!(run.finish(), Ok(json(r#"[{"fails": 9}, {"rate": 1}]"#)));
}

#[test]
fn among_several_tasks_one_must_be_named() {
    let mut run = Run::new("- both: {fork: {branches: [short: {wait: PT1S}, long: {wait: PT1H}]}}", "0");
    run.run_until(10);
    assert!(skip(&mut run, None, None).unwrap_err().ends_with("name one: `both/long`, `both/short`"));
    assert!(skip(&mut run, Some("both"), None).unwrap_err().contains("does not stand at `both`"));
    skip(&mut run, Some("long"), Some("1")).unwrap();
    assert_eq!((run.finish(), run.millis), (Ok(json("[0, 1]")), 1000));
}

#[test]
fn a_key_is_new_just_when_another_input_changes_what_is_sent() {
    for (input, is_new) in [(r#"{"fails": 0}"#, true), (r#"{"fails": 9, "unread": 1}"#, false)] {
        let mut run = faulted();
        run.machine.replace_input(Choice::default(), &json(input), at(0), &mut Effects::default()).unwrap();
        run.reload();
        assert_eq!((run.finish().is_ok(), run.keys()[1] != run.keys()[2]), (is_new, is_new));
    }
}

#[test]
fn a_key_is_new_just_when_another_context_changes_what_is_sent() {
    for (context, sent) in [(r#"{"rate": 3}"#, "[1, 2, 6]"), (r#"{"rate": 1, "unread": 1}"#, "[1, 2, 2]")] {
        let mut run = faulted();
        run.machine.replace_context(&json(context), at(0), &mut Effects::default()).unwrap();
        run.reload();
        run.finish().unwrap_err();
        assert_eq!((run.numbers(), run.keys()[1] == run.keys()[2]), (json(sent), sent == "[1, 2, 2]"));
    }
}

#[test]
fn the_later_attempts_of_a_retry_have_the_new_input_too() {
    let body = "
        - guard:
            try: [charge: {call: act, with: '${ . }'}]
            catch: {retry: {delay: PT1S, limit: {attempt: {count: 1}}}}";
    let mut run = Run::new(body, r#"{"n": 1, "fails": 9}"#);
    run.finish().unwrap_err();
    let (before, input) = (run.seen.calls.len(), json(r#"{"n": 2, "fails": 1}"#));
    run.machine.replace_input(Choice::default(), &input, at(run.millis), &mut Effects::default()).unwrap();
    run.reload();
    assert_eq!((run.finish(), run.seen.calls.len() - before), (Ok(input), 2));
}

fn give_input(run: &mut Run, input: &str) {
    run.machine.replace_input(Choice::default(), &json(input), at(run.millis), &mut Effects::default()).unwrap();
    run.reload();
}

#[test]
fn an_action_that_succeeded_and_failed_to_export_keeps_its_key() {
    let mut run = Run::new(
        "- charge: {call: act, with: {n: '${ .n }'}, export: {as: '$input.ref | ascii_upcase'}}",
        r#"{"n": 1}"#,
    );
    run.finish().unwrap_err();
    give_input(&mut run, r#"{"n": 1, "ref": "x"}"#);
    run.finish().unwrap();
    assert_eq!(run.keys()[0], run.keys()[1]);
}

#[test]
fn the_later_attempts_of_a_retry_keep_a_skip_and_an_input_wherever_the_task_is() {
    let body = "
        - guard:
            try:
              - prepare: {set: {n: 1, fails: 9}}
              - steps: {do: [charge: {call: act, with: '${ . }'}]}
              - notify: {call: act, with: {n: 7, fails: 1}}
            catch: {retry: {delay: PT1S, limit: {attempt: {count: 1}}}}";
    for (is_skipped, numbers) in [(true, "[1, 1, 7, 7]"), (false, "[1, 1, 2, 7, 2, 7]")] {
        let mut run = Run::new(body, "{}");
        run.finish().unwrap_err();
        if is_skipped {
            _ = skip(&mut run, None, Some("{}")).unwrap()
        } else {
            give_input(&mut run, r#"{"n": 2}"#)
        };
        run.reload();
        run.finish().unwrap();
        assert_eq!(run.numbers(), json(numbers));
    }
}

#[test]
fn an_edit_reaches_an_input_that_is_taken_from_the_context_and_what_a_listen_expects() {
    let edit = |run: &mut Run, context| run.machine.replace_context(&json(context), at(0), &mut Effects::default());
    let mut run = Run::new("- charge: {input: {from: '$context.it // {fails: 1}'}, call: act, with: '${ . }'}", "{}");
    run.finish().unwrap_err();
    edit(&mut run, r#"{"it": {"n": 5}}"#).unwrap();
    assert_eq!(run.finish(), Ok(json(r#"{"n": 5}"#)));
    assert_ne!(run.keys()[0], run.keys()[1]);

    let filter = "{with: {type: paid}, correlate: {id: {from: .data, expect: '${ $context.id // 0 }'}}}";
    let mut run = Run::new(&format!("- hear: {{listen: {{to: {{one: {filter}}}}}}}"), "{}");
    run.run_until(0);
    edit(&mut run, r#"{"id": 5}"#).unwrap();
    run.reload();
    run.post(r#"{"type": "paid", "source": "/shop", "id": "1", "data": 5}"#, false);
    assert_eq!(run.finish(), Ok(json("[5]")));
}

#[test]
fn no_pass_of_a_parallel_loop_is_chosen_by_chance() {
    let mut run =
        Run::new("- rows: {for: {in: '[1, 2]'}, metadata: {penstock: {concurrency: 2}}, do: [nap: {wait: PT1H}]}", "0");
    run.run_until(10);
    assert!(skip(&mut run, Some("nap"), None).unwrap_err().starts_with("2 passes"));
}
