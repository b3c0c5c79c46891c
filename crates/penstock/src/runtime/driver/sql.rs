//! Runs a flow's statements in a transaction on the store's own database.

use std::time::{Duration, Instant};

use penstock_flow::action::Action;
use penstock_flow::machine::Machine;
use penstock_flow::{Value, redact};
use penstock_store::{Isolation, Param, SqlError, Transaction};

use super::STORE_RETRY;
use crate::core::change::Change;
use crate::core::instance::{Input, sql_failure};
use crate::runtime::handle::{Gone, InstanceHandle};

const RERUN_GAP: Duration = Duration::from_millis(100);
/// After this many conflicts in a row, a block runs alone. That holds up other flows' SQL, but it cannot conflict again.
const MAX_CONFLICTS: u8 = 4;
/// Of an array in PostgreSQL.
const MAX_DIMENSIONS: usize = 6;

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

/// PostgreSQL may take a list as an array, and the lists in it as further dimensions.
fn array_or_param(value: &Value, dimensions: usize) -> Param {
    match value.as_array().filter(|_| dimensions > 0) {
        Some(items) => {
            let items = items.iter().map(|item| array_or_param(item, dimensions - 1)).collect();
            Param::Array { json: value.to_json(), items }
        }
        None => param(value),
    }
}

/// The cause of a rollback may quote a statement's parameters. This also logs one that was cut off.
pub(super) fn hide_secrets(mut input: Input, machine: &Machine) -> Input {
    let redactor = machine.environment().and_then(|environment| environment.redactor());
    let hide = |cause: &mut String| *cause = redact::during(redactor, || redact::hide(cause));
    match &mut input {
        Input::RolledBack(SqlError::Statement(cause) | SqlError::RolledBack(cause)) => hide(cause),
        Input::RolledBack(SqlError::Interrupted(cause) | SqlError::Unavailable(cause) | SqlError::InDoubt(cause)) => {
            hide(cause);
            tracing::warn!("a transaction was cut off: {cause}");
        }
        _ => {}
    }
    input
}

/// Dropping it rolls back.
#[derive(Default)]
pub(super) struct Sql {
    /// The transaction that is open, if one is, and its deadline.
    open: Option<(Box<dyn Transaction>, Instant)>,
    /// How often in a row a transaction has conflicted.
    conflicts: u8,
}

impl Sql {
    /// `None` if there is no statement, and the transaction goes on.
    pub async fn execute(
        &mut self,
        handle: &mut InstanceHandle,
        action: Option<Action>,
    ) -> Result<Option<Input>, Gone> {
        let host = handle.host.clone();
        let (transaction, deadline) = match &mut self.open {
            Some(open) => open,
            None => {
                let limit = host.settings.persistence.transaction_timeout;
                let isolation = match &action {
                    Some(Action::Sql { query, .. }) if self.conflicts == 0 => Isolation::of_statement(query),
                    Some(Action::Sql { .. }) => Isolation::Statement,
                    _ if self.conflicts < MAX_CONFLICTS => Isolation::Serializable,
                    _ => Isolation::Alone,
                };
                match host.store.begin(limit, isolation).await {
                    Ok(transaction) => self.open.insert((transaction, Instant::now() + limit)),
                    Err(error) => {
                        tokio::time::sleep(STORE_RETRY).await;
                        return Ok(Some(Input::RolledBack(SqlError::Unavailable(error.to_string()))));
                    }
                }
            }
        };
        tokio::task::consume_budget().await;
        let outcome = match action {
            _ if Instant::now() >= *deadline => Err(SqlError::TimedOut),
            None => return Ok(None),
            Some(Action::Sql { query, params }) => {
                transaction.execute(query, params.iter().map(|it| array_or_param(it, MAX_DIMENSIONS)).collect()).await
            }
            Some(_) => return Ok(Some(Input::Executed(Ok(Value::Null)))),
        };
        let result = match outcome {
            Ok(json) => Value::from_json(json.as_bytes()).map_err(|error| sql_failure(error.to_string())),
            Err(SqlError::Statement(cause)) => Err(sql_failure(cause)),
            Err(fatal) => return self.fail(fatal).await.map(Some),
        };
        Ok(Some(Input::Executed(result)))
    }

    pub async fn commit(&mut self, handle: &mut InstanceHandle, change: Change) -> Result<Input, Gone> {
        let Some((transaction, _)) = self.open.take() else { return Ok(Input::RolledBack(SqlError::TimedOut)) };
        match handle.commit(transaction, change).await {
            Ok(()) => {
                self.conflicts = 0;
                Ok(Input::Saved)
            }
            Err(error) => self.fail(error).await,
        }
    }

    async fn fail(&mut self, error: SqlError) -> Result<Input, Gone> {
        self.open = None;
        match error {
            SqlError::NotHeld => return Err(Gone),
            SqlError::Conflict(_) => self.conflicts += 1,
            SqlError::MustRunAlone => self.conflicts = MAX_CONFLICTS,
            SqlError::Interrupted(_) | SqlError::Unavailable(_) | SqlError::InDoubt(_) => {
                tokio::time::sleep(RERUN_GAP).await
            }
            SqlError::TimedOut | SqlError::Statement(_) | SqlError::RolledBack(_) => self.conflicts = 0,
        }
        Ok(Input::RolledBack(error))
    }
}
