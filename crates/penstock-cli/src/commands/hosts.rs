//! `hosts`: the processes that hold a lease in the store.

use penstock_server::wire::{Host, Hosts};

use crate::client::Client;
use crate::failure::Result;
use crate::terminal::{between, headed, note, say_json};

pub async fn hosts(client: &Client, is_json: bool) -> Result<()> {
    let hosts: Hosts = client.get("/v1/hosts").await?;
    if is_json {
        return say_json(&hosts);
    } else if hosts.hosts.is_empty() {
        note("No host is running. `penstock serve` starts one.");
        return Ok(());
    }
    let row = |it: &Host| {
        let (up, lease) = (between(Some(&it.joined_at), None), between(None, Some(&it.lease_expires_at)));
        let (workers, version) = (it.background_workers.to_string(), format!("{} (format {})", it.version, it.format));
        [it.name.clone(), version, workers, it.loaded.to_string(), up, lease, it.offers.join(", ")]
    };
    headed(["HOST", "VERSION", "WORKERS", "LOADED", "UP", "LEASE LEFT", "OFFERS"], hosts.hosts.iter().map(row))?;
    if hosts.hosts.iter().any(|it| it.format > hosts.format) {
        note(format_args!(
            "An upgrade is under way. The store keeps format {} until its last host of that format has left.",
            hosts.format
        ));
    }
    Ok(())
}
