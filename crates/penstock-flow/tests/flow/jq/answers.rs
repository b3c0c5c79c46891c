//! The answers of jq 1.8 that are kept in `answers.txt`, so that they are checked where jq is not installed too.

use penstock_flow::Value;
use penstock_testing::needs;

use super::differential::answer;
use super::results;

/// Each expression, and the JSON of an array of its results.
fn cases() -> impl Iterator<Item = (&'static str, &'static str)> {
    let mut lines = include_str!("answers.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    std::iter::from_fn(move || Some((lines.next()?, lines.next()?.trim_start())))
}

fn assert_gives_the_answers(run: impl Fn(&str) -> Result<String, String>) {
    let outcomes = cases().map(|(code, expected)| (code, expected, run(&format!("[{code}]"))));
    let wrong = outcomes.filter(|(_, expected, got)| got.as_deref() != Ok(expected));
    assert_eq!(Vec::from_iter(wrong), []);
}

#[test]
fn expressions_give_the_kept_answers() {
    assert_gives_the_answers(|code| results(code, &Value::Null).map(|results| results[0].to_json()));
}

#[needs(jq)]
#[test]
fn the_kept_answers_are_those_of_jq() {
    assert_gives_the_answers(|code| answer(code).map(|output| output.trim_end().to_owned()));
}
