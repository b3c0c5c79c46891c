//! `serve`: a host with workers and the HTTP API.

use std::time::Duration;

use penstock::Engine;
use penstock::internal::{self, HostMode};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::check::{self, Checked};
use super::deploy;
use super::sign_in::{self, SignIn};
use crate::client::Client;
use crate::config::Config;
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
    let address = listener.local_addr().map_err(Failure::failed)?;
    let trust = sign_in::trust(config, address)?;
    let mut signals = Signals::catch()?;
    let engine = config.builder(config.store(), HostMode::Serve).open().await.map_err(Failure::usage)?;
    let prepared = async {
        deploy_all(&engine, &flows).await?;
        SignIn::prepare(config, &engine, address, trust).await
    };
    let sign_in = match prepared.await {
        Ok(sign_in) => sign_in,
        Err(failure) => {
            engine.shutdown().await;
            return Err(failure);
        }
    };

    let (stop, stopped) = oneshot::channel::<()>();
    let (router, max) = (penstock_server::router(engine.clone(), trust), internal::settings(&engine).max.clone());
    let server = tokio::spawn(crate::connections::serve(listener, router, max, stopped));
    tracing::info!("listening on http://{address}");
    sign_in.print(address, is_json)?;

    signals.next().await;
    let grace = penstock_flow::time::format_duration(internal::settings(&engine).shutdown_grace);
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

pub async fn bind(config: &Config) -> Result<TcpListener> {
    let address = config.get("listen").unwrap_or_default().trim();
    TcpListener::bind(address).await.map_err(|error| {
        let hint = if error.kind() == std::io::ErrorKind::InvalidInput { "; write it as 127.0.0.1:7878" } else { "" };
        config.refuse("listen", &format!("cannot listen on `{address}`: {error}{hint}"))
    })
}

async fn deploy_all(engine: &Engine, flows: &[Checked]) -> Result<()> {
    let client = Client::local(engine.clone(), None);
    for checked in flows {
        let deployed = deploy::send(&client, checked, true).await;
        let deployed = deployed.map_err(|failure| Failure { code: crate::failure::USAGE, ..failure })?;
        tracing::info!("{}", deploy::summary(&deployed));
    }
    Ok(())
}
