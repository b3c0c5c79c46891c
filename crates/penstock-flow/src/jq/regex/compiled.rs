//! A pattern that is ready to run, and the choice of an engine for each text.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::Groups;
use super::automata::Automata;
use super::backtrack::{Backtracker, Wanted};
use super::pattern::{self, Modes};
use crate::jq::errors::{Outcome, fail};
use crate::jq::meter;

const MAX_KEPT: usize = 32;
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
            if kept.len() >= MAX_KEPT {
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
        let backtracker = Backtracker::new(&node, names.len() + 1, wanted)?;
        let automata = if flags.contains(['n', 'l']) { None } else { Automata::new(&node) };
        Ok(Self { is_global: flags.contains('g'), names, automata, backtracker })
    }

    fn automata_for(&self, text: &str) -> Option<&Automata> {
        self.automata.as_ref().filter(|automata| automata.can_search(text))
    }

    pub fn is_match(&self, text: &str) -> bool {
        match self.automata_for(text) {
            Some(automata) => automata.is_match(text),
            None => self.backtracker.find(text, 0).is_some(),
        }
    }

    /// Gives the first match at or after a position.
    pub fn finder<'a>(&'a self, text: &'a str) -> impl Fn(usize) -> Option<Groups> + 'a {
        let automata = self.automata_for(text);
        move |start| match automata {
            Some(automata) => automata.find(text, start, self.names.len() + 1),
            None => self.backtracker.find(text, start),
        }
    }
}
