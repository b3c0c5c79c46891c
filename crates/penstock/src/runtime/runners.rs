//! Serves runners' requests, ends attempts by their tokens, and watches for runners that have fallen silent.

use std::collections::HashMap;

use penstock_flow::machine::{OWN_SOURCE, attempt_ending};
use penstock_flow::{Environment, Fault, Standard, Value, redact};
use penstock_store::{Assigned, AttemptReport, AttemptToken, EventFilter, Exchange, Exchanged, Namespaces, Reported};
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::Host;
use super::state::Phase;
use crate::actor::{self, Change};
use crate::core::exchanges::Caller;
use crate::core::replies::Reply;
use crate::core::runner_leases::{LOOKS_PER_LEASE, Silences};
use crate::encoding::{Unreadable, restore};
use crate::error::Error;

/// The most attempts in one reply, so that no runner's request makes a batch slow.
const MAX_ASSIGNED: usize = 256;
/// A request is held for this part of the lease, which leaves its runner time to turn to another host.
const HOLDS_PER_LEASE: u32 = 3;
/// A request that does not list all that its runner has been given could not be told of their cancels, so its hold is short.
const SHORT_HOLD: std::time::Duration = std::time::Duration::from_millis(250);

/// A reply has no further input worked out for it once it has this many bytes of those.
const MAX_INPUT_BYTES: usize = 16 << 20;
/// This part of a runner's slots is kept for high work, by a host that has no workers whose reserve it could go by.
const SLOTS_PER_RESERVED: usize = 16;

pub(crate) enum RunnerResult {
    Ended(Result<Value, Fault>),
    /// It is deferred or paused.
    GoesOn(Reported),
}

fn ending_of(result: Result<Value, Fault>, hiding: &Environment) -> Value {
    redact::during(hiding.redactor(), || attempt_ending(result))
}

impl Host {
    /// The exchange has all that its runner sent, but for its results. Each attempt in the answer has its input.
    pub async fn exchange(
        &self,
        mut exchange: Exchange,
        results: Vec<(AttemptToken, RunnerResult)>,
        may_hold: bool,
    ) -> Result<Exchanged, Error> {
        let (lease, rules, now) = (self.settings.runner_lease, &self.settings.queue, Instant::now());
        let (mut endings, hiding) = (Vec::new(), self.actions.environments.hiding(exchange.namespaces.clone()));
        for (token, result) in results {
            let result = match result {
                RunnerResult::GoesOn(reported) => reported,
                RunnerResult::Ended(result) => {
                    let ending = ending_of(result, &hiding);
                    let reported = Reported::Ended(ending.to_json());
                    // A flow's last entries must reach its instance before its end does.
                    let has_entries = exchange.flows.iter().any(|it| it.token == token && !it.entries.is_empty());
                    endings.extend((!has_entries).then_some((token, ending)));
                    reported
                }
            };
            exchange.results.push(AttemptReport { token, result });
        }
        let has_news = exchange.has_entries() || !(exchange.results.is_empty() && exchange.progress.is_empty());
        exchange.yields_to = rules.preempt.enabled.then_some(rules.preempt.down_to);
        exchange.lease = lease.as_micros().try_into().unwrap_or(i64::MAX);
        exchange.high_reserve = (exchange.slots * rules.high_reserve)
            .checked_div(rules.background_workers)
            .unwrap_or(exchange.slots / SLOTS_PER_RESERVED);
        exchange.secrets = (0..exchange.free.min(MAX_ASSIGNED)).map(|_| self.clock.new_secret()).collect();
        let holds_until = match lease / HOLDS_PER_LEASE {
            _ if !may_hold || exchange.is_leaving || has_news => now,
            hold if exchange.awaiting < exchange.sequence => now + hold.min(SHORT_HOLD),
            hold => now + hold,
        };
        let (key, (reply, mut answer)) = (exchange.key(), Reply::new(None));
        let mut given_directly = Vec::new();
        self.update(|state| {
            if state.phase == Phase::Closed {
                return Err(Error::Closed);
            }
            state.check_store()?;
            state.given_tokens.note_arrival(&key, exchange.sequence);
            for (token, ending) in endings {
                if state.given_tokens.take(&key, &token, now) {
                    given_directly.extend(state.end_attempt(&token, ending).then_some(token));
                }
            }
            state.batcher.exchanges.add(exchange, Caller { reply, holds_until });
            Ok(())
        })?;
        let early = if holds_until > now { timeout_at(holds_until, &mut answer).await.ok() } else { None };
        if early.is_none() && holds_until > now {
            self.update(|state| state.batcher.exchanges.answer_overdue(Instant::now()));
        }
        let answer = if let Some(early) = early { early } else { answer.await };
        let mut answer = match answer.map_err(|_| Error::Store("this host has lost its lease in the store".into()))? {
            // A runner whose request is refused stops, with all its other attempts. After an outage it tries again.
            Err(error) if error.is_refusal_by_store() => return Err(Error::Store(error.to_string().into())),
            answer => answer?,
        };
        // The checkpoint that has such a result may have gone in an earlier batch.
        answer.refused.retain(|token| !given_directly.contains(token));
        if answer.assigned.iter().any(|attempt| attempt.call.input.is_none()) {
            let adding = self.add_inputs(&mut answer.assigned, Instant::now() + lease / LOOKS_PER_LEASE);
            let needs_newer_host = Box::pin(adding).await?;
            // An empty answer would be asked for again at once. After an error, the runner pauses and tries another host.
            if needs_newer_host && answer == Exchanged::default() {
                return Err(Error::NewerFormat);
            }
        }
        Ok(answer)
    }

