//! Finds what a misspelt word was meant to be.

/// The candidate that `word` most likely stands for, if any is near enough.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let word = fold(word);
    let allowed = (word.chars().count() / 3).clamp(1, 3);
    (candidates.into_iter())
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= 16)
        .map(|candidate| (strsim::osa_distance(&word, &fold(candidate)), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest(word, candidates).map(|candidate| format!("did you mean `{candidate}`?"))
}

/// The likely candidate, or else all of them.
pub fn choices(word: &str, candidates: &[&str]) -> Option<String> {
    let all = || (!candidates.is_empty()).then(|| format!("expected one of: {}", candidates.join(", ")));
    did_you_mean(word, candidates.iter().copied()).or_else(all)
}
