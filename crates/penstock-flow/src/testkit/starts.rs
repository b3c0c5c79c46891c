//! What a flow's `debounce` and `singleton` make of a test's start, and of the starts that follow it.

use std::time::Duration;

use super::Case;
use crate::definition::admission::{Admission, OnConflict};
use crate::definition::model::Flow;
use crate::expr::value::Value;
use crate::machine::Origin;

/// The words for what becomes of a later start.
pub(crate) const FATES: [&str; 6] = ["merged", "queued", "skipped", "cancels", "separate", "refused"];

/// Another start of the flow, which a test makes after its own.
pub(crate) struct LaterStart {
    pub at: Duration,
    pub input: Value,
}

enum Fate {
    Known(&'static str),
    /// It has the instance's key, and is due at this time.
    Conflicts(Duration, OnConflict),
}

/// How the test's instance begins.
pub(super) struct Beginning {
    pub at: Duration,
    pub input: Value,
    pub origin: Origin,
    /// By the test, or by a later start.
    pub cancel_at: Option<Duration>,
    fates: Vec<Fate>,
}

impl Beginning {
    pub fn of(case: &Case, flow: &Flow) -> Self {
        let admit = |input: &Value, at| flow.admission(input, &case.environment.vars, case.start + at);
        let origin = case.scheduled_at.map(Origin::scheduled).unwrap_or_default();
        let (mut own, origin) = match admit(&case.input, Duration::ZERO) {
            Ok(own) => (own, origin),
            Err(reason) => (Admission::default(), origin.refused(reason)),
        };
        let quiet = own.debounce.as_ref().map_or(Duration::ZERO, |debounce| debounce.quiet);
        let latest = own.debounce.as_ref().and_then(|debounce| debounce.at_most).unwrap_or(Duration::MAX);
        let mut this = Self { at: quiet, input: case.input.clone(), origin, cancel_at: None, fates: Vec::new() };
        for LaterStart { at, input } in &case.starts {
            let due = at.saturating_add(quiet);
            this.fates.push(match admit(input, *at) {
                Err(_) => Fate::Known("refused"),
                Ok(later) if later.debounce.is_some() && later.debounce == own.debounce && *at < this.at => {
                    (this.at, this.input, own) = (due.min(latest), input.clone(), later);
                    Fate::Known("merged")
                }
                Ok(Admission { singleton: Some(later), .. }) if Some(&later) == own.singleton.as_ref() => {
                    Fate::Conflicts(due, later.on_conflict)
                }
                Ok(_) => Fate::Known("separate"),
            });
        }
        let cancel = |fate: &Fate| if let Fate::Conflicts(at, OnConflict::Cancel) = fate { Some(*at) } else { None };
        this.cancel_at = this.fates.iter().filter_map(cancel).chain(case.cancel_at).min();
        this
    }

    /// `ended_at` is `None` if the instance still waits.
    pub fn fates(&self, ended_at: Option<Duration>) -> Value {
        let word = |fate: &Fate| match *fate {
            Fate::Known(word) => word,
            Fate::Conflicts(due, _) if ended_at.is_some_and(|end| end < due) => "separate",
            Fate::Conflicts(_, OnConflict::Queue) => "queued",
            Fate::Conflicts(_, OnConflict::Skip) => "skipped",
            Fate::Conflicts(_, OnConflict::Cancel) => "cancels",
        };
        Value::array(self.fates.iter().map(|fate| word(fate).into()))
    }
}
