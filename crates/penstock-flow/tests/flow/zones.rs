//! What zones and transactions may hold, and what a snapshot has of them.

use penstock_flow::machine::{Effects, Progress};

use crate::runner::*;

const ZONE: &str = "metadata: {penstock: {persist: false}}";
const TRANSACTION: &str = "metadata: {penstock: {transaction: true}}";
const SQL: &str = "{call: sql, with: {query: select 1}}";

#[test]
fn a_snapshot_shows_a_zone_at_its_beginning_with_the_context_from_before() {
    let step = "{call: act, with: {takes: 10}, export: {as: '{n: ($context.n + 1)}'}}";
    let mut run = Run::new(
        &format!("- a: {step}\n- z: {{{ZONE}, do: [b: {step}, c: {step}]}}\n- d: {{set: '${{ $context.n }}'}}"),
        "{}",
    );
    while run.seen.calls.len() < 3 {
        let progress = run.turn();
        run.follow(progress);
    }
    run.crash();
    assert_eq!(run.finish(), Ok(json("3")));
    assert_eq!((run.keys().len(), &run.keys()[1..3]), (5, &run.keys()[3..]));
}

#[test]
fn what_needs_a_checkpoint_cannot_stand_in_a_zone() {
    for task in ["{call: persist}", "{listen: {to: {any: []}}}", "{emit: {event: {with: {type: t}}}}", SQL] {
        refused(
            &format!("- z: {{{ZONE}, do: [t: {{try: [a: {task}], catch: {{}}}}]}}"),
            "cannot stand in a no-persist zone",
        );
        refused(
            &format!("use: {{functions: {{f: {task}}}}}\ndo: [a: {{call: f}}, z: {{{ZONE}, do: [b: {{call: f}}]}}]"),
            "no-persist zone",
        );
    }
    refused(&format!("- z: {{{ZONE}, do: [t: {{{TRANSACTION}, do: []}}]}}"), "a zone cannot hold one");
    assert!(flow(&format!("- z: {{{ZONE}, do: [w: {{wait: PT1S}}]}}")).advice[0].message.contains("in memory"));
}

#[test]
fn only_sql_acts_in_a_transaction() {
    for task in [
        "{call: act}",
        "{wait: PT1S}",
        "{run: {shell: {command: a}}}",
        "{call: persist}",
        "{try: [], catch: {retry: {}}}",
    ] {
        refused(&format!("- t: {{{TRANSACTION}, do: [a: {task}]}}"), "cannot stand in a transaction");
    }
    refused(&format!("- t: {{{TRANSACTION}, do: [z: {{{ZONE}, do: []}}]}}"), "cannot hold another");
    let whole = flow(&format!("- t: {{{TRANSACTION}, do: [f: {{for: {{in: [1]}}, do: [a: {SQL}]}}]}}"));
    assert_eq!(whole.needs_store_at(), Some("t"));
}

#[test]
fn a_transaction_may_stand_under_a_fork_and_a_zone_may_not() {
    flow(&format!("- f: {{fork: {{branches: [t: {{{TRANSACTION}, do: [a: {SQL}]}}]}}}}"));
    flow(&format!("- z: {{{ZONE}, do: [f: {{fork: {{branches: [a: {{call: act}}]}}}}]}}"));
    refused(&format!("- f: {{fork: {{branches: [z: {{{ZONE}, do: []}}]}}}}"), "under a fork");
    refused(
        &format!("use: {{functions: {{z: {{{ZONE}, do: []}}}}}}\ndo: [f: {{fork: {{branches: [a: {{call: z}}]}}}}]"),
        "under a fork",
    );
}

/// Answers requests as a host does, one at a time, and gives how many statements each commit had.
fn commits(body: &str) -> Vec<usize> {
    let (mut machine, mut effects) = (Run::new(body, "{}").machine, Effects::default());
    let (mut commits, mut statements, mut waiting) = (Vec::new(), 0, Vec::new());
    for _ in 0..100 {
        if machine.zone().is_none() {
            waiting.append(&mut effects.starts);
        }
        let request = if machine.zone().is_none() { waiting.pop() } else { effects.starts.pop() };
        statements += usize::from(machine.zone().is_some() && request.is_some());
        let budget = if machine.zone().is_none() && request.is_some() { 0 } else { 100 };
        let progress = machine.advance(at(0), request.map(|it| (it.ticket, Ok(json("1")))), budget, &mut effects);
        commits.extend(std::mem::take(&mut effects.commits).then(|| std::mem::take(&mut statements)));
        if let Progress::Completed(_) = progress {
            return commits;
        }
    }
    panic!("it does not end");
}

#[test]
fn transactions_under_a_parallel_loop_take_turns_and_one_may_hold_branches() {
    let each = "metadata: {penstock: {concurrency: 2}}, for: {in: [1, 2, 3]}";
    assert_eq!(commits(&format!("- l: {{{each}, do: [t: {{{TRANSACTION}, do: [a: {SQL}, b: {SQL}]}}]}}")), [2, 2, 2]);
    let fork = format!("fork: {{branches: [a: {SQL}, b: {SQL}]}}");
    assert_eq!(commits(&format!("- t: {{{TRANSACTION}, do: [l: {{{each}, do: [a: {SQL}]}}, f: {{{fork}}}]}}")), [5]);
}

#[test]
fn an_extended_transaction_commits_before_its_after_list() {
    let extension = format!("e: {{extend: composite, after: [t: {{{TRANSACTION}, do: [a: {SQL}]}}]}}");
    let body = format!("use: {{extensions: [{extension}]}}\ndo: [t: {{{TRANSACTION}, do: [a: {SQL}, b: {SQL}]}}]");
    assert_eq!(commits(&body), [2, 1]);
}
