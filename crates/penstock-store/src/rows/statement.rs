//! A statement's text for each database, and a call of it.
//!
//! In a statement's text:
//! - `$name` is a parameter. `@name` is one for a column that is `text` on PostgreSQL, where users' text is `bytea`.
//! - `#name` is the parameter that names the instance, in a write that finds its rows by an index on that column. PostgreSQL
//!   runs many such calls as one statement. It must be a plain INSERT … VALUES, UPDATE or DELETE, and give no rows.
//! - `{a}` is only for PostgreSQL, and `{a^b}` is `a` there and `b` on SQLite.

use std::marker::PhantomData;
use std::sync::OnceLock;

use super::fields::{Cell, Layout, Shape};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    #[cfg(feature = "postgres")]
    Postgres,
    Sqlite,
}

pub(crate) struct Statement {
    pub sql: &'static str,
    pub params: fn() -> Layout,
    pub columns: fn() -> Layout,
    /// It must find a row, or else the transaction's assumptions are out of date.
    pub is_guard: fn() -> bool,
    pub for_sqlite: OnceLock<String>,
}

/// The result of a statement that has no columns, and that must find a row.
pub(crate) struct Guard;

impl Shape for Guard {
    const WIDTH: usize = 0;

    fn describe(_: &'static str, _: &mut Layout) {}
}

pub(crate) struct Request {
    pub statement: &'static Statement,
    pub params: Vec<Cell>,
}

impl Request {
    pub fn is_alike(&self, other: &Self) -> bool {
        std::ptr::eq(self.statement, other.statement)
    }
}

/// A statement with its parameters, whose rows are `R`.
#[must_use]
pub(crate) struct Call<R>(pub Request, pub PhantomData<fn() -> R>);

impl Statement {
    pub fn is_read(&self) -> bool {
        self.sql.starts_with("SELECT") || self.sql.starts_with("WITH")
    }

    /// `param` writes the parameter at a position of the layout, and is given the sign before its name.
    pub fn text(&self, dialect: Dialect, param: impl Fn(usize, &str) -> String) -> String {
        let (mut pieces, mut chosen) = (self.sql.split('{'), String::new());
        chosen.extend(pieces.next());
        for (choice, rest) in pieces.filter_map(|piece| piece.split_once('}')) {
            let (postgres, sqlite) = choice.split_once('^').unwrap_or((choice, ""));
            chosen.extend([if dialect == Dialect::Sqlite { sqlite } else { postgres }, rest]);
        }
        let (layout, mut text, mut rest) = ((self.params)(), String::new(), chosen.as_str());
        while let Some(at) = rest.find(['$', '@', '#']) {
            let after = &rest[at + 1..];
            let name = after.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').next().unwrap_or_default();
            text += &rest[..at];
            // Anything else, such as the operator `<@`, stays as it is.
            match layout.iter().position(|known| known.0 == name) {
                Some(position) => text += &param(position, &rest[at..=at]),
                None => text += &rest[at..=at + name.len()],
            }
            rest = &after[name.len()..];
        }
        text + rest
    }
}

/// Declares a function for each statement, which gives a [`Call`], and lists the statements in `ALL`.
macro_rules! statements {
    ($($(#[$doc:meta])* fn $name:ident($($param:ident: $kind:ty),* $(,)?) -> $row:ty = $sql:expr;)*) => {
        $(
            $(#[$doc])*
            #[allow(clippy::too_many_arguments, reason = "they are the statement's parameters")]
            pub(crate) fn $name($($param: $kind),*) -> $crate::rows::Call<$row> {
                #[allow(unused_mut, reason = "a statement may have no parameters")]
                let mut params = Vec::with_capacity(0 $(+ <$kind as $crate::rows::Shape>::WIDTH)*);
                $($crate::rows::Encode::encode(&$param, &mut params);)*
                $crate::rows::Call($crate::rows::Request { statement: &$name::STATEMENT, params }, std::marker::PhantomData)
            }

            mod $name {
                #[allow(unused_imports, reason = "it has the types of the parameters")]
                use super::*;

                pub(super) static STATEMENT: $crate::rows::Statement = $crate::rows::Statement {
                    sql: $sql,
                    params: || {
                        #[allow(unused_mut, reason = "a statement may have no parameters")]
                        let mut layout = Vec::new();
                        $(<$kind as $crate::rows::Shape>::describe(stringify!($param), &mut layout);)*
                        layout
                    },
                    columns: || {
                        let mut layout = Vec::new();
                        <$row as $crate::rows::Shape>::describe("", &mut layout);
                        layout
                    },
                    is_guard: || std::any::TypeId::of::<$row>() == std::any::TypeId::of::<$crate::rows::Guard>(),
                    for_sqlite: std::sync::OnceLock::new(),
                };
            }
        )*

        #[cfg(feature = "postgres")]
        pub(super) static ALL: &[&$crate::rows::Statement] = &[$(&$name::STATEMENT),*];
    };
}

pub(crate) use statements;
