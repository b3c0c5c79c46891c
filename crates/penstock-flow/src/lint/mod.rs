//! What may be wrong with a flow that loads.

pub mod advice;
pub(crate) mod shell_syntax;
pub(crate) mod usage;
