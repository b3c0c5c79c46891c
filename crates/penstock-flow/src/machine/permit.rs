//! The permits that tasks with a `limit` need. The machine says which it wants, and the host which it holds.
//!
//! A task whose permit is not held stands still with all that is inside it. So one that lost its permit, to a fault or
//! to a crash, needs no path of its own.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::scope::Scope;
use super::state::Slot;
use super::{Machine, Turn};
use crate::definition::model::{Limit, Name};
use crate::definition::tags::key_text;
use crate::fault::{Fault, Standard};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Permit {
    /// Each run of a task has a new one, so that a retry counts against a rate.
    pub number: u64,
    pub limit: Arc<str>,
    /// It is for one action.
    pub is_action_scoped: bool,
    /// The instance was retried while this was not held, so what is inside has yet to get fresh deadlines.
    owes_refresh: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Arc<str>>,
}

/// A limit, with its key worked out.
pub(super) type Wanted = Option<(Name, Option<Name>)>;

impl Scope<'_> {
    pub fn wanted(&self, limit: &Option<Limit>) -> Result<Wanted, Fault> {
        let Some(Limit { name, key }) = limit else { return Ok(None) };
        let Some(template) = key else { return Ok(Some((name.clone(), None))) };
        let key = key_text(&format!("the key of the limit `{name}`"), &self.value(template)?);
        // A secret may have come into the data by way of an earlier task.
        let key = crate::redact::hide(&key.map_err(|problem| Standard::Expression.fault(problem))?);
        Ok(Some((name.clone(), Some(key.into()))))
    }
}

impl Turn<'_> {
    pub(super) fn permit(&mut self, wanted: Wanted, is_action_scoped: bool) -> Option<Permit> {
        let (limit, key) = wanted?;
        *self.permits = self.permits.saturating_add(1);
        Some(Permit { number: *self.permits, limit, is_action_scoped, owes_refresh: false, key })
    }

    /// Abandoned work does not wait for its permit.
    pub(super) fn waive(&self, permit: &mut Option<Permit>) {
        permit.take_if(|permit| !self.held.contains(&permit.number));
    }

    /// `None` if what needs the permit must stand still, and otherwise whether that starts afresh.
    pub(super) fn admit(&self, permit: &mut Option<Permit>) -> Option<bool> {
        let Some(permit) = permit else { return Some(self.refresh) };
        permit.owes_refresh |= self.refresh;
        self.held.contains(&permit.number).then(|| std::mem::take(&mut permit.owes_refresh))
    }
}

/// An inner permit is wanted only once the outer is held. Taken in the other order, they could deadlock.
fn gather(permit: &Option<Permit>, held: &HashSet<u64>, wanted: &mut Vec<Permit>) -> bool {
    wanted.extend(permit.clone());
    permit.as_ref().is_none_or(|permit| held.contains(&permit.number))
}

fn gather_within(slot: &mut Slot, held: &HashSet<u64>, wanted: &mut Vec<Permit>) {
    if let Some(frame) = slot.frame.as_mut().filter(|frame| gather(&frame.permit, held, wanted)) {
        frame.body.slots(&mut |slot| gather_within(slot, held, wanted));
    }
}

/// The limit of the first permit that is wanted and not held, by a task with `permit` or by those in `slot`.
pub(super) fn awaited_limit(permit: &Option<Permit>, slot: &mut Slot, held: &HashSet<u64>) -> Option<Arc<str>> {
    let mut wanted = Vec::new();
    if gather(permit, held, &mut wanted) {
        gather_within(slot, held, &mut wanted);
    }
    wanted.into_iter().find(|permit| !held.contains(&permit.number)).map(|permit| permit.limit)
}

impl Machine {
    /// Those that it holds or waits for. It forgets any other that it held.
    pub fn permits(&mut self) -> Vec<Permit> {
        let mut wanted = Vec::new();
        let has_limits = self.flow.is_code || !self.flow.limits.is_empty();
        let Some(root) = self.state.root.as_mut().filter(|_| has_limits) else { return wanted };
        if gather(&root.permit, &self.held, &mut wanted) {
            gather_within(&mut root.cursor.slot, &self.held, &mut wanted);
        }
        self.held = wanted.iter().map(|permit| permit.number).filter(|number| self.held.contains(number)).collect();
        wanted
    }

    /// False if it already held it.
    pub fn hold(&mut self, permit: u64) -> bool {
        self.held.insert(permit)
    }

    /// For a permit that the store has. It may be younger than the snapshot, and its number must not be used again.
    pub fn recall_permit(&mut self, permit: u64, is_held: bool) {
        self.state.permits = self.state.permits.max(permit);
        self.held.extend(is_held.then_some(permit));
    }
}
