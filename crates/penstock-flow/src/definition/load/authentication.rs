//! Loads authentication policies.

use super::expressions::is_expression;
use super::fields::Fields;
use super::{Loader, Node};
use crate::definition::model::{Authentication, Credentials, Name, Template, Uri, UriPart};
use crate::lint::advice::Code;
use crate::suggest::did_you_mean;

const SCHEMES: [&str; 5] = ["basic", "bearer", "digest", "oauth2", "oidc"];
const OAUTH: [&str; 9] =
    ["authority", "grant", "client", "request", "issuers", "scopes", "audiences", "username", "password"];
pub(crate) const MISSING_OAUTH: [&str; 2] = ["subject", "actor"];
pub(crate) const GRANTS: [&str; 2] = ["client_credentials", "password"];
const MISSING_GRANTS: [&str; 3] =
    ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:token-exchange"];
pub(crate) const CLIENT_METHODS: [&str; 4] = ["client_secret_post", "client_secret_basic", "private_key_jwt", "none"];
pub(crate) const ENCODINGS: [&str; 2] = ["application/x-www-form-urlencoded", "application/json"];

impl<'a> Loader<'a> {
    /// A policy, or the name of one.
    pub(super) fn authentication(&mut self, node: &'a Node) -> Option<Authentication> {
        if node.child("use").is_none() {
            return self.authentication_policy(node);
        }
        let name = self.fields(node, &["use"]).entry("use")?;
        self.text(name)?;
        let policy = self.resolve(name, "authentications")?;
        self.authentication_policy(policy)
    }

    pub(super) fn authentication_policy(&mut self, node: &'a Node) -> Option<Authentication> {
        let fields = self.fields(node, &SCHEMES);
        let (scheme, node) = self.one_of(&fields, &SCHEMES)?;
        let credentials = match scheme {
            _ if node.child("use").is_some() => Credentials::Secret(self.secret_name(node)?),
            "oauth2" | "oidc" => self.oauth(node, scheme == "oauth2")?,
            _ => {
                let keys: &[&str] = if scheme == "bearer" { &["token"] } else { &["username", "password"] };
                let fields = self.fields(node, keys);
                let mut text =
                    |key: &str| Some((key.into(), self.need(&fields, key).map(|it| self.template_of(it, "text"))?));
                Credentials::Inline {
                    fields: Template::Object(keys.iter().filter_map(|key| text(key)).collect()),
                    authority: None,
                    issuers: Vec::new(),
                }
            }
        };
        Some(Authentication { scheme, credentials })
    }

    fn secret_name(&mut self, node: &'a Node) -> Option<Name> {
        let node = self.fields(node, &["use"]).entry("use")?;
        let name = self.text(node)?;
        if !self.secrets.iter().any(|declared| &**declared == name) {
            let help = did_you_mean(name, self.secrets.iter().map(|declared| &**declared));
            self.error(node.span(), format!("`{name}` is not declared in `use.secrets`")).help(help);
        }
        Some(name.into())
    }

