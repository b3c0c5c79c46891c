//! Carries out commands on many instances, a page at a time.
//!
//! One process holds an operation, and renews its hold with each save of its progress. When that lapses, any host that
//! serves takes the operation over. A page's ids are saved before any is acted on, so none is missed after a crash.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use penstock_flow::machine::Conflict;
use penstock_store::{
    Condition, Filter, Mismatch, OperationChange, OperationFilter, OperationRecord, Priority, Record,
};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::Host;
use super::mending::{Applied, Prepared};
use crate::actor;
use crate::api::command::Verb;
use crate::api::operations::Group;
use crate::api::query::Query;
use crate::core::operation::{Progress, Request, to_json, unmatched};
use crate::error::Error;

const PAGE: usize = 1000;
/// Commands that travel together share a commit.
const AT_ONCE: usize = 192;
const FEWEST_AT_ONCE: usize = 8;
const URGENT_MILLIS: usize = 12;
const BYTES_AT_ONCE: usize = 32 << 20;
const SAVE_PERIOD: Duration = Duration::from_millis(500);
const HOLD: Duration = Duration::from_secs(4);

/// Another attempt may succeed, so the instance must not be counted as skipped.
fn is_transient(error: &Error) -> bool {
    match error {
        Error::Store(_) => !error.is_refusal_by_store(),
        other => matches!(other, Error::Closed | Error::NewerFormat),
    }
}

/// An operation that this process holds.
struct Run<'a> {
    host: &'a Arc<Host>,
    record: OperationRecord,
    request: Arc<Request>,
    progress: Progress,
    /// For some of the listed instances, the [deciding parent](Request::deciding_parent), which is on no earlier page.
    parents: HashMap<Uuid, Uuid>,
    save_at: Instant,
    /// The outcomes that this process has counted.
    counted: usize,
    began: Instant,
}

/// What has come of the command for one instance.
struct Outcome {
    id: Uuid,
    /// Why it was left as it was.
    skipped: Option<(String, Vec<Conflict>)>,
    /// Where it stands, if it is to be counted in a group.
    record: Option<Record>,
}

impl Outcome {
    fn left_to_parent(id: Uuid, verb: Verb) -> Self {
        let reason = || ("its parent matches too, and takes the command in its place".to_owned(), Vec::new());
        Self { id, skipped: (verb != Verb::Cancel).then(reason), record: None }
    }
}

impl Host {
    pub async fn start_operation(self: &Arc<Self>, mut request: Request) -> Result<OperationRecord, Error> {
        self.check_open()?;
        if request.query.limit.is_some() || request.query.cursor.is_some() {
            return Err(Error::InvalidRequest(
                "an operation is for all that match, so it takes no limit or cursor".into(),
            ));
        }
        request.query.status = request.query.implied_status();
        let prepared = self.paced(async { self.prepare(request.command.clone(), None) }).await?;
        let target = self.check_for_all(&prepared, &request.query).await?;
        request.command.options.version = target.or(request.command.options.version);
        let newest = self.store.instances(Filter { limit: 1, ..Filter::default() }).await?.pop();
        let mut progress = Progress { end: newest.map_or(0, |it| it.position + 1), ..Progress::default() };
        for query in request.queries() {
            progress.total += self.count(query, None).await?.count;
        }
        if progress.total == 0 && request.command.overrides_flow() {
            self.check_names(&request.query).await?;
        }
        let now = self.clock.now();
        let record = OperationRecord {
            id: self.clock.new_id(),
            request: to_json(&request),
            progress: to_json(&progress),
            revision: 0,
            held_until: (now + HOLD).as_micros(),
            is_stopped: false,
            created_at: now.as_micros(),
            finished_at: None,
        };
        let audit = request.change("operation.start", &record.id.to_string()).audited(now);
        self.store.change_operation(OperationChange::Add(record.clone()), audit).await?;
        self.run_operation(record.id, Some(record.clone()));
        Ok(record)
    }

    /// Has a task see the operation to its end, unless one does. `held` is its record if this process holds it.
    pub fn run_operation(self: &Arc<Self>, id: Uuid, mut held: Option<OperationRecord>) {
        if !self.state.lock().operations.insert(id) {
            return;
        }
        let host = self.clone();
        tokio::spawn(async move {
            while host.check_open().is_ok() {
                match host.paced(host.take_operation(id, held.take())).await {
                    Ok(true) => break,
                    Ok(false) | Err(Error::Closed) => {}
                    Err(error) => tracing::warn!("the operation {id} must wait: {error}"),
                }
                sleep(SAVE_PERIOD).await;
            }
            host.state.lock().operations.remove(&id);
        });
    }

    /// For as long as the host serves.
    pub(super) async fn adopt_operations(self: &Arc<Self>) {
        loop {
            // The committer reports an outage.
            for record in self.store.operations(OperationFilter::Unfinished).await.unwrap_or_default() {
                self.run_operation(record.id, None);
            }
            sleep(self.settings.persistence.detection_period).await;
        }
    }

