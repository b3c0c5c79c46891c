//! `retry`, `migrate`, `skip`, `edit` and `rerun`: their flags as the API's fields.

use std::collections::BTreeMap;

use super::control::Request;
use crate::args::{Edit, Migrate, Rerun, Retry, Selection, Skip};
use crate::failure::{Failure, Result};
use crate::files;

fn map(pairs: Vec<(String, String)>) -> Result<Option<BTreeMap<String, String>>> {
    let mut map = BTreeMap::new();
    for (old, new) in pairs {
        if map.insert(old.clone(), new).is_some() {
            return Err(Failure::usage(format!("--map names `{old}` twice")));
        }
    }
    Ok(Some(map).filter(|map| !map.is_empty()))
}

/// Beside ids, `--version` can be no filter.
fn target(selection: &mut Selection, to: Option<String>) -> Option<String> {
    to.or_else(|| selection.filter.version.take_if(|_| !selection.ids.is_empty()))
}

pub fn retry(Retry { mut selection, now, to, map: pairs, input }: Retry) -> Result<Request> {
    let (has_ids, filter) = (!selection.ids.is_empty(), &mut selection.filter);
    // In a filter that does not name a version in another way, `--version` selects instances, as it does for every command.
    let is_target = to.is_none() && (has_ids || filter.flow.as_ref().is_some_and(|flow| flow.contains('@')));
    let version = to.or(filter.version.take_if(|_| is_target));
    let task = filter.task.take_if(|_| has_ids);
    let request =
        Request::new("retry", selection).with_flag("now", now).with("version", version).with("map", map(pairs)?);
    Ok(request.with("input", files::input("input", input.as_deref())?).with("task", task))
}

pub fn migrate(Migrate { mut selection, to, map: pairs, dry_run }: Migrate) -> Result<Request> {
    let to = target(&mut selection, to);
    let request = Request::new("migrate", selection).with("version", to).with("map", map(pairs)?);
    Ok(request.with_flag("dry_run", dry_run))
}

pub fn skip(Skip { mut selection, output }: Skip) -> Result<Request> {
    let task = selection.filter.task.take_if(|_| !selection.ids.is_empty());
    Ok(Request::new("skip", selection).with("output", files::input("output", output.as_deref())?).with("task", task))
}

pub fn edit(Edit { selection, context }: Edit) -> Result<Request> {
    Ok(Request::new("edit", selection).with("context", files::input("context", Some(&context))?))
}

pub fn rerun(Rerun { mut selection, from, to, map: pairs, input, context }: Rerun) -> Result<Request> {
    let version = target(&mut selection, to);
    let request =
        Request::new("rerun", selection).with("from", Some(from)).with("version", version).with("map", map(pairs)?);
    Ok(request
        .with("input", files::input("input", input.as_deref())?)
        .with("context", files::input("context", context.as_deref())?))
}
