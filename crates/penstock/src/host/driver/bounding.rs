//! Faults an instance that has grown past the limits on its memory.

use penstock_flow::bounds::too_large;
use penstock_flow::machine::Progress;
use penstock_flow::{Timestamp, pace};

use super::{Driver, Halt, Landing};

impl Driver<'_> {
    /// Turns the machine, and notes how much that can have added to it.
    pub(super) fn advance(&mut self, landing: Option<Landing>, budget: usize, now: Timestamp) -> Progress {
        let landed = landing.as_ref().and_then(|it| it.1.as_ref().ok()).map_or(0, |result| result.size());
        let (progress, made) = pace::counting(|| self.machine.advance(now, landing, budget, &mut self.effects));
        self.growth = self.growth.saturating_add(landed).saturating_add(made);
        progress
    }

    /// Weighing reads the whole state, so it waits until that can have grown by an eighth of the limit.
    pub(super) fn check_limits(&mut self) -> Result<(), Halt> {
        let max = &self.handle.host.settings.max;
        // A published event cannot be refused for one listener's sake, and must not be dropped.
        if self.machine.messages_passed_over() > max.inbox {
            let most = max.inbox;
            return Err(Halt::Excess(format!("more than {most} events wait for it to take them (`max.inbox`)")));
        } else if self.growth > max.instance / 8 {
            self.growth = 0;
            if self.machine.is_larger_than(max.instance) {
                return Err(self.too_large());
            }
        }
        Ok(())
    }

    pub(super) fn too_large(&self) -> Halt {
        Halt::Excess(format!("the instance is {}", too_large("instance", self.handle.host.settings.max.instance)))
    }
}
