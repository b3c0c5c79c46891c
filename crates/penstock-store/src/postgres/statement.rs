//! One statement of a flow: which kinds may run, and its parameters and rows as JSON.

use std::borrow::Cow;
use std::error::Error;
use std::pin::pin;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::BytesMut;
use futures_util::TryStreamExt;
use serde_json::Value;
use tokio_postgres::Client;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::transaction::{MAX_RESULT, Rows, blob, check_count, too_large};
use crate::{Param, SqlError};

type Coded<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// The first words of the statements that neither end a transaction nor are meant to outlast it in the session.
const KINDS: &str = "select insert update delete merge with values table create alter drop truncate call do lock \
    notify comment analyze explain refresh grant revoke";
/// How many cells the server is asked to turn into JSON at once. A row has at most 1,664 columns.
const CELLS: usize = 1000;
/// The server skips punctuation in these, and so would read `{"days": 30}` as 30 seconds.
const TIME_TYPES: [Type; 6] =
    [Type::INTERVAL, Type::DATE, Type::TIME, Type::TIMETZ, Type::TIMESTAMP, Type::TIMESTAMPTZ];

pub(super) fn forbidden() -> SqlError {
    SqlError::Statement(
        "this is not allowed: a flow's SQL cannot touch the engine's schema, control the transaction, or change \
         the session (as SET, PREPARE, LISTEN and COPY do)"
            .to_owned(),
    )
}

/// What follows the comments, spaces and brackets at its beginning.
fn skip_to_word(mut query: &str) -> &str {
    let mut depth = 0;
    loop {
        query = match query.as_bytes() {
            [b'/', b'*', ..] | [b'*', b'/', ..] if depth > 0 || query.starts_with('/') => {
                depth += if query.starts_with('/') { 1 } else { -1 };
                &query[2..]
            }
            [b'-', b'-', ..] if depth == 0 => query.split_once(['\n', '\r']).map_or("", |line| line.1),
            [first, ..] if depth > 0 || first.is_ascii_whitespace() || *first == b'(' => {
                &query[query.chars().next().map_or(1, char::len_utf8)..]
            }
            _ => return query,
        };
    }
}

fn first_word(query: &str) -> String {
    skip_to_word(query).chars().take_while(char::is_ascii_alphabetic).collect::<String>().to_ascii_lowercase()
}

pub(super) fn check(query: &str) -> Result<(), SqlError> {
    const CONTROL: &str = "begin start commit end rollback abort savepoint release prepare execute deallocate set reset \
        discard listen unlisten copy declare fetch move close load";
    match first_word(query) {
        _ if query.contains('\0') => Err(SqlError::Statement("the query has a NUL character".to_owned())),
        word if KINDS.split(' ').any(|kind| kind == word) => Ok(()),
        word if CONTROL.split(' ').any(|kind| kind == word) => Err(forbidden()),
        word => Err(SqlError::Statement(format!("a query cannot begin with `{word}`; it may with: {KINDS}"))),
    }
}

/// A parameter as text, which the server reads as whatever type the query gives it. `None` is null.
#[derive(Debug)]
struct Untyped<'a>(Option<Cow<'a, str>>);

fn text_for<'a>(param: &'a Param, kind: &Type) -> Result<Option<Cow<'a, str>>, SqlError> {
    Ok(Some(match (param, kind.kind()) {
        (_, Kind::Domain(base)) => return text_for(param, base),
        (Param::Null, _) => return Ok(None),
        (Param::Bool(flag), _) => flag.to_string().into(),
        // The integer types do not read `1.0`.
        (Param::Number { int: Some(int), .. }, _) if [Type::INT2, Type::INT4, Type::INT8, Type::OID].contains(kind) => {
            int.to_string().into()
        }
        (Param::Text(text), _) if is_json(kind) => Value::from(&**text).to_string().into(),
        // The server writes a blob inside an array or a record as `\x…`, and that is never base64.
        (Param::Text(text), _) if *kind == Type::BYTEA && !text.starts_with("\\x") => hex_form(&blob(text)?).into(),
        (Param::Array { json, .. } | Param::Json(json), _) if *kind == Type::BYTEA => hex_form(json.as_bytes()).into(),
        (Param::Array { items, .. }, Kind::Array(element)) => {
            let quoted = |text: Cow<'_, str>| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let items = items.iter().map(|item| match item {
                Param::Array { .. } if !is_json(element) => Ok(text_for(item, kind)?.unwrap_or_default().into_owned()),
                _ => Ok(text_for(item, element)?.map_or_else(|| "NULL".to_owned(), quoted)),
            });
            format!("{{{}}}", items.collect::<Result<Vec<_>, SqlError>>()?.join(",")).into()
        }
        (Param::Array { .. } | Param::Json(_), _) if TIME_TYPES.contains(kind) => {
            return Err(SqlError::Statement(format!("a list or an object cannot be a parameter of the type `{kind}`")));
        }
        (Param::Number { text, .. } | Param::Text(text) | Param::Array { json: text, .. } | Param::Json(text), _) => {
            text.into()
        }
    }))
}

