//! The store's tokens, kept in memory for a moment so that most requests need no read.
//!
//! Requests that arrive together share one read of the store, and a request with a known token does not wait for the
//! reads that unknown tokens cause.

use std::time::{Duration, Instant};

use penstock::Engine;
use penstock::Token;
use penstock::actor::Namespaces;
use tokio::sync::{Mutex, RwLock};

use crate::access::Caller;
use crate::problem::Result;
use crate::wire::Problem;

/// How long a token that another process revoked can still work here.
pub(crate) const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct TokenCache {
    listing: RwLock<Option<Listing>>,
    /// Locked during a read of the store. It holds the last read that failed.
    reading: Mutex<Option<FailedRead>>,
}

struct Listing {
    read_began: Instant,
    tokens: Vec<Token>,
}

struct FailedRead {
    ended: Instant,
    problem: Problem,
}

impl TokenCache {
    /// `None` if the store has no token with this secret.
    pub async fn bearer_of(&self, engine: &Engine, secret: &str) -> Result<Option<Caller>> {
        let (asked, hash) = (Instant::now(), Token::hash_of(secret));
        if let Some(answer) = self.answer_from_memory(hash, asked).await {
            return Ok(answer);
        }
        let mut failed_read = self.reading.lock().await;
        if let Some(answer) = self.answer_from_memory(hash, asked).await {
            return Ok(answer);
        }
        // Without this, the requests that queue behind a stalled store would each wait out a timeout in turn.
        if let Some(FailedRead { problem, .. }) = failed_read.as_ref().filter(|read| read.ended >= asked) {
            return Err(problem.without_details());
        }
        let read_began = Instant::now();
        match engine.tokens().list().await {
            Ok(tokens) => Ok(self.listing.write().await.insert(Listing { read_began, tokens }).bearer_of(hash)),
            Err(error) => {
                let read = FailedRead { ended: Instant::now(), problem: error.into() };
                Err(failed_read.insert(read).problem.without_details())
            }
        }
    }

    /// The token as it was when the store was last read, however long ago that was.
    pub async fn last_bearer_of(&self, secret: &str) -> Option<Caller> {
        self.listing.read().await.as_ref()?.bearer_of(Token::hash_of(secret))
    }

    /// Drops a token that was just revoked.
    pub async fn remove(&self, name: &str) {
        // A read that is under way may still list the token, so it has to end first.
        let _reading = self.reading.lock().await;
        if let Some(listing) = self.listing.write().await.as_mut() {
            listing.tokens.retain(|token| token.name != name);
        }
    }

    /// A token may have been created a moment ago, so only a read that began after the request can refuse it.
    async fn answer_from_memory(&self, hash: [u8; 32], asked: Instant) -> Option<Option<Caller>> {
        let listing = self.listing.read().await;
        let listing = listing.as_ref()?;
        let (bearer, age) = (listing.bearer_of(hash), asked.saturating_duration_since(listing.read_began));
        (listing.read_began > asked || (bearer.is_some() && age < FRESH)).then_some(bearer)
    }
}

impl Listing {
    fn bearer_of(&self, hash: [u8; 32]) -> Option<Caller> {
        let token = self.tokens.iter().find(|token| token.hash == hash)?;
        let namespaces = (!token.namespaces.is_empty()).then(|| Namespaces::new(&token.namespaces)).transpose().ok()?;
        let caller = Caller::new(token.name.clone(), token.role, namespaces);
        Some(Caller { pools: token.pools.clone(), expires_at: token.expires_at, ..caller })
    }
}

impl Problem {
    fn without_details(&self) -> Self {
        let (kind, title, detail) = (self.kind.clone(), self.title.clone(), self.detail.clone());
        Self { kind, title, status: self.status, detail, more: Box::default() }
    }
}
