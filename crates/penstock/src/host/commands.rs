//! Commands on an instance. They travel through the store, so they need no worker and reach any host.

use std::time::Duration;

use penstock_store::{Command, Commanded};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::Host;
use super::core::Phase;
use crate::error::Error;
use crate::instance::InstanceId;

/// How many times a stop is looked in on, at gaps that double from a millisecond: about a second in all.
const LOOKS: u32 = 10;

impl Host {
    pub async fn command(&self, id: Uuid, command: Command) -> Result<(), Error> {
        let commanded = loop {
            let (reply, answer) = oneshot::channel();
            self.update(|core| {
                if core.phase == Phase::Closed {
                    return Err(Error::Closed);
                }
                core.outbox.command(id, command, reply);
                Ok(())
            })?;
            if let Ok(commanded) = answer.await {
                break commanded?;
            }
        };
        match commanded {
            Commanded::Ordered if matches!(command, Command::Stop(_)) => self.let_stop(id).await,
            Commanded::Done | Commanded::Ordered => Ok(()),
            Commanded::Refused(status) => Err(Error::WrongStatus(status)),
            Commanded::NotFound => Err(Error::InstanceNotFound(InstanceId(id))),
        }
    }

    /// The order is already durable. Most take effect at once, and the caller would like to see that.
    async fn let_stop(&self, id: Uuid) -> Result<(), Error> {
        for look in 0..LOOKS {
            tokio::time::sleep(Duration::from_millis(1 << look)).await;
            if self.store.instance(id).await?.is_none_or(|record| record.host.is_none()) {
                break;
            }
        }
        Ok(())
    }
}
