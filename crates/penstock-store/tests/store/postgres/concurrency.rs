//! Hosts whose transactions run at the same time.

use std::time::Duration;

use penstock_testing::needs;

use super::{fresh, open};
use crate::events::{inbox, listening, submission};
use crate::limits::adjust;
use crate::support::*;

const ROUNDS: usize = 60;

#[needs(postgres)]
#[tokio::test]
async fn a_publish_and_a_subscription_that_looks_back_never_miss_each_other() {
    let (database, one) = fresh().await;
    let other = open(&database).await;
    let (listener, publisher) = (Host::join(&one, "a").await, Host::join(&other, "b").await);
    for round in 0..ROUNDS {
        let (id, name) = (listener.hold().await, round.to_string());

        tokio::join!(listener.save(listening(id, 0, "A", Next::Release)), submission(&publisher, "A", &name, None));

        assert_eq!((inbox(&one, id).await, status(&one, id).await), (vec![name], Pending));
        listener.command(id, CANCEL).await;
    }
}

#[needs(postgres)]
#[tokio::test]
async fn a_message_is_not_slept_through_by_a_host_that_remembers_an_empty_inbox() {
    let (database, one) = fresh().await;
    let other = open(&database).await;
    let (holder, sender) = (Host::join(&one, "a").await, Host::join(&other, "b").await);
    for round in 0..ROUNDS {
        let (id, name) = (holder.hold().await, round.to_string());

        tokio::join!(holder.save(listening(id, 0, "", Next::Release)), submission(&sender, "a", &name, Some(id)));

        assert_eq!(status(&one, id).await, Pending);
    }
}

#[needs(postgres)]
#[tokio::test]
async fn one_key_makes_one_instance_and_one_claim_takes_it() {
    let (database, one) = fresh().await;
    let other = open(&database).await;
    let (a, b) = (Host::join(&one, "a").await, Host::join(&other, "b").await);
    for round in 0..ROUNDS {
        let keys = |order: [&str; 2]| order.map(|key| keyed(&format!("{key}{round}"))).into();

        let started = tokio::join!(a.starts(keys(["x", "y"])), b.starts(keys(["y", "x"])));
        let claimed = tokio::join!(a.claim(Medium, Line::New, 2), b.claim(Medium, Line::New, 2));

        assert_eq!([started.0, started.1].concat().iter().filter(|it| **it == Started::Created).count(), 2);
        assert_eq!(claimed.0.len() + claimed.1.len(), 2);
    }
}

#[needs(postgres)]
#[tokio::test]
async fn two_hosts_fill_a_limit_exactly() {
    let (database, one) = fresh().await;
    let other = open(&database).await;
    let (a, b) = (Host::join(&one, "a").await, Host::join(&other, "b").await);
    // At first it is far enough from full for hosts to share its lock.
    adjust(&a, Adjustment::Configure(Rule { concurrency: Some(99), rate: None })).await;
    let ask = async |host: &Host<'_, PostgresStore>| {
        let added = (0..4).map(|number| Permit { number, limit: "api".into(), is_action_scoped: false }).collect();
        let permits = Some(Permits { added, dropped: vec![], takes: true });
        let checkpoints = vec![Checkpoint { permits, ..checkpoint(host.hold().await, 0, Next::Hold(Running)) }];
        host.commit(Batch { checkpoints, ..host.batch() }).await.taken.len()
    };

    let mut taken = 0;
    for _ in 0..20 {
        let (by_a, by_b) = tokio::join!(ask(&a), ask(&b));
        taken += by_a + by_b;
    }

    assert_eq!((taken, one.limits(true).await.unwrap()[0].line.held), (99, 99));
}

#[needs(postgres)]
#[tokio::test]
async fn a_dead_host_s_open_transaction_cannot_keep_its_instances() {
    let (database, one) = fresh().await;
    let other = open(&database).await;
    let (dead, heir) = (Host::join_expired(&one, "dead").await, Host::join(&other, "heir").await);
    let id = dead.hold().await;
    let table = database.sql("SELECT 'ps_version'::regclass::oid");
    let mut stuck = one.begin(Duration::from_secs(3600), Isolation::Serializable).await.unwrap();
    stuck.execute(format!("SELECT 1 FROM pg_advisory_xact_lock_shared({table}, {})", dead.id), vec![]).await.unwrap();

    while status(&other, id).await == Running {
        heir.maintenance(NOW).await;
    }

    assert!(stuck.execute("SELECT 1".into(), vec![]).await.is_err());
    assert!(heir.adopt(id).await.is_some());
}
