//! `doctor`: what the settings, the deployed flows and the recent load call for.

use penstock_server::wire::Report;

use crate::client::Client;
use crate::failure::Result;
use crate::terminal::{note, plain, say, say_json};

pub async fn doctor(client: &Client, is_json: bool) -> Result<()> {
    let report: Report = client.get("/v1/advice").await?;
    if is_json {
        return say_json(&report);
    }
    for it in &report.advice {
        let flow = it.flow.as_ref().map(|flow| format!("{flow}: ")).unwrap_or_default();
        say(plain(&format!(
            "advice[{}]: {flow}{}\n  evidence: {}\n  remedy: {}\n",
            it.code, it.title, it.evidence, it.remedy
        )))?;
    }
    if report.advice.is_empty() {
        say("Nothing in the settings, the flows or the recent load calls for a change.")?;
    }
    if !report.silenced.is_empty() {
        note(format_args!("Silenced: {}", report.silenced.join(", ")));
    }
    if client.is_local() {
        note("This judges the settings given to this command. For those that a host runs with, add --server.");
    }
    Ok(())
}
