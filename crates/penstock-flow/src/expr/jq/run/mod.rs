//! Runs a term, and hands each of its results to a callback.
//!
//! Results and errors come in jq's order. The terms in this file and in `control` can stand to the left of an
//! assignment, so they carry a [`PathTracker`] along. Those in `compute` make new values.

mod bind;
mod bindings;
mod compute;
mod control;
mod path_tracker;
mod update;

use std::cell::Cell;

use self::bindings::Bindings;
use self::path_tracker::PathTracker;
use super::builtins::Kind;
use super::errors::{Outcome, fail, shown};
use super::tree::{Binder, Id, Parameter, Results, Term, Tree};
use super::{access, meter};
use crate::expr::value::Value;
use crate::time::Timestamp;

/// An error ends every term that is under way, up to the `try` or the `label` that catches it.
type Done = Outcome<()>;
type Out<'o, P> = &'o mut dyn FnMut(Value, P) -> Done;

pub(super) struct Evaluation<'a> {
    tree: &'a Tree,
    globals: &'a [Value],
    now: Timestamp,
    labels: Cell<usize>,
}

impl<'a> Evaluation<'a> {
    pub fn new(tree: &'a Tree, globals: &'a [Value], now: Timestamp) -> Self {
        Self { tree, globals, now, labels: Cell::new(0) }
    }

    pub fn results(&self, root: Id, input: Value, limit: usize) -> Outcome<Vec<Value>> {
        let mut results = Vec::new();
        self.take(limit as f64, root, &Bindings::default(), input, (), &mut |result, ()| {
            results.push(result);
            Ok(())
        })?;
        Ok(results)
    }

    /// A term in tail position takes the place of its parent in the loop, so that tail recursion needs no stack.
    fn run<P: PathTracker>(
        &self,
        mut id: Id,
        bindings: &Bindings,
        mut input: Value,
        mut tracker: P,
        out: Out<'_, P>,
    ) -> Done {
        let mut bindings = bindings.clone();
        loop {
            meter::step();
            id = match self.tree.term(id) {
                Term::Pipe(left, right) if self.is_single(*left, &bindings) => {
                    let Some(result) = self.only(*left, &bindings, input, tracker)? else { return Ok(()) };
                    (input, tracker) = result;
                    *right
                }
                Term::Comma(left, right) => {
                    self.run(*left, &bindings, input.clone(), tracker.clone(), out)?;
                    *right
                }
                Term::If { test, then, otherwise } if self.is_single(*test, &bindings) => {
                    let Some(verdict) = self.only_value(*test, &bindings, &input)? else { return Ok(()) };
                    if verdict.is_truthy() { *then } else { *otherwise }
                }
                Term::Alternative(left, right) => {
                    if self.pass_truthy(*left, &bindings, input.clone(), tracker.clone(), out)? {
                        return Ok(());
                    }
                    *right
                }
                Term::Bind(Binder { source, patterns }, body)
                    if patterns.is_empty() && self.is_single(*source, &bindings) =>
                {
                    let Some(value) = self.only_value(*source, &bindings, &input)? else { return Ok(()) };
                    bindings = bindings.with_value(value);
                    *body
                }
                Term::Filter(depth) => {
                    let filter;
                    (filter, bindings) = bindings.filter(*depth);
                    filter
                }
                Term::Call { function, depth, args } if self.takes_single_values(*function, args, &bindings) => {
                    let Some(inner) = self.bind_values(*depth, args, &bindings, &input)? else { return Ok(()) };
                    bindings = inner;
                    self.body_of(*function)
                }
                term => return self.branch(term, &bindings, input, tracker, out),
            };
        }
    }

    /// Runs the terms that `run` cannot continue in its loop, because no part of them is in tail position.
    fn branch<P: PathTracker>(
        &self,
        term: &Term,
        bindings: &Bindings,
        input: Value,
        tracker: P,
        out: Out<'_, P>,
    ) -> Done {
        match term {
            Term::Identity => out(input, tracker),
            Term::Variable(depth) => out(bindings.value(*depth), tracker),
            Term::Global(number) => out(self.global(*number), tracker),
            Term::Index { target, key, is_optional } => self.for_values(*key, bindings, input, |key, input| {
                self.for_results(*target, bindings, input, tracker.clone(), |whole, tracker| {
                    index(&whole, &tracker, &key, *is_optional)?.map_or(Ok(()), |(part, tracker)| out(part, tracker))
                })
            }),
            Term::Iterate { target, is_optional } => {
                self.for_results(*target, bindings, input, tracker, |whole, tracker| {
                    iterate(&whole, &tracker, *is_optional, out)
                })
            }
            Term::Pipe(left, right) => self.for_results(*left, bindings, input, tracker, |value, tracker| {
                self.run(*right, bindings, value, tracker, out)
            }),
            Term::If { test, then, otherwise } => self.for_values(*test, bindings, input, |verdict, input| {
                self.run(if verdict.is_truthy() { *then } else { *otherwise }, bindings, input, tracker.clone(), out)
            }),
            Term::Try { body, handler } => {
                match (self.caught(*body, bindings, input, tracker.clone(), out)?, handler) {
                    (Some(error), Some(handler)) => self.run(*handler, bindings, error, tracker, out),
                    _ => Ok(()),
                }
            }
            Term::Label(body) => self.label(*body, bindings, input, tracker, out),
            Term::Bind(binder, body) => self.bind(binder, *body, bindings, input, tracker, out),
            Term::Foreach(fold, extract) => self.foreach(fold, *extract, bindings, input, tracker, out),
            Term::Call { function, depth, args } => {
                let parameters = &self.tree.function(*function).parameters;
                self.bind_arguments(
                    parameters,
                    args,
                    bindings,
                    &at_definition(*depth, bindings),
                    input,
                    &mut |inner, input| self.run(self.body_of(*function), inner, input, tracker.clone(), out),
                )
            }
            Term::Builtin((_, Kind::Control(control)), args) => {
                self.control(*control, args, bindings, input, tracker, out)
            }
            _ => tracker.computing(out, |out| self.compute(term, bindings, input, out)),
        }
    }

