//! Says why an instance is not moving. The API, `show` and the console all give these words.

use std::sync::Arc;
use std::time::Duration;

use penstock::insight::{COUNT_CAP, Situation, task_name, undone_task};
use penstock::{AttemptStatus, Fault, Status, Wait};
use penstock_flow::machine::{Activity, Awaited, Expected, START_REFUSED};
use penstock_flow::time::roughly;
use penstock_flow::{Timestamp, Value};

use crate::wire::{ExpectedEvent, Explanation, Reason, time};

/// A parallel loop may wait at a thousand tasks.
const MOST_TASKS: usize = 50;
const MAX_ERROR: usize = 200;

pub(crate) fn explain(it: &Situation) -> Explanation {
    let mut explanation = of_status(it);
    if let Some(request) = &it.stopped_by {
        let why = request.reason.as_ref().map_or(".".to_owned(), |reason| format!(": {reason}"));
        let text = format!("The {} was asked for by {}{why}", request.action, request.actor);
        explanation.reasons.push(Reason { kind: "request".to_owned(), text, ..Reason::default() });
    }
    explanation
}

fn of_status(it: &Situation) -> Explanation {
    let (instance, mut reasons) = (&it.instance, Vec::new());
    let whole = |kind: &str, text: &str| Reason { kind: kind.into(), text: text.into(), ..Reason::default() };
    let held_back = instance.waiting_for.first().and_then(|wait| held_back(it, wait));
    let can_move = matches!(instance.status, Status::Running | Status::Waiting) && held_back.is_none();
    let tasks = it
        .activities
        .iter()
        .filter(|activity| {
            can_move && !matches!(activity.awaited, Awaited::Raise | Awaited::Failure) && !is_undone(activity)
        })
        .filter(|activity| it.activities.len() == 1 || !is_idle(it, activity));
    match instance.status {
        Status::Completed => return Explanation { summary: "It has completed.".into(), reasons },
        Status::Cancelled => {
            let cause = instance.error.as_ref().and_then(|error| error.detail.as_ref()).map(|it| format!(": {it}"));
            return Explanation { summary: format!("It was cancelled{}.", cause.unwrap_or_default()), reasons };
        }
        Status::Waiting if held_back.is_some() => reasons.extend(held_back),
        Status::Faulted | Status::Suspended => reasons.push(halted(it)),
        Status::Pending => reasons.push(queued(it)),
        Status::Running if it.activities.is_empty() => reasons.push(whole("running", "It is running.")),
        Status::Waiting if it.activities.is_empty() => {
            reasons.push(whole("waiting", "It is idle in its host's memory, and no checkpoint says at which task."));
        }
        Status::Running | Status::Waiting => {}
    }
    reasons.extend(tasks.clone().take(MOST_TASKS).map(|activity| at_task(it, activity)));
    // A task that has failed before is the likeliest reason.
    reasons.sort_by_key(|reason| reason.last_error.is_none());
    let mut summary = reasons.first().map(|first| first.text.clone()).unwrap_or_default();
    if let others @ 1.. = tasks.count().saturating_sub(1) {
        summary += &format!(" It also waits at {others} other {}.", if others == 1 { "task" } else { "tasks" });
    }
    let stop = match instance.status {
        status if status.has_ended() => None,
        _ if instance.is_cancelling => Some((
            "cancelling",
            "It was cancelled, and ends when its actions in flight, its children and its clean-up have.",
        )),
        _ if instance.is_suspending => {
            Some(("suspending", "It was suspended, and stops when its actions in flight have ended."))
        }
        _ => None,
    };
    if let Some((kind, text)) = stop {
        summary += &format!(" {text}");
        reasons.push(whole(kind, text));
    }
    if let Some(lack) = lack(it).filter(|_| instance.status == Status::Waiting && instance.host.is_none()) {
        summary += &format!(" {lack}");
        reasons.push(Reason { runnable: Some(false), ..whole("no_host", &lack) });
    }
    Explanation { summary, reasons }
}

/// `None` unless it waits for its time, or for its turn at a singleton key.
fn held_back(it: &Situation, wait: &Wait) -> Option<Reason> {
    let due = || when(it.now, wait.until.map_or(it.now, Timestamp::from));
    let key = wait.key.as_ref().filter(|key| !key.is_empty());
    let with_key = |setting| key.map(|key| format!(" with the {setting} key `{key}`")).unwrap_or_default();
    let text = match (wait.kind, wait.behind) {
        ("start", _) => format!("It was started for later, and is {}.", due()),
        ("debounce", _) => format!("It waits for starts{} to stop coming, and is {}.", with_key("debounce"), due()),
        ("singleton", Some(other)) if wait.key.is_none() => {
            format!("It waits behind {other}, since its schedule's `overlap` allows one run at a time.")
        }
        ("singleton", Some(other)) => {
            format!("It waits behind {other}, since instances{} run one at a time.", with_key("singleton"))
        }
        _ => return None,
    };
    let (due_at, key, behind) = (wait.until.map(time), key.cloned(), wait.behind.map(|id| id.to_string()));
    Some(Reason { kind: wait.kind.to_owned(), text, due_at, key, behind, ..Reason::default() })
}

