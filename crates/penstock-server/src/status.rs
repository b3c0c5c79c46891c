//! Routes that tell how the queue and the hosts are.

use axum::Json;
use axum::extract::State;

use crate::App;
use crate::extract::NoQuery;
use crate::problem::Result;
use crate::wire::{Config, Host, Hosts, Limit, Problem, Queue, QueueLevel, time};

/// Counts what waits and what runs at each level.
#[utoipa::path(get, path = "/v1/queue", operation_id = "get_queue", tag = "status",
    responses((status = 200, description = "The queue.", body = Queue), Problem))]
pub(crate) async fn queue(State(app): State<App>, _: NoQuery) -> Result<Json<Queue>> {
    let queue = app.engine.queue().await?;
    let levels = queue.levels.into_iter().map(|level| QueueLevel {
        priority: level.priority,
        queued: level.queued,
        running: level.running,
        oldest_queued_at: level.oldest_queued_at.map(time),
    });
    let limits = app.engine.limits().list().await?.into_iter().map(Limit::from);
    Ok(Json(Queue {
        levels: levels.collect(),
        background_workers: queue.background_workers,
        deepest: queue.deepest.into_iter().map(Into::into).collect(),
        limits: limits.filter(|limit| limit.waiting.total() > 0).collect(),
        pools: app.engine.runners().pools().await?.into_iter().map(Into::into).collect(),
    }))
}

/// Lists the hosts that hold a lease.
#[utoipa::path(get, path = "/v1/hosts", operation_id = "list_hosts", tag = "status",
    responses((status = 200, description = "The hosts.", body = Hosts), Problem))]
pub(crate) async fn hosts(State(app): State<App>, _: NoQuery) -> Result<Json<Hosts>> {
    let hosts = app.engine.hosts().await?.into_iter().map(|it| Host {
        name: it.name,
        version: it.version,
        format: it.format,
        background_workers: it.background_workers,
        offers: it.offers,
        loaded: it.loaded,
        joined_at: time(it.joined_at),
        lease_expires_at: time(it.lease_expires_at),
    });
    Ok(Json(Hosts { hosts: hosts.collect(), format: app.engine.format() }))
}

/// Shows this host's settings.
#[utoipa::path(get, path = "/v1/config", operation_id = "get_config", tag = "status",
    responses((status = 200, description = "The settings, by name.", body = Config), Problem))]
pub(crate) async fn config(State(app): State<App>, _: NoQuery) -> Json<Config> {
    let listing = app.engine.settings().listing.iter();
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
    app.engine.readiness()?;
    Ok("ok\n")
}
