//! Creates instances.

use std::collections::HashMap;
use std::sync::Arc;

use uuid::Uuid;

use super::admission::{Earlier, is_successor};
use super::broadcasts::Allowances;
use super::record::Record;
use super::transition::{Facts, Input};
use super::unit::Unit;
use super::{events, messages};
use crate::rows::statements::admissions::AdmissionRow;
use crate::rows::statements::instances::{self, Identity, Progress, StartTarget};
use crate::rows::statements::{self, Seq};
use crate::rows::{Answer, Backend, Outcome};
use crate::{EventKey, HostId, OnConflict, Start, Started, Status, Submitted};

/// The reads that some starts need, which have been sent.
pub(super) struct Asked<'a> {
    targets: Vec<(&'a Start, Answer<StartTarget>)>,
    numbers: Option<Answer<Seq>>,
    replaced: Vec<Answer<Seq>>,
}

pub(super) fn ask<'a, B: Backend>(unit: &mut Unit<'a, B>, starts: Vec<&'a Start>) -> Asked<'a> {
    let numbers = (!starts.is_empty()).then(|| unit.db.send(instances::new_numbers(starts.len())));
    let replaced = unit.db.send_all(starts.iter().filter_map(|start| start.key_seed).map(instances::faulted_with_seed));
    let target = |start: &'a Start| {
        (start, unit.db.send(instances::start_target(start.definition, start.id, start.key.as_deref())))
    };
    Asked { targets: starts.into_iter().map(target).collect(), numbers, replaced }
}

