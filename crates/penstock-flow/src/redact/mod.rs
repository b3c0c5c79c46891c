//! Keeps secrets out of errors, and out of the few outputs that repeat what an action was given.
//!
//! A secret is found whole in any spelling ([`whole`]), and by its long parts ([`fragments`]). [`classify`] says which
//! text of a secret is worth hiding. Whatever cuts text for a message does it with [`excerpt`], which looks past the
//! cut, because the few characters that a cut leaves of a secret cannot be recognised afterwards.

mod classify;
mod fragments;
mod restore;
mod whole;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use self::classify::Sensitive;
use self::fragments::Fragments;
pub(crate) use self::restore::restore_hidden;
use self::whole::Whole;
use crate::expr::pace;
use crate::expr::value::Value;

pub(crate) const MASK: &str = "***";
/// How many bytes on either side of an excerpt are searched with it.
const REACH: usize = 512;

/// What a text is for. The more a flow relies on it, the more certain a match must be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// People read it. Anything that may be part of a secret is hidden.
    Message,
    /// A flow goes on with it. An ordinary word or number that also occurs in a secret is left alone.
    Data,
    /// An error's `type` or `instance`. As data, and only credentials are hidden.
    Identifier,
}

/// It can be given more to hide while it is in use.
pub struct Redactor(RwLock<Arc<Patterns>>);

struct Patterns {
    sensitive: Sensitive,
    /// Made at the first use. `None` if the patterns would be too large.
    finders: OnceLock<Option<Finders>>,
}

struct Finders {
    credentials: Whole,
    fields: Whole,
    fragments: Fragments,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Redactor>>> = const { RefCell::new(None) };
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        Self::of_values(&Vec::from_iter(secrets.into_iter().map(Value::from)))
    }

    /// Each secret is text, or an object of fields.
    pub(crate) fn of_values<'a>(secrets: impl IntoIterator<Item = &'a Value>) -> Self {
        Self(RwLock::new(Patterns::of(secrets)))
    }

    pub(crate) fn replace<'a>(&self, secrets: impl IntoIterator<Item = &'a Value>) {
        let patterns = Patterns::of(secrets);
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = patterns;
    }

    /// A part of a message, without any secret that reaches into it.
    pub fn excerpt(&self, text: &str, part: Range<usize>) -> String {
        self.masked(text, part, Purpose::Message)
    }

    fn masked(&self, text: &str, part: Range<usize>, purpose: Purpose) -> String {
        let patterns = self.0.read().unwrap_or_else(PoisonError::into_inner).clone();
        if patterns.sensitive.is_empty() || part.is_empty() {
            return text[part].to_owned();
        }
        let Some(finders) = patterns.finders.get_or_init(|| Finders::new(&patterns.sensitive)) else {
            return MASK.to_owned();
        };
        let searched = whole_characters(text, part.start.saturating_sub(REACH)..part.end + REACH);
        let found = pace::heavy(searched.len().saturating_mul(8), || finders.find(&text[searched.clone()], purpose));
        let (mut shown, mut from) = (String::new(), part.start);
        for found in found {
            let found = whole_characters(text, searched.start + found.start..searched.start + found.end);
            if found.end <= from || found.start >= part.end {
                continue;
            }
            // Matches that touch or overlap share one mask.
            if found.start > from || shown.is_empty() {
                shown.extend([&text[from..found.start.max(from)], MASK]);
            }
            from = found.end.min(part.end);
        }
        shown + &text[from..part.end]
    }
}

impl Patterns {
    fn of<'a>(secrets: impl IntoIterator<Item = &'a Value>) -> Arc<Self> {
        Arc::new(Self { sensitive: Sensitive::of(secrets), finders: OnceLock::new() })
    }
}

impl Finders {
    fn new(Sensitive { credentials, fields }: &Sensitive) -> Option<Self> {
        let fragments = Fragments::of(credentials);
        Some(Self { credentials: Whole::of(credentials)?, fields: Whole::of(fields)?, fragments })
    }

    /// In the order of their starts.
    fn find(&self, text: &str, purpose: Purpose) -> Vec<Range<usize>> {
        let is_certain = |found: &Range<usize>| {
            let is_number = text[found.clone()].bytes().all(|it| it.is_ascii_digit());
            let may_be_chance = found.len() < fragments::LENGTH && (is_number || purpose != Purpose::Message);
            !may_be_chance || whole::stands_alone(text, found)
        };
        let mut found = Vec::from_iter(self.credentials.find(text).filter(is_certain));
        if purpose != Purpose::Identifier {
            found.extend(self.fields.find(text).filter(|found| whole::stands_alone(text, found)));
        }
        found.extend(self.fragments.find(text, |it| purpose == Purpose::Message || !classify::may_be_ordinary(it)));
        found.sort_unstable_by_key(|found| found.start);
        found
    }
}

/// The range, within the text and widened to the boundaries of characters.
fn whole_characters(text: &str, range: Range<usize>) -> Range<usize> {
    let start = (0..=range.start).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0);
    start..(range.end..text.len()).find(|at| text.is_char_boundary(*at)).unwrap_or(text.len())
}

/// Has the functions below hide these secrets while `work` runs.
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

fn masked(text: &str, part: Range<usize>, purpose: Purpose) -> String {
    match CURRENT.with_borrow(Clone::clone) {
        Some(redactor) => redactor.masked(text, part, purpose),
        None => text[part].to_owned(),
    }
}

/// A part of a message, without any secret that reaches into it.
pub fn excerpt(text: &str, part: Range<usize>) -> String {
    masked(text, part, Purpose::Message)
}

/// A message without anything that may be part of a secret.
pub fn hide(text: &str) -> String {
    excerpt(text, 0..text.len())
}

/// Text that a flow goes on with, changed only where it certainly holds a secret.
pub fn hide_in_data(text: &str) -> String {
    masked(text, 0..text.len(), Purpose::Data)
}

/// As [`hide_in_data`], for every text, key and number in a value.
pub fn hide_in_value(value: &Value) -> Value {
    match value {
        _ if CURRENT.with_borrow(Option::is_none) => value.clone(),
        Value::Array(items) => Value::array(items.iter().map(hide_in_value)),
        Value::Object(object) => Value::object(object.iter().map(|(key, it)| (hide_in_data(key), hide_in_value(it)))),
        Value::String(_) | Value::Number(_) => {
            let text = value.to_text();
            Some(hide_in_data(&text)).filter(|hidden| *hidden != text).map_or_else(|| value.clone(), Value::from)
        }
        Value::Null | Value::Bool(_) => value.clone(),
    }
}

/// An error's `type` or `instance`, changed only where it certainly holds a credential.
pub(crate) fn hide_in_identifier(text: &str) -> String {
    masked(text, 0..text.len(), Purpose::Identifier)
}

/// How far past a cut the text must go on for [`excerpt`] to recognise a secret there.
pub(crate) fn reach() -> usize {
    if CURRENT.with_borrow(Option::is_some) { REACH } else { 0 }
}

/// Whether a header, a parameter or a field of this name commonly holds a credential.
pub fn is_credential_name(name: &str) -> bool {
    const MARKS: [&str; 12] = [
        "authorization",
        "cookie",
        "token",
        "secret",
        "password",
        "passwd",
        "passphrase",
        "credential",
        "api-key",
        "apikey",
        "api_key",
        "private_key",
    ];
    let has = |mark: &&str| name.as_bytes().windows(mark.len()).any(|part| part.eq_ignore_ascii_case(mark.as_bytes()));
    MARKS.iter().any(has)
}
