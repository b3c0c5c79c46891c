//! Accepts a start: onto a free worker if there is one, and otherwise into the queue.

use std::sync::Arc;

use penstock_flow::machine::Origin;
use penstock_flow::{Flow, Tags, Timestamp, Value};
use penstock_store::{Admission, Event, Filter, Line, Lineage, Priority, Start, Started, Submission, namespace_of};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::handle::InstanceHandle;
use super::state::{HostState, Phase};
use super::{Host, HostMode, driver};
use crate::actor::{self, Change};
use crate::core::admission::{Occasion, Repeat, admission, input_digest, stored_key};
use crate::core::ending::Ending;
use crate::core::plan::{level, level_of};
use crate::core::replies::Reply;
use crate::core::scheduler::Class;
use crate::error::Error;
use crate::id::InstanceId;
use crate::runtime::catalog::{Chosen, name_of};

const MAX_KEY: usize = 1024;
const EVENT_ID_TAKEN: &str = "another event has this `source` and `id`, so this one would be dropped as a duplicate; \
    nothing was started or delivered. Give each event an id of its own, across all instances";
const LONGEST_REFRESH: std::time::Duration = std::time::Duration::from_millis(250);

#[derive(Clone)]
pub(crate) enum Target {
    /// As `namespace/name[@version]`.
    Named(String),
    Given(Chosen),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct StartOptions {
    pub key: Option<String>,
    pub priority: Option<Priority>,
    pub fairness_key: Option<String>,
    pub fairness_weight: Option<u16>,
    pub trace: Option<String>,
    pub occasion: Occasion,
    /// For the inbox of the instance that stands for the start.
    pub event: Option<Event>,
    pub is_foreground: bool,
    pub is_quick: bool,
}

pub(crate) struct Accepted {
    pub id: Uuid,
    /// `None` if an earlier instance stands for the start.
    pub new: Option<New>,
}

pub(crate) struct New {
    pub chosen: Chosen,
    pub priority: Priority,
    pub created_at: Timestamp,
    pub has_worker: bool,
    /// It waits for its time or its turn, or has lost that already.
    pub is_held_back: bool,
    pub tags: Tags,
    /// Answered only if the instance ends without ever leaving this host.
    pub ending: Option<oneshot::Receiver<Ending>>,
}

type Answer = oneshot::Receiver<Result<Started, Error>>;

impl Host {
    /// Finds what would refuse a start, apart from the lack of a worker and a key that has another input.
    pub async fn check_start(&self, target: &Target, input: &Value, options: &StartOptions) -> Result<(), Error> {
        let (flow, refusal) = match self.choose(target, options).await {
            Err(Error::FlowDisabled(flow)) => (flow.clone(), Error::FlowDisabled(flow)),
            chosen => {
                let flow = chosen?.flow;
                let checked = self.tags(&flow, input, options).and_then(|_| self.admission(&flow, input, options));
                let Err(refusal) = checked else { return Ok(()) };
                (name_of(&flow), refusal)
            }
        };
        self.known(&flow, input, options).await?.map(drop).ok_or(refusal)
    }

    /// A repeated start needs no worker, and makes nothing new. So it is not refused by a busy host, a disabled flow, or the
    /// flow's expressions on an input that will not be used.
    async fn repeat_or(
        &self,
        refusal: Error,
        flow: &str,
        input: &Value,
        options: &StartOptions,
    ) -> Result<Accepted, Error> {
        let id = self.known(flow, input, options).await?.ok_or(refusal)?;
        if let Some(event) = options.event.clone() {
            self.submit(Submission { event, to: Some(id) }, false).await?;
        }
        Ok(Accepted { id, new: None })
    }

