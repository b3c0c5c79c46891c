//! The sets of characters that Oniguruma has names for.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

use crate::expr::jq::meter;

/// Oniguruma takes these for word characters in `\w` and `\b`, though not within brackets.
const LATIN_WORD_SIGNS: [char; 6] = ['²', '³', '¹', '¼', '½', '¾'];

/// In the `regex` crate's syntax.
const POSIX: &[(&str, &str)] = &[
    ("alnum", r"[\p{Alphabetic}\p{Nd}]"),
    ("alpha", r"\p{Alphabetic}"),
    ("ascii", r"[\x00-\x7f]"),
    ("blank", r"[\p{Zs}\t]"),
    ("cntrl", r"\p{Cc}"),
    ("digit", r"\p{Nd}"),
    ("graph", r"[^\p{White_Space}\p{Cc}\p{Cn}]"),
    ("lower", r"\p{Lowercase}"),
    ("print", r"[[^\p{White_Space}\p{Cc}\p{Cn}]\p{Zs}]"),
    ("punct", r"[\p{P}\p{S}]"),
    ("space", r"\p{White_Space}"),
    ("upper", r"\p{Uppercase}"),
    ("word", r"[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}]"),
    ("xdigit", "[0-9A-Fa-f]"),
];

static POSIX_SETS: LazyLock<Vec<Option<ClassUnicode>>> =
    LazyLock::new(|| POSIX.iter().map(|it| parsed(it.1)).collect());

static WORD: LazyLock<ClassUnicode> = LazyLock::new(|| {
    let mut word = of(LATIN_WORD_SIGNS.map(|sign| (sign, sign)));
    word.union(&posix("word").unwrap_or_else(ClassUnicode::empty));
    word
});

fn parsed(class: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(class).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(set)) => Some(set),
        HirKind::Literal(literal) => Some(of(str::from_utf8(&literal.0).ok()?.chars().map(|it| (it, it)))),
        _ => None,
    }
}

pub(super) fn of(ranges: impl IntoIterator<Item = (char, char)>) -> ClassUnicode {
    ClassUnicode::new(ranges.into_iter().map(|(first, last)| ClassUnicodeRange::new(first, last)))
}

pub(super) fn negated_if(is_negated: bool, mut set: ClassUnicode) -> ClassUnicode {
    if is_negated {
        set.negate();
    }
    set
}

/// With the other cases of its letters.
pub(super) fn folded(mut set: ClassUnicode) -> ClassUnicode {
    meter::charge(set.ranges().iter().map(ClassUnicodeRange::len).sum::<usize>() / 64);
    set.case_fold_simple();
    set
}

/// `[:name:]`
pub(super) fn posix(name: &str) -> Option<ClassUnicode> {
    POSIX_SETS[POSIX.iter().position(|it| it.0 == name)?].clone()
}

/// `\p{name}`, or `\p{name=value}`, which jq refuses.
pub(super) fn property(name: &str) -> Option<ClassUnicode> {
    let name = name.replace([' ', '_', '-'], "").to_ascii_lowercase();
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"=:!".contains(&it));
    let of_unicode = || is_plain.then(|| parsed(&format!(r"\p{{{name}}}")))?;
    meter::charge(200);
    posix(&name).filter(|_| name != "punct").or_else(of_unicode)
}

/// `\d`, `\s` and `\w`, and in capitals their opposites.
pub(super) fn shorthand(letter: char, is_in_brackets: bool) -> Option<ClassUnicode> {
    let set = match letter.to_ascii_lowercase() {
        'd' => posix("digit")?,
        's' => posix("space")?,
        'w' if is_in_brackets => posix("word")?,
        'w' => WORD.clone(),
        _ => return None,
    };
    Some(negated_if(letter.is_ascii_uppercase(), set))
}

pub(super) fn contains(set: &ClassUnicode, letter: char) -> bool {
    let ranges = set.ranges();
    ranges.get(ranges.partition_point(|range| range.end() < letter)).is_some_and(|range| range.start() <= letter)
}

pub(super) fn is_word(letter: char) -> bool {
    contains(&WORD, letter)
}
