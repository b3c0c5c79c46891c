//! `listen`: what it matches, when it ends, and what it outputs.

use penstock_flow::events::Router;
use penstock_flow::machine::Progress;

use crate::runner::*;

fn event(kind: &str, data: &str) -> String {
    format!(r#"{{"id": "1", "source": "https://shop.test/till", "type": "{kind}", "data": {data}}}"#)
}

/// The output, or `None` if it still listens. It is the same if the state is reloaded after every event.
#[track_caller]
fn hear(task: &str, events: &[(&str, &str)]) -> Option<String> {
    let outputs = [false, true].map(|reloads| {
        let mut run = Run::new(&format!("- it: {task}"), r#"{"order": 7, "least": 10}"#);
        let mut events = events.iter();
        loop {
            match run.turn() {
                Progress::Blocked { until: None } if run.actions_in_flight() == 0 => {
                    events.next().map(|(kind, data)| run.post(&event(kind, data), true))?;
                }
                other => {
                    if let Some(result) = run.follow(other) {
                        return Some(result.unwrap().to_json());
                    }
                }
            }
            if reloads {
                run.reload();
            }
        }
    });
    assert_eq!(outputs[0], outputs[1]);
    outputs[0].clone()
}

#[track_caller]
fn assert_hears(task: &str, events: &[(&str, &str)], expected: &str) {
    assert_eq!(hear(task, events).as_deref(), Some(expected));
    assert_eq!(hear(task, &events[..events.len() - 1]), None, "it ended early");
}

#[test]
fn the_output_is_an_array_in_the_order_of_arrival() {
    assert_hears("{listen: {to: {one: {with: {type: a}}}}}", &[("b", "1"), ("a", "2")], "[2]");
    assert_hears("{listen: {to: {any: [with: {type: a}, with: {type: b}]}}}", &[("c", "1"), ("b", "2")], "[2]");
    assert_hears("{listen: {to: {any: []}}}", &[("c", "1")], "[1]");
    assert_hears(
        "{listen: {to: {all: [with: {type: a}, with: {type: b}]}}}",
        &[("b", "1"), ("b", "2"), ("a", "3")],
        "[1,3]",
    );
}

#[test]
fn all_needs_a_distinct_event_for_each_filter() {
    assert_hears(
        "{listen: {to: {all: [with: {type: '.*'}, with: {type: a}]}}}",
        &[("a", "1"), ("b", "2"), ("a", "3")],
        "[1,3]",
    );
}

#[test]
fn an_event_is_read_as_data_as_an_envelope_or_raw() {
    let read =
        |how: &str| hear(&format!("{{listen: {{to: {{any: []}}, read: {how}}}}}"), &[("a", r#"{"n":1}"#)]).unwrap();
    assert_eq!(read("data"), r#"[{"n":1}]"#);
    assert_eq!(json(&read("envelope")), json(&format!("[{}]", event("a", r#"{"n":1}"#))));
    assert_eq!(read("raw"), r#"["eyJuIjoxfQ=="]"#);
}

#[test]
fn text_matches_as_itself_or_as_a_regex_on_the_whole_value() {
    let matches = |wanted: &str, kind| {
        hear(&format!("{{listen: {{to: {{one: {{with: {{type: '{wanted}'}}}}}}}}}}"), &[(kind, "1")]).is_some()
    };
    assert!(
        matches("a+b", "a+b") && matches("a+b", "aab") && matches("a(b", "a(b") && matches("x|shop\\..*", "shop.paid")
    );
    assert!(
        !matches("paid", "shop.paid")
            && !matches("shop|x", "shop.paid")
            && !matches("Paid", "paid")
            && !matches("a)|(b", "a")
    );
    assert!(!matches("user.paid", "user_paid") && !matches("1.00", "1000") && matches("user.paid", "user.paid"));
    assert!(matches("5..", "503") && matches("user.paid.*", "user.paid.v2"));
}

#[test]
fn a_predicate_tests_its_attribute_and_a_map_matches_as_a_subset() {
    let events = [
        ("a", r#""text""#),
        ("a", r#"{"n": 5}"#),
        ("a", r#"{"n": 11, "kind": "x"}"#),
        ("a", r#"{"n": 12, "kind": "y"}"#),
    ];
    assert_hears(
        "{listen: {to: {one: {with: {data: '${ .n > $input.least }'}}}}}",
        &events[..3],
        r#"[{"n":11,"kind":"x"}]"#,
    );
    assert_hears(
        "{listen: {to: {one: {with: {data: {kind: y, n: '${ . > 10 }'}}}}}}",
        &events,
        r#"[{"n":12,"kind":"y"}]"#,
    );
}

#[test]
fn correlation_compares_json_and_the_first_event_fixes_a_key_with_no_expect() {
    let expecting =
        "{listen: {to: {one: {with: {type: a}, correlate: {order: {from: .data.id, expect: '${ .order }'}}}}}}";
    assert_hears(expecting, &[("a", r#"{"id": "7"}"#), ("a", "{}"), ("a", r#"{"id": 7.0}"#)], r#"[{"id":7.0}]"#);
    let filter = |kind| format!("{{with: {{type: {kind}}}, correlate: {{room: {{from: .data}}}}}}");
    let paired = format!("{{listen: {{to: {{all: [{}, {}]}}}}}}", filter("a"), filter("b"));
    assert_hears(&paired, &[("a", "null"), ("a", "1"), ("b", "2"), ("b", "1")], "[1,1]");
}

#[test]
fn until_sees_the_results_so_far_or_waits_for_events_that_are_not_output() {
    assert_hears("{listen: {to: {any: [], until: 'add > 5'}}}", &[("a", "2"), ("a", "3"), ("a", "4")], "[2,3,4]");
    assert_hears("{listen: {to: {any: [], until: {one: {with: {type: z}}}}}}", &[("a", "1"), ("z", "2")], "[1]");
    let both = "{listen: {to: {any: [with: {type: a}], until: {all: [with: {type: y}, with: {type: z}]}}}}";
    assert_hears(both, &[("z", "1"), ("a", "2"), ("y", "3")], "[2]");
}

#[test]
fn foreach_handles_one_event_at_a_time_and_those_before_the_ending_event_first() {
    let body = "
        - it:
            listen: {to: {any: [with: {type: a}], until: {one: {with: {type: z}}}}}
            foreach:
              item: event
              do:
                - slow: {call: act, with: {takes: 100, n: '${ . + $event + $index }'}, then: exit}
                - never: {set: '${ error }'}
              output: {as: .n}
              export: {as: '{last: .}'}
            output: {as: '. + [$context.last]'}";
    let mut run = Run::new(body, "{}");
    run.turn();
    for (kind, data) in [("a", "10"), ("a", "20"), ("z", "0"), ("a", "30")] {
        run.post(&event(kind, data).replace(r#""id": "1""#, &format!(r#""id": "{data}""#)), false);
    }
    assert_eq!((run.finish(), run.call_times()), (Ok(json("[20, 41, 41]")), vec![0, 100]));
    assert_ne!(run.keys()[0], run.keys()[1]);
}

#[test]
fn end_in_foreach_ends_the_flow() {
    let task =
        "{listen: {to: {any: [], until: 'false'}}, foreach: {do: [stop: {if: '. == 2', set: '${ . }', then: end}]}}";
    assert_hears(task, &[("a", "1"), ("a", "2")], "2");
}

#[test]
fn an_event_is_taken_once_and_one_that_is_not_wanted_yet_waits() {
    let body = "
        - both: {fork: {branches: [x: {listen: {to: {one: {with: {type: a}}}}}, y: {listen: {to: {one: {with: {type: a}}}}}]}}
        - then: {listen: {to: {one: {with: {type: b}}}}, output: {as: '$input + [.]'}}";
    let mut run = Run::new(body, "{}");
    [("b", "0"), ("a", "1"), ("a", "2")].iter().for_each(|it| run.post(&event(it.0, it.1), true));
    assert_eq!((run.finish(), run.inbox.len()), (Ok(json("[[1], [2], [0]]")), 0));
}

#[test]
fn a_published_event_that_the_instance_s_own_test_turns_down_is_dropped() {
    let mut run = Run::new("- it: {listen: {to: {one: {with: {type: a, data: '${ . > $input }'}}}}}", "5");
    run.post(&event("a", "1"), false);
    run.post(&event("a", "2"), true);
    run.turn();
    assert_eq!(run.inbox.iter().map(|message| message.position).collect::<Vec<_>>(), [2]);
}

#[test]
fn after_downtime_an_event_wins_if_it_came_in_time_and_only_then() {
    let listen = "listen: {to: {any: []}}";
    let guarded = format!(
        "- it: {{try: [a: {{{listen}, timeout: {{after: PT1S}}}}], catch: {{do: [late: {{set: '${{ 0 }}'}}]}}}}"
    );
    let raced = format!(
        "- it: {{fork: {{compete: true, branches: [a: {{{listen}}}, b: {{wait: PT1S, output: {{as: '0'}}}}]}}}}"
    );
    for (body, arrives, expected) in
        [(&guarded, 999, "[7]"), (&guarded, 1001, "0"), (&raced, 999, "[7]"), (&raced, 1001, "0")]
    {
        let mut run = Run::new(body, "{}");
        run.turn();
        run.millis = arrives;
        run.post(&event("a", "7"), true);
        run.millis = 60_000;
        run.reload();
        assert_eq!(run.finish(), Ok(json(expected)), "{body} at {arrives}");
    }
}

#[test]
fn a_stray_event_does_not_put_off_a_timeout() {
    let mut run = Run::new("- it: {listen: {to: {one: {with: {type: a}}}}, timeout: {after: PT1S}}", "{}");
    run.turn();
    run.post(&event("b", "1"), true);
    run.millis = 5000;
    assert!(matches!(run.turn(), Progress::Faulted(fault) if fault.status == 408));
}

#[test]
fn a_publisher_and_a_listener_arrive_at_the_same_topic() {
    let body =
        "- it: {listen: {to: {one: {with: {type: 'shop\\..*'}, correlate: {k: {from: .data, expect: '${ . }'}}}}}}";
    let mut run = Run::new(body, r#"{"a": 1, "b": [2]}"#);
    run.turn();
    let mut router = Router::default();
    run.machine.flow().patterns.iter().for_each(|pattern| assert!(router.learn(pattern.clone())));
    let mut topics = |kind, data| router.topics(&json(&event(kind, data)), at(0));
    assert_eq!(topics("shop.paid", r#"{"b": [2.0], "a": 1}"#), run.machine.topics());
    assert_ne!(topics("shop.paid", r#"{"b": [2], "a": "1"}"#), run.machine.topics());
    assert_eq!((topics("bank.paid", "1"), topics("shop.paid", "null")), (vec![], vec![]));
}

#[test]
fn a_listen_that_makes_no_sense_is_refused() {
    refused("- a: {listen: {to: {one: {with: {type: a}}, until: 'true'}}}", "`until` goes only with `any`");
    refused("- a: {listen: {to: {all: []}}}", "at least one filter");
    refused("- a: {listen: {to: {one: {with: {}}}}}", "at least one attribute");
    refused("- a: {listen: {to: {one: {with: {type: '${ nope }'}}}}}", "nope");
    refused(
        "- a: {listen: {to: {one: {with: {type: a}, correlate: {k: {from: $input}}}}}}",
        "`from` cannot read `$input`",
    );
    let advised = flow("- a: {listen: {to: {one: {with: {tpye: a}}}}}");
    assert_eq!(advised.advice[0].help.as_deref(), Some("did you mean `type`?"));
}

#[test]
fn an_expression_in_a_filter_decides_if_it_is_boolean_and_is_otherwise_compared() {
    let event = r#"{"type": "a", "subject": "7", "tenant": 7, "data": {"order": "o-1", "n": 0, "paid": false}}"#;
    for (with, matches) in [
        ("subject: '${ $input.id | tostring }'", true),
        ("subject: '${ $input.id }'", true),
        ("subject: 7", true),
        ("subject: '${ $input.order }'", false),
        ("subject: '${ \"8\" }'", false),
        ("subject: '${ \".*\" }'", false),
        ("subject: '${ length == 1 }'", true),
        ("subject: '${ length }'", false),
        ("dataschema: '${ $input.missing }'", false),
        ("tenant: '${ $input.id }'", true),
        ("tenant: '${ $input.id + 1 }'", false),
        ("data: '${ .order }'", true),
        ("data: '${ .paid }'", false),
        ("data: '${ $input.id as $id | .n }'", true),
        ("data: '${ $input | {order} }'", false),
        ("data: {order: '${ $input.order }'}", true),
        ("data: {order: '${ $input | .order | ascii_upcase }'}", false),
        ("data: {order: '${ \"o-\\($input.id)\" }'}", false),
        ("data: {order: '${ length }'}", true),
        ("data: {order: '${ $input.other // error(\"none\") }'}", false),
        ("data: {n: '${ $input.order // error(\"none\") }'}", false),
        ("data: {n: '${ first($input.order) }'}", false),
        ("data: {n: '${ $input.id }'}", false),
    ] {
        let body = format!("- l: {{listen: {{to: {{one: {{with: {{type: a, {with}}}}}}}}}}}");
        let mut run = Run::new(&body, r#"{"id": 7, "order": "o-1"}"#);
        run.post(event, true);
        assert_eq!(matches!(run.turn(), penstock_flow::machine::Progress::Completed(_)), matches, "{with}");
    }
}

/// The task is in a `try` that retries after 100 ms. Each event is sent at its time, with its number as its id and its data.
fn retried(task: &str, events: &[(u64, &str)]) -> Run {
    let mut run = Run::new(&format!("- t: {{try: [it: {task}], catch: {{retry: {{delay: PT0.1S}}}}}}"), "{}");
    for (number, (millis, kind)) in events.iter().enumerate() {
        run.run_until(*millis);
        run.reload();
        run.post(&format!(r#"{{"id": "{number}", "source": "/s", "type": "{kind}", "data": {number}}}"#), true);
    }
    run
}

const ROWS: &str = "listen: {to: {any: [with: {type: row}], until: {one: {with: {type: end}}}}}, \
    foreach: {do: [save: {call: act, with: {n: '${ . }', fails: '${ if . == 1 then 2 else 0 end }'}}], output: {as: .n}}";

#[test]
fn a_retry_handles_again_the_event_that_failed_under_its_key_and_keeps_the_earlier_outputs() {
    let mut run = retried(&format!("{{{ROWS}}}"), &[(0, "row"), (0, "row"), (50, "row"), (150, "end")]);
    assert_eq!((run.finish(), run.numbers()), (Ok(json("[0, 1, 2]")), json("[0, 1, 1, 1, 2]")));
    assert_eq!(run.keys()[1], run.keys()[3]);
}

#[test]
fn an_unfinished_listen_stays_subscribed_during_the_pause() {
    let mut run = retried(&format!("{{{ROWS}}}"), &[(0, "row"), (0, "row")]);
    let topics = run.machine.topics();
    run.run_until(50);
    assert_eq!((run.numbers(), run.machine.topics(), topics.len()), (json("[0, 1]"), topics, 2));
}

#[test]
fn a_retry_after_a_timeout_keeps_the_events_that_were_collected() {
    let both = "{listen: {to: {all: [with: {type: a}, with: {type: b}]}}, timeout: {after: PT1S}}";
    assert_eq!(retried(both, &[(0, "a"), (2500, "b")]).finish(), Ok(json("[0, 1]")));
}

#[test]
fn a_retry_that_expects_other_values_begins_afresh() {
    let filter = |kind| {
        format!(
            "{{with: {{type: {kind}}}, correlate: {{n: {{from: '.data / 2 | floor + 1', expect: '${{ $task.attempt }}'}}}}}}"
        )
    };
    let both = format!("{{listen: {{to: {{all: [{}, {}]}}}}, timeout: {{after: PT1S}}}}", filter("a"), filter("b"));
    assert_eq!(retried(&both, &[(0, "a"), (0, "c"), (1500, "b"), (1500, "a")]).finish(), Ok(json("[2, 3]")));
}

#[test]
fn a_try_that_gives_up_forgets_its_unfinished_listen() {
    let body = "- outer: {catch: {retry: {}}, try: [
        t: {catch: {retry: {delay: PT0.1S, limit: {attempt: {count: 1}}}, do: [none: {set: {}}]}, try: [
            first: {call: act, with: {fails: '${ if $task.attempt == 1 then 0 else 9 end }'}},
            it: {listen: {to: {all: [with: {type: a}, with: {type: b}]}}, timeout: {after: PT1S}}]},
        rest: {wait: PT1H}]}";
    let mut run = Run::new(&body.replace('\n', ""), "{}");
    run.run_until(0);
    run.post(&event("a", "1"), true);
    run.run_until(1050);
    assert_eq!(run.machine.topics().len(), 1);
    run.run_until(1200);
    assert_eq!(run.machine.topics(), []);
}

#[test]
fn a_listen_that_has_taken_nothing_stays_subscribed_during_the_pause() {
    let mut run = retried("{listen: {to: {one: {with: {type: a}}}}, timeout: {after: PT1S}}", &[]);
    run.run_until(500);
    let topics = run.machine.topics();
    run.run_until(1050);
    assert_eq!((run.machine.topics(), topics.len()), (topics, 1));
}

#[test]
fn an_error_that_an_inner_handler_raises_again_loses_no_event() {
    let inner = format!(
        "{{try: [rows: {{{ROWS}}}], catch: {{do: [log: {{call: act, with: {{n: 9, takes: 10}}}}, \
            again: {{raise: {{error: {{type: 'urn:again', status: 500}}}}}}]}}}}"
    );
    let mut run = retried(&inner, &[(0, "row"), (0, "row"), (50, "row"), (150, "end")]);
    assert_eq!((run.finish(), run.numbers()), (Ok(json("[0, 1, 2]")), json("[0, 1, 9, 1, 9, 1, 2]")));
}

#[test]
fn a_migration_during_the_pause_keeps_the_events_or_is_refused() {
    let mut run = retried(&format!("{{{ROWS}}}"), &[(0, "row"), (0, "row"), (50, "end")]);
    let body =
        |name: &str, rows: &str| format!("- t: {{try: [{name}: {{{rows}}}], catch: {{retry: {{delay: PT0.1S}}}}}}");
    for edited in [body("rows", ROWS), body("it", &ROWS.replace("type: row", "type: line"))] {
        assert!(run.migrate(&edited, "").unwrap_err()[0].problem.starts_with("`t/it` has events to go on with"));
    }
    run.migrate(&body("rows", ROWS), "it=rows").unwrap();
    assert_eq!(run.finish(), Ok(json("[0, 1]")));
}

#[test]
fn a_listen_is_not_kept_through_a_clean_up_or_a_handler_that_raises_nothing() {
    let (listen, rest) = ("listen: {to: {one: {with: {type: a}}}}", "catch: {do: [rest: {wait: PT0.5S}]}");
    let limit = "timeout: {after: PT1S}";
    for task in [
        format!("{{try: [l: {{{listen}, {limit}}}], {rest}}}"),
        format!("{{try: [l: {{{listen}}}], {rest}, {limit}, metadata: {{penstock: {{catchCancel: true}}}}}}"),
    ] {
        let mut run = retried(&task, &[]);
        run.run_until(1200);
        assert_eq!(run.machine.topics(), [], "{task}");
    }
}

#[test]
fn a_listen_without_tasks_keeps_its_events_when_a_migration_renames_it_during_the_pause() {
    let both = "{listen: {to: {all: [with: {type: a}, with: {type: b}]}}, timeout: {after: PT1S}}";
    let mut run = retried(both, &[(0, "a"), (1050, "b")]);
    run.migrate(&format!("- t: {{try: [both: {both}], catch: {{retry: {{delay: PT0.1S}}}}}}"), "it=both").unwrap();
    run.run_until(1099);
    assert_eq!((run.finish(), run.millis), (Ok(json("[0, 1]")), 1100));
}

#[test]
fn a_computed_boolean_is_compared_with_a_field_that_it_does_not_read() {
    let task =
        |wanted| format!("{{listen: {{to: {{one: {{with: {{data: {{open: '${{ $input.order {wanted} 7 }}'}}}}}}}}}}}}");
    let [open, shut, neither] = [r#"{"open": true}"#, r#"{"open": false}"#, "{}"].map(|data| ("door", data));
    assert_hears(&task("=="), &[shut, neither, open], r#"[{"open":true}]"#);
    assert_hears(&task("!="), &[open, neither, shut], r#"[{"open":false}]"#);
}
