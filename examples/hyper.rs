//! Limits a plain hyper service: `cargo run --example hyper`, then `curl -i localhost:3000`.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tower::ServiceBuilder;
use weirgate::{Limiter, RateLimitLayer, RequestBody};

const LIMITS: &str = r#"
[[policy]]
name = "per-address"
rate = "1/s"
algorithm = "token-bucket"
burst = 5
"#;

async fn hello(_: Request<RequestBody<Incoming>>) -> Result<Response<Full<Bytes>>, Infallible> {
    Ok(Response::new(Full::from("hello\n")))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let layer = RateLimitLayer::new(Limiter::start(LIMITS.parse()?).await?);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    loop {
        let (stream, peer) = listener.accept().await?;
        let service = ServiceBuilder::new().layer(layer.clone().peer(move |_| Some(peer))).service_fn(hello);
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
    }
}
