//! What calls to other services and the HTTP server have in common.

pub(crate) mod buffers;
pub(crate) mod content_encoding;
pub(crate) mod reach;
pub(crate) mod tls;
pub(crate) mod trace;
