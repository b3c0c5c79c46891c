//! What the world outside has seen, and the promises that can be checked as it happens.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use penstock::InstanceId;
use penstock_store::{Batch, Checkpoint, HostId, Next, Receipt, Started};
use serde::Deserialize;
use tokio::time::Instant;
use uuid::Uuid;

use crate::flows::CONCURRENCY;
use crate::link::UNSTORABLE;

pub const SECRET: &str = "zq-planted-secret";

/// The arguments of the function `act`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Call {
    pub family: u64,
    pub site: String,
    /// The receipts of the actions that it follows from.
    after: Vec<usize>,
    pub ms: u64,
    is_loose: bool,
    /// Its instance is a quick run, which no host holds.
    #[serde(default)]
    is_quick: bool,
    pub secret: String,
    /// How often it fails before it succeeds.
    #[serde(default)]
    fails: u64,
    limit: Option<String>,
    /// The time, in milliseconds, at which the wait before it was due.
    not_before: Option<i64>,
    /// The event that the `listen` before it took.
    event: Option<String>,
}

/// Who makes a call.
pub struct Caller {
    /// `None` for a runner.
    pub process: Option<u64>,
    pub is_draining: bool,
    /// The latest that any host's clock now shows, in milliseconds.
    pub latest_time: i64,
}

type Site = (InstanceId, String);

struct Visits {
    first: Call,
    key: String,
    /// A later action has been told of its result.
    is_built_on: bool,
    has_succeeded: bool,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Summary {
    pub counts: BTreeMap<&'static str, u64>,
    /// Of all that happened, with its times.
    digest: u64,
}

impl Summary {
    pub fn add(&mut self, other: &Self) {
        other.counts.iter().for_each(|(what, count)| *self.counts.entry(what).or_default() += count);
    }
}

#[derive(Default)]
pub struct Ledger {
    pub began: Option<Instant>,
    pub is_traced: bool,
    pub summary: Summary,
    pub broken: Option<String>,
    /// The leases that stand, each with its process.
    pub leases: BTreeMap<HostId, u64>,
    /// The instances that have faulted at some time.
    pub faulted: HashSet<String>,
    /// Those of which the database has refused a snapshot.
    pub unstorable: HashSet<Uuid>,
    pub books: crate::undo::Books,
    holders: HashMap<Uuid, HostId>,
    sites: HashMap<Site, Visits>,
    keys: HashMap<String, Site>,
    /// The site of each call. Its place here is its receipt.
    receipts: Vec<Site>,
    failures: HashMap<(u64, String), u64>,
    taken: HashMap<(InstanceId, String), String>,
    /// The calls under way that hold a permit, each with its lease.
    seated: BTreeSet<(usize, HostId)>,
}

impl Ledger {
    pub fn note(&mut self, what: &'static str, detail: impl Display) {
        let line = format!("{:>7} {what}: {detail}", self.began.map_or(0, |began| began.elapsed().as_millis()));
        self.is_traced.then(|| println!("{line}"));
        *self.summary.counts.entry(what).or_default() += 1;
        let mut hasher = DefaultHasher::new();
        (self.summary.digest, line).hash(&mut hasher);
        self.summary.digest = hasher.finish();
    }

    pub fn require(&mut self, is_kept: bool, promise: &str, detail: impl FnOnce() -> String) {
        if !is_kept && self.broken.is_none() {
            let broken = format!("{promise}: {}", detail());
            self.note("BROKEN", &broken);
            self.broken = Some(broken);
        }
    }

    pub fn has_called(&self, id: InstanceId, site: &str) -> bool {
        self.sites.contains_key(&(id, site.to_owned()))
    }

    pub fn has_succeeded(&self, id: InstanceId, site: &str) -> bool {
        self.sites.get(&(id, site.to_owned())).is_some_and(|visits| visits.has_succeeded)
    }

    /// The sites of all calls so far, in their order.
    pub fn sites_called(&self) -> impl Iterator<Item = &str> {
        self.receipts.iter().map(|(_, site)| site.as_str())
    }

    /// The instances of all calls so far, in their order.
    pub fn callers(&self) -> impl Iterator<Item = InstanceId> {
        self.receipts.iter().map(|(id, _)| *id)
    }

