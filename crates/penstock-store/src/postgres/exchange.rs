//! The function `ps_exchange`, which runs a list of the rules' statements in one round trip.
//!
//! A function keeps its plans in the server's session, as prepared statements would, but works behind any pooler. Its text
//! is made from the statements, so a change to any of them needs a new schema version. Its name ends in that version,
//! so that hosts of two releases each have their own.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use tokio_postgres::Row;
use uuid::Uuid;

use super::pool::{Param, param};
use crate::rows::{Cell, Dialect, Kind, Layout, Request, Statement, statements};
use crate::{Result, StoreError};

/// Each transaction sets this. Without it, as after a `BEGIN` that failed, a [`call`] that is not alone does nothing.
pub(super) const IN_TRANSACTION: &str = "penstock.in_transaction";
pub(super) const MAX_LOCK_WAIT_MS: u32 = 5000;
/// The `_request` of the only row that a call gives if it did nothing, because it needs a transaction to be begun for it.
const NEEDS_TRANSACTION: i64 = -1;

/// Parameters travel in these arrays, by their types.
const ARRAYS: [&str; 3] = ["_numbers", "_ids", "_bytes"];
/// A *run* is some requests in a row that have one statement. `_runs` has for each: the statement's code, its first request,
/// how many it has, and where its parameters begin in each of the arrays.
const RUN_WIDTH: usize = 3 + ARRAYS.len();
/// A row for each request of a run.
const REQUESTS: &str = "(SELECT generate_series(0, _last)) _requests (_k)";

fn array_of(kind: Kind) -> usize {
    match kind {
        Kind::Int | Kind::Flag => 0,
        Kind::Id => 1,
        Kind::Bytes => 2,
    }
}

pub(super) fn name(version: u32) -> String {
    format!("ps_exchange_{version}")
}

/// A call that is alone is a transaction by itself. The server then has one message to answer and not three. Its SQL comment
/// shows that in the server's log, and lets the tests that cut commits find this one too.
pub(super) fn call(is_alone: bool) -> String {
    let comment = if is_alone { " -- BEGIN and COMMIT" } else { "" };
    format!("SELECT * FROM {}($1, $2, $3, $4, {is_alone}){comment}", name(super::open::version()))
}

/// Whether a [`call`] that was alone did nothing, because the server's transactions have another isolation level by default.
pub(super) fn needs_transaction(rows: &[Row]) -> bool {
    rows.first().is_some_and(|row| row.try_get(0).ok() == Some(NEEDS_TRANSACTION))
}

/// The text of the function.
pub(super) fn definition(version: u32) -> String {
    let (name, dispatch) = (name(version), dispatch(&statements::all(), 0));
    format!(
        "CREATE FUNCTION {name}(_runs bigint[], _numbers bigint[], _ids uuid[], _bytes bytea[], _is_alone bool)
         RETURNS TABLE (_request bigint, _row_numbers bigint[], _row_bytes bytea[]) LANGUAGE plpgsql AS $function$
         DECLARE
             _code int; _first int; _last int; _numbers_at int; _ids_at int; _bytes_at int; _changed int; _setting text;
         BEGIN
             IF NOT _is_alone THEN
                 _setting := current_setting('{IN_TRANSACTION}')::bool;
             ELSE
                 IF current_setting('transaction_isolation') <> 'read committed' THEN
                     _request := {NEEDS_TRANSACTION}; RETURN NEXT; RETURN;
                 END IF;
                 _setting := set_config('lock_timeout', '{MAX_LOCK_WAIT_MS}', true);
             END IF;
             IF current_setting('synchronous_commit') = 'off' THEN
                 PERFORM set_config('synchronous_commit', 'on', true);
             END IF;
             FOR _run IN 1..cardinality(_runs) BY {RUN_WIDTH} LOOP
                 _code := _runs[_run]; _first := _runs[_run + 1]; _last := _runs[_run + 2] - 1;
                 _numbers_at := _runs[_run + 3]; _ids_at := _runs[_run + 4]; _bytes_at := _runs[_run + 5];
                 {dispatch}
             END LOOP;
         END $function$"
    )
}

/// A binary search for `_code`, since PL/pgSQL would try the arms of a CASE one by one.
fn dispatch(statements: &[&Statement], first_code: usize) -> String {
    if let [statement] = statements {
        return run(statement);
    }
    let (low, high) = statements.split_at(statements.len() / 2);
    let middle = first_code + low.len();
    format!("IF _code < {middle} THEN\n{}\nELSE\n{}\nEND IF;", dispatch(low, first_code), dispatch(high, middle))
}

