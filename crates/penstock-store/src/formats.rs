//! The formats of a store, and the upgrades between them during which hosts of both releases run.
//!
//! A release has a new format if an older one could not read all that it stores, flows included. Its upgrade has two
//! steps. The first process of the new release *expands* the schema, which older hosts do not notice. When the last of
//! those has left, a new host *contracts* it. Only then does the store have the new format, and refuse older processes.

use std::sync::LazyLock;

use crate::rows::Dialect;

/// The first format whose hosts can run beside those of the next.
pub const FIRST_ROLLING_FORMAT: u32 = 2;

/// Its scripts are for SQLite and for PostgreSQL, in that order.
pub(crate) struct Upgrade {
    /// It must leave every statement of the format before working.
    expand: [&'static str; 2],
    contract: [&'static str; 2],
}

/// The first leads from [`FIRST_ROLLING_FORMAT`] to the next, and so on.
const UPGRADES: &[Upgrade] = &[];
/// That of each database's `schema.sql`.
pub(crate) const SCHEMA_FORMAT: u32 = FIRST_ROLLING_FORMAT + UPGRADES.len() as u32;

/// Lets a test's process stand for the next release.
#[cfg(feature = "next-format")]
fn upgrade_of_test() -> Option<&'static Upgrade> {
    const NEXT: Upgrade = Upgrade {
        expand: ["ALTER TABLE ps_checkpoints ADD added int;\nALTER TABLE ps_instances ADD dropped int"; 2],
        contract: ["ALTER TABLE ps_instances DROP dropped"; 2],
    };
    std::env::var_os("TEST_NEXT_FORMAT").map(|_| &NEXT)
}

#[cfg(not(feature = "next-format"))]
fn upgrade_of_test() -> Option<&'static Upgrade> {
    None
}

static ALL: LazyLock<Vec<&Upgrade>> = LazyLock::new(|| UPGRADES.iter().chain(upgrade_of_test()).collect());

/// The latest that this build reads.
pub fn format() -> u32 {
    FIRST_ROLLING_FORMAT + ALL.len() as u32
}

/// What a host offers if it reads this format, and an instance needs if older hosts cannot run it.
pub fn format_need(format: u32) -> String {
    format!("format:{format}")
}

/// The scripts that take a store from one format to this build's: for each upgrade its expansion, and then its contraction.
pub(crate) fn scripts(from: u32, dialect: Dialect) -> Vec<&'static str> {
    let at = usize::from(dialect != Dialect::Sqlite);
    let upgrades = ALL.iter().skip(from.saturating_sub(FIRST_ROLLING_FORMAT) as usize);
    upgrades.flat_map(|upgrade| [upgrade.expand[at], upgrade.contract[at]]).collect()
}

/// Whether hosts of a store's format may go on while this build uses it.
pub(crate) fn is_rolling(from: u32) -> bool {
    from >= FIRST_ROLLING_FORMAT && from + 1 == format()
}
