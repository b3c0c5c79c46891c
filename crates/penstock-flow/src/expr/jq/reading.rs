//! Tells whether an expression reads its own input.

use super::tree::{Id, Term, Tree};

pub(super) fn reads_input(tree: &Tree, root: Id) -> bool {
    // The terms that are given the expression's own input.
    let mut given = vec![root];
    while let Some(id) = given.pop() {
        match tree.term(id) {
            Term::Literal(_) | Term::Variable(_) | Term::Global(_) => {}
            Term::Identity | Term::Filter(_) | Term::Call { depth: Some(_), .. } => return true,
            Term::Call { function, args, .. } => match passed_on(&tree.function(*function).name, args) {
                Some(args) => given.extend(args),
                None => return true,
            },
            Term::Builtin((name, _), args) => match passed_on(name, args) {
                Some(args) => given.extend(args),
                None => return true,
            },
            Term::Iterate { target: only, .. }
            | Term::Pipe(only, _)
            | Term::Collect(only)
            | Term::Label(only)
            | Term::Try { body: only, .. } => given.push(*only),
            Term::Index { target: a, key: b, .. }
            | Term::Comma(a, b)
            | Term::Operate(_, a, b)
            | Term::Alternative(a, b)
            | Term::Assign { target: a, value: b, .. }
            | Term::Update { target: a, change: b } => given.extend([a, b]),
            Term::Object(entries) if entries.iter().any(|(_, value)| value.is_none()) => return true,
            Term::Object(entries) => given.extend(entries.iter().flat_map(|(key, value)| value.iter().chain([key]))),
            Term::If { test, then, otherwise } => given.extend([test, then, otherwise]),
            Term::Bind(binder, body) => given.extend([binder.source, *body]),
            Term::Reduce(fold) | Term::Foreach(fold, _) => given.extend([fold.binder.source, fold.start]),
        }
    }
    false
}

/// The arguments to which a built-in gives its input. `None` if it reads that input itself.
fn passed_on<'a>(name: &str, args: &'a [Id]) -> Option<&'a [Id]> {
    match (name, args.len()) {
        ("empty" | "now" | "nan" | "infinite", 0)
        | ("error" | "first" | "last" | "add" | "isempty" | "fromstream" | "range", 1)
        | ("limit" | "skip" | "nth" | "IN" | "pow" | "fmin" | "fmax" | "fmod" | "range", 2)
        | ("range", 3) => Some(args),
        // The second argument is given the results of the first.
        ("any" | "all" | "INDEX", 2) => Some(&args[..1]),
        _ => None,
    }
}
