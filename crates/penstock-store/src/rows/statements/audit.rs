//! The audit log.

use crate::Micros;
use crate::rows::statements;

statements! {
    fn add(at: Micros, actor: &str, action: &str, target: &str, flow: Option<&str>, detail: Option<&str>, reason: Option<&str>,
           namespaces: Option<&str>) -> () =
        "INSERT INTO ps_audit (at, actor, action, target, flow, detail, reason, namespaces)
         VALUES ($at, $actor, $action, $target, $flow, $detail, $reason, @namespaces)";
    /// Each with its time.
    fn oldest(most: usize) -> (i64, Micros) = "SELECT seq, at FROM ps_audit ORDER BY seq LIMIT $most";
    fn delete(seq: i64) -> () = "DELETE FROM ps_audit WHERE seq = #seq";
}
