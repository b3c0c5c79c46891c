//! The files under `packaging` agree with the binary.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

fn file(name: &str) -> String {
    std::fs::read_to_string(root().join("packaging").join(name)).unwrap()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').filter(|it| it.starts_with("penstock_")).collect()
}

#[tokio::test]
async fn every_metric_that_the_alerts_and_the_dashboard_name_exists() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set limits.api.concurrency=1").await;
    server.deploy("pooled", "- it: { metadata: { penstock: { pool: main } }, call: work }").await;
    server.start(json!({ "flow": "test/pooled" })).await;
    server.deploy("failing", "- it: { raise: { error: { type: 'https://example.com/no', status: 400 } } }").await;
    server.start(json!({ "flow": "test/failing" })).await;
    let (alerts, dashboard) = (file("alerts.yaml"), file("dashboard.json"));
    serde_saphyr::from_str::<Value>(&alerts).unwrap();
    serde_json::from_str::<Value>(&dashboard).unwrap();
    let mut missing = BTreeSet::from_iter(metric_names(&alerts).into_iter().chain(metric_names(&dashboard)));
    assert!(missing.len() > 10);
    // The gauges of the store appear with a later sample.
    for _ in 0..600 {
        let page = server.get("/metrics").await;
        let served = metric_names(page.as_str().unwrap());
        missing.retain(|name| !served.contains(name));
        if missing.is_empty() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    panic!("not served: {missing:?}");
}

#[tokio::test]
async fn a_server_starts_with_the_manifest_s_settings_and_answers_its_probes_without_a_token() {
    let manifest: Value = serde_saphyr::from_str(file("kubernetes.yaml").split("\n---").next().unwrap()).unwrap();
    let (sandbox, pod) = (Sandbox::new(), &manifest["spec"]["template"]["spec"]);
    let container = &pod["containers"][0];
    sandbox.write("etc/penstock/secrets/key", "text");
    let mut command = sandbox.command("--json --set listen=127.0.0.1:0");
    command.args(container["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
    for variable in container["env"].as_array().unwrap() {
        let value = variable["value"].as_str().unwrap_or("penstock.db");
        command.env(variable["name"].as_str().unwrap(), value.trim_start_matches('/'));
    }
    let mut server = Server::of(&mut command).await;
    server.token = None;
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        server.get(container[probe]["httpGet"]["path"].as_str().unwrap()).await;
    }
    server.process.signal(rustix::process::Signal::TERM);
    let ran = server.process.wait();
    // A variable that is no setting would draw a warning in plain text.
    assert!(ran.code == 0 && ran.err.lines().all(|line| line.starts_with('{')), "{ran:#?}");
}
