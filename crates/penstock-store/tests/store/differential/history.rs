//! Batches of every kind of change, drawn from a seed. Two stores get the same ones for as long as they answer alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::view;
use crate::events::{ByType, topics};
use crate::support::*;

const LIMITS: [&str; 2] = ["narrow", "paced"];
const TICK: Micros = 40_000;
/// Few enough that changes often meet on the same instances.
const MOST_LIVE: usize = 14;

pub struct History<'a, S> {
    store: &'a S,
    dice: Dice,
    now: Micros,
    /// Numbers its instances, events and permits.
    count: u64,
    hosts: [HostId; 2],
    live: Vec<Uuid>,
    /// The holder and its revision.
    held: BTreeMap<Uuid, (HostId, u64)>,
    children: BTreeMap<Uuid, Vec<Uuid>>,
    permits: BTreeMap<Uuid, Vec<u64>>,
    /// The instances that may be children, or have children or permits.
    entangled: BTreeSet<Uuid>,
}

async fn join(store: &impl Store) -> HostId {
    Host::join_as(store, NewHost { offers: vec!["sql".into()], ..new_host("host") }).await.id
}

impl<'a, S: Store> History<'a, S> {
    pub async fn begin(store: &'a S, seed: u64) -> Self {
        let hosts = [join(store).await, join(store).await];
        deploy(store, definition(5, "shop/needy", "1.0.0", &["sql"])).await;
        let watches = if seed.is_multiple_of(2) { LifecycleEvent::ALL.to_vec() } else { Vec::new() };
        let on_event =
            SchedulePlan { priority: Low, trigger: "on".into(), first_at: None, rest: None, topics: vec![[b'T'; 16]] };
        let by_time = SchedulePlan {
            priority: High,
            trigger: "after".into(),
            first_at: Some(NOW),
            rest: Some(3 * TICK),
            topics: vec![],
        };
        for (number, flow, schedule) in
            [(2, "shop/z", on_event.clone()), (3, "shop/y", on_event), (4, "shop/x", by_time)]
        {
            let plan = Plan { rank: vec![1], schedule: Some(schedule), watches: watches.clone(), ..Plan::default() };
            store.deploy(definition(number, flow, "1.0.0", &[]), Listing::Add, plan, NOW).await.unwrap();
        }
        let paced = Rule { concurrency: None, rate: Some(Rate { count: 1, per: 3 * TICK }) };
        let rules = [Rule { concurrency: Some(2), rate: None }, paced].map(Adjustment::Configure);
        let adjustments = LIMITS.map(str::to_owned).into_iter().zip(rules).collect();
        store.commit(Arc::new(Batch { adjustments, ..Batch::default() })).await.unwrap();
        let (live, held, children, permits, entangled) = Default::default();
        Self { store, dice: Dice(seed), now: NOW, count: 0, hosts, live, held, children, permits, entangled }
    }

    /// Makes one change. Gives that, and all that came of it.
    pub async fn step(&mut self) -> (String, Vec<String>) {
        self.now += TICK;
        let mut batch = self.batch().await;
        // A host with no lease to speak of is found dead by the next maintenance of another.
        let dies = self.one_in(12);
        if dies {
            let doomed = NewHost { offers: vec!["sql".into()], lease: Duration::ZERO, ..new_host("doomed") };
            batch = Batch { host: Some(self.store.join(doomed).await.unwrap()), checkpoints: vec![], ..batch };
        }
        let receipt = self.store.commit(Arc::new(batch.clone())).await.unwrap();
        if dies {
            let takeover = Batch { host: Some(self.hosts[0]), now: self.now, maintenance: true, ..Batch::default() };
            assert!(self.store.commit(Arc::new(takeover)).await.unwrap().has_revoked);
        }
        self.learn(&batch, &receipt).await;
        (format!("{batch:?}"), [view::of_receipt(receipt), view::of_store(self.store).await].concat())
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.dice.below(count) == 0
    }

