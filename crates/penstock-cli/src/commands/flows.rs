//! `flows`: lists the deployed flows, or promotes, disables, enables or deletes one.

use axum::http::Method;
use penstock_server::wire::{FlowVersion, Flows, Promotion};
use serde_json::json;

use crate::args;
use crate::client::{Client, flow_path};
use crate::failure::{Failure, Result};
use crate::terminal::{between, headed, note, say, say_json};

pub async fn flows(client: &Client, command: Option<args::Flows>, is_json: bool) -> Result<()> {
    let act = async |flow: &str, action: &str| -> Result<Flows> {
        Ok(client.call(Method::POST, &format!("{}/{action}", path(flow)?), Vec::new()).await?.1)
    };
    let versions = match command.unwrap_or(args::Flows::List) {
        args::Flows::List => client.get("/v1/flows").await?,
        args::Flows::Promote { flow, version } => {
            let (flow, version) = match (flow.split_once('@'), &version) {
                (Some((flow, version)), None) => (flow, version.to_owned()),
                (None, Some(version)) => (flow.as_str(), version.clone()),
                _ => return Err(Failure::usage("name the version once, as in `flows promote shop/order 1.2.0`")),
            };
            client.send(Method::POST, &format!("{}/promote", path(flow)?), &Promotion { version }).await?.1
        }
        args::Flows::Disable { flow } => act(&flow, "disable").await?,
        args::Flows::Enable { flow } => act(&flow, "enable").await?,
        args::Flows::Delete { flow } => {
            client.call::<()>(Method::DELETE, &path(&flow)?, Vec::new()).await?;
            return if is_json { say(json!({ "deleted": flow })) } else { say(format_args!("{flow} deleted")) };
        }
    };
    if is_json { say_json(&versions) } else { show(&versions.flows) }
}

fn path(flow: &str) -> Result<String> {
    if !flow.contains('/') {
        return Err(Failure::usage(format!("a flow is named `namespace/name`, and `{flow}` has no namespace")));
    }
    Ok(format!("/v1/flows/{}", flow_path(flow)))
}

fn show(versions: &[FlowVersion]) -> Result<()> {
    if versions.is_empty() {
        note("No flow is deployed.");
        return Ok(());
    }
    let row = |it: &FlowVersion| {
        let states = [(it.promoted, "promoted"), (it.disabled, "disabled")].into_iter().filter(|state| state.0);
        let deployed = format!("{} ago", between(Some(&it.deployed_at), None));
        [it.flow.clone(), it.version.clone(), deployed, Vec::from_iter(states.map(|state| state.1)).join(", ")]
    };
    headed(["FLOW", "VERSION", "DEPLOYED", "STATE"], versions.iter().map(row))
}
