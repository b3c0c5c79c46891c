//! Sees to what the requests of a flow as code need of the store, before a snapshot has them.

use std::collections::HashMap;
use std::sync::Arc;

use penstock_flow::Standard;
use penstock_flow::machine::Prerequisite;

use super::STORE_RETRY;
use crate::core::instance::Input;
use crate::error::Error;
use crate::runtime::handle::{Gone, InstanceHandle};

pub(super) async fn meet(handle: &InstanceHandle, needed: Vec<(Arc<str>, Prerequisite)>) -> Result<Input, Gone> {
    let (mut problems, mut refusals) = (HashMap::new(), Vec::new());
    for (id, prerequisite) in needed {
        if !problems.contains_key(&prerequisite) {
            problems.insert(prerequisite.clone(), problem_with(handle, &prerequisite).await?);
        }
        let problem = problems.get(&prerequisite).cloned().flatten();
        refusals.extend(problem.map(|problem| (id, Standard::Configuration.fault(problem))));
    }
    Ok(Input::Refusals(refusals))
}

async fn problem_with(handle: &InstanceHandle, prerequisite: &Prerequisite) -> Result<Option<String>, Gone> {
    loop {
        let met = match prerequisite {
            Prerequisite::Limit(name) => handle.host.check_limit_exists(name).await,
            Prerequisite::Events { kind, pattern } => {
                handle.host.flows.add_interest(kind, pattern.as_deref(), handle.host.clock.now()).await
            }
        };
        match met {
            Ok(()) => return Ok(None),
            Err(Error::Store(error)) => tracing::warn!("{error}"),
            Err(error) => return Ok(Some(error.to_string())),
        }
        tokio::time::sleep(STORE_RETRY).await;
        handle.directive()?;
    }
}
