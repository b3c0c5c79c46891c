//! The HTTP API. The command line speaks it too, over the network or within its own process.
//!
//! **This crate is internal to Penstock and has no stable API.** The routes are stable.

mod access;
mod audit;
mod cloudevents;
mod console;
mod events;
mod explanation;
mod extract;
mod flows;
mod history;
mod hooks;
mod insight;
mod instances;
mod limits;
mod listing;
mod mending;
mod metrics;
mod oidc;
mod operations;
mod problem;
mod replies;
mod runners;
mod schedules;
mod signatures;
mod starts;
mod status;
mod times;
mod token_cache;
pub mod tokens;
mod views;
pub mod wire;

use std::sync::Arc;

pub use access::{REASON_HEADER, Trust};
use axum::http::{Method, StatusCode, Uri};
use axum::routing::get;
use axum::{Json, Router, middleware};
use penstock::Engine;
use penstock::net::Buffers;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{InfoBuilder, OpenApi};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::oidc::Provider;
use crate::token_cache::TokenCache;
use crate::views::Views;
use crate::wire::Problem;

/// The most starts or events in one batch.
pub const MAX_BATCH: usize = 1000;

#[derive(Clone)]
struct App {
    engine: Engine,
    trust: Trust,
    tokens: Arc<TokenCache>,
    provider: Option<Arc<Provider>>,
    views: Arc<Views>,
}

pub fn router(engine: Engine, trust: Trust) -> Router {
    let (router, api) = OpenApiRouter::new()
        .routes(routes!(flows::deploy, flows::list))
        .routes(routes!(flows::show, flows::delete))
        .routes(routes!(flows::promote))
        .routes(routes!(flows::disable))
        .routes(routes!(flows::enable))
        .routes(routes!(flows::definition))
        .routes(routes!(starts::start, listing::list))
        .routes(routes!(listing::count))
        .routes(routes!(starts::batch))
        .routes(routes!(instances::show, instances::change, instances::delete))
        .routes(routes!(instances::state, mending::edit))
        .routes(routes!(history::history))
        .routes(routes!(flows::input))
        .routes(routes!(insight::explanation))
        .routes(routes!(insight::timeline))
        .routes(routes!(instances::suspend))
        .routes(routes!(instances::resume))
        .routes(routes!(instances::cancel))
        .routes(routes!(mending::retry))
        .routes(routes!(mending::migrate))
        .routes(routes!(mending::skip))
        .routes(routes!(mending::rerun))
        .routes(routes!(operations::start, operations::list))
        .routes(routes!(operations::show, operations::stop))
        .routes(routes!(events::publish, events::list))
        .routes(routes!(events::send))
        .routes(routes!(hooks::receive))
        .routes(routes!(limits::list))
        .routes(routes!(limits::set))
        .routes(routes!(limits::pause))
        .routes(routes!(limits::resume))
        .routes(routes!(runners::list))
        .routes(routes!(runners::register))
        .routes(routes!(runners::sync))
        .routes(routes!(runners::complete))
        .routes(routes!(runners::fail))
        .routes(routes!(schedules::list))
        .routes(routes!(schedules::pause))
        .routes(routes!(schedules::resume))
        .routes(routes!(schedules::trigger))
        .routes(routes!(schedules::backfill))
        .routes(routes!(status::queue))
        .routes(routes!(insight::activity))
        .routes(routes!(insight::advice))
        .routes(routes!(metrics::metrics))
        .routes(routes!(status::hosts))
        .routes(routes!(status::config))
        .routes(routes!(status::health))
        .routes(routes!(status::readiness))
        .routes(routes!(tokens::create, tokens::list))
        .routes(routes!(tokens::revoke))
        .routes(routes!(access::caller))
        .routes(routes!(oidc::routes::describe, oidc::routes::sign_in))
        .routes(routes!(audit::list))
        .split_for_parts();
    let api = Arc::new(describe(api));
    let provider = engine.settings().oidc.clone().map(|settings| Arc::new(Provider::new(settings)));
    let app = App { views: Arc::new(Views::new(&engine)), engine, trust, tokens: Arc::default(), provider };
    let replies = Buffers::new(app.engine.settings().max.buffers);
    // A passing command has no use for samples.
    if trust != Trust::Process {
        app.views.current().begin_sampling();
    }
    router
        .route("/openapi.json", get(async move || Json(api)))
        .fallback(async |uri: Uri| {
            Problem::new(StatusCode::NOT_FOUND, format!("there is no route {}; /openapi.json lists them", uri.path()))
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
        })
        .layer(middleware::from_fn(cloudevents::answer_handshake))
        .layer(middleware::from_fn_with_state(replies, replies::within_buffers))
        .layer(middleware::from_fn_with_state(app.clone(), access::guard))
        .layer(middleware::from_fn_with_state(extract::Intake::new(&app.engine), extract::within_limits))
        .with_state(app)
        .merge(console::router())
}

/// Answers a connection that is past the limit on their number.
pub fn overloaded(connections: usize) -> Router {
    let detail = format!("the server has its limit of {connections} connections (`max.connections`)");
    Router::new().fallback(async || Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail))
}

fn describe(mut api: OpenApi) -> OpenApi {
    let about = "Errors are RFC 9457 problems. Every route needs a token, except /healthz, /readyz, /v1/sign-in, hooks that are \
        signed, and those that have an attempt's token in their path. On the server's machine, `penstock token show` prints the admin token that the server saved.";
    api.info = InfoBuilder::new().title("Penstock").version(env!("CARGO_PKG_VERSION")).description(Some(about)).build();
    let bearer = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    api.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    api
}
