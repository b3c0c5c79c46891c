//! Limits as people see and change them. They live in the store, and settings only put them there.

use futures_util::future::join_all;
use penstock_flow::definition::nesting::{deadlock, latest};
use penstock_flow::suggest::did_you_mean;
use penstock_flow::{Flow, check_limit_name};
use penstock_store::{Adjustment, Filter, LimitRecord, Listing, RuleChange, Status, Version};

use super::{Host, HostMode};
use crate::actor::{self, Change};
use crate::core::batcher::SystemChange;
use crate::core::versions::is_release;
use crate::error::Error;
use crate::runtime::catalog::name_of;
use crate::settings::format_rate;

fn unknown(name: &str, known: &[LimitRecord]) -> String {
    let help = did_you_mean(name, known.iter().map(|limit| limit.name.as_str()));
    let remedy = || match actor::namespaces() {
        Some(_) => "a team has only the limits that the host's setting `namespaces.NAME.limits` grants it".to_owned(),
        None => format!("add `[limits.{name}]` to the settings, or run `penstock limits set {name} --concurrency N`"),
    };
    format!("there is no limit `{name}`; {}", help.unwrap_or_else(remedy))
}

impl Host {
    /// A confined actor may change a limit that only its own namespaces are granted, and use.
    async fn adjust(
        &self,
        name: String,
        adjustment: Adjustment,
        action: &str,
        detail: Option<String>,
    ) -> Result<(), Error> {
        let grantees = self.settings.grantees(&name);
        if !self.settings.shows_limit(&name) {
            return Err(Error::NotFound(unknown(&name, &[])));
        } else if !actor::sees_all(Some(&grantees)) || self.is_used_by_others(&name).await? {
            return Err(Error::Forbidden(format!("the limit `{name}` is shared with other namespaces")));
        }
        let audit =
            Change { action, target: &name, flow: None, detail, namespaces: Some(grantees) }.audited(self.clock.now());
        self.change_system(SystemChange::Adjust(name, adjustment), audit).await
    }

