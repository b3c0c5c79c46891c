//! Migrations of instances that a host holds: those that an operator asks for, and those that a flow's `follow` does.

use std::time::Duration;

use penstock_flow::machine::{Bookmark, Machine};
use penstock_store::{Amendment, Digest, Mismatch, NewDefinition};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Host;
use super::catalog::Chosen;
use super::mending::entry;
use crate::api::command::Command;
use crate::core::instance::{Migration, Moved};
use crate::core::operation::{to_json, unmatched};
use crate::error::Error;

/// How many times a migration that was left for a host is looked in on, at gaps that double from a millisecond.
const LOOKS: u32 = 11;

/// As the store keeps it for the host that holds the instance.
#[derive(Serialize, Deserialize)]
pub(crate) struct MigrationRequest {
    pub version: String,
    digest: Digest,
    map: Vec<(String, String)>,
    /// The version that the instance must have, if the map or an operation's filter is for that one.
    only_from: Option<String>,
    actor: String,
    reason: Option<String>,
}

impl MigrationRequest {
    pub fn new(command: &Command, only_from: Option<String>, target: &Chosen) -> Self {
        let (map, reason) = (command.options.map.clone(), command.options.reason.clone());
        Self {
            version: target.flow.version.clone(),
            digest: target.digest,
            map,
            only_from,
            actor: command.actor_name().to_owned(),
            reason,
        }
    }

    fn following(target: &Chosen) -> Self {
        Self::new(&Command::migrate().actor("follow"), None, target)
    }
}

pub(super) fn detail(old: &Machine, request: &MigrationRequest) -> String {
    let map = Vec::from_iter(request.map.iter().map(|(old, new)| format!("{old}={new}"))).join(", ");
    let map = if map.is_empty() { map } else { format!(" with the map {map}") };
    format!("moved from {} to {}{map}", old.flow().version, request.version)
}

impl Host {
    pub(super) fn moved(&self, machine: &Machine, target: &Chosen, request: &MigrationRequest) -> Result<Moved, Error> {
        let (flow, version) = (&target.flow, request.version.clone());
        self.settings.check_grants(flow)?;
        // Its attempt would stay with the runners of the old version, who would then act with the new one's rights.
        if flow.is_code && flow.confined_to != machine.flow().confined_to {
            let problem = format!("only one of {} and {version} is confined to its namespace", machine.flow().version);
            return Err(Error::InvalidRequest(format!("a flow as code cannot migrate here, since {problem}")));
        }
        let environment = self.actions.environments.of_flow(flow);
        let moved =
            machine.clone().with_environment(environment).migrated(flow.clone(), &request.map, self.clock.now());
        Ok(Moved {
            machine: moved.map_err(|conflicts| Error::Conflicts { version, conflicts })?,
            definition: NewDefinition { digest: target.digest, looks_back: flow.looks_back() },
            bookmark: Bookmark::of_migration(&request.map),
            rules: self.rules(flow),
            can_run_here: flow.needs.iter().all(|need| self.actions.meets(need)),
        })
    }

    /// Tells whether the migration is left for the host, which has yet to get to it. If not, the instance must be read again.
    pub(super) async fn ask_to_migrate(
        &self,
        id: Uuid,
        request: &MigrationRequest,
        detail: String,
    ) -> Result<bool, Error> {
        if !self.send_amendment(Amendment::AskHost { id, migration: to_json(request) }, "migrate", detail).await? {
            return Ok(false);
        }
        for look in 0..LOOKS {
            tokio::time::sleep(Duration::from_millis(1 << look)).await;
            if self.store.instance(id).await?.is_none_or(|record| record.host.is_none() || record.migration.is_none()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What comes of the migration that was left for a loaded instance, if there is one.
    pub(super) async fn asked_migration(&self, id: Uuid, machine: Machine) -> Result<Option<Migration>, Error> {
        let Some(json) = self.store.instance(id).await?.and_then(|record| record.migration) else { return Ok(None) };
        let Ok(request) = serde_json::from_str::<MigrationRequest>(&json) else {
            return Ok(Some(Migration { moved: None, entry: None, request: Some(json) }));
        };
        // Its host may have been moving it while the request was made, from the version that the store still showed.
        let version = &machine.flow().version;
        let is_outdated = request.only_from.as_ref().is_some_and(|from| from != version);
        if is_outdated && request.version == *version {
            return Ok(Some(Migration { moved: None, entry: None, request: Some(json) }));
        }
        let moved = async {
            if is_outdated {
                return Err(unmatched(Mismatch::Version));
            }
            let flow = self.flows.by_digest(request.digest).await?;
            let target = Chosen { flow, digest: request.digest, catalog: None };
            self.flows.route_earlier_events(machine.flow(), &target).await?;
            self.moved(&machine, &target, &request)
        };
        let moved = match moved.await {
            Err(error @ (Error::Store(_) | Error::NewerFormat)) => return Err(error),
            moved => moved,
        };
        let outcome = moved.as_ref().map(|_| detail(&machine, &request)).map_err(ToString::to_string);
        let entry = entry("migrate", &request.actor, request.reason.as_deref(), outcome, self.clock.now());
        Ok(Some(Migration { moved: moved.ok(), entry: Some(entry), request: Some(json) }))
    }

    /// For an instance that has woken. One that does not fit stays as it is, and tries again when it next wakes.
    pub(super) async fn followed_migration(&self, machine: Machine, target: &Chosen) -> Option<Migration> {
        let request = MigrationRequest::following(target);
        let moved = self.moved(&machine, target, &request).ok()?;
        self.flows.route_earlier_events(machine.flow(), target).await.ok()?;
        let entry = entry("migrate", &request.actor, None, Ok(detail(&machine, &request)), self.clock.now());
        Some(Migration { moved: Some(moved), entry: Some(entry), request: None })
    }
}
