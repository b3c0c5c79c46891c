//! Reads the files that commands are given.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use penstock_flow::Value;
use penstock_flow::expr::bounds::{Bounds, format_size};
use serde_json::value::RawValue;

use crate::failure::{Failure, Result};

pub const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("cannot read {}: {cause}", path.display()))
}

/// `-` is stdin.
pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(std::io::stdin()));
    }
    Ok(Box::new(File::open(path).map_err(|error| unreadable(path, error))?))
}

pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

pub fn text(path: &Path, limit: usize) -> Result<String> {
    text_within(path, limit, "")
}

fn text_within(path: &Path, limit: usize, setting: &str) -> Result<String> {
    let mut bytes = Vec::new();
    open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, error))?;
    if bytes.len() > limit {
        return Err(unreadable(path, format_args!("it is larger than the limit of {}{setting}", format_size(limit))));
    }
    let text = str::from_utf8(&bytes).map_err(|error| unreadable(path, format_args!("save it as UTF-8 ({error})")))?;
    Ok(without_bom(text).to_owned())
}

pub fn flow(path: &Path) -> Result<String> {
    text_within(path, Bounds::current().flow, " (`max.flow`)")
}

/// Compact JSON, if the engine would take it.
pub fn json(text: &str) -> serde_json::Result<Box<RawValue>> {
    RawValue::from_string(Value::from_json(text.as_bytes())?.to_json())
}

/// The value of a flag such as `--input`, as `what` names it.
pub fn input(what: &str, argument: Option<&str>) -> Result<Option<Box<RawValue>>> {
    let Some(argument) = argument else { return Ok(None) };
    let path = argument.strip_prefix('@').or((argument == "-").then_some(argument));
    let read = |path| text_within(Path::new(path), Bounds::current().input, " (`max.input`)");
    let text = path.map_or_else(|| Ok(argument.to_owned()), read)?;
    json(&text).map(Some).map_err(|error| {
        Failure::usage(match path {
            Some("-") => format!("the {what} on stdin is not valid JSON: {error}"),
            Some(path) => format!("the {what} in {path} is not valid JSON: {error}"),
            None if Path::new(argument).is_file() => format!("--{what} takes JSON; for the file, write @{argument}"),
            None => format!("--{what} is not valid JSON: {error}"),
        })
    })
}

/// Whether it is named like `order.test.yaml`.
pub fn is_test(path: &Path) -> bool {
    path.file_stem().and_then(|stem| Path::new(stem).extension()).is_some_and(|it| it.eq_ignore_ascii_case("test"))
}

/// Files as they are named, and the flows below directories, in order.
pub fn flows(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    find(paths, false, ".yaml, .yml or .json files with flows")
}

/// Hidden files, such as `.gitkeep`, do not count.
pub fn is_empty_directory(path: &Path) -> bool {
    path.read_dir().is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(|entry| is_hidden(&entry))))
}

fn is_hidden(entry: &std::fs::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}

/// As [`flows`], for their tests.
pub fn tests(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    find(paths, true, "files named NAME.test.yaml")
}

fn find(paths: &[PathBuf], wants_tests: bool, what: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let mut below = Vec::new();
        collect(path, &mut below, &mut HashSet::new())?;
        below.retain(|file| file == path || is_test(file) == wants_tests);
        if below.is_empty() {
            return Err(Failure::usage(format!("{} has no {what}", path.display())));
        }
        found.extend(below);
    }
    Ok(found)
}

/// Links can lead to a directory twice, or loop, so `entered` has the real paths of those that it has been in.
fn collect(path: &Path, found: &mut Vec<PathBuf>, entered: &mut HashSet<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        found.push(path.to_owned());
        return Ok(());
    }
    let real = path.canonicalize().map_err(|error| unreadable(path, error))?;
    if !entered.insert(real.clone()) {
        return Ok(());
    }
    let entries = path.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut entries = entries.map_err(|error| unreadable(path, error))?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries.iter().filter(|entry| !is_hidden(entry)) {
        let path = entry.path();
        let is_flow = path.extension().is_some_and(|it| EXTENSIONS.iter().any(|kind| it.eq_ignore_ascii_case(kind)));
        // A link to a directory that holds this one would bring in all that is around it.
        let is_around = || path.canonicalize().is_ok_and(|target| real.starts_with(target));
        let is_wanted = if path.is_dir() { !is_around() } else { is_flow };
        if is_wanted {
            collect(&path, found, entered)?;
        }
    }
    Ok(())
}
