//! Accepts a start: onto a free worker if there is one, and otherwise into the queue.

use std::sync::Arc;

use penstock_flow::{Flow, Tags, Timestamp, Value};
use penstock_store::{Filter, Line, Lineage, Priority, Start, Started};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::core::{Core, Phase};
use super::seat::Seat;
use super::waiters::Ending;
use super::{Duty, Host, driver};
use crate::error::Error;
use crate::flows::{Chosen, name_of};
use crate::instance::InstanceId;
use crate::scheduler::Class;

const MAX_KEY: usize = 1024;

#[derive(Clone)]
pub(crate) enum Target {
    /// As `namespace/name[@version]`.
    Named(String),
    Given(Chosen),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Terms {
    pub key: Option<String>,
    pub priority: Option<Priority>,
    pub fairness_key: Option<String>,
    pub trace: Option<String>,
    pub is_foreground: bool,
    pub is_quick: bool,
}

pub(crate) struct Accepted {
    pub id: Uuid,
    /// `None` if the key was known.
    pub new: Option<New>,
}

pub(crate) struct New {
    pub chosen: Chosen,
    pub priority: Priority,
    pub created_at: Timestamp,
    pub has_worker: bool,
    pub tags: Tags,
    /// Answered only if the instance ends without ever leaving this host.
    pub ending: Option<oneshot::Receiver<Ending>>,
}

type Answer = oneshot::Receiver<Result<Started, Error>>;

impl Host {
    pub async fn start(self: &Arc<Self>, target: &Target, input: &Value, terms: &Terms) -> Result<Accepted, Error> {
        loop {
            let chosen = self.choose(target, terms).await?;
            let (id, new, answer) = match self.offer(&chosen, input, terms) {
                Err(busy @ Error::Busy(_)) => return self.known(&chosen.flow, input, terms).await?.ok_or(busy),
                offered => offered?,
            };
            let Some(answer) = answer else { return Ok(Accepted { id, new: Some(new) }) };
            let accepted = match answer.await {
                Ok(Ok(Started::Created)) => Accepted { id, new: Some(new) },
                Ok(Ok(Started::Exists(id))) => match self.existing(id, input).await {
                    // It has been deleted since, which frees its key.
                    Err(Error::InstanceNotFound(_)) => continue,
                    existing => existing?,
                },
                Ok(Ok(Started::Stale)) if chosen.catalog.is_some() => {
                    self.flows.forget_before(i64::MAX);
                    continue;
                }
                Ok(Ok(Started::Stale)) => return Err(crate::flows::missing()),
                Ok(Err(error)) => return Err(error),
                // The lease or the host ended before it was written.
                Err(_) => continue,
            };
            if self.duty == Duty::Own {
                self.update(|core| core.outbox.wants_upkeep |= core.own.insert(accepted.id));
            }
            return Ok(accepted);
        }
    }

    /// The definition that a start would run, if it can run on these terms.
    pub async fn choose(&self, target: &Target, terms: &Terms) -> Result<Chosen, Error> {
        let chosen = match target {
            Target::Named(reference) => self.flows.by_name(reference).await?,
            Target::Given(chosen) => chosen.clone(),
        };
        self.check(&chosen.flow, terms).map(|()| chosen)
    }

    fn check(&self, flow: &Flow, terms: &Terms) -> Result<(), Error> {
        let invalid = |problem: String| Err(Error::InvalidRequest(problem));
        terms.fairness_key.as_deref().map_or(Ok(()), penstock_flow::check_fairness_key).or_else(invalid)?;
        match (&terms.key, flow.needs_store_at()) {
            _ if terms.is_quick && terms.fairness_key.is_some() => {
                invalid("a quick run does not wait in the store's queue, so it cannot have a fairness key".to_owned())
            }
            (Some(key), _) if key.is_empty() || key.len() > MAX_KEY || key.contains('\0') => {
                invalid(format!("a key must have from 1 to {MAX_KEY} bytes, and no NUL"))
            }
            (Some(_), _) if terms.is_quick => invalid("a quick run stores nothing, so it cannot have a key".to_owned()),
            (_, Some(task)) if terms.is_quick => invalid(format!(
                "{} cannot be a quick run, because its task `{task}` waits or needs the store",
                name_of(flow)
            )),
            _ if terms.is_quick || terms.is_foreground => self.actions.check(flow),
            _ => Ok(()),
        }
    }

    pub fn tags(&self, flow: &Flow, input: &Value, terms: &Terms) -> Result<Tags, Error> {
        let tags = || flow.tags(terms.fairness_key.clone(), input, &self.settings.vars, self.clock.now());
        self.settings.max.bounds.during(tags).map_err(Error::InvalidRequest)
    }

