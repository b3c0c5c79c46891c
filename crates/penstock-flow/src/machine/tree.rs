//! Walks of the state that need no definition.

use std::collections::HashSet;

use super::keys::Origin;
use super::state::{
    AfterCleanup, Attempts, Body, Branch, ChildState, Hooks, Listening, Mend, Pass, Pending, Phase, Run, Slot, State,
};
use super::{Request, Ticket};
use crate::expr::value::Value;

impl State {
    /// Visits every value that a snapshot holds.
    pub fn values(&mut self, visit: &mut dyn FnMut(&mut Value)) {
        visit(&mut self.context);
        if let Some(root) = &mut self.root {
            visit(&mut root.input);
            root.cursor.slot.values(visit);
        }
        for mend in self.mends.values_mut() {
            if let Mend::Input(value) | Mend::Output(value) = mend {
                visit(value);
            }
        }
        for child in self.faulted_children.values_mut() {
            if let ChildState::Ended(_, value) = &mut child.state {
                visit(value);
            }
        }
        for kept in self.unfinished_listens.values_mut() {
            kept.state.values(visit);
            kept.item.iter_mut().for_each(&mut *visit);
        }
        let Origin { cleanups, undone_runs, retired_keys, .. } = &mut self.origin;
        let at_roll_back = self.undo.iter_mut().flat_map(|undo| &mut undo.counts_at_roll_back);
        for counts in [cleanups, undone_runs, retired_keys].into_iter().chain(at_roll_back) {
            if let Some(tree) = &mut counts.tree {
                visit(tree);
            }
        }
        if let Some(undo) = &mut self.undo {
            visit(&mut undo.log.tree);
            visit(&mut undo.events.taken);
            undo.events.returned.iter_mut().for_each(&mut *visit);
            if let Some(point) = &mut undo.restart_point {
                visit(&mut point.context);
                visit(&mut point.root.input);
                point.root.cursor.slot.values(visit);
            }
        }
        self.bookmarked.iter_mut().flatten().for_each(visit);
    }
}

impl Listening {
    /// Those in its `foreach` are left out.
    fn values(&mut self, visit: &mut dyn FnMut(&mut Value)) {
        let Self { open, fixed, results, handling, .. } = self;
        let item = handling.iter_mut().map(|handling| &mut handling.0);
        open.iter_mut().flatten().chain([fixed, results]).chain(item).for_each(visit);
    }
}

impl Slot {
    /// Whether the zone with this ticket is under way in it.
    pub fn is_in(&self, zone: Ticket) -> bool {
        self.frame.as_ref().is_some_and(|frame| match &frame.body {
            Body::Zone { run } => run.as_ref().is_some_and(|run| run.ticket == zone),
            Body::Call(slot) => slot.is_in(zone),
            Body::Undoing(undoing) => undoing.slot.is_in(zone),
            Body::Do(cursor)
            | Body::For(Pass { cursor, .. })
            | Body::Hooks(Hooks { cursor, .. })
            | Body::Listen(Listening { handling: Some((_, cursor)), .. })
            | Body::Try(Attempts { phase: Phase::Trying { cursor, .. } | Phase::Handling { cursor, .. }, .. }) => {
                cursor.slot.is_in(zone)
            }
            Body::Fork(branches) => {
                branches.iter().any(|it| matches!(&it.1, Branch::Running(slot) if slot.is_in(zone)))
            }
            Body::Spread(spread) => spread.passes.iter().any(|pass| pass.1.slot.is_in(zone)),
            Body::Wait(_) | Body::Action(_) | Body::Child(_) | Body::Listen(_) | Body::Try(_) => false,
            Body::Unbegun | Body::Skipped(_) => false,
        })
    }

    /// Visits the body of every task that is under way in it.
    pub fn bodies(&mut self, visit: &mut dyn FnMut(&mut Body)) {
        if let Some(frame) = &mut self.frame {
            visit(&mut frame.body);
            frame.body.slots(&mut |slot| slot.bodies(visit));
        }
    }

    pub fn has_action_in_flight(&mut self) -> bool {
        let mut found = false;
        self.bodies(&mut |body| {
            found |= matches!(body, Body::Action(Pending { ticket: Some(_), .. } | Pending { attempt: Some(_), .. }))
        });
        found
    }

