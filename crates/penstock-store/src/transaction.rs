//! A flow's own SQL, which commits together with its checkpoint.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::{Batch, Receipt, StoreError};

/// Dropping it rolls it back.
#[async_trait]
pub trait Transaction: Send {
    /// Runs one statement, and gives `{"rows": [...], "affected": N}`.
    /// It can neither end the transaction nor touch the engine's tables.
    async fn execute(&mut self, query: String, params: Vec<Param>) -> Result<String, SqlError>;

    /// Applies the batch too. If one of its checkpoints is refused, nothing is committed.
    async fn commit(self: Box<Self>, batch: Batch) -> Result<Receipt, SqlError>;
}

/// How a transaction is kept apart from others, so that flows' transactions have the effect of running one at a time.
/// On SQLite they always do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// For a lone `select`, which waits for no other transaction. It may conflict if it writes after all.
    Query,
    /// For any other lone statement, which has no earlier read that could be out of date.
    Statement,
    /// It runs beside others, and is rolled back if it conflicts with one.
    Serializable,
    /// No other flow's transaction writes meanwhile, and each of its statements sees the latest commits.
    Alone,
}

impl Isolation {
    /// For a statement that is a transaction by itself.
    pub fn of_statement(query: &str) -> Self {
        let is_query = query.trim_start().get(.."select".len()).is_some_and(|word| word.eq_ignore_ascii_case("select"));
        if is_query { Self::Query } else { Self::Statement }
    }
}

/// A statement's parameter.
#[derive(Debug, Clone, PartialEq)]
pub enum Param {
    Null,
    Bool(bool),
    /// Its digits as they were written, and its value as an integer or else as a double, if that is exact.
    Number {
        text: String,
        int: Option<i64>,
        float: Option<f64>,
    },
    Text(String),
    Array {
        json: String,
        items: Vec<Param>,
    },
    /// An object, or an array that is nested more deeply than a database's may be.
    Json(String),
}

impl From<i64> for Param {
    fn from(int: i64) -> Self {
        Self::Number { text: int.to_string(), int: Some(int), float: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SqlError {
    /// The statement had no effect, and the transaction goes on.
    Statement(String),
    /// The transaction is rolled back, for this reason.
    RolledBack(String),
    /// It is rolled back, because its time ran out.
    TimedOut,
    /// It is rolled back, because the host no longer holds the instance.
    NotHeld,
    /// It is rolled back, because a statement or a deferred check deadlocked or lost its connection. It may be run again.
    Interrupted(String),
    /// It is rolled back, because it could not be serialized, for this reason. It may be run again.
    Conflict(String),
    /// It is rolled back, because its batch can be applied only under [`Isolation::Alone`].
    MustRunAlone,
    /// It is rolled back, because the store failed as the engine wrote its own part. It may be run again.
    Unavailable(String),
    /// Its commit got no answer. The revision of its instance tells whether it took place.
    InDoubt(String),
}

/// For the batch that commits with a transaction.
impl From<StoreError> for SqlError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::LeaseLost => Self::NotHeld,
            StoreError::Refused(_) => Self::RolledBack(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

/// The most that one statement's rows may take, as JSON.
pub(crate) const MAX_RESULT: usize = 64 << 20;

/// A statement's output as it is built, with each row's keys in the order of the columns.
pub(crate) struct Rows {
    names: Vec<Value>,
    json: String,
}

impl Rows {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Result<Self, SqlError> {
        let names: Vec<Value> = names.map(Value::from).collect();
        if let Some((_, twice)) = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
            return Err(SqlError::Statement(format!("two columns are named {twice}; rename one with AS")));
        }
        Ok(Self { names, json: String::new() })
    }

    /// Each of its cells is JSON.
    pub fn push(&mut self, cells: impl IntoIterator<Item = impl std::fmt::Display>) -> Result<(), SqlError> {
        let entries: Vec<String> = self.names.iter().zip(cells).map(|(name, cell)| format!("{name}:{cell}")).collect();
        self.json += &format!("{}{{{}}}", if self.json.is_empty() { "" } else { "," }, entries.join(","));
        if self.json.len() > MAX_RESULT { Err(too_large()) } else { Ok(()) }
    }

    pub fn finish(self, affected: u64) -> String {
        format!(r#"{{"rows":[{}],"affected":{affected}}}"#, self.json)
    }
}

/// A flow holds a blob as base64, which is how rows give one.
pub(crate) fn blob(text: &str) -> Result<Vec<u8>, SqlError> {
    let problem = "a parameter for a blob must be in base64; to store a text's bytes, pass it through `@base64`";
    BASE64_STANDARD.decode(text).map_err(|_| SqlError::Statement(problem.to_owned()))
}

pub(crate) fn too_large() -> SqlError {
    SqlError::Statement(format!("the rows are larger than the limit of {} MiB", MAX_RESULT >> 20))
}

pub(crate) fn several_statements() -> SqlError {
    SqlError::Statement("a query is one statement; give each a task of its own".to_owned())
}

pub(crate) fn check_count(given: usize, used: usize) -> Result<(), SqlError> {
    if given == used {
        Ok(())
    } else {
        Err(SqlError::Statement(format!("`params` has {given}, and the query uses {used}")))
    }
}
