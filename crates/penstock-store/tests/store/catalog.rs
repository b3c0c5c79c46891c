//! Definitions and the catalog.

use crate::support::*;

fn order(number: u8) -> Definition {
    definition(number, "shop/order", "1.0.0", &["say \"hi\"", "shell"])
}

async fn a_definition_reads_back_as_it_was_deployed(store: &impl Store) {
    assert_eq!(store.definition([1; 32]).await.unwrap(), None);
    let empty = store.catalog(None).await.unwrap();

    assert_eq!(store.deploy(order(1), Listing::Add, Plan::default(), NOW).await.unwrap(), Deployed::Created);

    assert_eq!(store.definition([1; 32]).await.unwrap(), Some(order(1)));
    let catalog = store.catalog(None).await.unwrap();
    let version = Version {
        is_withdrawn: false,
        flow: "shop/order".into(),
        version: "1.0.0".into(),
        digest: [1; 32],
        deployed_at: NOW,
        directory: None,
        is_promoted: true,
        is_disabled: false,
    };
    assert_eq!((empty.versions, catalog.versions), (vec![], vec![version]));
    assert!(catalog.revision > empty.revision);
}

async fn a_repeated_or_conflicting_deployment_changes_nothing(store: &impl Store) {
    deploy(store, order(1)).await;
    let before = store.catalog(None).await.unwrap();

    for listing in [Listing::Unlisted, Listing::Add, Listing::Replace] {
        assert_eq!(store.deploy(order(1), listing, Plan::default(), LATER).await.unwrap(), Deployed::Unchanged);
    }
    assert_eq!(store.deploy(order(2), Listing::Add, Plan::default(), LATER).await.unwrap(), Deployed::Conflict);

    assert_eq!(store.catalog(None).await.unwrap(), before);
    assert_eq!(store.definition([2; 32]).await.unwrap(), None);
}

async fn a_replacement_leaves_instances_their_definition(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.create(start()).await;
    let before = store.catalog(None).await.unwrap();

    assert_eq!(store.deploy(order(2), Listing::Replace, Plan::default(), LATER).await.unwrap(), Deployed::Replaced);

    let after = store.catalog(None).await.unwrap();
    assert!(after.revision > before.revision);
    assert_eq!(after.versions, [Version { digest: [2; 32], deployed_at: LATER, ..before.versions[0].clone() }]);
    assert_eq!(host.adopt(id).await.unwrap().definition, FLOW);
    assert_eq!(store.definition(FLOW).await.unwrap().unwrap().source, "source 1");
}

async fn an_unlisted_definition_runs_without_entering_the_catalog(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let before = store.catalog(None).await.unwrap();

    assert_eq!(store.deploy(order(2), Listing::Unlisted, Plan::default(), NOW).await.unwrap(), Deployed::Created);
    assert_eq!(store.deploy(order(2), Listing::Unlisted, Plan::default(), NOW).await.unwrap(), Deployed::Unchanged);

    assert_eq!(store.catalog(None).await.unwrap(), before);
    assert_eq!(host.starts(vec![Start { definition: [2; 32], ..start() }]).await, [Started::Created]);
    assert_eq!(store.deploy(order(2), Listing::Replace, Plan::default(), NOW).await.unwrap(), Deployed::Replaced);
}

async fn the_catalog_can_be_read_for_one_flow(store: &impl Store) {
    for (number, flow, version) in [(1, "b/b", "1.0.0"), (2, "a/a", "1.0.0"), (3, "b/b", "2.0.0")] {
        deploy(store, definition(number, flow, version, &[])).await;
    }
    let revision = store.catalog(None).await.unwrap().revision;

    for (flow, expected) in [(None, &[2, 1, 3][..]), (Some("b/b"), &[1, 3]), (Some("c/c"), &[])] {
        let catalog = store.catalog(flow.map(String::from)).await.unwrap();
        assert_eq!(catalog.versions.iter().map(|it| it.digest[0]).collect::<Vec<_>>(), expected);
        assert_eq!(catalog.revision, revision);
    }
}

async fn a_change_to_a_flow_counts_only_on_the_catalog_that_it_was_decided_on(store: &impl Store) {
    deploy(store, order(1)).await;
    let before = store.catalog(None).await.unwrap();
    let deletion = |revision| FlowChange {
        flow: "shop/order".into(),
        revision,
        unlisted: vec!["1.0.0".into()],
        is_deletion: true,
        ..FlowChange::default()
    };

    assert_eq!(store.change_flow(deletion(before.revision - 1), NOW).await.unwrap(), FlowChanged::Stale);
    assert_eq!(store.catalog(None).await.unwrap(), before);
    assert_eq!(store.change_flow(deletion(before.revision), NOW).await.unwrap(), FlowChanged::Done);

    let after = store.catalog(None).await.unwrap();
    assert!(after.versions.is_empty() && after.revision > before.revision);
}

contract!(
    a_change_to_a_flow_counts_only_on_the_catalog_that_it_was_decided_on,
    a_definition_reads_back_as_it_was_deployed,
    a_repeated_or_conflicting_deployment_changes_nothing,
    a_replacement_leaves_instances_their_definition,
    an_unlisted_definition_runs_without_entering_the_catalog,
    the_catalog_can_be_read_for_one_flow,
);
