//! Runs a term, and hands each of its results to a callback.
//!
//! Results and errors come in jq's order. The terms in this file and in `control` can stand to the left of an
//! assignment, so they carry a [`Place`] along. Those in `compute` make new values.

mod bind;
mod bindings;
mod compute;
mod control;
mod place;
mod update;

use std::cell::Cell;

use self::bindings::Bindings;
use self::place::Place;
use super::builtins::Kind;
use super::errors::{Outcome, fail, shown};
use super::tree::{Binder, Id, Parameter, Results, Term, Tree};
use super::{access, meter};
use crate::time::Timestamp;
use crate::value::Value;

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
    fn run<P: Place>(&self, mut id: Id, sees: &Bindings, mut input: Value, mut place: P, out: Out<'_, P>) -> Done {
        let mut sees = sees.clone();
        loop {
            meter::step();
            id = match self.tree.term(id) {
                Term::Pipe(left, right) if self.is_single(*left, &sees) => {
                    let Some(result) = self.only(*left, &sees, input, place)? else { return Ok(()) };
                    (input, place) = result;
                    *right
                }
                Term::Comma(left, right) => {
                    self.run(*left, &sees, input.clone(), place.clone(), out)?;
                    *right
                }
                Term::If { test, then, otherwise } if self.is_single(*test, &sees) => {
                    let Some(verdict) = self.only_value(*test, &sees, &input)? else { return Ok(()) };
                    if verdict.is_truthy() { *then } else { *otherwise }
                }
                Term::Alternative(left, right) => {
                    if self.pass_truthy(*left, &sees, input.clone(), place.clone(), out)? {
                        return Ok(());
                    }
                    *right
                }
                Term::Bind(Binder { source, patterns }, body)
                    if patterns.is_empty() && self.is_single(*source, &sees) =>
                {
                    let Some(value) = self.only_value(*source, &sees, &input)? else { return Ok(()) };
                    sees = sees.with_value(value);
                    *body
                }
                Term::Filter(ago) => {
                    let filter;
                    (filter, sees) = sees.filter(*ago);
                    filter
                }
                Term::Call { function, outward, args } if self.takes_single_values(*function, args, &sees) => {
                    let Some(inner) = self.bind_values(*outward, args, &sees, &input)? else { return Ok(()) };
                    sees = inner;
                    self.body_of(*function)
                }
                term => return self.branch(term, &sees, input, place, out),
            };
        }
    }

    /// The terms that have none in tail position.
    fn branch<P: Place>(&self, term: &Term, sees: &Bindings, input: Value, place: P, out: Out<'_, P>) -> Done {
        match term {
            Term::Identity => out(input, place),
            Term::Variable(ago) => out(sees.value(*ago), place),
            Term::Global(number) => out(self.global(*number), place),
            Term::Index { target, key, is_optional } => self.for_values(*key, sees, input, |key, input| {
                self.for_results(*target, sees, input, place.clone(), |whole, place| {
                    index(&whole, &place, &key, *is_optional)?.map_or(Ok(()), |(part, place)| out(part, place))
                })
            }),
            Term::Iterate { target, is_optional } => {
                self.for_results(*target, sees, input, place, |whole, place| iterate(&whole, &place, *is_optional, out))
            }
            Term::Pipe(left, right) => {
                self.for_results(*left, sees, input, place, |value, place| self.run(*right, sees, value, place, out))
            }
            Term::If { test, then, otherwise } => self.for_values(*test, sees, input, |verdict, input| {
                self.run(if verdict.is_truthy() { *then } else { *otherwise }, sees, input, place.clone(), out)
            }),
            Term::Try { body, handler } => match (self.caught(*body, sees, input, place.clone(), out)?, handler) {
                (Some(error), Some(handler)) => self.run(*handler, sees, error, place, out),
                _ => Ok(()),
            },
            Term::Label(body) => self.label(*body, sees, input, place, out),
            Term::Bind(binder, body) => self.bind(binder, *body, sees, input, place, out),
            Term::Foreach(fold, extract) => self.foreach(fold, *extract, sees, input, place, out),
            Term::Call { function, outward, args } => {
                let parameters = &self.tree.function(*function).parameters;
                self.bind_arguments(
                    parameters,
                    args,
                    sees,
                    &at_definition(*outward, sees),
                    input,
                    &mut |inner, input| self.run(self.body_of(*function), inner, input, place.clone(), out),
                )
            }
            Term::Builtin((_, Kind::Control(control)), args) => self.control(*control, args, sees, input, place, out),
            _ => place.computing(out, |out| self.compute(term, sees, input, out)),
        }
    }

    fn global(&self, number: usize) -> Value {
        self.globals.get(number).cloned().unwrap_or_default()
    }

    fn body_of(&self, function: usize) -> Id {
        self.tree.function(function).body.expect("a function is called only once the whole program is parsed")
    }

    /// A call with a filter argument is never a tail call. Its closures would pile up where no limit sees them.
    fn takes_single_values(&self, function: usize, args: &[Id], sees: &Bindings) -> bool {
        self.tree.function(function).parameters.iter().all(|parameter| *parameter == Parameter::Value)
            && args.iter().all(|arg| self.is_single(*arg, sees))
    }

    fn is_single(&self, id: Id, sees: &Bindings) -> bool {
        match self.tree.results(id) {
            Results::One => true,
            Results::OneIfFiltersHave => sees.has_only_single_filters(),
            Results::Many => false,
        }
    }

    /// The result of a term that has at most one.
    fn only<P: Place>(&self, id: Id, sees: &Bindings, input: Value, place: P) -> Outcome<Option<(Value, P)>> {
        if let Term::Identity = self.tree.term(id) {
            return Ok(Some((input, place)));
        }
        let mut result = None;
        self.run(id, sees, input, place, &mut |value, place| {
            result = Some((value, place));
            Ok(())
        })?;
        Ok(result)
    }

    fn only_value(&self, id: Id, sees: &Bindings, input: &Value) -> Outcome<Option<Value>> {
        Ok(match self.tree.term(id) {
            Term::Literal(value) => Some(value.clone()),
            Term::Variable(ago) => Some(sees.value(*ago)),
            _ => self.only(id, sees, input.clone(), ())?.map(|(value, ())| value),
        })
    }

    fn for_results<P: Place>(
        &self,
        id: Id,
        sees: &Bindings,
        input: Value,
        place: P,
        mut then: impl FnMut(Value, P) -> Done,
    ) -> Done {
        if self.is_single(id, sees) {
            return self.only(id, sees, input, place)?.map_or(Ok(()), |(value, place)| then(value, place));
        }
        // A result can pass through a long chain of callbacks, which takes time and stack as terms do.
        self.run(id, sees, input, place, &mut |value, place| {
            meter::step();
            then(value, place)
        })
    }

    /// Gives `then` each result and the input. After a single result the input is not shared, so it can change in place.
    fn for_values(&self, id: Id, sees: &Bindings, input: Value, mut then: impl FnMut(Value, Value) -> Done) -> Done {
        if self.is_single(id, sees) {
            return self.only_value(id, sees, &input)?.map_or(Ok(()), |value| then(value, input));
        }
        self.for_results(id, sees, input.clone(), (), |value, ()| then(value, input.clone()))
    }
}

