//! Flows as code, with a runner whose every entry a test writes by hand.

use penstock::{Assignment, AttemptResult, Command, Engine, Error, Event, Fault, FlowReport, Handle, Priority, Status};
use serde_json::{Value, json};

use crate::rig::*;
use crate::runner::{Runner, pause};

const FUNCTION: &str = "test/code@1.0.0";

async fn open(world: &World, settings: &[&str]) -> Engine {
    let engine = world.open(settings).await;
    engine.runners().register("main", json!({ "flow": "test/code", "version": "1.0.0" }), None).await.unwrap();
    engine
}

async fn start(engine: &Engine) -> Handle {
    engine.start("test/code", json!({})).await.unwrap()
}

fn step(id: &str, output: impl Into<Value>) -> Value {
    json!({ "id": id, "took": 0.001, "output": output.into() })
}

fn request(id: &str, begin: Value) -> Value {
    json!({ "id": id, "begin": begin })
}

/// An attempt of a flow, on a runner with one slot.
struct Function {
    runner: Runner,
    attempt: Assignment,
    journal: Vec<Value>,
    saved: u64,
    must_yield: bool,
}

impl Function {
    async fn take(engine: &Engine) -> Self {
        Self::take_on(Runner::new("a", 1).offering("main", &[FUNCTION]), engine).await
    }

    async fn take_on(mut runner: Runner, engine: &Engine) -> Self {
        let attempt = loop {
            if let Some(attempt) = runner.poll(engine).await.attempts.pop() {
                break attempt;
            }
        };
        let mut function = Self { runner, attempt, journal: Vec::new(), saved: 0, must_yield: false };
        while (function.journal.len() as u64) < function.attempt.journal.unwrap() {
            function.exchange(engine, &[]).await;
        }
        function
    }

    fn report(&mut self, entries: &[Value]) {
        let mut report = FlowReport::default();
        (report.token, report.seen, report.saved) = (self.attempt.token.clone(), self.journal.len() as u64, self.saved);
        report.entries = entries.iter().map(Value::to_string).collect();
        self.runner.next.flows.push(report);
        self.saved += entries.len() as u64;
    }

    async fn exchange(&mut self, engine: &Engine, entries: &[Value]) {
        self.report(entries);
        for news in self.runner.poll(engine).await.flows {
            assert_eq!(news.after, self.journal.len() as u64);
            self.journal.extend(news.entries.iter().map(|entry| entry.parse::<Value>().unwrap()));
            self.must_yield = news.must_yield;
        }
    }

    async fn outcome(&mut self, engine: &Engine, id: &str) -> Value {
        loop {
            let is_outcome = |it: &&Value| it["id"] == id && (it.get("output").is_some() || it.get("error").is_some());
            let counting = self.journal.rsplit(|entry| entry["retry"] == id).next().unwrap();
            if let Some(entry) = counting.iter().find(is_outcome) {
                return entry.clone();
            }
            self.exchange(engine, &[]).await;
        }
    }

    async fn call(&mut self, engine: &Engine, id: &str, begin: Value) -> Value {
        self.exchange(engine, &[request(id, begin)]).await;
        self.outcome(engine, id).await
    }

    /// The runner then takes no more work until it is polled.
    async fn end(mut self, engine: &Engine, result: AttemptResult) -> Runner {
        self.runner.end(&self.attempt, result);
        let mut request = self.runner.request();
        (request.at_once, request.free) = (true, 0);
        assert!(self.runner.send(engine, request).await.refused.is_empty());
        self.runner
    }

    async fn wait_for(mut self, engine: &Engine, entries: &[Value]) -> Runner {
        let seen = Some(self.journal.len() as u64);
        self.report(entries);
        self.end(engine, AttemptResult::Paused { seen }).await
    }

    async fn finish(self, engine: &Engine, output: impl Into<Value>) -> Runner {
        self.end(engine, AttemptResult::Output(output.into().to_string())).await
    }

    async fn fail(self, engine: &Engine, error: Value) -> Runner {
        self.end(engine, AttemptResult::Error(Fault::reported(&error.to_string()).unwrap())).await
    }
}

async fn history(engine: &Engine, handle: &Handle) -> Vec<String> {
    let (mut cursor, mut entries) = (None, Vec::new());
    loop {
        let page = engine.history(handle.id(), cursor.as_deref()).await.unwrap();
        entries.extend(page.items.iter().map(|it| format!("{} {} {}", it.task, it.kind, it.status)));
        cursor = page.next_cursor;
        if cursor.is_none() {
            return entries;
        }
    }
}

