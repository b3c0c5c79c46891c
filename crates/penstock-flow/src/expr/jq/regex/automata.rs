//! Finds where a regular pattern matches, in one pass over the text.
//!
//! The automata are lazy DFAs, which build their states as a text needs them. They are fed byte by byte from here,
//! because their own search would hide from the meter how far it read and how many states it built.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

use super::pattern::{Anchor, Node};
use crate::expr::jq::meter;

/// A pattern that compiles to more bytes is left to the backtracker. A long one, such as a list of words, gets more.
const MAX_SIZE: usize = 1 << 20;
const MAX_SIZE_PER_PATTERN_BYTE: usize = 128;
const BYTES_BUILT_PER_STEP: usize = 64;
const BYTES_READ_PER_STEP: usize = 8;
/// A state takes about a byte for each position in the pattern that it tracks, and a new transition visits them all.
const STATE_BYTES_PER_STEP: usize = 4;
/// What the cache takes for any state, beside its row of transitions.
const STATE_OVERHEAD: usize = 48;
/// The least that a new transition costs.
const TRANSITION_STEPS: usize = 4;

/// The automata cannot search this text, so the backtracker must.
pub(super) struct Undecided;

pub(super) struct Automata {
    /// Finds where the first match ends.
    forward: RefCell<Automaton>,
    /// Reads back from there to where it starts.
    reverse: RefCell<Automaton>,
    /// Whether it has an anchor that treats a final line break specially, which a DFA cannot.
    minds_final_break: bool,
}

impl Automata {
    /// `node` must be regular. `None` if it is too large.
    pub fn new(node: &Node, pattern_length: usize) -> Option<Self> {
        let max_size = MAX_SIZE + pattern_length * MAX_SIZE_PER_PATTERN_BYTE;
        let mut minds_final_break = false;
        let hir = translate(node, &mut minds_final_break);
        let (forward, reverse) =
            (Automaton::new(&hir, false, max_size)?.into(), Automaton::new(&hir, true, max_size)?.into());
        Some(Self { forward, reverse, minds_final_break })
    }

    /// In bytes, with the states that it has built so far.
    pub fn size(&self) -> usize {
        self.forward.borrow().size() + self.reverse.borrow().size()
    }

    pub fn is_match(&self, text: &str) -> Result<bool, Undecided> {
        Ok(self.end(text, 0, true)?.is_some())
    }

    /// The first match at or after `start`.
    pub fn find(&self, text: &str, start: usize) -> Result<Option<Range<usize>>, Undecided> {
        let Some(end) = self.end(text, start, false)? else { return Ok(None) };
        let (before, after) = text.as_bytes().split_at(end);
        let from = start::Config::new().anchored(Anchored::Yes).look_behind(after.first().copied());
        let length = self.reverse.borrow_mut().scan(&from, before.iter().rev(), end - start, false)?;
        Ok(Some(end - length.ok_or(Undecided)?..end))
    }

    fn end(&self, text: &str, start: usize, is_any_enough: bool) -> Result<Option<usize>, Undecided> {
        if self.minds_final_break && text.ends_with('\n') {
            return Err(Undecided);
        }
        let (before, after) = text.as_bytes().split_at(start);
        let from = start::Config::new().look_behind(before.last().copied());
        let length = self.forward.borrow_mut().scan(&from, after.iter(), after.len(), is_any_enough)?;
        Ok(length.map(|length| start + length))
    }
}

/// A state, and the class of a byte or `None` for the end of the text.
type Transition = (LazyStateID, Option<u8>);

struct Automaton {
    dfa: DFA,
    cache: Cache,
    /// The bytes of the largest state so far, which bounds the work of building a transition.
    largest_state: usize,
    /// Those that were paid for, of the transitions for which the DFA does not tell whether it has built them: from a
    /// matching state, and at the end of the text.
    paid: HashSet<Transition>,
}

