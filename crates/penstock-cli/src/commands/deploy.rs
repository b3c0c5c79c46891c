//! `deploy`.

use std::collections::HashSet;

use axum::http::Method;
use penstock_server::wire::{Deployment, Flows};
use serde_json::json;

use super::check::{self, Checked};
use crate::args::Deploy;
use crate::client::{Client, Refusal, Use};
use crate::config::Config;
use crate::failure::{Failure, Result};
use crate::terminal::{note, say};

async fn send(client: &Client, checked: &Checked, replace: bool) -> Result<Deployment> {
    let path = format!("/v1/flows?replace={replace}");
    let deployed = client.call(Method::POST, &path, checked.source.clone().into_bytes()).await;
    let failure = |mut refusal| {
        if let Refusal::Problem(problem) = &mut refusal
            && problem.status == 409
        {
            problem.detail.push_str(" with --replace");
        }
        Failure::from(refusal).within(&checked.file)
    };
    Ok(deployed.map_err(failure)?.1)
}

fn summary(Deployment { flow, version, changed, promoted, confined_to, .. }: &Deployment) -> String {
    let confined =
        if confined_to.is_empty() { String::new() } else { format!(", confined to {}", confined_to.join(" and ")) };
    let hint = format!(", not promoted; starts use it after `penstock flows promote {flow} {version}`");
    format!(
        "{flow}@{version} {}{confined}{}",
        if *changed { "deployed" } else { "unchanged" },
        if *promoted { "" } else { &hint }
    )
}

/// Sends the versions that are deployed already. That changes nothing, unless it is refused because one has been edited,
/// and no other flow of the release is then live yet.
async fn check_unchanged(client: &Client, flows: &[Checked]) -> Result<()> {
    let deployed: Flows = client.get("/v1/flows").await?;
    let deployed = HashSet::<_>::from_iter(deployed.flows.iter().map(|it| format!("{}@{}", it.flow, it.version)));
    for checked @ Checked { flow, .. } in flows {
        if deployed.contains(&format!("{}/{}@{}", flow.namespace, flow.name, flow.version)) {
            send(client, checked, false).await?;
        }
    }
    Ok(())
}

pub async fn deploy(config: &Config, deploy: Deploy, is_json: bool) -> Result<()> {
    let flows = check::load_all(config, &deploy.paths)?;
    super::with(config, Use::Add, async |client| {
        if flows.len() > 1 && !deploy.replace {
            check_unchanged(client, &flows).await?;
        }
        let mut deployments = Vec::new();
        for checked in &flows {
            let deployment = send(client, checked, deploy.replace).await?;
            if !is_json {
                say(summary(&deployment))?;
            }
            let place = match (client.is_local(), deployment.confined_to.is_empty()) {
                (true, _) => "here; each host needs it",
                (false, true) => "on the server",
                (false, false) => "for its namespace on the server, nor granted to that by `namespaces.NAME.secrets`",
            };
            for name in &deployment.missing_secrets {
                note(format_args!(
                    "warning: {} declares the secret `{name}`, which is not set {place}",
                    deployment.flow
                ));
            }
            deployments.push(deployment);
        }
        if is_json { say(json!({ "flows": deployments })) } else { Ok(()) }
    })
    .await
}
