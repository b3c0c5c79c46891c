//! A rerun of a faulted instance takes over the work that it builds on.

use penstock_flow::machine::Rerun;
use uuid::Uuid;

use super::*;

/// The original, which has faulted, and its rerun.
fn rerun(body: &str, from: &str) -> (Run, Run) {
    let mut original = Run::new(body, "{}");
    finish(&mut original).unwrap_err();
    let (mut new, earlier) =
        (Run::of(Arc::new(flow(body)), Uuid::from_u128(8), json("{}")), original.machine.flow().clone());
    new.machine = new.machine.with_origin(original.machine.origin().for_rerun(original.id));
    let mut effects = Effects::default();
    let taken_over = Some((&mut original.machine, &mut effects));
    let rerun = Rerun { from, earlier: &earlier, input: None, context: None, map: &[], original: taken_over };
    new.machine.begin_at(rerun, &original.beginnings, at(0), &mut Effects::default()).unwrap();
    original.reload();
    new.reload();
    (original, new)
}

fn cancelled(mut run: Run) -> String {
    run.machine.cancel();
    finish(&mut run).unwrap();
    calls(&run)
}

#[test]
fn each_of_the_two_undoes_its_own_part_of_the_original_s_work() {
    let body = body(&[&step("a", ""), &step("b", ""), &plain("z", "fails: 1")]);
    for (from, of_original, of_rerun) in [("z", "a b z", "-b -a"), ("b", "a b z -b", "-a"), ("a", "a b z -b -a", "")] {
        let (original, new) = rerun(&body, from);
        assert_eq!([cancelled(original), cancelled(new)], [of_original, of_rerun], "{from}");
    }
}

#[test]
fn a_retry_of_the_original_repeats_nothing() {
    let (mut original, _) = rerun(&body(&[&step("a", ""), &plain("z", "fails: 1")]), "z");
    assert!(finish(&mut original).unwrap_err().to_string().contains("has taken over its work"));
    assert_eq!(calls(&original), "a z");
}

#[test]
fn a_try_in_which_the_rerun_begins_undoes_what_the_original_did_in_it() {
    let guarded = caught("guard", &[&step("b", ""), &plain("y", ""), JAM], "when: '$workflow.id | endswith(\"8\")'");
    let (_, mut new) = rerun(&body(&[&step("a", ""), &guarded]), "y");
    finish(&mut new).unwrap();
    assert_eq!(calls(&new), "y -b");
}

#[test]
fn the_handler_of_a_try_that_the_rerun_has_joined_is_the_rerun_s_to_run() {
    let catch = format!("errors: {{with: {{status: 418}}}}, do: [{}]", plain("release", ""));
    let guarded = caught("guard", &[&plain("hold", ""), &plain("z", "fails: 1")], &catch);
    let body = body(&[&guarded.replacen("{try", "{metadata: {penstock: {catchCancel: true}}, try", 1)]);
    assert_eq!(cancelled(rerun(&body, "z").0), "hold z");
    assert_eq!(cancelled(rerun(&body, "z").1), "release");
    assert_eq!(cancelled(rerun(&body, "hold").0), "hold z release");
}

#[test]
fn the_work_of_earlier_rounds_of_a_jump_goes_to_the_rerun() {
    let count = "count: {set: {}, export: {as: '{n: ($context.n + 1)}'}}";
    let again = "again: {switch: [more: {when: '$context.n < 3', then: count}]}";
    let (original, new) = rerun(&body(&[count, &step("b", ""), again, JAM]), "b");
    assert_eq!([cancelled(original), cancelled(new)], ["b b b -b", "-b -b"]);
}

#[test]
fn a_completed_task_in_which_the_rerun_begins_is_undone_once_and_by_the_rerun() {
    let whole = format!("whole: {{{UNDO}, do: [{}, {}]}}", plain("a", ""), plain("b", ""));
    let (original, mut new) = rerun(&body(&[&whole, JAM]), "b");
    finish(&mut new).unwrap_err();
    assert_eq!([cancelled(original), cancelled(new)], ["a b", "b -b"]);
}

#[test]
fn the_split_is_the_same_after_a_try_has_retried() {
    let retry = "retry: {delay: {seconds: 1}, limit: {attempt: {count: 1}}}";
    let body = body(&[&caught("guard", &[&step("a", ""), &step("b", ""), &plain("z", "fails: 2")], retry)]);
    let (original, new) = rerun(&body, "b");
    assert_eq!([cancelled(original), cancelled(new)], ["a b z a b z -b", "-a"]);
}

#[test]
fn a_task_that_states_its_key_is_undone_once_and_by_the_rerun() {
    let keyed = step("a", "").replace("undo: back", "undo: back, idempotencyKey: '${ .id // 7 }'");
    let (original, mut new) = rerun(&body(&[&keyed, JAM]), "a");
    finish(&mut new).unwrap_err();
    assert_eq!([cancelled(original), cancelled(new)], ["a", "a -a"]);
}

#[test]
fn no_rerun_builds_on_work_that_has_been_undone() {
    let guarded = caught("guard", &[&plain("hold", ""), &plain("y", ""), JAM], &format!("do: [{}]", plain("free", "")));
    let guarded = guarded.replacen("{try", "{metadata: {penstock: {catchCancel: true}}, try", 1);
    let mut old = Run::new(&body(&[&step("a", ""), &guarded, &plain("z", ""), NAP]), "{}");
    old.run_until(1000);
    let refusal = |old: &Run, from| {
        let rerun = Rerun { from, earlier: old.machine.flow(), input: None, context: None, map: &[], original: None };
        let mut new = Run::of(old.machine.flow().clone(), Uuid::from_u128(8), json("{}"));
        new.machine.begin_at(rerun, &old.beginnings, at(0), &mut Effects::default()).err()
    };
    assert!(refusal(&old, "y").unwrap().contains("the work of `guard`"));
    assert_eq!(["hold", "free", "z"].map(|from| refusal(&old, from)), [None, None, None]);
    old.machine.cancel();
    finish(&mut old).unwrap();
    assert!(refusal(&old, "z").unwrap().contains("the work of `a`"));
    assert_eq!(refusal(&old, "a"), None);
}

#[test]
fn a_cancelled_rerun_is_run_again_from_the_first_task_that_it_undid() {
    let body = body(&[&plain("x", ""), &step("a", ""), &step("b", ""), JAM]);
    let (_, mut first) = rerun(&body, "jam");
    first.machine.cancel();
    finish(&mut first).unwrap();
    let again = |from| {
        let (mut new, earlier) = (Run::new(&body, "{}"), first.machine.flow().clone());
        let (input, context) = (Some(json("{}")), Some(json("{}")));
        let rerun = Rerun { from, earlier: &earlier, input, context, map: &[], original: None };
        new.machine.begin_at(rerun, &first.beginnings, at(0), &mut Effects::default())
    };
    assert!(again("b").unwrap_err().contains("builds on the work of `a`"));
    assert_eq!(again("a"), Ok(false));
}
