//! libpq's service file and password file.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub(super) fn in_home(name: &str) -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(name))
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
}

/// The parameters of a service, from the user's file or else the system's.
pub(super) fn service(name: &str) -> Result<Vec<(String, String)>, String> {
    let named = std::env::var_os("PGSERVICEFILE").map(PathBuf::from);
    let system = std::env::var_os("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
    let own = named.or_else(|| in_home(".pg_service.conf").filter(|path| path.exists()));
    let system = Some(Path::new(&system).join("pg_service.conf")).filter(|path| path.exists());
    for path in own.into_iter().chain(system) {
        let text = std::fs::read_to_string(&path).map_err(|it| format!("cannot read {}: {it}", path.display()))?;
        let lines = lines(&text).map(str::trim).filter(|line| !line.starts_with('#'));
        let mut section = lines.skip_while(|line| !line.starts_with(&format!("[{name}]")));
        if section.next().is_some() {
            let pairs = section.take_while(|line| !line.starts_with('[')).map(|line| line.split_once('='));
            let pairs = pairs.map(|pair| pair.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())));
            let problem = || format!("a line of the service `{name}` in {} is not NAME=VALUE", path.display());
            return pairs.collect::<Option<_>>().ok_or_else(problem);
        }
    }
    Err(format!("no service file defines the service `{name}`; name the file in PGSERVICEFILE"))
}

/// A line's fields, in which `\` makes the next character plain text.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

/// The password of the first line that matches a host, port, database and user. A file that others can read has none.
pub(super) fn password(path: &Path, login: [&str; 4]) -> Option<String> {
    let is_private = path.metadata().ok()?.permissions().mode() & 0o077 == 0;
    let text = std::fs::read_to_string(path).ok().filter(|_| is_private)?;
    let matches = |fields: &Vec<String>| fields.iter().zip(login).all(|(field, part)| field == "*" || field == part);
    lines(&text).map(fields).filter(matches).find_map(|fields| fields.into_iter().nth(4))
}
