//! Takes in what runners report, takes back the attempts that they do not have, and answers their requests.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::attempts::{self, Which};
use super::hand_out::{self, Taker};
use super::journal::{self, Added};
use super::locks::{Lock, Mode};
use super::messages;
use super::preemption::{self, Served};
use super::transition::{AttemptInput, Facts, Input, faulted, must_stop};
use super::unit::Unit;
use crate::rows::statements::attempts::{self as rows, AttemptRow, Lent};
use crate::rows::statements::{Seq, events};
use crate::rows::{Backend, Outcome};
use crate::{
    AttemptReport, AttemptStatus, AttemptToken, CHILD_ENDED, Exchange, Exchanged, Micros, ProgressReport, Receipt,
    Reported,
};

const DEFERRED_FLOW: &str = faulted!("The runner sent a malformed result", "a flow as code cannot be deferred");

/// A request that no later one has overtaken.
pub(super) struct Current<'a> {
    /// Its place in the batch.
    index: usize,
    key: Arc<str>,
    pub exchange: &'a Exchange,
    hand_out: String,
}

pub(super) async fn serve<B: Backend>(unit: &mut Unit<'_, B>, receipt: &mut Receipt) -> Outcome<()> {
    let batch = unit.batch;
    if !batch.concerns_runners() {
        return Ok(());
    }
    receipt.exchanges = vec![Exchanged { is_overtaken: true, ..Exchanged::default() }; batch.exchanges.len()];
    let (current, dead) = read_runners(unit).await?;
    let fresh = || current.iter().filter(|it| !it.exchange.is_repeat);
    let reports = Vec::from_iter(fresh().flat_map(|it| &it.exchange.results).chain(&batch.reports));
    let added = journal::add_from_runners(unit, &current).await?;
    let mut taken = take_reports(unit, &reports, &added).await?.into_iter();
    for Current { index, exchange, .. } in &current {
        let results = exchange.results.iter().filter(|_| !exchange.is_repeat);
        let refused = results.filter(|_| taken.next() == Some(false)).map(|report| report.token).collect();
        receipt.exchanges[*index] = Exchanged { refused, ..Exchanged::default() };
    }
    receipt.reports = taken.collect();
    save_progress(unit, fresh().flat_map(|it| &it.exchange.progress).collect()).await?;

    attempts::write(unit, Which::Stored).await?;
    let keys = dead.iter().chain(current.iter().map(|it| &it.key));
    let mut lent = unit.db.read_each(keys.map(|key| rows::lent_to(key)).collect()).await?.into_iter();
    let (mut lost, mut takers, mut yielding, mut next_stop) = (Vec::new(), Vec::new(), HashMap::new(), None);
    for (key, lent) in dead.iter().zip(&mut lent) {
        lost.extend(lent.into_iter().map(|attempt| (attempt, AttemptInput::RunnerDied)));
        unit.db.send(rows::delete_runner(key));
    }
    for (Current { index, key, exchange, hand_out }, lent) in current.into_iter().zip(lent) {
        let (kept, unlisted) = compare(exchange, lent, unit.now, &mut receipt.exchanges[index].cancels);
        receipt.exchanges[index].flows = journal::news(unit, exchange, &kept, &added).await?;
        yielding.insert(index, kept.iter().filter(|attempt| attempt.is_yielding).count());
        next_stop = kept.iter().filter_map(|it| it.stops_at).filter(|at| *at > unit.now).chain(next_stop).min();
        lost.extend(unlisted.into_iter().map(|attempt| (attempt, AttemptInput::TakenBack)));
        unit.runner_work.news_for.remove(&key);
        match exchange.is_leaving {
            true => _ = unit.db.send(rows::delete_runner(&key)),
            false => takers.push((index, Taker::new(key, exchange, &kept, &hand_out))),
        }
    }
    take_back(unit, lost).await?;
    messages::carry(unit).await?;

    let (indexes, mut takers): (Vec<_>, Vec<_>) = takers.into_iter().unzip();
    let assigned = hand_out::serve(unit, &mut takers).await?;
    for ((index, mut taker), assigned) in indexes.into_iter().zip(takers).zip(assigned) {
        let Exchange { functions, slots, lease, sequence, is_repeat, .. } = taker.exchange;
        if !(*is_repeat && assigned.is_empty()) {
            let functions = Vec::from_iter(functions.iter().map(String::as_str)).join("\n");
            let hand_out = taker.state_after(&assigned);
            let (key, stopping) = (&taker.key, taker.stopping);
            unit.db.send(rows::put_runner(key, &functions, *slots, stopping, *lease, *sequence, &hand_out, unit.now));
        }
        receipt.exchanges[index].assigned = assigned;
    }
    unit.runner_work.due_at = unit.runner_work.due_at.into_iter().chain(next_stop).min();

    let answered = batch.exchanges.iter().zip(&mut receipt.exchanges).enumerate();
    let served = answered.filter_map(|(index, (exchange, answer))| {
        Some(Served { exchange, news: &mut answer.flows, yielding: *yielding.get(&index)? })
    });
    preemption::choose(unit, &mut Vec::from_iter(served), &added).await
}

