//! Deploying, starting and listing.

use penstock::{Error, Query};
use serde_json::json;

use crate::rig::*;

fn constant(version: &str, value: u64) -> String {
    flow("constant", &format!("- pause: {{ wait: PT1S }}\n- it: {{ set: {{ value: {value} }} }}"))
        .replace("1.0.0", version)
}

#[tokio::test(start_paused = true)]
async fn a_key_gives_one_instance_however_many_start_it_at_once() {
    for settings in [workers(4), workers(1)] {
        let world = World::new();
        let engine = world.open(&settings).await;
        let starts = (0..20).map(|_| blip(&engine, "once", 10).key("k").into_future());
        let handles = futures_util::future::try_join_all(starts).await.unwrap();
        assert_eq!(handles.iter().filter(|handle| handle.is_new()).count(), 1);
        let id = handles[0].id();
        for handle in handles {
            assert_eq!((handle.id(), output(handle).await), (id, json!(0)));
        }
        assert_eq!(world.names(), ["once"]);
        let reordered: &serde_json::value::RawValue = serde_json::from_str(r#"{"name": "once", "ms": 10}"#).unwrap();
        assert_eq!(engine.start("test/blip", reordered).key("k").await.unwrap().id(), id);
        assert!(matches!(blip(&engine, "other", 10).key("k").await, Err(Error::KeyConflict(other)) if other == id));
        assert!(job(&engine, "another flow", 1, 1).key("k").await.unwrap().is_new());
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_keeps_the_content_that_it_began_with() {
    let world = World::new();
    let engine = world.open(&["persistence.time_to_unload=0s"]).await;
    assert!(engine.deploy(&constant("1.0.0", 1)).await.unwrap().changed);
    assert!(!engine.deploy(&format!("# a comment\n{}", constant("1.0.0", 1))).await.unwrap().changed);
    let old = engine.start("test/constant", ()).await.unwrap();
    assert!(matches!(engine.deploy(&constant("1.0.0", 2)).await, Err(Error::VersionConflict(_))));
    engine.replace(&constant("1.0.0", 2)).await.unwrap();
    let new = engine.start("test/constant", ()).await.unwrap();
    assert_eq!((output(old).await, output(new).await), (json!({ "value": 1 }), json!({ "value": 2 })));
}

#[tokio::test(start_paused = true)]
async fn a_name_means_the_highest_version_even_one_that_another_host_just_deployed() {
    let world = World::new();
    let (engine, other) = (world.open(&[]).await, world.open(&["queue.workers=0"]).await);
    let value = async |name| output(engine.start(name, ()).await.unwrap()).await["value"].clone();
    engine.deploy(&constant("1.9.0", 9)).await.unwrap();
    assert_eq!(value("test/constant").await, 9);
    other.deploy(&constant("1.10.0", 10)).await.unwrap();
    assert_eq!(value("test/constant").await, 10);
    assert_eq!(value("test/constant@1.9.0").await, 9);
    for (name, help) in [("test/constnat", "did you mean `test/constant`"), ("test/constant@2.0.0", "1.9.0, 1.10.0")] {
        let error = engine.start(name, ()).await.unwrap_err();
        assert!(matches!(&error, Error::FlowNotFound(message) if message.contains(help)), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flow_that_this_host_cannot_run_is_refused_at_deploy() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let shell = engine.deploy(&flow("shell", "- it: { run: { shell: { command: 'true' } } }")).await;
    assert!(matches!(shell, Err(Error::NotAllowed(_))), "{shell:?}");
    let Err(Error::InvalidFlow(invalid)) = engine.deploy(&flow("typo", "- it: { call: wrok }")).await else { panic!() };
    assert_eq!(
        (invalid.diagnostics[0].line, invalid.diagnostics[0].help.as_deref()),
        (3, Some("did you mean `work`?"))
    );
}

#[tokio::test(start_paused = true)]
async fn pages_hold_every_match_once() {
    let world = World::new();
    let engine = world.open(&["queue.workers=0"]).await;
    let mut expected: Vec<_> = flood(&engine, penstock::Priority::Low, 25, 1).await.iter().map(|it| it.id()).collect();
    flood(&engine, penstock::Priority::High, 5, 1).await;
    let (mut query, mut found) = (Query::default(), Vec::new());
    (query.flow, query.priority, query.limit) =
        (Some("test/blip@1.0.0".into()), Some(penstock::Priority::Low), Some(10));
    for is_last in [false, false, true] {
        let page = engine.instances(query.clone()).await.unwrap();
        found.extend(page.items.iter().map(|it| it.id));
        assert_eq!(page.next_cursor.is_none(), is_last);
        query.cursor = page.next_cursor;
    }
    expected.reverse();
    assert_eq!(found, expected);
}

#[tokio::test(start_paused = true)]
async fn a_start_for_later_is_listed_holds_nothing_outlives_a_crash_and_can_be_cancelled() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let later = async |name, ms| blip(&engine, name, 1).at(world.time(ms)).await.unwrap().id();
    let (kept, cancelled, paused) =
        (later("kept", 60_000).await, later("cancelled", 60_000).await, later("paused", 70_000).await);
    let waiting = look(&engine, kept).await;
    assert_eq!(
        (waiting.status, waiting.start_at, waiting.started_at),
        (penstock::Status::Waiting, Some(world.time(60_000)), None)
    );
    assert_eq!(world.count("ps_checkpoints") + world.count("ps_queue"), 0);
    engine.cancel(cancelled).await.unwrap();
    engine.suspend(paused).await.unwrap();
    engine.resume(paused).await.unwrap();
    engine.set_priority(kept, penstock::Priority::High).await.unwrap();
    engine.send_and_wait(kept, penstock::Event::new("early", ()), std::time::Duration::from_secs(1)).await.unwrap();
    crash(engine).await;
    let engine = world.open(&[]).await;
    output(engine.handle(paused)).await;
    output(blip(&engine, "past", 1).at(world.time(0)).await.unwrap()).await;
    assert_eq!(
        ["kept", "cancelled", "paused", "past"].map(|it| world.times(it)),
        [vec![60_000], vec![], vec![70_000], vec![70_001]]
    );
    assert_eq!(world.count("ps_admissions"), 0);
    let (spans, _) = engine.insight().timeline(kept).await.unwrap();
    assert_eq!((spans[0].kind, spans[0].to), (penstock::insight::SpanKind::Waiting, Some(world.time(60_000).into())));
}

#[tokio::test(start_paused = true)]
async fn a_start_with_an_event_makes_the_instance_if_need_be_and_never_drops_the_event() {
    let world = World::new();
    let hosts = [world.open(&[]).await, world.open(&[]).await];
    let listen = "- items: { listen: { to: { any: [{ with: { type: added } }], until: 'length == 4' } } }";
    hosts[0].deploy(&flow("cart", listen)).await.unwrap();
    let add = |n: usize| {
        let event = penstock::Event::new("added", n).with("id", n.to_string()).with("time", "2030-01-01T00:00:00Z");
        hosts[n % 2].start("test/cart", serde_json::json!({ "first": n })).key("cart-7").event(event)
    };
    let handles = futures_util::future::try_join_all([0, 1, 0].map(|n| add(n).into_future())).await.unwrap();
    assert_eq!((handles.iter().filter(|it| it.is_new()).count(), world.count("ps_instances")), (1, 1));
    add(2).foreground().await.unwrap();
    let mut items: Vec<usize> = add(3).await.unwrap().output().await.unwrap();
    items.sort_unstable();
    assert_eq!(items, [0, 1, 2, 3]);
    assert_eq!(add(3).await.unwrap().id(), handles[0].id());
    assert!(matches!(add(4).await, Err(penstock::Error::WrongStatus(_))));
    let invalid =
        hosts[0].start("test/cart", ()).event(penstock::Event::from_json(serde_json::json!({ "type": "added" })));
    assert_eq!((invalid.await.is_err(), world.count("ps_instances")), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn a_start_s_event_is_its_own_key_and_is_refused_if_another_event_has_its_id() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&flow("cart", "- item: { listen: { to: { one: { with: { type: added } } } } }")).await.unwrap();
    let add = |item: &str| engine.start("test/cart", ()).event(penstock::Event::new("added", item).with("id", "1"));
    let first = add("apple").await.unwrap();
    let id = first.id();
    output(first).await;
    assert_eq!(add("apple").await.unwrap().id(), id);
    let waiting = engine.start("test/cart", ()).key("known").await.unwrap();
    for key in ["known", "new"] {
        let refusal = add("pear").key(key).await.unwrap_err().to_string();
        assert!(refusal.contains("another event has this `source` and `id`"), "{refusal}");
    }
    assert_eq!((world.count("ps_instances"), look(&engine, waiting.id()).await.status.has_ended()), (2, false));
}
