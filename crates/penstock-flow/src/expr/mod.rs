//! Values, the expressions that work on them, and the limits on that work.

pub mod bounds;
pub(crate) mod environment;
pub mod jq;
pub mod pace;
pub mod value;