fn when(now: Timestamp, due: Timestamp) -> String {
    match due > now {
        true => format!("due in {}", roughly(due.since(now))),
        false => format!("overdue by {}", roughly(now.since(due))),
    }
}

/// Whether it is the function of a flow as code, and only waits for its requests.
fn is_idle(it: &Situation, activity: &Activity) -> bool {
    matches!(activity.awaited, Awaited::Attempt { is_flow: true, .. })
        && it.attempts.iter().all(|attempt| attempt.status == AttemptStatus::Idle)
}

/// Why no host can run it, if none can.
fn lack(it: &Situation) -> Option<String> {
    if it.offers.is_empty() {
        return Some("No host has workers, so it cannot run until one does: start `penstock serve`.".to_owned());
    }
    let can_run = it.offers.iter().any(|offers| it.needs.iter().all(|need| offers.contains(need)));
    let is_unmet = |need: &String| need.starts_with("format:") && it.offers.iter().all(|offers| !offers.contains(need));
    (!can_run).then(|| match it.needs.iter().any(is_unmet) {
        true => "It needs a newer release of Penstock than any host with workers has.".to_owned(),
        false => format!("No host with workers offers all that its flow needs: {}.", it.needs.join(", ")),
    })
}

/// Its first line, without the pointer.
fn brief(error: &Fault) -> String {
    let title = error.title.as_ref().unwrap_or(&error.kind);
    let text = format!("{title} ({}): {}", error.status, error.detail.as_deref().unwrap_or_default());
    let line = text.lines().next().unwrap_or_default();
    let kept: String = line.chars().take(MAX_ERROR).collect();
    if kept.len() < line.len() { kept + "…" } else { kept.trim_end_matches([' ', ':', '.']).to_owned() }
}

fn halted(it: &Situation) -> Reason {
    let error = it.instance.error.as_ref();
    let task = error.and_then(|error| error.instance.clone()).filter(|task| task.starts_with('/')).unwrap_or_default();
    let name = Some(task_name(&task)).filter(|name| !name.is_empty()).unwrap_or_else(|| task.clone());
    let at = if name.is_empty() { name } else { format!(" at `{name}`") };
    let text = match (it.instance.status, error.map(brief)) {
        (Status::Faulted, cause) => {
            format!("It faulted{at}: {}. {}", cause.unwrap_or_default(), after_retry(it, &task))
        }
        (_, Some(cause)) => format!("The engine suspended it: {cause}. It stays so until it is resumed."),
        (_, None) => "It was suspended, and stays so until it is resumed.".to_owned(),
    };
    Reason { kind: it.instance.status.to_string(), task, text, last_error: error.cloned(), ..Reason::default() }
}

fn is_undone(activity: &Activity) -> bool {
    matches!(activity.awaited, Awaited::Undone | Awaited::PartlyUndone)
}

/// What a retry would do for an instance whose error names `task`.
fn after_retry(it: &Situation, task: &str) -> String {
    let raise = it.activities.iter().find(|activity| activity.awaited == Awaited::Raise);
    let child = it.activities.iter().find_map(|activity| match activity.awaited {
        Awaited::Child(id) if task.strip_prefix(&*activity.task).is_some_and(|rest| rest.starts_with('/')) => Some(id),
        _ => None,
    });
    if it.is_replaced {
        return "Its parent has started another child in its place, so it cannot be retried.".to_owned();
    } else if let Some(first) = it.activities.iter().find(|activity| is_undone(activity)) {
        return match (task_name(&first.task), &first.awaited) {
            (name, _) if name.is_empty() => "Its undos have ended, and a retry begins at the first undone step.".into(),
            (name, Awaited::Undone) => format!("Its work has been undone, and a retry begins at `{name}`."),
            (name, _) => {
                format!("An undo was skipped, so some of its work may stand. A retry does it all anew from `{name}`.")
            }
        };
    } else if let Some(undone) = undone_task(task) {
        let name = task_name(undone);
        return format!("That is the undo of `{name}`. A retry goes on with it, and `skip` leaves it out.");
    }
    match (raise.map(|raise| task_name(&raise.task)), child) {
        _ if it.instance.error.as_ref().is_some_and(|error| error.title.as_deref() == Some(START_REFUSED)) => {
            "It has run no task, and a retry would fail the same way. Start the flow anew with a mended input."
                .to_owned()
        }
        (Some(name), _) if it.instance.is_cancelling => {
            format!(
                "Its clean-up stands at `{name}`. A retry leaves out the rest of that handler, and goes on with the others."
            )
        }
        (Some(name), _) => {
            format!("It stands at `{name}`, which raised this error, so a retry would only raise it again.")
        }
        _ if it.instance.is_cancelling => "It was being cancelled, and a retry goes on with the clean-up.".to_owned(),
        (_, Some(child)) => format!("A retry is passed on to its child {child}; `show` that to see what it would do."),
        (None, None) => "A retry continues there.".to_owned(),
    }
}

