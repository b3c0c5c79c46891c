//! What a filter asks of an event's attributes.

use regex::Regex;

use crate::definition::load::unwrapped;
use crate::definition::model::{Expr, Name};
use crate::expr::jq::Program;
use crate::expr::value::Value;
use crate::machine::TEXT_ATTRIBUTES;

/// What a filter asks of one attribute, or of one field of its data.
pub(crate) enum Test {
    Equal(Value, Reading),
    Text(Value, Regex),
    Computed(Expr, Reading),
    Subset(Vec<(Name, Test)>),
}

/// How a value that is not a boolean is held against what the event has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reading {
    Json,
    /// The attribute is always text, so a number stands for its digits.
    Text,
    /// The expression reads the event's data, and is a condition like an `if`.
    Condition,
}

/// An error counts as `None`, and so as no match.
pub(crate) type Evaluate<'a> = &'a dyn Fn(&Expr, &Value) -> Option<Value>;

pub(super) fn expression(code: &str) -> Option<Expr> {
    Some(Expr { code: code.to_owned(), program: Program::compile(code, None).ok()? })
}

/// Whether it has no sign of a regular expression but dots between letters or digits, as a name, a host or an amount has.
fn is_plain(text: &str) -> bool {
    let is_word = |it: Option<char>| it.is_some_and(char::is_alphanumeric);
    let joins_words =
        |(at, _): (usize, &str)| is_word(text[..at].chars().next_back()) && is_word(text[at + 1..].chars().next());
    !text.contains(['\\', '*', '+', '?', '(', ')', '[', ']', '{', '}', '|', '^', '$'])
        && text.match_indices('.').all(joins_words)
}

impl Reading {
    fn is_same(self, wanted: &Value, found: &Value) -> bool {
        match (self, wanted) {
            (Self::Text, Value::Number(_)) => found.as_str() == Some(&wanted.to_text()),
            _ => wanted == found,
        }
    }
}

impl Test {
    /// For all of a filter's `with`. `None` if an expression in it does not compile.
    pub fn of_event(with: &Value) -> Option<Self> {
        let tests = with.as_object()?.iter().map(|(name, it)| Some((name.clone(), Self::of_attribute(name, it)?)));
        tests.collect::<Option<_>>().map(Self::Subset)
    }

    pub fn of_attribute(name: &str, wanted: &Value) -> Option<Self> {
        let reading = if TEXT_ATTRIBUTES.contains(&name) { Reading::Text } else { Reading::Json };
        Some(match wanted {
            Value::Object(fields) => {
                let tests = fields.iter().map(|(key, it)| Some((key.clone(), Self::of_attribute(name, it)?)));
                Self::Subset(tests.collect::<Option<_>>()?)
            }
            Value::String(text) => match unwrapped(text) {
                Some(code) => {
                    let expr = expression(code)?;
                    let is_condition = name == "data" && expr.program.reads_input();
                    Self::Computed(expr, if is_condition { Reading::Condition } else { reading })
                }
                None if is_plain(text) => Self::Equal(wanted.clone(), reading),
                // Alone first, or `a)(b` would pass.
                None => match Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{})$", &**text))) {
                    Ok(regex) => Self::Text(wanted.clone(), regex),
                    Err(_) => Self::Equal(wanted.clone(), reading),
                },
            },
            _ => Self::Equal(wanted.clone(), reading),
        })
    }

    /// As a flow has it.
    pub fn written(&self) -> Value {
        match self {
            Self::Equal(wanted, _) | Self::Text(wanted, _) => wanted.clone(),
            Self::Computed(expr, _) => format!("${{ {} }}", expr.code.trim()).into(),
            Self::Subset(tests) => Value::object(tests.iter().map(|(key, test)| (&**key, test.written()))),
        }
    }

    pub fn reads_variables(&self) -> bool {
        match self {
            Self::Computed(expr, _) => !expr.program.variables().is_empty(),
            Self::Subset(tests) => tests.iter().any(|test| test.1.reads_variables()),
            Self::Equal(..) | Self::Text(..) => false,
        }
    }

    pub fn passes(&self, found: &Value, evaluate: Evaluate<'_>) -> bool {
        match self {
            Self::Equal(wanted, reading) => reading.is_same(wanted, found),
            Self::Text(wanted, regex) => wanted == found || found.as_str().is_some_and(|text| regex.is_match(text)),
            Self::Computed(expr, reading) => match evaluate(expr, found) {
                // An id that the instance lacks must not match every event that lacks it too.
                None | Some(Value::Null) => false,
                // One that does not read a boolean field gives the value that is wanted there.
                Some(Value::Bool(wanted))
                    if *reading == Reading::Json
                        && matches!(found, Value::Bool(_) | Value::Null)
                        && !expr.program.reads_input() =>
                {
                    *found == Value::Bool(wanted)
                }
                Some(Value::Bool(verdict)) => verdict,
                Some(result) => *reading == Reading::Condition || reading.is_same(&result, found),
            },
            Self::Subset(tests) => found.as_object().is_some_and(|found| {
                tests.iter().all(|(key, test)| test.passes(found.get(key).unwrap_or(&Value::Null), evaluate))
            }),
        }
    }
}
