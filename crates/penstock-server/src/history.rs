//! An instance's history, by the page or as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{StreamExt, stream};
use penstock::{Error, InstanceId};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use crate::extract::{Id, Query, parameter};
use crate::problem::Result;
use crate::wire::{History, HistoryEntry, Instance, Problem};
use crate::{App, access};

/// The gaps between reads of a history that has nothing new. They double, so that a long wait costs little.
const FIRST_GAP: Duration = Duration::from_millis(20);
const LONGEST_GAP: Duration = Duration::from_millis(250);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// Send server-sent events until the instance ends, as `Accept: text/event-stream` does.
    follow: Option<bool>,
}

/// Lists the tasks that an instance has ended, and the commands that have mended it.
///
/// As server-sent events, each entry is a message, and the last event is `end`, with the instance. `Last-Event-ID` goes on
/// after an entry.
#[utoipa::path(get, path = "/v1/instances/{id}/history", operation_id = "get_history", tag = "instances",
    params(("id" = String, Path), Paging),
    responses((status = 200, description = "A page of the history.", content((History = "application/json"), (String = "text/event-stream"))), Problem))]
pub(crate) async fn history(
    State(app): State<App>,
    Id(id): Id,
    Query(query): Query<Paging>,
    headers: HeaderMap,
) -> Result<Response> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let cursor = parameter::<String>("cursor", query.cursor)?;
    if !query.follow.unwrap_or_else(|| text(header::ACCEPT.as_str()).is_some_and(|it| it.contains("text/event-stream")))
    {
        let page = app.engine.history(id, cursor.as_deref()).await?;
        let history = page.items.into_iter().map(Into::into).collect();
        return Ok(Json(History { history, next_cursor: page.next_cursor }).into_response());
    }
    let (cursor, sent) = match text("last-event-id").filter(|last| !last.is_empty()) {
        Some(last) => {
            let parts = last.split_once(':').and_then(|(cursor, sent)| Some((cursor.to_owned(), sent.parse().ok()?)));
            parts.ok_or_else(|| Problem::bad_request(format!("`{last}` is not the id of an event of this route")))?
        }
        None => (cursor.unwrap_or_else(|| "0".to_owned()), 0),
    };
    let mut follower = Follower { app, id, headers, cursor, sent, has_ended: false };
    // A wrong id or cursor is refused before the stream begins.
    let first = follower.read().await?;
    let rest = stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower)));
    let events = stream::iter([first]).chain(rest).flat_map(stream::iter).map(Ok::<_, Infallible>);
    Ok((
        [(header::HeaderName::from_static("x-accel-buffering"), "no")],
        Sse::new(events).keep_alive(KeepAlive::default()),
    )
        .into_response())
}

struct Follower {
    app: App,
    id: InstanceId,
    headers: HeaderMap,
    cursor: String,
    /// How many entries after the cursor its client has. An event's id is these two.
    sent: usize,
    has_ended: bool,
}

fn event(data: &impl Serialize) -> Event {
    Event::default().data(serde_json::to_string(data).unwrap_or_default())
}

impl Follower {
    async fn read(&mut self) -> Result<Vec<Event>> {
        // The instance is read first, so that the entries of its last checkpoint come before its end.
        let instance = self.app.engine.handle(self.id).instance().await?;
        let (entries, next) = match self.app.engine.history(self.id, Some(&self.cursor)).await {
            // It was deleted as it completed.
            Err(Error::InstanceNotFound(_)) => (Vec::new(), None),
            page => page.map(|page| (page.items, page.next_cursor))?,
        };
        let Some(next) = next else {
            self.has_ended = instance.status.has_ended();
            return Ok(self.has_ended.then(|| event(&Instance::from(instance)).event("end")).into_iter().collect());
        };
        let (cursor, sent) = (std::mem::replace(&mut self.cursor, next), std::mem::take(&mut self.sent));
        let numbered = entries.into_iter().zip(1..).skip(sent);
        Ok(numbered.map(|(entry, count)| event(&HistoryEntry::from(entry)).id(format!("{cursor}:{count}"))).collect())
    }

    /// `None` after the end, and when its client must connect again: the host shuts down, the store fails, or the token
    /// has been revoked.
    async fn next(&mut self) -> Option<Vec<Event>> {
        let mut gap = FIRST_GAP;
        while !self.has_ended && !matches!(self.app.engine.readiness(), Err(Error::Closed)) {
            access::identify(&self.app, "", &self.headers).await.ok()?;
            match self.read().await.ok()? {
                events if events.is_empty() => tokio::time::sleep(gap).await,
                events => return Some(events),
            }
            gap = LONGEST_GAP.min(2 * gap);
        }
        None
    }
}
