//! Applies an input to an instance, and carries the messages that follow from it to their receivers.
//!
//! They are carried in the sender's own transaction, in waves. The depth of children bounds the number of those.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use uuid::Uuid;

use super::inbox::{self, Delivery, Route};
use super::locks::{Lock, Mode};
use super::transition::{Facts, Input, Message, Report};
use super::unit::Unit;
use super::{events, schedules, singletons, starts};
use crate::rows::statements::schedules::add_lifecycle_trigger;
use crate::rows::statements::{self, instances};
use crate::rows::{Backend, Outcome};
use crate::{
    ATTEMPT_ENDED, AttemptToken, CHILD_ENDED, Checkpoint, ChildCommand, Command, Commanded, Event, FLOW_REQUESTED,
    Started, Status, namespace_of,
};

/// For an instance that is loaded, if it exists. Its messages wait in the outbox.
pub(super) async fn apply<'a, B: Backend>(unit: &mut Unit<'a, B>, id: Uuid, input: Input<'a>) -> Outcome<Commanded> {
    let Some(record) = unit.record(id) else { return Ok(Commanded::NotFound) };
    let (seq, (may_cancel, may_overlap), mut facts) =
        (record.identity.seq, Facts::needed(record, input), Facts::default());
    if matches!(input, Input::Command(Command::SetPriority(_))) && !record.subscriptions.is_empty() {
        // The broadcasts of its new level may already have passed it, so it first gets all that are owed at the old one.
        for topic in Vec::from_iter(record.subscriptions.iter().map(|it| it.topic)) {
            unit.lock(Lock::Topic(topic), Mode::Exclusive);
        }
        unit.context().await?.has_broadcasts = true;
        inbox::deliver_owed(unit, &[seq]).await?;
    }
    if may_cancel {
        deliver_reports(unit).await?;
        unit.write().await?;
        facts.has_cleanup = unit.db.read_one(instances::family_has_cleanup(seq, CHILD_ENDED.0, CHILD_ENDED.1)).await?;
    }
    if may_overlap {
        facts.other_run = schedules::other_run(unit, id).await?;
    }
    Ok(unit.transition(id, input, facts))
}

/// As [`apply`], and then carries the messages.
pub(super) async fn command<B: Backend>(unit: &mut Unit<'_, B>, id: Uuid, command: Command) -> Outcome<Commanded> {
    unit.load(vec![id]).await?;
    let answer = apply(unit, id, Input::Command(command)).await?;
    carry(unit).await.map(|()| answer)
}

const MISSING: &str = r#"{"status":"missing"}"#;

/// For checkpoints that have been saved. A parent is told of a child whose definition is gone, or it would wait for ever.
pub(super) async fn start_children<'a, B: Backend>(unit: &mut Unit<'a, B>, saved: &[&'a Checkpoint]) -> Outcome<()> {
    let children = || saved.iter().flat_map(|it| it.children.iter().map(|child| (it.id, child)));
    let started = starts::ask(unit, children().map(|(_, child)| child).collect()).create_all(unit, None).await?;
    let stale = children().zip(started).filter(|(_, started)| *started == Started::Stale);
    tell_parents(unit, stale.map(|((parent, child), _)| (parent, child.id, MISSING.to_owned())).collect()).await
}

/// What checkpoints that have been saved ask of their children.
pub(super) async fn command_children<B: Backend>(unit: &mut Unit<'_, B>, saved: &[&Checkpoint]) -> Outcome<()> {
    let commands =
        saved.iter().flat_map(|it| it.child_commands.iter().map(|(child, command)| (it.id, *child, *command)));
    let (commands, mut missing) = (Vec::from_iter(commands), Vec::new());
    unit.load(commands.iter().map(|(_, child, _)| *child).collect()).await?;
    for (parent, child, command) in commands {
        let reaches_replaced = command == ChildCommand::CancelReplaced;
        let record = unit.record(child).filter(|it| reaches_replaced || !it.progress.is_replaced);
        if record.is_some_and(|it| it.identity.parent == Some(parent)) {
            apply(unit, child, Input::FromParent(command)).await?;
        } else {
            missing.push((parent, child, MISSING.to_owned()));
        }
    }
    tell_parents(unit, missing).await?;
    carry(unit).await
}

