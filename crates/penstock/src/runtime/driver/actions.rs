//! Runs one instance's actions. Each that has to wait is a task, so it goes on while the driver waits for a commit.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;
use futures_util::FutureExt;
use penstock_flow::action::Action;
use penstock_flow::machine::{Machine, Request, SpanEnd, Ticket};
use tokio::task::{AbortHandle, JoinSet};

use crate::actions::Asker;
use crate::clock::Clock;
use crate::core::instance::ActionResult;
use crate::id::InstanceId;
use crate::runtime::handle::InstanceHandle;
use crate::telemetry::{Span, Trace};

/// The span of one run of an action. It is exported when it is dropped, which may be because the action is cancelled.
struct AttemptSpan {
    trace: Arc<Trace>,
    clock: Clock,
    span: Option<Box<Span>>,
    end: SpanEnd,
}

impl Drop for AttemptSpan {
    fn drop(&mut self) {
        if let Some(span) = self.span.take() {
            self.trace.export(Span { to: self.clock.now().max(span.from), ..span.ended(self.end) });
        }
    }
}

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
        handle: &InstanceHandle,
        machine: &Machine,
        request: Request,
        is_alone: bool,
    ) -> Option<ActionResult> {
        let (host, clock) = (&handle.host, handle.host.clock);
        let span = request.span.map(|task| Box::new(Span::attempt(task, clock.now(), clock.now())));
        let (instance, environment) = (InstanceId(handle.id), machine.environment().cloned());
        let asker = Asker { instance, environment, trace: handle.trace_context(span.as_ref().map(|span| span.id)) };
        let attempt = handle.trace.clone().map(|trace| AttemptSpan { trace, clock, span, end: SpanEnd::Cancelled });
        let (is_function, ticket, runner) =
            (matches!(request.action, Action::Function { .. }), request.ticket, host.clone());
        let mut action = Box::pin(async move {
            let result = runner.actions.run(asker, request).await;
            if let Some(mut attempt) = attempt {
                attempt.end =
                    result.as_ref().map_or_else(|fault| SpanEnd::Faulted(fault.status), |_| SpanEnd::Completed);
            }
            (ticket, result)
        });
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
