//! Events as the official CloudEvents SDKs send them.

use std::process::Command;

use penstock_testing::needs;
use serde_json::json;

use crate::support::*;

const SUBJECT: &str = "Zoë's order, 100% paid";

/// The SDK's present API and its former one, each in binary and in structured mode.
const PYTHON: &str = r#"
import sys, urllib.request
from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent
from cloudevents.v1 import conversion, http as former

url, token, subject = sys.argv[1:]
def send(headers, body):
    request = urllib.request.Request(url, body, {**headers, "authorization": "Bearer " + token})
    # urllib would declare a form, where the usual clients declare nothing.
    request.has_header("Content-type") or request.add_header("Content-type", "")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)

for order, encode in enumerate([http.to_binary_event, http.to_structured_event]):
    attributes = {"id": f"python-{order}", "source": "/bank", "type": "paid", "subject": subject, "specversion": "1.0"}
    message = encode(CloudEvent(attributes, {"order": order}))
    send(message.headers, message.body)
for order, encode in enumerate([conversion.to_binary, conversion.to_structured], 2):
    send(*encode(former.CloudEvent({"source": "/bank", "type": "paid"}, {"order": order})))
"#;

const JAVASCRIPT: &str = r#"
const { CloudEvent, HTTP } = require("cloudevents");
const [url, token] = process.argv.slice(1);
const event = (data, more) => new CloudEvent({ source: "/bank", type: "paid", data, ...more });
const bytes = new Uint8Array(Buffer.from('{"order": 6}'));
(async () => {
  for (const { headers, body } of [
    HTTP.binary(event({ order: 4 })),
    HTTP.structured(event({ order: 5 })),
    HTTP.structured(event(bytes, { datacontenttype: "application/json" })),
  ]) {
    const reply = await fetch(url, { method: "POST", body, headers: { ...headers, authorization: `Bearer ${token}` } });
    if (reply.status !== 202) throw new Error(await reply.text());
  }
})();
"#;

#[needs(cloudevents)]
#[tokio::test]
async fn each_mode_of_each_sdk_matches_a_filter_on_data() {
    let (sdks, sandbox) = (penstock_testing::cloudevents_sdks().unwrap(), Sandbox::new());
    let server = sandbox.serve("").await;
    let filter = "{ with: { type: paid, data: '${ .order == $workflow.input }' } }";
    server.deploy("await", &format!("- paid: {{ listen: {{ to: {{ one: {filter} }}, read: envelope }} }}")).await;
    let mut instances = Vec::new();
    for order in 0..7 {
        instances.push(server.start(json!({ "flow": "test/await", "input": order })).await);
    }

    let arguments = [&format!("{}/v1/events", server.url), server.token.as_deref().unwrap(), SUBJECT];
    Ran::of(Command::new("python3").args(["-c", PYTHON]).args(arguments).env("PYTHONPATH", sdks.join("python"))).ok();
    Ran::of(Command::new("node").args(["-e", JAVASCRIPT, "--"]).args(arguments).current_dir(&sdks)).ok();

    for (order, path) in instances.iter().enumerate() {
        let event = &server.get(&format!("{path}?wait=60s")).await["output"][0];
        assert_eq!(event["data"], json!({ "order": order }));
        assert!(order > 1 || event["subject"] == SUBJECT, "{event}");
    }
}
