//! The `OTEL_*` variables, and collectors that do not take the spans.

use std::collections::BTreeSet;
use std::time::Duration;

use wiremock::ResponseTemplate;

use super::collector::{Collector, decode};
use super::*;

/// Gives the collector of a run of one task.
async fn run_with(variables: &[(&str, &str)]) -> Collector {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    sandbox.flow("it", ECHO);
    collector.run(&sandbox, "run it.yaml --quick", variables).ok();
    collector
}

#[tokio::test]
async fn by_default_spans_go_uncompressed_to_v1_traces_from_the_service_penstock() {
    let collector = run_with(&[("OTEL_RESOURCE_ATTRIBUTES", "region=eu")]).await;
    let (request, spans) = (&collector.requests()[0], collector.spans());
    assert_eq!((request.method.as_str(), request.url.path()), ("POST", "/v1/traces"));
    assert!(!request.headers.contains_key("content-encoding"));
    assert_eq!(["service.name", "region"].map(|name| &spans.one("echo").resource[name]), ["penstock", "eu"]);
}

#[tokio::test]
async fn the_headers_the_compression_the_name_and_the_size_of_a_batch_can_be_set() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    sandbox.flow("it", "- print: { run: { shell: { command: env } } }");
    let variables = [
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=zq%20key,x-team=shop"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_SERVICE_NAME", "orders"),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1"),
    ];
    let ran = collector.run(&sandbox, "run it.yaml", &variables);

    assert!(ran.ok().contains("OTEL_SERVICE_NAME=orders") && !ran.ok().contains("x-api-key"), "{ran:?}");
    assert_eq!(collector.spans().one("print").resource["service.name"], "orders");
    for request in collector.requests() {
        let headers = ["x-api-key", "x-team", "content-encoding"].map(|name| &request.headers[name]);
        assert_eq!(headers, ["zq key", "shop", "gzip"]);
        assert_eq!(decode(&request).len(), 1);
    }
}

#[tokio::test]
async fn the_variables_for_traces_win_and_their_endpoint_is_used_as_it_is() {
    let own = Collector::start().await;
    let endpoint = format!("{}/spans", own.url);
    let variables = [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", endpoint.as_str()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=all"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "x-team=traces"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf"),
    ];
    assert!(run_with(&variables).await.requests().is_empty());
    let request = &own.requests()[0];
    assert_eq!((request.url.path(), request.headers["x-team"].to_str().unwrap()), ("/spans", "traces"));
}

#[tokio::test]
async fn the_export_can_be_turned_off() {
    for off in [("OTEL_TRACES_EXPORTER", "none"), ("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_SAMPLER", "always_off")]
    {
        assert!(run_with(&[off]).await.requests().is_empty(), "{off:?}");
    }
}

#[tokio::test]
async fn a_ratio_keeps_some_traces_whole_and_drops_the_others() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let sampler = [("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.5")];
    let server = sandbox.serve_with("", &collector.variables(&sampler)).await;
    server.deploy("child", ECHO).await;
    server.deploy("it", "- call: { run: { workflow: { namespace: test, name: child, version: latest } } }").await;
    let batch = post(&server, "/v1/instances/batch", json!({ "starts": vec![json!({ "flow": "test/it" }); 40] })).await;
    for instance in batch["instances"].as_array().unwrap() {
        until(&server, &format!("/v1/instances/{}", instance["id"].as_str().unwrap()), "completed").await;
    }
    stop(server);

    let spans = collector.spans();
    let kept = BTreeSet::from_iter(spans.0.iter().map(|span| &span.trace)).len();
    assert!((1..40).contains(&kept), "{kept}");
    spans.assert_trees(&"test/it\n  call\n    test/child\n      echo\n".repeat(kept));
}

