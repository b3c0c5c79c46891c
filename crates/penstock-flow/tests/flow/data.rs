//! Expressions, variables, and the stages through which a task's data passes.

use crate::runner::{Run, assert_fault, assert_output, flow, json, refused};

#[test]
fn the_wrapper_is_optional_where_only_an_expression_can_stand() {
    let body = "
        input: {from: .order}
        output: {as: '[., $context]'}
        do:
          - sum:
              if: .lines
              for: {in: .lines}
              while: $item < 9
              input: {from: '${ . + {sum: 0} }'}
              output: {as: .sum}
              export: {as: . * 2}
              do: [add: {set: '${ .sum += $item }'}]";
    assert_output(body, r#"{"order": {"lines": [1, 2, 9]}}"#, "[3, 6]");
}

#[test]
fn elsewhere_only_a_whole_wrapped_string_is_an_expression() {
    let body = "- a: {set: {bare: .n + 1, padded: ' ${ .n } ', deep: [{in: '${ .n }'}], '${ .n }': key}}";
    assert_output(body, r#"{"n": 2}"#, r#"{"bare": ".n + 1", "padded": 2, "deep": [{"in": 2}], "${ .n }": "key"}"#);
    assert_output("- a: {set: 1 + 1}", "{}", r#""1 + 1""#);
    assert_output("- a: {set: {}, output: {as: {a: 1 + 1, b: '${ 1 + 1 }'}}}", "{}", r#"{"a": "1 + 1", "b": 2}"#);
}

#[test]
fn data_and_results_are_never_evaluated() {
    assert_output("- a: {set: '${ .text }'}\n- b: {set: '${ . }'}", r#"{"text": "${ 1 }"}"#, r#""${ 1 }""#);
}

#[test]
fn text_that_looks_like_an_expression_stays_text_and_gets_advice() {
    let body = "- a: {set: ['x ${ .b }', 'x ${ $input }', .user, 'echo ${HOME} now', ./file]}";
    assert_output(body, "{}", r#"["x ${ .b }", "x ${ $input }", ".user", "echo ${HOME} now", "./file"]"#);
    assert_eq!(Vec::from_iter(flow(body).advice.iter().map(|it| it.column)), [13, 26, 43]);
}

#[test]
fn no_result_is_null_and_a_second_is_an_error() {
    assert_output("- a: {set: ['${ empty }']}", "{}", "[null]");
    let fault = assert_fault(r#"- a: {set: '${ 1, 2, error("third") }'}"#, "{}", "expression", "/do/0/a");
    assert!(fault.detail.unwrap().contains("wrap it in [ ]"));
}

#[test]
fn only_false_and_null_fail_a_condition() {
    for (input, output) in [("0", "1"), (r#""""#, "1"), ("[]", "1"), ("false", "false"), ("null", "null")] {
        assert_output("- a: {if: ., set: '${ 1 }'}", input, output);
    }
}

#[test]
fn an_error_in_a_condition_is_not_false() {
    for task in ["if: .x, set: {}", "switch: [c: {when: .x, then: end}]", "for: {in: [1]}, while: .x, do: []"] {
        assert_fault(&format!("- a: {{{task}}}"), "1", "expression", "/do/0/a");
    }
}

#[test]
fn jq_is_checked_at_load_even_where_it_never_runs() {
    refused("- a: {if: 'false', set: '${ [1, }'}", "invalid jq");
    refused("- a: {set: '${ }'}", "invalid jq");
    refused("- a: {set: '${ frobnicate }'}", "unknown jq function `frobnicate`");
    refused("- a: {set: '${ $item }'}", "unknown variable `$item`");
}

#[test]
fn a_declaration_is_checked_in_the_scope_of_each_place_that_names_it() {
    let declared = "use: {errors: {bad: {type: 'urn:x', status: 400, detail: '${ $item }'}}}";
    let inside = format!("{declared}\ndo: [l: {{for: {{in: [seven]}}, do: [r: {{raise: {{error: bad}}}}]}}]");
    assert_eq!(Run::new(&inside, "{}").finish().unwrap_err().detail.unwrap(), "seven");
    refused(&format!("{declared}\ndo: [r: {{raise: {{error: bad}}}}]"), "`$item`");
    refused("use: {retries: {r: {when: $error.x}}}\ndo: [t: {try: [], catch: {as: e, retry: r}}]", "`$error`");
}

#[test]
fn each_stage_sees_its_own_input_and_output() {
    let body = "
        input: {from: .outer}
        output: {as: '$context + {flow: [$input, $workflow.input.outer, $output]}'}
        do:
          - a:
              if: $input.inner == 1
              input: {from: $input.inner}
              set: '${ [$input, $task.input, $output, $task.output, $authorization] }'
              output: {as: '$output | length'}
              export: {as: '{output: $output, raw: $task.output}'}";
    let expected =
        r#"{"output": 5, "raw": [1, {"inner": 1}, null, null, null], "flow": [{"inner": 1}, {"inner": 1}, 5]}"#;
    assert_output(body, r#"{"outer": {"inner": 1}}"#, expected);
}

#[test]
fn a_task_can_describe_itself_and_its_flow() {
    let body = "- a/b: {set: '${ [$task | .name, .reference, (.definition | keys), .set] + [$runtime.name, \
                $workflow.definition.document.name] }'}";
    assert_output(body, "{}", r#"["a/b", "/do/0/a~1b", ["set"], null, "Penstock", "sample"]"#);
}

#[test]
fn null_and_false_are_data_and_the_context_starts_empty() {
    for input in ["null", "false"] {
        let body = "- a: {wait: PT1S}\n- b: {do: []}\n- c: {set: ['${ . }', '${ $context }']}";
        assert_output(body, input, &format!("[{input}, {{}}]"));
    }
}

#[test]
fn schemas_check_the_raw_input_and_the_transformed_output_and_context() {
    let body = "
        - a:
            input: {schema: {document: {type: object}}, from: .n}
            set: '${ [.] }'
            output: {as: '.[0] | tostring', schema: {document: {type: string}}}
            export: {as: '[.]', schema: {document: {type: array}}}
        - b: {set: '${ $context }'}";
    assert_output(body, r#"{"n": 1}"#, r#"["1"]"#);
}

#[test]
fn an_error_at_any_stage_is_the_tasks_and_can_be_caught() {
    let schema = "{schema: {document: false}}";
    let stages = ["if: error", "input: {from: error}", "output: {as: error}", "export: {as: error}"].map(String::from);
    for stage in stages.into_iter().chain(["input", "output", "export"].map(|key| format!("{key}: {schema}"))) {
        let body =
            format!("- t: {{try: [a: {{set: {{}}, {stage}}}], catch: {{do: [h: {{set: '${{ $error.instance }}'}}]}}}}");
        assert_output(&body, "{}", r#""/do/0/t/try/0/a""#);
    }
}

#[test]
fn an_export_replaces_the_context_unless_its_schema_refuses() {
    let body = "
        - a: {set: {old: 1}, export: {as: .}}
        - b: {set: {}, export: {as: 'false'}}
        - t: {try: [c: {set: {}, export: {as: '3', schema: {document: {type: string}}}}], catch: {}}
        - d: {set: '${ $context }'}";
    assert_output(body, "{}", "false");
}

#[test]
fn a_skipped_task_passes_on_its_raw_input_and_ignores_its_then() {
    let body = "
        - a: {if: 'false', input: {from: error}, call: act, output: {as: error}, export: {as: error}, then: end}
        - b: {set: ['${ . }']}";
    assert_eq!(assert_output(body, "1", "[1]").seen.calls, []);
}

#[test]
fn a_schema_failure_names_the_path_in_the_data() {
    let body = "- a: {set: {}, input: {schema: {document: {properties: {ids: {prefixItems: [{type: integer}]}}}}}}";
    let fault = assert_fault(body, r#"{"ids": ["x"]}"#, "validation", "/do/0/a");
    assert!(fault.detail.unwrap().contains("/ids/0"));
}

#[test]
fn a_schema_may_name_an_older_draft_and_must_be_sound() {
    let older = "{$schema: 'http://json-schema.org/draft-07/schema#', items: [{type: integer}]}";
    let body = |schema| format!("- a: {{set: {{}}, input: {{schema: {{document: {schema}}}}}}}");
    assert_fault(&body(older), r#"["x"]"#, "validation", "/do/0/a");
    refused(&body("{type: strnig}"), "invalid schema");
    refused(&body("{$ref: 'urn:elsewhere'}"), "not supported");
}

#[test]
fn a_schema_that_refers_to_itself_ends() {
    let body = |schema| format!("- a: {{do: [], input: {{schema: {{document: {schema}}}}}}}");
    assert_output(&body("{$ref: '#'}"), "1", "1");
    assert_output(&body("{$ref: '#/$defs/a', $defs: {a: {allOf: [{$ref: '#'}]}}}"), "1", "1");
    let deep = format!("{}1{}", "[".repeat(100), "]".repeat(100));
    assert_fault(&body("{type: array, items: {$ref: '#'}}"), &deep, "validation", "/do/0/a");
}

#[test]
fn the_fields_of_a_set_see_neither_each_other_nor_the_output() {
    let body = "- a: {set: {n: 5, m: '${ .n }'}}\n- b: {set: ['${ . }', '${ $context }']}";
    assert_output(body, r#"{"n": 1, "gone": 1}"#, r#"[{"n": 5, "m": 1}, {}]"#);
    refused("- a: {set: }", "is empty");
}

#[test]
fn emit_outputs_the_whole_event_with_its_defaults() {
    let mut run = Run::new("- a: {emit: {event: {with: {type: packed, data: {n: '${ .n }'}}}}}", r#"{"n": 1}"#);
    let event = run.finish().unwrap();
    let expected = format!(
        r#"{{"specversion": "1.0", "id": {}, "source": "/test/sample/0.1.0", "time": "2030-01-01T00:00:00.000Z",
            "type": "packed", "data": {{"n": 1}}}}"#,
        event.get("id").unwrap()
    );
    assert_eq!(event, json(&expected));
    assert_eq!(run.seen.events, [event]);
}

#[test]
fn the_authors_event_attributes_win() {
    let body = "- a: {emit: {event: {with: {type: t, id: '${ 4 }', source: /s, time: '2001-01-01T00:00:00Z'}}}}";
    let expected = r#"{"specversion": "1.0", "id": "4", "source": "/s", "time": "2001-01-01T00:00:00Z", "type": "t"}"#;
    assert_output(body, "{}", expected);
    assert_fault("- a: {emit: {event: {with: {type: '${ .absent }'}}}}", "{}", "expression", "/do/0/a");
}

#[test]
fn data_that_grows_without_end_faults_its_task() {
    assert_fault("- a: {set: ['${ . }'], then: a}", "1", "expression", "/do/0/a");
    let doubling = "- a: {fork: {branches: [l: {do: []}, r: {do: []}]}, then: a}";
    assert!(assert_fault(doubling, "1", "expression", "/do/0/a").detail.unwrap().contains("128 MiB"));
}
