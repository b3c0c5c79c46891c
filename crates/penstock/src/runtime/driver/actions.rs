//! Runs one instance's actions. Each that has to wait is a task, so it goes on while the driver waits for a commit.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;
use futures_util::FutureExt;
use penstock_flow::action::Action;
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
    /// A function that is `alone` is first tried in the driver's own task, and its result is given if it needs no wait.
    pub fn start(
        &mut self,
        host: &Arc<Host>,
        instance: InstanceId,
        request: Request,
        is_alone: bool,
    ) -> Option<ActionResult> {
        let (is_function, ticket, runner) =
            (matches!(request.action, Action::Function { .. }), request.ticket, host.clone());
        let mut action = Box::pin(async move { (ticket, runner.actions.run(instance, request).await) });
        // The task's first poll replaces this waker.
        if is_alone
            && is_function
            && let Poll::Ready(result) = action.poll_unpin(&mut Context::from_waker(Waker::noop()))
        {
            return Some(result);
        }
        self.handles.insert(ticket, self.tasks.spawn(host.paced(action)));
        None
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