    pub async fn start(
        self: &Arc<Self>,
        target: &Target,
        input: &Value,
        options: &StartOptions,
    ) -> Result<Accepted, Error> {
        // A quick run needs no store, so it does not wait for one that is down.
        if options.is_quick && matches!(target, Target::Named(_)) && self.state.lock().outage.is_none() {
            _ = tokio::time::timeout(LONGEST_REFRESH, self.flows.refresh()).await;
        }
        loop {
            let chosen = match self.choose(target, options).await {
                Err(Error::FlowDisabled(flow)) => {
                    return self.repeat_or(Error::FlowDisabled(flow.clone()), &flow, input, options).await;
                }
                chosen => chosen?,
            };
            let (id, new, answer) = match self.offer(&chosen, input, options) {
                Err(refusal @ (Error::Busy(_) | Error::InvalidRequest(_))) => {
                    return self.repeat_or(refusal, &name_of(&chosen.flow), input, options).await;
                }
                offered => offered?,
            };
            let Some(answer) = answer else { return Ok(Accepted { id, new: Some(new) }) };
            let accepted = match answer.await {
                Ok(Ok(Started::Created)) => Accepted { id, new: Some(new) },
                Ok(Ok(Started::HeldBack)) => Accepted { id, new: Some(New { is_held_back: true, ..new }) },
                Ok(Ok(Started::Joined(id))) => Accepted { id, new: None },
                Ok(Ok(Started::Exists(id))) => {
                    match self.check_repeat(id, &name_of(&chosen.flow), input, options).await {
                        // It has been deleted since, which frees its key.
                        Err(Error::InstanceNotFound(_)) => continue,
                        checked => checked.map(|()| Accepted { id, new: None })?,
                    }
                }
                Ok(Ok(Started::Undelivered(id, refusal))) => {
                    self.position(refusal, Some(id)).map(|_| Accepted { id, new: None })?
                }
                Ok(Ok(Started::EventIdTaken)) => return Err(Error::InvalidRequest(EVENT_ID_TAKEN.to_owned())),
                Ok(Ok(Started::Stale)) if chosen.catalog.is_some() => {
                    self.flows.forget_before(i64::MAX);
                    continue;
                }
                Ok(Ok(Started::Stale)) => return Err(crate::runtime::catalog::missing()),
                Ok(Err(error)) => return Err(error),
                // The lease or the host ended before it was written.
                Err(_) => continue,
            };
            if self.mode == HostMode::Own {
                self.update(|state| state.batcher.wants_maintenance |= state.own.insert(accepted.id));
            }
            return Ok(accepted);
        }
    }

    /// The definition that a start would run, if it can run on these terms.
    pub async fn choose(&self, target: &Target, options: &StartOptions) -> Result<Chosen, Error> {
        let chosen = match target {
            Target::Named(reference) => self.flows.by_name(reference).await?,
            Target::Given(chosen) => chosen.clone(),
        };
        self.settings.check_grants(&chosen.flow)?;
        self.check(&chosen.flow, options).map(|()| chosen)
    }

    fn check(&self, flow: &Flow, options: &StartOptions) -> Result<(), Error> {
        let invalid = |problem: String| Err(Error::InvalidRequest(problem));
        options.fairness_key.as_deref().map_or(Ok(()), penstock_flow::check_fairness_key).or_else(invalid)?;
        let weight = options.fairness_weight.map(|weight| penstock_flow::check_fairness_weight(weight.into()));
        weight.transpose().map_err(Error::InvalidRequest)?;
        let is_later = matches!(options.occasion, Occasion::Later(_));
        match (&options.key, flow.needs_store_at()) {
            _ if is_later && (options.is_quick || options.is_foreground) => {
                invalid("a quick or foreground run begins at once, so it cannot have a time to start at".to_owned())
            }
            _ if is_later && flow.is_debounced() => {
                invalid(format!("{} has `debounce`, which decides when its runs begin", name_of(flow)))
            }
            _ if options.is_quick && options.event.is_some() => {
                invalid("a quick run has no inbox, so it cannot be given an event".to_owned())
            }
            _ if options.is_quick && (options.fairness_key.is_some() || options.fairness_weight.is_some()) => {
                invalid("a quick run does not wait in the store's queue, so it cannot have a fairness key".to_owned())
            }
            (Some(key), _) if key.is_empty() || key.len() > MAX_KEY || key.contains('\0') => {
                invalid(format!("a key must have from 1 to {MAX_KEY} bytes, and no NUL"))
            }
            (Some(_), _) if options.is_quick => {
                invalid("a quick run stores nothing, so it cannot have a key".to_owned())
            }
            (_, Some(setting)) if options.is_quick && setting.starts_with("metadata.") => {
                invalid(format!("{} cannot be a quick run, because `{setting}` needs the store", name_of(flow)))
            }
            (_, Some(task)) if options.is_quick => invalid(format!(
                "{} cannot be a quick run, because its task `{task}` waits or needs the store",
                name_of(flow)
            )),
            _ if options.is_quick || options.is_foreground => self.actions.check(flow),
            _ => Ok(()),
        }
    }

