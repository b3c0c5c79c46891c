//! Deployed flows.

use penstock::Diagnostic;
use penstock_flow::definition::outline::Node;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Deployment {
    pub flow: String,
    pub version: String,
    /// False if this version was already deployed with the same content.
    pub changed: bool,
    /// Starts by the flow's name now run this version.
    pub promoted: bool,
    #[schema(value_type = Vec<Object>)]
    pub advice: Vec<Diagnostic>,
    /// The names in its `use.secrets` that are not set on the host that answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_secrets: Vec<String>,
    /// The namespaces of the token that deployed this version, if that was confined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub confined_to: Vec<String>,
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
    /// Starts by the flow's name run it, and its schedule is the flow's.
    pub promoted: bool,
    /// The whole flow takes no starts.
    pub disabled: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Promotion {
    pub version: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Flow {
    #[serde(flatten)]
    pub chosen: FlowVersion,
    /// From the lowest to the highest.
    pub versions: Vec<String>,
    /// What a host must offer to run it: `shell`, `sql` or `function:NAME`.
    pub needs: Vec<String>,
    /// The namespaces of the token that deployed it, if that was confined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub confined_to: Vec<String>,
    /// The file as it was deployed.
    pub source: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Definition {
    pub flow: String,
    pub version: String,
    #[schema(value_type = Option<Object>)]
    pub input_schema: Option<Box<RawValue>>,
    /// Each is `{task, name, kind, detail, condition, lists: [{role, tasks}], edges: [{to, label}]}`.
    #[schema(value_type = Vec<Object>)]
    pub tasks: Vec<Node>,
}

impl From<penstock::Deployment> for Deployment {
    fn from(it: penstock::Deployment) -> Self {
        Self {
            flow: it.flow,
            version: it.version,
            changed: it.changed,
            promoted: it.is_promoted,
            advice: it.advice,
            missing_secrets: it.missing_secrets,
            confined_to: it.confined_to,
        }
    }
}
