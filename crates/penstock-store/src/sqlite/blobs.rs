//! Finds the parameters of a flow's statement that stand for blobs.
//!
//! A flow holds a blob as base64. PostgreSQL infers each parameter's type, and SQLite has no such thing, so the
//! statement's text is read for where a parameter meets a column that is declared as a blob.

use rusqlite::Connection;

use super::sql::Sql;

/// Names in lower case and without their quotes, parameters, and signs. A string is a lone `'`. Comments are left out.
fn tokens(query: &str) -> Vec<String> {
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

/// The number of a parameter such as `$2` or `?2`.
pub(super) fn number(token: &str) -> Option<usize> {
    token.strip_prefix(['$', '?'])?.parse().ok()
}

fn is_blob_type(name: &str) -> bool {
    name.contains("blob") || name == "bytea"
}

fn is_comparison(token: &str) -> bool {
    ["=", "==", "!=", "<>", "<", "<=", ">", ">=", "is"].contains(&token)
}

/// The items of the list in brackets that the tokens begin with, and the tokens after it.
fn list<'a>(tokens: &'a [&'a str]) -> Option<(Vec<&'a [&'a str]>, &'a [&'a str])> {
    let inner = tokens.strip_prefix(&["("])?;
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, token) in inner.iter().enumerate() {
        match (*token, depth) {
            (",", 0) => items.push(&inner[std::mem::replace(&mut start, at + 1)..at]),
            (")", 0) => return Some(([items, vec![&inner[start..at]]].concat(), &inner[at + 1..])),
            ("(", _) => depth += 1,
            (")", _) => depth -= 1,
            _ => {}
        }
    }
    None
}

struct Column {
    table: String,
    name: String,
    is_blob: bool,
}

/// The columns of the tables that the statement names, each table's in order.
fn columns(db: &Connection, tokens: &[&str]) -> rusqlite::Result<Vec<Column>> {
    let sql =
        "SELECT lower(t.name), lower(c.name), lower(c.type) FROM sqlite_schema t CROSS JOIN pragma_table_info(t.name) c
               WHERE t.type = 'table' AND lower(t.name) IN (SELECT value FROM json_each(?1))";
    db.all(sql, [serde_json::Value::from(tokens).to_string()], |row| {
        Ok(Column { table: row.get(0)?, name: row.get(1)?, is_blob: is_blob_type(&row.get::<_, String>(2)?) })
    })
}

/// The values for blob columns in `table [(columns)] VALUES (…), (…)`.
fn inserted<'a>(tokens: &'a [&'a str], columns: &[Column]) -> Vec<&'a [&'a str]> {
    let tokens = tokens.strip_prefix(&["main", "."]).unwrap_or(tokens);
    let ([table, "as", _, rest @ ..] | [table, rest @ ..]) = tokens else { return Vec::new() };
    let own = || columns.iter().filter(|column| column.table == *table);
    let is_blob = |name: &&[&str]| own().any(|column| column.is_blob && **name == [&column.name]);
    let (are_blobs, mut rest): (Vec<bool>, _) = match list(rest) {
        Some((names, rest)) => (names.iter().map(is_blob).collect(), rest),
        None => (own().map(|column| column.is_blob).collect(), rest),
    };
    let mut values = Vec::new();
    while let ["values" | ",", row @ ..] = rest
        && let Some((items, after)) = list(row)
    {
        values.extend(items.into_iter().zip(&are_blobs).filter(|(_, is_blob)| **is_blob).map(|(item, _)| item));
        rest = after;
    }
    values
}

/// The numbers of the parameters that are inserted into, assigned to or compared with a blob column, or cast to a blob.
pub(super) fn parameters(db: &Connection, query: &str) -> rusqlite::Result<Vec<usize>> {
    let mut tokens = tokens(query);
    for (index, bare) in tokens.iter_mut().filter(|token| *token == "?").enumerate() {
        *bare = format!("?{}", index + 1);
    }
    let tokens = Vec::from_iter(tokens.iter().map(String::as_str));
    let columns = columns(db, &tokens)?;
    let is_blob = |name: &str| {
        let mut named = columns.iter().filter(|column| column.name == name).peekable();
        named.peek().is_some() && named.all(|column| column.is_blob)
    };
    let mut values = Vec::new();
    for rest in (0..tokens.len()).map(|at| &tokens[at..]) {
        match rest {
            ["into", target @ ..] => values.extend(inserted(target, &columns)),
            ["cast", "(", _, "as", "blob", ..] => values.push(&rest[2..3]),
            [column, sign, _, ..] if is_comparison(sign) && is_blob(column) => values.push(&rest[2..3]),
            [_, sign, _, ".", column, ..] | [_, sign, column, ..] if is_comparison(sign) && is_blob(column) => {
                values.push(&rest[..1]);
            }
            [column, "not", "in", items @ ..] | [column, "in", items @ ..] if is_blob(column) => {
                values.extend(list(items).unwrap_or_default().0);
            }
            _ => {}
        }
    }
    Ok(values.into_iter().filter_map(|value| if let [token] = value { number(token) } else { None }).collect())
}
