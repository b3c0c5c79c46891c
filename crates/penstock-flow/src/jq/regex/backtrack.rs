//! Runs any pattern, by trying its choices in order. That can take long, so every instruction is metered.

use std::rc::Rc;

use regex_syntax::hir::ClassUnicode;

use super::Groups;
use super::classes::{self, contains};
use super::pattern::{Anchor, Apart, Node, TOO_LARGE};
use crate::jq::meter;

/// A counted repetition is written out, so a short pattern can have many.
const MAX_INSTRUCTIONS: usize = 30_000;

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub skips_empty: bool,
    pub is_longest: bool,
}

enum Instruction {
    Take(Rc<ClassUnicode>),
    Check(Anchor),
    Again {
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
    Apart {
        how: Apart,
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
}

impl Backtracker {
    pub fn new(node: &Node, groups: usize, wanted: Wanted) -> Result<Self, String> {
        let mut program = Self { instructions: Vec::new(), groups, slots: 2 * groups, wanted };
        program.compile(node)?;
        program.push(Instruction::Accept);
        Ok(program)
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
            Node::Set(set) => _ = self.push(Instruction::Take(set.clone())),
            Node::Anchor(anchor) => _ = self.push(Instruction::Check(*anchor)),
            Node::Keep => _ = self.push(Instruction::Mark(0)),
            Node::Again { groups, .. } if groups.iter().any(|group| *group >= self.groups) => {
                return Err("invalid backref number/name".to_owned());
            }
            Node::Again { groups, ignores_case } => {
                meter::charge(groups.len());
                self.push(Instruction::Again { groups: groups.clone(), ignores_case: *ignores_case });
            }
            Node::Sequence(nodes) => nodes.iter().try_for_each(|node| self.compile(node))?,
            Node::Either(nodes) => self.either(nodes)?,
            Node::Repeat { inner, least, most, is_greedy } => self.repeat(inner, *least, *most, *is_greedy)?,
            Node::Group(group, inner) => {
                let mark = self.mark();
                self.compile(inner)?;
                self.push(Instruction::Close { group: *group, mark });
            }
            Node::Apart(how, inner) => {
                let head = self.reserve();
                self.compile(inner)?;
                let next = self.push(Instruction::Accept) + 1;
                self.instructions[head] = Instruction::Apart { how: *how, longest: inner.width().1, next };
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
        let mut search = Search { instructions: &self.instructions, text, start, slots, undone: Vec::new() };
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
    Resume { next: usize, at: usize },
    Restore { slot: usize, was: Option<usize> },
}

struct Search<'a> {
    instructions: &'a [Instruction],
    text: &'a str,
    start: usize,
    slots: Vec<Option<usize>>,
    undone: Vec<Undo>,
}

impl Search<'_> {
    /// Where the first way ends that `accepts` agrees to. The other ways are then forgotten.
    fn run(
        &mut self,
        mut next: usize,
        mut at: usize,
        accepts: &mut dyn FnMut(usize, &[Option<usize>]) -> bool,
    ) -> Option<usize> {
        let floor = self.undone.len();
        loop {
            meter::charge(1);
            if matches!(self.instructions[next], Instruction::Accept) && accepts(at, &self.slots) {
                let later = self.undone.split_off(floor);
                meter::charge(later.len() / 8);
                self.undone.extend(later.into_iter().filter(|undo| matches!(undo, Undo::Restore { .. })));
                return Some(at);
            }
            (next, at) = self.advance(next, at).or_else(|| self.retreat(floor))?;
        }
    }

    fn retreat(&mut self, floor: usize) -> Option<(usize, usize)> {
        while self.undone.len() > floor {
            match self.undone.pop()? {
                Undo::Resume { next, at } => return Some((next, at)),
                Undo::Restore { slot, was } => self.slots[slot] = was,
            }
        }
        None
    }

    fn remember(&mut self, undo: Undo) {
        self.undone.push(undo);
        if self.undone.len().is_multiple_of(1 << 12) {
            meter::fit(size_of_val(&self.undone[..]));
        }
    }

    fn set(&mut self, slot: usize, value: Option<usize>) {
        let was = std::mem::replace(&mut self.slots[slot], value);
        self.remember(Undo::Restore { slot, was });
    }

    /// Runs one instruction, and gives the next with the position for it.
    fn advance(&mut self, current: usize, mut at: usize) -> Option<(usize, usize)> {
        match self.instructions.get(current)? {
            Instruction::Take(set) => at += self.text[at..].chars().next().filter(|it| contains(set, *it))?.len_utf8(),
            Instruction::Check(anchor) => self.holds(*anchor, at).then_some(())?,
            Instruction::Again { groups, ignores_case } => {
                at += groups.iter().rev().find_map(|group| self.again(*group, at, *ignores_case))?;
            }
            Instruction::Choose(first, second) => {
                self.remember(Undo::Resume { next: *second, at });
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
            Instruction::Apart { how, longest, next } => {
                return Some((*next, self.apart(*how, *longest, current + 1, at)?));
            }
            Instruction::Accept => return None,
        }
        Some((current + 1, at))
    }

    fn apart(&mut self, how: Apart, longest: usize, first: usize, at: usize) -> Option<usize> {
        meter::step();
        let (is_found, is_wanted) = match how {
            Apart::Atomic => return self.run(first, at, &mut |_, _| true),
            Apart::Ahead { is_wanted } => (self.run(first, at, &mut |_, _| true).is_some(), is_wanted),
            Apart::Behind { is_wanted } => {
                let earlier = self.text[..at].char_indices().rev().take(longest).map(|(from, _)| from);
                let mut starts = [at].into_iter().chain(earlier);
                (starts.any(|from| self.run(first, from, &mut |end, _| end == at).is_some()), is_wanted)
            }
        };
        (is_found == is_wanted).then_some(at)
    }

    /// The length of a group's text, if that comes again here.
    fn again(&self, group: usize, at: usize, ignores_case: bool) -> Option<usize> {
        meter::charge(1);
        let (earlier, mut letters) =
            (&self.text[self.slots[2 * group]?..self.slots[2 * group + 1]?], self.text[at..].chars());
        meter::charge(earlier.len() / 16);
        let is_same = |a: char, b: char| a == b || (ignores_case && a.to_lowercase().eq(b.to_lowercase()));
        let is_repeated = earlier.chars().all(|a| letters.next().is_some_and(|b| is_same(a, b)));
        is_repeated.then(|| self.text.len() - at - letters.as_str().len())
    }

    fn holds(&self, anchor: Anchor, at: usize) -> bool {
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
