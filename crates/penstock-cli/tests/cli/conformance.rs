//! The specification's conformance kit, the sample cases and the project's examples, each through `penstock run`.

use std::path::{Path, PathBuf};

use penstock_testing::{needs, shared};
use serde_json::{Value, json};
use wiremock::matchers::{basic_auth, path, path_regex, query_param};
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::support::*;

fn files(directory: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { strict_booleans: true }).unwrap()
}

fn run(sandbox: &Sandbox, definition: &str, input: Option<&Value>) -> Ran {
    sandbox.write("flow.yaml", definition);
    input.inspect(|input| sandbox.write("input.json", input.to_string()));
    sandbox.run(if input.is_some() { "run flow.yaml --json --input @input.json" } else { "run flow.yaml --json" })
}

/// Each step's sentence, and the text below it.
fn scenarios(feature: &str) -> Vec<Vec<(String, String)>> {
    let steps = |scenario: &str| {
        let (mut steps, mut is_quoted) = (Vec::<(String, String)>::new(), false);
        for line in scenario.lines().skip(1) {
            match line.trim() {
                quotes if quotes.starts_with("\"\"\"") => is_quoted = !is_quoted,
                _ if is_quoted => steps.last_mut().unwrap().1.extend([line, "\n"]),
                other if other.is_empty() || other.starts_with('#') => {}
                step => steps.push((step.split_once(' ').unwrap().1.to_owned(), String::new())),
            }
        }
        steps
    };
    feature.split("Scenario:").skip(1).map(steps).collect()
}

async fn public_hosts() -> MockServer {
    let server = MockServer::start().await;
    let pet = |id: u64| json!({ "id": id, "name": "Milou", "status": "available" });
    let reply = |status, body: Value| ResponseTemplate::new(status).set_body_json(body);
    let login = path("/basic-auth/serverless-workflow/conformance-test");
    let get = |id, name, place| json!({ "get": { "operationId": id, "parameters": [{ "name": name, "in": place }] } });
    let paths = json!({
        "/pet/findByStatus": get("findPetsByStatus", "status", "query"),
        "/pet/{petId}": get("getPetById", "petId", "path"),
    });
    let swagger = json!({ "swagger": "2.0", "basePath": "/v2", "paths": paths });
    for mock in [
        Mock::given(path("/v2/swagger.json")).respond_with(reply(200, swagger)),
        Mock::given(path("/v2/pet/findByStatus"))
            .and(query_param("status", "available"))
            .respond_with(reply(200, json!([pet(1)]))),
        Mock::given(path("/v2/pet/1")).respond_with(reply(200, pet(1))),
        Mock::given(path("/v2/pet/2")).respond_with(reply(200, pet(2))),
        Mock::given(login)
            .and(basic_auth("serverless-workflow", "conformance-test"))
            .respond_with(reply(200, json!({}))),
        Mock::given(path_regex("^/basic-auth/")).respond_with(reply(401, json!({}))),
    ] {
        mock.mount(&server).await;
    }
    server
}

