//! Runs any pattern, by trying its choices in order. That can take long, so every instruction is metered.
//!
//! For a regular pattern, a search that backtracks much begins to record its choices, and makes none twice at one
//! position. Its work is then bounded by the size of the pattern times that of the text.

use std::rc::Rc;

use regex_syntax::hir::ClassUnicode;

use super::Groups;
use super::classes::{self, contains};
use super::pattern::{Anchor, Node, Subsearch, TOO_LARGE};
use crate::expr::jq::meter;

/// A counted repetition is written out, so a short pattern can have many.
const MAX_INSTRUCTIONS: usize = 250_000;
const INSTRUCTIONS_PER_STEP: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub skips_empty: bool,
    pub is_longest: bool,
}

enum Instruction {
    Class(Rc<ClassUnicode>),
    Check(Anchor),
    BackReference {
        groups: Vec<usize>,
        ignores_case: bool,
    },
    /// Goes to the first, and to the second if that fails.
    Choose(usize, usize),
    Jump(usize),
    /// Notes the position in a slot.
    Mark(usize),
    /// Notes the group that began at a mark.
    Close {
        group: usize,
        mark: usize,
    },
    /// Leaves a loop whose pass began at a mark and took nothing.
    LeaveIfEmpty {
        mark: usize,
        exit: usize,
    },
    /// Runs the instructions up to `next` on their own. `longest` is the most characters that they can take.
    Subsearch {
        how: Subsearch,
        longest: usize,
        next: usize,
    },
    Accept,
}

pub(super) struct Backtracker {
    instructions: Vec<Instruction>,
    groups: usize,
    /// The start and the end of each group come first, and then the marks.
    slots: usize,
    wanted: Wanted,
    is_regular: bool,
}

impl Backtracker {
    pub fn new(node: &Node, groups: usize, wanted: Wanted, is_regular: bool) -> Result<Self, String> {
        let mut program = Self { instructions: Vec::new(), groups, slots: 2 * groups, wanted, is_regular };
        program.compile(node)?;
        program.push(Instruction::Accept);
        Ok(program)
    }

    /// In bytes, without its sets of characters.
    pub fn size(&self) -> usize {
        size_of_val(&self.instructions[..])
    }

    fn push(&mut self, instruction: Instruction) -> usize {
        self.instructions.push(instruction);
        self.instructions.len() - 1
    }

    /// Room for an instruction whose target is not yet known.
    fn reserve(&mut self) -> usize {
        self.push(Instruction::Accept)
    }

    fn mark(&mut self) -> usize {
        self.push(Instruction::Mark(self.slots));
        self.slots += 1;
        self.slots - 1
    }

    fn compile(&mut self, node: &Node) -> Result<(), String> {
        meter::charge(1);
        if self.instructions.len() > MAX_INSTRUCTIONS {
            return Err(TOO_LARGE.to_owned());
        }
        match node {
            Node::Set(set) => _ = self.push(Instruction::Class(set.clone())),
            Node::Anchor(anchor) => _ = self.push(Instruction::Check(*anchor)),
            Node::Keep => _ = self.push(Instruction::Mark(0)),
            Node::BackReference { groups, .. } if groups.iter().any(|group| *group >= self.groups) => {
                return Err("invalid backref number/name".to_owned());
            }
            Node::BackReference { groups, ignores_case } => {
                meter::charge(groups.len());
                self.push(Instruction::BackReference { groups: groups.clone(), ignores_case: *ignores_case });
            }
            Node::Sequence(nodes) => nodes.iter().try_for_each(|node| self.compile(node))?,
            Node::Either(nodes) => self.either(nodes)?,
            Node::Repeat { inner, least, most, is_greedy } => self.repeat(inner, *least, *most, *is_greedy)?,
            Node::Group(group, inner) => {
                let mark = self.mark();
                self.compile(inner)?;
                self.push(Instruction::Close { group: *group, mark });
            }
            Node::Subsearch(how, inner) => {
                let head = self.reserve();
                self.compile(inner)?;
                let next = self.push(Instruction::Accept) + 1;
                self.instructions[head] = Instruction::Subsearch { how: *how, longest: inner.width().1, next };
            }
        }
        Ok(())
    }

    fn either(&mut self, nodes: &[Node]) -> Result<(), String> {
        let Some((last, earlier)) = nodes.split_last() else { return Ok(()) };
        let mut exits = Vec::new();
        for node in earlier {
            let choice = self.reserve();
            self.compile(node)?;
            exits.push(self.reserve());
            self.instructions[choice] = Instruction::Choose(choice + 1, self.instructions.len());
        }
        self.compile(last)?;
        for exit in exits {
            self.instructions[exit] = Instruction::Jump(self.instructions.len());
        }
        Ok(())
    }

