//! Where secrets come from, and where they must never go.

use serde_json::json;
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::support::*;

/// Its letters survive every escaping, and both ends are looked for, because a message may be cut.
const PLANTED: &str = "zqheadzq p@ss/\"é+0123456789abcdefghijklmnopqrstuvwxyz zqtailzq";

fn with_secrets(names: &str, tasks: &str) -> String {
    format!("{}\nuse: {{ secrets: [{names}] }}", flow("hush", tasks))
}

#[test]
fn secrets_come_from_a_directory_and_from_variables_which_win() {
    let sandbox = Sandbox::new();
    sandbox.write("hush.yaml", with_secrets("apiKey, db, smtp-password", "- it: { set: '${ $secrets }' }"));
    sandbox.write("etc/host.toml", "secrets_dir = 'secrets'");
    sandbox.write("etc/secrets/api_key", "from the file");
    sandbox.write("etc/secrets/db", "{\"port\": 5432}\n");
    sandbox.write("etc/secrets/smtp-password", "\u{feff}0071 \r\n");
    sandbox.write("etc/secrets/..data/db", "hidden");
    let run = |arguments| Ran::of(sandbox.command(arguments).env("PENSTOCK_SECRET_API_KEY", "from a variable"));
    let expected = json!({ "apiKey": "from a variable", "db": { "port": 5432 }, "smtp-password": "0071 " });
    assert_eq!(run("run hush.yaml --config etc/host.toml").json(), expected);
    assert!(!run("config --config etc/host.toml").ok().contains("from "));
    run("run hush.yaml --set secrets_dir=absent").fails(2, &["secrets_dir", "cannot read absent"]);
    run("list --set secrets_dir=absent").ok();
    assert!(!run("config --set secrets.a=hush").fails(2, &["PENSTOCK_SECRET_"]).err.contains("hush"));
    sandbox.write("etc/secrets/apiKey", "again");
    run("run hush.yaml --config etc/host.toml").fails(2, &["name the same secret"]);
}

#[test]
fn a_process_inherits_no_credential_of_its_host() {
    let sandbox = Sandbox::new();
    sandbox.flow("env", "- it: { run: { shell: { command: env } } }");
    let names = ["PENSTOCK_SECRET_A", "PENSTOCK_STORE", "PENSTOCK_TOKEN", "PGPASSWORD"];
    let ran = Ran::of(sandbox.command("run env.yaml").envs(names.map(|name| (name, "hush"))).env("OTHER", "kept"));
    assert!(ran.ok().contains("OTHER=kept") && !ran.out.contains("hush"), "{ran:?}");
}

/// Refuses with all that it was sent, far enough in that a cut falls within it. `/token` gives a token.
fn echo(request: &Request) -> ResponseTemplate {
    let headers = Vec::from_iter(request.headers.values().map(|value| String::from_utf8_lossy(value.as_bytes())));
    let sent = format!("{} {} {}", json!(headers), request.url, String::from_utf8_lossy(&request.body));
    match request.url.path() {
        "/token" => ResponseTemplate::new(200).set_body_json(json!({ "access_token": "zqtokenzq" })),
        "/fine" => ResponseTemplate::new(204),
        "/long" => ResponseTemplate::new(500).set_body_string(format!("{}{PLANTED}", "x".repeat(8170))),
        _ => ResponseTemplate::new(400).set_body_string(sent),
    }
}

