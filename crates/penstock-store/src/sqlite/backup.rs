//! Copies a store while hosts write to it.

use std::path::Path;

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use super::open;
use crate::{Result, StoreError};

/// Fills the empty file `to` with the store as of one commit. It blocks, but holds up no writer.
pub fn backup(store: &Path, to: &Path) -> Result<()> {
    let (source, mut copy) = (open::existing(store)?, Connection::open(to)?);
    // In one step, since a write between two would make it begin again.
    let step = Backup::new(&source, &mut copy)?.step(-1)?;
    match step {
        StepResult::Done => Ok(copy.close().map_err(|failed| failed.1)?),
        _ => Err(StoreError::Unavailable("it is locked; try again".into())),
    }
}
