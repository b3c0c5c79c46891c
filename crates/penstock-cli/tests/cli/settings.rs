//! Where settings come from.

use serde_json::json;

use crate::support::*;

#[test]
fn a_flag_beats_set_which_beats_a_variable_which_beats_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "penstock.toml",
        "\u{feff}store = 'file.db'\r\n[queue]\r\nworkers = 1\r\nweights = { low = 2 }\r\npreempt.after = '1m'\r\n",
    );
    let config = |flags: &str| {
        let variables =
            [("PENSTOCK_QUEUE_WORKERS", "2"), ("PENSTOCK_QUEUE_PREEMPT_AFTER", "2m"), ("PENSTOCK_TOKEN", "hush")];
        Ran::of(sandbox.command(&format!("config --json {flags}")).envs(variables)).json()
    };
    let all = config("--set queue.workers=3 --set store=set.db --store flag.db");
    let names = ["store", "queue.workers", "queue.preempt.after", "queue.weights.low", "queue.weights.high"];
    assert_eq!(
        names.map(|name| &all["settings"][name]),
        ["flag.db", "3", "2m", "2", "16"].map(|it| json!(it)).each_ref()
    );
    let origins = ["--store", "--set", "PENSTOCK_QUEUE_PREEMPT_AFTER", "penstock.toml", "default"];
    assert_eq!(names.map(|name| all["origins"][name].as_str().unwrap()), origins);
    assert!(!all.to_string().contains("hush"));
    assert_eq!(config("--set queue.profile=classic")["settings"]["queue.preempt.backlog"], "100");
}

#[tokio::test]
async fn a_server_runs_with_the_settings_of_its_file() {
    let sandbox = Sandbox::new();
    sandbox.write("etc/flows/touch.yaml", flow("touch", "- it: { run: { shell: { command: echo hi } } }"));
    sandbox.write("etc/host.toml", "store = 'host.db'\nflows = 'flows'\nallow = ['shell']\n[queue]\nworkers = 6");
    let server = sandbox.serve("--config etc/host.toml").await;
    let run = |arguments: &str| Ran::of(sandbox.command(arguments).env("PENSTOCK_SERVER", &server.url));
    assert_eq!(run("start test/touch --wait").json(), "hi");
    assert_eq!(run("queue --json").json()["background_workers"], 3);
    assert_eq!(run("config --json").json()["settings"]["queue.workers"], "6");
    assert!(sandbox.path("etc/host.db").exists());
    run("queue --set queue.workers=1").fails(2, &["queue.workers", "no effect"]);
    run("list --store other.db").fails(0, &["no store at other.db"]);
}

#[test]
fn an_unknown_or_senseless_setting_is_refused_by_name_and_origin() {
    let sandbox = Sandbox::new();
    sandbox.run("config --set queue.wrokers=2").fails(2, &["`queue.wrokers` (from --set)", "`queue.workers`"]);
    sandbox.run("config --set stroe=a").fails(2, &["did you mean `store`"]);
    sandbox.run("config --set workers").fails(2, &["NAME=VALUE"]);
    sandbox.run("list --store a.db --server http://127.0.0.1:1").fails(2, &["not both"]);
    sandbox.run("serve --listen 7878").fails(2, &["listen", "127.0.0.1:7878"]);
    sandbox.run("config --config missing.toml").fails(2, &["missing.toml"]);
    let with = |name: &str, value: &str| Ran::of(sandbox.command("config").env(name, value));
    with("PENSTOCK_QUEUE_WORKERS", "many").fails(2, &["PENSTOCK_QUEUE_WORKERS", "whole number"]);
    with("PENSTOCK_QUEUE_WORKER", "2").fails(2, &["did you mean PENSTOCK_QUEUE_WORKERS"]);
    with("PENSTOCK_DEPLOY_SCRIPT_DIR", "a").fails(0, &["ignored"]);
    sandbox.write("penstock.toml", "[queue]\nbackground_share = 2");
    sandbox.run("config").fails(2, &["`queue.background_share` (from penstock.toml)"]);
    sandbox.write("penstock.toml", "[queue]\nworkers = ");
    sandbox.run("config").fails(2, &["penstock.toml", "line 2"]);
}

