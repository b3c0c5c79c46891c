//! Random changes from a seed. After each, every instance that has not ended is in exactly one place.

use std::collections::HashMap;

use crate::support::*;

/// What the receipts have told the hosts.
#[derive(Default)]
struct Known {
    ids: Vec<Uuid>,
    /// The holder and its revision.
    held: HashMap<Uuid, (HostId, u64)>,
    wake_at: HashMap<Uuid, Option<Micros>>,
}

impl Known {
    fn invent(&self, dice: &mut Dice, mut batch: Batch) -> Batch {
        batch.maintenance = dice.below(3) == 0;
        if self.ids.is_empty() || dice.below(3) == 0 {
            batch.starts.push(Start { priority: dice.pick(&Priority::ALL), claimed: dice.below(2) == 0, ..start() });
            return batch;
        }
        let recent = &self.ids[self.ids.len().saturating_sub(8)..];
        for _ in 0..dice.below(4) {
            let id = dice.pick(recent);
            if batch.checkpoints.iter().any(|it| it.id == id) {
                continue;
            }
            let revision = self.held.get(&id).map_or(0, |held| held.1);
            let (hold, stuck) =
                (Next::Hold(dice.pick(&[Pending, Running, Waiting])), Next::Suspend { error: "1".into() });
            let next = dice.pick(&[hold, Next::Release, Next::Release, Next::Preempt, stuck, fault(), complete()]);
            let state = dice.pick(&[None, state("busy", None), state("idle", Some(batch.now + 5))]);
            batch.checkpoints.push(Checkpoint { state, ..checkpoint(id, revision, next) });
        }
        for _ in 0..dice.below(2) {
            let level = Command::SetPriority(dice.pick(&Priority::ALL));
            let command = dice.pick(&[SUSPEND, CANCEL, Command::Resume, Command::Retry, Command::Delete, level]);
            batch.commands.push(command.to(dice.pick(recent)));
        }
        batch.adoptions = (0..dice.below(2)).map(|_| dice.pick(recent)).collect();
        batch.claims = vec![Claim { priority: dice.pick(&Priority::ALL), line: dice.pick(&Line::ALL), count: 1 }];
        batch
    }

    fn learn(&mut self, host: HostId, batch: &Batch, receipt: &Receipt, at: &str) {
        for start in &batch.starts {
            self.ids.push(start.id);
            self.held.extend(start.claimed.then_some((start.id, (host, 0))));
        }
        for (Checkpoint { id, revision, state, next, .. }, answer) in batch.checkpoints.iter().zip(&receipt.checkpoints)
        {
            assert_eq!(answer.is_some(), self.held.get(id) == Some(&(host, *revision)), "fencing, {at}");
            if answer.is_some() {
                self.wake_at.extend(state.as_ref().map(|state| (*id, state.wake_at)));
                self.held.remove(id);
                self.held.extend(matches!(next, Next::Hold(_)).then_some((*id, (host, revision + 1))));
            }
        }
        for claimed in receipt.adoptions.iter().flatten().chain(receipt.claims.iter().flatten()) {
            assert_eq!(self.held.insert(claimed.id, (host, claimed.revision)), None, "held twice, {at}");
        }
    }

    async fn audit(&self, host: &Host<'_, impl Store>, at: &str) {
        let (mut queued, mut timers) = ([0; 3], Vec::new());
        for record in host.store.instances(any()).await.unwrap() {
            assert_eq!(record.host.is_some(), self.held.contains_key(&record.id), "{record:?}, {at}");
            assert_eq!(record.finished_at.is_some(), record.status.has_ended(), "{record:?}, {at}");
            match (&record.host, record.status) {
                (Some(_), status) => assert!(matches!(status, Pending | Running | Waiting), "{record:?}, {at}"),
                (None, Pending) => queued[record.priority as usize] += 1,
                (None, Waiting) => timers.push(self.wake_at[&record.id].expect(at)),
                (None, status) => assert_ne!(status, Running, "{at}"),
            }
        }
        let queue_poll = host.queue_poll().await;
        assert_eq!(queue_poll.backlog.map(|lines| lines.iter().sum::<usize>()), queued, "{at}");
        assert_eq!(queue_poll.next_timer, timers.into_iter().min(), "{at}");
    }
}

/// The instances whose rows disagree about where they are, and the rows that have no instance, in any store's SQL.
pub fn misplaced() -> String {
    let orphans = ["inputs", "checkpoints", "queue", "timers", "pending_commands"].map(|table| {
        format!(" UNION ALL SELECT instance FROM ps_{table} WHERE instance NOT IN (SELECT seq FROM ps_instances)")
    });
    format!(
        "(SELECT seq FROM ps_instances i
          LEFT JOIN ps_checkpoints c ON c.instance = i.seq
          LEFT JOIN ps_queue q ON q.instance = i.seq
          LEFT JOIN ps_timers t ON t.instance = i.seq
          WHERE CAST(c.owner NOTNULL AS int) + CAST(q.instance NOTNULL AS int) + CAST(t.instance NOTNULL AS int)
                <> CAST(i.status <= 2 AS int)
             OR (q.instance NOTNULL AND (i.status <> 0 OR q.priority <> i.priority))
             OR (t.instance NOTNULL AND (i.status <> 2 OR t.due_at IS DISTINCT FROM c.wake_at))
             OR (c.instance NOTNULL AND i.status IN (4, 6))
             OR (c.owner NOTNULL AND c.owner NOT IN (SELECT id FROM ps_hosts))
             OR (c.owner ISNULL AND i.seq IN (SELECT instance FROM ps_pending_commands)){}) wrong",
        orphans.concat()
    )
}

/// `inspect` lets a store's own test look inside it after each step.
pub async fn shuffle(store: &impl Store, seed: u64, inspect: impl Fn(&str)) {
    let (mut dice, mut known) = (Dice(seed), Known::default());
    let mut hosts = [Host::join(store, "a").await, Host::join(store, "b").await];
    for step in 0..500 {
        let at = format!("seed {seed}, step {step}");
        let host = &mut hosts[dice.below(2)];
        if dice.below(25) == 0 {
            store.leave(host.id).await.unwrap();
            known.held.retain(|_, held| held.0 != host.id);
            *host = Host::join(store, "heir").await;
        } else {
            let batch = known.invent(&mut dice, Batch { now: NOW + step, ..host.batch() });
            let receipt = host.commit(batch.clone()).await;
            known.learn(host.id, &batch, &receipt, &at);
        }
        inspect(&at);
        known.audit(host, &at).await;
    }
}

async fn an_instance_is_always_in_exactly_one_place(store: &impl Store) {
    shuffle(store, 0, |_| {}).await;
}

contract!(an_instance_is_always_in_exactly_one_place);
