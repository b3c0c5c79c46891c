//! A version that moves tasks past an instance neither repeats nor leaves out work: the migration is right, or refused.

use std::cell::Cell;

use penstock_flow::Value;
use penstock_flow::machine::{Progress, Versions};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::runner::{Run, flow};

const RETRY: &str = "catch: {retry: {delay: {seconds: 1}, limit: {attempt: {count: 3}}}}";

/// Writes out a list such as `a, fork(b, w)`. `w` waits a second, `f` fails once, and any other letter is a call.
fn tasks(short: &str) -> String {
    let mut closers = Vec::new();
    let written = short.split_inclusive([',', '(', ')']).map(|piece| {
        let (word, end) = piece.trim().split_at(piece.trim().trim_end_matches([',', '(', ')']).len());
        let (opener, closer) = match word.trim_end_matches(|it: char| it.is_ascii_digit()) {
            "" => (String::new(), String::new()),
            "do" => ("{do: [".to_owned(), "]}".to_owned()),
            "if" => ("{if: 'true', do: [".to_owned(), "]}".to_owned()),
            "fork" => ("{fork: {branches: [".to_owned(), "]}}".to_owned()),
            "for" => ("{for: {in: '[1]'}, do: [".to_owned(), "]}".to_owned()),
            "try" => ("{try: [".to_owned(), format!("], {RETRY}}}")),
            "w" => ("{wait: {seconds: 1}}".to_owned(), String::new()),
            "f" => ("{call: act, with: {n: f, fails: 1, takes: 10, after: '${ .n? }'}}".to_owned(), String::new()),
            _ => (format!("{{call: act, with: {{n: {word}, takes: 10}}}}"), String::new()),
        };
        let task = if word.is_empty() { String::new() } else { format!("t-{word}: {opener}") };
        match end {
            "(" => {
                closers.push(closer);
                task
            }
            ")" => task + &closers.pop().unwrap(),
            other => task + other + " ",
        }
    });
    format!("do: [{}]", String::from_iter(written))
}

fn at_millis(short: &str, millis: u64) -> Run {
    let mut run = Run::new(&tasks(short), "{}");
    run.run_until(millis);
    run
}

fn calls(run: &Run) -> String {
    String::from_iter(run.numbers().as_array().unwrap().iter().map(Value::to_text))
}

#[test]
fn an_action_that_has_moved_past_a_waiting_instance_is_a_conflict_that_the_files_alone_tell() {
    for (old, new, problem) in [
        ("a, fork(w, c)", "fork(a, w, c)", "would run again"),
        ("fork(do(a, w))", "fork(do(w)), a", "would run again"),
        ("fork(a, b), w", "a, w, b", "would run again"),
        ("a, for(w)", "for(w, a)", "would run again"),
        ("fork(do(a, w))", "fork(do(w, a))", "would run again"),
        ("a, w, b", "a, b, w", "would be left out"),
        ("w, for(b)", "b, w, for(c)", "would be left out"),
        ("for(w), b", "for(b, w)", "would be left out"),
        ("a, try(f, c)", "a, f, try(c)", "is about to retry"),
    ] {
        let found = at_millis(old, 500).migrate(&tasks(new), "").unwrap_err();
        assert!(found.iter().any(|it| it.problem.contains(problem)), "{old} to {new}: {found:?}");
        let (old, new) = (flow(&tasks(old)), flow(&tasks(new)));
        let mut told = Versions { old: &old, new: &new, map: &[] }.standings().into_iter().filter_map(|it| it.conflict);
        assert!(told.any(|it| it.problem.contains(problem)), "{found:?}");
    }
}

#[test]
fn an_action_may_move_while_it_stays_on_its_side() {
    for (old, new, expected) in [
        ("a, for(w)", "for(a, w)", "a"),
        ("fork(w), b", "fork(w, b)", "b"),
        ("a, b, w, c, d", "b, for(a), w, d, for2(c)", "abdc"),
        ("for(a), w, for2(a)", "do(for(a), w, for2(a))", "aa"),
    ] {
        let mut run = at_millis(old, 500);
        run.migrate(&tasks(new), "").unwrap();
        run.finish().unwrap();
        assert_eq!(calls(&run), expected, "{old} to {new}");
    }
}

#[test]
fn an_action_that_the_instance_would_not_come_to_or_still_comes_to_may_move_before_it() {
    let (b, pause) = ("b: {call: act, with: {n: b}, then: end}", "pause: {wait: {seconds: 1}, then: THEN}");
    for (then, expected) in [("end", ""), ("b", "b")] {
        let (first, pause) = ("first: {set: {}, then: pause}", pause.replace("THEN", then));
        let mut run = Run::new(&format!("do: [{first}, {pause}, {b}]"), "{}");
        run.run_until(500);
        run.migrate(&format!("do: [{first}, {b}, {pause}]"), "").unwrap();
        run.finish().unwrap();
        assert_eq!(calls(&run), expected);
    }
}

