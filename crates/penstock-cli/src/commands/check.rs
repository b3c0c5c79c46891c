//! `check`, which the other commands also use, so that a bad file changes nothing.

use std::path::{Path, PathBuf};

use penstock::{Diagnostic, InvalidFlow, Severity};
use penstock_flow::{Flow, Functions};
use serde_json::{Value, json};

use crate::args::Check;
use crate::failure::{Failure, Result, USAGE};
use crate::files;
use crate::terminal::{count, note, note_diagnostics, say};

pub struct Checked {
    pub file: String,
    pub source: String,
    pub flow: Flow,
}

fn errors(diagnostics: &[Diagnostic]) -> String {
    count(diagnostics.iter().filter(|it| it.severity == Severity::Error).count(), "error")
}

/// Shows the errors of a file that does not load.
pub fn refusal(file: &str, invalid: InvalidFlow) -> Failure {
    note_diagnostics(file, &invalid.diagnostics);
    let detail = format!("{file} has {}", errors(&invalid.diagnostics));
    let error = json!({ "detail": detail, "file": file, "diagnostics": invalid.diagnostics });
    Failure { error: Some(error), ..Failure::usage(detail) }
}

/// Shows the file's errors and advice.
pub fn load(path: &Path, functions: &[&str]) -> Result<Checked> {
    let (file, source) = (path.display().to_string(), files::flow(path)?);
    if files::is_test(path) {
        return Err(Failure::usage(format!("{file} holds tests, and not a flow; run it with `penstock test`")));
    }
    let flow = penstock_flow::load(&source, Functions::Only(functions)).map_err(|invalid| refusal(&file, invalid))?;
    note_diagnostics(&file, &flow.advice);
    Ok(Checked { file, source, flow })
}

/// All of them, or after showing the errors of all, none.
pub fn load_all(paths: &[PathBuf]) -> Result<Vec<Checked>> {
    let loaded: Vec<_> = files::flows(paths)?.iter().map(|path| load(path, &[])).collect();
    let loaded = loaded.into_iter().collect::<Result<Vec<_>>>()?;
    let name = |it: &Checked| format!("{}/{}@{}", it.flow.namespace, it.flow.name, it.flow.version);
    let mut seen = std::collections::HashMap::new();
    for it in &loaded {
        if let Some(other) = seen.insert(name(it), it).filter(|other| other.flow.digest() != it.flow.digest()) {
            return Err(Failure::usage(format!("{} and {} both define {}", other.file, it.file, name(it))));
        }
    }
    Ok(loaded)
}

pub fn check(check: &Check, is_json: bool) -> Result<()> {
    let functions: Vec<&str> = check.function.iter().map(String::as_str).collect();
    let (mut reports, mut invalid) = (Vec::new(), 0);
    for path in files::flows(&check.paths)? {
        let file = path.display().to_string();
        reports.push(match load(&path, &functions) {
            Ok(checked) => {
                if !is_json {
                    say(format_args!("{file}: ok"))?;
                }
                json!({ "file": file, "valid": true, "diagnostics": checked.flow.advice })
            }
            Err(failure) => {
                invalid += 1;
                note(format_args!("error: {}", failure.message));
                let diagnostics = failure.error.map_or(json!([]), |mut error: Value| error["diagnostics"].take());
                json!({ "file": file, "valid": false, "detail": failure.message, "diagnostics": diagnostics })
            }
        });
    }
    if is_json {
        say(json!({ "files": reports }))?;
    }
    if invalid == 0 { Ok(()) } else { Err(Failure::reported(USAGE)) }
}
