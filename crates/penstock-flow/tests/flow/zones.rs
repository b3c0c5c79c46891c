//! What zones and transactions may hold, and what a snapshot has of them.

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
