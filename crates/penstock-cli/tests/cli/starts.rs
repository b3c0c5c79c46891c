//! Singletons, starts for later or with an event, and backfills, as a user types them.

use serde_json::json;

use crate::support::*;

const LISTEN: &str = "- hear: { listen: { to: { one: { with: { type: go } } } } }";

fn with_settings(settings: &str, tasks: &str) -> String {
    flow("it", tasks).replacen("version:", &format!("metadata: {{ penstock: {{ {settings} }} }}, version:"), 1)
}

#[tokio::test]
async fn show_says_what_a_start_waits_behind_and_an_event_reaches_the_instance_that_stands_for_it() {
    let sandbox = Sandbox::new();
    sandbox.write("it.yaml", with_settings("singleton: { key: '${ .customer }' }", LISTEN));
    sandbox.run("deploy it.yaml").ok();
    let start = |more: &str| sandbox.run(&format!(r#"start test/it --input '{{"customer": "a"}}' {more}"#));
    let [first, second, later] = ["--key one", "", "--in 2h"].map(|more| start(more).ok().to_owned());
    let shown = sandbox.run(&format!("show {second}"));
    assert!(shown.ok().contains(&format!("behind {first}, since instances with the singleton key `a`")), "{shown:?}");
    assert!(sandbox.run(&format!("show {later}")).ok().contains("It was started for later, and is due in"));
    assert!(sandbox.run("list").ok().contains(&format!("its start (behind {first})")));
    sandbox.run("start test/it").fails(2, &["the key of the flow's `singleton`", "null"]);
    start("--at '2030-01-31 09:00'").fails(2, &["time with its zone"]);
    start("--in 3M").fails(2, &["may mean months or minutes"]);

    let server = sandbox.serve("").await;
    assert_eq!(start("--key one --event go --data 7 --wait").json(), json!([7]));
    start("--key one --event go").fails(1, &["completed"]);
    eventually(|| sandbox.show(&second)["waiting_for"][0]["kind"] == "event");
    assert_eq!(server.get(&format!("/v1/instances/{later}")).await["status"], "waiting");
}

#[test]
fn a_backfill_by_dates_includes_both_days_and_makes_no_run_twice() {
    let sandbox = Sandbox::new();
    let tasks = "- it: { set: {} }\nschedule: { cron: '30 1 * * *' }";
    sandbox.write("it.yaml", with_settings("schedule: { timezone: Europe/Lisbon }", tasks));
    sandbox.run("deploy it.yaml").ok();
    let first = sandbox.run("schedules backfill test/it --from 2024-10-26 --to 2024-10-28 --json").json();
    let times =
        Vec::from_iter(first["runs"].as_array().unwrap().iter().map(|it| &it["scheduled_at"].as_str().unwrap()[..16]));
    assert_eq!(times, ["2024-10-26T00:30", "2024-10-27T00:30", "2024-10-28T01:30"]);
    sandbox.run("schedules backfill test/it --from 2024-10-27 --to 2024-10-29").fails(0, &["started 1 of the 3 runs"]);
    let triggered = sandbox.run("schedules trigger test/it --priority high --json").json();
    assert_eq!((&triggered["priority"], sandbox.count("ps_instances")), (&json!("high"), 5));
    sandbox.run("schedules backfill test/it --from 1990-01-01").fails(2, &["up to 10000 runs"]);
    sandbox.run("schedules trigger test/other").fails(1, &["has a schedule"]);
}

#[test]
fn the_dates_of_a_backfill_are_those_of_the_schedule_s_time_zone() {
    let sandbox = Sandbox::new();
    let tasks = "- it: { set: {} }\nschedule: { cron: '30 2 * * *' }";
    sandbox.write("it.yaml", with_settings("schedule: { timezone: Asia/Tokyo }", tasks));
    sandbox.run("deploy it.yaml").ok();
    for day in ["2024-12-01", "20241201"] {
        let runs = sandbox.run(&format!("schedules backfill test/it --from {day} --to {day} --json")).json();
        let times = runs["runs"].as_array().unwrap().iter().map(|it| &it["scheduled_at"].as_str().unwrap()[..16]);
        assert_eq!(Vec::from_iter(times), ["2024-11-30T17:30"]);
    }
    sandbox.run("schedules backfill test/it --from 24-12-01 --to 1970-01-09").fails(2, &["`24-12-01` must be"]);
    sandbox.run("schedules backfill test/it@2.0.0 --from 2024-12-01").fails(2, &["promoted version"]);
    sandbox.run("schedules trigger test/it@2.0.0").fails(2, &["promoted version"]);
}

#[test]
fn settings_that_could_not_do_what_they_say_are_refused_at_load() {
    let sandbox = Sandbox::new();
    for (settings, cause) in [
        ("singleton: { key: .customer }", "would be the key of every instance"),
        ("singleton: { key: }", "must give text or a number"),
        ("singleton: { key: '${ $context.a }' }", "cannot read `$context`"),
        ("singleton: { onConflict: replace }", "cannot be `replace`"),
        ("singleton: {}, schedule: { overlap: skip }", "`overlap` would hold for all keys together"),
        ("debounce: { key: a }", "needs the key `for`"),
        ("debounce: { for: 1m, atMost: 1s }", "shorter than `for`"),
        ("limit: { key: '${ .a }' }", "needs the key `name`"),
        ("fairnessWeight: 1.5", "from 1 to 1000"),
    ] {
        sandbox.write("it.yaml", with_settings(settings, "- it: { set: {} }\nschedule: { every: PT1H }"));
        let checked = sandbox.run("check it.yaml");
        checked.fails(2, &[cause]);
    }
}
