//! What an HTTP call or a shell command is given.

use penstock_flow::Need;
use penstock_flow::action::{Action, HttpOutput, HttpRequest, ShellCommand, ShellOutput};

use crate::runner::{Run, assert_fault, assert_output, flow, json, refused, source};

fn get(endpoint: &str) -> String {
    format!("- a: {{call: http, with: {{method: get, endpoint: {endpoint}}}}}")
}

fn request(body: &str, input: &str) -> HttpRequest {
    let mut run = Run::new(body, input);
    run.finish().unwrap();
    let Action::Http(request) = run.seen.calls.remove(0).action else { panic!("not an HTTP call") };
    *request
}

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

#[test]
fn a_uri_template_takes_top_level_keys_and_encodes_them() {
    let body = get("'http://shop.test/{name}/{id}?a={empty}&b={flag}'");
    let input = r#"{"name": "a/b é?", "id": 9007199254740993, "empty": "", "flag": false}"#;
    assert_eq!(request(&body, input).uri, "http://shop.test/a%2Fb%20%C3%A9%3F/9007199254740993?a=&b=false");
    for unfit in ["[]", "{}", r#""..""#] {
        assert_fault(
            &body,
            &format!(r#"{{"name": {unfit}, "id": 1, "empty": "", "flag": true}}"#),
            "expression",
            "/do/0/a",
        );
    }
    refused(&get("'http://shop.test/{a.b}'"), "top-level key");
}

#[test]
fn a_computed_uri_is_not_a_template() {
    assert_eq!(
        request(&get("'${ .uri }'"), r#"{"uri": "http://shop.test/{id}", "id": 1}"#).uri,
        "http://shop.test/{id}"
    );
}

#[test]
fn a_request_is_evaluated_on_the_tasks_input() {
    let body = "
        - a:
            input: {from: .inner}
            call: http
            with:
              method: '${ .verb }'
              endpoint: http://shop.test/
              headers: {X-Count: '${ .n }', X-Absent: '${ .absent }'}
              query: '${ {tag: [1, \"b\"], on: true} }'
              body: {n: '${ .n }'}
              output: response
              redirect: true";
    let sent = request(body, r#"{"inner": {"verb": "post", "n": 2}}"#);
    assert_eq!((sent.method.as_str(), sent.output, sent.redirect), ("POST", HttpOutput::Response, true));
    assert_eq!((sent.headers, sent.body), (pairs(&[("X-Count", "2")]), Some(json(r#"{"n": 2}"#))));
    assert_eq!(sent.query, pairs(&[("tag", "1"), ("tag", "b"), ("on", "true")]));
    let plain = request(&get("http://shop.test/"), "{}");
    assert_eq!(
        (plain.output, plain.redirect, plain.body, plain.has_timeout),
        (HttpOutput::Content, false, None, false)
    );
}

#[test]
fn credentials_come_from_an_inline_or_a_declared_policy_and_are_not_printed() {
    let basic =
        request(&get("{uri: 'http://shop.test/', authentication: {basic: {username: a, password: '${ . }'}}}"), "12");
    assert!(!format!("{basic:?}").contains("YToxMg"));
    assert_eq!(basic.authorization.map(|it| (it.scheme, it.parameter)), Some(("Basic", "YToxMg==".to_owned())));
    let body = "
        use: {authentications: {shop: {bearer: {token: '${ . }'}}}}
        do:
          - a:
              call: http
              with: {method: get, endpoint: {uri: 'http://shop.test/', authentication: {use: shop}}}
              output: {as: $authorization}";
    assert_output(body, r#""t""#, r#"{"scheme": "Bearer", "parameter": "t"}"#);
}

#[test]
fn blank_code_is_refused_unless_the_flow_is_already_stored() {
    for process in ["shell: {command: ' '}", "script: {language: js, code: ''}"] {
        let file = source(&format!("- a: {{run: {{{process}}}}}"));
        let refusal = penstock_flow::load(&file, penstock_flow::Functions::Any).err().unwrap().to_string();
        assert!(refusal.contains("nothing to run") && penstock_flow::load_stored(&file).is_ok(), "{refusal}");
    }
    let fault = Run::new("- a: {run: {shell: {command: '${ .code }'}}}", r#"{"code": ""}"#).finish().unwrap_err();
    assert_eq!(fault.detail.as_deref(), Some("the expression gives nothing to run"));
}

#[test]
fn a_commands_data_is_never_spliced_into_it() {
    let body = r#"
        - a:
            run:
              shell:
                command: echo "$1" ${HOME}
                arguments: ['${ .text }', '${ . }', 1, null]
                environment: {LIST: [1, 2]}
                stdin: {a: '${ .text }'}"#;
    let expected = ShellCommand {
        command: r#"echo "$1" ${HOME}"#.to_owned(),
        arguments: ["a; b", r#"{"text":"a; b"}"#, "1", "null"].map(String::from).into(),
        environment: pairs(&[("LIST", "[1,2]")]),
        stdin: r#"{"a":"a; b"}"#.to_owned(),
        output: Some(ShellOutput::Stdout),
    };
    let run = assert_output(body, r#"{"text": "a; b"}"#, r#""reply""#);
    assert_eq!(run.seen.calls[0].action, Action::Shell(expected));
    assert_eq!(run.machine.flow().advice, []);
    assert!(flow("- a: {run: {shell: {command: '${ .text }'}}}").advice[0].message.contains("shell code"));
}

#[test]
fn a_command_that_is_not_awaited_outputs_its_input() {
    let run = assert_output("- a: {run: {shell: {command: date}, await: false}}", "7", "7");
    assert!(matches!(&run.seen.calls[0].action, Action::Shell(it) if it.output.is_none() && it.stdin.is_empty()));
}

#[test]
fn a_flow_knows_what_it_needs_from_a_host() {
    let flow = flow("- a: {run: {shell: {command: date}}}\n- b: {do: [c: {call: act}, nap: {wait: PT1S}]}");
    assert!(flow.needs.iter().eq(&[Need::Shell, Need::Function("act".into())]));
    assert_eq!(flow.needs_store_at(), Some("nap"));
}

#[test]
fn a_uri_that_would_name_another_resource_is_not_sent() {
    let body = |path: &str| format!("- a: {{call: http, with: {{method: delete, endpoint: 'http://a.test{path}'}}}}");
    for (path, input) in [
        ("/holds/{id}", "{}"),
        ("/holds/{id}", "7"),
        ("/holds/{id}", r#"{"id": null}"#),
        ("/holds/{id}", r#"{"id": ""}"#),
        ("/holds/{id}/lines", r#"{"id": ""}"#),
        ("/holds/{id}?all=1", r#"{"id": ".."}"#),
        ("/holds/{id}{id}", r#"{"id": "."}"#),
        ("/holds?id={id}", "{}"),
    ] {
        assert_fault(&body(path), input, "expression", "/do/0/a");
    }
    for (path, input) in
        [("/holds?id={id}", r#"{"id": ""}"#), ("/holds{id}", r#"{"id": ""}"#), ("/{id}x", r#"{"id": ".."}"#)]
    {
        assert!(Run::new(&body(path), input).finish().is_ok(), "{path}");
    }
    let computed = flow(r#"- a: {call: http, with: {method: get, endpoint: '${ $vars.url + "/holds/{id}" }'}}"#);
    assert_eq!(computed.advice[0].message, "`{id}` is not filled in within an expression");
}

#[test]
fn an_emitted_event_passes_the_checks_of_a_published_one() {
    for (attributes, cause) in [
        (r#"{"source": "/penstock/engine"}"#, "engine's own"),
        (r#"{"source": "/hooks/payments"}"#, "webhooks"),
        (r#"{"time": "yesterday"}"#, "`time`"),
        (r#"{"id": "a\u0000b"}"#, "NUL"),
        (r#"{"specversion": "0.3"}"#, "specversion"),
    ] {
        let with =
            "type: a, source: '${ .source }', time: '${ .time }', id: '${ .id }', specversion: '${ .specversion }'";
        let fault = assert_fault(
            &format!("- e: {{emit: {{event: {{with: {{{with}}}}}}}}}"),
            attributes,
            "expression",
            "/do/0/e",
        );
        assert!(fault.detail.as_ref().unwrap().contains(cause), "{fault}");
    }
}
