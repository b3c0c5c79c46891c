//! The journals of flows as code, and the patterns that such flows add.

use super::Seq;
use crate::rows::statements;
use crate::{Digest, Micros};

statements! {
    fn length(seq: Seq) -> u64 = "SELECT position FROM ps_journal WHERE instance = $seq ORDER BY position DESC LIMIT 1";
    fn add(seq: Seq, position: u64, at: Micros, entry: &str) -> () =
        "INSERT INTO ps_journal (instance, position, at, entry) VALUES (#seq, $position, $at, $entry)";
    /// It ends early with the entry that takes it past `bytes`.
    fn page(seq: Seq, after: u64, upto: u64, bytes: usize) -> String = "SELECT entry FROM ps_journal
        WHERE instance = $seq AND position > $after AND position <= (SELECT max(position) FROM (
            SELECT position, sum(octet_length(entry)) OVER (ORDER BY position) - octet_length(entry) AS earlier
            FROM ps_journal WHERE instance = $seq AND position > $after AND position <= $upto) sizes WHERE earlier < $bytes)
        ORDER BY position";
    fn delete_after(seq: Seq, after: u64) -> () = "DELETE FROM ps_journal WHERE instance = $seq AND position > $after";
    fn delete_all(seq: Seq) -> () = "DELETE FROM ps_journal WHERE instance = #seq";

    /// Gives its `unrouted_to`.
    fn pattern(pattern: &str) -> Option<i64> =
        "SELECT unrouted_to FROM ps_patterns WHERE definition = 0 AND {sha256(pattern) = sha256($pattern)^pattern = $pattern}";
    fn count_patterns() -> usize = "SELECT count(*) FROM ps_patterns WHERE definition = 0";
    fn set_unrouted(pattern: &str, to: Option<i64>) -> () =
        "UPDATE ps_patterns SET unrouted_to = $to WHERE definition = 0 AND {sha256(pattern) = sha256($pattern)^pattern = $pattern}";
    fn unrouted_of(definition: Digest, pattern: &str) -> Option<i64> = "SELECT unrouted_to FROM ps_patterns
        WHERE definition = (SELECT id FROM ps_definitions WHERE digest = $definition) AND pattern = $pattern";
    fn lower_unrouted(definition: Digest, pattern: &str, to: i64) -> () = "UPDATE ps_patterns SET unrouted_to = $to
        WHERE definition = (SELECT id FROM ps_definitions WHERE digest = $definition) AND pattern = $pattern
          AND (unrouted_to IS NULL OR unrouted_to > $to)";
    /// The newest first, each with its audience. The lock keeps a purge from removing one meanwhile.
    fn events_of_type(kind: &str, after: i64, upto: i64, most: usize) -> (i64, bool, String, Option<String>) =
        "SELECT seq, is_published, event, audience FROM ps_events {^INDEXED BY ps_events_by_type}
         WHERE {sha256(type) = sha256($kind)^type = $kind} AND seq {+ 0} > $after AND seq {+ 0} <= $upto
         ORDER BY seq {+ 0} DESC LIMIT $most {FOR KEY SHARE}";
    fn events(after: i64, upto: i64, most: usize) -> (i64, bool, String, Option<String>) =
        "SELECT seq, is_published, event, audience FROM ps_events WHERE seq > $after AND seq <= $upto
         ORDER BY seq DESC LIMIT $most {FOR KEY SHARE}";
}
