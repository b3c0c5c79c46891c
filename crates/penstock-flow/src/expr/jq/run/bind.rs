//! The terms that bind names: calls, `as`, `reduce` and `foreach`.

use std::mem::take;

use super::{Bindings, Done, Evaluation, Out, PathTracker, at_definition};
use crate::expr::jq::errors::Outcome;
use crate::expr::jq::meter;
use crate::expr::jq::tree::{Binder, Fold, Id, Parameter, Pattern, Pick, Term};
use crate::expr::value::Value;

impl Evaluation<'_> {
    /// For arguments with at most one result each. `None` if one has none.
    pub(super) fn bind_values(
        &self,
        depth: Option<usize>,
        args: &[Id],
        bindings: &Bindings,
        input: &Value,
    ) -> Outcome<Option<Bindings>> {
        let mut inner = at_definition(depth, bindings);
        for arg in args {
            meter::charge(1);
            let Some(value) = self.only_value(*arg, bindings, input)? else { return Ok(None) };
            inner = inner.with_value(value);
        }
        Ok(Some(inner))
    }

    /// Adds to `inner` each combination of the arguments' values, of which the first varies slowest.
    pub(super) fn bind_arguments(
        &self,
        parameters: &[Parameter],
        args: &[Id],
        bindings: &Bindings,
        inner: &Bindings,
        input: Value,
        then: &mut dyn FnMut(&Bindings, Value) -> Done,
    ) -> Done {
        let ([parameter, parameters @ ..], [arg, args @ ..]) = (parameters, args) else { return then(inner, input) };
        meter::step();
        let inner = match parameter {
            Parameter::Value => inner.clone(),
            Parameter::Filter | Parameter::Both => {
                // A filter that is handed down a recursion must not gain a link at every level.
                let (filter, bindings) = match self.tree.term(*arg) {
                    Term::Filter(depth) => bindings.filter(*depth),
                    _ => (*arg, bindings.clone()),
                };
                inner.with_filter(filter, &bindings, self.is_single(filter, &bindings))
            }
        };
        if *parameter == Parameter::Filter {
            return self.bind_arguments(parameters, args, bindings, &inner, input, then);
        }
        self.for_values(*arg, bindings, input, |value, input| {
            self.bind_arguments(parameters, args, bindings, &inner.with_value(value), input, then)
        })
    }

    pub(super) fn bind<P: PathTracker>(
        &self,
        binder: &Binder,
        body: Id,
        bindings: &Bindings,
        input: Value,
        tracker: P,
        out: Out<'_, P>,
    ) -> Done {
        let is_once = binder.patterns.len() < 2
            && binder
                .patterns
                .iter()
                .flat_map(|pattern| &pattern.picks)
                .all(|pick| self.is_single(pick.part, bindings));
        self.for_values(binder.source, bindings, input, |value, mut input| {
            self.destructure(&binder.patterns, value, bindings, &mut |inner| {
                let input = if is_once { take(&mut input) } else { input.clone() };
                self.run(body, inner, input, tracker.clone(), out)
            })
        })
    }

    /// The last result of `update` is the next state. If it has none, the state becomes null.
    pub(super) fn reduce(&self, fold: &Fold, bindings: &Bindings, input: Value, out: Out<'_, ()>) -> Done {
        self.for_values(fold.start, bindings, input, |mut state, input| {
            self.for_results(fold.binder.source, bindings, input, (), |item, ()| {
                self.destructure(&fold.binder.patterns, item, bindings, &mut |inner| {
                    self.for_results(fold.update, inner, take(&mut state), (), |next, ()| {
                        state = next;
                        Ok(())
                    })
                })
            })?;
            out(state, ())
        })
    }

    pub(super) fn foreach<P: PathTracker>(
        &self,
        fold: &Fold,
        extract: Id,
        bindings: &Bindings,
        input: Value,
        tracker: P,
        out: Out<'_, P>,
    ) -> Done {
        self.for_values(fold.start, bindings, input, |mut state, input| {
            self.for_results(fold.binder.source, bindings, input, tracker.clone(), |item, tracker| {
                self.destructure(&fold.binder.patterns, item, bindings, &mut |inner| {
                    self.for_results(fold.update, inner, take(&mut state), (), |next, ()| {
                        state = next.clone();
                        self.run(extract, inner, next, tracker.clone(), out)
                    })
                })
            })
        })
    }

    /// As in jq, any error that comes of one pattern, however much later, moves on to the next.
    fn destructure(
        &self,
        patterns: &[Pattern],
        value: Value,
        bindings: &Bindings,
        then: &mut dyn FnMut(&Bindings) -> Done,
    ) -> Done {
        let Some((last, earlier)) = patterns.split_last() else { return then(&bindings.with_value(value)) };
        let mut attempt = |pattern: &Pattern| {
            self.pick(&pattern.picks, bindings, &mut vec![value.clone()], &mut |picked| {
                meter::charge(pattern.variables.len());
                let values = pattern.variables.iter().map(|pick| pick.map(|at| picked[at].clone()).unwrap_or_default());
                then(&values.fold(bindings.clone(), |inner, value| inner.with_value(value)))
            })
        };
        if earlier.iter().any(|pattern| attempt(pattern).is_ok()) { Ok(()) } else { attempt(last) }
    }

    /// `picked` has the matched value, and the results of the picks before these.
    fn pick(
        &self,
        picks: &[Pick],
        bindings: &Bindings,
        picked: &mut Vec<Value>,
        then: &mut dyn FnMut(&[Value]) -> Done,
    ) -> Done {
        let [pick, rest @ ..] = picks else { return then(picked) };
        self.for_results(pick.part, bindings, picked[pick.from].clone(), (), |part, ()| {
            picked.push(part);
            let done = self.pick(rest, bindings, picked, then);
            picked.pop();
            done
        })
    }
}
