//! jq expressions: jaq's compiler and interpreter, over our values and within our limits.

mod access;
mod arithmetic;
mod builtins;
mod held;
pub(crate) mod meter;
mod prelude;
mod regex;
pub(crate) mod syntax;
mod watch;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use jaq_core::compile::Undefined;
use jaq_core::data::HasLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, DataT, Filter, Lut, Vars};

pub(crate) use self::meter::take_spent;
pub(crate) use self::watch::watching;
use crate::suggest::did_you_mean;
use crate::time::Timestamp;
use crate::value::Value;

/// jaq's parser recurses once per byte at worst, so the stack that it gets and this length go together.
const MAX_LENGTH: usize = 16 << 10;
const COMPILER_STACK_PER_BYTE: usize = 16 << 10;

struct Jq;

impl DataT for Jq {
    type V<'a> = Value;
    type Data<'a> = Handle<'a>;
}

struct Evaluation<'a> {
    lut: &'a Lut<Jq>,
    now: Timestamp,
    handles: Cell<usize>,
}

/// jaq keeps one with all work that it has put off. Their count shows recursion that grows on the heap.
struct Handle<'a>(&'a Evaluation<'a>);

impl<'a> Handle<'a> {
    fn new(evaluation: &'a Evaluation<'a>) -> Self {
        evaluation.handles.update(|count| count + 1);
        Self(evaluation)
    }
}

impl Clone for Handle<'_> {
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

impl Drop for Handle<'_> {
    fn drop(&mut self) {
        self.0.handles.update(|count| count - 1);
    }
}

impl<'a> HasLut<'a, Jq> for Handle<'a> {
    // jaq calls this for every term that it runs.
    fn lut(&self) -> &'a Lut<Jq> {
        meter::step(self.0.handles.get());
        self.0.lut
    }
}

/// Takes a collection for changing, and charges for the copy if it is shared.
fn owned<T: Clone>(shared: Arc<T>, len: fn(&T) -> usize) -> T {
    Arc::try_unwrap(shared).unwrap_or_else(|shared| {
        meter::charge(len(&shared) / 8);
        T::clone(&shared)
    })
}

/// Runs work that parses `code` on a stack that is deep enough for it.
pub(crate) fn with_parser_stack<T>(code: &str, work: impl FnOnce() -> T) -> T {
    let stack = (code.len() + 16) * COMPILER_STACK_PER_BYTE;
    stacker::maybe_grow(stack, stack, work)
}

/// Why an expression does not compile.
#[derive(Debug, Clone)]
pub struct CompileError {
    /// The bytes of the expression that are at fault.
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

/// A compiled expression.
pub struct Program {
    filter: Filter<Jq>,
    variables: Vec<Arc<str>>,
}

impl Program {
    /// Compiles `code`, in which the variables of `in_scope` (named without their `$`) may be used.
    /// With `None`, any may.
    pub fn compile(code: &str, in_scope: Option<&[&str]>) -> Result<Self, Vec<CompileError>> {
        if code.len() > MAX_LENGTH {
            let message = format!("the expression is longer than the limit of {} KiB", MAX_LENGTH >> 10);
            return Err(vec![CompileError { span: 0..0, message, help: None }]);
        }
        with_parser_stack(code, || {
            let term = load::parse(code, |parser| parser.term());
            let mut names = term.as_ref().map(syntax::names_in).unwrap_or_default();
            // As written first, so that errors point into the author's text.
            let program = Self::compile_here(code, &names, in_scope)?;
            let Some(guarded) = term.and_then(|term| syntax::with_bounded_recursion(code, &term)) else {
                return Ok(program);
            };
            names.insert("_bounded");
            Self::compile_here(&guarded, &names, in_scope)
        })
    }

    fn compile_here(
        code: &str,
        names: &syntax::Names<'_>,
        in_scope: Option<&[&str]>,
    ) -> Result<Self, Vec<CompileError>> {
        let is_bound = |name: &&str| match (name.strip_prefix('$'), in_scope) {
            (Some(bare), Some(known)) => known.contains(&bare),
            (bare, _) => bare.is_some() && !prelude::WITHHELD.contains(name),
        };
        let variables: Vec<&str> = names.iter().copied().filter(is_bound).collect();
        let (definitions, natives) = prelude::needed_by(names);

        let arena = Arena::default();
        let modules = (Loader::new(definitions).load(&arena, File { code, path: () })).map_err(|files| {
            files.into_iter().filter_map(|(_, error)| syntax_error(code, error)).collect::<Vec<_>>()
        })?;
        load::import(&modules, |_| Err(String::new())).map_err(|_| vec![modules_error()])?;
        let compiler = Compiler::default().with_funs(natives).with_global_vars(variables.iter().copied());
        let filter = compiler.compile(modules).map_err(|files| {
            let errors = files.into_iter().flat_map(|(_, errors)| errors);
            errors.map(|(name, what)| undefined(code, name, &what, in_scope.unwrap_or_default())).collect::<Vec<_>>()
        })?;
        Ok(Self { filter, variables: variables.iter().map(|name| name[1..].into()).collect() })
    }

