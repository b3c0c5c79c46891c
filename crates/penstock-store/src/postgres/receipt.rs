//! What `ps_commit` answers, as JSON, and the receipt that comes of it.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use tokio_postgres::Row;
use uuid::Uuid;

use super::open::VERSION;
use super::values::Number;
use crate::{
    Batch, Claimed, Commanded, Line, Micros, Notification, NotificationKind, PendingCommand, Priority, QueuePoll,
    Receipt, Result, Started, Status, Stop, StoreError, Submitted,
};

/// The server gives null for an empty list.
type List<T> = Option<Vec<T>>;
/// An instance's row number.
type Seq = i64;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Answer {
    Receipt(Box<Raw>),
    LeaseLost,
    TooNew(u32),
    /// Nothing was done, because the router has yet to learn some patterns.
    NewPatterns,
}

#[derive(Deserialize)]
pub(super) struct Raw {
    starts: List<Option<RawStarted>>,
    checkpoints: List<Option<Number<Status>>>,
    /// For the batch's events, and then for its submissions.
    submissions: List<RawSubmitted>,
    commands: List<RawCommanded>,
    adoptions: List<Option<Seq>>,
    claims: List<Vec<Seq>>,
    queue_poll: Option<RawQueuePoll>,
    has_revoked: bool,
    has_more_to_purge: bool,
    /// With the number of each checkpoint, from 1.
    taken: List<(usize, Vec<u64>)>,
    next_job: Option<Micros>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum RawStarted {
    Exists(Uuid),
    Created(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum RawSubmitted {
    Published(bool),
    Sent(bool, i64),
    Refused(Number<Status>),
    InboxFull,
    NotFound,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum RawCommanded {
    Done,
    Pending,
    Refused(Number<Status>),
    Overlaps(Uuid),
    Replaced,
    NotFound,
}

/// A lane's level and line, how many it offers, its first place, and when its head is delegated.
#[derive(Deserialize)]
struct Head(Number<Priority>, Number<Line>, usize, Option<Micros>, Option<Micros>);

#[derive(Deserialize)]
struct RawQueuePoll {
    heads: List<Head>,
    commands: List<(Uuid, Option<Number<Stop>>, Number<Priority>)>,
    notifications: List<(Option<Uuid>, Number<NotificationKind>)>,
    catalog: i64,
    next_timer: Option<Micros>,
    next_grant: Option<Micros>,
    next_lapse: Option<Micros>,
    is_behind: bool,
}

fn each<T, U>(list: List<T>, convert: impl FnMut(T) -> U) -> Vec<U> {
    list.into_iter().flatten().map(convert).collect()
}

impl Answer {
    pub fn read(row: &Row) -> Result<Option<Self>> {
        let json = row.try_get::<_, Option<&str>>(0)?;
        json.map(serde_json::from_str).transpose().map_err(|error| StoreError::InDoubt(error.into()))
    }

    pub fn into_receipt(self) -> Result<Raw> {
        match self {
            Self::Receipt(raw) => Ok(*raw),
            Self::LeaseLost => Err(StoreError::LeaseLost),
            Self::TooNew(found) => Err(StoreError::SchemaTooNew { found, supported: VERSION }),
            Self::NewPatterns => Err(StoreError::Unavailable("a flow was deployed meanwhile".into())),
        }
    }
}

impl Raw {
    pub fn claimed(&self) -> Vec<Seq> {
        self.adoptions.iter().flatten().flatten().chain(self.claims.iter().flatten().flatten()).copied().collect()
    }

    pub fn complete(self, batch: &Batch, mut claimed: HashMap<Seq, Claimed>) -> Receipt {
        let mut submissions = each(self.submissions, |submitted| match submitted {
            RawSubmitted::Published(is_duplicate) => Submitted::Published { is_duplicate },
            RawSubmitted::Sent(is_duplicate, position) => Submitted::Sent { is_duplicate, position },
            RawSubmitted::Refused(status) => Submitted::Refused(status.0),
            RawSubmitted::InboxFull => Submitted::InboxFull,
            RawSubmitted::NotFound => Submitted::NotFound,
        });
        submissions.drain(..batch.events.len().min(submissions.len()));
        let taken = self.taken.into_iter().flatten();
        let taken = taken.filter_map(|(at, numbers)| Some((batch.checkpoints.get(at.checked_sub(1)?)?.id, numbers)));
        Receipt {
            starts: each(self.starts, |started| match started {
                Some(RawStarted::Created(_)) => Started::Created,
                Some(RawStarted::Exists(id)) => Started::Exists(id),
                None => Started::Stale,
            }),
            checkpoints: each(self.checkpoints, |status| status.map(|status| status.0)),
            submissions,
            commands: each(self.commands, |commanded| match commanded {
                RawCommanded::Done => Commanded::Done,
                RawCommanded::Pending => Commanded::Pending,
                RawCommanded::Refused(status) => Commanded::Refused(status.0),
                RawCommanded::Overlaps(other) => Commanded::Overlaps(other),
                RawCommanded::Replaced => Commanded::Replaced,
                RawCommanded::NotFound => Commanded::NotFound,
            }),
            adoptions: each(self.adoptions, |seq| claimed.remove(&seq?)),
            claims: each(self.claims, |seqs| seqs.iter().filter_map(|seq| claimed.remove(seq)).collect()),
            queue_poll: self.queue_poll.map(|queue_poll| queue_poll.complete(batch.queue_poll.unwrap_or_default())),
            has_revoked: self.has_revoked,
            has_more_to_purge: self.has_more_to_purge,
            taken: taken.flat_map(|(id, numbers)| numbers.into_iter().map(move |number| (id, number))).collect(),
            next_job: self.next_job,
        }
    }
}

impl RawQueuePoll {
    fn complete(self, depth: usize) -> QueuePoll {
        let notification = |(id, Number(kind)): (Option<Uuid>, _)| Some(Notification { id: id?, kind });
        let mut queue_poll = QueuePoll {
            next_timer: self.next_timer,
            next_grant: self.next_grant,
            next_lapse: self.next_lapse.map(|left| Duration::from_micros(left.try_into().unwrap_or(0))),
            is_behind: self.is_behind,
            commands: each(self.commands, |(id, stop, level)| PendingCommand {
                id,
                stop: stop.map(|it| it.0),
                priority: level.0,
            }),
            notifications: self.notifications.into_iter().flatten().filter_map(notification).collect(),
            catalog: self.catalog,
            ..QueuePoll::default()
        };
        let earlier = |known: &mut Option<Micros>, time| *known = known.take().into_iter().chain(time).min();
        for Head(Number(level), Number(line), free, place, free_at) in self.heads.into_iter().flatten() {
            let backlog = &mut queue_poll.backlog[level as usize][line as usize];
            *backlog = depth.min(*backlog + free);
            if free == 0 {
                earlier(&mut queue_poll.next_delegation, free_at);
            } else if line == Line::Resumed {
                earlier(&mut queue_poll.resumed_since[level as usize], place);
            }
        }
        queue_poll
    }
}
