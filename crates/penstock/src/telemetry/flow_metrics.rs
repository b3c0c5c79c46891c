//! Counts by flow and by task, with a bound on how many of each are told apart.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_flow::Timestamp;
use penstock_store::{Observation, Observed, Status, namespace_of};

use crate::core::metrics::{Done, Histogram};

const MAX_FLOWS: usize = 500;
const MAX_TASKS: usize = 1000;
const MAX_TASKS_OF_FLOW: usize = 50;
/// Stands for the flows or tasks past those bounds. No flow has a name with brackets.
const OTHER: &str = "(other)";

#[derive(Debug, Clone, Copy, Default)]
pub struct FlowCounts {
    /// By priority, as a number.
    pub done: [Done; 3],
    pub cancelled: u64,
    /// From its start to its end, of the instances that completed.
    pub durations: Histogram,
}

impl FlowCounts {
    pub fn total(&self) -> Done {
        self.done.iter().fold(Done::default(), |sum, level| sum.with(*level, u64::saturating_add))
    }
}

#[derive(Debug, Clone, Default)]
pub struct FlowMetrics {
    pub flows: BTreeMap<Arc<str>, FlowCounts>,
    /// By flow, and the name of the task.
    pub failures: BTreeMap<(Arc<str>, String), u64>,
}

impl FlowMetrics {
    /// Past the bound a namespace has one label, so that a team's totals stay right. Namespaces have a bound too.
    fn label(&self, flow: &Arc<str>) -> Arc<str> {
        let fits = |label: &str, most: usize| self.flows.len() < most || self.flows.contains_key(label);
        if fits(flow, MAX_FLOWS) {
            return flow.clone();
        }
        Some(format!("{}/{OTHER}", namespace_of(flow)))
            .filter(|it| fits(it, MAX_FLOWS + 100))
            .map_or(OTHER.into(), Into::into)
    }

    pub(super) fn count(&mut self, observation: &Observation, now: Timestamp) {
        if !matches!(observation.what, Observed::Started | Observed::Preempted | Observed::Ended { .. }) {
            return;
        }
        let counts = self.flows.entry(self.label(&observation.flow)).or_default();
        let done = &mut counts.done[observation.priority as usize];
        match observation.what {
            Observed::Started => done.started += 1,
            Observed::Preempted => done.preemptions += 1,
            Observed::Ended { status: Status::Completed, .. } => {
                done.completed += 1;
                counts.durations.add(now.since(Timestamp::from_micros(observation.created_at)));
            }
            Observed::Ended { status: Status::Faulted, .. } => done.faulted += 1,
            _ => counts.cancelled += 1,
        }
    }

    pub(super) fn count_failure(&mut self, flow: &Arc<str>, task: String) {
        let mut key = (self.label(flow), task);
        self.flows.entry(key.0.clone()).or_default();
        let of_flow = || self.failures.keys().filter(|(flow, _)| *flow == key.0).count();
        if !self.failures.contains_key(&key) && (self.failures.len() >= MAX_TASKS || of_flow() >= MAX_TASKS_OF_FLOW) {
            key.1 = OTHER.to_owned();
        }
        *self.failures.entry(key).or_default() += 1;
    }

    pub(super) fn only(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let mut kept = self.clone();
        kept.flows.retain(|flow, _| is_kept(flow));
        kept.failures.retain(|(flow, _), _| is_kept(flow));
        kept
    }

    /// By priority, as a number.
    pub(crate) fn done(&self) -> [Done; 3] {
        let of_level = |level| self.flows.values().map(move |counts| counts.done[level]);
        [0, 1, 2].map(|level| of_level(level).fold(Done::default(), |sum, done| sum.with(done, u64::saturating_add)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_bounded_and_nothing_goes_uncounted() {
        let mut metrics = FlowMetrics::default();
        for number in 0..20_000 {
            metrics.count_failure(&format!("team-{}/flow-{number}", number % 700).into(), format!("task-{number}"));
        }

        assert_eq!((metrics.flows.len(), metrics.failures.values().sum::<u64>()), (MAX_FLOWS + 101, 20_000));
        assert!(metrics.failures.len() <= MAX_TASKS + metrics.flows.len());
    }
}
