//! The examples in `docs/flows.md` run, and give the outputs that they state.

use std::sync::Arc;

use penstock_flow::{Functions, load};

use crate::runner::{ID, Run, json, source};

#[test]
fn every_example_in_the_manual_works() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/flows.md")).unwrap();
    let examples = Vec::from_iter(manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()));
    assert!(examples.len() > 10);
    for example in examples {
        let file = if example.starts_with("document:") { example.to_owned() } else { source(example) };
        let flow = load(&file, Functions::Only(&["charge"])).unwrap_or_else(|invalid| panic!("{invalid}"));
        assert_eq!(!flow.advice.is_empty(), example.contains("`check` says so"), "{:?}", flow.advice);
        let stated = |label| example.lines().find_map(|line| line.strip_prefix(label)).map(json);
        let input = stated("# input: ").unwrap_or_else(|| json(r#"{"id": 1, "token": "t"}"#));
        let mut run = Run::of(Arc::new(flow), ID, input);
        let output = run.finish().unwrap_or_else(|fault| panic!("{fault} in\n{example}"));
        match stated("# output: ") {
            Some(expected) => assert_eq!(output, expected),
            None => {
                let started = run.seen.calls.len() + run.seen.children.len();
                assert!(started > 0, "an example with no output shows an action or a child:\n{example}");
            }
        }
    }
}

#[test]
fn the_examples_of_the_other_pages_load_without_advice() {
    for page in ["events", "persistence", "secrets"] {
        let manual = std::fs::read_to_string(format!("{}/../../docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let examples = Vec::from_iter(manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()));
        assert!(examples.len() > 1);
        for example in examples {
            let file = if example.starts_with("document:") { example.to_owned() } else { source(example) };
            let flow = load(&file, Functions::Only(&["charge"])).unwrap_or_else(|invalid| panic!("{invalid}"));
            assert_eq!(flow.advice, []);
        }
    }
}
