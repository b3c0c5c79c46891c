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