    /// Hands the start to a driver or to the outbox. A quick start has no answer to wait for.
    fn offer(
        self: &Arc<Self>,
        chosen: &Chosen,
        input: &Value,
        terms: &Terms,
    ) -> Result<(Uuid, New, Option<Answer>), Error> {
        let (id, now) = (self.clock.new_id(), self.clock.now());
        let asked = terms.priority.or(chosen.flow.priority.map(level));
        let priority = asked.filter(|_| self.settings.queue.keep_priority || !terms.is_quick);
        let priority = priority.unwrap_or(Priority::Medium);
        let (reply, answer) = oneshot::channel();
        let tags = self.tags(&chosen.flow, input, terms)?;
        let lineage =
            Lineage { fairness_key: tags.fairness_key.clone(), trace: terms.trace.clone(), ..Lineage::default() };
        let start = (!terms.is_quick).then(|| Start {
            lineage: lineage.clone(),
            catalog: chosen.catalog,
            key: terms.key.clone(),
            priority,
            ..queued(id, chosen, input, tags.clone(), now)
        });
        let can_run = self.duty != Duty::Client && chosen.flow.needs.iter().all(|need| self.actions.meets(need));
        let (seat, has_worker) = self.update(|core| {
            if terms.is_quick && chosen.flow.emits() && core.outbox.is_full_of_events() {
                let cause = "quick runs emit events faster than the store takes them; nothing was started";
                return Err(Error::Busy(cause.to_owned()));
            }
            let has_worker = self.admit(core, id, priority, terms, can_run, now)?;
            let seat = match start {
                None => Some(Seat::quick(self, core, id, priority, lineage)),
                Some(start) if has_worker => Some(Seat::starting(self, core, Start { claimed: true, ..start }, reply)),
                Some(start) => {
                    core.outbox.start(start, reply);
                    None
                }
            };
            Ok::<_, Error>((seat, has_worker))
        })?;
        let ending = seat.map(|mut seat| {
            let ending = seat.ending();
            tokio::spawn(
                seat.lane
                    .clone()
                    .paced(driver::begin(seat, self.actions.machine(chosen.flow.clone(), id, input.clone()))),
            );
            ending
        });
        let new = New { chosen: chosen.clone(), priority, created_at: now, has_worker, tags, ending };
        Ok((id, new, (!terms.is_quick).then_some(answer)))
    }

    /// Tells whether it got a worker. A quick start that got none is put in line.
    fn admit(
        &self,
        core: &mut Core,
        id: Uuid,
        priority: Priority,
        terms: &Terms,
        can_run: bool,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let rules = &self.settings.queue;
        let runs_here = terms.is_foreground || terms.is_quick;
        let busy = |reason: &str| Err(Error::Busy(format!("{reason}; nothing was started")));
        if core.phase == Phase::Closed || (runs_here && core.phase > Phase::Open) {
            return Err(Error::Closed);
        } else if terms.is_quick && core.quick >= rules.max_quick {
            return busy(&format!("this host already holds {} quick runs (`queue.max_quick`)", rules.max_quick));
        }
        if !terms.is_quick {
            core.check_store()?;
        }
        let class = if terms.is_foreground { Class::Foreground } else { self.class(terms.is_quick) };
        let may_skip_queue = runs_here || !core.outbox.is_queuing(priority);
        let may_hold = can_run && (terms.is_quick || core.can_hold());
        if may_hold && may_skip_queue && core.scheduler.admit(id, priority, class, now) {
            return Ok(true);
        } else if terms.is_foreground && can_run && !may_hold {
            return Err(Error::Store("this host has lost its lease in the store; nothing was started".into()));
        } else if terms.is_foreground {
            return busy("no worker is free for a foreground run");
        } else if terms.is_quick && (!can_run || rules.background_workers == 0) {
            return busy("this host has no background workers, and a quick run cannot move to another");
        } else if terms.is_quick {
            core.scheduler.wait(id, priority, class, Line::New, now);
        }
        Ok(false)
    }

    /// How an instance uses a background worker.
    pub(super) fn class(&self, is_quick: bool) -> Class {
        if is_quick || self.duty == Duty::Own { Class::Pinned } else { Class::Background }
    }

    /// A repeated start needs no worker, so it is not refused for the lack of one.
    async fn known(&self, flow: &Flow, input: &Value, terms: &Terms) -> Result<Option<Accepted>, Error> {
        let Some(key) = terms.key.clone() else { return Ok(None) };
        let filter = Filter { flow: Some(name_of(flow)), key: Some(key), limit: 1, ..Filter::default() };
        match self.store.instances(filter).await?.pop() {
            Some(record) => self.existing(record.id, input).await.map(Some),
            None => Ok(None),
        }
    }

    /// Inputs are compared as values, so the order of keys does not matter.
    async fn existing(&self, id: Uuid, input: &Value) -> Result<Accepted, Error> {
        let stored = self.store.input(id).await?.ok_or(Error::InstanceNotFound(InstanceId(id)))?;
        if Value::from_stored(&stored).is_ok_and(|stored| stored == *input) {
            Ok(Accepted { id, new: None })
        } else {
            Err(Error::KeyConflict(InstanceId(id)))
        }
    }
}

/// A start at its flow's own level.
pub(super) fn queued(
    id: Uuid,
    chosen: &Chosen,
    input: &Value,
    Tags { fairness_key, labels }: Tags,
    now: Timestamp,
) -> Start {
    Start {
        id,
        definition: chosen.digest,
        catalog: None,
        key: None,
        input: input.to_json(),
        priority: level_of(&chosen.flow),
        created_at: now.as_micros(),
        claimed: false,
        lineage: Lineage { fairness_key, ..Lineage::default() },
        looks_back: chosen.flow.looks_back(),
        key_seed: None,
        labels,
    }
}

pub(crate) fn level_of(flow: &Flow) -> Priority {
    flow.priority.map_or(Priority::Medium, level)
}

pub(super) fn level(priority: penstock_flow::Priority) -> Priority {
    match priority {
        penstock_flow::Priority::High => Priority::High,
        penstock_flow::Priority::Medium => Priority::Medium,
        penstock_flow::Priority::Low => Priority::Low,
    }
}
