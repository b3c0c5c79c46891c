//! A pooled connection, and how to rid it of what a flow's SQL left in it.
//!
//! Behind a pooler in transaction mode, the next transaction on the server's session may be any other program's. So a
//! session is reset inside the transaction that used it, and nothing is expected of it afterwards.

use std::ops::Deref;
use std::sync::Arc;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Error};

use super::connect::Connector;

/// What `DISCARD ALL` does, which cannot run in a transaction. An advisory lock of the session becomes one of the
/// transaction, so that it is held until the commit.
const RESET: &str = "
    CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; SET client_encoding = 'UTF8';
    UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES;
    SELECT CASE WHEN objsubid = 1 AND mode = 'ShareLock' THEN pg_advisory_xact_lock_shared(classid::int8 << 32 | objid::int8)
                WHEN objsubid = 1 THEN pg_advisory_xact_lock(classid::int8 << 32 | objid::int8)
                WHEN mode = 'ShareLock' THEN pg_advisory_xact_lock_shared(classid::int4, objid::int4)
                ELSE pg_advisory_xact_lock(classid::int4, objid::int4) END
    FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();
    SELECT pg_advisory_unlock_all()";

/// The statements that SQL has prepared, and the driver's, which it names `s1`, `s2` and so on. Those of a pooler stay.
const PREPARED: &str = "
    SELECT quote_ident(name), CASE WHEN NOT from_sql AND statement LIKE '%FROM pg_catalog.%' THEN statement END
    FROM pg_prepared_statements WHERE from_sql OR name ~ '^s[0-9]+$'";

pub(super) struct Session {
    client: Client,
    connection: JoinHandle<()>,
    /// SQL that prepares the driver's lookups of types again. It prepares them on meeting a type that is not built in,
    /// such as an enum, and from then on takes them to exist.
    lookups: String,
}

impl Session {
    /// To be run at the start of each transaction that ends with a reset.
    pub fn restoring_sql(&self) -> &str {
        &self.lookups
    }

    /// Resets the session, in one round trip with the SQL that comes before and after.
    pub async fn reset(&mut self, before: &str, after: &str) -> Result<(), Error> {
        let script = format!("{before}; {RESET}; {after}");
        let (reset, prepared) =
            tokio::join!(self.client.batch_execute(&script), self.client.query_typed(PREPARED, &[]));
        let mut deallocate = String::new();
        for row in reset.and(prepared)? {
            let name: &str = row.try_get(0)?;
            deallocate += &format!("DEALLOCATE {name};");
            if let Some(lookup) = row.try_get::<_, Option<&str>>(1)? {
                self.lookups += &format!("PREPARE {name} AS {lookup};");
            }
        }
        if deallocate.is_empty() { Ok(()) } else { self.client.batch_execute(&deallocate).await }
    }
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

/// Opens the sessions of a pool.
pub(super) struct Sessions(pub Arc<Connector>);

impl Manager for Sessions {
    type Type = Session;
    type Error = String;

    async fn create(&self) -> Result<Session, String> {
        let (client, connection) = self.0.open().await?;
        // A connection's error reaches whoever has a statement on it.
        Ok(Session { client, connection: tokio::spawn(async { _ = connection.await }), lookups: String::new() })
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<String> {
        if session.is_closed() { Err(RecycleError::message("the connection is closed")) } else { Ok(()) }
    }
}