    fn number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    fn some<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.dice.below(most + 1)).map(|_| make(self)).collect()
    }

    fn any_instance(&mut self) -> Uuid {
        if self.live.is_empty() || self.one_in(8) {
            Uuid::from_u64_pair(0, self.dice.below(self.count as usize + 1) as u64)
        } else {
            self.dice.pick(&self.live)
        }
    }

    fn start(&mut self) -> Start {
        let fairness_key = self.dice.pick(&[None, None, Some("p"), Some("q")]).map(str::to_owned);
        Start {
            id: Uuid::from_u64_pair(0, self.number()),
            definition: self.dice.pick(&[FLOW, FLOW, [5; 32]]),
            priority: self.dice.pick(&Priority::ALL),
            created_at: self.now - 1,
            looks_back: self.one_in(2),
            lineage: Lineage {
                fairness_key,
                fairness_weight: self.one_in(3).then_some(3),
                is_quiet: self.one_in(4),
                ..Lineage::default()
            },
            admission: self.one_in(3).then(|| self.admission().into()),
            ..start()
        }
    }

    fn admission(&mut self) -> Admission {
        let on_conflict =
            self.dice.pick(&[OnConflict::Queue, OnConflict::Skip, OnConflict::Cancel, OnConflict::GiveWay]);
        let start_at = self.one_in(3).then_some(self.now + 3 * TICK);
        let burst = Debounce { key: "burst".into(), latest_at: Some(self.now + 5 * TICK) };
        Admission {
            start_at,
            debounce: (start_at.is_some() && self.one_in(2)).then_some(burst),
            singleton: self.dice.pick(&[None, Some("s"), Some("t")]).map(|key| (key.to_owned(), on_conflict)),
            alias: self.one_in(4).then(|| Alias {
                name: self.dice.below(5).to_string(),
                input: Some([1; 32]),
                extra_life: 0,
            }),
        }
    }

    fn event(&mut self) -> Event {
        let id = if self.one_in(6) { self.dice.below(self.count as usize + 1) as u64 } else { self.number() };
        Event { kind: self.dice.pick(&["a", "A", "B", "aB", "T", "AT"]).into(), ..event("shop", &id.to_string()) }
    }

    async fn checkpoint(&mut self, id: Uuid, revision: u64, is_plain: bool) -> Checkpoint {
        let (stuck, vanish) = (Next::Suspend { error: "1".into() }, Next::Vanish { output: "2".into() });
        let ending = self.dice.pick(&[complete(), complete(), fault(), stuck, vanish, Next::Cancel]);
        let held = Next::Hold(self.dice.pick(&[Running, Waiting]));
        let next = self.dice.pick(&[held.clone(), held, Next::Release, Next::Release, Next::Preempt, ending]);
        let wake_at = self.dice.pick(&[None, Some(self.now), Some(self.now + 2 * TICK), Some(NEVER)]);
        let state = state("s", wake_at).filter(|_| !self.one_in(5));
        let mut checkpoint = Checkpoint {
            state: state.map(|state| State { catches_cancel: self.one_in(4), ..state }),
            priority: self.one_in(8).then_some(Medium),
            ..checkpoint(id, revision, next)
        };
        if self.one_in(2) {
            checkpoint.topics = topics(self.dice.pick(&["", "a", "A", "AB"]));
            for message in self.store.messages(id, 0, 100).await.unwrap() {
                checkpoint.inbox_seen = Some(message.position);
                if self.one_in(3) { &mut checkpoint.declined } else { &mut checkpoint.consumed }.push(message.position);
            }
        }
        if !is_plain {
            checkpoint.events = self.some(1, Self::event);
            self.add_children(&mut checkpoint);
            self.add_permits(&mut checkpoint);
        }
        Checkpoint { may_reach_others: self.entangled.contains(&id), ..checkpoint }
    }

    fn add_children(&mut self, checkpoint: &mut Checkpoint) {
        let known = self.children.get(&checkpoint.id).cloned().unwrap_or_default();
        if !known.is_empty() && self.one_in(3) {
            let commands = [
                ChildCommand::Continue,
                ChildCommand::Cancel,
                ChildCommand::CancelPromptly,
                ChildCommand::CancelReplaced,
            ];
            checkpoint.child_commands.push((self.dice.pick(&known), self.dice.pick(&commands)));
        }
        if self.live.len() < MOST_LIVE && self.one_in(3) {
            checkpoint.children = self.some(3, |this| {
                let (mut child, is_awaited) = (this.start(), !this.one_in(4));
                child.lineage = Lineage { parent: Some(checkpoint.id), depth: 1, is_awaited, ..child.lineage };
                Start { key_seed: (!known.is_empty() && this.one_in(3)).then(|| this.dice.pick(&known)), ..child }
            });
            let ids = checkpoint.children.iter().map(|child| child.id);
            self.children.entry(checkpoint.id).or_default().extend(ids.clone());
            self.entangled.extend(ids.chain([checkpoint.id]));
        }
    }

    fn add_permits(&mut self, checkpoint: &mut Checkpoint) {
        let known = self.permits.get(&checkpoint.id).cloned().unwrap_or_default();
        if !self.one_in(if known.is_empty() { 4 } else { 2 }) {
            return;
        }
        let added = self.some(1, |this| Permit {
            number: this.number(),
            limit: line_name(this.dice.pick(&LIMITS), this.dice.pick(&[None, None, Some("é"), Some("k")])),
            is_action_scoped: this.one_in(2),
        });
        let dropped = known.into_iter().filter(|_| self.one_in(4)).collect();
        self.permits.entry(checkpoint.id).or_default().extend(added.iter().map(|permit| permit.number));
        self.entangled.insert(checkpoint.id);
        checkpoint.permits = Some(Permits { added, dropped, takes: matches!(checkpoint.next, Next::Hold(_)) });
    }

    async fn jobs(&mut self) -> Vec<SystemJob> {
        let mut jobs = Vec::new();
        for PendingTrigger { number, flow, definition, purpose, .. } in self
            .store
            .pending_triggers(TriggerFilter {
                level: self.dice.pick(&Priority::ALL),
                namespace: None,
                after: 0,
                limit: 20,
            })
            .await
            .unwrap()
        {
            let (event, start, overlap) = match purpose {
                Purpose::Announce { .. } => (self.one_in(4).then(|| self.event()), None, Overlap::Allow),
                Purpose::Start { .. } => {
                    let start = (self.live.len() < MOST_LIVE).then(|| Start { definition, ..self.start() });
                    (None, start, self.dice.pick(&[Overlap::Allow, Overlap::Skip, Overlap::Cancel]))
                }
            };
            jobs.push(SystemJob { cause: Cause::PendingTrigger(number), flow, event, start, overlap });
        }
        for ScheduleRecord { flow, definition, due_at, .. } in self.store.schedules().await.unwrap() {
            let Some(at) = due_at.filter(|at| *at <= self.now) else { continue };
            let cause = Cause::Due { definition, at, next_at: Some(self.now + 9 * TICK) };
            let overlap = self.dice.pick(&[Overlap::Skip, Overlap::Wait, Overlap::Cancel]);
            jobs.push(SystemJob {
                cause,
                flow,
                event: None,
                start: Some(Start { definition, ..self.start() }),
                overlap,
            });
        }
        jobs
    }

    /// A plain batch touches only what its host holds. PostgreSQL applies such batches by another path.
    async fn batch(&mut self) -> Batch {
        let (host, is_plain) = (self.dice.pick(&self.hosts), self.one_in(3));
        let mut batch = Batch {
            host: Some(host),
            now: self.now,
            maintenance: self.one_in(2),
            router: Some(Arc::new(ByType)),
            weights: [4, 2, 1],
            max_inbox: Some(3),
            queue_poll: Some(5),
            ..Batch::default()
        };
        if self.live.len() < MOST_LIVE {
            batch.starts = self.some(3, |this| {
                let key = this.one_in(4).then(|| this.dice.below(20).to_string());
                Start {
                    key,
                    claimed: this.one_in(2),
                    event: this.one_in(5).then(|| this.event().into()),
                    ..this.start()
                }
            });
        }
        let mut held = Vec::from_iter(self.held.iter().filter(|it| it.1.0 == host).map(|(id, held)| (*id, held.1)));
        held.retain(|(id, _)| !(is_plain && self.entangled.contains(id)));
        while !held.is_empty() && !self.one_in(5) {
            let (id, revision) = held.swap_remove(self.dice.below(held.len()));
            batch.checkpoints.push(self.checkpoint(id, revision, is_plain).await);
        }
        for priority in Priority::ALL {
            let claims = Line::ALL.map(|line| Claim { priority, line, count: self.dice.below(8).saturating_sub(5) });
            batch.claims.extend(claims.into_iter().filter(|claim| claim.count > 0));
        }
        if !is_plain {
            self.add_requests(&mut batch).await;
        }
        batch
    }

    async fn add_requests(&mut self, batch: &mut Batch) {
        batch.submissions =
            self.some(2, |this| Submission { event: this.event(), to: this.one_in(3).then(|| this.any_instance()) });
        batch.commands = self.some(2, |this| {
            let (level, abort) = (Command::SetPriority(this.dice.pick(&Priority::ALL)), Command::Stop(Stop::Abort));
            let rare = this.dice.pick(&[CANCEL, CANCEL, abort, Command::Delete, Command::HandOver]);
            let id = this.any_instance();
            this.dice.pick(&[SUSPEND, Command::Resume, Command::Resume, Command::Retry, level, rare]).to(id)
        });
        if self.one_in(2) {
            batch.jobs = self.jobs().await;
        }
        if self.one_in(4) {
            batch.adoptions.push(self.any_instance());
        }
        if self.one_in(12) {
            batch.adjustments.push((self.dice.pick(&LIMITS).into(), Adjustment::Pause(self.one_in(3))));
        }
        if self.one_in(12) {
            let before = Some(self.now - 10 * TICK);
            batch.purge = Some(Purge { audit: None, ended: before, faulted: before, events: before, piece: 1000 });
        }
    }

    async fn learn(&mut self, batch: &Batch, receipt: &Receipt) {
        let host = batch.host.unwrap();
        for (start, _) in batch.starts.iter().zip(&receipt.starts).filter(|it| *it.1 == Started::Created) {
            self.held.extend(start.claimed.then_some((start.id, (host, 0))));
        }
        for Checkpoint { id, revision, next, .. } in &batch.checkpoints {
            self.held.remove(id);
            self.held.extend(matches!(next, Next::Hold(_)).then_some((*id, (host, revision + 1))));
        }
        for claimed in receipt.adoptions.iter().flatten().chain(receipt.claims.iter().flatten()) {
            self.held.insert(claimed.id, (host, claimed.revision));
        }
        let records = self.store.instances(any()).await.unwrap();
        self.live = records.iter().filter(|it| !matches!(it.status, Completed | Cancelled)).map(|it| it.id).collect();
    }
}