#[tokio::test]
async fn a_planted_secret_is_nowhere_in_the_store_the_logs_or_a_reply() {
    let service = MockServer::start().await;
    Mock::given(any()).respond_with(echo).mount(&service).await;
    let (uri, key) = (service.uri(), "'${ $secrets.key }'");
    let http = |path: &str, policy: &str, more: &str| {
        let endpoint = format!("{{ uri: '{uri}/{path}', authentication: {policy} }}");
        format!("{{ call: http, with: {{ method: post, endpoint: {endpoint}, {more} }} }}")
    };
    let everywhere = format!("query: {{ k: {key} }}, headers: {{ x-k: {key} }}, body: {{ k: {key} }}");
    let oauth = |token| {
        let client = format!("grant: client_credentials, client: {{ id: a, secret: {key} }}");
        format!("{{ oauth2: {{ authority: '{uri}', endpoints: {{ token: {token} }}, {client} }} }}")
    };
    let shell = |command: &str, wanted: &str| {
        format!("{{ run: {{ return: {wanted}, shell: {{ command: '{command} >&2; exit 3', arguments: [{key}] }} }} }}")
    };
    let tasks = [
        http("echo", &format!("{{ basic: {{ username: ab, password: {key} }} }}"), &everywhere),
        http("echo", &oauth("token"), ""),
        http("echo", &oauth("echo"), ""),
        http("long", "null", ""),
        http("fine", "null", &format!("{everywhere}, output: response")),
        shell(r#"printf "%s%3980s" "$1" ."#, "stdout"),
        shell(r#"echo "$1""#, "all"),
        "{ set: '${ $secrets.key | tonumber }' }".to_owned(),
    ];
    let caught = tasks.iter().enumerate().map(|(at, task)| {
        format!("t{at}: {{ try: [ it: {task} ], catch: {{ do: [ save: {{ call: persist }}, keep: {{ set: '${{ $error }}' }} ] }} }}")
    });
    let all =
        format!("- all: {{ fork: {{ branches: [{}] }} }}\n- last: {}", Vec::from_iter(caught).join(", "), tasks[0]);
    let sandbox = Sandbox::new();
    sandbox.write("secrets/key", PLANTED);
    sandbox.write("flows/hush.yaml", with_secrets("key", &all));
    let server =
        sandbox.serve("--flows flows --allow shell --set secrets_dir=secrets --set persistence.encoding=none").await;
    let path = server.start(json!({ "flow": "test/hush", "wait": "60s" })).await;
    let (instance, history) = (server.get(&path).await, server.get(&format!("{path}/history")).await);
    assert_eq!(instance["error"]["instance"], "/do/1/last");
    for at in 0..tasks.len() {
        let pointer = format!("/do/0/all/fork/branches/{at}/t{at}/try/0/it");
        let entry = history["history"].as_array().unwrap().iter().find(|it| it["task"] == *pointer).unwrap();
        assert!(entry.to_string().contains("***"), "{entry}");
    }
    let sent = service.received_requests().await.unwrap();
    let basic =
        sent.iter().filter_map(|it| it.headers.get("authorization")?.to_str().ok()?.strip_prefix("Basic ")).next();
    assert!(sent.iter().any(|it| it.url.query_pairs().any(|pair| pair.1 == PLANTED)));

    let mut seen = vec![instance.to_string(), history.to_string()];
    for route in ["/v1/config", "/v1/instances", "/v1/flows/test/hush", "/v1/events"] {
        seen.push(server.get(route).await.to_string());
    }
    let stored = ["penstock.db", "penstock.db-wal"].map(|name| std::fs::read(sandbox.path(name)).unwrap()).concat();
    server.process.signal(rustix::process::Signal::TERM);
    seen.extend([String::from_utf8_lossy(&stored).into_owned(), format!("{:?}", server.process.wait())]);
    assert!(seen[6].contains("cannot be parsed as a number"), "the store was not read as text");
    for (place, text) in seen.iter().enumerate() {
        for part in ["zqheadzq", "zqtailzq", "zqtokenzq", &basic.unwrap()[8..24]] {
            assert!(!text.contains(part), "{part} is in place {place}");
        }
    }
}

#[test]
fn a_secret_that_a_flow_copies_is_hidden_where_it_is_shown_and_outlasts_an_edit_of_what_was_shown() {
    let sandbox = Sandbox::new();
    let tasks = "- copy: { set: { key: '${ $secrets.key }', cents: many }, export: { as: . } }
- total: { set: '${ [.cents + 1, .key == $secrets.key, $context.key == $secrets.key] }' }";
    sandbox.write("hush.yaml", with_secrets("key", tasks));
    let run = |arguments: &str| Ran::of(sandbox.command(arguments).env("PENSTOCK_SECRET_KEY", PLANTED));
    run("run hush.yaml --key k").fails(1, &["cannot be added"]);
    let id = run("list --json").json()["instances"][0]["id"].as_str().unwrap().to_owned();
    let shown = run(&format!("show {id} --json")).ok().to_owned();
    assert!(shown.contains("***") && !shown.contains("zqheadzq"), "{shown}");

    run(&format!(r#"edit {id} --context '{{"key": "Bearer ***"}}'"#)).fails(2, &["may hide a secret"]);
    run(&format!(r#"skip {id} --output '["***"]'"#)).fails(2, &["may hide a secret"]);
    run(&format!(r#"edit {id} --context '{{"key": "***", "note": 1}}'"#)).ok();
    run(&format!(r#"retry {id} --input '{{"key": "***", "cents": 1}}'"#)).ok();
    assert_eq!(run("run hush.yaml --key k").json(), json!([2, true, true]));
}

#[test]
fn a_secret_is_hidden_however_a_shell_or_python_echoes_it() {
    let secret = "Kx9!it's^a\"b c$7Qm/é\nAAAAB3NzaC1lineone\nAAAAB3NzaC1linetwo";
    let sandbox = Sandbox::new();
    for command in [
        "echo $V",
        "echo \"$V\" | tail -n 1",
        "echo \"$V\" | cut -c 1-19",
        "echo \"$V\" | base64",
        "bash -xc 'test \"$V\" = x'",
        "LC_ALL=C bash -c 'printf %q \"$V\"'",
        "python3 -c 'import os; int(os.environ[\"V\"])'",
        "python3 -c 'import os, shlex; print(shlex.quote(os.environ[\"V\"]), os.environb[b\"V\"])'",
        "python3 -c 'import os, urllib.parse as u; print(u.quote_plus(os.environ[\"V\"][:-3]))'",
    ] {
        let shell =
            json!({ "command": format!("({command}) >&2; exit 1"), "environment": { "V": "${ $secrets.key }" } });
        sandbox.write("hush.yaml", with_secrets("key", &format!("- it: {{ run: {{ shell: {shell} }} }}")));
        let ran = Ran::of(sandbox.command("run hush.yaml").env("PENSTOCK_SECRET_KEY", secret));
        let shown = &ran.fails(1, &["***"]).err;
        assert!(["Kx9", "7Qm", "NzaC", "1line", "S3g5"].iter().all(|part| !shown.contains(part)), "{command}: {shown}");
    }
}

#[tokio::test]
async fn masking_spares_the_data_that_a_flow_goes_on_with() {
    let service = MockServer::start().await;
    let created = ResponseTemplate::new(201).insert_header("location", "/orders/154321/hunter22");
    Mock::given(any()).respond_with(created).mount(&service).await;
    let (uri, password) = (format!("{}/orders/5432", service.uri()), "'${ $secrets.db.password }'");
    let with = format!("method: post, endpoint: '{uri}', query: {{ p: {password} }}, output: response");
    let fails = |command: &str, argument: &str| {
        format!("{{ run: {{ return: all, shell: {{ command: '{command}; exit 1', arguments: [{argument}] }} }} }}")
    };
    let branches = [
        format!("a: {{ call: http, with: {{ {with} }}, output: {{ as: '[.request.uri, .headers.location]' }} }}"),
        format!("b: {}", fails("echo 154321 hunter$((21 + 1)); echo order 5432 >&2", "")),
        format!("c: {}", fails("echo 154321 $1; echo no $1 >&2", password)),
    ];
    let sandbox = Sandbox::new();
    sandbox.write(
        "hush.yaml",
        with_secrets("db", &format!("- all: {{ fork: {{ branches: [{}] }} }}", branches.join(", "))),
    );
    let secret = r#"{"host": "127.0.0.1", "port": 5432, "password": "hunter22-Zq81"}"#;
    let expected = json!([
        [format!("{uri}?p=***"), "/orders/154321/hunter22"],
        { "code": 1, "stdout": "154321 hunter22", "stderr": "order 5432" },
        { "code": 1, "stdout": "154321 ***", "stderr": "no ***" },
    ]);
    assert_eq!(Ran::of(sandbox.command("run hush.yaml").env("PENSTOCK_SECRET_DB", secret)).json(), expected);
}