pub(super) async fn carry<B: Backend>(unit: &mut Unit<'_, B>) -> Outcome<()> {
    while !unit.outbox.is_empty() {
        deliver_reports(unit).await?;
        let ended_runs =
            unit.outbox.iter().filter(|(_, message)| *message == Message::EndRun).map(|(sender, _)| *sender);
        schedules::load_for(unit, ended_runs.collect()).await?;
        let (mut announcements, mut to_children, mut endings) = (Vec::new(), Vec::new(), Vec::new());
        let (mut joiners, mut changed_lines) = (Vec::new(), BTreeSet::new());
        for (sender, message) in std::mem::take(&mut unit.outbox) {
            match message {
                Message::JoinLine => joiners.push(sender),
                Message::LineChanged(key) => _ = changed_lines.insert(key),
                Message::Announce { event, at, level, error } => {
                    if unit.is_watched(event).await? {
                        announcements.push((sender, event, at, level, error));
                    }
                }
                Message::AttemptEnded { number, secret, ending } => endings.push(Notice {
                    to: sender,
                    kind: ATTEMPT_ENDED,
                    id: secret.map(|secret| AttemptToken { instance: sender, number, secret }.to_string()),
                    subject: number.to_string(),
                    data: ending.into(),
                }),
                Message::StopChildren(stop) => to_children.push((sender, Input::ParentStopped(stop))),
                Message::RaiseChildren(level) => {
                    to_children.push((sender, Input::Command(Command::SetPriority(level))))
                }
                Message::EndRun => schedules::end_run(unit, sender).await?,
                Message::ResumeRun => schedules::resume_run(unit, sender).await?,
                Message::Report(_) | Message::Notify(_) | Message::NotifyOfCommand => {}
            }
        }
        // An instance's lifecycle events all wait at one level, so that a change of level cannot reorder them.
        let calls = announcements.iter().map(|it| statements::schedules::level_of_pending_triggers(it.0)).collect();
        let mut levels = HashMap::new();
        for ((sender, event, at, level, error), earlier) in
            announcements.into_iter().zip(unit.db.read_each(calls).await?)
        {
            let level = *levels.entry(sender).or_insert(earlier.first().copied().unwrap_or(level));
            let identity = unit.entries.get(&sender).map(|entry| &entry.record.identity);
            unit.db.send_all(
                identity.map(|it| add_lifecycle_trigger(it, &namespace_of(&it.flow), event, level, error, at)),
            );
            unit.wakes_all |= unit.batch.host.is_none();
        }
        tell(unit, endings).await?;
        tell_children(unit, to_children).await?;
        if !(joiners.is_empty() && changed_lines.is_empty()) {
            // Boxed, so that a batch without singletons does not pay for the size of this future.
            Box::pin(singletons::serve(unit, joiners, changed_lines)).await?;
        }
    }
    Ok(())
}

/// Takes children's reports from the outbox to their parents. Until then a child is neither awaited nor in an inbox, and a
/// cancel of its parent would not find that there is something to clean up.
async fn deliver_reports<B: Backend>(unit: &mut Unit<'_, B>) -> Outcome<()> {
    // A delivery can fault a parent whose inbox is full, which may itself be a child.
    while unit.outbox.iter().any(|(_, message)| matches!(message, Message::Report(_))) {
        let mut told = Vec::new();
        for (sender, message) in std::mem::take(&mut unit.outbox) {
            match message {
                Message::Report(report) => told.extend(describe(unit, sender, report).await?),
                other => unit.outbox.push((sender, other)),
            }
        }
        tell_parents(unit, told).await?;
    }
    Ok(())
}

/// A child's parent, the child, and the `data` of the event that tells how it stands.
type Told = (Uuid, Uuid, String);

