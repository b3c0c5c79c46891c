//! Evaluates an authentication policy, whose fields come from the flow or from a secret.

use super::scope::Scope;
use crate::action::{Authorization, Login, TokenRequest, encoded};
use crate::definition::load::{CLIENT_METHODS, ENCODINGS, GRANTS, MISSING_OAUTH};
use crate::definition::model::{ActionCall, Authentication, Credentials, Kind};
use crate::expr::value::Value;
use crate::fault::{Fault, Standard};

/// No message quotes a field, because any of them may be a credential.
struct Policy<'a> {
    fields: Value,
    secret: Option<&'a str>,
}

impl Policy<'_> {
    fn at(&self, path: &str) -> &Value {
        path.split('.').try_fold(&self.fields, |value, key| value.get(key)).unwrap_or(&Value::Null)
    }

    fn problem(&self, path: &str, problem: &str) -> Fault {
        match self.secret {
            Some(name) => Standard::Configuration.fault(format!("`{path}` in the secret `{name}` {problem}")),
            None => Standard::Expression.fault(format!("`{path}` {problem}")),
        }
    }

    fn optional(&self, path: &str) -> Result<Option<String>, Fault> {
        (*self.at(path) != Value::Null).then(|| self.text(path)).transpose()
    }

    fn text(&self, path: &str) -> Result<String, Fault> {
        match self.at(path) {
            text @ (Value::String(_) | Value::Number(_)) => Ok(text.to_text()),
            _ if self.fields.as_object().is_none() => Err(self.problem(path, "is missing: it must be a JSON object")),
            other => Err(self.problem(path, &format!("must be text, but is {}", other.type_name()))),
        }
    }

    /// The first of the words is the default.
    fn word(&self, path: &str, words: &[&'static str]) -> Result<&'static str, Fault> {
        let given = self.optional(path)?;
        let word = words.iter().find(|word| given.as_ref().is_none_or(|given| word.eq_ignore_ascii_case(given.trim())));
        word.copied().ok_or_else(|| self.problem(path, &format!("is not supported; use one of: {}", words.join(", "))))
    }

    fn joined(&self, path: &str) -> Option<String> {
        let items = self.at(path).as_array().unwrap_or(std::slice::from_ref(self.at(path)));
        let texts = Vec::from_iter(items.iter().filter(|item| **item != Value::Null).map(Value::to_text));
        (!texts.is_empty()).then(|| texts.join(" "))
    }

    /// An expression's null is refused, so that a missing field does not turn the check off.
    fn issuers(&self) -> Result<Vec<String>, Fault> {
        let given = self.fields.get("issuers").filter(|given| self.secret.is_none() || **given != Value::Null);
        let Some(given) = given else { return Ok(Vec::new()) };
        let items = given.as_array().unwrap_or(std::slice::from_ref(given));
        let texts: Option<_> = items.iter().map(|item| item.as_str().map(str::to_owned)).collect();
        texts.ok_or_else(|| self.problem("issuers", "must be a list of text"))
    }

    /// Where to ask first, and whether that is a configuration which names the token endpoint.
    fn endpoint(&self, authority: &str, is_oidc: bool) -> Result<(String, bool), Fault> {
        let (base, query) = authority.split_at(authority.find('?').unwrap_or(authority.len()));
        let base = base.trim_end_matches('/');
        let below = |path: &str| format!("{base}/{}{query}", path.trim_start_matches('/'));
        let has_token_path = base.split('/').skip(3).last() == Some("token");
        Ok(match self.optional("endpoints.token")?.filter(|_| !is_oidc) {
            Some(url) if url.contains("://") => (url, false),
            Some(path) => (below(&path), false),
            None if base.contains("/.well-known/") => (format!("{base}{query}"), true),
            // Flows that were written for the Java SDK name the token endpoint itself.
            None if is_oidc && has_token_path => (authority.to_owned(), false),
            None if is_oidc => (below(".well-known/openid-configuration"), true),
            None => (below("oauth2/token"), false),
        })
    }

    fn token_request(&self, authority: &str, is_oidc: bool, issuers: Vec<String>) -> Result<TokenRequest, Fault> {
        if let Some(missing) = MISSING_OAUTH.iter().find(|key| *self.at(key) != Value::Null) {
            return Err(self.problem(missing, "is not supported"));
        }
        let (uri, is_discovered) = self.endpoint(authority, is_oidc)?;
        let grant = self.word("grant", &GRANTS)?;
        let (mut fields, mut authorization) = (vec![("grant_type", grant.to_owned())], None);
        if grant == "password" {
            fields.extend([("username", self.text("username")?), ("password", self.text("password")?)]);
        }
        let (id, secret) = (|| self.text("client.id"), || self.text("client.secret"));
        match self.word("client.authentication", &CLIENT_METHODS)? {
            "client_secret_basic" => authorization = Some(Authorization::basic(&encoded(&id()?), &encoded(&secret()?))),
            "client_secret_post" => {
                fields.push(("client_id", id()?));
                fields.extend(self.optional("client.secret")?.map(|secret| ("client_secret", secret)));
            }
            "private_key_jwt" => fields.extend([
                ("client_id", id()?),
                ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".to_owned()),
                ("client_assertion", self.text("client.assertion")?),
            ]),
            _ => fields.extend(self.optional("client.id")?.map(|id| ("client_id", id))),
        }
        fields.extend(self.joined("scopes").map(|scopes| ("scope", scopes)));
        fields.extend(self.joined("audiences").map(|audiences| ("audience", audiences)));
        let is_json = self.word("request.encoding", &ENCODINGS)? == "application/json";
        Ok(TokenRequest { uri, is_discovered, authorization, fields, is_json, issuers })
    }
}

impl Scope<'_> {
    pub fn credentials(&self, policy: &Authentication) -> Result<(Option<Authorization>, Option<Login>), Fault> {
        if self.masks_secrets {
            return Ok((
                Some(Authorization { scheme: policy.scheme, parameter: crate::redact::MASK.to_owned() }),
                None,
            ));
        }
        let scheme = policy.scheme;
        let (policy, authority, issuers) = match &policy.credentials {
            Credentials::Secret(name) => (Policy { fields: self.secret(name)?, secret: Some(name) }, None, &[][..]),
            Credentials::Inline { fields, authority, issuers } => {
                (Policy { fields: self.value(fields)?, secret: None }, authority.as_deref(), &issuers[..])
            }
        };
        let user = || Ok::<_, Fault>((policy.text("username")?, policy.text("password")?));
        Ok(match scheme {
            "basic" => (Some(user().map(|(username, password)| Authorization::basic(&username, &password))?), None),
            "bearer" => {
                let token = policy.fields.as_str().map_or_else(|| policy.text("token"), |token| Ok(token.to_owned()));
                (Some(Authorization { scheme: "Bearer", parameter: token? }), None)
            }
            "digest" => (None, Some(user().map(|(username, password)| Login::Digest { username, password })?)),
            _ => {
                let authority = authority.as_ref().map_or_else(|| policy.text("authority"), |uri| self.uri(uri))?;
                let issuers = match issuers {
                    [] => policy.issuers()?,
                    written => written.iter().map(|uri| self.uri(uri)).collect::<Result<_, _>>()?,
                };
                (None, Some(Login::OAuth(Box::new(policy.token_request(&authority, scheme == "oidc", issuers)?))))
            }
        })
    }

    /// `$authorization`.
    pub fn authorization_descriptor(&self) -> Result<Value, Fault> {
        let policy = match self.visit.map(|visit| &visit.task.kind) {
            Some(Kind::Action { call: ActionCall::Http(call), .. }) => call.endpoint.authentication.as_ref(),
            Some(Kind::Action { call: ActionCall::OpenApi(call), .. }) => call.authentication.as_ref(),
            _ => None,
        };
        let Some(policy) = policy else { return Ok(Value::Null) };
        // Without the visit, so that a policy which reads `$authorization` does not go round for ever.
        let (scheme, parameter) = match (Self { visit: None, ..*self }).credentials(policy)? {
            (Some(Authorization { scheme, parameter }), _) => (scheme, parameter.into()),
            (_, Some(Login::Digest { .. })) => ("Digest", Value::Null),
            _ => ("Bearer", Value::Null),
        };
        Ok(Value::object([("scheme", scheme.into()), ("parameter", parameter)]))
    }
}
