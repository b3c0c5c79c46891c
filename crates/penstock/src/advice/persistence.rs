//! Advice on when instances are saved, unloaded and purged.

use std::time::Duration;

use penstock_flow::Flow;
use penstock_flow::lint::advice::{Code, PERSIST_REMEDY, SLOW_ZONE_REMEDY, UNSAVED_REMEDY};
use penstock_flow::time::{format_duration, roughly};

use super::load::Cohort;
use super::{Advice, Case};
use crate::encoding::Encoding;
use crate::settings::LockedAction;

/// Transactions a second, from all hosts when they are idle.
const MANY_POLLS: f64 = 50.0;
const SLOW_ACTION: Duration = Duration::from_secs(10);
/// In one instance.
const MANY_PERSISTS: usize = 50;
const MANY_RELOADS: usize = 3;
const LARGE_SNAPSHOT: u64 = 64 << 10;

pub(super) fn advise(case: &Case<'_>) -> Vec<Advice> {
    // The host's settings are no one team's to see.
    let mut all = if crate::actor::namespaces().is_none() { of_settings(case) } else { Vec::new() };
    for (name, flow) in &case.flows {
        all.extend(of_flow(case, flow).into_iter().map(|it| it.about(name)));
    }
    for ((name, _), cohort) in &case.load.cohorts {
        all.extend(of_load(case, cohort).into_iter().map(|it| it.about(name)));
    }
    all
}

fn never_unloaded(hosts: usize, setting: &str) -> Advice {
    let evidence = format!("`{setting}` is `never`, and {hosts} hosts run");
    let remedy = "give it a time; until then an event sent with `wait` to another host gets 423";
    Advice::new(Code::NeverUnloaded, "idle instances never leave their host", evidence, remedy)
}

fn of_settings(case: &Case<'_>) -> Vec<Advice> {
    let (rules, hosts, mut all) = (&case.settings.persistence, case.hosts, Vec::new());
    let policy = rules.policy_for(Default::default());
    if hosts > 1 && policy.time_to_unload.is_none() {
        all.push(never_unloaded(hosts, "persistence.time_to_unload"));
    }
    if hosts > 1 && rules.locked_action == LockedAction::None {
        let evidence = format!("`persistence.locked_action` is `none`, and {hosts} hosts run");
        let remedy = "use `aggressive`, unless callers retry a 423 or always reach the same host";
        all.push(Advice::new(Code::LockedNotRetried, "a request for another host's instance fails", evidence, remedy));
    }
    let periods = [rules.detection_period, rules.lock_renewal_period];
    let polls = hosts.max(1) as f64 * periods.iter().map(|period| period.as_secs_f64().recip()).sum::<f64>();
    if polls >= MANY_POLLS {
        let [detection, renewal] = periods.map(format_duration);
        let who = if hosts > 1 { format!("{hosts} hosts poll") } else { "a host polls".to_owned() };
        let evidence =
            format!("{who} every {detection}, with a renewal every {renewal}: up to {polls:.0} transactions a second");
        let remedy = "lengthen `persistence.detection_period`, which known timers do not wait for, or `persistence.lock_renewal_period`";
        all.push(Advice::new(Code::FrequentPolls, "idle hosts load the database", evidence, remedy));
    }
    if rules.retain.is_none() && !policy.deletes_on_completion {
        let evidence = "`persistence.retain` is `forever`, so the store only grows".to_owned();
        let remedy = "give it a time, or run `penstock purge --older-than` regularly";
        all.push(Advice::new(Code::KeptForever, "completed instances are kept for ever", evidence, remedy));
    }
    all
}

fn of_flow(case: &Case<'_>, flow: &Flow) -> Vec<Advice> {
    let (rules, mut all) = (&case.settings.persistence, Vec::new());
    let policy = rules.policy_for(flow.residency);
    if case.hosts > 1 && flow.residency.time_to_unload == Some(None) {
        all.push(never_unloaded(case.hosts, "timeToUnload"));
    }
    if let Some((_, how)) = policy.is_manual.then(|| flow.unsaved_stretch()).flatten() {
        let evidence = format!("its checkpoints are `manual`, and {how}");
        all.push(Advice::new(
            Code::LongUnsavedStretch,
            "a flow does much between checkpoints",
            evidence,
            UNSAVED_REMEDY,
        ));
    }
    let (unload, detection) = (policy.time_to_unload.unwrap_or(Duration::MAX), rules.detection_period);
    if let Some((task, span)) = flow.fixed_waits().find(|it| case.hosts > 1 && unload < it.1 && it.1 < detection) {
        let [span, unload, detection] = [span, unload, detection].map(format_duration);
        let evidence = format!(
            "`{task}` waits {span} and is unloaded after {unload}, but other hosts poll only every {detection}"
        );
        let remedy =
            "give the flow a `timeToUnload` of the detection period or more, or use the scenario `short-delays`";
        all.push(Advice::new(Code::ShortDelayUnloaded, "a short delay may end late", evidence, remedy));
    }
    all
}

fn of_load(case: &Case<'_>, cohort: &Cohort) -> Vec<Advice> {
    let mut all = Vec::new();
    if let Some((took, task)) = cohort.median(|it| it.slowest_in_zone.clone()).filter(|it| it.0 >= SLOW_ACTION) {
        let evidence = format!("`{task}` typically takes {}", roughly(took));
        all.push(Advice::new(
            Code::SlowActionInZone,
            "an action in a no-persist zone is slow",
            evidence,
            SLOW_ZONE_REMEDY,
        ));
    }
    let (persists, actions) = cohort.median(|it| (it.persists, it.actions));
    if persists >= MANY_PERSISTS && persists > 2 * actions {
        let evidence = format!("a typical instance called `persist` {persists} times for {actions} actions");
        all.push(Advice::new(Code::FrequentPersist, "a flow mostly checkpoints", evidence, PERSIST_REMEDY));
    }
    if let reloads @ MANY_RELOADS.. = cohort.median(|it| it.quick_reloads) {
        let evidence = format!("a typical instance was read back {reloads} times within 2s of going idle");
        let remedy = "raise the flow's `timeToUnload`, or `persistence.time_to_unload` or `persistence.max_loaded`";
        all.push(Advice::new(Code::QuickReloads, "instances are unloaded only to be loaded again", evidence, remedy));
    }
    let sizes = Vec::from_iter(cohort.ran.iter().map(|it| it.bytes).filter(|bytes| *bytes > 0));
    let mean = sizes.iter().sum::<u64>().checked_div(sizes.len() as u64).unwrap_or(0);
    if mean >= LARGE_SNAPSHOT && matches!(case.settings.persistence.encoding, Encoding::None) {
        let evidence = format!("`persistence.encoding` is `none`, and its instances average {} KiB", mean >> 10);
        let remedy = "use `zstd`; the snapshots that are stored stay readable";
        all.push(Advice::new(Code::LargeUncompressed, "large snapshots are not compressed", evidence, remedy));
    }
    all
}
