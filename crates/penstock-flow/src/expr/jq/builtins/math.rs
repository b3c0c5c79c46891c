//! The built-ins on numbers. Most of `f64`'s call the system's library, as jq does, so they come before `libm`'s.

use super::Builtin;
use super::Kind::{Math, Math2, Three, Two, Zero};
use crate::expr::jq::errors::{Outcome, refuse};
use crate::expr::jq::meter;
use crate::expr::value::{Number, Value};

pub(super) static ALL: &[Builtin] = &[
    ("nan", Zero(|_| Ok(f64::NAN.into()))),
    ("infinite", Zero(|_| Ok(f64::INFINITY.into()))),
    ("isnan", Zero(|it| Ok(is(&it, f64::is_nan)))),
    ("isinfinite", Zero(|it| Ok(is(&it, f64::is_infinite)))),
    ("isfinite", Zero(|it| Ok(is(&it, |number| !number.is_infinite())))),
    ("isnormal", Zero(|it| Ok(is(&it, f64::is_normal)))),
    ("floor", Zero(|it| whole(it, f64::floor))),
    ("ceil", Zero(|it| whole(it, f64::ceil))),
    ("round", Zero(|it| whole(it, f64::round))),
    ("trunc", Math(f64::trunc)),
    ("rint", Math(f64::round_ties_even)),
    ("nearbyint", Math(f64::round_ties_even)),
    ("fabs", Math(f64::abs)),
    ("sqrt", Math(f64::sqrt)),
    ("cbrt", Math(f64::cbrt)),
    ("exp", Math(f64::exp)),
    ("exp2", Math(f64::exp2)),
    ("exp10", Math(|it| 10f64.powf(it))),
    ("expm1", Math(f64::exp_m1)),
    ("log", Math(f64::ln)),
    ("log2", Math(f64::log2)),
    ("log10", Math(f64::log10)),
    ("log1p", Math(f64::ln_1p)),
    ("logb", Math(|it| if it == 0.0 || !it.is_finite() { it.abs().log2() } else { libm::ilogb(it).into() })),
    ("significand", Math(|it| 2.0 * libm::frexp(it).0)),
    ("sin", Math(f64::sin)),
    ("cos", Math(f64::cos)),
    ("tan", Math(f64::tan)),
    ("asin", Math(f64::asin)),
    ("acos", Math(f64::acos)),
    ("atan", Math(f64::atan)),
    ("sinh", Math(f64::sinh)),
    ("cosh", Math(f64::cosh)),
    ("tanh", Math(f64::tanh)),
    ("asinh", Math(libm::asinh)),
    ("acosh", Math(libm::acosh)),
    ("atanh", Math(libm::atanh)),
    ("erf", Math(libm::erf)),
    ("erfc", Math(libm::erfc)),
    ("gamma", Math(libm::lgamma)),
    ("lgamma", Math(libm::lgamma)),
    ("tgamma", Math(libm::tgamma)),
    ("j0", Math(libm::j0)),
    ("j1", Math(libm::j1)),
    ("y0", Math(libm::y0)),
    ("y1", Math(libm::y1)),
    ("frexp", Zero(|it| pair(&it, libm::frexp))),
    ("modf", Zero(|it| pair(&it, libm::modf))),
    ("lgamma_r", Zero(|it| pair(&it, libm::lgamma_r))),
    ("pow", Math2(f64::powf)),
    ("atan2", Math2(f64::atan2)),
    ("hypot", Math2(f64::hypot)),
    ("copysign", Math2(f64::copysign)),
    ("fmin", Math2(f64::min)),
    ("fmax", Math2(f64::max)),
    ("fdim", Math2(libm::fdim)),
    ("fmod", Math2(libm::fmod)),
    ("drem", Math2(libm::remainder)),
    ("remainder", Math2(libm::remainder)),
    ("nextafter", Math2(libm::nextafter)),
    ("nexttoward", Math2(libm::nextafter)),
    ("ldexp", Math2(scaled)),
    ("scalbln", Math2(scaled)),
    ("scalb", Math2(scalb)),
    ("jn", Two(|_, order, at| bessel(&order, &at, libm::jn))),
    ("yn", Two(|_, order, at| bessel(&order, &at, libm::yn))),
    ("fma", Three(|_, a, b, c| Ok(result(double(&a)?.mul_add(double(&b)?, double(&c)?))))),
];

pub(super) fn double(value: &Value) -> Outcome<f64> {
    value.as_number().map_or_else(|| refuse(value, "number required"), |number| Ok(number.as_f64()))
}

pub(super) fn result(double: f64) -> Value {
    Number::computed(double).into()
}

fn is(value: &Value, test: fn(f64) -> bool) -> Value {
    value.as_number().is_some_and(|number| test(number.as_f64())).into()
}

/// An integer keeps its digits, however many.
fn whole(value: Value, round: fn(f64) -> f64) -> Outcome {
    if value.as_number().is_some_and(|number| number.is_plain_integer()) {
        return Ok(value);
    }
    Ok(result(round(double(&value)?)))
}

fn pair<T: Into<f64>>(value: &Value, function: fn(f64) -> (f64, T)) -> Outcome {
    let (first, second) = function(double(value)?);
    Ok(Value::array([first, second.into()].map(result)))
}

fn scaled(number: f64, power: f64) -> f64 {
    libm::ldexp(number, power as i32)
}

/// Unlike `ldexp`, it takes an infinite power, and none with a fraction.
fn scalb(number: f64, power: f64) -> f64 {
    match power {
        _ if power.is_infinite() => number * power.exp2(),
        _ if power.fract() == 0.0 => scaled(number, power),
        _ => f64::NAN,
    }
}

/// These take time in proportion to the order.
fn bessel(order: &Value, at: &Value, function: fn(i32, f64) -> f64) -> Outcome {
    let (order, at) = ((double(order)? as i32).max(-i32::MAX), double(at)?);
    meter::charge(order.unsigned_abs() as usize);
    Ok(result(function(order, at)))
}
