//! The API against its own OpenAPI document: requests are made up from it, and replies are checked against it.

use std::collections::HashMap;

use jsonschema::Validator;
use penstock_testing::{Postgres, needs};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::support::*;

const ROUNDS: usize = 40;

struct Maker {
    document: Value,
    state: u64,
    /// By the name of a field or parameter: what means something to this server.
    known: HashMap<&'static str, Vec<Value>>,
    /// One choice in so many is an odd one. With 0, none is.
    oddness: usize,
}

fn odd_values() -> Vec<Value> {
    let texts = ["", " ", "\0", "a\0b", "é\u{1f600}", "'\";--", "%", "a/b@c", "-1", "99999999999999999999", "9999d"];
    let others = json!([null, true, 0, -1, 1.5, 1e308, u64::MAX, i64::MAX, i64::MIN, [], [null], {}, { "\0": "\0" }]);
    texts
        .map(Value::from)
        .into_iter()
        .chain(others.as_array().unwrap().clone())
        .chain(["x".repeat(5000).into()])
        .collect()
}

impl Maker {
    fn below(&mut self, end: usize) -> usize {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.state >> 33) as usize % end
    }

    fn pick(&mut self, values: &[Value]) -> Value {
        values[self.below(values.len())].clone()
    }

    fn is_odd(&mut self) -> bool {
        self.oddness > 0 && self.below(self.oddness) == 0
    }

    fn value(&mut self, name: &str, schema: &Value) -> Value {
        let list = |key: &str| schema[key].as_array().cloned();
        if self.is_odd() {
            return self.pick(&odd_values());
        } else if let Some(reference) = schema["$ref"].as_str() {
            return self.value(name, &self.document.pointer(&reference[1..]).unwrap().clone());
        } else if let Some(choices) = list("oneOf").or(list("anyOf")).or(list("allOf")) {
            let choice = self.pick(&choices);
            return self.value(name, &choice);
        } else if let Some(values) = list("enum").or(self.known.get(name).cloned()) {
            return self.pick(&values);
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("object") => {
                let (mut object, required) = (Map::new(), list("required").unwrap_or_default());
                for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
                    if required.contains(&json!(name)) || name == "flow" || self.below(4) == 0 {
                        object.insert(name.clone(), self.value(name, schema));
                    }
                }
                object.into()
            }
            Some("array") => (0..self.below(3)).map(|_| self.value("", &schema["items"])).collect(),
            Some("integer" | "number") => (1 + self.below(5)).into(),
            Some("boolean") => (self.below(2) == 0).into(),
            Some("null") => Value::Null,
            _ => format!("word{}", self.below(9)).into(),
        }
    }

    fn event(&mut self) -> Value {
        let text = json!({ "type": "string" });
        let schema = json!({ "type": "object", "required": ["id", "source", "type"],
            "properties": { "id": text, "source": text, "type": text, "subject": text, "time": text, "data": {} } });
        self.value("", &schema)
    }

    fn request(&mut self, server: &Server, method: &str, path: &str, operation: &Value) -> reqwest::RequestBuilder {
        let text = |value: Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let (mut url, mut query) = (path.to_owned(), Vec::new());
        for parameter in operation["parameters"].as_array().into_iter().flatten() {
            let name = parameter["name"].as_str().unwrap();
            // Any flow's name would do, but not for a token, a limit or a hook.
            let value = text(self.value(if name == "name" { "word" } else { name }, &parameter["schema"]));
            let value = utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string();
            if parameter["in"] == "path" {
                url = url.replace(&format!("{{{name}}}"), &value);
            } else if parameter["required"] == true || self.below(3) == 0 {
                query.push(format!("{name}={value}"));
            }
        }
        let route = format!("{} {url}?{}", method.to_uppercase(), query.join("&"));
        let Some(contents) = operation["requestBody"]["content"].as_object() else { return server.request(&route, "") };
        let (media, content) = contents.iter().nth(self.below(contents.len())).unwrap();
        let request = |body: String, media: &str| server.request(&route, body).header("content-type", media);
        match media.as_str() {
            "application/yaml" => request(text(self.value("definition", &content["schema"])), media),
            "application/cloudevents+json" => request(self.event().to_string(), media),
            "application/cloudevents-batch+json" => request(json!([self.event(), self.event()]).to_string(), media),
            "*/*" => {
                let binary = request(text(self.pick(&odd_values())), ["text/plain", "application/json"][self.below(2)]);
                self.event().as_object().into_iter().flatten().fold(binary, |request, (name, value)| {
                    let [name, value] =
                        [name, &text(value.clone())].map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC).to_string());
                    request.header(format!("ce-{name}"), value)
                })
            }
            _ => request(self.value("", &content["schema"]).to_string(), media),
        }
    }
}

