//! Bounds the memory of all that is being read at once: replies, commands' output, or requests.
//!
//! A reader that finds no room waits, which slows its sender. One reader at a time may go on without room, so some
//! reader always ends. Every reader's first piece is free, so small ones never wait.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// Each of thousands of readers has one, and a few times as much in its connection.
const PIECE: usize = 32 << 10;
/// How long a peer may move no byte while others wait for the room that it takes.
const STALL: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Buffers {
    pieces: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
    /// Has a receiver for each reader that waits.
    waiting: watch::Sender<()>,
}

/// One reader's room, which is given back when this is dropped.
pub struct Room {
    buffers: Buffers,
    held: Vec<OwnedSemaphorePermit>,
    bytes: usize,
}

impl Buffers {
    pub fn new(bytes: usize) -> Self {
        Self {
            pieces: Semaphore::new(bytes / PIECE).into(),
            overdraft: Semaphore::new(1).into(),
            waiting: watch::Sender::new(()),
        }
    }

    pub fn room(&self) -> Room {
        Room { buffers: self.clone(), held: Vec::new(), bytes: PIECE }
    }
}

impl Room {
    /// Returns when it may hold so many bytes in all.
    pub async fn grow_to(&mut self, bytes: usize) {
        while self.bytes < bytes {
            let Buffers { pieces, overdraft, waiting } = self.buffers.clone();
            let _waiting = waiting.subscribe();
            let (permit, more) = tokio::select! {
                biased;
                piece = pieces.acquire_owned() => (piece, PIECE),
                overdraft = overdraft.acquire_owned() => (overdraft, usize::MAX),
            };
            self.held.extend(permit);
            self.bytes = self.bytes.saturating_add(more);
        }
    }

    /// Waits for a peer to send or to read. `None` if it stalls while others wait for room.
    pub async fn unless_stalled<T>(&self, progress: impl Future<Output = T>) -> Option<T> {
        let mut progress = std::pin::pin!(progress);
        loop {
            match tokio::time::timeout(STALL, &mut progress).await {
                Ok(done) => return Some(done),
                Err(_) if !self.held.is_empty() && self.buffers.waiting.receiver_count() > 0 => return None,
                Err(_) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn past_the_limit_one_reader_goes_on_and_small_ones_never_wait() {
        let buffers = Buffers::new(4 * PIECE);
        let [mut first, mut second, mut third] = [(); 3].map(|()| buffers.room());
        let grows = |room: &mut Room, pieces| room.grow_to(pieces * PIECE).now_or_never().is_some();
        assert!(grows(&mut first, 5) && grows(&mut second, 100));
        assert!(grows(&mut third, 1) && !grows(&mut third, 2) && !grows(&mut first, 6));
        drop(second);
        assert!(grows(&mut third, 100) && !grows(&mut first, 6));
    }
}
