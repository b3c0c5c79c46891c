//! Admits callers by the JWTs of an OpenID provider, and signs people in to the console through it.

mod discovery;
pub(crate) mod routes;
mod signatures;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::http::StatusCode;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use penstock::settings::{Oidc, Person};
use penstock_flow::Value;

use self::discovery::Discovery;
use crate::access::Caller;
use crate::problem::Result;
use crate::wire::Problem;

/// How far the provider's clock may be ahead of this host's. An expiry has no such allowance.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

pub(crate) struct Provider {
    settings: Oidc,
    discovery: Arc<Discovery>,
}

fn unauthorized(problem: &str) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, format!("the token {problem}"))
}

fn refusal(error: &jsonwebtoken::errors::Error) -> Problem {
    match error.kind() {
        ErrorKind::ExpiredSignature => unauthorized("has expired"),
        ErrorKind::InvalidAudience => unauthorized("is for another audience than the host's `oidc.audience`"),
        ErrorKind::InvalidIssuer => unauthorized("is from another issuer than the host's `oidc.issuer`"),
        ErrorKind::MissingRequiredClaim(claim) => unauthorized(&format!("lacks the claim `{claim}`")),
        _ => unauthorized("does not have a valid signature of the identity provider"),
    }
}

impl Provider {
    pub fn new(settings: Oidc) -> Self {
        signatures::install();
        Self { discovery: Discovery::new(settings.issuer.clone()).into(), settings }
    }

    /// The claims of a token that the provider has signed for this service.
    async fn claims(&self, token: &str, header: &Header) -> Result<serde_json::Value> {
        let key_id = header.kid.as_deref();
        let published = self.discovery.get(|it| it.keys_named(key_id).next().is_some()).await?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&published.endpoints.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.leeway = 0;
        let mut refused = unauthorized("is signed with a key that the identity provider does not publish");
        for key in published.keys_named(key_id).filter(|key| key.family().algorithms().contains(&header.alg)) {
            match jsonwebtoken::decode(token, key, &validation) {
                Ok(decoded) => return Ok(decoded.claims),
                Err(error) if *error.kind() == ErrorKind::InvalidSignature => refused = refusal(&error),
                Err(error) => return Err(refusal(&error)),
            }
        }
        Err(refused)
    }

    pub async fn bearer_of(&self, token: &str, header: &Header) -> Result<Caller> {
        let (claims, now) = (self.claims(token, header).await?, SystemTime::now());
        let time = |name| UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(claims.get(name)?.as_f64()?).ok()?);
        if time("nbf").is_some_and(|from| from > now + CLOCK_SKEW) {
            return Err(unauthorized("is not valid yet"));
        }
        let value =
            Value::from_json(claims.to_string().as_bytes()).map_err(|_| unauthorized("has claims past a limit"))?;
        let forbidden = |problem| Problem::new(StatusCode::FORBIDDEN, format!("the token is valid, but {problem}"));
        let Person { name, role, namespaces } = self.settings.person(&value, now.into()).map_err(forbidden)?;
        // No token's name has a colon, so no person can pass for one in the audit log.
        Ok(Caller { expires_at: time("exp"), ..Caller::new(format!("oidc:{name}"), role, namespaces) })
    }
}
