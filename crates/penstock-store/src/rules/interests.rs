//! Adds the patterns that flows as code listen by, which no deploy could have known.
//!
//! A correlated `listen` also takes events from before it began. So the stored events of its type are routed by a new
//! pattern too, a page at a time, as far back as any live instance may ask.

use super::locks::{Lock, Mode};
use crate::rows::statements::{catalog, events, hosts, journal as rows, purge};
use crate::rows::{Backend, Outcome, Pipeline};
use crate::{Event, InterestAdded, MAX_ADDED_PATTERNS, Micros, NewInterest};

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
        // Publishers wait for this transaction, so it leaves the earlier events to the next.
        None => {
            Lock::Routing.wait(Mode::Exclusive, db);
            let last_event = db.read_one(hosts::context(None)).await?.last_event;
            db.send_all([
                catalog::add_pattern(0, pattern, crate::format()),
                rows::set_unrouted(pattern, Some(last_event)),
            ]);
            return Ok(InterestAdded::Partly);
        }
    };
    let (of_starts, of_instances) = db.read_one(purge::look_backs()).await?;
    let after = of_starts.into_iter().chain(of_instances).min().unwrap_or(unrouted_to);
    let page = db.read(rows::events_of_type(kind, after, unrouted_to, PAGE)).await?;
    let left = page.last().filter(|_| page.len() == PAGE).map(|(oldest, ..)| oldest - 1);
    for (number, _, json) in page.into_iter().filter(|(_, is_published, _)| *is_published) {
        let event = Event { kind: kind.clone(), json, ..Event::default() };
        db.send_all(router.topics(&event, now).into_iter().map(|(topic, _)| events::retain(topic, number)));
    }
    db.send(rows::set_unrouted(pattern, left));
    Ok(if left.is_some() { InterestAdded::Partly } else { InterestAdded::Wholly })
}
