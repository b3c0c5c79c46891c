//! Adds entries to the journals of flows as code, and tells runners of those that they lack.

use std::collections::HashMap;

use super::messages;
use super::record::Record;
use super::runners::{Current, live};
use super::transition::{AttemptInput, Facts, Input, faulted};
use super::unit::Unit;
use crate::rows::statements::attempts::Lent;
use crate::rows::statements::journal as rows;
use crate::rows::{Backend, Outcome, Writes};
use crate::{AttemptStatus, AttemptToken, Checkpoint, Exchange, FlowNews, FlowReport, NewEntry, Observed};

/// A flow that loops for ever would otherwise fill the store, and could not be resumed in any useful time.
const MAX_ENTRIES: u64 = 1_000_000;
const TOO_LONG: &str = faulted!(
    "The flow is too long",
    "its journal has 1,000,000 entries; let it go on in a child that it does not await"
);
/// The most entries of one journal, and about the most bytes of all, that one reply reads.
const PAGE_ENTRIES: u64 = 2000;
const PAGE_BYTES: usize = 4 << 20;

/// For checkpoints that have been saved.
pub(super) async fn add_from_checkpoints<B: Backend>(unit: &mut Unit<'_, B>, saved: &[&Checkpoint]) -> Outcome<()> {
    let begins_flow = |it: &Checkpoint| it.state.iter().flat_map(|state| &state.new_attempts).any(|new| new.is_flow);
    let concerned = saved.iter().filter(|it| !it.journal.is_empty() || begins_flow(it));
    let concerned = Vec::from_iter(concerned.filter_map(|it| Some((*it, unit.record(it.id)?.identity.seq))));
    if concerned.is_empty() {
        return Ok(());
    }
    let lengths = unit.db.read_each(concerned.iter().map(|(_, seq)| rows::length(*seq)).collect()).await?;
    let mut writes = Writes::default();
    for ((checkpoint, seq), length) in concerned.into_iter().zip(lengths) {
        let mut length = length.first().copied().unwrap_or(0);
        writes.begin_instance();
        for entry in &checkpoint.journal {
            length += 1;
            writes.add(rows::add(seq, length, unit.now, entry));
        }
        let flow = unit.record(checkpoint.id).and_then(|it| it.attempts.values().find(|it| it.journal.is_some()));
        let Some(attempt) = flow else { continue };
        let (number, runner) = (attempt.number, attempt.runner.clone());
        unit.runner_work.news_for.extend(runner);
        unit.transition(checkpoint.id, Input::Attempt(number, AttemptInput::Grown(length)), Facts::default());
    }
    unit.db.send_writes(writes);
    Ok(())
}

/// The entries that this batch has taken from runners, by token, with the length that each journal had before them.
pub(super) type Added<'a> = HashMap<AttemptToken, (u64, &'a [NewEntry])>;

/// Whether a report's entries are just those that follow what the record has.
pub(super) fn is_next(record: &Record, FlowReport { token, saved, .. }: &FlowReport) -> bool {
    record.attempts.get(&token.number).is_some_and(|attempt| {
        (attempt.secret, attempt.status, attempt.saved) == (Some(token.secret), AttemptStatus::Running, *saved)
            && attempt.journal.is_some()
    })
}

/// Leaves out the entries that an earlier request has brought, and all those whose token is not live.
pub(super) async fn add_from_runners<'a, B: Backend>(
    unit: &mut Unit<'a, B>,
    current: &[Current<'a>],
) -> Outcome<Added<'a>> {
    let fresh = current.iter().map(|it| it.exchange).filter(|exchange| !exchange.is_repeat);
    let reports = Vec::from_iter(fresh.flat_map(|it| &it.flows).filter(|report| !report.entries.is_empty()));
    unit.load(reports.iter().map(|report| report.token.instance).collect()).await?;
    let (mut added, mut requests, mut writes) = (Added::new(), Vec::new(), Writes::default());
    for FlowReport { token, saved, entries, .. } in reports {
        let Some((seq, attempt)) = live(unit, token).filter(|(_, it)| it.status == AttemptStatus::Running) else {
            continue;
        };
        let repeated = attempt.saved.checked_sub(*saved).and_then(|count| usize::try_from(count).ok());
        let Some(repeated) = repeated else {
            // Earlier entries are missing, so the flow must go on from what its journal has.
            unit.transition(token.instance, Input::Attempt(token.number, AttemptInput::TakenBack), Facts::default());
            continue;
        };
        let new = entries.get(repeated..).filter(|new| !new.is_empty());
        let Some((length, new)) = attempt.journal.zip(new) else { continue };
        let (count, secret) = (new.len() as u64, attempt.span.and(attempt.secret));
        let input =
            if length + count > MAX_ENTRIES { AttemptInput::Ended(TOO_LONG) } else { AttemptInput::Saved(count) };
        unit.transition(token.instance, Input::Attempt(token.number, input), Facts::default());
        if matches!(input, AttemptInput::Ended(_)) {
            continue;
        }
        writes.begin_instance();
        writes
            .add_all((length + 1..).zip(new).map(|(position, entry)| rows::add(seq, position, unit.now, &entry.json)));
        let asked = Vec::from_iter(new.iter().filter(|entry| entry.is_request).map(|entry| entry.json.as_str()));
        requests.extend((!asked.is_empty()).then(|| (token.instance, format!("[{}]", asked.join(",")))));
        let told =
            new.iter().filter(|entry| !entry.is_request && (secret.is_some() || entry.json.contains("\"error\"")));
        let told = told.map(|entry| Observed::Journaled { secret, entry: entry.json.clone() });
        let record = unit.entries.get(&token.instance).map(|entry| &entry.record);
        unit.observations.extend(told.filter_map(|what| Some(record?.observation(what))));
        added.insert(*token, (length, new));
    }
    // The records go first, since one that is out of date must fail as a guard, and not as an entry that is there already.
    if !added.is_empty() {
        unit.write().await?;
    }
    unit.db.send_writes(writes);
    messages::tell_of_requests(unit, requests).await.map(|()| added)
}

/// `lent` are the attempts that the runner has, as they stand after its own entries.
pub(super) async fn news<B: Backend>(
    unit: &mut Unit<'_, B>,
    exchange: &Exchange,
    lent: &[Lent],
    added: &Added<'_>,
) -> Outcome<Vec<FlowNews>> {
    let flows = HashMap::<_, _>::from_iter(lent.iter().filter_map(|it| Some((it.secret, (it.instance, it.journal?)))));
    let (mut news, mut unread) = (Vec::new(), Vec::new());
    for &FlowReport { token, seen, .. } in &exchange.flows {
        let Some(&(seq, length)) = flows.get(&token.secret).filter(|(_, length)| seen < *length) else { continue };
        let own = added.get(&token).filter(|(before, _)| *before == seen);
        unread.extend(own.is_none().then_some((news.len(), seq)));
        let entries = own.iter().flat_map(|(_, new)| *new).map(|entry| entry.json.clone()).collect();
        news.push(FlowNews { token, after: seen, entries, length, must_yield: false });
    }
    let bytes = PAGE_BYTES / unread.len().max(1);
    let calls = unread.iter().map(|&(at, seq)| rows::page(seq, news[at].after, news[at].after + PAGE_ENTRIES, bytes));
    let pages = if unread.is_empty() { Vec::new() } else { unit.db.read_each(calls.collect()).await? };
    for ((at, _), page) in unread.into_iter().zip(pages) {
        news[at].entries = page;
    }
    Ok(news)
}