/// Gives the requests that count, and the keys of the runners that are dead.
async fn read_runners<'a, B: Backend>(unit: &mut Unit<'a, B>) -> Outcome<(Vec<Current<'a>>, Vec<Arc<str>>)> {
    let batch = unit.batch;
    let keys = Vec::from_iter(batch.exchanges.iter().map(Exchange::key));
    let all = || batch.silent_runners.iter().map(|(key, _)| key).chain(&keys);
    for key in all() {
        unit.lock(Lock::Runner(key), Mode::Exclusive);
    }
    let mut stored = unit.db.read_each(all().map(|key| rows::runner(key)).collect()).await?.into_iter();
    let (mut current, mut dead) = (Vec::new(), Vec::new());
    for ((key, sequence), row) in batch.silent_runners.iter().zip(&mut stored) {
        let is_back = keys.iter().zip(&batch.exchanges).any(|(other, exchange)| other == key && !exchange.is_repeat);
        if !is_back && !dead.contains(key) && row.first().is_some_and(|(last, _)| last == sequence) {
            dead.push(key.clone());
        }
    }
    for (index, ((key, exchange), mut row)) in keys.iter().zip(&batch.exchanges).zip(stored).enumerate() {
        let (last, hand_out) = row.pop().unzip();
        let is_current = match exchange.is_repeat {
            true => last == Some(exchange.sequence) && !dead.contains(key),
            false => last <= Some(exchange.sequence),
        };
        current.extend(is_current.then(|| Current {
            index,
            key: key.clone(),
            exchange,
            hand_out: hand_out.unwrap_or_default(),
        }));
    }
    Ok((current, dead))
}

/// The attempt that has this token, with its instance.
pub(super) fn live<'u, B: Backend>(unit: &'u Unit<'_, B>, token: &AttemptToken) -> Option<(Seq, &'u AttemptRow)> {
    let record = unit.record(token.instance)?;
    let attempt = record.attempts.get(&token.number).filter(|attempt| attempt.secret == Some(token.secret))?;
    Some((record.identity.seq, attempt))
}

fn input_of<'a>(report: &'a AttemptReport, attempt: &AttemptRow, added: &Added<'_>) -> AttemptInput<'a> {
    match &report.result {
        Reported::Ended(ending) => AttemptInput::Ended(ending),
        Reported::Deferred if attempt.journal.is_some() => AttemptInput::Ended(DEFERRED_FLOW),
        Reported::Deferred => AttemptInput::Deferred,
        Reported::Paused { seen: Some(seen) } => {
            let length = added.get(&report.token).map(|(before, _)| *before).or(attempt.journal);
            let has_news = length != Some(*seen) && attempt.status != AttemptStatus::Idle;
            if has_news { AttemptInput::TakenBack } else { AttemptInput::Idle }
        }
        Reported::Paused { seen: None } => AttemptInput::Yielded,
    }
}

/// Tells of each whether it is taken, or was before.
async fn take_reports<'a, B: Backend>(
    unit: &mut Unit<'a, B>,
    reports: &[&'a AttemptReport],
    added: &Added<'_>,
) -> Outcome<Vec<bool>> {
    unit.load(reports.iter().map(|report| report.token.instance).collect()).await?;
    let mut answers = Vec::new();
    for report @ AttemptReport { token, .. } in reports.iter().copied() {
        // Its host may have given the result to the instance directly, whose checkpoint has then withdrawn the attempt.
        let stored = unit.entries.get(&token.instance).and_then(|entry| entry.stored_attempts.get(&token.number));
        let was_live = stored.is_some_and(|attempt| attempt.secret == Some(token.secret));
        if let Some(input) = live(unit, token).map(|(_, attempt)| input_of(report, attempt, added)) {
            unit.transition(token.instance, Input::Attempt(token.number, input), Facts::default());
        }
        answers.push((!was_live).then(|| unit.db.send(events::find(CHILD_ENDED.1, &token.to_string()))));
    }
    let mut taken = Vec::new();
    for earlier in answers {
        taken.push(if let Some(earlier) = earlier { unit.db.first(earlier).await?.is_some() } else { true });
    }
    Ok(taken)
}

async fn save_progress<B: Backend>(unit: &mut Unit<'_, B>, progress: Vec<&ProgressReport>) -> Outcome<()> {
    unit.load(progress.iter().map(|report| report.token.instance).collect()).await?;
    for ProgressReport { token, json, hides_secret } in progress {
        let seq = live(unit, token).map(|(seq, _)| seq);
        unit.db.send_all(seq.map(|seq| rows::set_progress(seq, token.number, json, *hides_secret)));
    }
    Ok(())
}

/// Of the attempts that a runner was given: those that it has or may yet receive, and those that it does not have.
fn compare(
    exchange: &Exchange,
    lent: Vec<Lent>,
    now: Micros,
    cancels: &mut Vec<AttemptToken>,
) -> (Vec<Lent>, Vec<Lent>) {
    let is_stopping =
        HashMap::<_, _>::from_iter(lent.iter().map(|it| (it.secret, must_stop(it.is_stopping, it.stops_at, now))));
    let untold = exchange.held.iter().filter(|(_, is_told)| !is_told).map(|(token, _)| *token);
    cancels.extend(untold.filter(|token| is_stopping.get(&token.secret) != Some(&false)));
    let held = HashSet::<_>::from_iter(exchange.held.iter().map(|(token, _)| token.secret));
    let is_kept = |it: &Lent| held.contains(&it.secret) || it.sequence >= exchange.awaiting;
    lent.into_iter().partition(|attempt| is_kept(attempt) && !exchange.is_leaving)
}

async fn take_back<'a, B: Backend>(unit: &mut Unit<'a, B>, mut lost: Vec<(Lent, AttemptInput<'a>)>) -> Outcome<()> {
    lost.sort_by_key(|(attempt, _)| (attempt.instance, attempt.number));
    unit.load_at(lost.iter().map(|(attempt, _)| attempt.instance).collect()).await?;
    for (Lent { instance, number, secret, .. }, input) in lost {
        let token =
            unit.record_at(instance).map(|record| AttemptToken { instance: record.identity.id, number, secret });
        if let Some(token) = token.filter(|token| live(unit, token).is_some()) {
            unit.transition(token.instance, Input::Attempt(number, input), Facts::default());
        }
    }
    Ok(())
}
