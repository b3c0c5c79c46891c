//! Runs a loop whose passes go side by side, and gathers their outputs.
//!
//! Outputs are kept in the order in which the passes end, each after its index, so one slow pass holds nothing up.
//! They go into a short array; a full one becomes an item of the next array, and so on. A pass then changes little,
//! however many came before it, and a snapshot finds the rest already stored.

use super::place::Step;
use super::scope::{Scope, Visit};
use super::state::{Cursor, Spread};
use super::task::{Done, mismatch};
use super::{Polled, Turn};
use crate::definition::model::Loop;
use crate::expr::bounds::Bounds;
use crate::expr::value::{Oversized, Value};
use crate::fault::{Fault, Standard};

/// Even, so that an index and its output stay together.
const FULL: usize = 32;

fn gather(levels: &mut Vec<Value>, index: usize, output: Value) -> Result<(), Fault> {
    let most = Bounds::current().value;
    if levels.iter().map(Value::size).sum::<usize>() + output.size() > most {
        return Err(Standard::Expression.fault(format!("{}; let each pass output less", Oversized::Size(most))));
    }
    let mut carried = vec![index.into(), output];
    for level in levels.iter_mut() {
        let items = [level.as_array().unwrap_or_default(), &carried].concat();
        if items.len() < FULL {
            *level = Value::array(items);
            return Ok(());
        }
        (*level, carried) = (Value::array([]), vec![Value::array(items)]);
    }
    levels.push(Value::array(carried));
    Ok(())
}

fn in_order(levels: &[Value]) -> Value {
    let mut leaves = Vec::<&Value>::new();
    for level in levels.iter().rev() {
        leaves = leaves.into_iter().filter_map(Value::as_array).flatten().collect();
        leaves.extend(level.as_array().unwrap_or_default());
    }
    let mut pairs = Vec::from_iter(leaves.as_chunks::<2>().0);
    pairs.sort_by_key(|[index, _]| index.as_number());
    Value::array(pairs.into_iter().map(|[_, output]| (*output).clone()))
}

impl Turn<'_> {
    pub(super) fn poll_spread(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        each: &Loop,
        state: &mut Spread,
    ) -> Polled<Done> {
        let Spread { items: all, next, passes, gathered, ids } = state;
        let (all, ids) = (&*all, &*ids);
        let (items, most) = all.as_array().zip(each.concurrency).ok_or_else(mismatch)?;
        let inside = visit.place.inside(Step::Branch);
        let place_of = |index| Step::pass(each, all, ids, index).map(|pass| inside.inside(pass)).ok_or_else(mismatch);
        let share = self.budget.div_ceil(most.min(passes.len() + items.len().saturating_sub(*next)).max(1));
        let mut at = 0;
        loop {
            while passes.len() < most && *next < items.len() && !self.stands_still(&inside, None) && self.spend() {
                let scope = Scope { place: &place_of(*next)?, ..Scope::of_task(self, visit, input) };
                if each.condition.as_ref().map_or(Ok(true), |condition| scope.test(condition, input))? {
                    passes.push((*next, Cursor::start(&each.tasks, input.clone())));
                    *next += 1;
                } else {
                    *next = items.len();
                }
            }
            let Some((index, cursor)) = passes.get_mut(at) else { break };
            let place = place_of(*index)?;
            let is_still = self.stands_still(&inside, Some(&cursor.slot));
            match if is_still { None } else { self.with_share(share, |it| it.poll_list(&each.tasks, cursor, &place))? }
            {
                None => at += 1,
                Some(Done { data, then: None }) => {
                    gather(gathered, *index, data)?;
                    passes.remove(at);
                }
                ended => return Ok(ended),
            }
        }
        Ok((passes.is_empty() && *next >= items.len()).then(|| in_order(gathered).into()))
    }
}
