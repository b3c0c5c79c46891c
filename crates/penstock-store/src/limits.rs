//! Named limits, and the permits by which instances share them.
//!
//! A permit waits in its limit's line, is *granted* when there is room for it, and is *held* once its instance has a
//! worker and takes it. Room is checked again, and the rate charged, only then. So instances that were slow to get a
//! worker cannot start all at once.

use uuid::Uuid;

use crate::records::Micros;

/// Each key of a limit has a line of its own, with the limit's whole rule. A limit's name has no colon.
pub fn line_name(limit: &str, key: Option<&str>) -> String {
    key.map_or_else(|| limit.to_owned(), |key| format!("{limit}:{}", hex::encode(key)))
}

/// The limit that a line belongs to, if it is the line of a key.
pub(crate) fn limit_of_key(line: &str) -> Option<&str> {
    line.split_once(':').map(|(limit, _)| limit)
}

pub(crate) fn key_of_line(line: &str) -> Option<String> {
    String::from_utf8(hex::decode(line.split_once(':')?.1).ok()?).ok()
}

/// The names of the lines of a limit's keys lie between these two.
pub(crate) fn key_bounds(limit: &str) -> [String; 2] {
    [format!("{limit}:"), format!("{limit};")]
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rule {
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    /// Not 0.
    pub count: u32,
    pub per: Micros,
}

impl Rate {
    /// Between two permits. It is rounded up, so the rate is never exceeded.
    pub(crate) fn gap(self) -> Micros {
        let count = Micros::from(self.count.max(1));
        ((self.per + count - 1) / count).max(1)
    }
}

impl Rule {
    /// Tells one host's settings from another's.
    pub(crate) fn signature(self) -> String {
        let Rate { count, per } = self.rate.unwrap_or(Rate { count: 0, per: 0 });
        format!("{} {count}/{per}", self.concurrency.unwrap_or(0))
    }
}

/// What is `None` stays as the store has it, so that two changes at once cannot undo each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RuleChange {
    pub concurrency: Option<Option<u32>>,
    pub rate: Option<Option<Rate>>,
}

impl From<Rule> for RuleChange {
    fn from(rule: Rule) -> Self {
        Self { concurrency: Some(rule.concurrency), rate: Some(rule.rate) }
    }
}

/// All but a pause make the limit if there is none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Adjustment {
    /// From settings. It replaces the rule only if the settings have changed, so a `Set` outlives a restart.
    Configure(Rule),
    /// As `Configure`, but it leaves a limit that exists alone.
    Introduce(Rule),
    Set(RuleChange),
    Pause(bool),
}

/// How a checkpoint changes an instance's permits. Their numbers are the instance's own.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Permits {
    pub added: Vec<Permit>,
    pub dropped: Vec<u64>,
    /// It has a worker, and takes those that are granted.
    pub takes: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Permit {
    pub number: u64,
    /// A [`line_name`].
    pub limit: String,
    /// It is for one action, and so comes back whenever the instance leaves its host.
    pub is_action_scoped: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LimitRecord {
    pub name: String,
    pub rule: Rule,
    pub is_paused: bool,
    pub line: LimitLine,
}

/// Who has and who awaits the permits of a limit, under all its keys.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LimitLine {
    pub held: u64,
    /// By priority, as a number.
    pub waiting: [u64; 3],
    pub oldest: Option<Micros>,
    /// The first [`SHOWN`] in its line, by level.
    pub waiters: Vec<Uuid>,
    pub deepest: Vec<Backlog>,
    /// The [`SHOWN`] keys with the most waiters.
    pub keys: Vec<KeyUsage>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct KeyUsage {
    pub key: String,
    pub held: u64,
    pub waiting: u64,
}

/// How many waiters, or fairness keys, an overview names.
pub(crate) const SHOWN: usize = 10;

/// How many wait under one fairness key.
#[derive(Debug, Clone, PartialEq)]
pub struct Backlog {
    pub fairness_key: String,
    pub count: u64,
}
