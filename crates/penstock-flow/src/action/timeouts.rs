//! The time limits that a host puts on actions. A host and `penstock test` both apply them from here.

use std::time::Duration;

use crate::fault::{Fault, Standard};
use crate::time::format_duration;

/// The settings `http.timeout` and `persistence.transaction_timeout`.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    pub http: Duration,
    pub transaction: Duration,
}

/// The error of an HTTP call that has no time limit of the flow's around it.
pub fn http_timed_out(limit: Duration) -> Fault {
    let limit = format_duration(limit);
    Standard::Timeout.fault(format!("the call took over {limit}; give the task a `timeout`, or set `http.timeout`"))
}

pub fn transaction_timed_out(limit: Duration) -> Fault {
    let limit = format_duration(limit);
    Standard::Timeout
        .fault(format!("the transaction took over {limit} (`persistence.transaction_timeout`), and was rolled back"))
}
