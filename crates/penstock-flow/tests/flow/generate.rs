//! Generates flows that always end, from every kind of task.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value as Json, json};

/// Mixes all that a task can see into one number, so that a lost or stale part of the state shows in the result.
const MIX: &str = "([., $input, $context, $task.input, $task.startedAt.epoch | .. | numbers] \
                   | reduce .[] as $n (1; (. * 31 + $n) % 1009))";

fn mixed(rest: &str) -> String {
    format!("${{ {MIX} {rest} }}")
}

fn duration(most: u64) -> impl Strategy<Value = Json> {
    (0..most).prop_map(|tens| json!({"milliseconds": tens * 10}))
}

fn leaf(may_call: bool) -> BoxedStrategy<Json> {
    let action = (0..4u64, select(vec![0, 0, 0, 0, 1, 2])).prop_map(
        |(takes, fails)| json!({"call": "act", "with": {"takes": takes * 10, "fails": fails, "n": mixed("")}}),
    );
    let call = json!({"call": if may_call { "helper" } else { "act" }, "with": {"n": mixed("")}});
    let child = (0..4u64, select(vec![0, 0, 0, 1]), prop::bool::weighted(0.8)).prop_map(|(takes, fails, awaits)| {
        let input = json!({"takes": takes * 10, "fails": fails, "n": mixed("")});
        json!({"run": {"await": awaits, "workflow": {"namespace": "test", "name": "child", "input": input}}})
    });
    prop_oneof![
        3 => child,
        3 => Just(json!({"set": {"n": mixed("")}})),
        6 => action,
        3 => duration(4).prop_map(|wait| json!({"wait": wait})),
        2 => Just(json!({"emit": {"event": {"with": {"type": "note", "data": mixed("")}}}})),
        1 => Just(json!({"raise": {"error": {"type": "urn:jam", "status": 409, "detail": mixed("")}}})),
        2 => Just(call),
        2 => Just(json!({"switch": [{"even": {"when": mixed("% 2 == 0"), "then": "exit"}}]})),
    ]
    .boxed()
}

fn retry() -> impl Strategy<Value = Json> {
    let backoff = select(vec!["constant", "linear", "exponential"]);
    (duration(3), backoff, 0..3u8, weighted(0.3, duration(5)), weighted(0.2, duration(9)), weighted(0.3, duration(3)))
        .prop_map(|(delay, backoff, count, each, overall, jitter)| {
            let limit = json!({"attempt": {"count": count, "duration": each}, "duration": overall});
            let jitter = jitter.map(|to| json!({"from": "PT0S", "to": to}));
            json!({"delay": delay, "backoff": {backoff: {}}, "limit": limit, "jitter": jitter})
        })
}

fn composite(task: BoxedStrategy<Json>) -> BoxedStrategy<Json> {
    let starting_with = |first: Json, mut list: Vec<Json>| {
        list.insert(0, json!({"first": first}));
        list
    };
    let looped = (list(task.clone()), 0..4u8, any::<bool>(), weighted(0.5, 1..4u8));
    let looped = looped.prop_map(move |(tasks, passes, is_tested, concurrency)| {
        let tasks = starting_with(json!({"set": mixed("+ $item + $index")}), tasks);
        let condition = if is_tested { mixed("% 5 > 0") } else { "true".to_owned() };
        let metadata = json!({"penstock": {"concurrency": concurrency}});
        json!({"for": {"in": format!("[range({passes}) + 7]")}, "while": condition, "do": tasks, "metadata": metadata})
    });
    let forked = (vec(task.clone(), 2..4), any::<bool>())
        .prop_map(|(branches, compete)| json!({"fork": {"compete": compete, "branches": named(branches)}}));
    let tried = (list(task.clone()), weighted(0.6, retry()), weighted(0.7, list(task.clone())), any::<bool>())
        .prop_map(move |(tasks, retry, handler, exits)| {
            let last = json!({"last": {"set": mixed("+ $error.status")}});
            let handler = handler.map(|tasks| [tasks, vec![last]].concat());
            let metadata = json!({"penstock": {"catchCancel": handler.as_ref().is_some_and(|tasks| tasks.len() != 3)}});
            let catch = json!({"retry": retry, "do": handler, "then": exits.then_some("exit")});
            json!({"try": tasks, "catch": catch, "metadata": metadata})
        });
    prop_oneof![1 => list(task).prop_map(|tasks| json!({"do": tasks})), 3 => looped, 3 => forked, 4 => tried].boxed()
}

