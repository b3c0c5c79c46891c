//! Raising, catching and retrying.

use std::collections::BTreeSet;
use std::sync::Arc;

use penstock_flow::Value;
use uuid::Uuid;

use crate::runner::{Run, assert_fault, assert_output, flow, refused};

const RAISE: &str = "raise: {error: {type: 'urn:jam', status: 409, title: Jam, detail: tray}}";

fn is_caught(failing: &str, catch: &str) -> bool {
    Run::new(&format!("- t: {{try: [a: {{{failing}}}], catch: {{{catch}}}}}"), "7").finish().is_ok()
}

/// Runs an action that never succeeds under this policy, and gives the times of its calls.
fn attempts(retry: &str, with: &str, settings: &str) -> Vec<u64> {
    let body = format!(
        "- t:
            try: [a: {{call: act, with: {{fails: 999, {with}}}}}]
            catch: {{retry: {{{retry}}}}}
            metadata: {{penstock: {{{settings}}}}}"
    );
    let mut run = Run::new(&body, "{}");
    assert_eq!(run.finish().unwrap_err().instance.unwrap(), "/do/0/t/try/0/a");
    run.call_times()
}

#[test]
fn every_published_uri_of_a_standard_error_matches_it() {
    let matches = |uri: &str| is_caught("set: '${ error }'", &format!("errors: {{with: {{type: '{uri}'}}}}"));
    for host in ["open-workflow-specification.org", "serverlessworkflow.io"] {
        for path in ["spec/1.0.0/errors", "spec/1.0.3/errors", "dsl/errors/types", "errors/types", "errors"] {
            assert!(matches(&format!("https://{host}/{path}/expression")));
            assert!(!matches(&format!("https://{host}/{path}/runtime")));
        }
    }
    assert!(!matches("https://shop.test/errors/expression"));
    assert!(!matches("https://serverlessworkflow.io/spec/2.0.0/errors/expression"));
}

