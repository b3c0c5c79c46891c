//! What listings find an instance by, beside its flow's labels. Each is stored as a label whose name no flow can give.

use serde::Deserialize;

/// With the id of its parent, without hyphens.
pub const PARENT_LABEL: &str = "$parent";
/// With the id of the instance that it runs again, written the same way.
pub const RERUN_LABEL: &str = "$rerun_of";
/// While it is faulted, with the [`cause_of`] its error.
pub const ERROR_LABEL: &str = "$error";

/// PostgreSQL limits the size of an index entry.
const MAX_CAUSE_CHARACTERS: usize = 200;

pub(crate) fn is_lookup(label: &str) -> bool {
    label.starts_with('$')
}

/// An error's status, title and first line, with `#` for each word that has a digit. So errors that differ only in their
/// numbers and ids have one cause.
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
    let lines = [name, detail.as_deref()].map(|text| text?.lines().map(str::trim).find(|line| !line.is_empty()));
    let text = Vec::from_iter(lines.into_iter().flatten()).join(": ");
    // An id's groups are one word, since some of them may have no digit.
    let is_in_word = |it: char| it.is_alphanumeric() || "_-".contains(it);
    let masked = text.split_inclusive(|it| !is_in_word(it)).flat_map(|piece| {
        let (word, gap) = piece.split_at(piece.trim_end_matches(|it| !is_in_word(it)).len());
        [if word.contains(|it: char| it.is_ascii_digit()) { "#" } else { word }, gap]
    });
    let cause = String::from_iter(masked.flat_map(str::chars).take(MAX_CAUSE_CHARACTERS));
    format!("{status} {cause}").trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn errors_that_differ_only_in_numbers_and_ids_have_one_cause() {
        let cause = |error: serde_json::Value| super::cause_of(&error.to_string());
        let detail = "no order 0199abcd-beef-7abc-8def-0123456789ab in /shops/7.\nTraceback:";

        assert_eq!(
            cause(serde_json::json!({ "type": "urn:x", "status": 404, "title": "Not found", "detail": detail })),
            "404 Not found: no order # in /shops/#."
        );
        assert_eq!(cause(serde_json::json!({ "type": "https://a.test/errors/late", "status": 408 })), "408 late");
        assert_eq!(cause(serde_json::json!({ "status": 500, "title": "é".repeat(900) })).chars().count(), 204);
    }
}
