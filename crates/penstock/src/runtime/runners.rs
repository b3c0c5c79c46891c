//! Serves runners' requests, ends attempts by their tokens, and watches for runners that have fallen silent.

use penstock_flow::machine::attempt_ending;
use penstock_flow::{Fault, Standard, Value, redact};
use penstock_store::{Assigned, AttemptReport, AttemptToken, Exchange, Exchanged};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use super::Host;
use super::state::Phase;
use crate::core::exchanges::Caller;
use crate::core::runner_leases::{LOOKS_PER_LEASE, Silences};
use crate::encoding::restore;
use crate::error::Error;

/// The most attempts in one reply, so that no runner's request makes a batch slow.
const MAX_ASSIGNED: usize = 256;
/// A request is held for this part of the lease, which leaves its runner time to turn to another host.
const HOLDS_PER_LEASE: u32 = 3;
/// A request that does not list all that its runner has been given could not be told of their cancels, so its hold is short.
const SHORT_HOLD: std::time::Duration = std::time::Duration::from_millis(250);

/// `None` defers the attempt.
pub(crate) type RunnerResult = (AttemptToken, Option<Result<Value, Fault>>);

impl Host {
    fn ending_of(&self, result: Result<Value, Fault>) -> Value {
        redact::during(self.actions.environment.redactor(), || attempt_ending(result))
    }

    /// The exchange has all that its runner sent, but for its results. Each attempt in the answer has its input.
    pub async fn exchange(
        &self,
        mut exchange: Exchange,
        results: Vec<RunnerResult>,
        may_hold: bool,
    ) -> Result<Exchanged, Error> {
        let (lease, rules, now) = (self.settings.runner_lease, &self.settings.queue, Instant::now());
        let endings =
            Vec::from_iter(results.into_iter().map(|(token, result)| (token, result.map(|it| self.ending_of(it)))));
        let report = |(token, ending): &(_, Option<Value>)| AttemptReport {
            token: *token,
            ending: ending.as_ref().map(Value::to_json),
        };
        exchange.results = endings.iter().map(report).collect();
        exchange.lease = lease.as_micros().try_into().unwrap_or(i64::MAX);
        exchange.high_reserve = exchange.slots * rules.high_reserve / rules.background_workers.max(1);
        exchange.secrets = (0..exchange.free.min(MAX_ASSIGNED)).map(|_| self.clock.new_secret()).collect();
        let holds_until = match lease / HOLDS_PER_LEASE {
            _ if !may_hold || exchange.is_leaving || !(endings.is_empty() && exchange.progress.is_empty()) => now,
            hold if exchange.awaiting < exchange.sequence => now + hold.min(SHORT_HOLD),
            hold => now + hold,
        };
        let (key, (reply, mut answer)) = (exchange.key(), oneshot::channel());
        let mut given_directly = Vec::new();
        self.update(|state| {
            if state.phase == Phase::Closed {
                return Err(Error::Closed);
            }
            state.check_store()?;
            for (token, ending) in endings {
                if let Some(ending) = ending.filter(|_| state.given_tokens.take(&key, &token, now)) {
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
        let mut answer = answer.map_err(|_| Error::Store("this host has lost its lease in the store".into()))??;
        // The checkpoint that has such a result may have gone in an earlier batch.
        answer.refused.retain(|token| !given_directly.contains(token));
        for mut attempt in std::mem::take(&mut answer.assigned) {
            // One that is left out is taken back with the runner's next request.
            if attempt.call.input.is_some() || Box::pin(self.add_input(&mut attempt)).await? {
                answer.assigned.push(attempt);
            }
        }
        Ok(answer)
    }

    /// For an attempt that was stored without its input. False if it is not to run.
    async fn add_input(&self, attempt: &mut Assigned) -> Result<bool, Error> {
        let AttemptToken { instance, number, .. } = attempt.token;
        let Some(stored) = self.store.state(instance).await? else { return Ok(false) };
        let Some(snapshot) = &stored.snapshot else { return Ok(false) };
        let machine = match self.flows.by_digest(stored.definition).await {
            Ok(flow) => self.machine_of(flow, instance, &stored.input, stored.origin.as_deref()),
            Err(error @ Error::Store(_)) => return Err(error),
            Err(error) => Err(error.to_string()),
        };
        let input = machine.and_then(|mut machine| {
            restore(&mut machine, snapshot, &stored.parts)?;
            Ok(machine.attempt_input(number, self.clock.now()))
        });
        match input.unwrap_or_else(|damage| Some(Err(Standard::Runtime.fault(damage)))) {
            Some(Ok(input)) => attempt.call.input = Some(input.to_json()),
            Some(Err(fault)) => _ = self.end_attempt(attempt.token, Err(fault)).await?,
            None => {}
        }
        Ok(attempt.call.input.is_some())
    }

    /// False if the attempt is gone, or has another token.
    pub async fn end_attempt(&self, token: AttemptToken, result: Result<Value, Fault>) -> Result<bool, Error> {
        let report = AttemptReport { token, ending: Some(self.ending_of(result).to_json()) };
        self.ask(|state, reply| state.batcher.report(report.clone(), reply)).await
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
