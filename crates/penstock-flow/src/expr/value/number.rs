//! Numbers, which keep the digits that they were written with until arithmetic changes them.
//!
//! Arithmetic is exact on integers of 128 bits, and uses doubles otherwise. Comparison is always exact. A double
//! stands for the decimal that it prints as, so a number equals itself after it has been through JSON.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::decimal::{Decimal, Spelling};
use crate::expr::jq::meter;

/// Beyond this, a double no longer holds every integer.
const EXACT_IN_FLOAT: f64 = (1u64 << 53) as f64;
/// No double prints longer than this.
const LONGEST_FLOAT: usize = 24;
/// Reading this many digits counts as one step of an expression.
const DIGITS_PER_STEP: usize = 32;

#[derive(Clone, Debug)]
pub struct Number(Repr);

#[derive(Clone, Debug)]
enum Repr {
    Signed(i64),
    /// Above `i64::MAX`.
    Unsigned(u64),
    /// Never a small whole number, so that `4 / 2` is the integer 2.
    Float(f64),
    Literal(Arc<Literal>),
}

/// A number that no integer of 64 bits and no double prints as, such as `19.90` or an id of twenty digits.
#[derive(Debug)]
pub(crate) struct Literal {
    json: Box<RawValue>,
    /// Infinite or zero if the number is out of a double's range.
    nearest: f64,
    int: Option<i128>,
}

impl Literal {
    pub fn text(&self) -> &str {
        self.json.get()
    }
}

impl From<Arc<Literal>> for Number {
    fn from(literal: Arc<Literal>) -> Self {
        Self(Repr::Literal(literal))
    }
}

impl Number {
    pub fn from_int(int: i128) -> Self {
        let small = i64::try_from(int).map(Repr::Signed).or_else(|_| u64::try_from(int).map(Repr::Unsigned));
        small.map_or_else(|_| Self::from_long_int(int), Self)
    }

    #[cold]
    fn from_long_int(int: i128) -> Self {
        Self::literal(&int.to_string(), int as f64).expect("an integer prints as a JSON number")
    }

    pub fn from_float(float: f64) -> Self {
        let is_whole = float.fract() == 0.0 && float.abs() <= EXACT_IN_FLOAT;
        Self(if is_whole { Repr::Signed(float as i64) } else { Repr::Float(float) })
    }

    /// The result of arithmetic. A small one is spelt as jq spells it, `1e-05`, which a written `0.00001` must not be.
    pub(crate) fn computed(float: f64) -> Self {
        let is_small = float != 0.0 && float.abs() < 1e-4;
        is_small.then(|| Self::parse(&spelt_as_in_jq(float))).flatten().unwrap_or_else(|| Self::from_float(float))
    }

    /// Reads a decimal number of any length. `None` if it is not one, or if its exponent has over nine digits.
    pub fn parse(text: &str) -> Option<Self> {
        meter::charge(text.len() / DIGITS_PER_STEP);
        match text.parse() {
            Ok(0) if text.starts_with('-') => {}
            Ok(int) => return Some(Self(Repr::Signed(int))),
            Err(_) => {}
        }
        if let Ok(int) = text.parse() {
            return Some(Self(Repr::Unsigned(int)));
        }
        let nearest: f64 = text.parse().ok()?;
        let float = Self::from_float(nearest);
        if nearest.is_finite() && float.prints_as(text) { Some(float) } else { Self::literal(text, nearest) }
    }

    fn prints_as(&self, text: &str) -> bool {
        let mut buffer = [0; LONGEST_FLOAT];
        let mut rest = buffer.as_mut_slice();
        let fits = serde_json::to_writer(&mut rest, self).is_ok();
        let length = LONGEST_FLOAT - rest.len();
        fits && buffer[..length] == *text.as_bytes()
    }

    fn literal(text: &str, nearest: f64) -> Option<Self> {
        let spelling = Spelling::of(text)?;
        let (int, json) = (spelling.value()?.to_int(), RawValue::from_string(spelling.to_json()).ok()?);
        Some(Arc::new(Literal { json, nearest, int }).into())
    }

    pub(crate) fn as_literal(&self) -> Option<&Arc<Literal>> {
        if let Repr::Literal(literal) = &self.0 { Some(literal) } else { None }
    }

    /// Also for a whole number that is written as `1.0` or `1e3`.
    pub fn as_int(&self) -> Option<i128> {
        match &self.0 {
            Repr::Signed(int) => Some((*int).into()),
            Repr::Unsigned(int) => Some((*int).into()),
            Repr::Float(_) => None,
            Repr::Literal(literal) => literal.int,
        }
    }

    /// The nearest double.
    pub fn as_f64(&self) -> f64 {
        match &self.0 {
            Repr::Signed(int) => *int as f64,
            Repr::Unsigned(int) => *int as f64,
            Repr::Float(float) => *float,
            Repr::Literal(literal) => literal.nearest,
        }
    }

