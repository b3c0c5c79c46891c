//! The settings under `[hooks.NAME]`, by which a plain webhook becomes an event.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use penstock_flow::{Environment, Timestamp, Value};
use penstock_store::Namespaces;

use super::Reader;
use super::computed::Computed;
use crate::error::Error;

#[derive(Clone)]
pub struct Hook {
    kind: Computed,
    id: Option<Computed>,
    /// The one that it belongs to, whose secrets sign it and whose flows alone get its events.
    pub namespace: Option<Namespaces>,
    /// The names of the secrets, any of which may sign it. It has several while one replaces another.
    secrets: Vec<String>,
    pub scheme: Scheme,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    GitHub,
    Stripe,
    StandardWebhooks,
}

impl std::fmt::Debug for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hook").finish_non_exhaustive()
    }
}

fn attribute(setting: &Computed, name: &str, body: &Value, headers: &Value, now: Timestamp) -> Result<String, String> {
    match setting.evaluate(body, headers, now) {
        Ok(value @ (Value::String(_) | Value::Number(_))) => Ok(value.to_text()),
        Ok(other) => Err(format!("the hook's `{name}` must give text or a number, and gave {}", other.type_name())),
        Err(cause) => Err(format!("the hook's `{name}` fails on this body: {cause}")),
    }
}

impl Hook {
    /// The event's `type`, and its `id` if the hook has one.
    pub fn identify(&self, body: &Value, headers: &Value, now: Timestamp) -> Result<(String, Option<String>), String> {
        let id = self.id.as_ref().map(|id| attribute(id, "id", body, headers, now)).transpose()?;
        Ok((attribute(&self.kind, "type", body, headers, now)?, id))
    }

    /// Whether a signature stands in for a token.
    pub fn is_signed(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// An empty key is left out, since anyone could sign with it.
    pub(crate) fn keys(&self, environment: &Environment) -> Vec<Vec<u8>> {
        let key = |text: String| match self.scheme {
            Scheme::StandardWebhooks => {
                BASE64_STANDARD_NO_PAD.decode(text.trim().trim_start_matches("whsec_").trim_end_matches('=')).ok()
            }
            Scheme::GitHub | Scheme::Stripe => Some(text.into_bytes()),
        };
        let keys = self.secrets.iter().filter_map(|name| key(environment.secret(name)?.to_text()));
        keys.filter(|key| !key.is_empty()).collect()
    }

    /// The setting is not repeated, since it may be the secret itself.
    pub(crate) fn check_secret(&self, name: &str, environment: &Environment) -> Result<(), Error> {
        if !self.is_signed() || !self.keys(environment).is_empty() {
            return Ok(());
        }
        let form = if self.scheme == Scheme::StandardWebhooks { ", which is `whsec_` and a key in base64" } else { "" };
        let whose = if self.namespace.is_some() { "its namespace has or is granted" } else { "this host has" };
        let problem = format!("it must name a secret that {whose}, from PENSTOCK_SECRET_* or `secrets_dir`{form}");
        Err(Error::Setting { name: format!("hooks.{name}.secret"), problem })
    }
}

impl Reader<'_> {
    pub(super) fn hooks(&mut self) -> Result<BTreeMap<String, Hook>, Error> {
        let names = self.members("hooks", &["type", "id", "secret", "scheme", "namespace"])?;
        names.into_iter().map(|name| Ok((name.clone(), self.hook(&name)?))).collect()
    }

    fn hook(&mut self, name: &str) -> Result<Hook, Error> {
        let setting = |key| format!("hooks.{name}.{key}");
        let refuse = |name, problem: &str| Err(Error::Setting { name, problem: problem.to_owned() });
        if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it)) {
            return refuse(format!("hooks.{name}"), "a hook's name has only ASCII letters, digits, `-` and `_`");
        }
        let secret = self.given.get(&setting("secret")).map(|text| text.trim().to_owned());
        self.listing.push((setting("secret"), secret.as_ref().map_or("", |_| "(hidden)").to_owned()));
        if secret.is_none() && self.given.contains_key(&setting("scheme")) {
            return refuse(setting("scheme"), "it has no effect without a `secret`");
        }
        let kind = self.read(&setting("type"), "", |text| match text {
            "" => Err("a hook needs the `type` of its events".to_owned()),
            text => Computed::parse(text, Some("headers")),
        })?;
        let id = self.read(&setting("id"), "", |text| {
            (!text.is_empty()).then(|| Computed::expression(text, Some("headers"))).transpose()
        })?;
        let namespace = self
            .read(&setting("namespace"), "", |text| (!text.is_empty()).then(|| Namespaces::new([text])).transpose())?;
        let schemes = [("github", Scheme::GitHub), ("stripe", Scheme::Stripe), ("standard", Scheme::StandardWebhooks)];
        let scheme = self.word(&setting("scheme"), "github", &schemes)?;
        let secrets = secret.iter().flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
        Ok(Hook { kind, id, namespace, secrets, scheme })
    }
}
