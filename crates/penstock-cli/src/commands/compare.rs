//! `check NEW --against OLD`: where instances of the old version could move to the new, from the files alone.

use std::path::Path;

use penstock_flow::machine::{Versions, check_map};
use serde_json::json;

use super::check::load;
use crate::args::Check;
use crate::config::Config;
use crate::failure::{FAILED, Failure, Result};
use crate::terminal::{count, note, plain, say};

pub fn compare(config: &Config, check: &Check, against: &Path, is_json: bool) -> Result<()> {
    let [path] = &check.paths[..] else { return Err(Failure::usage("--against compares one file with another")) };
    let functions = Vec::from_iter(check.function.iter().map(String::as_str));
    let (new, old) = (load(config, path, &functions)?.flow, load(config, against, &functions)?.flow);
    let [new_name, old_name] = [&new, &old].map(|flow| format!("{}/{}", flow.namespace, flow.name));
    if new_name != old_name {
        return Err(Failure::usage(format!("an instance cannot move from {old_name} to another flow, {new_name}")));
    }
    check_map(&check.map, &[&old], &new).map_err(Failure::usage)?;
    let standings = Versions { old: &old, new: &new, map: &check.map }.standings();
    let conflicts = Vec::from_iter(standings.iter().filter_map(|it| it.conflict.as_ref()));
    if is_json {
        let fitting = Vec::from_iter(standings.iter().filter(|it| it.conflict.is_none()).map(|it| &it.task));
        say(json!({ "from": old.version, "to": new.version, "fits": fitting, "conflicts": conflicts }))?;
    }
    for it in standings.iter().filter(|_| !is_json) {
        let fate = it.conflict.as_ref().map(|it| format!("conflict\n    {}\n      remedy: {}", it.problem, it.remedy));
        say(plain(&format!("at {}: {}", it.task, fate.as_deref().unwrap_or("can move"))))?;
    }
    note(format_args!("from {} to {}: {}", old.version, new.version, count(conflicts.len(), "conflict")));
    if conflicts.is_empty() { Ok(()) } else { Err(Failure::reported(FAILED)) }
}
