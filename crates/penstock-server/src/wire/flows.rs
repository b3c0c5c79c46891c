//! Deployed flows.

use penstock::Diagnostic;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Deployment {
    pub flow: String,
    pub version: String,
    /// False if this version was already deployed with the same content.
    pub changed: bool,
    #[schema(value_type = Vec<Object>)]
    pub advice: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Flows {
    pub flows: Vec<FlowVersion>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FlowVersion {
    pub flow: String,
    pub version: String,
    pub digest: String,
    pub deployed_at: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Flow {
    #[serde(flatten)]
    pub chosen: FlowVersion,
    /// From the lowest to the highest.
    pub versions: Vec<String>,
    /// What a host must offer to run it: `shell`, `sql` or `function:NAME`.
    pub needs: Vec<String>,
    /// The file as it was deployed.
    pub source: String,
}
