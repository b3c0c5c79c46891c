//! Secrets that change while a server runs.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

/// Replaces all the files as Kubernetes does: each name is a link through `..data`, which is swapped in one step.
fn mount(sandbox: &Sandbox, generation: &str, secrets: &[(&str, &str)]) {
    std::fs::create_dir_all(sandbox.path(&format!("secrets/..{generation}"))).unwrap();
    for (name, text) in secrets {
        sandbox.write(&format!("secrets/..{generation}/{name}"), text);
        _ = symlink(format!("..data/{name}"), sandbox.path(&format!("secrets/{name}")));
    }
    symlink(format!("..{generation}"), sandbox.path("secrets/..data_tmp")).unwrap();
    std::fs::rename(sandbox.path("secrets/..data_tmp"), sandbox.path("secrets/..data")).unwrap();
}

async fn until(is_so: impl AsyncFn() -> bool) {
    for _ in 0..2400 {
        if is_so().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("it never came about");
}

fn declaring(name: &str, secrets: &str, tasks: &str) -> String {
    format!("use: {{ secrets: [{secrets}] }}\n{}", flow(name, tasks))
}

#[tokio::test]
async fn flows_get_a_changed_secret_and_errors_hide_both_the_old_and_the_new() {
    let sandbox = Sandbox::new();
    mount(&sandbox, "1", &[]);
    let server = sandbox.serve("--set secrets_dir=secrets").await;
    let waits = "- hear: { listen: { to: { one: { with: { type: go } } } } }
- fail: { raise: { error: { type: 'urn:it', status: 400, detail: '${ \"\\($workflow.input) \\($secrets.key) \\($secrets.key | length)\" }' } } }";
    sandbox.write("length.yaml", declaring("length", "key", "- it: { set: '${ $secrets.key | length }' }"));
    sandbox.write("waits.yaml", declaring("waits", "key", waits));
    let deploy = format!("deploy length.yaml waits.yaml --server {}", server.url);
    sandbox.run(&deploy).fails(0, &["test/length declares the secret `key`, which is not set on the server"]);
    let run = async || server.call("POST /v1/instances", json!({ "flow": "test/length", "wait": "1m" })).await.1;
    assert_eq!(run().await["status"], "faulted");

    let (old, new) = ("kq83nvhd72", "zp51xwme09rt4");
    mount(&sandbox, "2", &[("key", old)]);
    until(async || run().await["output"] == old.len()).await;
    assert!(!sandbox.run(&deploy).err.contains("secret"));
    let waiting = server.start(json!({ "flow": "test/waits", "input": old })).await;
    mount(&sandbox, "3", &[("key", new)]);
    until(async || run().await["output"] == new.len()).await;
    let id = waiting.rsplit('/').next().unwrap();
    sandbox.run(&format!("send go --to {id} --server {}", server.url)).ok();
    until(async || server.get(&waiting).await["status"] == "faulted").await;
    assert_eq!(server.get(&waiting).await["error"]["detail"], format!("*** *** {}", new.len()));
}

#[tokio::test]
async fn files_that_cannot_be_read_leave_the_secrets_as_they_were() {
    let sandbox = Sandbox::new();
    sandbox.write("secrets/key", "four");
    sandbox
        .write("flows/length.yaml", declaring("length", "key, other", "- it: { set: '${ $secrets.key | length }' }"));
    let mut serve = sandbox.command("serve --listen 127.0.0.1:0 --flows flows --set secrets_dir=secrets");
    let _server = Process::spawn_logged(&mut serve, &sandbox.path("log"));
    let logged = |text: &str| sandbox.lines("log").iter().find_map(|line| Some(line.split_once(text)?.1.to_owned()));
    eventually(|| logged("listening on ").is_some());
    assert!(logged("declares the secret `other`").is_some() && logged("the secret `key`").is_none());
    sandbox.write("secrets/key", b"\xff\xfe1\x00");
    eventually(|| logged("save it as UTF-8").is_some());
    let start = format!("start test/length --wait --server {}", logged("listening on ").unwrap());
    assert_eq!(sandbox.run(&start).ok(), "4");
}

/// By another implementation than ours.
fn standard_signature(secret: &str, message: &str) -> String {
    let code = "import base64, hmac, sys
print(base64.b64encode(hmac.digest(base64.b64decode(sys.argv[1][6:]), sys.argv[2].encode(), 'sha256')).decode())";
    format!("v1,{}", Ran::of(Command::new("python3").args(["-c", code, secret, message])).ok())
}

#[tokio::test]
async fn a_hook_s_secret_is_replaced_without_refusing_a_delivery() {
    let (old, new) = ("whsec_b2xkIG9sZCBvbGQgb2xkIG9sZCBvbGQh", "whsec_/u7+7m5ldyBuZXcgbmV3IG5ldyBuZXcgbg==");
    let sandbox = Sandbox::new();
    mount(&sandbox, "1", &[("hook", old)]);
    let hook = "hooks.pay = { type = 'paid', secret = ['hook', 'hookNext'], scheme = 'standard' }";
    sandbox.write("penstock.toml", format!("secrets_dir = 'secrets'\n{hook}"));
    let server = sandbox.serve("--require-tokens").await;
    let deliver = async |secret: &str, [signed_id, id]: [&str; 2], age: i64, prefix: &str| -> (u16, Value) {
        let time = (jiff::Timestamp::now().as_second() - age).to_string();
        let signatures = format!("v1a,AAAA v1,AAAA {}", standard_signature(secret, &format!("{signed_id}.{time}.[7]")));
        let headers = [("id", id), ("timestamp", &time), ("signature", &signatures)];
        let request = server.request("POST /v1/hooks/pay", "[7]");
        answer(headers.iter().fold(request, |it, (name, text)| it.header(format!("{prefix}-{name}"), *text))).await
    };
    let status = async |secret| deliver(secret, ["a", "a"], 0, "webhook").await.0;
    assert_eq!((status(old).await, status(new).await), (202, 403));
    for (ids, age) in [(["a", "b"], 0), (["b", "b"], 400), (["b", "b"], -400)] {
        assert_eq!(deliver(old, ids, age, "webhook").await.0, 403);
    }
    for (id, is_repeat) in [("a", true), ("b", false)] {
        let accepted = deliver(old, [id, id], 9, "svix").await.1["events"][0].take();
        assert_eq!((&accepted["id"], &accepted["duplicate"]), (&json!(id), &json!(is_repeat)));
    }

    mount(&sandbox, "2", &[("hook", old), ("hook_next", new)]);
    until(async || {
        assert_eq!(status(old).await, 202);
        status(new).await == 202
    })
    .await;
    mount(&sandbox, "3", &[("hook", new)]);
    until(async || {
        assert_eq!(status(new).await, 202);
        status(old).await == 403
    })
    .await;
    mount(&sandbox, "4", &[("hook", "")]);
    until(async || status(new).await == 503).await;
    assert_eq!(status("whsec_").await, 503);
}
