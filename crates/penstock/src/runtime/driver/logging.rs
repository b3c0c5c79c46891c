//! What a serving host logs of an instance that leaves it. A fault's title and detail may quote its data, so they stay out.

use penstock_flow::{Fault, Flow};
use penstock_store::Next;

use super::Last;
use crate::api::instance::fault;
use crate::runtime::HostMode;
use crate::runtime::catalog::name_of;
use crate::runtime::handle::{Gone, InstanceHandle};

const MAX_ERROR: usize = 500;

pub(super) fn log_leaving(handle: &InstanceHandle, flow: Option<&Flow>, last: &Result<Last, Gone>) {
    // A command reports its own instances.
    let (Ok((_, next)), HostMode::Serve) = (last, handle.host.mode) else { return };
    let trace_id = || handle.trace_context(None).and_then(|context| context.split('-').nth(1).map(str::to_owned));
    let brief = |error: &str| fault(error).to_string().chars().take(MAX_ERROR).collect::<String>();
    let outline = |error: &str| {
        let Fault { kind, status, instance, .. } = fault(error);
        format!("{kind} ({status}) at {}", instance.as_deref().unwrap_or("/"))
            .chars()
            .take(MAX_ERROR)
            .collect::<String>()
    };
    macro_rules! log {
        ($level:ident, $($rest:tt)*) => {
            tracing::$level!(instance = %handle.id, flow = flow.map(name_of), trace_id = trace_id(), $($rest)*)
        };
    }
    match next {
        Next::Fault { error } => log!(warn, error = outline(error), "an instance faulted"),
        Next::Suspend { error } => log!(error, error = brief(error), "an instance cannot go on, and is suspended"),
        Next::LeaveToNewer => {
            log!(warn, "an instance needs a newer release of Penstock, and waits for a host that has it")
        }
        Next::Complete { .. } | Next::Vanish { .. } => log!(debug, "an instance completed"),
        _ => log!(debug, "an instance was unloaded"),
    }
}
