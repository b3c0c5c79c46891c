//! The terms that make new values.

use super::{Bindings, Done, Evaluation, Out};
use crate::expr::jq::access::{self, Collector};
use crate::expr::jq::builtins::Kind;
use crate::expr::jq::meter::{self, account_for};
use crate::expr::jq::tree::{Id, Term};
use crate::expr::value::{Object, Value};

impl Evaluation<'_> {
    pub(super) fn compute(&self, term: &Term, bindings: &Bindings, input: Value, out: Out<'_, ()>) -> Done {
        match term {
            Term::Literal(value) => out(value.clone(), ()),
            // The right side varies slowest.
            Term::Operate(operator, left, right) => self.for_values(*right, bindings, input, |right, input| {
                self.for_results(*left, bindings, input, (), |left, ()| out(operator(left, right.clone())?, ()))
            }),
            Term::Collect(items) => {
                let mut collected = Collector::default();
                self.run(*items, bindings, input, (), &mut |item, ()| {
                    collected.push(item);
                    Ok(())
                })?;
                out(collected.finish(), ())
            }
            Term::Object(entries) => self.complete(Object::default(), entries, bindings, &input, out),
            Term::Builtin((_, kind), args) => self.apply(kind, args, bindings, input, [const { Value::Null }; 3], out),
            Term::Reduce(fold) => self.reduce(fold, bindings, input, out),
            Term::Assign { target, operator, value } => self.for_values(*value, bindings, input, |value, input| {
                out(self.assign(*target, *operator, &value, bindings, input)?, ())
            }),
            Term::Update { target, change } => out(self.update(*target, *change, bindings, input)?, ()),
            _ => unreachable!("`run` and `branch` take the other terms"),
        }
    }

    /// Adds the entries to `object`. The first of them varies slowest, and a key slower than its value.
    fn complete(
        &self,
        mut object: Object,
        entries: &[(Id, Option<Id>)],
        bindings: &Bindings,
        input: &Value,
        out: Out<'_, ()>,
    ) -> Done {
        for (at, &(key, value)) in entries.iter().enumerate() {
            meter::charge(1);
            if !self.is_single(key, bindings) || value.is_some_and(|value| !self.is_single(value, bindings)) {
                return self.for_results(key, bindings, input.clone(), (), |key, ()| {
                    let mut with_value = |value, ()| {
                        meter::charge(object.len() / 8);
                        let mut object = object.clone();
                        object.insert(access::object_key(&key)?, value);
                        self.complete(object, &entries[at + 1..], bindings, input, out)
                    };
                    match value {
                        Some(value) => self.for_results(value, bindings, input.clone(), (), with_value),
                        None => with_value(access::index(input, &key)?, ()),
                    }
                });
            }
            let Some(key) = self.only_value(key, bindings, input)? else { return Ok(()) };
            let value = match value {
                Some(value) => self.only_value(value, bindings, input)?,
                None => Some(access::index(input, &key)?),
            };
            let Some(value) = value else { return Ok(()) };
            object.insert(access::object_key(&key)?, value);
        }
        out(account_for(object), ())
    }

    /// `values` has those of the arguments after `args`. The last argument varies slowest.
    fn apply(
        &self,
        kind: &Kind,
        args: &[Id],
        bindings: &Bindings,
        input: Value,
        values: [Value; 3],
        out: Out<'_, ()>,
    ) -> Done {
        let [earlier @ .., last] = args else { return out(kind.apply(input, values)?, ()) };
        self.for_values(*last, bindings, input, |value, input| {
            let mut values = values.clone();
            values[earlier.len()] = value;
            self.apply(kind, earlier, bindings, input, values, out)
        })
    }
}
