//! Limits an axum application: `cargo run --example axum`, then `curl -i localhost:3000`.

use std::net::SocketAddr;

use axum::{Extension, Router, routing::get};
use weirgate::{Decision, Limiter, RateLimitLayer};

const LIMITS: &str = r#"
[[policy]]
name = "per-address"
rate = "5/min"
algorithm = "sliding-log"
"#;

async fn home(Extension(decision): Extension<Decision>) -> String {
    format!("{} requests left\n", decision.remaining().unwrap_or_default())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let limiter = Limiter::start(LIMITS.parse()?).await?;
    let app = Router::new().route("/", get(home)).layer(RateLimitLayer::new(limiter.clone()));
    // Needed only by `on_limit = "queue"` policies.
    limiter.deliver_to(app.clone());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    // The layer reads the client's address from `ConnectInfo`.
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
        .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
        .await?;
    limiter.shutdown().await;
    Ok(())
}
