//! Writes results to stdout and everything else to stderr.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::time::Duration;

use penstock::Diagnostic;
use serde::Serialize;

use crate::failure::{Failure, Result};

/// A reader that has gone, such as `head`, is no failure.
pub fn say(line: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::failed(error).within("cannot write")),
        _ => Ok(()),
    }
}

pub fn say_json(value: &impl Serialize) -> Result<()> {
    say(serde_json::to_string(value).map_err(Failure::failed)?)
}

pub fn note(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

pub fn is_watched() -> bool {
    std::io::stderr().is_terminal()
}

pub fn note_diagnostics(file: &str, diagnostics: &[Diagnostic]) {
    let color = is_watched() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    diagnostics.iter().for_each(|it| note(format_args!("{}\n", penstock_flow::render(it, file, color))));
}

/// Keeps a flow's or a user's text from driving the terminal.
pub fn plain(text: &str) -> String {
    let is_kept = |it: char| !it.is_control() || it == '\n';
    text.chars().map(|it| if is_kept(it) { it.to_string() } else { it.escape_default().to_string() }).collect()
}

pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| plain(&cell).replace('\n', "\\n"))).collect();
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(widest);
    rows.iter().try_for_each(|row| {
        let pad = |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width - cell.chars().count() + 2));
        say(row.iter().zip(widths).map(pad).collect::<String>().trim_end())
    })
}

pub fn headed<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    table(std::iter::once(headings.map(str::to_owned)).chain(rows))
}

/// To two or three figures.
pub fn span(span: Duration) -> String {
    match span.as_secs() {
        0 if span < Duration::from_millis(10) => format!("{:.1}ms", span.as_secs_f64() * 1000.0),
        0 => format!("{}ms", span.as_millis()),
        1..60 => format!("{:.1}s", span.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Between two of the API's times. A missing one is now.
pub fn between(from: Option<&str>, to: Option<&str>) -> String {
    let read = |time: Option<&str>| time.and_then(|time| time.parse().ok()).unwrap_or_else(jiff::Timestamp::now);
    span(read(to).duration_since(read(from)).try_into().unwrap_or_default())
}

/// As in `19,996`.
pub fn grouped(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
