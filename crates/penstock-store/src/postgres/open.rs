//! Checks the server, and makes or upgrades the schema. Nothing is written unless the schema is ours, or empty.

use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::backend::classify;
use super::exchange;
use super::pool::Pool;
use crate::formats::{self, FIRST_ROLLING_FORMAT, SCHEMA_FORMAT};
use crate::lookups::{ERROR_LABEL, cause_of};
use crate::rows::{Dialect, Failure};
use crate::{Result, StoreError, format, migration};

const SCHEMA: &str = include_str!("sql/schema.sql");
const FROM_FORMAT_1: &str = include_str!("sql/from-schema-2.sql");
/// An upgrade that changes one of these makes it in its own scripts too.
pub(super) const FUNCTIONS: &str = concat!(include_str!("sql/helpers.sql"), ";\n", include_str!("sql/listing.sql"));
/// The settings of the functions.
const SETTINGS: &str = include_str!("sql/settings.sql");
/// While a change to a table waits for its lock, so does every host. So it waits only briefly, and tries again.
const BRIEF_WAIT: Duration = Duration::from_millis(100);
const LONGEST_TRYING: Duration = Duration::from_secs(60);

/// That of this build's schema. Format 1 had the versions 1 and 2, so each later one is one more than its format.
pub(super) fn version() -> u32 {
    format() + 1
}

fn format_of(version: u32) -> u32 {
    version.saturating_sub(1).max(1)
}

/// A migration for which the hosts stop drops the functions and their types, and makes them again.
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

