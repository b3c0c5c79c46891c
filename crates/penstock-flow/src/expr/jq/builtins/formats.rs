//! The formats, such as `@csv` and `@base64`.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::text::{join, to_json, to_string};
use super::{Builtin, Kind};
use crate::expr::jq::arithmetic::is_nan;
use crate::expr::jq::errors::{Outcome, fail, refuse};
use crate::expr::jq::meter::{self, account_for};
use crate::expr::value::Value;

pub(super) static ALL: &[Builtin] = &[
    ("format", Kind::One(format)),
    ("@text", Kind::Zero(|it| Ok(to_string(it)))),
    ("@json", Kind::Zero(|it| Ok(to_json(&it)))),
    ("@html", Kind::Zero(|it| Ok(encoded(it, |text| escaped(text, "", HTML))))),
    ("@csv", Kind::Zero(|it| row(it, "csv", ",", |text| escaped(text, "\"", &[('"', "\"\"")])))),
    ("@tsv", Kind::Zero(|it| row(it, "tsv", "\t", |text| escaped(text, "", TSV)))),
    ("@sh", Kind::Zero(shell_words)),
    ("@uri", Kind::Zero(|it| Ok(encoded(it, |text| utf8_percent_encode(text, RESERVED).to_string())))),
    ("@urid", Kind::Zero(|it| decoded(it, from_uri))),
    ("@base64", Kind::Zero(|it| Ok(encoded(it, |text| BASE64.encode(text))))),
    ("@base64d", Kind::Zero(|it| decoded(it, from_base64))),
    ("@base32", Kind::Zero(|it| Ok(encoded(it, |text| data_encoding::BASE32.encode(text.as_bytes()))))),
    ("@base32d", Kind::Zero(|it| decoded(it, from_base32))),
];

const HTML: &[(char, &str)] = &[('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&apos;"), ('"', "&quot;")];
const TSV: &[(char, &str)] = &[('\t', "\\t"), ('\r', "\\r"), ('\n', "\\n"), ('\\', "\\\\")];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

fn format(input: Value, name: Value) -> Outcome {
    let Some(name) = name.as_str() else { return refuse(&name, "is not a valid format") };
    match ALL.iter().find(|builtin| builtin.0.strip_prefix('@') == Some(name)) {
        Some((_, Kind::Zero(format))) => format(input),
        _ => fail(format_args!("{name} is not a valid format")),
    }
}

fn encoded(value: Value, encode: impl Fn(&str) -> String) -> Value {
    let text = to_string(value);
    let text = text.as_str().unwrap_or_default();
    meter::text(text.len(), || encode(text))
}

fn decoded(value: Value, decode: fn(&str) -> Result<String, &'static str>) -> Outcome {
    let text = to_string(value);
    meter::charge_bytes(text.size());
    decode(text.as_str().unwrap_or_default()).map(account_for).or_else(|problem| refuse(&text, problem))
}

/// Every format that escapes also writes a NUL as `\0`.
fn escaped(text: &str, quote: &str, escapes: &[(char, &str)]) -> String {
    let mut escaped = quote.to_owned();
    for letter in text.chars() {
        match escapes.iter().chain(&[('\0', "\\0")]).find(|escape| escape.0 == letter) {
            Some((_, escape)) => {
                escaped += escape;
                meter::check_size(escaped.len());
            }
            None => escaped.push(letter),
        }
    }
    escaped + quote
}

fn row(cells: Value, name: &str, separator: &str, escape: fn(&str) -> String) -> Outcome {
    let Some(items) = cells.as_array() else {
        return refuse(&cells, &format!("cannot be {name}-formatted, only array"));
    };
    let cell = |item: &Value| match item {
        Value::Array(_) | Value::Object(_) => refuse(item, "is not valid in a csv row"),
        Value::String(_) => Ok(encoded(item.clone(), escape)),
        _ if is_nan(item) => Ok(Value::Null),
        _ => Ok(item.clone()),
    };
    join(items.iter().map(cell).collect::<Outcome>()?, separator.into())
}

fn shell_words(words: Value) -> Outcome {
    let word = |item: &Value| match item {
        Value::Array(_) | Value::Object(_) => refuse(item, "can not be escaped for shell"),
        Value::String(_) => Ok(encoded(item.clone(), |text| escaped(text, "'", &[('\'', "'\\''")]))),
        _ => Ok(to_json(item)),
    };
    let words = words.as_array().unwrap_or(std::slice::from_ref(&words));
    join(words.iter().map(word).collect::<Outcome>()?, " ".into())
}

fn from_uri(text: &str) -> Result<String, &'static str> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|_| text.split('%').skip(1).all(is_escape));
    decoded.map(String::from).ok_or("is not a valid uri encoding")
}

/// jq stops reading at the first `=`.
fn from_base64(text: &str) -> Result<String, &'static str> {
    let digits = text.split('=').next().unwrap_or_default();
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/';
    let problem =
        |_| if digits.bytes().all(is_digit) { "trailing base64 byte found" } else { "is not valid base64 data" };
    BASE64.decode(digits).map(text_of).map_err(problem)
}

fn from_base32(text: &str) -> Result<String, &'static str> {
    let decoded = data_encoding::BASE32_NOPAD.decode(text.trim_end_matches('=').as_bytes());
    decoded.map(text_of).map_err(|_| "is not valid base32")
}

/// Replaces what is not UTF-8 in the stretches that jq does, which are not always those of `from_utf8_lossy`.
fn text_of(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| {
        let (mut text, mut rest) = (String::new(), error.as_bytes());
        meter::charge(rest.len() / 8);
        while let [first, following @ ..] = rest {
            let announced = if (0xc2..=0xf4).contains(first) { first.leading_ones() as usize - 1 } else { 0 };
            let continuing = following.iter().take(announced).take_while(|byte| **byte & 0xc0 == 0x80).count();
            let (letter, after) =
                rest.split_at(1 + if announced > following.len() { following.len() } else { continuing });
            text += str::from_utf8(letter).unwrap_or("\u{fffd}");
            rest = after;
        }
        text
    })
}
