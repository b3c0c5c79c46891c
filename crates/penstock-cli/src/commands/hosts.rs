//! `hosts`: the processes that hold a lease in the store.

use penstock_server::wire::Hosts;

use crate::client::Client;
use crate::failure::Result;
use crate::terminal::say;

pub async fn hosts(client: &Client, _is_json: bool) -> Result<()> {
    let hosts: Hosts = client.get("/v1/hosts").await?;
    say(serde_json::json!(hosts))
}
