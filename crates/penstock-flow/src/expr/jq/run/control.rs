//! The terms and built-ins that catch errors, or that choose among the results of a filter.

use super::{Bindings, Done, Evaluation, Out, PathTracker, iterate};
use crate::expr::jq::builtins::Control;
use crate::expr::jq::errors::{Outcome, fail, refuse};
use crate::expr::jq::meter::{self, account_for};
use crate::expr::jq::tree::Id;
use crate::expr::jq::{access, arithmetic};
use crate::expr::value::{Number, Value};

impl Evaluation<'_> {
    /// Passes on the results of `body`, and gives its error if it has one. An error from `out` is not its own.
    pub(super) fn caught<P: PathTracker>(
        &self,
        body: Id,
        bindings: &Bindings,
        input: Value,
        tracker: P,
        out: Out<'_, P>,
    ) -> Outcome<Option<Value>> {
        let mut is_downstream_error = false;
        let done = self.for_results(body, bindings, input, tracker, |value, tracker| {
            let done = out(value, tracker);
            is_downstream_error = done.is_err();
            done
        });
        if is_downstream_error { done.map(|()| None) } else { Ok(done.err()) }
    }

    /// As in jq, a `break` is an error that a `try` on its way catches too.
    pub(super) fn label<P: PathTracker>(
        &self,
        body: Id,
        bindings: &Bindings,
        input: Value,
        tracker: P,
        out: Out<'_, P>,
    ) -> Done {
        let signal = Value::object([("__jq", self.labels.replace(self.labels.get() + 1).into())]);
        let error = self.caught(body, &bindings.with_value(signal.clone()), input, tracker, out)?;
        error.filter(|error| *error != signal).map_or(Ok(()), Err)
    }

    /// Passes on the results that are neither `false` nor `null`, and tells whether there were any.
    pub(super) fn pass_truthy<P: PathTracker>(
        &self,
        id: Id,
        bindings: &Bindings,
        input: Value,
        tracker: P,
        out: Out<'_, P>,
    ) -> Outcome<bool> {
        let mut has_passed = false;
        self.for_results(id, bindings, input, tracker, |value, tracker| {
            has_passed |= value.is_truthy();
            if value.is_truthy() { out(value, tracker) } else { Ok(()) }
        })?;
        Ok(has_passed)
    }

    /// Passes on so many results, and computes no more.
    pub(super) fn take<P: PathTracker>(
        &self,
        mut count: f64,
        id: Id,
        bindings: &Bindings,
        input: Value,
        tracker: P,
        out: Out<'_, P>,
    ) -> Done {
        if count <= 0.0 {
            return Ok(());
        }
        let mut has_enough = false;
        let done = self.for_results(id, bindings, input, tracker, |value, tracker| {
            if !has_enough {
                out(value, tracker)?;
                count -= 1.0;
                has_enough = count <= 0.0;
            }
            // Only an error can end the producer early, so this one is a stop signal whose value nobody reads. It comes
            // from the callback, so a `try` in the producer lets it pass, and `has_enough` tells it from a real error.
            if has_enough { Err(Value::Null) } else { Ok(()) }
        });
        if has_enough { Ok(()) } else { done }
    }

    pub(super) fn control<P: PathTracker>(
        &self,
        control: Control,
        args: &[Id],
        bindings: &Bindings,
        input: Value,
        tracker: P,
        out: Out<'_, P>,
    ) -> Done {
        match control {
            Control::Empty => Ok(()),
            Control::Descend => descend(input, tracker, out),
            Control::First => self.take(1.0, args[0], bindings, input, tracker, out),
            Control::Limit => self.for_values(args[0], bindings, input, |count, input| {
                self.take(count_for("limit", &count)?, args[1], bindings, input, tracker.clone(), out)
            }),
            Control::Skip => self.for_values(args[0], bindings, input, |count, input| {
                let mut left = count_for("skip", &count)?;
                self.for_results(args[1], bindings, input, tracker.clone(), |value, tracker| {
                    left -= 1.0;
                    if left < 0.0 { out(value, tracker) } else { Ok(()) }
                })
            }),
            Control::GetPath => self.for_values(args[0], bindings, input, |path, mut value| {
                let (is_tracked, mut tracker) = (tracker.is_at(&value), tracker.clone());
                for key in access::keys_of(&path)? {
                    value = access::index(&value, key)?;
                    if is_tracked {
                        tracker = tracker.child(|| key.clone(), &value);
                    }
                }
                out(value, tracker)
            }),
            Control::Now => tracker.computing(out, |out| out((self.now.as_micros() as f64 / 1e6).into(), ())),
            Control::Last => tracker.computing(out, |out| {
                let mut last = None;
                self.for_results(args[0], bindings, input, (), |value, ()| {
                    last = Some(value);
                    Ok(())
                })?;
                last.map_or(Ok(()), |last| out(last, ()))
            }),
            Control::Path => tracker.computing(out, |out| {
                self.for_paths(args[0], bindings, input, |keys| out(account_for(Value::array(keys)), ()))
            }),
            Control::Range | Control::RangeBy => tracker.computing(out, |out| self.ranges(args, bindings, input, out)),
        }
    }

    fn ranges(&self, args: &[Id], bindings: &Bindings, input: Value, out: Out<'_, ()>) -> Done {
        self.for_values(args[0], bindings, input, |from, input| {
            self.for_values(args[1], bindings, input, |to, input| match args.get(2) {
                Some(by) => self.for_values(*by, bindings, input, |by, _| range([&from, &to, &by], out)),
                None => range([&from, &to, &1i64.into()], out),
            })
        })
    }
}

fn count_for(name: &str, count: &Value) -> Outcome<f64> {
    match count {
        _ if *count < 0i64.into() => fail(format_args!("{name} doesn't support negative count")),
        Value::Number(count) => Ok(count.as_f64()),
        _ => refuse(count, "cannot be a count"),
    }
}

fn range(bounds: [&Value; 3], out: Out<'_, ()>) -> Done {
    let [Some(mut at), Some(to), Some(by)] = bounds.map(Value::as_number) else {
        return fail("Range bounds must be numeric");
    };
    let direction = by.cmp(&Number::from_int(0));
    while direction.is_ne() && to.cmp(&at) == direction {
        meter::charge(1);
        let next = arithmetic::sum(&at, &by);
        out(std::mem::replace(&mut at, next).into(), ())?;
    }
    Ok(())
}

/// `..`
fn descend<P: PathTracker>(value: Value, tracker: P, out: Out<'_, P>) -> Done {
    meter::step();
    out(value.clone(), tracker.clone())?;
    iterate(&value, &tracker, true, &mut |part, tracker| descend(part, tracker, out))
}
