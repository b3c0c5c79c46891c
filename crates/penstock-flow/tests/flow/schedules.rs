//! `schedule`: what loads, and when it is due.

use std::time::Duration;

use penstock_flow::definition::schedule::{CatchUp, Overlap, Trigger};
use penstock_flow::events::Router;
use penstock_flow::{Schedule, Timestamp};

use crate::runner::*;

fn file(schedule: &str, options: &str) -> String {
    let metadata = format!("'0.1.0', metadata: {{penstock: {{schedule: {{{options}}}}}}}}}");
    source(&format!("do: []\nschedule: {{{schedule}}}")).replace("'0.1.0'}", &metadata)
}

#[track_caller]
fn schedule(schedule: &str, options: &str) -> Schedule {
    load_file(&file(schedule, options)).unwrap_or_else(|invalid| panic!("{invalid}")).schedule.unwrap()
}

fn time(text: &str) -> Timestamp {
    Timestamp::from_micros(format!("{text}Z").parse::<jiff::Timestamp>().unwrap().as_microsecond())
}

/// The next times in UTC, by day and time.
fn due(cron: &str, zone: &str, from: &str, count: usize) -> String {
    let schedule = schedule(&format!("cron: '{cron}'"), &format!("timezone: {zone}"));
    let times = std::iter::successors(Some(time(from)), |last| schedule.next_after(at(0), *last));
    Vec::from_iter(times.skip(1).take(count).map(|it| it.to_string()[8..16].to_owned())).join(" ")
}

#[test]
fn a_range_may_wrap_around_and_a_day_matches_by_its_date_or_its_weekday() {
    // The first of January 2030 is a Tuesday.
    for (cron, expected) in [
        ("0 9 * * fri-mon", "04T09:00 05T09:00 06T09:00 07T09:00 11T09:00"),
        ("0 9 * * 6-0,3", "02T09:00 05T09:00 06T09:00 09T09:00 12T09:00"),
        ("0 9 * * 7-1", "06T09:00 07T09:00 13T09:00 14T09:00 20T09:00"),
        ("0 21-3/2 * * *", "01T01:00 01T03:00 01T21:00 01T23:00 02T01:00"),
        ("0 58-1 9 * * *", "01T09:00 01T09:01 01T09:58 01T09:59 02T09:00"),
        ("0 9 30-1 DEC-feb *", "01T09:00 30T09:00 31T09:00 01T09:00 01T09:00"),
        ("0 9 13 * fri", "04T09:00 11T09:00 13T09:00 18T09:00 25T09:00"),
        ("0 9 */10 * fri", "01T09:00 04T09:00 11T09:00 18T09:00 21T09:00"),
        ("0 9 1-7 * +sat-mon", "05T09:00 06T09:00 07T09:00 02T09:00 03T09:00"),
    ] {
        assert_eq!(due(cron, "UTC", "2030-01-01T00:00:00", 5), expected, "{cron}");
    }
    for cron in ["0 24-2 * * *", "0 9 * * 8-1", "0 22-2/0 * * *", "0 9 5-0 * *"] {
        assert!(load_file(&file(&format!("cron: '{cron}'"), "")).is_err(), "{cron}");
    }
}

#[test]
fn cron_is_read_in_its_zone_and_is_never_due_at_the_time_given() {
    assert_eq!(due("0 9 * * mon-FRI", "asia/kolkata", "2030-01-04T03:30:00", 2), "07T03:30 08T03:30");
    assert_eq!(due("0 9 * * *", "UTC", "2030-01-04T08:59:59.999", 1), "04T09:00");
    assert_eq!(due("0 9 * * *", "UTC", "2030-01-04T09:00:00.001", 1), "05T09:00");
    assert_eq!(due("@daily", "Europe/Berlin", "2030-01-04T12:00:00", 1), "04T23:00");
    assert_eq!(due("0 0/20 * * * *", "UTC", "2030-01-04T12:00:00", 2), "04T12:20 04T12:40");
}

