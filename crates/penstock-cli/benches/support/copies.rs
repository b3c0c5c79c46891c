//! Fills a store quickly, by copying a few real instances with SQL while no host has it open.

use std::path::{Path, PathBuf};

use penstock_testing::{Database, Postgres};

use super::Result;

pub enum Store {
    Sqlite(PathBuf),
    Postgres(Database, #[expect(dead_code, reason = "dropping it stops the server")] Postgres),
}

impl Store {
    pub fn new(is_postgres: bool, directory: &Path) -> Self {
        if !is_postgres {
            return Self::Sqlite(directory.join("penstock.db"));
        }
        let server = Postgres::start(&[("postgresql.conf", "fsync = on")]);
        Self::Postgres(server.database(), server)
    }

    pub fn location(&self) -> String {
        match self {
            Self::Sqlite(path) => path.display().to_string(),
            Self::Postgres(database, _) => database.url(),
        }
    }

    pub fn either<T>(&self, sqlite: T, postgres: T) -> T {
        if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres }
    }

    pub fn run(&self, script: &str) -> Result<()> {
        match self {
            Self::Sqlite(path) => rusqlite::Connection::open(path)?.execute_batch(&format!(
                "PRAGMA synchronous = off; PRAGMA cache_size = -1000000; BEGIN; {script}; COMMIT"
            ))?,
            Self::Postgres(database, _) => drop(database.sql(script)),
        }
        Ok(())
    }

    /// For a query that gives one text.
    pub fn text(&self, query: &str) -> Result<String> {
        Ok(match self {
            Self::Sqlite(path) => rusqlite::Connection::open(path)?.query_row(query, [], |row| row.get(0))?,
            Self::Postgres(database, _) => database.sql(query),
        })
    }

    /// Copies the rows of `table` that belong to each template, with new values in some columns.
    fn copy(&self, table: &str, owner: &str, changes: &[(&str, &str)]) -> Result<()> {
        let columns = self.text(&self.either(
            format!("SELECT group_concat(name, ',') FROM pragma_table_info('{table}')"),
            format!("SELECT string_agg(column_name, ',') FROM information_schema.columns WHERE table_name = '{table}'"),
        ))?;
        let value = |column: &str| match changes.iter().find(|change| change.0 == column) {
            _ if column == owner => "c.n".to_owned(),
            Some(change) => change.1.to_owned(),
            None => format!("t.{column}"),
        };
        let (values, overriding) =
            (Vec::from_iter(columns.split(',').map(value)), self.either("", "OVERRIDING SYSTEM VALUE"));
        let from = format!("copies c CROSS JOIN {table} t WHERE t.{owner} = c.template");
        self.run(&format!("INSERT INTO {table} ({columns}) {overriding} SELECT {} FROM {from}", values.join(", ")))
    }

    /// Brings the store up to `count` instances, by copying in turn those that have these keys. A copy's key is `copy-N`.
    pub fn multiply(&self, templates: &[&str], count: usize) -> Result<()> {
        let choice = |(at, key)| format!("WHEN {at} THEN (SELECT seq FROM ps_instances WHERE key = '{key}')");
        let choices = Vec::from_iter(templates.iter().enumerate().map(choice)).join(" ");
        self.run(&format!(
            "CREATE TABLE copies AS WITH RECURSIVE numbers (n) AS (
                 SELECT max(seq) + 1 FROM ps_instances UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
             SELECT n, CASE n % {} {choices} END AS template FROM numbers",
            templates.len()
        ))?;
        let id = self.either("unhex(printf('%032x', c.n))", "lpad(to_hex(c.n), 32, '0')::uuid");
        let key = self.either("'copy-' || c.n", "('copy-' || c.n)::bytea");
        self.copy("ps_instances", "seq", &[("id", id), ("key", key)])?;
        self.copy("ps_history", "instance", self.either(&[("position", "NULL")][..], &[]))?;
        self.copy("ps_queue", "instance", &[("place", "t.place + c.n")])?;
        for table in ["ps_inputs", "ps_labels", "ps_checkpoints", "ps_timers", "ps_subscriptions"] {
            self.copy(table, "instance", &[])?;
        }
        let renumber = format!(
            "SELECT setval(coalesce(pg_get_serial_sequence('ps_instances', 'seq'), 'ps_instance_numbers'), {count})"
        );
        self.run("DROP TABLE copies")?;
        if let Self::Postgres(database, _) = self {
            database.sql(&renumber);
            database.sql("VACUUM ANALYZE");
        }
        Ok(())
    }
}
