//! Files that only their user can read.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;
use tempfile::NamedTempFile;

/// Begins the name of a file that is still being written.
const DRAFT: &str = ".draft-";
/// Far more than any of these files holds.
const MAX_BYTES: u64 = 4096;

/// A file in `directory` that has the mode 0600 from its creation, and that [`list`] leaves out until it is renamed.
pub fn draft(directory: &Path, content: &str) -> io::Result<NamedTempFile> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    if directory.metadata()?.uid() != geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    // The working directory is often a Git checkout. An existing file is left as it is.
    if let Ok(mut ignore) = File::create_new(directory.with_file_name(".gitignore")) {
        ignore.write_all(b"*\n")?;
    }
    let mut file = tempfile::Builder::new().prefix(DRAFT).tempfile_in(directory)?;
    file.write_all(content.as_bytes())?;
    Ok(file)
}

/// Another user's files are left out, since anyone can put one in a shared directory. Root may use any user's.
pub fn list(directory: &Path) -> Vec<PathBuf> {
    let user = geteuid();
    let is_usable = |entry: &std::fs::DirEntry| {
        !entry.file_name().to_string_lossy().starts_with(DRAFT)
            && entry.metadata().is_ok_and(|file| file.is_file() && (user.is_root() || file.uid() == user.as_raw()))
    };
    directory.read_dir().into_iter().flatten().flatten().filter(is_usable).map(|entry| entry.path()).collect()
}

pub fn read(file: &File) -> Option<String> {
    io::read_to_string(file.take(MAX_BYTES)).ok()
}
