//! A pattern that is ready to run, and the choice of an engine for each text.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::Groups;
use super::automata::{Automata, Undecided};
use super::backtrack::{Backtracker, Wanted};
use super::pattern::{self, Modes};
use crate::expr::jq::errors::{Outcome, fail};
use crate::expr::jq::meter;

const MAX_KEPT: usize = 32;
const MAX_KEPT_BYTES: usize = 32 << 20;
/// About what compiling a pattern costs, whatever its length.
const COMPILE_STEPS: usize = 2000;
/// Enough for the most deeply nested pattern that the parser takes.
const COMPILE_STACK: usize = 16 << 20;

/// A pattern and its flags.
type Source = (Arc<str>, Arc<str>);

thread_local! {
    static KEPT: RefCell<HashMap<Source, Rc<Compiled>>> = RefCell::default();
}

pub(super) struct Compiled {
    pub is_global: bool,
    /// For each group but the whole match.
    pub names: Vec<Option<Arc<str>>>,
    automata: Option<Automata>,
    backtracker: Backtracker,
}

impl Compiled {
    pub fn of(pattern: Arc<str>, flags: Arc<str>) -> Outcome<Rc<Self>> {
        let source = (pattern, flags);
        if let Some(compiled) = KEPT.with_borrow(|kept| kept.get(&source).cloned()) {
            return Ok(compiled);
        }
        if !source.1.chars().all(|flag| "gixmspln".contains(flag)) {
            return fail(format_args!("{} is not a valid modifier string", source.1));
        }
        meter::charge(COMPILE_STEPS + source.0.len().saturating_mul(8));
        let compiled = stacker::grow(COMPILE_STACK, || Self::new(&source.0, &source.1));
        let compiled = Rc::new(compiled.or_else(|problem| fail(format_args!("Regex failure: {problem}")))?);
        KEPT.with_borrow_mut(|kept| {
            if kept.len() >= MAX_KEPT || kept.values().map(|it| it.size()).sum::<usize>() > MAX_KEPT_BYTES {
                kept.clear();
            }
            kept.insert(source, compiled.clone());
        });
        Ok(compiled)
    }

    /// In jq, the flag `m` lets a dot match a line break, and `s` changes nothing.
    fn new(pattern: &str, flags: &str) -> Result<Self, String> {
        let modes = Modes {
            ignores_case: flags.contains('i'),
            ignores_space: flags.contains('x'),
            dot_matches_all: flags.contains(['m', 'p']),
            anchors_lines: false,
        };
        let wanted = Wanted { skips_empty: flags.contains('n'), is_longest: flags.contains('l') };
        let (node, names) = pattern::parse(pattern, modes)?;
        let is_regular = !flags.contains(['n', 'l']) && node.is_regular();
        let backtracker = Backtracker::new(&node, names.len() + 1, wanted, is_regular)?;
        let automata = if is_regular { Automata::new(&node, pattern.len()) } else { None };
        Ok(Self { is_global: flags.contains('g'), names, automata, backtracker })
    }

    fn size(&self) -> usize {
        self.backtracker.size() + self.automata.as_ref().map_or(0, Automata::size)
    }

    pub fn is_match(&self, text: &str) -> bool {
        let verdict = self.automata.as_ref().and_then(|automata| automata.is_match(text).ok());
        verdict.unwrap_or_else(|| self.backtracker.find(text, 0).is_some())
    }

    /// The first match at or after `start`.
    pub fn find(&self, text: &str, start: usize) -> Option<Groups> {
        match self.automata.as_ref().map_or(Err(Undecided), |automata| automata.find(text, start)) {
            Ok(None) => None,
            Ok(whole) if self.names.is_empty() => Some(vec![whole]),
            // The automata know nothing of groups.
            Ok(Some(whole)) => self.backtracker.find(text, whole.start),
            Err(Undecided) => self.backtracker.find(text, start),
        }
    }
}
