//! Samples, and a host that commits one kind of change at a time.

use std::sync::Arc;
use std::time::Duration;

pub use penstock_store::Priority::{High, Low, Medium};
pub use penstock_store::Status::{Cancelled, Completed, Faulted, Pending, Running, Suspended, Waiting};
pub use penstock_store::*;
pub use uuid::Uuid;

/// Long past, so that a store which looks at its own clock in place of a batch's is found out.
pub const NOW: Micros = 1_000_000;
pub const LATER: Micros = 2_000_000;
/// The definition that every [`Host`] deploys.
pub const FLOW: Digest = [1; 32];
pub const SUSPEND: Command = Command::Stop(Stop::Suspend);
pub const CANCEL: Command = Command::Stop(Stop::Cancel);

pub fn definition(number: u8, flow: &str, version: &str, needs: &[&str]) -> Definition {
    Definition {
        format: format(),
        confined_to: None,
        digest: [number; 32],
        flow: flow.into(),
        version: version.into(),
        source: format!("source {number}"),
        needs: needs.iter().map(|need| need.to_string()).collect(),
    }
}

pub async fn deploy(store: &impl Store, definition: Definition) -> Digest {
    let digest = definition.digest;
    assert_ne!(store.deploy(definition, Listing::Add, Plan::default(), NOW).await.unwrap(), Deployed::Conflict);
    digest
}

pub fn start() -> Start {
    Start {
        id: Uuid::now_v7(),
        definition: FLOW,
        catalog: None,
        key: None,
        input: "{}".into(),
        priority: Medium,
        created_at: NOW,
        claimed: false,
        lineage: Lineage::default(),
        looks_back: false,
        key_seed: None,
        labels: vec![],
        admission: None,
        event: None,
    }
}

pub fn keyed(key: &str) -> Start {
    Start { key: Some(key.into()), ..start() }
}

pub fn checkpoint(id: Uuid, revision: u64, next: Next) -> Checkpoint {
    Checkpoint::new(id, revision, next)
}

pub fn state(snapshot: &str, wake_at: Option<Micros>) -> Option<State> {
    Some(State {
        snapshot: snapshot.into(),
        waiting_for: format!("after {snapshot}").into(),
        wake_at,
        ..State::default()
    })
}

