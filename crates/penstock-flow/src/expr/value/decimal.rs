//! The exact value of a number's text, for comparing numbers that a double cannot tell apart.

use std::cmp::Ordering;
use std::fmt;

/// jq's bound on exponents.
const MAX_POINT: u64 = 999_999_999;
/// A number is printed without an exponent if that takes no more zeros than this.
const MAX_ZEROS: i64 = 40;

/// A number's text in pieces. It may have what JSON forbids and jq and YAML allow: `+1`, `007`, `.5` and `5.`.
pub(super) struct Spelling<'a> {
    is_negative: bool,
    /// Without leading zeros.
    whole: &'a str,
    fraction: &'a str,
    /// Empty, or beginning with `e` or `E`.
    exponent: &'a str,
}

impl<'a> Spelling<'a> {
    pub fn of(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let is_number =
            whole.len() + fraction.len() > 0 && whole.bytes().chain(fraction.bytes()).all(|it| it.is_ascii_digit());
        let (is_negative, whole) = (text.starts_with('-'), whole.trim_start_matches('0'));
        is_number.then_some(Self { is_negative, whole, fraction, exponent })
    }

    pub fn to_json(&self) -> String {
        let sign = if self.is_negative { "-" } else { "" };
        let whole = if self.whole.is_empty() { "0" } else { self.whole };
        let point = if self.fraction.is_empty() { "" } else { "." };
        [sign, whole, point, self.fraction, self.exponent].concat()
    }

    /// `None` if its exponent is not a number, or is out of range.
    pub fn value(&self) -> Option<Decimal> {
        let exponent: i64 = self.exponent.get(1..).map_or(Some(0), |digits| digits.parse().ok())?;
        let all = [self.whole, self.fraction].concat();
        let significant = all.trim_start_matches('0');
        if significant.is_empty() {
            return Some(Decimal::default());
        }
        let point = exponent.checked_add(significant.len() as i64 - self.fraction.len() as i64)?;
        let digits = significant.trim_end_matches('0').to_owned();
        (point.unsigned_abs() <= MAX_POINT).then_some(Decimal { is_negative: self.is_negative, digits, point })
    }
}

/// `0.digits` times ten to the power of `point`. Equal numbers have equal fields, and the default is zero.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Decimal {
    is_negative: bool,
    /// Without zeros at either end.
    digits: String,
    point: i64,
}

impl Decimal {
    /// Whether it is whole and has at most as many digits as an integer of 128 bits.
    pub fn is_short_integer(&self) -> bool {
        (self.digits.len() as i64..=39).contains(&self.point)
    }

    pub fn to_int(&self) -> Option<i128> {
        self.is_short_integer().then(|| self.to_string().parse().ok())?
    }

    fn sign(&self) -> i8 {
        if self.is_negative { -1 } else { (!self.digits.is_empty()).into() }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_size = (self.point, &self.digits).cmp(&(other.point, &other.digits));
        self.sign().cmp(&other.sign()).then(if self.is_negative { by_size.reverse() } else { by_size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// One JSON text for each value. Stored hashes are derived from it, so it must never change.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (digits, point, length) = (&self.digits, self.point, self.digits.len() as i64);
        let sign = if self.is_negative { "-" } else { "" };
        let zeros = |count: i64| "0".repeat(count as usize);
        if digits.is_empty() {
            f.write_str("0")
        } else if (-MAX_ZEROS..=0).contains(&point) {
            write!(f, "{sign}0.{}{digits}", zeros(-point))
        } else if (1..length).contains(&point) {
            let (whole, fraction) = digits.split_at(point as usize);
            write!(f, "{sign}{whole}.{fraction}")
        } else if (length..=length + MAX_ZEROS).contains(&point) {
            write!(f, "{sign}{digits}{}", zeros(point - length))
        } else {
            write!(f, "{sign}{digits}e{}", point - length)
        }
    }
}
