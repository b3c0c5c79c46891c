//! The task of one loaded instance. It does what the instance's core asks for, and tells it what came of that.

mod actions;
mod children;
mod logging;
mod prerequisites;
mod sql;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use actions::ActionTasks;
use futures_util::FutureExt;
use logging::log_leaving;
use penstock_flow::expr::pace::{self, Abandoned};
use penstock_flow::machine::{Awaited, Machine, Unread};
use penstock_flow::{Flow, Standard, Timestamp};
use penstock_store::{Claimed, Message, Next, StoreError, is_full_page};
use sql::Sql;

use super::HostMode;
use super::handle::{Gone, InstanceHandle};
use crate::actions::panic_message;
use crate::actor::acting_for;
use crate::core::change::Change;
use crate::core::instance::{Input, InstanceCore, Output, Rules, Then, error_json};
use crate::encoding::Unreadable;
use crate::error::Error;

const STORE_RETRY: Duration = Duration::from_secs(1);

/// An instance's last checkpoint on this host.
type Last = (Change, Next);

const RELEASE: Last = (Change::Status, Next::Release);
/// It needs something that only a newer release can read, and goes on there from its last checkpoint.
const LEAVE_TO_NEWER: Last = (Change::Status, Next::LeaveToNewer);

/// The instance cannot go on, and stays at its last checkpoint.
fn suspend(reason: String) -> Last {
    let fault = Standard::Runtime.fault(reason).with_title("The instance cannot go on");
    (Change::Status, Next::Suspend { error: error_json(&fault) })
}

pub(super) async fn begin(mut handle: InstanceHandle, machine: Machine) {
    let (flow, machine) = (machine.flow().clone(), handle.adopt(machine));
    let last = loop {
        let core = InstanceCore::new(machine.clone(), configure(&mut handle, &machine), handle.is_unwritten());
        let last = guarded(run(&mut handle, core.into(), None)).await;
        // A first turn that would take long is abandoned, so that its caller is answered. It has done nothing yet.
        if !(handle.is_unwritten() && matches!(last, Ok((Change::Status, Next::Release)))) {
            break last;
        } else if let Err(gone) = handle.save(Change::Status, Then::Run).await {
            break Err(gone);
        }
    };
    log_leaving(&handle, Some(&flow), &last);
    handle.leave(last);
}

pub(super) async fn resume(mut handle: InstanceHandle, mut claimed: Claimed) {
    let mut known = None;
    let resuming = async {
        if claimed.is_suspect && !Box::pin(handle.await_trial()).await? {
            return Ok(RELEASE);
        }
        let flow = match handle.host.flows.by_digest(claimed.definition).await {
            Ok(flow) => known.insert(flow).clone(),
            Err(Error::Store(error)) => {
                tracing::warn!("{error}");
                tokio::time::sleep(STORE_RETRY).await;
                return Ok(RELEASE);
            }
            Err(Error::NewerFormat) => return Ok(LEAVE_TO_NEWER),
            Err(error) => return Ok(suspend(error.to_string())),
        };
        let inbox = claimed.messages.take();
        match restore(&mut handle, flow, claimed) {
            Ok(core) => run(&mut handle, core, inbox).await,
            Err(Unreadable::NewerFormat) => Ok(LEAVE_TO_NEWER),
            Err(Unreadable::Anywhere(reason)) => Ok(suspend(reason)),
        }
    };
    let last = guarded(resuming).await;
    log_leaving(&handle, known.as_deref(), &last);
    handle.leave(last);
}

fn restore(handle: &mut InstanceHandle, flow: Arc<Flow>, claimed: Claimed) -> Result<Box<InstanceCore>, Unreadable> {
    // A grant may have been taken back since the instance began.
    handle.host.settings.check_grants(&flow).map_err(|refusal| refusal.to_string())?;
    let machine = handle.host.machine_of(flow, claimed.id, &claimed.input, claimed.lineage.origin.as_deref())?;
    let machine = handle.adopt(machine);
    let rules = configure(handle, &machine);
    // The parts are compressed.
    let size = claimed.parts.iter().map(|part| 8 * part.1.len()).sum();
    let core = pace::heavy(size, || InstanceCore::restore(machine, rules, claimed))?;
    if handle.host.mode == HostMode::Own {
        let child = |awaited| if let Awaited::Child(id) = awaited { Some(id) } else { None };
        handle.own(core.machine().activities().into_iter().filter_map(|it| child(it.awaited)));
    }
    Ok(core.into())
}

/// Tells the handle what the flow may do, and gives the instance's rules.
fn configure(handle: &mut InstanceHandle, machine: &Machine) -> Rules {
    let (flow, has_parent, is_quick) = (machine.flow(), handle.lineage.parent.is_some(), handle.is_quick);
    // A parent that has been told of its fault may await it again.
    let may_be_awaited = has_parent && machine.origin().is_repeatable();
    handle.may_reach_others = may_be_awaited || flow.awaits_children() || !flow.limits.is_empty();
    handle.calls_runners |= !flow.pooled_calls.is_empty();
    let may_unload = handle.host.mode == HostMode::Serve && !is_quick;
    Rules { is_quick, has_parent, may_unload, ..handle.host.rules(flow) }
}

/// Whatever goes wrong with one instance suspends that instance alone.
async fn guarded(work: impl Future<Output = Result<Last, Gone>>) -> Result<Last, Gone> {
    match AssertUnwindSafe(work).catch_unwind().await {
        Ok(last) => last,
        Err(panic) if panic.is::<Abandoned>() => Ok(RELEASE),
        Err(panic) => Ok(suspend(format!("the engine panicked: {}", panic_message(&*panic)))),
    }
}

