//! `test`: flows against stubbed actions and a virtual clock, with no store and no network.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock::settings::Settings;
use penstock_flow::action::timeouts::Timeouts;
use penstock_flow::testkit::{Case, Difference, Verdict, flow_of_tests, load_tests};
use penstock_flow::time::format_duration;
use penstock_flow::{Flow, Functions, Value};
use serde::Serialize;

use super::check::refusal;
use crate::args::Test;
use crate::failure::{FAILED, Failure, Result};
use crate::files;
use crate::terminal::{count, plain, say, say_json};

/// Of one value in a diff, in characters.
const SHOWN: usize = 2000;

struct Suite {
    file: String,
    flow: Arc<Flow>,
    cases: Vec<Case>,
}

/// `order.yaml` for `order.test.yaml`.
fn flow_beside(path: &Path) -> Result<PathBuf> {
    let candidates = files::EXTENSIONS.map(|extension| path.with_extension("").with_extension(extension));
    let lacking =
        format!("{}: there is no {}; name the flow's file with `flow`", path.display(), candidates[0].display());
    candidates.into_iter().find(|candidate| candidate.exists()).ok_or_else(|| Failure::usage(lacking))
}

fn load(path: &Path) -> Result<Suite> {
    let (file, source) = (path.display().to_string(), files::flow(path)?);
    if !files::is_test(path) {
        return Err(Failure::usage(format!("{file} is not a file of tests, which is named NAME.test.yaml")));
    }
    let named = flow_of_tests(&source).map_err(|invalid| refusal(&file, invalid))?;
    let path = named.map_or_else(|| flow_beside(path), |named| Ok(path.with_file_name("").join(named)))?;
    // A Rust function is stubbed like any other action, so it need not be here.
    let flow = penstock_flow::load(&files::flow(&path)?, Functions::Any);
    let flow = flow.map_err(|invalid| refusal(&path.display().to_string(), invalid))?;
    let cases = load_tests(&source, &flow).map_err(|invalid| refusal(&file, invalid))?;
    Ok(Suite { file, flow: Arc::new(flow), cases })
}

fn shown(value: &Option<Value>) -> String {
    let json = value.as_ref().map_or_else(|| "(nothing)".to_owned(), Value::to_json);
    json.char_indices().nth(SHOWN).map_or_else(|| json.clone(), |(cut, _)| format!("{}...", &json[..cut]))
}

fn report(file: &str, case: &Case, verdict: &Verdict) -> String {
    if verdict.has_passed() {
        return format!("ok      {file}: {} ({})", case.name, format_duration(verdict.elapsed));
    }
    let mut lines = vec![format!("FAILED  {file}:{}: {}", case.line, case.name)];
    lines.extend(verdict.problem.clone());
    for difference in &verdict.differences {
        lines.push(difference.path.clone());
        lines.push(format!("  - expected  {}", shown(&difference.expected)));
        lines.push(format!("  + actual    {}", shown(&difference.actual)));
    }
    lines.extend(verdict.notes.iter().map(|note| format!("note: {note}")));
    lines.join("\n        ")
}

/// It is written straight to text, because `json!` would round the numbers of a difference.
#[derive(Serialize)]
struct Report {
    file: String,
    line: usize,
    name: String,
    passed: bool,
    problem: Option<String>,
    differences: Vec<Difference>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Reports<'a> {
    tests: &'a [Report],
    passed: usize,
    failed: usize,
}

/// Under the limits and timeouts that a host with these settings would apply.
pub fn test(settings: &Settings, test: &Test, is_json: bool) -> Result<()> {
    settings.max.bounds.during(|| run(settings.timeouts(), test, is_json))
}

fn run(timeouts: Timeouts, test: &Test, is_json: bool) -> Result<()> {
    // The errors of every file are shown, and then none is run.
    let suites = Vec::from_iter(files::tests(&test.paths)?.iter().map(|path| load(path)));
    let (mut reports, mut failed) = (Vec::new(), 0);
    for Suite { file, flow, cases } in suites.into_iter().collect::<Result<Vec<_>>>()? {
        for case in cases {
            let verdict = case.run(&flow, timeouts);
            failed += usize::from(!verdict.has_passed());
            if !is_json {
                say(plain(&report(&file, &case, &verdict)))?;
            }
            let (passed, Verdict { problem, differences, notes, .. }) = (verdict.has_passed(), verdict);
            let (file, line, name) = (file.clone(), case.line, case.name.to_string());
            reports.push(Report { file, line, name, passed, problem, differences, notes });
        }
    }
    let passed = reports.len() - failed;
    match is_json {
        true => say_json(&Reports { tests: &reports, passed, failed })?,
        false => say(format_args!("\n{}: {passed} passed, {failed} failed", count(reports.len(), "test")))?,
    }
    if failed == 0 { Ok(()) } else { Err(Failure::reported(FAILED)) }
}
