//! Finds the parameters of a flow's statement that stand for blobs.
//!
//! A flow holds a blob as base64. PostgreSQL infers each parameter's type, and SQLite has no such thing, so the
//! statement's text is read for where a parameter meets a column that is declared as a blob.

mod tokens;

use rusqlite::Connection;
use tokens::{Tokens, bracketed, items, until};

use super::sql::Sql;
use crate::SqlError;

/// The words that end a list of assignments, or the columns of a `SELECT`.
const CLAUSES: &[&str] = &["from", "where", "on", "order", "limit", "returning", "union", "except", "intersect", ";"];

/// The number of a parameter such as `$2` or `?2`.
pub(super) fn number(token: &str) -> Option<usize> {
    token.strip_prefix(['$', '?'])?.parse().ok()
}

fn is_comparison(token: &str) -> bool {
    ["=", "==", "!=", "<>", "<", "<=", ">", ">=", "is"].contains(&token)
}

/// Whether it binds more tightly than a comparison.
fn is_operator(token: &str) -> bool {
    ["|", "&", "+", "-", "*", "/", "%", "~", "<<", ">>"].contains(&token)
}

/// The parameters that an expression can have for its value, as both do in `coalesce($1, $2)`.
fn results(expression: Tokens<'_>) -> Vec<usize> {
    let (mut found, mut pending) = (Vec::new(), vec![expression]);
    let whole = |tokens| bracketed(tokens).filter(|it| it.1.is_empty()).map_or_else(Vec::new, |it| items(it.0));
    while let Some(expression) = pending.pop() {
        match expression {
            [token] | [token, "as", _] => found.extend(number(token)),
            ["(", ..] => pending.extend(whole(expression)),
            ["coalesce" | "ifnull" | "nullif", arguments @ ..] => pending.extend(whole(arguments)),
            ["iif", arguments @ ..] => pending.extend(whole(arguments).into_iter().skip(1)),
            ["case", branches @ .., "end"] => {
                let mut rest = branches;
                while let (_, [_, branch @ ..]) = until(rest, &["then", "else"]) {
                    let value;
                    (value, rest) = until(branch, &["when", "else"]);
                    pending.push(value);
                }
            }
            _ => {}
        }
    }
    found
}

struct Column {
    table: String,
    name: String,
    is_blob: bool,
}

struct Statement<'a> {
    tokens: Tokens<'a>,
    /// Of the tables that it names, each table's in order.
    columns: Vec<Column>,
}

impl<'a> Statement<'a> {
    fn read(db: &Connection, tokens: Tokens<'a>) -> rusqlite::Result<Self> {
        let sql = "SELECT lower(t.name), lower(c.name), lower(c.type)
                   FROM sqlite_schema t CROSS JOIN pragma_table_info(t.name) c
                   WHERE t.type IN ('table', 'view') AND lower(t.name) IN (SELECT value FROM json_each(?1))";
        let columns = db.all(sql, [serde_json::Value::from(tokens).to_string()], |row| {
            let kind: String = row.get(2)?;
            Ok(Column { table: row.get(0)?, name: row.get(1)?, is_blob: kind.contains("blob") || kind == "bytea" })
        })?;
        Ok(Self { tokens, columns })
    }

    /// The table that it writes to, and the tokens after that name.
    fn target(&self) -> Option<(&'a str, Tokens<'a>)> {
        let (["update", "or", _, named @ ..] | [_, named @ ..]) = until(self.tokens, &["into", "update"]).1 else {
            return None;
        };
        let ([table, "as", _, rest @ ..] | [table, rest @ ..]) = named.strip_prefix(&["main", "."]).unwrap_or(named)
        else {
            return None;
        };
        Some((table, rest))
    }

