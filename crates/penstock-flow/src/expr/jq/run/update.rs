//! Assignments. As in jq, the left side gives paths into the input as it was, and each is then changed in turn.

use std::mem::take;

use super::path_tracker::Trail;
use super::{Bindings, Done, Evaluation, PathTracker};
use crate::expr::jq::access::{self, Collector};
use crate::expr::jq::errors::{Outcome, fail, shown};
use crate::expr::jq::tree::{Id, Operator, Term};
use crate::expr::value::Value;

/// While paths are being found the input is shared, and a change must copy it. So this many are found first.
const PATHS_AHEAD: usize = 64;

impl Evaluation<'_> {
    pub(super) fn for_paths(
        &self,
        id: Id,
        bindings: &Bindings,
        input: Value,
        mut then: impl FnMut(Vec<Value>) -> Done,
    ) -> Done {
        let root = Trail::at_root(&input);
        self.for_results(id, bindings, input, root, |value, trail| {
            if !trail.is_at(&value) {
                return fail(format_args!("Invalid path expression with result {}", shown(&value)));
            }
            then(trail.keys())
        })
    }

    /// Lets `edit` change the input at each path of `target`, and tells it which is the last.
    fn edit_paths(
        &self,
        target: Id,
        bindings: &Bindings,
        mut root: Value,
        edit: &mut dyn FnMut(Value, Vec<Value>, bool) -> Outcome,
    ) -> Outcome {
        let mut waiting = Vec::new();
        let found = self.for_paths(target, bindings, root.clone(), |path| {
            if waiting.len() == PATHS_AHEAD {
                root = waiting.drain(..).try_fold(take(&mut root), |root, path| edit(root, path, false))?;
            }
            waiting.push(path);
            Ok(())
        });
        let count = waiting.len();
        let root = waiting.into_iter().enumerate().try_fold(root, |root, (at, path)| edit(root, path, at + 1 == count));
        root.and_then(|root| found.map(|()| root))
    }

    pub(super) fn assign(
        &self,
        target: Id,
        operator: Option<Operator>,
        value: &Value,
        bindings: &Bindings,
        input: Value,
    ) -> Outcome {
        let operator = operator.unwrap_or(|_, new| Ok(new));
        self.edit_paths(target, bindings, input, &mut |root, path, _| {
            access::change_at(root, &path, &mut |old| operator(old, value.clone()))
        })
    }

    /// The first result of `change` is the new value. The paths for which it has none are deleted together at the end.
    pub(super) fn update(&self, target: Id, change: Id, bindings: &Bindings, input: Value) -> Outcome {
        let changed = |old| -> Outcome<Option<Value>> {
            let mut new = None;
            self.take(1.0, change, bindings, old, (), &mut |result, ()| {
                new = Some(result);
                Ok(())
            })?;
            Ok(new)
        };
        if let Term::Iterate { target, is_optional } = *self.tree.term(target)
            && self.is_single(target, bindings)
        {
            // The parts of one collection need no path each.
            return self.edit_paths(
                target,
                bindings,
                input,
                &mut |root, path, _| match access::value_at(&root, &path)? {
                    whole if whole.depth() > 0 => {
                        drop(whole);
                        access::change_at(root, &path, &mut |whole| access::change_parts(whole, changed))
                    }
                    _ if is_optional => Ok(root),
                    scalar => access::cannot_iterate(&scalar),
                },
            );
        }
        let mut deleted = Collector::default();
        let root = self.edit_paths(target, bindings, input, &mut |root, path, is_last| {
            let old = access::value_at(&root, &path)?;
            let is_plain = || path.iter().all(|key| matches!(key, Value::String(_) | Value::Number(_)));
            // No later path reads the old value, so it is moved out and can be changed in place.
            if is_last && old.depth() > 0 && is_plain() {
                drop(old);
                return access::change_at(root, &path, &mut |old| {
                    Ok(changed(old)?.unwrap_or_else(|| {
                        deleted.push(Value::array(path.clone()));
                        Value::Null
                    }))
                });
            }
            let Some(mut new) = changed(old)? else {
                deleted.push(Value::array(path));
                return Ok(root);
            };
            access::change_at(root, &path, &mut |_| Ok(take(&mut new)))
        })?;
        if deleted.is_empty() { Ok(root) } else { access::delete_paths(root, deleted.finish()) }
    }
}