#[test]
fn a_raised_error_keeps_what_its_author_gave_and_omits_the_rest() {
    let body = "
        use: {errors: {old: {type: 'https://serverlessworkflow.io/errors/runtime', status: '${ .code }', instance: /mine}}}
        do:
          - t:
              try: [r: {input: {from: .inner}, raise: {error: old}}]
              catch: {do: [h: {set: '${ $error }'}]}";
    let expected = r#"{"type": "https://serverlessworkflow.io/errors/runtime", "status": 502, "instance": "/mine"}"#;
    assert_output(body, r#"{"inner": {"code": 502}}"#, expected);
    assert_fault("- r: {raise: {error: {type: 'urn:x', status: '${ -1 }'}}}", "{}", "expression", "/do/0/r");
}

#[test]
fn an_error_points_into_the_definition_with_no_pass_numbers() {
    let body = "- l: {for: {in: [0, 0, a]}, do: [skip: {set: {}}, bad: {set: '${ $item + 1 }'}]}";
    assert_fault(body, "{}", "expression", "/do/0/l/do/1/bad");
    assert_fault("input: {from: error}\ndo: []", "{}", "expression", "/input");
    assert_fault("output: {schema: {document: false}}\ndo: []", "{}", "validation", "/output");
}

#[test]
fn a_filter_needs_every_field_to_be_equal() {
    let matches = |with: &str| is_caught(RAISE, &format!("errors: {{with: {{{with}}}}}"));
    assert!(matches("type: 'urn:jam', status: 409, title: Jam, detail: tray, instance: /do/0/t/try/0/a"));
    assert!(matches("details: tray"));
    assert!(!matches("type: 'urn:jam', status: 500"));
    assert!(!matches("title: J.*"));
    assert!(!matches("details: other"));
    refused("- t: {try: [], catch: {errors: {with: {code: 1}}}}", "unknown key `code`");
}

#[test]
fn guards_see_the_error_and_the_try_tasks_input() {
    assert!(is_caught(RAISE, "when: .status == 409 and $error.title == \"Jam\" and $input == 7"));
    assert!(is_caught(RAISE, "as: e, when: $e.status, exceptWhen: $e.status == 500"));
    assert!(!is_caught(RAISE, "when: .status == 500"));
    assert!(!is_caught(RAISE, "when: 'true', exceptWhen: .status == 409"));
}

#[test]
fn a_handler_starts_from_the_try_tasks_input_and_earlier_exports_stay() {
    let tried = format!("try: [a: {{set: [1], export: {{as: .}}}}, r: {{{RAISE}}}], input: {{from: .n}}");
    let handler = "do: [h: {do: [deep: {set: '${ [., $context, $error.status] }'}]}]";
    assert_output(&format!("- t: {{{tried}, catch: {{{handler}}}}}"), r#"{"n": 7}"#, "[7, [1], 409]");
    assert_output(&format!("- t: {{{tried}, catch: {{}}}}"), r#"{"n": 7}"#, "7");
}

#[test]
fn an_error_in_a_handler_goes_outward() {
    let body = format!("- t: {{try: [r: {{{RAISE}}}], catch: {{do: [h: {{set: '${{ error }}'}}]}}}}");
    assert_fault(&body, "{}", "expression", "/do/0/t/catch/do/0/h");
}

#[test]
fn a_count_allows_that_many_retries_and_no_limit_allows_any() {
    assert_eq!(attempts("limit: {attempt: {count: 0}}", "", "").len(), 1);
    assert_eq!(attempts("limit: {attempt: {count: 2}}", "", "").len(), 3);
    let body = "- t: {try: [a: {call: act, with: {fails: 200}}], catch: {retry: {}}}";
    assert_eq!(assert_output(body, "{}", r#"{"fails": 200}"#).seen.calls.len(), 201);
}

#[test]
fn a_retry_reruns_the_list_from_the_same_input_and_counts_afresh_on_each_entry() {
    let body = "
        - l:
            for: {in: [a, b]}
            output: {as: '[., $context.runs]'}
            do:
              - t:
                  try:
                    - add: {set: '${ . + 1 }', export: {as: '$context | .runs += 1'}}
                    - flaky: {call: act, with: {fails: 2, n: '${ . }'}, output: {as: .n}}
                  catch: {retry: {limit: {attempt: {count: 2}}}}";
    assert_output(body, "0", "[2, 6]");
}

#[test]
fn pauses_grow_as_the_back_off_says() {
    let times = |backoff| attempts(&format!("delay: PT0.01S, limit: {{attempt: {{count: 4}}}}, {backoff}"), "", "");
    assert_eq!(times(""), [0, 10, 20, 30, 40]);
    assert_eq!(times("backoff: {constant: {}}"), [0, 10, 20, 30, 40]);
    assert_eq!(times("backoff: {linear: {}}"), [0, 10, 30, 60, 100]);
    assert_eq!(times("backoff: {exponential: {}}"), [0, 10, 30, 70, 150]);
    assert_eq!(flow("- t: {try: [], catch: {retry: {backoff: {linear: {step: 2}}}}}").advice.len(), 1);
}

#[test]
fn pauses_are_capped_and_never_overflow() {
    let last_pause = |delay, settings| {
        let retry = format!("delay: {delay}, backoff: {{exponential: {{}}}}, limit: {{attempt: {{count: 80}}}}");
        let times = attempts(&retry, "", settings);
        times[80] - times[79]
    };
    assert_eq!(last_pause("PT1S", ""), 3_600_000);
    assert_eq!(last_pause("PT2H", ""), 7_200_000);
    assert_eq!(last_pause("PT1S", "maxDelay: 5s"), 5_000);
}

#[test]
fn a_pause_that_the_server_asks_for_is_kept_up_to_the_cap() {
    let retry = "delay: PT0.01S, limit: {attempt: {count: 1}}";
    assert_eq!(attempts(retry, "retryAfter: 700", ""), [0, 700]);
    assert_eq!(attempts(retry, "retryAfter: 2", ""), [0, 10]);
    assert_eq!(attempts(retry, "retryAfter: 700", "maxDelay: 100ms"), [0, 100]);
}

#[test]
fn jitter_spreads_instances_over_its_range() {
    let retry = "{delay: PT1S, jitter: {from: PT0.1S, to: PT0.2S}}";
    let flow =
        Arc::new(flow(&format!("- t: {{try: [a: {{call: act, with: {{fails: 1}}}}], catch: {{retry: {retry}}}}}")));
    let pause = |id| {
        let mut run = Run::of(flow.clone(), Uuid::from_u128(id), Value::Null);
        run.finish().unwrap();
        run.millis
    };
    let pauses: BTreeSet<_> = (0..100).map(pause).collect();
    assert!((1100..1110).contains(pauses.first().unwrap()) && (1190..=1200).contains(pauses.last().unwrap()));
    assert!(pauses.len() > 40);
}

#[test]
fn the_handler_and_its_then_apply_only_once_retrying_stops() {
    let body = |handler| {
        format!(
            "- t:
                try: [a: {{call: act, with: {{fails: '${{ . }}'}}, output: {{as: '\"done\"'}}}}]
                catch: {{retry: {{limit: {{attempt: {{count: 1}}}}}}, then: sad, {handler}}}
                then: happy\n- sad: {{set: [sad, '${{ . }}'], then: end}}\n- happy: {{set: [happy, '${{ . }}']}}"
        )
    };
    assert_output(&body("do: [h: {set: '${ . + 1 }'}]"), "1", r#"["happy", "done"]"#);
    assert_output(&body("do: [h: {set: '${ . + 1 }'}]"), "2", r#"["sad", 3]"#);
    assert_output(&body(""), "2", r#"["sad", 2]"#);
}

#[test]
fn a_retry_guard_that_refuses_rethrows_the_error() {
    assert_eq!(attempts("when: .status == 500", "", "").len(), 1);
    assert_eq!(attempts("exceptWhen: $error.status == 503", "", "").len(), 1);
}

#[test]
fn an_attempt_that_overruns_is_cancelled_and_offered_to_its_own_catch() {
    let body = "
        - t:
            try: [a: {call: act, with: {takes: 50}}]
            catch:
              retry: {limit: {attempt: {count: 1, duration: PT0.02S}}}
              do: [h: {set: '${ [$error.status, $error.instance] }'}]";
    let run = assert_output(body, "{}", r#"[408, "/do/0/t"]"#);
    assert_eq!((run.call_times(), run.seen.cancelled.len(), run.millis), (vec![0, 120], 2, 140));
}

#[test]
fn no_retry_begins_after_the_overall_duration_and_no_run_is_cut_short_by_it() {
    assert_eq!(attempts("delay: PT0.01S, limit: {duration: PT0.1S}", "takes: 35", ""), [0, 45, 90]);
}

#[test]
fn a_retry_pauses_unless_its_delay_is_written_as_zero() {
    let times = |policy: &str, fails: u32| {
        let mut run = Run::new(
            &format!("- t: {{try: [a: {{call: act, with: {{fails: {fails}}}}}], catch: {{retry: {policy}}}}}"),
            "{}",
        );
        run.finish().unwrap();
        Vec::from_iter(run.call_times().windows(2).map(|pair| pair[1] - pair[0]))
    };
    assert_eq!(times("{}", 12), [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 51_200, 60_000, 60_000]);
    assert_eq!(times("{limit: {attempt: {count: 5}}}", 2), [100, 200]);
    assert_eq!(times("{delay: '${ {seconds: -1} }'}", 2), [100, 200]);
    assert_eq!(times("{backoff: {constant: {}}}", 3), [1000, 1000, 1000]);
    assert_eq!(times("{backoff: {linear: {}}}", 3), [1000, 2000, 3000]);
    assert_eq!(times("{backoff: {exponential: {}}}", 3), [1000, 2000, 4000]);
    assert_eq!(times("{delay: PT0S}", 2), [0, 0]);
}

#[test]
fn an_error_that_is_raised_again_stays_whole_and_a_retry_is_known_to_be_of_no_use() {
    let error = "{type: 'urn:jam', status: 409, title: Jam, detail: stuck}";
    let body = format!(
        "- t: {{try: [r: {{raise: {{error: {error}}}}}], catch: {{do: [again: {{raise: {{error: '${{ $error }}'}}}}]}}}}"
    );
    let mut run = Run::new(&body, "{}");
    assert_eq!(run.finish().unwrap_err().to_string(), "Jam (409) at /do/0/t/try/0/r: stuck");
    let stands_at = |run: &Run| Vec::from_iter(run.machine.activities().into_iter().map(|it| it.task.to_string()));
    assert_eq!(stands_at(&run), ["/do/0/t/catch/do/0/again"]);

    let retried = format!(
        "- t: {{try: [r: {{raise: {{error: {error}}}}}], catch: {{retry: {{limit: {{attempt: {{count: 1}}}}}}}}}}"
    );
    let mut run = Run::new(&retried, "{}");
    run.finish().unwrap_err();
    let awaited = Vec::from_iter(run.machine.activities().into_iter().map(|it| it.awaited));
    assert_eq!(awaited, [penstock_flow::machine::Awaited::Failure], "an operator's retry runs the list again");
    assert_fault("- r: {raise: {error: '${ .missing }'}}", "{}", "expression", "/do/0/r");
}
