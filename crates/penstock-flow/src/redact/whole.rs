//! Finds short secrets whole: as they are, escaped for a URL, JSON, HTML, a shell or a string of bytes, and in base64.

use std::collections::BTreeSet;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex::{Regex, RegexBuilder};

/// The pattern of a longer secret is slow to compile, and its fragments find it anyway.
const LONGEST: usize = 256;

/// `None` if there is nothing to find.
pub(super) struct Whole(Option<Regex>);

/// Encoders differ in which characters they escape, so each may be written in any way.
fn spellings(letter: char) -> String {
    if letter.is_ascii_alphanumeric() {
        return letter.to_string();
    }
    let byte = |byte: u8| format!(r"(?:(?:%(?:25)?|\\+x){byte:02x}|\\+{byte:03o})");
    let bytes = String::from_iter(letter.to_string().bytes().map(byte));
    let unicode = String::from_iter(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\\+u{unit:04x}")));
    let short = match letter {
        ' ' => r"|\+",
        '+' => "|-",
        '/' => "|_",
        '\'' => r#"|'\\+''|'\\*"'\\*"'|''"#,
        '"' => r#"|"""#,
        '\n' | '\r' | '\t' => r"|\\+[nrt]| ?",
        _ => "",
    };
    format!(r"(?:(?i-u:{bytes}|{unicode}|&#?\w{{2,7}};){short}|\\*\x{{{:x}}})", u32::from(letter))
}

/// For each place in a group of three bytes at which the secret may begin, the characters that it alone decides.
pub(super) fn in_base64(secret: &str) -> [String; 3] {
    [0, 1, 2].map(|offset: usize| {
        let bytes = [&[0; 2][..offset], secret.as_bytes()].concat();
        BASE64_STANDARD_NO_PAD.encode(&bytes)[(offset * 4).div_ceil(3)..bytes.len() * 4 / 3].to_owned()
    })
}

impl Whole {
    /// `None` if the pattern would be too large.
    pub fn of(secrets: &BTreeSet<String>) -> Option<Self> {
        let short = secrets.iter().filter(|secret| secret.len() <= LONGEST);
        let mut forms = Vec::from_iter(short.flat_map(|secret| in_base64(secret).into_iter().chain([secret.clone()])));
        if forms.is_empty() {
            return Some(Self(None));
        }
        // The first alternative wins, and one secret may begin another.
        forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
        let forms = Vec::from_iter(forms.iter().map(|form| String::from_iter(form.chars().map(spellings))));
        RegexBuilder::new(&forms.join("|")).size_limit(256 << 20).build().ok().map(|pattern| Self(Some(pattern)))
    }

    pub fn find(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().flat_map(move |pattern| pattern.find_iter(text)).map(|found| found.range())
    }
}

/// Whether a match is not merely the middle of a longer word or number, as `5432` is in `154321`.
pub(super) fn stands_alone(text: &str, found: &Range<usize>) -> bool {
    let (before, own, after) = (&text[..found.start], &text[found.clone()], &text[found.end..]);
    let continues = |a: Option<char>, b: Option<char>| {
        a.zip(b).is_some_and(|(a, b)| a.is_numeric() && b.is_numeric() || a.is_alphabetic() && b.is_alphabetic())
    };
    let follows_escape = matches!(
        before.as_bytes(),
        [.., b'\\', b'n' | b'r' | b't']
            | [.., b'%', _, _]
            | [.., b'%', b'2', b'5', _, _]
            | [.., b'\\', b'x', _, _]
            | [.., b'\\', b'u', _, _, _, _]
    );
    (follows_escape || !continues(before.chars().next_back(), own.chars().next()))
        && !continues(own.chars().next_back(), after.chars().next())
}