    /// Whether it is written with neither a fraction nor an exponent.
    pub fn is_plain_integer(&self) -> bool {
        match &self.0 {
            Repr::Signed(_) | Repr::Unsigned(_) => true,
            Repr::Float(_) => false,
            Repr::Literal(_) => !self.text().contains(['.', 'e', 'E']),
        }
    }

    /// The same value written as an integer, if it is whole and short enough for an integer type. Otherwise itself.
    pub fn with_integer_spelling(&self) -> Self {
        let whole = || self.decimal().filter(Decimal::is_short_integer).and_then(|it| Self::parse(&it.to_string()));
        self.as_int().map(Self::from_int).or_else(whole).unwrap_or_else(|| self.clone())
    }

    /// Itself if it is an integer of 64 bits, and otherwise the nearest double.
    pub fn rounded(&self) -> Self {
        self.as_literal().map_or_else(|| self.clone(), |literal| Self::from_float(literal.nearest))
    }

    /// Without its fraction, and clamped.
    pub fn truncated(&self) -> i128 {
        self.as_int().unwrap_or(self.as_f64() as i64 as i128)
    }

    /// With the same digits. Zero has no sign afterwards.
    pub fn negated(&self) -> Self {
        let Repr::Literal(literal) = &self.0 else {
            return self.as_int().map_or_else(|| Self::from_float(-self.as_f64()), |int| Self::from_int(-int));
        };
        let negated = match literal.text().strip_prefix('-') {
            Some(positive) => Self::parse(positive),
            None if literal.int == Some(0) => None,
            None => Self::parse(&format!("-{}", literal.text())),
        };
        negated.unwrap_or_else(|| self.clone())
    }

    /// Applies `exact` to two integers, and `rounded` where that does not apply.
    pub fn combine(&self, other: &Self, exact: fn(i128, i128) -> Option<i128>, rounded: fn(f64, f64) -> f64) -> Self {
        match self.as_int().zip(other.as_int()).and_then(|(a, b)| exact(a, b)) {
            Some(int) => Self::from_int(int),
            None => Self::computed(rounded(self.as_f64(), other.as_f64())),
        }
    }

    /// Its JSON. Within an expression, reading it counts as work.
    fn text(&self) -> Cow<'_, str> {
        let Repr::Literal(literal) = &self.0 else { return serde_json::to_string(self).unwrap_or_default().into() };
        meter::charge(1 + literal.text().len() / DIGITS_PER_STEP);
        literal.text().into()
    }

    /// `None` for NaN and the infinities.
    pub(super) fn decimal(&self) -> Option<Decimal> {
        match self.0 {
            Repr::Float(float) if !float.is_finite() => None,
            _ => Spelling::of(&self.text())?.value(),
        }
    }

    /// For two numbers with the same nearest double.
    #[cold]
    fn cmp_digits(&self, other: &Self) -> Ordering {
        let infinity_to_finite = if self.as_f64() > 0.0 { Ordering::Greater } else { Ordering::Less };
        match (self.decimal(), other.decimal()) {
            (Some(a), Some(b)) => a.cmp(&b),
            (None, Some(_)) => infinity_to_finite,
            (Some(_), None) => infinity_to_finite.reverse(),
            (None, None) => Ordering::Equal,
        }
    }
}

/// For a finite double that is very small or very large. jq uses an exponent unless at most 15 zeros follow the digits.
pub(super) fn spelt_as_in_jq(float: f64) -> String {
    let scientific = format!("{float:e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let (digits, exponent) = (mantissa.bytes().filter(u8::is_ascii_digit).count(), exponent.parse().unwrap_or(0));
    if (0..digits as i32 + 15).contains(&exponent) { float.to_string() } else { format!("{mantissa}e{exponent:+03}") }
}

/// A total order, as sorting needs: NaN equals itself and comes first.
impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Some(a), Some(b)) = (self.as_int(), other.as_int()) {
            return a.cmp(&b);
        }
        let (a, b) = (self.as_f64(), other.as_f64());
        match (a.partial_cmp(&b), &self.0, &other.0) {
            (Some(Ordering::Equal), Repr::Float(_), Repr::Float(_)) => Ordering::Equal,
            (Some(order), ..) => order.then_with(|| self.cmp_digits(other)),
            (None, ..) => b.is_nan().cmp(&a.is_nan()),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

/// JSON text keeps every digit. A `serde_json::Value` cannot, so `to_value` and `json!` round.
impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Repr::Signed(int) => serializer.serialize_i64(*int),
            Repr::Unsigned(int) => serializer.serialize_u64(*int),
            // JSON has no infinity; jq prints the largest double.
            Repr::Float(float) if serializer.is_human_readable() => {
                serializer.serialize_f64(float.clamp(f64::MIN, f64::MAX))
            }
            Repr::Float(float) => serializer.serialize_f64(*float),
            Repr::Literal(literal) if serializer.is_human_readable() => literal.json.serialize(serializer),
            // No other value is stored as MessagePack's binary type.
            Repr::Literal(literal) => serializer.serialize_bytes(literal.text().as_bytes()),
        }
    }
}
