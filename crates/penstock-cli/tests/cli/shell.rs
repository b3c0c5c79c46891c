//! `run.shell`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Leaves a grandchild that would outlive its shell, and notes its id in `pid`.
const LINGER: &str = "run: { shell: { command: '(sleep 600 & echo $! > pid; wait) & wait' } }";

fn wait_for_grandchild(sandbox: &Sandbox) {
    eventually(|| !sandbox.lines("pid").is_empty());
}

fn assert_grandchild_dies(sandbox: &Sandbox) {
    let pid = sandbox.lines("pid").remove(0);
    // It stays a zombie where nothing reaps orphans.
    let state = || Ran::of(std::process::Command::new("ps").args(["-o", "stat=", "-p", &pid])).out;
    eventually(|| matches!(state().trim().chars().next(), None | Some('Z')));
}

#[test]
fn a_timeout_ends_the_whole_process_group() {
    let sandbox = Sandbox::new();
    sandbox.flow("slow", &format!("- slow: {{ {LINGER}, timeout: {{ after: PT2S }} }}"));
    assert_eq!(sandbox.run("run slow.yaml --json").fails(1, &["/do/0/slow"]).error()["status"], 408);
    assert_grandchild_dies(&sandbox);
}

#[test]
fn losing_a_race_ends_the_whole_process_group() {
    let sandbox = Sandbox::new();
    let fast = "run: { shell: { command: 'until [ -s pid ]; do sleep 0.01; done; echo won' } }";
    let branches = format!("[ {{ slow: {{ {LINGER} }} }}, {{ fast: {{ {fast} }} }} ]");
    sandbox.flow("race", &format!("- race: {{ fork: {{ compete: true, branches: {branches} }} }}"));
    assert_eq!(sandbox.run("run race.yaml").json(), json!("won"));
    assert_grandchild_dies(&sandbox);
}

#[test]
fn a_forced_cancel_from_another_process_ends_the_whole_process_group() {
    let sandbox = Sandbox::new();
    sandbox.flow("slow", &format!("- slow: {{ {LINGER} }}"));
    let process = sandbox.spawn("run slow.yaml");
    wait_for_grandchild(&sandbox);
    sandbox.run("cancel --flow test/slow --force").ok();
    process.wait().fails(1, &["cancelled"]);
    assert_grandchild_dies(&sandbox);
}

#[test]
fn a_second_ctrl_c_ends_the_whole_process_group() {
    let sandbox = Sandbox::new();
    sandbox.flow("slow", &format!("- slow: {{ {LINGER} }}"));
    let process =
        Process::spawn_logged(&mut sandbox.command("run slow.yaml --set shutdown_grace=1h"), &sandbox.path("stderr"));
    wait_for_grandchild(&sandbox);
    process.signal(Signal::INT);
    eventually(|| !sandbox.lines("stderr").is_empty());
    process.signal(Signal::INT);
    assert_eq!(process.wait().code, 130);
    assert_grandchild_dies(&sandbox);
}

#[test]
fn the_end_of_the_shutdown_grace_ends_a_command_and_is_logged() {
    let sandbox = Sandbox::new();
    sandbox.flow("slow", &format!("- slow: {{ {LINGER} }}"));
    let process = sandbox.spawn("run slow.yaml --set shutdown_grace=100ms");
    wait_for_grandchild(&sandbox);
    process.signal(Signal::TERM);
    let log = process.wait().err;
    assert!(log.contains("`shutdown_grace` is over") && log.contains("instances=1"), "{log}");
    assert_grandchild_dies(&sandbox);
}

#[test]
fn a_kill_of_the_host_ends_a_command_and_spares_what_a_finished_one_left() {
    let sandbox = Sandbox::new();
    let daemon = "(until [ -e go ] || [ ! -e slow.yaml ]; do sleep 0.01; done; echo > lived) > /dev/null 2>&1 &";
    sandbox
        .flow("slow", &format!("- first: {{ run: {{ shell: {{ command: '{daemon}' }} }} }}\n- slow: {{ {LINGER} }}"));
    let process = sandbox.spawn("run slow.yaml");
    wait_for_grandchild(&sandbox);
    // Its command begins a moment before the watchdog does.
    let group = Ran::of(std::process::Command::new("ps").args(["-o", "pgid=", "-p", &sandbox.lines("pid")[0]])).out;
    let all = || Ran::of(std::process::Command::new("ps").args(["-A", "-o", "pgid=,args="])).out;
    eventually(|| all().lines().any(|it| it.split_whitespace().next() == Some(group.trim()) && it.contains("read")));
    drop(process);
    assert_grandchild_dies(&sandbox);
    sandbox.write("go", "");
    eventually(|| sandbox.path("lived").exists());
}

