//! What is read from an expression's syntax before it is compiled.

use std::collections::BTreeSet;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::path::{Part, Path};

use super::span_of;

/// The functions and variables that a term mentions.
pub(super) type Names<'s> = BTreeSet<&'s str>;

pub(super) fn names_in<'s>(term: &Term<&'s str>) -> Names<'s> {
    let name = |term: &Term<&'s str>| match term {
        Term::Var(name) | Term::Call(name, _) | Term::Str(Some(name), _) => Some(*name),
        _ => None,
    };
    terms_in(term).into_iter().filter_map(name).collect()
}

/// `code` with its recursive functions made to stay in the meter's sight, if it has any.
///
/// Tail calls use no stack, but can build two chains that jaq drops by recursion: a path, which `_bounded` checks,
/// and closures around a filter argument. For the second, a `label` turns tail calls into ordinary ones.
pub(super) fn with_bounded_recursion(code: &str, term: &Term<&str>) -> Option<String> {
    let defs = terms_in(term).into_iter().flat_map(|term| if let Term::Def(defs, _) = term { &defs[..] } else { &[] });
    let guard = |def: &Def<&str>| {
        let after_name = span_of(code, def.name).end;
        let body = after_name + code.get(after_name..)?.find(':')? + 1;
        let takes_filter = def.args.iter().any(|arg| !arg.starts_with('$'));
        Some((body, if takes_filter { " _bounded | label $__call | " } else { " _bounded | " }))
    };
    let guards: BTreeSet<_> = defs.filter(|def| names_in(&def.body).contains(def.name)).filter_map(guard).collect();
    let mut guarded = (!guards.is_empty()).then(|| code.to_owned())?;
    guards.into_iter().rev().for_each(|(body, guard)| guarded.insert_str(body, guard));
    Some(guarded)
}

/// The term and all within it.
fn terms_in<'t, 's>(term: &'t Term<&'s str>) -> Vec<&'t Term<&'s str>> {
    let (mut found, mut terms, mut patterns) = (Vec::new(), vec![term], Vec::<&Pattern<&str>>::new());
    loop {
        while let Some(pattern) = patterns.pop() {
            match pattern {
                Pattern::Var(_) => {}
                Pattern::Arr(items) => patterns.extend(items),
                Pattern::Obj(entries) => entries.iter().for_each(|(key, pattern)| {
                    terms.push(key);
                    patterns.push(pattern);
                }),
            }
        }
        let Some(term) = terms.pop() else { return found };
        found.push(term);
        match term {
            Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) => {}
            Term::Call(_, args) => terms.extend(args),
            Term::Str(_, parts) => terms.extend(interpolations(parts)),
            Term::Arr(inner) => terms.extend(inner.as_deref()),
            Term::Obj(entries) => terms.extend(entries.iter().flat_map(|(key, value)| value.iter().chain([key]))),
            Term::Neg(inner) | Term::Label(_, inner) => terms.push(inner),
            Term::BinOp(left, op, right) => {
                terms.extend([&**left, &**right]);
                if let BinaryOp::Pipe(Some(pattern)) = op {
                    patterns.push(pattern);
                }
            }
            Term::Fold(_, source, pattern, args) => {
                terms.extend(args.iter().chain([&**source]));
                patterns.push(pattern);
            }
            Term::TryCatch(body, handler) => terms.extend(handler.as_deref().into_iter().chain([&**body])),
            Term::IfThenElse(arms, otherwise) => {
                terms.extend(arms.iter().flat_map(|(test, then)| [test, then]).chain(otherwise.as_deref()));
            }
            Term::Def(defs, body) => terms.extend(defs.iter().map(|def| &def.body).chain([&**body])),
            Term::Path(base, path) => terms.extend(std::iter::once(&**base).chain(subscripts(path))),
        }
    }
}

/// The terms within the `\(…)` of a string.
pub(crate) fn interpolations<S, T>(parts: &[StrPart<S, T>]) -> impl Iterator<Item = &T> {
    parts.iter().filter_map(|part| if let StrPart::Term(term) = part { Some(term) } else { None })
}

/// The terms that give a path's indices and the bounds of its slices.
pub(crate) fn subscripts<T>(path: &Path<T>) -> impl Iterator<Item = &T> {
    let terms = path.0.iter().flat_map(|(part, _)| match part {
        Part::Index(index) => [Some(index), None],
        Part::Range(from, to) => [from.as_ref(), to.as_ref()],
    });
    terms.flatten()
}
