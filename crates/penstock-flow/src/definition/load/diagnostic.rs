//! Errors and advice about a flow's file, and how they are shown.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

use crate::lint::advice::Code;

/// Whether a [`Diagnostic`] stops a flow from loading.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// The flow is refused.
    Error,
    /// The flow loads, but may not do what its author meant.
    Advice,
}

/// An error or a piece of advice, with its place in the file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// Whether it stops the flow from loading.
    pub severity: Severity,
    /// For advice: the code by which it can be silenced.
    pub code: Option<String>,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    /// The name of the innermost task around it.
    pub task: Option<String>,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
    /// How many characters it concerns.
    pub length: usize,
    /// Its line, or the part around it of a very long line.
    pub excerpt: String,
    /// The column at which the excerpt begins.
    pub excerpt_column: usize,
}

/// How many characters an excerpt shows on either side.
const REACH: usize = 100;

impl Diagnostic {
    pub(super) fn new(source: &str, span: Range<usize>, severity: Severity, message: String) -> Self {
        let (before, after) = source.split_at_checked(span.start).unwrap_or((source, ""));
        let lead = before.rsplit(['\n', '\r']).next().unwrap_or_default();
        let rest = after.split(['\n', '\r']).next().unwrap_or_default();
        let column = lead.chars().count() + 1;
        let hidden = column.saturating_sub(REACH + 1);
        let breaks = before.matches(['\n', '\r']).count() - before.matches("\r\n").count();
        Self {
            severity,
            code: None,
            message,
            help: None,
            task: None,
            line: breaks + 1,
            column,
            length: rest.char_indices().take_while(|(at, _)| *at < span.len()).take(REACH).count(),
            excerpt: lead.chars().skip(hidden).chain(rest.chars().take(REACH)).collect(),
            excerpt_column: hidden + 1,
        }
    }

    pub(super) fn is_one_of(&self, codes: &BTreeSet<Code>) -> bool {
        codes.iter().any(|code| self.code.as_deref() == Some(code.as_str()))
    }

    pub(super) fn help(&mut self, help: impl Into<Option<String>>) {
        self.help = help.into();
    }

    /// Text that was copied from a page often has one, and it looks just like a space.
    pub(super) fn blame_odd_space(&mut self) {
        if self.severity == Severity::Error && self.excerpt.contains('\u{a0}') {
            self.help("this line has a no-break space (U+00A0), which YAML and jq do not take for a space".to_owned());
        }
    }
}

/// Shows a diagnostic as a compiler would, with its excerpt.
pub fn render(diagnostic: &Diagnostic, file: &str, color: bool) -> String {
    let Diagnostic { excerpt, line, column, .. } = diagnostic;
    let byte_of = |chars: usize| excerpt.char_indices().nth(chars).map_or(excerpt.len(), |(at, _)| at);
    let start = column.saturating_sub(diagnostic.excerpt_column);
    let mark = AnnotationKind::Primary.span(byte_of(start)..byte_of(start.saturating_add(diagnostic.length)));
    let level = match diagnostic.severity {
        Severity::Error => Level::ERROR,
        Severity::Advice => Level::WARNING.with_name("advice"),
    };
    let snippet = Snippet::source(excerpt).path(file).line_start(*line).fold(false);
    let snippet = snippet.annotation(mark.label(diagnostic.task.as_ref().map(|task| format!("in task `{task}`"))));
    let title = diagnostic.code.iter().fold(level.primary_title(&diagnostic.message), |title, code| title.id(code));
    let report = title.element(snippet);
    let report = report.elements(diagnostic.help.iter().map(|help| Level::HELP.message(help)));
    let shown = if color { Renderer::styled() } else { Renderer::plain() }.render(&[report]);
    // The renderer counts columns from the start of the excerpt, which may be cut.
    shown.replacen(&format!("{file}:{line}:{}", start.saturating_add(1)), &format!("{file}:{line}:{column}"), 1)
}

/// A flow that cannot be loaded.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct InvalidFlow {
    /// Its errors and its advice, in the order of the file.
    pub diagnostics: Vec<Diagnostic>,
}

impl fmt::Display for InvalidFlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the flow is not valid")?;
        let mut errors = self.diagnostics.iter().filter(|it| it.severity == Severity::Error);
        errors.try_for_each(|error| write!(f, "\n{}", render(error, "flow", false)))
    }
}

impl std::error::Error for InvalidFlow {}