fn shell_task(command: &str, more: &str) -> String {
    format!("run: {{ shell: {{ command: {}, {more} }} }}", json!(command))
}

#[track_caller]
fn assert_done_after_a_timeout_and_a_retry(command: &str) {
    let attempt = format!("a: {{ {}, timeout: {{ after: PT3S }} }}", shell_task(command, ""));
    let sandbox = Sandbox::new();
    sandbox.flow(
        "it",
        &format!("- t: {{ try: [{attempt}], catch: {{ retry: {{ limit: {{ attempt: {{ count: 1 }} }} }} }} }}"),
    );
    assert_eq!(sandbox.run("run it.yaml").json(), "done");
}

#[test]
fn a_command_that_times_out_cleans_up_before_its_retry_begins() {
    let command = "mkdir lock || exit 3; trap 'echo stopping; sleep 0.5; rmdir lock; exit 1' TERM
        if [ -e tried ]; then echo done; else touch tried; sleep 600 & wait; fi";
    assert_done_after_a_timeout_and_a_retry(command);
}

#[test]
fn a_process_that_ignores_sigterm_is_killed_even_after_its_host_has_exited() {
    let task = shell_task("trap '' TERM; sleep 600 & echo $! > pid; wait", "");
    let sandbox = Sandbox::new();
    sandbox.flow("it", &format!("- a: {{ {task}, timeout: {{ after: PT2S }} }}"));
    assert_eq!(sandbox.run("run it.yaml --json").error()["status"], 408);
    assert_grandchild_dies(&sandbox);
}

#[test]
fn a_stopped_process_group_is_ended_by_a_timeout_and_does_not_hold_up_the_retry() {
    let command = "if [ -e tried ]; then echo done; else touch tried; sleep 0.3; kill -s STOP 0; sleep 600; fi";
    assert_done_after_a_timeout_and_a_retry(command);
}