/// Gives the format that the store then has.
pub(super) async fn prepare(pool: &Pool) -> Result<u32> {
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
        stored_version(&client, pool).await
    };
    match tokio::time::timeout(pool.timeout, check).await.or_else(|_| refuse("it does not answer".to_owned()))?? {
        Some(found) if found == version() => return Ok(format()),
        Some(found @ 1..) if !formats::is_rolling(format_of(found)) => outlast_leases(&client, pool).await?,
        _ => {}
    }
    let until = Instant::now() + LONGEST_TRYING;
    loop {
        match change_schema(&client, pool, make_usable(&client, pool)).await.map_err(classify) {
            Err(Failure::Conflict | Failure::LockTimeout) if Instant::now() < until => {
                tokio::time::sleep(BRIEF_WAIT).await
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// Gives the format that the store then has.
pub(super) async fn finish_upgrade(pool: &Pool) -> Result<u32> {
    let client = pool.get().await?;
    let contract = async {
        let found = format_of(stored_version(&client, pool).await?.unwrap_or_default());
        let sql = format!("SELECT EXISTS (SELECT FROM ps_hosts WHERE format < {})", format());
        // It asks again under a lock, since an older host may be joining.
        for lock in [String::new(), format!("{}; LOCK ps_hosts IN SHARE MODE", wait_briefly())] {
            client.batch_execute(&lock).await?;
            if !formats::is_rolling(found) || client.query_typed_one(&sql, &[]).await?.try_get(0)? {
                return Ok(found);
            }
        }
        // An older process that has no lease is refused from now on, since its function is gone.
        let ending =
            format!("DROP FUNCTION {}; UPDATE ps_version SET version = {}", exchange::name(version() - 1), version());
        run(&client, &[formats::scripts(found, Dialect::Postgres)[1], &ending]).await?;
        Ok(format())
    };
    match change_schema(&client, pool, contract).await.map_err(classify) {
        Err(Failure::Conflict | Failure::LockTimeout) => Ok(format() - 1),
        outcome => Ok(outcome?),
    }
}

fn wait_briefly() -> String {
    format!("SET LOCAL lock_timeout = {}", BRIEF_WAIT.as_millis())
}

/// Processes that start together take turns, and all but the first find nothing left to do.
async fn change_schema(client: &Client, pool: &Pool, change: impl Future<Output = Result<u32>>) -> Result<u32> {
    let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(1349407604, 0)";
    client.batch_execute(&format!("{begin}; SET LOCAL search_path = \"{}\"", pool.schema)).await?;
    let changed = change.await;
    client.batch_execute(if changed.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
    changed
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
async fn stored_version(client: &Client, pool: &Pool) -> Result<Option<u32>> {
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
        found if found > version() => Err(StoreError::SchemaTooNew { found, supported: version() }),
        found => Ok(Some(found)),
    }
}

async fn has_function(client: &Client, version: u32) -> Result<bool> {
    let sql = format!("SELECT to_regproc('{}') IS NOT NULL", exchange::name(version));
    Ok(client.query_typed_one(&sql, &[]).await?.try_get(0)?)
}

async fn run(client: &Client, scripts: &[&str]) -> Result<()> {
    let instances = client.query_typed_one("SELECT coalesce(max(seq), 0) FROM ps_instances", &[]).await?;
    for step in migration::steps(scripts, instances.try_get(0)?) {
        client.batch_execute(step).await?;
    }
    Ok(())
}

/// Format 1 did not have the causes of errors.
async fn label_faults(client: &Client) -> Result<()> {
    let read =
        "SELECT seq, coalesce(outcome, '') FROM ps_instances WHERE status = 5 AND seq > $1 ORDER BY seq LIMIT 1000";
    let write = format!("INSERT INTO ps_labels (name, value, instance) SELECT '{ERROR_LABEL}', * FROM unnest($1, $2)");
    let mut after = 0_i64;
    loop {
        let (mut causes, mut instances) = (Vec::new(), Vec::<i64>::new());
        for row in client.query_typed(read, &[(&after, Type::INT8)]).await? {
            instances.push(row.try_get(0)?);
            causes.push(cause_of(&String::from_utf8_lossy(row.try_get(1)?)).into_bytes());
        }
        let Some(last) = instances.last() else { return Ok(()) };
        after = *last;
        client.query_typed(&write, &[(&causes, Type::BYTEA_ARRAY), (&instances, Type::INT8_ARRAY)]).await?;
    }
}

/// A schema has been expanded for a version if it has that version's function.
async fn make_usable(client: &Client, pool: &Pool) -> Result<u32> {
    let (found, is_expanded) = match stored_version(client, pool).await? {
        Some(found) if found == version() => return Ok(format()),
        Some(found @ 1..) if formats::is_rolling(format_of(found)) => return expand(client, format_of(found)).await,
        Some(found @ 1..) => {
            if let Some((host, _)) = leases(client, pool).await? {
                return Err(StoreError::OlderHost { host });
            }
            let is_expanded = has_function(client, found + 1).await?;
            // A process of format 1 that has no lease finishes its batch first, and is refused from then on.
            let wait = "SELECT pg_advisory_xact_lock(1349407604, 'ps_version'::regclass::oid::int)";
            client.batch_execute(&format!("{wait}; {DROP_ROUTINES}")).await?;
            (format_of(found), is_expanded)
        }
        empty => {
            // `IF NOT EXISTS` would need the right to create schemas even where one was made for us.
            let create = if empty.is_none() { format!("CREATE SCHEMA \"{}\";", pool.schema) } else { String::new() };
            client.batch_execute(&(create + SCHEMA)).await?;
            (SCHEMA_FORMAT, false)
        }
    };
    if found < FIRST_ROLLING_FORMAT {
        run(client, &[FROM_FORMAT_1]).await?;
        label_faults(client).await?;
    }
    run(client, &formats::scripts(found, Dialect::Postgres)[usize::from(is_expanded)..]).await?;
    let (exchange, mark) = (exchange::definition(version()), format!("UPDATE ps_version SET version = {}", version()));
    let script = [FUNCTIONS, &exchange, SETTINGS, &mark];
    client.batch_execute(&script.join(";\n")).await?;
    Ok(format())
}

async fn expand(client: &Client, from: u32) -> Result<u32> {
    if !has_function(client, version()).await? {
        client.batch_execute(&[&exchange::definition(version()), SETTINGS].join(";\n")).await?;
        run(client, &[&wait_briefly(), formats::scripts(from, Dialect::Postgres)[0]]).await?;
    }
    Ok(from)
}
