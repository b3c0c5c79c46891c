//! `start --inputs`.

use crate::support::*;

fn deployed() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.flow("half", "- half: { set: '${ . / 2 }' }");
    sandbox.run("deploy half.yaml").ok();
    sandbox
}

#[test]
fn a_bad_line_is_named_and_nothing_is_started() {
    let sandbox = deployed();
    sandbox.write("inputs.jsonl", format!("{}\n{{\"a\": }}\n2\n", "2\n".repeat(1500)));
    let ran = sandbox.run("start test/half --inputs inputs.jsonl");
    assert_eq!(ran.fails(2, &["inputs.jsonl: line 1502", "nothing was started"]).out, "");
    assert_eq!(sandbox.count("ps_instances"), 0);
}

#[test]
fn with_a_key_it_can_be_repeated_and_says_which_lines_were_refused() {
    let sandbox = deployed();
    let start = || sandbox.run("start test/half --inputs inputs.jsonl --key import");
    sandbox.write("inputs.jsonl", "2\n".repeat(1200));
    let first = start();
    sandbox.write("inputs.jsonl", "2\n".repeat(1300));
    assert!(start().fails(0, &["started 1300 of 1300"]).out.starts_with(first.ok()));
    assert_eq!(sandbox.count("ps_instances"), 1300);
    sandbox.write("inputs.jsonl", ["2\n".repeat(1100), "4\n4\n".to_owned(), "2\n".repeat(1000)].concat());
    let ran = start();
    ran.fails(1, &["line 1101: the key", "not started: line 1101-1102, and any after 2000", "started 1998 of 2102"]);
    assert_eq!((ran.out.lines().count(), sandbox.count("ps_instances")), (1998, 2000));
}

#[tokio::test]
async fn outputs_come_in_the_order_of_the_lines_however_the_file_was_saved() {
    let sandbox = deployed();
    let server = sandbox.serve("").await;
    sandbox.write("inputs.jsonl", "\u{feff}2\r\n\r\n  \r\n\"two\"\r\n6");
    for flags in ["", "--quick"] {
        let mut command =
            sandbox.command(&format!("start test/half --inputs - --wait {flags} --server {}", server.url));
        let ran = Ran::of(command.stdin(std::fs::File::open(sandbox.path("inputs.jsonl")).unwrap()));
        let lines: Vec<_> = ran.fails(1, &["line 4"]).out.lines().collect();
        assert!(matches!(lines[..], ["1", error, "3"] if error.starts_with(r#"{"error":"#)), "{lines:?}");
    }
}

#[tokio::test]
async fn a_server_that_is_gone_has_started_nothing() {
    let sandbox = deployed();
    sandbox.write("inputs.jsonl", "2\n");
    // Bound and not listening, so that no other test can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = socket.local_addr().unwrap();
    let ran = sandbox.run(&format!("start test/half --inputs inputs.jsonl --server {url}"));
    ran.fails(1, &["cannot reach", "line 1 and those after it were not started"]);
}
