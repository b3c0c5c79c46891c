//! Under `onFault: undo`, the events that were taken since the restart point, which a retry takes again.
//!
//! No sender repeats an event that was acknowledged. Nor does it answer again a request that has its old idempotency key.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::expr::value::Value;
use crate::fault::Fault;
use crate::machine::Turn;
use crate::machine::inbox::Answer;
use crate::machine::scope::within_limits;

/// Each event is an array of the CloudEvent and, if there is one, its raw payload in base64.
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

impl Turn<'_> {
    /// The work of a clean-up is not undone, so its events are not taken again.
    fn taken_events(&mut self) -> Option<&mut TakenEvents> {
        let is_kept = self.undoes_on_fault() && !self.is_cleaning_up;
        self.undo.as_deref_mut().filter(|_| is_kept).map(|state| &mut state.events)
    }

    pub(in crate::machine) fn note_taken(&mut self, event: &Value, raw: Option<&[u8]>) {
        let Some(events) = self.taken_events() else { return };
        let entry = Value::array([event.clone()].into_iter().chain(raw.map(|raw| BASE64_STANDARD.encode(raw).into())));
        let longer = match &events.taken {
            Value::Array(earlier) => {
                let mut all = earlier.clone().reopened();
                all.push(entry);
                all.into()
            }
            _ => Value::array([entry]),
        };
        match within_limits(longer) {
            Ok(longer) if events.left_out == 0 => events.taken = longer,
            _ => events.left_out = events.left_out.saturating_add(1),
        }
    }

    /// Offers `take` the events that a roll-back has given back, until it takes one.
    pub(in crate::machine) fn take_again(
        &mut self,
        mut take: impl FnMut(&mut Self, &Value, Option<&[u8]>) -> Answer,
    ) -> bool {
        let Some(mut returned) = self.taken_events().map(|it| std::mem::take(&mut it.returned)) else { return false };
        let found = returned.iter().filter_map(Value::as_array).position(|entry| {
            let raw = entry.get(1).and_then(Value::as_str).and_then(|raw| BASE64_STANDARD.decode(raw).ok());
            entry.first().is_some_and(|event| take(self, event, raw.as_deref()) == Answer::Taken)
        });
        let is_taken = found.map(|at| returned.remove(at)).is_some();
        self.undo.get_or_insert_default().events.returned = returned;
        is_taken
    }
}
