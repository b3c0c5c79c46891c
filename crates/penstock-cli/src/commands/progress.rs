//! Shows on a terminal what an instance does: the tasks as they end, and below them what it waits for.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
pub use penstock::insight::task_name;
use penstock_server::wire::{History, HistoryEntry, Instance, Wait};

use crate::client::{Client, instance_path};
use crate::failure::Result;
use crate::terminal::{between, count, note, plain};

const PERIOD: Duration = Duration::from_millis(80);
/// Of a loop that outruns the eye, only the latest tasks are shown.
const MOST_AT_ONCE: usize = 30;
const MAX_DETAIL: usize = 100;

pub fn describe_wait(wait: &Wait) -> String {
    let task = Some(task_name(&wait.task)).filter(|name| !name.is_empty()).unwrap_or_else(|| "its start".to_owned());
    match (wait.kind.as_str(), wait.until.as_deref()) {
        ("limit", _) => format!("{task} (for the limit {})", wait.limit.as_deref().unwrap_or_default()),
        ("singleton", _) => format!("{task} (behind {})", wait.behind.as_deref().unwrap_or_default()),
        ("child", _) => format!("{task} (for the child {})", wait.child.as_deref().unwrap_or_default()),
        ("event", _) => format!("{task} (for an event)"),
        (_, Some(until)) if until.parse().is_ok_and(|until: jiff::Timestamp| until <= jiff::Timestamp::now()) => {
            format!("{task} (due)")
        }
        ("retry", until) => format!("{task} (next attempt in {})", between(None, until)),
        (_, until @ Some(_)) => format!("{task} ({} left)", between(None, until)),
        _ => task,
    }
}

/// The first line of its error, if it has one.
pub fn trouble(entry: &HistoryEntry) -> Option<String> {
    let error = entry.error.as_ref()?;
    let text = error.detail.as_ref().or(error.title.as_ref()).unwrap_or(&error.kind);
    Some(text.lines().next().unwrap_or_default().chars().take(MAX_DETAIL).collect())
}

/// What an operator's command did, who gave it and why. `None` for a task.
pub fn describe_command(entry: &HistoryEntry) -> Option<String> {
    let reason = entry.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    Some(format!("{} (by {}{reason})", entry.detail.as_ref()?, entry.actor.as_ref()?))
}

pub fn line(entry: &HistoryEntry) -> String {
    if let Some(command) = describe_command(entry) {
        return plain(&format!("» {}  {command}", entry.kind));
    }
    let (task, took) = (task_name(&entry.task), between(Some(&entry.started_at), Some(&entry.finished_at)));
    let trouble = trouble(entry).unwrap_or_default();
    plain(&match entry.status.as_str() {
        "completed" => format!("✓ {task}  {took}"),
        "faulted" => format!("✗ {task}  {trouble}"),
        "retrying" => format!("↻ {task}  again in {}", between(Some(&entry.finished_at), entry.retry_at.as_deref())),
        other => format!("- {task}  {other}"),
    })
}

pub struct Progress<'a> {
    client: &'a Client,
    path: String,
    cursor: String,
    bar: ProgressBar,
}

impl<'a> Progress<'a> {
    pub fn new(client: &'a Client, id: &str) -> Result<Self> {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").unwrap_or(ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style);
        Ok(Self { client, path: instance_path(id)?, cursor: String::new(), bar })
    }

    /// Never returns. A failure to look is for whoever waits for the end to report.
    pub async fn follow(&mut self) {
        loop {
            _ = self.show_history().await;
            if let Ok(instance) = self.client.get::<Instance>(&self.path).await {
                let waits: Vec<_> = instance.waiting_for.iter().map(describe_wait).collect();
                self.bar.set_message(plain(&format!("{} {}", instance.status, waits.join(", "))));
                self.bar.tick();
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    pub async fn show_history(&mut self) -> Result<()> {
        loop {
            let page: History = self.client.get(&format!("{}/history?cursor={}", self.path, self.cursor)).await?;
            let Some(cursor) = page.next_cursor else { return Ok(()) };
            self.cursor = cursor;
            let (hidden, shown) = page.history.split_at(page.history.len().saturating_sub(MOST_AT_ONCE));
            self.bar.suspend(|| {
                if !hidden.is_empty() {
                    note(format_args!("… {}", count(hidden.len(), "task")));
                }
                shown.iter().map(line).for_each(note);
            });
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
