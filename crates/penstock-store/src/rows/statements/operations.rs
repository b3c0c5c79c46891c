//! Commands on many instances.

use uuid::Uuid;

use crate::Micros;
use crate::rows::statements;

statements! {
    /// This and the next two give whether it has been stopped.
    fn add(id: Uuid, request: &str, progress: &str, held_until: Micros, created_at: Micros) -> bool =
        "INSERT INTO ps_operations (id, request, progress, held_until, created_at)
         VALUES ($id, $request, $progress, $held_until, $created_at) RETURNING is_stopped";
    fn save(id: Uuid, revision: i64, progress: &str, held_until: Micros, finished_at: Option<Micros>) -> bool =
        "UPDATE ps_operations SET revision = revision + 1, progress = $progress, held_until = $held_until, finished_at = $finished_at
         WHERE id = $id AND revision = $revision RETURNING is_stopped";
    fn stop(id: Uuid) -> bool = "UPDATE ps_operations SET is_stopped = true WHERE id = $id AND finished_at IS NULL RETURNING is_stopped";
    fn forget_oldest(kept: usize) -> () =
        "DELETE FROM ps_operations WHERE finished_at IS NOT NULL AND seq <= (SELECT max(seq) FROM ps_operations) - $kept";
}