#[test]
fn the_manual_has_every_setting_and_command() {
    let sandbox = Sandbox::new();
    let manual = |page: &str| std::fs::read_to_string(root().join("docs").join(page)).unwrap();
    let settings = [
        "settings.md",
        "bounds.md",
        "priority.md",
        "persistence.md",
        "cluster.md",
        "secrets.md",
        "operations.md",
        "sign-in.md",
    ]
    .map(manual)
    .concat();
    for name in sandbox.run("config --json").json()["settings"].as_object().unwrap().keys() {
        assert!(settings.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
    let help = sandbox.run("--help").out;
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let missing: Vec<_> = commands.filter(|name| !manual("commands.md").contains(&format!("`{name}"))).collect();
    assert_eq!(missing, ["help"]);
}

#[test]
fn variables_keep_their_types_and_letter_case_from_every_source() {
    let sandbox = Sandbox::new();
    sandbox.flow("vars", "- it: { set: '${ $vars }' }");
    let file = "[vars]\nmaxTries = 3\nzip = '01'\nrate = 0.5\nday = 2030-01-31\nsizes = [1, 'a']\n'né-e' = true\n\
        [vars.api]\nbaseUrl = 'a'\nport = 1\n[vars.hosts]\n'a.test' = 1\n[vars.gone]\nsoon = 1";
    sandbox.write("penstock.toml", file);
    let variables = [("API_BASE_URL", "b"), ("ZIP", "12345"), ("NEW_ONE", "1.10"), ("deep__Down", "[1]")];
    let variables = variables.map(|(name, value)| (format!("PENSTOCK_VARS_{name}"), value));
    let flags = "--set vars.api.port=2 --set VARS.Plain=007 --set vars.gone=null --set vars.empty=";
    let run = |command: &str| Ran::of(sandbox.command(&format!("{command} {flags}")).envs(variables.clone())).json();
    let expected = json!({
        "maxTries": 3, "zip": "12345", "rate": 0.5, "day": "2030-01-31", "sizes": [1, "a"], "né-e": true,
        "api": { "baseUrl": "b", "port": 2 }, "hosts": { "a.test": 1 }, "gone": null, "new_one": "1.10",
        "deep": { "Down": [1] }, "Plain": "007", "empty": "",
    });
    assert_eq!(run("run vars.yaml"), expected);
    assert_eq!(run("config --json")["origins"]["vars.api.baseUrl"], "PENSTOCK_VARS_API_BASE_URL");
    sandbox.run("config --set vars.zip.code=1").fails(2, &["`vars.zip.code`", "not a table"]);
    sandbox.run("config --set vars.=1").fails(2, &["empty"]);
    sandbox.write("penstock.toml", "[vars]\n'a.b' = 1");
    sandbox.run("config").fails(2, &["`vars.a.b`", "dot"]);
}

#[test]
fn a_boolean_or_a_number_in_the_file_stays_one_however_it_is_overridden() {
    let sandbox = Sandbox::new();
    sandbox.flow("vars", "- it: { set: '${ [$vars.live, $vars.most < 1000] }' }");
    sandbox.write("penstock.toml", "[vars]\nlive = true\nmost = 5000.5");
    for (live, most) in [("False", "10.50"), ("0", "100.0"), (" no", "1e2")] {
        let variables = [("PENSTOCK_VARS_LIVE", live), ("PENSTOCK_VARS_MOST", most)];
        assert_eq!(Ran::of(sandbox.command("run vars.yaml").envs(variables)).json(), json!([false, true]));
    }
    sandbox.run("config --set vars.live=maybe").fails(2, &["`vars.live`", "true or false"]);
    sandbox.run("config --set vars.most=10,50").fails(2, &["`vars.most`", "a number"]);
}

#[test]
fn a_capital_m_is_taken_for_neither_months_nor_minutes() {
    Sandbox::new().run("config --set persistence.retain=6M").fails(2, &["persistence.retain", "months or minutes"]);
}

#[tokio::test]
async fn a_password_in_the_server_s_url_is_not_shown() {
    let sandbox = Sandbox::new();
    let other = wiremock::MockServer::start().await;
    let refused = sandbox.run(&format!("list --token t --server http://me:hunter2@{}", other.address()));
    assert!(refused.err.contains(&other.address().to_string()) && !refused.err.contains("hunter2"), "{}", refused.err);
}

#[test]
fn a_password_in_a_mistyped_store_is_never_shown() {
    let sandbox = Sandbox::new();
    for store in ["'host=127.0.0.1 password=hunter2'", "postgres:/me:hunter2@127.0.0.1/x"] {
        let refused = sandbox.run(&format!("hosts --store {store}"));
        assert!(refused.code == 2 && !refused.err.contains("hunter2"), "{}", refused.err);
    }
    for store in ["postgres:/me:hunter2@127.0.0.1/x", "postgres://me@127.0.0.1:1/x?password=a@hunter2"] {
        assert!(!sandbox.run(&format!("config --store {store}")).ok().contains("hunter2"));
    }
}
