//! Checkpoints that cost what changed.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::runner::*;

/// Runs to the end with a checkpoint at every action, and a reload at every `period`th.
fn run(body: &str, input: &str, period: usize) -> (Run, String) {
    let mut run = Run::new(body, input);
    for turn in 1.. {
        let progress = run.turn();
        if let Some(result) = run.follow(progress) {
            return (run, result.unwrap().to_json());
        } else if turn % period == 0 {
            run.reload();
            run.advance(None, 0);
        } else {
            run.save();
        }
    }
    unreachable!()
}

fn looping(change: &str) -> String {
    format!(
        "- make: {{set: '${{ {{n: ., items: [range(.) | {{id: ., name: \"item \\(.)\"}}], done: [], seen: {{}}}} }}'}}
- each: {{for: {{in: .items}}, do: [step: {{call: act, output: {{as: '$input | {change}'}}}}]}}"
    )
}

#[test]
fn ten_times_the_items_write_about_ten_times_the_bytes() {
    for change in [
        ".done += [$item]",
        ".done = [$item] + .done",
        ".items |= .[1:]",
        ".items[$index].ok = true",
        ".seen[$item.name] = $index",
        ".seen[$item.name] = $index | del(.seen[\"item \\($index - 100)\"])",
        "del(.items[0])",
        ".log += $item.name * 8",
    ] {
        let written = |count: &str| run(&looping(change), count, 97).0.written;
        let (few, many) = (written("200"), written("2000"));
        assert!(many < few * 13, "{change}: {few} bytes, then {many}");
    }
}

#[test]
fn a_large_value_is_stored_once_and_goes_with_its_last_reference() {
    let body = "
        - make: {set: {big: '${ \"x\" * 100000 }'}, export: {as: '{copy: .big}'}}
        - each: {for: {in: '[range(20)]'}, do: [step: {call: act, output: {as: '$input + {n: $item}'}}]}
        - drop: {call: act, export: {as: '{}'}}
        - last: {call: act}";
    let (run, _) = run(body, "{}", 7);
    assert!((100_000..110_000).contains(&run.written), "{}", run.written);
    assert_eq!(run.parts.len(), 0);
}

#[test]
fn an_array_that_was_collected_bit_by_bit_is_like_any_other() {
    let uses = "[length, .[0], .[-1], .[250:253], . == [range(700)], . < [range(701)], add, (.[5] = 0 | add), (map(1) | add), (. + . | length), (del(.[0]) | length)]";
    let body = format!(
        "- make: {{set: {{all: []}}}}
- each: {{for: {{in: '[range(700)]'}}, do: [step: {{call: act, output: {{as: '$input | .all += [$item] | .last = .all[-1]'}}}}]}}
- use: {{set: '${{ .all | {uses} }}'}}"
    );
    assert_eq!(run(&body, "{}", 50).1, "[700,0,699,[250,251,252],true,true,244650,244645,700,1400,699]");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn large_data_that_changes_in_any_way_is_the_same_after_reloads(
        changes in prop::collection::vec(prop::sample::select(&[
            ".items += .items[:150]", ".items |= .[37:]", ".items += [1]", ".done += [.items]", ".items |= reverse", ".items[99] = .done", ".done = [range(400) | 0]",
            ".done += [null, false, 0.5]", ".seen += (.items[:200] | map({key: tojson, value: 1}) | from_entries)",
            ".seen |= (to_entries | reverse | from_entries)", ".items[5] = \"y\" * 5000", "del(.items[40:60])",
            ".text = \"t\" * 5000", ".text += (.items[:9] | tojson)", "del(.seen[.items[7] | tojson])", ".seen[.items[7] | tojson] = .text", ".n = $workflow.input",
        ][..]), 1..10),
        period in 1..4usize,
    ) {
        let steps = changes.iter().enumerate().map(|(at, change)| format!("\n- s{at}: {{call: act, output: {{as: '$input | {change}'}}}}"));
        let body = format!("- make: {{set: '${{ {{items: [range(600) | {{id: .}}], done: [], seen: {{}}}} }}'}}{}", steps.collect::<String>());
        let (reloaded, output) = run(&body, r#"{"in": "put"}"#, period);
        prop_assert!(reloaded.parts.len() > 1);
        prop_assert_eq!(output, Run::new(&body, r#"{"in": "put"}"#).finish().unwrap().to_json());
    }
}
