//! The grammar of what follows `as`. A pattern becomes a list of picks, each from the value or from an earlier pick.

use super::names::Entry;
use super::tokens::Kind;
use super::{Parsed, Parser, nested};
use crate::expr::jq::tree::{Binder, Id, Pattern, Pick, Term};

/// A pattern as it was written. Its parts are in the order in which jq picks them.
struct Shape<'s> {
    variable: Option<&'s str>,
    parts: Vec<(Id, Shape<'s>)>,
}

impl<'s> Shape<'s> {
    /// Its picks, and the number of the pick for each variable.
    fn flattened(self) -> (Vec<Pick>, Vec<(&'s str, usize)>) {
        let (mut picks, mut variables, mut left) = (Vec::new(), Vec::new(), vec![(None, self)]);
        while let Some((pick, mut shape)) = left.pop() {
            picks.extend(pick);
            let from = picks.len();
            variables.extend(shape.variable.map(|name| (name, from)));
            left.extend(shape.parts.drain(..).rev().map(|(part, shape)| (Some(Pick { from, part }), shape)));
        }
        (picks, variables)
    }
}

impl<'s> Parser<'s> {
    /// Also gives the variables that it binds.
    pub(super) fn binder(&mut self, source: Id) -> Parsed<(Binder, Vec<Entry<'s>>)> {
        let mut alternatives = vec![self.pattern()?.flattened()];
        while self.tokens.skip("?") {
            self.tokens.expect("//")?;
            alternatives.push(self.pattern()?.flattened());
        }
        let mut names = Vec::from_iter(alternatives.iter().flat_map(|it| &it.1).map(|(name, _)| *name));
        names.sort_unstable();
        names.dedup();
        match &mut alternatives[..] {
            [(picks, _)] if picks.is_empty() => alternatives.clear(),
            // Of two variables with one name, jq keeps the first in a lone pattern, and otherwise the last.
            [(_, variables)] => variables.reverse(),
            _ => {}
        }
        let patterns = alternatives.into_iter().map(|(picks, variables)| {
            let pick_of = |name: &&str| variables.iter().rfind(|it| it.0 == *name).map(|it| it.1);
            Pattern { picks, variables: names.iter().map(pick_of).collect() }
        });
        Ok((Binder { source, patterns: patterns.collect() }, names.into_iter().map(Entry::Variable).collect()))
    }

    fn pattern(&mut self) -> Parsed<Shape<'s>> {
        let token = self.tokens.take();
        if token.kind == Kind::Variable {
            Ok(Shape { variable: Some(token.text), parts: Vec::new() })
        } else if token.is("[") {
            nested(|| self.item_patterns())
        } else if token.is("{") {
            nested(|| self.entry_patterns())
        } else {
            Err(token.instead_of("a pattern"))
        }
    }

    /// `.[key]`
    fn index_input(&mut self, key: Id) -> Id {
        let target = self.add(Term::Identity);
        self.add(Term::Index { target, key, is_optional: false })
    }

    fn item_patterns(&mut self) -> Parsed<Shape<'s>> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.tokens.skip(",") {
            let index = self.literal(parts.len());
            parts.push((self.index_input(index), self.pattern()?));
        }
        parts.reverse();
        self.tokens.expect("]").map(|()| Shape { variable: None, parts })
    }

    fn entry_patterns(&mut self) -> Parsed<Shape<'s>> {
        let mut parts = Vec::new();
        while parts.is_empty() || !self.closes_object()? {
            let variable = self.tokens.take_if(Kind::Variable).map(|token| token.text);
            let key = match variable {
                Some(name) => self.literal(&name[1..]),
                None => self.key()?,
            };
            let part = self.index_input(key);
            parts.extend(variable.map(|_| (part, Shape { variable, parts: Vec::new() })));
            if variable.is_none() || self.tokens.peek().is(":") {
                self.tokens.expect(":")?;
                parts.push((part, self.pattern()?));
            }
        }
        Ok(Shape { variable: None, parts })
    }
}

/// In a loop, because a pattern can nest too deeply to drop by recursion.
impl Drop for Shape<'_> {
    fn drop(&mut self) {
        while let Some((_, mut inner)) = self.parts.pop() {
            self.parts.append(&mut inner.parts);
        }
    }
}