    fn repeat(&mut self, inner: &Node, least: u32, most: Option<u32>, is_greedy: bool) -> Result<(), String> {
        (0..least).try_for_each(|_| self.compile(inner))?;
        let mut choices = Vec::new();
        if let Some(most) = most {
            for _ in least..most {
                choices.push(self.reserve());
                self.compile(inner)?;
            }
        } else {
            choices.push(self.reserve());
            let mark = (inner.width().0 == 0).then(|| self.mark());
            self.compile(inner)?;
            if let Some(mark) = mark {
                self.push(Instruction::LeaveIfEmpty { mark, exit: self.instructions.len() + 2 });
            }
            self.push(Instruction::Jump(choices[0]));
        }
        let exit = self.instructions.len();
        for choice in choices {
            let (first, second) = if is_greedy { (choice + 1, exit) } else { (exit, choice + 1) };
            self.instructions[choice] = Instruction::Choose(first, second);
        }
        Ok(())
    }

    /// The first match at or after `start`.
    pub fn find(&self, text: &str, start: usize) -> Option<Groups> {
        meter::charge(self.slots / 8);
        let slots = vec![None; self.slots];
        let tried = self.is_regular.then(|| Tried::new(self.instructions.len(), text.len() - start + 1));
        let mut search =
            Search { instructions: &self.instructions, text, start, slots, undo_stack: Vec::new(), tried, executed: 0 };
        let (mut best, mut shortest) = (None, usize::from(self.wanted.skips_empty));
        for from in (start..=text.len()).filter(|from| text.is_char_boundary(*from)) {
            search.slots[0] = Some(from);
            let end = search.run(0, from, &mut |end, slots| {
                if end - from < shortest {
                    return false;
                }
                meter::charge(self.groups / 8);
                let inner = slots[2..2 * self.groups].chunks_exact(2).map(|group| Some(group[0]?..group[1]?));
                let whole = slots[0].unwrap_or(from).clamp(from, end)..end;
                (best, shortest) = (Some([Some(whole)].into_iter().chain(inner).collect()), end - from + 1);
                !self.wanted.is_longest
            });
            if end.is_some() {
                break;
            }
        }
        best
    }
}

/// What to do on the way back from a failure.
enum Undo {
    /// Goes on from `next` at each character from `at` back to `first`. So a loop such as `.*` needs only one entry.
    Resume {
        next: usize,
        first: usize,
        at: usize,
    },
    Restore {
        slot: usize,
        was: Option<usize>,
    },
}

/// The choices that a search has made, with one bit for each instruction at each position.
struct Tried {
    /// Empty until the search has backtracked once for each word, so that an easy search does not pay for them.
    bits: Vec<u64>,
    words: usize,
    instructions: usize,
    retreats: usize,
}

impl Tried {
    fn new(instructions: usize, positions: usize) -> Self {
        Self { bits: Vec::new(), words: instructions.saturating_mul(positions).div_ceil(64), instructions, retreats: 0 }
    }

    fn count_retreat(&mut self) {
        self.retreats += 1;
        if self.retreats == self.words {
            meter::check_size(self.words * size_of::<u64>());
            self.bits = vec![0; self.words];
        }
    }

    /// False if this choice is known to have been made before, in which case it led to no match.
    fn insert(&mut self, instruction: usize, position: usize) -> bool {
        let bit = position * self.instructions + instruction;
        let Some(word) = self.bits.get_mut(bit / 64) else { return true };
        let is_new = *word & (1 << (bit % 64)) == 0;
        *word |= 1 << (bit % 64);
        is_new
    }
}

struct Search<'a> {
    instructions: &'a [Instruction],
    text: &'a str,
    start: usize,
    slots: Vec<Option<usize>>,
    undo_stack: Vec<Undo>,
    /// `None` unless the pattern is regular.
    tried: Option<Tried>,
    executed: usize,
}

