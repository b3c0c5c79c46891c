//! What cannot be stored, or may be killing its hosts, does not take other instances with it.

use futures_util::future::join_all;
use penstock::{Error, Event, Priority, Status};
use serde_json::json;

use crate::rig::*;

/// Makes the store refuse a row whose column holds the word `poison`.
fn refuse(world: &World, change: &str, table: &str, column: &str) {
    world.sql(&either(
        format!(
            "CREATE TRIGGER refusing BEFORE {change} ON {table} WHEN instr(NEW.{column}, 'poison')
             BEGIN SELECT RAISE(ABORT, 'it is poisoned'); END"
        ),
        format!(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'it is poisoned'; END $$;
             CREATE TRIGGER refusing BEFORE {change} ON {table} FOR EACH ROW WHEN (position('poison' IN NEW.{column}) > 0)
             EXECUTE FUNCTION refuse()"
        ),
    ));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_cannot_be_stored_faults_and_its_neighbours_go_on() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tasks = "- act: { call: work, with: { name: '${ . }', step: 0, ms: 100 } }
- say: { emit: { event: { with: { type: done, data: '${ $workflow.input }' } } } }";
    engine.deploy(&flow("own", tasks)).await.unwrap();
    refuse(&world, "INSERT", "ps_events", "event");
    let start = async |n| engine.start("test/own", if n == 13 { "poison" } else { "fine" }).await.unwrap();
    let mut handles = join_all((0..20).map(start)).await;

    let poisoned = handles.remove(13);
    let id = poisoned.id();
    let failure = poisoned.output::<serde_json::Value>().await;
    join_all(handles.into_iter().map(output)).await;

    assert!(matches!(&failure, Err(Error::Faulted(it)) if it.to_string().contains("it is poisoned")), "{failure:?}");
    assert_eq!((world.calls("fine").len(), world.count("ps_events"), world.now()), (19, 19, 100));
    world.sql(either("DROP TRIGGER refusing", "DROP TRIGGER refusing ON ps_events"));
    engine.retry(id).await.unwrap();
    output(engine.handle(id)).await;
    let calls = world.calls("poison");
    assert!(calls.len() == 2 && calls[0].key == calls[1].key);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_cannot_be_stored_is_refused_alone() {
    for workers in [workers(1), workers(20)] {
        let world = World::new();
        let engine = world.open(&workers).await;
        refuse(&world, "INSERT", "ps_inputs", "input");

        let name = |n| if n % 7 == 3 { "poison" } else { "fine" };
        let starts = join_all((0..12).map(|n| blip(&engine, name(n), 10).into_future())).await;

        for (n, start) in (0..).zip(starts) {
            match start {
                Ok(mut handle) => {
                    assert_eq!((name(n), handle.wait().await.unwrap().status), ("fine", Status::Completed))
                }
                Err(error) => assert!(name(n) == "poison" && error.to_string().contains("it is poisoned"), "{error}"),
            }
        }
        assert_eq!(world.names(), ["fine"; 10]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_start_that_cannot_be_stored_waits_and_holds_up_no_other() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tasks = "- act: { call: work, with: { name: '${ .[0] }', step: 0, ms: 1 } }";
    engine
        .deploy(&format!("schedule: {{ on: {{ one: {{ with: {{ type: go }} }} }} }}\n{}", flow("own", tasks)))
        .await
        .unwrap();
    refuse(&world, "INSERT", "ps_inputs", "input");

    let publish = |name| engine.publish(Event::new("go", json!(name)));
    join_all(["poison"; 70].into_iter().chain(["fine"]).map(publish)).await;
    world.until(500).await;
    publish("fine").await.unwrap();
    world.until(600).await;
    assert_eq!(world.names(), ["fine", "fine"]);

    world.sql(either("DROP TRIGGER refusing", "DROP TRIGGER refusing ON ps_inputs"));
    world.until(3000).await;
    assert_eq!((world.calls("fine").len(), world.calls("poison").len()), (2, 70));
}

#[tokio::test(start_paused = true)]
async fn timers_and_the_queue_go_on_while_the_store_refuses_a_purge() {
    let world = World::new();
    let engine = world.open(&with(workers(1), &["persistence.retain=1s", "persistence.time_to_unload=0s"])).await;
    world.sql(either(
        "CREATE TRIGGER refusing BEFORE DELETE ON ps_instances BEGIN SELECT RAISE(ABORT, 'it is audited'); END",
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'it is audited'; END $$;
         CREATE TRIGGER refusing BEFORE DELETE ON ps_instances FOR EACH ROW EXECUTE FUNCTION refuse()",
    ));
    output(blip(&engine, "old", 1).await.unwrap()).await;
    let sleeper = napper(&engine, "sleeper", 20_000).await.unwrap();

    world.until(21_000).await;
    assert_eq!(look(&engine, sleeper.id()).await.status, Status::Completed);
    join_all(flood(&engine, Priority::Low, 3, 100).await.into_iter().map(output)).await;
    assert_eq!(world.count("ps_instances"), 5);

    world.sql(either("DROP TRIGGER refusing", "DROP TRIGGER refusing ON ps_instances"));
    world.until(40_000).await;
    assert_eq!(world.count("ps_instances"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_quick_run_waits_while_its_events_cannot_be_stored() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tasks = "- each: { for: { in: '[range(40)]' }, do: [
        say: { emit: { event: { with: { type: big, data: '${ \"x\" * 300000 }' } } }, output: { as: '{}' } },
        act: { call: work, with: { name: spin, step: 0, ms: 1 } } ] }";
    engine.deploy(&flow("own", tasks)).await.unwrap();
    world.sql("ALTER TABLE ps_events RENAME TO away");

    let handle = engine.start("test/own", json!({})).quick().await.unwrap();
    world.until(1000).await;

    assert!(world.calls("spin").len() < 20);
    assert!(matches!(engine.start("test/own", json!({})).quick().await, Err(Error::Busy(_))));
    blip(&engine, "other", 1).quick().await.unwrap();
    world.sql("ALTER TABLE away RENAME TO ps_events");
    output(handle).await;
    engine.shutdown().await;
    assert_eq!(world.count("ps_events"), 40);
}

#[tokio::test(start_paused = true)]
async fn instances_that_were_on_three_dying_hosts_run_one_at_a_time_until_each_has_saved() {
    let world = World::new();
    let engine = world.open(&["shutdown_grace=0s"]).await;
    let suspects = flood(&engine, Priority::Medium, 3, 1000).await;
    engine.shutdown().await;
    world.sql("UPDATE ps_checkpoints SET crashes = 3");
    world.log.lock().calls.clear();

    let engine = world.open(&workers(2)).await;
    output(blip(&engine, "other", 1).await.unwrap()).await;
    join_all(suspects.iter().map(|it| output(engine.handle(it.id())))).await;

    assert_eq!((world.times("medium"), world.times("other")), (vec![0, 1000, 2000], vec![0]));
}
