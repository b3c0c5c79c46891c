//! The order of an instance's outputs. The engine's tests run it against real stores.

use penstock_flow::{Functions, Value};
use penstock_store::Message;
use uuid::Uuid;

use super::*;
use crate::settings::Settings;

const NOW: Timestamp = Timestamp::MIN;
const TWO_CALLS: &str = "[a: { call: work }, b: { call: work }]";

fn running(tasks: &str) -> InstanceCore {
    let source = format!("{{ document: {{ dsl: '1.0.3', namespace: t, name: t, version: '1.0.0' }}, do: {tasks} }}");
    let flow = penstock_flow::load(&source, Functions::Only(&["work"])).unwrap();
    let rules = Rules::new(&Settings::resolve(&Default::default()).unwrap(), &flow, penstock_store::format(), false);
    let mut core = InstanceCore::new(Machine::new(flow.into(), Uuid::nil(), Value::Null), rules, true);
    assert!(matches!(next(&mut core, Directive::Go), Output::RequestWorker));
    core.handle(Input::WorkerGranted);
    core
}

fn next_at(core: &mut InstanceCore, directive: Directive, may_act: bool, now: Timestamp) -> Output {
    loop {
        core.observe(HostView { directive, may_act, ..HostView::default() });
        match core.poll_output(now) {
            Output::Continue => {}
            output => return output,
        }
    }
}

fn next(core: &mut InstanceCore, directive: Directive) -> Output {
    next_at(core, directive, true, NOW)
}

fn save_and_start(core: &mut InstanceCore) -> Ticket {
    assert!(matches!(next(core, Directive::Go), Output::Save(Change::Snapshot(_), _)));
    core.handle(Input::Saved);
    let Output::StartActions { requests, .. } = next(core, Directive::Go) else { panic!("no action starts") };
    requests[0].ticket
}

#[test]
fn no_action_starts_before_its_checkpoint_is_acknowledged_or_without_a_lease() {
    let mut core = running(TWO_CALLS);
    assert!(matches!(next(&mut core, Directive::Go), Output::Save(..)));
    assert!(matches!(next(&mut core, Directive::Go), Output::Sleep(None)));
    core.handle(Input::Saved);
    assert!(matches!(next_at(&mut core, Directive::Go, false, NOW), Output::Sleep(Some(_))));
    assert!(matches!(next(&mut core, Directive::Go), Output::StartActions { .. }));
}

#[test]
fn a_draining_instance_waits_for_its_action_and_leaves_with_the_result() {
    let mut core = running(TWO_CALLS);
    let ticket = save_and_start(&mut core);
    assert!(matches!(next(&mut core, Directive::Drain), Output::Sleep(None)));
    core.handle(Input::ActionEnded((ticket, Ok(Value::Null))));
    let Output::Leave(Change::Snapshot(snapshot), Next::Release) = next(&mut core, Directive::Drain) else {
        panic!("it stays")
    };
    assert!(snapshot.outgoing.log.history.is_some());
}

#[test]
fn an_instance_that_keeps_its_worker_after_all_saves_again_before_it_acts() {
    let guarded = "metadata: { penstock: { catchCancel: true } }, catch: { do: [undo: { call: work }] }";
    let mut core = running(&format!("[it: {{ try: {TWO_CALLS}, {guarded} }}]"));
    let ticket = save_and_start(&mut core);
    core.handle(Input::ActionEnded((ticket, Ok(Value::Null))));
    assert!(matches!(next(&mut core, Directive::Yield), Output::Save(_, Then::RunOrPause)));
    core.handle(Input::Saved);
    save_and_start(&mut core);
}

#[test]
fn a_listener_reads_its_inbox_before_its_timeout_counts() {
    let mut core = running("[a: { listen: { to: { one: { with: { type: go } } } }, timeout: { after: PT1S } }]");
    let due = NOW + Duration::from_secs(1);
    assert!(matches!(next(&mut core, Directive::Go), Output::Save(_, Then::Idle)));
    core.handle(Input::Saved);
    assert!(matches!(next(&mut core, Directive::Go), Output::BecomeIdle { .. }));
    assert!(matches!(next_at(&mut core, Directive::Go, true, due), Output::RequestWorker));
    core.handle(Input::WorkerGranted);
    assert!(matches!(next_at(&mut core, Directive::Go, true, due), Output::FindMigration { is_asked: false }));
    assert!(matches!(next_at(&mut core, Directive::Go, true, due), Output::Save(Change::CatchUp, _)));
    core.handle(Input::Saved);
    assert!(matches!(next_at(&mut core, Directive::Go, true, due), Output::ReadInbox { .. }));
    let json = r#"{"specversion":"1.0","type":"go","source":"/","id":"1"}"#.to_owned();
    let message = Message { position: 1, number: 1, json, raw: None, at: 0, is_direct: false };
    core.handle(Input::Messages(vec![message], None));
    assert!(matches!(next_at(&mut core, Directive::Go, true, due), Output::Leave(_, Next::Complete { .. })));
}

#[test]
fn after_a_failed_commit_a_transaction_runs_again_and_rewrites_all_its_parts() {
    let mut core = running("[a: { call: sql, with: { query: select 1 } }, b: { call: work }]");
    let mut commit = |failure: Option<SqlError>| {
        failure.into_iter().for_each(|error| core.handle(Input::RolledBack(error)));
        loop {
            match next(&mut core, Directive::Go) {
                Output::Save(..) => core.handle(Input::Saved),
                Output::Execute(_) => core.handle(Input::Executed(Ok(Value::Null))),
                Output::Commit(Change::Snapshot(snapshot)) => return snapshot.state.drops_all_parts,
                output => assert!(matches!(output, Output::StartActions { requests, .. } if requests.is_empty())),
            }
        }
    };
    assert_eq!([commit(None), commit(Some(SqlError::Unavailable("cut".into())))], [false, true]);
}
