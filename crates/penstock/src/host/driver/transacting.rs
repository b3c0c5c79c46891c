//! Runs a transaction: its statements on the store's own database, and then its checkpoint in the same commit.

use std::time::{Duration, Instant};

use penstock_flow::action::Action;
use penstock_flow::machine::{Ledger, Progress, Request};
use penstock_flow::timeouts::transaction_timed_out;
use penstock_flow::{Fault, Standard, Value, redact};
use penstock_store::{Param, SqlError, Transaction};

use super::{BUDGET, Driver, Halt, STORE_RETRY};

const RERUN_GAP: Duration = Duration::from_millis(100);
/// So many times in a row, a transaction begins and then loses its connection, or deadlocks, in a statement of the
/// flow's. The statement is then taken to be the cause, since an outage would also keep it from beginning.
const MAX_INTERRUPTIONS: u8 = 10;

pub(super) fn is_sql(request: &Request) -> bool {
    matches!(request.action, Action::Begin | Action::Sql { .. })
}

fn failure(cause: String) -> Fault {
    Standard::Runtime.fault(cause).with_title("SQL failed")
}

fn param(value: &Value) -> Param {
    match value {
        Value::Null => Param::Null,
        Value::Bool(flag) => Param::Bool(*flag),
        Value::Number(number) if number.as_f64().is_nan() => Param::Null,
        Value::Number(number) => {
            // A long id that happens to equal a double is treated like the ids next to it.
            let is_double = !number.is_plain_integer() && number.rounded() == *number;
            let int = number.as_int().and_then(|int| int.try_into().ok());
            Param::Number { text: number.to_string(), int, float: is_double.then(|| number.as_f64()) }
        }
        Value::String(text) => Param::Text(text.to_string()),
        Value::Array(_) | Value::Object(_) => Param::Json(value.to_json()),
    }
}

async fn execute(transaction: &mut dyn Transaction, action: Action) -> Result<Result<Value, Fault>, SqlError> {
    let Action::Sql { query, params } = action else { return Ok(Ok(Value::Null)) };
    let params = params.iter().map(|value| match value.as_array() {
        Some(items) => Param::Array { json: value.to_json(), items: items.iter().map(param).collect() },
        None => param(value),
    });
    match transaction.execute(query, params.collect()).await {
        Ok(json) => Ok(Value::from_json(json.as_bytes()).map_err(|error| failure(error.to_string()))),
        Err(SqlError::Statement(cause)) => Ok(Err(failure(cause))),
        Err(fatal) => Err(fatal),
    }
}

impl Driver<'_> {
    /// `first` opens the transaction, or is its only statement. Gives the last turn's progress, if it began.
    pub(super) async fn transact(&mut self, first: Request) -> Result<Option<Progress>, Halt> {
        let host = self.handle.host.clone();
        let (ticket, limit) = (first.ticket, host.settings.persistence.transaction_timeout);
        let transaction = match host.store.begin(limit).await {
            Ok(transaction) => transaction,
            Err(error) => {
                tracing::warn!("{error}");
                self.effects.starts.push(first);
                tokio::time::sleep(STORE_RETRY).await;
                return Ok(None);
            }
        };
        let mut others = std::mem::take(&mut self.effects.starts);
        let before = (self.machine.clone(), self.effects.clone(), self.subscribed.clone(), self.permits.clone());
        (self.restored, self.has_advanced, self.is_dirty) = (None, true, true);
        let again = first.clone();
        let outcome = self.run_to_end(transaction, first, Instant::now() + limit).await?;
        self.interruptions = if matches!(outcome, Err(SqlError::Interrupted(_))) { self.interruptions + 1 } else { 0 };
        let fault = match outcome {
            Ok(progress) => {
                others.retain(|request| !self.effects.cancels.contains(&request.ticket));
                self.effects.starts.splice(..0, others);
                self.effects.cancels.drain(..).for_each(|ticket| self.flights.cancel(ticket));
                return Ok(Some(progress));
            }
            Err(SqlError::NotHeld) => return Err(Halt::Gone),
            Err(SqlError::Interrupted(cause)) if self.interruptions >= MAX_INTERRUPTIONS => {
                self.interruptions = 0;
                let cause = format!("a statement was interrupted {MAX_INTERRUPTIONS} times in a row: {cause}");
                redact::during(host.actions.environment.redactor(), || failure(cause))
            }
            Err(SqlError::Interrupted(cause) | SqlError::Unavailable(cause) | SqlError::InDoubt(cause)) => {
                let cause = redact::during(host.actions.environment.redactor(), || redact::hide(&cause));
                tracing::warn!("a transaction is run again: {cause}");
                (self.machine, self.effects, self.subscribed, self.permits) = before;
                self.effects.starts = others;
                self.effects.starts.push(again);
                tokio::time::sleep(RERUN_GAP).await;
                return Ok(None);
            }
            Err(SqlError::Statement(cause) | SqlError::RolledBack(cause)) => {
                redact::during(host.actions.environment.redactor(), || failure(cause))
            }
            Err(SqlError::TimedOut) => transaction_timed_out(limit),
        };
        // The whole block fails, as if it could not begin. No `try` inside it can go on without its transaction.
        (self.machine, self.effects, self.subscribed, self.permits) = before;
        self.effects.starts = others;
        Ok(Some(self.turn(Some((ticket, Err(fault))), 0, host.clock.now())))
    }

    async fn run_to_end(
        &mut self,
        mut transaction: Box<dyn Transaction>,
        first: Request,
        deadline: Instant,
    ) -> Result<Result<Progress, SqlError>, Halt> {
        // No task begins in the first turn, because the other branches do not stand still until it is over.
        let (block, mut next, mut budget) = (first.ticket, Some(first), 0);
        let progress = loop {
            let mut landing = None;
            if let Some(request) = next {
                match execute(&mut *transaction, request.action).await {
                    Ok(result) => landing = Some((request.ticket, result)),
                    Err(fatal) => return Ok(Err(fatal)),
                }
            }
            let progress = self.advance(landing, budget, self.handle.host.clock.now());
            if std::mem::take(&mut self.effects.commits) {
                break progress;
            } else if self.machine.zone() != Some(block) {
                self.has_unsaved_work |= !self.policy.is_manual;
                return Ok(Ok(progress));
            } else if Instant::now() >= deadline {
                return Ok(Err(SqlError::TimedOut));
            }
            (next, budget) = ((!self.effects.starts.is_empty()).then(|| self.effects.starts.remove(0)), BUDGET);
            tokio::task::consume_budget().await;
        };
        let change = self.change(None)?;
        let committed = self.handle.commit(transaction, change).await;
        if committed.is_err() {
            // The commit failed, so our record of what is stored is wrong. Reset it.
            (self.ledger, self.has_stray_parts, self.has_stray_topics) = (Ledger::default(), true, true);
        }
        Ok(committed.map(|()| progress))
    }
}
