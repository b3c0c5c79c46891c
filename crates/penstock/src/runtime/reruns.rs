//! Makes a new instance that goes on from a task of one that has ended.

use std::sync::atomic::Ordering::Relaxed;

use penstock_flow::expr::pace;
use penstock_flow::machine::{Beginnings, Rerun, check_map, taken_over_by};
use penstock_flow::{Timestamp, Value};
use penstock_store::{Amendment, Checkpoint, RERUN_LABEL, Record, Start, Status};
use uuid::Uuid;

use super::amendments::Read;
use super::catalog::Chosen;
use super::mending::Prepared;
use super::starts::queued;
use super::{Host, StartOptions};
use crate::core::admission::Occasion;
use crate::core::instance::Draft;
use crate::core::operation::check_record;
use crate::error::Error;
use crate::id::InstanceId;
use crate::insight::marks;

const HISTORY_PAGE: usize = 250;

/// An operation gives each instance's rerun a fixed id, so that it makes no second one after a crash.
fn id_within(operation: Uuid, original: Uuid) -> Uuid {
    // The last 62 bits of an id are random, and those before them are its time and its form.
    Uuid::from_u128(operation.as_u128() ^ (original.as_u128() & ((1 << 62) - 1)))
}

impl Host {
    pub(super) async fn rerun(&self, id: Uuid, prepared: &Prepared) -> Result<Uuid, Error> {
        loop {
            if let Some(new_id) = self.try_rerun(id, prepared).await? {
                return Ok(new_id);
            }
        }
    }

    /// `None` if the original has changed since it was read.
    async fn try_rerun(&self, id: Uuid, prepared: &Prepared) -> Result<Option<Uuid>, Error> {
        let missing = || Error::InstanceNotFound(InstanceId(id));
        let record = self.store.instance(id).await?.ok_or_else(missing)?;
        check_record(prepared.condition.as_deref(), &record)?;
        if !prepared.command.verb.applies_to(record.status) {
            return Err(Error::WrongStatus(record.status));
        } else if self.flows.list(Some(&record.flow)).await?.0.iter().any(|version| version.is_disabled) {
            return Err(Error::FlowDisabled(record.flow));
        }
        let mut original = self.original(&record, prepared).await?;
        let earlier = self.flows.by_digest(record.definition).await?;
        let chosen = match prepared.command.options.version {
            Some(_) => self.target(prepared, &record.flow).await?,
            None => Chosen { flow: earlier.clone(), digest: record.definition, catalog: None },
        };
        let from = prepared.command.options.task.as_deref().unwrap_or_default();
        chosen.flow.check_rerun(from).map_err(Error::InvalidRequest)?;

        let map = &prepared.command.options.map;
        // An operation's map is for all the versions that its instances have.
        if prepared.operation.is_none() {
            check_map(map, &[&earlier], &chosen.flow).map_err(Error::InvalidRequest)?;
        }

        let new_id = prepared.operation.map_or_else(|| self.clock.new_id(), |operation| id_within(operation, id));
        let input = self.store.input(id).await?.ok_or_else(missing)?;
        prepared.largest.fetch_max(input.len(), Relaxed);
        let machine = self
            .machine_of(chosen.flow.clone(), new_id, &input, record.origin.as_deref())
            .map_err(Error::InvalidRequest)?;
        let (origin, input) = (machine.origin().for_rerun(id), machine.input().clone());
        let now = self.clock.now();
        let occasion = if origin.scheduled_at().is_some() { Occasion::RerunOfScheduled } else { Occasion::Rerun };
        let mut start = self.start_of_rerun(&record, new_id, &chosen, &input, occasion, now)?;
        start.lineage.origin = Some(origin.to_json());
        start.labels.push((RERUN_LABEL.to_owned(), id.simple().to_string()));

        let mut draft = Draft::new(machine.with_origin(origin), self.rules(&chosen.flow));
        let (machine, effects) = draft.parts();
        let detail = format!("runs {id} again from `{from}`");
        effects.history.push(prepared.entry(detail.clone(), now));
        let (given_input, context) = (prepared.input.clone(), prepared.context.clone());
        let taken_over = original.as_mut().map(|read| read.draft.parts());
        let rerun = Rerun { from, earlier: &earlier, input: given_input, context, map, original: taken_over };
        // A rerun from a task that the original never came to builds on that one's children, and replaces none.
        let replaces_children = if earlier.is_code || chosen.flow.is_code {
            let journal = self.whole_journal(id).await?;
            machine.begin_after(rerun, &journal, now, effects).map(|()| true)
        } else {
            let mut beginnings = self.beginnings(id, input).await?;
            beginnings.rename(map);
            pace::heavy(prepared.largest.load(Relaxed), || machine.begin_at(rerun, &beginnings, now, effects))
        };
        let replaces_children = replaces_children.map_err(Error::InvalidRequest)?;
        let original: Option<Box<Checkpoint>> = match original {
            Some(Read { stored, draft: mut original, .. }) => {
                original.parts().1.history.push(prepared.entry(format!("left its work to the rerun {new_id}"), now));
                Some(
                    original
                        .into_checkpoint(id, stored.revision, stored.status, now)
                        .map_err(Error::InvalidRequest)?
                        .into(),
                )
            }
            None => None,
        };
        let revision = original.as_deref().map(|it| it.revision);
        let checkpoint = draft.into_checkpoint(new_id, 0, Status::Pending, now).map_err(Error::InvalidRequest)?.into();
        let amendment = Amendment::Create { start: start.into(), checkpoint, original, replaces_children };
        if self.send_amendment(amendment, "rerun", detail).await? {
            return Ok(Some(new_id));
        }
        // Otherwise it is the definition that has gone.
        let has_changed = self.store.state(id).await?.is_none_or(|now| {
            revision.is_some_and(|revision| now.revision != revision || now.status != Status::Faulted)
        });
        if has_changed { Ok(None) } else { Err(super::catalog::missing()) }
    }