fn is_json(kind: &Type) -> bool {
    if let Kind::Domain(base) = kind.kind() { is_json(base) } else { [Type::JSON, Type::JSONB].contains(kind) }
}

fn hex_form(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}

impl ToSql for Untyped<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Coded<IsNull> {
        let Some(text) = &self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// A cell of any type, in the server's binary form.
#[derive(Debug)]
struct Binary<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Binary<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Coded<Self> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Binary<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Coded<IsNull> {
        out.extend_from_slice(self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// `None` for a type that is left to the server.
fn plain(kind: &Type, raw: &[u8]) -> Option<Value> {
    Some(match *kind {
        Type::BOOL => bool::from_sql(kind, raw).ok()?.into(),
        Type::INT4 => i32::from_sql(kind, raw).ok()?.into(),
        Type::INT8 => i64::from_sql(kind, raw).ok()?.into(),
        Type::TEXT | Type::VARCHAR => String::from_utf8_lossy(raw).into(),
        Type::BYTEA => BASE64_STANDARD.encode(raw).into(),
        Type::VOID => Value::Null,
        _ => return None,
    })
}

pub(super) async fn run(client: &Client, query: &str, params: &[Param]) -> Result<String, SqlError> {
    let statement = client.prepare(query).await?;
    check_count(params.len(), statement.params().len())?;
    let (columns, mut rows, mut size) = (statement.columns(), Vec::new(), 0);
    let mut output = Rows::new(columns.iter().map(|column| column.name()))?;
    let params = params.iter().zip(statement.params()).map(|(param, kind)| text_for(param, kind).map(Untyped));
    let mut stream = pin!(client.query_raw(&statement, params.collect::<Result<Vec<_>, _>>()?).await?);
    while let Some(row) = stream.try_next().await? {
        size += row.raw_size_bytes() + 8;
        rows.push(row);
        if size > MAX_RESULT {
            return Err(too_large());
        }
    }
    let (mut cells, mut unusual) = (Vec::new(), Vec::new());
    for (row, (index, column)) in rows.iter().flat_map(|row| std::iter::repeat(row).zip(columns.iter().enumerate())) {
        let raw = row.try_get::<_, Option<Binary<'_>>>(index)?;
        let cell = raw.as_ref().map_or(Some(Value::Null), |raw| plain(column.type_(), raw.0));
        unusual.extend(raw.filter(|_| cell.is_none()).map(|raw| (cells.len(), raw, column.type_())));
        cells.push(cell.unwrap_or_default().to_string());
    }
    // The driver takes rows only in binary, and only the server can read every type's.
    for chunk in unusual.chunks(CELLS) {
        let list = Vec::from_iter((1..=chunk.len()).map(|number| format!("to_json(${number})::text"))).join(",");
        let params = Vec::from_iter(chunk.iter().map(|(_, raw, kind)| (raw as _, (*kind).clone())));
        let row = client.query_typed_one(&format!("SELECT {list}"), &params).await?;
        for (index, (cell, ..)) in chunk.iter().enumerate() {
            cells[*cell] = row.try_get(index)?;
        }
    }
    cells.chunks(columns.len().max(1)).try_for_each(|row| output.push(row))?;
    let changes_rows = match &*first_word(query) {
        "insert" | "update" | "delete" | "merge" => true,
        "with" => columns.is_empty(),
        _ => false,
    };
    Ok(output.finish(stream.rows_affected().filter(|_| changes_rows).unwrap_or(0)))
}