    /// For the attempts that were stored without their inputs. It leaves out those that are not to run, and those that it
    /// has no time or room for, which are taken back with the runner's next request. Tells whether it has left out one
    /// that only a newer host can read.
    async fn add_inputs(&self, assigned: &mut Vec<Assigned>, deadline: Instant) -> Result<bool, Error> {
        let mut lacking = Vec::from_iter(assigned.iter_mut().filter(|attempt| attempt.call.input.is_none()));
        lacking.sort_by_key(|attempt| (attempt.priority as u8, attempt.token.instance));
        let (mut bytes, mut needs_newer_host) = (0, false);
        for attempts in lacking.chunk_by_mut(|a, b| a.token.instance == b.token.instance) {
            let numbers = Vec::from_iter(attempts.iter().map(|attempt| attempt.token.number));
            let mut inputs = match self.attempt_inputs(attempts[0].token.instance, &numbers).await {
                Err(Error::NewerFormat) => {
                    needs_newer_host = true;
                    continue;
                }
                inputs => inputs?,
            };
            for attempt in attempts {
                match inputs.remove(&attempt.token.number).filter(|_| bytes < MAX_INPUT_BYTES) {
                    Some(Ok(input)) => bytes += attempt.call.input.insert(input.to_json()).len(),
                    Some(Err(fault)) => _ = actor::acting_as(None, self.end_attempt(attempt.token, Err(fault))).await?,
                    None => {}
                }
            }
            if bytes >= MAX_INPUT_BYTES || Instant::now() >= deadline {
                break;
            }
        }
        assigned.retain(|attempt| attempt.call.input.is_some());
        Ok(needs_newer_host)
    }

    async fn attempt_inputs(&self, id: Uuid, numbers: &[u64]) -> Result<HashMap<u64, Result<Value, Fault>>, Error> {
        let Some(stored) = self.store.state(id).await? else { return Ok(HashMap::new()) };
        let Some(snapshot) = &stored.snapshot else { return Ok(HashMap::new()) };
        let machine = match self.flows.by_digest(stored.definition).await {
            Ok(flow) => self.machine_of(flow, id, &stored.input, stored.origin.as_deref()).map_err(Into::into),
            Err(error @ Error::Store(_)) => return Err(error),
            Err(Error::NewerFormat) => Err(Unreadable::NewerFormat),
            Err(error) => Err(error.to_string().into()),
        };
        let inputs = machine.and_then(|mut machine| {
            restore(&mut machine, snapshot, &stored.parts)?;
            Ok(machine.attempt_inputs(numbers, self.clock.now()))
        });
        inputs.or_else(|unreadable| match unreadable {
            Unreadable::Anywhere(damage) => {
                Ok(numbers.iter().map(|it| (*it, Err(Standard::Runtime.fault(&damage)))).collect())
            }
            Unreadable::NewerFormat => Err(Error::NewerFormat),
        })
    }

    /// Whether an attempt has this token, or was ended with it. It only reads.
    pub async fn knows_token(&self, token: AttemptToken) -> Result<bool, Error> {
        if self.store.attempts(token.instance).await?.iter().any(|attempt| attempt.secret == Some(token.secret)) {
            return Ok(true);
        }
        let (source, id) = (Some(OWN_SOURCE.to_owned()), Some(token.to_string()));
        Ok(!self.store.events(EventFilter { source, id, limit: 1, ..EventFilter::default() }).await?.is_empty())
    }

    /// False if the attempt is gone, or has another token.
    pub async fn end_attempt(&self, token: AttemptToken, result: Result<Value, Fault>) -> Result<bool, Error> {
        let action = if result.is_ok() { "attempt.complete" } else { "attempt.fail" };
        let audit = Change { action, ..Change::default() }.audited(self.clock.now());
        // Whoever has the token may be a team, unless no team could be given the attempt.
        let attempt = self.store.attempts(token.instance).await?.into_iter().find(|it| it.number == token.number);
        let team = attempt.filter(|it| !it.namespace.is_empty()).map(|it| Namespaces::of_flow(&it.namespace));
        let ending = ending_of(result, &self.actions.environments.hiding(team));
        let report = AttemptReport { token, result: Reported::Ended(ending.to_json()) };
        self.state.lock().given_tokens.forget(&token);
        self.ask(audit, |state, reply| state.batcher.report(report.clone(), reply)).await
    }

    pub(super) async fn watch_runners(&self) {
        let (period, mut has_runners) = (self.settings.runner_lease / LOOKS_PER_LEASE, self.has_runners.subscribe());
        let mut silences = Silences::default();
        while has_runners.wait_for(|has_runners| *has_runners).await.is_ok() {
            let next_look = sleep(period);
            let runners = self.store.runners().await;
            self.update(|state| {
                state.given_tokens.forget_lapsed(Instant::now());
                // While the store cannot be written, no runner can renew its lease.
                let can_write = state.outage.is_none() && state.has_lease();
                let runners = runners.ok().filter(|_| can_write).unwrap_or_default();
                state.batcher.silent_runners = silences.look(&runners, period);
            });
            next_look.await;
        }
    }
}
