//! Deploying flows, finding those that are deployed, and choosing the versions that run.

use std::time::SystemTime;

use penstock_flow::Diagnostic;
use penstock_store::{Definition, Listing, Version};

use super::engine::Engine;
use super::instance::time;
use crate::error::Error;
use crate::runtime::Host;
use crate::runtime::catalog::name_of;

/// A flow that has been deployed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Deployment {
    /// Its name, as `namespace/name`.
    pub flow: String,
    /// Its version.
    pub version: String,
    /// False if this version was already deployed with the same content.
    pub changed: bool,
    /// Starts by the flow's name now run this version.
    pub is_promoted: bool,
    /// What the file may not do as its author meant.
    pub advice: Vec<Diagnostic>,
    /// The names in its `use.secrets` that this process does not have for it.
    pub missing_secrets: Vec<String>,
    /// As in [`DeployedFlow`].
    pub confined_to: Vec<String>,
}

/// One deployed version of a flow.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FlowVersion {
    /// Its name, as `namespace/name`.
    pub flow: String,
    /// Its version.
    pub version: String,
    /// When it was deployed, or last replaced.
    pub deployed_at: SystemTime,
    /// Identifies its content.
    pub digest: [u8; 32],
    /// Starts by the flow's name run it, and its schedule is the flow's.
    pub is_promoted: bool,
    /// The whole flow takes no starts.
    pub is_disabled: bool,
}

/// One version of a flow, with its file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeployedFlow {
    /// The version that was asked for.
    pub version: FlowVersion,
    /// All the flow's versions, from the lowest.
    pub versions: Vec<String>,
    /// What a host must offer to run it: `shell`, `script`, `sql` or `function:NAME`.
    pub needs: Vec<String>,
    /// The namespaces of the token that deployed it. It is empty if the version is not confined.
    pub confined_to: Vec<String>,
    /// The file as it was deployed.
    pub source: String,
}

fn flow_version(Version { flow, version, digest, deployed_at, is_promoted, is_disabled, .. }: Version) -> FlowVersion {
    FlowVersion { flow, version, digest, deployed_at: time(deployed_at), is_promoted, is_disabled }
}

/// The deployed flows. [`Engine::flows`] gives it.
pub struct Flows<'a>(&'a Host);

impl Flows<'_> {
    /// Every deployed version, by flow and then from the lowest.
    pub async fn list(&self) -> Result<Vec<FlowVersion>, Error> {
        Ok(self.0.flows.list(None).await?.0.into_iter().map(flow_version).collect())
    }

    /// `namespace/name@version`, or `namespace/name` at its promoted version. If none is promoted, at its highest.
    pub async fn get(&self, flow: &str) -> Result<DeployedFlow, Error> {
        let (versions, found, _) = self.0.flows.find(flow).await?;
        let definition = self.0.flows.definition(found.digest).await?;
        let versions = versions.into_iter().map(|it| it.version).collect();
        let Definition { needs, source, confined_to, .. } = definition;
        let confined_to = confined_to.map(Vec::from).unwrap_or_default();
        Ok(DeployedFlow { version: flow_version(found), versions, needs, confined_to, source })
    }

    /// The versions of `namespace/name`, from the lowest.
    pub async fn versions(&self, flow: &str) -> Result<Vec<FlowVersion>, Error> {
        Ok(self.0.flows.versions_of(flow).await?.0.into_iter().map(flow_version).collect())
    }

    /// Chooses the version that starts by name and the schedule use. Promoting an earlier one is a roll-back.
    pub async fn promote(&self, flow: &str, version: &str) -> Result<(), Error> {
        self.0.promote(flow, version).await
    }

    /// Refuses new starts of every version, and stops the schedule. Its instances go on.
    pub async fn disable(&self, flow: &str) -> Result<(), Error> {
        self.0.set_disabled(flow, true).await
    }

    /// Lets a disabled flow start instances again. What its schedule missed is not made up for.
    pub async fn enable(&self, flow: &str) -> Result<(), Error> {
        self.0.set_disabled(flow, false).await
    }

    /// Removes every version, and the schedule. It fails with [`Error::FlowInUse`] while any instance has not ended.
    pub async fn delete(&self, flow: &str) -> Result<(), Error> {
        self.0.delete_flow(flow).await
    }

    /// As [`Engine::replace`], for a file of a directory that this host serves.
    pub async fn deploy_from(&self, directory: &str, source: &str) -> Result<Deployment, Error> {
        deploy(self.0, source, Listing::Replace, Some(directory)).await
    }

    /// Once all of a directory's files are deployed: withdraws the versions that have left it, and gives their names.
    pub async fn finish_directory(&self, directory: &str, deployed: &[Deployment]) -> Result<Vec<String>, Error> {
        let present = Vec::from_iter(deployed.iter().map(|it| (it.flow.clone(), it.version.clone())));
        let withdrawn = self.0.withdraw_missing(directory, &present).await?;
        self.0.may_do_jobs.send_replace(true);
        Ok(withdrawn)
    }
}

impl Engine {
    /// The deployed flows.
    pub fn flows(&self) -> Flows<'_> {
        Flows(self.host())
    }

    /// Checks a flow, in YAML or JSON, and stores it. A release above the promoted version is promoted.
    /// Deploying the same content again does nothing.
    pub async fn deploy(&self, source: &str) -> Result<Deployment, Error> {
        deploy(self.host(), source, Listing::Add, None).await
    }

    /// As [`Self::deploy`], even if this version is deployed with other content. Its instances keep theirs.
    pub async fn replace(&self, source: &str) -> Result<Deployment, Error> {
        deploy(self.host(), source, Listing::Replace, None).await
    }
}

async fn deploy(host: &Host, source: &str, listing: Listing, directory: Option<&str>) -> Result<Deployment, Error> {
    let (chosen, changed, advice) = host.define(source, listing, directory).await?;
    let (flow, version) = (name_of(&chosen.flow), chosen.flow.version.clone());
    let is_promoted = host.flows.list(Some(&flow)).await?.0.iter().any(|it| it.is_promoted && it.version == version);
    let environment = host.actions.environments.of_flow(&chosen.flow);
    let missing = chosen.flow.secrets.iter().filter(|name| environment.secret(name).is_none());
    let missing_secrets = missing.map(|name| name.to_string()).collect();
    Ok(Deployment {
        flow,
        version,
        changed,
        is_promoted,
        advice,
        missing_secrets,
        confined_to: chosen.flow.confined_to.clone(),
    })
}
