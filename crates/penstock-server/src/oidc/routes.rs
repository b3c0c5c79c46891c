//! The console's sign-in: the authorization code flow with PKCE.
//!
//! The browser keeps the verifier and the token. The server only redeems the code, so that the console need reach no other
//! origin, and a client's secret stays here.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Provider;
use super::discovery::{log_failure, unreachable_provider};
use crate::App;
use crate::extract::{self, Body, NoQuery};
use crate::problem::Result;
use crate::wire::{Problem, time};

#[derive(Serialize, ToSchema)]
pub(crate) struct SignInMethods {
    /// Null unless the host's settings have `oidc.client_id`.
    oidc: Option<Authorization>,
}

/// What the request to the provider is made of, beside the client's own state, challenge and redirect URI.
#[derive(Serialize, ToSchema)]
pub(crate) struct Authorization {
    authorization_endpoint: String,
    client_id: String,
    scope: String,
    parameters: BTreeMap<String, String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuthorizationCode {
    code: String,
    code_verifier: String,
    redirect_uri: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct SignedIn {
    /// A bearer token for this API.
    token: String,
    expires_at: Option<String>,
}

/// The reply of a token endpoint.
#[derive(Deserialize)]
struct Grant {
    access_token: Option<String>,
    id_token: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

/// With the console's client id.
fn provider(app: &App) -> Option<(&Provider, &str)> {
    app.provider.as_deref().and_then(|provider| Some((provider, provider.settings.client_id.as_deref()?)))
}

fn lacks_code_flow() -> Problem {
    Problem::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "the identity provider has no endpoints for the authorization code flow",
    )
}

/// Tells how a person signs in. It needs no token.
#[utoipa::path(get, path = "/v1/sign-in", operation_id = "get_sign_in", tag = "tokens", security(()),
    responses((status = 200, description = "The ways to sign in, beside a token.", body = SignInMethods), Problem))]
pub(crate) async fn describe(State(app): State<App>, _: NoQuery) -> Result<Json<SignInMethods>> {
    let Some((provider, client_id)) = provider(&app) else { return Ok(Json(SignInMethods { oidc: None })) };
    let endpoint = provider.discovery.get(|_| true).await?.endpoints.authorization_endpoint.clone();
    let oidc = Authorization {
        authorization_endpoint: endpoint.ok_or_else(lacks_code_flow)?,
        client_id: client_id.to_owned(),
        scope: provider.settings.scopes.clone(),
        parameters: provider.settings.parameters.iter().cloned().collect(),
    };
    Ok(Json(SignInMethods { oidc: Some(oidc) }))
}

async fn redeem(app: &App, provider: &Provider, client_id: &str, code: &AuthorizationCode) -> Result<Grant> {
    let endpoint =
        provider.discovery.get(|_| true).await?.endpoints.token_endpoint.clone().ok_or_else(lacks_code_flow)?;
    let own = [
        ("grant_type", "authorization_code"),
        ("client_id", client_id),
        ("code", &code.code),
        ("code_verifier", &code.code_verifier),
        ("redirect_uri", &code.redirect_uri),
    ];
    let form = Vec::from_iter(provider.settings.parameters.iter().map(|(name, it)| (&**name, &**it)).chain(own));
    let secret = app.engine.serving().oidc_client_secret();
    let encoded = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
    let request = |client: &reqwest::Client| match secret {
        Some(secret) => client.post(endpoint).form(&form).basic_auth(encoded(client_id), Some(encoded(&secret))),
        None => client.post(endpoint).form(&form),
    };
    provider.discovery.call(request).await.inspect_err(log_failure).map_err(|_| unreachable_provider())
}

/// Redeems the code that the identity provider gave a person, for a token. It needs no token.
#[utoipa::path(post, path = "/v1/sign-in", operation_id = "sign_in", tag = "tokens", security(()),
    request_body = AuthorizationCode,
    responses((status = 200, description = "The provider's token, which this host accepts.", body = SignedIn), Problem))]
pub(crate) async fn sign_in(
    State(app): State<App>,
    _: NoQuery,
    request: axum::extract::Request,
) -> Result<impl IntoResponse> {
    let lacking = || Problem::new(StatusCode::NOT_FOUND, "this host's settings have no `oidc.client_id`");
    let (provider, client_id) = provider(&app).ok_or_else(lacking)?;
    let Body(code) = Body::parse(&extract::bytes(request, extract::Holds::SignIn).await?)?;
    let Grant { access_token, id_token, error, error_description } = redeem(&app, provider, client_id, &code).await?;
    let cause = Vec::from_iter(error.into_iter().chain(error_description)).join(": ");
    let mut refusals = Vec::new();
    // Some providers give an access token that only they can read. Their ID token then serves, if it has the audience.
    for token in access_token.into_iter().chain(id_token) {
        let Ok(header) = jsonwebtoken::decode_header(&token) else { continue };
        match provider.bearer_of(&token, &header).await {
            Ok(caller) => {
                let signed_in = SignedIn { token, expires_at: caller.expires_at.map(time) };
                return Ok(([(header::CACHE_CONTROL, "no-store")], Json(signed_in)));
            }
            Err(refusal) => refusals.push(refusal),
        }
    }
    // That a person has no rights says more than that their other token is for another audience.
    let refusal = refusals.into_iter().min_by_key(|refusal| refusal.status != StatusCode::FORBIDDEN);
    Err(refusal.unwrap_or_else(|| {
        Problem::new(StatusCode::UNAUTHORIZED, format!("the identity provider gave no token: {cause}"))
    }))
}