/// Starts that are ready to be made, one at a time and in their order.
pub(super) struct Prepared<'a> {
    starts: std::vec::IntoIter<(&'a Start, Option<StartTarget>, Seq)>,
    /// The keys that this batch has used, with their flows.
    keys: HashMap<(Arc<str>, &'a str), Uuid>,
    earlier: Earlier<'a>,
    /// The events that have the source and id of a start's event, as JSON.
    events: HashMap<EventKey<'a>, String>,
    catalog: i64,
    last_event: i64,
}

impl<'a> Asked<'a> {
    pub async fn prepare<B: Backend>(self, unit: &mut Unit<'a, B>) -> Outcome<Prepared<'a>> {
        let (mut starts, mut catalog, mut last_event) = (Vec::new(), 0, 0);
        if let Some(numbers) = self.numbers {
            let context = unit.context().await?;
            (catalog, last_event) = (context.catalog, context.last_event);
            // SQLite counts on from its rows, and does not know those that have yet to be written.
            let mut highest = if B::IS_SERVER { 0 } else { unit.highest_seq() };
            for ((start, target), number) in self.targets.into_iter().zip(unit.db.rows(numbers).await?) {
                highest = number.max(highest + 1);
                starts.push((start, unit.db.first(target).await?, highest));
            }
        }
        let mut replaced = Vec::new();
        for answer in self.replaced {
            replaced.extend(unit.db.rows(answer).await?);
        }
        unit.load_at(replaced.clone()).await?;
        for seq in replaced {
            if let Some(id) = unit.record_at(seq).map(|record| record.identity.id) {
                unit.transition(id, Input::Replaced, Facts::default());
            }
        }
        let admitted = Vec::from_iter(starts.iter().map(|it| it.0).filter(|start| start.admission.is_some()));
        let earlier =
            if admitted.is_empty() { Earlier::default() } else { Box::pin(Earlier::read(unit, admitted)).await? };
        let given = Vec::from_iter(starts.iter().filter_map(|it| it.0.event.as_deref()));
        let (found, mut events) = (
            unit.db.send_all(given.iter().map(|it| statements::events::find(&it.stored_source(), &it.id))),
            HashMap::new(),
        );
        for (event, answer) in given.into_iter().zip(found) {
            events.extend(unit.db.first(answer).await?.map(|stored| (event.key(), stored.json)));
        }
        Ok(Prepared { starts: starts.into_iter(), keys: HashMap::new(), earlier, events, catalog, last_event })
    }

    /// For the batch's own starts, which may have events, and may be claimed.
    pub async fn accept<B: Backend>(
        self,
        unit: &mut Unit<'a, B>,
        allowances: &mut Allowances,
    ) -> Outcome<Vec<Started>> {
        let batch = unit.batch;
        let mut answers = self.create_all(unit, batch.host).await?;
        if batch.starts.iter().any(|start| start.admission.is_some() || start.event.is_some()) {
            Box::pin(admit(unit, &mut answers, allowances)).await?;
        }
        Ok(answers)
    }

    /// `host` accepted them.
    pub async fn create_all<B: Backend>(self, unit: &mut Unit<'a, B>, host: Option<HostId>) -> Outcome<Vec<Started>> {
        let mut prepared = self.prepare(unit).await?;
        Ok(std::iter::from_fn(|| prepared.create_next(unit, host)).collect())
    }
}

/// Delivers the events of the batch's starts, and then finds out which of the new instances may run at once.
async fn admit<B: Backend>(
    unit: &mut Unit<'_, B>,
    answers: &mut [Started],
    allowances: &mut Allowances,
) -> Outcome<()> {
    let (batch, mut sent) = (unit.batch, Vec::new());
    for (at, (start, answer)) in batch.starts.iter().zip(&*answers).enumerate() {
        match (start.event.as_deref(), *answer) {
            (Some(event), Started::Created) => sent.push((at, event, start.id)),
            (Some(event), Started::Exists(id) | Started::Joined(id)) => sent.push((at, event, id)),
            _ => {}
        }
    }
    let addressed = sent.iter().map(|(_, event, id)| (*event, Some(*id))).collect();
    for (submitted, (at, _, id)) in events::submit(unit, addressed, allowances).await?.into_iter().zip(sent) {
        let could_take_it = unit.record(id).is_some_and(|record| !record.progress.status.has_ended());
        answers[at] = match submitted {
            Submitted::Sent { is_duplicate: true, position: 0 } if could_take_it => Started::EventIdTaken,
            Submitted::Sent { is_duplicate, .. } => {
                unit.starts_with_new_events.extend((!is_duplicate).then_some(at));
                continue;
            }
            _ => Started::Undelivered(id, submitted),
        };
    }
    messages::carry(unit).await?;
    let created = batch.starts.iter().zip(answers).filter(|(_, answer)| **answer == Started::Created);
    for (start, answer) in created.filter(|(start, _)| start.admission.is_some()) {
        if !unit.record(start.id).is_some_and(Record::is_free) {
            *answer = Started::HeldBack;
        } else if let Some(host) = batch.host.filter(|_| start.claimed) {
            unit.transition(start.id, Input::Hold(host), Facts::default());
        }
    }
    Ok(())
}

impl<'a> Prepared<'a> {
    pub fn skip_next(&mut self) {
        self.starts.next();
    }

    pub fn create_next<B: Backend>(&mut self, unit: &mut Unit<'a, B>, host: Option<HostId>) -> Option<Started> {
        let (start, target, seq) = self.starts.next()?;
        let is_stale = start.catalog.is_some_and(|chosen_by| chosen_by != self.catalog);
        let Some(StartTarget { definition, needs, flow, existing }) = target.filter(|_| !is_stale) else {
            return Some(Started::Stale);
        };
        let key = start.key.as_deref().map(|key| (flow.clone(), key));
        let in_batch =
            key.as_ref().and_then(|key| self.keys.get(key).copied()).or(unit.record(start.id).map(|_| start.id));
        if let Some(id) = existing.or(in_batch).or(self.earlier.with_alias(start)) {
            return Some(Started::Exists(id));
        }
        if let Some(event) = start.event.as_deref()
            && !event.is_same_as(self.events.entry(event.key()).or_insert_with(|| event.json.clone()))
        {
            return Some(Started::EventIdTaken);
        }
        let debounced = self.earlier.debounced(unit, start, definition);
        let standing = debounced.or(self.earlier.under_way(unit, start));
        self.earlier.note(unit, start, standing.unwrap_or(start.id));
        if let Some(id) = debounced {
            unit.transition(id, Input::Merged { start, definition, needs }, Facts::default());
        }
        if let Some(id) = standing {
            return Some(Started::Joined(id));
        }
        self.keys.extend(key.map(|key| (key, start.id)));
        let (lineage, shared) = (&start.lineage, |text: &Option<String>| text.as_deref().map(Arc::from));
        let identity = Identity {
            seq,
            id: start.id,
            definition,
            needs,
            flow,
            key: shared(&start.key),
            fairness: shared(&lineage.fairness_key),
            fairness_weight: lineage.fairness_weight,
            parent: lineage.parent,
            created_at: start.created_at,
            after_event: self.last_event,
            is_quiet: lineage.is_quiet,
            is_exclusive: false,
            trace: shared(&lineage.trace),
        };
        let progress = Progress {
            status: Status::Pending,
            priority: start.priority,
            preemptions: 0,
            started_at: None,
            finished_at: None,
            is_awaited: lineage.is_awaited,
            is_replaced: false,
            has_reported_fault: false,
            origin: shared(&lineage.origin),
            retried_at: None,
        };
        let mut admission = start.admission.as_deref().map(AdmissionRow::of);
        if let Some(admission) = admission.as_mut().filter(|_| is_successor(unit, start)) {
            admission.on_conflict = OnConflict::Queue;
        }
        let is_held = start.claimed && admission.is_none();
        unit.add(Record { admission, ..Record::new(identity, progress) }, Some(start));
        let input = host.filter(|_| is_held).map_or(Input::Enqueue { home: host }, Input::Hold);
        unit.transition(start.id, input, Facts::default());
        Some(Started::Created)
    }
}
