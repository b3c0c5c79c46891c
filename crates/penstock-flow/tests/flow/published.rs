//! Public test data: the examples of the DSL's specification and of jq's manual. They are read, and never copied.

use std::path::{Path, PathBuf};

use penstock_flow::{Severity, Value};
use penstock_testing::{needs, shared};

use crate::jq::results;
use crate::runner::load_file;

/// Examples of jq's manual that give another result here: a part of the program, and why.
const JQ_DIFFERENCES: &[(&str, &str)] = &[
    ("have_decnum", "a number keeps its spelling, and arithmetic on integers is exact"),
    ("$ENV.PAGER", "the environment is withheld"),
    ("env.PAGER", "the environment is withheld"),
];

fn spec(part: &str) -> PathBuf {
    shared().join("spec").join(part)
}

fn files(directory: &Path) -> Vec<(String, String)> {
    let entries = std::fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries.map(|it| (it.file_name().into_string().unwrap(), std::fs::read_to_string(it.path()).unwrap())).collect()
}

#[needs(shared)]
#[test]
fn the_examples_of_the_jq_manual_pass_but_for_the_known_differences() {
    let directory = spec("jq");
    let text =
        ["man.test", "manonig.test"].map(|name| std::fs::read_to_string(directory.join(name)).unwrap()).join("\n\n");
    let (mut passed, mut surprises, mut explained) = (0, Vec::new(), Vec::new());
    for example in text.split("\n\n") {
        let lines = Vec::from_iter(example.lines().filter(|line| !line.is_empty() && !line.starts_with('#')));
        let [code, data @ ..] = &lines[..] else { continue };
        let data: Result<Vec<_>, _> = data.iter().map(|line| Value::from_json(line.as_bytes())).collect();
        let outcome = data.map_err(|error| error.to_string()).and_then(|data| {
            results(code, &data[0]).and_then(|got| if got == data[1..] { Ok(()) } else { Err(format!("{got:?}")) })
        });
        match (outcome, JQ_DIFFERENCES.iter().find(|known| code.contains(known.0))) {
            (Ok(()), _) => passed += 1,
            (Err(_), Some(known)) => explained.push(known),
            (Err(got), None) => surprises.push(format!("{example}\ngave {got}")),
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n\n"));
    assert_eq!(JQ_DIFFERENCES.iter().find(|known| !explained.contains(known)), None, "this no longer differs");
    assert_eq!((passed, explained.len()), (246, 4));
}

#[needs(shared)]
#[test]
fn the_invalid_flows_of_the_specification_are_refused() {
    let directory = spec("invalid");
    let files = files(&directory);
    assert!(!files.is_empty());
    for (name, source) in files {
        assert!(load_file(&source).is_err(), "{name}");
    }
}

#[needs(shared)]
#[test]
fn the_examples_of_the_specification_load_unless_they_use_a_missing_feature() {
    let directory = spec("examples");
    let (mut loaded, mut refused, mut surprises) = (0, 0, Vec::new());
    for (name, source) in files(&directory) {
        let Err(invalid) = load_file(&source) else {
            loaded += 1;
            continue;
        };
        refused += 1;
        let errors = invalid.diagnostics.iter().filter(|it| it.severity == Severity::Error);
        let errors = errors.filter(|it| !it.message.ends_with("not supported"));
        surprises.extend(errors.map(|it| penstock_flow::render(it, &name, false)));
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    assert_eq!((loaded, refused), (50, 18));
}
