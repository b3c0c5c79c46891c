//! Advice on calls that wait for a runner that is not there.

use penstock_flow::lint::advice::Code;

use super::{Advice, Case};
use crate::insight::COUNT_CAP;

pub(super) fn advise(case: &Case<'_>) -> Vec<Advice> {
    let evidence = |has_runners: bool| {
        let pools = case.pools.iter().filter(|pool| (pool.runners > 0) == has_runners);
        let functions = pools.flat_map(|pool| {
            pool.unserved.iter().map(|(function, count)| {
                let at_least = if *count >= COUNT_CAP.into() { "at least " } else { "" };
                format!("{at_least}{count} for `{function}` in the pool {}", pool.name)
            })
        });
        Some(Vec::from_iter(functions).join(", "))
            .filter(|it| !it.is_empty())
            .map(|it| format!("calls that wait: {it}"))
    };
    let no_runner = evidence(false).map(|evidence| {
        let remedy = "start a runner for that pool, or correct the flow's `pool` and migrate its instances";
        Advice::new(Code::NoRunner, "calls wait for a pool that has no runner", evidence, remedy)
    });
    let missing_function = evidence(true).map(|evidence| {
        let remedy = "start a runner that has the function, or correct the flow's `call` and migrate its instances";
        Advice::new(
            Code::MissingFunction,
            "calls wait for a function that no runner of their pool offers",
            evidence,
            remedy,
        )
    });
    no_runner.into_iter().chain(missing_function).collect()
}
