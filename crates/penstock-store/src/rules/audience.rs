//! Keeps a published event from the listeners that are not in its [`Audience`].

use std::collections::{BTreeMap, BTreeSet};

use super::inbox::{Delivery, Route};
use super::unit::Unit;
use crate::Audience;
use crate::rows::statements::{catalog, events};
use crate::rows::{Backend, Outcome};

/// Tells of each delivery whether it may be made. The receivers are loaded.
pub(super) async fn admitted<B: Backend>(unit: &mut Unit<'_, B>, deliveries: &[Delivery]) -> Outcome<Vec<bool>> {
    let published = || deliveries.iter().filter(|delivery| delivery.route != Route::Direct);
    let unknown = BTreeSet::from_iter(published().map(|it| it.event).filter(|it| !unit.audiences.contains_key(it)));
    let stored = unit.db.read_each(unknown.iter().copied().map(events::audience).collect()).await?;
    for (event, mut row) in unknown.into_iter().zip(stored) {
        unit.audiences.insert(event, Audience::from_stored(row.pop().flatten().as_deref()));
    }
    // Whether a flow is confined is read only where that decides.
    let in_doubt = published().filter_map(|delivery| {
        let (audience, receiver) = (unit.audiences.get(&delivery.event)?, &unit.record_at(delivery.to)?.identity);
        (audience.includes(&receiver.flow, false) && !audience.includes(&receiver.flow, true))
            .then_some(receiver.definition)
    });
    let definitions = BTreeSet::from_iter(in_doubt);
    let answers = unit.db.read_each(definitions.iter().copied().map(catalog::is_confined).collect()).await?;
    let is_confined = BTreeMap::from_iter(definitions.into_iter().zip(answers.iter().map(|row| *row != [false])));
    let is_admitted = |delivery: &Delivery| {
        let Some((audience, receiver)) = unit.audiences.get(&delivery.event).zip(unit.record_at(delivery.to)) else {
            return false;
        };
        audience.includes(&receiver.identity.flow, is_confined.get(&receiver.identity.definition) != Some(&false))
    };
    Ok(deliveries.iter().map(|delivery| delivery.route == Route::Direct || is_admitted(delivery)).collect())
}
