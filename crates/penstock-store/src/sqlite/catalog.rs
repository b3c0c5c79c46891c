//! Definitions, which never change, and the catalog that lists them by name and version.

use rusqlite::{Connection, Result, params};

use super::sql::{Sql, only, tuple};
use crate::{Catalog, Definition, Deployed, Digest, Listing, Micros, Plan, Version};

pub(super) fn revision(db: &Connection) -> Result<i64> {
    db.one("SELECT coalesce(max(revision), 0) FROM ps_catalog", [], only)
}

pub(super) fn deploy(
    db: &Connection,
    definition: &Definition,
    listing: Listing,
    plan: &Plan,
    now: Micros,
) -> Result<Deployed> {
    let Definition { digest, flow, version, source, needs } = definition;
    let listed: Option<Digest> = db.first(
        "SELECT d.digest FROM ps_catalog c JOIN ps_definitions d ON d.id = c.definition WHERE c.flow = ?1 AND c.version = ?2",
        [flow, version],
        only,
    )?;
    let deployed = match (listed, listing) {
        (Some(listed), _) if listed == *digest => return Ok(Deployed::Unchanged),
        (Some(_), Listing::Add) => return Ok(Deployed::Conflict),
        (Some(_), Listing::Replace) => Deployed::Replaced,
        _ => Deployed::Created,
    };
    let needs = super::json_array(needs);
    db.run("INSERT OR IGNORE INTO ps_needs (names) VALUES (?1)", [&needs])?;
    let stored = db.run(
        "INSERT OR IGNORE INTO ps_definitions (digest, flow, version, needs, source)
         SELECT ?1, ?2, ?3, id, ?4 FROM ps_needs WHERE names = ?5",
        params![digest, flow, version, source, needs],
    )?;
    plan.watches.iter().try_for_each(|it| db.run("INSERT OR IGNORE INTO ps_watched VALUES (?1)", [it]).map(drop))?;
    if listing == Listing::Unlisted {
        return Ok(if stored == 0 { Deployed::Unchanged } else { Deployed::Created });
    }
    db.run(
        "INSERT OR REPLACE INTO ps_catalog (flow, version, definition, deployed_at, rank)
         SELECT flow, version, id, ?2, ?3 FROM ps_definitions WHERE digest = ?1",
        params![digest, now, plan.rank],
    )?;
    let sql = "SELECT NOT EXISTS (SELECT 1 FROM ps_catalog WHERE flow = ?1 AND rank > ?2)";
    if db.one(sql, params![flow, plan.rank], only)? {
        super::jobs::set_schedule(db, definition, plan.schedule.as_ref(), now)?;
    }
    Ok(deployed)
}

pub(super) fn add_patterns(db: &Connection, patterns: &[String]) -> Result<()> {
    patterns.iter().try_for_each(|it| db.run("INSERT OR IGNORE INTO ps_patterns (pattern) VALUES (?1)", [it]).map(drop))
}

pub(super) fn definition(db: &Connection, digest: Digest) -> Result<Option<Definition>> {
    let found =
        db.first("SELECT flow, version, source, needs FROM ps_definitions WHERE digest = ?1", [digest], tuple)?;
    let Some((flow, version, source, needs)): Option<(_, _, _, i64)> = found else { return Ok(None) };
    let needs = db.all("SELECT value FROM ps_needs n, json_each(n.names) WHERE n.id = ?1", [needs], only)?;
    Ok(Some(Definition { digest, flow, version, source, needs }))
}

pub(super) fn list(db: &Connection, flow: Option<&str>) -> Result<Catalog> {
    // Read first: a revision that is older than the list only costs a start one more try.
    let revision = revision(db)?;
    let versions = db.all(
        "SELECT c.flow, c.version, d.digest, c.deployed_at FROM ps_catalog c JOIN ps_definitions d ON d.id = c.definition
         WHERE ?1 IS NULL OR c.flow = ?1 ORDER BY c.flow, c.revision",
        [flow],
        |row| tuple(row).map(|(flow, version, digest, deployed_at)| Version { flow, version, digest, deployed_at }),
    )?;
    Ok(Catalog { revision, versions })
}
