//! jq's built-in functions: those that are written in Rust, by subject, and the prelude that is written in jq.

mod collections;
mod formats;
mod math;
mod text;
mod time;

use super::errors::{Outcome, refuse};
use super::{access, arithmetic, parse, regex};
use crate::expr::value::Value;

pub(super) const PRELUDE: &str = concat!(include_str!("prelude.jq"), include_str!("extras.jq"));

/// A name, and what it does.
pub(super) type Builtin = (&'static str, Kind);

/// A function of the input and of the values of so many arguments, unless it is a control.
pub(super) enum Kind {
    Zero(fn(Value) -> Outcome),
    One(fn(Value, Value) -> Outcome),
    Two(fn(Value, Value, Value) -> Outcome),
    Three(fn(Value, Value, Value, Value) -> Outcome),
    /// A function of the input as a double.
    Math(fn(f64) -> f64),
    /// A function of two arguments as doubles.
    Math2(fn(f64, f64) -> f64),
    Control(Control),
}

/// A built-in that needs the evaluation itself: for its arguments as filters, for paths, or for the clock.
#[derive(Clone, Copy)]
pub(super) enum Control {
    Empty,
    Now,
    Descend,
    Path,
    GetPath,
    First,
    Last,
    Limit,
    Skip,
    Range,
    RangeBy,
}

impl Kind {
    pub fn arity(&self) -> usize {
        use Control::*;
        match self {
            Self::Zero(_) | Self::Math(_) | Self::Control(Empty | Now | Descend) => 0,
            Self::One(_) | Self::Control(Path | GetPath | First | Last) => 1,
            Self::Two(_) | Self::Math2(_) | Self::Control(Limit | Skip | Range) => 2,
            Self::Three(_) | Self::Control(RangeBy) => 3,
        }
    }

    pub fn apply(&self, input: Value, [a, b, c]: [Value; 3]) -> Outcome {
        match self {
            Self::Zero(function) => function(input),
            Self::One(function) => function(input, a),
            Self::Two(function) => function(input, a, b),
            Self::Three(function) => function(input, a, b, c),
            Self::Math(function) => Ok(math::result(function(math::double(&input)?))),
            Self::Math2(function) => Ok(math::result(function(math::double(&a)?, math::double(&b)?))),
            Self::Control(_) => unreachable!("the evaluation runs a control itself"),
        }
    }
}

static GENERAL: &[Builtin] = &[
    ("empty", Kind::Control(Control::Empty)),
    ("now", Kind::Control(Control::Now)),
    ("recurse", Kind::Control(Control::Descend)),
    ("path", Kind::Control(Control::Path)),
    ("getpath", Kind::Control(Control::GetPath)),
    ("first", Kind::Control(Control::First)),
    ("last", Kind::Control(Control::Last)),
    ("limit", Kind::Control(Control::Limit)),
    ("skip", Kind::Control(Control::Skip)),
    ("range", Kind::Control(Control::Range)),
    ("range", Kind::Control(Control::RangeBy)),
    ("error", Kind::Zero(Err)),
    ("not", Kind::Zero(|it| Ok((!it.is_truthy()).into()))),
    ("type", Kind::Zero(|it| Ok(it.type_name().into()))),
    ("toboolean", Kind::Zero(to_boolean)),
    ("builtins", Kind::Zero(|_| Ok(listed()))),
    ("setpath", Kind::Two(set_path)),
    ("delpaths", Kind::One(access::delete_paths)),
    ("_negate", Kind::Zero(arithmetic::negate)),
    ("_test", Kind::Two(regex::test)),
    ("_matches", Kind::Two(regex::matches)),
    ("_cut", Kind::Two(regex::cut)),
    ("_splice", Kind::One(regex::splice)),
];

pub(super) fn all() -> impl Iterator<Item = &'static Builtin> {
    [GENERAL, collections::ALL, text::ALL, formats::ALL, time::ALL, time::zoned::ALL, math::ALL].into_iter().flatten()
}

pub(super) fn find(name: &str, arity: usize) -> Option<&'static Builtin> {
    all().find(|builtin| builtin.0 == name && builtin.1.arity() == arity)
}

fn listed() -> Value {
    let public = parse::signatures().into_iter().filter(|(name, _)| !name.starts_with(['_', '@']));
    public.map(|(name, arity)| Value::from(format!("{name}/{arity}"))).collect()
}

fn to_boolean(value: Value) -> Outcome {
    match value.as_str() {
        Some(text @ ("true" | "false")) => Ok((text == "true").into()),
        _ if matches!(value, Value::Bool(_)) => Ok(value),
        _ => refuse(&value, "cannot be parsed as a boolean"),
    }
}

fn set_path(root: Value, path: Value, new: Value) -> Outcome {
    access::change_at(root, access::keys_of(&path)?, &mut |_| Ok(new.clone()))
}