/// The code for one run. `_k` counts its requests from 0.
fn run(statement: &Statement) -> String {
    let (params, columns) = ((statement.params)(), (statement.columns)());
    let is_insert = statement.sql.starts_with("INSERT");
    let sql = statement.text(Dialect::Postgres, |position, sign| match (sign, parameter(&params, position)) {
        ("@", value) => format!("convert_from({value}, 'UTF8')"),
        // A plain `=` would let the planner walk the whole index, as it does when it believes the table to be empty.
        ("#", value) if !is_insert => format!("ANY (ARRAY[{value}])"),
        (_, value) => value,
    });
    if is_set_based(statement) {
        let guard =
            "GET DIAGNOSTICS _changed = ROW_COUNT; IF _changed <= _last THEN RAISE serialization_failure; END IF;";
        return format!("{}; {}", for_all_requests(&sql), if (statement.is_guard)() { guard } else { "" });
    }
    let names = Vec::from_iter((0..columns.len()).map(|position| format!("_c{position}"))).join(", ");
    let guard = if (statement.is_guard)() { "IF NOT FOUND THEN RAISE serialization_failure; END IF;" } else { "" };
    let each = match (statement.is_read(), columns.is_empty()) {
        (true, false) => {
            let rows = format!("{REQUESTS}, LATERAL (SELECT * FROM ({sql}) _row ({names}) OFFSET 0) _row");
            return format!("RETURN QUERY SELECT {} FROM {rows};", output(&columns));
        }
        (true, true) => format!("PERFORM FROM ({sql}) _row"),
        (false, false) => format!("RETURN QUERY WITH _row ({names}) AS ({sql}) SELECT {} FROM _row", output(&columns)),
        (false, true) => sql,
    };
    format!("FOR _k IN 0.._last LOOP {each}; {guard} END LOOP;")
}

fn is_set_based(statement: &Statement) -> bool {
    statement.sql.contains("#seq")
}

/// Joins a write to the requests of its run, since starting a statement costs the server more than writing a row.
fn for_all_requests(sql: &str) -> String {
    if let Some((table, rest)) = sql.split_once("VALUES") {
        let (values, conflict) = rest.split_at(rest.find("ON CONFLICT").unwrap_or(rest.len()));
        return format!("{table} SELECT _row.* FROM {REQUESTS}, LATERAL (VALUES {values}) _row {conflict}");
    }
    let keyword = if sql.starts_with("DELETE") { "USING" } else { "FROM" };
    sql.replacen("WHERE", &format!("{keyword} {REQUESTS} WHERE"), 1)
}

fn parameter(layout: &Layout, position: usize) -> String {
    let kind = layout[position].1;
    let count = |cells: &[(&str, Kind)]| cells.iter().filter(|(_, other)| array_of(*other) == array_of(kind)).count();
    let array = ARRAYS[array_of(kind)];
    let value = format!("({array}[{array}_at + _k * {} + {}])", count(layout), count(&layout[..=position]));
    if matches!(kind, Kind::Flag) { format!("({value} <> 0)") } else { value }
}

fn output(columns: &Layout) -> String {
    let (mut numbers, mut bytes) = (Vec::new(), Vec::new());
    for (position, (_, kind)) in columns.iter().enumerate() {
        match kind {
            Kind::Int => numbers.push(format!("_c{position}")),
            Kind::Flag => numbers.push(format!("_c{position}::int")),
            Kind::Id => bytes.push(format!("uuid_send(_c{position})")),
            Kind::Bytes => bytes.push(format!("ps_bytes(_c{position})")),
        }
    }
    format!("(_first + _k)::bigint, ARRAY[{}]::bigint[], ARRAY[{}]::bytea[]", numbers.join(", "), bytes.join(", "))
}

struct Signature {
    code: i64,
    params: Layout,
    columns: Layout,
    /// Of an update or a delete that runs once for its whole run: the position of the parameter that names the instance.
    instance: Option<usize>,
}

/// By the address of the statement.
static SIGNATURES: LazyLock<HashMap<usize, Signature>> = LazyLock::new(|| {
    let signature = |(statement, code): (&Statement, _)| {
        let (params, columns) = ((statement.params)(), (statement.columns)());
        let changes_a_set = is_set_based(statement) && !statement.sql.starts_with("INSERT");
        let instance = params.iter().position(|(name, _)| *name == "seq").filter(|_| changes_a_set);
        (address(statement), Signature { code, params, columns, instance })
    };
    statements::all().into_iter().zip(0..).map(signature).collect()
});

