//! What calls to other services and the HTTP server have in common.

pub(crate) mod buffers;
pub(crate) mod clients;
pub(crate) mod content_encoding;
pub(crate) mod reach;
pub(crate) mod trace;

pub use buffers::{Buffers, Room};
pub use clients::{http_builder, http_client};
pub use content_encoding::{UnpackError, unpack};
pub use penstock_store::tls;
pub use trace::is_traceparent;
