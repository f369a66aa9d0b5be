//! Who may use the admin listener.
//!
//! Without a token it is on loopback, where the danger is a web page in the operator's browser: one
//! on another origin gives itself away by `Origin`, and one whose name was rebound to loopback by `Host`.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::ApiError;
use crate::server::Gateway;

pub(super) async fn check(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    match &gateway.limiter().config().admin.token {
        Some(token) if path.starts_with("/v1") && !bears(request.headers(), token.expose()) => {
            let error = ApiError::new(StatusCode::UNAUTHORIZED, "Send admin.token as `Authorization: Bearer TOKEN`.");
            return ([(header::WWW_AUTHENTICATE, "Bearer realm=\"weirgate\"")], error).into_response();
        }
        None if !matches!(path, "/healthz" | "/readyz") => {
            if let Some(name) = foreign_header(&request) {
                let detail = format!("The {name} header is not this listener's own. Set admin.token to allow that.");
                return ApiError::new(StatusCode::FORBIDDEN, detail).into_response();
            }
        }
        _ => {}
    }
    next.run(request).await
}

/// Compares digests, so that not even the token's length shows in the time taken.
fn bears(headers: &HeaderMap, token: &str) -> bool {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    credentials.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case(b"bearer ")
            && Sha256::digest(given.trim_ascii())[..].ct_eq(&Sha256::digest(token.trim())[..]).into()
    })
}

fn foreign_header(request: &Request) -> Option<&'static str> {
    let values = |name| request.headers().get_all(name).into_iter().map(|value| value.to_str().unwrap_or_default());
    let hosts: Vec<&str> = values(header::HOST).chain(request.uri().authority().map(Authority::as_str)).collect();
    if !hosts.iter().all(|host| is_loopback(host)) {
        return Some("Host");
    }
    // Another port on loopback is another program, so the origin must match in full.
    let is_own = |origin: &str| {
        origin.strip_prefix("http://").is_some_and(|origin| hosts.iter().any(|host| host.eq_ignore_ascii_case(origin)))
    };
    (!values(header::ORIGIN).all(is_own)).then_some("Origin")
}

/// On any port, since a tunnel may have changed it.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
    })
}