#[test]
fn a_try_whose_beginning_has_moved_retries_with_the_input_that_its_task_had() {
    for (old, new, millis) in
        [("a, try(f)", "try(a, f)", 500), ("a, try(f)", "try(a, f)", 15), ("try(a, f)", "a, try(f)", 15)]
    {
        let mut run = at_millis(old, millis);
        run.migrate(&tasks(new), "").unwrap();
        run.reload();
        assert_eq!(run.finish().unwrap().get("after"), Some(&"a".into()), "{old} to {new}");
        assert_eq!(calls(&run), "aff", "{old} to {new}");
    }
}

#[test]
fn an_undo_that_moves_between_a_task_and_its_wrapper_is_a_conflict() {
    let with_undo = |task: &str| {
        let (plain, undo) = (format!("t-{task}: {{"), format!("t-{task}: {{metadata: {{penstock: {{undo: act}}}}, "));
        tasks("do(a, w)").replace(&plain, &undo)
    };
    for (old, new, problem) in [("do", "a", "would not be undone"), ("a", "do", "would be undone twice")] {
        let mut run = Run::new(&with_undo(old), "{}");
        run.run_until(500);
        let found = run.migrate(&with_undo(new), "").unwrap_err();
        assert!(found[0].problem.contains(problem), "{found:?}");
    }
}

const ACTIONS: [&str; 5] = ["a", "b", "c", "d", "e"];
const CONTAINERS: [&str; 6] = ["do", "do2", "if", "fork", "for", "try"];

/// Each container is put around a range of what there is by then.
fn arranged(order: &[&str], ranges: &[Option<(usize, usize)>]) -> String {
    let mut items = Vec::from_iter(order.iter().map(|it| it.to_string()));
    for (name, (first, length)) in CONTAINERS.iter().zip(ranges).filter_map(|(name, range)| Some((name, (*range)?))) {
        let first = first % items.len();
        let inside = Vec::from_iter(items.drain(first..items.len().min(first + length)));
        items.insert(first, format!("{name}({})", inside.join(", ")));
    }
    tasks(&items.join(", "))
}

#[test]
fn each_action_runs_once_if_an_instance_moves_to_another_arrangement() {
    let config = Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let range = || (0..ACTIONS.len(), 1..4usize);
    let ranges = prop::collection::vec(prop::option::weighted(0.4, range()), CONTAINERS.len());
    let edits = (0..2 * CONTAINERS.len(), prop::option::of(range()), 0..ACTIONS.len(), 0..ACTIONS.len());
    let (moves, refusals) = (Cell::new(0), Cell::new(0));
    let outcome =
        TestRunner::new(config).run(&(ranges, edits, 0..12usize), |(ranges, (changed, range, from, to), turns)| {
            let (mut order, mut new_ranges) = (ACTIONS.to_vec(), ranges.clone());
            let moved = order.remove(from);
            order.insert(to, moved);
            if let Some(old) = new_ranges.get_mut(changed) {
                *old = range;
            }
            let (old, new) = (arranged(&ACTIONS, &ranges), arranged(&order, &new_ranges));
            let mut run = Run::new(&old, "{}");
            run.budget = 1;
            for _ in 0..turns {
                match run.turn() {
                    Progress::Completed(_) => return Ok(()),
                    progress => _ = run.follow(progress),
                }
            }
            if run.migrate(&new, "").is_err() {
                refusals.set(refusals.get() + 1);
                return Ok(());
            }
            moves.set(moves.get() + 1);
            run.finish().unwrap();
            let mut made = Vec::from_iter(calls(&run).chars());
            made.sort_unstable();
            prop_assert_eq!(String::from_iter(made), ACTIONS.concat(), "{}\n{}", old, new);
            Ok(())
        });
    outcome.unwrap();
    assert!(moves.get() > 800 && refusals.get() > 300, "{moves:?} moved and {refusals:?} were refused");
}

#[test]
fn two_calls_of_one_function_are_not_one_action() {
    let (functions, pause) = ("use: {functions: {send: {call: act, with: '${ . }'}}}", "w: {wait: {seconds: 1}}");
    let mut run = Run::new(&format!("{functions}\ndo: [begun: {{call: send, with: {{n: a}}}}, {pause}]"), "{}");
    run.run_until(500);
    run.migrate(&format!("{functions}\ndo: [{pause}, ended: {{call: send, with: {{n: b}}}}]"), "").unwrap();
    run.finish().unwrap();
    assert_eq!(calls(&run), "ab");
}
