//! API tokens.

use rusqlite::{Connection, Result, params};

use super::sql::{Sql, tuple};
use crate::Token;

pub(super) fn add(db: &Connection, token: &Token) -> Result<bool> {
    let sql = "INSERT INTO ps_tokens (name, role, hash, created_at) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
    Ok(db.run(sql, params![token.name, token.role, token.hash, token.created_at])? == 1)
}

pub(super) fn remove(db: &Connection, name: &str) -> Result<bool> {
    Ok(db.run("DELETE FROM ps_tokens WHERE name = ?1", [name])? == 1)
}

pub(super) fn list(db: &Connection) -> Result<Vec<Token>> {
    db.all("SELECT name, role, hash, created_at FROM ps_tokens ORDER BY name", [], |row| {
        tuple(row).map(|(name, role, hash, created_at)| Token { name, role, hash, created_at })
    })
}