/// The bindings that a function saw where it was defined.
fn at_definition(outward: Option<usize>, sees: &Bindings) -> Bindings {
    outward.map(|ago| sees.back(ago).clone()).unwrap_or_default()
}

fn index<P: Place>(whole: &Value, place: &P, key: &Value, is_optional: bool) -> Outcome<Option<(Value, P)>> {
    if !place.holds(whole) {
        let (key, whole) = (shown(key), shown(whole));
        return fail(format_args!("Invalid path expression near attempt to access element {key} of {whole}"));
    }
    match access::index(whole, key) {
        Ok(part) => Ok(Some((part.clone(), place.child(|| key.clone(), &part)))),
        Err(_) if is_optional => Ok(None),
        Err(error) => Err(error),
    }
}

fn iterate<P: Place>(whole: &Value, place: &P, is_optional: bool, out: Out<'_, P>) -> Done {
    let mut give = |key: &dyn Fn() -> Value, part: &Value| {
        meter::charge(1);
        out(part.clone(), place.child(key, part))
    };
    match whole {
        _ if !place.holds(whole) => {
            fail(format_args!("Invalid path expression near attempt to iterate through {}", shown(whole)))
        }
        Value::Array(items) => items.iter().enumerate().try_for_each(|(at, item)| give(&|| at.into(), item)),
        Value::Object(entries) => entries.iter().try_for_each(|(key, value)| give(&|| key.clone().into(), value)),
        _ if is_optional => Ok(()),
        _ => access::cannot_iterate(whole),
    }
}
