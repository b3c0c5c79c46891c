//! An instance moves to another version from wherever it stands, or is told why it cannot.

use penstock_flow::machine::{Awaited, Versions, check_map};

use crate::runner::{Run, at, flow, json};

const PAY: &str = "
    - reserve: {call: act, with: {n: 1}}
    - pause: {wait: {seconds: 1}}
    - charge: {call: act, with: {n: 2, takes: 100}}
    - finish: {set: old}";

fn at_millis(body: &str, millis: u64) -> Run {
    let mut run = Run::new(body, "{}");
    run.run_until(millis);
    run
}

#[track_caller]
fn assert_conflict(run: &mut Run, body: &str, map: &str, words: &[&str]) {
    let found = run.migrate(body, map).unwrap_err();
    assert!(found.len() == 1 && words.iter().all(|words| found[0].to_string().contains(words)), "{found:#?}");
}

#[test]
fn what_has_ended_is_not_repeated_and_what_follows_is_the_new_versions() {
    let mut run = at_millis(PAY, 500);
    let new = "
        - audit: {call: act, with: {n: 7}}
        - reserve: {call: act, with: {n: 8}}
        - pause: {wait: {seconds: 1}}
        - check: {call: act, with: {n: 9}}
        - finish: {set: new}";
    run.migrate(new, "").unwrap();
    run.reload();
    assert_eq!(run.finish(), Ok("new".into()));
    assert_eq!((run.numbers(), run.call_times()), (json("[1, 9]"), vec![0, 1000]));
}

#[test]
fn a_changed_timer_or_timeout_counts_from_the_start_of_its_task() {
    let mut run = at_millis(PAY, 500);
    run.migrate(&PAY.replace("seconds: 1", "seconds: 3"), "").unwrap();
    assert_eq!(run.machine.activities()[0].awaited, Awaited::Timer(at(3000)));
    run.migrate(&PAY.replace("{seconds: 1}", "{seconds: 3}, timeout: {after: {seconds: 2}}"), "").unwrap();
    assert_eq!((run.finish().unwrap_err().status, run.millis), (408, 2000));
}

#[test]
fn an_action_that_may_have_been_sent_keeps_its_key_when_it_is_renamed_or_wrapped() {
    let action = "{call: act, with: {n: 2, takes: 100}}";
    let guarded =
        format!("- guard: {{try: [charge: {action}], catch: {{retry: {{limit: {{attempt: {{count: 2}}}}}}}}}}");
    let edits = [
        (PAY.replace("charge", "pay"), "charge=pay"),
        (PAY.replace(&format!("- charge: {action}"), &guarded), ""),
        (PAY.replace(action, &format!("{{try: [once: {action}], catch: {{}}}}")), ""),
    ];
    for (new, map) in edits {
        let mut run = at_millis(PAY, 1050);
        run.migrate(&new, map).unwrap();
        run.crash();
        assert_eq!(run.finish(), Ok("old".into()));
        assert_eq!((run.numbers(), &run.keys()[1]), (json("[1, 2, 2]"), &run.keys()[2]), "{new}");
    }
}

#[test]
fn a_task_that_takes_over_an_old_name_does_not_take_over_its_key() {
    let mut run = at_millis(PAY, 1050);
    let new = PAY.replace("charge", "pay").replace("- finish: {set: old}", "- charge: {call: act, with: {n: 3}}");
    run.migrate(&new, "charge=pay").unwrap();
    run.finish().unwrap();
    assert_eq!(run.numbers(), json("[1, 2, 3]"));
    assert_ne!(run.keys()[1], run.keys()[2]);
}

#[test]
fn a_new_try_retries_from_where_the_instance_stood() {
    let mut run = Run::new("- reserve: {call: act, with: {n: 1}}\n- charge: {call: act, with: {n: 2, fails: 2}}", "{}");
    run.finish().unwrap_err();
    let new = "
        - guard:
            try:
              - reserve: {call: act, with: {n: 1}}
              - charge: {call: act, with: {n: 2, fails: 2}}
            catch: {retry: {delay: {seconds: 1}, limit: {attempt: {count: 3}}}}";
    run.migrate(new, "").unwrap();
    run.reload();
    run.finish().unwrap();
    assert_eq!(run.numbers(), json("[1, 2, 2, 2]"));
}

