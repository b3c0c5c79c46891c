//! An instance's history: what its checkpoints hold, and for a flow as code the steps in its journal as well.

use penstock_flow::machine::{Entry, Outcome, journal};
use penstock_flow::{Timestamp, redact};

use super::engine::Engine;
use super::instance::{HistoryEntry, Page, history_entry};
use super::query::position;
use crate::error::Error;
use crate::id::InstanceId;
use crate::insight::marks;

/// How many checkpoints' worth of history one page holds.
const PIECES_PER_PAGE: usize = 100;

/// Written as `piece`, or as `piece.entries` once any of a journal has been read.
#[derive(Clone, Copy, Default, PartialEq)]
struct Cursor {
    piece: i64,
    entries: u64,
}

impl Cursor {
    fn parse(text: &str) -> Result<Self, Error> {
        let (piece, entries) = text.split_once('.').unwrap_or((text, "0"));
        Ok(Self { piece: position(piece)?, entries: position(entries)?.unsigned_abs() })
    }

    fn text(self) -> String {
        if self.entries == 0 { self.piece.to_string() } else { format!("{}.{}", self.piece, self.entries) }
    }
}

fn end_of(entries: &[Entry]) -> Option<Timestamp> {
    entries.iter().map(|entry| entry.finished_at).max()
}

impl Engine {
    /// The tasks of an instance in the order that they ended, from the beginning or from a page's cursor.
    /// Every page that has entries has a cursor, because more may come.
    pub async fn history(&self, id: InstanceId, cursor: Option<&str>) -> Result<Page<HistoryEntry>, Error> {
        let mut cursor = cursor.map_or(Ok(Cursor::default()), Cursor::parse)?;
        // A piece may hold only marks, and a page of a journal only requests.
        loop {
            let (entries, next) = self.history_after(id, cursor).await?;
            if !entries.is_empty() {
                let items = self.without_secrets(id, entries).await?.into_iter().map(history_entry).collect();
                return Ok(Page { items, next_cursor: Some(next.text()) });
            } else if std::mem::replace(&mut cursor, next) == next {
                return self.instance(id).await.map(|_| Page { items: Vec::new(), next_cursor: None });
            }
        }
    }

    /// An output is stored as it is, since a rerun may begin with it. The other fields had their secrets hidden as they were made.
    async fn without_secrets(&self, id: InstanceId, mut entries: Vec<Entry>) -> Result<Vec<Entry>, Error> {
        let environment = self.secrets_of(id).await?;
        for entry in &mut entries {
            if let Outcome::Output(output) = &mut entry.outcome {
                *output = redact::during(environment.redactor(), || redact::hide_in_value(output));
            }
        }
        Ok(entries)
    }

    /// Reads a page of both kinds. Where one kind has more, what the other has after the end of that page is left for later.
    async fn history_after(&self, id: InstanceId, mut cursor: Cursor) -> Result<(Vec<Entry>, Cursor), Error> {
        let (store, mut pieces, mut merged) = (&self.host().store, Vec::new(), Vec::new());
        for (position, piece) in store.history(id.0, cursor.piece, PIECES_PER_PAGE).await? {
            let damaged = |error| Error::Store(format!("the history of {id} is damaged: {error}").into());
            pieces.push((position, marks::entries(&piece).map_err(damaged)?));
        }
        let page = store.journal(id.0, cursor.entries).await?;
        let last_step = page.entries.iter().map(|(at, _)| Timestamp::from_micros(*at)).max().filter(|_| page.has_more);
        let last_piece = pieces.iter().filter_map(|(_, entries)| end_of(entries)).max();
        let last_piece = (pieces.len() == PIECES_PER_PAGE).then(|| last_piece.unwrap_or_default());
        let is_within = |time: Timestamp| last_step.into_iter().chain(last_piece).all(|last| time <= last);
        for (at, json) in page.entries.iter().take_while(|(at, _)| is_within(Timestamp::from_micros(*at))) {
            merged.extend(journal::step_in_history(json, Timestamp::from_micros(*at)));
            cursor.entries += 1;
        }
        let has_steps = !merged.is_empty();
        for (position, entries) in pieces.into_iter().take_while(|(_, entries)| end_of(entries).is_none_or(is_within)) {
            merged.extend(entries);
            cursor.piece = position;
        }
        if has_steps {
            merged.sort_by_key(|entry| entry.finished_at);
        }
        Ok((merged, cursor))
    }
}