fn queued(it: &Situation) -> Reason {
    let (level, lack) = (it.instance.priority, lack(it));
    let number = |count: u64| if count < COUNT_CAP.into() { count.to_string() } else { format!("at least {count}") };
    let waited = roughly(it.queued_at.map_or(Duration::ZERO, |since| it.now.since(since)));
    let mut text = format!("It has waited {waited} for a worker at {level} priority, ");
    text +=
        &if it.ahead == 0 { "first in its line".into() } else { format!("behind {} at that level", number(it.ahead)) };
    text += &if it.above == 0 { ".".into() } else { format!(", with {} queued at higher levels.", number(it.above)) };
    match it.instance.preemptions {
        0 => {}
        1 => text += " It was paused once for more urgent work.",
        times => text += &format!(" It was paused {times} times for more urgent work."),
    }
    Reason {
        kind: "queued".to_owned(),
        task: it.activities.first().map(|first| first.task.to_string()).unwrap_or_default(),
        runnable: Some(lack.is_none()),
        text: lack.map_or(text.clone(), |lack| format!("{lack} {text}")),
        level: Some(level),
        ahead: Some(it.ahead),
        above: Some(it.above),
        ..Reason::default()
    }
}

/// The error that the attempt before this one ended with, if the latest history has it.
fn last_error(it: &Situation, activity: &Activity) -> Option<Fault> {
    let encloses =
        |outer: &str| activity.task.strip_prefix(outer).is_some_and(|it| it.is_empty() || it.starts_with('/'));
    let mut retries = it.latest.iter().filter(|entry| entry.retry_at.is_some() && encloses(&entry.task));
    let latest = retries.clone().next().filter(|_| activity.attempt > Some(1));
    // The passes of a parallel loop share their pointers, but not their times.
    let own = retries.find(|entry| entry.retry_at.is_some_and(|at| activity.awaited == Awaited::Retry(at.into())));
    own.or(latest)?.error.clone()
}

fn describe(event: &Expected) -> String {
    let values = Vec::from_iter(
        event.attributes.iter().chain(&event.correlations).map(|(name, value)| format!("{name} = {}", value.to_json())),
    );
    let kind = event.kind.as_ref().map_or("an event of any type".to_owned(), |kind| format!("the event {kind}"));
    if values.is_empty() { kind } else { format!("{kind} with {}", values.join(" and ")) }
}

/// What follows the task's name.
fn at_runner(it: &Situation, pool: &str, function: &str, number: u64, is_flow: bool, reason: &mut Reason) -> String {
    let Some(attempt) = it.attempts.iter().find(|attempt| attempt.number == number) else {
        return format!("has its result from `{function}`, and is about to go on.");
    };
    let in_pool = || it.runners.iter().filter(|runner| runner.pool == pool);
    let offering = || in_pool().filter(|runner| runner.functions.iter().any(|offered| offered == function));
    let waited = roughly(it.now.since(Timestamp::from_micros(attempt.asked_at)));
    let mut progress = attempt.progress.as_deref().and_then(|json| Value::from_stored(json).ok());
    // The progress of a flow as code is the names of its steps in flight.
    let steps = progress.take_if(|_| is_flow).and_then(|progress| {
        let names = progress.get("steps")?.as_array()?.iter().map(|name| format!("`{}`", name.to_text()));
        Some(Vec::from_iter(names.take(MOST_TASKS)))
    });
    let steps = steps.unwrap_or_default();
    let mut text = match (attempt.status, &attempt.runner) {
        (AttemptStatus::Idle, _) => "has given up its slot, and its waits are about to begin.".to_owned(),
        (_, Some(runner)) if !steps.is_empty() => {
            let noun = if steps.len() == 1 { "step" } else { "steps" };
            format!("is running the {noun} {} on the runner {runner}.", steps.join(", "))
        }
        (_, Some(runner)) if attempt.is_stopping => format!("waits for `{function}` to stop on the runner {runner}."),
        (_, Some(runner)) => format!("is running `{function}` on the runner {runner}."),
        (AttemptStatus::Deferred, _) => {
            format!("was deferred by `{function}`, and waits for whoever has its token to end it.")
        }
        _ => {
            reason.runnable = Some(offering().next().is_some());
            let (running, slots) =
                offering().fold((0, 0), |sum, runner| (sum.0 + runner.running, sum.1 + runner.slots));
            match (in_pool().count(), slots) {
                (0, _) => format!("has waited {waited} for the pool {pool}, which has no runner."),
                (_, 0) => format!(
                    "has waited {waited} for the pool {pool}, none of whose runners has the function `{function}`."
                ),
                _ => format!(
                    "has waited {waited} for a runner of the pool {pool}, with {running} of {slots} slots in use."
                ),
            }
        }
    };
    if attempt.crashes > 0 {
        text += if attempt.crashes == 1 { " A runner has died with it." } else { " Two runners have died with it." };
    }
    text.extend(progress.map(|progress| format!(" Last progress: {}.", progress.preview())));
    text
}

