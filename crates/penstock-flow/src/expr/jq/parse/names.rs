//! Resolves the names in an expression, and explains those that mean nothing.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use super::tokens::Token;
use crate::expr::jq::tree::{Id, Term, Tree};
use crate::expr::jq::{CompileError, Program, builtins};
use crate::expr::value::Value;
use crate::suggest::did_you_mean;

/// Built-ins of jq that would reach the host, and so do not exist here.
const WITHHELD: &[&str] = &[
    "env",
    "$ENV",
    "halt",
    "halt_error",
    "input",
    "inputs",
    "input_filename",
    "input_line_number",
    "get_search_list",
    "get_jq_origin",
    "get_prog_origin",
    "modulemeta",
];

/// The built-ins that are written in jq. They are parsed once, and every program's tree is built upon theirs.
static PRELUDE: LazyLock<Names<'static>> = LazyLock::new(|| {
    let prelude = super::library(builtins::PRELUDE).ok().filter(|names| names.unknown.is_empty());
    prelude.expect("the prelude is fixed text, and the tests parse it")
});

/// Every built-in, with its number of arguments.
pub(in crate::expr::jq) fn signatures() -> BTreeSet<(&'static str, usize)> {
    let defined = PRELUDE.functions().map(|(_, name, arity)| (name, arity));
    let native = builtins::all().map(|(name, kind)| (*name, kind.arity()));
    defined.chain(native).chain([("select", 1), ("map", 1)]).collect()
}

/// Each but a function stands for one binding at run time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entry<'s> {
    /// With its `$`.
    Variable(&'s str),
    Label(&'s str),
    Filter(&'s str),
    Function(usize),
}

#[derive(Default)]
pub(super) struct Names<'s> {
    pub tree: Tree,
    /// The innermost is last.
    pub scope: Vec<Entry<'s>>,
    prelude: Option<&'static Names<'static>>,
    code: &'s str,
    offered: Option<&'s [&'s str]>,
    used: Vec<Arc<str>>,
    unknown: Vec<CompileError>,
}

impl<'s> Names<'s> {
    pub fn of_library(code: &'s str) -> Self {
        Self { code, offered: Some(&[]), ..Self::default() }
    }