    /// The values that `INSERT` and `SET` store, each with the name of its column; and the positions of `SET`'s signs.
    fn stored<'s>(&'s self, table: &str, rest: Tokens<'a>) -> (Vec<(&'s str, Tokens<'a>)>, Vec<usize>) {
        let names = |list| Vec::from_iter(items(list).into_iter().map(|it| it.first().copied().unwrap_or_default()));
        let (inserted, mut rest) = match bracketed(rest) {
            Some((list, rest)) => (names(list), rest),
            None => (self.columns.iter().filter(|it| it.table == table).map(|it| &*it.name).collect(), rest),
        };
        let (mut values, mut signs) = (Vec::new(), Vec::new());
        while let (_, [word, clause @ ..]) = until(rest, &["values", "select", "set"]) {
            rest = clause;
            let list = items(until(clause.strip_prefix(&["distinct"]).unwrap_or(clause), CLAUSES).0);
            if *word == "select" {
                values.extend(inserted.iter().copied().zip(list));
                continue;
            }
            let mut position = self.tokens.len() - clause.len();
            for item in list {
                match (*word, until(item, &["="])) {
                    ("values", _) => {
                        values.extend(inserted.iter().copied().zip(items(bracketed(item).unwrap_or_default().0)));
                    }
                    (_, (left, [_, right @ ..])) => {
                        signs.push(position + left.len());
                        match (left, bracketed(left).zip(bracketed(right))) {
                            ([name], _) => values.push((*name, right)),
                            (_, Some((left, right))) => values.extend(names(left.0).into_iter().zip(items(right.0))),
                            _ => {}
                        }
                    }
                    _ => {}
                }
                position += item.len() + 1;
            }
        }
        (values, signs)
    }

    /// Whether an operand is a blob column. Without its table, the name must be one in every table that has it.
    fn is_blob(&self, operand: Tokens<'_>) -> Result<bool, SqlError> {
        let (qualifier, name) = match operand {
            [name] => (None, name),
            [.., qualifier, ".", name] => (Some(*qualifier), name),
            _ => return Ok(false),
        };
        let named = || self.columns.iter().filter(|it| it.name == *name);
        let is_meant = |column: &&Column| {
            let (table, Some(alias)) = (&*column.table, qualifier) else { return true };
            let has = |run: &[&str]| self.tokens.windows(run.len()).any(|it| it == run);
            table == alias || has(&[table, alias]) || has(&[table, "as", alias])
        };
        // Else the qualifier names a subquery, or `excluded`.
        let meant =
            if named().any(|it| is_meant(&it)) { Vec::from_iter(named().filter(is_meant)) } else { named().collect() };
        match meant.iter().filter(|it| it.is_blob).count() {
            0 => Ok(false),
            blobs if blobs == meant.len() => Ok(true),
            _ => Err(SqlError::Statement(format!(
                "`{name}` is a blob in only some of the query's tables; write its table's name before it"
            ))),
        }
    }

    /// The operand that ends before this position, if it is a name or a parameter.
    fn operand_before(&self, position: usize) -> Tokens<'a> {
        let before = &self.tokens[..position];
        let length = if matches!(before, [.., _, ".", _]) { 3 } else { before.len().min(1) };
        let (earlier, operand) = before.split_at(position - length);
        if earlier.last().is_some_and(|it| is_operator(it)) { &[] } else { operand }
    }

    /// The operand that begins at this position, if it is a name, a parameter, a call or in brackets.
    fn operand_from(&self, position: usize) -> Tokens<'a> {
        let after = &self.tokens[position..];
        let rest = match after {
            ["(", ..] => bracketed(after).unwrap_or_default().1,
            [_, "(", ..] => bracketed(&after[1..]).unwrap_or_default().1,
            [_, ".", _, rest @ ..] | [_, rest @ ..] => rest,
            [] => after,
        };
        if rest.first().is_some_and(|it| is_operator(it)) { &[] } else { &after[..after.len() - rest.len()] }
    }
}

/// The numbers of the parameters that are stored in or compared with a blob column, or cast to a blob.
/// `texts` are the numbers of those that hold a string.
pub(super) fn parameters(db: &Connection, query: &str, texts: &[usize]) -> Result<Vec<usize>, SqlError> {
    let tokens = tokens::of(query);
    let tokens = Vec::from_iter(tokens.iter().map(String::as_str));
    let statement = Statement::read(db, &tokens)?;
    let (mut blobs, mut assignments) = (Vec::new(), Vec::new());
    if let Some((table, rest)) = statement.target() {
        let values;
        (values, assignments) = statement.stored(table, rest);
        let is_blob = |name| statement.columns.iter().any(|it| it.is_blob && it.table == table && it.name == name);
        blobs.extend(values.into_iter().filter(|it| is_blob(it.0)).flat_map(|it| results(it.1)));
    }
    for at in (0..tokens.len()).filter(|at| !assignments.contains(at)) {
        let next = match tokens[at..] {
            ["cast", "(", parameter, "as", "blob", ..] => {
                blobs.extend(number(parameter));
                continue;
            }
            ["is", "not", ..] | ["not", "in", ..] => at + 2,
            [sign, ..] if is_comparison(sign) || sign == "in" => at + 1,
            _ => continue,
        };
        let (left, right) = (statement.operand_before(at), statement.operand_from(next));
        for (column, value) in [(left, right), (right, left)] {
            let numbers = results(value);
            if numbers.iter().any(|it| texts.contains(it)) && statement.is_blob(column)? {
                blobs.extend(numbers);
            }
        }
    }
    Ok(blobs)
}