#[test]
fn a_time_that_the_clocks_skip_is_due_once_when_the_gap_ends() {
    // Berlin goes from 02:00 to 03:00 at 01:00 UTC.
    let spring = |cron, count| due(cron, "Europe/Berlin", "2030-03-30T23:59:00", count);
    assert_eq!(spring("30 2 * * *", 2), "31T01:00 01T00:30");
    assert_eq!(spring("*/20 2 * * *", 2), "31T01:00 01T00:00");
    assert_eq!(spring("0 1,2,3,4 * * *", 3), "31T00:00 31T01:00 31T02:00");
    assert_eq!(spring("30 * * * *", 3), "31T00:30 31T01:30 31T02:30");
}

#[test]
fn a_time_that_the_clocks_repeat_is_due_once_unless_every_hour_is() {
    // Berlin goes from 03:00 to 02:00 at 01:00 UTC.
    let autumn = |cron, count| due(cron, "Europe/Berlin", "2030-10-26T23:59:00", count);
    assert_eq!(autumn("30 2 * * *", 2), "27T00:30 28T01:30");
    assert_eq!(autumn("*/30 2 * * *", 3), "27T00:00 27T00:30 28T01:00");
    assert_eq!(autumn("30 * * * *", 3), "27T00:30 27T01:30 27T02:30");
    assert_eq!(due("30 2 * * *", "Europe/Berlin", "2030-10-27T01:10:00", 1), "28T01:30");
}

#[test]
fn every_counts_whole_periods_from_its_anchor() {
    let every = schedule("every: PT10S", "");
    let next = [0, 4999, 5000, 14_999, 15_000].map(|millis| every.next_after(at(5000), at(millis)));
    assert_eq!(next, [15_000, 15_000, 15_000, 15_000, 25_000].map(|millis| Some(at(millis))));
    assert_eq!(every.next_after(at(0), Timestamp::MAX), None);
    assert_eq!(schedule("cron: '* * * * *'", "").next_after(at(0), Timestamp::MAX), None);
}

#[test]
fn the_latest_time_is_the_last_that_stepping_would_reach() {
    let zone = "timezone: Europe/Berlin";
    let crons = ["30 2 * * *", "*/20 2 * * *", "*/25 * * * *"].map(|cron| schedule(&format!("cron: '{cron}'"), zone));
    for schedule in crons.into_iter().chain([schedule("every: PT7M", "")]) {
        for from in ["2030-03-30T23:00:00", "2030-10-26T23:00:00"].map(time) {
            for until in (0..30).map(|step| from + Duration::from_secs(step * 600)) {
                let steps = std::iter::successors(Some(from), |last| schedule.next_after(at(0), *last)).skip(1);
                assert_eq!(schedule.latest_until(at(0), from, until), steps.take_while(|it| *it <= until).last());
            }
        }
    }
    let centuries = schedule("cron: '* * * * * *'", zone).latest_until(at(0), at(0), time("2530-06-01T01:02:03.5"));
    assert_eq!(centuries, Some(time("2530-06-01T01:02:03")));
}

#[test]
fn options_have_their_defaults_and_each_kind_describes_itself() {
    let terms = |it: Schedule| (it.to_string(), it.overlap, it.catch_up, it.input.to_json());
    assert_eq!(
        terms(schedule("every: {minutes: 90}", "")),
        ("every 1h 30m".into(), Overlap::Skip, CatchUp::Latest, "{}".into())
    );
    let given = schedule("cron: 0  2 * * *", "timezone: Europe/Lisbon, overlap: Cancel, catchUp: none, input: [1]");
    assert_eq!(terms(given), ("cron 0 2 * * * (Europe/Lisbon)".into(), Overlap::Cancel, CatchUp::None, "[1]".into()));
    let on = schedule("on: {any: [with: {type: a}, with: {source: b}]}", "");
    assert_eq!((on.to_string().as_str(), on.overlap), ("on a, a matching event", Overlap::Allow));
    let after = schedule("after: PT1M", "");
    assert!(matches!(after.trigger, Trigger::After(delay) if delay.as_secs() == 60));
    assert_eq!((after.to_string().as_str(), after.next_after(at(0), at(0))), ("1m after each run", None));
    assert!(flow("do: []").schedule.is_none());
}

