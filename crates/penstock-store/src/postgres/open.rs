//! Checks the server, and makes or migrates the schema. Nothing is written unless the schema is ours, or empty.

use std::time::Duration;

use tokio_postgres::Client;

use super::exchange;
use super::pool::Pool;
use crate::{Result, StoreError, migration};

const SCHEMA: &str = include_str!("sql/schema.sql");
/// The first takes schema 1 to schema 2, and so on. A change to the routines needs one too, if empty.
const MIGRATIONS: &[&str] = &["", include_str!("sql/from-schema-2.sql")];
pub(super) const VERSION: u32 = MIGRATIONS.len() as u32 + 1;

/// Every migration drops the functions and their types, and makes them again.
const DROP_ROUTINES: &str = "
    DO $$
    DECLARE
        it text;
    BEGIN
        FOR it IN
            SELECT 'FUNCTION ' || oid::regprocedure FROM pg_proc
            WHERE pronamespace = current_schema::regnamespace AND starts_with(proname, 'ps_')
            UNION ALL
            SELECT 'TYPE IF EXISTS ' || reltype::regtype || ' CASCADE' FROM pg_class
            WHERE relnamespace = current_schema::regnamespace AND relkind = 'c' AND starts_with(relname, 'ps_')
        LOOP
            EXECUTE 'DROP ' || it;
        END LOOP;
    END $$";

fn refuse<T>(cause: String) -> Result<T> {
    Err(StoreError::Unavailable(cause.into()))
}

pub(super) async fn prepare(pool: &Pool) -> Result<()> {
    let client = pool.get().await?;
    let check = async {
        let sql = "SELECT current_setting('server_version_num')::int, current_setting('server_version')";
        let server = client.query_typed_one(sql, &[]).await?;
        if server.try_get::<_, i32>(0)? < 140_000 {
            return refuse(format!(
                "PostgreSQL {} is not supported; it takes 14 or later",
                server.try_get::<_, &str>(1)?
            ));
        }
        version(&client, pool).await
    };
    let found =
        tokio::time::timeout(pool.timeout, check).await.or_else(|_| refuse("it does not answer".to_owned()))??;
    if found != Some(VERSION) {
        if found > Some(0) {
            outlast_leases(&client, pool).await?;
        }
        // Hosts that start together take turns, and all but the first find nothing left to do.
        client
            .batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1349407604, 0)")
            .await?;
        let migrated = migrate(&client, pool).await;
        client.batch_execute(if migrated.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
        migrated?;
    }
    Ok(())
}

/// The name of a host that has a lease, and for how many more microseconds the longest of those lasts.
async fn leases(client: &Client, pool: &Pool) -> Result<Option<(String, i64)>> {
    let sql =
        "SELECT name, expires_at - ps_clock() FROM ps_hosts WHERE expires_at > ps_clock() ORDER BY 2 DESC LIMIT 1";
    let row = client.query_typed_opt(&pool.qualify(sql), &[]).await?;
    row.map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).transpose()
}

/// Waits until the present leases would have run out, so that a host that was just killed is not taken for a live one.
async fn outlast_leases(client: &Client, pool: &Pool) -> Result<()> {
    if let Some((_, left)) = leases(client, pool).await? {
        tokio::time::sleep(Duration::from_micros(left.unsigned_abs()).min(pool.timeout)).await;
    }
    Ok(())
}

/// 0 for an empty schema, and `None` for one that is missing.
async fn version(client: &Client, pool: &Pool) -> Result<Option<u32>> {
    let schema = &pool.schema;
    let sql = format!(
        "SELECT count(c.oid), count(*) FILTER (WHERE c.relname = 'ps_version')
         FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid WHERE n.nspname = '{schema}' GROUP BY n.oid"
    );
    let Some(row) = client.query_typed_opt(&sql, &[]).await? else { return Ok(None) };
    match (row.try_get::<_, i64>(0)?, row.try_get::<_, i64>(1)?) {
        (0, _) => return Ok(Some(0)),
        (_, 0) => {
            let remedy = "It was left as it is; set `postgres.schema` to another name";
            return refuse(format!("the schema `{schema}` has another program's tables. {remedy}"));
        }
        _ => {}
    }
    let found: i32 = client.query_typed_one(&pool.qualify("SELECT version FROM ps_version"), &[]).await?.try_get(0)?;
    match found.unsigned_abs() {
        found if found > VERSION => Err(StoreError::SchemaTooNew { found, supported: VERSION }),
        found => Ok(Some(found)),
    }
}

async fn migrate(client: &Client, pool: &Pool) -> Result<()> {
    let (schema, found) = (&pool.schema, version(client, pool).await?);
    let mut script = match found {
        Some(VERSION) => return Ok(()),
        // `IF NOT EXISTS` would need the right to create schemas even where one was made for us.
        None => vec![format!("CREATE SCHEMA \"{schema}\"")],
        Some(_) => Vec::new(),
    };
    if found > Some(0)
        && let Some((host, _)) = leases(client, pool).await?
    {
        return Err(StoreError::OlderHost { host });
    }
    script.push(format!("SET LOCAL search_path = \"{schema}\"; SET LOCAL statement_timeout = 0"));
    if found > Some(0) {
        // An older process that has no lease finishes its batch first, and is refused from then on.
        let wait = "SELECT pg_advisory_xact_lock(1349407604, 'ps_version'::regclass::oid::int)";
        script.extend([wait, DROP_ROUTINES].map(str::to_owned));
    }
    client.batch_execute(&script.join(";\n")).await?;
    if let Some(done) = found.and_then(|found| found.checked_sub(1)) {
        let instances = client.query_typed_one("SELECT coalesce(max(seq), 0) FROM ps_instances", &[]).await?;
        for step in migration::steps(&MIGRATIONS[done as usize..], instances.try_get(0)?) {
            client.batch_execute(step).await?;
        }
    } else {
        client.batch_execute(SCHEMA).await?;
    }
    let mut script = Vec::from([include_str!("sql/helpers.sql"), include_str!("sql/listing.sql")].map(str::to_owned));
    script.extend([exchange::definition(VERSION), include_str!("sql/settings.sql").to_owned()]);
    script.push(format!("UPDATE ps_version SET version = {VERSION}"));
    Ok(client.batch_execute(&script.join(";\n")).await?)
}
