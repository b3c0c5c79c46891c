//! An operator's retry of parents and children, clean-ups that fail, and stops that are still pending.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock::{Context, Engine, Fault, InstanceId, Query, Status};
use serde_json::{Value, json};

use crate::children::{child, instances_of};
use crate::rig::*;

/// A service whose operations can be broken and mended. Flows call it as `service`, with the operation as `op`.
#[derive(Default)]
struct Service {
    broken: HashSet<String>,
    calls: Vec<(String, String)>,
}

struct Rig {
    world: World,
    engine: Engine,
    service: Arc<Mutex<Service>>,
}

impl Rig {
    async fn new(settings: &[&str], broken: &[&str]) -> Self {
        let (world, broken) = (World::new(), broken.iter().map(|op| op.to_string()).collect());
        let service = Arc::new(Mutex::new(Service { broken, ..Service::default() }));
        let shared = service.clone();
        let serve = move |input: Value, context: Context| {
            let (op, service) = (input["op"].as_str().unwrap().to_owned(), &mut *shared.lock());
            let is_broken = service.broken.contains(&op);
            service.calls.push((op.clone(), context.idempotency_key()));
            async move { if is_broken { Err(Fault::new("urn:down", 503).into()) } else { Ok(op) } }
        };
        let engine = world.builder(settings).function("service", serve).open().await.unwrap();
        Self { world, engine, service }
    }

    async fn start(&self, tasks: &str) -> InstanceId {
        let id = begin(&self.engine, &flow("own", tasks), json!({})).await.id();
        self.pass_time().await;
        id
    }

    async fn pass_time(&self) {
        self.world.until(self.world.now() + 20_000).await;
    }

    fn mend(&self) {
        self.service.lock().broken.clear();
    }

    /// How many calls an operation had, and under how many keys.
    fn count(&self, op: &str) -> (usize, usize) {
        let calls = self.service.lock().calls.clone();
        let keys = Vec::from_iter(calls.into_iter().filter(|call| call.0 == op).map(|call| call.1));
        (keys.len(), HashSet::<&String>::from_iter(&keys).len())
    }

    async fn status(&self, id: InstanceId) -> Status {
        look(&self.engine, id).await.status
    }

    async fn children(&self) -> Vec<(InstanceId, Status)> {
        instances_of(&self.engine, "order").await.into_iter().rev().map(|it| (it.id, it.status)).collect()
    }
}

fn call(op: &str) -> String {
    format!("{op}: {{ call: service, with: {{ op: {op} }} }}")
}

fn order() -> String {
    flow("order", &format!("- {}\n- {}", call("charge"), call("ship")))
}

fn with_cleanup(tasks: &str, handler: &str) -> String {
    format!("- t: {{ metadata: {{ penstock: {{ catchCancel: true }} }}, try: [{tasks}], catch: {{ {handler} }} }}")
}

