//! Applies operators' commands to the instances that meet their conditions.

use std::collections::HashMap;

use super::messages;
use super::unit::Unit;
use crate::rows::statements::instances;
use crate::rows::{Backend, Outcome};
use crate::{Commanded, InstanceCommand};

pub(super) async fn apply<B: Backend>(unit: &mut Unit<'_, B>) -> Outcome<Vec<Commanded>> {
    let (commands, mut answers) = (&unit.batch.commands, Vec::new());
    unit.load(commands.iter().map(|it| it.id).collect()).await?;
    let conditional = commands.iter().filter(|it| it.condition.is_some());
    let (ids, reads): (Vec<_>, Vec<_>) = conditional
        .filter_map(|it| Some((it.id, instances::version_and_labels(unit.record(it.id)?.identity.seq))))
        .unzip();
    if !ids.is_empty() {
        // A checkpoint of this batch may have changed what is read here. No command does.
        unit.write().await?;
    }
    let stored = HashMap::<_, _>::from_iter(ids.into_iter().zip(unit.db.read_each(reads).await?));
    for InstanceCommand { id, command, condition } in commands {
        let mismatch = || {
            let (version, labels) = stored.get(id)?.first()?;
            condition.as_ref()?.check(unit.record(*id)?.progress.status, version, labels.as_deref()).err()
        };
        answers.push(match mismatch() {
            Some(mismatch) => Commanded::Unmatched(mismatch),
            None => messages::command(unit, *id, *command).await?,
        });
    }
    Ok(answers)
}
