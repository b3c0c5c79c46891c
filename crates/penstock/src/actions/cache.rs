//! Keeps what was fetched for a while. Those who want the same thing at once share one fetch.

use std::hash::Hash;

use penstock_flow::Fault;
use tokio::time::Instant;

/// Input can choose the keys, so it keeps only so many.
pub(super) struct Cache<K, V>(quick_cache::sync::Cache<K, (V, Instant)>);

impl<K: Hash + Eq + Clone, V: Clone> Cache<K, V> {
    pub fn new(most: usize) -> Self {
        Self(quick_cache::sync::Cache::new(most))
    }

    /// `fetch` also says until when its value is good. It is awaited only if there is none that is good and usable.
    pub async fn get(
        &self,
        key: K,
        is_usable: impl FnOnce(&V) -> bool,
        fetch: impl Future<Output = Result<(V, Instant), Fault>>,
    ) -> Result<V, Fault> {
        self.0.remove_if(&key, |(value, until)| *until <= Instant::now() || !is_usable(value));
        Ok(self.0.get_or_insert_async(&key, fetch).await?.0)
    }
}
