//! What listings find an instance by, beside its flow's labels. Each is stored as a label whose name no flow can give.

use serde::Deserialize;

/// With the id of its parent, without hyphens.
pub const PARENT_LABEL: &str = "$parent";
/// With the id of the instance that it runs again, written the same way.
pub const RERUN_LABEL: &str = "$rerun_of";
/// With the id of the rerun that has taken over its work, written the same way.
pub(crate) const TAKEN_OVER_LABEL: &str = "$taken_over_by";
/// While it is faulted, with the [`cause_of`] its error.
pub const ERROR_LABEL: &str = "$error";

/// PostgreSQL limits the size of an index entry.
const MAX_CAUSE_CHARACTERS: usize = 200;

pub(crate) fn is_lookup(label: &str) -> bool {
    label.starts_with('$')
}

/// An error's status, title and detail, as a [`cause_in`] text.
pub(crate) fn cause_of(error: &str) -> String {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Error {
        r#type: String,
        status: i64,
        title: Option<String>,
        detail: Option<String>,
    }
    let Error { r#type, status, title, detail } = serde_json::from_str(error).unwrap_or_default();
    let name = title.as_deref().or(r#type.rsplit('/').next());
    cause_in(&format!("{status} {}", Vec::from_iter([name, detail.as_deref()].into_iter().flatten()).join(": ")))
}

/// A status and what follows it, on one line and with `#` for each further word that has a digit. So errors that differ
/// only in their numbers and ids have one cause. Applying it to its own result changes nothing.
pub fn cause_in(text: &str) -> String {
    let mut words = text.split_whitespace();
    let (status, text) = (words.next().unwrap_or_default(), Vec::from_iter(words).join(" "));
    // An id's groups are one word, since some of them may have no digit.
    let is_in_word = |it: char| it.is_alphanumeric() || "_-".contains(it);
    let masked = text.split_inclusive(|it| !is_in_word(it)).flat_map(|piece| {
        let (word, gap) = piece.split_at(piece.trim_end_matches(|it| !is_in_word(it)).len());
        [if word.contains(|it: char| it.is_ascii_digit()) { "#" } else { word }, gap]
    });
    let cause = format!("{status} {}", String::from_iter(masked)).trim_end().to_owned();
    if cause.chars().count() <= MAX_CAUSE_CHARACTERS {
        return cause;
    }
    // A hash keeps long causes apart. It is stored, so it is FNV-1a, which no release of Rust changes.
    let hash = cause.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let letters = (0..8).map(|at| char::from(b'a' + (hash >> (4 * at) & 0xf) as u8));
    String::from_iter(cause.chars().take(MAX_CAUSE_CHARACTERS - 9).chain(['…']).chain(letters))
}

#[cfg(test)]
mod tests {
    #[test]
    fn errors_that_differ_only_in_numbers_and_ids_have_one_cause() {
        let cause = |error: serde_json::Value| super::cause_of(&error.to_string());
        let detail = "no order 0199abcd-beef-7abc-8def-0123456789ab in /shops/7.\nTraceback:";

        assert_eq!(
            cause(serde_json::json!({ "type": "urn:x", "status": 404, "title": "Not found", "detail": detail })),
            "404 Not found: no order # in /shops/#. Traceback:"
        );
        assert_eq!(cause(serde_json::json!({ "type": "https://a.test/errors/late", "status": 408 })), "408 late");
        let [left, right] =
            ["left", "right"].map(|end| cause(serde_json::json!({ "status": 500, "title": "é ".repeat(900) + end })));
        assert!(left != right && left.chars().count() == 200 && super::cause_in(&left) == left);
    }
}
