//! Advice on the levels that flows run at.

use std::time::Duration;

use penstock_flow::lint::advice::{Code, MOSTLY_HIGH_REMEDY, is_mostly_high};
use penstock_flow::time::roughly;
use penstock_store::Priority;

use super::load::Cohort;
use super::{Advice, Case};

/// Fewer starts say nothing of a mix.
const ENOUGH_STARTS: usize = 200;
const LONG_RUN: Duration = Duration::from_secs(30);
const STARVED: Duration = Duration::from_secs(300);
/// For each instance, of at least so many.
const OFTEN_PAUSED: (u64, usize) = (5, 3);

pub(super) fn advise(case: &Case<'_>) -> Vec<Advice> {
    let mut all = Vec::from_iter(mostly_high(case).into_iter().chain(starved(case)));
    for ((flow, level), cohort) in &case.load.cohorts {
        let found =
            [long_running(*level, cohort), high_volume(case, *level, cohort), often_paused(case, *level, cohort)];
        all.extend(found.into_iter().flatten().map(|it| it.about(flow)));
    }
    for (name, flow) in case.flows.iter().filter(|_| !case.settings.queue.keep_priority) {
        let has_level = flow.priority.is_some_and(|level| level != penstock_flow::Priority::Medium);
        all.extend(flow.first_pause().filter(|_| has_level).map(|task| {
            let evidence = format!("it pauses at `{task}`, and `queue.keep_priority` is false, as under `classic`");
            let remedy = "set `queue.keep_priority = true`, or move what follows the pause to a flow of its own";
            Advice::new(Code::PriorityLost, "a flow becomes medium when it pauses", evidence, remedy).about(name)
        }));
    }
    all
}

/// By the deployed flows, or else by those that were started, since a start may choose its level.
fn mostly_high(case: &Case<'_>) -> Option<Advice> {
    let declared = case.flows.values().filter(|it| it.priority == Some(penstock_flow::Priority::High)).count();
    let started = case.load.cohorts.iter().filter(|it| it.1.starts > 0);
    let (high, all) = (started.clone().filter(|it| it.0.1 == Priority::High).count(), started.count());
    let evidence = if is_mostly_high(declared, case.flows.len()) {
        format!("{declared} of the {} deployed flows are high", case.flows.len())
    } else if is_mostly_high(high, all) && case.load.starts >= ENOUGH_STARTS {
        format!("{high} of the {all} flows in the last {} starts ran as high", case.load.starts)
    } else {
        return None;
    };
    Some(Advice::new(Code::MostlyHigh, "most flows are high", evidence, MOSTLY_HIGH_REMEDY))
}

fn long_running(level: Priority, cohort: &Cohort) -> Option<Advice> {
    let running = Some(cohort.median(|it| it.running)).filter(|it| level == Priority::High && *it >= LONG_RUN)?;
    let evidence = format!("a typical instance holds its worker for {}, and nothing can pause it", roughly(running));
    let remedy = "make it medium, or hand the long part to a flow that it does not await";
    Some(Advice::new(Code::HighLongRunning, "a high flow runs for long", evidence, remedy))
}

/// Four in five of the starts, while there are other flows for it to get in the way of.
fn high_volume(case: &Case<'_>, level: Priority, cohort: &Cohort) -> Option<Advice> {
    let (starts, span) = (case.load.starts, case.load.span);
    let is_brisk = cohort.starts as u64 >= span.as_secs();
    if cohort.starts < ENOUGH_STARTS || cohort.starts * 5 < starts * 4 || !is_brisk || case.flows.len() < 2 {
        return None;
    }
    let (code, title, remedy) = match level {
        Priority::High => (
            Code::HighVolumeHigh,
            "a high flow makes most of the starts",
            "make it medium or low, or other high flows will queue behind it",
        ),
        Priority::Medium => (
            Code::HighVolumeNotLow,
            "a flow that makes most of the starts is not low",
            "make it low, so that other medium flows overtake it",
        ),
        Priority::Low => return None,
    };
    Some(Advice::new(
        code,
        title,
        format!("it made {} of the last {starts} starts, in {}", cohort.starts, roughly(span)),
        remedy,
    ))
}

/// The higher flows that took most of the workers' time.
fn rivals(case: &Case<'_>) -> Option<String> {
    let higher = case.load.cohorts.iter().filter(|it| it.0.1 != Priority::Low && !it.1.ran.is_empty());
    let mut higher = Vec::from_iter(higher);
    higher.sort_by_cached_key(|((flow, _), it)| {
        (std::cmp::Reverse(it.median(|it| it.running) * it.ran.len() as u32), flow)
    });
    let names = Vec::from_iter(higher.iter().take(3).map(|((flow, level), _)| format!("{flow} ({level})")));
    (!names.is_empty()).then(|| names.join(", "))
}

const ROOM_FOR_LOW: &str = "add workers or hosts, raise `queue.weights.low`, or lower those flows";

/// A long wait behind other low work is only a backlog.
fn starved(case: &Case<'_>) -> Option<Advice> {
    let running = |is_low: bool| {
        let cohorts = case.load.cohorts.iter().filter(|it| (it.0.1 == Priority::Low) == is_low);
        cohorts.flat_map(|it| &it.1.ran).filter(|it| it.status == penstock_store::Status::Running).count()
    };
    let (waited, low, higher) = (case.load.oldest_low_wait, running(true), running(false));
    let rivals = rivals(case).filter(|_| waited >= STARVED && higher > 4 * low)?;
    let evidence =
        format!("one has waited {}; {low} low and {higher} higher instances run, chiefly of {rivals}", roughly(waited));
    Some(Advice::new(Code::LowStarved, "low flows are starved", evidence, ROOM_FOR_LOW))
}

fn often_paused(case: &Case<'_>, level: Priority, cohort: &Cohort) -> Option<Advice> {
    let (pauses, count) = (cohort.ran.iter().map(|it| u64::from(it.preemptions)).sum::<u64>(), cohort.ran.len());
    if level != Priority::Low || count < OFTEN_PAUSED.1 || pauses < OFTEN_PAUSED.0 * count as u64 {
        return None;
    }
    let rivals = rivals(case).map(|it| format!(", chiefly for {it}")).unwrap_or_default();
    let evidence = format!("{count} instances were paused {pauses} times{rivals}");
    let remedy = "add workers or hosts, or raise `queue.preempt.after` or `queue.high_reserve`";
    Some(Advice::new(Code::LowOftenPaused, "a low flow is often paused", evidence, remedy))
}
