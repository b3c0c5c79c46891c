//! Checks the signatures of webhooks. Each scheme is HMAC-SHA256, over its own message and in its own headers.

use axum::http::HeaderMap;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use penstock::settings::Scheme;
use penstock_flow::Timestamp;
use sha2::Sha256;

/// How many seconds a signed time may be from ours. It bounds the replay of a captured request.
const TOLERANCE: u64 = 300;
/// How many of a request's signatures are tried.
const MAX_SIGNATURES: usize = 8;

/// What a request's headers say of its signature.
pub(crate) struct Signed<'a> {
    header: &'static str,
    /// A sender gives one for each of its secrets.
    signatures: Vec<Vec<u8>>,
    /// The delivery's id and time, if the scheme signs them. Each goes before the body, followed by a dot.
    pub id: Option<&'a str>,
    time: Option<&'a str>,
}

impl<'a> Signed<'a> {
    pub fn read(scheme: Scheme, headers: &'a HeaderMap) -> Result<Self, String> {
        let text = |name: &str| {
            let value = headers.get(name).and_then(|value| value.to_str().ok());
            value.ok_or_else(|| format!("the request has no {name} header"))
        };
        let fields =
            |list: &'a str, key: &'static str| list.split(',').filter_map(move |it| it.trim().strip_prefix(key));
        Ok(match scheme {
            Scheme::GitHub => {
                let header = "X-Hub-Signature-256";
                let signatures = fields(text(header)?, "sha256=").take(1).flat_map(hex::decode).collect();
                Self { header, signatures, id: None, time: None }
            }
            Scheme::Stripe => {
                let header = "Stripe-Signature";
                let signatures = fields(text(header)?, "v1=").take(MAX_SIGNATURES).flat_map(hex::decode).collect();
                Self { header, signatures, id: None, time: fields(text(header)?, "t=").next().or(Some("")) }
            }
            Scheme::StandardWebhooks => {
                // Svix, from which the scheme comes, sends it under names of its own.
                let [header, id, time] = if headers.contains_key("svix-signature") {
                    ["svix-signature", "svix-id", "svix-timestamp"]
                } else {
                    ["webhook-signature", "webhook-id", "webhook-timestamp"]
                };
                let symmetric = text(header)?.split_whitespace().filter_map(|it| it.strip_prefix("v1,"));
                let signatures = symmetric.take(MAX_SIGNATURES).flat_map(|it| BASE64_STANDARD.decode(it)).collect();
                Self { header, signatures, id: Some(text(id)?), time: Some(text(time)?) }
            }
        })
    }

    fn is_made_with(&self, key: &[u8], body: &[u8]) -> bool {
        let Ok(mut mac) = Hmac::<Sha256>::new_from_slice(key) else { return false };
        for part in self.id.into_iter().chain(self.time) {
            mac.update(part.as_bytes());
            mac.update(b".");
        }
        mac.update(body);
        self.signatures.iter().any(|signature| mac.clone().verify_slice(signature).is_ok())
    }

    pub fn verify(&self, keys: &[Vec<u8>], body: &[u8], now: Timestamp) -> Result<(), String> {
        let is_fresh =
            |time: &str| time.parse().is_ok_and(|it: i64| it.abs_diff(now.as_micros() / 1_000_000) <= TOLERANCE);
        if !keys.iter().any(|key| self.is_made_with(key, body)) {
            Err(format!("{} is not the signature of this body with the hook's secret", self.header))
        } else if !self.time.is_none_or(is_fresh) {
            Err(format!("the time that {} signs is over {TOLERANCE}s from now", self.header))
        } else {
            Ok(())
        }
    }
}