#[test]
fn an_event_matches_if_the_router_gives_it_a_topic_of_the_schedule() {
    let filters =
        "with: {type: 'a.*', data: '${ . > 1 }'}, {with: {type: b}, correlate: {k: {from: .data, expect: 7}}}";
    let flow = load_file(&file(&format!("on: {{any: [{filters}]}}"), "")).unwrap();
    let (mut router, on) = (Router::default(), flow.schedule.as_ref().unwrap());
    flow.patterns.iter().for_each(|pattern| assert!(router.learn(pattern.clone())));
    let event = |kind, data| json(&format!(r#"{{"type": "{kind}", "data": {data}}}"#));
    let starts = |(kind, data)| router.topics(&event(kind, data), at(0)).iter().any(|it| on.topics().contains(&it.0));
    assert_eq!([("ab", 2), ("ab", 1), ("b", 7), ("b", 8), ("c", 7)].map(starts), [true, false, true, false, false]);
    assert!(!flow.takes_messages() && flow.needs_store_at().is_none());
    assert_eq!(on.input_for(&event("b", 7), None), json("[7]"));
    let whole = schedule("on: {all: [with: {type: b}]}, read: envelope", "");
    assert_eq!(whole.input_for(&event("b", 7), None), json(r#"[{"type": "b", "data": 7}]"#));
}

#[test]
fn a_schedule_that_makes_no_sense_or_needs_state_across_events_is_refused() {
    for (schedule, options, words) in [
        ("", "", "needs one of"),
        ("cron: '* * *'", "", "five fields"),
        ("cron: '61 * * * *'", "", "invalid cron"),
        ("cron: '0 6 * * fri-mon *'", "", "the first is the seconds"),
        ("cron: '0 6 * * friday-monday'", "", "three letters"),
        ("cron: '0 0 30 2 *'", "", "no such time"),
        ("cron: '* * * * *'", "timezone: Europe/Lisboa", "unknown time zone"),
        ("every: PT0S", "", "at least a millisecond"),
        ("every: '${ .n }'", "", "not supported"),
        ("every: PT1S, cron: '* * * * *'", "", "both `cron` and `every` is not supported"),
        ("every: PT1S", "timezone: UTC", "`timezone` has no effect"),
        ("every: PT1S, read: raw", "", "`read` has no effect"),
        ("every: PT1S", "input: {day: '${ now }'}", "not supported"),
        ("after: PT1S", "overlap: allow", "`overlap` has no effect"),
        ("on: {any: []}", "input: 1", "`input` has no effect"),
        ("on: {all: [with: {type: a}, with: {type: b}]}", "", "several filters is not supported"),
        ("on: {any: [], until: 'true'}", "", "`schedule.on.until` is not supported"),
        ("on: {one: {with: {type: '${ . == $vars.a }'}}}", "", "reads a variable"),
        ("on: {one: {with: {type: a}, correlate: {k: {from: .id}}}}", "", "`correlate`"),
    ] {
        let found = diagnostics(&file(schedule, options));
        assert!(found.len() == 1 && found[0].message.contains(words), "{schedule}: {found:#?}");
    }
    let alone = file("", "overlap: skip").replace("schedule: {}\n", "");
    assert!(diagnostics(&alone)[0].message.contains("without a `schedule`"));
}

#[test]
fn a_step_that_is_larger_than_its_field_gets_advice() {
    for (cron, count) in [("*/90 * * * *", 1), ("0 */36 * * *", 1), ("0 0 */45 * *", 1), ("*/60 */24 * * *", 0)] {
        let advice = flow(&format!("schedule: {{cron: '{cron}'}}\ndo: [a: {{set: {{a: 1}}}}]")).advice;
        assert_eq!(advice.iter().filter(|it| it.message.contains("larger than its field")).count(), count, "{cron}");
    }
}
