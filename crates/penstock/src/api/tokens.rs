//! The tokens by which a server admits callers. The engine only stores them.

use std::collections::BTreeSet;
use std::time::SystemTime;

use penstock_flow::{Timestamp, check_pool_name};
use penstock_store::Role;
use sha2::{Digest, Sha256};

use super::engine::Engine;
use super::instance::time;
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

fn token(penstock_store::Token { name, role, pools, hash, created_at, expires_at }: penstock_store::Token) -> Token {
    Token { name, role, pools, created_at: time(created_at), expires_at: expires_at.map(time), hash }
}

/// What a new token allows, and until when. A [`Role`] converts to one that never expires.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Rights {
    /// What it allows.
    pub role: Role,
    /// The role `runner` needs at least one, and no other role takes any.
    pub pools: Vec<String>,
    /// It must be in the future.
    pub expires_at: Option<SystemTime>,
}

impl From<Role> for Rights {
    fn from(role: Role) -> Self {
        Self { role, pools: Vec::new(), expires_at: None }
    }
}

/// The tokens of the HTTP API. [`Engine::tokens`] gives it.
pub struct Tokens<'a>(&'a Host);

impl Tokens<'_> {
    /// By name.
    pub async fn list(&self) -> Result<Vec<Token>, Error> {
        Ok(self.0.store.tokens().await?.into_iter().map(token).collect())
    }

    /// Stores a token with this secret, which must be long and random. `None` if the name is taken.
    pub async fn add(&self, name: &str, rights: impl Into<Rights>, secret: &str) -> Result<Option<Token>, Error> {
        let Rights { role, pools, expires_at } = rights.into();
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
        let stored = penstock_store::Token { name: name.to_owned(), role, pools, hash, created_at, expires_at };
        Ok(self.0.store.add_token(stored.clone()).await?.then(|| token(stored)))
    }

    /// Servers refuse it within a second.
    pub async fn revoke(&self, name: &str) -> Result<(), Error> {
        let was_there = self.0.store.remove_token(name.to_owned()).await?;
        was_there.then_some(()).ok_or_else(|| Error::NotFound(format!("there is no token named `{name}`")))
    }
}

impl Engine {
    /// The tokens of the HTTP API.
    pub fn tokens(&self) -> Tokens<'_> {
        Tokens(self.host())
    }
}
