//! The deployments on which the console's main tests run.

use penstock_testing::Postgres;

use crate::support::{Sandbox, Server};

pub enum Hosts {
    OneOnSqlite,
    /// The one that serves the console has no workers, so all that it shows was done by the other.
    TwoOnPostgres,
}

impl Hosts {
    /// Gives the host that serves the console, and any other.
    pub async fn serve(self, sandbox: &Sandbox, arguments: &str) -> (Server, Option<Server>) {
        let Self::TwoOnPostgres = self else { return (sandbox.serve(arguments).await, None) };
        let arguments = format!("{arguments} --store {}", Postgres::shared().database().url());
        (sandbox.serve(&format!("{arguments} --set queue.workers=0")).await, Some(sandbox.serve(&arguments).await))
    }
}
