//! Events and transactions under SIGKILL.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const LEDGER: &str = r#"
- prepare: { call: sql, with: { query: 'create table if not exists ledger (n integer, side text)' } }
- each:
    for: { in: '[range(400)]' }
    do:
      - book:
          metadata: { penstock: { transaction: true } }
          do:
            - debit: { call: sql, with: { query: "insert into ledger values ($1, 'debit')", params: ['${ $item }'] } }
            - credit: { call: sql, with: { query: "insert into ledger values ($1, 'credit')", params: ['${ $item }'] } }
      - pause: { if: $item % 20 == 0, wait: PT0.02S }
"#;

#[test]
fn a_ledger_has_exactly_the_right_rows_however_often_its_writer_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.flow("ledger", LEDGER);
    sandbox.run("deploy ledger.yaml").ok();
    for at in [2, 70, 150, 230, 310, 390, 470] {
        let process = sandbox.spawn("run ledger.yaml --key k");
        eventually(|| sandbox.count("sqlite_schema WHERE name = 'ledger'") == 1 && sandbox.count("ledger") >= at);
        process.signal(Signal::KILL);
        assert_eq!((process.wait().code, sandbox.count("ledger") % 2), (-1, 0));
    }
    sandbox.run("run ledger.yaml --key k").ok();
    assert_eq!((sandbox.count("ledger"), sandbox.count("(SELECT DISTINCT n, side FROM ledger)")), (800, 800));
}

/// Between two listens it acts, so events come before, during and after each.
const COLLECT: &str = r#"
- next:
    listen: { to: { one: { with: { type: tick }, correlate: { to: { from: .subject, expect: '${ $workflow.input }' } } } } }
    export: { as: '{ got: ($context.got + .) }' }
- act:
    if: .[0] % 3 == 0
    run: { shell: { command: 'true' } }
- again:
    switch: [ more: { when: '$context.got | length < 60', then: next } ]
- done: { set: '${ $context.got }' }
"#;

#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_event_is_lost_or_consumed_twice() {
    for settings in ["scenario=balanced", "scenario=long-idle", "time_to_persist=never", "checkpoint=manual"] {
        let (sandbox, arguments) = (Sandbox::new(), format!("--allow shell --set persistence.{settings}"));
        let mut server = sandbox.serve(&arguments).await;
        server.deploy("collect", COLLECT).await;
        let mut instances = Vec::new();
        for name in ["published", "sent"] {
            instances.push(server.start(json!({ "flow": "test/collect", "input": name })).await);
        }
        for number in 0..60 {
            let event = |to| json!({ "id": format!("{to}-{number}"), "source": "test", "type": "tick", "subject": to, "data": number });
            let routes = [
                ("POST /v1/events".to_owned(), event("published")),
                (format!("POST {}/events", instances[1]), event("sent")),
            ];
            let mut acknowledged = [false; 2];
            if number % 11 == 5 {
                // Killed while these are on their way. As any sender would, it repeats those that got no answer.
                let sending = routes.each_ref().map(|(route, event)| tokio::spawn(server.request(route, event).send()));
                tokio::time::sleep(std::time::Duration::from_millis(number / 11)).await;
                server.process.signal(Signal::KILL);
                for (is_acknowledged, sent) in acknowledged.iter_mut().zip(sending) {
                    *is_acknowledged = sent.await.unwrap().is_ok_and(|reply| reply.status() == 202);
                }
                server = sandbox.serve(&arguments).await;
            }
            for ((route, event), _) in routes.iter().zip(acknowledged).filter(|it| !it.1) {
                assert_eq!(server.call(route, event).await.0, 202);
            }
        }
        for instance in instances {
            assert_eq!(
                server.get(&format!("{instance}?wait=2m")).await["output"],
                Value::from_iter(0..60),
                "{settings}"
            );
        }
    }
}
