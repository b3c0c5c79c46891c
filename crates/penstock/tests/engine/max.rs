//! The limits that reach into the store, and what lowering any limit does to what is stored.

use penstock::{Error, Event, Status};
use serde_json::{Value, json};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn history_keeps_its_newest_part_and_the_instance_goes_on() {
    let world = World::new();
    let engine = world.open(&["max.history=2KiB"]).await;
    let handle = job(&engine, "long", 100, 1).await.unwrap();
    let id = handle.id();
    assert_eq!(output(handle).await["done"].as_array().unwrap().len(), 100);
    let history = engine.history(id, None).await.unwrap().items;
    assert!((2..30).contains(&history.len()), "{}", history.len());
    assert_eq!(history.last().unwrap().task, "/do/1/steps");
}

#[tokio::test(start_paused = true)]
async fn a_full_inbox_refuses_what_is_sent_and_faults_on_what_is_published_but_loses_nothing() {
    let world = World::new();
    let engine = world.open(&["max.inbox=3"]).await;
    let tasks = "
- both:
    fork:
      branches:
        - notes:
            listen: { to: { any: [ with: { type: note } ], until: 'length == 6' } }
            foreach: { do: [ nap: { wait: PT1M } ] }
        - other: { listen: { to: { one: { with: { type: other } } } } }";
    let sleeper = begin(&engine, &flow("sleeper", "- nap: { wait: P1D }"), json!({})).await;
    for _ in 0..3 {
        engine.send(sleeper.id(), Event::new("note", 0)).await.unwrap();
    }
    let refused = engine.send(sleeper.id(), Event::new("note", 0)).await;
    assert!(matches!(&refused, Err(Error::Busy(cause)) if cause.contains("`max.inbox`")), "{refused:?}");

    let mut listener = begin(&engine, &flow("listener", tasks), json!({})).await;
    // In one batch, since a listener that has faulted with a full inbox takes no more.
    futures_util::future::try_join_all((0..6).map(|number| engine.publish(Event::new("note", number)))).await.unwrap();
    let faulted = listener.wait().await.unwrap();
    assert!(faulted.error.unwrap().detail.unwrap().contains("`max.inbox`"));
    engine.shutdown().await;

    let engine = world.open(&[]).await;
    engine.retry(faulted.id).await.unwrap();
    engine.send(faulted.id, Event::new("other", 9)).await.unwrap();
    assert_eq!(output(engine.handle(faulted.id)).await, json!([[0, 1, 2, 3, 4, 5], [9]]));
}

#[tokio::test(start_paused = true)]
async fn what_is_stored_stays_readable_under_lower_limits_and_goes_on_once_they_are_raised() {
    let world = World::new();
    let engine = world.open(&["max.nesting=120"]).await;
    let nested = (0..110).fold(json!("x".repeat(5000)), |inner, _| json!([inner]));
    let tasks = format!(
        "- keep: {{ set: {{ kept: '${{ [.] }}', literal: {} }} }}
- nap: {{ wait: PT1M }}
- hear: {{ listen: {{ to: {{ one: {{ with: {{ type: note }} }} }} }}, output: {{ as: '[$input.kept[0], .[0]]' }} }}",
        nested
    );
    let mut ids = Vec::new();
    for _ in 0..2 {
        let id = begin(&engine, &flow("deep", &tasks), nested.clone()).await.id();
        engine.send(id, Event::new("note", &nested)).await.unwrap();
        ids.push(id);
    }
    engine.suspend(ids[1]).await.unwrap();
    engine.shutdown().await;

    let lowered = [
        (["max.flow=1KiB", "max.input=1KiB", "max.event=1KiB", "max.value=1KiB"], "`max.value`"),
        (["max.nesting=10", "max.instance=1KiB", "max.history=1KiB", "max.inbox=1"], "`max.instance`"),
    ];
    for (id, (settings, cause)) in ids.iter().zip(lowered) {
        let engine = world.builder(&settings).open().await.unwrap();
        _ = engine.resume(*id).await;
        let stopped = engine.handle(*id).wait().await.unwrap();
        assert!(stopped.status == Status::Faulted && format!("{:?}", stopped.error).contains(cause), "{stopped:?}");
        assert!(!engine.history(*id, None).await.unwrap().items.is_empty());
        engine.shutdown().await;
    }

    let engine = world.open(&["max.nesting=120"]).await;
    for id in ids {
        engine.retry(id).await.unwrap();
        assert_eq!(output(engine.handle(id)).await, Value::Array(vec![nested.clone(); 2]));
    }
}