    /// The state of a faulted instance whose work a rerun is to take over.
    async fn original(&self, record: &Record, prepared: &Prepared) -> Result<Option<Read>, Error> {
        if record.status != Status::Faulted {
            return Ok(None);
        }
        let mut read = match self.read(record.id, prepared).await {
            // Its snapshot is damaged, so it can neither go on nor undo anything.
            Err(Error::InvalidRequest(_)) => return Ok(None),
            read => read?,
        };
        let (machine, is_faulted) = (read.draft.parts().0, read.stored.status == Status::Faulted);
        let has_work = match (machine.continued_by(), prepared.operation) {
            // This operation has made the rerun before a crash, and the store will find that.
            (Some(rerun), Some(operation)) if rerun == id_within(operation, record.id) => false,
            // A filter for faulted instances still matches one that has been run again.
            (Some(rerun), Some(_)) => return Err(Error::InvalidRequest(taken_over_by(rerun))),
            _ => is_faulted && machine.has_work_for_rerun().map_err(Error::InvalidRequest)?,
        };
        Ok(has_work.then_some(read))
    }

    fn start_of_rerun(
        &self,
        original: &Record,
        id: Uuid,
        chosen: &Chosen,
        input: &Value,
        occasion: Occasion,
        now: Timestamp,
    ) -> Result<Start, Error> {
        let options = StartOptions { fairness_key: original.fairness_key.clone(), occasion, ..StartOptions::default() };
        Ok(Start {
            priority: original.priority,
            admission: self.admission(&chosen.flow, input, &options)?,
            ..queued(id, chosen, input, self.tags(&chosen.flow, input, &options)?, now)
        })
    }

    async fn beginnings(&self, id: Uuid, flow_input: Value) -> Result<Beginnings, Error> {
        let (mut beginnings, mut after) = (Beginnings::new(flow_input), 0);
        loop {
            let pieces = self.store.history(id, after, HISTORY_PAGE).await?;
            let Some(last) = pieces.last() else { return Ok(beginnings) };
            after = last.0;
            for (_, piece) in pieces {
                let read = pace::heavy(piece.len(), || marks::entries_and_bookmarks(&piece));
                let (entries, bookmarks) =
                    read.map_err(|error| Error::InvalidRequest(format!("its history is damaged: {error}")))?;
                beginnings.read(&entries, bookmarks);
            }
        }
    }
}