/// A flow, a limit, a hook and a token are all named `it`, and the instances are in several states.
async fn furnish(server: &Server) -> Vec<Value> {
    let mut ids = Vec::new();
    let tasks = "- pick: { switch: [ a: { when: '. == 0', then: end }, b: { when: '. == 1', then: fail } ] }
- hear: { listen: { to: { one: { with: { type: word0 } } } }, timeout: { after: P1D }, then: end }
- fail: { raise: { error: { type: 'urn:jam', status: 409 } } }";
    let source = format!("schedule: {{ every: P1D }}\n{}", flow("it", tasks));
    assert!(server.call("POST /v1/flows", source).await.0 < 300);
    assert_eq!(server.call("POST /v1/flows/test/it/enable", "").await.0, 200);
    server.call("POST /v1/tokens", json!({ "name": "it", "role": "read" })).await;
    for input in 0..4 {
        let path = server.start(json!({ "flow": "test/it", "input": input })).await;
        if input == 3 {
            server.call(&format!("POST {path}/suspend"), "").await;
        }
        ids.push(path.rsplit('/').next().into());
    }
    ids
}

async fn keeps_to_its_document(store: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("penstock.toml", "limits.it.concurrency = 5\nhooks.it.type = 'hooked'");
    let server = sandbox.serve(&format!("--store {store}")).await;
    let document = server.get("/openapi.json").await;
    let digest = server.call("POST /v1/instances", json!({ "definition": flow("own", ECHO) })).await.1["digest"].take();
    let known = [
        ("flow", json!(["test/it", "test/it@1.0.0"])),
        ("namespace", json!(["test"])),
        ("word", json!(["it"])),
        ("version", json!(["1.0.0"])),
        ("definition", json!([flow("other", ECHO), flow("other", "- nap: { wait: PT1S }")])),
        ("wait", json!(["1ms", "0s"])),
        ("cursor", json!(["1"])),
        ("from", json!(["3d", "pick"])),
        ("window", json!(["5m"])),
        ("digest", json!([digest])),
        ("rate", json!(["50/s"])),
        ("time", json!(["2030-01-01T00:00:00Z"])),
    ];
    let known = HashMap::from(known.map(|(name, values)| (name, values.as_array().unwrap().clone())));
    let mut maker = Maker { document: document.clone(), state: 1, known, oddness: 0 };
    let (mut validators, mut faults, mut never_done) = (HashMap::<String, Validator>::new(), Vec::new(), Vec::new());
    let paths = document["paths"].as_object().unwrap().iter();
    let operations =
        Vec::from_iter(paths.flat_map(|(path, it)| it.as_object().unwrap().iter().map(move |it| (path, it))));
    for (path, (method, operation)) in &operations {
        maker.known.insert("id", furnish(&server).await);
        let mut was_done = false;
        for round in 0..ROUNDS {
            maker.oddness = [0, 6, 3, 2][round % 4];
            let (client, request) = maker.request(&server, method, path, operation).build_split();
            let request = request.unwrap();
            let body = String::from_utf8_lossy(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
            let asked = format!("{method} {:.200} {body:.200}", request.url().as_str());
            let response = client.execute(request).await.expect(&asked);
            let status = response.status();
            let media =
                response.headers().get("content-type").map(|it| it.to_str().unwrap().split(';').next().unwrap());
            let media = media.unwrap_or_default().to_owned();
            let replies = &operation["responses"];
            let described = replies.get(status.as_str()).or(replies.get("default").filter(|_| !status.is_success()));
            was_done |= status.is_success();
            let text = if media == "text/event-stream" { String::new() } else { response.text().await.unwrap() };
            let fault = match described.map(|reply| &reply["content"][&media]) {
                _ if status.is_server_error() => Some("a server error".to_owned()),
                None => Some("a status that is not described".to_owned()),
                Some(Value::Null) if !text.is_empty() => Some(format!("{media}, which is not described")),
                Some(content) if media.ends_with("json") => {
                    let validator = validators.entry(content.to_string()).or_insert_with(|| {
                        let schema = json!({ "allOf": [content["schema"]], "components": document["components"] });
                        jsonschema::options().should_validate_formats(true).build(&schema).unwrap()
                    });
                    let reply = serde_json::from_str(&text).expect(&asked);
                    validator.validate(&reply).err().map(|error| format!("{error:.200} at {}", error.instance_path()))
                }
                Some(_) => None,
            };
            faults.extend(fault.map(|fault| format!("{asked}\n  gave {fault}: {status} {text:.300}")));
        }
        never_done.extend((!was_done).then(|| format!("{method} {path}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(never_done.len() <= operations.len() / 8, "too few routes were reached in earnest: not {never_done:?}");
}

#[tokio::test]
async fn on_sqlite_every_reply_is_as_described_and_none_is_a_server_error() {
    keeps_to_its_document("penstock.db").await;
}

#[needs(postgres)]
#[tokio::test]
async fn so_it_is_on_postgresql() {
    let database = Postgres::shared().database();
    keeps_to_its_document(&database.url()).await;
}