#[tokio::test]
async fn a_server_refuses_what_is_not_supported_and_a_run_only_warns() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    for (variable, value, cause) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "use http/protobuf"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json", "use http/protobuf"),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client.crt", "client certificate"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "absent.crt", "absent.crt"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:4318", "must be a URL"),
        ("OTEL_TRACES_EXPORTER", "zipkin", "use otlp or none"),
    ] {
        collector.run(&sandbox, "serve --listen 127.0.0.1:0", &[(variable, value)]).fails(2, &[cause]);
    }
    sandbox.flow("it", ECHO);
    let grpc = [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")];
    collector.run(&sandbox, "run it.yaml", &grpc).fails(0, &["no spans are exported"]);
    assert!(collector.requests().is_empty());
}

/// Runs flows on a host that exports to `endpoint`, until its log has a warning. Gives that warning.
async fn warning_after_flows(endpoint: &str, more: &[(&str, &str)]) -> String {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("serve --no-auth --listen 127.0.0.1:0 --json");
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("OTEL_BSP_SCHEDULE_DELAY", "10").envs(more.to_vec());
    let mut logged = std::process::Command::new("sh");
    logged.args(["-c", r#"exec "$@" 2> log"#, "sh"]).arg(command.get_program()).args(command.get_args());
    logged.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let server = Server::of(logged.current_dir(sandbox.path(""))).await;
    server.deploy("it", ECHO).await;
    for _ in 0..3 {
        until(&server, &server.start(json!({ "flow": "test/it" })).await, "completed").await;
    }
    let warnings = || Vec::from_iter(sandbox.lines("log").into_iter().filter(|it| it.contains("cannot be sent")));
    eventually(|| !warnings().is_empty());
    assert_eq!(warnings().len(), 1);
    warnings().remove(0)
}

#[tokio::test]
async fn flows_finish_and_the_host_warns_once_if_the_collector_is_down_refuses_or_times_out() {
    // A socket that is bound and does not listen refuses connections, and keeps its port from other tests.
    let down = tokio::net::TcpSocket::new_v4().unwrap();
    down.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let warning = warning_after_flows(&format!("http://{}", down.local_addr().unwrap()), &[]).await;
    assert!(warning.contains("refused"), "{warning}");

    let refusing = Collector::answering(ResponseTemplate::new(401)).await;
    let warning = warning_after_flows(&refusing.url, &[]).await;
    assert!(warning.contains("401"), "{warning}");

    let silent = Collector::answering(ResponseTemplate::new(200).set_delay(Duration::from_secs(3600))).await;
    let warning = warning_after_flows(&silent.url, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "20")]).await;
    assert!(warning.contains("timed out"), "{warning}");
}

#[tokio::test]
async fn flows_finish_and_the_host_stops_while_the_queue_is_full_and_the_collector_never_answers() {
    let sandbox = Sandbox::new();
    let silent = Collector::answering(ResponseTemplate::new(200).set_delay(Duration::from_secs(3600))).await;
    let variables = [("OTEL_BSP_MAX_QUEUE_SIZE", "4"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")];
    let server = sandbox.serve_with("", &silent.variables(&variables)).await;
    server.deploy("it", &format!("- each:\n    for: {{ in: '[range(50)]' }}\n    do:\n      {ECHO}")).await;
    for _ in 0..3 {
        until(&server, &server.start(json!({ "flow": "test/it" })).await, "completed").await;
        eventually(|| !silent.requests().is_empty());
    }
    assert!(silent.spans().0.len() <= 4);
    stop(server);
}

#[tokio::test]
async fn a_collector_with_a_private_certificate_is_trusted_through_the_ca_file() {
    let sandbox = Sandbox::new();
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    sandbox.write("own.crt", issued.cert.pem());
    sandbox.write("own.key", issued.signing_key.serialize_pem());
    // Any HTTPS server will do, since its answer shows that the handshake has passed.
    let peer = sandbox.serve("--tls-cert own.crt --tls-key own.key").await;
    let file = sandbox.path("own.crt");

    let warning = warning_after_flows(&peer.url, &[]).await;
    assert!(warning.contains("certificate"), "{warning}");
    let warning = warning_after_flows(&peer.url, &[("OTEL_EXPORTER_OTLP_CERTIFICATE", file.to_str().unwrap())]).await;
    assert!(warning.contains("it answered"), "{warning}");
}
