//! Routes that tell how the queue and the hosts are.

use axum::Json;
use axum::extract::State;
use penstock::{Error, Priority, internal};

use crate::App;
use crate::extract::NoQuery;
use crate::problem::Result;
use crate::wire::{Config, Host, Hosts, Limit, Problem, Queue, QueueLevel, stored_time};

/// Counts what waits and what runs at each level.
#[utoipa::path(get, path = "/v1/queue", operation_id = "get_queue", tag = "status",
    responses((status = 200, description = "The queue.", body = Queue), Problem))]
pub(crate) async fn queue(State(app): State<App>, _: NoQuery) -> Result<Json<Queue>> {
    let overview = internal::overview(&app.engine).await?;
    let levels = Priority::ALL.into_iter().zip(overview.levels).map(|(priority, level)| QueueLevel {
        priority,
        queued: level.queued,
        running: level.running,
        oldest_queued_at: level.oldest.map(stored_time),
    });
    let limits = internal::limits(&app.engine).await?.into_iter().map(Limit::from);
    Ok(Json(Queue {
        levels: levels.collect(),
        background_workers: overview.background_workers,
        deepest: overview.deepest.into_iter().map(Into::into).collect(),
        limits: limits.filter(|limit| limit.waiting.total() > 0).collect(),
    }))
}

/// Lists the hosts that hold a lease.
#[utoipa::path(get, path = "/v1/hosts", operation_id = "list_hosts", tag = "status",
    responses((status = 200, description = "The hosts.", body = Hosts), Problem))]
pub(crate) async fn hosts(State(app): State<App>, _: NoQuery) -> Result<Json<Hosts>> {
    let hosts = internal::store(&app.engine).hosts().await.map_err(Error::from)?.into_iter();
    let hosts = hosts.map(|it| Host {
        name: it.name,
        background_workers: it.background_workers,
        offers: it.offers,
        loaded: it.loaded,
        joined_at: stored_time(it.joined_at),
        lease_expires_at: stored_time(it.expires_at),
    });
    Ok(Json(Hosts { hosts: hosts.collect() }))
}

/// Shows this host's settings.
#[utoipa::path(get, path = "/v1/config", operation_id = "get_config", tag = "status",
    responses((status = 200, description = "The settings, by name.", body = Config), Problem))]
pub(crate) async fn config(State(app): State<App>, _: NoQuery) -> Json<Config> {
    let listing = internal::settings(&app.engine).listing.iter();
    Json(Config { settings: listing.map(|(name, value)| (name.to_string(), value.clone())).collect() })
}

/// Answers while the process lives. It needs no token.
#[utoipa::path(get, path = "/healthz", operation_id = "get_health", tag = "status", security(()),
    responses((status = 200, description = "It lives.", body = String)))]
pub(crate) async fn health() -> &'static str {
    "ok\n"
}

/// Answers 200 while the host can reach its store and is not shutting down. It needs no token.
#[utoipa::path(get, path = "/readyz", operation_id = "get_readiness", tag = "status", security(()),
    responses((status = 200, description = "It takes work.", body = String), Problem))]
pub(crate) async fn readiness(State(app): State<App>) -> Result<&'static str> {
    internal::readiness(&app.engine)?;
    Ok("ok\n")
}