#[tokio::test(start_paused = true)]
async fn a_parent_and_its_failed_child_do_each_action_once_in_whatever_order_they_are_retried() {
    for steps in ["parent", "child, wait, parent", "child, parent", "parent, child", "child, wait, delete, parent"] {
        let rig = Rig::new(&[], &["ship"]).await;
        rig.engine.deploy(&order()).await.unwrap();
        let parent = rig.start(&format!("- c: {}", child("order", "{}"))).await;
        let (child, _) = rig.children().await[0];
        rig.mend();
        for step in steps.split(", ") {
            match step {
                "parent" => rig.engine.retry(parent).await.unwrap(),
                // Its parent may have continued it already.
                "child" => _ = rig.engine.retry(child).await,
                "delete" => rig.engine.delete(child).await.unwrap(),
                _ => rig.pass_time().await,
            }
        }
        assert_eq!(output(rig.engine.handle(parent)).await, "ship", "{steps}");
        assert_eq!((rig.count("charge"), rig.count("ship")), ((1, 1), (2, 1)), "{steps}");
        assert!(rig.children().await.iter().all(|it| *it == (child, Status::Completed)), "{steps}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_retry_continues_all_the_children_and_grandchildren_that_failed() {
    let rig = Rig::new(&[], &["ship"]).await;
    rig.engine.deploy(&order()).await.unwrap();
    rig.engine.deploy(&flow("middle", &format!("- c: {}", child("order", "{}")))).await.unwrap();
    let each = format!("for: {{ in: '[range(5)]' }}, do: [c: {}]", child("middle", "{}"));
    let parent = rig.start(&format!("- all: {{ metadata: {{ penstock: {{ concurrency: 5 }} }}, {each} }}")).await;
    rig.engine.retry(parent).await.unwrap();
    rig.pass_time().await;
    assert_eq!((rig.status(parent).await, rig.count("ship")), (Status::Faulted, (10, 5)));
    rig.mend();
    rig.engine.retry(parent).await.unwrap();
    output(rig.engine.handle(parent)).await;
    assert_eq!((rig.count("charge"), rig.count("ship"), rig.children().await.len()), ((5, 5), (15, 5), 5));
}

#[tokio::test(start_paused = true)]
async fn a_failed_child_that_was_deleted_is_started_again_with_its_keys() {
    let rig = Rig::new(&[], &["ship"]).await;
    rig.engine.deploy(&order()).await.unwrap();
    let parent = rig.start(&format!("- c: {}", child("order", "{}"))).await;
    rig.engine.delete(rig.children().await[0].0).await.unwrap();
    rig.mend();
    rig.engine.retry(parent).await.unwrap();
    output(rig.engine.handle(parent)).await;
    assert_eq!((rig.count("charge"), rig.count("ship")), ((2, 1), (2, 1)));
}

#[tokio::test(start_paused = true)]
async fn an_automatic_retry_repeats_a_child_s_keys_but_not_those_of_what_it_undid() {
    let again = format!("do: [{}, again: {{ raise: {{ error: '${{ $error }}' }} }}]", call("undo"));
    for (last, limit) in [(call("ship"), ""), ("nap: { wait: PT1H }".to_owned(), ", duration: PT1S")] {
        let rig = Rig::new(&[], &["ship"]).await;
        let booking = with_cleanup(&format!("{}, {last}", call("book")), &again);
        rig.engine.deploy(&flow("order", &format!("- {}\n{booking}", call("charge")))).await.unwrap();
        let retry = format!("retry: {{ limit: {{ attempt: {{ count: 2{limit} }} }} }}, do: []");
        let parent = rig.start(&format!("- t: {{ try: [c: {}], catch: {{ {retry} }} }}", child("order", "{}"))).await;
        assert_eq!(rig.status(parent).await, Status::Completed);
        assert_eq!(["charge", "book", "undo"].map(|op| rig.count(op)), [(3, 1), (3, 3), (3, 3)], "{last}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_a_timeout_does_not_wait_for_a_child_that_has_nothing_to_clean_up() {
    let rig = Rig::new(&[], &[]).await;
    rig.engine.deploy(&flow("order", &format!("- hang: {}", work("hang", 60_000)))).await.unwrap();
    let retry = "retry: { delay: PT1S, limit: { attempt: { count: 1, duration: PT1S } } }";
    rig.start(&format!("- t: {{ try: [c: {}], catch: {{ {retry} }} }}", child("order", "{}"))).await;
    let calls = rig.world.calls("hang");
    assert_eq!((rig.world.times("hang"), &calls[0].key), (vec![0, 2000], &calls[1].key));
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_parent_cleans_up_after_the_child_that_faulted_it() {
    let rig = Rig::new(&[], &["ship"]).await;
    let handler = format!("errors: {{ with: {{ status: 404 }} }}, do: [{}]", call("undo"));
    rig.engine.deploy(&flow("order", &with_cleanup(&call("ship"), &handler))).await.unwrap();
    let parent = rig.start(&format!("- c: {}", child("order", "{}"))).await;
    rig.engine.cancel(parent).await.unwrap();
    rig.pass_time().await;
    assert_eq!((rig.status(parent).await, rig.children().await[0].1), (Status::Cancelled, Status::Cancelled));
    assert_eq!(rig.count("undo"), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_clean_up_that_fails_faults_its_instance_and_the_parent_that_waits_for_it_until_a_retry() {
    let rig = Rig::new(&[], &["refund"]).await;
    let handler = format!("do: [{}, {}]", call("refund"), call("release"));
    rig.engine.deploy(&flow("order", &with_cleanup("nap: { wait: P1D }", &handler))).await.unwrap();
    let parent =
        rig.start(&with_cleanup(&format!("c: {}", child("order", "{}")), &format!("do: [{}]", call("close")))).await;
    rig.engine.cancel(parent).await.unwrap();
    rig.pass_time().await;
    for id in [parent, rig.children().await[0].0] {
        let it = look(&rig.engine, id).await;
        assert_eq!((it.status, it.is_cancelling, it.error.unwrap().status), (Status::Faulted, true, 503));
    }
    rig.mend();
    rig.engine.retry(parent).await.unwrap();
    rig.pass_time().await;
    assert_eq!((rig.status(parent).await, rig.children().await[0].1), (Status::Cancelled, Status::Cancelled));
    let ops = Vec::from_iter(rig.service.lock().calls.iter().map(|call| call.0.clone()));
    assert_eq!((ops.join(" "), rig.count("refund")), ("refund refund release close".to_owned(), (2, 1)));
}

#[tokio::test(start_paused = true)]
async fn a_forced_cancel_gives_up_a_clean_up_that_keeps_failing() {
    let rig = Rig::new(&[], &["refund"]).await;
    let id = rig.start(&with_cleanup("nap: { wait: P1D }", &format!("do: [{}]", call("refund")))).await;
    for _ in 0..2 {
        rig.engine.cancel(id).await.unwrap();
        rig.pass_time().await;
        assert_eq!(rig.status(id).await, Status::Faulted);
    }
    rig.engine.force_cancel(id).await.unwrap();
    assert_eq!((rig.status(id).await, rig.count("refund")), (Status::Cancelled, (2, 1)));
}

#[tokio::test(start_paused = true)]
async fn a_stop_shows_while_it_waits_for_an_action_and_a_listing_finds_a_pending_suspend() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let mut ids = Vec::new();
    for name in ["suspended", "cancelled", "left"] {
        ids.push(job(&engine, name, 2, 60_000).await.unwrap().id());
    }
    engine.suspend(ids[0]).await.unwrap();
    engine.cancel(ids[1]).await.unwrap();
    let shown =
        async |id| Some(look(&engine, id).await).map(|it| (it.status, it.is_suspending, it.is_cancelling)).unwrap();
    let running = |is_suspending, is_cancelling| (Status::Running, is_suspending, is_cancelling);
    assert_eq!(
        [shown(ids[0]).await, shown(ids[1]).await, shown(ids[2]).await],
        [running(true, false), running(false, true), running(false, false)]
    );
    let mut query = Query::default();
    (query.is_suspending, query.flow) = (true, Some("test/job".to_owned()));
    assert_eq!(Vec::from_iter(engine.instances(query).await.unwrap().items.iter().map(|it| it.id)), [ids[0]]);
    engine.resume(ids[0]).await.unwrap();
    assert_eq!(shown(ids[0]).await, running(false, false));
}

#[tokio::test(start_paused = true)]
async fn a_parent_waits_for_the_clean_up_of_a_child_at_any_depth_however_it_drops_it() {
    let next = format!("- {}", call("next"));
    for dropped in ["order", "middle"].map(|name| child(name, "{}")) {
        for tasks in [
            format!("- r: {{ fork: {{ compete: true, branches: [c: {dropped}, w: {{ wait: PT1S }}] }} }}\n{next}"),
            format!("- t: {{ try: [d: {{ timeout: {{ after: PT1S }}, do: [c: {dropped}] }}], catch: {{}} }}\n{next}"),
            format!("- c: {dropped}"),
        ] {
            let rig = Rig::new(&[], &["undo"]).await;
            rig.engine
                .deploy(&flow("order", &with_cleanup("nap: { wait: P1D }", &format!("do: [{}]", call("undo")))))
                .await
                .unwrap();
            rig.engine.deploy(&flow("middle", &format!("- c: {}", child("order", "{}")))).await.unwrap();
            let (parent, goes_on) = (rig.start(&tasks).await, tasks.contains("next"));
            if !goes_on {
                rig.engine.cancel(parent).await.unwrap();
                rig.pass_time().await;
            }
            assert_eq!((rig.status(parent).await, rig.count("next").0), (Status::Faulted, 0), "{tasks}");
            rig.mend();
            rig.engine.retry(parent).await.unwrap();
            rig.pass_time().await;
            let ended = if goes_on { Status::Completed } else { Status::Cancelled };
            assert_eq!((rig.status(parent).await, rig.count("undo")), (ended, (2, 1)), "{tasks}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_parent_that_has_yet_to_hear_of_its_child_s_fault_cleans_up_after_that_child() {
    let rig = Rig::new(&[], &["ship"]).await;
    let handler = format!("errors: {{ with: {{ status: 404 }} }}, do: [{}]", call("undo"));
    let tasks = with_cleanup(&format!("nap: {{ wait: PT30S }}, {}", call("ship")), &handler);
    rig.engine.deploy(&flow("order", &tasks)).await.unwrap();
    let parent = rig.start(&format!("- c: {}", child("order", "{}"))).await;
    rig.engine.suspend(parent).await.unwrap();
    rig.pass_time().await;
    rig.engine.cancel(parent).await.unwrap();
    rig.pass_time().await;
    assert_eq!((rig.status(parent).await, rig.count("undo")), (Status::Cancelled, (1, 1)));
}

#[tokio::test(start_paused = true)]
async fn a_child_that_another_has_replaced_is_not_retried_and_undoes_nothing() {
    let rig = Rig::new(&[], &["ship"]).await;
    let handler = format!("errors: {{ with: {{ status: 404 }} }}, do: [{}]", call("undo"));
    rig.engine.deploy(&flow("order", &with_cleanup(&call("ship"), &handler))).await.unwrap();
    rig.engine.deploy(&flow("middle", &format!("- c: {}", child("order", "{}")))).await.unwrap();
    let retry = "retry: { limit: { attempt: { count: 2 } } }";
    let parent = rig.start(&format!("- t: {{ try: [c: {}], catch: {{ {retry} }} }}", child("middle", "{}"))).await;
    rig.mend();
    let children = rig.children().await;
    for (replaced, _) in &children[..2] {
        assert!(matches!(rig.engine.retry(*replaced).await, Err(penstock::Error::Replaced)));
        rig.engine.cancel(*replaced).await.unwrap();
    }
    rig.engine.retry(children[2].0).await.unwrap();
    rig.engine.retry(parent).await.unwrap();
    output(rig.engine.handle(parent)).await;
    assert_eq!((rig.count("ship"), rig.count("undo").0), ((4, 1), 0));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_does_not_start_an_action_that_was_waiting_for_a_worker() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let steps = format!("a: {}, b: {}", work("first", 100), work("second", 100));
    engine.deploy(&flow("own", &with_cleanup(&steps, &format!("do: [u: {}]", work("undo", 1))))).await.unwrap();
    let low = engine.start("test/own", json!({})).priority(penstock::Priority::Low).await.unwrap();
    blip(&engine, "urgent", 5000).priority(penstock::Priority::High).await.unwrap();
    world.until(1000).await;
    engine.cancel(low.id()).await.unwrap();
    world.until(10_000).await;
    assert_eq!(world.names(), ["first", "urgent", "undo"]);
}
