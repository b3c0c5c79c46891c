//! Decides which text of a host's secrets is hidden.
//!
//! A secret often holds a credential beside harmless settings, such as a host and a port. Hiding those would garble
//! the errors that a flow reads, so a field is judged by its name and by what it holds.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

use crate::expr::environment::secret_key;
use crate::expr::value::Value;

/// Hiding less would garble every message, and show the secret by where the gaps are.
const SHORTEST: usize = 4;
/// A field's number with fewer digits is taken for a setting, unless its name says otherwise.
const SHORTEST_NUMBER: usize = 8;
/// So many letters or digits in a row are rarely an ordinary word or number.
const LONG_WORD: usize = 16;
/// So many are rarely a word if they mix letters and digits.
const MIXED_WORD: usize = 8;

/// A field holds a credential if its name contains one of these.
const CREDENTIAL_NAMES: &str = "pass pwd secret token key credential assertion signature session cookie salt private";
/// It also does if its name ends with one of these, which are too short to look for within other words.
const CREDENTIAL_ENDINGS: &str = "pin pw auth sig otp cvv cvc";
/// Otherwise a field is a setting if its name ends with one of these.
const SETTING_ENDINGS: &str = "host hosts hostname server address domain port url uri endpoint authority issuer user \
    username database db dbname schema table bucket queue topic region zone scheme protocol driver engine mode type \
    grant scope scopes audience audiences authentication encoding version env environment service timeout";

#[derive(Default)]
pub(super) struct Sensitive {
    /// Hidden whole and in part.
    pub credentials: BTreeSet<String>,
    /// Text that may or may not be confidential. It is hidden only where it stands whole and alone.
    pub fields: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Credential,
    Setting,
    Unknown,
}

fn role_of(name: &str) -> Role {
    let name = secret_key(name);
    let ends_with = |endings: &str| endings.split(' ').any(|ending| name.ends_with(ending));
    if CREDENTIAL_NAMES.split(' ').any(|part| name.contains(part)) || ends_with(CREDENTIAL_ENDINGS) {
        Role::Credential
    } else if ends_with(SETTING_ENDINGS) {
        Role::Setting
    } else {
        Role::Unknown
    }
}

fn mixes_letters_and_digits(text: &[u8]) -> bool {
    text.iter().any(u8::is_ascii_digit) && text.iter().any(u8::is_ascii_alphabetic)
}

/// Whether a fragment of a secret could as well be a few words or a number of the flow's own.
pub(super) fn may_be_ordinary(fragment: &[u8]) -> bool {
    fragment.len() < LONG_WORD && !mixes_letters_and_digits(fragment)
}

fn looks_random(text: &str) -> bool {
    let mut words = text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    words.any(|word| word.len() >= MIXED_WORD && !may_be_ordinary(word))
}

/// What follows `scheme://`, if the text is one URL.
fn after_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.split_once("://")?;
    let is_scheme = scheme.chars().all(|it| it.is_ascii_alphanumeric() || "+-.:".contains(it));
    (is_scheme && !rest.contains(char::is_whitespace)).then_some(rest)
}

fn insert(set: &mut BTreeSet<String>, text: &str) {
    if text.len() >= SHORTEST {
        set.insert(text.to_owned());
    }
}

impl Sensitive {
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut sensitive = Self::default();
        for secret in secrets {
            sensitive.add(secret, if secret.as_object().is_some() { Role::Unknown } else { Role::Credential });
        }
        sensitive
    }

    pub fn is_empty(&self) -> bool {
        self.credentials.is_empty() && self.fields.is_empty()
    }

    fn add(&mut self, value: &Value, role: Role) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add(item, role)),
            Value::Object(fields) => {
                for (name, field) in fields.iter() {
                    let inherits = role_of(name) == Role::Unknown && role == Role::Credential;
                    self.add(field, if inherits { role } else { role_of(name) });
                }
            }
            Value::String(_) | Value::Number(_) => self.add_text(value.to_text().trim(), role),
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn add_text(&mut self, text: &str, role: Role) {
        let is_short_number = text.len() < SHORTEST_NUMBER && text.parse::<f64>().is_ok();
        self.add_named_credentials(text);
        match (role, after_scheme(text)) {
            (_, Some(rest)) => {
                self.add_url_credentials(rest);
                if role != Role::Setting {
                    insert(&mut self.fields, text);
                }
            }
            (Role::Credential, _) => self.add_credential(text),
            (Role::Setting, _) => self.add_random_words(text),
            (Role::Unknown, _) if is_short_number => {}
            (Role::Unknown, _) if looks_random(text) || text.len() >= 2 * LONG_WORD => self.add_credential(text),
            (Role::Unknown, _) => insert(&mut self.fields, text),
        }
    }

    /// A shell or a parser may echo one line or one word of it, which can be too short to be found as a fragment.
    fn add_credential(&mut self, text: &str) {
        insert(&mut self.credentials, text);
        let words = text.split(|it: char| it.is_whitespace() || it == ':');
        let words = words.map(|word| word.trim_matches(|it: char| it.is_ascii_punctuation()));
        let is_unusual = |word: &&str| !word.chars().all(char::is_alphabetic) && word.parse::<f64>().is_err();
        for part in text.lines().map(str::trim).chain(words.filter(is_unusual)).filter(|part| *part != text) {
            if part.len() < LONG_WORD {
                insert(&mut self.fields, part);
            }
        }
    }

    /// As in a query or a connection string: `user=app password=hunter2`.
    fn add_named_credentials(&mut self, text: &str) {
        let pairs = text.split(['?', '&', ';', ' ', '\n']).filter_map(|pair| pair.split_once('='));
        for (_, value) in pairs.filter(|(name, _)| role_of(name) == Role::Credential) {
            self.add_encoded(value.trim_matches(['"', '\'', '\r']));
        }
    }

    fn add_url_credentials(&mut self, after_scheme: &str) {
        let user = after_scheme.rsplit_once('@').and_then(|(user, _)| user.split_once(':'));
        if let Some((_, password)) = user {
            self.add_encoded(password);
        }
        self.add_random_words(after_scheme);
    }

    fn add_encoded(&mut self, credential: &str) {
        insert(&mut self.credentials, credential);
        insert(&mut self.credentials, &percent_decode_str(credential).decode_utf8_lossy());
    }

    /// Such as the token in a webhook's URL, or a key that is given as a user's name.
    fn add_random_words(&mut self, text: &str) {
        for word in text.split(['/', '?', '&', '=', ';', ':', '@', '.', ' ']).filter(|word| looks_random(word)) {
            self.add_encoded(word);
        }
    }
}
