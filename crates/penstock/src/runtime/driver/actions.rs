//! Runs one instance's actions. Each is a task, so it goes on while the driver waits for a commit.

use std::collections::HashMap;
use std::sync::Arc;

use penstock_flow::machine::{Request, Ticket};
use tokio::task::{AbortHandle, JoinSet};

use crate::core::instance::ActionResult;
use crate::id::InstanceId;
use crate::runtime::Host;

/// Dropping it cancels them all.
#[derive(Default)]
pub(super) struct ActionTasks {
    tasks: JoinSet<ActionResult>,
    handles: HashMap<Ticket, AbortHandle>,
}

impl ActionTasks {
    pub fn start(&mut self, host: &Arc<Host>, instance: InstanceId, request: Request) {
        let (host, ticket) = (host.clone(), request.ticket);
        let task = self.tasks.spawn(async move { (ticket, host.paced(host.actions.run(instance, request)).await) });
        self.handles.insert(ticket, task);
    }

    pub fn cancel(&mut self, ticket: Ticket) {
        if let Some(task) = self.handles.remove(&ticket) {
            task.abort();
        }
    }

    /// One that has already ended, if any.
    pub fn try_next(&mut self) -> Option<ActionResult> {
        let mut ended = std::iter::from_fn(|| self.tasks.try_join_next()).flatten();
        ended.find(|(ticket, _)| self.handles.remove(ticket).is_some())
    }

    /// Never returns while none is in flight.
    pub async fn next(&mut self) -> ActionResult {
        loop {
            match self.tasks.join_next().await {
                Some(Ok(result)) if self.handles.remove(&result.0).is_some() => return result,
                Some(_) => {}
                None => std::future::pending().await,
            }
        }
    }
}
