//! What follows a backslash in a pattern. A letter that means nothing there stands for itself, as in `\h` and `\pL`.

use regex_syntax::hir::ClassUnicode;

use super::{Anchor, Node, Parsed, Parser, Subsearch, unsupported};
use crate::expr::jq::regex::classes;

pub(super) enum Escaped {
    Letter(char),
    Set(ClassUnicode),
}

impl Parser<'_> {
    /// Outside brackets.
    pub(super) fn escape(&mut self) -> Parsed {
        if let Some(group) = self.group_number() {
            return Ok(self.back_reference(vec![group]));
        }
        let letter = self.letter().ok_or("end pattern at escape")?;
        Ok(match letter {
            'A' => Node::Anchor(Anchor::Start),
            'z' => Node::Anchor(Anchor::End),
            'Z' => Node::Anchor(Anchor::LastLineEnd),
            'b' => Node::Anchor(Anchor::Boundary),
            'B' => Node::Anchor(Anchor::NotBoundary),
            'G' => Node::Anchor(Anchor::SearchStart),
            'K' => Node::Keep,
            'N' | 'O' => self.dot(letter == 'O')?,
            'R' => {
                let pair = Node::Sequence(vec![self.literal('\r')?, self.literal('\n')?]);
                let single = self.set(classes::of([('\n', '\r'), ('\u{85}', '\u{85}'), ('\u{2028}', '\u{2029}')]))?;
                Node::Subsearch(Subsearch::Atomic, Node::Either(vec![pair, single]).into())
            }
            'k' if self.skip("<") => self.reference(">")?,
            'k' if self.skip("'") => self.reference("'")?,
            'g' if self.rest.starts_with(['<', '\'']) => unsupported("a call of a group, `\\g<…>`,")?,
            'X' | 'y' | 'Y' => unsupported(format_args!("`\\{letter}`"))?,
            _ => match self.escaped(letter, false)? {
                Escaped::Letter(letter) => self.literal(letter)?,
                Escaped::Set(set) => self.set(set)?,
            },
        })
    }

    fn back_reference(&self, groups: Vec<usize>) -> Node {
        Node::BackReference { groups, ignores_case: self.modes.ignores_case }
    }

    /// Two or more digits that number no group so far are a character in octal.
    fn group_number(&mut self) -> Option<usize> {
        let after = self.rest.trim_start_matches(|it: char| it.is_ascii_digit());
        let digits = &self.rest[..self.rest.len() - after.len()];
        let number = digits.parse().ok().filter(|it| !digits.starts_with('0') && *it <= self.names.len().max(9))?;
        self.rest = after;
        Some(number)
    }

    /// What follows `\k<`: a name, a number, or a negative number that counts back.
    fn reference(&mut self, closing: &str) -> Parsed {
        let name = self.until(closing).ok_or("invalid backref number/name")?;
        let groups = match name.parse::<isize>() {
            Ok(back @ ..0) => Vec::from_iter((self.names.len() + 1).checked_add_signed(back)),
            Ok(_) if name.starts_with('+') => return unsupported("a reference that counts forward"),
            Ok(number) => vec![number.unsigned_abs()],
            Err(_) => (1..).zip(&self.names).filter(|it| it.1.as_deref() == Some(name)).map(|it| it.0).collect(),
        };
        self.ranges += self.names.len();
        if groups.first().is_none_or(|group| *group == 0) || self.ranges > super::MAX_RANGES {
            return Err(format!("undefined name <{name}> reference"));
        }
        Ok(self.back_reference(groups))
    }

    /// The escapes that stand for characters, within brackets too.
    pub(super) fn escaped(&mut self, letter: char, is_in_brackets: bool) -> Parsed<Escaped> {
        if let Some(set) = classes::shorthand(letter, is_in_brackets) {
            return Ok(Escaped::Set(set));
        }
        Ok(Escaped::Letter(match letter {
            'p' | 'P' if self.skip("{") => {
                let is_negated = self.skip("^") != (letter == 'P');
                let name = self.until("}").ok_or("end pattern with unmatched parenthesis")?;
                let set =
                    classes::property(name).ok_or_else(|| format!("invalid character property name {{{name}}}"))?;
                return Ok(Escaped::Set(classes::negated_if(is_negated, set)));
            }
            'a' => '\x07',
            'b' => '\x08',
            'e' => '\x1b',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'c' => match self.letter().filter(|it| it.is_ascii() && *it != '\\').ok_or("end pattern at control")? {
                '?' => '\x7f',
                letter => (letter as u8 & 0x1f).into(),
            },
            'x' | 'u' if self.skip("{") => self.code_point(16)?,
            'o' if self.skip("{") => self.code_point(8)?,
            'u' => self.four_digits()?.unwrap_or('u'),
            'x' => self.byte(0, 16)?,
            '0'..='7' => self.byte(letter as u32 - '0' as u32, 8)?,
            _ => letter,
        }))
    }

    fn code_point(&mut self, radix: u32) -> Parsed<char> {
        let code = self.until("}").and_then(|digits| u32::from_str_radix(digits, radix).ok());
        Ok(code.and_then(char::from_u32).ok_or("invalid code point value")?)
    }

    /// The character of `\u00e9`. jq reads that as the text `u00e9`, so `[\u0000-\u001F]` matches most of ASCII there.
    fn four_digits(&mut self) -> Parsed<Option<char>> {
        let digits = self.rest.get(..4).filter(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()));
        let Some(code) = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok()) else { return Ok(None) };
        self.rest = &self.rest[4..];
        char::from_u32(code).map_or_else(|| unsupported("a surrogate, in place of `\\x{…}`,"), |it| Ok(Some(it)))
    }

    /// Reads up to two more digits.
    fn byte(&mut self, mut byte: u32, radix: u32) -> Parsed<char> {
        for digit in self.rest.chars().take(2).map_while(|it| it.to_digit(radix)) {
            (byte, self.rest) = (byte * radix + digit, &self.rest[1..]);
        }
        char::from_u32(byte)
            .filter(char::is_ascii)
            .map_or_else(|| unsupported("a byte beyond ASCII, in place of `\\x{…}`,"), Ok)
    }
}
