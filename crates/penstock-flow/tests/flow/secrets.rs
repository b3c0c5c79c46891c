//! `$secrets`, `$vars`, credentials from a secret, and what errors hide.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use penstock_flow::action::{Action, HttpRequest, Login};
use penstock_flow::redact::Redactor;
use penstock_flow::{Fault, Value};

use crate::runner::*;

/// Longer than any message quotes.
const KEY: &str = "sk-0123456789 abcdefghij/ABCDEFGHIJ+klmnopqrst\"KLMNOPQRSTé";

fn run(tasks: &str) -> Run {
    let body = format!("use: {{secrets: [apiKey, login, unset]}}\ndo: [{tasks}]");
    let secrets = [("API_KEY", KEY), ("login", r#"{"username": "ada", "password": "lovelace"}"#), ("other", "12345")];
    Run::new(&body, "{}").with(&secrets, r#"{"Region": "eu", "limits": {"n": 2}}"#)
}

fn evaluate(code: &str) -> Result<Value, Fault> {
    run(&format!("a: {{set: '${{ {code} }}'}}")).finish()
}

#[test]
fn a_flow_reads_the_secrets_that_it_declares_and_every_variable() {
    assert_eq!(evaluate("$secrets.apiKey"), Ok(KEY.into()));
    let rest =
        r#"[$secrets.login.username, $secrets.login.absent, ($secrets | keys), $vars.Region, $vars.limits.n, $vars.x]"#;
    assert_eq!(evaluate(rest), Ok(json(r#"["ada", null, ["apiKey", "login"], "eu", 2, null]"#)));
    assert_output("- a: {set: '${ [$secrets, $vars] }'}", "{}", "[{}, {}]");
}

#[test]
fn reading_a_secret_that_is_undeclared_or_not_set_is_refused_however_it_is_read() {
    for (code, cause) in [
        ("$secrets.other", "`other` is not declared"),
        ("$secrets.unset // 1", "`unset` is not set"),
        (r#"try ($secrets | .["un" + "set"]) catch 1"#, "`unset` is not set"),
    ] {
        let fault = evaluate(code).unwrap_err();
        assert!(fault.kind.ends_with("/authorization") && fault.status == 403, "{fault}");
        assert!(fault.detail.unwrap().contains(cause));
    }
    assert_eq!(evaluate(r#"if $secrets | has("unset") then $secrets.unset else 1 end"#), Ok(json("1")));
    let advised = flow("use: {secrets: [apiKey]}\ndo: [a: {set: '${ $secrets.apikey }'}]");
    assert_eq!(advised.advice[0].help.as_deref(), Some("did you mean `apiKey`?"));
}

#[test]
fn no_error_shows_a_secret_or_the_part_of_one_that_it_would_quote() {
    for task in [
        "set: '${ $secrets.apiKey | tonumber }'",
        "set: '${ {padding: 1, key: $secrets.apiKey} - 1 }'",
        "set: '${ $secrets.apiKey | error }'",
        "set: '${ $secrets.apiKey | [@uri, @json, @html, @base64, (\"user:\" + . | @base64)] | error }'",
        "set: '${ \"x\" * 8180 + $secrets.apiKey | error }'",
        "wait: '${ $secrets.apiKey }'",
        "for: {in: $secrets.apiKey}, do: []",
        "raise: {error: {type: 'urn:x', status: 400, title: '${ $secrets.apiKey }', detail: '${ $secrets | tojson }'}}",
    ] {
        let mut run = run(&format!(
            "t: {{try: [a: {{{task}}}], catch: {{do: [w: {{wait: PT1S}}, e: {{set: '${{ $error }}'}}]}}}}"
        ));
        run.turn();
        let snapshot = String::from_utf8_lossy(&run.save()).into_owned();
        let seen = format!("{:?} {snapshot} {:?}", run.finish().unwrap(), run.seen.history);
        assert!(seen.contains("***"), "{task}: {seen}");
        assert!(["sk-0", "KLMN", "lovelace", "MDEyMzQ1"].iter().all(|part| !seen.contains(part)), "{task}: {seen}");
    }
}

#[test]
fn a_secret_is_found_in_each_way_that_a_service_may_echo_it() {
    let secret = "p@ss wörd/+\"😀?>>?~";
    let redactor = Redactor::new([secret.to_owned(), "abc".to_owned(), "p@ss".to_owned()]);
    let hide = |text: &str| redactor.excerpt(text, 0..text.len());
    for echo in [
        secret,
        "p%40ss%20w%C3%B6rd%2F%2B%22%F0%9F%98%80%3F%3E%3E%3F~",
        "p%2540ss+w%c3%b6rd/%2b%22%f0%9f%98%80%3f%3e%3e%3f%7e",
        r#"p@ss w\u00f6rd\/+\\\"\ud83d\ude00?\u003e\u003e?~"#,
        r#"p@ss w\xc3\xb6rd/+"\xf0\x9f\x98\x80?>>?~"#,
        "p@ss w&ouml;rd/+&quot;😀?&gt;&#62;?~",
    ] {
        assert_eq!(hide(&format!("abc <{echo}>")), "abc <***>");
    }
    for (user, alphabet) in
        ["", "a:", "ab:", "abc:"].into_iter().flat_map(|it| [(it, BASE64_STANDARD), (it, BASE64_URL_SAFE)])
    {
        let hidden = hide(&alphabet.encode(format!("{user}{secret}")));
        assert!(hidden.contains("***") && hidden.len() <= 12, "{hidden}");
    }
    let text = format!("12{secret}34");
    assert_eq!([redactor.excerpt(&text, 1..8), redactor.excerpt(&text, 8..text.len())], ["2***", "***34"]);
}

fn request(policy: &str, secret: &str) -> Result<HttpRequest, Fault> {
    let call =
        format!("call: http, with: {{method: get, endpoint: {{uri: 'http://a.test', authentication: {policy}}}}}");
    let mut run = Run::new(&format!("use: {{secrets: [s]}}\ndo: [a: {{{call}}}]"), r#"{"realm": "a b"}"#)
        .with(&[("s", secret)], "{}");
    run.finish()?;
    let Action::Http(request) = run.seen.calls.remove(0).action else { panic!("not an HTTP call") };
    Ok(*request)
}

#[test]
fn a_policy_takes_its_fields_from_a_secret() {
    let header = |policy, secret| request(policy, secret).unwrap().authorization.unwrap().parameter;
    assert_eq!(header("{basic: {use: s}}", r#"{"username": "a", "password": 12}"#), "YToxMg==");
    assert_eq!(
        [header("{bearer: {use: s}}", "hush"), header("{bearer: {use: s}}", r#"{"token": "hush"}"#)],
        ["hush"; 2]
    );
    for (policy, secret, cause) in [
        ("{basic: {use: s}}", "a:hush", "must be a JSON object"),
        ("{digest: {use: s}}", r#"{"username": "a"}"#, "`password` in the secret `s` must be text"),
        (
            "{oauth2: {use: s}}",
            r#"{"authority": "http://a.test", "grant": "refresh_token"}"#,
            "`grant` in the secret `s` is not supported",
        ),
    ] {
        let fault = request(policy, secret).unwrap_err();
        assert!(fault.kind.ends_with("/configuration") && fault.to_string().contains(cause), "{fault}");
    }
    refused("use: {authentications: {a: {bearer: {use: s}}}}\ndo: []", "not declared in `use.secrets`");
}

#[test]
fn a_token_request_has_what_its_grant_and_its_client_need() {
    let asked = |fields: &str| {
        let policy = format!("{{oauth2: {{authority: 'http://id.test/{{realm}}/', {fields}}}}}");
        let Some(Login::OAuth(asked)) = request(&policy, "").unwrap().login else { panic!("no token is asked for") };
        let fields = Vec::from_iter(asked.fields.iter().map(|(name, text)| format!("{name}={text}")));
        (asked.uri, fields.join("&"), asked.authorization.map(|it| it.parameter), asked.is_json)
    };
    let (uri, fields, header, is_json) =
        asked("grant: client_credentials, client: {id: a, secret: b}, scopes: [x, y], audiences: [z]");
    assert_eq!((&*uri, header, is_json), ("http://id.test/a%20b/oauth2/token", None, false));
    assert_eq!(fields, "grant_type=client_credentials&client_id=a&client_secret=b&scope=x y&audience=z");
    let client =
        "client: {id: a, secret: 'b:', authentication: client_secret_basic}, request: {encoding: application/json}";
    let (uri, fields, header, is_json) =
        asked(&format!("grant: password, username: u, password: p, endpoints: {{token: /t}}, {client}"));
    assert_eq!((&*uri, &*fields), ("http://id.test/a%20b/t", "grant_type=password&username=u&password=p"));
    assert_eq!((header, is_json), (Some(BASE64_STANDARD.encode("a:b%3A")), true));
    let signed = asked("grant: client_credentials, client: {id: a, assertion: j, authentication: private_key_jwt}");
    assert!(signed.1.ends_with("jwt-bearer&client_assertion=j"));
    assert_eq!(asked("grant: client_credentials, client: {authentication: none}").1, "grant_type=client_credentials");
}

#[test]
fn a_credential_that_a_login_would_not_send_is_refused_unless_the_flow_is_stored() {
    for (fields, cause) in [
        ("client: {id: a}, username: u", "`username` is not used with `grant: client_credentials`"),
        ("client: {id: a}, password: p", "`password` is not used with `grant: client_credentials`"),
        ("client: {secret: s, authentication: none}", "`secret` is not used with `authentication: none`"),
        ("client: {id: a, assertion: j, secret: s, authentication: private_key_jwt}", "`secret` is not used"),
    ] {
        let policy = format!("{{oauth2: {{authority: 'http://id.test', grant: client_credentials, {fields}}}}}");
        let body = format!("use: {{authentications: {{a: {policy}}}}}\ndo: []");
        refused(&body, cause);
        assert!(penstock_flow::load_stored(&source(&body)).is_ok(), "{fields}");
    }
}
