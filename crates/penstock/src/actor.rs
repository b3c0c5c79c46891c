//! Who a request is made for. That decides which namespaces exist for it, and what the audit log says of its changes.
//!
//! The actor belongs to the task, so that no function between a route and the store can fail to hand it on. Work with no
//! actor is the engine's own, or its program's: it sees everything, and is not audited.

use std::sync::Arc;

use penstock_flow::{Flow, Timestamp};
pub use penstock_store::Namespaces;
use penstock_store::{Audience, AuditEntry};
use serde::{Deserialize, Serialize};

use crate::error::Error;

const MAX_REASON: usize = 1000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Actor {
    pub name: String,
    /// Those that it is confined to, if it is.
    pub namespaces: Option<Namespaces>,
    pub reason: Option<String>,
}

tokio::task_local!(static ACTOR: Option<Arc<Actor>>);

pub fn acting_as<F: Future>(actor: Option<Arc<Actor>>, work: F) -> impl Future<Output = F::Output> {
    ACTOR.scope(actor, work)
}

/// For what an instance asks of the engine, which reaches no further than its flow's deployer could.
pub(crate) fn acting_for<F: Future>(flow: &Flow, work: F) -> impl Future<Output = F::Output> + use<F> {
    acting_as(Some(Actor { namespaces: confinement(flow), ..Actor::default() }.into()), work)
}

pub(crate) fn current() -> Option<Arc<Actor>> {
    ACTOR.try_with(Clone::clone).ok().flatten()
}

/// Those that the actor is confined to, if it is.
pub fn namespaces() -> Option<Namespaces> {
    ACTOR.try_with(|actor| actor.as_ref()?.namespaces.clone()).ok().flatten()
}

/// It takes a namespace, or the name of a flow.
pub(crate) fn sees(flow: &str) -> bool {
    namespaces().is_none_or(|own| own.contains(flow))
}

/// For something that belongs to these namespaces. With none, it belongs to the whole cluster.
pub fn sees_all(of: Option<&Namespaces>) -> bool {
    namespaces().is_none_or(|own| of.is_some_and(|of| of.is_within(&own)))
}

/// What is in both sets, where `None` is everything.
pub(crate) fn common(one: Option<Namespaces>, other: Option<Namespaces>) -> Option<Namespaces> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.intersection(&other)),
        (one, other) => one.or(other),
    }
}

/// The namespaces that a caller has named. Naming none means all.
pub(crate) fn named(names: &[String]) -> Result<Option<Namespaces>, Error> {
    (!names.is_empty()).then(|| Namespaces::new(names)).transpose().map_err(Error::InvalidRequest)
}

pub(crate) fn confinement(flow: &Flow) -> Option<Namespaces> {
    flow.is_confined().then(|| Namespaces::new(&flow.confined_to).unwrap_or_else(|_| Namespaces::none()))
}

/// A flow as the actor may deploy it.
pub(crate) fn confine(flow: Flow) -> Result<Flow, Error> {
    match namespaces() {
        None => Ok(flow),
        Some(own) if !own.contains(&flow.namespace) => {
            Err(Error::Forbidden(format!("the flow's namespace is {}, and the token has only: {own}", flow.namespace)))
        }
        // Any runner of its namespace can act for a flow as code, so it must not reach the token's other namespaces.
        Some(_) if flow.is_code => {
            let own = vec![flow.namespace.to_ascii_lowercase()];
            Ok(flow.confined(own))
        }
        Some(own) => Ok(flow.confined(own.into())),
    }
}

/// An event as the actor sends it. One for an instance of `flow` belongs to that flow's team alone.
pub(crate) fn confine_event(event: penstock_store::Event, flow: Option<&str>) -> penstock_store::Event {
    let audience = match (event.audience, namespaces().map(|own| flow.map_or(own, Namespaces::of_flow))) {
        (Audience::Only(given), Some(own)) => Audience::Only(given.intersection(&own)),
        (given, own) => own.map_or(given, Audience::Only),
    };
    penstock_store::Event { audience, ..event }
}

/// Of the events that a flow emits.
pub(crate) fn audience(flow: &Flow) -> Audience {
    confinement(flow).map_or_else(|| Audience::Unconfined(Namespaces::of_flow(&flow.namespace)), Audience::Only)
}

pub fn check_reason(reason: &str) -> Result<(), Error> {
    let problem = || Error::InvalidRequest(format!("a reason must have at most {MAX_REASON} bytes, and no NUL"));
    (reason.len() <= MAX_REASON && !reason.contains('\0')).then_some(()).ok_or_else(problem)
}

/// A change, as the audit log will have it.
#[derive(Default)]
pub(crate) struct Change<'a> {
    pub action: &'a str,
    /// Left empty, it is the instance that the change is made to.
    pub target: &'a str,
    pub flow: Option<&'a str>,
    pub detail: Option<String>,
    /// Those that it concerns, if it has no flow.
    pub namespaces: Option<Namespaces>,
}

impl Change<'_> {
    /// `None` if there is no actor.
    pub fn audited(self, now: Timestamp) -> Option<AuditEntry> {
        let Actor { name, reason, .. } = &*current()?;
        Some(AuditEntry {
            at: now.as_micros(),
            actor: name.clone(),
            action: self.action.to_owned(),
            target: self.target.to_owned(),
            flow: self.flow.map(str::to_owned),
            detail: self.detail,
            reason: reason.clone(),
            namespaces: self.namespaces,
        })
    }
}
