//! Keeps what was fetched for a while. Those who want the same thing at once share one fetch.

use std::hash::Hash;

use penstock_flow::Fault;
use quick_cache::sync::{EntryAction, EntryResult};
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
        // Judging an entry and replacing it is one operation. As two, the second could be given the value that the first
        // did not find, because those who wait for a fetch get its value a moment before the cache has it.
        let judge = |_: &K, (value, until): &mut (V, Instant)| {
            let is_good = *until > Instant::now() && is_usable(value);
            if is_good { EntryAction::Retain(value.clone()) } else { EntryAction::ReplaceWithGuard }
        };
        let vacancy = match self.0.entry_async(&key, judge).await {
            EntryResult::Retained(value) => return Ok(value),
            EntryResult::Vacant(vacancy) | EntryResult::Replaced(vacancy, _) => Some(vacancy),
            EntryResult::Removed(..) | EntryResult::Timeout => None,
        };
        let (value, until) = fetch.await?;
        if let Some(vacancy) = vacancy {
            // It fails only if the entry was evicted meanwhile.
            _ = vacancy.insert((value.clone(), until));
        }
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 8)]
    async fn a_value_that_is_refused_at_once_is_replaced_once_and_never_given_again() {
        for _ in 0..2000 {
            let (cache, fetches) = (Arc::new(Cache::new(64)), Arc::new(AtomicU32::new(0)));
            let caller = |_| {
                let (cache, fetches) = (cache.clone(), fetches.clone());
                tokio::spawn(async move {
                    let fetch = async || {
                        tokio::task::yield_now().await;
                        Ok((fetches.fetch_add(1, Relaxed), Instant::now() + Duration::from_secs(3600)))
                    };
                    cache.get((), |_| true, fetch()).await.unwrap();
                    cache.get((), |value| *value != 0, fetch()).await.unwrap()
                })
            };
            for caller in Vec::from_iter((0..8).map(caller)) {
                assert_eq!(caller.await.unwrap(), 1);
            }
        }
    }
}
