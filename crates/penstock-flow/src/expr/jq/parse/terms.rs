//! The grammar of what stands between operators: literals, paths, calls, and the forms that begin with a keyword.

use super::names::Entry;
use super::tokens::{Kind, Token};
use super::{Comma, Parsed, Parser, nested};
use crate::expr::jq::arithmetic;
use crate::expr::jq::tree::{Fold, Id, Term};
use crate::expr::value::{Number, Value};

/// The keywords with which no term begins.
const CONTINUING: &[&str] = &["as", "then", "elif", "else", "end", "catch", "and", "or"];

impl Parser<'_> {
    pub(super) fn literal(&mut self, value: impl Into<Value>) -> Id {
        self.add(Term::Literal(value.into()))
    }

    pub(super) fn term(&mut self) -> Parsed {
        let mut term = nested(|| self.primary())?;
        while let Some(longer) = self.suffix(term)? {
            term = longer;
        }
        Ok(term)
    }

    fn is_at_string(&self) -> bool {
        self.tokens.peek().is("\"") || self.tokens.peek().kind == Kind::Format
    }

    fn suffix(&mut self, target: Id) -> Parsed<Option<Id>> {
        if self.tokens.skip("?") {
            return Ok(Some(self.add(Term::Try { body: target, handler: None })));
        }
        let has_dot = self.tokens.skip(".");
        let key = if self.tokens.skip("[") {
            if self.tokens.skip("]") { None } else { Some(self.subscript()?) }
        } else if has_dot {
            Some(self.quoted_key()?)
        } else if let Some(field) = self.tokens.take_if(Kind::Field) {
            Some(self.literal(&field.text[1..]))
        } else {
            return Ok(None);
        };
        Ok(Some(self.step(target, key)))
    }

    /// An index, or without a key an iteration. A `?` after it covers this step alone.
    fn step(&mut self, target: Id, key: Option<Id>) -> Id {
        let is_optional = self.tokens.skip("?");
        self.add(key.map_or(Term::Iterate { target, is_optional }, |key| Term::Index { target, key, is_optional }))
    }

    /// An index or a slice, after its `[`.
    fn subscript(&mut self) -> Parsed {
        let has_start = !self.tokens.peek().is(":");
        let start = if has_start { self.query(Comma::Joins)? } else { self.literal(Value::Null) };
        if !self.tokens.skip(":") {
            return self.tokens.expect("]").map(|()| start);
        }
        let end = if has_start && self.tokens.skip("]") { self.literal(Value::Null) } else { self.query_before("]")? };
        let entries = vec![(self.literal("start"), Some(start)), (self.literal("end"), Some(end))];
        Ok(self.add(Term::Object(entries)))
    }

    fn primary(&mut self) -> Parsed {
        let token = self.tokens.take();
        match (&token.kind, token.text) {
            (Kind::Number, text) => {
                let number = Number::parse(text).ok_or_else(|| token.instead_of("a number in range"))?;
                Ok(self.literal(number))
            }
            (Kind::Field, text) => {
                let (input, key) = (self.add(Term::Identity), self.literal(&text[1..]));
                Ok(self.step(input, Some(key)))
            }
            (Kind::Variable, _) => Ok(self.names.variable(&token)),
            (Kind::Format, _) if self.tokens.skip("\"") => self.string(Some(&token)),
            (Kind::Word, _) => self.after_word(&token),
            (Kind::Format, _) => self.call(&token),
            (Kind::Symbol, _) => self.after_symbol(&token),
            _ => Err(token.instead_of("a term")),
        }
    }

    fn after_symbol(&mut self, token: &Token<'_>) -> Parsed {
        match token.text {
            "." if self.is_at_string() => {
                let (input, key) = (self.add(Term::Identity), self.quoted_key()?);
                Ok(self.step(input, Some(key)))
            }
            "." => Ok(self.add(Term::Identity)),
            ".." => Ok(self.names.call(&Token { text: "recurse", ..token.clone() }, Vec::new())),
            "\"" => self.string(None),
            "(" => self.query_before(")"),
            "{" => self.object(),
            "[" if self.tokens.skip("]") => Ok(self.literal(Value::array([]))),
            "[" => self.query_before("]").map(|items| self.add(Term::Collect(items))),
            "-" => self.term().map(|operand| self.negated(operand)),
            _ => Err(token.instead_of("a term")),
        }
    }

    fn negated(&mut self, operand: Id) -> Id {
        if let Term::Literal(Value::Number(number)) = self.names.tree.term(operand) {
            return self.literal(number.negated());
        }
        let negate = self.names.builtin("_negate");
        self.add(Term::Pipe(operand, negate))
    }

    fn after_word(&mut self, token: &Token<'_>) -> Parsed {
        match token.text {
            "def" => self.within([], |parser| parser.definition().and_then(|()| parser.query(Comma::Joins))),
            "if" => self.conditional(),
            "reduce" | "foreach" => self.fold(token.is("foreach")),
            "try" => {
                let body = self.term()?;
                let handler = self.tokens.skip("catch").then(|| self.term()).transpose()?;
                Ok(self.add(Term::Try { body, handler }))
            }
            "label" => {
                let name = self.tokens.variable()?;
                self.tokens.expect("|")?;
                let body = self.within([Entry::Label(name.text)], |parser| parser.query(Comma::Joins))?;
                Ok(self.add(Term::Label(body)))
            }
            "break" => {
                let name = self.tokens.variable()?;
                let label = self.names.label(&name);
                let raise = self.names.call(&Token { text: "error", ..token.clone() }, Vec::new());
                Ok(self.add(Term::Pipe(label, raise)))
            }
            word if CONTINUING.contains(&word) && !self.names.is_defined(word) => Err(token.instead_of("a term")),
            _ => self.call(token),
        }
    }

    fn call(&mut self, name: &Token<'_>) -> Parsed {
        let mut args = Vec::new();
        while self.tokens.skip(if args.is_empty() { "(" } else { ";" }) {
            args.push(self.query(Comma::Joins)?);
            if self.tokens.skip(")") {
                break;
            } else if !self.tokens.peek().is(";") {
                return Err(self.tokens.peek().instead_of("`;` or `)`"));
            }
        }
        Ok(self.names.call(name, args))
    }

    /// What follows `if` or `elif`.
    fn conditional(&mut self) -> Parsed {
        let (test, then) = (self.query_before("then")?, self.query(Comma::Joins)?);
        let next = self.tokens.take();
        let otherwise = match next.text {
            "elif" => nested(|| self.conditional())?,
            "else" => self.query_before("end")?,
            "end" => self.add(Term::Identity),
            _ => return Err(next.instead_of("`elif`, `else` or `end`")),
        };
        Ok(self.add(Term::If { test, then, otherwise }))
    }

    fn fold(&mut self, is_foreach: bool) -> Parsed {
        let source = self.operation(0)?;
        self.tokens.expect("as")?;
        let (binder, variables) = self.binder(source)?;
        self.tokens.expect("(")?;
        let start = self.query_before(";")?;
        self.within(variables, |parser| {
            let fold = Fold { binder, start, update: parser.query(Comma::Joins)? };
            if is_foreach && parser.tokens.skip(";") {
                return parser.query_before(")").map(|extract| parser.add(Term::Foreach(fold, extract)));
            }
            parser.tokens.expect(")")?;
            let term = if is_foreach { Term::Foreach(fold, parser.add(Term::Identity)) } else { Term::Reduce(fold) };
            Ok(parser.add(term))
        })
    }

    /// A string, perhaps with a format before it.
    fn quoted_key(&mut self) -> Parsed {
        let format = self.tokens.take_if(Kind::Format);
        if self.tokens.skip("\"") { self.string(format.as_ref()) } else { Err(self.tokens.peek().instead_of("a key")) }
    }

    /// What follows the opening quote.
    fn string(&mut self, format: Option<&Token<'_>>) -> Parsed {
        let mut whole = None;
        while !self.tokens.skip("\"") {
            let part = if let Kind::Text(text) = self.tokens.take().kind {
                self.literal(text)
            } else {
                let inner = self.query_before(")")?;
                let format = match format {
                    Some(format) => self.names.call(format, Vec::new()),
                    None => self.names.builtin("tostring"),
                };
                self.add(Term::Pipe(inner, format))
            };
            whole = Some(whole.map_or(part, |before| self.add(Term::Operate(arithmetic::add, before, part))));
        }
        Ok(whole.unwrap_or_else(|| self.literal("")))
    }

    /// The key of an entry in an object or in its pattern, other than a variable.
    pub(super) fn key(&mut self) -> Parsed {
        if let Some(word) = self.tokens.take_if(Kind::Word) {
            return Ok(self.literal(word.text));
        }
        if self.tokens.skip("(") { self.query_before(")") } else { self.quoted_key() }
    }

    /// After an entry of an object or of its pattern: whether it was the last.
    pub(super) fn closes_object(&mut self) -> Parsed<bool> {
        if !self.tokens.skip(",") && !self.tokens.peek().is("}") {
            return Err(self.tokens.peek().instead_of("`,` or `}`"));
        }
        Ok(self.tokens.skip("}"))
    }

    fn object(&mut self) -> Parsed {
        let (mut entries, mut is_closed) = (Vec::new(), self.tokens.skip("}"));
        while !is_closed {
            entries.push(self.entry()?);
            is_closed = self.closes_object()?;
        }
        Ok(self.add(Term::Object(entries)))
    }

    fn entry(&mut self) -> Parsed<(Id, Option<Id>)> {
        let (is_computed, variable) = (self.tokens.peek().is("("), self.tokens.take_if(Kind::Variable));
        let key = match &variable {
            Some(variable) => self.names.variable(variable),
            None => self.key()?,
        };
        if is_computed || self.tokens.peek().is(":") {
            self.tokens.expect(":")?;
            return Ok((key, Some(self.query(Comma::Ends)?)));
        }
        Ok(match variable {
            Some(variable) => (self.literal(&variable.text[1..]), Some(key)),
            None => (key, None),
        })
    }
}
