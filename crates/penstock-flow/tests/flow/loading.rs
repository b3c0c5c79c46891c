//! Reading a file, and what its author is told when it is wrong.

use penstock_flow::expr::bounds::Bounds;
use penstock_flow::{Severity, render};

use crate::runner::{DOCUMENT, assert_output, diagnostics, flow, load_file, refused, source};

fn places(source: &str) -> Vec<(usize, usize)> {
    diagnostics(source).iter().map(|it| (it.line, it.column)).collect()
}

#[test]
fn an_error_shows_its_place_once_with_the_line_and_a_suggestion() {
    let error = refused("- pay:\n    set: {}\n    otuput: {as: .}", "unknown key");
    let expected = [
        "error: unknown key `otuput`",
        " --> order.yaml:5:5",
        "  |",
        "5 |     otuput: {as: .}",
        "  |     ^^^^^^ in task `pay`",
        "  |",
        "  = help: did you mean `output`?",
    ];
    assert_eq!(render(&error, "order.yaml", false), expected.join("\n"));
}

#[test]
fn an_error_far_along_a_line_keeps_its_true_column() {
    let error = refused(&format!("- a: {{set: {{a: {}}}, oops: 1}}", "é".repeat(5000)), "unknown key");
    let shown = render(&error, "order.yaml", false);
    assert_eq!(shown.matches("order.yaml").count(), 1);
    assert!(shown.contains("order.yaml:3:5019") && shown.contains("oops: 1") && shown.len() < 800, "{shown}");
}

#[test]
fn a_misspelt_key_or_name_gets_one_error_and_a_suggestion() {
    let mistakes = [
        ("- a: {swich: [b: {then: end}]}", "switch"),
        ("- a: {fro: {in: [1]}, do: []}", "for"),
        ("- a: {try: [], cacth: {}}", "catch"),
        ("- a: {set: {}, then: shipp}\n- ship: {set: {}}", "ship"),
        ("- a: {call: htpp}", "http"),
        ("- a: {call: atc}", "act"),
        ("- a: {call: http, with: {method: get, endpiont: 'http://shop.test'}}", "endpoint"),
        ("- a: {run: {shell: {command: date}, return: stdot}}", "stdout"),
        ("- a: {set: '${ $contxt }'}", "$context"),
        ("- a: {set: '${ .a | lenght }'}", "length"),
        ("- a: {wait: {second: 1}}", "seconds"),
        ("- a: {emit: {event: {with: {tpye: t}}}}", "type"),
        ("- a: {try: [], catch: {retry: {}}, metadata: {penstock: {maxdelay: 1s}}}", "maxDelay"),
        ("do: []\ntimeuot: {after: PT1S}", "timeout"),
        ("use: {errors: {noStock: {type: 'urn:x', status: 409}}}\ndo: [a: {raise: {error: nostock}}]", "noStock"),
        ("use: {retries: {gentle: {}}}\ndo: [a: {try: [], catch: {retry: gentel}}]", "gentle"),
        ("use: {timeouts: {brief: {after: PT1S}}}\ndo: [a: {set: {}, timeout: breif}]", "brief"),
        ("use: {functions: {charge: {set: {}}}}\ndo: [a: {call: chrage}]", "charge"),
    ];
    for (body, meant) in mistakes {
        let error = refused(body, "");
        assert_eq!(error.help, Some(format!("did you mean `{meant}`?")), "{body}");
        assert_eq!(Some(&*error.excerpt), source(body).lines().nth(error.line - 1));
    }
}

#[test]
fn all_errors_come_at_once_in_the_order_of_the_file() {
    let body = "
        do:
          - a: {set: '${ .a | nope }', then: nowhere}
          - b: {wait: P1Y, if: $absent}
          - c:
              call: grpc
        use: {retries: {r: {delya: PT1S}}}";
    assert_eq!(places(&source(body)), [(4, 23), (4, 38), (5, 15), (5, 24), (7, 13), (8, 21)]);
}

