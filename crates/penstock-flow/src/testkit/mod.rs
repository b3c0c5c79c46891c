//! Runs a flow against stubbed actions, timed events and a virtual clock, for `penstock test`.

mod compare;
mod starts;
mod world;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use compare::Difference;
pub(crate) use starts::{FATES, LaterStart};

use crate::action::timeouts::Timeouts;
pub use crate::definition::load::{flow_of_tests, load_tests};
use crate::definition::model::{Flow, Name};
use crate::expr::environment::Environment;
use crate::expr::value::Value;
use crate::fault::Fault;
use crate::time::Timestamp;

pub struct Case {
    pub name: String,
    /// Where it begins in its file.
    pub line: usize,
    pub(crate) input: Value,
    pub(crate) start: Timestamp,
    pub(crate) scheduled_at: Option<Timestamp>,
    pub(crate) environment: Arc<Environment>,
    /// By task name: what each call gets in turn. The last is repeated.
    pub(crate) stubs: HashMap<Name, Vec<Stub>>,
    /// In the order of their times.
    pub(crate) events: Vec<Arrival>,
    /// In the order of their times.
    pub(crate) starts: Vec<LaterStart>,
    pub(crate) cancel_at: Option<Duration>,
    pub(crate) stop_at: Option<Duration>,
    pub(crate) expected: Expected,
}

#[derive(Clone)]
pub(crate) struct Stub {
    /// An error with an empty type takes the one that is usual for the action.
    pub result: Result<Value, Fault>,
    pub takes: Duration,
}

pub(crate) struct Arrival {
    pub at: Duration,
    pub event: Value,
    pub is_direct: bool,
}

pub(crate) struct Expected {
    pub status: &'static str,
    pub output: Option<Value>,
    pub error: Option<Value>,
    pub elapsed: Option<Duration>,
    pub calls: Option<Vec<Call>>,
    pub events: Option<Value>,
    /// What becomes of each later start.
    pub starts: Option<Value>,
}

/// One that was made has both its time and its arguments.
pub(crate) struct Call {
    pub task: Name,
    pub at: Option<Duration>,
    pub with: Option<Value>,
    /// It sends its query, headers and such as text, so a test may write `2` for `"2"`.
    pub sends_text: bool,
}

#[derive(Debug)]
pub struct Verdict {
    /// Why it could not be run to an outcome.
    pub problem: Option<String>,
    pub differences: Vec<Difference>,
    /// What may explain a failure.
    pub notes: Vec<String>,
    /// On the virtual clock.
    pub elapsed: Duration,
}

impl Verdict {
    pub fn has_passed(&self) -> bool {
        self.problem.is_none() && self.differences.is_empty()
    }
}

impl Case {
    pub fn run(&self, flow: &Arc<Flow>, timeouts: Timeouts) -> Verdict {
        let mut world = world::World::new(self, flow, timeouts);
        let (problem, differences) = match world.run() {
            Ok(ending) => (None, compare::all(&self.expected, &ending, &world)),
            Err(problem) => (Some(problem), Vec::new()),
        };
        Verdict { problem, differences, notes: world.notes(), elapsed: world.elapsed }
    }
}
