//! Parses a pattern: its branches, repetitions and groups. What neither engine can do is refused by name.

mod brackets;
mod escapes;

use std::rc::Rc;
use std::sync::Arc;

use regex_syntax::hir::ClassUnicode;

use super::classes;
use crate::expr::jq::meter;

pub(super) const TOO_LARGE: &str = "the pattern is too large";
/// Every walk over a pattern recurses, so its depth is bounded here.
const MAX_DEPTH: usize = 100;
const MAX_COUNT: u32 = 100_000;
/// Of all its sets together, which is what a pattern takes in memory.
const MAX_RANGES: usize = 200_000;

type Parsed<T = Node> = Result<T, String>;

pub(super) enum Node {
    /// One character.
    Set(Rc<ClassUnicode>),
    Anchor(Anchor),
    Sequence(Vec<Node>),
    Either(Vec<Node>),
    Repeat {
        inner: Box<Node>,
        least: u32,
        most: Option<u32>,
        is_greedy: bool,
    },
    Group(usize, Box<Node>),
    Subsearch(Subsearch, Box<Node>),
    /// Several groups may share its name.
    BackReference {
        groups: Vec<usize>,
        ignores_case: bool,
    },
    /// `\K`
    Keep,
}

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Start,
    End,
    /// The end, or before a line break that is last.
    LastLineEnd,
    LineStart,
    LineEnd,
    Boundary,
    NotBoundary,
    SearchStart,
}

/// A part that is matched on its own, and is not tried again when what follows it fails.
#[derive(Clone, Copy)]
pub(super) enum Subsearch {
    Atomic,
    Ahead { is_wanted: bool },
    Behind { is_wanted: bool },
}

#[derive(Clone, Copy)]
pub(super) struct Modes {
    pub ignores_case: bool,
    pub ignores_space: bool,
    pub dot_matches_all: bool,
    pub anchors_lines: bool,
}

impl Node {
    /// Whether the rest of a match depends only on the position in the pattern and in the text, as automata require.
    pub fn is_regular(&self) -> bool {
        match self {
            Self::Anchor(Anchor::SearchStart) | Self::Subsearch(..) | Self::BackReference { .. } | Self::Keep => false,
            Self::Set(_) | Self::Anchor(_) => true,
            Self::Sequence(nodes) | Self::Either(nodes) => nodes.iter().all(Self::is_regular),
            Self::Group(_, inner) => inner.is_regular(),
            // A pass that matches nothing ends a loop, so such a loop depends on where its pass began.
            Self::Repeat { inner, most, .. } => (*most == Some(1) || inner.width().0 > 0) && inner.is_regular(),
        }
    }

    /// The fewest and the most characters that it can match.
    pub fn width(&self) -> (usize, usize) {
        meter::charge(1);
        match self {
            Self::Set(_) => (1, 1),
            Self::Group(_, inner) | Self::Subsearch(Subsearch::Atomic, inner) => inner.width(),
            Self::Anchor(_) | Self::Keep | Self::Subsearch(..) => (0, 0),
            Self::BackReference { .. } => (0, usize::MAX),
            Self::Sequence(nodes) => {
                nodes.iter().map(Self::width).fold((0, 0), |a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1)))
            }
            Self::Either(nodes) => {
                nodes.iter().map(Self::width).fold((usize::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1)))
            }
            Self::Repeat { inner, least, most, .. } => {
                let (fewest, longest) = inner.width();
                (
                    fewest.saturating_mul(*least as usize),
                    longest.saturating_mul(most.map_or(usize::MAX, |it| it as usize)),
                )
            }
        }
    }
}

/// Also gives the name of each group, if it has one.
pub(super) fn parse(pattern: &str, modes: Modes) -> Parsed<(Node, Vec<Option<Arc<str>>>)> {
    if pattern.len() > MAX_RANGES {
        return Err(TOO_LARGE.to_owned());
    }
    let mut parser = Parser { rest: pattern, modes, names: Vec::new(), depth: 0, ranges: 0 };
    let node = parser.branches()?;
    if parser.rest.is_empty() { Ok((node, parser.names)) } else { Err("unmatched close parenthesis".to_owned()) }
}

fn unsupported<T>(what: impl std::fmt::Display) -> Parsed<T> {
    Err(format!("{what} is not supported"))
}

struct Parser<'p> {
    rest: &'p str,
    modes: Modes,
    names: Vec<Option<Arc<str>>>,
    depth: usize,
    ranges: usize,
}

