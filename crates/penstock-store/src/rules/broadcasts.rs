//! Takes an event to the listeners of a topic: as many at once as a batch has room for, and the rest in later batches.

use std::collections::{BTreeMap, BTreeSet};

use super::inbox::{self, Delivery, Route};
use super::locks::{Lock, Mode};
use super::unit::Unit;
use crate::rows::statements::Seq;
use crate::rows::statements::events::{self, Broadcast};
use crate::rows::{Backend, Outcome};
use crate::{Budget, Priority, Topic};

/// A broadcast takes so many more listeners than it is allowed, so that an event with a lone listener is never put off.
const SPARE: usize = 2;

/// By priority, as a number: how many more listeners the batch may reach.
pub(super) struct Allowances([usize; 3]);

impl Allowances {
    pub fn new(budget: Budget) -> Self {
        Self([budget.left; 3])
    }

    /// Plans the deliveries to the first of `listeners`, and gives the last of those if there may be more.
    fn fan_out(
        &mut self,
        broadcast: &Broadcast,
        listeners: &[Seq],
        allowance: usize,
        planned: &mut Vec<Delivery>,
    ) -> Option<Seq> {
        let (&Broadcast { topic, event, horizon, at, .. }, most) = (broadcast, allowance + SPARE);
        let listeners = &listeners[..listeners.len().min(most)];
        let left = &mut self.0[broadcast.priority as usize];
        *left = left.saturating_sub(listeners.len());
        planned.extend(listeners.iter().map(|to| Delivery {
            to: *to,
            event,
            at,
            route: Route::Topic { topic, horizon },
        }));
        listeners.last().copied().filter(|_| listeners.len() == most)
    }
}

/// The first listeners of some topics at each level, and whether an earlier broadcast to them is unfinished.
pub(super) struct Audiences(BTreeMap<(Topic, u8), (Vec<Seq>, bool)>);

impl Audiences {
    pub async fn read<B: Backend>(
        unit: &mut Unit<'_, B>,
        topics: &BTreeSet<Topic>,
        allowances: &Allowances,
    ) -> Outcome<Self> {
        let keys = Vec::from_iter(topics.iter().flat_map(|topic| Priority::ALL.map(|level| (*topic, level))));
        let call = |(topic, level): &(Topic, Priority)| {
            events::listeners(*topic, *level, 0, allowances.0[*level as usize] + SPARE)
        };
        let calls = keys.iter().map(call).collect();
        let mut audiences = Vec::from_iter(keys.into_iter().zip(unit.db.read_each(calls).await?));
        audiences.retain(|(_, listeners)| !listeners.is_empty());
        let mut earlier = Vec::new();
        if !audiences.is_empty() && unit.context().await?.has_broadcasts {
            let calls = audiences.iter().map(|((topic, level), _)| events::has_broadcasts(*topic, *level)).collect();
            earlier = unit.db.read_each(calls).await?;
        }
        let has_earlier = |index: usize| earlier.get(index).is_some_and(|answer| *answer == [true]);
        let audience = |(index, ((topic, level), listeners))| ((topic, level as u8), (listeners, has_earlier(index)));
        Ok(Self(audiences.into_iter().enumerate().map(audience).collect()))
    }

    /// Plans the deliveries that the batch has room for, and gives the broadcast back if that is not all.
    pub fn begin(
        &mut self,
        broadcast: Broadcast,
        allowances: &mut Allowances,
        planned: &mut Vec<Delivery>,
    ) -> Option<Broadcast> {
        let (listeners, is_behind) = self.0.get_mut(&(broadcast.topic, broadcast.priority as u8))?;
        let allowance = allowances.0[broadcast.priority as usize];
        // It must not overtake an earlier event of its topic.
        let reached = if *is_behind { 0 } else { allowances.fan_out(&broadcast, listeners, allowance, planned)? };
        *is_behind = true;
        Some(Broadcast { reached, ..broadcast })
    }
}

/// Goes on with the unfinished broadcasts, within each level the oldest first. Their topics share a level's allowance, so
/// that one event with very many listeners does not hold up all others.
pub(super) async fn catch_up<B: Backend>(unit: &mut Unit<'_, B>, allowances: &mut Allowances) -> Outcome<()> {
    if !unit.context().await?.has_broadcasts {
        return Ok(());
    }
    unit.write().await?;
    unit.lock(Lock::Broadcasts, Mode::Exclusive);
    let (mut budget, mut planned, mut pages) = (unit.batch.budget(), Vec::new(), BTreeMap::new());
    let calls = Priority::ALL.map(|level| events::oldest_broadcasts(level, budget.allowance(level)));
    for (level, broadcasts) in Priority::ALL.into_iter().zip(unit.db.read_each(calls.into()).await?) {
        let topics = BTreeSet::from_iter(broadcasts.iter().map(|(_, broadcast)| broadcast.topic));
        let share = budget.allowance(level).div_ceil(topics.len().max(1));
        let mut shares = BTreeMap::from_iter(topics.into_iter().map(|topic| (topic, share)));
        for (number, broadcast) in broadcasts {
            let share = shares.entry(broadcast.topic).or_default();
            let allowance @ 1.. = budget.allowance(level).min(*share) else { continue };
            let key = (broadcast.topic, level as u8, broadcast.reached);
            let listeners = match pages.remove(&key) {
                Some(listeners) => listeners,
                None => {
                    unit.db
                        .read(events::listeners(broadcast.topic, level, broadcast.reached, allowance + SPARE))
                        .await?
                }
            };
            let spent = listeners.len().clamp(1, allowance);
            budget.spend(spent);
            *share -= spent;
            unit.db.send(match allowances.fan_out(&broadcast, &listeners, allowance, &mut planned) {
                Some(reached) => events::advance_broadcast(number, reached),
                None => events::delete_broadcast(number),
            });
            pages.insert(key, listeners);
        }
    }
    inbox::deliver(unit, planned).await.map(drop)
}
