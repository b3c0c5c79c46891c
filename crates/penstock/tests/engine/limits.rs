//! Limits on concurrency and rate.

use futures_util::future::{join_all, try_join_all};
use penstock::{Command, Engine, Handle, LimitChange, Priority, Start, Status};
use serde_json::json;

use crate::rig::*;

const ONE: &str = "limits.api.concurrency=1";
const UNLOADS: [&str; 2] = ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"];
const CALL: &str = "call: work, with: { name: '${ .name }', step: 0, ms: '${ .ms }' }";
const LIMITED: &str = "metadata: { penstock: { limit: api } }";

async fn open(world: &World, settings: &[&str]) -> Engine {
    let engine = world.open(settings).await;
    engine.deploy(&flow("call", &format!("- it: {{ {LIMITED}, {CALL} }}"))).await.unwrap();
    engine
}

fn call(engine: &Engine, name: &str, ms: u64) -> Start {
    engine.start("test/call", json!({ "name": name, "ms": ms }))
}

async fn many(count: usize, start: impl Fn() -> Start) -> Vec<Handle> {
    try_join_all((0..count).map(|_| start().into_future())).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_used_in_full_and_never_exceeded_and_waiters_hold_no_worker() {
    for unload in UNLOADS {
        let world = World::new();
        let engine = open(&world, &with(workers(4), &["limits.api.concurrency=3", unload])).await;
        let handles = many(30, || call(&engine, "call", 1000)).await;
        world.until(500).await;
        assert_eq!(world.log.lock().peak, 3);
        let last = look(&engine, handles[29].id()).await;
        assert_eq!((last.status, last.waiting_for[0].limit.as_deref()), (Status::Waiting, Some("api")));
        assert_eq!(last.host.is_none(), unload.ends_with("0s"));
        let limit = engine.limits().list().await.unwrap().remove(0);
        assert_eq!((limit.held, limit.waiting), (3, [0, 27, 0]));
        output(blip(&engine, "free", 1).await.unwrap()).await;
        join_all(handles.into_iter().map(output)).await;
        assert_eq!(world.times("call"), Vec::from_iter((0..30).map(|n| n / 3 * 1000)));
        assert_eq!((world.times("free"), world.count("ps_permits")), (vec![500], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_kept_and_reached_and_idle_time_saves_up_only_the_burst() {
    for unload in UNLOADS {
        let world = World::new();
        let engine = open(&world, &["limits.api.rate=20/s", unload]).await;
        world.until(60_000).await;
        join_all(many(100, || call(&engine, "call", 1)).await.into_iter().map(output)).await;
        let times = world.times("call");
        let busiest =
            times.iter().map(|from| times.iter().filter(|at| (*from..from + 1000).contains(at)).count()).max();
        assert!(busiest <= Some(23) && times[99] <= 65_000, "{times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_high_instance_and_another_tenant_go_ahead_of_a_line_of_waiters() {
    let world = World::new();
    let engine = open(&world, &[ONE, UNLOADS[0]]).await;
    let low = |name| call(&engine, name, 100).priority(Priority::Low).fairness_key(name);
    many(200, || low("big")).await;
    world.until(250).await;
    output(call(&engine, "high", 100).priority(Priority::High).await.unwrap()).await;
    assert_eq!(world.times("high"), [300]);
    join_all(many(3, || low("small")).await.into_iter().map(output)).await;
    assert!(world.now() <= 1200, "{:?}", world.names());
    assert_eq!(engine.limits().list().await.unwrap()[0].deepest[0].fairness_key, "big");
}

#[tokio::test(start_paused = true)]
async fn levels_share_permits_by_their_weights_and_a_waiter_can_change_level() {
    let world = World::new();
    let engine = open(&world, &[ONE, "queue.weights.high=3", "queue.weights.low=1"]).await;
    engine.limits().pause("api").await.unwrap();
    many(20, || call(&engine, "low", 100).priority(Priority::Low)).await;
    let moved = many(20, || call(&engine, "high", 100).priority(Priority::Low)).await;
    world.until(1000).await;
    try_join_all(moved.iter().map(|it| engine.set_priority(it.id(), Priority::High))).await.unwrap();
    engine.limits().resume("api").await.unwrap();
    world.until(2550).await;
    assert_eq!(["high", "low"].map(|name| world.calls(name).len()), [12, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_permit_comes_back_however_its_task_ends() {
    let slow = work("first", 60_000);
    let fail = "{ raise: { error: { type: 'urn:x', status: 500 } } }";
    for (tasks, ending) in [
        (format!("- it: {{ {LIMITED}, do: [a: {{ wait: 1s }}] }}\n- on: {{ wait: 1h }}"), ""),
        (format!("- it: {{ {LIMITED}, do: [a: {{ wait: 1s }}, b: {fail}] }}"), ""),
        (
            format!(
                "- t: {{ try: [it: {{ {LIMITED}, timeout: {{ after: 1s }}, do: [a: {slow}] }}], catch: {{ do: [w: {{ wait: 1h }}] }} }}"
            ),
            "",
        ),
        (
            format!(
                "- f: {{ fork: {{ compete: true, branches: [a: {{ {LIMITED}, wait: 1h }}, b: {{ wait: 1s }}] }} }}\n- on: {{ wait: 1h }}"
            ),
            "",
        ),
        (format!("- it: {{ {LIMITED}, wait: 1h }}"), "cancel"),
        (format!("- it: {{ {LIMITED}, do: [a: {slow}] }}"), "force"),
    ] {
        for unload in UNLOADS {
            let world = World::new();
            let engine = open(&world, &[ONE, unload]).await;
            let first = begin(&engine, &flow("own", &tasks), json!({})).await.id();
            world.until(10).await;
            let second = call(&engine, "second", 1).await.unwrap();
            world.until(1000).await;
            match ending {
                "cancel" => engine.cancel(first).await.unwrap(),
                "force" => engine.force_cancel(first).await.unwrap(),
                _ => {}
            }
            output(second).await;
            assert_eq!((world.times("second"), world.count("ps_permits")), (vec![1000], 0), "{tasks}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_times_out_is_cancelled_or_is_suspended_leaves_the_line() {
    let world = World::new();
    let engine = open(&world, &[ONE]).await;
    call(&engine, "first", 5000).await.unwrap();
    let hasty = flow("own", &format!("- it: {{ {LIMITED}, timeout: {{ after: 1s }}, {CALL} }}"));
    let mut hasty = begin(&engine, &hasty, json!({ "name": "hasty", "ms": 1 })).await;
    let [cancelled, suspended, last] = many(3, || call(&engine, "waiter", 100)).await.try_into().ok().unwrap();
    assert_eq!(hasty.wait().await.unwrap().error.unwrap().status, 408);
    engine.cancel(cancelled.id()).await.unwrap();
    engine.suspend(suspended.id()).await.unwrap();
    output(last).await;
    world.until(9000).await;
    engine.resume(suspended.id()).await.unwrap();
    output(suspended).await;
    assert_eq!((world.times("waiter"), world.count("ps_permits")), (vec![5000, 9000], 0));
}

#[tokio::test(start_paused = true)]
async fn a_crash_frees_an_action_s_permit_and_keeps_a_flow_s() {
    let world = World::new();
    let settings = [ONE, "limits.whole.concurrency=1"];
    let engine = open(&world, &settings).await;
    let tasks =
        format!("- a: {{ {LIMITED}, {CALL}, output: {{ as: $input }} }}\n- b: {{ wait: 1s }}\n- c: {{ {CALL} }}");
    begin(&engine, &flow_with("limit: whole", &tasks), json!({ "name": "one", "ms": 100 })).await;
    world.until(10).await;
    let two = engine.start("test/own", json!({ "name": "two", "ms": 100 })).await.unwrap().id();
    world.until(50).await;
    assert_eq!(look(&engine, two).await.waiting_for[0].limit.as_deref(), Some("whole"));
    crash(engine).await;
    let engine = open(&world, &settings).await;
    output(engine.handle(two)).await;
    assert_eq!((world.names().join(" "), world.count("ps_permits")), ("one one one two two".to_owned(), 0));
}

#[tokio::test(start_paused = true)]
async fn passes_of_one_loop_share_a_limit_and_each_attempt_takes_its_own_permit() {
    let world = World::new();
    let engine = open(&world, &["limits.api.concurrency=2", "limits.slow.rate=1/s"]).await;
    let each = format!("for: {{ in: '[range(10)]' }}, do: [a: {{ {LIMITED}, {CALL} }}]");
    let tasks = format!("- all: {{ metadata: {{ penstock: {{ concurrency: 5 }} }}, {each} }}");
    output(begin(&engine, &flow("own", &tasks), json!({ "name": "pass", "ms": 100 })).await).await;
    assert_eq!((world.log.lock().peak, world.now()), (2, 500));
    let attempt = format!("a: {{ {LIMITED}, {CALL} }}, b: {{ raise: {{ error: {{ type: 'urn:x', status: 500 }} }} }}");
    let tasks = format!("- t: {{ try: [{attempt}], catch: {{ retry: {{ limit: {{ attempt: {{ count: 2 }} }} }} }} }}");
    let source = flow("own", &tasks.replace("api", "slow"));
    begin(&engine, &source, json!({ "name": "try", "ms": 1 })).await.wait().await.unwrap();
    assert_eq!(world.times("try"), [500, 1400, 2400]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_and_a_new_rule_outlive_a_restart_until_the_settings_change() {
    let world = World::new();
    let engine = open(&world, &[ONE]).await;
    engine.limits().pause("api").await.unwrap();
    engine.limits().set("API", LimitChange::default().concurrency(Some(2))).await.unwrap();
    many(4, || call(&engine, "call", 1000)).await;
    engine.shutdown().await;
    let engine = open(&world, &[ONE]).await;
    world.until(5000).await;
    engine.limits().resume("api").await.unwrap();
    world.until(9000).await;
    assert_eq!(world.times("call"), [5000, 5000, 6000, 6000]);
    let changed = open(&world, &["limits.api.concurrency=5"]).await;
    assert_eq!(changed.limits().list().await.unwrap()[0].concurrency, Some(5));
}

#[tokio::test(start_paused = true)]
async fn two_changes_at_once_both_hold() {
    let world = World::new();
    let engine = open(&world, &[ONE]).await;
    let (limits, change) = (engine.limits(), LimitChange::default);
    try_join_all([change().concurrency(Some(7)), change().rate(Some("9/s"))].map(|it| limits.set("api", it)))
        .await
        .unwrap();
    let limit = limits.get("api").await.unwrap();
    assert_eq!((limit.concurrency, limit.rate.as_deref()), (Some(7), Some("9/s")));
}

#[tokio::test(start_paused = true)]
async fn a_deploy_refuses_an_unknown_limit_and_a_circle_through_other_flows() {
    let world = World::new();
    let engine = open(&world, &[ONE]).await;
    let refusal = async |source: String| engine.deploy(&source).await.unwrap_err().to_string();
    assert!(refusal(flow_with("limit: apy", "- it: { set: {} }")).await.contains("did you mean `api`"));
    let parent = flow_with("limit: api", "- it: { run: { workflow: { namespace: test, name: call } } }");
    assert!(refusal(parent).await.contains("`api` waits for `test/call@1.0.0`, which waits for `api`"));
    assert!(call(&engine, "quick", 1).quick().await.unwrap_err().to_string().contains("cannot be a quick run"));
}

#[tokio::test(start_paused = true)]
async fn an_older_version_counts_towards_a_deadlock_while_it_runs_or_is_pinned() {
    let engine = World::new();
    let engine = engine.open(&["limits.a.concurrency=1", "limits.b.concurrency=1"]).await;
    let under = |limit: &str, task: &str| format!("it: {{ metadata: {{ penstock: {{ limit: {limit} }} }}, {task} }}");
    let nested = |outer, inner| format!("- {}", under(outer, &format!("do: [ {} ]", under(inner, "wait: PT1H"))));
    let second = |name: &str, tasks: &str| flow(name, tasks).replace("1.0.0", "2.0.0");
    let is_refused =
        async |source: String| engine.deploy(&source).await.is_err_and(|it| it.to_string().contains("deadlock"));

    let running = begin(&engine, &flow("own", &nested("a", "b")), json!({})).await;
    assert!(is_refused(second("own", &nested("b", "a"))).await);
    engine.force_cancel(running.id()).await.unwrap();
    assert!(!is_refused(second("own", &nested("b", "a"))).await);

    engine.deploy(&flow("kid", &format!("- {}", under("a", "wait: PT1S")))).await.unwrap();
    engine.deploy(&second("kid", "- it: { set: {} }")).await.unwrap();
    let parent = |version: &str| {
        flow(
            "parent",
            &format!(
                "- {}",
                under("a", &format!("run: {{ workflow: {{ namespace: test, name: kid, version: {version} }} }}"))
            ),
        )
    };
    assert!(is_refused(parent("'1.0.0'")).await && !is_refused(parent("latest")).await);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_waits_for_its_flow_s_permit_has_no_task_to_skip() {
    let world = World::new();
    let engine = world.open(&[ONE]).await;
    engine.deploy(&flow_with("limit: api", &format!("- it: {{ {CALL} }}"))).await.unwrap();
    let start = |name| engine.start("test/own", json!({ "name": name, "ms": 1000 }));
    start("first").await.unwrap();
    let second = start("second").await.unwrap();
    world.until(500).await;
    engine.suspend(second.id()).await.unwrap();
    let refusal = engine.apply(second.id(), Command::skip()).await.unwrap_err();
    assert!(refusal.to_string().contains("has not begun any task"), "{refusal}");
    engine.resume(second.id()).await.unwrap();
    output(second).await;
    assert_eq!(world.names(), ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_child_with_a_computed_name_is_refused_if_it_needs_a_limit_that_is_held_for_it() {
    let world = World::new();
    let engine = open(&world, &[ONE]).await;
    let child = "workflow: { namespace: test, name: '${ .way[0] }', input: '${ .way |= .[1:] }' }";
    engine.deploy(&flow("middle", &format!("- it: {{ run: {{ {child} }} }}"))).await.unwrap();
    let (inside, beside) = (format!("{{ {LIMITED}, run: {{ {child} }} }}"), format!("{{ run: {{ {child} }} }}"));
    let detached = inside.replace("run: {", "run: { await: false,");
    let beside = format!("{{ fork: {{ branches: [ own: {{ {LIMITED}, wait: PT1S }}, kid: {beside} ] }} }}");
    for (task, way, is_refused) in [
        (&inside, &["call"][..], true),
        (&inside, &["middle", "call"], true),
        (&inside, &["blip"], false),
        (&detached, &["call"], false),
        (&beside, &["call"], false),
    ] {
        let input = json!({ "way": way, "name": "kid", "ms": 1 });
        let ended = begin(&engine, &flow("own", &format!("- it: {task}")), input).await.wait().await.unwrap();
        let names_limit = ended.error.map(|error| error.detail.unwrap().contains("the limit `api`"));
        assert_eq!(names_limit, is_refused.then_some(true), "{task} {way:?}");
    }
}
