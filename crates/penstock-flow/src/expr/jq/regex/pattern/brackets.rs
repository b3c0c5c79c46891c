//! A set of characters in brackets. Sets do not nest and have no operators, so `[` and `&&` are plain there.

use regex_syntax::hir::ClassUnicode;

use super::escapes::Escaped;
use super::{Parsed, Parser};
use crate::expr::jq::meter;
use crate::expr::jq::regex::classes;

impl Parser<'_> {
    /// What follows `[`.
    pub(super) fn brackets(&mut self) -> Parsed {
        let is_negated = self.skip("^");
        if self.rest.strip_prefix(']').is_some_and(|rest| !rest.contains(']')) {
            return Err("empty char-class".to_owned());
        }
        let (mut set, mut is_first) = (ClassUnicode::empty(), true);
        while std::mem::take(&mut is_first) || !self.skip("]") {
            let more = match self.member()? {
                Escaped::Set(set) => set,
                Escaped::Letter(first) => classes::of([(first, self.range_end(first)?)]),
            };
            meter::charge((set.ranges().len() + more.ranges().len()) / 8);
            set.union(&more);
        }
        let set = if self.modes.ignores_case { classes::folded(set) } else { set };
        self.set(classes::negated_if(is_negated, set))
    }

    fn range_end(&mut self, first: char) -> Parsed<char> {
        if self.rest.starts_with("-]") || !self.skip("-") {
            return Ok(first);
        }
        match self.member()? {
            Escaped::Letter(last) if last >= first => Ok(last),
            Escaped::Letter(_) => Err("empty range in char class".to_owned()),
            Escaped::Set(_) => Err("char-class value at end of range".to_owned()),
        }
    }

    fn member(&mut self) -> Parsed<Escaped> {
        if let Some(inside) = self.rest.strip_prefix("[:") {
            let name = inside.strip_prefix('^').unwrap_or(inside);
            let after = name.trim_start_matches(char::is_alphabetic);
            if let Some(rest) = after.strip_prefix(":]").filter(|_| after.len() < name.len()) {
                let set = classes::posix(&name[..name.len() - after.len()]).ok_or("invalid POSIX bracket type")?;
                self.rest = rest;
                return Ok(Escaped::Set(classes::negated_if(inside.starts_with('^'), set)));
            }
        }
        match self.letter().ok_or("premature end of char-class")? {
            '\\' => self.letter().ok_or("end pattern at escape".to_owned()).and_then(|it| self.escaped(it, true)),
            letter => Ok(Escaped::Letter(letter)),
        }
    }
}