/// `inbox` has all its messages, if they came with its claim. What few instances do is boxed, so that the tasks of the
/// others are not as large.
async fn run(
    handle: &mut InstanceHandle,
    mut core: Box<InstanceCore>,
    mut inbox: Option<Vec<Message>>,
) -> Result<Last, Gone> {
    let (host, mut actions, mut sql) = (handle.host.clone(), ActionTasks::default(), Sql::default());
    let mut has_waited = true;
    loop {
        while let Some(result) = actions.try_next() {
            core.handle(Input::ActionEnded(result));
        }
        let view = handle.view()?;
        inbox.take_if(|_| view.signals.has_messages);
        core.observe(view);
        match core.poll_output(host.clock.now()) {
            Output::Continue => {}
            Output::RequestWorker if handle.ask_for_worker()? => core.handle(Input::WorkerGranted),
            Output::RequestWorker if host.settings.queue.background_workers == 0 => core.handle(Input::WorkerRefused),
            Output::RequestWorker => handle.notified().await,
            Output::Save(change, then) => {
                // The core reads its inbox again after a checkpoint that may have filled it, with no signal.
                inbox = None;
                handle.save(change, then).await?;
                has_waited |= !handle.is_quick;
                core.handle(Input::Saved);
            }
            Output::ReadInbox { after, most } => core.handle(match inbox.take() {
                Some(messages) => Input::Messages(messages, None),
                None => read_inbox(handle, after, most).await?,
            }),
            Output::PrepareChildren(children) => {
                let prepared = acting_for(core.machine().flow(), Box::pin(children::prepare(handle, children)));
                prepared.await?.into_iter().for_each(|input| core.handle(input));
            }
            Output::MeetPrerequisites(needed) => {
                let met = acting_for(core.machine().flow(), Box::pin(prerequisites::meet(handle, needed)));
                core.handle(met.await?);
            }
            Output::FindMigration { is_asked } => {
                let (flow, asked) = (core.machine().flow().clone(), is_asked.then(|| core.machine().clone()));
                let input = match asked {
                    Some(machine) => Box::pin(asked_migration(handle, machine)).await?,
                    None => match host.flows.followed(&flow).await.filter(|to| core.machine().may_follow(&to.flow)) {
                        Some(to) => {
                            let migration = Box::pin(host.followed_migration(core.machine().clone(), &to)).await;
                            migration.map(|it| Input::Migration(it.into()))
                        }
                        None => None,
                    },
                };
                if let Some(input) = input {
                    core.handle(input);
                    configure(handle, core.machine());
                }
            }
            Output::StartActions { requests, is_alone } => {
                for request in requests {
                    if let Some(result) = actions.start(handle, core.machine(), request, is_alone) {
                        core.handle(Input::ActionEnded(result));
                        // A loop of such functions with no commits would otherwise keep its thread.
                        if !std::mem::take(&mut has_waited) {
                            host.long_work.give_way(handle.priority()?).await;
                        }
                    }
                }
            }
            Output::CancelActions(tickets) => tickets.into_iter().for_each(|ticket| actions.cancel(ticket)),
            Output::Execute(action) => {
                if let Some(input) = Box::pin(sql.execute(handle, action)).await? {
                    core.handle(sql::hide_secrets(input, core.machine()));
                }
            }
            Output::Commit(change) => {
                let input = Box::pin(sql.commit(handle, change)).await?;
                core.handle(sql::hide_secrets(input, core.machine()));
            }
            Output::RollBack => sql = Sql::default(),
            Output::GiveWay => host.long_work.give_way(handle.priority()?).await,
            Output::BecomeIdle { inbox_seen, size } => handle.mark_idle(inbox_seen, size)?,
            Output::Sleep(until) => tokio::select! {
                biased;
                result = actions.next() => core.handle(Input::ActionEnded(result)),
                () = handle.notified() => {}
                () = host.clock.sleep_until(until) => {}
            },
            Output::Leave(change, next) => return Ok((change, next)),
        }
    }
}

async fn asked_migration(handle: &InstanceHandle, machine: Machine) -> Result<Option<Input>, Gone> {
    loop {
        match handle.host.asked_migration(handle.id, machine.clone()).await {
            Ok(migration) => return Ok(migration.map(|it| Input::Migration(it.into()))),
            Err(Error::NewerFormat) => return Ok(Some(Input::NeedsNewerHost { withheld: Vec::new() })),
            Err(error) => tracing::warn!("{error}"),
        }
        tokio::time::sleep(STORE_RETRY).await;
        handle.directive()?;
    }
}

async fn read_page(handle: &InstanceHandle, after: i64, most: usize) -> Result<Input, StoreError> {
    let (store, id) = (&handle.host.store, handle.id);
    let page = store.messages(id, after, most).await?;
    let is_full = is_full_page(page.iter().map(|message| message.json.len()), most);
    let Some(last) = page.last().filter(|_| is_full) else { return Ok(Input::Messages(page, None)) };
    let late = store.earliest_late_event(id, last.position).await?;
    let earliest_late = late.map(|(number, at)| (number, Timestamp::from_micros(at)));
    Ok(Input::Messages(page, Some(Unread { earliest_late })))
}

async fn read_inbox(handle: &InstanceHandle, after: i64, most: usize) -> Result<Input, Gone> {
    loop {
        match read_page(handle, after, most).await {
            Ok(page) => return Ok(page),
            Err(error) => tracing::warn!("{error}"),
        }
        tokio::time::sleep(STORE_RETRY).await;
        handle.directive()?;
    }
}
