//! The spans of clean-ups, and of instances that an operator commands.

use super::collector::Collector;
use super::*;

const FAIL: &str = "- fail: { raise: { error: { type: 'urn:test:bad', status: 418 } } }";

/// Runs a flow, and gives each command once the instance has the status before it.
async fn assert_after(tasks: &str, commands: &[(&str, &str)], last: &str, expected: &str) {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "").await;
    server.deploy("it", tasks).await;
    let path = server.start(json!({ "flow": "test/it" })).await;
    for (status, command) in commands {
        until(&server, &path, status).await;
        match *command {
            "approve" => approve(&server, &path).await,
            _ => _ = post(&server, &format!("{path}/{command}"), json!({})).await,
        }
    }
    until(&server, &path, last).await;
    stop(server);
    collector.spans().assert_trees(expected);
}

#[tokio::test]
async fn a_task_that_is_suspended_while_it_waits_has_one_span() {
    let commands = [("waiting", "suspend"), ("suspended", "resume"), ("waiting", "approve")];
    assert_after(LISTEN, &commands, "completed", "test/it\n  approval").await;
}

#[tokio::test]
async fn a_task_that_is_skipped_while_it_waits_has_one_span() {
    assert_after(LISTEN, &[("waiting", "skip")], "completed", "test/it\n  approval skipped").await;
}

#[tokio::test]
async fn each_repair_of_a_fault_has_a_span_under_the_first() {
    let expected = "
test/it faulted
  fail faulted 418
  test/it
    echo
    fail skipped
  test/it faulted
    fail faulted 418";
    assert_after(&format!("{FAIL}\n{ECHO}"), &[("faulted", "retry"), ("faulted", "skip")], "completed", expected).await;
}

#[tokio::test]
async fn a_cancel_after_a_fault_repeats_no_span() {
    assert_after(FAIL, &[("faulted", "cancel")], "cancelled", "test/it faulted\n  fail faulted 418").await;
}

const BOOK: &str = "- book: { metadata: { penstock: { undo: giveBack } }, set: { a: 1 } }";
const GIVE_BACK: &str = "use: { functions: { giveBack: { wait: PT0.001S } } }";

#[tokio::test]
async fn the_clean_up_of_a_cancel_has_spans() {
    let tasks = format!(
        "
{BOOK}
- hold:
    metadata: {{ penstock: {{ catchCancel: true }} }}
    try:
      {LISTEN}
    catch:
      do:
        - release: {{ wait: PT0.001S }}
{GIVE_BACK}"
    );
    let expected = "
test/it cancelled
  book
  book/undo
    book/giveBack
      book/giveBack
  hold cancelled
    hold/approval cancelled
    hold/release";
    assert_after(&tasks, &[("waiting", "cancel")], "cancelled", expected).await;
}

#[tokio::test]
async fn the_undos_of_a_cancel_after_a_fault_have_spans() {
    let expected = "
test/it faulted
  book
  fail faulted 418
  test/it cancelled
    book/undo
      book/giveBack
        book/giveBack";
    assert_after(&format!("{BOOK}\n{FAIL}\n{GIVE_BACK}"), &[("faulted", "cancel")], "cancelled", expected).await;
}

#[tokio::test]
async fn a_timeout_ends_the_spans_inside_its_task() {
    let tasks = format!("- outer:\n    timeout: {{ after: PT0.05S }}\n    do:\n      {LISTEN}");
    assert_after(&tasks, &[], "faulted", "test/it faulted\n  outer faulted 408\n    outer/approval cancelled").await;
}

#[tokio::test]
async fn a_branch_that_waits_while_another_faults_has_a_span_before_and_after_the_repair() {
    let tasks = format!("- both:\n    fork:\n      branches:\n        {LISTEN}\n        {FAIL}");
    let expected = "
test/it faulted
  both faulted 418
    both/approval cancelled
    both/fail faulted 418
  test/it
    both
      both/approval
      both/fail skipped";
    assert_after(&tasks, &[("faulted", "skip"), ("waiting", "approve")], "completed", expected).await;
}

#[tokio::test]
async fn extensions_and_reusable_functions_have_spans_under_their_task() {
    let tasks = "
- first: { set: { a: 1 } }
- twice: { for: { in: '[1, 2]' }, do: [ { nap: { call: nap } } ] }
use:
  functions: { nap: { do: [ { short: { wait: PT0.001S } } ] } }
  extensions:
    - audit: { extend: set, before: [ { note: { wait: PT0S } } ], after: [ { note: { wait: PT0S } } ] }";
    let expected = "
test/it
  first
    audit/note
    audit/note
  twice
    twice/nap
      twice/nap
        twice/nap/short
    twice/nap
      twice/nap
        twice/nap/short";
    assert_after(tasks, &[], "completed", expected).await;
}
