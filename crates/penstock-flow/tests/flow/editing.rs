//! For generated flows, a migration to a version that only names or nests its tasks otherwise changes nothing that can be
//! seen: the same actions are called at the same times, and a key is repeated just where it would have been.

use std::cell::Cell;
use std::sync::Arc;

use penstock_flow::Flow;
use penstock_flow::machine::Progress;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value as Json, json};

use crate::generate;
use crate::runner::{ID, Run, json, load_file};

const CASES: u32 = 400;

/// Calls `edit` with each list of tasks, the innermost first.
fn each_list(value: &mut Json, edit: &mut impl FnMut(&str, &mut Vec<Json>)) {
    match value {
        Json::Array(items) => items.iter_mut().for_each(|item| each_list(item, edit)),
        Json::Object(fields) => {
            for (key, field) in fields {
                each_list(field, edit);
                if let ("do" | "try" | "branches" | "before" | "after", Json::Array(tasks)) = (key.as_str(), field) {
                    edit(key, tasks);
                }
            }
        }
        _ => {}
    }
}

fn parts(entry: &Json) -> (String, Json) {
    entry.as_object().unwrap().clone().into_iter().next().unwrap()
}

/// Takes away what depends on a task's name by design: a pause's jitter, and the stub's count of a child's failures.
fn without_dependence_on_names(value: &mut Json) {
    if let Some(fails) = value.pointer_mut("/workflow/input/fails") {
        *fails = json!(0);
    }
    match value {
        Json::Array(items) => items.iter_mut().for_each(without_dependence_on_names),
        Json::Object(fields) => {
            fields.remove("jitter");
            fields.values_mut().for_each(without_dependence_on_names);
        }
        _ => {}
    }
}

fn renamed(flow: &Json, name: &str) -> Json {
    let (mut flow, new) = (flow.clone(), format!("{name}b"));
    each_list(&mut flow, &mut |_, tasks| {
        for entry in tasks {
            let (own, mut task) = parts(entry);
            if task["then"] == name {
                task["then"] = json!(new);
            }
            *entry = json!({if own == name { &new } else { &own }: task});
        }
    });
    flow
}

/// Puts some lists and tasks inside a `do`, or inside a `try` that catches nothing. One with a `then` or an `if` would mean something else there.
fn wrapped(flow: &Json, choices: &[u8]) -> Json {
    let (mut flow, mut choices, mut numbers) = (flow.clone(), choices.iter().cycle(), 0..);
    each_list(&mut flow, &mut |key, tasks| {
        let mut target = "t0".to_owned();
        for entry in tasks.iter_mut() {
            let (name, mut task) = parts(entry);
            if task["then"] == "t0" {
                task["then"] = json!(target);
                *entry = json!({&name: task});
            }
            let is_leaf = ["call", "run", "wait", "emit"].iter().any(|kind| task.get(kind).is_some());
            let wrapper = match choices.next() {
                _ if !is_leaf || task.get("then").or(task.get("if")).is_some() => continue,
                Some(0) => json!({"do": [entry]}),
                Some(1) => json!({"try": [entry], "catch": {"errors": {"with": {"type": "urn:never"}}}}),
                _ => continue,
            };
            let own = format!("around{}", numbers.next().unwrap());
            if name == "t0" {
                target.clone_from(&own);
            }
            *entry = json!({own: wrapper});
        }
        if choices.next() == Some(&3) && key != "branches" && !tasks.is_empty() {
            *tasks = vec![json!({format!("all{}", numbers.next().unwrap()): {"do": tasks}})];
        }
    });
    flow
}

type Step = (Arc<Flow>, Vec<(String, String)>, usize);

/// What is seen of a run that takes each step after so many more turns, and how many steps it lived to take.
fn observe(flow: &Arc<Flow>, steps: &[Step], reloads: bool) -> Result<(Vec<String>, usize), TestCaseError> {
    let mut run = Run::of(flow.clone(), ID, json(r#"{"n": 1}"#));
    let (mut taken, mut turns) = (0, 0);
    let result = loop {
        let mut progress = run.turn();
        if let Progress::Runnable { .. } | Progress::Blocked { .. } = progress {
            if let Some((flow, map, _)) = steps.get(taken).filter(|step| step.2 <= turns) {
                match run.migrate_to(flow.clone(), map) {
                    Ok(()) => (taken, turns) = (taken + 1, 0),
                    // A `try` cannot be put around work that may have to be undone, so that step waits for a later turn.
                    Err(conflicts) if conflicts.iter().all(|it| it.problem.contains("undone, and has moved")) => {}
                    Err(conflicts) => return Err(TestCaseError::fail(format!("{conflicts:?}"))),
                }
                if reloads {
                    run.reload();
                }
            }
            progress = run.advance(None, 0);
        }
        turns += 1;
        if let Some(result) = run.follow(progress) {
            break result;
        }
    };
    let keys = run.keys();
    let first_use = |key: &String| keys.iter().position(|it| it == key);
    let calls =
        run.seen.calls.iter().map(|call| format!("{} {:?} {:?}", call.millis, first_use(&call.key), call.action));
    let events = run.seen.events.iter().map(|event| format!("{:?}", event.get("data")));
    let ids = Vec::from_iter(run.seen.children.iter().map(|child| child.origin.key_seed()));
    let children = (run.seen.children.iter().zip(&ids))
        .map(|(child, id)| format!("{} {:?}", child.input, ids.iter().position(|it| it == id)));
    let rest = format!("{:?} {} {}", result.map_err(|fault| fault.kind), run.millis, run.seen.cancelled.len());
    Ok((calls.chain(events).chain(children).chain([rest]).collect(), taken))
}

#[test]
fn a_migration_through_edits_that_mean_nothing_changes_nothing() {
    let config = Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        max_shrink_iters: 3000,
        ..Config::default()
    };
    let name = prop::sample::select(vec!["t0", "t1", "t2"]);
    let edits = (name, vec(0..4u8, 1..6), any::<[bool; 3]>(), [0..4usize, 0..3, 0..3]);
    let moves = Cell::new(0);
    let outcome = TestRunner::new(config).run(&(generate::flow(), edits), |(source, (name, choices, flags, turns))| {
        let ([renames_first, starts_wrapped, reloads], mut plain) = (flags, serde_json::from_str(&source).unwrap());
        without_dependence_on_names(&mut plain);
        // An extension would apply to the new tasks too.
        let choices = if plain["use"]["extensions"].is_null() { choices } else { vec![2] };
        let load = |flow: &Json| Arc::new(load_file(&flow.to_string()).unwrap_or_else(|it| panic!("{it}\n{flow}")));
        let (nested, map) = (wrapped(&plain, &choices), vec![(name.to_owned(), format!("{name}b"))]);
        let (first, second) = if starts_wrapped { (&nested, &plain) } else { (&plain, &nested) };
        let versions = [
            if renames_first { (renamed(first, name), map.clone()) } else { (second.clone(), Vec::new()) },
            (renamed(second, name), if renames_first { Vec::new() } else { map }),
            (first.clone(), vec![(format!("{name}b"), name.to_owned())]),
        ];
        let steps =
            Vec::from_iter(versions.into_iter().zip(turns).map(|((flow, map), turns)| (load(&flow), map, turns)));
        let (expected, (seen, taken)) = (observe(&load(first), &[], false)?.0, observe(&load(first), &steps, reloads)?);
        prop_assert_eq!(seen, expected, "{}", first);
        moves.set(moves.get() + taken);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(moves.get() > CASES as usize / 2, "only {} migrations were made", moves.get());
}
