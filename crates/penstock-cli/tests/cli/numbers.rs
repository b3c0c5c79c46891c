//! Long numbers through the binary's commands and routes, and out to services and processes.

use wiremock::matchers::any;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::support::*;

const ID: &str = "20261229101500123401";
const DATA: &str = r#"{"id":20261229101500123401,"price":19.90,"rate":0.12345678901234567890123}"#;

#[test]
fn commands_print_the_digits_that_they_were_given() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    assert_eq!(sandbox.run(&format!("run echo.yaml --key k --input '{DATA}'")).ok().trim(), DATA);
    let id = sandbox.run("list --json").json()["instances"][0]["id"].as_str().unwrap().to_owned();
    for show in [format!("show {id}"), format!("show {id} --json")] {
        assert!(sandbox.run(&show).ok().contains(DATA), "{show}");
    }
    sandbox.write("inputs", format!("{DATA}\n{ID}\n"));
    sandbox.run("deploy echo.yaml").ok();
    assert_eq!(sandbox.run("start test/echo --inputs inputs --quick --wait").ok().trim(), format!("{DATA}\n{ID}"));
}

#[test]
fn variables_and_secrets_keep_their_digits() {
    let sandbox = Sandbox::new();
    let tasks = "- it: { set: '${ [$vars.id, $vars.data, $vars.version, $secrets.data] }' }";
    sandbox.write("it.yaml", format!("{}\nuse: {{ secrets: [data] }}", flow("it", tasks)));
    let arguments = format!("run it.yaml --set vars.id={ID} --set 'vars.data={DATA}' --set vars.version=1.10");
    let ran = Ran::of(sandbox.command(&arguments).env("PENSTOCK_SECRET_DATA", DATA));
    assert_eq!(ran.ok().trim(), format!(r#"[{ID},{DATA},"1.10",{DATA}]"#));
}

#[tokio::test]
async fn a_service_and_a_process_get_and_give_every_digit() {
    let service = MockServer::start().await;
    let echo = |request: &Request| ResponseTemplate::new(200).set_body_raw(request.body.clone(), "application/json");
    Mock::given(any()).respond_with(echo).mount(&service).await;
    let with = "query: { price: '${ .price }' }, headers: { x-rate: '${ .rate }' }, body: '${ . }'";
    let tasks = format!(
        "- post: {{ call: http, with: {{ method: post, endpoint: '{}/{{id}}', {with} }} }}\n\
         - say: {{ run: {{ shell: {{ command: 'echo $1; cat', arguments: ['${{ .id }}'], stdin: '${{ . }}' }} }} }}",
        service.uri()
    );
    let sandbox = Sandbox::new();
    sandbox.flow("relay", &tasks);
    assert_eq!(sandbox.run(&format!("run relay.yaml --input '{DATA}'")).json(), format!("{ID}\n{DATA}"));
    let sent = service.received_requests().await.unwrap().remove(0);
    assert_eq!((sent.url.path(), sent.url.query()), (&*format!("/{ID}"), Some("price=19.90")));
    assert_eq!((sent.headers["x-rate"].as_bytes(), &*sent.body), (&b"0.12345678901234567890123"[..], DATA.as_bytes()));
}

#[tokio::test]
async fn the_api_keeps_digits_in_inputs_outputs_history_and_events_of_every_form() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let text = async |request: reqwest::RequestBuilder| {
        request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
    };
    server.deploy("echo", ECHO).await;
    let start = format!(r#"{{"flow": "test/echo", "input": {DATA}, "wait": "60s"}}"#);
    let path = format!("/v1/instances/{}", server.call("POST /v1/instances", start).await.1["id"].as_str().unwrap());
    for route in ["", "/input", "/history"] {
        assert!(text(server.request(&format!("GET {path}{route}"), "")).await.contains(DATA), "{route}");
    }
    let event = |id: &str| format!(r#"{{"id": "{id}", "source": "/till", "type": "paid", "data": {DATA}}}"#);
    text(server.request("POST /v1/events", event("structured"))).await;
    text(server.request("POST /v1/events", format!("[{}]", event("batched")))).await;
    let headers =
        [("ce-id", "binary"), ("ce-source", "/till"), ("ce-type", "paid"), ("content-type", "application/json")];
    let binary = server.request("POST /v1/events", DATA).header("ce-specversion", "1.0");
    text(headers.into_iter().fold(binary, |request, (name, value)| request.header(name, value))).await;
    assert_eq!(text(server.request("GET /v1/events", "")).await.matches(DATA).count(), 3);
}
