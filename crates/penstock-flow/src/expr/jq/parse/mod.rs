//! jq's grammar, from a whole expression down to its operators.
//!
//! It also takes a few forms that jq refuses, such as `a < b == c` and `.a?//1`, because stored flows may have them.

mod names;
mod patterns;
mod terms;
mod tokens;

use self::names::{Entry, Names};
use self::tokens::{Kind, Tokens};
use super::tree::{Id, Operator, Parameter, Term};
use super::{CompileError, Program, arithmetic};

pub(super) use self::names::signatures;

type Parsed<T = Id> = Result<T, CompileError>;

pub(super) fn program(code: &str, in_scope: Option<&[&str]>) -> Result<Program, Vec<CompileError>> {
    let tokens = Tokens::of(code).map_err(|error| vec![error])?;
    let mut parser = Parser { tokens, names: Names::of_program(code, in_scope) };
    let root = parser.whole().map_err(|error| vec![error])?;
    parser.names.into_program(root)
}

/// Parses a text that has only definitions.
fn library(code: &'static str) -> Parsed<Names<'static>> {
    let mut parser = Parser { tokens: Tokens::of(code)?, names: Names::of_library(code) };
    while parser.tokens.skip("def") {
        parser.definition()?;
    }
    parser.end().map(|()| parser.names)
}

/// Runs a rule that may recurse, on more stack if little is left.
fn nested<T>(rule: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(64 << 10, 1 << 20, rule)
}

#[derive(Clone, Copy)]
enum Infix {
    Alternative,
    Assign(Option<Operator>),
    Update,
    Or,
    And,
    Operate(Operator),
}

/// An operator's meaning, and how tightly it binds.
fn infix(symbol: &str) -> Option<(Infix, u8)> {
    Some(match symbol {
        "//" => (Infix::Alternative, 0),
        "=" => (Infix::Assign(None), 1),
        "|=" => (Infix::Update, 1),
        "//=" => (Infix::Assign(Some(|old, new| Ok(if old.is_truthy() { old } else { new }))), 1),
        "+=" => (Infix::Assign(Some(arithmetic::add)), 1),
        "-=" => (Infix::Assign(Some(arithmetic::subtract)), 1),
        "*=" => (Infix::Assign(Some(arithmetic::multiply)), 1),
        "/=" => (Infix::Assign(Some(arithmetic::divide)), 1),
        "%=" => (Infix::Assign(Some(arithmetic::remainder)), 1),
        "or" => (Infix::Or, 2),
        "and" => (Infix::And, 3),
        "==" => (Infix::Operate(|a, b| Ok(arithmetic::is_equal(&a, &b).into())), 4),
        "!=" => (Infix::Operate(|a, b| Ok((!arithmetic::is_equal(&a, &b)).into())), 4),
        "<" => (Infix::Operate(|a, b| Ok(arithmetic::compare(&a, &b).is_lt().into())), 5),
        "<=" => (Infix::Operate(|a, b| Ok(arithmetic::compare(&a, &b).is_le().into())), 5),
        ">" => (Infix::Operate(|a, b| Ok(arithmetic::compare(&a, &b).is_gt().into())), 5),
        ">=" => (Infix::Operate(|a, b| Ok(arithmetic::compare(&a, &b).is_ge().into())), 5),
        "+" => (Infix::Operate(arithmetic::add), 6),
        "-" => (Infix::Operate(arithmetic::subtract), 6),
        "*" => (Infix::Operate(arithmetic::multiply), 7),
        "/" => (Infix::Operate(arithmetic::divide), 7),
        "%" => (Infix::Operate(arithmetic::remainder), 7),
        _ => return None,
    })
}

/// Whether a comma joins results, or ends the term as it does in an object.
#[derive(Clone, Copy, PartialEq)]
enum Comma {
    Joins,
    Ends,
}

struct Parser<'s> {
    tokens: Tokens<'s>,
    names: Names<'s>,
}

impl<'s> Parser<'s> {
    fn add(&mut self, term: Term) -> Id {
        self.names.tree.add(term)
    }

    fn whole(&mut self) -> Parsed {
        if self.tokens.skip("module") {
            self.query_before(";")?;
        }
        let first = self.tokens.peek();
        if first.is("import") || first.is("include") {
            return Err(first.error("jq modules are not supported".to_owned(), None));
        }
        let root = self.query(Comma::Joins)?;
        self.end().map(|()| root)
    }

