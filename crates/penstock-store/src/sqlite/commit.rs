//! Applies a group. A change is checked before any of it is written, so a refusal needs no rollback.

use std::path::Path;

use rusqlite::{Connection, ErrorCode, Result};

use super::mail::Office;
use super::queue::{self, Queue};
use super::{checkpoints, chores, commands, hosts, limits, purge, starts};
use crate::{Group, HostId, Receipt, StoreError};

/// Gives the hosts that it revoked too.
pub(super) fn apply(db: &Connection, store: &Path, group: &Group) -> crate::Result<(Receipt, Vec<HostId>)> {
    write(db, store, group).map_err(|error| match error {
        StoreError::Unavailable(cause) if cause.downcast_ref().is_some_and(is_permanent) => StoreError::Refused(cause),
        other => other,
    })
}

/// Whether the data is at fault, and not the disk, a lock or the file.
fn is_permanent(error: &rusqlite::Error) -> bool {
    use rusqlite::Error::{FromSqlConversionFailure, IntegralValueOutOfRange, ToSqlConversionFailure};
    matches!(error, FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | ToSqlConversionFailure(_))
        || matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig | ErrorCode::TypeMismatch)
        )
}

fn write(db: &Connection, store: &Path, group: &Group) -> crate::Result<(Receipt, Vec<HostId>)> {
    let Group { host, now, .. } = *group;
    if let Some(host) = host {
        hosts::check_lease(db, host, group.renew_lease)?;
    }
    let (mut revoked, mut office) = (Vec::new(), Office::new(db, group.router.as_deref(), group.budget(), now));
    if group.upkeep {
        for dead in hosts::dead(db, store)?.into_iter().filter(|dead| Some(*dead) != host && !group.spares_hosts) {
            hosts::revoke(db, dead, Some(now))?;
            revoked.push(dead);
        }
        limits::correct_paces(db, now)?;
        office.catch_up()?;
        queue::fire_timers(db, group.budget(), now)?;
    }
    let has_more_to_purge = group.purge.map_or(Ok(false), |it| purge::piece(db, &it, now))?;
    let mut receipt = Receipt { has_revoked: !revoked.is_empty(), has_more_to_purge, ..Receipt::default() };
    receipt.starts = starts::insert(db, &group.starts, host)?;
    receipt.checkpoints = checkpoints::apply(db, group, &mut office)?;
    group.events.iter().try_for_each(|event| office.publish(event).map(drop))?;
    let max_inbox = group.max_inbox.unwrap_or(crate::MAX_INBOX);
    receipt.posts = group.posts.iter().map(|post| office.post(post, max_inbox)).collect::<Result<_>>()?;
    receipt.commands =
        group.commands.iter().map(|(id, it)| commands::apply(db, *id, *it, now)).collect::<Result<_>>()?;
    group.chores.iter().try_for_each(|chore| chores::apply(db, chore, &mut office, now))?;
    group.pauses.iter().try_for_each(|pause| chores::pause(db, pause))?;
    group.adjustments.iter().try_for_each(|(name, it)| limits::adjust(db, name, *it))?;
    if group.upkeep || group.reaches_others() {
        limits::call(db, group.weights, now)?;
    }
    let saved = group.checkpoints.iter().zip(&receipt.checkpoints).filter(|(_, status)| status.is_some());
    let takers =
        Vec::from_iter(saved.filter(|(it, _)| it.permits.as_ref().is_some_and(|it| it.takes)).map(|it| it.0.id));
    for id in &takers {
        receipt.taken.extend(limits::take(db, *id, now)?.into_iter().map(|number| (*id, number)));
    }
    if !takers.is_empty() {
        limits::call(db, group.weights, now)?;
    }
    if group.survey.is_some() || !group.claims.is_empty() || !group.adoptions.is_empty() {
        let queue = Queue::of(db, host.unwrap_or_default())?;
        receipt.adoptions = group.adoptions.iter().map(|id| queue.adopt(*id, now)).collect::<Result<_>>()?;
        receipt.claims = group.claims.iter().map(|claim| queue.claim(*claim, now)).collect::<Result<_>>()?;
        receipt.survey = group.survey.map(|count| queue.survey(count, now)).transpose()?;
    }
    receipt.next_chore = chores::next(db)?;
    Ok((receipt, revoked))
}
