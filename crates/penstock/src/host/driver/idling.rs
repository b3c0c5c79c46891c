//! An instance that only waits: when it is checkpointed, when it leaves memory, and what wakes it.

use std::time::Duration;

use penstock_flow::machine::Message;
use penstock_flow::{Timestamp, Value};
use penstock_store::Next;

use super::{Driver, Halt, Last, STORE_RETRY};
use crate::host::HostMode;
use crate::host::handle::{Change, Then, Verdict};

const INBOX_PAGE: usize = 256;
/// The store ends a page early only past this many bytes.
const FULL_PAGE_BYTES: usize = 1 << 20;

impl Driver<'_> {
    pub(super) fn wants_messages(&mut self) -> bool {
        self.has_messages |=
            self.machine.flow().takes_messages() && self.handle.take(|loaded| &mut loaded.has_messages);
        self.has_messages && self.machine.awaits_messages()
    }

    /// Reads the next page of its messages, once it has looked at the last.
    pub(super) async fn read_inbox(&mut self) -> Result<(), Halt> {
        let Some(after) = self.wants_messages().then(|| self.machine.inbox_seen()).flatten() else { return Ok(()) };
        let messages = loop {
            match self.handle.host.store.messages(self.handle.id, after, INBOX_PAGE).await {
                Ok(messages) => break messages,
                Err(error) => tracing::warn!("{error}"),
            }
            tokio::time::sleep(STORE_RETRY).await;
            self.handle.verdict()?;
        };
        self.has_messages =
            messages.len() == INBOX_PAGE || messages.iter().map(|it| it.json.len()).sum::<usize>() > FULL_PAGE_BYTES;
        self.machine
            .expect_messages(messages.last().filter(|_| self.has_messages).map(|last| Timestamp::from_micros(last.at)));
        for penstock_store::Message { position, json, raw, at, is_direct } in messages {
            // One that cannot be read matches nothing, and stays in the store.
            let event = Value::from_stored(&json).unwrap_or_default();
            self.growth = self.growth.saturating_add(event.size());
            self.machine.receive(Message {
                position,
                event,
                raw: raw.map(Into::into),
                at: Timestamp::from_micros(at),
                is_direct,
            });
        }
        Ok(())
    }

    /// Before a deadline counts, reads the events that were acknowledged before it: the host may not have been told of
    /// one yet, and a broadcast may not have got this far. A checkpoint that subscribes brings those in.
    pub(super) async fn fetch_messages_on_its_way(&mut self) -> Result<(), Halt> {
        if !self.subscribed.is_empty() {
            self.handle.save(Change { topics: Some(Vec::new()), ..Change::default() }, Then::Run).await?;
        }
        self.has_messages = true;
        self.read_inbox().await
    }

    fn unload(&mut self, until: Option<Timestamp>) -> Result<Option<Last>, Halt> {
        let is_saved = !self.is_dirty && self.machine.zone().is_none();
        Ok(Some((if is_saved { Change::default() } else { self.change(Some(until))? }, Next::Release)))
    }

    /// Waits without a worker. Gives its last change if it leaves memory before it has one again.
    pub(super) async fn idle(&mut self, until: Option<Timestamp>) -> Result<Option<Last>, Halt> {
        let (host, zone) = (self.handle.host.clone(), self.machine.zone());
        let may_leave = host.mode == HostMode::Serve && !self.handle.is_quick && zone.is_none();
        let time_to_unload = self.policy.time_to_unload.filter(|_| may_leave);
        if time_to_unload == Some(Duration::ZERO) && !self.handle.is_visited() {
            return self.unload(until);
        }
        let is_due = self.is_dirty && self.policy.time_to_persist == Some(Duration::ZERO);
        let change = if self.must_save() || is_due { self.change(Some(until))? } else { self.note() };
        let since = host.clock.now();
        self.handle.save(change, Then::Idle).await?;
        (self.restored, self.has_advanced, self.entered_zone) = (None, false, zone);
        let persist_at = self.policy.time_to_persist.map(|span| since + span);
        let unload_at = time_to_unload.map(|span| since + span);
        self.handle.doze(self.inbox_seen(), may_leave.then(|| self.machine.size()))?;
        loop {
            let is_overdue = unload_at.is_some_and(|at| at <= host.clock.now());
            let must_leave = may_leave && self.handle.must_leave(time_to_unload.is_some(), is_overdue);
            if self.verdict()? >= Verdict::Drain {
                return self.unload(until);
            } else if self.wants_messages() || self.is_granted() {
                break;
            } else if must_leave {
                return self.unload(until);
            }
            tokio::select! {
                biased;
                () = host.clock.sleep_until(until) => break,
                () = host.clock.sleep_until(unload_at), if !is_overdue => {}
                () = host.clock.sleep_until(persist_at), if self.is_dirty => {
                    let change = self.change(Some(until))?;
                    self.handle.save(change, Then::Idle).await?;
                }
                () = self.handle.notified() => {}
            }
        }
        if self.worker().await? { Ok(None) } else { self.unload(until) }
    }
}
