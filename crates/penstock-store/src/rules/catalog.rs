//! Changes that need no host: deploys and tokens.

use super::{audit, flows, pruning};
use crate::rows::statements::catalog;
use crate::rows::{Backend, Call, Decode, Outcome, Pipeline};
use crate::{AuditEntry, Definition, Deployed, Listing, Micros, Namespaces, Plan, Token, namespace_of};

pub(crate) async fn deploy<B: Backend>(
    backend: &mut B,
    definition: &Definition,
    listing: Listing,
    plan: &Plan,
    now: Micros,
) -> Outcome<Deployed> {
    let (mut db, Definition { digest, flow, version, .. }) = (Pipeline::new(backend), definition);
    let mut row = flows::lock(&mut db, flow).await?;
    let known = db.send(catalog::definition_id(*digest));
    let (mut versions, known) = (db.read(catalog::versions(flow)).await?, db.first(known).await?);
    versions.retain(|listed| !listed.is_withdrawn);
    let listed = versions.iter().find(|listed| listed.version == *version).map(|listed| listed.definition);
    let deployed = match (listed, listing) {
        (Some(_), _) if listed == known => Deployed::Unchanged,
        (Some(_), Listing::Add) => return db.finish().await.map(|()| Deployed::Conflict),
        (_, Listing::Unlisted) if known.is_some() => Deployed::Unchanged,
        (Some(_), Listing::Replace) => Deployed::Replaced,
        _ => Deployed::Created,
    };
    let id = if let Some(id) = known { id } else { store(&mut db, definition).await? };
    db.send_all(plan.watches.iter().copied().map(catalog::watch));
    db.send_all(plan.patterns.iter().map(|pattern| catalog::add_pattern(id, pattern, definition.format)));
    // One that has no rule may have been pruned since the engine checked for it.
    db.send_all(plan.limits.iter().map(|name| catalog::add_limit(name)));
    db.send_all([id].into_iter().chain(listed).map(|id| pruning::keep(id, now)));
    let directory = plan.directory.as_deref();
    let is_listed_anew = deployed != Deployed::Unchanged && listing != Listing::Unlisted;
    if is_listed_anew {
        db.send(catalog::unlist(flow, version));
        db.send(catalog::list(flow, version, &plan.rank, id, directory, now));
    } else if let Some(directory) = directory {
        db.send(catalog::set_directory(flow, version, directory));
    }
    let is_promoted = match versions.iter().find(|listed| Some(&listed.version) == row.promoted.as_ref()) {
        Some(promoted) if promoted.version == *version => is_listed_anew,
        // Replacing a version's content does not undo a roll-back from it.
        Some(promoted) => is_listed_anew && listed.is_none() && !plan.is_prerelease && promoted.rank <= plan.rank,
        None => listing != Listing::Unlisted && !plan.is_prerelease,
    };
    if is_promoted {
        let (is_disabled, schedule) = (row.is_disabled, plan.schedule.as_ref().map(|schedule| (id, schedule)));
        flows::set_schedule(&mut db, flow, &mut row, is_disabled, schedule, now).await?;
        row.promoted = Some(version.clone());
    }
    if is_listed_anew || is_promoted {
        flows::put(&mut db, flow, &row);
    }
    if let Some(entry) =
        plan.audit.as_ref().filter(|_| deployed != Deployed::Unchanged || is_promoted || listing == Listing::Unlisted)
    {
        audit::add(&mut db, entry);
    }
    db.finish().await.map(|()| deployed)
}

/// Gives the definition's id.
async fn store<B: Backend>(db: &mut Pipeline<'_, B>, definition: &Definition) -> Outcome<i64> {
    let Definition { digest, flow, version, source, needs, confined_to, format } = definition;
    let (namespace, names) = (namespace_of(flow), serde_json::Value::from(&needs[..]).to_string());
    let needs = match db.read(catalog::needs_id(&namespace, &names)).await?.pop() {
        Some(id) => id,
        None => db.read_one(catalog::add_needs(&namespace, &names)).await?,
    };
    let confined_to = confined_to.as_ref().map(Namespaces::as_stored);
    db.read_one(catalog::add_definition(*digest, flow, version, needs, source, confined_to, *format)).await
}

async fn changes_a_row<B: Backend, R: Decode>(
    backend: &mut B,
    call: Call<R>,
    entry: Option<&AuditEntry>,
) -> Outcome<bool> {
    let mut db = Pipeline::new(backend);
    let answer = db.send(call);
    Ok(audit::finish_if_changed(db, answer, entry).await?.is_some())
}

pub(crate) async fn add_token<B: Backend>(backend: &mut B, token: &Token, entry: Option<&AuditEntry>) -> Outcome<bool> {
    let Token { name, role, pools, namespaces, hash, created_at, expires_at } = token;
    let namespaces = namespaces.as_ref().map(Namespaces::as_stored);
    let call = catalog::add_token(name, *role, &pools.join(" "), namespaces, *hash, *created_at, *expires_at);
    changes_a_row(backend, call, entry).await
}

pub(crate) async fn remove_token<B: Backend>(backend: &mut B, name: &str, entry: Option<&AuditEntry>) -> Outcome<bool> {
    changes_a_row(backend, catalog::remove_token(name), entry).await
}
