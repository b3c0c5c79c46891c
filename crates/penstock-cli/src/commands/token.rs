//! `token create`, `token show`, `token list` and `token revoke`.

use axum::http::Method;
use penstock_server::wire::{self, NewToken, Tokens};
use serde_json::json;

use crate::args::Token;
use crate::client::{Client, escaped};
use crate::config::Config;
use crate::failure::{Failure, Result};
use crate::saved::Saved;
use crate::terminal::{headed, note, say, say_json};

pub async fn token(config: &Config, client: &Client, command: Token, is_json: bool) -> Result<()> {
    match command {
        Token::Create { name, role, pool: pools, namespace: namespaces, expires } => {
            let name =
                name.unwrap_or_else(|| format!("{role}-{}", hex::encode(&uuid::Uuid::now_v7().as_bytes()[13..])));
            let (_, made): (_, wire::Token) =
                client.send(Method::POST, "/v1/tokens", &NewToken { name, role, pools, namespaces, expires }).await?;
            let until = made.expires_at.as_ref().map(|time| format!(" until {time}")).unwrap_or_default();
            let within =
                if made.namespaces.is_empty() { String::new() } else { format!(" in {}", made.namespaces.join(", ")) };
            note(format_args!(
                "The token `{}` has the role `{role}`{within}{until}. Its secret is shown only now.",
                made.name
            ));
            if is_json { say_json(&made) } else { say(made.token.unwrap_or_default()) }
        }
        Token::Show { link } => show(config, client, link, is_json).await,
        Token::List => {
            let all: Tokens = client.get("/v1/tokens").await?;
            let row = |it: &wire::Token| {
                let expires = match &it.expires_at {
                    Some(at) if at.parse().is_ok_and(|at: jiff::Timestamp| at <= jiff::Timestamp::now()) => {
                        format!("{at} (expired)")
                    }
                    at => at.clone().unwrap_or_else(|| "never".to_owned()),
                };
                let namespaces = if it.namespaces.is_empty() { "(all)".to_owned() } else { it.namespaces.join(", ") };
                [it.name.clone(), it.role.to_string(), it.created_at.clone(), expires, namespaces, it.pools.join(", ")]
            };
            if is_json {
                say_json(&all)
            } else {
                headed(["NAME", "ROLE", "CREATED", "EXPIRES", "NAMESPACES", "POOLS"], all.tokens.iter().map(row))
            }
        }
        Token::Revoke { name } => {
            client.call::<()>(Method::DELETE, &format!("/v1/tokens/{}", escaped(&name)), Vec::new()).await?;
            if is_json { say(json!({ "revoked": name })) } else { say(format_args!("{name} revoked")) }
        }
    }
}

async fn show(config: &Config, client: &Client, as_link: bool, is_json: bool) -> Result<()> {
    let saved = Saved::new(config);
    let (secret, server) = match client {
        Client::Local { engine, .. } => {
            let secret = saved.token_of(engine).await?.ok_or_else(|| {
                Failure::failed(
                    "this user has no saved token that the store accepts. Name the server's store with --store or the \
                     server with --server, or make a token with `penstock token create --role admin`",
                )
            })?;
            let server = saved.running_servers().into_iter().find(|server| server.token == secret);
            (secret, server)
        }
        Client::Remote(remote) => {
            let server = remote.saved_sign_in(&saved).await?;
            (server.token.clone(), Some(server))
        }
    };
    let link = server.map(|server| server.endpoint.console_link(&secret));
    if as_link && link.is_none() {
        return Err(Failure::failed("no server of this store is running on this machine, so there is no link to give"));
    }
    if is_json {
        say(json!({ "token": secret, "link": link }))
    } else {
        say(link.filter(|_| as_link).unwrap_or(secret))
    }
}
