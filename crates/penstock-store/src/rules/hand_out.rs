//! Hands waiting attempts to the free slots of the runners whose requests are in a batch.
//!
//! The runners take one each in turn. A runner chooses a level by the weights, then the next of that level's lines that it
//! can take from, and gets that line's first attempt. So namespaces take turns, and within a line fairness keys do.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::attempts::{self, Which};
use super::limits::next_level;
use super::locks::{Lock, Mode};
use super::queue::SKIPPED_ROWS;
use super::transition::is_suspect_attempt;
use super::unit::Unit;
use crate::rows::statements::Seq;
use crate::rows::statements::attempts::{self as rows, AttemptRow, CallRow, Lent, LineKey};
use crate::rows::statements::limits::LimitRow;
use crate::rows::{Backend, Outcome};
use crate::{Assigned, AttemptCall, AttemptStatus, AttemptToken, Exchange, Micros, Priority};

/// How soon a runner looks again at a line whose attempts other transactions had locked.
const LOCKED_RETRY: Micros = 20_000;

/// What a runner's row keeps from one hand-out to the next. The arrays are by priority, as a number.
#[derive(Default, Serialize, Deserialize)]
struct HandOutState {
    debts: [u64; 3],
    taken: [usize; 3],
    /// The replies that the runner may not have read, by their `sequence`.
    unread: BTreeMap<i64, SentReply>,
}

#[derive(Serialize, Deserialize)]
struct SentReply {
    attempts: usize,
    /// The secret of its first attempt's token. A runner that names that has read the reply.
    first: Uuid,
}

/// A runner, while it takes attempts.
pub(super) struct Taker<'a> {
    pub key: Arc<str>,
    pub exchange: &'a Exchange,
    /// How many of its slots have functions whose attempts are gone.
    pub stopping: usize,
    state: HandOutState,
    room: usize,
    /// How many more it may run that are not high.
    lower_room: usize,
    has_suspect: bool,
    chosen: Vec<(Seq, u64)>,
}

impl<'a> Taker<'a> {
    /// `lent` are the attempts that it has, and those that are on their way to it.
    pub fn new(key: Arc<str>, exchange: &'a Exchange, lent: &[Lent], state: &str) -> Self {
        let held = HashSet::<_>::from_iter(exchange.held.iter().map(|(token, _)| token.secret));
        let is_named = |secret| held.contains(&secret) || exchange.results.iter().any(|it| it.token.secret == secret);
        let mut state: HandOutState = serde_json::from_str(state).unwrap_or_default();
        state.unread.retain(|sequence, reply| *sequence >= exchange.awaiting && !is_named(reply.first));
        // An attempt that is withdrawn on its way has no row, but it takes a slot until the runner hears of that.
        let withdrawn = state.unread.iter().map(|(sequence, reply)| {
            reply.attempts.saturating_sub(lent.iter().filter(|attempt| attempt.sequence == *sequence).count())
        });
        let unlisted = lent.iter().filter(|attempt| !held.contains(&attempt.secret)).count();
        let on_their_way = unlisted + withdrawn.sum::<usize>();
        let lower = lent.iter().filter(|attempt| attempt.priority != Priority::High).count();
        Self {
            key,
            exchange,
            stopping: held.len() - (lent.len() - unlisted),
            state,
            room: exchange.free.saturating_sub(on_their_way).min(exchange.secrets.len()),
            lower_room: exchange.slots.saturating_sub(exchange.high_reserve + lower),
            has_suspect: lent.iter().any(|attempt| is_suspect_attempt(attempt.crashes)),
            chosen: Vec::new(),
        }
    }

    /// As its row is to keep it, once a reply with these attempts is sent.
    pub fn state_after(&mut self, sent: &[Assigned]) -> String {
        if let Some(first) = sent.first().map(|attempt| attempt.token.secret) {
            self.state.unread.entry(self.exchange.sequence).or_insert(SentReply { attempts: 0, first }).attempts +=
                sent.len();
        }
        serde_json::to_string(&self.state).unwrap_or_default()
    }

    fn room_for(&self, line: &LineKey) -> usize {
        match line.priority {
            _ if !line.is_offered_by(self.exchange) || line.is_suspect && self.has_suspect => 0,
            Priority::High => self.room,
            _ => self.room.min(self.lower_room),
        }
    }

