//! Those who wait for the answers to a batch's changes, and what the audit log is to say of each change.

use std::sync::Arc;

use penstock_store::{AuditEntry, Audited, AuditedChange, Commanded, Priority, Started, StoreError, Submitted};
use tokio::sync::oneshot;

use crate::core::ending::Ending;
use crate::core::exchanges::Caller;
use crate::error::Error;
use crate::telemetry::TaskReport;

/// Dropped unanswered, it means that the change was not made.
pub(crate) struct Reply<T> {
    sender: oneshot::Sender<Result<T, Error>>,
    /// It travels with the reply, so that it stays with its change however batches are cut.
    audit: Option<Arc<AuditEntry>>,
}

impl<T> Reply<T> {
    pub fn new(audit: Option<Arc<AuditEntry>>) -> (Self, oneshot::Receiver<Result<T, Error>>) {
        let (sender, answer) = oneshot::channel();
        (Self { sender, audit }, answer)
    }

    /// Whether the caller has left.
    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub fn send(self, answer: Result<T, Error>) {
        _ = self.sender.send(answer);
    }
}

pub(crate) enum AfterCheckpoint {
    /// The driver goes on, if it is told that the checkpoint stands.
    Continue(oneshot::Sender<()>),
    /// The driver is gone. If the instance has ended, whoever started it is told how. It is counted at this level, and its
    /// last tasks are reported.
    Leave(Option<oneshot::Sender<Ending>>, Priority, Option<Box<TaskReport>>),
    /// The driver is told whether the checkpoint stands.
    Probe(oneshot::Sender<bool>),
}

/// For each list of a batch, who is told the answers.
#[derive(Default)]
pub(crate) struct Replies {
    pub starts: Vec<Reply<Started>>,
    pub checkpoints: Vec<AfterCheckpoint>,
    pub submissions: Vec<Reply<Submitted>>,
    pub commands: Vec<Reply<Commanded>>,
    pub amendments: Vec<Reply<Option<Commanded>>>,
    pub reports: Vec<Reply<bool>>,
    pub exchanges: Vec<Caller>,
    /// For its jobs, then its pauses, then its adjustments.
    pub system: Vec<Reply<()>>,
}

pub(super) fn refuse<T>(replies: impl IntoIterator<Item = Reply<T>>, error: &StoreError) {
    for reply in replies {
        reply.send(Err(match error {
            StoreError::Refused(cause) => StoreError::Refused(cause.to_string().into()).into(),
            other => Error::Store(other.to_string().into()),
        }));
    }
}

impl Replies {
    /// Answers the callers, and leaves the drivers waiting.
    pub fn refuse(&mut self, error: &StoreError) {
        refuse(self.starts.drain(..), error);
        refuse(self.submissions.drain(..), error);
        refuse(self.commands.drain(..), error);
        refuse(self.amendments.drain(..), error);
        refuse(self.reports.drain(..), error);
        refuse(self.exchanges.drain(..).map(|caller| caller.reply), error);
        refuse(self.system.drain(..), error);
    }

    pub fn audit(&self) -> Vec<AuditedChange> {
        fn of<T>(replies: &[Reply<T>], change: fn(usize) -> Audited) -> impl Iterator<Item = AuditedChange> {
            replies.iter().enumerate().filter_map(move |(at, reply)| Some((change(at), reply.audit.clone()?)))
        }
        let requests = of(&self.starts, Audited::Start).chain(of(&self.submissions, Audited::Submission));
        let commands = of(&self.commands, Audited::Command).chain(of(&self.amendments, Audited::Amendment));
        requests
            .chain(commands)
            .chain(of(&self.reports, Audited::Report))
            .chain(of(&self.system, |_| Audited::Rule))
            .collect()
    }
}
