//! What `ps_commit` answers, as JSON, and the receipt that comes of it.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use tokio_postgres::Row;
use uuid::Uuid;

use super::open::VERSION;
use super::values::Number;
use crate::{
    Claimed, Commanded, Group, Line, Micros, News, Notice, Order, Posted, Priority, Receipt, Result, Started, Status,
    Stop, StoreError, Survey,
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
    /// For the group's events, and then for its posts.
    posts: List<RawPosted>,
    commands: List<RawCommanded>,
    adoptions: List<Option<Seq>>,
    claims: List<Vec<Seq>>,
    survey: Option<RawSurvey>,
    has_revoked: bool,
    has_more_to_purge: bool,
    /// With the number of each checkpoint, from 1.
    taken: List<(usize, Vec<u64>)>,
    next_chore: Option<Micros>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum RawStarted {
    Exists(Uuid),
    Created(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum RawPosted {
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
    Ordered,
    Refused(Number<Status>),
    Overlaps(Uuid),
    Replaced,
    NotFound,
}

/// A lane's level and line, how many it offers, its first place, and when its head is delegated.
#[derive(Deserialize)]
struct Head(Number<Priority>, Number<Line>, usize, Option<Micros>, Option<Micros>);

#[derive(Deserialize)]
struct RawSurvey {
    heads: List<Head>,
    orders: List<(Uuid, Option<Number<Stop>>, Number<Priority>)>,
    notices: List<(Option<Uuid>, Number<News>)>,
    catalog: i64,
    next_timer: Option<Micros>,
    next_call: Option<Micros>,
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

    pub fn complete(self, group: &Group, mut claimed: HashMap<Seq, Claimed>) -> Receipt {
        let mut posts = each(self.posts, |posted| match posted {
            RawPosted::Published(is_duplicate) => Posted::Published { is_duplicate },
            RawPosted::Sent(is_duplicate, position) => Posted::Sent { is_duplicate, position },
            RawPosted::Refused(status) => Posted::Refused(status.0),
            RawPosted::InboxFull => Posted::InboxFull,
            RawPosted::NotFound => Posted::NotFound,
        });
        posts.drain(..group.events.len().min(posts.len()));
        let taken = self.taken.into_iter().flatten();
        let taken = taken.filter_map(|(at, numbers)| Some((group.checkpoints.get(at.checked_sub(1)?)?.id, numbers)));
        Receipt {
            starts: each(self.starts, |started| match started {
                Some(RawStarted::Created(_)) => Started::Created,
                Some(RawStarted::Exists(id)) => Started::Exists(id),
                None => Started::Stale,
            }),
            checkpoints: each(self.checkpoints, |status| status.map(|status| status.0)),
            posts,
            commands: each(self.commands, |commanded| match commanded {
                RawCommanded::Done => Commanded::Done,
                RawCommanded::Ordered => Commanded::Ordered,
                RawCommanded::Refused(status) => Commanded::Refused(status.0),
                RawCommanded::Overlaps(other) => Commanded::Overlaps(other),
                RawCommanded::Replaced => Commanded::Replaced,
                RawCommanded::NotFound => Commanded::NotFound,
            }),
            adoptions: each(self.adoptions, |seq| claimed.remove(&seq?)),
            claims: each(self.claims, |seqs| seqs.iter().filter_map(|seq| claimed.remove(seq)).collect()),
            survey: self.survey.map(|survey| survey.complete(group.survey.unwrap_or_default())),
            has_revoked: self.has_revoked,
            has_more_to_purge: self.has_more_to_purge,
            taken: taken.flat_map(|(id, numbers)| numbers.into_iter().map(move |number| (id, number))).collect(),
            next_chore: self.next_chore,
        }
    }
}

impl RawSurvey {
    fn complete(self, depth: usize) -> Survey {
        let notice = |(id, Number(news)): (Option<Uuid>, _)| Some(Notice { id: id?, news });
        let mut survey = Survey {
            next_timer: self.next_timer,
            next_call: self.next_call,
            next_lapse: self.next_lapse.map(|left| Duration::from_micros(left.try_into().unwrap_or(0))),
            is_behind: self.is_behind,
            orders: each(self.orders, |(id, stop, level)| Order { id, stop: stop.map(|it| it.0), priority: level.0 }),
            notices: self.notices.into_iter().flatten().filter_map(notice).collect(),
            catalog: self.catalog,
            ..Survey::default()
        };
        let earlier = |known: &mut Option<Micros>, time| *known = known.take().into_iter().chain(time).min();
        for Head(Number(level), Number(line), free, place, free_at) in self.heads.into_iter().flatten() {
            let backlog = &mut survey.backlog[level as usize][line as usize];
            *backlog = depth.min(*backlog + free);
            if free == 0 {
                earlier(&mut survey.next_delegation, free_at);
            } else if line == Line::Resumed {
                earlier(&mut survey.resumed_since[level as usize], place);
            }
        }
        survey
    }
}
