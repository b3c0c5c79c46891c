//! Reads `secrets_dir`, which has a file for each secret, as Docker and Kubernetes mount them, and follows its changes.
//!
//! The secrets of a namespace are in a directory with its name.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use penstock_flow::secret_key;
use penstock_store::Namespaces;

use crate::environments::Environments;
use crate::error::Error;

const MAX_SECRET: usize = 64 << 10;
const READ_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone, PartialEq)]
pub(crate) struct Secret {
    /// In lower case. Without one it is the host's.
    pub namespace: Option<String>,
    pub name: String,
    pub text: String,
}

type Secrets = Vec<Secret>;

fn text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_SECRET as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_SECRET {
        return Err(io::Error::other(format!("it is larger than the limit of {} KiB", MAX_SECRET >> 10)));
    }
    let text = str::from_utf8(&bytes).map_err(|_| io::Error::other("save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

pub(crate) fn read(directory: &Path) -> Result<Secrets, Error> {
    let mut secrets = BTreeMap::new();
    read_into(&mut secrets, directory, None)?;
    Ok(secrets.into_values().collect())
}

fn read_into(
    secrets: &mut BTreeMap<(Option<String>, String), Secret>,
    directory: &Path,
    namespace: Option<&str>,
) -> Result<(), Error> {
    let refuse = |problem| Error::Setting { name: "secrets_dir".to_owned(), problem };
    let unreadable = |path: &Path, error| refuse(format!("cannot read {}: {error}", path.display()));
    for entry in directory.read_dir().map_err(|error| unreadable(directory, error))? {
        let entry = entry.map_err(|error| unreadable(directory, error))?;
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        if namespace.is_none() && path.is_dir() && Namespaces::new([&name]).is_ok() {
            read_into(secrets, &path, Some(&name))?;
        }
        if name.starts_with('.') || !path.is_file() {
            continue;
        }
        let text = text(&path).map_err(|error| unreadable(&path, error))?;
        let secret = Secret { namespace: namespace.map(str::to_ascii_lowercase), name: name.clone(), text };
        if let Some(Secret { name: other, .. }) = secrets.insert((secret.namespace.clone(), secret_key(&name)), secret)
        {
            return Err(refuse(format!("the files `{other}` and `{name}` name the same secret")));
        }
    }
    Ok(())
}

/// Keeps the environments' secrets in step with the directory, for as long as they are in use.
/// `in_use` is what the directory had when it was last read, and `fixed` are the secrets that override it.
pub(crate) async fn follow(directory: PathBuf, mut in_use: Secrets, fixed: Secrets, environments: Weak<Environments>) {
    let (directory, mut last, mut reported) = (Arc::new(directory), Ok(in_use.clone()), None);
    loop {
        tokio::time::sleep(READ_EVERY).await;
        let directory = directory.clone();
        let reading = tokio::task::spawn_blocking(move || read(&directory).map_err(|error| error.to_string()));
        let (Ok(found), Some(environments)) = (reading.await, environments.upgrade()) else { return };
        // Only what two reads agree on counts, since a file that is being written is empty or cut short for a moment.
        if std::mem::replace(&mut last, found.clone()) != found {
            continue;
        }
        match found {
            Ok(secrets) if secrets == in_use => reported = None,
            Ok(secrets) => {
                environments.replace_secrets([&secrets[..], &fixed].concat());
                tracing::info!("the files in `secrets_dir` have changed, and the new secrets are in use");
                (in_use, reported) = (secrets, None);
            }
            Err(problem) if reported.as_ref() == Some(&problem) => {}
            Err(problem) => {
                tracing::warn!("the secrets that were read before stay in use: {problem}");
                reported = Some(problem);
            }
        }
    }
}
