//! A task's `labels` change the instance's when it ends.

use crate::runner::{Run, refused};

#[test]
fn a_task_sets_changes_and_removes_labels_as_it_ends() {
    let body = "
        - pay:
            call: act
            with: {takes: 100, receipt: 7}
            metadata: {penstock: {labels: {stage: paid, receipt: '${ .receipt }'}}}
        - ship: {wait: PT1S, metadata: {penstock: {labels: {stage: shipped, receipt: '${ null }'}}}}";
    let mut run = Run::new(body, "{}");
    let mut labels_at = |millis| {
        if millis > 1100 {
            _ = run.finish()
        } else {
            run.run_until(millis)
        };
        format!("{:?}", run.seen.labels)
    };
    assert_eq!(labels_at(50), "{}");
    assert_eq!(labels_at(500), r#"{"receipt": Some("7"), "stage": Some("paid")}"#);
    assert_eq!(labels_at(2000), r#"{"receipt": None, "stage": Some("shipped")}"#);
}

#[test]
fn a_task_that_fails_or_is_passed_over_sets_none() {
    let labels = "metadata: {penstock: {labels: {stage: paid}}}";
    let body =
        format!("- never: {{if: 'false', set: 1, {labels}}}\n- pay: {{call: act, with: {{fails: 1}}, {labels}}}");
    let mut run = Run::new(&body, "{}");
    run.finish().unwrap_err();
    assert!(run.seen.labels.is_empty());
}

#[test]
fn a_flow_has_only_so_many_label_names_in_all() {
    let task = |number| format!("- t{number}: {{set: 1, metadata: {{penstock: {{labels: {{l{number}: x}}}}}}}}\n");
    refused(&String::from_iter((0..17).map(task)), "16");
}