impl<'p> Parser<'p> {
    fn skip(&mut self, text: &str) -> bool {
        let rest = self.rest.strip_prefix(text);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn letter(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    /// The text before `closing`, which is skipped too.
    fn until(&mut self, closing: &str) -> Option<&'p str> {
        let (text, rest) = self.rest.split_once(closing)?;
        self.rest = rest;
        Some(text)
    }

    fn set(&mut self, set: ClassUnicode) -> Parsed {
        meter::charge(set.ranges().len() / 8);
        self.ranges += set.ranges().len();
        if self.ranges > MAX_RANGES { Err(TOO_LARGE.to_owned()) } else { Ok(Node::Set(set.into())) }
    }

    fn literal(&mut self, letter: char) -> Parsed {
        let set = classes::of([(letter, letter)]);
        if !self.modes.ignores_case {
            return self.set(set);
        }
        if "ßẞ".contains(letter) { self.sharp_s() } else { self.set(classes::folded(set)) }
    }

    /// Where case is ignored, `ß` and `ss` match each other.
    fn sharp_s(&mut self) -> Parsed {
        let double = Node::Sequence(vec![self.literal('s')?, self.literal('s')?]);
        Ok(Node::Either(vec![double, self.set(classes::of([('ß', 'ß'), ('ẞ', 'ẞ')]))?]))
    }

    fn dot(&mut self, matches_all: bool) -> Parsed {
        self.set(classes::negated_if(true, classes::of((!matches_all).then_some(('\n', '\n')))))
    }

    fn skip_comments(&mut self) -> Parsed<()> {
        loop {
            if self.modes.ignores_space {
                self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r', '\x0c']);
            }
            if self.skip("(?#") {
                while !self.skip(")") {
                    self.skip("\\");
                    self.letter().ok_or("end pattern in group")?;
                }
            } else if self.modes.ignores_space && self.skip("#") {
                self.rest = self.rest.split_once('\n').unwrap_or_default().1;
            } else {
                return Ok(());
            }
        }
    }

    fn branches(&mut self) -> Parsed {
        let first = self.sequence()?;
        if !self.rest.starts_with('|') {
            return Ok(first);
        }
        let mut branches = vec![first];
        while self.skip("|") {
            branches.push(self.sequence()?);
        }
        Ok(Node::Either(branches))
    }

    fn sequence(&mut self) -> Parsed {
        let mut nodes = Vec::new();
        loop {
            self.skip_comments()?;
            if self.counts()?.is_some() {
                return Err("target of repeat operator is not specified".to_owned());
            }
            if self.skip("\\Q") {
                let quoted = self.until("\\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
                for letter in quoted.chars() {
                    nodes.push(self.literal(letter)?);
                }
            } else if !self.rest.starts_with(['|', ')'])
                && let Some(letter) = self.letter()
            {
                nodes.extend(self.atom(letter)?);
            } else {
                return Ok(Node::Sequence(nodes));
            }
            let last = nodes.pop().map(|last| self.repeated(last)).transpose()?;
            nodes.extend(last);
        }
    }

    /// `None` for a change of modes.
    fn atom(&mut self, letter: char) -> Parsed<Option<Node>> {
        let is_double_s = || self.rest.strip_prefix(['s', 'S']).is_some_and(|it| !it.starts_with(['*', '+', '?', '{']));
        Ok(Some(match letter {
            '(' => return self.group(),
            '[' => self.brackets()?,
            '\\' => self.escape()?,
            '.' => self.dot(self.modes.dot_matches_all)?,
            '^' => Node::Anchor(if self.modes.anchors_lines { Anchor::LineStart } else { Anchor::Start }),
            '$' => Node::Anchor(if self.modes.anchors_lines { Anchor::LineEnd } else { Anchor::LastLineEnd }),
            's' | 'S' if self.modes.ignores_case && is_double_s() => {
                self.letter();
                self.sharp_s()?
            }
            _ => self.literal(letter)?,
        }))
    }

    fn repeated(&mut self, mut node: Node) -> Parsed {
        // One repetition of another is allowed, but a long run of them would nest too deeply.
        for _ in 0..4 {
            self.skip_comments()?;
            let Some((least, most)) = self.counts()? else { break };
            if matches!(
                node,
                Node::Anchor(_) | Node::Keep | Node::Subsearch(Subsearch::Ahead { .. } | Subsearch::Behind { .. }, _)
            ) {
                return Err("target of repeat operator is invalid".to_owned());
            }
            let is_greedy = !self.skip("?");
            node = Node::Repeat { inner: node.into(), least, most, is_greedy };
            if is_greedy && self.skip("+") {
                node = Node::Subsearch(Subsearch::Atomic, node.into());
            }
        }
        Ok(node)
    }

    /// The fewest and the most passes, if a repetition comes next. Other braces, even `{,2}`, are plain text.
    fn counts(&mut self) -> Parsed<Option<(u32, Option<u32>)>> {
        for (sign, counts) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.skip(sign) {
                return Ok(Some(counts));
            }
        }
        let Some(inside) = self.rest.strip_prefix('{') else { return Ok(None) };
        let after = inside.trim_start_matches(|it: char| it.is_ascii_digit() || it == ',');
        let counts = &inside[..inside.len() - after.len()];
        let (least, most) = counts.split_once(',').unwrap_or((counts, counts));
        if !after.starts_with('}') || most.contains(',') || least.is_empty() {
            return Ok(None);
        }
        self.rest = &after[1..];
        let count = |digits: &str| {
            let count = digits.parse().ok().filter(|count| *count <= MAX_COUNT);
            count.ok_or("too big number for repeat range")
        };
        let (least, most) = (count(least)?, (!most.is_empty()).then(|| count(most)).transpose()?);
        if most.is_some_and(|most| most < least) {
            return Err("upper is smaller than lower in repeat range".to_owned());
        }
        Ok(Some((least, most)))
    }

    /// What follows `(`.
    fn group(&mut self) -> Parsed<Option<Node>> {
        let openings = [
            ("?>", Subsearch::Atomic),
            ("?=", Subsearch::Ahead { is_wanted: true }),
            ("?!", Subsearch::Ahead { is_wanted: false }),
            ("?<=", Subsearch::Behind { is_wanted: true }),
            ("?<!", Subsearch::Behind { is_wanted: false }),
        ];
        if let Some((_, how)) = openings.into_iter().find(|(opening, _)| self.skip(opening)) {
            return Ok(Some(Node::Subsearch(how, self.enclosed(self.modes)?.into())));
        }
        let name = match [("?<", ">"), ("?P<", ">"), ("?'", "'")].into_iter().find(|(opening, _)| self.skip(opening)) {
            Some((_, closing)) => Some(self.name(closing)?.into()),
            None if !self.rest.starts_with("?)") && self.skip("?") => return self.change_modes(),
            None if self.skip("*") => return unsupported("a callout, `(*…)`,"),
            None => None,
        };
        self.names.push(name);
        let number = self.names.len();
        Ok(Some(Node::Group(number, self.enclosed(self.modes)?.into())))
    }

    fn name(&mut self, closing: &str) -> Parsed<&'p str> {
        match self.until(closing) {
            Some("") => Err("group name is empty".to_owned()),
            Some(name) if name.starts_with(|it: char| classes::is_word(it) && !it.is_numeric()) => Ok(name),
            name => Err(format!("invalid group name <{}>", name.unwrap_or(self.rest))),
        }
    }

