//! The arithmetic of one limit: its rule, its room, and which level is served next.

use crate::rows::statements::limits::{LimitRow, Usage};
use crate::{Adjustment, Micros, Priority, Rate};

/// How long room is kept for a permit that was granted. After that it may still be taken, if there is room.
pub(super) const RESERVATION: Micros = 250_000;
/// Room is kept this much longer for a high instance, so that lower ones do not overtake it while it waits for a worker.
const HIGH_RESERVATION: Micros = 30_000_000;
/// How far ahead of its pace a rate may be taken, so that the way from a grant to a take costs it nothing.
const LEEWAY: Micros = 100_000;
/// A rate that is spent this far beyond its next permit was charged by a clock that was ahead, and starts afresh.
pub(super) const MAX_SKEW: Micros = 10_000_000;
/// How many permits of one limit a batch grants.
const GRANTS_PER_BATCH: i64 = 256;
/// How many permits a batch may take of a limit whose lock it shares with other hosts.
const SHARED_TAKES: i64 = 32;

/// The `granted_at` of a permit, from which its reservation counts.
pub(super) fn grant_time(level: Priority, now: Micros) -> Micros {
    if level == Priority::High { now + HIGH_RESERVATION } else { now }
}

/// Makes the limit if there is none, unless it is only to be paused.
pub(super) fn adjust(limit: &mut Option<LimitRow>, adjustment: Adjustment) {
    let (change, configured) = match (adjustment, &mut *limit) {
        (Adjustment::Pause(is_paused), Some(limit)) => return limit.is_paused = is_paused,
        (Adjustment::Pause(_), None) | (Adjustment::Introduce(_), Some(_)) => return,
        (Adjustment::Set(change), _) => (change, None),
        (Adjustment::Configure(rule) | Adjustment::Introduce(rule), _) => (rule.into(), Some(rule.signature())),
    };
    let limit = limit.get_or_insert_with(|| LimitRow { debts: "[0,0,0]".to_owned(), ..LimitRow::default() });
    if configured.is_some() && configured == limit.configured {
        return;
    }
    let (old, new) = (limit.rate(), change.rate.unwrap_or(limit.rate()));
    // A new rate counts from the last permit, so that a change gives out none of its own.
    limit.paced_to =
        old.zip(new).filter(|_| limit.paced_to > 0).map_or(0, |(old, new)| limit.paced_to - old.gap() + new.gap());
    (limit.rate_count, limit.rate_per) = new.map(|rate| (rate.count, rate.per)).unzip();
    limit.concurrency = change.concurrency.unwrap_or(limit.concurrency);
    limit.configured = configured.or(limit.configured.take());
}

impl LimitRow {
    /// The time between two permits, or 0 without a rate.
    pub fn gap(&self) -> Micros {
        self.rate().map_or(0, Rate::gap)
    }

    /// How many permits its rate lets out at once, if it has a rate.
    pub fn burst(&self) -> Option<usize> {
        self.rate().map(|rate| (LEEWAY / rate.gap() + 1) as usize)
    }

    /// For a call that has had its permit since earlier, and has only now gone to a runner.
    pub fn charge_late(&mut self, now: Micros) {
        self.paced_to = self.paced_to.max(now + self.gap() - LEEWAY);
    }

    fn rate(&self) -> Option<Rate> {
        self.rate_count.zip(self.rate_per).map(|(count, per)| Rate { count, per })
    }

    /// Undoes what a clock that was ahead has done to its rate.
    pub fn correct_pace(&mut self, now: Micros) {
        if self.rate().is_some_and(|rate| self.paced_to > now + rate.per / Micros::from(rate.count.max(1)) + MAX_SKEW) {
            self.paced_to = now;
        }
    }

    /// Whether a batch may be given `asked` permits without a look at what other hosts are doing. Each host has one batch
    /// under way at the most, so together they cannot fill it.
    pub fn is_far_from_full(&self, usage: &Usage, asked: usize) -> bool {
        let has_room = |most: u32| usage.held + usage.granted + usage.hosts.max(1) * SHARED_TAKES <= most.into();
        let is_simple =
            !self.is_paused && self.rate().is_none() && self.grant_at.is_none() && usage.waiting_level.is_none();
        is_simple && asked as i64 <= SHARED_TAKES && self.concurrency.is_none_or(has_room)
    }

    fn free(&self, held: i64) -> i64 {
        if self.is_paused { 0 } else { self.concurrency.map_or(i64::MAX, |most| i64::from(most) - held) }
    }

    /// How many more its concurrency and its rate allow now.
    pub fn room(&self, held: i64, now: Micros) -> i64 {
        let tokens = self.rate().map(|rate| (now + LEEWAY - self.paced_to.max(now)).div_euclid(rate.gap()) + 1);
        self.free(held).min(tokens.unwrap_or(i64::MAX))
    }

    pub fn grantable(&self, usage: &Usage, now: Micros) -> usize {
        self.room(usage.held, now).saturating_sub(usage.reserved).clamp(0, GRANTS_PER_BATCH) as usize
    }

    pub fn charge(&mut self, now: Micros) {
        if let Some(rate) = self.rate() {
            self.paced_to = self.paced_to.max(now) + rate.gap();
        }
    }

    /// When it may next have room for a waiter, unless a permit comes back first.
    pub fn next_grant(&self, usage: &Usage, now: Micros) -> Option<Micros> {
        let lapse = usage.first_reserved_at.map(|first| first + RESERVATION);
        let next_token = self.rate().map(|rate| self.paced_to.max(now) + usage.reserved * rate.gap() - LEEWAY);
        let more = (usage.reserved < self.free(usage.held)).then(|| next_token.unwrap_or(now));
        lapse.into_iter().chain(more).min().filter(|_| !self.is_paused && usage.waiting_level.is_some())
    }

    /// When its rate next allows one more, if it has a rate.
    pub fn next_by_rate(&self) -> Option<Micros> {
        self.rate().map(|_| self.paced_to - LEEWAY)
    }

    /// Gives the levels of the next `count` grants, of as many waiters as `waiting` has at each.
    pub fn choose(&mut self, mut waiting: [usize; 3], count: usize, weights: [u64; 3]) -> Vec<Priority> {
        let mut debts = serde_json::from_str(&self.debts).unwrap_or_default();
        let next = || {
            let level = next_level(&mut debts, weights, |level| waiting[*level as usize] > 0)?;
            waiting[level as usize] -= 1;
            Some(level)
        };
        let levels = std::iter::from_fn(next).take(count).collect();
        self.debts = serde_json::Value::from(&debts[..]).to_string();
        levels
    }
}

/// This is stride scheduling, as for workers: of the levels that wait, the one with the least debt goes, and the higher on a tie.
pub(super) fn next_level(
    debts: &mut [u64; 3],
    weights: [u64; 3],
    waits: impl FnMut(&Priority) -> bool,
) -> Option<Priority> {
    let level = Priority::ALL.into_iter().filter(waits).min_by_key(|level| debts[*level as usize])?;
    let (least, weights) = (debts[level as usize], weights.map(|weight| weight.max(1)));
    *debts = debts.map(|debt| debt.saturating_sub(least));
    debts[level as usize] = weights.iter().product::<u64>() / weights[level as usize];
    Some(level)
}
