//! `for` with `concurrency`.

use std::collections::BTreeSet;

use penstock_flow::Value;

use crate::runner::*;

fn looping(concurrency: usize, items: &str, rest: &str) -> String {
    format!("- each: {{metadata: {{penstock: {{concurrency: {concurrency}}}}}, for: {{in: '{items}'}}, {rest}}}")
}

#[test]
fn passes_get_the_task_s_input_and_their_outputs_keep_the_order_of_the_items() {
    let pass = "do: [a: {call: act, with: {takes: '${ $item }', n: '${ . + $index }'}, output: {as: .n}}]";
    let run = assert_output(&looping(2, "[50, 10, 10, 40]", pass), "100", "[100, 101, 102, 103]");
    assert_eq!((run.call_times(), BTreeSet::from_iter(run.keys()).len()), (vec![0, 0, 10, 20], 4));
    assert_output(&looping(1, "[0, 0]", pass), "5", "[5, 6]");
    assert_output(&looping(3, "[]", pass), "5", "[]");
    assert_output(&looping(3, "[1, 2]", "do: []"), "5", "[5, 5]");
}

#[test]
fn the_order_holds_for_any_number_of_items() {
    for count in [15, 16, 17, 511, 512, 513, 1100] {
        let pass = "do: [a: {call: act, with: {takes: '${ $item * 7 % 13 }'}, output: {as: '[$item]'}}]";
        let expected = Value::array((0..count).map(|n: usize| Value::array([n.into()])));
        assert_eq!(Run::new(&looping(5, &format!("[range({count})]"), pass), "{}").finish(), Ok(expected));
    }
}

#[test]
fn while_stops_further_passes_and_exit_ends_one() {
    let pass = "do: [a: {if: $item == 2, set: two, then: exit}, b: {call: act, with: {takes: 9}, output: {as: $item}}]";
    assert_output(&looping(2, "[1, 2, 3, 4, 1]", &format!("while: $item < 4, {pass}")), "{}", r#"[1, "two", 3]"#);
}

#[test]
fn an_error_or_an_end_cancels_the_other_passes() {
    let act = "a: {call: act, with: {takes: '${ $item }', fails: '${ if $item == 5 then 1 else 0 end }'}}";
    let mut run = Run::new(&looping(3, "[1, 50, 5, 60, 70]", &format!("do: [{act}]")), "{}");
    assert_eq!(run.finish().unwrap_err().instance.as_deref(), Some("/do/0/each/do/0/a"));
    assert_eq!((run.seen.calls.len(), run.seen.cancelled.len()), (4, 2));
    run.reload();
    assert_eq!(run.finish().unwrap().as_array().unwrap().len(), 5);
    assert_eq!(run.keys().iter().filter(|key| **key == run.keys()[0]).count(), 1, "a pass that had ended ran again");
    let ending = looping(2, "[50, 1, 2]", &format!("do: [{act}, stop: {{set: '${{ $item }}', then: end}}]"));
    let run = assert_output(&format!("{ending}\n- never: {{set: 0}}"), "{}", "1");
    assert_eq!((run.seen.calls.len(), run.seen.cancelled.len()), (2, 1));
}

#[test]
fn a_checkpoint_does_not_grow_with_the_items_even_behind_one_slow_pass() {
    let takes = "'${ if $item == 0 then 1e9 else 1 end }'";
    let pass = format!("do: [a: {{call: act, with: {{takes: {takes}, name: '${{ \"row \\($item)\" }}'}}}}]");
    let [few, many] = [600, 6000].map(|count| {
        let mut run = Run::new(&looping(20, &format!("[range({count})]"), &pass), "{}");
        let (output, most) = run.finish_saving();
        assert_eq!(output.as_array().unwrap().len(), count);
        (run.written, most)
    });
    assert!(many.0 < few.0 * 12 && many.1 < 4096, "{few:?}, then {many:?}");
}

#[test]
fn concurrency_is_a_whole_number_on_a_loop_and_a_zone_cannot_stand_under_it() {
    refused(&looping(0, "[]", "do: []"), "from 1 to 1000");
    refused(&looping(1001, "[]", "do: []"), "from 1 to 1000");
    refused("- a: {do: [], metadata: {penstock: {concurrency: 2}}}", "unknown key `concurrency`");
    refused(&looping(2, "[]", "do: [z: {metadata: {penstock: {persist: false}}, do: []}]"), "a parallel loop");
}
