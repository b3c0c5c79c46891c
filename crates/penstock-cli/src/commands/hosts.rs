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
        [it.name.clone(), it.background_workers.to_string(), it.loaded.to_string(), up, lease, it.offers.join(", ")]
    };
    headed(["HOST", "WORKERS", "LOADED", "UP", "LEASE LEFT", "OFFERS"], hosts.hosts.iter().map(row))
}
