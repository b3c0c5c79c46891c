//! The bodies of requests and replies. Times are RFC 3339, in microseconds.

mod audit;
mod code_flows;
mod commands;
mod control;
mod events;
mod flows;
mod insight;
mod instances;
mod runners;
mod status;

use std::time::SystemTime;

use penstock::{AttemptStatus, Diagnostic, Priority, Role, Status};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

pub use self::audit::*;
pub use self::code_flows::*;
pub use self::commands::*;
pub use self::control::*;
pub use self::events::*;
pub use self::flows::*;
pub use self::insight::*;
pub use self::instances::*;
pub use self::runners::*;
pub use self::status::*;

/// Stands for an enum of words in the OpenAPI document.
macro_rules! word_schemas {
    ($($name:ident = $words:ident),*) => {$(
        pub(crate) struct $name;

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                ObjectBuilder::new().schema_type(Type::String).enum_values(Some($words::ALL.map($words::as_str))).into()
            }
        }

        impl ToSchema for $name {}
    )*};
}

word_schemas!(Level = Priority, Phase = Status, TokenRole = Role, AttemptPhase = AttemptStatus);

pub(crate) fn time(time: SystemTime) -> String {
    format!("{:.6}", jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX))
}

/// Tells a `null` that was given from a field that was left out.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// An RFC 9457 problem.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    #[serde(flatten)]
    pub more: Box<ProblemDetails>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ProblemDetails {
    /// For a flow that does not load: its errors and advice, with lines and columns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub diagnostics: Vec<Diagnostic>,
    /// For a migration: why the instance does not fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    /// For a batch: the first start or event that was refused, counted from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
    /// For a batch that was started in part: the id of each start, or null where it was refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub started: Vec<Option<String>>,
}
