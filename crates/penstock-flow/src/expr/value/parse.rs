//! Builds a value from JSON text, and stops as soon as it is past a limit.
//!
//! The lexer is hifijson's. `serde_json` gives a number's text only under a feature that would also change how every
//! other crate of a program reads JSON.

use std::fmt::Display;

use hifijson::num::LexWrite;
use hifijson::str::LexAlloc;
use hifijson::token::Lex;
use hifijson::{Expect, SliceLexer};
use serde::de::Error;

use super::{Array, NODE_SIZE, Number, Object, Oversized, Value};
use crate::expr::jq::meter::{self, Stop};

struct Problem(String);

impl Problem {
    fn of(cause: impl Display) -> Self {
        Self(cause.to_string())
    }

    /// Within an expression this stops the evaluation, so that `try fromjson` cannot take a limit for invalid JSON.
    fn past(limit: Oversized) -> Self {
        meter::stop(Stop::Value(limit));
        Self::of(limit)
    }
}

impl From<Expect> for Problem {
    fn from(expected: Expect) -> Self {
        Self::of(match expected {
            Expect::Value | Expect::ValueOrEnd => "expected a value",
            Expect::CommaOrEnd => "expected `,` or a closing bracket",
            Expect::String => "expected a key in double quotes",
            Expect::Colon => "expected `:`",
            Expect::Eof => "trailing characters",
        })
    }
}

pub(super) fn parse(json: &[u8], max_size: usize, max_depth: usize) -> Result<Value, serde_json::Error> {
    let (mut lexer, mut builder) = (SliceLexer::new(json), Builder { max_size, max_depth, size: 0 });
    lexer.exactly_one(Lex::ws_peek, |next, lexer| builder.value(next, lexer, 0)).map_err(|Problem(problem)| {
        let (read, rest) = json.split_at(json.len() - lexer.as_slice().len());
        let line = 1 + read.iter().filter(|byte| **byte == b'\n').count();
        let column = read.iter().rev().take_while(|byte| **byte != b'\n').count() + usize::from(!rest.is_empty());
        Error::custom(format_args!("{problem} at line {line} column {column}"))
    })
}

struct Builder {
    max_size: usize,
    max_depth: usize,
    size: usize,
}

impl Builder {
    fn count(&mut self, bytes: usize) -> Result<(), Problem> {
        self.size = self.size.saturating_add(bytes);
        if self.size > self.max_size { Err(Problem::past(Oversized::Size(self.max_size))) } else { Ok(()) }
    }

    /// `next` is the value's first byte, which the lexer has not yet taken.
    fn value(&mut self, next: u8, lexer: &mut SliceLexer<'_>, depth: usize) -> Result<Value, Problem> {
        let scalar = match next {
            b'[' | b'{' if depth >= self.max_depth => return Err(Problem::past(Oversized::Depth(self.max_depth))),
            b'[' => return self.array(lexer.discarded(), depth + 1),
            b'{' => return self.object(lexer.discarded(), depth + 1),
            b'"' => Value::from(&*lexer.discarded().str_string().map_err(Problem::of)?),
            b'-' | b'0'..=b'9' => {
                let (text, _) = lexer.num_string().validated().map_err(Problem::of)?;
                Number::parse(text).ok_or_else(|| Problem::of("number out of range"))?.into()
            }
            _ => lexer.null_or_bool().ok_or(Expect::Value)?.map_or(Value::Null, Value::Bool),
        };
        self.count(scalar.size()).map(|()| scalar)
    }

    fn array(&mut self, lexer: &mut SliceLexer<'_>, depth: usize) -> Result<Value, Problem> {
        self.count(NODE_SIZE)?;
        let mut array = Array::default();
        lexer.seq(b']', Lex::ws_peek, |next, lexer| self.value(next, lexer, depth).map(|item| array.push(item)))?;
        Ok(array.into())
    }

    fn object(&mut self, lexer: &mut SliceLexer<'_>, depth: usize) -> Result<Value, Problem> {
        self.count(NODE_SIZE)?;
        let mut object = Object::default();
        lexer.seq(b'}', Lex::ws_peek, |next, lexer| {
            lexer.expect(|_| Some(next), b'"').ok_or(Expect::String)?;
            let key = lexer.str_string().map_err(Problem::of)?;
            self.count(NODE_SIZE + key.len())?;
            lexer.expect(Lex::ws_peek, b':').ok_or(Expect::Colon)?;
            let next = lexer.ws_peek().ok_or(Expect::Value)?;
            self.value(next, lexer, depth).map(|value| object.insert(key.as_ref().into(), value))
        })?;
        Ok(object.into())
    }
}
