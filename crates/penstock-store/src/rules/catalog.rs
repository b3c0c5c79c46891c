//! Changes that need no host: deploys and tokens.

use super::locks::{Lock, Mode};
use super::pruning;
use crate::rows::statements::catalog;
use crate::rows::statements::schedules::{self, ScheduleRow};
use crate::rows::{Backend, Call, Decode, Outcome, Pipeline};
use crate::{Definition, Deployed, Listing, Micros, Plan, SchedulePlan, Token};

pub(crate) async fn deploy<B: Backend>(
    backend: &mut B,
    definition: &Definition,
    listing: Listing,
    plan: &Plan,
    now: Micros,
) -> Outcome<Deployed> {
    let (mut db, Definition { digest, flow, version, .. }) = (Pipeline::new(backend), definition);
    // This lock also makes patterns commit in the order of their numbers, so a router that has learnt one has all before it.
    Lock::Catalog.wait(Mode::Exclusive, &mut db);
    Lock::Schedule(flow).wait(Mode::Exclusive, &mut db);
    let known = db.send(catalog::definition_id(*digest));
    let (versions, known) = (db.read(catalog::versions(flow)).await?, db.first(known).await?);
    let listed = versions.iter().find(|listed| listed.0 == *version).map(|listed| listed.2);
    let deployed = match (listed, listing) {
        (Some(_), _) if listed == known => Deployed::Unchanged,
        (Some(_), Listing::Add) => return db.finish().await.map(|()| Deployed::Conflict),
        (_, Listing::Unlisted) if known.is_some() => Deployed::Unchanged,
        (Some(_), Listing::Replace) => Deployed::Replaced,
        _ => Deployed::Created,
    };
    let id = if let Some(id) = known { id } else { store(&mut db, definition).await? };
    db.send_all(plan.watches.iter().copied().map(catalog::watch));
    db.send_all(plan.patterns.iter().map(|pattern| catalog::add_pattern(id, pattern)));
    // One that has no rule may have been pruned since the engine checked for it.
    db.send_all(plan.limits.iter().map(|name| catalog::add_limit(name)));
    db.send_all([id].into_iter().chain(listed).map(|id| pruning::keep(id, now)));
    if deployed != Deployed::Unchanged && listing != Listing::Unlisted {
        db.send(catalog::unlist(flow, version));
        db.send(catalog::list(flow, version, &plan.rank, id, now));
        if versions.iter().all(|other| other.0 == *version || other.1 <= plan.rank) {
            set_schedule(&mut db, flow, id, plan.schedule.as_ref(), now).await?;
        }
    }
    db.finish().await.map(|()| deployed)
}

/// Gives the definition's id.
async fn store<B: Backend>(db: &mut Pipeline<'_, B>, definition: &Definition) -> Outcome<i64> {
    let Definition { digest, flow, version, source, needs } = definition;
    let names = serde_json::Value::from(&needs[..]).to_string();
    let needs = match db.read(catalog::needs_id(&names)).await?.pop() {
        Some(id) => id,
        None => db.read_one(catalog::add_needs(&names)).await?,
    };
    db.read_one(catalog::add_definition(*digest, flow, version, needs, source)).await
}

/// While its trigger stays the same, a new version keeps the time that is due.
async fn set_schedule<B: Backend>(
    db: &mut Pipeline<'_, B>,
    flow: &str,
    definition: i64,
    plan: Option<&SchedulePlan>,
    now: Micros,
) -> Outcome<()> {
    db.send(schedules::delete_topics(flow));
    let Some(SchedulePlan { priority, trigger, first_at, rest, topics }) = plan.cloned() else {
        db.send(schedules::delete(flow));
        return Ok(());
    };
    let old = db.read(schedules::get(flow)).await?.pop().map(|(old, _)| old);
    let (since, due_at) =
        old.as_ref().filter(|old| old.trigger == trigger).map_or((now, first_at), |old| (old.since, old.due_at));
    let (is_paused, running, last_run, last_at, skipped) =
        old.map(|old| (old.is_paused, old.running, old.last_run, old.last_at, old.skipped)).unwrap_or_default();
    let is_put_off = false;
    let schedule = ScheduleRow {
        definition,
        trigger,
        priority,
        rest,
        since,
        due_at,
        is_paused,
        is_put_off,
        running,
        last_run,
        last_at,
        skipped,
    };
    db.send(schedules::put(flow, &schedule));
    db.send_all(topics.into_iter().map(|topic| schedules::add_topic(flow, topic)));
    Ok(())
}

async fn changes_a_row<B: Backend, R: Decode>(backend: &mut B, call: Call<R>) -> Outcome<bool> {
    let mut db = Pipeline::new(backend);
    let answer = db.send(call);
    db.finish().await?;
    Ok(db.first(answer).await?.is_some())
}

pub(crate) async fn add_token<B: Backend>(backend: &mut B, token: &Token) -> Outcome<bool> {
    changes_a_row(backend, catalog::add_token(&token.name, token.role, token.hash, token.created_at)).await
}

pub(crate) async fn remove_token<B: Backend>(backend: &mut B, name: &str) -> Outcome<bool> {
    changes_a_row(backend, catalog::remove_token(name)).await
}
