//! `demo`: a server on a temporary store, with a made-up shop to keep it busy.

mod shop;

use penstock::Role;
use penstock::{Engine, HostMode};
use penstock_server::{Trust, tokens};
use serde_json::json;

use crate::config::Config;
use crate::connections::Listener;
use crate::failure::{Failure, Result};
use crate::saved::Saved;
use crate::signals::Signals;
use crate::terminal::{note, say};

/// Few workers, so that a light load makes a queue; and a store that stays small.
const SETTINGS: [(&str, &str); 4] = [
    ("queue.workers", "32"),
    ("limits.carrier.concurrency", "4"),
    ("persistence.retain", "1h"),
    ("persistence.retain_events", "1h"),
];

pub async fn demo(config: &Config, is_json: bool) -> Result<()> {
    if let Some(name) = ["store", "server"].into_iter().find(|name| config.is_on_command_line(name)) {
        return Err(config.refuse(name, "`demo` makes a temporary store of its own; its address is --listen"));
    }
    let listener = super::serve::bind(config).await?;
    let mut signals = Signals::catch()?;
    let directory = tempfile::tempdir().map_err(|it| Failure::failed(it).within("cannot make a temporary store"))?;
    let settings = SETTINGS.into_iter().filter(|(name, _)| !config.is_on_command_line(name));
    let builder = shop::with_services(config.builder(&directory.path().join("demo.db"), HostMode::Serve));
    let builder = settings.fold(builder, |builder, (name, value)| builder.set(name, value));
    let engine = builder.open().await.map_err(Failure::usage)?;
    let done = tokio::select! {
        done = show(&engine, listener, config, is_json) => done,
        _ = signals.next() => Ok(()),
    };
    engine.shutdown().await;
    done
}

async fn show(engine: &Engine, listener: Listener, config: &Config, is_json: bool) -> Result<()> {
    shop::deploy(engine).await?;
    let endpoint = listener.endpoint().map_err(Failure::failed)?;
    let trust = super::sign_in::trust(config, endpoint)?;
    let token = (trust == Trust::Tokens).then(tokens::new_secret).transpose()?;
    let (mut link, mut _registration) = (endpoint.local_url(), None);
    if let Some(secret) = &token {
        engine.tokens().add("demo", Role::Admin, secret).await?;
        // The token ends with the temporary store, so it may be shown.
        link = endpoint.console_link(secret);
        _registration = Some(Saved::for_user().register_server(endpoint, secret));
    }
    note(format_args!(
        "The console is at {link}\n\n\
         A made-up shop takes orders (high) and ships them (medium), while waves of reindexing (low) fill the queue.\n\
         Watch the orders overtake them. A few shipments fault, and complete if you retry them.\n\
         Commands work too: penstock queue --server {}\n\n\
         Ctrl-C ends the demo, and removes its store.",
        endpoint.local_url()
    ));
    if is_json {
        say(json!({ "url": endpoint.url(), "token": token }))?;
    }
    let (router, max) = (penstock_server::router(engine.clone(), trust), engine.settings().max.clone());
    tokio::select! {
        () = crate::connections::serve(listener, router, max, std::future::pending::<()>()) => Ok(()),
        traded = shop::trade(engine) => Ok(traded?),
    }
}
