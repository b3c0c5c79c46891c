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
