//! Under `onFault: undo`, the events that were taken since the restart point, which a retry takes again.
//!
//! No sender repeats an event that was acknowledged. Nor does it answer again a request that has its old idempotency key.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::expr::value::Value;
use crate::fault::Fault;
use crate::machine::Turn;
use crate::machine::inbox::Answer;
use crate::machine::keys::hash_of;
use crate::machine::place::{Place, Step};
use crate::machine::scope::within_limits;

/// Each entry is an array: the id of the `listen`, the CloudEvent and, if there is one, its raw payload in base64.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::machine) struct TakenEvents {
    /// An array, the earliest first, or else null.
    pub taken: Value,
    /// How many more were taken once that array was as large as a value may be.
    left_out: u64,
    /// Those that a roll-back has given back, and that no `listen` has taken again.
    pub returned: Vec<Value>,
}

impl TakenEvents {
    pub fn is_any_taken(&self) -> bool {
        self.taken != Value::Null || self.left_out > 0
    }

    pub fn forget_taken(&mut self) {
        (self.taken, self.left_out) = (Value::Null, 0);
    }

    /// For the end of a roll-back. Its error then names any loss.
    pub fn give_back(&mut self, mut fault: Fault) -> Fault {
        self.returned.splice(..0, self.taken.as_array().unwrap_or_default().iter().cloned());
        if self.left_out > 0 {
            let loss = format!(
                "the last {} events that it took exceed `max.value`, so send them again for a retry",
                self.left_out
            );
            fault.detail = Some(Vec::from_iter(fault.detail.take().into_iter().chain([loss])).join("; "));
        }
        self.forget_taken();
        fault
    }
}

/// The event of an entry and its raw payload, if this `listen` took it.
fn event_for<'a>(listen: &Value, entry: &'a Value) -> Option<(&'a Value, Option<&'a str>)> {
    let [taker, event, raw @ ..] = entry.as_array()? else { return None };
    (taker == listen).then(|| (event, raw.first().and_then(Value::as_str)))
}

impl Turn<'_> {
    /// The work of a clean-up is not undone, so its events are not taken again.
    fn taken_events(&mut self) -> Option<&mut TakenEvents> {
        let is_kept = self.undoes_on_fault() && !self.is_cleaning_up;
        self.undo.as_deref_mut().filter(|_| is_kept).map(|state| &mut state.events)
    }

    /// Identifies one run of a `listen`, although an undo around it has renewed its keys.
    fn listen_id(&self, place: &Place<'_>) -> Value {
        let visits = place.steps().filter_map(|step| match step {
            Step::Task { visit: visit @ 1.., .. } => Some(visit.into()),
            _ => None,
        });
        hash_of([self.task_id(place, true).to_string().into()].into_iter().chain(visits)).to_string().into()
    }

    /// `is_first` if the `listen` at this place has taken no other event since it began.
    pub(in crate::machine) fn note_taken(
        &mut self,
        place: &Place<'_>,
        (event, raw): (&Value, Option<&[u8]>),
        is_first: bool,
    ) {
        let Some(mut taken) = self.taken_events().map(|it| it.taken.clone()) else { return };
        let listen = self.listen_id(place);
        // The events of an attempt that has failed were followed by others.
        if is_first && place.steps().any(|step| matches!(step, Step::Try { attempt: Some(2..), .. })) {
            let others = taken.as_array().unwrap_or_default().iter().filter(|it| event_for(&listen, it).is_none());
            taken = Value::array(others.cloned());
        }
        let raw = raw.map(|raw| BASE64_STANDARD.encode(raw).into());
        let entry = Value::array([listen, event.clone()].into_iter().chain(raw));
        let longer = match taken {
            Value::Array(earlier) => {
                let mut all = earlier.reopened();
                all.push(entry);
                all.into()
            }
            _ => Value::array([entry]),
        };
        let events = &mut self.undo.get_or_insert_default().events;
        match within_limits(longer) {
            Ok(longer) if events.left_out == 0 => events.taken = longer,
            _ => events.left_out = events.left_out.saturating_add(1),
        }
    }

    /// Offers the `listen` at this place the events that it had taken before a roll-back, until it takes one.
    pub(in crate::machine) fn take_again(
        &mut self,
        place: &Place<'_>,
        mut take: impl FnMut(&mut Self, (&Value, Option<&[u8]>)) -> Answer,
    ) -> bool {
        let Some(events) = self.taken_events().filter(|it| !it.returned.is_empty()) else { return false };
        let (mut returned, listen) = (std::mem::take(&mut events.returned), self.listen_id(place));
        let found = returned.iter().position(|entry| {
            event_for(&listen, entry).is_some_and(|(event, raw)| {
                let raw = raw.and_then(|raw| BASE64_STANDARD.decode(raw).ok());
                take(self, (event, raw.as_deref())) == Answer::Taken
            })
        });
        let is_taken = found.map(|at| returned.remove(at)).is_some();
        self.undo.get_or_insert_default().events.returned = returned;
        is_taken
    }
}
