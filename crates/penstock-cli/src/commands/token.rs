//! `token create`, `token list` and `token revoke`.

use axum::http::Method;
use penstock_server::wire::{self, NewToken, Tokens};
use serde_json::json;

use crate::args::Token;
use crate::client::{Client, escaped};
use crate::failure::Result;
use crate::terminal::{headed, note, say, say_json};

pub async fn token(client: &Client, command: Token, is_json: bool) -> Result<()> {
    match command {
        Token::Create { name, role } => {
            let name =
                name.unwrap_or_else(|| format!("{role}-{}", hex::encode(&uuid::Uuid::now_v7().as_bytes()[13..])));
            let (_, made): (_, wire::Token) = client.send(Method::POST, "/v1/tokens", &NewToken { name, role }).await?;
            note(format_args!("The token `{}` has the role `{role}`. Its secret is shown only now.", made.name));
            if is_json { say_json(&made) } else { say(made.token.unwrap_or_default()) }
        }
        Token::List => {
            let all: Tokens = client.get("/v1/tokens").await?;
            let row = |it: &wire::Token| [it.name.clone(), it.role.to_string(), it.created_at.clone()];
            if is_json { say_json(&all) } else { headed(["NAME", "ROLE", "CREATED"], all.tokens.iter().map(row)) }
        }
        Token::Revoke { name } => {
            client.call::<()>(Method::DELETE, &format!("/v1/tokens/{}", escaped(&name)), Vec::new()).await?;
            if is_json { say(json!({ "revoked": name })) } else { say(format_args!("{name} revoked")) }
        }
    }
}
