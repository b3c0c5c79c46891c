//! Keeps each schedule's account of its runs. `jobs.rs` starts them.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::locks::{Lock, Mode};
use super::unit::Unit;
use crate::rows::statements::catalog;
use crate::rows::statements::schedules::{self, ScheduleRow};
use crate::rows::{Backend, Outcome};
use crate::{Digest, Pause};

/// Locks and reads the schedules of these flows.
pub(super) async fn load<B: Backend>(unit: &mut Unit<'_, B>, flows: Vec<&str>) -> Outcome<()> {
    let flows = BTreeSet::from_iter(flows.into_iter().filter(|flow| !unit.schedules.contains_key(*flow)));
    for flow in &flows {
        unit.lock(Lock::Schedule(flow), Mode::Exclusive);
    }
    let asked = Vec::from_iter(flows.into_iter().map(|flow| (flow, unit.db.send(schedules::get(flow)))));
    for (flow, answer) in asked {
        let schedule = unit.db.first(answer).await?;
        unit.schedules.insert(flow.into(), schedule);
    }
    Ok(())
}

/// For a flow whose schedule is loaded, if it has one. `change` is also given the digest of its definition.
pub(super) fn update<B: Backend, T>(
    unit: &mut Unit<'_, B>,
    flow: &str,
    change: impl FnOnce(&mut ScheduleRow, Digest) -> T,
) -> Option<T> {
    let (schedule, digest) = unit.schedules.get_mut(flow)?.as_mut()?;
    let (before, result) = (schedule.clone(), change(schedule, *digest));
    if *schedule != before {
        unit.changed_schedules.insert(flow.into());
    }
    Some(result)
}

/// Reads in one round trip the schedules that these instances are runs of.
pub(super) async fn load_for<B: Backend>(unit: &mut Unit<'_, B>, ids: Vec<Uuid>) -> Outcome<()> {
    let flows =
        Vec::from_iter(ids.iter().filter_map(|id| unit.entries.get(id)).map(|it| it.record.identity.flow.clone()));
    load(unit, flows.iter().map(|flow| &**flow).collect()).await
}

async fn of_instance<B: Backend, T>(
    unit: &mut Unit<'_, B>,
    id: Uuid,
    change: impl FnOnce(&mut ScheduleRow) -> T,
) -> Outcome<Option<T>> {
    let Some(flow): Option<Arc<str>> = unit.entries.get(&id).map(|entry| entry.record.identity.flow.clone()) else {
        return Ok(None);
    };
    load(unit, vec![&flow]).await?;
    Ok(update(unit, &flow, |schedule, _| change(schedule)))
}

/// The run of an instance's schedule that is under way, if that is another.
pub(super) async fn other_run<B: Backend>(unit: &mut Unit<'_, B>, id: Uuid) -> Outcome<Option<Uuid>> {
    Ok(of_instance(unit, id, |schedule| schedule.running).await?.flatten().filter(|running| *running != id))
}

pub(super) async fn resume_run<B: Backend>(unit: &mut Unit<'_, B>, id: Uuid) -> Outcome<()> {
    of_instance(unit, id, |schedule| schedule.running = schedule.running.or(Some(id))).await.map(drop)
}

pub(super) async fn end_run<B: Backend>(unit: &mut Unit<'_, B>, id: Uuid) -> Outcome<()> {
    let now = unit.now;
    let end = |schedule: &mut ScheduleRow| {
        if schedule.running.take_if(|running| *running == id).is_some() {
            (schedule.is_put_off, schedule.due_at) = (false, schedule.rest.map(|rest| now + rest).or(schedule.due_at));
        }
    };
    unit.wakes_all |= unit.batch.host.is_none();
    of_instance(unit, id, end).await.map(drop)
}

pub(super) async fn pause<B: Backend>(unit: &mut Unit<'_, B>, pauses: &[Pause]) -> Outcome<()> {
    load(unit, pauses.iter().map(|pause| pause.flow.as_str()).collect()).await?;
    for pause in pauses {
        // The schedule of a disabled flow stays paused until the flow is enabled.
        if !unit.db.read(catalog::pause_if_disabled(&pause.flow, pause.is_paused)).await?.is_empty() {
            continue;
        }
        update(unit, &pause.flow, |schedule, _| {
            if schedule.is_paused != pause.is_paused {
                (schedule.is_paused, schedule.is_put_off) = (pause.is_paused, false);
                schedule.due_at = pause.due_at.or(schedule.due_at);
            }
        });
        unit.wakes_all = true;
    }
    Ok(())
}