    async fn decides_for_children(&self, id: Uuid, request: &Request) -> Result<bool, Error> {
        let page = self.list(Query { id: Some(id.to_string()), ..request.query.clone() }).await?;
        Ok(page.items.iter().any(|record| request.decides_for_children(record)))
    }

    async fn apply_within_operation(&self, id: Uuid, prepared: &Prepared, is_repeat: bool) -> Result<Outcome, Error> {
        let applied = AssertUnwindSafe(self.apply(id, prepared)).catch_unwind().await;
        let skipped = match applied.unwrap_or_else(|_| Err(Error::InvalidRequest("the command panicked".to_owned()))) {
            Err(error) if is_transient(&error) => return Err(error),
            Ok(Applied::Unchanged) | Err(Error::WrongStatus(_) | Error::InstanceNotFound(_)) if is_repeat => None,
            Ok(Applied::Unchanged) => Some(("it has that version already".to_owned(), Vec::new())),
            Ok(_) => None,
            Err(Error::Conflicts { version, conflicts }) => Some((format!("it does not fit {version}"), conflicts)),
            Err(Error::InstanceNotFound(_)) => Some(("it has been deleted".to_owned(), Vec::new())),
            Err(error) => Some((error.to_string(), Vec::new())),
        };
        let is_grouped = skipped.is_some() || prepared.command.options.is_dry_run;
        Ok(Outcome { id, skipped, record: if is_grouped { self.store.instance(id).await? } else { None } })
    }

    /// Tells whether the operation has finished.
    async fn take_operation(self: &Arc<Self>, id: Uuid, held: Option<OperationRecord>) -> Result<bool, Error> {
        let record = match held {
            Some(record) => record,
            None => {
                match self.store.operations(OperationFilter::Id(id)).await?.pop().filter(|it| it.finished_at.is_none())
                {
                    Some(record) if record.held_until > self.clock.now().as_micros() => return Ok(false),
                    Some(record) => record,
                    None => return Ok(true),
                }
            }
        };
        let (request, progress) = Request::read(&record)?;
        let (request, parents, now) = (Arc::new(request), HashMap::new(), Instant::now());
        let mut run = Run { host: self, record, request, progress, parents, save_at: now, counted: 0, began: now };
        let outcome = actor::acting_as(run.request.actor.clone().map(Arc::new), run.go_on()).await;
        run.record.finished_at = outcome.is_ok().then(|| self.clock.now().as_micros());
        // With no hold left, another process can go on at once.
        let released = run.save(Duration::ZERO).await;
        outcome.and(released).map(|()| true)
    }
}

