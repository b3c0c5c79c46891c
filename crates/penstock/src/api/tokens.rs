//! The tokens by which a server admits callers. The engine only stores them.

use std::collections::BTreeSet;
use std::time::SystemTime;

use penstock_flow::{Timestamp, check_pool_name};
use penstock_store::Role;
use sha2::{Digest, Sha256};

use super::engine::Engine;
use super::instance::time;
use crate::actor::{self, Change};
use crate::error::Error;
use crate::runtime::Host;

const MAX_NAME: usize = 64;

/// A token of the HTTP API. Only the hash of its secret is stored.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Token {
    /// Its name.
    pub name: String,
    /// What it allows.
    pub role: Role,
    /// Those that a `runner` token may serve.
    pub pools: Vec<String>,
    /// Those that it is confined to. With none, it reaches all.
    pub namespaces: Vec<String>,
    /// When it was made.
    pub created_at: SystemTime,
    /// From then on it is refused.
    pub expires_at: Option<SystemTime>,
    /// What [`Token::hash_of`] gives for its secret.
    pub hash: [u8; 32],
}

impl Token {
    /// A secret must be long and random, since this hash is a fast one.
    pub fn hash_of(secret: &str) -> [u8; 32] {
        Sha256::digest(secret).into()
    }
}

fn token(stored: penstock_store::Token) -> Token {
    let penstock_store::Token { name, role, pools, namespaces, hash, created_at, expires_at } = stored;
    let namespaces = namespaces.map(Vec::from).unwrap_or_default();
    Token { name, role, pools, namespaces, created_at: time(created_at), expires_at: expires_at.map(time), hash }
}

/// What a new token allows, and until when. A [`Role`] converts to one that never expires.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Rights {
    /// What it allows.
    pub role: Role,
    /// The role `runner` needs at least one, and no other role takes any.
    pub pools: Vec<String>,
    /// Those to confine it to. With none, it reaches all.
    pub namespaces: Vec<String>,
    /// It must be in the future.
    pub expires_at: Option<SystemTime>,
}

impl From<Role> for Rights {
    fn from(role: Role) -> Self {
        Self { role, pools: Vec::new(), namespaces: Vec::new(), expires_at: None }
    }
}

/// The tokens of the HTTP API. [`Engine::tokens`] gives it.
pub struct Tokens<'a>(&'a Host);

impl Tokens<'_> {
    /// By name.
    pub async fn list(&self) -> Result<Vec<Token>, Error> {
        Ok(self.visible().await?.map(token).collect())
    }

    async fn visible(&self) -> Result<impl Iterator<Item = penstock_store::Token>, Error> {
        Ok(self.0.store.tokens().await?.into_iter().filter(|token| actor::sees_all(token.namespaces.as_ref())))
    }

    /// Stores a token with this secret, which must be long and random. `None` if the name is taken.
    pub async fn add(&self, name: &str, rights: impl Into<Rights>, secret: &str) -> Result<Option<Token>, Error> {
        let Rights { role, pools, namespaces, expires_at } = rights.into();
        let namespaces = actor::named(&namespaces)?.or_else(actor::namespaces);
        if !actor::sees_all(namespaces.as_ref()) {
            return Err(Error::Forbidden("a token can only make tokens within its own namespaces".to_owned()));
        }
        if actor::namespaces().is_some()
            && ["local", "library", "follow"].iter().any(|own| own.eq_ignore_ascii_case(name))
        {
            return Err(Error::InvalidRequest(format!(
                "the audit log and histories give the name `{name}` another meaning"
            )));
        }
        if pools.is_empty() == (role == Role::Runner) {
            let rule = "a token with the role `runner` needs the pools that it may serve, and no other role takes any";
            return Err(Error::InvalidRequest(rule.to_owned()));
        }
        let pools = pools.iter().map(|pool| check_pool_name(pool.trim())).collect::<Result<BTreeSet<_>, _>>();
        let pools = Vec::from_iter(pools.map_err(Error::InvalidRequest)?);
        let is_plain = name.chars().all(|it| it.is_alphanumeric() || "-_.@".contains(it));
        if !is_plain || !name.starts_with(char::is_alphanumeric) || name.len() > MAX_NAME {
            let rule = format!("up to {MAX_NAME} letters, digits and `-_.@`, beginning with a letter or digit");
            return Err(Error::InvalidRequest(format!("a token's name must be {rule}")));
        }
        let (hash, created_at) = (Token::hash_of(secret), self.0.clock.now().as_micros());
        let expires_at = expires_at.map(|time| Timestamp::from(time).as_micros());
        if expires_at.is_some_and(|time| time <= created_at) {
            return Err(Error::InvalidRequest("the time at which the token is to expire has passed".to_owned()));
        }
        let detail = Some(format!("role {role}{}", String::from_iter(namespaces.iter().map(|it| format!(" in {it}")))));
        let change =
            Change { action: "token.create", target: name, flow: None, detail, namespaces: namespaces.clone() };
        let stored =
            penstock_store::Token { name: name.to_owned(), role, pools, namespaces, hash, created_at, expires_at };
        Ok(self.0.store.add_token(stored.clone(), change.audited(self.0.clock.now())).await?.then(|| token(stored)))
    }

    /// Servers refuse it within a second.
    pub async fn revoke(&self, name: &str) -> Result<(), Error> {
        let missing = || Error::NotFound(format!("there is no token named `{name}`"));
        let namespaces = self.visible().await?.find(|token| token.name == name).ok_or_else(missing)?.namespaces;
        let audit = Change { action: "token.revoke", target: name, namespaces, ..Change::default() }
            .audited(self.0.clock.now());
        self.0.store.remove_token(name.to_owned(), audit).await?.then_some(()).ok_or_else(missing)
    }
}

impl Engine {
    /// The tokens of the HTTP API.
    pub fn tokens(&self) -> Tokens<'_> {
        Tokens(self.host())
    }
}