    /// The variables that it reads, without their `$`.
    pub fn variables(&self) -> &[Arc<str>] {
        &self.variables
    }

    /// Up to `limit` results. `variables` holds the values of [`Self::variables`], in that order.
    pub fn results(
        &self,
        input: &Value,
        variables: &[Value],
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<Value>, String> {
        meter::metered(|| self.run(input, variables, now, limit)).unwrap_or_else(|stop| Err(stop.to_string()))
    }

    /// Its one result, or null if it has none.
    pub fn evaluate(&self, input: &Value, variables: &[Value], now: Timestamp) -> Result<Value, String> {
        only(self.results(input, variables, now, 2)?)
    }

    /// As [`Self::evaluate`], with only as many steps as its input warrants. It is for the expressions that run on no
    /// worker, while a request or a commit waits.
    pub fn evaluate_briefly(&self, input: &Value, variables: &[Value], now: Timestamp) -> Result<Value, String> {
        let results = meter::metered_briefly(input.size(), || self.run(input, variables, now, 2));
        only(results.unwrap_or_else(|stop| Err(stop.to_string()))?)
    }

    fn run(&self, input: &Value, variables: &[Value], now: Timestamp, limit: usize) -> Result<Vec<Value>, String> {
        let evaluation = Evaluation { lut: &self.filter.lut, now, handles: Cell::new(0) };
        let context = Ctx::<Jq>::new(Handle::new(&evaluation), Vars::new(variables.iter().cloned()));
        let results = self.filter.id.run((context, input.clone())).take(limit);
        results.collect::<Result<Vec<_>, _>>().map_err(|exception| match exception.get_err() {
            Ok(error) => error.into_val().to_text(),
            Err(_) => "it broke out of a label that had ended".to_owned(),
        })
    }
}

fn only(mut results: Vec<Value>) -> Result<Value, String> {
    if results.len() > 1 {
        return Err("it gave more than one result; wrap it in [ ] to collect them".to_owned());
    }
    Ok(results.pop().unwrap_or_default())
}

/// Where `part` lies in `code`. jaq reports positions as slices of its input.
fn span_of(code: &str, part: &str) -> Range<usize> {
    let start = (part.as_ptr() as usize).checked_sub(code.as_ptr() as usize).filter(|start| *start <= code.len());
    start.map_or(code.len()..code.len(), |start| start..(start + part.len()).min(code.len()))
}

fn modules_error() -> CompileError {
    CompileError { span: 0..0, message: "jq modules are not supported".to_owned(), help: None }
}

/// Only the first, because the rest tend to follow from it.
fn syntax_error(code: &str, error: load::Error<&str>) -> Option<CompileError> {
    let (expected, found) = match &error {
        load::Error::Io(_) => return Some(modules_error()),
        load::Error::Lex(errors) => {
            let (expected, rest) = errors.first()?;
            (expected.as_str(), &rest[..rest.chars().next().map_or(0, char::len_utf8)])
        }
        load::Error::Parse(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
    };
    let help = code.contains('\'').then(|| "strings in jq take double quotes".to_owned()).filter(|_| found == "'");
    let span = span_of(code, found);
    let found = if found.is_empty() { "the end".to_owned() } else { format!("`{found}`") };
    let message = match expected {
        "nothing" | "token" => format!("invalid jq: unexpected {found}"),
        _ => format!("invalid jq: expected {expected}, found {found}"),
    };
    Some(CompileError { span, message, help })
}

fn undefined(code: &str, name: &str, what: &Undefined, in_scope: &[&str]) -> CompileError {
    let (message, help) = match what {
        _ if prelude::WITHHELD.contains(&name) => {
            (format!("jq's `{name}` is not supported"), Some("an expression cannot reach the host".to_owned()))
        }
        Undefined::Var => {
            let known: Vec<String> = in_scope.iter().map(|name| format!("${name}")).collect();
            let help = did_you_mean(name, known.iter().map(String::as_str));
            (
                format!("unknown variable `{name}`"),
                help.or_else(|| Some(format!("here there are {}", known.join(", ")))),
            )
        }
        Undefined::Filter(given) => {
            let signatures = prelude::signatures();
            let arities: Vec<_> = signatures.iter().filter(|it| it.0 == name).map(|it| it.1.to_string()).collect();
            if arities.is_empty() {
                let help = did_you_mean(name, signatures.iter().map(|it| it.0));
                let hint = || format!("write `.{name}` for a field, or `\"{name}\"` for text");
                // A lone word is far more often a field without its dot than a misspelt function.
                let help = match help {
                    Some(guess) if code == name => format!("{guess} If not, {}", hint()),
                    guess => guess.unwrap_or_else(hint),
                };
                (format!("unknown jq function `{name}`"), Some(help))
            } else {
                let help = "arguments are separated by `;`".to_owned();
                (format!("jq's `{name}` takes {} argument(s), not {given}", arities.join(" or ")), Some(help))
            }
        }
        _ => (format!("unknown jq {} `{name}`", what.as_str()), None),
    };
    CompileError { span: span_of(code, name), message, help }
}