    /// False if there is none for it.
    fn take_one(&mut self, lines: &mut [Line], limits: &mut Limits, weights: [u64; 3]) -> bool {
        let is_open =
            |line: &&mut Line| !line.heads.is_empty() && self.room_for(&line.key) > 0 && limits.allows(&line.key);
        let mut open = Vec::from_iter(lines.iter_mut().filter(is_open));
        let waits = |level: &Priority| open.iter().any(|line| line.key.priority == *level);
        let Some(level) = next_level(&mut self.state.debts, weights, waits) else { return false };
        open.retain(|line| line.key.priority == level);
        let taken = &mut self.state.taken[level as usize];
        *taken = taken.wrapping_add(1);
        let line = open.swap_remove(*taken % open.len());
        self.chosen.extend(line.heads.pop_first().map(|(_, seq, number)| (seq, number)));
        limits.charge(&line.key);
        self.room -= 1;
        self.lower_room -= usize::from(level != Priority::High);
        self.has_suspect |= line.key.is_suspect;
        true
    }
}

struct Line {
    key: LineKey,
    /// It has attempts that have rows.
    is_stored: bool,
    /// Its first attempts, each as its place, its instance and its number.
    heads: BTreeSet<(i64, Seq, u64)>,
}

/// The limits of some lines.
struct Limits {
    rules: BTreeMap<Arc<str>, LimitRow>,
    charged: BTreeSet<Arc<str>>,
    now: Micros,
}

impl Limits {
    async fn read<B: Backend>(unit: &mut Unit<'_, B>, lines: &[Line]) -> Outcome<Self> {
        let mut rules = BTreeMap::new();
        for name in BTreeSet::from_iter(lines.iter().filter_map(|line| line.key.limit.clone())) {
            let Some(mut rule) = unit.db.read(rows::limit(&name)).await?.pop() else { continue };
            if rule.rate_count.is_some() {
                unit.lock(Lock::Limit(&name), Mode::Exclusive);
                rule = unit.db.read(rows::limit(&name)).await?.pop().unwrap_or(rule);
                rule.correct_pace(unit.now);
            }
            rules.insert(name, rule);
        }
        Ok(Self { rules, charged: BTreeSet::new(), now: unit.now })
    }

    fn of(&self, line: &LineKey) -> Option<&LimitRow> {
        self.rules.get(line.limit.as_ref()?)
    }

    fn allows(&self, line: &LineKey) -> bool {
        self.of(line).is_none_or(|rule| rule.room(0, self.now) > 0)
    }

    fn charge(&mut self, line: &LineKey) {
        let rule = line.limit.as_ref().and_then(|name| self.rules.get_mut(name));
        if let Some(rule) = rule.filter(|rule| rule.rate_count.is_some()) {
            rule.charge(self.now);
            self.charged.extend(line.limit.clone());
        }
    }

    /// For a line that a runner had room for, and got nothing of.
    fn retry_at(&self, line: &LineKey) -> Option<Micros> {
        match self.of(line).filter(|_| !self.allows(line)) {
            Some(rule) => rule.next_by_rate().filter(|_| !rule.is_paused),
            None => Some(self.now + LOCKED_RETRY),
        }
    }
}

/// Gives what each runner gets.
pub(super) async fn serve<B: Backend>(unit: &mut Unit<'_, B>, takers: &mut [Taker<'_>]) -> Outcome<Vec<Vec<Assigned>>> {
    attempts::write(unit, Which::Stored).await?;
    let mut lines = read_lines(unit, takers).await?;
    let (mut limits, weights) = (Limits::read(unit, &lines).await?, unit.batch.weights);
    // The runner with the most room goes first, so that work is spread even when it comes one attempt at a time.
    let mut taking = Vec::from_iter(takers.iter_mut());
    taking.sort_by_key(|taker| std::cmp::Reverse(taker.room));
    while !taking.is_empty() {
        taking.retain_mut(|taker| taker.take_one(&mut lines, &mut limits, weights));
    }
    for (name, rule) in limits.rules.iter().filter(|(name, _)| limits.charged.contains(*name)) {
        unit.db.send(rows::set_pace(name, rule.paced_to));
    }
    let assigned = assign(unit, takers).await?;
    let idle = || takers.iter().zip(&assigned).filter(|(_, assigned)| assigned.is_empty()).map(|(taker, _)| taker);
    let is_wanted = |line: &&Line| idle().any(|taker| !taker.chosen.is_empty() || taker.room_for(&line.key) > 0);
    let may_have_more = |line: &&Line| line.is_stored || !line.heads.is_empty();
    unit.runner_work.due_at =
        lines.iter().filter(may_have_more).filter(is_wanted).filter_map(|it| limits.retry_at(&it.key)).min();
    Ok(assigned)
}