#[test]
fn a_retry_repeats_the_keys_of_the_passes_that_ended_before_their_task_was_renamed() {
    let old = "
        - guard:
            try:
              - rows: {for: {in: '[1, 2]'}, do: [post: {call: act, with: {n: '${ $item }'}}]}
              - close: {call: act, with: {n: 3, takes: 100, fails: 1}}
            catch: {retry: {delay: {seconds: 1}, limit: {attempt: {count: 2}}}}";
    let wrapped = old.replace("[post: {call: act, with: {n: '${ $item }'}}]", "[all: {do: [post: {call: act}]}]");
    for (new, map) in [(old.replace("post", "send"), "post=send"), (wrapped, "")] {
        for millis in [50, 500] {
            let mut run = at_millis(old, millis);
            run.migrate(&new, map).unwrap();
            run.reload();
            run.finish().unwrap();
            assert_eq!(run.keys()[..3], run.keys()[3..], "at {millis}: {new}");
        }
    }
}

#[test]
fn a_loop_goes_on_at_its_item_with_the_new_body() {
    for metadata in ["{}", "{penstock: {concurrency: 2}}"] {
        let old = "
            - rows:
                for: {in: '[1, 2, 3, 4]'}
                metadata: METADATA
                do:
                  - pause: {wait: {seconds: '${ $item }'}}
                  - post: {call: act, with: {n: '${ $item }'}}"
            .replace("METADATA", metadata)
            .replace("{seconds: '${ $item }'}", "'${ \"PT\\($item)S\" }'");
        let mut run = at_millis(&old, 1500);
        run.migrate(&old.replace("n: '${ $item }'", "n: '${ $item * 10 }'").replace("3, 4", "5"), "").unwrap();
        run.reload();
        run.finish().unwrap();
        assert_eq!(run.numbers(), json("[1, 20, 30, 40]"));
    }
}

