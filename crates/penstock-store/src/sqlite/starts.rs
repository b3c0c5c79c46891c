//! Stores new instances.

use rusqlite::{Connection, Result, params};

use super::places::Seq;
use super::queue::{self, Rounds};
use super::sql::{Sql, only, tuple};
use super::{catalog, events, jobs, places};
use crate::{HostId, LifecycleEvent, Line, Lineage, Micros, Start, Started, Status};

/// The catalog's revision and the last event.
type Latest = (i64, i64);

pub(super) fn insert(db: &Connection, starts: &[Start], host: Option<HostId>) -> Result<Vec<Started>> {
    if starts.is_empty() {
        return Ok(Vec::new());
    }
    let (latest, mut keyed) = ((catalog::revision(db)?, events::last_event(db)?), Vec::new());
    let answers = starts.iter().map(|start| insert_one(db, start, host, latest, &mut keyed)).collect::<Result<_>>()?;
    // Starts that come together find the same round being served, so that the first of them gains no turn.
    let mut rounds = Rounds::default();
    let keyed = keyed.into_iter().map(|(seq, at)| Ok((seq, at, rounds.of(db, seq)?))).collect::<Result<Vec<_>>>()?;
    for (seq, created_at, round) in keyed {
        places::enqueue(db, seq, host, Line::Keyed, queue::turn_after(db, seq, round)?, created_at)?;
    }
    Ok(answers)
}

/// One that is for the keyed line is added to `keyed`, and not yet queued.
fn insert_one(
    db: &Connection,
    start: &Start,
    host: Option<HostId>,
    (catalog, last_event): Latest,
    keyed: &mut Vec<(Seq, Micros)>,
) -> Result<Started> {
    let definition = db.first("SELECT id, flow FROM ps_definitions WHERE digest = ?1", [start.definition], tuple)?;
    let Some((definition, flow)): Option<(i64, String)> = definition else { return Ok(Started::Stale) };
    if start.catalog.is_some_and(|chosen_by| chosen_by != catalog) {
        return Ok(Started::Stale);
    }
    let owner = host.filter(|_| start.claimed);
    let status = if owner.is_some() { Status::Running } else { Status::Pending };
    let Start { id, key, priority, created_at, .. } = start;
    let Lineage { parent, depth, is_awaited, is_quiet, fairness_key, trace, origin } = &start.lineage;
    let labels = start.labels_as_json();
    let inserted = db.run(
            "INSERT OR IGNORE INTO ps_instances (id, definition, flow, key, status, priority, created_at, after_event,
                                                 parent, depth, is_awaited, is_quiet, fairness, labels, trace, started_at,
                                                 origin, looks_back, key_seed)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19)",
            params![
                id,
                definition,
                flow,
                key,
                status,
                priority,
                created_at,
                last_event,
                parent,
                depth,
                is_awaited,
                is_quiet,
                fairness_key,
                labels,
                trace,
                owner.map(|_| created_at),
                origin,
                start.looks_back,
                start.key_seed
            ],
        )?;
    if inserted == 0 {
        let sql = "SELECT id FROM ps_instances WHERE key = ?1 AND flow = ?2";
        return Ok(Started::Exists(db.first(sql, params![key, flow], only)?.unwrap_or(*id)));
    }
    let seq = db.last_insert_rowid();
    db.run("INSERT INTO ps_inputs (instance, input) VALUES (?1, ?2)", params![seq, start.input])?;
    if let Some(seed) = start.key_seed {
        db.run(
            "UPDATE ps_instances INDEXED BY ps_instances_replaceable SET is_replaced = 1
                 WHERE key_seed = ?1 AND status = 5",
            [seed],
        )?;
        db.run("UPDATE ps_instances SET is_replaced = 1 WHERE id = ?1 AND +status = 5", [seed])?;
    }
    for (name, value) in &start.labels {
        db.run("INSERT INTO ps_labels (name, value, instance) VALUES (?1, ?2, ?3)", params![name, value, seq])?;
    }
    if let Some(owner) = owner {
        jobs::note(db, seq, LifecycleEvent::Started, *created_at)?;
        db.run("INSERT INTO ps_checkpoints (instance, owner, revision) VALUES (?1, ?2, 0)", [seq, owner])?;
    } else if start.line() == Line::Keyed {
        keyed.push((seq, *created_at));
    } else {
        let place = if start.line() == Line::Resumed { *created_at } else { 0 };
        places::enqueue(db, seq, host, start.line(), place, *created_at)?;
    }
    Ok(Started::Created)
}
