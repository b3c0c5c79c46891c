//! The terms and built-ins that catch errors, or that choose among the results of a filter.

use super::{Bindings, Done, Evaluation, Out, Place, iterate};
use crate::jq::builtins::Control;
use crate::jq::errors::{Outcome, fail, refuse};
use crate::jq::meter::{self, admit};
use crate::jq::tree::Id;
use crate::jq::{access, arithmetic};
use crate::value::{Number, Value};

impl Evaluation<'_> {
    /// Passes on the results of `body`, and gives its error if it has one. An error from `out` is not its own.
    pub(super) fn caught<P: Place>(
        &self,
        body: Id,
        sees: &Bindings,
        input: Value,
        place: P,
        out: Out<'_, P>,
    ) -> Outcome<Option<Value>> {
        let mut is_later = false;
        let done = self.for_results(body, sees, input, place, |value, place| {
            let done = out(value, place);
            is_later = done.is_err();
            done
        });
        if is_later { done.map(|()| None) } else { Ok(done.err()) }
    }

    /// As in jq, a `break` is an error that a `try` on its way catches too.
    pub(super) fn label<P: Place>(&self, body: Id, sees: &Bindings, input: Value, place: P, out: Out<'_, P>) -> Done {
        let signal = Value::object([("__jq", self.labels.replace(self.labels.get() + 1).into())]);
        let error = self.caught(body, &sees.with_value(signal.clone()), input, place, out)?;
        error.filter(|error| *error != signal).map_or(Ok(()), Err)
    }

    /// Whether there were any to pass.
    pub(super) fn pass_truthy<P: Place>(
        &self,
        id: Id,
        sees: &Bindings,
        input: Value,
        place: P,
        out: Out<'_, P>,
    ) -> Outcome<bool> {
        let mut has_passed = false;
        self.for_results(id, sees, input, place, |value, place| {
            has_passed |= value.is_truthy();
            if value.is_truthy() { out(value, place) } else { Ok(()) }
        })?;
        Ok(has_passed)
    }

    /// Passes on so many results, and computes no more.
    pub(super) fn take<P: Place>(
        &self,
        mut count: f64,
        id: Id,
        sees: &Bindings,
        input: Value,
        place: P,
        out: Out<'_, P>,
    ) -> Done {
        if count <= 0.0 {
            return Ok(());
        }
        let mut has_enough = false;
        let done = self.for_results(id, sees, input, place, |value, place| {
            if !has_enough {
                out(value, place)?;
                count -= 1.0;
                has_enough = count <= 0.0;
            }
            if has_enough { Err(Value::Null) } else { Ok(()) }
        });
        if has_enough { Ok(()) } else { done }
    }

    pub(super) fn control<P: Place>(
        &self,
        control: Control,
        args: &[Id],
        sees: &Bindings,
        input: Value,
        place: P,
        out: Out<'_, P>,
    ) -> Done {
        match control {
            Control::Empty => Ok(()),
            Control::Descend => descend(input, place, out),
            Control::First => self.take(1.0, args[0], sees, input, place, out),
            Control::Limit => self.for_values(args[0], sees, input, |count, input| {
                self.take(count_for("limit", &count)?, args[1], sees, input, place.clone(), out)
            }),
            Control::Skip => self.for_values(args[0], sees, input, |count, input| {
                let mut left = count_for("skip", &count)?;
                self.for_results(args[1], sees, input, place.clone(), |value, place| {
                    left -= 1.0;
                    if left < 0.0 { out(value, place) } else { Ok(()) }
                })
            }),
            Control::GetPath => self.for_values(args[0], sees, input, |path, mut value| {
                let (is_held, mut place) = (place.holds(&value), place.clone());
                for key in access::keys_of(&path)? {
                    value = access::index(&value, key)?;
                    if is_held {
                        place = place.child(|| key.clone(), &value);
                    }
                }
                out(value, place)
            }),
            Control::Now => place.computing(out, |out| out((self.now.as_micros() as f64 / 1e6).into(), ())),
            Control::Last => place.computing(out, |out| {
                let mut last = None;
                self.for_results(args[0], sees, input, (), |value, ()| {
                    last = Some(value);
                    Ok(())
                })?;
                last.map_or(Ok(()), |last| out(last, ()))
            }),
            Control::Path => place
                .computing(out, |out| self.for_paths(args[0], sees, input, |keys| out(admit(Value::array(keys)), ()))),
            Control::Range | Control::RangeBy => place.computing(out, |out| self.ranges(args, sees, input, out)),
        }
    }

    fn ranges(&self, args: &[Id], sees: &Bindings, input: Value, out: Out<'_, ()>) -> Done {
        self.for_values(args[0], sees, input, |from, input| {
            self.for_values(args[1], sees, input, |to, input| match args.get(2) {
                Some(by) => self.for_values(*by, sees, input, |by, _| range([&from, &to, &by], out)),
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
fn descend<P: Place>(value: Value, place: P, out: Out<'_, P>) -> Done {
    meter::step();
    out(value.clone(), place.clone())?;
    iterate(&value, &place, true, &mut |part, place| descend(part, place, out))
}
