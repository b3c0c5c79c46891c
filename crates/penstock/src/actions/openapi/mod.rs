//! `call: openapi`: finds an operation in a Swagger 2.0 or OpenAPI 3 document, and makes an HTTP request of it.
//!
//! A flow gives one flat map of `parameters`. [`arguments`] decides what each entry is for, and [`request`] puts the
//! request together from the [`server`]'s URL, the parameters in their [`style`], and the [`body`].

mod arguments;
mod body;
mod document;
mod form;
mod media_choice;
mod operation;
mod parameter;
mod request;
mod schema;
mod security;
mod server;
mod style;

use std::time::Duration;

use penstock_flow::action::{Authorization, HttpRequest, Login, OpenApiRequest};
use penstock_flow::{Fault, Value};
use tokio::time::Instant;

use self::document::{Document, faulty};
use self::operation::Operation;
use super::cache::Cache;
use super::http::Client;

const KEPT_FOR: Duration = Duration::from_secs(300);
const MAX_KEPT: usize = 64;

pub(super) struct Documents(Cache<(String, Option<Authorization>, Option<Login>), Document>);

impl Documents {
    pub fn new() -> Self {
        Self(Cache::new(MAX_KEPT))
    }

    pub async fn call(&self, http: &Client, call: OpenApiRequest, key: &str) -> Result<Value, Fault> {
        let OpenApiRequest { document: source, operation, parameters, request } = call;
        let name = (source.uri.clone(), source.authorization.clone(), source.login.clone());
        let document = http.in_time(request.has_timeout, self.0.get(name, |_| true, fetch(http, source))).await?;
        let request = request::build(&Operation::find(&document, &operation)?, parameters, request)?;
        http.call(request, key).await
    }
}

async fn fetch(http: &Client, source: HttpRequest) -> Result<(Document, Instant), Fault> {
    let reply = http.fetch_resource(source, "the OpenAPI document").await?;
    let (url, body, bounds) = (reply.url, reply.body, penstock_flow::expr::bounds::Bounds::current());
    let parse = move || Value::from_json(&body).or_else(|_| penstock_flow::parse_yaml(&String::from_utf8_lossy(&body)));
    let root = tokio::task::spawn_blocking(move || bounds.during(parse)).await.map_err(faulty)?;
    let root = root.map_err(|problem| faulty(format_args!("is neither JSON nor YAML: {problem}")))?;
    if root.get("swagger").or(root.get("openapi")).is_none() {
        return Err(faulty("has no key `openapi` or `swagger`"));
    }
    Ok((Document { url, root }, Instant::now() + KEPT_FOR))
}