    fn oauth(&mut self, node: &'a Node, has_endpoints: bool) -> Option<Credentials> {
        let endpoints: &[&str] = if has_endpoints { &["endpoints"] } else { &[] };
        let fields = self.fields(node, &[&OAUTH, endpoints, &MISSING_OAUTH].concat());
        self.refuse(&fields, "", &MISSING_OAUTH);
        let grant = self.need(&fields, "grant").and_then(|node| self.oauth_word(node, &GRANTS, &MISSING_GRANTS));
        self.texts(&fields, &["username", "password"], if grant == Some("password") { 2 } else { 0 });
        if let Some(grant @ "client_credentials") = grant {
            self.refuse_unused(&fields, &["username", "password"], &format!("`grant: {grant}`"));
        }
        let issuers = fields.entry("issuers").map(|node| self.issuers(node)).unwrap_or_default();
        for node in ["scopes", "audiences"].iter().filter_map(|key| fields.get(key)) {
            self.template_of(node, "a list");
        }
        if let Some(client) = self.need(&fields, "client") {
            self.oauth_client(client);
        }
        let request = fields.get("request").map(|node| self.fields(node, &["encoding"]));
        if let Some(encoding) = request.and_then(|request| request.get("encoding")) {
            self.oauth_word(encoding, &ENCODINGS, &[]);
        }
        if let Some(endpoints) = fields.get("endpoints") {
            let endpoints = self.fields(endpoints, &["token", "revocation", "introspection"]);
            self.texts(&endpoints, &["token"], 0);
            for node in ["revocation", "introspection"].iter().filter_map(|key| endpoints.get(key)) {
                self.advise(
                    Code::NoEffect,
                    node.name_span(),
                    format!("`{}` has no effect: tokens are only fetched", node.key),
                );
            }
        }
        let authority = self.need(&fields, "authority").and_then(|node| self.uri(node));
        Some(Credentials::Inline { fields: self.template(node), authority: Some(Box::new(authority?)), issuers })
    }

    fn issuers(&mut self, node: &'a Node) -> Vec<Uri> {
        if is_expression(node) {
            return Vec::new();
        }
        let mut issuers = Vec::new();
        for item in self.items(node) {
            // An issuer is usually a URL, but may be any name.
            match self.text(item) {
                Some(text) if is_expression(item) || text.starts_with("http://") || text.starts_with("https://") => {
                    issuers.extend(self.uri(item));
                }
                name => issuers.extend(name.map(|name| Uri::Parts(vec![UriPart::Text(name.to_owned())]))),
            }
        }
        issuers
    }

    /// A credential that is never sent shows that the author meant another kind of login.
    fn refuse_unused(&mut self, fields: &Fields<'a>, keys: &[&str], choice: &str) {
        if self.is_stored {
            return;
        }
        for node in keys.iter().filter_map(|key| fields.get(key)) {
            self.error(node.name_span(), format!("`{}` is not used with {choice}", node.key));
        }
    }

    fn oauth_client(&mut self, node: &'a Node) {
        let client = self.fields(node, &["id", "secret", "assertion", "authentication"]);
        let method = client
            .get("authentication")
            .map_or(Some(CLIENT_METHODS[0]), |node| self.oauth_word(node, &CLIENT_METHODS, &["client_secret_jwt"]));
        match method {
            Some("client_secret_post") => self.texts(&client, &["id", "secret"], 1),
            Some("client_secret_basic") => self.texts(&client, &["id", "secret"], 2),
            Some("private_key_jwt") => self.texts(&client, &["id", "assertion"], 2),
            _ => self.texts(&client, &["id"], 0),
        }
        if let Some(method @ ("private_key_jwt" | "none")) = method {
            self.refuse_unused(&client, &["secret"], &format!("`authentication: {method}`"));
        }
        if let Some(node) = client.get("assertion").filter(|_| method.is_some_and(|it| it != "private_key_jwt")) {
            self.error(node.name_span(), "`assertion` needs `authentication: private_key_jwt`");
        }
    }

    /// Checks fields that are text, of which the first so many must be given.
    fn texts(&mut self, fields: &Fields<'a>, keys: &[&str], needed: usize) {
        for (at, key) in keys.iter().enumerate() {
            if let Some(node) = if at < needed { self.need(fields, key) } else { fields.get(key) } {
                self.text(node);
            }
        }
    }

    /// `None` also if it is computed.
    fn oauth_word(&mut self, node: &'a Node, words: &[&'static str], missing: &[&str]) -> Option<&'static str> {
        if let Some(word) = node.value.as_str().filter(|word| missing.contains(word)) {
            self.unsupported(node.span(), format_args!("the OAuth2 {} `{word}`", node.key));
            return None;
        }
        let words = Vec::from_iter(words.iter().map(|word| (*word, *word)));
        if is_expression(node) { None } else { self.choice(node, &words) }
    }
}
