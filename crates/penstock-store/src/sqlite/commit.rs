//! Applies a batch. A change is checked before any of it is written, so a refusal needs no rollback.

use std::path::Path;

use rusqlite::{Connection, ErrorCode, Result};

use super::events::EventDispatcher;
use super::queue::{self, Queue};
use super::{checkpoints, commands, hosts, jobs, limits, purge, starts};
use crate::{Batch, HostId, Receipt, StoreError};

/// Gives the hosts that it revoked too.
pub(super) fn apply(db: &Connection, store: &Path, batch: &Batch) -> crate::Result<(Receipt, Vec<HostId>)> {
    write(db, store, batch).map_err(|error| match error {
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

fn write(db: &Connection, store: &Path, batch: &Batch) -> crate::Result<(Receipt, Vec<HostId>)> {
    let Batch { host, now, .. } = *batch;
    if let Some(host) = host {
        hosts::check_lease(db, host, batch.renew_lease)?;
    }
    let (mut revoked, mut dispatcher) =
        (Vec::new(), EventDispatcher::new(db, batch.router.as_deref(), batch.budget(), now));
    if batch.maintenance {
        for dead in hosts::dead(db, store)?.into_iter().filter(|dead| Some(*dead) != host && !batch.spares_hosts) {
            hosts::revoke(db, dead, Some(now))?;
            revoked.push(dead);
        }
        limits::correct_paces(db, now)?;
        dispatcher.catch_up()?;
        queue::fire_timers(db, batch.budget(), now)?;
    }
    let has_more_to_purge = batch.purge.map_or(Ok(false), |it| purge::piece(db, &it, now))?;
    let mut receipt = Receipt { has_revoked: !revoked.is_empty(), has_more_to_purge, ..Receipt::default() };
    receipt.starts = starts::insert(db, &batch.starts, host)?;
    receipt.checkpoints = checkpoints::apply(db, batch, &mut dispatcher)?;
    batch.events.iter().try_for_each(|event| dispatcher.publish(event).map(drop))?;
    let max_inbox = batch.max_inbox.unwrap_or(crate::MAX_INBOX);
    receipt.submissions = batch
        .submissions
        .iter()
        .map(|submission| dispatcher.submission(submission, max_inbox))
        .collect::<Result<_>>()?;
    receipt.commands =
        batch.commands.iter().map(|(id, it)| commands::apply(db, *id, *it, now)).collect::<Result<_>>()?;
    batch.jobs.iter().try_for_each(|job| jobs::apply(db, job, &mut dispatcher, now))?;
    batch.pauses.iter().try_for_each(|pause| jobs::pause(db, pause))?;
    batch.adjustments.iter().try_for_each(|(name, it)| limits::adjust(db, name, *it))?;
    if batch.maintenance || batch.reaches_others() {
        limits::grant(db, batch.weights, now)?;
    }
    let saved = batch.checkpoints.iter().zip(&receipt.checkpoints).filter(|(_, status)| status.is_some());
    let takers =
        Vec::from_iter(saved.filter(|(it, _)| it.permits.as_ref().is_some_and(|it| it.takes)).map(|it| it.0.id));
    for id in &takers {
        receipt.taken.extend(limits::take(db, *id, now)?.into_iter().map(|number| (*id, number)));
    }
    if !takers.is_empty() {
        limits::grant(db, batch.weights, now)?;
    }
    if batch.queue_poll.is_some() || !batch.claims.is_empty() || !batch.adoptions.is_empty() {
        let queue = Queue::of(db, host.unwrap_or_default())?;
        receipt.adoptions = batch.adoptions.iter().map(|id| queue.adopt(*id, now)).collect::<Result<_>>()?;
        receipt.claims = batch.claims.iter().map(|claim| queue.claim(*claim, now)).collect::<Result<_>>()?;
        receipt.queue_poll = batch.queue_poll.map(|count| queue.queue_poll(count, now)).transpose()?;
    }
    receipt.next_job = jobs::next(db)?;
    Ok((receipt, revoked))
}