fn task(depth: u8, may_call: bool) -> BoxedStrategy<Json> {
    let body = match depth.checked_sub(1) {
        Some(depth) => prop_oneof![leaf(may_call), composite(task(depth, may_call))].boxed(),
        None => leaf(may_call),
    };
    let options = (
        weighted(0.15, Just(json!(mixed("% 3 > 0")))),
        weighted(0.15, Just(json!({"from": mixed("| [.]")}))),
        weighted(0.2, Just(json!({"as": mixed("| {out: .}")}))),
        weighted(0.3, Just(json!({"as": format!("$context + {{n: {MIX}}}")}))),
        weighted(0.1, duration(6).prop_map(|after| json!({"after": after}))),
        weighted(0.08, select(vec![json!("exit"), json!("end")])),
    );
    let keys = ["if", "input", "output", "export", "timeout", "then"];
    let with_options = move |(mut task, options): (Json, _)| {
        for (key, option) in keys.into_iter().zip(<[Option<Json>; 6]>::from(options)) {
            option.into_iter().for_each(|option| task[key] = option);
        }
        task
    };
    let with_undo = move |(mut task, undo): (Json, Option<&str>)| {
        undo.into_iter().for_each(|undo| task["metadata"]["penstock"]["undo"] = undo.into());
        task
    };
    let undo = weighted(0.25, select(vec!["act", "takeBack"]));
    ((body, options).prop_map(with_options), undo).prop_map(with_undo).boxed()
}

fn named(tasks: Vec<Json>) -> Vec<Json> {
    tasks.into_iter().enumerate().map(|(at, task)| json!({format!("t{at}"): task})).collect()
}

/// Some lists jump back to their start, a few times in the whole run.
fn list(task: BoxedStrategy<Json>) -> impl Strategy<Value = Vec<Json>> {
    (vec(task, 1..4), prop::bool::weighted(0.2)).prop_map(|(tasks, jumps_back)| {
        let back = json!({"back": {"if": "$context.jumps < 3", "do": [], "export": {"as": "$context | .jumps += 1"}, "then": "t0"}});
        named(tasks).into_iter().chain(jumps_back.then_some(back)).collect()
    })
}

fn extension() -> impl Strategy<Value = Json> {
    let hooks = || vec(task(0, true), 0..3).prop_map(named);
    (select(vec!["all", "call", "composite", "emit", "run", "try"]), hooks(), hooks()).prop_map(|(extend, before, after)| {
        json!({"extend": extend, "when": mixed("% 2 == 0"), "before": before, "after": after})
    })
}

pub fn flow() -> impl Strategy<Value = String> {
    let extensions = weighted(0.3, vec(extension(), 1..3).prop_map(named));
    let parts =
        (list(task(3, true)), task(1, false), weighted(0.1, duration(20)), extensions, select(vec!["keep", "undo"]));
    parts.prop_map(|(tasks, helper, after, extensions, on_fault)| {
        let take_back = json!({"call": "act", "with": {"takes": 10, "fails": mixed("% 2"), "n": mixed("")}});
        let metadata = json!({"penstock": {"onFault": on_fault}});
        let flow = json!({
            "document": {"dsl": "1.0.3", "namespace": "test", "name": "generated", "version": "0.1.0", "metadata": metadata},
            "use": {"functions": {"helper": helper, "takeBack": take_back}, "extensions": extensions},
            "timeout": after.map(|after| json!({"after": after})),
            "output": {"as": "[., $context]"},
            "do": tasks,
        });
        flow.to_string()
    })
}