fn at_task(it: &Situation, activity: &Activity) -> Reason {
    let name = Some(task_name(&activity.task)).filter(|name| !name.is_empty());
    let name = match undone_task(&activity.task) {
        Some(undone) => format!("The undo of `{}`", task_name(undone)),
        None => name.map_or("Its start".to_owned(), |name| format!("`{name}`")),
    };
    let (attempt, last_error) = (activity.attempt, last_error(it, activity));
    let when = |due| when(it.now, due);
    let mut reason = Reason { task: activity.task.to_string(), attempt, ..Reason::default() };
    let (kind, mut text) = match &activity.awaited {
        Awaited::Action => {
            let host = it.instance.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
            ("action", format!("{name} is running{host}."))
        }
        Awaited::Retry(due) => {
            ("retry", format!("{name} failed, and attempt {} is {}.", attempt.unwrap_or(2), when(*due)))
        }
        Awaited::Timer(due) => ("timer", format!("{name} waits for its timer, which is {}.", when(*due))),
        Awaited::Event => {
            let link =
                |at, event: &Expected| [", or for ", ", and for ", ""][if at == 0 { 2 } else { event.is_also.into() }];
            let events =
                activity.events.iter().enumerate().map(|(at, event)| link(at, event).to_owned() + &describe(event));
            ("event", format!("{name} waits for {}.", String::from_iter(events)))
        }
        Awaited::Raise => ("faulted", format!("{name} has raised an error.")),
        Awaited::Failure => ("faulted", format!("{name} has failed.")),
        Awaited::Undone | Awaited::PartlyUndone => ("faulted", format!("{name} is where a retry begins.")),
        Awaited::Child(id) => {
            reason.child = Some(id.to_string());
            ("child", format!("{name} waits for its child {id}."))
        }
        Awaited::Attempt { pool, function, number, is_flow } => {
            reason.pool = Some(pool.to_string());
            ("runner", format!("{name} {}", at_runner(it, pool, function, *number, *is_flow, &mut reason)))
        }
        Awaited::Limit(limit) => {
            reason.limit = Some(limit.to_string());
            let paused = if it.paused_limits.iter().any(|it| *it == **limit) { ", which is paused" } else { "" };
            reason.key = activity.limit_key.as_deref().map(str::to_owned);
            let key = reason.key.as_ref().map(|key| format!(", under the key `{key}`")).unwrap_or_default();
            ("limit", format!("{name} waits for a permit of the limit {limit}{paused}{key}."))
        }
    };
    let due = match activity.awaited {
        Awaited::Retry(due) | Awaited::Timer(due) => Some(due),
        _ => activity.deadline.inspect(|due| text += &format!(" Its timeout is {}.", when(*due))),
    };
    if let Some(attempt) = attempt.filter(|attempt| *attempt > 1 && kind != "retry") {
        text += &format!(" This is attempt {attempt}.");
    }
    let failed_at = last_error.as_ref().and_then(|error| error.instance.as_deref()).filter(|it| *it != &*activity.task);
    let failed_at = failed_at.map(task_name).filter(|name| !name.is_empty());
    text.extend(last_error.as_ref().map(|error| format!(" Last error: {}.", brief(error))));
    text.extend(failed_at.map(|name| format!(" It came from `{name}`.")));
    let fields = |values: &[(Arc<str>, Value)]| {
        values
            .iter()
            .map(|(name, value)| (name.to_string(), serde_json::value::to_raw_value(value).unwrap_or_default()))
            .collect()
    };
    let event = |it: &Expected| ExpectedEvent {
        kind: it.kind.clone(),
        attributes: fields(&it.attributes),
        correlations: fields(&it.correlations),
        read_from: it.correlations.iter().map(|(name, _)| name.to_string()).zip(it.read_from.clone()).collect(),
    };
    let (events, due_at) = (activity.events.iter().map(event).collect(), due.map(|due| time(due.into())));
    Reason { kind: kind.to_owned(), text, last_error, events, due_at, ..reason }
}
