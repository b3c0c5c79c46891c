//! Cuts a statement into tokens, and runs of tokens at their top level.

pub(super) type Tokens<'a> = &'a [&'a str];

/// Names in lower case and without their quotes, parameters, and signs. A string is a lone `'`. Comments are left out.
fn scan(query: &str) -> Vec<String> {
    let is_in_word = |it: char| it.is_alphanumeric() || "_$?".contains(it);
    let is_in_operator = |it: char| "=<>!".contains(it);
    let (mut tokens, lower) = (Vec::new(), query.to_ascii_lowercase());
    let mut rest = lower.trim_start();
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let until = |end| after.split_once(end).unwrap_or((after, ""));
        let run = |is_in: &dyn Fn(char) -> bool| rest.split_at(rest.find(|it| !is_in(it)).unwrap_or(rest.len()));
        let (token, tail) = match first {
            '-' if after.starts_with('-') => ("", until("\n").1),
            '/' if after.starts_with('*') => ("", until("*/").1),
            '\'' => ("'", until("'").1),
            '"' => until("\""),
            '`' => until("`"),
            '[' => until("]"),
            _ if is_in_word(first) => run(&is_in_word),
            _ if is_in_operator(first) => run(&is_in_operator),
            _ => rest.split_at(first.len_utf8()),
        };
        tokens.extend(Some(token.to_owned()).filter(|token| !token.is_empty()));
        rest = tail.trim_start();
    }
    tokens
}

/// As `scan`, with each bare `?` numbered.
pub(super) fn of(query: &str) -> Vec<String> {
    let (mut tokens, mut highest) = (scan(query), 0);
    for token in tokens.iter_mut().filter(|token| token.starts_with('?')) {
        match token[1..].parse::<usize>() {
            Ok(number) => highest = highest.max(number),
            Err(_) => {
                highest = highest.saturating_add(1);
                *token = format!("?{highest}");
            }
        }
    }
    tokens
}

/// The tokens before the first of `ends` that is outside brackets and `CASE`, or before an unmatched `)`; and the rest.
pub(super) fn until<'a>(tokens: Tokens<'a>, ends: &[&str]) -> (Tokens<'a>, Tokens<'a>) {
    let (mut brackets, mut cases) = (0, 0);
    for (at, token) in tokens.iter().enumerate() {
        match *token {
            ")" if brackets == 0 => return tokens.split_at(at),
            _ if brackets == 0 && cases == 0 && ends.contains(token) => return tokens.split_at(at),
            "(" => brackets += 1,
            ")" => brackets -= 1,
            "case" => cases += 1,
            "end" if cases > 0 => cases -= 1,
            _ => {}
        }
    }
    (tokens, &[])
}

/// The runs between commas.
pub(super) fn items(mut tokens: Tokens<'_>) -> Vec<Tokens<'_>> {
    let mut items = Vec::new();
    loop {
        let (item, rest) = until(tokens, &[","]);
        items.push(item);
        let [",", rest @ ..] = rest else { return items };
        tokens = rest;
    }
}

/// What is in the brackets that the tokens begin with, and the tokens after those.
pub(super) fn bracketed(tokens: Tokens<'_>) -> Option<(Tokens<'_>, Tokens<'_>)> {
    let (inner, rest) = until(tokens.strip_prefix(&["("])?, &[]);
    Some((inner, rest.strip_prefix(&[")"])?))
}
