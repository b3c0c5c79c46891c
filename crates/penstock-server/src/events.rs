//! Routes that take events, and list them.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use penstock::serving::CheckedEvent;
use penstock::{EventQuery, InstanceId, RetainedEvent};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::App;
use crate::cloudevents::{in_batch, read};
use crate::extract::{self, Id, NoQuery, Query, parameter};
use crate::problem::Result;
use crate::wire::{Accepted, AcceptedEvent, Delivery, Event, Events, Instance, Problem, time};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Sending {
    /// Run the instance here until it is next idle, or for this long at most, as in `30s`, and answer with it.
    wait: Option<String>,
}

/// A parameter that is empty counts as left out.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Listing {
    #[serde(rename = "type")]
    kind: Option<String>,
    source: Option<String>,
    id: Option<String>,
    /// 100 by default.
    #[param(value_type = Option<u16>, minimum = 1, maximum = 1000)]
    limit: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

pub(crate) async fn post(
    app: &App,
    events: Vec<CheckedEvent>,
    to: Option<InstanceId>,
) -> Result<(StatusCode, Json<Accepted>)> {
    let is_batch = events.len() > 1;
    let post = async |(index, event): (usize, CheckedEvent)| {
        let (id, source) = (event.id().to_owned(), event.source().to_owned());
        match app.engine.serving().submit(event, to, is_batch).await {
            Ok(is_new) => Ok(AcceptedEvent { id, source, duplicate: !is_new }),
            Err(error) if is_batch => {
                Err(in_batch(index, error, "others may have been taken, and it is safe to send all again"))
            }
            Err(error) => Err(error.into()),
        }
    };
    let events = join_all(events.into_iter().enumerate().map(post)).await.into_iter().collect::<Result<_>>()?;
    Ok((StatusCode::ACCEPTED, Json(Accepted { events })))
}

/// Publishes events to every `listen` that they match. They are on disk before the reply.
#[utoipa::path(post, path = "/v1/events", operation_id = "publish_events", tag = "events",
    request_body(description = "A CloudEvent or an array of them; or, with `ce-` headers, the payload of one.", content(
        (Object = "application/cloudevents+json"), (Vec<Object> = "application/cloudevents-batch+json"), ("*/*"))),
    responses((status = 202, description = "They are stored.", body = Accepted), Problem))]
pub(crate) async fn publish(
    State(app): State<App>,
    _: NoQuery,
    request: Request,
) -> Result<(StatusCode, Json<Accepted>)> {
    post(&app, read(request).await?, None).await
}

/// Puts events in one instance's inbox, where they wait until a `listen` takes them.
#[utoipa::path(post, path = "/v1/instances/{id}/events", operation_id = "send_events", tag = "events",
    params(("id" = String, Path), Sending),
    request_body(description = "As for publishing. With `wait`, only one.", content(
        (Object = "application/cloudevents+json"), (Vec<Object> = "application/cloudevents-batch+json"), ("*/*"))),
    responses(
        (status = 202, description = "They are stored.", body = Accepted),
        (status = 200, description = "With `wait`: the instance.", body = Instance),
        (status = 423, description = "With `wait`: another host holds the instance, and nothing was sent.",
            body = Problem, content_type = "application/problem+json"),
        Problem))]
pub(crate) async fn send(
    State(app): State<App>,
    Id(id): Id,
    Query(query): Query<Sending>,
    request: Request,
) -> Result<Response> {
    let (wait, events) = (extract::wait(query.wait.as_deref())?, read(request).await?);
    let Some(wait) = wait else { return Ok(post(&app, events, Some(id)).await?.into_response()) };
    let [event] = events.try_into().map_err(|_| Problem::bad_request("with `wait`, send one event"))?;
    Ok(Json(Instance::from(app.engine.serving().send_and_wait(id, event, wait).await?)).into_response())
}

fn shown(event: RetainedEvent) -> Event {
    let matched = event.deliveries.into_iter().map(|it| Delivery {
        instance: it.instance.to_string(),
        consumed: it.is_consumed,
        started: it.is_start,
        dropped: it.is_dropped,
        deleted: it.is_deleted,
    });
    Event {
        id: event.id,
        source: event.source,
        kind: event.kind,
        received_at: time(event.received_at),
        published: event.is_published,
        matched: matched.collect(),
        more_matched: event.has_more_deliveries,
        starting: event.starting,
        event: crate::wire::raw(event.event).unwrap_or_default(),
    }
}

/// Lists the retained events, the newest first, with the instances that each started or was delivered to.
#[utoipa::path(get, path = "/v1/events", operation_id = "list_events", tag = "events", params(Listing),
    responses((status = 200, description = "A page of events.", body = Events), Problem))]
pub(crate) async fn list(State(app): State<App>, Query(listing): Query<Listing>) -> Result<Json<Events>> {
    let mut query = EventQuery::default();
    query.kind = parameter("type", listing.kind)?;
    query.source = parameter("source", listing.source)?;
    query.id = parameter("id", listing.id)?;
    query.limit = parameter("limit", listing.limit)?;
    query.cursor = parameter("cursor", listing.cursor)?;
    let page = app.engine.events().list(query).await?;
    Ok(Json(Events { events: page.items.into_iter().map(shown).collect(), next_cursor: page.next_cursor }))
}
