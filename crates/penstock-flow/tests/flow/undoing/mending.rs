//! Undo where an operator has skipped a task or migrated the instance.

use super::*;

#[test]
fn a_task_that_an_operator_ends_with_an_output_is_undone_with_it() {
    let mut run = Run::new(&body(&[&step("a", "fails: 1"), NAP]), "{}");
    finish(&mut run).unwrap_err();
    run.machine.skip(Choice::default(), Some(&json(r#"{"n": "manual"}"#)), at(0), &mut Effects::default()).unwrap();
    run.run_until(10);
    cancel(&mut run);
    assert_eq!(calls(&run), "a -manual");
}

#[test]
fn a_migration_gives_a_completed_task_its_new_undo_or_says_why_it_cannot() {
    let mut run = Run::new(&body(&[&step("a", ""), NAP]), "{}");
    run.run_until(10);
    let conflicts = run.migrate(&body(&[&plain("a", ""), NAP]), "").unwrap_err();
    assert_eq!(conflicts[0].problem, "`a` may have to be undone, and has no `undo` in 0.2.0");
    let conflicts = run.migrate_to(undoing_flow(&body(&[&step("a", ""), NAP])), &[]).unwrap_err();
    assert!(conflicts[0].problem.contains("`onFault: undo`"));
    let renamed = body(&[&step("b", ""), NAP]).replace("back", "revert").replace("\"-", "\"~");
    run.migrate(&renamed, "a=b").unwrap();
    assert_eq!(run.machine.view().undos, [("/do/0/b".into(), 1)]);
    cancel(&mut run);
    assert_eq!(calls(&run), "a ~a");
}

#[test]
fn a_completed_task_does_not_get_the_undo_of_its_namesake() {
    let refund = BACK.replace("back", "refund").replace("\"-", "\"~");
    let flight = format!("flight: {{do: [{}]}}", step("book", "").replace("back", "refund"));
    let with_hotel = |task: &str| {
        body(&[&format!("hotel: {{do: [{task}]}}"), NAP, &flight]).replace(BACK, &format!("{BACK}, {refund}"))
    };
    let mut run = Run::new(&with_hotel(&step("book", "")), "{}");
    run.run_until(10);
    for task in [plain("book", ""), plain("other", "")] {
        let conflicts = run.migrate(&with_hotel(&task), "").unwrap_err();
        assert_eq!(conflicts[0].problem, "`hotel/book` may have to be undone, and has no `undo` in 0.2.0");
    }
    let renamed =
        with_hotel(&step("book", "")).replace("book:", "hold:").replace("back", "revert").replace("\"-", "\"!");
    run.migrate(&renamed, "book=hold").unwrap();
    cancel(&mut run);
    assert_eq!(calls(&run), "book !book");
}

#[test]
fn a_failed_undo_is_mended_by_a_migration() {
    let old = body(&[&caught("t", &[&step("a", "undoFails: 99"), JAM], "")]);
    let mended = old.replace(".output.undoFails", "0");
    for new in [mended.clone(), mended.replace("back", "revert")] {
        let mut run = Run::new(&old, "{}");
        finish(&mut run).unwrap_err();
        run.migrate(&new, "").unwrap();
        finish(&mut run).unwrap();
        assert_eq!(run.seen.calls.len(), 8);
    }
}

#[test]
fn a_migration_moves_the_point_at_which_a_retry_begins() {
    let mut run = undoing(&body(&[&step("a", ""), NAP, &plain("z", "fails: 1")]));
    run.run_until(10);
    let new = undoing_flow(&body(&[&plain("p", ""), &step("b", ""), NAP, &plain("z", "fails: 1")]));
    run.migrate_to(new, &[("a".into(), "b".into())]).unwrap();
    finish(&mut run).unwrap_err();
    finish(&mut run).unwrap();
    assert_eq!(calls(&run), "a z -a b z");
}

#[test]
fn a_task_that_an_operator_has_ended_is_undone_once_however_often_a_retry_repeats_that() {
    let catch = "errors: {with: {status: 409}}, retry: {limit: {attempt: {count: 2}}}, do: []";
    let mut run = Run::new(&body(&[&caught("t", &[&keyed("a", "\"k\"", "fails: 1"), JAM], catch)]), "{}");
    finish(&mut run).unwrap_err();
    run.machine.skip(Choice::default(), Some(&json(r#"{"n": "manual"}"#)), at(0), &mut Effects::default()).unwrap();
    finish(&mut run).unwrap();
    assert_eq!(calls(&run), "a -manual");
}

#[test]
fn a_stated_key_is_renewed_after_its_undo_although_a_migration_renames_its_task() {
    let flow = |name| body(&[&keyed(name, "\"k\"", ""), &plain("z", "fails: 1")]);
    let mut run = undoing(&flow("a"));
    finish(&mut run).unwrap_err();
    run.migrate_to(undoing_flow(&flow("b")), &[("a".into(), "b".into())]).unwrap();
    finish(&mut run).unwrap();
    assert_eq!((&*calls(&run), distinct_keys(&run)), ("a z -a b z", 4));
}

#[test]
fn a_migration_that_moves_work_into_or_out_of_a_try_under_way_is_a_conflict() {
    let (around, after) = (caught("t", &[&step("a", ""), NAP], ""), caught("t", &[NAP], ""));
    let flows = [body(&[&step("a", ""), NAP]), body(&[&step("a", ""), &after]), body(&[&around])];
    for (old, new, way) in
        [(0, 2, Some("into")), (1, 2, Some("into")), (2, 1, Some("out of")), (0, 1, None), (2, 2, None)]
    {
        let mut run = Run::new(&flows[old], "{}");
        run.run_until(10);
        let problem = run.migrate(&flows[new], "").err().map(|conflicts| conflicts[0].problem.clone());
        let moved =
            problem.as_deref().and_then(|it| it.split("has moved ").nth(1)?.strip_suffix(" the `try` task `t`"));
        assert_eq!((moved, problem.is_some()), (way, way.is_some()), "{problem:?}");
    }
}