    fn global(&self, number: usize) -> Value {
        self.globals.get(number).cloned().unwrap_or_default()
    }

    fn body_of(&self, function: usize) -> Id {
        self.tree.function(function).body.expect("a function is called only once the whole program is parsed")
    }

    /// A call with a filter argument is never a tail call. Its closures would pile up where no limit sees them.
    fn takes_single_values(&self, function: usize, args: &[Id], bindings: &Bindings) -> bool {
        self.tree.function(function).parameters.iter().all(|parameter| *parameter == Parameter::Value)
            && args.iter().all(|arg| self.is_single(*arg, bindings))
    }

    fn is_single(&self, id: Id, bindings: &Bindings) -> bool {
        match self.tree.results(id) {
            Results::One => true,
            Results::OneIfFiltersHave => bindings.has_only_single_filters(),
            Results::Many => false,
        }
    }

    /// The result of a term that has at most one.
    fn only<P: PathTracker>(
        &self,
        id: Id,
        bindings: &Bindings,
        input: Value,
        tracker: P,
    ) -> Outcome<Option<(Value, P)>> {
        if let Term::Identity = self.tree.term(id) {
            return Ok(Some((input, tracker)));
        }
        let mut result = None;
        self.run(id, bindings, input, tracker, &mut |value, tracker| {
            result = Some((value, tracker));
            Ok(())
        })?;
        Ok(result)
    }

    fn only_value(&self, id: Id, bindings: &Bindings, input: &Value) -> Outcome<Option<Value>> {
        Ok(match self.tree.term(id) {
            Term::Literal(value) => Some(value.clone()),
            Term::Variable(depth) => Some(bindings.value(*depth)),
            _ => self.only(id, bindings, input.clone(), ())?.map(|(value, ())| value),
        })
    }

    fn for_results<P: PathTracker>(
        &self,
        id: Id,
        bindings: &Bindings,
        input: Value,
        tracker: P,
        mut then: impl FnMut(Value, P) -> Done,
    ) -> Done {
        if self.is_single(id, bindings) {
            return self.only(id, bindings, input, tracker)?.map_or(Ok(()), |(value, tracker)| then(value, tracker));
        }
        // A result can pass through a long chain of callbacks, which takes time and stack as terms do.
        self.run(id, bindings, input, tracker, &mut |value, tracker| {
            meter::step();
            then(value, tracker)
        })
    }

    /// Gives `then` each result and the input. After a single result the input is not shared, so it can change in place.
    fn for_values(
        &self,
        id: Id,
        bindings: &Bindings,
        input: Value,
        mut then: impl FnMut(Value, Value) -> Done,
    ) -> Done {
        if self.is_single(id, bindings) {
            return self.only_value(id, bindings, &input)?.map_or(Ok(()), |value| then(value, input));
        }
        self.for_results(id, bindings, input.clone(), (), |value, ()| then(value, input.clone()))
    }
}

/// The bindings that a function saw where it was defined.
fn at_definition(depth: Option<usize>, bindings: &Bindings) -> Bindings {
    depth.map(|depth| bindings.back(depth).clone()).unwrap_or_default()
}

fn index<P: PathTracker>(whole: &Value, tracker: &P, key: &Value, is_optional: bool) -> Outcome<Option<(Value, P)>> {
    if !tracker.is_at(whole) {
        let (key, whole) = (shown(key), shown(whole));
        return fail(format_args!("Invalid path expression near attempt to access element {key} of {whole}"));
    }
    match access::index(whole, key) {
        Ok(part) => Ok(Some((part.clone(), tracker.child(|| key.clone(), &part)))),
        Err(_) if is_optional => Ok(None),
        Err(error) => Err(error),
    }
}

fn iterate<P: PathTracker>(whole: &Value, tracker: &P, is_optional: bool, out: Out<'_, P>) -> Done {
    let mut give = |key: &dyn Fn() -> Value, part: &Value| {
        meter::charge(1);
        out(part.clone(), tracker.child(key, part))
    };
    match whole {
        _ if !tracker.is_at(whole) => {
            fail(format_args!("Invalid path expression near attempt to iterate through {}", shown(whole)))
        }
        Value::Array(items) => items.iter().enumerate().try_for_each(|(at, item)| give(&|| at.into(), item)),
        Value::Object(entries) => entries.iter().try_for_each(|(key, value)| give(&|| key.clone().into(), value)),
        _ if is_optional => Ok(()),
        _ => access::cannot_iterate(whole),
    }
}