    /// A flow that is not confined needs no grant, so the settings do not tell this.
    async fn is_used_by_others(&self, limit: &str) -> Result<bool, Error> {
        if actor::namespaces().is_none() {
            return Ok(false);
        }
        for version in actor::acting_as(None, self.flows.list(None)).await?.0.iter().filter(|it| !actor::sees(&it.flow))
        {
            if self.flows.by_digest(version.digest).await?.limits.iter().any(|name| **name == *limit) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A passing command may have other settings than the store's servers, so it only adds what is missing.
    pub(super) async fn configure_limits(&self) -> Result<(), Error> {
        let adjustment = if self.mode == HostMode::Serve { Adjustment::Configure } else { Adjustment::Introduce };
        let changes =
            self.settings.limits.iter().map(|(name, rule)| SystemChange::Adjust(name.clone(), adjustment(*rule)));
        join_all(changes.map(|change| self.change_system(change, None))).await.into_iter().collect()
    }

    /// A client does not add its settings' limits as it opens, but when it needs them.
    async fn ensure_configured(&self) -> Result<(), Error> {
        if self.mode == HostMode::Client { self.configure_limits().await } else { Ok(()) }
    }

    /// Those that the actor sees. A line may hold other teams' instances, so a confined actor is only told its length.
    pub async fn limits(&self, counts: bool) -> Result<Vec<LimitRecord>, Error> {
        self.ensure_configured().await?;
        let mut limits = self.store.limits(counts).await?;
        limits.retain(|limit| self.settings.shows_limit(&limit.name));
        for LimitRecord { line, .. } in limits.iter_mut().filter(|_| actor::namespaces().is_some()) {
            (line.waiters, line.deepest, line.keys) = Default::default();
        }
        Ok(limits)
    }

    pub async fn set_limit(&self, name: &str, change: RuleChange) -> Result<(), Error> {
        let name = check_limit_name(name).map_err(Error::InvalidRequest)?;
        self.ensure_configured().await?;
        let none = || "none".to_owned();
        let concurrency =
            change.concurrency.map(|it| format!("concurrency {}", it.map_or_else(none, |it| it.to_string())));
        let rate = change.rate.map(|it| format!("rate {}", it.map_or_else(none, format_rate)));
        let detail = Vec::from_iter(concurrency.into_iter().chain(rate)).join(", ");
        self.adjust(name, Adjustment::Set(change), "limit.set", Some(detail)).await
    }

    pub(super) async fn check_limit_exists(&self, name: &str) -> Result<(), Error> {
        let known = self.limits(false).await?;
        if known.iter().any(|limit| limit.name == name) { Ok(()) } else { Err(Error::NotFound(unknown(name, &known))) }
    }

    pub async fn pause_limit(&self, name: &str, is_paused: bool) -> Result<(), Error> {
        let name = name.to_ascii_lowercase();
        self.check_limit_exists(&name).await?;
        self.adjust(name, Adjustment::Pause(is_paused), if is_paused { "limit.pause" } else { "limit.resume" }, None)
            .await
    }

    /// Refuses a flow that names an unknown limit, or that could deadlock with the versions that are in use.
    /// `listing` is how it is to be stored, or `None` if it is to be promoted.
    pub async fn check_limits(&self, flow: &Flow, listing: Option<Listing>) -> Result<(), Error> {
        // A deadlock knows no namespaces, but its description may name what is outside them.
        match actor::acting_as(None, self.check_limits_with_all_flows(flow, listing)).await {
            Err(Error::InvalidRequest(_)) if actor::namespaces().is_some() => {
                for name in &flow.limits {
                    self.check_limit_exists(name).await.map_err(|error| Error::InvalidRequest(error.to_string()))?;
                }
                let problem = "with the flows that are deployed, the order in which it takes its limits could deadlock";
                Err(Error::InvalidRequest(problem.to_owned()))
            }
            checked => checked,
        }
    }

    async fn check_limits_with_all_flows(&self, flow: &Flow, listing: Option<Listing>) -> Result<(), Error> {
        let mut nestings = flow.nestings();
        if nestings.is_empty() {
            return Ok(());
        }
        let known = self.limits(false).await?;
        if let Some(name) = flow.limits.iter().find(|name| known.iter().all(|limit| limit.name != ***name)) {
            return Err(Error::InvalidRequest(unknown(name, &known)));
        }
        let listed = if known.is_empty() { Vec::new() } else { self.flows.list(None).await?.0 };
        let (own_name, parse) = (name_of(flow), |version: &str| semver::Version::parse(version).ok());
        let promoted = listed.iter().find(|it| it.flow == own_name && it.is_promoted).map(|it| it.version.as_str());
        let is_new = promoted.is_none() || listed.iter().all(|it| it.flow != own_name || it.version != flow.version);
        let is_higher_release = is_new && is_release(&flow.version) && promoted.and_then(parse) <= parse(&flow.version);
        let is_promoted = match listing {
            None => true,
            Some(Listing::Unlisted) => false,
            // Deploying it again changes nothing, so a server can always restart on the same files.
            Some(_) if promoted.is_some() && listed.iter().any(|it| it.digest == flow.digest()) => return Ok(()),
            Some(_) => is_higher_release || promoted == Some(&flow.version),
        };
        let stays_promoted = listed.iter().filter(|it| it.is_promoted && !(is_promoted && it.flow == own_name));
        nestings.extend(stays_promoted.map(|it| latest(&it.flow, &it.version)));
        nestings.extend(is_promoted.then(|| latest(&own_name, &flow.version)));
        let mut others = Vec::new();
        for Version { flow: name, version, digest, .. } in
            listed.into_iter().filter(|it| it.flow != own_name || it.version != flow.version)
        {
            let own = self.flows.by_digest(digest).await?.nestings();
            if !own.is_empty() && self.is_under_way(&name, &version).await? {
                nestings.extend(own);
            } else {
                others.push((latest(&name, &version).1, own));
            }
        }
        // The rest count if they are promoted, or if one that counts names them as its child.
        while let Some(at) = others.iter().position(|other| nestings.iter().any(|it| it.1 == other.0)) {
            nestings.extend(others.swap_remove(at).1);
        }
        let refuse = |found| Err(Error::InvalidRequest(format!("with the flows that are deployed, {found}")));
        deadlock(&nestings).map_or(Ok(()), refuse)
    }

    async fn is_under_way(&self, flow: &str, version: &str) -> Result<bool, Error> {
        for status in Status::ALL.into_iter().filter(|status| !status.has_ended()) {
            let (flow, version) = (Some(flow.to_owned()), Some(version.to_owned()));
            let filter = Filter { flow, version, status: Some(status), limit: 1, ..Filter::default() };
            if !self.store.instances(filter).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
