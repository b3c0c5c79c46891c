//! A parsed expression, with its names resolved.
//!
//! Terms refer to each other by number, so that dropping a deeply nested expression does not recurse.

use super::builtins::{Builtin, Control, Kind};
use super::errors::Outcome;
use crate::expr::value::Value;

pub(super) type Id = usize;
pub(super) type Operator = fn(Value, Value) -> Outcome;

pub(super) enum Term {
    Identity,
    Literal(Value),
    /// A value, by its depth among the bindings. The innermost has depth 0.
    Variable(usize),
    /// One of the program's own variables.
    Global(usize),
    /// A filter that was passed as an argument, by its depth among the bindings.
    Filter(usize),
    /// A slice is an index whose key is `{start, end}`.
    Index {
        target: Id,
        key: Id,
        is_optional: bool,
    },
    Iterate {
        target: Id,
        is_optional: bool,
    },
    Pipe(Id, Id),
    Comma(Id, Id),
    Collect(Id),
    /// An entry without a value, as in `{name}`, takes the input's value for its key.
    Object(Vec<(Id, Option<Id>)>),
    Operate(Operator, Id, Id),
    Alternative(Id, Id),
    If {
        test: Id,
        then: Id,
        otherwise: Id,
    },
    Try {
        body: Id,
        handler: Option<Id>,
    },
    Bind(Binder, Id),
    Reduce(Fold),
    Foreach(Fold, Id),
    /// Binds a new error, which `break` raises and the label catches.
    Label(Id),
    /// `depth` counts the bindings since the function's definition. A function of the prelude sees none.
    Call {
        function: usize,
        depth: Option<usize>,
        args: Vec<Id>,
    },
    Builtin(&'static Builtin, Vec<Id>),
    /// `target = value`, or with an operator as in `target += value`.
    Assign {
        target: Id,
        operator: Option<Operator>,
        value: Id,
    },
    /// `target |= change`.
    Update {
        target: Id,
        change: Id,
    },
}

/// `source as pattern`, with more patterns after `?//`.
pub(super) struct Binder {
    pub source: Id,
    /// Empty for a lone variable.
    pub patterns: Vec<Pattern>,
}

pub(super) struct Pattern {
    /// They are numbered from 1, and 0 stands for the matched value.
    pub picks: Vec<Pick>,
    /// For each variable of any of the binder's patterns, the pick that this pattern gives it.
    pub variables: Vec<Option<usize>>,
}

/// Runs `part`, which is an index such as `.name`, on the result of an earlier pick.
pub(super) struct Pick {
    pub from: usize,
    pub part: Id,
}

pub(super) struct Fold {
    pub binder: Binder,
    pub start: Id,
    pub update: Id,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Parameter {
    Filter,
    Value,
    /// A `$name` that the body may also call as `name`. The filter is bound first.
    Both,
}

pub(super) struct Function {
    pub name: Box<str>,
    pub parameters: Vec<Parameter>,
    /// `None` while the body is being parsed.
    pub body: Option<Id>,
}

/// The most results that a term can have. What follows a term with one result needs no stack and no copy of the input,
/// which is what lets loops run for long and change their state in place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Results {
    One,
    /// One, provided that every filter argument in scope has one.
    OneIfFiltersHave,
    Many,
}

/// Terms and functions are numbered on from those of the `base`.
#[derive(Default)]
pub(super) struct Tree {
    base: Option<&'static Tree>,
    terms: Vec<(Term, Results)>,
    functions: Vec<Function>,
}

impl Tree {
    pub fn upon(base: &'static Tree) -> Self {
        Self { base: Some(base), ..Self::default() }
    }

    fn entry(&self, id: Id) -> &(Term, Results) {
        numbered(self.base.map_or(&[], |base| &base.terms), &self.terms, id)
    }

    pub fn term(&self, id: Id) -> &Term {
        &self.entry(id).0
    }

    pub fn results(&self, id: Id) -> Results {
        self.entry(id).1
    }

    pub fn function(&self, number: usize) -> &Function {
        numbered(self.base_functions(), &self.functions, number)
    }

    fn base_functions(&self) -> &'static [Function] {
        self.base.map_or(&[], |base| &base.functions)
    }

    pub fn add(&mut self, term: Term) -> Id {
        let results = self.results_of(&term);
        self.terms.push((term, results));
        self.base.map_or(0, |base| base.terms.len()) + self.terms.len() - 1
    }

    pub fn declare(&mut self, name: &str, parameters: Vec<Parameter>) -> usize {
        self.functions.push(Function { name: name.into(), parameters, body: None });
        self.base_functions().len() + self.functions.len() - 1
    }

    pub fn define(&mut self, function: usize, body: Id) {
        let own = function - self.base_functions().len();
        self.functions[own].body = Some(body);
    }

    fn results_of(&self, term: &Term) -> Results {
        let most = |ids: &[Id]| ids.iter().map(|id| self.results(*id)).max().unwrap_or(Results::One);
        match term {
            Term::Identity | Term::Literal(_) | Term::Variable(_) | Term::Global(_) => Results::One,
            Term::Collect(_) | Term::Update { .. } => Results::One,
            Term::Filter(_) => Results::OneIfFiltersHave,
            Term::Iterate { .. } | Term::Comma(..) | Term::Foreach(..) => Results::Many,
            Term::Index { target: a, key: b, .. }
            | Term::Pipe(a, b)
            | Term::Operate(_, a, b)
            | Term::Alternative(a, b)
            | Term::Try { body: a, handler: Some(b) } => most(&[*a, *b]),
            Term::Try { body: only, handler: None }
            | Term::Label(only)
            | Term::Reduce(Fold { start: only, .. })
            | Term::Assign { value: only, .. } => self.results(*only),
            Term::Object(entries) => {
                most(&Vec::from_iter(entries.iter().flat_map(|(key, value)| value.iter().chain([key]).copied())))
            }
            Term::If { test, then, otherwise } => most(&[*test, *then, *otherwise]),
            Term::Bind(Binder { source, patterns }, body) => match &patterns[..] {
                [] => most(&[*source, *body]),
                [pattern] => {
                    pattern.picks.iter().map(|pick| self.results(pick.part)).fold(most(&[*source, *body]), Results::max)
                }
                _ => Results::Many,
            },
            Term::Call { function, args, .. } => {
                let Function { body: Some(body), parameters, .. } = self.function(*function) else {
                    return Results::Many;
                };
                let body = self.results(*body);
                let matters = |parameter: &Parameter| body != Results::One || *parameter != Parameter::Filter;
                let args = args.iter().zip(parameters).filter(|(_, parameter)| matters(parameter));
                args.map(|(arg, _)| self.results(*arg)).fold(body, Results::max)
            }
            Term::Builtin((_, Kind::Control(control)), args) => match control {
                Control::Empty | Control::Now | Control::First | Control::Last => Results::One,
                Control::Path | Control::GetPath | Control::Limit | Control::Skip => most(args),
                Control::Range | Control::RangeBy | Control::Descend => Results::Many,
            },
            Term::Builtin(_, args) => most(args),
        }
    }
}

fn numbered<'t, T>(base: &'t [T], own: &'t [T], number: usize) -> &'t T {
    base.get(number).unwrap_or_else(|| &own[number - base.len()])
}
