//! Numbers: exact while they are integers of 64 bits, signed or not, and doubles otherwise.

use std::cmp::Ordering;

use serde::{Serialize, Serializer};

/// Beyond this, a double no longer holds every integer.
const EXACT_IN_FLOAT: f64 = (1u64 << 53) as f64;

#[derive(Clone, Copy, Debug)]
pub struct Number(Repr);

#[derive(Clone, Copy, Debug)]
enum Repr {
    Signed(i64),
    /// Above `i64::MAX`.
    Unsigned(u64),
    /// Never a small whole number, so that `4 / 2` is the integer 2.
    Float(f64),
}

impl Number {
    pub fn from_int(int: i128) -> Self {
        let exact = i64::try_from(int).map(Repr::Signed).or_else(|_| u64::try_from(int).map(Repr::Unsigned));
        Self(exact.unwrap_or(Repr::Float(int as f64)))
    }

    pub fn from_float(float: f64) -> Self {
        let is_whole = float.fract() == 0.0 && float.abs() <= EXACT_IN_FLOAT;
        Self(if is_whole { Repr::Signed(float as i64) } else { Repr::Float(float) })
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::from_int).or_else(|_| text.parse().map(Self::from_float)).ok()
    }

    pub fn as_int(self) -> Option<i128> {
        match self.0 {
            Repr::Signed(int) => Some(int.into()),
            Repr::Unsigned(int) => Some(int.into()),
            Repr::Float(_) => None,
        }
    }

    pub fn as_f64(self) -> f64 {
        match self.0 {
            Repr::Signed(int) => int as f64,
            Repr::Unsigned(int) => int as f64,
            Repr::Float(float) => float,
        }
    }

    /// Without its fraction, and clamped.
    pub fn truncated(self) -> i128 {
        self.as_int().unwrap_or(self.as_f64() as i64 as i128)
    }

    /// Applies `exact` to two integers, and `rounded` where that does not apply.
    pub fn combine(self, other: Self, exact: fn(i128, i128) -> Option<i128>, rounded: fn(f64, f64) -> f64) -> Self {
        match self.as_int().zip(other.as_int()).and_then(|(a, b)| exact(a, b)) {
            Some(int) => Self::from_int(int),
            None => Self::from_float(rounded(self.as_f64(), other.as_f64())),
        }
    }
}

/// A total order, as sorting needs: NaN equals itself and comes first.
impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Some(a), Some(b)) = (self.as_int(), other.as_int()) {
            return a.cmp(&b);
        }
        let (a, b) = (self.as_f64(), other.as_f64());
        let whole = |number: &Self| number.as_int().unwrap_or(number.as_f64() as i128);
        match a.partial_cmp(&b) {
            // A large integer may merely round to the double.
            Some(Ordering::Equal) => whole(self).cmp(&whole(other)),
            Some(order) => order,
            None => b.is_nan().cmp(&a.is_nan()),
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

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Repr::Signed(int) => serializer.serialize_i64(int),
            Repr::Unsigned(int) => serializer.serialize_u64(int),
            // JSON has no infinity; jq prints the largest double.
            Repr::Float(float) if serializer.is_human_readable() => {
                serializer.serialize_f64(float.clamp(f64::MIN, f64::MAX))
            }
            Repr::Float(float) => serializer.serialize_f64(float),
        }
    }
}
