//! Hosts: their leases, and what they are told of the instances that they hold.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::locks::Lock;
use super::messages;
use super::transition::Input;
use super::unit::Unit;
use crate::rows::statements::hosts::{self, Held, Lease, StoredNotification};
use crate::rows::{Answer, Backend, Outcome, Pipeline};
use crate::{
    Delegation, FIRST_ROLLING_FORMAT, HostId, NewHost, Notification, NotificationKind, PendingCommand, QueuePoll,
    format_need, micros,
};

/// How many of a dead host's instances are read at once.
const INSTANCES_AT_ONCE: usize = 1024;
const NOTIFICATIONS_PER_POLL: usize = 512;
/// The `kind` of a notification that tells of a command. The others are a [`NotificationKind`].
const COMMAND: i64 = 3;

pub(crate) async fn join<B: Backend>(backend: &mut B, host: &NewHost) -> Outcome<HostId> {
    let (mut db, Delegation { after, takes_oldest, demotes }) = (Pipeline::new(backend), host.delegation);
    let (version, format) = (env!("CARGO_PKG_VERSION"), crate::format());
    let formats = (FIRST_ROLLING_FORMAT + 1..=format).map(format_need);
    let offers = serde_json::Value::from_iter(host.offers.iter().cloned().chain(formats)).to_string();
    let (workers, lease, after) = (host.background_workers, micros(host.lease), micros(after));
    let id = db.send(hosts::join(&host.name, version, format, &offers, workers, lease, after, takes_oldest, demotes));
    db.finish().await?;
    db.one(id).await
}

fn dead<B: Backend>(unit: &Unit<'_, B>, leases: &[Lease]) -> Vec<HostId> {
    let is_own = |lease: &&Lease| Some(lease.host) == unit.batch.host;
    // A host whose own renewal is late takes no lease for run out, since the server may have stalled.
    let is_late = B::IS_SERVER && leases.iter().filter(is_own).any(|own| own.left < own.duration / 3);
    let is_dead =
        |lease: &&Lease| !is_own(lease) && (lease.left <= 0 && !is_late || unit.db.backend.has_exited(lease.host));
    leases.iter().filter(is_dead).map(|lease| lease.host).collect()
}

/// Ends the leases of the hosts that are dead, and gives those.
pub(super) async fn revoke_dead<B: Backend>(unit: &mut Unit<'_, B>, leases: Answer<Lease>) -> Outcome<Vec<HostId>> {
    let (leases, mut revoked) = (unit.db.rows(leases).await?, Vec::new());
    for host in dead(unit, &leases) {
        // One that is in a transaction is looked at again later, when that has committed a renewal or been ended.
        if Lock::Host(host).is_won(&mut unit.db).await? {
            let leases = unit.db.read(hosts::leases()).await?;
            if dead(unit, &leases).contains(&host) {
                revoke(unit, host, Input::HostDied).await?;
                revoked.push(host);
            }
        } else {
            Lock::Host(host).end_sharers(&mut unit.db);
        }
    }
    Ok(revoked)
}

/// Under the host's lock.
pub(super) async fn revoke<'a, B: Backend>(unit: &mut Unit<'a, B>, host: HostId, input: Input<'a>) -> Outcome<()> {
    let mut seqs = unit.db.read(hosts::held_by(host)).await?;
    seqs.sort_unstable();
    for seqs in seqs.chunks(INSTANCES_AT_ONCE) {
        unit.load_at(seqs.to_vec()).await?;
        for seq in seqs {
            if let Some(id) = unit.record_at(*seq).filter(|it| it.owner() == Some(host)).map(|it| it.identity.id) {
                messages::apply(unit, id, input).await?;
            }
        }
    }
    messages::carry(unit).await?;
    unit.db.send(hosts::remove(host));
    unit.db.send(hosts::remove_notifications(host));
    unit.wakes_all = true;
    Ok(())
}

/// The reads of what a host has yet to be told, which have been sent.
pub(super) struct Untold {
    host: HostId,
    notifications: Answer<(StoredNotification, Option<Held>)>,
    stops: Answer<Held>,
}

impl Untold {
    /// For records that have been written.
    pub fn ask<B: Backend>(unit: &mut Unit<'_, B>, host: HostId) -> Self {
        let notifications = unit.db.send(hosts::notifications(host, NOTIFICATIONS_PER_POLL));
        Self { host, notifications, stops: unit.db.send(hosts::pending_stops(host)) }
    }

    /// Adds it to a poll, with what this batch has for the host. Gives the instances that other batches have changed.
    pub async fn tell<B: Backend>(self, unit: &mut Unit<'_, B>, poll: &mut QueuePoll) -> Outcome<Vec<Uuid>> {
        let command = |Held { id, priority, stop }| (id, PendingCommand { id, stop, priority });
        let mut commands = BTreeMap::from_iter(unit.db.rows(self.stops).await?.into_iter().map(command));
        let (stored, mut told, mut changed) = (unit.db.rows(self.notifications).await?, BTreeSet::new(), Vec::new());
        poll.is_behind |= stored.len() == NOTIFICATIONS_PER_POLL;
        for (notification, held) in stored {
            unit.db.send(hosts::remove_notification(self.host, &notification));
            let Some(held) = held else { continue };
            changed.extend(unit.record(held.id).is_none().then_some(held.id));
            match NotificationKind::ALL.into_iter().find(|kind| *kind as i64 == notification.kind) {
                Some(kind) => _ = told.insert((held.id, kind)),
                None => commands.extend([command(held)]),
            }
        }
        for (id, kind) in std::mem::take(&mut unit.notifications) {
            match (unit.record(id).filter(|record| record.owner() == Some(self.host)), kind) {
                (None, _) => _ = unit.notifications.insert((id, kind)),
                (Some(_), Some(kind)) => _ = told.insert((id, kind)),
                (Some(it), None) => {
                    commands.extend([command(Held { id, priority: it.progress.priority, stop: it.pending_stop })])
                }
            }
        }
        poll.commands = commands.into_values().collect();
        poll.notifications = told.into_iter().map(|(id, kind)| Notification { id, kind }).collect();
        Ok(changed)
    }
}

/// For records that have been written. Each notification has its record's version, so that it is not lost in an earlier
/// one that its host is just taking.
pub(super) fn store_notifications<B: Backend>(unit: &mut Unit<'_, B>) {
    for (id, kind) in std::mem::take(&mut unit.notifications) {
        let Some((instance, run)) = unit.record(id).and_then(|it| Some((it.identity.seq, it.run.as_ref()?))) else {
            continue;
        };
        let (Some(host), version) = (run.owner, run.version) else { continue };
        let kind = kind.map_or(COMMAND, |kind| kind as i64);
        unit.db.send(hosts::add_notification(host, &StoredNotification { instance, kind, version }));
        unit.wakes.insert(host);
    }
}