#[test]
fn an_error_inside_an_expression_points_at_its_token() {
    assert_eq!(places(&source("- a:\n    set: |\n      ${ .a\n         | nope }")), [(6, 12)]);
    assert_eq!(places(&source(r#"- a: {set: "${ \"é\" | nope }"}"#)), [(3, 24)]);
}

#[test]
fn a_missing_feature_is_refused_by_name() {
    let http = |policy| {
        format!(
            "- a: {{call: http, with: {{method: get, endpoint: {{uri: 'http://a.test', authentication: {policy}}}}}}}"
        )
    };
    let oauth = |fields| http(format!("{{oauth2: {{authority: 'http://a.test', {fields}}}}}"));
    let features = [
        ("- a: {call: grpc, with: {}}", "grpc"),
        ("- a: {call: asyncapi, with: {}}", "asyncapi"),
        ("- a: {call: mcp, with: {}}", "mcp"),
        ("- a: {call: a2a, with: {}}", "a2a"),
        ("- a: {run: {script: {language: ruby, code: a}}}", "ruby"),
        ("- a: {call: 'log:1.0.0@default'}", "catalog"),
        ("- a: {run: {container: {image: a}}}", "container"),
        ("- a: {do: [], metadata: {penstock: {limit: '${ .api }'}}}", "limit"),
        ("- a: {listen: {to: {one: {with: {type: io.serverlessworkflow.task.started.v1}}}}}", "lifecycle"),
        ("- a: {set: {}, input: {schema: {format: avro, document: {}}}}", "avro"),
        ("- a: {set: {}, input: {schema: {resource: {endpoint: 'http://a.test'}}}}", "resource"),
        (&oauth("grant: authorization_code, client: {id: a}"), "authorization_code"),
        (&oauth("grant: client_credentials, client: {id: a, authentication: client_secret_jwt}"), "client_secret_jwt"),
        (&oauth("grant: client_credentials, client: {id: a}, subject: {token: a, type: b}"), "subject"),
        ("do: []\nuse: {catalogs: {}}", "catalogs"),
        ("do: []\nevaluate: {mode: loose}", "loose"),
        ("do: []\nevaluate: {language: js}", "js"),
    ];
    for (body, feature) in features {
        assert!(refused(body, feature).message.ends_with("is not supported"), "{body}");
    }
}

#[test]
fn any_version_1_0_of_the_dsl_loads_and_no_other() {
    let loads = |version| load_file(&source("do: []").replace("1.0.3", version)).is_ok();
    assert!(["1.0.0", "1.0.9", "1.0.0-alpha5"].into_iter().all(loads));
    assert!(!["0.8", "1.0", "1.1.0", "2.0.0"].into_iter().any(loads));
}

#[test]
fn scalars_are_read_as_yaml_1_2() {
    let body = "- a: {set: {on: no, 1: ~, id: 18446744073709551615, day: 2030-01-01, at: 12:30, n: 1_000, x: 0x10, q: '1', f: 1e3}}";
    let expected = r#"{"on": "no", "1": null, "id": 18446744073709551615, "day": "2030-01-01", "at": "12:30",
        "n": "1_000", "x": 16, "q": "1", "f": 1000}"#;
    assert_output(body, "{}", expected);
    assert_output(
        "- a: {set: [100000000000000000000, 'null', null, 007, True]}",
        "{}",
        r#"[1e20, "null", null, 7, true]"#,
    );
}

#[test]
fn json_and_yaml_with_any_line_ending_give_one_flow() {
    let yaml = source("- a:\n    set:\n      text: |\n        é/😀\n");
    let json = r#"{"document":{"dsl":"1.0.3","namespace":"test","name":"sample","version":"0.1.0"},
	"do": [
		{"a":	{"set":{"text":"\u00e9\/\ud83d\ude00\n"}}}
	]
}"#;
    let digest = |source: &str| load_file(source).unwrap_or_else(|invalid| panic!("{invalid}")).digest();
    for variant in [json, &format!("\u{feff}{json}"), &format!("\u{feff}# note\n{yaml}"), &yaml.replace('\n', "\r\n")] {
        assert_eq!(digest(variant), digest(&yaml));
    }
    assert_ne!(digest(&yaml.replace('é', "e")), digest(&yaml));
}

#[test]
fn places_count_characters_whatever_the_line_ending_or_byte_order_mark() {
    for body in ["- é: {set: {}}\n- ü: {set: {}, oops: 1}", "- é: {set: {}}\n- ü: {set: {}, @}"] {
        let plain = source(body);
        for variant in [plain.clone(), format!("\u{feff}{plain}"), plain.replace('\n', "\r\n")] {
            assert_eq!(places(&variant), [(4, 16)]);
        }
    }
}

#[test]
fn a_repeated_key_is_refused_along_with_the_other_errors() {
    assert_eq!(places(&source("- a:\n    set: {n: 1, n: 2}\n    oops: 1")), [(4, 17), (5, 5)]);
}

#[test]
fn anchors_and_merge_keys_work_and_a_maps_own_keys_win() {
    let body = "
        - a: {set: &base {n: 1, m: '${ .n }'}}
        - b: {set: {before: '${ . }', copy: *base, merged: {<<: *base, n: 2}, first: {n: 3, <<: [{m: 4}, *base]}}}";
    let expected = r#"{"before": {"n": 1, "m": null}, "copy": {"n": 1, "m": 1}, "merged": {"n": 2, "m": 1}, "first": {"n": 3, "m": 4}}"#;
    assert_output(body, "{}", expected);
    assert_eq!(places(&source("- a: &task {set: {}, oops: 1}\n- b: *task\n- c: {<<: *task}")), [(3, 22)]);
}

#[test]
fn broken_yaml_is_refused_with_its_place() {
    let tab = refused("- a:\n\tset: {}", "invalid YAML");
    assert!(tab.line == 4 && tab.message.contains("tab"), "{tab:?}");
    assert_eq!(refused("- a: {set: *absent}", "invalid YAML").line, 3);
    assert_eq!(refused("- a: {set: !custom {}}", "invalid YAML").line, 3);
    assert_eq!(refused("- a: {set: [.inf]}", "invalid YAML").line, 3);
    assert!(refused("do: []\n---\ndo: []", "one document").line >= 4);
}

#[test]
fn an_unquoted_expression_that_breaks_the_yaml_gets_the_remedy() {
    for body in ["- a:\n    set: ${ {n: 1} }", "- a: {set: ${ .n }}"] {
        assert!(refused(body, "invalid YAML").help.unwrap().contains("quotes"));
    }
}

#[test]
fn a_file_that_is_not_a_flow_says_so() {
    for (source, words) in [("", "empty"), ("# note\n", "not a flow"), ("[1]", "not a flow"), (DOCUMENT, "`do`")] {
        let found = diagnostics(source);
        assert!(render(&found[0], "a.yaml", false).contains(words) && found[0].line >= 1, "{found:?}");
    }
}

#[test]
fn a_file_past_a_limit_is_refused() {
    assert!(diagnostics(&" ".repeat(Bounds::DEFAULT.flow + 1))[0].message.contains("4 MiB"));
    refused(&format!("- a: {{set: {}{}}}", "[".repeat(120), "]".repeat(120)), "nested deeper");
    refused(&format!("- a: {{set: {}}}", "[".repeat(100_000)), "");
    let doubling = (1..40).map(|n| format!("- t{n}: {{set: &a{n} [*a{0}, *a{0}]}}\n", n - 1));
    refused(&format!("- t0: {{set: &a0 [1]}}\n{}", String::from_iter(doubling)), "too large");
}

#[test]
fn advice_does_not_crowd_out_errors() {
    let advised = String::from_iter((0..300).map(|n| format!("- t{n}: {{wait: 1s}}\n")));
    assert!(flow(&advised).advice.len() < 300);
    let found = diagnostics(&source(&format!("{advised}- a: {{wait: P1Y}}\n- b: {{wait: P1Y}}")));
    assert_eq!(found.iter().filter(|it| it.severity == Severity::Error).count(), 2);
}

#[test]
fn only_the_first_200_errors_are_reported() {
    let body = String::from_iter((0..1000).map(|n| format!("- t{n}: {{wait: P1Y}}\n")));
    assert_eq!(places(&source(&body)).iter().map(|place| place.0).collect::<Vec<_>>(), Vec::from_iter(3..203));
}

#[test]
fn no_cut_or_gap_in_a_file_makes_the_loader_panic() {
    let whole = source(
        "
        use: {errors: {é: {type: 'urn:x', status: 409}}, retries: {r: {delay: PT1S}}}
        do:
          - t: &t
              try: [a: {raise: {error: é}}, b: {call: http, with: {method: get, endpoint: 'http://a.test/{é}'}}]
              catch: {retry: r, do: [h: {for: {in: '[\"é\"]'}, do: []}]}
          - u: *t",
    );
    assert!(load_file(&whole).is_ok());
    for (at, letter) in whole.char_indices() {
        for damaged in [whole[..at].to_owned(), format!("{}{}", &whole[..at], &whole[at + letter.len_utf8()..])] {
            for found in load_file(&damaged).err().iter().flat_map(|invalid| &invalid.diagnostics) {
                assert!(render(found, "a.yaml", false).contains(&format!("a.yaml:{}:{}", found.line, found.column)));
            }
        }
    }
}

#[test]
fn limits_that_could_deadlock_are_refused() {
    let under = |limit: &str, tasks: &str| format!("{{metadata: {{penstock: {{limit: {limit}}}}}, do: [{tasks}]}}");
    let nest = |outer, inner| under(outer, &format!("in: {}", under(inner, "")));
    flow(&format!("- a: {}\n- b: {}", nest("x", "y"), nest("y", "z")));
    refused(&format!("- a: {}", nest("x", "X")), "`x` waits for `x`");
    refused(&format!("- a: {}\n- b: {}", nest("x", "y"), nest("y", "x")), "`x` waits for `y`, which waits for `x`");
    let through_a_function =
        format!("use: {{functions: {{f: {}}}}}\ndo: [a: {}]", under("x", ""), under("x", "c: {call: f}"));
    refused(&through_a_function, "deadlock");
    refused(&format!("- a: {}", under("x", "c: {run: {workflow: {namespace: test, name: sample}}}")), "deadlock");
}

#[test]
fn a_file_that_was_pasted_from_a_page_or_written_from_memory_is_told_the_cause() {
    let said = |file: &str| load_file(file).err().unwrap_or_else(|| panic!("it loads: {file}")).to_string();
    let valid = source("- a: {set: {}}");
    assert!(said(&format!("```yaml\n{valid}\n```\n")).contains("Markdown fence"));
    assert!(said(&valid.replace("'0.1.0'", "'0.1.0', description: a")).contains("under `summary`"));
    let listen = "- a: {listen: {to: {one: {with: {type: a}, correlate: {id: {from: subject}}}}}}";
    assert!(said(&source(listen)).contains("write `.subject` for a field"));
    for set in ["x:\u{a0}1", "x:\n      \u{a0}\u{a0}y: 1", "x:\n        -\u{a0}1", "x: \u{a0}1"] {
        let file = source(&format!("- a:\n    set:\n      {set}"));
        assert!(said(&file).contains("no-break space") && penstock_flow::load_stored(&file).is_ok(), "{set}");
    }
    for set in ["x: '\u{a0}a:\u{a0}1'", "x: 10\u{a0}kg", "x: |\n        a:\u{a0}1\n", "x: |-\n        a:\u{a0}1"] {
        assert!(load_file(&source(&format!("- a:\n    set:\n      {set}"))).is_ok(), "{set}");
    }
}
