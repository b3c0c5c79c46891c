//! Lets a host keep long work off the threads that serve everyone else.

use std::cell::RefCell;
use std::sync::Arc;

use crate::expr::jq::meter;

/// Reading or writing this many bytes takes about a millisecond.
const HEAVY: usize = 256 << 10;

/// Where long work runs. Each method that is given work runs it once, on this thread.
pub trait Lane: Send + Sync {
    /// For work that its data bounds.
    fn aside(&self, work: &mut dyn FnMut());

    /// For an evaluation, which may have to wait for others of its length. It may [`abandon`] it.
    fn in_turn(&self, _is_long: bool, work: &mut dyn FnMut()) {
        self.aside(work);
    }

    /// Asked now and then during such an evaluation.
    fn is_unwanted(&self) -> bool {
        false
    }
}

/// The payload with which a turn unwinds when its host has no use for it. The machine cannot go on afterwards.
pub struct Abandoned;

pub fn abandon() -> ! {
    std::panic::resume_unwind(Box::new(Abandoned))
}

thread_local! {
    static LANE: RefCell<Option<Arc<dyn Lane>>> = const { RefCell::new(None) };
}

/// Runs one stretch of work, between two waits. Its expressions share one allowance of memory.
pub fn stretch<T>(lane: Arc<dyn Lane>, work: impl FnOnce() -> T) -> T {
    struct Outer(Option<Arc<dyn Lane>>);
    impl Drop for Outer {
        fn drop(&mut self) {
            LANE.set(self.0.take());
            meter::begin_afresh();
        }
    }
    let _outer = Outer(LANE.replace(Some(lane)));
    work()
}

pub(crate) fn lane() -> Option<Arc<dyn Lane>> {
    LANE.with_borrow(Clone::clone)
}

/// Runs work that reads or writes about so many bytes.
pub fn heavy<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let Some(lane) = (bytes >= HEAVY).then(lane).flatten() else { return work() };
    let (mut work, mut result) = (Some(work), None);
    lane.aside(&mut || result = work.take().map(|work| work()));
    result.expect("a lane runs its work once")
}

/// Also gives the most bytes that the expressions in `work` can have made.
pub fn counting<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let before = meter::taken();
    let result = work();
    (result, usize::try_from(meter::taken() - before).unwrap_or(usize::MAX).saturating_mul(meter::BYTES_PER_STEP))
}
