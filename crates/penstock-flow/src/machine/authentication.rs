//! Evaluates an authentication policy, whose fields come from the flow or from a secret.

use super::scope::Scope;
use crate::action::{Authorization, Login, TokenRequest, encoded};
use crate::fault::{Fault, Standard};
use crate::load::{CLIENT_METHODS, ENCODINGS, GRANTS, MISSING_OAUTH};
use crate::model::{ActionCall, Authentication, Credentials, Kind};
use crate::value::Value;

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

    fn token_request(&self, authority: &str, is_discovered: bool) -> Result<TokenRequest, Fault> {
        if let Some(missing) = MISSING_OAUTH.iter().find(|key| *self.at(key) != Value::Null) {
            return Err(self.problem(missing, "is not supported"));
        }
        let path = match is_discovered {
            true => ".well-known/openid-configuration".to_owned(),
            false => self.optional("endpoints.token")?.unwrap_or_else(|| "oauth2/token".to_owned()),
        };
        let relative = format!("{}/{}", authority.trim_end_matches('/'), path.trim_start_matches('/'));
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
        let uri = if path.contains("://") { path } else { relative };
        Ok(TokenRequest { uri, is_discovered, authorization, fields, is_json })
    }
}

impl Scope<'_> {
    pub fn credentials(&self, policy: &Authentication) -> Result<(Option<Authorization>, Option<Login>), Fault> {
        let scheme = policy.scheme;
        let (policy, authority) = match &policy.credentials {
            Credentials::Secret(name) => (Policy { fields: self.secret(name)?, secret: Some(name) }, &None),
            Credentials::Inline { fields, authority } => {
                (Policy { fields: self.value(fields)?, secret: None }, authority)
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
                (None, Some(Login::OAuth(Box::new(policy.token_request(&authority, scheme == "oidc")?))))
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