    fn end(&self) -> Parsed<()> {
        let next = self.tokens.peek();
        if next.kind == Kind::End { Ok(()) } else { Err(next.unexpected()) }
    }

    fn query_before(&mut self, closing: &str) -> Parsed {
        let query = self.query(Comma::Joins)?;
        self.tokens.expect(closing).map(|()| query)
    }

    fn query(&mut self, comma: Comma) -> Parsed {
        let left = nested(|| self.list(comma))?;
        if !self.tokens.skip("|") {
            return Ok(left);
        }
        let right = nested(|| self.query(comma))?;
        Ok(self.add(Term::Pipe(left, right)))
    }

    /// It nests to the right, so that running a long list takes no stack.
    fn list(&mut self, comma: Comma) -> Parsed {
        let (mut earlier, mut last) = (Vec::new(), self.binding(comma)?);
        while comma == Comma::Joins && self.tokens.skip(",") {
            earlier.push(std::mem::replace(&mut last, self.binding(comma)?));
        }
        Ok(earlier.into_iter().rfold(last, |rest, item| self.add(Term::Comma(item, rest))))
    }

    fn binding(&mut self, comma: Comma) -> Parsed {
        let source = self.operation(0)?;
        if !self.tokens.skip("as") {
            return Ok(source);
        }
        let (binder, variables) = self.binder(source)?;
        self.tokens.expect("|")?;
        let body = self.within(variables, |parser| parser.query(comma))?;
        Ok(self.add(Term::Bind(binder, body)))
    }

    /// Operators that bind at least so tightly.
    fn operation(&mut self, loosest: u8) -> Parsed {
        let mut left = self.term()?;
        while let Some((operator, strength)) = infix(self.tokens.peek().text).filter(|it| it.1 >= loosest) {
            self.tokens.take();
            let groups_right = matches!(operator, Infix::Alternative | Infix::Assign(_) | Infix::Update);
            let right = nested(|| self.operation(strength + u8::from(!groups_right)))?;
            left = self.joined(operator, left, right);
        }
        Ok(left)
    }

    fn joined(&mut self, operator: Infix, left: Id, right: Id) -> Id {
        let term = match operator {
            Infix::Alternative => Term::Alternative(left, right),
            Infix::Assign(operator) => Term::Assign { target: left, operator, value: right },
            Infix::Update => Term::Update { target: left, change: right },
            Infix::Operate(operator) => Term::Operate(operator, left, right),
            Infix::Or | Infix::And => {
                let [yes, no] = [true, false].map(|flag| self.add(Term::Literal(flag.into())));
                let right = self.add(Term::If { test: right, then: yes, otherwise: no });
                let (then, otherwise) = if let Infix::Or = operator { (yes, right) } else { (right, no) };
                Term::If { test: left, then, otherwise }
            }
        };
        self.add(term)
    }

    /// Runs a rule with more names in scope.
    fn within<T>(&mut self, entries: impl IntoIterator<Item = Entry<'s>>, rule: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.names.scope.len();
        self.names.scope.extend(entries);
        let parsed = rule(self);
        self.names.scope.truncate(outer);
        parsed
    }

    /// What follows `def`. The function stays in scope.
    fn definition(&mut self) -> Parsed<()> {
        let name = self.tokens.take();
        if !matches!(name.kind, Kind::Word | Kind::Format) {
            return Err(name.instead_of("a name"));
        }
        let (mut parameters, mut entries) = (Vec::new(), Vec::new());
        while self.tokens.skip(if parameters.is_empty() { "(" } else { ";" }) {
            let token = self.tokens.take();
            let bare = token.text.trim_start_matches('$');
            let parameter = match token.kind {
                Kind::Word => Parameter::Filter,
                Kind::Variable if self.tokens.ahead().any(|later| later.is(bare)) => Parameter::Both,
                Kind::Variable => Parameter::Value,
                _ => return Err(token.instead_of("a parameter")),
            };
            entries.extend((parameter != Parameter::Value).then_some(Entry::Filter(bare)));
            entries.extend((parameter != Parameter::Filter).then_some(Entry::Variable(token.text)));
            parameters.push(parameter);
        }
        if !parameters.is_empty() {
            self.tokens.expect(")")?;
        }
        self.tokens.expect(":")?;
        let function = self.names.tree.declare(name.text, parameters);
        self.names.scope.push(Entry::Function(function));
        let body = self.within(entries, |parser| parser.query_before(";"))?;
        self.names.tree.define(function, body);
        Ok(())
    }
}
