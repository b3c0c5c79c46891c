//! A store on a small file system of its own, which fills.

use std::process::Command;

use penstock_testing::needs;
use serde_json::json;

use crate::support::*;

/// `disk` has 64 MiB, of which `disk/ballast` takes so many.
fn on_small_disk(sandbox: &Sandbox, taken: u32, program: &str) -> Command {
    let script =
        format!("mount -t tmpfs -o size=64m none disk && head -c {taken}m /dev/zero > disk/ballast && exec {program}");
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &script, env!("CARGO_BIN_EXE_penstock")]);
    command.current_dir(sandbox.path("")).env("HOME", sandbox.home()).env_remove("XDG_STATE_HOME");
    command
}

/// Takes all the room that there is, as another program might.
fn fill(disk: &str) {
    let mut file = std::fs::File::options().append(true).open(format!("{disk}/ballast")).unwrap();
    std::io::copy(&mut std::io::repeat(0), &mut file).unwrap_err();
}

#[needs(user_namespaces)]
#[tokio::test]
async fn a_full_disk_gives_errors_and_no_false_acknowledgement_until_there_is_room() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("disk")).unwrap();
    let server =
        Server::of(&mut on_small_disk(&sandbox, 60, "\"$0\" serve --json --listen 127.0.0.1:0 --store disk/it.db"))
            .await;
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

#[needs(user_namespaces)]
#[tokio::test]
async fn instances_can_be_purged_on_a_full_disk_with_a_server_or_without() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("disk")).unwrap();
    // This shell keeps the file system after the server has gone, and runs what it is then sent.
    let serve = "setpriv --pdeathsig KILL \"$0\" serve --json --listen 127.0.0.1:0 --store disk/it.db & \
                 echo $! > pid; wait; . ./afterwards";
    let server = Server::of(&mut on_small_disk(&sandbox, 0, &format!("sh -c '{serve}' \"$0\""))).await;
    let disk = format!("/proc/{}/cwd/disk", server.process.pid().as_raw_nonzero());
    server.deploy("it", "- nap: { wait: PT0.01S }\n- tell: { set: '${ .n }' }").await;
    let start = async |n: usize| {
        let start = json!({ "flow": "test/it", "input": { "n": n, "pad": "x".repeat(20_000) } });
        server.call("POST /v1/instances", start).await
    };
    let mut paths = Vec::new();
    for n in 0..200 {
        paths.push(format!("/v1/instances/{}", start(n).await.1["id"].as_str().unwrap()));
    }
    server.get(&format!("{}?wait=2m", paths[199])).await;

    for paths in paths[..180].chunks(60) {
        fill(&disk);
        while start(0).await.0 == 201 {}
        for path in paths {
            let (status, reply) = server.call(&format!("DELETE {path}"), "").await;
            assert_eq!(status, 204, "{reply}");
        }
        let (status, it) = start(7).await;
        assert_eq!(status, 201, "{it}");
        assert_eq!(server.get(&format!("/v1/instances/{}?wait=2m", it["id"].as_str().unwrap())).await["output"], 7);
    }

    let purge = "\"$0\" purge --status completed --store disk/it.db";
    let list = "\"$0\" list --status completed --json --store disk/it.db";
    sandbox.write(
        "afterwards",
        format!("cat /dev/zero >> disk/ballast; {purge} > out 2>&1; {list} >> out 2>&1; mv out done"),
    );
    assert!(Command::new("kill").arg(&sandbox.lines("pid")[0]).status().unwrap().success());
    eventually(|| sandbox.path("done").exists());
    let output = sandbox.lines("done").concat().replace(' ', "");
    assert!(output.contains(r#""instances":[]"#), "{output}");
}

#[needs(user_namespaces)]
#[tokio::test]
async fn purged_room_is_used_on_a_full_disk_though_the_log_has_yet_to_be_copied() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("disk")).unwrap();
    let server =
        Server::of(&mut on_small_disk(&sandbox, 0, "\"$0\" serve --json --listen 127.0.0.1:0 --store disk/it.db"))
            .await;
    let disk = format!("/proc/{}/cwd/disk", server.process.pid().as_raw_nonzero());
    server.deploy("it", "- save: { call: persist }\n- tell: { set: '${ .n }' }").await;
    let run = async |n: usize| {
        let start = json!({ "flow": "test/it", "input": { "n": n, "pad": "x".repeat(100_000) } });
        let (status, it) = server.call("POST /v1/instances", start).await;
        assert_eq!(status, 201, "{it}");
        let path = format!("/v1/instances/{}", it["id"].as_str().unwrap());
        assert_eq!(server.get(&format!("{path}?wait=2m")).await["output"], n);
        path
    };
    let mut paths = Vec::new();
    for n in 0..25 {
        paths.push(run(n).await);
    }
    for path in paths {
        assert_eq!(server.call(&format!("DELETE {path}"), "").await.0, 204);
    }
    assert!(std::fs::metadata(format!("{disk}/it.db")).unwrap().len() < 1 << 20, "the log has been copied");

    fill(&disk);

    for n in 0..10 {
        run(n).await;
    }
}
