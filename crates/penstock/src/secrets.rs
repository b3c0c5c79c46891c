//! Reads `secrets_dir`: a file for each secret, as Docker and Kubernetes mount them.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::Path;

use penstock_flow::secret_key;

use crate::error::Error;

const MAX_SECRET: usize = 64 << 10;

fn text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_SECRET as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_SECRET {
        return Err(io::Error::other(format!("it is larger than the limit of {} KiB", MAX_SECRET >> 10)));
    }
    let text = str::from_utf8(&bytes).map_err(|_| io::Error::other("save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

/// Each secret's name and text.
pub(crate) fn read(directory: &Path) -> Result<Vec<(String, String)>, Error> {
    let refuse = |problem| Error::Setting { name: "secrets_dir".to_owned(), problem };
    let unreadable = |path: &Path, error| refuse(format!("cannot read {}: {error}", path.display()));
    let mut secrets = HashMap::new();
    for entry in directory.read_dir().map_err(|error| unreadable(directory, error))? {
        let entry = entry.map_err(|error| unreadable(directory, error))?;
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        if name.starts_with('.') || !path.is_file() {
            continue;
        }
        let text = text(&path).map_err(|error| unreadable(&path, error))?;
        if let Some((other, _)) = secrets.insert(secret_key(&name), (name.clone(), text)) {
            return Err(refuse(format!("the files `{other}` and `{name}` name the same secret")));
        }
    }
    Ok(secrets.into_values().collect())
}
