//! Which version of a flow its starts and its schedule use, and whether it takes any.

use super::locks::{Lock, Mode};
use super::pruning;
use crate::rows::statements::catalog::{self, FlowRow};
use crate::rows::statements::schedules::{self, ScheduleRow};
use crate::rows::{Backend, Outcome, Pipeline};
use crate::{FlowChange, FlowChanged, Micros, SchedulePlan};

/// For the beginning of a transaction that changes a flow. Gives the flow's row.
pub(super) async fn lock<B: Backend>(db: &mut Pipeline<'_, B>, flow: &str) -> Outcome<FlowRow> {
    // This lock also makes patterns commit in the order of their numbers, so a router that has learnt one has all before it.
    Lock::Catalog.wait(Mode::Exclusive, db);
    Lock::Schedule(flow).wait(Mode::Exclusive, db);
    Ok(db.read(catalog::flow(flow)).await?.pop().unwrap_or_default())
}

/// Writes a flow's row, which gives the catalog a new revision.
pub(super) fn put<B: Backend>(db: &mut Pipeline<'_, B>, flow: &str, row: &FlowRow) {
    db.send(catalog::delete_flow(flow));
    db.send(catalog::add_flow(flow, row));
}

pub(crate) async fn change<B: Backend>(backend: &mut B, change: &FlowChange, now: Micros) -> Outcome<FlowChanged> {
    let (mut db, flow) = (Pipeline::new(backend), change.flow.as_str());
    let mut row = lock(&mut db, flow).await?;
    let (revision, versions) = (db.send(catalog::revision()), db.read(catalog::versions(flow)).await?);
    let live = if change.is_deletion { db.read_one(catalog::count_live(flow)).await? } else { 0 };
    if db.one(revision).await? != change.revision {
        return db.finish().await.map(|()| FlowChanged::Stale);
    } else if live > 0 {
        return db.finish().await.map(|()| FlowChanged::HasLiveInstances(live));
    }
    for listed in versions.iter().filter(|listed| change.is_deletion || change.unlisted.contains(&listed.version)) {
        db.send_all([catalog::unlist(flow, &listed.version), pruning::keep(listed.definition, now)]);
    }
    db.send_all(
        change.withdrawn.iter().map(|(version, is_withdrawn)| catalog::set_withdrawn(flow, version, *is_withdrawn)),
    );
    let promoted = versions.iter().find(|listed| Some(&listed.version) == change.promoted.as_ref());
    let schedule = promoted.map(|listed| listed.definition).zip(change.schedule.as_ref());
    set_schedule(&mut db, flow, &mut row, change.is_disabled, schedule, now).await?;
    row.promoted.clone_from(&change.promoted);
    put(&mut db, flow, &if change.is_deletion { FlowRow::default() } else { row });
    if let Some(entry) = &change.audit {
        super::audit::add(&mut db, entry);
    }
    db.finish().await.map(|()| FlowChanged::Done)
}

/// Gives a flow the schedule of a definition, or none, and disables or enables it. The caller writes `row`.
///
/// The schedule of a disabled flow is stored as paused. While its trigger stays the same, a new version keeps the time
/// that is due.
pub(super) async fn set_schedule<B: Backend>(
    db: &mut Pipeline<'_, B>,
    flow: &str,
    row: &mut FlowRow,
    is_disabled: bool,
    plan: Option<(i64, &SchedulePlan)>,
    now: Micros,
) -> Outcome<()> {
    db.send(schedules::delete_topics(flow));
    let old = db.read(schedules::get(flow)).await?.pop().map(|(old, _)| old);
    let was_disabled = std::mem::replace(&mut row.is_disabled, is_disabled);
    if let Some(old) = &old {
        (row.is_paused, row.last_run) = (if was_disabled { row.is_paused } else { old.is_paused }, old.last_run);
    }
    let Some((definition, plan)) = plan else {
        db.send(schedules::delete(flow));
        return Ok(());
    };
    let SchedulePlan { priority, trigger, first_at, rest, topics } = plan.clone();
    let (since, due_at) = match old.as_ref().filter(|old| old.trigger == trigger) {
        // What came due while the flow was disabled is not made up for.
        Some(old) if was_disabled && rest.is_none() => (old.since, first_at),
        Some(old) => (old.since, old.due_at),
        None => (now, first_at),
    };
    let (running, last_run, last_at, skipped) = match (old, row.last_run) {
        (Some(old), _) => (old.running, old.last_run, old.last_at, old.skipped),
        (None, Some(last)) => (db.read(catalog::if_live(last)).await?.pop(), Some(last), None, 0),
        (None, None) => Default::default(),
    };
    let schedule = ScheduleRow {
        definition,
        trigger,
        priority,
        rest,
        since,
        due_at,
        is_paused: row.is_paused || is_disabled,
        is_put_off: false,
        running,
        last_run,
        last_at,
        skipped,
    };
    db.send(schedules::put(flow, &schedule));
    db.send_all(topics.into_iter().map(|topic| schedules::add_topic(flow, topic)));
    Ok(())
}
