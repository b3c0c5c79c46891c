//! How long does a store of format 1 take to upgrade? `cargo bench --workspace --bench migration [-- INSTANCES]`
//!
//! It multiplies the instances of the frozen store, to a tenth of the size and to the whole. The large one's first upgrade
//! is killed halfway.

mod support;

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use support::copies::Store;
use support::{Result, many, penstock};

/// By their keys in the frozen store. Half have ended, and the others are queued, faulted or waiting.
const TEMPLATES: [&str; 8] =
    ["completed", "event", "completed", "timer", "completed", "queued", "cancelled", "faulted"];

fn thaw(store: &Store, directory: &Path) -> Result<()> {
    let name = format!("{}/tests/cli/frozen/format-1.{}.gz", env!("CARGO_MANIFEST_DIR"), store.either("db", "sql"));
    let (mut bytes, path) = (Vec::new(), directory.join(store.either("penstock.db", "dump.sql")));
    flate2::read::GzDecoder::new(std::fs::File::open(name)?).read_to_end(&mut bytes)?;
    std::fs::write(&path, bytes)?;
    if let Store::Postgres(database, _) = store {
        database.sql(&format!("\\i {}", path.display()));
    }
    Ok(())
}

fn list(store: &Store, directory: &Path) -> Command {
    let mut command = penstock(directory);
    command.args(["list", "--store", &store.location()]).stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

fn measure(is_postgres: bool, count: usize, kill_after: Option<Duration>) -> Result<Duration> {
    let directory = tempfile::tempdir()?;
    let store = Store::new(is_postgres, directory.path());
    thaw(&store, directory.path())?;
    store.multiply(&TEMPLATES, count)?;
    let contents = || store.text("SELECT CAST(count(*) AS text) FROM ps_instances");
    let before = contents()?;
    if let Some(delay) = kill_after {
        let mut child = list(&store, directory.path()).spawn()?;
        std::thread::sleep(delay);
        child.kill()?;
        println!("  killed after {delay:.1?}: {}", child.wait()?);
        // A server goes on with the statement that it has begun.
        store.run(store.either("", "BEGIN; LOCK ps_instances; COMMIT"))?;
    }
    let began = Instant::now();
    let (output, took) = (list(&store, directory.path()).output()?, began.elapsed());
    let log = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() || contents()? != before {
        return Err(format!("the upgrade failed: {log}").into());
    }
    println!("  {count} instances: {took:.1?}, with {} messages of progress", log.matches("upgrading").count());
    Ok(took)
}

fn main() -> Result<()> {
    for (name, is_postgres) in [("SQLite", false), ("PostgreSQL", true)] {
        println!("{name}");
        let tenth = measure(is_postgres, many() / 10, None)?;
        measure(is_postgres, many(), Some(tenth * 4))?;
    }
    Ok(())
}
