//! Where this machine has what tests need from outside the project. The attributes in `macros/` include this file too.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The directory of PostgreSQL's server programs: `PG_BIN`, or else where `pg_config` or Debian has them.
pub fn postgres_programs() -> Option<PathBuf> {
    let configured = Command::new("pg_config").arg("--bindir").output().ok();
    let configured = configured.map(|it| PathBuf::from(String::from_utf8_lossy(&it.stdout).trim()));
    let debian = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let places = std::env::var_os("PG_BIN").map(PathBuf::from).into_iter().chain(configured);
    places.chain(debian.map(|it| it.path().join("bin"))).find(|it| it.join("initdb").exists())
}

/// On the path, or in `/usr/sbin`, which the path of an ordinary user lacks on Debian.
pub fn program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    directories.map(|directory| directory.join(name)).find(|program| program.is_file())
}

fn workspace() -> &'static Path {
    let mut ancestors = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    ancestors.find(|it| it.join("Cargo.lock").exists()).expect("this crate is in a workspace")
}

/// Where `scripts/test` installs the official CloudEvents SDKs: Python's in `python/`, and JavaScript's in `node_modules/`.
pub fn cloudevents_sdks() -> Option<PathBuf> {
    let directory = workspace().join("target/tools/cloudevents");
    ["python", "node_modules"].iter().all(|it| directory.join(it).join("cloudevents").exists()).then_some(directory)
}

/// jq 1.8: `JQ_BIN`, or else where `scripts/test` installs it, or else on the path.
pub fn jq() -> Option<PathBuf> {
    let places = [
        std::env::var_os("JQ_BIN").map(PathBuf::from),
        Some(workspace().join("target/tools/jq/bin/jq")),
        program("jq"),
    ];
    let version = |jq: &Path| Command::new(jq).arg("--version").output().map(|it| it.stdout).unwrap_or_default();
    places.into_iter().flatten().find(|jq| version(jq).starts_with(b"jq-1.8."))
}

/// The public test files. They are not part of the project, and are looked for beside its checkout.
pub fn shared() -> PathBuf {
    workspace().join("../shared")
}
