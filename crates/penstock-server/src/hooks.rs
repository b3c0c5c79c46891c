//! The route that turns a plain webhook into an event, once its signature is checked.

use std::collections::BTreeMap;
use std::time::SystemTime;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use penstock::Engine;
use penstock::actor::Actor;
use penstock::serving::CheckedEvent;
use penstock::settings::Hook;
use penstock_flow::action::media::{Content, MediaType};
use penstock_flow::events::envelope::HOOK_SOURCES;
use penstock_flow::{Timestamp, Value};
use sha2::{Digest, Sha256};

use crate::App;
use crate::events::post;
use crate::extract::{self, Path};
use crate::problem::Result;
use crate::signatures::Signed;
use crate::wire::{Accepted, Problem};

/// The headers in which senders tell one delivery from another, and which they repeat with a delivery.
const DELIVERY_HEADERS: [&str; 6] =
    ["idempotency-key", "webhook-id", "svix-id", "x-github-delivery", "x-gitlab-event-uuid", "x-shopify-webhook-id"];

fn hook<'a>(engine: &'a Engine, name: &str) -> Option<&'a Hook> {
    engine.settings().hooks.get(&name.to_ascii_lowercase())
}

/// If this is the path of a hook whose signature stands in for a token: the hook, as the actor of its events.
pub(crate) fn signer(engine: &Engine, path: &str) -> Option<Actor> {
    let name = path.strip_prefix("/v1/hooks/")?.to_ascii_lowercase();
    let namespaces = hook(engine, &name).filter(|hook| hook.is_signed())?.namespace.clone();
    Some(Actor { name: format!("hook:{name}"), namespaces, reason: None })
}

/// Gives the delivery's id, if its signature covers one.
fn verify(engine: &Engine, hook: &Hook, headers: &HeaderMap, body: &[u8], now: Timestamp) -> Result<Option<String>> {
    let keys = engine.serving().signing_keys(hook);
    if keys.is_empty() {
        // Senders try again after this status, so nothing is lost while the secret is put back.
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "this host no longer has the hook's secret"));
    }
    let forbidden = |detail: String| Problem::new(StatusCode::FORBIDDEN, detail);
    let signed = Signed::read(hook.scheme, headers).map_err(forbidden)?;
    signed.verify(&keys, body, now).map_err(forbidden)?;
    Ok(signed.id.map(str::to_owned))
}

/// A form's fields. A name that is repeated has a list.
fn form(pairs: Vec<(String, String)>) -> Value {
    let mut fields = BTreeMap::<_, Vec<Value>>::new();
    for (name, value) in pairs {
        fields.entry(name).or_default().push(value.into());
    }
    let field = |mut values: Vec<Value>| if values.len() == 1 { values.remove(0) } else { Value::array(values) };
    let form = Value::object(fields.iter().map(|(name, values)| (&**name, field(values.clone()))));
    // GitHub by default, and Slack for its buttons, send their JSON as the only field of a form.
    let payload = form.get("payload").and_then(Value::as_str).filter(|_| fields.len() == 1);
    payload.and_then(|json| Value::from_json(json.as_bytes()).ok()).unwrap_or(form)
}

/// The event's `data` and `datacontenttype`. JSON is read as such under any type, since `curl -d` declares a form.
fn data(media: MediaType, body: &[u8]) -> std::result::Result<(Value, String), String> {
    let (text, json) = (media.text(body)?, "application/json".to_owned());
    let is_form = media.essence == "application/x-www-form-urlencoded";
    match Value::from_json(text.as_bytes()) {
        // A code such as `123456` would otherwise be a number, and `012345` text.
        Ok(data) if media.essence == "text/plain" && !matches!(data, Value::Array(_) | Value::Object(_)) => {
            Ok((Value::from(&*text), media.essence))
        }
        Ok(data) => Ok((data, json)),
        Err(error) if media.content() != Content::Text || is_form && text.trim_start().starts_with('{') => {
            Err(format!("it is not JSON: {error}; a hook takes JSON, a form or text, as its Content-Type says"))
        }
        Err(_) if is_form => Ok((form(media.form(&text)?), json)),
        Err(_) => Ok((Value::from(&*text), media.essence)),
    }
}

/// Publishes a webhook's body as the `data` of an event, as `[hooks.NAME]` in the settings describes.
///
/// A hook that has a secret needs a signature and no token.
#[utoipa::path(post, path = "/v1/hooks/{name}", operation_id = "receive_webhook", tag = "events",
    params(("name" = String, Path)), request_body(content = Object, content_type = "application/json"),
    responses((status = 202, description = "It is stored.", body = Accepted), Problem))]
pub(crate) async fn receive(
    State(app): State<App>,
    Path(name): Path<String>,
    request: Request,
) -> Result<(StatusCode, Json<Accepted>)> {
    let unknown = || Problem::new(StatusCode::NOT_FOUND, format!("this host's settings have no `[hooks.{name}]`"));
    let is_visible = |hook: &&Hook| penstock::actor::sees_all(hook.namespace.as_ref());
    let hook = hook(&app.engine, &name).filter(is_visible).ok_or_else(unknown)?;
    let (mut headers, query) = (request.headers().clone(), request.uri().query().map(str::to_owned));
    let body = extract::bytes(request, extract::Holds::Event).await?;
    let now = Timestamp::from(SystemTime::now());
    let delivery = if hook.is_signed() { verify(&app.engine, hook, &headers, &body, now)? } else { None };
    let unreadable = |cause| Problem::bad_request(format!("the body cannot be read: {cause}"));
    let (data, content_type) = data(MediaType::of(&headers), &body).map_err(unreadable)?;
    // No signature covers these, so a signed request could be replayed with others.
    let mut named = Vec::from_iter(DELIVERY_HEADERS.iter().filter_map(|name| Some(headers.get(*name)?.as_bytes())));
    // A sender that names its deliveries may vary the query between its tries.
    named.extend(query.as_deref().map(str::as_bytes).filter(|_| named.is_empty()));
    let named = named.into_iter().filter(|_| !hook.is_signed());
    let named = Vec::from_iter(named.flat_map(|value| value.iter().copied().chain([0])));
    headers.remove(header::AUTHORIZATION);
    let headers =
        headers.iter().map(|(name, it)| (name.as_str(), Value::from(&*String::from_utf8_lossy(it.as_bytes()))));
    let (kind, id) = hook.identify(&data, &Value::object(headers), now).map_err(Problem::bad_request)?;
    // Where the type comes from a header, two events may well have the same body.
    let digest = || {
        hex::encode(
            Sha256::new_with_prefix(&kind).chain_update([0]).chain_update(&named).chain_update(&body).finalize(),
        )
    };
    let attributes = [
        ("specversion", "1.0".to_owned()),
        ("id", id.or(delivery).unwrap_or_else(digest)),
        ("source", format!("{HOOK_SOURCES}{}", name.to_ascii_lowercase())),
        ("type", kind),
        ("time", now.to_string()),
        ("datacontenttype", content_type),
    ];
    let raw = (data.to_json().as_bytes() != body).then(|| body.to_vec());
    let envelope =
        Value::object(attributes.map(|(name, text)| (name, text.into())).into_iter().chain([("data", data)]));
    post(&app, vec![CheckedEvent::of_hook(hook, envelope, raw)?], None).await
}