async fn ended(engine: &Engine, handle: &Handle) -> penstock::Instance {
    engine.handle(handle.id()).wait().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn steps_are_saved_once_and_a_wait_frees_the_slot_until_it_ends() {
    for unload in ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"] {
        let world = World::new();
        let engine = open(&world, &[unload]).await;
        let handle = start(&engine).await;
        let mut first = Function::take(&engine).await;
        first.exchange(&engine, &[step("a/b#1", 1)]).await;
        first.saved = 0;
        first.exchange(&engine, &[step("a/b#1", 1), step("c#1", 2)]).await;
        assert_eq!(first.journal, [step("a/b#1", 1), step("c#1", 2)]);
        let key = first.attempt.idempotency_key.clone();
        let runner = first.wait_for(&engine, &[request("nap#1", json!({ "sleep": "2s" }))]).await;
        pause(100).await;
        let waits = look(&engine, handle.id()).await.waiting_for;
        assert_eq!(Vec::from_iter(waits.iter().map(|it| (&*it.task, it.kind))), [("/do/0/nap", "timer")]);

        let second = Function::take_on(runner, &engine).await;
        assert_eq!((world.now() / 100, &second.attempt.idempotency_key), (20, &key));
        assert_eq!(second.journal[3], json!({ "id": "nap#1", "output": null }));
        second.finish(&engine, "done").await;
        assert_eq!(ended(&engine, &handle).await.output.unwrap().parse::<Value>().unwrap(), "done");
        let expected = [
            "/do/0/a~1b step completed",
            "/do/0/c step completed",
            "/do/0/nap wait completed",
            "/do/0/code function completed",
        ];
        assert_eq!(history(&engine, &handle).await, expected);
        engine.delete(handle.id()).await.unwrap();
        assert_eq!(world.count("ps_journal"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_journal_comes_whole_in_pages_and_so_does_its_history() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    let handle = start(&engine).await;
    let mut first = Function::take(&engine).await;
    let steps =
        Vec::from_iter((1..=2500).map(|n| step(&format!("s#{n}"), "x".repeat(if n < 6 { 1 << 20 } else { 1 }))));
    first.exchange(&engine, &steps).await;
    let runner = first.end(&engine, AttemptResult::Paused { seen: None }).await;
    let second = Function::take_on(runner, &engine).await;
    assert!(second.journal == steps);
    second.finish(&engine, 0).await;
    ended(&engine, &handle).await;
    assert_eq!(history(&engine, &handle).await.len(), 2501);
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_has_missed_an_entry_does_not_leave_the_flow_idle() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    start(&engine).await;
    let mut first = Function::take(&engine).await;
    first.exchange(&engine, &[request("nap#1", json!({ "sleep": 0.1 }))]).await;
    pause(500).await;
    let runner = first.wait_for(&engine, &[]).await;
    assert_eq!(Function::take_on(runner, &engine).await.journal.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_correlated_listen_takes_an_event_from_before_any_flow_had_asked_for_its_kind() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    start(&engine).await;
    let mut function = Function::take(&engine).await;
    for (kind, subject) in
        [("payXsettled", 7), ("pay.settled", 7)].into_iter().chain((8..300).map(|n| ("pay.settled", n)))
    {
        engine.publish(Event::new(kind, json!([kind, subject])).with("subject", subject.to_string())).await.unwrap();
    }
    let listen = json!({ "listen": { "type": "pay.settled", "correlate": { ".subject": 7 }, "timeout": "1s" } });
    assert_eq!(function.call(&engine, "paid#1", listen.clone()).await["output"], json!(["pay.settled", 7]));
    assert_eq!(function.call(&engine, "paid#2", listen).await["error"]["status"], 408);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_a_lost_listen_has_taken_goes_to_the_next_equal_one() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    start(&engine).await;
    let (mut function, listen) = (Function::take(&engine).await, json!({ "listen": { "type": "${ odd(" } }));
    function.exchange(&engine, &[request("note#1", listen.clone())]).await;
    pause(100).await;
    engine.publish(Event::new("other", "no")).await.unwrap();
    engine.publish(Event::new("${ odd(", "yes")).await.unwrap();
    assert_eq!(function.outcome(&engine, "note#1").await["output"], "yes");
    function.exchange(&engine, &[json!({ "id": "note#1", "abandon": true })]).await;
    assert_eq!(function.call(&engine, "note#2", listen.clone()).await["output"], "yes");

    // After a cancel the function abandons its calls with an error. One whose event came first has had that event.
    function.exchange(&engine, &[json!({ "id": "note#2", "abandon": true, "error": {} })]).await;
    let listens =
        |counts: std::ops::Range<u32>| Vec::from_iter(counts.map(|n| request(&format!("note#{n}"), listen.clone())));
    function.exchange(&engine, &listens(10..40)).await;
    pause(100).await;
    for n in 0..30 {
        engine.publish(Event::new("${ odd(", n)).await.unwrap();
    }
    function.outcome(&engine, "note#10").await;
    let abandons = Vec::from_iter((10..40).map(|n| json!({ "id": format!("note#{n}"), "abandon": true })));
    function.exchange(&engine, &[abandons, listens(40..70)].concat()).await;
    let mut taken = Vec::new();
    for n in 40..70 {
        taken.extend(function.outcome(&engine, &format!("note#{n}")).await["output"].as_u64());
    }
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(0..30));
}

#[tokio::test(start_paused = true)]
async fn a_flow_emits_publishes_state_and_awaits_a_child_with_its_data_as_data() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    engine.deploy(&flow("echo", "- it: { set: '${ . }' }")).await.unwrap();
    let (handle, text) = (start(&engine).await, json!({ "text": "${ 1 + 1 }" }));
    let mut function = Function::take(&engine).await;
    let event = function.call(&engine, "tell#1", json!({ "emit": { "type": "told", "data": text } })).await;
    assert_eq!((&event["output"]["data"], &event["output"]["source"]), (&text, &json!("/test/code/1.0.0")));
    function.call(&engine, "state#1", json!({ "state": text })).await;
    assert_eq!(engine.state(handle.id()).await.unwrap().context.unwrap().parse::<Value>().unwrap(), text);
    let child = function.call(&engine, "echo#1", json!({ "child": { "flow": "test/echo", "input": text } })).await;
    assert_eq!(child["output"], text);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_wrong_ends_with_its_reason_and_a_malformed_entry_fails_the_flow() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    let handle = start(&engine).await;
    let mut function = Function::take(&engine).await;
    let wrong = [
        (json!({ "sleep": "soon" }), "soon"),
        (json!({ "dance": 1 }), "`dance` is not supported"),
        (json!({ "listen": { "type": "t", "correlate": { "(": 1 } } }), "not a jq expression"),
        (json!({ "listen": { "type": "t", "correlate": { ".subject": null } } }), "null"),
        (json!({ "child": { "flow": "test/missing" } }), "no flow `test/missing`"),
        (json!({ "emit": { "data": 1 } }), "`type`"),
        (json!({ "state": (0..100).fold(json!(0), |inner, _| json!([inner])) }), "cannot be taken"),
        (json!({ "permit": "missing" }), "there is no limit `missing`"),
    ];
    for (n, (begin, reason)) in (1..).zip(wrong) {
        let detail = function.call(&engine, &format!("it#{n}"), begin).await["error"]["detail"].to_string();
        assert!(detail.contains(reason), "{detail}");
    }
    function.exchange(&engine, &[json!({ "id": "no count", "took": 0, "output": 1 })]).await;
    assert!(ended(&engine, &handle).await.error.unwrap().detail.unwrap().contains("malformed entry"));
}

#[tokio::test(start_paused = true)]
async fn a_permit_is_held_until_it_is_abandoned() {
    let world = World::new();
    let engine = open(&world, &["limits.vendor.concurrency=1"]).await;
    start(&engine).await;
    let (mut function, permit) = (Function::take(&engine).await, json!({ "permit": "vendor" }));
    function.call(&engine, "a#1/permit", permit.clone()).await;
    function.exchange(&engine, &[request("b#1/permit", permit)]).await;
    function.exchange(&engine, &[]).await;
    assert_eq!(function.journal.len(), 3);
    function.exchange(&engine, &[json!({ "id": "a#1/permit", "abandon": true })]).await;
    assert_eq!(function.outcome(&engine, "b#1/permit").await["output"], Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_saved_step_is_answered_with_yield_only_while_higher_work_waits() {
    for (setting, yields) in [("queue.preempt.enabled=true", true), ("queue.preempt.enabled=false", false)] {
        let world = World::new();
        let engine = open(&world, &[setting]).await;
        let at = async |level| engine.start("test/code", json!({})).priority(level).await.unwrap();
        let low = at(Priority::Low).await;
        let mut function = Function::take(&engine).await;
        at(Priority::Low).await;
        pause(10).await;
        function.exchange(&engine, &[step("s#1", 1)]).await;
        assert!(!function.must_yield);
        let high = at(Priority::High).await;
        pause(10).await;
        function.exchange(&engine, &[step("s#2", 2)]).await;
        assert_eq!(function.must_yield, yields);
        let runner = function.end(&engine, AttemptResult::Paused { seen: None }).await;
        let urgent = Function::take_on(runner, &engine).await;
        assert_eq!(urgent.attempt.instance, high.id());
        let resumed = Function::take_on(urgent.finish(&engine, 0).await, &engine).await;
        assert_eq!((resumed.attempt.instance, resumed.journal.len()), (low.id(), 2));
        assert_eq!(look(&engine, low.id()).await.preemptions, u32::from(yields));
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspended_flow_yields_and_stays_out_of_line_until_it_is_resumed() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    let handle = start(&engine).await;
    let mut function = Function::take(&engine).await;
    engine.suspend(handle.id()).await.unwrap();
    function.exchange(&engine, &[step("s#1", 1)]).await;
    assert!(function.must_yield);
    let mut runner = function.end(&engine, AttemptResult::Paused { seen: None }).await;
    assert!(runner.poll(&engine).await.attempts.is_empty());
    engine.resume(handle.id()).await.unwrap();
    assert_eq!(Function::take_on(runner, &engine).await.journal.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_wakes_an_idle_flow_to_clean_up_and_ends_one_that_has_never_run() {
    for unload in ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"] {
        let world = World::new();
        let engine = open(&world, &[unload]).await;
        engine.deploy(&flow("slow", "- nap: { wait: PT1H }")).await.unwrap();
        let handle = start(&engine).await;
        let child = request("slow#1", json!({ "child": { "flow": "test/slow" } }));
        let runner = Function::take(&engine).await.wait_for(&engine, &[child]).await;
        let unbegun = start(&engine).await;
        pause(100).await;
        let child = look(&engine, handle.id()).await.waiting_for[0].child.unwrap();
        engine.cancel(unbegun.id()).await.unwrap();
        assert_eq!(ended(&engine, &unbegun).await.status, Status::Cancelled);

        engine.cancel(handle.id()).await.unwrap();
        let mut function = Function::take_on(runner, &engine).await;
        assert_eq!(function.journal[1], json!({ "cancel": true }));
        function.call(&engine, "pause#1", json!({ "sleep": 1 })).await;
        assert!(look(&engine, handle.id()).await.is_cancelling);
        function.fail(&engine, json!({ "type": "urn:penstock:cancelled", "status": 499 })).await;
        assert_eq!([ended(&engine, &handle).await.status, look(&engine, child).await.status], [Status::Cancelled; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_names_its_step_and_retry_skip_and_cancel_go_on_from_there() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    let (handle, error) = (start(&engine).await, json!({ "status": 402, "step": "pay#1" }));
    let failed = json!({ "id": "pay#1", "took": 0, "error": { "status": 402 } });
    let mut function = Function::take(&engine).await;
    function.exchange(&engine, &[step("hold#1", 1), failed.clone()]).await;
    let runner = function.fail(&engine, error.clone()).await;
    assert_eq!(ended(&engine, &handle).await.error.unwrap().instance.unwrap(), "/do/0/pay");
    assert!(matches!(engine.apply(handle.id(), Command::retry().input(1)).await, Err(Error::InvalidRequest(_))));

    engine.retry(handle.id()).await.unwrap();
    let mut function = Function::take_on(runner, &engine).await;
    assert_eq!(function.journal[2..], [json!({ "retry": "pay#1" })]);
    function.exchange(&engine, &[failed]).await;
    let runner = function.fail(&engine, error).await;
    ended(&engine, &handle).await;

    engine.apply(handle.id(), Command::skip().output("by hand")).await.unwrap();
    let mut function = Function::take_on(runner, &engine).await;
    assert_eq!(function.outcome(&engine, "pay#1").await["output"], "by hand");
    function.fail(&engine, json!({})).await;
    ended(&engine, &handle).await;
    engine.cancel(handle.id()).await.unwrap();
    assert_eq!(ended(&engine, &handle).await.status, Status::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn a_retry_continues_the_child_that_faulted_and_a_wait_can_be_skipped() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    engine.runners().register("main", json!({ "flow": "test/kid", "version": "1.0.0" }), None).await.unwrap();
    let (handle, child) = (start(&engine).await, json!({ "child": { "flow": "test/kid" } }));
    let mut parent = Function::take(&engine).await;
    parent.exchange(&engine, &[request("kid#1", child.clone())]).await;
    let kid = Function::take_on(Runner::new("b", 1).offering("main", &["test/kid@1.0.0"]), &engine).await;
    let (first, kids_runner) = (kid.attempt.instance, kid.fail(&engine, json!({ "status": 418 })).await);
    assert_eq!(parent.outcome(&engine, "kid#1").await["error"]["status"], 418);
    let runner = parent.fail(&engine, json!({ "step": "kid#1" })).await;
    ended(&engine, &handle).await;

    engine.retry(handle.id()).await.unwrap();
    let mut parent = Function::take_on(runner, &engine).await;
    parent.exchange(&engine, &[request("kid#1", child)]).await;
    let kid = Function::take_on(kids_runner, &engine).await;
    assert_eq!(kid.attempt.instance, first);
    kid.finish(&engine, "mended").await;
    assert_eq!(parent.outcome(&engine, "kid#1").await["output"], "mended");

    assert!(matches!(engine.apply(handle.id(), Command::skip()).await, Err(Error::InvalidRequest(_))));
    parent.exchange(&engine, &[request("pay#1/try2", json!({ "sleep": 3600 }))]).await;
    pause(100).await;
    assert!(matches!(engine.apply(handle.id(), Command::skip().output(1)).await, Err(Error::InvalidRequest(_))));
    engine.apply(handle.id(), Command::skip()).await.unwrap();
    parent.outcome(&engine, "pay#1/try2").await;
    parent.exchange(&engine, &[request("ok#1", json!({ "listen": { "type": "approved" } }))]).await;
    pause(100).await;
    engine.apply(handle.id(), Command::skip().output([1])).await.unwrap();
    assert_eq!(parent.outcome(&engine, "ok#1").await["output"], json!([1]));
}

#[tokio::test(start_paused = true)]
async fn a_rerun_has_the_outcomes_from_before_its_step_and_new_keys() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    let handle = start(&engine).await;
    let mut function = Function::take(&engine).await;
    function.call(&engine, "state#1", json!({ "state": "early" })).await;
    let open = request("nap#1", json!({ "sleep": 60 }));
    function.exchange(&engine, &[step("s#1", 1), open, step("s#2", 2), step("last#1", 3)]).await;
    let key = function.attempt.idempotency_key.clone();
    let runner = function.finish(&engine, 0).await;
    ended(&engine, &handle).await;
    let refused = engine.apply(handle.id(), Command::rerun("lost")).await.unwrap_err();
    assert!(refused.to_string().contains("did you mean `last`"), "{refused}");
    let refused = engine.apply(handle.id(), Command::rerun("something else")).await.unwrap_err();
    assert!(refused.to_string().contains("`state`, `s`, `nap`, `last`"), "{refused}");
    engine.apply(handle.id(), Command::rerun("s")).await.unwrap();
    let again = Function::take_on(runner, &engine).await;
    assert_eq!(again.journal[2..], [json!({ "id": "s#1", "output": 1 })]);
    assert_ne!(again.attempt.idempotency_key, key);
    assert_eq!(engine.state(again.attempt.instance).await.unwrap().context.unwrap().parse::<Value>().unwrap(), "early");
}

#[tokio::test(start_paused = true)]
async fn an_instance_runs_only_in_its_version_until_it_is_migrated() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    let handle = start(&engine).await;
    let mut function = Function::take(&engine).await;
    function.exchange(&engine, &[step("s#1", 1), request("nap#1", json!({ "sleep": 5 }))]).await;
    let key = function.attempt.idempotency_key.clone();
    function.end(&engine, AttemptResult::Paused { seen: None }).await;
    engine.runners().register("main", json!({ "flow": "test/code", "version": "2.0.0" }), None).await.unwrap();
    let mut newer = Runner::new("b", 1).offering("main", &["test/code@2.0.0"]);
    assert!(newer.poll(&engine).await.attempts.is_empty());
    engine.apply(handle.id(), Command::migrate()).await.unwrap();
    let mut function = Function::take_on(newer, &engine).await;
    function.outcome(&engine, "nap#1").await;
    assert_eq!((function.journal.len(), function.attempt.idempotency_key, world.now() / 100), (3, key, 50));
}

#[tokio::test(start_paused = true)]
async fn a_registration_takes_effect_and_stays_within_its_pools() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    engine.deploy(&flow("yaml", "- it: { set: { a: 1 } }")).await.unwrap();
    let own = ["other".to_owned()];
    for (name, version, own) in
        [("test/yaml", "1.0.0", None), ("test/yaml", "2.0.0", Some(&own[..])), ("test/code", "2.0.0", Some(&own))]
    {
        let refused = engine.runners().register("other", json!({ "flow": name, "version": version }), own).await;
        assert!(matches!(refused, Err(Error::NotAllowed(_))), "{name} {version}");
    }
    let file = engine.flows().get("test/code").await.unwrap().source;
    assert!(matches!(engine.replace(&file).await, Err(Error::InvalidFlow(_))));
    let registration = json!({
        "flow": "test/code", "version": "1.0.0", "priority": "high", "labels": { "who": "${ .who }" },
        "input_schema": { "required": ["who"] }, "schedule": { "every": "PT2S", "input": { "who": "clock" } },
    });
    engine.runners().register("main", registration, None).await.unwrap();
    assert_eq!(ended(&engine, &start(&engine).await).await.error.unwrap().status, 400);
    let scheduled = Function::take(&engine).await.attempt;
    assert_eq!((scheduled.priority, world.now() / 100), (Priority::High, 20));
    assert_eq!(look(&engine, scheduled.instance).await.labels["who"], "clock");
}

#[tokio::test(start_paused = true)]
async fn a_cancel_runs_the_clean_up_of_a_flow_that_was_migrated_while_it_was_suspended() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    let (handle, nap) = (start(&engine).await, request("nap#1", json!({ "sleep": 60 })));
    Function::take(&engine).await.wait_for(&engine, &[step("hold#1", 1), nap]).await;
    engine.suspend(handle.id()).await.unwrap();
    engine.runners().register("main", json!({ "flow": "test/code", "version": "2.0.0" }), None).await.unwrap();
    engine.apply(handle.id(), Command::migrate()).await.unwrap();
    engine.cancel(handle.id()).await.unwrap();
    let function = Function::take_on(Runner::new("b", 1).offering("main", &["test/code@2.0.0"]), &engine).await;
    assert_eq!(function.journal.last(), Some(&json!({ "cancel": true })));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_reaches_the_child_whose_error_faulted_the_flow() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    engine.deploy(&flow("bad", "- it: { raise: { error: { type: 'urn:no', status: 400 } } }")).await.unwrap();
    let (handle, mut function) = (start(&engine).await, Function::take(&engine).await);
    function.call(&engine, "bad#1", json!({ "child": { "flow": "test/bad" } })).await;
    function.fail(&engine, json!({ "step": "bad#1" })).await;
    ended(&engine, &handle).await;
    engine.cancel(handle.id()).await.unwrap();
    ended(&engine, &handle).await;
    let all = engine.instances(penstock::Query::default()).await.unwrap().items;
    assert_eq!(Vec::from_iter(all.iter().map(|it| it.status)), [Status::Cancelled; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_breaks_the_protocol_does_not_leave_a_flow_stuck() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    let (handle, mut function) = (start(&engine).await, Function::take(&engine).await);
    function.report(&[]);
    function.report(&[]);
    assert!(matches!(engine.runners().sync("a", function.runner.request()).await, Err(Error::InvalidRequest(_))));
    function.saved = 5;
    function.exchange(&engine, &[step("s#6", 6)]).await;
    assert_eq!(function.runner.next.cancelled, [&*function.attempt.token]);
    function.runner.forget(&function.attempt);
    let again = Function::take_on(function.runner, &engine).await;
    assert!(again.journal.is_empty());
    again.end(&engine, AttemptResult::Deferred).await;
    assert!(ended(&engine, &handle).await.error.unwrap().detail.unwrap().contains("cannot be deferred"));
}