    /// Whether its `try` task has yet to begin, pauses before a retry, or has failed.
    pub fn is_waiting_to_retry(&self) -> bool {
        self.frame.as_ref().is_none_or(|frame| {
            frame.failed || matches!(frame.body, Body::Try(Attempts { phase: Phase::BackingOff { .. }, .. }))
        })
    }

    /// Says whether these requests, which have yet to start, are going to. Tells whether any is its action's first.
    pub fn mark_requests(&mut self, requests: &[Request], will_start: bool) -> bool {
        let (tickets, mut has_marked) = (HashSet::<Ticket>::from_iter(requests.iter().map(|it| it.ticket)), false);
        self.bodies(&mut |body| {
            if let Body::Action(Pending { ticket: Some(ticket), is_first_request: true, may_be_sent, .. }) = body
                && tickets.contains(ticket)
            {
                (*may_be_sent, has_marked) = (will_start, true);
            }
        });
        has_marked
    }

    fn values(&mut self, visit: &mut dyn FnMut(&mut Value)) {
        visit(&mut self.input);
        let Some(frame) = &mut self.frame else { return };
        visit(&mut frame.input);
        if let Some(tree) = frame.undoable.as_mut().and_then(|it| it.stated_keys.tree.as_mut()) {
            visit(tree);
        }
        if let Some((output, _)) = &mut frame.decided {
            visit(output);
        }
        if let Body::Try(Attempts { first: Some(first), .. }) = &mut frame.body {
            first.slot.values(visit);
        }
        match &mut frame.body {
            Body::Zone { .. } => return,
            Body::Listen(state) => state.values(visit),
            Body::Action(Pending { context, attempt, code, .. }) => {
                code.iter_mut().for_each(|code| code.values(visit));
                let of_attempt = attempt.iter_mut().flat_map(|it| it.ending.iter_mut().chain([&mut it.sent]));
                context.iter_mut().chain(of_attempt).for_each(&mut *visit);
            }
            Body::For(Pass { items: value, .. })
            | Body::Child(ChildState::Ended(_, value))
            | Body::Skipped(value)
            | Body::Hooks(Hooks { done: Some((value, _)), .. })
            | Body::Try(Attempts { after_cleanup: Some(AfterCleanup::Handle { error: value }), .. })
            | Body::Try(Attempts { phase: Phase::Handling { error: value, .. }, .. }) => visit(value),
            Body::Spread(spread) => spread.gathered.iter_mut().chain([&mut spread.items]).for_each(&mut *visit),
            Body::Fork(branches) => branches.iter_mut().for_each(|(_, branch)| {
                if let Branch::Done(output) = branch {
                    visit(output);
                }
            }),
            Body::Wait(_) | Body::Call(_) | Body::Do(_) | Body::Try(_) | Body::Child(_) | Body::Hooks(_) => {}
            Body::Unbegun | Body::Undoing(_) => {}
        }
        frame.body.slots(&mut |slot| slot.values(visit));
    }
}

impl Body {
    /// Visits the slots of its subtasks.
    pub fn slots(&mut self, visit: &mut dyn FnMut(&mut Slot)) {
        match self {
            Self::Call(slot) => visit(slot),
            Self::Undoing(undoing) => visit(&mut undoing.slot),
            Self::Do(cursor)
            | Self::Zone { run: Some(Run { cursor, .. }) }
            | Self::For(Pass { cursor, .. })
            | Self::Hooks(Hooks { cursor, .. })
            | Self::Listen(Listening { handling: Some((_, cursor)), .. })
            | Self::Try(Attempts { phase: Phase::Trying { cursor, .. } | Phase::Handling { cursor, .. }, .. }) => {
                visit(&mut cursor.slot);
            }
            Self::Fork(branches) => branches.iter_mut().for_each(|(_, branch)| {
                if let Branch::Running(slot) = branch {
                    visit(slot);
                }
            }),
            Self::Spread(spread) => spread.passes.iter_mut().for_each(|pass| visit(&mut pass.1.slot)),
            Self::Action(Pending { code: Some(code), .. }) => {
                code.requests.iter_mut().for_each(|request| visit(&mut request.slot));
            }
            Self::Wait(_) | Self::Action(_) | Self::Child(_) | Self::Zone { .. } | Self::Listen(_) | Self::Try(_) => {}
            Self::Unbegun | Self::Skipped(_) => {}
        }
    }
}
