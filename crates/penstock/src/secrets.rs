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

/// The secrets of the host and of each namespace, or why they cannot be read.
type Reading = BTreeMap<Option<String>, Result<Secrets, String>>;

fn unreadable(path: &Path, error: io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

/// Those that are not hidden, each with its name.
fn entries(directory: &Path) -> Result<Vec<(String, PathBuf)>, String> {
    let all = directory.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let all = all.map_err(|error| unreadable(directory, error))?.into_iter();
    Ok(all
        .map(|it| (it.file_name().to_string_lossy().into_owned(), it.path()))
        .filter(|it| !it.0.starts_with('.'))
        .collect())
}

fn files(directory: &Path, namespace: Option<&String>) -> Result<Secrets, String> {
    let mut secrets = BTreeMap::new();
    for (name, path) in entries(directory)?.into_iter().filter(|(_, path)| path.is_file()) {
        let text = text(&path).map_err(|error| unreadable(&path, error))?;
        let secret = Secret { namespace: namespace.cloned(), name: name.clone(), text };
        if let Some(Secret { name: other, .. }) = secrets.insert(secret_key(&name), secret) {
            return Err(format!("the files `{other}` and `{name}` name the same secret"));
        }
    }
    Ok(secrets.into_values().collect())
}

fn read_each(directory: &Path) -> Result<Reading, String> {
    let mut reading = Reading::from([(None, files(directory, None))]);
    for (name, path) in entries(directory)?.into_iter().filter(|(_, path)| path.is_dir()) {
        // As in the name of an environment variable, `_` may stand for `-`.
        let namespace = name.to_ascii_lowercase().replace('_', "-");
        if Namespaces::new([&namespace]).is_ok() {
            let twice = || Err(format!("two directories hold the secrets of the namespace {namespace}"));
            let read = || files(&path, Some(&namespace));
            reading.entry(Some(namespace.clone())).and_modify(|known| *known = twice()).or_insert_with(read);
        }
    }
    Ok(reading)
}

pub(crate) fn read(directory: &Path) -> Result<Secrets, Error> {
    let all = read_each(directory).and_then(|reading| reading.into_values().collect::<Result<Vec<_>, _>>());
    Ok(all.map_err(|problem| Error::Setting { name: "secrets_dir".to_owned(), problem })?.concat())
}

/// Keeps the environments' secrets in step with the directory, for as long as they are in use.
/// `in_use` is what the directory had when it was last read, and `fixed` are the secrets that override it.
pub(crate) async fn follow(directory: PathBuf, mut in_use: Secrets, fixed: Secrets, environments: Weak<Environments>) {
    let (directory, mut last, mut reported) = (Arc::new(directory), None, Vec::new());
    loop {
        tokio::time::sleep(READ_EVERY).await;
        let directory = directory.clone();
        let reading = tokio::task::spawn_blocking(move || read_each(&directory));
        let (Ok(found), Some(environments)) = (reading.await, environments.upgrade()) else { return };
        // Only what two reads agree on counts, since a file that is being written is empty or cut short for a moment.
        if last.replace(found.clone()).as_ref() != Some(&found) {
            continue;
        }
        let (secrets, problems) =
            found.map_or_else(|problem| (in_use.clone(), vec![problem]), |it| usable(it, &in_use));
        for problem in problems.iter().filter(|problem| !reported.contains(*problem)) {
            tracing::warn!("the secrets that were read before stay in use: {problem}");
        }
        reported = problems;
        if secrets != in_use {
            environments.replace_secrets([&secrets[..], &fixed].concat());
            tracing::info!("the files in `secrets_dir` have changed, and the new secrets are in use");
            in_use = secrets;
        }
    }
}

/// A bad file keeps only its own namespace at the secrets that are in use, so that it stops no other team's rotation.
fn usable(reading: Reading, in_use: &Secrets) -> (Secrets, Vec<String>) {
    let (mut secrets, mut problems) = (Vec::new(), Vec::new());
    for (namespace, read) in reading {
        secrets.extend(read.unwrap_or_else(|problem| {
            problems.push(problem);
            in_use.iter().filter(|secret| secret.namespace == namespace).cloned().collect()
        }));
    }
    (secrets, problems)
}
