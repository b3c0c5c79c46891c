//! A runner whose every request a test makes by hand.

use penstock::{Assignment, AttemptResult, Engine, Handle, Start, SyncReply, SyncRequest};
use serde_json::{Value, json};

use crate::rig::{World, flow};

pub const POOLED: &str = "metadata: { penstock: { pool: main } }";

/// With the flow `test/call`, whose one task calls `f` with the flow's input.
pub async fn open(world: &World, settings: &[&str]) -> Engine {
    let engine = world.open(settings).await;
    engine.deploy(&flow("call", &format!("- it: {{ {POOLED}, call: f, with: {{ n: '${{ .n }}' }} }}"))).await.unwrap();
    engine
}

pub fn call(engine: &Engine, n: impl Into<Value>) -> Start {
    engine.start("test/call", json!({ "n": n.into() }))
}

/// Returns once its call is stored.
pub async fn waiting(start: Start) -> Handle {
    let handle = start.await.unwrap();
    pause(5).await;
    handle
}

pub async fn pause(ms: u64) {
    tokio::time::sleep(std::time::Duration::from_millis(ms)).await;
}

pub fn n_of(attempt: &Assignment) -> Value {
    attempt.input.parse::<Value>().unwrap()["n"].clone()
}

pub struct Runner {
    id: String,
    pub next: SyncRequest,
}

impl Runner {
    pub fn new(id: &str, slots: usize) -> Self {
        let mut next = SyncRequest::default();
        (next.pool, next.functions, next.slots) = ("main".to_owned(), vec!["f".to_owned()], slots);
        Self { id: id.to_owned(), next }
    }

    pub fn offering(mut self, pool: &str, functions: &[&str]) -> Self {
        (self.next.pool, self.next.functions) =
            (pool.to_owned(), functions.iter().map(|it| (*it).to_owned()).collect());
        self
    }

    pub fn request(&mut self) -> SyncRequest {
        self.next.sequence += 1;
        self.next.free = self.next.slots - self.next.held.len();
        let request = self.next.clone();
        (self.next.results, self.next.progress, self.next.flows) = Default::default();
        request
    }

    pub async fn send(&mut self, engine: &Engine, request: SyncRequest) -> SyncReply {
        let reply = engine.runners().sync(&self.id, request).await.unwrap();
        self.next.held.extend(reply.attempts.iter().map(|it| it.token.clone()));
        self.next.cancelled.extend(reply.cancels.clone());
        reply
    }

    /// The request is held while there is nothing to say.
    pub async fn poll(&mut self, engine: &Engine) -> SyncReply {
        let request = self.request();
        self.send(engine, request).await
    }

    pub async fn sync(&mut self, engine: &Engine) -> SyncReply {
        let mut request = self.request();
        request.at_once = true;
        self.send(engine, request).await
    }

    #[track_caller]
    fn only(reply: SyncReply) -> Assignment {
        let [attempt] = reply.attempts.try_into().unwrap();
        attempt
    }

    pub async fn take(&mut self, engine: &Engine) -> Assignment {
        Self::only(self.poll(engine).await)
    }

    pub fn forget(&mut self, attempt: &Assignment) -> &mut Self {
        self.next.held.retain(|token| *token != attempt.token);
        self
    }

    pub fn end(&mut self, attempt: &Assignment, result: AttemptResult) -> &mut Self {
        self.next.results.push((attempt.token.clone(), result));
        self.forget(attempt)
    }

    pub fn complete(&mut self, attempt: &Assignment, output: impl Into<Value>) -> &mut Self {
        self.end(attempt, AttemptResult::Output(output.into().to_string()))
    }

    /// Completes that many, one at a time, and gives the `n` of each.
    pub async fn serve(&mut self, engine: &Engine, count: usize) -> Vec<Value> {
        let mut served = Vec::new();
        while served.len() < count {
            for attempt in self.poll(engine).await.attempts {
                served.push(n_of(&attempt));
                self.complete(&attempt, 0);
            }
        }
        served
    }
}
