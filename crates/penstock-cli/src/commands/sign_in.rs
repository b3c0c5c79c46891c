//! Decides whether a server demands tokens, gives a new store its admin token, and tells the user how to sign in.

use std::path::PathBuf;

use penstock::Engine;
use penstock::Role;
use penstock_server::{Trust, tokens};
use serde_json::json;

use crate::config::Config;
use crate::endpoint::Endpoint;
use crate::failure::Result;
use crate::saved::{Registration, Saved};
use crate::terminal::say;

/// Every host gives the first token this name, so of those that start together only one can add it.
const FIRST_TOKEN: &str = "local-admin";

pub fn trust(config: &Config, Endpoint { address, .. }: Endpoint) -> Result<Trust> {
    if config.requires_tokens()? {
        Ok(Trust::Tokens)
    } else if address.ip().to_canonical().is_loopback() {
        Ok(Trust::Loopback)
    } else {
        let problem = format!("tokens can be turned off only on loopback, and other machines can reach {address}");
        Err(config.refuse("require_tokens", &problem))
    }
}

/// How the user signs in to a server.
pub enum SignIn {
    NotNeeded,
    /// Commands find the token for as long as this value lives.
    WithSavedToken {
        file: PathBuf,
        _registration: Registration,
    },
    WithOwnToken,
}

impl SignIn {
    pub async fn prepare(config: &Config, engine: &Engine, endpoint: Endpoint, trust: Trust) -> Result<Self> {
        if trust != Trust::Tokens {
            return Ok(Self::NotNeeded);
        }
        let saved = Saved::new(config);
        if engine.tokens().list().await?.is_empty() {
            add_first_token(engine, &saved).await?;
        }
        let Some(secret) = saved.token_of(engine).await? else { return Ok(Self::WithOwnToken) };
        // An earlier start may have saved it in only one of the directories that this start has.
        Ok(match saved.save_token(&secret) {
            Ok(file) => Self::WithSavedToken { file, _registration: saved.register_server(endpoint, &secret) },
            Err(_) => Self::WithOwnToken,
        })
    }

    /// Never prints the secret, since a server's output often goes to a log collector.
    pub fn print(&self, endpoint: Endpoint, is_json: bool) -> Result<()> {
        if is_json {
            let file = if let Self::WithSavedToken { file, .. } = self { Some(file.to_string_lossy()) } else { None };
            return say(json!({ "url": endpoint.url(), "token_file": file }));
        }
        let url = endpoint.local_url();
        match self {
            Self::NotNeeded => say(format_args!("No token is needed: any program that reaches {url} is an admin.")),
            Self::WithSavedToken { file, .. } => say(format_args!(
                "Every request needs a token. An admin token is saved in {}\n  \
                 Commands find it:  penstock list --server {url}\n  \
                 For the console:   penstock token show --link --server {url}\n  \
                 For curl:          curl --oauth2-bearer \"$(penstock token show --server {url})\" {url}/v1/queue",
                file.display()
            )),
            Self::WithOwnToken => say(format_args!(
                "Every request needs a token, and none is saved here. To make one, with this server's --store or --config:\n  \
                 penstock token create --role admin\n\
                 Give it to commands in PENSTOCK_TOKEN, to curl with --oauth2-bearer, and to the console at {url}"
            )),
        }
    }
}

/// The secret is on disk before the store has its hash. A host that is killed in between leaves a store with no
/// tokens, so the next start makes another; in the opposite order it would leave a token that no one has.
async fn add_first_token(engine: &Engine, saved: &Saved) -> Result<()> {
    let secret = tokens::new_secret()?;
    if let Err(problems) = saved.save_token(&secret) {
        tracing::warn!("no admin token was made, because it cannot be saved: {problems}");
    } else if engine.tokens().add(FIRST_TOKEN, Role::Admin, &secret).await?.is_none() {
        saved.remove_token(&secret);
    }
    Ok(())
}
