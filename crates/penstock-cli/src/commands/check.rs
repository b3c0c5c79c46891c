//! `check`, which the other commands also use, so that a bad file changes nothing.

use std::path::{Path, PathBuf};

use penstock::{Diagnostic, InvalidFlow, Severity};
use penstock_flow::lint::advice::{Code, MOSTLY_HIGH_REMEDY, is_mostly_high};
use penstock_flow::{Flow, Functions, Priority};
use serde_json::{Value, json};

use crate::args::Check;
use crate::config::Config;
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
pub fn load(config: &Config, path: &Path, functions: &[&str]) -> Result<Checked> {
    let (file, source) = (path.display().to_string(), files::flow(path)?);
    if files::is_test(path) {
        return Err(Failure::usage(format!("{file} holds tests, and not a flow; run it with `penstock test`")));
    }
    let mut flow =
        penstock_flow::load(&source, Functions::Only(functions)).map_err(|invalid| refusal(&file, invalid))?;
    flow.advice.retain(|it| !it.code.as_ref().is_some_and(|code| config.silences(code)));
    note_diagnostics(&file, &flow.advice);
    Ok(Checked { file, source, flow })
}

/// All of them, or after showing the errors of all, none.
pub fn load_all(config: &Config, paths: &[PathBuf]) -> Result<Vec<Checked>> {
    let loaded: Vec<_> = files::flows(paths)?.iter().map(|path| load(config, path, &[])).collect();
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

pub fn check(config: &Config, check: &Check, is_json: bool) -> Result<()> {
    let functions: Vec<&str> = check.function.iter().map(String::as_str).collect();
    let (mut reports, mut invalid, mut high) = (Vec::new(), 0, 0);
    for path in files::flows(&check.paths)? {
        let file = path.display().to_string();
        reports.push(match load(config, &path, &functions) {
            Ok(checked) => {
                high += usize::from(checked.flow.priority == Some(Priority::High));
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
    let (code, mut advice) = (Code::MostlyHigh.as_str(), Vec::new());
    if is_mostly_high(high, reports.len()) && !config.silences(code) {
        let message = format!("{high} of these {} flows are high", reports.len());
        note(format_args!("advice[{code}]: {message}\n  = help: {MOSTLY_HIGH_REMEDY}"));
        advice.push(json!({ "code": code, "message": message, "help": MOSTLY_HIGH_REMEDY }));
    }
    if is_json {
        say(json!({ "files": reports, "advice": advice }))?;
    }
    if invalid == 0 { Ok(()) } else { Err(Failure::reported(USAGE)) }
}
