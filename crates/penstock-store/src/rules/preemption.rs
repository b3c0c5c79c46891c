//! Tells flows as code to give up their slots, as they save entries: for higher work, or because they are suspended.
//!
//! A flow is told only once it has got somewhere, so a low one advances by at least a step whenever it gets a slot.

use std::collections::BTreeSet;

use super::attempts::{self, Which};
use super::journal::Added;
use super::runners::live;
use super::transition::{AttemptInput, Facts, Input};
use super::unit::Unit;
use crate::rows::statements::attempts::{self as rows, LineKey};
use crate::rows::{Backend, Outcome};
use crate::{Exchange, FlowNews, Priority, Status, Stop};

/// A runner's request, once its free slots have been given out.
pub(super) struct Served<'a> {
    pub exchange: &'a Exchange,
    pub news: &'a mut [FlowNews],
    /// How many of its flows have been told to yield, and have yet to.
    pub yielding: usize,
}

/// No more flows yield than there are higher attempts to take their slots, and the lowest go first.
pub(super) async fn choose<B: Backend>(
    unit: &mut Unit<'_, B>,
    runners: &mut [Served<'_>],
    added: &Added<'_>,
) -> Outcome<()> {
    let mut candidates = Vec::new();
    for (runner, served) in runners.iter_mut().enumerate() {
        for (at, news) in served.news.iter_mut().enumerate().filter(|(_, news)| added.contains_key(&news.token)) {
            let Some(((_, attempt), record)) = live(unit, &news.token).zip(unit.record(news.token.instance)) else {
                continue;
            };
            let is_suspended =
                record.progress.status == Status::Suspended || record.pending_stop == Some(Stop::Suspend);
            news.must_yield = is_suspended || attempt.is_yielding;
            let may_yield =
                !news.must_yield && attempt.priority != Priority::High && served.exchange.yields_to.is_some();
            candidates.extend(may_yield.then_some((attempt.priority as u8, runner, at)));
        }
    }
    candidates.sort_by_key(|(level, ..)| std::cmp::Reverse(*level));
    let Some(&(lowest, ..)) = candidates.first() else { return Ok(()) };
    let pools = BTreeSet::from_iter(candidates.iter().map(|(_, runner, _)| &*runners[*runner].exchange.pool));
    let most = candidates.len() + runners.iter().map(|served| served.yielding).sum::<usize>();
    let mut lines = open_lines(unit, pools, lowest, most).await?;
    let mut claim = |runner: &Exchange, level: u8| {
        let is_higher = |line: &LineKey| {
            (line.priority as u8) < level && runner.yields_to.is_some_and(|lowest| line.priority as u8 <= lowest as u8)
        };
        let line = lines.iter_mut().find(|(line, count)| *count > 0 && is_higher(line) && line.is_offered_by(runner));
        line.map(|(_, count)| *count -= 1).is_some()
    };
    for served in runners.iter() {
        for _ in 0..served.yielding {
            claim(served.exchange, Priority::Low as u8);
        }
    }
    for (level, runner, at) in candidates {
        let Served { exchange, news, .. } = &mut runners[runner];
        if claim(exchange, level) {
            let token = news[at].token;
            news[at].must_yield = true;
            unit.transition(token.instance, Input::Attempt(token.number, AttemptInput::Preempted), Facts::default());
        }
    }
    Ok(())
}

/// The lines above a level that a free slot could take from now, each with its length up to `most`.
async fn open_lines<B: Backend>(
    unit: &mut Unit<'_, B>,
    pools: BTreeSet<&str>,
    level: u8,
    most: usize,
) -> Outcome<Vec<(LineKey, usize)>> {
    attempts::write(unit, Which::All).await?;
    let calls = pools.into_iter().map(LineKey::bounds).map(|[after, before]| rows::lines(&after, &before));
    let mut open = Vec::new();
    for text in unit.db.read_each(calls.collect()).await?.concat() {
        let Some(line) = LineKey::parse(&text).filter(|it| (it.priority as u8) < level && !it.is_suspect) else {
            continue;
        };
        let limit = if let Some(name) = &line.limit { unit.db.read(rows::limit(name)).await?.pop() } else { None };
        if limit.is_none_or(|rule| rule.room(0, unit.now) > 0) {
            open.push((line, unit.db.read_one(rows::count_line(&text, most)).await?));
        }
    }
    Ok(open)
}
