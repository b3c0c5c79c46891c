//! Reads just enough of a shell command to tell how its `arguments` reach it.

/// What becomes of the arguments that a command is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ArgumentUse {
    /// The command reads them itself, as with `$1`.
    Read,
    /// It is one simple command, which is run with `"$@"` at its end.
    Appended,
    Ignored,
}

/// What a character stands inside.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    DoubleQuotes,
    Backticks,
    Parentheses,
    Braces,
}

pub(crate) fn argument_use(command: &str) -> ArgumentUse {
    let (mut rest, mut nesting) = (command.trim(), Vec::new());
    // The command's own words and operators, with `"` for each quoted part and `$` for each substitution.
    let mut outline = String::new();
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        let within = nesting.last().copied();
        let is_quoted = within == Some(Within::DoubleQuotes);
        let mut shown = '"';
        match next {
            '$' if is_positional(rest) => return ArgumentUse::Read,
            '$' if rest.starts_with(['(', '{']) => {
                nesting.push(if rest.starts_with('(') { Within::Parentheses } else { Within::Braces });
                (rest, shown) = (&rest[1..], '$');
            }
            '\\' if rest.is_empty() => return ArgumentUse::Ignored,
            '\\' => {
                shown = if rest.starts_with('\n') { ' ' } else { shown };
                rest = &rest[rest.chars().next().map_or(0, char::len_utf8)..];
            }
            '"' if is_quoted => _ = nesting.pop(),
            '"' => nesting.push(Within::DoubleQuotes),
            '`' if within == Some(Within::Backticks) => _ = nesting.pop(),
            '`' => {
                nesting.push(Within::Backticks);
                shown = '$';
            }
            _ if is_quoted => {}
            // In a comment or a here-document an apostrophe quotes nothing, so a `$1` after it may well be read.
            '#' if within.is_none() && outline.chars().next_back().is_none_or(char::is_whitespace) => {
                rest = rest.split_once('\n').map_or("", |(_, after)| after);
                shown = ';';
            }
            '<' if within.is_none() && rest.starts_with('<') => {
                let is_read = rest.split('$').skip(1).any(is_positional);
                return if is_read { ArgumentUse::Read } else { ArgumentUse::Ignored };
            }
            '\'' => rest = rest.split_once('\'').map_or("", |(_, after)| after),
            '(' if within.is_some() => nesting.push(Within::Parentheses),
            ')' if within == Some(Within::Parentheses) => _ = nesting.pop(),
            '}' if within == Some(Within::Braces) => _ = nesting.pop(),
            _ => shown = next,
        }
        outline.extend(within.is_none().then_some(shown));
    }
    use_of_outline(&outline)
}

/// Whether the text after a `$` names the positional parameters.
fn is_positional(text: &str) -> bool {
    let is_name = |text: &str| text.starts_with(|it| matches!(it, '1'..='9' | '@' | '*'));
    match text.strip_prefix('{') {
        Some(name) => is_name(name.strip_prefix('#').unwrap_or(name)) || name.starts_with("#}"),
        None => is_name(text) || text.starts_with('#'),
    }
}

fn use_of_outline(outline: &str) -> ArgumentUse {
    let outline = outline.replace(">&", ">").replace("<&", "<").replace(">|", ">");
    let commands = Vec::from_iter(outline.split([';', '&', '|', '(', ')', '\n']));
    let reads_unnamed = |command: &&str| match Vec::from_iter(command.split_whitespace()).as_slice() {
        ["for", _] | ["for", _, "do", ..] => true,
        words => words.contains(&"getopts"),
    };
    if commands.iter().any(reads_unnamed) {
        return ArgumentUse::Read;
    }
    // Without a program's name before them, the first argument would be run as the program.
    let is_assignment = |word: &str| word.split_once('=').is_some_and(|(name, _)| !name.contains(['/', '"']));
    let is_prefix = |word: &str| is_assignment(word) || matches!(word, "!" | "command" | "env" | "exec" | "time");
    let program = outline.split_whitespace().find(|word| word.contains(['<', '>']) || !is_prefix(word));
    let may_be_empty = |word: &str| word.starts_with('$') && !word.contains('/');
    let takes_code = |word: &str| matches!(word, "eval" | "trap");
    let names_program = program.is_some_and(|word| {
        !(word.starts_with('-') || word.contains(['<', '>']) || may_be_empty(word) || takes_code(word))
    });
    if commands.len() == 1 && names_program { ArgumentUse::Appended } else { ArgumentUse::Ignored }
}
