//! The saved secrets of admin tokens.
//!
//! A secret belongs to whichever store has its hash. So it is found again after the store has moved, or under another
//! spelling of its URL, and is never taken for that of a new store in the same place.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use penstock::{Engine, Error, Token};

use super::{Saved, files};

const TOKENS: &str = "tokens";

/// Each secret has a name of its own, so that hosts which start together never write over each other's.
fn file_name(secret: &str) -> String {
    hex::encode(&Token::hash_of(secret)[..8])
}

fn secret_in(path: &Path) -> Option<String> {
    Some(files::read(&File::open(path).ok()?)?.trim().to_owned())
}

fn save_in(directory: &Path, secret: &str) -> io::Result<PathBuf> {
    let path = directory.join(file_name(secret));
    if !files::list(directory).contains(&path) || secret_in(&path).as_deref() != Some(secret) {
        let draft = files::draft(directory, &format!("{secret}\n"))?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        // The directories may be new too, and the secret has to outlive a power cut as its hash in the store does.
        for directory in directory.ancestors().filter_map(|directory| File::open(directory).ok()) {
            _ = directory.sync_all();
        }
    }
    Ok(path)
}

impl Saved {
    /// A saved secret that the engine's store accepts.
    pub async fn token_of(&self, engine: &Engine) -> Result<Option<String>, Error> {
        let tokens = engine.tokens().list().await?;
        let paths = self.subdirectories(TOKENS).flat_map(|directory| files::list(&directory));
        let is_accepted = |secret: &String| tokens.iter().any(|token| token.hash == Token::hash_of(secret));
        Ok(paths.filter_map(|path| secret_in(&path)).find(is_accepted))
    }

    /// Saves it in each directory that can be written, and gives the first file. If none can, it says why.
    pub fn save_token(&self, secret: &str) -> Result<PathBuf, String> {
        let (mut first, mut problems) = (None, Vec::new());
        for directory in self.subdirectories(TOKENS) {
            match save_in(&directory, secret) {
                Ok(path) => first = first.or(Some(path)),
                Err(error) => problems.push(format!("{}: {error}", directory.display())),
            }
        }
        first.ok_or_else(|| problems.join("; "))
    }

    pub fn remove_token(&self, secret: &str) {
        for directory in self.subdirectories(TOKENS) {
            _ = std::fs::remove_file(directory.join(file_name(secret)));
        }
    }
}