pub fn event(source: &str, id: &str) -> Event {
    Event {
        audience: Default::default(),
        source: source.into(),
        id: id.into(),
        kind: "shop.paid".into(),
        json: format!(r#"{{"id":"{id}"}}"#),
        raw: None,
        has_unique_id: false,
    }
}

/// A checkpoint that writes everything that one can.
pub fn full_checkpoint(id: Uuid, revision: u64) -> Checkpoint {
    Checkpoint {
        state: state("full", None),
        history: Some(b"full".into()),
        events: vec![event("full", &id.to_string())],
        priority: Some(High),
        ..checkpoint(id, revision, Next::Release)
    }
}

pub fn complete() -> Next {
    Next::Complete { output: "42".into() }
}

pub fn fault() -> Next {
    Next::Fault { error: r#""broken""#.into() }
}

pub fn new_host(name: &str) -> NewHost {
    let (lease, delegation) = (Duration::from_secs(86_400), Delegation::default());
    NewHost { name: name.into(), offers: vec![], background_workers: 4, lease, delegation }
}

pub async fn record(store: &impl Store, id: Uuid) -> Record {
    store.instance(id).await.unwrap().expect("a stored instance")
}

pub async fn status(store: &impl Store, id: Uuid) -> Status {
    record(store, id).await.status
}

pub fn any() -> Filter {
    Filter { limit: 10_000, ..Filter::default() }
}

pub async fn events(store: &impl Store, limit: usize) -> Vec<Event> {
    store
        .events(EventFilter { limit, ..EventFilter::default() })
        .await
        .unwrap()
        .into_iter()
        .map(|it| it.event)
        .collect()
}

/// All that readers can see of instances and events.
pub async fn contents(store: &impl Store) -> impl PartialEq + std::fmt::Debug {
    let records = store.instances(any()).await.unwrap();
    let mut histories = Vec::new();
    for record in &records {
        histories.push(store.history(record.id, 0, 1000).await.unwrap());
    }
    (records, histories, events(store, 1000).await, store.overview(None).await.unwrap())
}

pub struct Host<'a, S> {
    pub store: &'a S,
    pub id: HostId,
}

impl<'a, S: Store> Host<'a, S> {
    pub async fn join(store: &'a S, name: &str) -> Self {
        Self::join_as(store, new_host(name)).await
    }

    pub async fn join_as(store: &'a S, host: NewHost) -> Self {
        deploy(store, definition(1, "shop/order", "1.0.0", &[])).await;
        Self { store, id: store.join(host).await.unwrap() }
    }

    /// Its lease has run out at once, so no test need wait for that.
    pub async fn join_expired(store: &'a S, name: &str) -> Self {
        Self::join_as(store, NewHost { lease: Duration::ZERO, ..new_host(name) }).await
    }

    pub fn batch(&self) -> Batch {
        Batch { host: Some(self.id), now: NOW, ..Batch::default() }
    }

    pub async fn commit(&self, batch: Batch) -> Receipt {
        self.store.commit(Arc::new(batch)).await.unwrap()
    }

    pub async fn has_lost_its_lease(&self) -> bool {
        match self.store.commit(Arc::new(self.batch())).await {
            Ok(_) => false,
            Err(StoreError::LeaseLost) => true,
            Err(other) => panic!("{other}"),
        }
    }

    pub async fn starts(&self, starts: Vec<Start>) -> Vec<Started> {
        self.commit(Batch { starts, ..self.batch() }).await.starts
    }

    pub async fn create(&self, start: Start) -> Uuid {
        let id = start.id;
        assert_eq!(self.starts(vec![start]).await, [Started::Created]);
        id
    }

    /// A new instance that this host holds at revision 0.
    pub async fn hold(&self) -> Uuid {
        self.create(Start { claimed: true, ..start() }).await
    }

    /// A new instance at its timer.
    pub async fn sleeper(&self, due: Micros) -> Uuid {
        let id = self.hold().await;
        let asleep = Checkpoint { state: state("asleep", Some(due)), ..checkpoint(id, 0, Next::Release) };
        assert_eq!(self.save(asleep).await, Some(Waiting));
        id
    }

    /// A new instance with this status. Only a running one is held, and a waiting one is due [`LATER`].
    pub async fn instance_that_is(&self, wanted: Status) -> Uuid {
        let id = match wanted {
            Pending => self.create(start()).await,
            Waiting => self.sleeper(LATER).await,
            _ => self.hold().await,
        };
        let next = match wanted {
            Pending | Waiting | Running => return id,
            Suspended | Cancelled => Next::Suspend { error: r#""stuck""#.into() },
            Faulted => fault(),
            Completed => complete(),
        };
        self.save(Checkpoint { state: state("last", None), ..checkpoint(id, 0, next) }).await;
        if wanted == Cancelled {
            self.command(id, CANCEL).await;
        }
        assert_eq!(status(self.store, id).await, wanted);
        id
    }

    pub async fn save(&self, checkpoint: Checkpoint) -> Option<Status> {
        self.commit(Batch { checkpoints: vec![checkpoint], ..self.batch() }).await.checkpoints[0]
    }

    pub async fn command(&self, id: Uuid, command: Command) -> Commanded {
        self.commit(Batch { commands: vec![command.to(id)], ..self.batch() }).await.commands[0]
    }

    pub async fn adopt(&self, id: Uuid) -> Option<Claimed> {
        self.commit(Batch { adoptions: vec![id], ..self.batch() }).await.adoptions.remove(0)
    }

    pub async fn claim(&self, priority: Priority, line: Line, count: usize) -> Vec<Uuid> {
        let receipt = self.commit(Batch { claims: vec![Claim { priority, line, count }], ..self.batch() }).await;
        receipt.claims[0].iter().map(|claimed| claimed.id).collect()
    }

    pub async fn queue_poll(&self) -> QueuePoll {
        self.commit(Batch { queue_poll: Some(10_000), ..self.batch() }).await.queue_poll.unwrap()
    }

    pub async fn maintenance(&self, now: Micros) {
        self.commit(Batch { maintenance: true, now, ..self.batch() }).await;
    }
}

/// A linear congruential generator, so that a seed means the same in every build.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    pub fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.below(from.len())].clone()
    }
}