    pub fn tags(&self, flow: &Flow, input: &Value, options: &StartOptions) -> Result<Tags, Error> {
        let StartOptions { fairness_key, fairness_weight, .. } = options;
        let given = Tags { fairness_key: fairness_key.clone(), fairness_weight: *fairness_weight, labels: Vec::new() };
        let environment = self.actions.environments.of_flow(flow);
        let tags = || flow.tags(given, input, environment.vars(), self.clock.now());
        self.settings.max.bounds.during(tags).map_err(Error::InvalidRequest)
    }

    pub fn admission(
        &self,
        flow: &Flow,
        input: &Value,
        options: &StartOptions,
    ) -> Result<Option<Box<Admission>>, Error> {
        let (now, environment) = (self.clock.now(), self.actions.environments.of_flow(flow));
        let declared = self.settings.max.bounds.during(|| flow.admission(input, environment.vars(), now));
        let by_key = options.key.as_deref().map(|key| Repeat::ByKey(key, input));
        let repeat = by_key.or(options.event.as_ref().map(Repeat::ByEvent));
        Ok(admission(flow, declared.map_err(Error::InvalidRequest)?, options.occasion, repeat, now))
    }

    /// Hands the start to a driver or to the batcher. A quick start has no answer to wait for.
    fn offer(
        self: &Arc<Self>,
        chosen: &Chosen,
        input: &Value,
        options: &StartOptions,
    ) -> Result<(Uuid, New, Option<Answer>), Error> {
        let (id, now) = (self.clock.new_id(), self.clock.now());
        let asked = options.priority.or(chosen.flow.priority.map(level));
        let priority = asked.filter(|_| self.settings.queue.keep_priority || !options.is_quick);
        let priority = priority.unwrap_or(Priority::Medium);
        let (flow, namespace) = (name_of(&chosen.flow), Arc::<str>::from(namespace_of(&chosen.flow.namespace)));
        let action = match options.occasion {
            Occasion::Triggered(_) => "trigger",
            Occasion::Backfill(_) => "backfill",
            _ => "start",
        };
        let (reply, answer) =
            Reply::new(Change { action, flow: Some(&flow), ..Change::default() }.audited(now).map(Arc::new));
        let tags = self.tags(&chosen.flow, input, options)?;
        let admission = self.admission(&chosen.flow, input, options)?;
        // Starts that get a worker reach the store in no fixed order.
        let must_queue = (admission.is_some() || options.event.is_some()) && !options.is_foreground;
        let lineage = Lineage {
            trace: options.trace.clone(),
            origin: options.occasion.scheduled_at().map(|at| Origin::scheduled(at).to_json()),
            ..lineage(&tags)
        };
        let start = (!options.is_quick).then(|| Start {
            lineage: lineage.clone(),
            catalog: chosen.catalog,
            key: options.key.clone(),
            priority,
            admission,
            event: options.event.clone().map(|event| actor::confine_event(event, Some(&flow)).into()),
            ..queued(id, chosen, input, tags.clone(), now)
        });
        let can_run = !must_queue
            && self.mode != HostMode::Client
            && chosen.flow.needs.iter().all(|need| self.actions.meets(need));
        let (handle, has_worker) = self.update(|state| {
            if options.is_quick && chosen.flow.emits() && state.batcher.is_full_of_events() {
                let cause = "quick runs emit events faster than the store takes them; nothing was started";
                return Err(Error::Busy(cause.to_owned()));
            }
            let has_worker = self.admit(state, id, priority, options, can_run, now)?;
            let handle = match start {
                None => {
                    if !has_worker {
                        state.scheduler.wait(id, namespace.clone(), priority, self.class(true), Line::New, now);
                    }
                    Some(InstanceHandle::quick(self, state, id, namespace, priority, lineage))
                }
                Some(start) if has_worker => {
                    Some(InstanceHandle::starting(self, state, Start { claimed: true, ..start }, reply))
                }
                Some(start) => {
                    state.batcher.queue(namespace, start, reply);
                    None
                }
            };
            Ok::<_, Error>((handle, has_worker))
        })?;
        let ending = handle.map(|mut handle| {
            let ending = handle.ending();
            tokio::spawn(
                handle
                    .lane
                    .clone()
                    .paced(driver::begin(handle, self.actions.machine(chosen.flow.clone(), id, input.clone()))),
            );
            ending
        });
        let new =
            New { chosen: chosen.clone(), priority, created_at: now, has_worker, is_held_back: false, tags, ending };
        Ok((id, new, (!options.is_quick).then_some(answer)))
    }

