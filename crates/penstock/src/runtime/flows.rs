//! Promotes, disables and deletes flows, and withdraws those that have left their directory.

use std::collections::BTreeSet;

use penstock_flow::{Flow, Timestamp};
use penstock_store::{AuditEntry, FlowChange, FlowChanged, SchedulePlan, Version};

use super::Host;
use super::catalog::name_of;
use crate::actor::Change;
use crate::core::plan::plan;
use crate::core::versions::{Withdrawal, withdrawal};
use crate::error::Error;

impl Host {
    /// `decide` is given the flow's versions, and a change that would leave all as it is. It is asked again if the catalog
    /// has changed meanwhile. Only if the change `restores` versions is it given those that are withdrawn.
    async fn change_flow(
        &self,
        flow: &str,
        restores: bool,
        decide: impl Fn(&[Version], &mut FlowChange) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            let (versions, revision) = if restores {
                self.flows.list_with_withdrawn(Some(flow)).await?
            } else {
                self.flows.versions_of(flow).await?
            };
            let promoted = versions.iter().find(|it| it.is_promoted).map(|it| it.version.clone());
            let is_disabled = versions.iter().any(|it| it.is_disabled);
            let mut change =
                FlowChange { flow: flow.to_owned(), revision, promoted, is_disabled, ..FlowChange::default() };
            let before = (change.promoted.clone(), is_disabled);
            decide(&versions, &mut change)?;
            change.audit.take_if(|_| !change.is_deletion && before == (change.promoted.clone(), change.is_disabled));
            let is_withdrawn = |it: &Version| {
                change.withdrawn.iter().find(|new| new.0 == it.version).map_or(it.is_withdrawn, |new| new.1)
            };
            if let Some(version) =
                versions.iter().find(|it| Some(&it.version) == change.promoted.as_ref() && !is_withdrawn(it))
            {
                let promoted = self.flows.by_digest(version.digest).await?;
                if !version.is_promoted {
                    self.check_limits(&promoted, None).await?;
                }
                change.schedule = self.continued_schedule(&promoted).await?;
            }
            let FlowChange { promoted, is_disabled, is_deletion, .. } = change.clone();
            match self.store.change_flow(change, self.clock.now().as_micros()).await? {
                FlowChanged::Done => {
                    tracing::info!(flow, promoted, disabled = is_disabled, deleted = is_deletion, "a flow changed");
                    break;
                }
                FlowChanged::Stale => {}
                FlowChanged::HasLiveInstances(count) => return Err(Error::FlowInUse { flow: flow.to_owned(), count }),
            }
        }
        self.flows.forget_before(i64::MAX);
        self.look_again();
        Ok(())
    }

    pub(super) fn audit_of_flow(&self, action: &str, flow: &str, detail: Option<String>) -> Option<AuditEntry> {
        Change { action, target: flow, flow: Some(flow), detail, namespaces: None }.audited(self.clock.now())
    }

    /// A trigger that the flow has already keeps its times: an interval goes on counting from when it began.
    async fn continued_schedule(&self, flow: &Flow) -> Result<Option<SchedulePlan>, Error> {
        let (now, name) = (self.clock.now(), name_of(flow));
        let Some((mut planned, schedule)) = plan(flow, now).schedule.zip(flow.schedule.as_ref()) else {
            return Ok(None);
        };
        let stored =
            self.store.schedules().await?.into_iter().find(|it| it.flow == name && it.trigger == planned.trigger);
        let next = stored.and_then(|stored| schedule.next_after(Timestamp::from_micros(stored.since), now));
        planned.first_at = next.map(Timestamp::as_micros).or(planned.first_at);
        Ok(Some(planned))
    }

    pub async fn promote(&self, flow: &str, version: &str) -> Result<(), Error> {
        // This gives the error that names the versions that the flow has.
        self.flows.find(&format!("{flow}@{version}")).await?;
        let promote = |versions: &[Version], change: &mut FlowChange| {
            change.promoted = Some(version.to_owned());
            change.audit = self.audit_of_flow("promote", flow, change.promoted.clone());
            let is_listed = versions.iter().any(|it| it.version == version);
            is_listed
                .then_some(())
                .ok_or_else(|| Error::FlowNotFound(format!("`{flow}@{version}` has just been removed")))
        };
        self.change_flow(flow, false, promote).await
    }

    pub async fn set_disabled(&self, flow: &str, is_disabled: bool) -> Result<(), Error> {
        let disable = |_: &[Version], change: &mut FlowChange| {
            change.is_disabled = is_disabled;
            change.audit = self.audit_of_flow(if is_disabled { "disable" } else { "enable" }, flow, None);
            Ok(())
        };
        self.change_flow(flow, false, disable).await
    }

    pub async fn delete_flow(&self, flow: &str) -> Result<(), Error> {
        let delete = |_: &[Version], change: &mut FlowChange| {
            (change.promoted, change.is_disabled, change.is_deletion) = (None, false, true);
            change.audit = self.audit_of_flow("delete", flow, None);
            Ok(())
        };
        self.change_flow(flow, false, delete).await
    }

    /// Before a file of a directory is deployed: brings back the versions that were withdrawn when its flow left there.
    pub(super) async fn restore_withdrawn(&self, flow: &str, directory: &str) -> Result<(), Error> {
        let withdrawn = |versions: &[Version]| {
            let own = versions.iter().filter(|it| it.is_withdrawn && it.directory.as_deref() == Some(directory));
            Vec::from_iter(own.map(|it| (it.version.clone(), false)))
        };
        if withdrawn(&self.flows.list_with_withdrawn(Some(flow)).await?.0).is_empty() {
            return Ok(());
        }
        let restore = |versions: &[Version], change: &mut FlowChange| {
            change.withdrawn = withdrawn(versions);
            Ok(())
        };
        self.change_flow(flow, true, restore).await
    }

    /// For a directory whose files have all been deployed. `present` has their flows and versions. Gives the versions that
    /// it has withdrawn, as `namespace/name@version`.
    pub async fn withdraw_missing(&self, directory: &str, present: &[(String, String)]) -> Result<Vec<String>, Error> {
        let (all, mut withdrawn) = (self.flows.list(None).await?.0, Vec::new());
        for versions in all.chunk_by(|a, b| a.flow == b.flow) {
            let flow = &versions[0].flow;
            let files = BTreeSet::from_iter(present.iter().filter(|it| it.0 == *flow).map(|it| it.1.as_str()));
            let Some(first) = withdrawal(versions, directory, &files) else { continue };
            let withdraw = |versions: &[Version], change: &mut FlowChange| {
                match withdrawal(versions, directory, &files) {
                    // The directory may only be empty for a moment, so its versions and a roll-back are remembered.
                    Some(Withdrawal { unlisted, .. }) if files.is_empty() => {
                        change.withdrawn = unlisted.into_iter().map(|version| (version, true)).collect();
                    }
                    Some(Withdrawal { unlisted, promoted }) => {
                        (change.unlisted, change.promoted) = (unlisted, promoted)
                    }
                    None => {}
                }
                Ok(())
            };
            match self.change_flow(flow, false, withdraw).await {
                Ok(()) => withdrawn.extend(first.unlisted.iter().map(|version| format!("{flow}@{version}"))),
                // A host that started at the same time has withdrawn it.
                Err(Error::FlowNotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(withdrawn)
    }
}
