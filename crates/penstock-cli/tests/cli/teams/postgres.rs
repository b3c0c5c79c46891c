//! The tests of teams whose SQL differs most between the two databases, on PostgreSQL.

use penstock_testing::{Postgres, needs};

use super::{audited_routes, events, routes, turns};

#[needs(postgres)]
#[tokio::test]
async fn on_postgresql_teams_are_kept_apart_audited_and_take_turns() {
    let [a, b, c, d, e] = [(); 5].map(|()| Postgres::shared().database().url());
    tokio::join!(
        Box::pin(routes::no_route_reaches_another_team(&a)),
        Box::pin(audited_routes::every_change_has_its_entry(&b)),
        Box::pin(events::events_reach_only_their_audience(&c)),
        Box::pin(turns::new_instances_take_turns(&d)),
        Box::pin(turns::calls_take_turns(&e)),
    );
}
