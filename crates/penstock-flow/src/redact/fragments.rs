//! Finds any long part of a secret, however the text around and within it was quoted, wrapped or cut.
//!
//! A text is searched twice. Once it is taken as it is. Once it is *reduced*: its escapes are decoded, its letters
//! are put in lower case, and its spaces and punctuation are dropped, since those are what quoting changes.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use super::whole::in_base64;

/// So many bytes in a row count as part of a secret. Fewer would often match by chance. It is the size of a `u64`.
pub(super) const LENGTH: usize = 8;

/// A byte that is compared, and where in the text it was written.
type Unit = (u8, Range<usize>);

#[derive(Default)]
pub(super) struct Fragments {
    verbatim: HashSet<u64>,
    reduced: HashSet<u64>,
}

impl Fragments {
    pub fn of(secrets: &BTreeSet<String>) -> Self {
        let mut all = Self::default();
        // A line of dashes is in every PEM key, and also in many messages.
        let has_content = |window: &u64| window.to_be_bytes().into_iter().filter(|it| is_kept(*it)).count() >= 3;
        for secret in secrets {
            all.verbatim.extend(windows(verbatim(secret)).map(|it| it.0).filter(has_content));
            // What looks like an escape in a secret may be decoded when it is echoed, or may itself be escaped.
            all.reduced.extend(windows(reduced(decoded(secret))).map(|it| it.0));
            for form in in_base64(secret).iter().chain([secret]) {
                all.reduced.extend(windows(reduced(verbatim(form))).map(|it| it.0));
            }
        }
        all
    }

    /// The ranges may overlap, and may begin or end within a character.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = runs(&self.verbatim, verbatim(text));
        // The space beside a secret's word may be the secret's too, but it tells nothing.
        for run in &mut found {
            let bytes = &text.as_bytes()[run.clone()];
            let start = run.end - bytes.trim_ascii_start().len();
            *run = start..start + bytes.trim_ascii().len();
        }
        found.extend(runs(&self.reduced, reduced(decoded(text))));
        found
    }
}

/// The known windows, with those that overlap joined.
fn runs(known: &HashSet<u64>, units: impl Iterator<Item = Unit>) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    if known.is_empty() {
        return runs;
    }
    for (_, place) in windows(units).filter(|(window, _)| known.contains(window)) {
        match runs.last_mut() {
            Some(last) if place.start <= last.end => last.end = place.end,
            _ => runs.push(place),
        }
    }
    runs
}

/// Each [`LENGTH`] units in a row as one number, with their place in the text.
fn windows(units: impl Iterator<Item = Unit>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let (mut window, mut starts) = (0, [0; LENGTH]);
    units.enumerate().filter_map(move |(count, (byte, place))| {
        window = window << 8 | u64::from(byte);
        starts[count % LENGTH] = place.start;
        (count + 1 >= LENGTH).then(|| (window, starts[(count + 1) % LENGTH]..place.end))
    })
}

fn verbatim(text: &str) -> impl Iterator<Item = Unit> {
    text.bytes().enumerate().map(|(at, byte)| (byte, at..at + 1))
}

fn is_kept(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii()
}

fn reduced(units: impl Iterator<Item = Unit>) -> impl Iterator<Item = Unit> {
    units.filter(|unit| is_kept(unit.0)).map(|(byte, place)| (byte.to_ascii_lowercase(), place))
}

fn decoded(text: &str) -> impl Iterator<Item = Unit> {
    let (text, mut at) = (text.as_bytes(), 0);
    let next = move || {
        let (meant, length) = escape(&text[at..]).unwrap_or((Meant::Byte(*text.get(at)?), 1));
        let (mut bytes, place) = ([0; 4], at..at + length);
        at += length;
        let count = match meant {
            Meant::Letter(letter) => letter.encode_utf8(&mut bytes).len(),
            Meant::Byte(byte) => {
                bytes[0] = byte;
                1
            }
        };
        Some(bytes.into_iter().take(count).map(move |byte| (byte, place.clone())))
    };
    std::iter::from_fn(next).flatten()
}

enum Meant {
    Byte(u8),
    Letter(char),
}

/// What the escape at the start of the text stands for, and its length.
fn escape(text: &[u8]) -> Option<(Meant, usize)> {
    let number = |digits: Range<usize>, radix| u32::from_str_radix(str::from_utf8(text.get(digits)?).ok()?, radix).ok();
    let byte = |digits: Range<usize>, radix| Some((Meant::Byte(number(digits.clone(), radix)? as u8), digits.end));
    let letter = |code: u32, length| Some((Meant::Letter(char::from_u32(code).unwrap_or(' ')), length));
    match text {
        [b'%', b'2', b'5', ..] => byte(3..5, 16).or_else(|| byte(1..3, 16)),
        [b'%', ..] => byte(1..3, 16),
        [b'\\', b'x', ..] => byte(2..4, 16),
        [b'\\', b'0'..=b'3', ..] => byte(1..4, 8),
        [b'\\', b'u', ..] => letter(number(2..6, 16)?, 6),
        [b'\\', b'n' | b'r' | b't', ..] => letter(' '.into(), 2),
        [b'&', rest @ ..] => {
            let end = 1 + rest.iter().take(8).position(|byte| *byte == b';')?;
            match &text[1..end] {
                [b'#', b'x' | b'X', ..] => letter(number(3..end, 16)?, end + 1),
                [b'#', ..] => letter(number(2..end, 10)?, end + 1),
                b"amp" | b"lt" | b"gt" | b"quot" | b"apos" => letter(' '.into(), end + 1),
                _ => None,
            }
        }
        _ => None,
    }
}
