//! Serves the console's files. They hold no data, so they need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Only these files may run or style anything, and no script can turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! embed {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed! {
    "index.html" "icon.svg"
    "styles/base.css" "styles/controls.css" "styles/figures.css"
    "api.js" "clock.js" "diff.js" "dom.js" "format.js" "json.js" "keys.js" "live.js" "main.js" "namespace.js" "oidc.js"
    "place.js" "search.js" "shell.js" "starts.js" "theme.js" "token.js"
    "pages/audit.js" "pages/events.js" "pages/flow.js" "pages/flows.js" "pages/instance.js" "pages/instances.js"
    "pages/limits.js" "pages/operations.js" "pages/overview.js" "pages/runners.js" "pages/schedules.js"
    "pages/sign-in.js"
    "parts/basics.js" "parts/bulk.js" "parts/buttons.js" "parts/changes.js" "parts/chart.js" "parts/commands.js"
    "parts/connection.js" "parts/dialog.js" "parts/event-form.js" "parts/explanation.js" "parts/faults.js" "parts/fields.js"
    "parts/filters.js" "parts/folds.js" "parts/graph.js" "parts/groups.js" "parts/input-fields.js"
    "parts/instance-commands.js" "parts/layout.js" "parts/mending.js" "parts/migration.js" "parts/namespaces.js"
    "parts/prose.js" "parts/start.js" "parts/state.js" "parts/timeline.js" "parts/tree.js" "parts/wrap.js"
};

pub(crate) fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let media = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, media),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "same-origin"),
            // After an upgrade, a browser must not mix the modules of two versions.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let path = if name == "index.html" { "/".to_owned() } else { format!("/console/{name}") };
        router.route(&path, get(async move || (headers, text)))
    })
}
