//! The scheduler's invariants, over random sequences of what can happen to it.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::settings::Settings;

fn rules(settings: &[(&str, String)]) -> Queue {
    let given: BTreeMap<_, _> = settings.iter().map(|(name, value)| (format!("queue.{name}"), value.clone())).collect();
    Settings::resolve(&given).unwrap().queue
}

#[test]
fn an_empty_level_builds_up_no_credit_and_keeps_its_debt() {
    let mut stride = Stride::new([16, 4, 1]);
    let mut round =
        |levels: &[Priority], count| Vec::from_iter((0..count).flat_map(|_| stride.choose(levels.iter().copied())));
    let lows = |round: Vec<Priority>| round.iter().filter(|level| **level == Priority::Low).count();
    round(&[Priority::High], 1000);
    assert_eq!(lows(round(&[Priority::High, Priority::Low], 34)), 2);
    // Low comes and goes, as it would if it had one instance at a time.
    let turns =
        (0..170).flat_map(|_| [round(&[Priority::High], 1), round(&[Priority::High, Priority::Low], 1)].concat());
    assert!((19..=21).contains(&lows(turns.collect())));
}

#[test]
fn beside_urgent_work_low_work_claims_its_workers_a_few_at_a_time() {
    let (mut scheduler, now) = (Scheduler::new(rules(&[])), Timestamp::from_micros(0));
    scheduler.polled(&QueuePoll { backlog: [[0, 20, 0], [0; 3], [0, 30, 0]], ..QueuePoll::default() }, now);

    let batches = [6, 12, usize::MAX].map(|most| scheduler.take_claims(most));

    let counts = batches.map(|claims| Vec::from_iter(claims.iter().map(|claim| claim.count)));
    assert_eq!((counts, scheduler.has_claims()), ([vec![20, 6], vec![12], vec![12]], false));
}

#[test]
fn an_instance_that_wakes_is_not_behind_the_backlog_of_another_namespace() {
    let settings = [("workers", "1".to_owned()), ("background_share", "1".to_owned())];
    let (mut scheduler, [early, late]) = (Scheduler::new(rules(&settings)), [0, 1_000_000].map(Timestamp::from_micros));
    let (mut running, woken) = (Uuid::from_u128(0), Uuid::from_u128(999));
    scheduler.admit(running, Priority::Medium, Class::Background, early);
    for id in (1..100).map(Uuid::from_u128) {
        scheduler.wait(id, "bulk".into(), Priority::Medium, Class::Background, Line::Resumed, early);
    }
    let resuming = [[].into(), ["bulk".into()].into(), [].into()];
    let backlog = [[0; 3], [500, 0, 0], [0; 3]];
    scheduler.polled(&QueuePoll { backlog, resumed_since: [Some(0); 3], resuming, ..QueuePoll::default() }, early);
    scheduler.wait(woken, "shop".into(), Priority::Medium, Class::Background, Line::Resumed, late);

    let turns = (1000..1600).map(Uuid::from_u128).position(|stored| {
        scheduler.release(running, late);
        scheduler.take_claims(usize::MAX).into_iter().for_each(|claim| scheduler.claimed(claim, [stored], late));
        running = scheduler.take_granted().pop().unwrap_or(stored);
        running == woken
    });

    assert!(turns.is_some_and(|turns| turns < 4), "{turns:?}");
}

#[derive(Debug, Clone)]
enum Happening {
    Start(usize, bool),
    Queue(usize),
    End(prop::sample::Index),
    SafePoint(prop::sample::Index),
    Move(prop::sample::Index, usize),
    Commit,
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        (0..3usize, any::<bool>()).prop_map(|(level, is_foreground)| Happening::Start(level, is_foreground)),
        (0..3usize).prop_map(Happening::Queue),
        any::<prop::sample::Index>().prop_map(Happening::End),
        any::<prop::sample::Index>().prop_map(Happening::SafePoint),
        (any::<prop::sample::Index>(), 0..3usize).prop_map(|(which, level)| Happening::Move(which, level)),
        Just(Happening::Commit),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn workers_are_never_overdrawn_and_never_idle_while_work_waits(
        workers in 1..10usize,
        share in 1..=10u8,
        happenings in prop::collection::vec(happening(), 1..300),
    ) {
        let rules = rules(&[("workers", workers.to_string()), ("background_share", (f64::from(share) / 10.0).to_string())]);
        let mut scheduler = Scheduler::new(rules.clone());
        let (mut stored, mut ids, mut now) = (QueuePoll::default(), Vec::new(), Timestamp::MIN);
        let mut fresh = (0..).map(Uuid::from_u128);
        for happening in happenings {
            now = now + Duration::from_millis(20);
            let unreserved = |scheduler: &Scheduler| scheduler.busy[1] + scheduler.busy[2];
            // Only a change of level can put medium or low in the reserve.
            let allowed = unreserved(&scheduler).max(rules.background_workers - rules.high_reserve)
                + usize::from(matches!(happening, Happening::Move(..)));
            match happening {
                Happening::Start(level, is_foreground) => {
                    let (id, level) = (fresh.next().unwrap(), Priority::ALL[level]);
                    let class = if is_foreground { Class::Foreground } else { Class::Background };
                    if !scheduler.admit(id, level, class, now) {
                        scheduler.wait(id, (id.as_u128() % 3).to_string().into(), level, Class::Background, Line::Resumed, now);
                    }
                    ids.push(id);
                }
                Happening::Queue(level) => stored.backlog[level][Line::New as usize] += 1,
                Happening::Commit => {
                    for claim in scheduler.take_claims(usize::MAX) {
                        let backlog = &mut stored.backlog[claim.priority as usize][claim.line as usize];
                        *backlog = backlog.checked_sub(claim.count).expect("no more are claimed than are stored");
                        let claimed: Vec<_> = fresh.by_ref().take(claim.count).collect();
                        scheduler.claimed(claim, claimed.clone(), now);
                        ids.extend(claimed);
                    }
                    scheduler.polled(&stored, now);
                }
                _ if ids.is_empty() => {}
                Happening::End(which) => scheduler.release(ids.swap_remove(which.index(ids.len())), now),
                Happening::Move(which, level) => scheduler.set_level(*which.get(&ids), Priority::ALL[level], now),
                Happening::SafePoint(which) => {
                    let (id, level) = (*which.get(&ids), scheduler.members[which.get(&ids)].level as usize);
                    let is_wanted = scheduler.lines[..level].iter().any(|lines| lines.len() > 0);
                    if scheduler.preempt(id, now) {
                        prop_assert!(is_wanted);
                        ids.retain(|other| *other != id);
                    }
                }
            }
            let running = |class| ids.iter().filter(|id| scheduler.has_worker(**id) && scheduler.members[*id].class == class).count();
            let background = running(Class::Background) + scheduler.unsent.as_flattened().iter().sum::<usize>();
            prop_assert_eq!(background, scheduler.busy.iter().sum::<usize>());
            prop_assert!(unreserved(&scheduler) <= allowed);
            prop_assert!(background <= rules.background_workers + rules.high_borrow);
            prop_assert!(background + running(Class::Foreground) <= workers);
            for level in Priority::ALL {
                prop_assert!(scheduler.lines[level as usize].len() == 0 || !scheduler.has_worker_for(level));
            }
        }
    }
}
