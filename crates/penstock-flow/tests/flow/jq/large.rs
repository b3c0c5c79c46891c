//! Large values share their parts with their earlier versions, and must be like any others all the same.

use penstock_flow::expr::jq::Program;
use penstock_flow::{Timestamp, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn evaluate(code: &str, input: &Value) -> Value {
    Program::compile(code, None).unwrap().evaluate(input, &[], Timestamp::MIN).unwrap()
}

/// `N` stands for a number.
const CHANGES: &[&str] = &[
    ".rows += [N]",
    ".rows += [range(N % 70) | {n: .}]",
    ".rows[N] = {deep: [[N]]}",
    ".rows[N] = N",
    "del(.rows[N])",
    "del(.rows[N:N + 40])",
    ".rows |= .[N % 7:]",
    ".rows |= .[:-1 - N % 7]",
    ".keys.kN = N",
    ".keys.kN = [[N]]",
    ".keys.kN |= tojson[:20]",
    ".keys += {kN: 0, newN: 1}",
    "del(.keys.kN)",
    "del(.keys.kN, .keys.newN, .keys.k7)",
    "del(.keys.kN) | .keys.kN = 1",
    ".text += \"N\"",
    ".text += \"é\" * N",
];

const READS: &str =
    "[.rows[N], .rows[-1], .rows[N:N + 3], .keys.kN, (.keys | has(\"newN\")), (.rows, .keys, .text | length)]";

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_shared_value_changes_as_a_fresh_copy_does_and_its_earlier_versions_stay_as_they_were(
        changes in prop::collection::vec((prop::sample::select(CHANGES), 0..300usize), 400),
    ) {
        let first = r#"{rows: [range(1100)], keys: ([range(250) | {key: "k\(.)", value: .}] | from_entries), text: ("x" * 4000)}"#;
        let (mut value, mut earlier) = (evaluate(first, &Value::Null), Vec::new());
        for (change, number) in changes {
            let (change, reads) = (change.replace('N', &number.to_string()), READS.replace('N', &number.to_string()));
            let before = value.to_json();
            let expected = evaluate(&format!("fromjson | {change}"), &before.as_str().into()).to_json();
            let (changed, fresh) = (evaluate(&change, &value), Value::from_stored(&expected).unwrap());

            prop_assert_eq!(evaluate(&reads, &changed), evaluate(&reads, &fresh), "{}", change);
            prop_assert_eq!((changed.size(), changed.depth()), (fresh.size(), fresh.depth()), "{}", change);
            prop_assert_eq!(changed.to_json(), expected, "{}", change);
            earlier.push((std::mem::replace(&mut value, changed), before));
        }
        prop_assert!(earlier.iter().all(|(value, json)| value.to_json() == *json));
    }
}

#[test]
fn a_change_to_a_shared_value_takes_about_as_many_steps_in_one_ten_times_as_large() {
    for change in [".rows[$at].ok = true", ".keys[\"k\\($at)\"] = 1", "del(.keys[\"k\\($at)\"])", ".text += \"more\""] {
        let work = |size: usize| {
            let first = format!(
                r#"{{rows: [range({size}) | {{id: .}}], keys: ([range({size}) | {{key: "k\(.)", value: .}}] | from_entries), text: ("0123456789" * {size})}}"#
            );
            let program = Program::compile(change, None).unwrap();
            let apply = |value: Value, at: usize| program.evaluate(&value, &[at.into()], Timestamp::MIN).unwrap();
            let value = (0..1).fold(evaluate(&first, &Value::Null), apply);
            penstock_flow::expr::pace::counting(|| (1..500).fold(value, apply)).1
        };
        let (few, many) = (work(4000), work(40_000));
        assert!(many < few * 3 / 2, "{change}: {few}, then {many}");
    }
}

const WIDE: &str = r#"([range(33) | {key: "k\(.)", value: ("x" * 100)}] | from_entries)"#;

#[test]
fn what_is_deleted_from_a_shared_object_does_not_stay_in_it() {
    for (change, is_kept) in [(".k0 = 1", true), ("del(.big)", false), ("del(.deep)", false), (".deep = 1", false)] {
        let first = evaluate(&format!(r#"{WIDE} + {{big: ("y" * 2000), deep: [[1]]}}"#), &Value::Null);
        let Value::Object(object) = &first else { panic!() };
        let (earlier, changed) = (std::sync::Arc::downgrade(object), evaluate(change, &first));
        drop(first);
        assert_eq!(earlier.upgrade().is_some(), is_kept, "{change}: {changed}");
    }
    let chain =
        format!("{WIDE} as $wide | reduce range(10000) as $_ (null; ({{last: .}} + $wide) as $it | $it | del(.last))");
    assert_eq!(evaluate(&chain, &Value::Null), evaluate(WIDE, &Value::Null));
}

#[test]
fn the_steps_of_slices_and_deletions_follow_their_work() {
    let steps = |code: &str| penstock_flow::expr::pace::counting(|| evaluate(code, &Value::Null)).1 / 256;
    let slices = "[range(20000)] as $a | ($a + [0]) as $b | [range(0; 20000; 10) as $i | $b[$i:$i + 10]]";
    assert!(steps(slices) < 200_000);
    let deletion = r#"[range(4000) | {key: "k\(.)", value: {id: .}}] | from_entries | del(.[] | select(.id >= 2000))"#;
    assert!(steps(deletion) < 200_000);
    let long_keys = r#"([range(10) | {key: ("\(.)" * 256000), value: 1}] | from_entries | .a = 1) as $it"#;
    assert!(steps(&format!("{long_keys} | [range(20) | $it | del(.a) | 0]")) > 20 * 10 * 1000);
}
