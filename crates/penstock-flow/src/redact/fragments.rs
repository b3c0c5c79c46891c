//! Finds long parts of a secret, however the text around and within them was quoted, wrapped or cut.
//!
//! Secrets and texts are compared *reduced*: escapes are decoded, letters are put in lower case, and spaces and
//! punctuation are dropped, since those are what quoting changes.
//!
//! Whoever can get text into an error sees whether it was hidden. If any run of a secret's characters were a match, they
//! could extend a known prefix such as `sk_live_` by one guessed character at a time. So a secret is cut into *blocks*
//! that do not overlap, each too long to guess if it is random, and only a whole block is a match. What lies beside a
//! match is hidden without being compared.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::ops::Range;

use super::whole::in_base64;

/// The fewest characters in a block. Fewer would often match by chance. Its last bytes fill a `u64`.
pub(super) const LENGTH: usize = 8;
/// These give a block of a smaller alphabet about as many possible values: 2^40.
const HEX_LENGTH: usize = 10;
const DECIMAL_LENGTH: usize = 12;
/// The most bytes of a block that are compared.
const MOST_BYTES: usize = 4 * LENGTH;

/// A byte that is compared, and where in the text it was written.
type Unit = (u8, Range<usize>);

struct Block {
    bytes: Vec<u8>,
    margins: [Margin; 2],
}

/// What comes before or after a block, and may be the secret's too without being a whole block.
#[derive(Clone, Copy)]
struct Margin {
    characters: usize,
    /// The secret has what [`ends_word`] there, or a line break, so that does not end a margin.
    spans_words: bool,
    spans_lines: bool,
}

/// The blocks, by their last [`LENGTH`] bytes.
#[derive(Default)]
pub(super) struct Fragments(HashMap<u64, Vec<Block>>);

/// Blocks that touch or overlap in a text, up to the end of a secret.
struct Run {
    place: Range<usize>,
    margins: [Margin; 2],
    /// How many units of the text it and all before it have.
    end: usize,
}

fn is_character_start(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

fn count_characters(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| is_character_start(**byte)).count()
}

fn is_long_enough(bytes: &[u8]) -> bool {
    let least = match bytes {
        _ if bytes.iter().all(u8::is_ascii_digit) => DECIMAL_LENGTH,
        _ if bytes.iter().all(u8::is_ascii_hexdigit) => HEX_LENGTH,
        _ => LENGTH,
    };
    count_characters(bytes) >= least
}

/// The last block ends with the secret, since a service often shows the end of a key.
fn blocks(bytes: &[u8]) -> Vec<Range<usize>> {
    let is_boundary = |at: &usize| bytes.get(*at).is_none_or(|byte| is_character_start(*byte));
    let (mut blocks, mut start) = (Vec::new(), 0);
    while let Some(end) = (start..=bytes.len()).filter(is_boundary).find(|end| is_long_enough(&bytes[start..*end])) {
        blocks.push(start..end);
        start = end;
    }
    let last = (0..start).rev().filter(is_boundary).find(|from| is_long_enough(&bytes[*from..]));
    blocks.extend(last.filter(|_| start < bytes.len()).map(|from| from..bytes.len()));
    blocks
}

fn shifted(key: u64, byte: u8) -> u64 {
    key << 8 | u64::from(byte)
}

impl Fragments {
    pub fn of(secrets: &BTreeSet<String>) -> Self {
        let (mut all, mut covered) = (Self::default(), HashSet::<Vec<u8>>::new());
        let mut secrets = Vec::from_iter(secrets);
        // One secret may hold another. Their blocks would overlap there, so the shorter one's alone are kept.
        secrets.sort_by_key(|secret| secret.len());
        for secret in secrets {
            // What looks like an escape in a secret may be decoded when it is echoed, or may itself be escaped.
            for units in [Vec::from_iter(reduced(verbatim(secret))), Vec::from_iter(reduced(decoded(secret)))] {
                let (bytes, places): (Vec<u8>, Vec<_>) = units.into_iter().unzip();
                for block in blocks(&bytes) {
                    if bytes[block.clone()].windows(LENGTH).any(|window| covered.contains(window)) {
                        continue;
                    }
                    let before = Margin::within(secret, &bytes, &places, (0..block.start).rev(), block.start);
                    let after = Margin::within(secret, &bytes, &places, block.end..bytes.len(), block.end - 1);
                    all.add(&bytes[block.clone()], [before, after]);
                    let written = secret.get(places[block.start].start..places[block.end - 1].end).unwrap_or_default();
                    for form in in_base64(written) {
                        let form = Vec::from_iter(reduced(verbatim(&form)).map(|unit| unit.0));
                        all.add(&form, [before, after].map(Margin::in_base64));
                    }
                }
                covered.extend(bytes.windows(LENGTH).map(<[u8]>::to_vec));
            }
        }
        all
    }

