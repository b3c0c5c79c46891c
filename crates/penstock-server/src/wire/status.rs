//! The queue, the hosts, their settings and their tokens.

use penstock::Priority;
use penstock::Role;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Backlog, Level, Limit, Pool, TokenRole};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    /// From high to low.
    pub levels: Vec<QueueLevel>,
    /// Of all hosts together.
    pub background_workers: usize,
    /// The ten fairness keys with the most instances in the queue.
    pub deepest: Vec<Backlog>,
    /// The limits for which instances wait.
    pub limits: Vec<Limit>,
    /// The pools that have a runner or a waiting call.
    #[serde(default)]
    pub pools: Vec<Pool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueLevel {
    #[schema(value_type = Level)]
    pub priority: Priority,
    pub queued: u64,
    pub running: u64,
    /// When the stored instance that has waited longest joined the queue.
    pub oldest_queued_at: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Hosts {
    pub hosts: Vec<Host>,
    /// The format that the store is written in. During an upgrade, that is the format of the older hosts.
    #[serde(default)]
    pub format: u32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Host {
    pub name: String,
    /// That of its release of Penstock.
    #[serde(default)]
    pub version: String,
    /// The latest format of a store that it reads.
    #[serde(default)]
    pub format: u32,
    /// How many of its workers take from the queue.
    pub background_workers: usize,
    pub offers: Vec<String>,
    /// How many instances it holds.
    pub loaded: u64,
    pub joined_at: String,
    /// When it is taken for dead, unless it renews its lease.
    pub lease_expires_at: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Config {
    pub settings: std::collections::BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    #[schema(value_type = TokenRole)]
    pub role: Role,
    /// Those that a `runner` token may serve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<String>,
    /// Those to confine it to. Left out, it has those of the token that makes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// A duration from now, as in `90d`, or a time with its zone. By default it never expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    #[schema(value_type = TokenRole)]
    pub role: Role,
    /// Those that a `runner` token may serve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<String>,
    /// Those that it is confined to, if it is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    pub created_at: String,
    /// From then on it is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
    /// The secret. Only the reply that creates it has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Tokens {
    pub tokens: Vec<Token>,
}
