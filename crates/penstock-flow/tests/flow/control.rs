//! Where a flow goes next: switches, jumps, loops, forks and functions.

use penstock_flow::machine::{Outcome, Progress};

use crate::runner::{Run, assert_fault, assert_output, refused};

#[test]
fn the_first_true_case_wins_and_the_default_comes_last_wherever_it_stands() {
    let body = "
        - pick:
            switch: [other: {then: c}, small: {when: . < 5, then: a}, medium: {when: . < 9, then: b}]
        - a: {set: '${ [., 1] }', then: end}
        - b: {set: '${ [., 2] }'}
        - c: {set: '${ [., 3] }'}";
    assert_output(body, "1", "[1, 1]");
    assert_output(body, "7", "[[7, 2], 3]");
    assert_output(body, "9", "[9, 3]");
}

#[test]
fn a_switch_follows_its_own_then_only_when_no_case_applies() {
    let body = "- s: {switch: [yes: {when: ., then: continue}], then: end}\n- a: {set: [ran]}";
    assert_output(body, "false", "false");
    assert_output(body, "true", r#"["ran"]"#);
}

#[test]
fn ambiguous_names_and_impossible_jumps_are_refused() {
    refused("- s: {switch: [a: {then: end}, b: {then: exit}]}", "second default");
    refused("- a: {set: {}}\n- a: {set: {}}", "already a task named `a`");
    refused("- a: {do: [b: {set: {}, then: c}]}\n- c: {set: {}}", "no task `c`");
    refused("- f: {fork: {branches: [a: {set: {}, then: b}, b: {set: {}}]}}", "cannot jump");
}

#[test]
fn a_directive_is_never_a_tasks_name() {
    assert_output("- a: {set: [1], then: end}\n- end: {set: [2]}", "{}", "[1]");
}

#[test]
fn jumping_back_does_not_grow_the_state() {
    let mut run = Run::new("- a: {set: '${ . }', then: a}", "{}");
    run.turn();
    let early = run.machine.snapshot(&mut Default::default()).bytes.len();
    (0..20).for_each(|_| _ = run.turn());
    assert_eq!(run.machine.snapshot(&mut Default::default()).bytes.len(), early);
}

#[test]
fn exit_ends_the_innermost_list_and_its_owner_carries_on() {
    let list = "[a: {set: '${ . + 1 }', then: exit}, b: {set: [wrong]}]";
    let owners = [
        (format!("do: {list}"), "[1]"),
        (format!("for: {{in: [a, b, c]}}, do: {list}"), "[3]"),
        (format!("try: {list}, catch: {{}}"), "[1]"),
        (format!("try: [x: {{set: '${{ error }}'}}], catch: {{do: {list}}}"), "[1]"),
        (format!("fork: {{branches: {list}}}"), r#"[[1, ["wrong"]]]"#),
    ];
    for (owner, expected) in owners {
        let body = format!("- o: {{{owner}, then: last}}\n- not: {{set: [wrong]}}\n- last: {{set: '${{ [.] }}'}}");
        assert_output(&body, "0", expected);
    }
    assert_output(&format!("do: {list}"), "0", "1");
}

#[test]
fn end_unwinds_through_outputs_and_exports_but_starts_nothing() {
    let body = r#"
        output: {as: '[., $context]'}
        do:
          - loop:
              for: {in: [1, 2]}
              output: {as: '. + ["loop"]'}
              export: {as: length}
              then: after
              do:
                - t:
                    try: [stop: {set: '${ . + [$item] }', then: end}, not: {call: act}]
                    catch: {}
                    output: {as: '. + ["try"]'}
          - after: {call: act}"#;
    assert_eq!(assert_output(body, "[]", r#"[[1, "try", "loop"], 3]"#).seen.calls, []);
}

#[test]
fn end_in_a_branch_cancels_the_others_and_gives_the_fork_its_output() {
    let body = "
        - f:
            fork:
              branches:
                - slow: {call: act, with: {takes: 50}}
                - stop: {wait: {milliseconds: 5}, output: {as: '1'}, then: end}
        - after: {set: [wrong]}";
    let run = assert_output(body, "{}", "1");
    assert_eq!((run.millis, &run.seen.cancelled), (5, &run.keys()));
}

#[test]
fn a_loop_reads_its_items_once_and_chains_its_passes() {
    let body = "- l: {for: {in: ., each: n, at: i}, do: [a: {set: '${ . + [$n * 10 + $i] }'}]}";
    assert_output(body, "[1, 2]", "[1, 2, 10, 21]");
    assert_output(body, "[]", "[]");
    for input in ["null", "{}", r#""ab""#] {
        assert_fault(body, input, "expression", "/do/0/l");
    }
}

#[test]
fn loop_variables_are_lexical() {
    let body = "
        - outer:
            for: {in: [[1, 2], [3]]}
            do:
              - inner: {for: {in: $item}, do: [a: {set: '${ . + [$item] }'}]}
              - b: {set: '${ . + [$item] }'}";
    assert_output(body, "[]", "[1, 2, [1, 2], 3, [3]]");
    refused("- l: {for: {in: [1]}, do: [], output: {as: $item}}", "`$item`");
}

#[test]
fn while_is_tested_before_each_pass_with_the_next_item_and_the_latest_context() {
    let body = "
        - l:
            for: {in: [4, 5, 6, 1]}
            while: . + $item <= 10 and ($context.last // 0) < $item
            do: [a: {set: '${ . + $item }', export: {as: '{last: $item}'}}]";
    assert_output(body, "0", "9");
    assert_output(body, "7", "7");
    assert_output(body, "-100", "-85");
}

#[test]
fn a_fork_runs_its_branches_together_and_outputs_them_in_declared_order() {
    let body = "
        - f:
            fork:
              branches:
                - slow: {call: act, with: {takes: 30, n: '${ . }'}, output: {as: .n + 1}}
                - skipped: {if: 'false', set: [wrong]}
                - quick: {call: act, with: {takes: 10, n: '${ . }'}, output: {as: .n + 2}}";
    assert_eq!(assert_output(body, "10", "[11, 10, 12]").millis, 30);
    assert_output("- f: {fork: {branches: []}}", "1", "[]");
}

#[test]
fn the_first_branch_to_complete_wins_and_the_rest_leave_no_trace() {
    let body = "
        - race:
            fork:
              compete: true
              branches:
                - skipped: {if: 'false', set: [wrong]}
                - timer: {wait: {milliseconds: 20}, export: {as: '[1]'}}
                - slow: {call: act, with: {takes: 30}, export: {as: '[2]'}}
                - quick: {call: act, with: {takes: 10}}
        - linger: {wait: PT1S, output: {as: '[., $context]'}}";
    let run = assert_output(body, "{}", r#"[{"takes": 10}, {}]"#);
    assert_eq!(run.seen.cancelled, run.keys()[..1]);
    let cancelled = run.seen.history.iter().filter(|entry| entry.outcome == Outcome::Cancelled);
    assert!(cancelled.map(|it| &*it.task).eq(["/do/0/race/fork/branches/1/timer", "/do/0/race/fork/branches/2/slow"]));
}

#[test]
fn a_race_that_nobody_runs_outputs_its_input() {
    assert_output("- f: {fork: {compete: true, branches: [a: {if: 'false', set: {}}]}}", "1", "1");
}

#[test]
fn a_loser_whose_action_has_not_started_never_starts_it() {
    let body = "- f: {fork: {compete: true, branches: [a: {call: act}, b: {set: [1]}]}}";
    assert_eq!(assert_output(body, "{}", "[1]").seen.calls, []);
}

#[test]
fn a_branchs_error_cancels_the_others_and_faults_the_fork() {
    for compete in [false, true] {
        let body = format!(
            "- f:
                fork:
                  compete: {compete}
                  branches:
                    - work: {{call: act, with: {{takes: 50}}}}
                    - limit: {{do: [w: {{wait: PT0.01S}}, r: {{raise: {{error: {{type: 'urn:late', status: 408}}}}}}]}}"
        );
        let mut run = Run::new(&body, "{}");
        let fault = run.finish().unwrap_err();
        assert_eq!((&*fault.kind, &*fault.instance.unwrap()), ("urn:late", "/do/0/f/fork/branches/1/limit/do/1/r"));
        assert_eq!((run.millis, &run.seen.cancelled), (10, &run.keys()));
    }
}

#[test]
fn a_faulted_instance_asks_for_no_action() {
    let mut run = Run::new("- f: {fork: {branches: [a: {call: act}, b: {set: '${ error }'}]}}", "{}");
    assert!(matches!(run.turn(), Progress::Faulted(_)));
    assert_eq!(run.seen.calls, []);
}

#[test]
fn branches_share_one_context_and_a_losers_exports_stay() {
    let body = r#"
        - f:
            fork:
              compete: true
              branches:
                - a: {call: act, with: {takes: 20}, export: {as: '$context | .log += ["a"]'}}
                - b: {do: [x: {call: act, with: {takes: 10}, export: {as: '$context | .log += ["b"]'}}, y: {wait: P1D}]}
            output: {as: $context.log}"#;
    assert_output(body, "{}", r#"["b", "a"]"#);
}

#[test]
fn a_function_gets_its_arguments_and_runs_its_stages_before_the_callers() {
    let body = "
        use:
          functions:
            twice: {input: {from: .n // 0}, set: '${ . * 2 }', output: {as: '[.]'}, export: {as: '$context | .sum += 1'}}
        do:
          - a: {call: twice, with: {n: '${ .n }'}, output: {as: '. + [$context.sum]'}, export: {as: '$context + {a: .}'}}
          - b: {call: twice, output: {as: '[., $context]'}}";
    assert_output(body, r#"{"n": 4}"#, r#"[[0], {"sum": 2, "a": [8, 1]}]"#);
}

#[test]
fn end_inside_a_function_only_returns_from_it() {
    let body = "
        use: {functions: {f: {do: [a: {set: [1], then: end}, b: {set: [wrong]}]}}}
        do: [call: {call: f}, after: {set: '${ . + [2] }'}]";
    assert_output(body, "{}", "[1, 2]");
}

#[test]
fn a_function_does_not_see_its_callers_variables() {
    refused("use: {functions: {f: {set: '${ $item }'}}}\ndo: [l: {for: {in: [1]}, do: [c: {call: f}]}]", "`$item`");
    let shadowing =
        "use: {functions: {f: {set: '${ $input }'}}}\ndo: [l: {for: {in: [1], each: input}, do: [c: {call: f}]}]";
    assert_output(shadowing, "{}", "{}");
}

#[test]
fn a_functions_error_points_through_the_calling_task() {
    let body = "use: {functions: {f: {do: [in: {call: g}]}, g: {do: [bad: {set: '${ error }'}]}}}\ndo: [c: {call: f}]";
    assert_fault(body, "{}", "expression", "/do/0/c/do/0/in/do/0/bad");
}

#[test]
fn a_built_in_call_wins_over_a_function_of_its_name() {
    let body = "
        use: {functions: {http: {set: [wrong]}}}
        do: [c: {call: http, with: {method: get, endpoint: 'http://shop.test/'}}]";
    assert_eq!(assert_output(body, "{}", r#""reply""#).machine.flow().advice.len(), 1);
}

#[test]
fn a_function_that_calls_itself_without_end_faults() {
    let fault = |function| {
        let body = format!("use: {{functions: {{f: {function}}}}}\ndo: [c: {{call: f}}]");
        Run::new(&body, "{}").finish().unwrap_err().detail.unwrap()
    };
    assert!(fault("{call: f}").contains("nested deeper"));
    assert!(fault("{fork: {branches: [a: {call: f}, b: {call: f}]}}").contains("tasks are under way"));
}
