//! Each kind of advice that a file draws: where it is given, where it is not, and how it is silenced.

use penstock_flow::lint::advice::Code;

use crate::runner::*;

const ACT: &str = "{call: act}";

fn with(settings: &str, body: &str) -> String {
    source(body).replacen("version:", &format!("metadata: {{penstock: {{{settings}}}}}, version:"), 1)
}

fn codes(settings: &str, body: &str) -> Vec<String> {
    let flow = load_file(&with(settings, body)).unwrap_or_else(|invalid| panic!("{invalid}"));
    flow.advice.into_iter().map(|it| it.code.unwrap()).collect()
}

fn zone(tasks: &str) -> String {
    format!("- z: {{metadata: {{penstock: {{persist: false}}}}, do: [{tasks}]}}")
}

fn each(tasks: &str) -> String {
    format!("- each: {{for: {{in: .rows}}, do: [{tasks}]}}")
}

#[test]
fn each_is_given_for_its_cause_and_not_for_the_cure_and_can_be_silenced() {
    let actions = |count| String::from_iter((0..count).map(|n| format!("- a{n}: {ACT}\n")));
    let (manual, low) = ("checkpoint: manual", "priority: low");
    let pair = |cause: &str, cure: &str| (cause.to_owned(), cure.to_owned());
    let timed = |span: &str| format!("a: {{call: act, timeout: {{after: {span}}}}}");
    let cases = [
        (Code::NoEffect, "", pair("- a: {set: 1, metadata: {pentock: {}}}", "- a: {set: 1, metadata: {mine: {}}}")),
        (
            Code::LikelyTypo,
            "",
            pair(
                "- a: {call: http, with: {method: psot, endpoint: 'http://a'}}",
                "- a: {call: http, with: {method: post, endpoint: 'http://a'}}",
            ),
        ),
        (Code::PlainText, "", pair("- a: {set: {b: $context.c}}", "- a: {set: {b: '${ $context.c }'}}")),
        (Code::PlainText, "", pair("- a: {set: {b: 'x ${ .c }'}}", "- a: {set: {b: '${ .c }'}}")),
        (Code::NotPortable, "", pair("- a: {wait: 7d}", "- a: {wait: P7D}")),
        (
            Code::UndeclaredSecret,
            "",
            pair("- a: {set: '${ $secrets.k }'}", "use: {secrets: [k]}\ndo: [a: {set: '${ $secrets.k }'}]"),
        ),
        (Code::Injection, "", pair("- a: {run: {shell: {command: '${ .a }'}}}", "- a: {run: {shell: {command: ls}}}")),
        (Code::LowTightDeadline, low, pair("timeout: {after: PT1M}\ndo: []", "timeout: {after: PT1H}\ndo: []")),
        (Code::WaitInZone, "", (zone("w: {wait: PT1S}"), zone(&timed("PT1S")))),
        (Code::SlowActionInZone, "", (zone(&timed("PT5M")), format!("- {}", timed("PT5M")))),
        (
            Code::SlowActionInZone,
            "",
            (format!("{}\nuse: {{functions: {{{}}}}}", zone("b: {call: a}"), timed("PT5M")), zone(&timed("PT5S"))),
        ),
        (Code::LongUnsavedStretch, manual, (actions(10), format!("{}- p: {{call: persist}}\n- b: {ACT}", actions(9)))),
        (
            Code::LongUnsavedStretch,
            manual,
            (each(&format!("a: {ACT}")), each(&format!("a: {ACT}, p: {{call: persist}}"))),
        ),
        (Code::FrequentPersist, "", (each("p: {call: persist}"), each("p: {call: persist, if: $index % 100 == 0}"))),
    ];
    for (code, settings, (cause, cure)) in cases {
        assert_eq!(codes(settings, &cause), [code.as_str()], "{cause}");
        assert_eq!(codes(settings, &cure), [""; 0], "{cure}");
        assert_eq!(codes(&format!("silence: [{code}], {settings}"), &cause), [""; 0], "{cause}");
    }
    assert_eq!(codes("", &format!("timeout: {{after: PT1M}}\ndo:\n{}", actions(10))), [""; 0]);
}

#[test]
fn a_code_may_stand_alone_in_any_spelling_and_an_unknown_one_is_refused() {
    assert_eq!(codes("silence: Not_Portable", "- a: {wait: 7d}"), [""; 0]);
    let found = diagnostics(&with("silence: [not-portabel]", "- a: {wait: P7D}"));
    assert!(found[0].message.contains("did you mean `not-portable`?"), "{found:?}");
}

#[test]
fn the_manual_has_every_code() {
    let manual = include_str!("../../../../docs/operations.md");
    Code::ALL.iter().for_each(|code| assert!(manual.contains(&format!("| `{code}` |")), "{code}"));
}
