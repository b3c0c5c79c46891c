//! Leaves to the hosts of a later format what this one cannot run or route.

use std::collections::HashMap;

use uuid::Uuid;

use super::broadcasts::Allowances;
use super::events::{Dispatcher, joined, stored_patterns, updated_router};
use super::transition::{Facts, Input};
use super::unit::Unit;
use crate::rows::statements::catalog;
use crate::rows::statements::events::{self as rows, PartlyRouted};
use crate::rows::{Backend, Outcome};
use crate::{Event, FIRST_ROLLING_FORMAT, format, format_need};

const EVENTS_AT_ONCE: usize = 32;

/// Adds the next format to an instance's needs, so that no host of this one claims it again.
pub(super) async fn leave_instance<B: Backend>(unit: &mut Unit<'_, B>, id: Uuid) -> Outcome<()> {
    let Some(needs) = unit.record(id).map(|record| record.identity.needs) else { return Ok(()) };
    let need = format_need(format() + 1);
    let wider = match unit.db.read(catalog::wider_needs_id(needs, &need)).await?.pop() {
        Some(known) => known,
        None => unit.db.read_one(catalog::add_wider_needs(needs, &need)).await?,
    };
    unit.transition(id, Input::Needs(wider), Facts::default());
    Ok(())
}

/// Whether hosts of an earlier format can have run beside this one, and so have left events to it.
pub(super) fn may_have_left_events() -> bool {
    format() > FIRST_ROLLING_FORMAT
}

fn event_of(PartlyRouted { source, id, kind, json, raw, audience, .. }: PartlyRouted) -> Event {
    Event { source, id, kind, json, raw, ..Event::default() }.with_stored_audience(audience)
}

/// Takes events to the topics that older hosts could not work out, since they could not compile every pattern.
pub(super) async fn route_left_events<B: Backend>(unit: &mut Unit<'_, B>, allowances: &mut Allowances) -> Outcome<()> {
    let left = unit.db.read(rows::lock_partly_routed(format(), EVENTS_AT_ONCE)).await?;
    let router = if left.is_empty() { None } else { updated_router(unit).await? };
    let Some(router) = router else { return Ok(()) };
    let events = Vec::from_iter(left.iter().cloned().map(event_of));
    let (patterns, mut routers) = (stored_patterns(unit, 0).await?, HashMap::new());
    let missed = |(row, event): (&PartlyRouted, &Event)| {
        // Later patterns are of flows that were deployed after the event.
        let earlier = routers.entry(row.last_pattern).or_insert_with(|| {
            let earlier = router.without_patterns();
            patterns.iter().filter(|it| it.number <= row.last_pattern).for_each(|it| earlier.learn(it.clone()));
            earlier
        });
        let mut topics = earlier.topics(event, row.received_at);
        topics.retain(|(topic, _)| !row.routed_to.chunks(topic.len()).any(|had| had == topic));
        topics
    };
    let topics = Vec::from_iter(left.iter().zip(&events).map(missed));
    let published = Vec::from_iter(events.iter().map(|event| (event, None)));
    let mut dispatcher = Dispatcher::read(unit, &published, &topics, allowances).await?;
    let next = dispatcher.next_number();
    for ((row, event), topics) in left.iter().zip(&events).zip(topics) {
        let so_far = router.lacks_patterns().then(|| [row.routed_to.clone(), joined(&topics)].concat());
        unit.db.send(rows::set_routed_by(
            row.number,
            so_far.is_some().then(format),
            so_far.as_deref(),
            row.last_pattern,
        ));
        dispatcher.start_flows(unit, event, row.number, &topics);
        for topic @ (_, is_retained) in topics {
            // A subscription that looks back would have found the event, had it been kept under its topic in time.
            let horizon = if is_retained { next } else { row.number };
            dispatcher.broadcast(unit, (row.number, row.received_at), topic, horizon, allowances);
        }
    }
    dispatcher.deliver(unit).await.map(drop)
}
