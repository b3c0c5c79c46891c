//! The actions that one instance has in flight. Each is a task, so it goes on while the driver waits for a commit.

use std::collections::HashMap;
use std::sync::Arc;

use penstock_flow::machine::{Request, Ticket};
use penstock_flow::{Fault, Value};
use tokio::task::{AbortHandle, JoinSet};

use crate::host::Host;
use crate::instance::InstanceId;

pub(super) type Landing = (Ticket, Result<Value, Fault>);

/// Dropping it cancels them all.
#[derive(Default)]
pub(super) struct Flights {
    tasks: JoinSet<Landing>,
    wanted: HashMap<Ticket, AbortHandle>,
}

impl Flights {
    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    pub fn launch(&mut self, host: &Arc<Host>, instance: InstanceId, request: Request) {
        let (host, ticket) = (host.clone(), request.ticket);
        let task = self.tasks.spawn(async move { (ticket, host.paced(host.actions.run(instance, request)).await) });
        self.wanted.insert(ticket, task);
    }

    pub fn cancel(&mut self, ticket: Ticket) {
        self.wanted.remove(&ticket).inspect(AbortHandle::abort);
    }

    /// One that has already ended, if any.
    pub fn landed(&mut self) -> Option<Landing> {
        let ended = std::iter::from_fn(|| self.tasks.try_join_next());
        ended.flatten().find(|(ticket, _)| self.wanted.remove(ticket).is_some())
    }

    /// Never returns while none is in flight.
    pub async fn next(&mut self) -> Landing {
        loop {
            match self.tasks.join_next().await {
                Some(Ok(landing)) if self.wanted.remove(&landing.0).is_some() => return landing,
                Some(_) => {}
                None => std::future::pending().await,
            }
        }
    }
}