    /// Tells whether it got a worker.
    fn admit(
        &self,
        state: &mut HostState,
        id: Uuid,
        priority: Priority,
        options: &StartOptions,
        can_run: bool,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let rules = &self.settings.queue;
        let runs_here = options.is_foreground || options.is_quick;
        let busy = |reason: &str| Err(Error::Busy(format!("{reason}; nothing was started")));
        if state.phase == Phase::Closed || (runs_here && state.phase > Phase::Open) {
            return Err(Error::Closed);
        } else if options.is_quick && state.quick >= rules.max_quick {
            return busy(&format!("this host already holds {} quick runs (`queue.max_quick`)", rules.max_quick));
        }
        if !options.is_quick {
            state.check_store()?;
        }
        let class = if options.is_foreground { Class::Foreground } else { self.class(options.is_quick) };
        let may_skip_queue = runs_here || !state.batcher.is_queuing(priority);
        let may_hold = can_run && (options.is_quick || state.can_hold());
        if may_hold && may_skip_queue && state.scheduler.admit(id, priority, class, now) {
            return Ok(true);
        } else if options.is_foreground && can_run && !may_hold {
            return Err(Error::Store("this host has lost its lease in the store; nothing was started".into()));
        } else if options.is_foreground {
            return busy("no worker is free for a foreground run");
        } else if options.is_quick && (!can_run || rules.background_workers == 0) {
            return busy("this host has no background workers, and a quick run cannot move to another");
        }
        Ok(false)
    }

    /// How an instance uses a background worker.
    pub(super) fn class(&self, is_quick: bool) -> Class {
        if is_quick || self.mode == HostMode::Own { Class::Pinned } else { Class::Background }
    }

    /// The instance that stands for an earlier start with this key.
    async fn known(&self, flow: &str, input: &Value, options: &StartOptions) -> Result<Option<Uuid>, Error> {
        let Some(key) = &options.key else { return Ok(None) };
        let filter = Filter { flow: Some(flow.to_owned()), key: Some(key.clone()), limit: 1, ..Filter::default() };
        let id = match self.store.instances(filter).await?.pop() {
            Some(record) => Some(record.id),
            None => self.store.alias(stored_key(flow, key)).await?.map(|(id, _)| id),
        };
        let Some(id) = id else { return Ok(None) };
        self.check_repeat(id, flow, input, options).await.map(|()| Some(id))
    }

    /// Inputs are compared as values, so the order of keys does not matter. A start with an event is not a repeat: its
    /// key only names the instance.
    async fn check_repeat(&self, id: Uuid, flow: &str, input: &Value, options: &StartOptions) -> Result<(), Error> {
        let Some(key) = options.key.as_ref().filter(|_| options.event.is_none()) else { return Ok(()) };
        let is_same = match self.store.alias(stored_key(flow, key)).await? {
            // The instance may have the input of another start.
            Some((_, digest)) => digest == Some(input_digest(input)),
            None => {
                let stored = self.store.input(id).await?.ok_or(Error::InstanceNotFound(InstanceId(id)))?;
                Value::from_stored(&stored).is_ok_and(|stored| stored == *input)
            }
        };
        if is_same { Ok(()) } else { Err(Error::KeyConflict(InstanceId(id))) }
    }
}

fn lineage(tags: &Tags) -> Lineage {
    Lineage { fairness_key: tags.fairness_key.clone(), fairness_weight: tags.fairness_weight, ..Lineage::default() }
}

/// A start at its flow's own level.
pub(super) fn queued(id: Uuid, chosen: &Chosen, input: &Value, tags: Tags, now: Timestamp) -> Start {
    Start {
        id,
        definition: chosen.digest,
        catalog: None,
        key: None,
        input: input.to_json(),
        priority: level_of(&chosen.flow),
        created_at: now.as_micros(),
        claimed: false,
        lineage: lineage(&tags),
        looks_back: chosen.flow.looks_back(),
        key_seed: None,
        labels: tags.labels,
        admission: None,
        event: None,
    }
}
