//! Rows, and the statements that read and write them on either database.
//!
//! A statement is written once, for one row of parameters. A back end only runs lists of them: it decides nothing.

mod fields;
mod pipeline;
pub(crate) mod reads;
mod statement;
pub(crate) mod statements;

#[cfg(feature = "postgres")]
pub(crate) use fields::LARGEST_COUNT;
pub(crate) use fields::{Cell, Decode, Encode, Kind, Layout, Shape, fields, numbered_enums};
pub(crate) use pipeline::{Answer, Backend, Failure, Outcome, Pipeline, Writes};
pub(crate) use statement::{Call, Dialect, Guard, Request, Statement, statements};
