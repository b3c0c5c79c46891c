//! Routes that take events, and list them.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use penstock::internal::{self, EventFilter, EventRecord, StoredEvent};
use penstock::{Error, InstanceId};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::IntoParams;

use crate::App;
use crate::cloudevents::{in_batch, read};
use crate::extract::{self, Id, NoQuery, Query, parameter};
use crate::problem::Result;
use crate::wire::{Accepted, AcceptedEvent, Delivery, Event, Events, Instance, Problem, stored_time};

/// How many deliveries a listing shows for one event.
const MAX_MATCHED: usize = 100;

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
    events: Vec<StoredEvent>,
    to: Option<InstanceId>,
) -> Result<(StatusCode, Json<Accepted>)> {
    let is_batch = events.len() > 1;
    let post = async |(index, event): (usize, StoredEvent)| {
        let (id, source) = (event.id.clone(), event.source.clone());
        match internal::submission(&app.engine, event, to, is_batch).await {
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
    Ok(Json(Instance::from(internal::visit(&app.engine, event, id, wait).await?)).into_response())
}

fn shown(mut record: EventRecord) -> Event {
    let more_matched = record.deliveries.len() > MAX_MATCHED;
    record.deliveries.truncate(MAX_MATCHED);
    let matched = record.deliveries.into_iter().map(|it| Delivery {
        instance: it.instance.to_string(),
        consumed: it.is_consumed,
        started: it.is_start,
    });
    Event {
        id: record.event.id,
        source: record.event.source,
        kind: record.event.kind,
        received_at: stored_time(record.received_at),
        published: record.is_published,
        matched: matched.collect(),
        more_matched,
        starting: record.starting,
        event: RawValue::from_string(record.event.json).unwrap_or_default(),
    }
}

/// Lists the retained events, the newest first, with the instances that each started or was delivered to.
#[utoipa::path(get, path = "/v1/events", operation_id = "list_events", tag = "events", params(Listing),
    responses((status = 200, description = "A page of events.", body = Events), Problem))]
pub(crate) async fn list(State(app): State<App>, Query(listing): Query<Listing>) -> Result<Json<Events>> {
    let limit = internal::page_limit(parameter("limit", listing.limit)?)?;
    let filter = EventFilter {
        kind: parameter("type", listing.kind)?,
        source: parameter("source", listing.source)?,
        id: parameter("id", listing.id)?,
        before: parameter("cursor", listing.cursor)?,
        limit: limit + 1,
        deliveries: MAX_MATCHED + 1,
    };
    let records = internal::store(&app.engine).events(filter).await.map_err(Error::from)?;
    let page = internal::page(records, limit, |it| it.position, shown);
    Ok(Json(Events { events: page.items, next_cursor: page.next_cursor }))
}
