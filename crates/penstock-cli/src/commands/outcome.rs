//! Waits for an instance's end, and turns that into a result.

use penstock::Status;
use penstock_server::wire::Instance;
use serde_json::json;

use crate::client::{Client, instance_path};
use crate::failure::{Failure, Result};

/// For a quick run, whose reply is all that is ever told of it.
pub const FOREVER: &str = "365d";

/// Returns at a suspension too, which could last for ever.
pub async fn settled(client: &Client, id: &str) -> Result<Instance> {
    let path = format!("{}?wait=1s", instance_path(id)?);
    loop {
        let instance: Instance = client.get(&path).await?;
        if instance.status.has_ended() || instance.status == Status::Suspended {
            return Ok(instance);
        }
    }
}

/// Its output as JSON, or why it has none.
pub fn output(instance: &Instance) -> Result<&str> {
    let Instance { id, status, error, .. } = instance;
    let message = match (status, error) {
        (Status::Completed, _) => return Ok(instance.output.as_ref().map_or("null", |output| output.get())),
        (Status::Faulted, Some(fault)) => format!("{fault}\n  type: {}\n  instance id: {id}", fault.kind),
        (_, Some(fault)) => format!("instance {id} is {status}: {fault}"),
        (Status::Suspended, None) => format!("instance {id} is suspended; `penstock resume {id}` lets it go on"),
        _ => format!("instance {id} is {status}"),
    };
    Err(Failure { error: error.as_ref().map(|fault| json!(fault)), ..Failure::failed(message) })
}
