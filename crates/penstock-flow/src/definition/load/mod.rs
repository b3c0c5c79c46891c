//! Turns a YAML or JSON file into a compiled [`Flow`], or into all of its errors.
//!
//! After an error the loader carries on with a stand-in, so that one run reports everything.
//! A flow that holds a stand-in is never returned.

mod actions;
mod admission;
mod authentication;
mod code;
mod diagnostic;
mod document;
mod errors;
mod expressions;
mod extensions;
mod fields;
mod limits;
mod lints;
mod listen;
mod node;
mod pools;
mod processes;
mod schedule;
mod tags;
mod tasks;
mod test_file;
mod undo;
mod zones;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

pub(crate) use authentication::{CLIENT_METHODS, ENCODINGS, GRANTS, MISSING_OAUTH};
pub use code::code_source;
pub use diagnostic::{Diagnostic, InvalidFlow, Severity, render};
pub(crate) use document::is_identifier;
pub(crate) use expressions::unwrapped;
pub use limits::check_limit_name;
use node::Node;
pub use node::parse_yaml;
pub use pools::{check_function_name, check_pool_name};
pub use test_file::{flow_of_tests, load_tests};

use crate::definition::model::{Flow, Name, Need, Task};
use crate::expr::bounds::{Bounds, too_large};
use crate::lint::advice::Code;

/// Past this many of one severity, more would not be read, and each costs a scan of the file.
const MAX_DIAGNOSTICS: usize = 200;
/// Loading recurses as deeply as the file nests, which is limited.
const STACK: usize = 8 << 20;

/// The Rust functions that `call` may name.
#[derive(Clone, Copy)]
pub enum Functions<'a> {
    Only(&'a [&'a str]),
    Any,
}

pub fn load(source: &str, functions: Functions<'_>) -> Result<Flow, InvalidFlow> {
    load_flow(source, functions, Provenance::Written)
}

/// Loads a flow that was checked when it was deployed, perhaps by a release that refused less.
pub fn load_stored(source: &str) -> Result<Flow, InvalidFlow> {
    load_flow(source, Functions::Any, Provenance::Stored)
}

/// Loads what [`code_source`] gives.
pub fn load_code(source: &str) -> Result<Flow, InvalidFlow> {
    load_flow(source, Functions::Any, Provenance::Registered)
}

#[derive(Clone, Copy, PartialEq)]
enum Provenance {
    Written,
    Registered,
    Stored,
}

fn load_flow(source: &str, functions: Functions<'_>, provenance: Provenance) -> Result<Flow, InvalidFlow> {
    let (flow, mut advice) = read(source, functions, |loader, root| {
        (loader.is_stored, loader.may_be_code) = (provenance == Provenance::Stored, provenance != Provenance::Written);
        if !loader.is_stored {
            loader.no_break_spaces(root);
        }
        // Once such a space has changed the file's shape, further errors would only mislead.
        if loader.failed && loader.source.contains('\u{a0}') {
            return None;
        }
        let flow = loader.flow(root)?;
        loader.check_nesting(&flow);
        loader.check_on_fault(&flow, root);
        loader.lint(&flow, root);
        Some(flow)
    })?;
    advice.retain(|it| !flow.is_code && !it.is_one_of(&flow.silenced));
    Ok(Flow { advice, ..flow })
}

/// What `load` makes of a file, and the advice on it.
fn read<T>(
    source: &str,
    functions: Functions<'_>,
    load: impl for<'a> FnOnce(&mut Loader<'a>, &'a Node) -> Option<T>,
) -> Result<(T, Vec<Diagnostic>), InvalidFlow> {
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    let refuse = |mut diagnostics: Vec<Diagnostic>| {
        diagnostics.iter_mut().for_each(Diagnostic::blame_odd_space);
        InvalidFlow { diagnostics }
    };
    if source.len() > Bounds::current().flow {
        let message = format!("the file is {}", too_large("flow", Bounds::current().flow));
        return Err(refuse(vec![Diagnostic::new(source, 0..0, Severity::Error, message)]));
    }
    stacker::maybe_grow(STACK, STACK, || {
        let root = Node::parse(source).map_err(|diagnostic| refuse(vec![*diagnostic]))?;
        let mut loader = Loader::new(source, functions);
        loader.repeated_keys(&root);
        let loaded = load(&mut loader, &root);
        let mut diagnostics = loader.diagnostics;
        diagnostics.sort_by_key(|diagnostic| (diagnostic.line, diagnostic.column));
        match loaded {
            Some(loaded) if !loader.failed => Ok((loaded, diagnostics)),
            _ => Err(refuse(diagnostics)),
        }
    })
}