impl Automaton {
    fn new(hir: &Hir, is_reverse: bool, max_size: usize) -> Option<Self> {
        let config = thompson::Config::new().which_captures(WhichCaptures::None).nfa_size_limit(Some(max_size));
        let nfa = thompson::Compiler::new().configure(config.reverse(is_reverse)).build_from_hir(hir);
        meter::charge(nfa.as_ref().map_or(max_size, |nfa| nfa.memory_usage()) / BYTES_BUILT_PER_STEP);
        let kind = if is_reverse { MatchKind::All } else { MatchKind::LeftmostFirst };
        // With `\b` in the pattern, the DFA quits at any byte beyond ASCII.
        let config = DFA::config().match_kind(kind).unicode_word_boundary(true).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa.ok()?).ok()?;
        Some(Self { cache: dfa.create_cache(), dfa, largest_state: 0, paid: HashSet::new() })
    }

    fn size(&self) -> usize {
        self.dfa.get_nfa().memory_usage() + self.cache.memory_usage() + self.paid.capacity() * size_of::<Transition>()
    }

    /// How many of the bytes, up to `most`, lead to the end of the match.
    fn scan<'t>(
        &mut self,
        from: &start::Config,
        bytes: impl Iterator<Item = &'t u8>,
        most: usize,
        is_any_enough: bool,
    ) -> Result<Option<usize>, Undecided> {
        let mut state = self.measuring(|dfa, cache| dfa.start_state(cache, from).ok())?;
        let mut found = None;
        // A DFA reports a match one byte late, since an anchor may depend on that byte.
        for (read, byte) in bytes.copied().map(Some).chain([None]).take(most + 1).enumerate() {
            if (read + 1).is_multiple_of(BYTES_READ_PER_STEP) {
                meter::charge(1);
            }
            state = self.next(state, byte)?;
            if state.is_quit() {
                return Err(Undecided);
            }
            if state.is_match() {
                found = Some(read);
            }
            if state.is_dead() || (is_any_enough && found.is_some()) {
                break;
            }
        }
        Ok(found)
    }

    /// Follows a byte, or the end of the text, and charges if that transition may have to be built.
    fn next(&mut self, state: LazyStateID, byte: Option<u8>) -> Result<LazyStateID, Undecided> {
        let transition = |dfa: &DFA, cache: &mut Cache| match byte {
            Some(byte) => dfa.next_state(cache, state, byte).ok(),
            None => dfa.next_eoi_state(cache, state).ok(),
        };
        if let Some(byte) = byte.filter(|_| !state.is_tagged()) {
            let known = self.dfa.next_state_untagged(&self.cache, state, byte);
            if !known.is_unknown() {
                return Ok(known);
            }
        } else if !self.paid.insert((state, byte.map(|byte| self.dfa.byte_classes().get(byte)))) {
            meter::charge(1);
            return self.measuring(transition);
        }
        let next = self.measuring(transition);
        meter::charge(self.largest_state / STATE_BYTES_PER_STEP);
        next
    }

    /// Runs a lookup, and takes note of any state that it builds.
    fn measuring(
        &mut self,
        look_up: impl FnOnce(&DFA, &mut Cache) -> Option<LazyStateID>,
    ) -> Result<LazyStateID, Undecided> {
        let (used, clears) = (self.cache.memory_usage(), self.cache.clear_count());
        let state = look_up(&self.dfa, &mut self.cache);
        if self.cache.clear_count() != clears {
            self.paid.clear();
        }
        let added = self.cache.memory_usage().saturating_sub(used);
        if added > 0 {
            let row = size_of::<LazyStateID>() << self.dfa.byte_classes().stride2();
            self.largest_state = self.largest_state.max(added.saturating_sub(row + STATE_OVERHEAD));
            meter::charge(TRANSITION_STEPS + added / BYTES_BUILT_PER_STEP);
        }
        state.ok_or(Undecided)
    }
}

fn translate(node: &Node, minds_final_break: &mut bool) -> Hir {
    match node {
        Node::Set(set) => Hir::class(Class::Unicode((**set).clone())),
        Node::Sequence(nodes) => Hir::concat(nodes.iter().map(|it| translate(it, minds_final_break)).collect()),
        Node::Either(nodes) => {
            let mut branches = Vec::from_iter(nodes.iter().map(|it| translate(it, minds_final_break)));
            // `Hir::alternation` lifts out a prefix that the branches share, which changes which of them is preferred.
            // A last branch that never matches keeps it from that. Plain words are safe, and compile to a small trie.
            if !branches.iter().all(|branch| matches!(branch.kind(), HirKind::Literal(_))) {
                branches.push(Hir::fail());
            }
            Hir::alternation(branches)
        }
        Node::Repeat { inner, least, most, is_greedy } => {
            let sub = translate(inner, minds_final_break).into();
            Hir::repetition(Repetition { min: *least, max: *most, greedy: *is_greedy, sub })
        }
        Node::Group(_, inner) => translate(inner, minds_final_break),
        Node::Anchor(anchor) => {
            *minds_final_break |= matches!(anchor, Anchor::LastLineEnd | Anchor::LineStart);
            Hir::look(match anchor {
                Anchor::Start => Look::Start,
                Anchor::End | Anchor::LastLineEnd => Look::End,
                Anchor::LineStart => Look::StartLF,
                Anchor::LineEnd => Look::EndLF,
                Anchor::Boundary => Look::WordUnicode,
                Anchor::NotBoundary => Look::WordUnicodeNegate,
                Anchor::SearchStart => unreachable!("`\\G` is not regular"),
            })
        }
        Node::Subsearch(..) | Node::BackReference { .. } | Node::Keep => unreachable!("these are not regular"),
    }
}
