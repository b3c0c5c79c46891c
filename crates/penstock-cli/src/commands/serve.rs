//! `serve`: a host with workers and the HTTP API.

use std::path::{Component, PathBuf};
use std::time::Duration;

use penstock::{Engine, HostMode};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::check::{self, Checked};
use super::sign_in::{self, SignIn};
use crate::config::Config;
use crate::connections::Listener;
use crate::failure::{Failure, Result};
use crate::signals::Signals;

/// How long the last replies may take, once the engine has drained.
const LAST_REPLIES: Duration = Duration::from_secs(2);

pub async fn serve(config: &Config, is_json: bool) -> Result<()> {
    if config.is_on_command_line("server") {
        return Err(config.refuse("server", "`serve` works on a store; its own address is --listen"));
    }
    let flows = config.get("flows").filter(|flows| !crate::files::is_empty_directory(flows.as_ref()));
    let flows = flows.map(|flows| check::load_all(config, &[flows.into()])).transpose()?.unwrap_or_default();
    let listener = bind(config).await?;
    let endpoint = listener.endpoint().map_err(Failure::failed)?;
    let trust = sign_in::trust(config, endpoint)?;
    let mut signals = Signals::catch()?;
    let (builder, directory) = (config.builder(config.store(), HostMode::Serve), config.get("flows"));
    let builder = if directory.is_some() { builder.awaiting_directory() } else { builder };
    let engine = builder.open().await.map_err(Failure::usage)?;
    let prepared = async {
        if let Some(directory) = directory {
            deploy_directory(&engine, directory, &flows).await?;
        }
        SignIn::prepare(config, &engine, endpoint, trust).await
    };
    let sign_in = match prepared.await {
        Ok(sign_in) => sign_in,
        Err(failure) => {
            engine.shutdown().await;
            return Err(failure);
        }
    };

    let (stop, stopped) = oneshot::channel::<()>();
    let (router, max) = (penstock_server::router(engine.clone(), trust), engine.settings().max.clone());
    let server = tokio::spawn(crate::connections::serve(listener, router, max, stopped));
    tracing::info!("listening on {}", endpoint.url());
    sign_in.print(endpoint, is_json)?;

    signals.next().await;
    let grace = penstock_flow::time::format_duration(engine.settings().shutdown_grace);
    tracing::info!("draining: actions in flight have up to {grace}; another signal stops at once");
    // The API stays up meanwhile: starts are queued for the next host, and /readyz says to go elsewhere.
    tokio::select! {
        () = engine.shutdown() => {}
        code = signals.next() => return Err(Failure::reported(code)),
    }
    // Commands must stop sending the token to this address before another program can listen on it.
    drop(sign_in);
    drop(stop);
    _ = tokio::time::timeout(LAST_REPLIES, server).await;
    Ok(())
}

pub async fn bind(config: &Config) -> Result<Listener> {
    let tls = crate::certificate::acceptor(config)?;
    let address = config.get("listen").unwrap_or_default().trim();
    let socket = TcpListener::bind(address).await.map_err(|error| {
        let hint = if error.kind() == std::io::ErrorKind::InvalidInput { "; write it as 127.0.0.1:7878" } else { "" };
        config.refuse("listen", &format!("cannot listen on `{address}`: {error}{hint}"))
    })?;
    Ok(Listener { socket, tls })
}

/// The one spelling of a path: absolute, and with no `..` or trailing slash. A link stays, since a release may move it.
fn normalized(path: &str) -> Result<PathBuf> {
    let mut normal = PathBuf::new();
    for component in std::path::absolute(path).map_err(Failure::usage)?.components() {
        match component {
            Component::ParentDir => _ = normal.pop(),
            other => normal.push(other),
        }
    }
    Ok(normal)
}

async fn deploy_directory(engine: &Engine, directory: &str, flows: &[Checked]) -> Result<()> {
    let directory = normalized(directory)?;
    let (directory, mut deployed) = (directory.to_string_lossy(), Vec::new());
    for checked in flows {
        let deployment = engine.flows().deploy_from(&directory, &checked.source).await;
        let deployment = deployment.map_err(|error| Failure::usage(error).within(&checked.file))?;
        let change = if deployment.changed { "deployed" } else { "unchanged" };
        tracing::info!("{}@{} {change}, from {}", deployment.flow, deployment.version, checked.file);
        for name in &deployment.missing_secrets {
            tracing::warn!("{} declares the secret `{name}`, which is not set on this host", deployment.flow);
        }
        deployed.push(deployment);
    }
    for version in engine.flows().finish_directory(&directory, &deployed).await.map_err(Failure::usage)? {
        tracing::warn!("{version} withdrawn, since {directory} no longer has it");
    }
    for it in engine.flows().list().await.map_err(Failure::usage)?.iter().filter(|it| it.is_promoted) {
        let own = || deployed.iter().filter(|own| own.flow == it.flow);
        if own().any(|own| own.version != it.version) || (it.is_disabled && own().next().is_some()) {
            tracing::info!(
                "{}@{} is promoted{}",
                it.flow,
                it.version,
                if it.is_disabled { ", and disabled" } else { "" }
            );
        }
    }
    Ok(())
}