async fn describe<B: Backend>(unit: &mut Unit<'_, B>, child: Uuid, report: Report<'_>) -> Outcome<Option<Told>> {
    let Report { status, outcome, origin, is_cancelling } = report;
    let identity = unit.entries.get(&child).map(|entry| &entry.record.identity);
    let Some((seq, parent)) = identity.and_then(|it| Some((it.seq, it.parent?))) else { return Ok(None) };
    let stored = if outcome.is_none() { unit.db.read(instances::outcome(seq)).await?.pop().flatten() } else { None };
    let (outcome, origin) = (outcome.or(stored.as_deref()).unwrap_or("null"), origin.as_deref().unwrap_or("null"));
    let field = if status == Status::Completed { "output" } else { "error" };
    Ok(Some((
        parent,
        child,
        format!(r#"{{"status":"{status}","{field}":{outcome},"origin":{origin},"cancelling":{is_cancelling}}}"#),
    )))
}

async fn tell_parents<B: Backend>(unit: &mut Unit<'_, B>, reports: Vec<Told>) -> Outcome<()> {
    let notice = |(to, child, data): Told| Notice {
        to,
        kind: CHILD_ENDED.0,
        id: None,
        subject: child.to_string(),
        data: data.into(),
    };
    tell(unit, reports.into_iter().map(notice).collect()).await
}

/// Each instance is given a JSON array of the entries that begin and abandon its requests.
pub(super) async fn tell_of_requests<B: Backend>(unit: &mut Unit<'_, B>, lists: Vec<(Uuid, String)>) -> Outcome<()> {
    let notice = |(to, list): (Uuid, String)| Notice {
        to,
        kind: FLOW_REQUESTED,
        id: None,
        subject: to.to_string(),
        data: list.into(),
    };
    tell(unit, lists.into_iter().map(notice).collect()).await
}

/// An event from the engine to one instance. Its texts need no escaping, and its `data` is JSON.
struct Notice<'d> {
    to: Uuid,
    kind: &'static str,
    /// By default it gets a new one.
    id: Option<String>,
    subject: String,
    data: Cow<'d, str>,
}

async fn tell<B: Backend>(unit: &mut Unit<'_, B>, notices: Vec<Notice<'_>>) -> Outcome<()> {
    if notices.is_empty() {
        return Ok(());
    }
    let numbers = unit.db.send(statements::events::new_numbers(notices.len()));
    unit.load(notices.iter().map(|notice| notice.to).collect()).await?;
    let (mut numbers, mut deliveries) = (unit.db.rows(numbers).await?.into_iter(), Vec::new());
    for Notice { to, kind, id, subject, data } in notices {
        let receiver =
            unit.record(to).filter(|it| !matches!(it.progress.status, Status::Completed | Status::Cancelled));
        let Some(to) = receiver.map(|record| record.identity.seq) else { continue };
        let Some(number) = numbers.next() else { break };
        let (source, id) = (CHILD_ENDED.1, id.unwrap_or_else(|| format!("{subject}-end-{number}")));
        let head =
            format!(r#""specversion":"1.0","type":"{kind}","source":"{source}","id":"{id}","subject":"{subject}""#);
        let json = format!(r#"{{{head},"data":{data}}}"#);
        events::store(
            unit,
            number,
            &Event { source: source.to_owned(), id, kind: kind.to_owned(), json, ..Event::default() },
            false,
        );
        deliveries.push(Delivery { to, event: number, at: unit.now, route: Route::Direct });
    }
    inbox::deliver(unit, deliveries).await.map(drop)
}

/// A change of level goes only to the children that are lower.
async fn tell_children<'a, B: Backend>(unit: &mut Unit<'a, B>, inputs: Vec<(Uuid, Input<'a>)>) -> Outcome<()> {
    if inputs.is_empty() {
        return Ok(());
    }
    unit.write().await?;
    let calls = inputs.iter().map(|(parent, _)| instances::awaited_children(*parent)).collect();
    let families = unit.db.read_each(calls).await?;
    unit.load_at(families.concat()).await?;
    for ((_, input), mut children) in inputs.into_iter().zip(families) {
        children.sort_unstable();
        for seq in children {
            let Some(child) = unit.record_at(seq).filter(|child| child.progress.is_awaited) else { continue };
            if !matches!(input, Input::Command(Command::SetPriority(level)) if level as u8 >= child.progress.priority as u8)
            {
                let id = child.identity.id;
                apply(unit, id, input).await?;
            }
        }
    }
    Ok(())
}