/// Those that any of the runners has room for.
async fn read_lines<B: Backend>(unit: &mut Unit<'_, B>, takers: &[Taker<'_>]) -> Outcome<Vec<Line>> {
    let room_for = |line: &LineKey| takers.iter().map(|taker| taker.room_for(line)).sum::<usize>();
    let pools = BTreeSet::from_iter(takers.iter().filter(|taker| taker.room > 0).map(|taker| &taker.exchange.pool));
    let calls = pools.into_iter().map(|pool| LineKey::bounds(pool)).map(|[after, before]| rows::lines(&after, &before));
    let (mut lines, mut asked) = (BTreeMap::new(), Vec::new());
    for text in unit.db.read_each(calls.collect()).await?.concat() {
        let Some((most @ 1.., key)) = LineKey::parse(&text).map(|key| (room_for(&key), key)) else { continue };
        asked.push((unit.db.send(rows::lock_heads(&text, most + SKIPPED_ROWS, most)), text, key));
    }
    for (answer, text, key) in asked {
        lines.insert(text, Line { key, is_stored: true, heads: unit.db.rows(answer).await?.into_iter().collect() });
    }
    for entry in unit.entries.values() {
        for attempt in entry.unwritten.new_attempts.keys().filter_map(|number| entry.record.attempts.get(number)) {
            let Some(key) = attempt.line().filter(|key| room_for(key) > 0) else { continue };
            let line = lines.entry(key.to_string()).or_insert(Line { key, is_stored: false, heads: BTreeSet::new() });
            line.heads.insert((attempt.place, entry.record.identity.seq, attempt.number));
        }
    }
    Ok(lines.into_values().collect())
}

async fn assign<B: Backend>(unit: &mut Unit<'_, B>, takers: &[Taker<'_>]) -> Outcome<Vec<Vec<Assigned>>> {
    unit.load_at(takers.iter().flat_map(|taker| &taker.chosen).map(|(seq, _)| *seq).collect()).await?;
    let mut given = Vec::new();
    for (index, taker) in takers.iter().enumerate() {
        for (&(seq, number), &secret) in taker.chosen.iter().zip(&taker.exchange.secrets) {
            let Some(instance) = unit.record_at(seq).map(|record| record.identity.id) else { continue };
            let now = unit.now;
            let Some(entry) = unit.entry(instance) else { continue };
            // Another host may have handed it out between the read of its line and its lock.
            let attempt = entry.record.attempts.get_mut(&number).filter(|it| it.status == AttemptStatus::Waiting);
            let Some(attempt) = attempt else { continue };
            (attempt.status, attempt.runner) = (AttemptStatus::Running, Some(taker.key.clone()));
            (attempt.sequence, attempt.secret, attempt.saved) = (taker.exchange.sequence, Some(secret), 0);
            attempt.given_at = now;
            let (attempt, new) = (attempt.clone(), entry.unwritten.new_attempts.get(&number).copied());
            let call = new.ok_or_else(|| unit.db.send(rows::call(seq, number)));
            given.push((index, AttemptToken { instance, number, secret }, attempt, call));
        }
    }
    let mut assigned = vec![Vec::new(); takers.len()];
    for (index, token, attempt, call) in given {
        let (call, progress) = match call {
            Ok(new) => (new.call.clone(), None),
            Err(stored) => {
                let CallRow { task, idempotency_key, try_number, input, progress, hides_secret } =
                    unit.db.one(stored).await?;
                (AttemptCall { task, idempotency_key, try_number, input }, progress.filter(|_| !hides_secret))
            }
        };
        let AttemptRow { function, priority, crashes, journal, span, .. } = attempt;
        let (trace, has_span) = (unit.record(token.instance).and_then(|it| it.identity.trace.clone()), span.is_some());
        assigned[index].push(Assigned { token, function, priority, crashes, call, progress, journal, trace, has_span });
    }
    Ok(assigned)
}
