//! Expressions that are generated from `grammar.txt` give what the real jq gives: the same results in the same order,
//! with their keys in the same order, and the same errors.
//!
//! `PENSTOCK_JQ_SEEDS=5000..9000` runs other seeds than the usual ones.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use penstock_flow::Value;
use penstock_testing::{jq, needs};

use super::results;
use crate::runner::json;

const SEEDS: Range<u64> = 0..3000;
/// So many expressions share one run of jq.
const BATCH: usize = 50;
/// Below this depth a rule takes only its first alternative, which must lead to an end.
const DEPTH: usize = 6;
/// jq's errors for the regular expressions that it refuses and we run, as `docs/jq.md` says.
const REFUSED_BY_JQ: [&str; 2] = ["invalid pattern in look-behind", "target of repeat operator is invalid"];

/// Gives jq the values that `docs/jq.md` lists for these functions, only where its own have an error.
const LENIENT: &str = r#"
    def strict_ltrimstr($x): ltrimstr($x); def ltrimstr($x): . as $it | try strict_ltrimstr($x) catch $it;
    def strict_rtrimstr($x): rtrimstr($x); def rtrimstr($x): . as $it | try strict_rtrimstr($x) catch $it;
    def strict_reverse: reverse;
    def reverse: if type == "string" and . != "" then explode | strict_reverse | implode else strict_reverse end;
    def lenient_entry:
      [("key", "k", "name", "Name", "Key", "K") as $name | objects | select(has($name))[$name]] as $keys
      | first(($keys[] | values), null) as $key
      | if $keys == [] or $key >= [] or (try ([.] | from_entries) catch false) then .
        else {key: ($key | tostring), value: (if has("value") then .value elif has("Value") then .Value else .v end)}
        end;
    def strict_from_entries: from_entries; def from_entries: map(lenient_entry) | strict_from_entries;
    def with_entries(f): to_entries | map(f) | from_entries;
"#;

/// Each rule's alternatives.
struct Grammar(HashMap<&'static str, Vec<&'static str>>);

impl Grammar {
    fn read() -> Self {
        let (mut rules, mut name) = (HashMap::<_, Vec<_>>::new(), "");
        for line in include_str!("grammar.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.strip_prefix("  ") {
                Some(alternatives) => rules.entry(name).or_default().extend(alternatives.split(" ¦ ")),
                None => name = line,
            }
        }
        Self(rules)
    }

    fn expand(&self, rule: &str, depth: usize, random: &mut u64) -> String {
        let alternatives = &self.0[rule];
        let chosen = alternatives[if depth > DEPTH { 0 } else { next(random) as usize % alternatives.len() }];
        // Every second piece is a rule's name.
        let pieces = chosen.split(['«', '»']).enumerate();
        pieces.map(|(at, it)| if at % 2 == 0 { it.to_owned() } else { self.expand(it, depth + 1, random) }).collect()
    }
}

/// SplitMix64.
fn next(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

/// An expression with one result, which holds the results of `code` and its error.
fn observed(code: &str) -> String {
    format!("[try (({code}) | [.]) catch {{error: .}}]")
}

/// What the real jq prints.
pub fn answer(code: &str) -> Result<String, String> {
    static JQ: LazyLock<PathBuf> = LazyLock::new(|| jq().unwrap());
    let output = Command::new(&*JQ).args(["-nc", code]).env("TZ", "UTC").env("LC_ALL", "C").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// jq's result for each, or `None` where jq refuses the expression or crashes on it.
fn answers(codes: &[String]) -> Vec<Option<Value>> {
    match answer(&(LENIENT.replace('\n', " ") + &Vec::from_iter(codes.iter().map(|code| observed(code))).join(","))) {
        Ok(lines) => lines.lines().map(|line| Some(json(line))).collect(),
        Err(_) if codes.len() == 1 => vec![None],
        Err(_) => codes.chunks(codes.len().div_ceil(2)).flat_map(answers).collect(),
    }
}

/// Without what `docs/jq.md` says of numbers: those past a double's digits are rounded, and zero has no sign.
fn comparable(value: &Value) -> String {
    let json = value.map_numbers(&|number| Value::from(number.as_f64()).as_number().unwrap()).to_json();
    let is_zero = |rest: &str| !rest.starts_with(|it: char| it.is_ascii_digit() || it == '.');
    let mut pieces = json.split("-0");
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |text, rest| text + if is_zero(rest) { "0" } else { "-0" } + rest)
}

fn assert_as_in_jq(rule: &str) {
    let chosen = std::env::var("PENSTOCK_JQ_SEEDS").ok();
    let bounds = chosen.as_ref().map(|seeds| seeds.split_once("..").expect("seeds are written as `0..100`"));
    let seeds = bounds.map_or(SEEDS, |(from, to)| from.parse().unwrap()..to.parse().unwrap());
    let grammar = Grammar::read();
    let codes = Vec::from_iter(seeds.map(|mut seed| grammar.expand(rule, 0, &mut seed)));
    let expected = Vec::from_iter(codes.chunks(BATCH).flat_map(answers));
    assert_eq!(expected.len(), codes.len());

    let (mut clean, mut failing, mut wrong) = (0, 0, Vec::new());
    for (code, expected) in codes.iter().zip(&expected) {
        let expected = expected.as_ref().map(comparable);
        let Some(expected) = expected.filter(|it| !REFUSED_BY_JQ.iter().any(|words| it.contains(words))) else {
            continue;
        };
        *if expected.contains(r#"{"error":"#) { &mut failing } else { &mut clean } += 1;
        let got = results(&observed(code), &Value::Null).map_or_else(|problem| problem, |it| comparable(&it[0]));
        if got != expected {
            wrong.push(format!("{code}\n  jq:   {expected}\n  ours: {got}"));
        }
    }
    println!(
        "{rule}: of {}, jq answered {clean} and raised an error in {failing}; {} differ",
        codes.len(),
        wrong.len()
    );
    wrong.sort_by_key(String::len);
    assert!(wrong.is_empty(), "the shortest that differ:\n{}", wrong[..wrong.len().min(20)].join("\n"));
    assert!(clean > codes.len() / 4, "too few of the expressions have a result");
}

#[needs(jq)]
#[test]
fn everyday_expressions_give_what_jq_gives() {
    assert_as_in_jq("everyday");
}

#[needs(jq)]
#[test]
fn any_filter_on_any_value_gives_what_jq_gives() {
    assert_as_in_jq("mixed");
}

#[needs(jq)]
#[test]
fn paths_and_assignments_give_what_jq_gives() {
    assert_as_in_jq("editing");
}

#[needs(jq)]
#[test]
fn regular_expressions_give_what_jq_gives() {
    assert_as_in_jq("matching");
}

#[needs(jq)]
#[test]
fn dates_give_what_jq_gives() {
    assert_as_in_jq("dating");
}
