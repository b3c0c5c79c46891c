//! Calls that go to runners: their results, their cancels, and operators' commands.

use penstock::advice::Adviser;
use penstock::{AttemptResult, AttemptStatus, Command, Error, Fault, Status};
use serde_json::json;

use crate::rig::*;
use crate::runner::*;

const UNLOADS: [&str; 2] = ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"];

fn guarded() -> String {
    let undo = format!("- undo: {{ {POOLED}, call: f, with: {{ n: undo }} }}");
    let tasks = format!("try: [ {{ it: {{ {POOLED}, call: f, with: {{ n: it }} }} }} ]");
    flow(
        "own",
        &format!(
            "- guard:\n    metadata: {{ penstock: {{ catchCancel: true }} }}\n    {tasks}\n    catch:\n      do:\n        {undo}"
        ),
    )
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_without_a_worker_and_a_held_request_gets_it_at_once() {
    for unload in UNLOADS {
        let (world, mut runner) = (World::new(), Runner::new("a", 2));
        let engine = open(&world, &[unload]).await;
        let first = waiting(call(&engine, 1)).await;
        let seen = look(&engine, first.id()).await;
        assert_eq!((seen.status, seen.waiting_for[0].kind), (Status::Waiting, "runner"));
        assert_eq!((seen.waiting_for[0].pool.as_deref(), seen.host.is_none()), (Some("main"), unload.ends_with("0s")));
        let one = runner.take(&engine).await;
        assert_eq!((n_of(&one), one.attempt, one.instance, &*one.task), (json!(1), 1, first.id(), "/do/0/it"));
        let later = async {
            world.until(1000).await;
            call(&engine, 2).await.unwrap()
        };
        let (two, second) = tokio::join!(runner.take(&engine), later);
        assert_eq!((n_of(&two), world.now()), (json!(2), 1000));
        assert_ne!(one.idempotency_key, two.idempotency_key);
        assert!(runner.complete(&one, "one").complete(&two, "two").sync(&engine).await.refused.is_empty());
        assert_eq!([output(first).await, output(second).await], ["one", "two"]);
        assert_eq!(world.count("ps_attempts"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_reply_to_a_result_has_the_next_call_of_its_instance() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    let tasks = "- each: { for: { in: '[range(5)]' }, do: [ { it: { call: f, with: { n: '${ $item }' } } } ] }";
    let handle = begin(&engine, &flow_with("pool: main", tasks), json!({})).await;
    let mut attempt = runner.take(&engine).await;
    for n in 1..5 {
        pause(10).await;
        attempt = runner.complete(&attempt, n).sync(&engine).await.attempts.remove(0);
        assert_eq!(n_of(&attempt), n);
    }
    runner.complete(&attempt, "last").sync(&engine).await;
    assert_eq!((output(handle).await, world.count("ps_events")), (json!("last"), 0));
}

#[tokio::test(start_paused = true)]
async fn an_error_is_caught_and_its_pause_is_kept_and_the_retry_has_the_same_key() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    let tasks = "- t: { try: [ { it: { call: f } } ], catch: { as: e, retry: { delay: PT0.1S, limit: { attempt: { count: 1 } } }, \
        do: [ { show: { set: '${ $e }' } } ] } }";
    let handle = begin(&engine, &flow_with("pool: main", tasks), json!({})).await;
    let mut fault = Fault::new("urn:busy", 429).with_detail("later");
    (fault.traceback, fault.retry_after) = (Some("at f".to_owned()), Some(std::time::Duration::from_secs(2)));
    let first = runner.take(&engine).await;
    runner.end(&first, AttemptResult::Error(fault.clone())).sync(&engine).await;
    let second = runner.take(&engine).await;
    assert_eq!((second.attempt, &second.idempotency_key, world.now() / 100), (2, &first.idempotency_key, 20));
    runner.end(&second, AttemptResult::Error(fault)).sync(&engine).await;
    let expected = json!({ "type": "urn:busy", "status": 429, "detail": "later", "traceback": "at f", "instance": "/do/0/t/try/0/it" });
    assert_eq!(output(handle).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_and_a_timeout_reach_a_held_request_at_once() {
    for unload in UNLOADS {
        let (world, mut runner) = (World::new(), Runner::new("a", 1));
        let engine = open(&world, &[unload]).await;
        let handle = call(&engine, 1).await.unwrap();
        let attempt = runner.take(&engine).await;
        let cancel = async {
            world.until(500).await;
            engine.cancel(handle.id()).await.unwrap();
        };
        let (reply, ()) = tokio::join!(async { (runner.poll(&engine).await.cancels, world.now() / 10) }, cancel);
        assert_eq!(reply, (vec![attempt.token.clone()], 50));
        assert_eq!(runner.complete(&attempt, 1).sync(&engine).await.refused.len(), 1);

        world.until(1000).await;
        let hasty =
            begin(&engine, &flow_with("pool: main", "- it: { call: f, timeout: { after: PT2S } }"), json!({})).await;
        let attempt = runner.take(&engine).await;
        assert_eq!((runner.poll(&engine).await.cancels, world.now() / 10), (vec![attempt.token], 300));
        assert_eq!(engine.handle(hasty.id()).wait().await.unwrap().error.unwrap().status, 408);
        assert_eq!(world.count("ps_attempts"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clean_up_begins_only_when_the_function_has_stopped() {
    for unload in UNLOADS {
        let (world, mut runner) = (World::new(), Runner::new("a", 2));
        let engine = open(&world, &[unload]).await;
        let handle = begin(&engine, &guarded(), json!({})).await;
        let attempt = runner.take(&engine).await;
        engine.cancel(handle.id()).await.unwrap();
        assert_eq!(runner.poll(&engine).await.cancels, [&*attempt.token]);
        assert!(runner.poll(&engine).await.attempts.is_empty());
        let undo = runner.forget(&attempt).take(&engine).await;
        assert_eq!(n_of(&undo), "undo");
        runner.complete(&undo, 0).sync(&engine).await;
        assert_eq!(engine.handle(handle.id()).wait().await.unwrap().status, Status::Cancelled);
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspended_instances_call_is_not_handed_out_even_as_it_is_cancelled() {
    let (world, mut runner) = (World::new(), Runner::new("a", 2));
    let engine = open(&world, &[]).await;
    let (plain, guarded) = (waiting(call(&engine, 1)).await, begin(&engine, &guarded(), json!({})).await);
    pause(5).await;
    for id in [plain.id(), guarded.id()] {
        engine.suspend(id).await.unwrap();
    }
    assert!(runner.poll(&engine).await.attempts.is_empty());
    let (undo, _) = tokio::join!(runner.take(&engine), engine.cancel(guarded.id()));
    assert_eq!(n_of(&undo), "undo");
    let (resumed, _) = tokio::join!(runner.take(&engine), engine.resume(plain.id()));
    engine.suspend(plain.id()).await.unwrap();
    assert!(runner.complete(&resumed, "kept").sync(&engine).await.refused.is_empty());
    engine.resume(plain.id()).await.unwrap();
    assert_eq!(output(plain).await, "kept");
}

#[tokio::test(start_paused = true)]
async fn a_deferred_attempt_outlives_its_runner_and_is_ended_once_by_its_token() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    let handle = call(&engine, 1).await.unwrap();
    let attempt = runner.take(&engine).await;
    runner.end(&attempt, AttemptResult::Deferred).sync(&engine).await;
    world.until(60_000).await;
    let state = engine.state(handle.id()).await.unwrap().tasks.remove(0).attempt.unwrap();
    assert_eq!((state.status, engine.runners().list().await.unwrap().len()), (AttemptStatus::Deferred, 0));
    let guessed = format!("{}{}", &attempt.token[..attempt.token.len() - 32], "f".repeat(32));
    assert!(matches!(engine.runners().complete(&guessed, 0).await, Err(Error::NotFound(_))));
    for output in ["first", "second"] {
        engine.runners().complete(&attempt.token, output).await.unwrap();
    }
    assert_eq!(output(handle).await, "first");
    engine.runners().complete(&attempt.token, "third").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn secrets_and_large_inputs_reach_the_runner_and_are_not_stored() {
    const SECRET: &str = "zq-planted-secret";
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = world.builder(&["persistence.encoding=none"]).secret("key", SECRET).open().await.unwrap();
    let tasks = "- a: { call: f, with: { n: '${ $secrets.key | @base64 }' } }\n- b: { call: f, with: { n: '${ \"x\" * 100000 }' } }";
    let source = flow_with("pool: main", tasks).replacen("do:", "use: { secrets: [key] }\ndo:", 1);
    let handle = begin(&engine, &source, json!({})).await;
    let attempt = runner.take(&engine).await;
    assert_eq!(
        (n_of(&attempt), world.count("ps_attempts WHERE input IS NULL")),
        (json!("enEtcGxhbnRlZC1zZWNyZXQ="), 1)
    );
    runner.next.progress.push((attempt.token.clone(), json!([SECRET]).to_string()));
    runner.sync(&engine).await;
    let stored = engine.store().attempts(handle.id().to_string().parse().unwrap()).await.unwrap();
    assert_eq!(stored[0].progress.as_deref(), Some(r#"["***"]"#));
    let large = runner.complete(&attempt, 0).take(&engine).await;
    assert_eq!(n_of(&large), "x".repeat(100_000));
    runner.end(&large, AttemptResult::Error(Fault::new("urn:x", 500).with_detail(SECRET))).sync(&engine).await;
    assert_eq!(engine.handle(handle.id()).wait().await.unwrap().error.unwrap().detail.unwrap(), "***");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_no_runner_can_take_is_reported_and_can_be_migrated_or_skipped() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1).offering("main", &["g"]));
    let engine = world.open(&[]).await;
    let codes = async || {
        Vec::from_iter(Adviser::default().report(&engine).await.unwrap().advice.iter().map(|it| it.code.as_str()))
    };
    release(&engine, "1.0.0", &format!("- it: {{ {POOLED}, call: f }}")).await;
    let (moved, skipped) = (waiting(engine.start("test/own", ())).await, waiting(engine.start("test/own", ())).await);
    assert_eq!(codes().await, ["no-runner"]);
    assert!(runner.sync(&engine).await.attempts.is_empty());
    let pool = engine.runners().pools().await.unwrap().remove(0);
    assert_eq!(
        (pool.runners, pool.waiting, pool.unserved["f"], codes().await),
        (1, [0, 2, 0], 2, vec!["missing-function"])
    );
    release(&engine, "2.0.0", &format!("- it: {{ {POOLED}, call: g }}")).await;
    apply(&engine, moved.id(), Command::migrate().version("2.0.0")).await;
    apply(&engine, skipped.id(), Command::skip().output("skipped")).await;
    let attempt = runner.take(&engine).await;
    runner.complete(&attempt, "moved").sync(&engine).await;
    assert_eq!([output(moved).await, output(skipped).await], ["moved", "skipped"]);
    assert_eq!((world.count("ps_attempts"), codes().await), (0, vec![]));
}
