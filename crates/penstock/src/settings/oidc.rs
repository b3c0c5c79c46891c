//! The settings under `[oidc]`: whose tokens a server accepts, and how their claims become rights.

use penstock_flow::{Timestamp, Value};
use penstock_store::{Namespaces, Role};
use reqwest::Url;

use super::Reader;
use super::computed::Computed;
use crate::error::Error;

/// An address that its owner has not proved could be anyone's.
const DEFAULT_NAME: &str = "${ if .email_verified == true and .email then .email else .sub end }";
const MAX_NAME: usize = 256;
/// From the lowest.
const ROLES: [Role; 4] = [Role::Read, Role::Run, Role::Deploy, Role::Admin];
const ALL_NAMESPACES: &str = "*";
const OWN_PARAMETERS: &str = "client_id client_secret redirect_uri scope state response_type response_mode code \
    code_verifier code_challenge code_challenge_method grant_type";

#[derive(Debug, Clone)]
pub struct Oidc {
    pub issuer: String,
    pub audience: String,
    /// Without one, the console has no sign-in through the provider.
    pub client_id: Option<String>,
    /// The name of a secret.
    pub client_secret: Option<String>,
    pub scopes: String,
    /// For the provider's authorization and token endpoints.
    pub parameters: Vec<(String, String)>,
    name: Computed,
    role: Computed,
    namespaces: Computed,
}

/// What a token's claims come to.
pub struct Person {
    pub name: String,
    pub role: Role,
    pub namespaces: Option<Namespaces>,
}

/// Over plain HTTP, whoever is on the way could give out keys of their own.
pub fn check_provider_url(text: &str) -> Result<(), String> {
    let url = Url::parse(text).map_err(|error| format!("`{text}` is not a URL: {error}"))?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback());
    let is_safe = url.scheme() == "https" || url.scheme() == "http" && is_loopback;
    is_safe.then_some(()).ok_or_else(|| format!("`{text}` must begin with https://, unless it is on loopback"))
}

fn role_named(word: &str) -> Option<usize> {
    ROLES.iter().position(|role| role.as_str().eq_ignore_ascii_case(word.trim()))
}

impl Oidc {
    /// The error says why the claims give no rights.
    pub fn person(&self, claims: &Value, now: Timestamp) -> Result<Person, String> {
        let words = |name: &str, setting: &Computed| {
            let value = setting.evaluate(claims, &Value::Null, now);
            let value = value.map_err(|cause| format!("the host's `oidc.{name}` fails on these claims: {cause}"))?;
            Ok::<_, String>(match (setting, value.as_array()) {
                (Computed::Fixed(text), _) => Vec::from_iter(text.split(',').map(|word| word.trim().to_owned())),
                (_, Some(items)) => items.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
                (_, None) => value.as_str().map(str::to_owned).into_iter().collect(),
            })
        };
        let lacking = |name: &str| format!("the host's `oidc.{name}` gives none for these claims");
        let is_fit = |name: &String| (1..=MAX_NAME).contains(&name.len()) && !name.contains(char::is_control);
        let name = words("name", &self.name)?.into_iter().find(is_fit).ok_or_else(|| lacking("name"))?;
        let role = words("role", &self.role)?.iter().filter_map(|word| role_named(word)).max();
        let role = ROLES[role.ok_or_else(|| lacking("role"))?];
        let names = words("namespaces", &self.namespaces)?;
        // As an item of a list, `*` could come from the name of a group.
        let gives_all =
            self.namespaces.evaluate(claims, &Value::Null, now).is_ok_and(|it| it.as_str() == Some(ALL_NAMESPACES));
        // A list of groups has names that are no namespace's.
        let own = Namespaces::new(names.iter().filter(|name| Namespaces::new([name]).is_ok()))?;
        let namespaces = (!gives_all).then_some(own);
        if namespaces.as_ref().is_some_and(Namespaces::is_empty) {
            return Err(lacking("namespaces"));
        }
        Ok(Person { name, role, namespaces })
    }
}

impl Reader<'_> {
    pub(super) fn oidc(&mut self) -> Result<Option<Oidc>, Error> {
        let optional = |text: &str| Ok((!text.is_empty()).then(|| text.to_owned()));
        let issuer = self.read("oidc.issuer", "", |text| {
            (!text.is_empty()).then(|| check_provider_url(text).map(|()| text.to_owned())).transpose()
        })?;
        let needed = |text: &str, why: &str| match text.is_empty() && issuer.is_some() {
            true => Err(format!("with `oidc.issuer` it must be set, {why}")),
            false => Ok(text.to_owned()),
        };
        let audience =
            self.read("oidc.audience", "", |text| needed(text, "so that tokens for other services are refused"))?;
        let role = self.read("oidc.role", "", |text| {
            match Computed::parse(&needed(text, "to a role or to an expression on a token's claims")?, None)? {
                Computed::Fixed(word) if !word.is_empty() && role_named(&word).is_none() => {
                    Err(format!("`{word}` is not one of: read, run, deploy, admin"))
                }
                role => Ok(role),
            }
        })?;
        let namespaces = self.read("oidc.namespaces", ALL_NAMESPACES, |text| match Computed::parse(text, None)? {
            Computed::Fixed(names) if names != ALL_NAMESPACES => {
                Namespaces::new(names.split(',')).map(|_| Computed::Fixed(names))
            }
            namespaces => Ok(namespaces),
        })?;
        let name = self.read("oidc.name", DEFAULT_NAME, |text| Computed::expression(text, None))?;
        let client_id = self.read("oidc.client_id", "", optional)?;
        // The setting is not listed, since it may be the secret itself.
        let client_secret =
            self.given.get("oidc.client_secret").map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        self.listing.push(("oidc.client_secret".into(), client_secret.as_ref().map_or("", |_| "(hidden)").into()));
        let scopes = self.read("oidc.scopes", "openid profile email", |text| Ok(text.replace(',', " ")))?;
        let parameters = self.read("oidc.parameters", "", |text| {
            let pair = |pair: &str| {
                let (name, value) = pair.split_once('=').ok_or_else(|| format!("write `{pair}` as NAME=VALUE"))?;
                if OWN_PARAMETERS.split(' ').any(|own| own == name.trim()) {
                    return Err(format!("the sign-in sets `{}` itself", name.trim()));
                }
                Ok((name.trim().to_owned(), value.trim().to_owned()))
            };
            text.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect()
        })?;
        let is_set = |name: &&String| name.starts_with("oidc.") && !self.given[*name].trim().is_empty();
        let is_for_console =
            |name: &&String| ["oidc.client_secret", "oidc.scopes", "oidc.parameters"].contains(&&***name);
        let mut given = self.given.keys().filter(is_set);
        let (idle, lacking) = match (&issuer, &client_id) {
            (None, _) => (given.next(), "issuer"),
            (_, None) => (given.find(is_for_console), "client_id"),
            _ => (None, ""),
        };
        if let Some(name) = idle {
            return Err(Error::Setting {
                name: name.clone(),
                problem: format!("it has no effect without `oidc.{lacking}`"),
            });
        }
        Ok(issuer.map(|issuer| Oidc {
            issuer,
            audience,
            client_id,
            client_secret,
            scopes,
            parameters,
            name,
            role,
            namespaces,
        }))
    }
}
