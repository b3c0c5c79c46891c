//! Showing, changing and pausing limits.

use std::time::SystemTime;

use penstock_store::{LimitRecord, RuleChange};

use super::engine::Engine;
use super::instance::time;
use crate::error::Error;
use crate::id::InstanceId;
use crate::runtime::Host;
use crate::settings::{format_rate, parse_concurrency, parse_rate};

/// A named limit, and who waits for it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Limit {
    /// In lower case.
    pub name: String,
    /// How many permits may be in use at once.
    pub concurrency: Option<u32>,
    /// As in `50/s`.
    pub rate: Option<String>,
    /// It gives out no permits.
    pub is_paused: bool,
    /// How many permits are in use.
    pub held: u64,
    /// How many are waited for by high, medium and low instances.
    pub waiting: [u64; 3],
    /// When the one that has waited longest was asked for.
    pub oldest_waiting_at: Option<SystemTime>,
    /// The first ten instances in its line, by level.
    pub waiters: Vec<InstanceId>,
    /// The ten fairness keys with the most in its line.
    pub deepest: Vec<Backlog>,
    /// If flows give it a `key`: the ten keys with the most waiters. The counts above are of all keys together.
    pub keys: Vec<LimitKey>,
}

/// One key of a limit, which has that limit's whole rule.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LimitKey {
    /// The key.
    pub key: String,
    /// How many of its permits are in use.
    pub held: u64,
    /// How many are waited for.
    pub waiting: u64,
}

/// How many wait under one fairness key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Backlog {
    /// The key.
    pub fairness_key: String,
    /// How many wait.
    pub count: u64,
}

pub(super) fn backlogs(stored: Vec<penstock_store::Backlog>) -> Vec<Backlog> {
    stored.into_iter().map(|it| Backlog { fairness_key: it.fairness_key, count: it.count }).collect()
}

/// A change to a limit's rule. What it does not set stays as it is.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct LimitChange {
    concurrency: Option<Option<u32>>,
    rate: Option<Option<String>>,
}

impl LimitChange {
    /// `None` lifts it.
    pub fn concurrency(self, most: Option<u32>) -> Self {
        Self { concurrency: Some(most), ..self }
    }

    /// As in `50/s`, `600/m` or `5/10s`. `None` lifts it.
    pub fn rate(self, rate: Option<&str>) -> Self {
        Self { rate: Some(rate.map(str::to_owned)), ..self }
    }

    fn checked(self) -> Result<RuleChange, Error> {
        let invalid = |name: &str, problem| Error::InvalidRequest(format!("{name}: {problem}"));
        let concurrency = self.concurrency.map(|it| it.map_or(Ok(None), |most| parse_concurrency(&most.to_string())));
        let rate = self.rate.map(|it| it.map_or(Ok(None), |text| parse_rate(&text)));
        Ok(RuleChange {
            concurrency: concurrency.transpose().map_err(|problem| invalid("concurrency", problem))?,
            rate: rate.transpose().map_err(|problem| invalid("rate", problem))?,
        })
    }
}

fn limit(record: LimitRecord) -> Limit {
    Limit {
        name: record.name,
        concurrency: record.rule.concurrency,
        rate: record.rule.rate.map(format_rate),
        is_paused: record.is_paused,
        held: record.line.held,
        waiting: record.line.waiting,
        oldest_waiting_at: record.line.oldest.map(time),
        waiters: record.line.waiters.into_iter().map(InstanceId).collect(),
        deepest: backlogs(record.line.deepest),
        keys: record
            .line
            .keys
            .into_iter()
            .map(|it| LimitKey { key: it.key, held: it.held, waiting: it.waiting })
            .collect(),
    }
}

/// The limits of a store, which hold on all its hosts. [`Engine::limits`] gives it.
pub struct Limits<'a>(&'a Host);

impl Limits<'_> {
    /// By name.
    pub async fn list(&self) -> Result<Vec<Limit>, Error> {
        Ok(self.0.limits(true).await?.into_iter().map(limit).collect())
    }

    /// The limit with this name, in any letter case.
    pub async fn get(&self, name: &str) -> Result<Limit, Error> {
        let found = self.list().await?.into_iter().find(|it| it.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::NotFound(format!("there is no limit `{name}`")))
    }

    /// Makes the limit if there is none.
    pub async fn set(&self, name: &str, change: LimitChange) -> Result<(), Error> {
        self.0.set_limit(name, change.checked()?).await
    }

    /// Gives out no more permits. Those in use stay.
    pub async fn pause(&self, name: &str) -> Result<(), Error> {
        self.0.pause_limit(name, true).await
    }

    /// Gives out permits again.
    pub async fn resume(&self, name: &str) -> Result<(), Error> {
        self.0.pause_limit(name, false).await
    }
}

impl Engine {
    /// The named limits.
    pub fn limits(&self) -> Limits<'_> {
        Limits(self.host())
    }
}
