//! Routes stored events by patterns that came after them, a page at a time.
//!
//! A correlated `listen` also takes events from before it began. Its pattern is newer than its instance if a flow as
//! code has worked it out, which no deploy could have known, or if the instance has migrated.

use super::locks::{Lock, Mode};
use crate::rows::statements::{catalog, events, hosts, journal as rows, purge};
use crate::rows::{Backend, Outcome, Pipeline};
use crate::{Digest, EarlierEvents, Event, InterestAdded, MAX_ADDED_PATTERNS, Micros, NewInterest};

const PAGE: usize = 128;

pub(crate) async fn add<B: Backend>(backend: &mut B, interest: &NewInterest, now: Micros) -> Outcome<InterestAdded> {
    let mut db = Pipeline::new(backend);
    Lock::Catalog.wait(Mode::Exclusive, &mut db);
    db.send_all(interest.lifecycle_event.map(catalog::watch));
    let added = add_pattern(&mut db, interest, now).await?;
    db.finish().await.map(|()| added)
}

async fn add_pattern<B: Backend>(
    db: &mut Pipeline<'_, B>,
    interest: &NewInterest,
    now: Micros,
) -> Outcome<InterestAdded> {
    let NewInterest { kind, pattern: Some((pattern, router)), .. } = interest else { return Ok(InterestAdded::Wholly) };
    let unrouted_to = match db.read(rows::pattern(pattern)).await?.pop() {
        Some(None) => return Ok(InterestAdded::Wholly),
        Some(Some(event)) => event,
        None if db.read_one(rows::count_patterns()).await? >= MAX_ADDED_PATTERNS => return Ok(InterestAdded::TooMany),
        None => {
            let last_event = last_event_after_publishers(db).await?;
            db.send_all([
                catalog::add_pattern(0, pattern, crate::format()),
                rows::set_unrouted(pattern, Some(last_event)),
            ]);
            return Ok(InterestAdded::Partly);
        }
    };
    let (of_starts, of_instances) = db.read_one(purge::look_backs()).await?;
    let after = of_starts.into_iter().chain(of_instances).min().unwrap_or(unrouted_to);
    let events = EarlierEvents { kind: Some(kind.clone()), router: router.clone(), after, upto: unrouted_to };
    let left = route_page(db, &events, now).await?;
    db.send(rows::set_unrouted(pattern, left));
    Ok(if left.is_some() { InterestAdded::Partly } else { InterestAdded::Wholly })
}

/// For a pattern of a definition. The progress is stored, so no host repeats what another has done.
pub(crate) async fn route<B: Backend>(
    backend: &mut B,
    (definition, pattern): (Digest, &str),
    events: EarlierEvents,
    now: Micros,
) -> Outcome<Option<i64>> {
    let mut db = Pipeline::new(backend);
    let stored = db.read(rows::unrouted_of(definition, pattern)).await?.pop().flatten();
    let left = match stored.unwrap_or(i64::MAX).min(events.upto) {
        i64::MAX => Some(last_event_after_publishers(&mut db).await?),
        upto => route_page(&mut db, &EarlierEvents { upto, ..events }, now).await?,
    };
    db.send(rows::lower_unrouted(definition, pattern, left.unwrap_or(0)));
    db.finish().await.map(|()| left)
}

/// Waits for the batches that may have read the patterns before a new one came. Other publishers then wait for this
/// transaction, so it must leave the routing to the next.
async fn last_event_after_publishers<B: Backend>(db: &mut Pipeline<'_, B>) -> Outcome<i64> {
    Lock::Routing.wait(Mode::Exclusive, db);
    Ok(db.read_one(hosts::context(None)).await?.last_event)
}

/// Gives the number up to which events are left.
async fn route_page<B: Backend>(db: &mut Pipeline<'_, B>, events: &EarlierEvents, now: Micros) -> Outcome<Option<i64>> {
    let EarlierEvents { kind, router, after, upto } = events;
    let of_type = |kind: &String| rows::events_of_type(kind, *after, *upto, PAGE);
    let page = db.read(kind.as_ref().map_or_else(|| rows::events(*after, *upto, PAGE), of_type)).await?;
    let left = page.last().filter(|_| page.len() == PAGE).map(|(oldest, ..)| oldest - 1);
    for (number, _, json, audience) in page.into_iter().filter(|(_, is_published, ..)| *is_published) {
        let event = Event { json, ..Event::default() }.with_stored_audience(audience);
        let correlated = router.topics(&event, now).into_iter().filter(|(_, is_retained)| *is_retained);
        db.send_all(correlated.map(|(topic, _)| events::retain(topic, number)));
    }
    Ok(left)
}