    /// What follows `(?` in `(?i)` or `(?i-x:…)`.
    fn change_modes(&mut self) -> Parsed<Option<Node>> {
        let (mut modes, mut is_on) = (self.modes, true);
        loop {
            match self.letter().ok_or("end pattern in group")? {
                'i' => modes.ignores_case = is_on,
                'x' => modes.ignores_space = is_on,
                's' => modes.dot_matches_all = is_on,
                'm' => modes.anchors_lines = is_on,
                '-' => is_on = false,
                ':' => return self.enclosed(modes).map(Some),
                ')' => break,
                letter @ ('(' | '~' | '&' | '{' | '+' | 'R' | '0'..='9') => {
                    return unsupported(format_args!("`(?{letter}`"));
                }
                _ => return Err("undefined group option".to_owned()),
            }
        }
        self.modes = modes;
        self.counts()?.map_or(Ok(None), |_| Err("target of repeat operator is not specified".to_owned()))
    }

    /// The inside of a group, and its `)`. A change of modes ends there.
    fn enclosed(&mut self, modes: Modes) -> Parsed {
        if self.depth == MAX_DEPTH {
            return unsupported(format_args!("a nesting of over {MAX_DEPTH} groups"));
        }
        let outer = std::mem::replace(&mut self.modes, modes);
        self.depth += 1;
        let inner = self.branches()?;
        self.depth -= 1;
        self.modes = outer;
        if self.skip(")") { Ok(inner) } else { Err("end pattern with unmatched parenthesis".to_owned()) }
    }
}
