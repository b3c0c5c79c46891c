//! `backup`: a copy of a SQLite store that is in use.

use std::path::Path;

use serde_json::json;

use crate::config::Config;
use crate::failure::{Failure, Result};
use crate::terminal::say;

pub fn backup(config: &Config, file: &Path, is_json: bool) -> Result<()> {
    if config.server()?.is_some() {
        return Err(config.refuse("server", "`backup` reads the store's file, so run it on that machine with --store"));
    } else if !penstock::store::is_file(&config.store().to_string_lossy()) {
        return Err(config.refuse("store", "`backup` is for SQLite; use pg_dump or pg_basebackup"));
    } else if file.exists() {
        return Err(Failure::usage(format!("{} exists; name a new file", file.display())));
    }
    let failed = |error: std::io::Error| Failure::failed(error).within(format_args!("cannot write {}", file.display()));
    let whole = std::path::absolute(file).map_err(failed)?;
    let directory = whole.parent().unwrap_or(&whole);
    std::fs::create_dir_all(directory).map_err(failed)?;
    // It gets its name only once it is whole.
    let copy = tempfile::Builder::new().prefix(".penstock-backup-").tempfile_in(directory).map_err(failed)?;
    penstock::store::backup(config.store(), copy.path()).map_err(Failure::failed)?;
    copy.as_file().sync_all().map_err(failed)?;
    let bytes = copy.persist_noclobber(file).map_err(|it| failed(it.error))?.metadata().map_err(failed)?.len();
    std::fs::File::open(directory).and_then(|it| it.sync_all()).map_err(failed)?;
    if is_json { say(json!({ "file": file.to_string_lossy(), "bytes": bytes })) } else { say(file.display()) }
}
