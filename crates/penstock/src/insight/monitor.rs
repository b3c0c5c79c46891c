//! Samples the queue in the background, so that charts and metrics are answered from memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_flow::Timestamp;
use penstock_store::{Level, LimitRecord};
use tokio::time::MissedTickBehavior;

use super::COUNT_CAP;
use super::throttled::Throttled;
use crate::Engine;
use crate::actor;
use crate::api::runners::{Pool, pools};
use crate::core::metrics::{Done, Usage};
use crate::error::Error;
use crate::runtime::Host;

/// The seconds from one point to the next, and how many are kept: an hour in detail, and a day.
const SERIES: [(i64, usize); 2] = [(2, 1800), (60, 1440)];
pub const LONGEST_WINDOW: Duration = Duration::from_secs(24 * 3600);
const MOST_POINTS: i64 = 300;
const STALEST_COUNT: Duration = Duration::from_secs(300);
const SECOND: i64 = 1_000_000;

/// One level over one step. The first three are the greatest seen, and are of all hosts.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Reading {
    pub queued: u64,
    pub running: u64,
    pub oldest_wait: Duration,
    /// By this host.
    pub done: Done,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Point {
    /// The end of its step.
    pub at: Timestamp,
    /// By priority, as a number.
    pub levels: [Reading; 3],
}

/// Merges a point into the step that it falls in. Steps end at multiples of their length, so charts stand still.
fn add(points: &mut VecDeque<Point>, step: i64, point: Point) {
    let step = step * SECOND;
    let at = Timestamp::from_micros((point.at.as_micros() + step - 1) / step * step);
    let Some(last) = points.back_mut().filter(|last| last.at >= at) else {
        return points.push_back(Point { at, ..point });
    };
    for (sum, it) in last.levels.iter_mut().zip(point.levels) {
        *sum = Reading {
            queued: sum.queued.max(it.queued),
            running: sum.running.max(it.running),
            oldest_wait: sum.oldest_wait.max(it.oldest_wait),
            done: sum.done.with(it.done, u64::saturating_add),
        };
    }
}

/// The last sample that could be taken.
#[derive(Debug, Clone, Default)]
pub struct Sample {
    pub point: Point,
    pub limits: Vec<LimitRecord>,
    pub pools: Vec<Pool>,
}

#[derive(Default)]
struct Seen {
    series: [VecDeque<Point>; 2],
    latest: Option<Sample>,
}

#[derive(Default)]
struct Sampler {
    done: [Done; 3],
    whole_queue: Throttled<[Level; 3]>,
    limits: Throttled<Vec<LimitRecord>>,
    pools: Throttled<Vec<Pool>>,
}

impl Sampler {
    async fn sample(&mut self, host: &Host) -> Result<Sample, Error> {
        let mut levels = host.store.depths(COUNT_CAP, actor::namespaces()).await?;
        let is_capped = |level: &Level| level.queued >= COUNT_CAP.into();
        if levels.iter().any(is_capped) {
            let whole = self
                .whole_queue
                .get(STALEST_COUNT, async { Ok(host.store.depths(u32::MAX, actor::namespaces()).await?) })
                .await?;
            for (level, whole) in levels.iter_mut().zip(whole).filter(|it| is_capped(it.0)) {
                level.queued = level.queued.max(whole.queued);
            }
        }
        let limits = self.limits.get(STALEST_COUNT, host.limits(true)).await?;
        let pools = self.pools.get(STALEST_COUNT, pools(host, u32::MAX)).await?;
        host.add_unstored(&mut levels);
        let (at, done) = (host.clock.now(), host.usage().metrics.done);
        let before = std::mem::replace(&mut self.done, done);
        let reading = |level: usize| Reading {
            queued: levels[level].queued,
            running: levels[level].running,
            oldest_wait: levels[level].oldest.map(|since| at.since(Timestamp::from_micros(since))).unwrap_or_default(),
            done: done[level].with(before[level], u64::saturating_sub),
        };
        Ok(Sample { point: Point { at, levels: std::array::from_fn(reading) }, limits, pools })
    }
}

/// It samples until it is dropped, and sees what the actor that started it sees.
pub struct Monitor {
    engine: Engine,
    seen: Arc<Mutex<Seen>>,
    task: tokio::task::AbortHandle,
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Monitor {
    pub fn start(engine: &Engine) -> Self {
        let (host, seen) = (engine.host().clone(), Arc::<Mutex<Seen>>::default());
        let task = tokio::spawn(actor::acting_as(actor::current(), watch(host, seen.clone()))).abort_handle();
        Self { engine: engine.clone(), seen, task }
    }

    pub async fn first_sample(&self) {
        while self.seen.lock().latest.is_none() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn latest(&self) -> Option<Sample> {
        self.seen.lock().latest.clone()
    }

    pub fn usage(&self) -> Usage {
        self.engine.host().usage()
    }

    /// The length of a step, and the steps that have ended within the window. One with no sample is left out.
    pub fn points(&self, window: Duration) -> (Duration, Vec<Point>) {
        let (now, window) = (self.engine.host().clock.now(), window.min(LONGEST_WINDOW));
        let seconds = window.as_secs() as i64;
        let series = usize::from(seconds > SERIES[0].0 * SERIES[0].1 as i64);
        let least = SERIES[series].0;
        let step = ((seconds - 1).max(0) / (MOST_POINTS * least) + 1) * least;
        let mut points = VecDeque::new();
        let is_near = |point: &&Point| now.since(point.at).as_secs() as i64 <= seconds + step;
        self.seen.lock().series[series].iter().filter(is_near).for_each(|point| add(&mut points, step, *point));
        points.retain(|point| point.at <= now && now.since(point.at) < window);
        (Duration::from_secs(step.unsigned_abs()), points.into())
    }
}

async fn watch(host: Arc<Host>, seen: Arc<Mutex<Seen>>) {
    let (mut sampler, period) = (Sampler::default(), SERIES[0].0 * SECOND);
    // After the first, each sample is taken in the middle of a step, so that a late one still falls in its own.
    let lead = period - (host.clock.now().as_micros() + period / 2) % period;
    let [lead, period] = [lead, period].map(|micros| Duration::from_micros(micros.unsigned_abs()));
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + lead, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        // The committer reports an outage.
        if let Ok(sample) = sampler.sample(&host).await {
            let seen = &mut *seen.lock();
            for (points, (step, kept)) in seen.series.iter_mut().zip(SERIES) {
                add(points, step, sample.point);
                points.drain(..points.len().saturating_sub(kept));
            }
            seen.latest = Some(sample);
        }
        ticks.tick().await;
    }
}
