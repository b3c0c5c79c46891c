//! Keeps what was fetched for a while. Those who want the same thing at once share one fetch.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_flow::Fault;
use tokio::time::Instant;

type Entry<V> = Arc<tokio::sync::Mutex<Option<(V, Instant)>>>;

pub(super) struct Cache<K, V> {
    entries: Mutex<HashMap<K, Entry<V>>>,
    /// Input can choose the keys, so past this many those that are not in use are dropped.
    most: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(most: usize) -> Self {
        Self { entries: Mutex::default(), most }
    }

    /// `fetch` also says until when its value is good. It is awaited only if there is none that is good and usable.
    pub async fn get(
        &self,
        key: K,
        is_usable: impl FnOnce(&V) -> bool,
        fetch: impl Future<Output = Result<(V, Instant), Fault>>,
    ) -> Result<V, Fault> {
        let entry = {
            let mut entries = self.entries.lock();
            if entries.len() >= self.most && !entries.contains_key(&key) {
                entries.retain(|_, entry| Arc::strong_count(entry) > 1);
            }
            entries.entry(key).or_default().clone()
        };
        let mut entry = entry.lock().await;
        match entry.take().filter(|(value, until)| Instant::now() < *until && is_usable(value)) {
            Some(kept) => Ok(entry.insert(kept).0.clone()),
            None => Ok(entry.insert(fetch.await?).0.clone()),
        }
    }
}
