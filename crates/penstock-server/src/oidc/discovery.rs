//! What an OpenID provider publishes: its endpoints and its keys. They are read when first needed, and kept for a while.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use penstock::BoxError;
use penstock::net::http_client;
use penstock::settings::check_provider_url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OnceCell, watch};
use tokio::time::{Instant, sleep_until};

use crate::problem::Result;
use crate::wire::Problem;

/// How long a key that the provider has withdrawn still works, and how long if the provider cannot be reached.
const FRESH: Duration = Duration::from_secs(60);
const STALEST: Duration = Duration::from_secs(3600);
/// Anyone can send a token with an unknown key, so those cause no more than one read in this time.
const LEAST_GAP: Duration = Duration::from_secs(1);
/// While keys that were read before are in use, a provider that has failed is left alone for this long.
const RETRY_GAP: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY: usize = 1 << 20;

#[derive(Deserialize)]
pub(super) struct Endpoints {
    pub issuer: String,
    jwks_uri: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
}

pub(super) struct Published {
    pub endpoints: Endpoints,
    /// With their ids.
    keys: Vec<(Option<String>, DecodingKey)>,
    read_at: Instant,
}

impl Published {
    /// A token that names no key may be signed with any.
    pub fn keys_named<'a>(&'a self, id: Option<&'a str>) -> impl Iterator<Item = &'a DecodingKey> {
        self.keys.iter().filter(move |(own, _)| id.is_none() || own.as_deref() == id).map(|(_, key)| key)
    }
}

/// When it ended, and what came of it.
type LastRead = (Instant, Option<Arc<Published>>);

pub(super) struct Discovery {
    issuer: String,
    client: OnceCell<reqwest::Client>,
    published: watch::Sender<Option<Arc<Published>>>,
    /// Locked during a read.
    reading: Arc<Mutex<Option<LastRead>>>,
}

/// A provider may list keys of kinds that cannot sign its tokens.
fn signing_key(json: serde_json::Value) -> Option<(Option<String>, DecodingKey)> {
    let jwk: Jwk = serde_json::from_value(json).ok()?;
    let is_fit = jwk.common.public_key_use != Some(PublicKeyUse::Encryption)
        && !matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_));
    Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(&jwk).ok().filter(|_| is_fit)?))
}

pub(super) fn unreachable_provider() -> Problem {
    // Anyone may ask, so the cause is left to the log.
    Problem::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "the identity provider (`oidc.issuer`) cannot be read; the host's log has the cause",
    )
}

pub(super) fn log_failure(error: &BoxError) {
    let causes = std::iter::successors(Some(&**error as &dyn std::error::Error), |error| error.source());
    tracing::warn!(
        "the identity provider cannot be read: {}",
        Vec::from_iter(causes.map(ToString::to_string)).join(": ")
    );
}

impl Discovery {
    pub fn new(issuer: String) -> Self {
        Self { issuer, client: OnceCell::new(), published: watch::Sender::new(None), reading: Arc::default() }
    }

    /// Gives the JSON of the reply, whatever its status.
    pub async fn call<T: DeserializeOwned>(
        &self,
        request: impl FnOnce(&reqwest::Client) -> reqwest::RequestBuilder,
    ) -> std::result::Result<T, BoxError> {
        let mut reply = request(self.client.get_or_try_init(http_client).await?).timeout(TIMEOUT).send().await?;
        let (url, status, mut body) = (reply.url().clone(), reply.status(), Vec::new());
        while let Some(chunk) = reply.chunk().await? {
            body.extend(chunk);
            if body.len() > MAX_REPLY {
                return Err(format!("{url} sent more than {MAX_REPLY} bytes").into());
            }
        }
        Ok(serde_json::from_slice(&body)
            .map_err(|error| format!("{url} answered {status}, and not as expected: {error}"))?)
    }

    async fn read(&self) -> std::result::Result<Published, BoxError> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<serde_json::Value>,
        }
        let base = self.issuer.trim_end_matches('/');
        let endpoints: Endpoints = self.call(|it| it.get(format!("{base}/.well-known/openid-configuration"))).await?;
        if endpoints.issuer.trim_end_matches('/') != base {
            return Err(
                format!("it calls itself `{}`, and `oidc.issuer` is `{}`", endpoints.issuer, self.issuer).into()
            );
        }
        let optional = endpoints.authorization_endpoint.iter().chain(&endpoints.token_endpoint);
        optional.chain([&endpoints.jwks_uri]).try_for_each(|url| check_provider_url(url))?;
        let KeySet { keys } = self.call(|it| it.get(&endpoints.jwks_uri)).await?;
        Ok(Published { endpoints, keys: keys.into_iter().filter_map(signing_key).collect(), read_at: Instant::now() })
    }

    /// It reads them again if they are old, or if `suffices` says that they may lack something.
    pub async fn get(self: &Arc<Self>, suffices: impl Fn(&Published) -> bool) -> Result<Arc<Published>> {
        let asked = Instant::now();
        let known = |age| self.published.borrow().clone().filter(|it| it.read_at.elapsed() < age && suffices(it));
        if let Some(fresh) = known(FRESH) {
            return Ok(fresh);
        }
        let mut last = match (self.reading.clone().try_lock_owned(), known(STALEST)) {
            (Ok(last), Some(stale)) if last.as_ref().is_some_and(|(ended, _)| ended.elapsed() < RETRY_GAP) => {
                return Ok(stale);
            }
            (Err(_), Some(stale)) => return Ok(stale),
            (Ok(last), _) => last,
            (Err(_), None) => self.reading.clone().lock_owned().await,
        };
        let this = self.clone();
        // In a task of its own, so that a caller who leaves cannot keep the keys from being read.
        let reading = tokio::spawn(async move {
            // Those who waited for a read share what came of it.
            if last.as_ref().is_none_or(|(ended, _)| *ended < asked) {
                sleep_until(last.as_ref().map_or(asked, |(ended, _)| *ended + LEAST_GAP)).await;
                let read = this.read().await.inspect_err(log_failure).ok().map(Arc::new);
                read.clone().map(|read| this.published.send_replace(Some(read)));
                *last = Some((Instant::now(), read));
            }
            last.as_ref().and_then(|(_, read)| read.clone())
        });
        reading.await.ok().flatten().or_else(|| known(STALEST)).ok_or_else(unreachable_provider)
    }
}