fn address(statement: &Statement) -> usize {
    std::ptr::from_ref(statement).addr()
}

/// The arguments of one call.
#[derive(Default)]
pub(super) struct Arguments {
    runs: Vec<i64>,
    numbers: Vec<Option<i64>>,
    ids: Vec<Option<Uuid>>,
    bytes: Vec<Option<Vec<u8>>>,
    /// For each request.
    signatures: Vec<&'static Signature>,
}

impl Arguments {
    pub fn new(requests: Vec<Request>) -> Self {
        let (mut this, mut instances_of_run) = (Self::default(), HashSet::new());
        for Request { statement, params } in requests {
            // Every statement is declared by the macro that lists it.
            let signature = &SIGNATURES[&address(statement)];
            let instance =
                signature.instance.and_then(|at| if let Cell::Int(seq) = params[at] { Some(seq) } else { None });
            // One statement cannot change a row twice.
            let is_repeated = instance.is_some_and(|seq| instances_of_run.contains(&seq));
            if is_repeated || this.signatures.last().is_none_or(|last| last.code != signature.code) {
                instances_of_run.clear();
                let counts = [this.signatures.len(), 0, this.numbers.len(), this.ids.len(), this.bytes.len()];
                this.runs.extend([signature.code].into_iter().chain(counts.map(|count| count as i64)));
            }
            instances_of_run.extend(instance);
            let run = this.runs.len() - RUN_WIDTH;
            this.runs[run + 2] += 1;
            this.signatures.push(signature);
            params.into_iter().zip(&signature.params).for_each(|(cell, (_, kind))| this.push(cell, *kind));
        }
        this
    }

    fn push(&mut self, cell: Cell, kind: Kind) {
        match (cell, kind) {
            (Cell::Int(number), _) => self.numbers.push(Some(number)),
            (Cell::Id(id), _) => self.ids.push(Some(Uuid::from_bytes(id))),
            (Cell::Bytes(bytes), _) => self.bytes.push(Some(bytes)),
            (Cell::Text(text), _) => self.bytes.push(Some(text.into_bytes())),
            (Cell::Null, Kind::Int | Kind::Flag) => self.numbers.push(None),
            (Cell::Null, Kind::Id) => self.ids.push(None),
            (Cell::Null, Kind::Bytes) => self.bytes.push(None),
        }
    }

    pub fn params(&self) -> [Param<'_>; 4] {
        [param(&self.runs), param(&self.numbers), param(&self.ids), param(&self.bytes)]
    }

    /// About how many bytes it sends.
    pub fn size(&self) -> usize {
        self.bytes.iter().flatten().map(Vec::len).sum::<usize>() + 100 * self.signatures.len()
    }

    /// The cells of each request's rows.
    pub fn answers(&self, rows: &[Row]) -> Result<Vec<Vec<Cell>>> {
        let mut answers = vec![Vec::new(); self.signatures.len()];
        for row in rows {
            let request = row.try_get::<_, i64>(0)? as usize;
            let unasked = || StoreError::Unavailable("the server gave a row that was not asked for".into());
            let (cells, signature) = answers.get_mut(request).zip(self.signatures.get(request)).ok_or_else(unasked)?;
            let mut numbers = row.try_get::<_, Vec<Option<i64>>>(1)?.into_iter().map(|it| it.map(Cell::Int));
            let mut bytes = row.try_get::<_, Vec<Option<Vec<u8>>>>(2)?.into_iter().map(|it| it.map(Cell::Bytes));
            let next = |(_, kind): &(_, Kind)| {
                if matches!(kind, Kind::Int | Kind::Flag) { numbers.next() } else { bytes.next() }
            };
            cells.extend(signature.columns.iter().map(next).map(|cell| cell.flatten().unwrap_or(Cell::Null)));
        }
        Ok(answers)
    }
}

#[cfg(test)]
mod tests {
    use super::super::open::{FUNCTIONS, version};

    /// Hosts of one schema version share the function, and would otherwise run each other's statements.
    #[test]
    fn the_function_changes_only_with_the_schema_version() {
        let text = super::definition(version()) + FUNCTIONS;
        let bytes = text.split_whitespace().flat_map(str::bytes);
        let hash = bytes.fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));

        assert_eq!(
            (version(), hash),
            (3, 951_993_150),
            "if this schema has been released, add an upgrade to formats.rs, even an empty one"
        );
    }
}
