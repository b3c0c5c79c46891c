//! Runners and hosts that die, replies that are lost, and requests that are wrong.

use penstock::{AttemptResult, Command, Engine, Error, Fault, InstanceId, Status, SyncRequest};
use serde_json::json;

use crate::rig::*;
use crate::runner::*;

#[tokio::test(start_paused = true)]
async fn a_silent_runners_attempt_goes_to_another_within_the_lease_and_its_late_result_is_refused() {
    let (world, mut silent, mut other) = (World::new(), Runner::new("a", 1), Runner::new("b", 1));
    let engine = open(&world, &["runners.lease=3s"]).await;
    let handle = call(&engine, 1).await.unwrap();
    let first = silent.take(&engine).await;
    world.until(1250).await;
    silent.next.progress.push((first.token.clone(), json!({ "page": 3 }).to_string()));
    silent.sync(&engine).await;
    let second = loop {
        if let Some(attempt) = other.poll(&engine).await.attempts.pop() {
            break attempt;
        }
    };
    assert!((3950..=4250).contains(&world.now()), "{}", world.now());
    assert_eq!((second.attempt, &second.idempotency_key), (2, &first.idempotency_key));
    assert_eq!(second.last_progress.as_ref().unwrap().as_str(), r#"{"page":3}"#);
    assert_eq!(silent.sync(&engine).await.cancels, [&*first.token]);
    assert_eq!(silent.complete(&first, "stale").sync(&engine).await.refused[0].0, first.token);
    other.complete(&second, "fresh").sync(&engine).await;
    assert_eq!(output(handle).await, "fresh");
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_kills_three_runners_faults_and_one_beside_it_does_not() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    let (mut killer, bystander) = (waiting(call(&engine, "killer")).await, waiting(call(&engine, "bystander")).await);
    for (id, expected) in [("a", 2), ("b", 2), ("c", 1)] {
        assert_eq!(Runner::new(id, 2).poll(&engine).await.attempts.len(), expected);
        pause(11_000).await;
    }
    let error = killer.wait().await.unwrap().error.unwrap();
    assert!(error.detail.unwrap().contains("three runners in a row"));
    let mut runner = Runner::new("d", 2);
    assert_eq!(runner.serve(&engine, 1).await, ["bystander"]);
    engine.retry(killer.id()).await.unwrap();
    assert_eq!(runner.serve(&engine, 1).await, ["killer"]);
    runner.sync(&engine).await;
    assert_eq!([output(killer).await, output(bystander).await], [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_whose_reply_was_lost_is_given_again_at_no_cost_unless_that_reply_is_still_awaited() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    let _calls = [waiting(call(&engine, 1)).await, waiting(call(&engine, 2)).await];
    let lost = runner.take(&engine).await;
    runner.forget(&lost).next.awaiting = Some(1);
    assert!(runner.sync(&engine).await.attempts.is_empty());
    runner.next.awaiting = None;
    for _ in 0..5 {
        let again = runner.take(&engine).await;
        assert_eq!((n_of(&again), again.attempt, again.token == lost.token), (json!(1), 1, false));
        runner.forget(&again);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_is_withdrawn_on_its_way_takes_a_slot_while_its_reply_is_awaited() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    let (mut withdrawn, _next) = (waiting(call(&engine, 1)).await, waiting(call(&engine, 2)).await);
    let unread = runner.take(&engine).await;
    engine.apply(withdrawn.id(), penstock::Command::cancel().force()).await.unwrap();
    withdrawn.wait().await.unwrap();
    assert_eq!(world.count("ps_attempts"), 1);
    runner.forget(&unread).next.awaiting = Some(1);
    assert!(runner.sync(&engine).await.attempts.is_empty());
    runner.next.awaiting = None;
    assert_eq!(n_of(&runner.take(&engine).await), json!(2));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_has_ended_frees_its_slot_while_an_older_reply_is_awaited() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    let _calls = (waiting(call(&engine, 1)).await, waiting(call(&engine, 2)).await);
    let first = runner.take(&engine).await;
    runner.complete(&first, 1).next.awaiting = Some(1);
    assert_eq!(Vec::from_iter(runner.sync(&engine).await.attempts.iter().map(n_of)), [json!(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_new_request_ends_the_held_one_and_an_older_one_changes_nothing() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let (engine, [first, second, third]) = (open(&world, &[]).await, [(); 3].map(|()| runner.request()));
    let runners = engine.runners();
    let held = async { (runners.sync("a", first).await.unwrap().attempts.len(), world.now()) };
    let newer = async {
        world.until(100).await;
        tokio::join!(runner.send(&engine, third), async {
            world.until(200).await;
            call(&engine, 1).await.unwrap()
        })
    };
    let (ended, (reply, _handle)) = tokio::join!(held, newer);
    assert_eq!((ended, reply.attempts.len()), ((0, 100), 1));
    assert!(matches!(runners.sync("a", second).await, Err(Error::Overtaken)));
    assert_eq!(runners.list().await.unwrap()[0].running, 1);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_survives_its_host_and_the_time_without_any_counts_against_no_runner() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    let id = call(&engine, 1).await.unwrap().id();
    let attempt = runner.take(&engine).await;
    crash(engine).await;
    world.until(3_600_000).await;
    let engine = open(&world, &[]).await;
    pause(5000).await;
    assert!(runner.sync(&engine).await.cancels.is_empty());
    for _ in 0..2 {
        assert!(runner.complete(&attempt, "once").sync(&engine).await.refused.is_empty());
    }
    assert_eq!(output(engine.handle(id)).await, "once");
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_leaves_gives_back_what_it_has_not_finished() {
    let (world, mut runner) = (World::new(), Runner::new("a", 2));
    let engine = open(&world, &[]).await;
    let (done, _left) = (waiting(call(&engine, 1)).await, waiting(call(&engine, 2)).await);
    let attempts = runner.poll(&engine).await.attempts;
    runner.complete(&attempts[0], "done").next.is_leaving = true;
    assert!(runner.poll(&engine).await.attempts.is_empty() && engine.runners().list().await.unwrap().is_empty());
    let again = Runner::new("b", 2).take(&engine).await;
    assert_eq!((output(done).await, n_of(&again), again.attempt), (json!("done"), json!(2), 1));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_result_fails_only_its_attempt_and_a_wrong_request_changes_nothing() {
    let (world, mut runner) = (World::new(), Runner::new("a", 3));
    let engine = open(&world, &["max.value=1MiB"]).await;
    let mut handles =
        [waiting(call(&engine, 1)).await, waiting(call(&engine, 2)).await, waiting(call(&engine, 3)).await];
    let attempts = runner.poll(&engine).await.attempts;
    type Change = fn(&mut SyncRequest);
    let faults: [(&str, Change); 6] = [
        ("`slots`", |it| it.free = 4),
        ("`slots`", |it| it.slots = 10_001),
        ("`sequence`", |it| it.sequence = 0),
        ("`awaiting`", |it| it.awaiting = Some(99)),
        ("cannot name a pool", |it| it.pool = "a b".to_owned()),
        ("a function's name", |it| it.functions = vec!["a\nb".to_owned()]),
    ];
    for (reason, spoil) in faults {
        let mut request = runner.request();
        request.held.clear();
        spoil(&mut request);
        assert!(engine.runners().sync("a", request).await.unwrap_err().to_string().contains(reason), "{reason}");
    }
    runner.next.progress.push((attempts[0].token.clone(), json!("x".repeat(70_000)).to_string()));
    runner.next.results.push(("made-up".to_owned(), AttemptResult::Deferred));
    runner.complete(&attempts[0], "x".repeat(2 << 20)).end(&attempts[1], AttemptResult::Output("{".to_owned()));
    assert_eq!(runner.complete(&attempts[2], 3).sync(&engine).await.refused.len(), 1);
    let ended = futures_util::future::try_join_all(handles.iter_mut().map(|it| it.wait())).await.unwrap();
    assert_eq!(Vec::from_iter(ended.iter().map(|it| it.status)), [Status::Faulted, Status::Faulted, Status::Completed]);
    assert!(ended[0].error.as_ref().unwrap().to_string().contains("max.value"));
}

#[tokio::test(start_paused = true)]
async fn progress_that_is_past_a_limit_fails_its_attempt_once() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    let mut handle = waiting(call(&engine, 1)).await;
    let attempt = runner.take(&engine).await;
    runner.next.progress.push((attempt.token, "[".repeat(200) + &"]".repeat(200)));
    runner.sync(&engine).await;
    assert!(handle.wait().await.unwrap().error.unwrap().to_string().contains("progress cannot be taken"));
}

const FORK: &str =
    "- both: { fork: { branches: [ { a: { call: f, with: { n: a } } }, { b: { call: f, with: { n: b } } } ] } }";

#[tokio::test(start_paused = true)]
async fn a_result_that_waits_behind_a_siblings_error_is_kept_for_the_retry() {
    let (world, mut runner) = (World::new(), Runner::new("a", 2));
    let engine = open(&world, &[]).await;
    let handle = begin(&engine, &flow_with("pool: main", FORK), json!({})).await;
    let [a, b] = runner.poll(&engine).await.attempts.try_into().unwrap();
    engine.suspend(handle.id()).await.unwrap();
    pause(5).await;
    runner.end(&a, AttemptResult::Error(Fault::new("urn:no", 400))).complete(&b, "kept").sync(&engine).await;
    engine.resume(handle.id()).await.unwrap();
    assert_eq!(engine.handle(handle.id()).wait().await.unwrap().status, Status::Faulted);
    engine.retry(handle.id()).await.unwrap();
    let again = runner.take(&engine).await;
    runner.complete(&again, n_of(&again)).sync(&engine).await;
    assert_eq!(output(engine.handle(handle.id())).await, json!(["a", "kept"]));
}

#[tokio::test(start_paused = true)]
async fn a_clean_up_does_not_wait_for_an_attempt_that_a_fault_has_withdrawn() {
    let (world, mut runner) = (World::new(), Runner::new("a", 2));
    let engine = open(&world, &["limits.l.concurrency=1"]).await;
    let limited = "{ limited: { metadata: { penstock: { limit: l } }, do: [ { b: { call: f, with: { n: b } } } ] } }";
    let guard = format!(
        "metadata: {{ penstock: {{ catchCancel: true }} }}, try: [ {limited} ], catch: {{ do: [ {{ u: {{ set: {{ u: 1 }} }} }} ] }}"
    );
    let tasks = format!(
        "- both: {{ fork: {{ branches: [ {{ a: {{ call: f, with: {{ n: a }} }} }}, {{ guard: {{ {guard} }} }} ] }} }}"
    );
    let handle = begin(&engine, &flow_with("pool: main", &tasks), json!({})).await;
    pause(50).await;
    let attempts = runner.poll(&engine).await.attempts;
    let a = attempts.iter().find(|it| n_of(it) == "a").unwrap();
    runner.end(a, AttemptResult::Error(Fault::new("urn:no", 400))).sync(&engine).await;
    assert_eq!(engine.handle(handle.id()).wait().await.unwrap().status, Status::Faulted);
    engine.limits().pause("l").await.unwrap();
    engine.retry(handle.id()).await.unwrap();
    pause(50).await;
    engine.cancel(handle.id()).await.unwrap();
    pause(500).await;
    assert_eq!(look(&engine, handle.id()).await.status, Status::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn the_first_ending_of_an_attempt_counts_while_its_instance_waits_for_a_worker() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &with(workers(1), &["persistence.time_to_unload=never"])).await;
    let handle = waiting(call(&engine, 1)).await;
    let attempt = runner.take(&engine).await;
    blip(&engine, "hog", 5000).await.unwrap();
    pause(5).await;
    engine.runners().complete(&attempt.token, "first").await.unwrap();
    runner.end(&attempt, AttemptResult::Error(Fault::new("urn:second", 500))).sync(&engine).await;
    assert_eq!(output(handle).await, "first");
}

#[tokio::test(start_paused = true)]
async fn the_result_in_an_overtaken_request_is_not_taken() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &["persistence.time_to_unload=never"]).await;
    let handle = waiting(call(&engine, 1)).await;
    let attempt = runner.take(&engine).await;
    let late = runner.complete(&attempt, "late").request();
    runner.next.held.push(attempt.token.clone());
    runner.sync(&engine).await;
    assert!(matches!(engine.runners().sync("a", late).await, Err(Error::Overtaken)));
    runner.complete(&attempt, "current").sync(&engine).await;
    assert_eq!(output(handle).await, "current");
}

#[tokio::test(start_paused = true)]
async fn a_cancel_and_a_timeout_reach_a_function_while_every_worker_is_busy() {
    let guarded = "- guard: { metadata: { penstock: { catchCancel: true } }, try: [ { it: { call: f } } ], \
        catch: { do: [ { undo: { set: { undone: true } } } ] } }";
    for (tasks, cancels) in [(guarded, true), ("- it: { call: f, timeout: { after: PT1S } }", false)] {
        let (world, mut runner) = (World::new(), Runner::new("a", 1));
        let engine = open(&world, &workers(1)).await;
        let handle = begin(&engine, &flow_with("pool: main", tasks), json!({})).await;
        let attempt = runner.take(&engine).await;
        blip(&engine, "hog", 5000).await.unwrap();
        pause(5).await;
        if cancels {
            engine.cancel(handle.id()).await.unwrap();
        }
        assert_eq!(runner.poll(&engine).await.cancels, [&*attempt.token]);
        assert!(world.now() < 1100, "{}", world.now());
        runner.forget(&attempt).sync(&engine).await;
        let ended = engine.handle(handle.id()).wait().await.unwrap();
        assert_eq!(ended.error.map(|error| error.status), (!cancels).then_some(408));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_through_a_migration_gets_the_new_versions_arguments() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    let source = flow_with("pool: main", "- it: { call: f, with: { n: old } }");
    let handle = begin(&engine, &source, json!({})).await;
    pause(5).await;
    engine.deploy(&source.replace("n: old", "n: new").replace("1.0.0", "2.0.0")).await.unwrap();
    engine.apply(handle.id(), penstock::Command::migrate()).await.unwrap();
    assert_eq!(n_of(&runner.take(&engine).await), "new");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_comes_after_its_runner_has_left_does_not_bring_it_back() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    runner.sync(&engine).await;
    let late = runner.request();
    runner.next.is_leaving = true;
    runner.sync(&engine).await;
    assert!(matches!(engine.runners().sync("a", late).await, Err(Error::Overtaken)));
    assert!(engine.runners().list().await.unwrap().is_empty());
    Runner::new("a", 1).sync(&engine).await;
    assert_eq!(engine.runners().list().await.unwrap().len(), 1);
}

/// The branch `a` has deferred, and `b` has faulted the instance. Gives the token of `a`.
async fn faulted_beside_a_deferred_call(engine: &Engine, runner: &mut Runner) -> (InstanceId, String) {
    let mut handle = begin(engine, &flow_with("pool: main", FORK), json!({})).await;
    let [a, b] = runner.poll(engine).await.attempts.try_into().unwrap();
    runner.end(&a, AttemptResult::Deferred).sync(engine).await;
    runner.end(&b, AttemptResult::Error(Fault::new("urn:no", 400))).sync(engine).await;
    assert_eq!(handle.wait().await.unwrap().status, Status::Faulted);
    (handle.id(), a.token)
}

#[tokio::test(start_paused = true)]
async fn a_deferred_call_keeps_its_token_through_a_siblings_fault_and_the_retry() {
    let (world, mut runner) = (World::new(), Runner::new("a", 2));
    let engine = open(&world, &[]).await;
    for completes_first in [true, false] {
        let (id, token) = faulted_beside_a_deferred_call(&engine, &mut runner).await;
        if completes_first {
            engine.runners().complete(&token, "approved").await.unwrap();
        }
        engine.retry(id).await.unwrap();
        assert_eq!(runner.serve(&engine, 1).await, ["b"]);
        assert!(runner.sync(&engine).await.attempts.is_empty());
        engine.runners().complete(&token, "approved").await.unwrap();
        assert_eq!(output(engine.handle(id)).await, json!(["approved", 0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deferred_call_loses_its_token_to_a_cancel_after_the_fault_and_to_its_timeout() {
    let (world, mut runner) = (World::new(), Runner::new("a", 2));
    let engine = open(&world, &[]).await;
    let (id, token) = faulted_beside_a_deferred_call(&engine, &mut runner).await;
    engine.cancel(id).await.unwrap();
    assert!(matches!(engine.runners().complete(&token, 0).await, Err(Error::NotFound(_))));

    let timed = flow("timed", &format!("- it: {{ {POOLED}, call: f, timeout: {{ after: PT1S }} }}"));
    let mut handle = begin(&engine, &timed, json!({})).await;
    let attempt = runner.take(&engine).await;
    runner.end(&attempt, AttemptResult::Deferred).sync(&engine).await;
    assert_eq!(handle.wait().await.unwrap().status, Status::Faulted);
    assert!(matches!(engine.runners().complete(&attempt.token, 0).await, Err(Error::NotFound(_))));
    engine.retry(handle.id()).await.unwrap();
    assert_eq!(runner.take(&engine).await.idempotency_key, attempt.idempotency_key);
}

#[tokio::test(start_paused = true)]
async fn a_function_that_ignores_its_cancel_is_shown_to_use_its_slot() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    let (handle, in_use) =
        (call(&engine, 1).await.unwrap(), async || engine.runners().pools().await.unwrap()[0].running);
    let attempt = runner.take(&engine).await;
    engine.cancel(handle.id()).await.unwrap();
    assert_eq!(runner.poll(&engine).await.cancels, [&*attempt.token]);
    assert_eq!(in_use().await, 1);
    runner.forget(&attempt).sync(&engine).await;
    assert_eq!(in_use().await, 0);
}

#[tokio::test(start_paused = true)]
async fn progress_in_which_a_secret_was_hidden_is_given_to_no_runner() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = world.builder(&[]).secret("key", "zq-planted-secret").open().await.unwrap();
    begin(&engine, &flow_with("pool: main", "- it: { call: f }"), json!({})).await;
    let mut attempt = runner.take(&engine).await;
    for (reported, given) in [(r#""?key=zq-planted-secret""#, None), (r#""?key=***""#, Some(r#""?key=***""#))] {
        runner.next.progress.push((attempt.token.clone(), reported.to_owned()));
        runner.sync(&engine).await;
        attempt = runner.forget(&attempt).take(&engine).await;
        assert_eq!(attempt.last_progress.as_ref().map(|it| it.as_str()), given);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deferred_call_loses_its_token_when_another_instance_takes_over() {
    let (world, mut runner) = (World::new(), Runner::new("a", 2));
    let engine = open(&world, &[]).await;
    let (id, token) = faulted_beside_a_deferred_call(&engine, &mut runner).await;
    engine.apply(id, Command::rerun("both")).await.unwrap();
    assert!(matches!(engine.runners().complete(&token, 0).await, Err(Error::NotFound(_))));
}

#[tokio::test(start_paused = true)]
async fn a_deferred_call_loses_its_token_when_its_parent_replaces_the_child() {
    let (world, mut runner) = (World::new(), Runner::new("a", 2));
    let engine = open(&world, &[]).await;
    engine.deploy(&flow_with("pool: main", FORK)).await.unwrap();
    let child = "it: { run: { workflow: { namespace: test, name: own, version: latest } } }";
    begin(&engine, &flow("parent", &format!("- t: {{ try: [{child}], catch: {{ retry: {{}} }} }}")), json!({})).await;
    let [a, b] = runner.poll(&engine).await.attempts.try_into().unwrap();
    runner.end(&a, AttemptResult::Deferred).sync(&engine).await;
    runner.end(&b, AttemptResult::Error(Fault::new("urn:no", 400))).sync(&engine).await;
    assert_eq!(runner.poll(&engine).await.attempts[0].idempotency_key, a.idempotency_key);
    assert!(matches!(engine.runners().complete(&a.token, 0).await, Err(Error::NotFound(_))));
}