    pub fn of_program(code: &'s str, offered: Option<&'s [&'s str]>) -> Self {
        Self { tree: Tree::upon(&PRELUDE.tree), prelude: Some(&PRELUDE), code, offered, ..Self::default() }
    }

    pub fn into_program(mut self, root: Id) -> Result<Program, Vec<CompileError>> {
        if !self.unknown.is_empty() {
            self.unknown.sort_by_key(|error| error.span.start);
            self.unknown.dedup_by_key(|error| error.span.start);
            return Err(self.unknown);
        }
        Ok(Program { tree: self.tree.into(), root, variables: self.used })
    }

    /// The number, name and arity of each function in scope, from the innermost.
    fn functions(&self) -> impl Iterator<Item = (usize, &str, usize)> {
        self.scope.iter().rev().filter_map(|entry| {
            let Entry::Function(number) = *entry else { return None };
            let function = self.tree.function(number);
            Some((number, &*function.name, function.parameters.len()))
        })
    }

    pub fn is_defined(&self, name: &str) -> bool {
        self.scope.contains(&Entry::Filter(name)) || self.functions().any(|function| function.1 == name)
    }

    /// The innermost entry that is wanted, and how many bindings have come since.
    fn find(&self, is_wanted: impl Fn(Entry<'s>) -> bool) -> Option<(Entry<'s>, usize)> {
        let at = self.scope.iter().rposition(|entry| is_wanted(*entry))?;
        let since = self.scope[at + 1..].iter().filter(|entry| !matches!(entry, Entry::Function(_)));
        Some((self.scope[at], since.count()))
    }

    pub fn variable(&mut self, token: &Token<'_>) -> Id {
        let bare = &token.text[1..];
        let term = if let Some((_, depth)) = self.find(|entry| entry == Entry::Variable(token.text)) {
            Term::Variable(depth)
        } else if bare == "__loc__" {
            let line = 1 + self.code[..token.start].matches('\n').count();
            Term::Literal(Value::object([("file", "<top-level>".into()), ("line", line.into())]))
        } else if self.offered.map_or(!WITHHELD.contains(&token.text), |offered| offered.contains(&bare)) {
            Term::Global(self.used.iter().position(|name| **name == *bare).unwrap_or_else(|| {
                self.used.push(bare.into());
                self.used.len() - 1
            }))
        } else {
            self.report(token, unknown_variable(token.text, self.offered.unwrap_or_default()))
        };
        self.tree.add(term)
    }

    pub fn label(&mut self, token: &Token<'_>) -> Id {
        let term = match self.find(|entry| entry == Entry::Label(token.text)) {
            Some((_, depth)) => Term::Variable(depth),
            None => self.report(token, (format!("unknown jq label `{}`", token.text), None)),
        };
        self.tree.add(term)
    }

    /// A call of a built-in that the grammar implies, whatever the expression has defined under that name.
    pub fn builtin(&mut self, name: &str) -> Id {
        let builtin = builtins::find(name, 0).expect("the grammar names only built-ins that exist");
        self.tree.add(Term::Builtin(builtin, Vec::new()))
    }

    pub fn call(&mut self, token: &Token<'_>, args: Vec<Id>) -> Id {
        let (name, arity) = (token.text, args.len());
        // As in jq, no definition can hide these constants.
        match (name, arity) {
            ("null", 0) => return self.tree.add(Term::Literal(Value::Null)),
            ("true" | "false", 0) => return self.tree.add(Term::Literal((name == "true").into())),
            _ => {}
        }
        let own = self.functions().find(|it| (it.1, it.2) == (name, arity)).map(|it| Entry::Function(it.0));
        let of_prelude = || self.prelude?.functions().find(|it| (it.1, it.2) == (name, arity));
        let term = match self.find(|entry| Some(entry) == own || (arity == 0 && entry == Entry::Filter(name))) {
            Some((Entry::Function(function), depth)) => Term::Call { function, depth: Some(depth), args },
            Some((_, depth)) => Term::Filter(depth),
            None => match (builtins::find(name, arity), of_prelude()) {
                (Some(builtin), _) => Term::Builtin(builtin, args),
                (_, Some((function, ..))) => Term::Call { function, depth: None, args },
                _ => self.inlined(name, &args).unwrap_or_else(|| {
                    // The prelude cannot list its own functions while it is being parsed.
                    let known = self.prelude.map(|_| signatures()).unwrap_or_default();
                    self.report(token, unknown_function(name, arity, self.code == name, &known))
                }),
            },
        };
        self.tree.add(term)
    }

    /// The two functions that are too common to pay for a call.
    fn inlined(&mut self, name: &str, args: &[Id]) -> Option<Term> {
        Some(match (name, args) {
            ("select", [test]) => {
                Term::If { test: *test, then: self.tree.add(Term::Identity), otherwise: self.builtin("empty") }
            }
            ("map", [change]) => {
                let target = self.tree.add(Term::Identity);
                let items = self.tree.add(Term::Iterate { target, is_optional: false });
                Term::Collect(self.tree.add(Term::Pipe(items, *change)))
            }
            _ => return None,
        })
    }

    /// Notes an error, and gives a term to stand in, so that parsing goes on to find the others.
    fn report(&mut self, token: &Token<'_>, (message, help): (String, Option<String>)) -> Term {
        self.unknown.push(if WITHHELD.contains(&token.text) {
            let help = "an expression cannot reach the host".to_owned();
            token.error(format!("jq's `{}` is not supported", token.text), Some(help))
        } else {
            token.error(message, help)
        });
        Term::Identity
    }
}

fn unknown_variable(name: &str, offered: &[&str]) -> (String, Option<String>) {
    let known = Vec::from_iter(offered.iter().map(|name| format!("${name}")));
    let help = did_you_mean(name, known.iter().map(String::as_str));
    (format!("unknown variable `{name}`"), help.or_else(|| Some(format!("here there are {}", known.join(", ")))))
}

fn unknown_function(
    name: &str,
    given: usize,
    is_alone: bool,
    known: &BTreeSet<(&str, usize)>,
) -> (String, Option<String>) {
    let arities = Vec::from_iter(known.iter().filter(|it| it.0 == name).map(|it| it.1.to_string()));
    if !arities.is_empty() {
        let help = "arguments are separated by `;`".to_owned();
        return (format!("jq's `{name}` takes {} argument(s), not {given}", arities.join(" or ")), Some(help));
    }
    let hint = || format!("write `.{name}` for a field, or `\"{name}\"` for text");
    let names = known.iter().map(|it| it.0).filter(|name| !name.starts_with('_'));
    // A lone word is far more often a field without its dot than a misspelt function.
    let help = match did_you_mean(name, names.chain(["null", "true", "false"])) {
        Some(guess) if is_alone => format!("{guess} If not, {}", hint()),
        guess => guess.unwrap_or_else(hint),
    };
    (format!("unknown jq function `{name}`"), Some(help))
}