impl Search<'_> {
    /// Runs from instruction `next` at byte `at`, and gives the end of the first match that `accepts` approves. The
    /// choices that are left untried are then dropped, so a later failure cannot backtrack into them.
    fn run(
        &mut self,
        mut next: usize,
        mut at: usize,
        accepts: &mut dyn FnMut(usize, &[Option<usize>]) -> bool,
    ) -> Option<usize> {
        let floor = self.undo_stack.len();
        loop {
            if self.executed.is_multiple_of(INSTRUCTIONS_PER_STEP) {
                meter::charge(1);
            }
            self.executed += 1;
            if matches!(self.instructions[next], Instruction::Accept) && accepts(at, &self.slots) {
                let later = self.undo_stack.split_off(floor);
                meter::charge(later.len() / 8);
                self.undo_stack.extend(later.into_iter().filter(|undo| matches!(undo, Undo::Restore { .. })));
                return Some(at);
            }
            (next, at) = self.advance(next, at).or_else(|| self.retreat(floor))?;
        }
    }

    fn retreat(&mut self, floor: usize) -> Option<(usize, usize)> {
        while self.undo_stack.len() > floor {
            match self.undo_stack.pop()? {
                Undo::Resume { next, first, at } => {
                    if let Some(letter) = self.text[first..at].chars().next_back() {
                        self.undo_stack.push(Undo::Resume { next, first, at: at - letter.len_utf8() });
                    }
                    if let Some(tried) = &mut self.tried {
                        tried.count_retreat();
                    }
                    return Some((next, at));
                }
                Undo::Restore { slot, was } => self.slots[slot] = was,
            }
        }
        None
    }

    fn remember(&mut self, undo: Undo) {
        self.undo_stack.push(undo);
        if self.undo_stack.len().is_multiple_of(1 << 12) {
            meter::check_size(size_of_val(&self.undo_stack[..]));
        }
    }

    /// Notes the second way of a choice, in the latest entry if that is the same choice one character earlier.
    fn remember_choice(&mut self, second: usize, position: usize) {
        if let Some(Undo::Resume { next, at, .. }) = self.undo_stack.last_mut()
            && *next == second
            && self.text[*at..].chars().next().is_some_and(|letter| *at + letter.len_utf8() == position)
        {
            *at = position;
        } else {
            self.remember(Undo::Resume { next: second, first: position, at: position });
        }
    }

    fn set(&mut self, slot: usize, value: Option<usize>) {
        let was = std::mem::replace(&mut self.slots[slot], value);
        self.remember(Undo::Restore { slot, was });
    }

    /// Runs one instruction, and gives the next with the position for it.
    fn advance(&mut self, current: usize, mut at: usize) -> Option<(usize, usize)> {
        match self.instructions.get(current)? {
            Instruction::Class(set) => at += self.text[at..].chars().next().filter(|it| contains(set, *it))?.len_utf8(),
            Instruction::Check(anchor) => self.is_at_anchor(*anchor, at).then_some(())?,
            Instruction::BackReference { groups, ignores_case } => {
                at += groups.iter().rev().find_map(|group| self.back_reference(*group, at, *ignores_case))?;
            }
            Instruction::Choose(first, second) => {
                if self.tried.as_mut().is_some_and(|tried| !tried.insert(current, at - self.start)) {
                    return None;
                }
                self.remember_choice(*second, at);
                return Some((*first, at));
            }
            Instruction::Jump(next) => return Some((*next, at)),
            Instruction::Mark(slot) => self.set(*slot, Some(at)),
            Instruction::Close { group, mark } => {
                self.set(2 * group, self.slots[*mark]);
                self.set(2 * group + 1, Some(at));
            }
            Instruction::LeaveIfEmpty { mark, exit } if self.slots[*mark] == Some(at) => return Some((*exit, at)),
            Instruction::LeaveIfEmpty { .. } => {}
            Instruction::Subsearch { how, longest, next } => {
                return Some((*next, self.subsearch(*how, *longest, current + 1, at)?));
            }
            Instruction::Accept => return None,
        }
        Some((current + 1, at))
    }

    fn subsearch(&mut self, how: Subsearch, longest: usize, first: usize, at: usize) -> Option<usize> {
        meter::step();
        let (is_found, is_wanted) = match how {
            Subsearch::Atomic => return self.run(first, at, &mut |_, _| true),
            Subsearch::Ahead { is_wanted } => (self.run(first, at, &mut |_, _| true).is_some(), is_wanted),
            Subsearch::Behind { is_wanted } => {
                let earlier = self.text[..at].char_indices().rev().take(longest).map(|(from, _)| from);
                let mut starts = [at].into_iter().chain(earlier);
                (starts.any(|from| self.run(first, from, &mut |end, _| end == at).is_some()), is_wanted)
            }
        };
        (is_found == is_wanted).then_some(at)
    }

    /// The length of a group's text, if that comes again here.
    fn back_reference(&self, group: usize, at: usize, ignores_case: bool) -> Option<usize> {
        meter::charge(1);
        let (earlier, mut letters) =
            (&self.text[self.slots[2 * group]?..self.slots[2 * group + 1]?], self.text[at..].chars());
        meter::charge(earlier.len() / 16);
        let is_same = |a: char, b: char| a == b || (ignores_case && a.to_lowercase().eq(b.to_lowercase()));
        let is_repeated = earlier.chars().all(|a| letters.next().is_some_and(|b| is_same(a, b)));
        is_repeated.then(|| self.text.len() - at - letters.as_str().len())
    }

    fn is_at_anchor(&self, anchor: Anchor, at: usize) -> bool {
        let (before, after) = self.text.split_at(at);
        let is_boundary = || before.ends_with(classes::is_word) != after.starts_with(classes::is_word);
        match anchor {
            Anchor::Start => before.is_empty(),
            Anchor::End => after.is_empty(),
            Anchor::LastLineEnd => after.is_empty() || after == "\n",
            Anchor::LineStart => before.is_empty() || (before.ends_with('\n') && !after.is_empty()),
            Anchor::LineEnd => after.is_empty() || after.starts_with('\n'),
            Anchor::Boundary => is_boundary(),
            Anchor::NotBoundary => !is_boundary(),
            Anchor::SearchStart => at == self.start,
        }
    }
}
