//! The library of built-ins, and the part of it that one expression needs.
//!
//! jaq compiles every definition that it is given into every program. Handing it only those that the
//! expression can reach makes a program a small fraction of the size, and as much quicker to compile.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use jaq_core::load::parse::Def;
use jaq_core::native::{self, Fun};

use super::syntax::{Names, names_in};
use super::{Jq, builtins};

/// Built-ins of jq that would reach the host, and so do not exist here.
pub(super) const WITHHELD: &[&str] =
    &["env", "$ENV", "halt", "halt_error", "input", "inputs", "input_filename", "input_line_number"];

/// jaq's regular expressions, which `regex.rs` replaces.
const REPLACED: &[&str] = &["matches", "split_matches", "split_", "scan_"];

/// jaq's natives that the prelude corrects, under the names by which it calls them.
const WRAPPED: &[&str] = &["_reverse", "_gmtime", "_strftime", "_todateiso8601"];

static DEFINITIONS: LazyLock<Vec<(Def, Names<'static>)>> = LazyLock::new(|| {
    let ours = jaq_core::load::parse(include_str!("prelude.jq"), |parser| parser.defs());
    let ours = ours.expect("the prelude is fixed text, and the tests parse it");
    let natives = builtins::all().into_iter().map(|(name, args, _)| (name, args.len()));
    let replaced: BTreeSet<_> = natives.chain(ours.iter().map(|def| (def.name, def.args.len()))).collect();
    let is_kept = |def: &Def| !replaced.contains(&(def.name, def.args.len())) && is_offered(def.name);
    (jaq_core::defs().chain(jaq_std::defs()).filter(is_kept))
        .chain(ours)
        .map(|def| {
            let names = names_in(&def.body);
            (def, names)
        })
        .collect()
});

fn is_offered(name: &str) -> bool {
    !WITHHELD.contains(&name) && !REPLACED.contains(&name)
}

/// The first of a name and arity wins, so ours go first.
fn natives() -> impl Iterator<Item = Fun<Jq>> {
    let theirs = jaq_core::funs().chain(jaq_std::funs()).filter(|(name, ..)| is_offered(name));
    let theirs = theirs.map(|(name, args, run)| {
        (WRAPPED.iter().copied().find(|wrapped| wrapped[1..] == *name).unwrap_or(name), args, run)
    });
    builtins::all().into_iter().map(native::run::<Jq>).chain([builtins::bounded()]).chain(theirs)
}

/// The definitions and native functions that `names` can reach.
pub(super) fn needed_by(names: &Names<'_>) -> (Vec<Def>, Vec<Fun<Jq>>) {
    let (mut names, mut definitions) = (names.clone(), Vec::new());
    // A definition calls only earlier ones, so one pass from the end finds them all.
    for (def, mentioned) in DEFINITIONS.iter().rev() {
        if names.contains(def.name) {
            names.extend(mentioned);
            definitions.push(def.clone());
        }
    }
    definitions.reverse();
    (definitions, natives().filter(|(name, ..)| names.contains(name)).collect())
}

/// Every built-in, with its number of arguments.
pub(super) fn signatures() -> BTreeSet<(&'static str, usize)> {
    let defined = DEFINITIONS.iter().map(|(def, _)| (def.name, def.args.len()));
    defined.chain(natives().map(|(name, args, _)| (name, args.len()))).collect()
}
