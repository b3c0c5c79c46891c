//! Makes, lists and revokes tokens. The store keeps only the hashes of their secrets.

use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use penstock::internal::{self, Role};
use penstock::{Engine, Error};
use penstock_flow::Timestamp;
use sha2::{Digest, Sha256};

use crate::App;
use crate::extract::{Body, NoQuery, Path};
use crate::problem::Result;
use crate::wire::{NewToken, Problem, Token, Tokens, time};

const MAX_NAME: usize = 64;

/// The secrets are random and long, so a fast hash is enough.
pub fn hash(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

pub fn new_secret() -> Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(format!("pst_{}", hex::encode(random)))
}

/// Stores a token with this secret. `None` if the name is taken.
pub async fn add(engine: &Engine, name: &str, role: Role, secret: &str) -> Result<Option<internal::Token>> {
    let created_at = Timestamp::from(SystemTime::now()).as_micros();
    let token = internal::Token { name: name.to_owned(), role, hash: hash(secret), created_at };
    Ok(internal::store(engine).add_token(token.clone()).await.map_err(Error::from)?.then_some(token))
}

fn shown(token: internal::Token, secret: Option<String>) -> Token {
    let created_at = time(Timestamp::from_micros(token.created_at).into());
    Token { name: token.name, role: token.role, created_at, token: secret }
}

/// Creates a token.
#[utoipa::path(post, path = "/v1/tokens", operation_id = "create_token", tag = "tokens", request_body = NewToken,
    responses((status = 201, description = "The token, with its secret.", body = Token), Problem))]
pub(crate) async fn create(
    State(app): State<App>,
    _: NoQuery,
    Body(new): Body<NewToken>,
) -> Result<(StatusCode, Json<Token>)> {
    let NewToken { name, role } = new;
    let is_plain = name.chars().all(|it| it.is_alphanumeric() || "-_.@".contains(it));
    if !is_plain || !name.starts_with(char::is_alphanumeric) || name.len() > MAX_NAME {
        let rule = format!("up to {MAX_NAME} letters, digits and `-_.@`, beginning with a letter or digit");
        return Err(Problem::bad_request(format!("a token's name must be {rule}")));
    }
    let secret = new_secret()?;
    let taken = || Problem::new(StatusCode::CONFLICT, format!("there is already a token named `{name}`"));
    let token = add(&app.engine, &name, role, &secret).await?.ok_or_else(taken)?;
    Ok((StatusCode::CREATED, Json(shown(token, Some(secret)))))
}

/// Lists the tokens.
#[utoipa::path(get, path = "/v1/tokens", operation_id = "list_tokens", tag = "tokens",
    responses((status = 200, description = "The tokens, without their secrets.", body = Tokens), Problem))]
pub(crate) async fn list(State(app): State<App>, _: NoQuery) -> Result<Json<Tokens>> {
    let tokens = internal::store(&app.engine).tokens().await.map_err(Error::from)?;
    Ok(Json(Tokens { tokens: tokens.into_iter().map(|token| shown(token, None)).collect() }))
}

/// Revokes a token. Other hosts refuse it within a second.
#[utoipa::path(delete, path = "/v1/tokens/{name}", operation_id = "revoke_token", tag = "tokens",
    params(("name" = String, Path)), responses((status = 204, description = "It is revoked."), Problem))]
pub(crate) async fn revoke(State(app): State<App>, _: NoQuery, Path(name): Path<String>) -> Result<StatusCode> {
    if !internal::store(&app.engine).remove_token(name.clone()).await.map_err(Error::from)? {
        return Err(Problem::new(StatusCode::NOT_FOUND, format!("there is no token named `{name}`")));
    }
    app.tokens.remove(&name).await;
    Ok(StatusCode::NO_CONTENT)
}