    /// Gives its receipt, and whether it fails.
    pub fn call(&mut self, id: InstanceId, key: String, call: &Call, caller: &Caller) -> (usize, bool) {
        let (site, receipt) = ((id, call.site.clone()), self.receipts.len());
        self.note(
            "action",
            format_args!("{id} {} on {:?} after {:?} gives {receipt}", call.site, caller.process, call.after),
        );
        self.receipts.push(site.clone());
        let at = || format!("{site:?}");
        let lease = self.holders.get(&id.to_string().parse().unwrap()).copied().unwrap_or_default();
        let is_holder = caller.process.is_none_or(|process| self.leases.get(&lease) == Some(&process));
        self.require(call.is_quick || is_holder, "3, only the holder acts", at);
        self.require(!(call.is_quick && self.sites.contains_key(&site)), "a quick run repeats nothing", at);
        self.require(!caller.is_draining, "8, a draining host starts no action", at);
        self.require(call.not_before <= Some(caller.latest_time), "6, no timer fires early", at);
        if let Some(event) = call.event.clone().filter(|_| !call.is_loose) {
            self.note("event taken", &event);
            let first = self.taken.entry((id, event)).or_insert(call.site.clone()).clone();
            self.require(first == call.site, "4, an event is taken once", || format!("{site:?} and {first}"));
        }
        // A runner's function may go on after its permit has come back, until the runner hears of that.
        if call.limit.as_deref() == Some("seats") && caller.process.is_some() {
            self.seated.insert((receipt, lease));
            let seated = self.seated.iter().filter(|handle| self.leases.contains_key(&handle.1)).count();
            self.require(seated <= CONCURRENCY, "a limit holds", at);
        }
        call.site.starts_with("undo").then(|| self.note("handler", id));
        self.check_order(&site, key, call);
        let failures = self.failures.entry((call.family, call.site.clone())).or_default();
        *failures += 1;
        let fails = *failures <= call.fails;
        self.sites.get_mut(&site).unwrap().has_succeeded |= !fails;
        (receipt, fails)
    }

    fn check_order(&mut self, site: &Site, key: String, call: &Call) {
        let at = || format!("{site:?}");
        let is_own_key = self.keys.entry(key.clone()).or_insert(site.clone()) == site;
        self.require(is_own_key, "12, each visit has its own key", at);
        if let Some(Visits { first, key: first_key, is_built_on, .. }) = self.sites.get(site) {
            let (is_same_key, is_safe) = (*first_key == key, call.is_loose || (first == call && !is_built_on));
            self.note("repeated action", &call.site);
            self.require(is_same_key, "12, a repeat has the same key", at);
            self.require(is_safe, "2, a result is on disk before what follows it acts", at);
        }
        self.sites.entry(site.clone()).or_insert(Visits {
            first: call.clone(),
            key,
            is_built_on: false,
            has_succeeded: false,
        });
        for receipt in call.after.iter().filter(|_| !call.is_loose) {
            self.sites.get_mut(&self.receipts[*receipt]).unwrap().is_built_on = true;
        }
    }

    pub fn end_call(&mut self, receipt: usize) {
        self.seated.retain(|handle| handle.0 != receipt);
    }

    /// For a batch that the store has applied.
    pub fn commit(&mut self, batch: &Batch, receipt: &Receipt) {
        let Some(host) = batch.host else { return };
        self.require(self.leases.contains_key(&host), "3, a host without a lease commits nothing", || host.to_string());
        let results = Vec::from_iter(batch.exchanges.iter().map(|exchange| &exchange.results));
        self.require(!format!("{results:?}").contains(SECRET), "7, no secret is stored", || format!("{results:?}"));
        let starts = batch.starts.iter().zip(&receipt.starts).filter(|it| it.0.claimed && *it.1 == Started::Created);
        self.holders.extend(starts.map(|it| (it.0.id, host)));
        for (checkpoint, status) in batch.checkpoints.iter().zip(&receipt.checkpoints) {
            let id = checkpoint.id;
            self.require(!has_secret(checkpoint), "7, no secret is stored", || id.to_string());
            let Some(status) = status else { continue };
            if matches!(&checkpoint.next, Next::Fault { error } if error.contains(UNSTORABLE))
                && checkpoint.state.is_none()
            {
                self.note("unstorable instance", id);
                self.require(self.unstorable.contains(&id), "10, what cannot be stored fails alone", || id.to_string());
            }
            self.faulted.extend((*status == penstock::Status::Faulted).then(|| id.to_string()));
            self.require(self.holders.get(&id) == Some(&host), "3, only the holder commits", || id.to_string());
            let what = if checkpoint.next == Next::Preempt { "preemption" } else { "checkpoint" };
            self.note(what, format_args!("{id} is {status} under lease {host}"));
            if !matches!(checkpoint.next, Next::Hold(_)) {
                self.holders.remove(&id);
            }
        }
        for claimed in receipt.claims.iter().flatten().chain(receipt.adoptions.iter().flatten()) {
            let last = self.holders.insert(claimed.id, host);
            let is_free = last.is_none_or(|last| !self.leases.contains_key(&last) || receipt.has_revoked);
            self.require(is_free, "3, an instance has one holder", || claimed.id.to_string());
            self.note(
                if last.is_some() { "takeover" } else { "claim" },
                format_args!("{} under lease {host}", claimed.id),
            );
        }
    }
}

fn has_secret(checkpoint: &Checkpoint) -> bool {
    let state = checkpoint.state.iter();
    let state = state.flat_map(|it| it.parts.iter().map(|part| &part.1).chain([&it.snapshot, &it.waiting_for]));
    state.chain(&checkpoint.history).any(|bytes| String::from_utf8_lossy(bytes).contains(SECRET))
        || format!("{:?} {:?}", checkpoint.next, checkpoint.state.as_ref().map(|it| &it.new_attempts)).contains(SECRET)
}
