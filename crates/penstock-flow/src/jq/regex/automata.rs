//! Runs a pattern in linear time, if it needs nothing that only backtracking gives.

use regex_automata::Input;
use regex_automata::meta::{Builder, Config, Regex};
use regex_syntax::hir::{Capture, Class, Hir, Look, Repetition};

use super::Groups;
use super::classes::LATIN_WORD_SIGNS;
use super::pattern::{Anchor, Node};
use crate::jq::meter;

/// A pattern that compiles to more is left to the backtracker.
const MAX_SIZE: usize = 1 << 20;
const BYTES_BUILT_PER_STEP: usize = 64;

pub(super) struct Automata {
    regex: Regex,
    anchors: Vec<Anchor>,
}

impl Automata {
    pub fn new(node: &Node) -> Option<Self> {
        let mut anchors = Vec::new();
        let hir = translate(node, &mut anchors)?;
        anchors.sort_unstable();
        anchors.dedup();
        let regex = Builder::new().configure(Config::new().nfa_size_limit(Some(MAX_SIZE))).build_from_hir(&hir);
        meter::charge(regex.as_ref().map_or(MAX_SIZE, Regex::memory_usage) / BYTES_BUILT_PER_STEP);
        Some(Self { regex: regex.ok()?, anchors })
    }

    /// Whether each of its anchors means in this text what its translation does.
    pub fn can_search(&self, text: &str) -> bool {
        self.anchors.iter().all(|anchor| match anchor {
            Anchor::LastLineEnd | Anchor::LineStart => !text.ends_with('\n'),
            Anchor::Boundary | Anchor::NotBoundary => {
                text.is_ascii() || !(text.contains(LATIN_WORD_SIGNS) || text.contains(['\u{200c}', '\u{200d}']))
            }
            Anchor::Start | Anchor::End | Anchor::LineEnd | Anchor::SearchStart => true,
        })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    pub fn find(&self, text: &str, start: usize, groups: usize) -> Option<Groups> {
        let mut captures = self.regex.create_captures();
        self.regex.search_captures(&Input::new(text).range(start..), &mut captures);
        captures.is_match().then(|| (0..groups).map(|group| captures.get_group(group).map(|it| it.range())).collect())
    }
}

fn translate(node: &Node, anchors: &mut Vec<Anchor>) -> Option<Hir> {
    Some(match node {
        Node::Set(set) => Hir::class(Class::Unicode((**set).clone())),
        Node::Sequence(nodes) => Hir::concat(nodes.iter().map(|it| translate(it, anchors)).collect::<Option<_>>()?),
        Node::Either(nodes) => {
            // `Hir::alternation` lifts out a prefix that the branches share, which changes which of them is preferred.
            // A last branch that never matches keeps it from that.
            let branches = nodes.iter().map(|it| translate(it, anchors)).chain([Some(Hir::fail())]);
            Hir::alternation(branches.collect::<Option<_>>()?)
        }
        // The engines differ on a pass that matches nothing.
        Node::Repeat { inner, most, .. } if *most != Some(1) && inner.width().0 == 0 => return None,
        Node::Repeat { inner, least, most, is_greedy } => {
            let sub = translate(inner, anchors)?.into();
            Hir::repetition(Repetition { min: *least, max: *most, greedy: *is_greedy, sub })
        }
        Node::Group(number, inner) => {
            Hir::capture(Capture { index: *number as u32, name: None, sub: translate(inner, anchors)?.into() })
        }
        Node::Anchor(anchor) => {
            anchors.push(*anchor);
            Hir::look(match anchor {
                Anchor::Start => Look::Start,
                Anchor::End | Anchor::LastLineEnd => Look::End,
                Anchor::LineStart => Look::StartLF,
                Anchor::LineEnd => Look::EndLF,
                Anchor::Boundary => Look::WordUnicode,
                Anchor::NotBoundary => Look::WordUnicodeNegate,
                Anchor::SearchStart => return None,
            })
        }
        Node::Apart(..) | Node::Again { .. } | Node::Keep => return None,
    })
}
