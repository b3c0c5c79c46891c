//! Carries a `listen` that has not ended from one attempt of a retrying `try` to the next.
//!
//! A `listen` that began afresh would lose the events that it had taken, and miss those that were published during the
//! pause. No sender repeats an event that was acknowledged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::cleanup::Abandonment;
use super::keys::hash_of;
use super::scope::{Scope, Visit};
use super::state::{Cursor, Listening};
use super::{Turn, listen};
use crate::definition::model::Listen;
use crate::events::Topic;
use crate::expr::value::Value;

/// By the key of the task.
pub(super) type UnfinishedListens = BTreeMap<Uuid, UnfinishedListen>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct UnfinishedListen {
    /// As in [`Abandonment::keeps_listens`].
    kept_by: Uuid,
    /// Those that lead to the task, by which a migration finds it.
    pub names: String,
    /// It stays subscribed to these during the pause.
    pub topics: Vec<(Topic, bool)>,
    /// What its `foreach` was handling, which begins again.
    pub item: Option<Value>,
    pub state: Listening,
}

impl UnfinishedListen {
    pub fn has_taken_any(&self) -> bool {
        self.item.is_some() || self.state.has_taken_any()
    }
}

/// For [`Listening::first_topics`].
pub(super) fn first_topics(scope: &Scope<'_>, listen: &Listen, state: &Listening) -> Option<Uuid> {
    scope.place.attempt()?;
    Some(hash_of(listen::topics(listen, state).map(|(topic, _)| Uuid::from_bytes(topic).to_string().into())))
}

impl Turn<'_> {
    /// For a `listen` that is being abandoned.
    pub(super) fn keep_listen(&mut self, visit: Visit<'_>, listen: &Listen, state: &Listening, how: Abandonment) {
        let Some(kept_by) = how.keeps_listens.filter(|_| !state.is_done) else { return };
        let (topics, mut state) = (listen::topics(listen, state).collect(), state.clone());
        let (item, names) = (state.handling.take().map(|(item, _)| item), visit.task.names());
        self.unfinished_listens.insert(self.key(visit.place), UnfinishedListen { kept_by, names, topics, item, state });
    }

    /// A `listen` that now expects other values begins afresh.
    pub(super) fn resume_listen(&mut self, visit: Visit<'_>, listen: &Listen, state: &mut Listening) {
        if self.unfinished_listens.is_empty() {
            return;
        }
        let (kept, first_topics) = (self.unfinished_listens.remove(&self.key(visit.place)), state.first_topics);
        if let Some(kept) = kept.filter(|kept| kept.state.first_topics.is_none_or(|it| Some(it) == first_topics)) {
            let handling = kept.item.map(|item| (item.clone(), Cursor::start(&listen.each.tasks, item)));
            *state = Listening { handling, is_waiting: false, first_topics, ..kept.state };
        }
    }

    /// Gives what a `try` has kept to the `try` with the key `heir`, or else forgets it.
    pub(super) fn pass_on_listens(&mut self, visit: Visit<'_>, heir: Option<Uuid>) {
        if self.unfinished_listens.is_empty() {
            return;
        }
        let own_key = self.key(visit.place);
        self.unfinished_listens.retain(|_, kept| kept.kept_by != own_key || heir.is_some());
        for kept in self.unfinished_listens.values_mut().filter(|kept| kept.kept_by == own_key) {
            kept.kept_by = heir.unwrap_or(own_key);
        }
    }
}
