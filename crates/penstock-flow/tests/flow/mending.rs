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
        run.machine.replace_context(&json(context), at(0)).unwrap();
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