#[test]
fn a_fork_keeps_its_ended_branches_and_begins_a_new_one() {
    let old = "
        - both:
            fork:
              branches:
                - quick: {call: act, with: {n: 1}}
                - slow: {wait: {seconds: 1}}";
    let mut run = at_millis(old, 500);
    assert_conflict(&mut run, &old.replace("quick", "fast"), "", &["`both/quick` has ended", "--map quick=fast"]);
    let added = format!("{}\n                - extra: {{call: act, with: {{n: 2}}}}", old.replace("quick", "fast"));
    run.migrate(&added, "quick=fast").unwrap();
    assert_eq!(run.finish(), Ok(json(r#"[{"n": 1}, {}, {"n": 2}]"#)));
    assert_eq!(run.call_times(), [0, 500]);
}

#[test]
fn it_moves_inside_a_function_an_extension_and_a_handler() {
    let tasks = "[pause: {wait: {seconds: 1}}, post: {call: act, with: {n: 1}}]";
    let bodies = [
        format!("use: {{functions: {{helper: {{do: {tasks}}}}}}}\ndo: [go: {{call: helper}}]"),
        format!("use: {{extensions: [audit: {{extend: set, before: {tasks}}}]}}\ndo: [go: {{set: done}}]"),
        format!("- go: {{try: [jam: {{raise: {{error: {{type: 'urn:jam', status: 409}}}}}}], catch: {{do: {tasks}}}}}"),
    ];
    for old in bodies {
        let mut run = at_millis(&old, 500);
        assert_conflict(&mut run, &old.replace("pause", "rest"), "", &["is not in 0.2.0", "--map pause=rest"]);
        run.migrate(&old.replace("pause", "rest").replace("n: 1", "n: 2"), "pause=rest").unwrap();
        run.reload();
        run.finish().unwrap();
        assert_eq!((run.numbers(), run.call_times()), (json("[2]"), vec![1000]), "{old}");
    }
}

#[test]
fn a_pause_before_a_retry_follows_the_new_policy() {
    let old = "
        - guard:
            try: [charge: {call: act, with: {fails: 1}}]
            catch: {retry: {delay: {hours: 1}, limit: {attempt: {count: 2}}}}";
    let mut run = at_millis(old, 500);
    run.migrate(&old.replace("hours", "seconds"), "").unwrap();
    run.finish().unwrap();
    assert_eq!((run.call_times(), &run.keys()[0]), (vec![0, 1000], &run.keys()[1]));
}

#[test]
fn a_listen_wants_what_the_new_version_wants_and_keeps_what_it_has() {
    let old = "- hear: {listen: {to: {all: [with: {type: paid}, with: {type: packd}]}}}";
    let event = |kind: &str| format!(r#"{{"type": "{kind}", "source": "/shop", "id": "{kind}", "data": "{kind}"}}"#);
    let mut run = at_millis(old, 0);
    run.post(&event("paid"), false);
    run.run_until(10);
    run.migrate(&old.replace("packd", "packed"), "").unwrap();
    run.reload();
    run.run_until(20);
    run.post(&event("packed"), false);
    assert_eq!(run.finish(), Ok(json(r#"["paid", "packed"]"#)));
}

#[test]
fn a_child_is_still_awaited_after_its_task_is_renamed() {
    let old = "- ship: {run: {workflow: {namespace: test, name: child, input: {takes: 1000}}}}";
    let mut run = at_millis(old, 500);
    run.migrate(&old.replace("ship", "send"), "ship=send").unwrap();
    run.reload();
    assert_eq!((run.finish(), run.seen.children.len()), (Ok(json(r#"{"takes": 1000}"#)), 1));
}

#[test]
fn a_conflict_names_its_task_and_its_remedy_and_changes_nothing() {
    let mut run = at_millis(PAY, 1050);
    let action = "{call: act, with: {n: 2, takes: 100}}";
    let looped =
        PAY.replace(&format!("charge: {action}"), &format!("rows: {{for: {{in: '[1]'}}, do: [charge: {action}]}}"));
    assert_conflict(&mut run, &PAY.replace("charge", "pay"), "", &["`charge` is not in 0.2.0", "--map charge=pay"]);
    assert_conflict(&mut run, &looped, "", &["`charge` is in another loop"]);
    assert_conflict(&mut run, &PAY.replace(action, "{set: free}"), "", &["of type `function`", "has the type `set`"]);
    assert_conflict(&mut run, PAY, "charge=reserve", &["is another task of 0.1.0 too"]);
    assert_conflict(&mut run, PAY, "charge=goto:reserve", &["cannot be left for `reserve`"]);
    assert_eq!((run.finish(), run.numbers()), (Ok("old".into()), json("[1, 2]")));
}

#[test]
fn a_wait_is_given_up_only_if_the_map_says_goto() {
    let mut run = at_millis(PAY, 500);
    let new = PAY.replace("    - pause: {wait: {seconds: 1}}\n", "");
    assert_conflict(&mut run, &new, "pause=charge", &["--map pause=goto:charge"]);
    run.migrate(&new, "pause=goto:charge").unwrap();
    run.finish().unwrap();
    assert_eq!(run.call_times(), [0, 500]);
}

#[test]
fn two_versions_alone_tell_where_an_instance_could_not_move() {
    let (old, new) = (flow(PAY), flow(&PAY.replace("pause", "rest")));
    let blocked = |map: &[(String, String)]| {
        let standings = Versions { old: &old, new: &new, map }.standings();
        Vec::from_iter(standings.into_iter().map(|it| format!("{} {}", it.task, it.conflict.is_some())))
    };
    let map = |from: &str, to: &str| [(from.to_owned(), to.to_owned())];
    assert_eq!(blocked(&[]), ["reserve false", "pause true", "charge false"]);
    assert_eq!(blocked(&map("pause", "rest")), ["reserve false", "pause false", "charge false"]);
    assert!(check_map(&map("pase", "rest"), &[&old], &new).unwrap_err().contains("`pause`"));
    assert!(check_map(&map("pause", "pause"), &[&old], &new).unwrap_err().contains("no task of version"));
}

#[test]
fn an_instance_that_has_done_nothing_leaves_nothing_out() {
    let mut run = Run::new(PAY, "{}");
    run.advance(None, 0);
    run.migrate("- audit: {call: act, with: {n: 7}}\n- hold: {call: act, with: {n: 8}}", "").unwrap();
    run.finish().unwrap();
    assert_eq!(run.numbers(), json("[7, 8]"));
}

#[test]
fn a_wrapper_that_has_not_begun_stands_for_its_first_task() {
    let mut run = Run::new("- mark: {set: 1}\n- steps: {do: [first: {call: act, with: {n: 1}}]}", "{}");
    run.advance(None, 1);
    run.migrate(
        "- first: {call: act, with: {n: 1}}\n- later: {do: [steps: {do: [last: {call: act, with: {n: 2}}]}]}",
        "",
    )
    .unwrap();
    run.finish().unwrap();
    assert_eq!(run.numbers(), json("[1, 2]"));
}

#[test]
fn among_namesakes_the_one_that_was_not_edited_is_taken() {
    let [first, second] = [1, 2].map(|n| format!("post: {{call: act, with: {{n: {n}, takes: 100}}}}"));
    let mut run = at_millis(&format!("- guard: {{do: [{first}]}}\n- other: {{do: [{second}]}}"), 50);
    run.migrate(&format!("- {first}\n- other: {{do: [guard: {{do: [{second}]}}]}}"), "").unwrap();
    run.finish().unwrap();
    assert_eq!(run.numbers(), json("[1, 2]"));
}

#[test]
fn a_first_task_that_acted_and_then_failed_has_done_something() {
    let old = "- charge: {call: act, output: {as: 'error(\"bug\")'}}";
    let mut run = Run::new(old, "{}");
    run.finish().unwrap_err();
    assert_conflict(&mut run, "- pay: {call: act}", "", &["--map charge=pay"]);
}

#[test]
fn a_mended_input_reaches_the_task_through_a_wrapper_or_a_call() {
    let charge = "{do: [charge: {call: act, with: '${ . }'}]}";
    let bodies = [
        "- steps: {input: {from: '{fails: 1}'}, do: [charge: {call: act, with: '${ . }'}]}".to_owned(),
        format!("use: {{functions: {{helper: {charge}}}}}\ndo: [go: {{call: helper, with: {{fails: 1}}}}]"),
    ];
    for old in bodies {
        let mut run = Run::new(&old, "{}");
        run.finish().unwrap_err();
        run.migrate(&old.replace("fails: 1", "n: 5"), "").unwrap();
        assert_eq!(run.finish(), Ok(json(r#"{"n": 5}"#)));
    }
    let filter = "{with: {type: paid}, correlate: {id: {from: .data, expect: '${ .id }'}}}";
    let old = format!("- hear: {{input: {{from: '{{id: 1}}'}}, listen: {{to: {{one: {filter}}}}}}}");
    let mut run = at_millis(&old, 0);
    run.migrate(&old.replace("id: 1", "id: 5"), "").unwrap();
    run.post(r#"{"type": "paid", "source": "/shop", "id": "1", "data": 5}"#, false);
    assert_eq!(run.finish(), Ok(json("[5]")));
}

#[test]
fn an_action_that_has_been_passed_is_not_run_again_because_it_was_moved() {
    let (reserve, pause) = ("reserve: {call: act, with: {n: 1}}", "- pause: {wait: {seconds: 1}}");
    for later in [reserve.to_owned(), format!("both: {{fork: {{branches: [{reserve}]}}}}")] {
        let words = ["`reserve` has been passed", "would run again"];
        assert_conflict(&mut at_millis(PAY, 500), &format!("{pause}\n- {later}"), "", &words);
    }
}

#[test]
fn an_instance_that_lost_its_unsaved_work_repeats_its_keys_under_the_new_names() {
    let (lost, mut run) = (at_millis(PAY, 0), Run::new(PAY, "{}"));
    run.migrate(&PAY.replace("reserve", "hold"), "reserve=hold").unwrap();
    run.reload();
    run.run_until(0);
    assert_eq!(run.keys(), lost.keys());
}

/// Two stages, each of which waits in a task of the same name and then acts.
const STAGES: &str = "
    - guard:
        do:
          - first: {do: [pause: {wait: {seconds: 1}}, a: {call: act, with: {n: 1}}]}
          - second: {do: [pause: {wait: {seconds: 1}}, b: {call: act, with: {n: 2}}]}";

#[test]
fn a_wrapper_that_has_moved_inwards_does_not_send_an_instance_to_a_later_namesake() {
    let mut run = at_millis(&format!("- outer:\n    do:{STAGES}"), 500);
    let first = "[outer: {do: [pause: {wait: {seconds: 1}}]}, a:";
    let new = &STAGES.replace("[pause: {wait: {seconds: 1}}, a:", first).replace("pause", "rest");
    run.migrate(new, "pause=rest").unwrap();
    run.finish().unwrap();
    assert_eq!((run.numbers(), run.call_times()), (json("[1, 2]"), vec![1000, 2000]));
}

#[test]
fn a_map_that_renames_several_tasks_does_not_take_a_removed_one_for_another() {
    let new = STAGES.replace("[pause: {wait: {seconds: 1}}, a:", "[a:").replace("pause", "rest");
    let mut run = at_millis(STAGES, 500);
    assert_conflict(&mut run, &new, "pause=rest", &["is not in", "--map /do/0/guard/do/0/first/do/0/pause=NEW"]);
    run.migrate(&new, "pause=rest, /do/0/guard/do/0/first/do/0/pause=goto:a").unwrap();
    run.finish().unwrap();
    assert_eq!(run.numbers(), json("[1, 2]"));
}

#[test]
fn a_namesake_that_has_its_own_match_takes_no_other() {
    for (name, map) in [("pause", ""), ("rest", "pause=rest")] {
        let mut run = at_millis(&STAGES.replacen("seconds: 1", "seconds: 5", 1), 500);
        let wrapped =
            STAGES.replace("[pause: {wait: {seconds: 1}}, a:", "[new: {do: [pause: {wait: {seconds: 1}}]}, a:");
        run.migrate(&wrapped.replace("pause", name), map).unwrap();
        run.finish().unwrap();
        assert_eq!((run.numbers(), run.call_times()), (json("[1, 2]"), vec![1000, 2000]));
    }
}

#[test]
fn a_try_keeps_its_attempts_however_the_wrappers_in_and_around_it_move() {
    let nested = |names: &str| {
        let action = "post: {call: act, with: {n: 1, takes: 100, fails: 9}}".to_owned();
        let retry = "retry: {delay: {seconds: 1}, limit: {attempt: {count: 2}}}";
        let wrap = |inner, name| match name {
            "guard" => format!("guard: {{try: [{inner}], catch: {{{retry}}}}}"),
            _ => format!("{name}: {{do: [{inner}]}}"),
        };
        format!("- {}", names.rsplit('/').fold(action, wrap))
    };
    let shapes = ["guard/a/b", "a/guard/b", "a/b/guard", "b/guard/a/b"];
    for (old, new) in shapes.iter().flat_map(|old| shapes.map(|new| (old, new))) {
        let mut run = at_millis(&nested(old), 1150);
        run.migrate(&nested(new), "").unwrap();
        run.finish().unwrap_err();
        assert_eq!(run.call_times(), [0, 1100, 2200], "{old} to {new}");
    }
}

#[test]
fn a_task_that_is_about_to_begin_neither_repeats_what_it_takes_in_nor_leaves_out_what_it_loses() {
    let [a, b, c] = [("a", 1), ("b", 2), ("c", 3)].map(|(name, n)| format!("{name}: {{call: act, with: {{n: {n}}}}}"));
    let before_guard = |old: &str| {
        let mut run = Run::new(old, "{}");
        run.turn();
        // With no budget, the turn takes the action's result and begins nothing.
        run.budget = 0;
        run.turn();
        run.budget = 100;
        run
    };
    let old = format!("- {a}\n- guard: {{try: [{b}, {c}], catch: {{}}}}");
    for new in [
        format!("- guard: {{try: [{a}, {b}, {c}], catch: {{}}}}"),
        format!("- {a}\n- {b}\n- guard: {{try: [{c}], catch: {{}}}}"),
    ] {
        let mut run = before_guard(&old);
        run.migrate(&new, "").unwrap();
        run.finish().unwrap();
        assert_eq!(run.numbers(), json("[1, 2, 3]"), "{new}");
    }
    for task in ["{if: 'true', do: [TASKS]}", "{fork: {branches: [TASKS]}}"] {
        let mut run = before_guard(&format!("- {a}\n- guard: {}", task.replace("TASKS", &b)));
        let new = format!("- guard: {}", task.replace("TASKS", &format!("{a}, {b}")));
        assert_conflict(&mut run, &new, "", &["`a` has been passed", "would run again"]);
    }
}

#[test]
fn a_wrapper_that_is_about_to_begin_does_not_work_out_again_what_it_takes_in() {
    let (add, post) = ("add: {set: {n: '${ .n + 1 }'}}", "post: {call: act, with: {n: '${ .n }'}}");
    let mut run = Run::new(&format!("- {add}\n- steps: {{do: [{post}]}}"), "{}");
    run.advance(None, 1);
    run.migrate(&format!("- steps: {{do: [{add}, {post}]}}"), "").unwrap();
    run.finish().unwrap();
    assert_eq!(run.numbers(), json("[1]"));
}