#[tokio::test]
async fn a_task_ends_with_its_command_and_has_all_its_output_while_a_background_process_goes_on() {
    let daemon = "(until [ -e go ] || [ ! -e alive ]; do sleep 0.01; done; echo late; echo > lived) <&3 &";
    let task = shell_task(&format!("exec 3<&0; touch alive; {daemon} seq 50000"), r#"stdin: '${ "x" * 200000 }'"#);
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--allow shell").await;
    server.deploy("it", &format!("- a: {{ {task} }}")).await;
    let instance = server.start(json!({ "flow": "test/it", "wait": "1m" })).await;
    let expected = Vec::from_iter((1..=50_000).map(|n| n.to_string())).join("\n");
    assert!(server.get(&instance).await["output"] == expected);
    sandbox.write("go", "");
    eventually(|| sandbox.path("lived").exists());
}

#[test]
fn arguments_reach_a_command_once_or_check_says_that_they_do_not() {
    let (sandbox, given) = (Sandbox::new(), "arguments: ['touch', 'a  $(b)']");
    for (command, output, is_ignored) in [
        ("echo", "touch a  $(b)", false),
        ("printf '<%s>' \\\n  x\n", "<x><touch><a  $(b)>", false),
        ("LC_ALL=C echo '$1;' \"$(echo x | tr x y)\" 2>&1", "$1; y touch a  $(b)", false),
        ("echo \\$1 a#b ${NONE:-a;b}", "$1 a#b a;b touch a  $(b)", false),
        ("echo \"it's $1\"", "it's touch", false),
        ("echo ${#1} `echo $#`", "5 2", false),
        ("for word; do echo \"$word\"; done", "touch\na  $(b)", false),
        ("# it's this\necho $1", "touch", false),
        ("cat <<END\nit's $1\nEND", "it's touch", false),
        ("echo x | cat", "x", true),
        ("echo x; echo y", "x\ny", true),
        ("echo x # y", "x", true),
        ("NAME=\"a b\"", "", true),
        ("> /dev/null", "", true),
        ("$UNSET_TOOL", "", true),
        ("$(true)", "", true),
        ("exec 2>&1", "", true),
        ("A=b> /dev/null", "", true),
        ("eval echo", "", true),
        ("exec echo", "touch a  $(b)", false),
    ] {
        sandbox.flow("it", &format!("- a: {{ {} }}", shell_task(command, given)));
        let ran = sandbox.run("run it.yaml");
        assert_eq!((ran.json(), ran.err.contains("never reads")), (json!(output), is_ignored), "{command}");
    }
    assert!(!sandbox.path("a  $(b)").exists());
}

#[test]
fn output_that_is_not_utf_8_is_an_error_and_never_altered() {
    let sandbox = Sandbox::new();
    sandbox.flow("it", &format!("- it: {{ {} }}", shell_task(r"printf 'M\374ller'", "")));
    assert_eq!(sandbox.run("run it.yaml --json").fails(1, &["not UTF-8", "iconv"]).error()["status"], 422);
    sandbox.flow("it", &format!("- it: {{ {} }}", shell_task(r"printf '\374' >&2; echo fine", "")));
    assert_eq!(sandbox.run("run it.yaml").json(), json!("fine"));
}

#[test]
fn a_map_of_arguments_gives_each_key_and_then_its_value() {
    let sandbox = Sandbox::new();
    for (arguments, output) in [
        ("{ --zone: '${ .zone }', -v: null, '${ .zone }': , -n: 1, -e: '' }", "<--zone><a b><-v><a b><-n><1><-e><>"),
        ("'${ { z: .zone, a: null } }'", "<z><a b><a>"),
    ] {
        sandbox.flow("it", &format!("- a: {{ {} }}", shell_task("printf '<%s>'", &format!("arguments: {arguments}"))));
        assert_eq!(sandbox.run(r#"run it.yaml --input '{"zone": "a b"}'"#).json(), output);
    }
    let arguments = "arguments: { --exclude: '${ .absent }', --dry-run: null }";
    sandbox.flow("it", &format!("- a: {{ {} }}", shell_task("printf '<%s>'", arguments)));
    sandbox.run("run it.yaml").fails(1, &["the argument `--exclude`", "null"]);
}

#[test]
fn input_stays_text_and_the_host_s_settings_stay_hidden() {
    let sandbox = Sandbox::new();
    let shell = r#"{ command: 'printf "%s|%s" "$1" "$PENSTOCK_TOKEN"', arguments: ['${ .text }'] }"#;
    sandbox.flow("quote", &format!("- it: {{ run: {{ shell: {shell} }} }}"));
    sandbox.write("input.json", json!({ "text": "$(touch made); `touch made` \"'" }).to_string());
    let ran = Ran::of(sandbox.command("run quote.yaml --input @input.json").env("PENSTOCK_TOKEN", "hush"));
    assert_eq!((ran.json(), sandbox.path("made").exists()), (json!("$(touch made); `touch made` \"'|"), false));
}

fn script(language: &str, code: &str) -> String {
    let data = "arguments: ['${ .text }', '-x'], stdin: { n: 1 }, environment: { WHO: é }";
    format!("- it: {{ run: {{ script: {{ language: {language}, {code}, {data} }} }} }}")
}

#[test]
fn a_script_gets_its_data_as_a_command_does() {
    let python = "import os, sys; print(*sys.argv[1:], sys.stdin.read(), os.environ['WHO'])";
    let printing = "console.log(`${process.argv.slice(2).join(' ')}`, fs.readFileSync(0, 'utf8'), process.env.WHO)";
    let (module, common) =
        (format!("import fs from 'node:fs'; {printing}"), format!("const fs = require('fs'); {printing}"));
    let sandbox = Sandbox::new();
    for (language, code) in [("Python", python), ("js", &module), ("JavaScript", &common)] {
        sandbox.flow("script", &script(language, &format!("code: {}", json!(code))));
        let ran = sandbox.run(r#"run script.yaml --input '{"text": "--help $(a)"}'"#);
        assert_eq!((ran.json(), ran.err), (json!(r#"--help $(a) -x {"n":1} é"#), String::new()));
    }
    sandbox.flow("script", &script("python", "code: 1 / 0"));
    sandbox.run("run script.yaml").fails(1, &["the script exited with code 1", "ZeroDivisionError"]);
    Ran::of(sandbox.command("run script.yaml").env("PATH", sandbox.path(".")))
        .fails(1, &["cannot run the script with python3"]);
}

#[tokio::test]
async fn a_script_may_be_fetched_and_a_server_runs_one_only_if_allowed() {
    let source = wiremock::MockServer::start().await;
    let code =
        wiremock::ResponseTemplate::new(200).set_body_raw("\u{feff}print('fetched')\r\n", "application/octet-stream");
    wiremock::Mock::given(wiremock::matchers::path("/job.py")).respond_with(code).mount(&source).await;
    let tasks = script("python", &format!("source: {{ endpoint: '{}/job.py' }}", source.uri()));
    let sandbox = Sandbox::new();
    let (status, problem) = sandbox.serve("--allow shell").await.call("POST /v1/flows", flow("job", &tasks)).await;
    assert!(status == 403 && problem["detail"].as_str().unwrap().contains("--allow script"), "{problem}");
    let server = sandbox.serve("--allow script").await;
    server.deploy("job", &tasks).await;
    assert_eq!(sandbox.run(&format!("start test/job --wait --server {}", server.url)).json(), "fetched");
}
