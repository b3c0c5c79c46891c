//! The changes that keep an instance from the queue until its time and its turn have come.

use std::sync::Arc;

use super::{Change, Entry, Message};
use crate::rows::statements::admissions::AdmissionRow;
use crate::rules::record::{Record, TURN};
use crate::{Admission, OnConflict, Start, Status};

impl AdmissionRow {
    pub fn of(Admission { start_at, debounce, singleton, .. }: &Admission) -> Self {
        Self {
            on_conflict: singleton.as_ref().map_or(OnConflict::Queue, |(_, on_conflict)| *on_conflict),
            start_at: *start_at,
            debounce: debounce.as_ref().map(|debounce| debounce.key.as_str().into()),
            latest_at: debounce.as_ref().and_then(|debounce| debounce.latest_at),
            singleton: singleton.as_ref().map(|(key, _)| key.as_str().into()),
            place: None,
        }
    }
}

impl<'a> Change<'_, 'a> {
    /// For an instance that would otherwise be queued. Tells whether it must wait, and then leaves it idle.
    pub(super) fn hold_back(&mut self) -> bool {
        let is_cancelling = self.record.run.as_ref().is_some_and(|run| run.cancelling);
        let Some(admission) = self.record.admission.as_mut().filter(|it| it.place != Some(TURN)) else { return false };
        let was_held_back = self.record.progress.status == Status::Waiting;
        let start_at = admission.start_at.filter(|at| *at > self.now && !is_cancelling);
        if start_at.is_none() {
            (admission.start_at, admission.debounce, admission.latest_at) = (None, None, None);
            if admission.singleton.is_none() {
                self.record.admission = None;
                if was_held_back {
                    self.note_halt(Status::Pending);
                }
                return false;
            } else if admission.place.is_none() {
                self.messages.push(Message::JoinLine);
            }
        }
        if !was_held_back {
            self.note_halt(Status::Waiting);
        }
        (self.record.timer, self.record.progress.status) = (start_at, Status::Waiting);
        true
    }

    pub(super) fn merge(&mut self, start: &'a Start, definition: i64, needs: i64) {
        let Record { identity, progress, admission, .. } = self.record;
        let Some((earlier, later)) = admission.as_mut().zip(start.admission.as_deref()) else { return };
        let start_at = later.start_at.into_iter().chain(earlier.latest_at).min();
        *earlier = AdmissionRow { start_at, latest_at: earlier.latest_at, ..AdmissionRow::of(later) };
        (identity.definition, identity.needs) = (definition, needs);
        identity.fairness = start.lineage.fairness_key.as_deref().map(Arc::from);
        identity.trace = start.lineage.trace.as_deref().map(Arc::from);
        identity.fairness_weight = start.lineage.fairness_weight;
        progress.origin = start.lineage.origin.as_deref().map(Arc::from);
        // The run answers every start of the burst, so it has the level of the most urgent.
        if (start.priority as u8) < progress.priority as u8 {
            progress.priority = start.priority;
        }
        self.unwritten.merged = Some(start);
        if self.status() == Status::Waiting {
            self.make_ready(Entry::InTurn);
        }
    }

    /// If it later faults and is retried, it goes to the end of the line, whatever its flow's `onConflict`.
    pub(super) fn take_place(&mut self, place: i64) {
        let Some(admission) = &mut self.record.admission else { return };
        admission.place = Some(place);
        if admission.on_conflict != OnConflict::GiveWay {
            admission.on_conflict = OnConflict::Queue;
        }
        if place == TURN && self.status() == Status::Waiting {
            self.note_halt(Status::Pending);
            self.make_ready(Entry::InTurn);
        }
    }

    pub(super) fn tell_line(&mut self) {
        self.messages.extend(self.record.joined_key().cloned().map(Message::LineChanged));
    }

    pub(super) fn leave_line(&mut self) {
        self.tell_line();
        if let Some(admission) = &mut self.record.admission {
            admission.place = None;
        }
    }
}
