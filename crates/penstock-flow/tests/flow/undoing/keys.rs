//! The idempotency keys of work that is undone, or repeated.

use super::*;

#[test]
fn only_work_that_was_undone_gets_new_keys_in_a_retry_further_out() {
    let stated = "s: {metadata: {penstock: {undo: back, idempotencyKey: '${ \"k\" }'}}, call: act, with: {n: s}}";
    let inner = caught("inner", &[&step("b", ""), stated, &plain("p", ""), JAM], "");
    let run = completed(&[&caught("outer", &[&step("a", ""), &inner, &plain("z", "fails: 1")], "retry: {}")]);
    assert_eq!(calls(&run), "a b s p -s -b z a b s p -s -b z");
    let keys = run.keys();
    let is_repeated = Vec::from_iter((0..7).map(|at| keys[at] == keys[at + 7]));
    assert_eq!((is_repeated, &*keys[2]), (vec![true, false, false, true, false, false, true], "k"));
}

#[test]
fn a_task_that_failed_or_timed_out_keeps_its_key_when_the_tasks_before_it_are_undone() {
    let late = format!("b: {{{UNDO}, timeout: {{after: PT1S}}, call: act, with: {{n: b, takes: 5000}}}}");
    for failing in [step("b", "fails: 9"), keyed("b", "\"k\"", "fails: 9"), late] {
        let mut restarted = undoing(&body(&[&step("a", ""), &failing]));
        finish(&mut restarted).unwrap_err();
        finish(&mut restarted).unwrap_err();
        let inner = caught("inner", &[&step("a", ""), &failing], &format!("do: [{JAM}]"));
        let retried = completed(&[&caught("outer", &[&inner], "retry: {limit: {attempt: {count: 1}}}, do: []")]);
        for run in [restarted, retried] {
            assert_eq!((&*calls(&run), distinct_keys(&run), &run.keys()[1]), ("a b -a a b -a", 5, &run.keys()[4]));
        }
    }
}

#[test]
fn a_task_that_had_not_begun_sends_its_stated_key_after_an_undo_of_others() {
    let mut run = undoing(&body(&[&step("a", ""), &plain("p", "fails: 1"), &keyed("b", "\"k\"", "")]));
    finish(&mut run).unwrap_err();
    finish(&mut run).unwrap();
    assert_eq!((&*calls(&run), &*run.keys()[5]), ("a p -a a p b", "k"));
}

#[test]
fn each_stated_key_that_a_retry_sends_has_an_undo_of_its_own() {
    let book = "{metadata: {penstock: {idempotencyKey: '${ $task.attempt }'}}, call: act, with: {n: a}}";
    for task in [keyed("a", "$task.attempt", ""), format!("a: {{{UNDO}, call: book}}")] {
        let retried = caught("t", &[&task, JAM], "retry: {limit: {attempt: {count: 2}}}, do: []");
        let mut run = Run::new(&with_book(book, &[&retried]), "{}");
        finish(&mut run).unwrap();
        assert_eq!((&*calls(&run), distinct_keys(&run)), ("a a a -a -a -a", 6));
    }
}

#[test]
fn the_stated_key_of_an_undo_is_renewed_for_work_that_was_done_again() {
    let stated = "back: {metadata: {penstock: {idempotencyKey: '${ \"refund\" }'}}, ";
    let mut run = Run::new(&body(&[&undone_twice(&[&step("a", "undoFails: 1")])]).replace("back: {", stated), "{}");
    finish(&mut run).unwrap();
    let keys = run.keys();
    assert_eq!(calls(&run), "a -a -a z a -a -a z");
    assert_eq!((&*keys[1], &*keys[2], &keys[5], distinct_keys(&run)), ("refund", "refund", &keys[6], 5));
}

#[test]
fn a_stated_key_is_renewed_after_its_undo_in_a_later_pass_and_inside_a_function() {
    let stated = "metadata: {penstock: {idempotencyKey: '${ \"k\" }'}}";
    for book in ["call: act, with: {n: a}", "do: [post: {call: act, with: {n: a}}]"] {
        let pass = caught("t", &[&format!("a: {{{UNDO}, call: book}}"), JAM], "");
        let each = format!("each: {{for: {{in: [1, 2]}}, do: [{pass}]}}");
        let mut run = Run::new(&with_book(&format!("{{{stated}, {book}}}"), &[&each]), "{}");
        finish(&mut run).unwrap();
        assert_eq!((&*calls(&run), distinct_keys(&run)), ("a -a a -a", 4));
    }
}

#[test]
fn a_key_header_that_the_flow_writes_is_renewed_after_the_undo() {
    let with = "{method: post, endpoint: 'https://a.example', headers: {Idempotency-Key: mine}}";
    let run =
        completed(&[&undone_twice(&[&format!("a: {{{UNDO}, call: http, with: {with}, output: {{as: '{{}}'}}}}")])]);
    let headers = Vec::from_iter(run.seen.calls.iter().filter_map(|call| match &call.action {
        Action::Http(request) => Some(&*request.headers[0].1),
        _ => None,
    }));
    assert!(matches!(headers[..], ["mine", second] if second != "mine"), "{headers:?}");
}
