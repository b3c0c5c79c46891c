//! Turns the children that a flow asks for into starts, which go with the parent's next snapshot.

use penstock_flow::machine::Child;
use penstock_flow::{Fault, Standard};
use penstock_store::{Lineage, Start};

use super::STORE_RETRY;
use crate::core::instance::Input;
use crate::core::plan::level;
use crate::error::Error;
use crate::runtime::StartOptions;
use crate::runtime::catalog::Chosen;
use crate::runtime::handle::{Gone, InstanceHandle};
use crate::runtime::starts::queued;

/// A flow that starts itself would otherwise fill the store.
const MAX_DEPTH: u16 = 32;

pub(super) async fn prepare(handle: &InstanceHandle, children: Vec<Child>) -> Result<Vec<Input>, Gone> {
    let (mut starts, mut withheld) = (Vec::new(), Vec::new());
    handle.host.flows.refresh().await;
    for child in children {
        let start = match flow_of(handle, &child).await? {
            Ok(chosen) => start_of(handle, &child, &chosen)?,
            Err(Error::NewerFormat) => {
                withheld.push(child.id);
                continue;
            }
            Err(error) => Err(refusal(Standard::Configuration, error.to_string())),
        };
        handle.own(start.iter().map(|start| start.id));
        starts.push((child.id, start));
    }
    let need = (!withheld.is_empty()).then_some(Input::NeedsNewerHost { withheld });
    Ok(need.into_iter().chain([Input::Children(starts)]).collect())
}

fn refusal(kind: Standard, detail: String) -> Fault {
    kind.fault(detail).with_title("Child not started")
}

/// It waits out an outage of the store.
async fn flow_of(handle: &InstanceHandle, child: &Child) -> Result<Result<Chosen, Error>, Gone> {
    let reference = child.version.as_ref().map_or(child.flow.clone(), |version| format!("{}@{version}", child.flow));
    loop {
        match handle.host.flows.by_name(&reference).await {
            Err(Error::Store(error)) => tracing::warn!("{error}"),
            found => return Ok(found),
        }
        tokio::time::sleep(STORE_RETRY).await;
        handle.directive()?;
    }
}

fn start_of(handle: &InstanceHandle, child: &Child, chosen: &Chosen) -> Result<Result<Start, Fault>, Gone> {
    let (host, own) = (&handle.host, &handle.lineage);
    let refuse = |kind: Standard, detail: String| Ok(Err(refusal(kind, detail)));
    if own.depth >= MAX_DEPTH {
        let detail = format!("children are nested deeper than the limit of {MAX_DEPTH}; does a flow start itself?");
        return refuse(Standard::Runtime, detail);
    }
    if child.is_awaited && chosen.flow.is_debounced() {
        let detail = format!(
            "awaiting a child of {}, which has `debounce`, is not supported; give it `await: false`",
            child.flow
        );
        return refuse(Standard::Configuration, detail);
    }
    // A deploy finds this too, unless the child's name is computed.
    if let Some(limit) = child.origin.limit_inside_itself(&chosen.flow) {
        let detail =
            format!("nested limits could deadlock: {} has the limit `{limit}`, and is awaited inside that", child.flow);
        return refuse(Standard::Configuration, detail);
    }
    let (fairness_key, fairness_weight) = (own.fairness_key.clone(), own.fairness_weight);
    let options = StartOptions { fairness_key, fairness_weight, ..StartOptions::default() };
    let (tags, admission) =
        (host.tags(&chosen.flow, &child.input, &options), host.admission(&chosen.flow, &child.input, &options));
    let start = match (tags, admission) {
        (Ok(tags), Ok(admission)) => {
            Start { admission, ..queued(child.id, chosen, &child.input, tags, host.clock.now()) }
        }
        (Err(error), _) | (_, Err(error)) => return refuse(Standard::Expression, error.to_string()),
    };
    let (inherited, declared) = (handle.priority()?, chosen.flow.priority.map(level));
    let declared = declared.filter(|level| !child.is_awaited || (*level as u8) < inherited as u8);
    let (parent, depth, is_quiet) = (Some(handle.id), own.depth + 1, own.is_quiet);
    let lineage = Lineage {
        parent,
        depth,
        is_awaited: child.is_awaited,
        is_quiet,
        trace: handle.trace_context(child.span),
        origin: Some(child.origin.to_json()),
        ..start.lineage
    };
    Ok(Ok(Start {
        id: child.id,
        priority: declared.unwrap_or(inherited),
        lineage,
        key_seed: child.origin.key_seed(),
        ..start
    }))
}
