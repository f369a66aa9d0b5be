//! The admin listener's routes.

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::get,
};

use crate::{response::Problem, server::Gateway};

pub(crate) fn router(gateway: Gateway) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .with_state(gateway)
}

/// Serves while bans and users load. It keeps no connection, so that callers move on to [`router`].
pub(crate) fn starting_router() -> Router {
    Router::new()
        .route("/healthz", get(alive))
        .fallback(async || unavailable("The gateway is starting."))
        .layer(map_response(async |response: Response| ([(header::CONNECTION, "close")], response)))
}

async fn metrics(State(gateway): State<Gateway>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], gateway.limiter().metrics())
}

async fn alive() -> &'static str {
    "ok\n"
}

async fn ready(State(gateway): State<Gateway>) -> Response {
    if gateway.is_draining() { unavailable("The gateway is draining.") } else { "ok\n".into_response() }
}

fn unavailable(detail: &'static str) -> Response {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail).into_response(false).map(Into::into)
}
