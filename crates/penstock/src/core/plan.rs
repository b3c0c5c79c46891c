//! What the store must know of a flow to keep its schedule, and to announce what it listens for.

use std::time::Duration;

use penstock_flow::definition::schedule::Trigger;
use penstock_flow::{Flow, Schedule, Timestamp};
use penstock_store::{LifecycleEvent, Micros, Plan, Priority, SchedulePlan};

pub(crate) fn level_of(flow: &Flow) -> Priority {
    flow.priority.map_or(Priority::Medium, level)
}

pub(crate) fn level(priority: penstock_flow::Priority) -> Priority {
    match priority {
        penstock_flow::Priority::High => Priority::High,
        penstock_flow::Priority::Medium => Priority::Medium,
        penstock_flow::Priority::Low => Priority::Low,
    }
}

pub(crate) fn plan(flow: &Flow, now: Timestamp) -> Plan {
    Plan {
        rank: semver::Version::parse(&flow.version).map(|version| rank(&version)).unwrap_or_default(),
        is_prerelease: !super::versions::is_release(&flow.version),
        directory: None,
        audit: None,
        schedule: flow.schedule.as_ref().map(|schedule| schedule_plan(schedule, level_of(flow), now)),
        watches: flow.watches.iter().map(|at| LifecycleEvent::ALL[*at]).collect(),
        patterns: flow.patterns.iter().cloned().collect(),
        limits: flow.limits.iter().map(ToString::to_string).collect(),
    }
}

/// The two lists are in the same order.
pub(crate) fn type_of(lifecycle_event: LifecycleEvent) -> &'static str {
    let at = LifecycleEvent::ALL.iter().position(|it| *it == lifecycle_event);
    penstock_flow::events::lifecycle::TYPES[at.unwrap_or_default()]
}

fn schedule_plan(schedule: &Schedule, priority: Priority, now: Timestamp) -> SchedulePlan {
    let micros = |span: Duration| -> Micros { (now + span).as_micros() - now.as_micros() };
    let rest = if let Trigger::After(rest) = schedule.trigger { Some(micros(rest)) } else { None };
    let first_at = rest.map(|_| now).or_else(|| schedule.next_after(now, now)).map(Timestamp::as_micros);
    SchedulePlan { priority, trigger: schedule.to_string(), first_at, rest, topics: schedule.topics() }
}

/// Bytes that sort as versions do.
fn rank(version: &semver::Version) -> Vec<u8> {
    let mut rank = [version.major, version.minor, version.patch].map(u64::to_be_bytes).concat();
    for part in version.pre.split('.').filter(|part| !part.is_empty()) {
        let is_number = part.bytes().all(|byte| byte.is_ascii_digit());
        rank.extend(if is_number { vec![1, u8::try_from(part.len()).unwrap_or(u8::MAX)] } else { vec![2] });
        rank.extend(part.bytes().chain([0]));
    }
    rank.push(if version.pre.is_empty() { 3 } else { 0 });
    rank.extend(version.build.bytes());
    rank
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_sort_as_versions_do() {
        let ascending = "1.0.0-2 1.0.0-10 1.0.0-a 1.0.0-a.1 1.0.0-a.b 1.0.0-ab 1.0.0 1.0.0+x 1.2.0 1.10.0 256.0.0";
        let versions = Vec::from_iter(ascending.split(' ').map(|text| semver::Version::parse(text).unwrap()));
        assert!(versions.windows(2).all(|pair| pair[0] < pair[1] && rank(&pair[0]) < rank(&pair[1])));
    }

    #[test]
    fn each_lifecycle_event_has_its_own_type() {
        assert!(LifecycleEvent::ALL.iter().all(|it| type_of(*it).contains(&format!("{it:?}").to_lowercase())));
    }
}
