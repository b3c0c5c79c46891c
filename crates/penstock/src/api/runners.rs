//! Runners and their pools, and ending a deferred attempt.

use std::collections::BTreeMap;
use std::time::SystemTime;

use penstock_flow::{Fault, Value, check_pool_name};
use penstock_store::{AttemptRecord, AttemptStatus, AttemptToken, RunnerRecord, serves};
use serde::Serialize;

use super::engine::Engine;
use super::instance::time;
use super::json::{Json, to_value};
use crate::actor;
use crate::error::Error;
use crate::runtime::Host;

/// A user's process that runs functions for a pool.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Runner {
    /// As it names itself.
    pub id: String,
    /// The one that it serves.
    pub pool: String,
    /// Those of its token, whose flows alone it serves. With none, it serves the flows that are not confined.
    pub namespaces: Vec<String>,
    /// Those that it offers.
    pub functions: Vec<String>,
    /// How many it runs at once.
    pub slots: usize,
    /// How many of its slots are in use, also by functions that have been told to stop.
    pub running: usize,
    /// When it last sent a request.
    pub seen_at: SystemTime,
}

/// As the actor sees it. A confined one sees only the runners of its namespaces, and only its own flows as code.
fn visible(record: &RunnerRecord) -> Option<Runner> {
    let RunnerRecord { id, pool, namespaces, mut functions, slots, running, seen_at, .. } = record.clone();
    let mut namespaces = namespaces.map(Vec::from).unwrap_or_default();
    namespaces.retain(|namespace| actor::sees(namespace));
    functions.retain(|function| !function.contains('@') || actor::sees(function));
    let is_visible = actor::namespaces().is_none() || !namespaces.is_empty();
    is_visible.then(|| Runner { id, pool, namespaces, functions, slots, running, seen_at: time(seen_at) })
}

/// The runners that share one kind of work, and the calls that wait for them.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Pool {
    /// In lower case.
    pub name: String,
    /// How many it has.
    pub runners: usize,
    /// Of all of those together.
    pub slots: usize,
    /// How many of those slots are in use.
    pub running: usize,
    /// How many calls wait, of high, medium and low instances.
    pub waiting: [u64; 3],
    /// When the oldest of those that are first in their lines was made.
    pub oldest_waiting_at: Option<SystemTime>,
    /// The functions for which calls wait and that no runner offers, each with the number of those calls.
    /// That of a confined flow is written as in `pack (of shop)`, unless the caller has only that namespace.
    pub unserved: BTreeMap<String, u64>,
}

/// It counts each line only up to `cap`.
pub(crate) async fn pools(host: &Host, cap: u32) -> Result<Vec<Pool>, Error> {
    let (runners, mut pools) = (host.store.runners().await?, BTreeMap::<String, Pool>::new());
    for runner in runners.iter().filter_map(visible) {
        let pool = pools.entry(runner.pool.clone()).or_default();
        (pool.runners, pool.slots, pool.running) =
            (pool.runners + 1, pool.slots + runner.slots, pool.running + runner.running);
    }
    for line in host.store.attempt_backlogs(cap).await?.into_iter().filter(|line| actor::sees(&line.namespace)) {
        let pool = pools.entry(line.pool.to_string()).or_default();
        pool.waiting[line.priority as usize] += line.count;
        pool.oldest_waiting_at = pool.oldest_waiting_at.into_iter().chain([time(line.first_asked_at)]).min();
        let takes = |runner: &RunnerRecord| {
            *runner.pool == *line.pool
                && runner.functions.iter().any(|function| **function == *line.function)
                && serves(runner.namespaces.as_ref(), &line.namespace, line.is_confined)
        };
        if !runners.iter().any(takes) {
            // Another team's runner may offer the function in a pool of the same name.
            let names_team = line.is_confined && actor::namespaces().is_none_or(|own| own.iter().count() > 1);
            let team = if names_team { format!(" (of {})", line.namespace) } else { String::new() };
            *pool.unserved.entry(format!("{}{team}", line.function)).or_default() += line.count;
        }
    }
    Ok(pools.into_iter().map(|(name, pool)| Pool { name, ..pool }).collect())
}

/// A call that waits for a runner, or that one has.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Attempt {
    /// The pool that it is for.
    pub pool: String,
    /// The function that it calls.
    pub function: String,
    /// Where it stands.
    pub status: AttemptStatus,
    /// The id of the runner that has it.
    pub runner: Option<String>,
    /// What its function last reported.
    pub progress: Option<Json>,
}

impl From<AttemptRecord> for Attempt {
    fn from(AttemptRecord { pool, function, status, runner, progress, .. }: AttemptRecord) -> Self {
        Self { pool, function, status, runner, progress: progress.map(Json) }
    }
}

pub(super) const NO_SUCH_ATTEMPT: &str =
    "no attempt has this token now: it has ended, was cancelled, has timed out, or has gone to another runner";

fn parse(token: &str) -> Result<AttemptToken, Error> {
    token.parse().map_err(|()| Error::NotFound("that is not the token of an attempt".to_owned()))
}

fn found(has_attempt: bool) -> Result<(), Error> {
    has_attempt.then_some(()).ok_or_else(|| Error::NotFound(NO_SUCH_ATTEMPT.to_owned()))
}

/// The runners of a store, whichever hosts serve them. [`Engine::runners`] gives it.
pub struct Runners<'a>(pub(super) &'a Host);

impl Runners<'_> {
    /// By pool and id.
    pub async fn list(&self) -> Result<Vec<Runner>, Error> {
        Ok(self.0.store.runners().await?.iter().filter_map(visible).collect())
    }

    /// Those that have a runner or a waiting call, by name. It counts all the waiting calls, so its cost grows with them.
    pub async fn pools(&self) -> Result<Vec<Pool>, Error> {
        pools(self.0, u32::MAX).await
    }

    /// Ends the attempt that has this token, as if its function had returned. Repeating it does no harm.
    pub async fn complete(&self, token: &str, output: impl Serialize) -> Result<(), Error> {
        let output = self.0.settings.max.bounds.during(|| to_value(&output));
        self.end(token, Ok(output.map_err(|error| Error::InvalidRequest(format!("output: {error}")))?)).await
    }

    /// Ends the attempt that has this token, as if its function had failed. Repeating it does no harm.
    pub async fn fail(&self, token: &str, error: Fault) -> Result<(), Error> {
        self.end(token, Err(error)).await
    }

    /// Fails unless an attempt has this token, or was ended with it. It is cheap, since it writes nothing.
    pub async fn check_token(&self, token: &str) -> Result<(), Error> {
        found(self.0.knows_token(parse(token)?).await?)
    }

    async fn end(&self, token: &str, result: Result<Value, Fault>) -> Result<(), Error> {
        found(self.0.end_attempt(parse(token)?, result).await?)
    }

    /// Deploys a flow as code, given as in `docs/runner-protocol.md`. Repeating it does nothing.
    ///
    /// With `own_pools`, it fails if any version of that flow is in YAML, or is of a pool that is not among them.
    pub async fn register(&self, pool: &str, flow: impl Serialize, own_pools: Option<&[String]>) -> Result<(), Error> {
        let pool = check_pool_name(pool.trim()).map_err(Error::InvalidRequest)?;
        let flow = self.0.settings.max.bounds.during(|| to_value(&flow));
        self.0.register(&pool, &flow.map_err(|error| Error::InvalidRequest(error.to_string()))?, own_pools).await
    }
}

impl Engine {
    /// The runners, their pools and their attempts.
    pub fn runners(&self) -> Runners<'_> {
        Runners(self.host())
    }
}