fn check(sandbox: &Sandbox, ran: &Ran, sentence: &str, text: &str) {
    let quoted: Vec<&str> = sentence.split('\'').skip(1).step_by(2).collect();
    let property = |name: &str| ran.json().pointer(&format!("/{}", name.replace('.', "/"))).cloned();
    let order = || {
        let id = sandbox.run("list --json").json()["instances"][0]["id"].take();
        let history = sandbox.show(id.as_str().unwrap())["history"].take();
        let name = |entry: &Value| entry["task"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
        history.as_array().unwrap().iter().map(name).collect::<Vec<_>>()
    };
    match sentence.split(' ').collect::<Vec<_>>()[..] {
        ["the", "workflow", "should", "complete"] => _ = ran.ok(),
        ["the", "workflow", "should", "complete", "with", "output:"] => assert_eq!(ran.json(), yaml(text)),
        ["the", "workflow", "should", "fault"] => assert!(ran.code == 1 && ran.error()["status"].is_u64(), "{ran:?}"),
        ["the", "workflow", "should", "fault", "with", "error:"] => {
            assert_eq!((ran.code, ran.error()), (1, yaml(text)))
        }
        [.., "should", "have", "a", _, "property", "with", "value:"] => {
            assert_eq!(property(quoted[0]), Some(yaml(text)))
        }
        [.., "property", "containing", count, "items"] => {
            assert_eq!(property(quoted[0]).unwrap().as_array().unwrap().len().to_string(), count);
        }
        [_, _, "output", "should", "have", "properties", ..] => {
            assert!(quoted.iter().all(|name| property(name).is_some()), "{sentence}: {ran:?}");
        }
        [task, "should", "run", "first"] => assert_eq!(order().first().unwrap(), task),
        [task, "should", "run", "last"] => assert_eq!(order().last().unwrap(), task),
        [task, "should", "run", "after", other] => {
            let at = |name| order().iter().position(|task| task == name).unwrap();
            assert!(at(task) > at(other), "{sentence}");
        }
        _ => panic!("no rule for the step: {sentence}"),
    }
}

#[needs(shared)]
#[tokio::test]
async fn the_conformance_kit_passes() {
    let kit = shared().join("spec/ctk");
    let (hosts, mut passed) = (public_hosts().await, 0);
    for steps in files(&kit).iter().flat_map(|file| scenarios(&std::fs::read_to_string(file).unwrap())) {
        let executed = steps.iter().position(|step| step.0 == "the workflow is executed").unwrap();
        let definition = steps[0]
            .1
            .replace("https://petstore.swagger.io", &hosts.uri())
            .replace("https://httpbin.org", &hosts.uri());
        let sandbox = Sandbox::new();
        let ran = run(&sandbox, &definition, steps[1..executed].first().map(|step| yaml(&step.1)).as_ref());
        steps[executed + 1..].iter().for_each(|(sentence, text)| check(&sandbox, &ran, sentence, text));
        passed += 1;
    }
    assert_eq!(passed, 21);
}

#[needs(shared)]
#[test]
fn the_cases_pass() {
    let files = files(&shared().join("cases"));
    for file in &files {
        let text = std::fs::read_to_string(file).unwrap();
        // The flow is cut from the text, so that its keys keep their order.
        let lines = text.lines().skip_while(|line| *line != "workflow:").skip(1);
        let definition =
            lines.take_while(|line| line.starts_with(' ') || line.is_empty()).collect::<Vec<_>>().join("\n");
        let case = yaml(&text);
        let ran = run(&Sandbox::new(), &definition, case.get("input"));
        if let Some(word) = case["invalid"].as_str() {
            ran.fails(2, &[word]);
        } else if let Some(fault) = case["fault"].as_object() {
            let error = ran.fails(1, &[]).error();
            for (field, expected) in fault {
                let last_segment = error[field].as_str().and_then(|uri| uri.rsplit('/').next());
                let is_short = field == "type" && last_segment == expected.as_str();
                assert!(error[field] == *expected || is_short, "{file:?}: {field} of {error}");
            }
        } else {
            assert_eq!(&ran.json(), case.get("output").unwrap(), "{file:?}");
        }
    }
    assert!(files.len() >= 32);
}

#[test]
fn the_examples_run_and_draw_no_advice() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(root().join("examples"), sandbox.path("examples")).unwrap();
    assert_eq!(sandbox.run("check examples").fails(0, &[]).err, "");
    assert_eq!(sandbox.run("test examples --json").json()["passed"], 25);
    assert_eq!(sandbox.run("run examples/hello.yaml").json()["greeting"], "Hello, world!");
    let order = sandbox.run("run examples/packing.yaml").json();
    assert_eq!((&order["payment"], &order["packed"]), (&json!("paid-7300"), &json!(["1 x kettle", "4 x mug"])));
    assert_eq!(sandbox.count("ps_events WHERE type = 'com.example.order.shipped'"), 1);
    let approval = sandbox.spawn(r#"run examples/approval.yaml --input '{"id": "E-7", "cents": 4200}'"#);
    eventually(|| sandbox.count("ps_subscriptions") == 1);
    sandbox.run(r#"send com.example.expense.decided --subject E-7 --data '{"approved": true}'"#).ok();
    assert_eq!((approval.wait().json()["approved"].take(), sandbox.count("expenses")), (json!(true), 1));
}