impl Run<'_> {
    async fn save(&mut self, hold: Duration) -> Result<(), Error> {
        (self.record.progress, self.record.held_until) =
            (to_json(&self.progress), (self.host.clock.now() + hold).as_micros());
        let saved = self.host.store.change_operation(OperationChange::Save(self.record.clone()), None).await?;
        self.record.is_stopped = saved.ok_or_else(|| Error::Busy("another process has taken it over".to_owned()))?;
        (self.record.revision, self.save_at) = (self.record.revision + 1, Instant::now() + SAVE_PERIOD);
        Ok(())
    }

    /// Returns once the operation has completed or been stopped.
    async fn go_on(&mut self) -> Result<(), Error> {
        if self.record.is_stopped {
            return Ok(());
        }
        let mut command = self.request.command.clone();
        // An instance may have moved on to another task since it was listed.
        if command.verb == Verb::Skip {
            command.options.task = command.options.task.or(self.request.query.task.clone());
        }
        let mut prepared = self.host.prepare(command, Some(self.record.id))?;
        let condition = Arc::new(self.request.condition()?);
        prepared.condition = (*condition != Condition::default()).then(|| condition.clone());
        let (prepared, queries) = (Arc::new(prepared), self.request.queries());
        let mut is_repeat = !self.progress.listed.is_empty();
        self.drop_changed(&condition).await?;
        loop {
            if self.progress.listed.is_empty() {
                let Some(query) = queries.get(self.progress.query) else { break };
                self.list(query).await?;
            }
            self.save(HOLD).await?;
            self.apply_to_listed(&prepared, std::mem::take(&mut is_repeat)).await?;
            if self.record.is_stopped {
                return Ok(());
            }
        }
        self.progress.is_complete = true;
        Ok(())
    }

    /// For a page that a process left unfinished, perhaps long ago. An instance that it may have changed counts as done.
    async fn drop_changed(&mut self, condition: &Condition) -> Result<(), Error> {
        for id in self.progress.listed.clone() {
            let record = self.host.store.instance(id).await?;
            self.parents.extend(record.as_ref().and_then(|it| Some((id, self.request.deciding_parent(it)?))));
            let mismatch =
                record.as_ref().and_then(|it| condition.check(it.status, &it.version, it.labels.as_deref()).err());
            let is_listed_still = |record: &Record| self.request.still_applies_to(record, self.progress.listed_at);
            if mismatch == Some(Mismatch::Version) && !record.as_ref().is_some_and(|it| self.request.may_have_moved(it))
            {
                self.count(Outcome {
                    id,
                    skipped: Some((unmatched(Mismatch::Version).to_string(), Vec::new())),
                    record,
                });
            } else if mismatch.is_some() || !record.as_ref().is_some_and(is_listed_still) {
                self.count(Outcome { id, skipped: None, record: None });
            }
            if self.save_at <= Instant::now() {
                self.save(HOLD).await?;
            }
        }
        Ok(())
    }

    async fn list(&mut self, query: &Query) -> Result<(), Error> {
        let before = self.progress.before.unwrap_or(self.progress.end);
        let page =
            self.host.list(Query { limit: Some(PAGE), cursor: Some(before.to_string()), ..query.clone() }).await?;
        self.progress.listed_at = self.host.clock.now().as_micros();
        self.progress.before = page.next_cursor.and(page.items.last().map(|last| last.position));
        self.progress.query += usize::from(self.progress.before.is_none());
        let (listed, others): (Vec<_>, Vec<_>) = page.items.into_iter().partition(|it| self.request.applies_to(it));
        for record in others {
            self.progress.skip(record.id, Some(&record), Error::WrongStatus(record.status).to_string(), Vec::new());
        }
        let deciding = listed.iter().filter(|record| self.request.decides_for_children(record));
        let deciding = HashSet::<_>::from_iter(deciding.map(|record| record.id));
        self.progress.listed.extend(listed.iter().map(|record| record.id));
        self.parents.clear();
        for record in listed {
            match self.request.deciding_parent(&record) {
                // By the child's turn this parent may have been changed, and no longer match.
                Some(parent) if deciding.contains(&parent) => {
                    self.count(Outcome::left_to_parent(record.id, self.request.command.verb));
                }
                parent => self.parents.extend(parent.map(|parent| (record.id, parent))),
            }
        }
        Ok(())
    }

    /// `is_repeat` if a process that died may have changed some of them.
    async fn apply_to_listed(&mut self, prepared: &Arc<Prepared>, is_repeat: bool) -> Result<(), Error> {
        let (host, mut left, mut failure) = (self.host, BTreeSet::clone(&self.progress.listed).into_iter(), None);
        // Each is a task, since one that stood still during a save could hold the connection that the save waits for.
        let mut under_way = JoinSet::new();
        loop {
            failure = failure.or(host.check_open().err());
            let is_urgent = host.state.lock().scheduler.has_urgent_work(host.clock.now());
            let room = if self.record.is_stopped || failure.is_some() {
                0
            } else {
                self.at_once(prepared, is_urgent).saturating_sub(under_way.len())
            };
            for id in left.by_ref().take(room) {
                let (host, prepared) = (host.clone(), prepared.clone());
                // A purge is for making room, so its one entry in the audit log stands for all its instances.
                let actor = actor::current().filter(|_| prepared.command.verb != Verb::Purge);
                let (request, parent) = (self.request.clone(), self.parents.remove(&id));
                let apply = async move {
                    if let Some(parent) = parent
                        && host.decides_for_children(parent, &request).await?
                    {
                        return Ok(Outcome::left_to_parent(id, request.command.verb));
                    }
                    host.paced(host.apply_within_operation(id, &prepared, is_repeat)).await
                };
                under_way.spawn(actor::acting_as(actor, apply));
            }
            match timeout_at(self.save_at, under_way.join_next()).await {
                Ok(None) => return failure.map_or(Ok(()), Err),
                Ok(Some(Ok(Ok(outcome)))) => self.count(outcome),
                Ok(Some(Ok(Err(error)))) => failure = failure.or(Some(error)),
                Ok(Some(Err(panic))) => failure = failure.or(Some(Error::Store(panic.into()))),
                Err(_) => {}
            }
            if self.save_at <= Instant::now() {
                self.save(HOLD).await?;
            }
            if is_urgent {
                host.long_work.give_way(Priority::Low).await;
            }
        }
    }

    /// It begins with few, since nothing tells how large the instances are until they are read. Urgent work may have to wait
    /// for those under way, so beside that they are no more than the store gets through in a short time.
    fn at_once(&self, prepared: &Prepared, is_urgent: bool) -> usize {
        let fitting = BYTES_AT_ONCE / prepared.largest.load(Relaxed).max(1);
        let brief = self.counted.saturating_mul(URGENT_MILLIS) / (self.began.elapsed().as_millis() as usize).max(1);
        let most = if is_urgent { brief.clamp(FEWEST_AT_ONCE, AT_ONCE) } else { AT_ONCE };
        fitting.min(FEWEST_AT_ONCE.saturating_add(self.counted)).clamp(1, most)
    }

    fn count(&mut self, Outcome { id, skipped, record }: Outcome) {
        self.counted += usize::from(self.progress.listed.remove(&id));
        self.progress.done += u64::from(skipped.is_none());
        match skipped {
            Some((reason, conflicts)) => self.progress.skip(id, record.as_ref(), reason, conflicts),
            None if self.request.command.options.is_dry_run => {
                self.progress.add_to_group(id, record.as_ref(), Group::default());
            }
            None => {}
        }
    }
}
