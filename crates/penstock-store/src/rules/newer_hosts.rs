//! Leaves to the hosts of a later format what this one cannot run or route.

use uuid::Uuid;

use super::broadcasts::Allowances;
use super::events;
use super::transition::{Facts, Input};
use super::unit::Unit;
use crate::rows::statements::catalog;
use crate::rows::statements::events::{self as rows, PartlyRouted};
use crate::rows::{Answer, Backend, Outcome};
use crate::{Event, format, format_need};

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

/// The events that older hosts have left to this one.
pub(super) fn ask_for_events<B: Backend>(unit: &mut Unit<'_, B>) -> Answer<PartlyRouted> {
    unit.db.send(rows::lock_partly_routed(format(), EVENTS_AT_ONCE))
}

pub(super) async fn route_events<B: Backend>(
    unit: &mut Unit<'_, B>,
    asked: Answer<PartlyRouted>,
    allowances: &mut Allowances,
) -> Outcome<()> {
    let event =
        |PartlyRouted { number, routed_to, last_pattern, received_at, source, id, kind, json, raw, audience }| {
            let event = Event { source, id, kind, json, raw, ..Event::default() }.with_stored_audience(audience);
            events::Left { number, received_at, routed_to, last_pattern, event }
        };
    let left = Vec::from_iter(unit.db.rows(asked).await?.into_iter().map(event));
    // Boxed, so that a batch outside an upgrade does not pay for the size of this future.
    if left.is_empty() { Ok(()) } else { Box::pin(events::route_again(unit, &left, allowances)).await }
}
