//! A store on a small file system of its own, which fills.

use std::process::Command;

use penstock_testing::needs;
use serde_json::json;

use crate::support::*;

#[needs(user_namespaces)]
#[tokio::test]
async fn a_full_disk_gives_errors_and_no_false_acknowledgement_until_there_is_room() {
    let sandbox = Sandbox::new();
    let mounted = |program: &str| {
        let script =
            format!("mount -t tmpfs -o size=24m none disk && head -c 20m /dev/zero > disk/ballast && exec {program}");
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script, env!("CARGO_BIN_EXE_penstock")]);
        command.current_dir(sandbox.path("")).env("HOME", sandbox.home()).env_remove("XDG_STATE_HOME");
        command
    };
    std::fs::create_dir(sandbox.path("disk")).unwrap();
    let server = Server::of(&mut mounted("\"$0\" serve --json --listen 127.0.0.1:0 --store disk/it.db")).await;
    let disk = format!("/proc/{}/cwd/disk", server.process.pid().as_raw_nonzero());
    server.deploy("it", "- nap: { wait: PT0.05S }\n- save: { call: persist }\n- tell: { set: '${ .n }' }").await;

    let (mut acknowledged, mut refusals) = (Vec::new(), 0);
    for n in 0.. {
        let start = json!({ "flow": "test/it", "input": { "n": n, "pad": "x".repeat(20_000) } });
        match server.call("POST /v1/instances", start).await {
            (201, it) => acknowledged.push((n, format!("/v1/instances/{}", it["id"].as_str().unwrap()))),
            (503, problem) if problem["detail"].to_string().contains("full") => refusals += 1,
            other => panic!("{other:?}"),
        }
        if refusals == 10 {
            break;
        }
    }
    assert_eq!(server.call("GET /healthz", "").await.0, 200);
    assert_eq!(server.get(&acknowledged[0].1).await["flow"], "test/it");

    std::fs::remove_file(format!("{disk}/ballast")).unwrap();

    for (n, path) in &acknowledged {
        assert_eq!(server.get(&format!("{path}?wait=2m")).await["output"], *n);
    }
    server.start(json!({ "flow": "test/it" })).await;
    let stored = server.get("/v1/instances?limit=1000").await["instances"].as_array().unwrap().len();
    assert_eq!((stored, server.call("GET /readyz", "").await.0), (acknowledged.len() + 1, 200));
}
