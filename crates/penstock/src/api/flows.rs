//! Deploying flows, and finding those that are deployed.

use std::time::SystemTime;

use penstock_flow::Diagnostic;
use penstock_store::{Listing, Version};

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
    /// What the file may not do as its author meant.
    pub advice: Vec<Diagnostic>,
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
    /// The file as it was deployed.
    pub source: String,
}

fn flow_version(Version { flow, version, digest, deployed_at }: Version) -> FlowVersion {
    FlowVersion { flow, version, digest, deployed_at: time(deployed_at) }
}

/// The deployed flows. [`Engine::flows`] gives it.
pub struct Flows<'a>(&'a Host);

impl Flows<'_> {
    /// Every deployed version, by flow and then from the lowest.
    pub async fn list(&self) -> Result<Vec<FlowVersion>, Error> {
        Ok(self.0.flows.list(None).await?.0.into_iter().map(flow_version).collect())
    }

    /// `namespace/name@version`, or `namespace/name` at its highest version.
    pub async fn get(&self, flow: &str) -> Result<DeployedFlow, Error> {
        let (versions, found, _) = self.0.flows.find(flow).await?;
        let definition = self.0.flows.definition(found.digest).await?;
        let versions = versions.into_iter().map(|it| it.version).collect();
        Ok(DeployedFlow { version: flow_version(found), versions, needs: definition.needs, source: definition.source })
    }
}

impl Engine {
    /// The deployed flows.
    pub fn flows(&self) -> Flows<'_> {
        Flows(self.host())
    }

    /// Checks a flow, in YAML or JSON, and stores it. Deploying the same content again does nothing.
    pub async fn deploy(&self, source: &str) -> Result<Deployment, Error> {
        deploy(self.host(), source, Listing::Add).await
    }

    /// As [`Self::deploy`], even if this version is deployed with other content. Its instances keep theirs.
    pub async fn replace(&self, source: &str) -> Result<Deployment, Error> {
        deploy(self.host(), source, Listing::Replace).await
    }
}

async fn deploy(host: &Host, source: &str, listing: Listing) -> Result<Deployment, Error> {
    let (chosen, changed, advice) = host.define(source, listing).await?;
    Ok(Deployment { flow: name_of(&chosen.flow), version: chosen.flow.version.clone(), changed, advice })
}
