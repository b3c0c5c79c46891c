//! Splits an expression into tokens, and reads them in order.

use std::ops::Range;

use super::Parsed;
use crate::expr::jq::CompileError;

/// Longer ones come first.
const SYMBOLS: &[&str] = &[
    "//=", "//", "|=", "+=", "-=", "*=", "/=", "%=", "==", "!=", "<=", ">=", "..", ".", "?", "=", ";", ",", ":", "|",
    "+", "-", "*", "/", "%", "<", ">", "(", ")", "[", "]", "{", "}", "\"",
];

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Word,
    /// `.name`
    Field,
    /// `$name`
    Variable,
    /// `@name`
    Format,
    Number,
    /// Also a string's quotes, and the `\(` within it.
    Symbol,
    /// A stretch of a string, with its escapes decoded.
    Text(String),
    End,
}

#[derive(Clone)]
pub(super) struct Token<'s> {
    pub kind: Kind,
    pub text: &'s str,
    pub start: usize,
}

impl Token<'_> {
    pub fn is(&self, text: &str) -> bool {
        self.text == text && matches!(self.kind, Kind::Word | Kind::Symbol)
    }

    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    pub fn error(&self, message: String, help: Option<String>) -> CompileError {
        CompileError { span: self.span(), message, help }
    }

    fn name(&self) -> String {
        if self.text.is_empty() { "the end".to_owned() } else { format!("`{}`", self.text) }
    }

    pub fn instead_of(&self, expected: &str) -> CompileError {
        self.error(format!("invalid jq: expected {expected}, found {}", self.name()), None)
    }

    pub fn unexpected(&self) -> CompileError {
        let help = (self.text == "'").then(|| "strings in jq take double quotes".to_owned());
        self.error(format!("invalid jq: unexpected {}", self.name()), help)
    }
}

pub(super) struct Tokens<'s> {
    /// The next one is last.
    left: Vec<Token<'s>>,
    end: Token<'s>,
}

impl<'s> Tokens<'s> {
    pub fn of(code: &'s str) -> Parsed<Self> {
        let mut lexer = Lexer { code, at: 0, tokens: Vec::new() };
        lexer.all()?;
        lexer.tokens.reverse();
        Ok(Self { left: lexer.tokens, end: Token { kind: Kind::End, text: "", start: code.len() } })
    }

    pub fn ahead(&self) -> impl Iterator<Item = &Token<'s>> {
        self.left.iter().rev()
    }

    pub fn peek(&self) -> &Token<'s> {
        self.left.last().unwrap_or(&self.end)
    }

    pub fn take(&mut self) -> Token<'s> {
        self.left.pop().unwrap_or_else(|| self.end.clone())
    }

    pub fn take_if(&mut self, kind: Kind) -> Option<Token<'s>> {
        self.left.pop_if(|token| token.kind == kind)
    }

    pub fn skip(&mut self, text: &str) -> bool {
        self.left.pop_if(|token| token.is(text)).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.skip(text) { Ok(()) } else { Err(self.peek().instead_of(&format!("`{text}`"))) }
    }

    pub fn variable(&mut self) -> Parsed<Token<'s>> {
        self.take_if(Kind::Variable).ok_or_else(|| self.peek().instead_of("a variable"))
    }
}

struct Lexer<'s> {
    code: &'s str,
    at: usize,
    tokens: Vec<Token<'s>>,
}

