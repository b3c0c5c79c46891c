//! Makes, lists and revokes tokens. The store keeps only the hashes of their secrets.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use penstock::Rights;

use crate::extract::{Body, NoBody, NoQuery, Path};
use crate::problem::Result;
use crate::wire::{NewToken, Problem, Token, Tokens, time};
use crate::{App, times};

pub fn new_secret() -> Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(format!("pst_{}", hex::encode(random)))
}

fn shown(token: penstock::Token, secret: Option<String>) -> Token {
    Token {
        name: token.name,
        role: token.role,
        pools: token.pools,
        namespaces: token.namespaces,
        created_at: time(token.created_at),
        expires_at: token.expires_at.map(time),
        token: secret,
    }
}

/// Creates a token.
#[utoipa::path(post, path = "/v1/tokens", operation_id = "create_token", tag = "tokens", request_body = NewToken,
    responses((status = 201, description = "The token, with its secret.", body = Token), Problem))]
pub(crate) async fn create(
    State(app): State<App>,
    _: NoQuery,
    Body(new): Body<NewToken>,
) -> Result<(StatusCode, Json<Token>)> {
    let NewToken { name, role, pools, namespaces, expires } = new;
    let mut rights = Rights::from(role);
    rights.namespaces = namespaces;
    (rights.pools, rights.expires_at) = (pools, expires.map(|text| times::future("expires", &text)).transpose()?);
    let secret = new_secret()?;
    let taken = || {
        Problem::new(
            StatusCode::CONFLICT,
            format!("there is already a token named `{name}`, which keeps the name until it is revoked"),
        )
    };
    let token = app.engine.tokens().add(&name, rights, &secret).await?.ok_or_else(taken)?;
    Ok((StatusCode::CREATED, Json(shown(token, Some(secret)))))
}

/// Lists the tokens.
#[utoipa::path(get, path = "/v1/tokens", operation_id = "list_tokens", tag = "tokens",
    responses((status = 200, description = "The tokens, without their secrets.", body = Tokens), Problem))]
pub(crate) async fn list(State(app): State<App>, _: NoQuery) -> Result<Json<Tokens>> {
    let tokens = app.engine.tokens().list().await?;
    Ok(Json(Tokens { tokens: tokens.into_iter().map(|token| shown(token, None)).collect() }))
}

/// Revokes a token. Other hosts refuse it within a second.
#[utoipa::path(delete, path = "/v1/tokens/{name}", operation_id = "revoke_token", tag = "tokens",
    params(("name" = String, Path)), responses((status = 204, description = "It is revoked."), Problem))]
pub(crate) async fn revoke(
    State(app): State<App>,
    _: NoQuery,
    Path(name): Path<String>,
    _: NoBody,
) -> Result<StatusCode> {
    app.engine.tokens().revoke(&name).await?;
    app.tokens.remove(&name).await;
    Ok(StatusCode::NO_CONTENT)
}