struct Loader<'a> {
    source: &'a str,
    functions: Functions<'a>,
    /// The flow comes from a store, and may have instances. No check that is newer than format 1 may refuse it.
    is_stored: bool,
    /// No one has written the file, so it may stand for a flow as code.
    may_be_code: bool,
    is_code: bool,
    /// The sections of `use`, by name.
    declared: HashMap<&'static str, &'a Node>,
    secrets: Vec<Name>,
    /// The loop and error variables in scope. `None` allows any, for a declaration that is checked on its own.
    variables: Option<Vec<Name>>,
    task: Option<Name>,
    /// Set when an expression that reads `$context` is compiled.
    read_context: bool,
    needs: BTreeSet<Need>,
    /// That of the flow, for the calls that name none.
    default_pool: Option<Name>,
    pooled_calls: BTreeSet<(Name, Name)>,
    undos: HashMap<Name, Task>,
    patterns: BTreeSet<String>,
    first_stored: Option<Name>,
    /// With where each is first named.
    limits: BTreeMap<Name, Range<usize>>,
    label_names: HashSet<Name>,
    watches: BTreeSet<usize>,
    takes_messages: bool,
    emits: bool,
    looks_back: bool,
    awaits_children: bool,
    catches_cancel: bool,
    silenced: BTreeSet<Code>,
    diagnostics: Vec<Diagnostic>,
    reported: HashSet<(usize, String)>,
    /// Takes the help of a diagnostic that is not kept.
    discarded: Diagnostic,
    failed: bool,
}

impl<'a> Loader<'a> {
    fn new(source: &'a str, functions: Functions<'a>) -> Self {
        Self {
            source,
            functions,
            is_stored: false,
            may_be_code: false,
            is_code: false,
            declared: HashMap::new(),
            secrets: Vec::new(),
            variables: Some(Vec::new()),
            task: None,
            read_context: false,
            needs: BTreeSet::new(),
            default_pool: None,
            pooled_calls: BTreeSet::new(),
            undos: HashMap::new(),
            patterns: BTreeSet::new(),
            first_stored: None,
            limits: BTreeMap::new(),
            label_names: HashSet::new(),
            watches: BTreeSet::new(),
            takes_messages: false,
            emits: false,
            looks_back: false,
            awaits_children: false,
            catches_cancel: false,
            silenced: BTreeSet::new(),
            diagnostics: Vec::new(),
            reported: HashSet::new(),
            discarded: Diagnostic::new("", 0..0, Severity::Advice, String::new()),
            failed: false,
        }
    }

    fn has_room_for(&self, severity: Severity) -> bool {
        self.diagnostics.iter().filter(|it| it.severity == severity).count() < MAX_DIAGNOSTICS
    }

    fn report(&mut self, severity: Severity, span: Range<usize>, message: String) -> &mut Diagnostic {
        self.failed |= severity == Severity::Error;
        // A declaration is checked at every place that names it.
        if !self.has_room_for(severity) || !self.reported.insert((span.start, message.clone())) {
            return &mut self.discarded;
        }
        let mut diagnostic = Diagnostic::new(self.source, span, severity, message);
        diagnostic.task = self.task.as_deref().map(str::to_owned);
        let at = self.diagnostics.len();
        self.diagnostics.push(diagnostic);
        &mut self.diagnostics[at]
    }

    fn error(&mut self, span: Range<usize>, message: impl Into<String>) -> &mut Diagnostic {
        self.report(Severity::Error, span, message.into())
    }

    fn advise(&mut self, code: Code, span: Range<usize>, message: impl Into<String>) -> &mut Diagnostic {
        let advice = self.report(Severity::Advice, span, message.into());
        advice.code = Some(code.to_string());
        advice
    }

    fn unsupported(&mut self, span: Range<usize>, feature: impl std::fmt::Display) -> &mut Diagnostic {
        self.error(span, format!("{feature} is not supported"))
    }

    fn repeated_keys(&mut self, node: &Node) {
        let mut seen = HashSet::new();
        for child in &node.children {
            if node.is_map() && !seen.insert(&child.key) {
                self.error(child.name_span(), format!("the key `{}` is given twice", child.key));
            }
            self.repeated_keys(child);
        }
    }

    /// Where a no-break space stands for indentation, or after a `:` or a `-`, YAML reads it as part of a key or a text.
    fn no_break_spaces(&mut self, node: &Node) {
        let written = |span: Option<Range<usize>>| span.and_then(|it| self.source.get(it)).unwrap_or_default();
        let is_misread = |text: &str| {
            let is_plain = !text.starts_with(['"', '\'']);
            let follows_key = text.split_once(":\u{a0}").is_some_and(|(key, _)| !key.contains(char::is_whitespace));
            is_plain && (text.trim_start_matches('-').starts_with('\u{a0}') || follows_key)
        };
        // A block of text ends with a newline or has been unindented, so it differs from what is written.
        let value = node.value.as_str().filter(|text| *text == written(Some(node.value_span.clone())));
        let key = written(node.key_span.clone());
        if is_misread(key) || value.is_some_and(|text| is_misread(text) && !text.ends_with('\n')) {
            let span = if is_misread(key) { node.name_span() } else { node.span() };
            self.error(
                span,
                "a no-break space stands where YAML needs a plain one; if it is meant, put the text in quotes",
            );
        }
        for child in &node.children {
            self.no_break_spaces(child);
        }
    }

    /// Runs `load` with more variables in scope.
    fn with_variables<T>(&mut self, names: &[&Name], load: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.variables.clone();
        self.variables.iter_mut().for_each(|variables| variables.extend(names.iter().copied().cloned()));
        let loaded = load(self);
        self.variables = outer;
        loaded
    }
}