impl<'s> Lexer<'s> {
    fn rest(&self) -> &'s str {
        &self.code[self.at..]
    }

    fn push(&mut self, kind: Kind, length: usize) {
        self.tokens.push(Token { kind, text: &self.rest()[..length], start: self.at });
        self.at += length;
    }

    /// The next character, for an error.
    fn here(&self) -> Token<'s> {
        let length = self.rest().chars().next().map_or(0, char::len_utf8);
        Token { kind: Kind::Symbol, text: &self.rest()[..length], start: self.at }
    }

    fn all(&mut self) -> Parsed<()> {
        // For each open parenthesis, whether it is within a string.
        let mut open = Vec::new();
        loop {
            self.at = self.code.len() - after_space(self.rest()).len();
            let rest = self.rest();
            if rest.is_empty() {
                return Ok(());
            }
            let (kind, length) = token_in(rest).ok_or_else(|| self.here().unexpected())?;
            self.push(kind, length);
            let is_in_string = match &rest[..length] {
                "\"" => true,
                ")" => open.pop() == Some(true),
                "(" => {
                    open.push(false);
                    false
                }
                _ => false,
            };
            if is_in_string {
                self.text()?;
                let is_interrupted = self.rest().starts_with('\\');
                self.push(Kind::Symbol, if is_interrupted { 2 } else { 1 });
                open.extend(is_interrupted.then_some(true));
            }
        }
    }

    /// Reads a string up to its closing quote or its next `\(`.
    fn text(&mut self) -> Parsed<()> {
        let (start, mut text) = (self.at, String::new());
        while !self.rest().starts_with('"') && !self.rest().starts_with("\\(") {
            let letter = self.rest().chars().next().ok_or_else(|| self.here().instead_of("a closing quote"))?;
            self.at += letter.len_utf8();
            text.push(if letter == '\\' { self.escape()? } else { letter });
        }
        if !text.is_empty() {
            self.tokens.push(Token { kind: Kind::Text(text), text: &self.code[start..self.at], start });
        }
        Ok(())
    }

    fn escape(&mut self) -> Parsed<char> {
        let unit = |text: &str| {
            let digits = text.get(..4).filter(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()))?;
            u16::from_str_radix(digits, 16).ok()
        };
        let (letter, length) = match self.rest().chars().next() {
            Some(letter @ ('"' | '\\' | '/')) => (letter, 1),
            Some('b') => ('\x08', 1),
            Some('f') => ('\x0c', 1),
            Some('n') => ('\n', 1),
            Some('r') => ('\r', 1),
            Some('t') => ('\t', 1),
            Some('u') => {
                let second = self.rest().get(5..).and_then(|it| it.strip_prefix("\\u")).and_then(unit);
                let units = unit(&self.rest()[1..]).map(|first| [first].into_iter().chain(second));
                let letter = units.and_then(|units| char::decode_utf16(units).next()?.ok());
                let letter = letter.ok_or_else(|| self.here().instead_of("a character in four hexadecimal digits"))?;
                (letter, 6 * letter.len_utf16() - 1)
            }
            _ => return Err(self.here().instead_of("a string escape sequence")),
        };
        self.at += length;
        Ok(letter)
    }
}

/// A comment goes on to the next line if its own ends with an odd number of backslashes.
fn after_space(mut rest: &str) -> &str {
    let mut is_continued = false;
    while is_continued || rest.trim_start().starts_with('#') {
        let (line, after) = if is_continued { rest } else { rest.trim_start() }.split_once('\n').unwrap_or_default();
        is_continued = line.trim_end_matches('\r').bytes().rev().take_while(|it| *it == b'\\').count() % 2 == 1;
        rest = after;
    }
    rest.trim_start()
}

/// The kind and length of the token with which `code` begins.
fn token_in(code: &str) -> Option<(Kind, usize)> {
    let prefixed = [("", Kind::Word), (".", Kind::Field), ("$", Kind::Variable), ("@", Kind::Format)];
    let name = prefixed.into_iter().find_map(|(prefix, kind)| {
        let name = code.strip_prefix(prefix)?;
        let length = name.bytes().take_while(|it| it.is_ascii_alphanumeric() || *it == b'_').count();
        (length > 0 && digits_in(name) == 0).then_some((kind, prefix.len() + length))
    });
    let symbol = || SYMBOLS.iter().find(|symbol| code.starts_with(**symbol)).map(|it| (Kind::Symbol, it.len()));
    name.or_else(|| number_in(code).map(|length| (Kind::Number, length))).or_else(symbol)
}

fn digits_in(code: &str) -> usize {
    code.bytes().take_while(u8::is_ascii_digit).count()
}

fn number_in(code: &str) -> Option<usize> {
    let whole = digits_in(code);
    let fraction = code[whole..].strip_prefix('.').map(digits_in);
    let length = whole + fraction.map_or(0, |digits| 1 + digits);
    let exponent = code[length..].strip_prefix(['e', 'E']).map(|it| it.strip_prefix(['+', '-']).unwrap_or(it));
    let end = exponent.filter(|it| digits_in(it) > 0).map_or(length, |it| code.len() - it.len() + digits_in(it));
    (whole + fraction.unwrap_or(0) > 0).then_some(end)
}