    fn add(&mut self, bytes: &[u8], margins: [Margin; 2]) {
        let bytes = bytes[bytes.len().saturating_sub(MOST_BYTES)..].to_vec();
        if bytes.len() >= LENGTH {
            self.0.entry(bytes.iter().copied().fold(0, shifted)).or_default().push(Block { bytes, margins });
        }
    }

    /// `is_telling` is asked about each match, before its margins are added. The ranges may overlap.
    pub fn find(&self, text: &str, is_telling: impl Fn(&[u8]) -> bool) -> Vec<Range<usize>> {
        let mut runs = self.runs(text);
        runs.retain(|run| is_telling(&text.as_bytes()[run.place.clone()]));
        let widened = |Run { place, margins: [before, after], .. }| {
            let (head, tail) = (text.get(..place.start).unwrap_or_default(), text.get(place.end..).unwrap_or_default());
            place.start - before.bytes(head.chars().rev())..place.end + after.bytes(tail.chars())
        };
        runs.into_iter().map(widened).collect()
    }

    fn runs(&self, text: &str) -> Vec<Run> {
        let (mut runs, mut latest, mut key) = (Vec::<Run>::new(), VecDeque::<Unit>::new(), 0);
        for (end, unit) in (1..).zip(reduced(decoded(text))).take_while(|_| !self.0.is_empty()) {
            let end_of_place = unit.1.end;
            key = shifted(key, unit.0);
            latest.truncate(MOST_BYTES - 1);
            latest.push_front(unit);
            for Block { bytes, margins } in self.0.get(&key).into_iter().flatten() {
                if !bytes.iter().rev().eq(latest.iter().take(bytes.len()).map(|unit| &unit.0)) {
                    continue;
                }
                let start_of_place = latest[bytes.len() - 1].1.start;
                match runs.last_mut() {
                    Some(last) if end - bytes.len() <= last.end && last.margins[1].characters > 0 => {
                        last.place = last.place.start.min(start_of_place)..end_of_place;
                        (last.margins[1], last.end) = (margins[1], end);
                    }
                    _ => runs.push(Run { place: start_of_place..end_of_place, margins: *margins, end }),
                }
            }
        }
        runs
    }
}

fn ends_line(letter: char) -> bool {
    "\r\n".contains(letter)
}

/// Whether it usually stands between a secret and the text around it on a line.
fn ends_word(letter: char) -> bool {
    letter.is_whitespace() && !ends_line(letter) || "\"'`=?,<>()".contains(letter)
}

impl Margin {
    /// For the block of a reduced secret whose unit at `edge` has the units `outwards` beside it.
    fn within(
        secret: &str,
        bytes: &[u8],
        places: &[Range<usize>],
        outwards: impl Iterator<Item = usize>,
        edge: usize,
    ) -> Self {
        let starts = Vec::from_iter(outwards.filter(|at| is_character_start(bytes[*at])).take(DECIMAL_LENGTH - 1));
        let [near, far] = [edge, starts.last().copied().unwrap_or(edge)].map(|at| places[at].start);
        let written = String::from_utf8_lossy(&secret.as_bytes()[near.min(far)..near.max(far)]);
        Self {
            characters: starts.len(),
            spans_words: written.contains(ends_word),
            spans_lines: written.contains(ends_line),
        }
    }

    fn in_base64(self) -> Self {
        Self { characters: (self.characters * 4).div_ceil(3) + 1, spans_words: false, spans_lines: false }
    }

    /// How many bytes it takes of the text beside a match.
    fn bytes(self, beside: impl Iterator<Item = char>) -> usize {
        let in_word =
            beside.take_while(|it| (self.spans_words || !ends_word(*it)) && (self.spans_lines || !ends_line(*it)));
        let ends = in_word.scan(0, |bytes, letter| {
            *bytes += letter.len_utf8();
            Some((*bytes, letter.is_alphanumeric()))
        });
        ends.filter(|(_, is_counted)| *is_counted).take(self.characters).last().map_or(0, |(bytes, _)| bytes)
    }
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
