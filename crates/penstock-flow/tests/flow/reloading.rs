//! For generated flows, saving and reloading the state at every step changes nothing that can be seen.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use penstock_flow::machine::{Awaited, Outcome, Progress};
use penstock_flow::{Fault, Flow, Value, undone_task};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::generate;
use crate::runner::{ID, Run, Seen, json, load_file};

const CASES: u32 = 600;

/// What the runs must reach, each in several cases, for the comparison to mean something.
const SHAPES: &str = "completed, faulted, continued after a fault, saved at an action, saved at a timer, \
    saved before a retry, saved in a handler, saved in a fork, saved with several actions, cancelled an action, \
    repeated a key, timed out, skipped, jumped back, won a race, set, switch, do, for, fork, try, call, emit, wait, \
    workflow, saved at a child, abandoned a child, saved in several passes, saved in an extension, \
    saved in a cancel's handler, undo, saved in an undo";

type Shapes = BTreeSet<String>;

/// Runs to the end and, after a fault, on again as the `retry` command would. It may be cancelled after so many turns.
fn observe(
    flow: &Arc<Flow>,
    (budget, mut cancel_in): (usize, Option<usize>),
    reloads: bool,
    shapes: &mut Shapes,
) -> (Vec<Result<Value, Fault>>, Seen) {
    let (mut run, mut results) = (Run::of(flow.clone(), ID, json(r#"{"n": 1}"#)), Vec::new());
    run.budget = budget;
    while results.len() < 2 && !results.iter().any(Result::is_ok) {
        if cancel_in == Some(0) && run.actions_in_flight() == 0 {
            run.machine.cancel();
        }
        cancel_in = cancel_in.map(|turns| turns.saturating_sub(1));
        let mut progress = run.turn();
        if matches!(progress, Progress::Runnable { .. } | Progress::Blocked { .. }) {
            note_saved(&run, shapes);
            if reloads {
                run.reload();
            }
            // A restored machine asks for its actions again, and needs a turn to do so.
            progress = run.advance(None, 0);
        }
        if let Some(result) = run.follow(progress) {
            assert_eq!(run.actions_in_flight(), 0, "an action outlived its instance");
            results.push(result);
            // No host keeps a faulted instance in memory.
            run.reload();
        }
    }
    (results, run.seen)
}

fn note_saved(run: &Run, shapes: &mut Shapes) {
    let activities = run.machine.activities();
    for activity in &activities {
        let facts = [
            ("saved at an action", activity.awaited == Awaited::Action),
            ("saved at a timer", matches!(activity.awaited, Awaited::Timer(_))),
            ("saved before a retry", matches!(activity.awaited, Awaited::Retry(_))),
            ("saved at a child", matches!(activity.awaited, Awaited::Child(_))),
            ("saved in several passes", activities.iter().filter(|it| it.task == activity.task).count() > 1),
            ("saved in an extension", activity.task.starts_with("/use/")),
            ("saved in a cancel's handler", run.machine.is_cancelling()),
            ("saved in an undo", undone_task(&activity.task).is_some()),
            ("saved in a handler", activity.task.contains("/catch/")),
            ("saved in a fork", activity.task.contains("/fork/")),
            ("saved with several actions", run.actions_in_flight() > 1),
        ];
        shapes.extend(facts.iter().filter(|fact| fact.1).map(|fact| fact.0.to_owned()));
    }
}

fn note_ended(results: &[Result<Value, Fault>], seen: &Seen, shapes: &mut Shapes) {
    let completed = || seen.history.iter().filter(|it| matches!(it.outcome, Outcome::Completed | Outcome::Output(_)));
    let outcomes = || seen.history.iter().map(|entry| &entry.outcome);
    let is_won = |pair: &[penstock_flow::machine::Entry]| {
        pair[0].outcome == Outcome::Cancelled && pair[1].outcome == Outcome::Completed && pair[1].kind == "fork"
    };
    let facts = [
        ("completed", results[0].is_ok()),
        ("faulted", results[0].is_err()),
        ("continued after a fault", results.get(1).is_some_and(Result::is_ok)),
        ("cancelled an action", !seen.cancelled.is_empty()),
        ("abandoned a child", !seen.abandoned.is_empty()),
        ("repeated a key", BTreeSet::from_iter(seen.calls.iter().map(|call| &call.key)).len() < seen.calls.len()),
        (
            "timed out",
            outcomes().any(|it| matches!(it, Outcome::Faulted(it) if it.get("status") == Some(&json("408")))),
        ),
        ("skipped", outcomes().any(|it| *it == Outcome::Skipped)),
        ("jumped back", completed().any(|entry| entry.task.ends_with("/back"))),
        ("won a race", seen.history.windows(2).any(is_won)),
    ];
    shapes.extend(facts.iter().filter(|fact| fact.1).map(|fact| fact.0.to_owned()));
    shapes.extend(completed().map(|entry| entry.kind.to_string()));
}

#[test]
fn saving_and_reloading_at_every_step_changes_no_result() {
    let config = Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let reached = RefCell::new(BTreeMap::<String, u32>::new());
    let terms = (prop::sample::select(vec![1, 1, 3, 1000]), prop::option::weighted(0.4, 0..8usize));
    let cases = (generate::flow(), terms);
    let outcome = TestRunner::new(config).run(&cases, |(source, terms)| {
        let flow = Arc::new(load_file(&source).map_err(|invalid| TestCaseError::fail(invalid.to_string()))?);
        let mut shapes = Shapes::new();
        let plain = observe(&flow, terms, false, &mut shapes);
        prop_assert_eq!(&observe(&flow, terms, true, &mut shapes), &plain);
        note_ended(&plain.0, &plain.1, &mut shapes);
        shapes.into_iter().for_each(|shape| *reached.borrow_mut().entry(shape).or_default() += 1);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let reached = reached.into_inner();
    println!("{reached:#?}");
    for shape in SHAPES.split(", ") {
        assert!(reached.get(shape).is_some_and(|cases| *cases >= 10), "too few cases reach `{shape}`");
    }
}
