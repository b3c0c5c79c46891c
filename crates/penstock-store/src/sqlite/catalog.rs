//! Reads definitions, and the catalog that lists them by name and version.

use rusqlite::{Connection, Result};

use super::sql::{Sql, only, tuple};
use crate::{Definition, Digest, Namespaces, Version};

pub(super) fn definition(db: &Connection, digest: Digest) -> Result<Option<Definition>> {
    let sql = "SELECT flow, version, source, needs, confined_to, format FROM ps_definitions WHERE digest = ?1";
    let found: Option<(_, _, _, i64, Option<String>, _)> = db.first(sql, [digest], tuple)?;
    let Some((flow, version, source, needs, confined_to, format)) = found else { return Ok(None) };
    let needs = db.all("SELECT value FROM ps_needs n, json_each(n.names) WHERE n.id = ?1", [needs], only)?;
    let confined_to = confined_to.as_deref().map(Namespaces::from_stored);
    Ok(Some(Definition { digest, flow, version, source, needs, confined_to, format }))
}

pub(super) fn list(db: &Connection, flow: Option<&str>) -> Result<Vec<Version>> {
    db.all(
        "SELECT c.flow, c.version, d.digest, c.deployed_at, c.directory, c.version IS f.promoted, f.is_disabled, c.is_withdrawn
         FROM ps_catalog c JOIN ps_definitions d ON d.id = c.definition JOIN ps_flows f ON f.flow = c.flow
         WHERE ?1 IS NULL OR c.flow = ?1 ORDER BY c.flow, c.revision",
        [flow],
        |row| {
            let (flow, version, digest, deployed_at, directory, is_promoted, is_disabled, is_withdrawn) = tuple(row)?;
            Ok(Version { flow, version, digest, deployed_at, directory, is_promoted, is_disabled, is_withdrawn })
        },
    )
}
