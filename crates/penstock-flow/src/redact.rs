//! Keeps secrets out of errors.
//!
//! Messages quote data and cut it short, and half a secret cannot be recognised afterwards. So whatever cuts text
//! does it with [`excerpt`], which hides the secrets of the work that is on this thread.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex::{Regex, RegexBuilder};

const MASK: &str = "***";
/// Hiding less would garble every message, and show the secret by where the gaps are.
const SHORTEST: usize = 4;
/// The most bytes that one byte of a secret takes in a value's JSON, after any one encoding.
const GROWTH: usize = 8;

/// Finds secrets as they are, escaped for a URL, JSON, HTML or a string of bytes, and within base64.
pub struct Redactor {
    secrets: Vec<String>,
    /// Made at the first error. `None` if it would be too large.
    pattern: OnceLock<Option<Regex>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Redactor>>> = const { RefCell::new(None) };
}

/// Encoders differ in which characters they escape, so each may be written in any way.
fn spellings(letter: char) -> String {
    if letter.is_ascii_alphanumeric() {
        return letter.to_string();
    }
    let percent = String::from_iter(letter.to_string().bytes().map(|byte| format!(r"(?:%(?:25)?|\\+x){byte:02x}")));
    let unicode = String::from_iter(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\\+u{unit:04x}")));
    let short = match letter {
        ' ' => r"|\+",
        '+' => "|-",
        '/' => "|_",
        '\n' | '\r' | '\t' => r"|\\+[nrt]",
        _ => "",
    };
    format!(r"(?:(?i-u:{percent}|{unicode}|&#?\w{{2,7}};)|\\*\x{{{:x}}}{short})", u32::from(letter))
}

/// The characters that the secret alone decides, after `offset` other bytes.
fn in_base64(secret: &str, offset: usize) -> String {
    let bytes = [&[0; 2][..offset], secret.as_bytes()].concat();
    BASE64_STANDARD_NO_PAD.encode(&bytes)[(offset * 4).div_ceil(3)..bytes.len() * 4 / 3].to_owned()
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let secrets = secrets.into_iter().map(|secret| secret.trim().to_owned());
        Self { secrets: secrets.filter(|secret| secret.len() >= SHORTEST).collect(), pattern: OnceLock::new() }
    }

    fn compile(&self) -> Option<Regex> {
        let encoded = self.secrets.iter().flat_map(|secret| (0..3).map(|offset| in_base64(secret, offset)));
        let mut forms = Vec::from_iter(encoded.chain(self.secrets.iter().cloned()));
        // The first alternative wins, and one secret may begin another.
        forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
        let forms = Vec::from_iter(forms.iter().map(|form| String::from_iter(form.chars().map(spellings))));
        RegexBuilder::new(&forms.join("|")).size_limit(256 << 20).build().ok()
    }

    /// A part of the text, without any secret that reaches into it.
    pub fn excerpt(&self, text: &str, part: Range<usize>) -> String {
        if self.secrets.is_empty() || part.is_empty() {
            return text[part].to_owned();
        }
        let Some(pattern) = self.pattern.get_or_init(|| self.compile()) else { return MASK.to_owned() };
        let (mut shown, mut from) = (String::new(), part.start);
        for found in
            pattern.find_iter(text).skip_while(|it| it.end() <= part.start).take_while(|it| it.start() < part.end)
        {
            shown.extend([&text[from..found.start().max(from)], MASK]);
            from = found.end().min(part.end);
        }
        shown + &text[from..part.end]
    }
}

/// Has [`excerpt`] hide these secrets while `work` runs.
pub fn during<T>(redactor: Option<&Arc<Redactor>>, work: impl FnOnce() -> T) -> T {
    struct Outer(Option<Arc<Redactor>>);
    impl Drop for Outer {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    let _outer = Outer(CURRENT.replace(redactor.cloned()));
    work()
}

pub fn excerpt(text: &str, part: Range<usize>) -> String {
    CURRENT.with_borrow(|current| match current {
        Some(redactor) => redactor.excerpt(text, part),
        None => text[part].to_owned(),
    })
}

pub fn hide(text: &str) -> String {
    excerpt(text, 0..text.len())
}

/// How far past a cut the text must go on for [`excerpt`] to recognise a secret there.
pub(crate) fn reach() -> usize {
    CURRENT.with_borrow(|it| it.iter().flat_map(|it| &it.secrets).map(String::len).max().unwrap_or(0) * GROWTH)
}
