//! The tower service: a request in, an upstream's response or a problem out.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode, Version, header, request::Parts};
use http_body::Body;
use http_body_util::{Either, Full};
use tokio::time::Instant;
use tower_service::Service;

use super::{
    BoxError, Routes,
    body::{Inbound, Outbound, ProxyBody},
    error::ProxyError,
    exchange::Exchange,
    headers::{self, Addressing},
    tunnel,
};
use crate::{limiter::Flight, request::Secure, response::is_grpc, telemetry::Metrics};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Reads the peer from a `SocketAddr` extension, and [`Secure`] and [`Flight`] if they are there.
#[derive(Clone)]
pub(crate) struct Proxy(Arc<Shared>);

struct Shared {
    routes: ArcSwap<Routes>,
    metrics: Arc<Metrics>,
}

impl Proxy {
    pub(crate) fn start(routes: Routes, metrics: Arc<Metrics>) -> Self {
        let shared = Arc::new(Shared { routes: ArcSwap::from_pointee(routes), metrics });
        tokio::spawn(sweep(Arc::downgrade(&shared)));
        Self(shared)
    }

    /// Requests in flight finish on the old routes' connections.
    pub(crate) fn set_routes(&self, routes: Routes) {
        self.0.routes.store(Arc::new(routes));
    }
}

async fn sweep(proxy: Weak<Shared>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(proxy) = proxy.upgrade() else { return };
        proxy.routes.load().sweep(Instant::now());
    }
}

impl<B> Service<Request<B>> for Proxy
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ProxyBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let flight = head.extensions.remove::<Flight>();
        if let Some(flight) = &flight {
            flight.set_sent(false);
        }
        let (shared, body, grpc) = (self.0.clone(), Outbound::new(body), is_grpc(&head.headers));
        Box::pin(async move {
            Ok(shared.forward(head, body, grpc, flight).await.unwrap_or_else(|error| {
                if error.status().is_server_error() {
                    shared.metrics.upstream_responses(error.status()).inc();
                }
                error.to_problem().into_response(grpc).map(|body| Either::Right(Full::new(body)))
            }))
        })
    }
}

impl Shared {
    async fn forward(
        &self,
        mut head: Parts,
        body: Outbound,
        grpc: bool,
        flight: Option<Flight>,
    ) -> Result<Response<ProxyBody>, ProxyError> {
        let routes = self.routes.load_full();
        let rotation = routes.find(&head).ok_or(ProxyError::NoRoute)?;
        let (addressing, client_upgrade) = prepare(&mut head, &body, &routes);

        let started = Instant::now();
        let exchange = Exchange {
            endpoints: &rotation.order(started),
            addressing,
            grpc,
            flight: flight.as_ref(),
            response_timeout: routes.proxy.response_timeout,
        };
        let (mut response, connection) = exchange.run(head, body, started).await?;
        let status = response.status();
        let switched = match (status, client_upgrade, response.headers()) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(client), headers) => {
                Some((client, headers.get(header::UPGRADE).cloned()))
            }
            (StatusCode::SWITCHING_PROTOCOLS, None, _) => {
                return Err(ProxyError::Broken("it switched protocols unasked".into()));
            }
            _ => None,
        };
        self.metrics.upstream_responses(status).inc();
        self.metrics.upstream_duration.observe(started.elapsed().as_secs_f64());

        headers::strip_hop_by_hop(response.headers_mut());
        // Or an HTTP/1.0 upstream would cost the client its keep-alive.
        *response.version_mut() = Version::HTTP_11;
        let Some((client, protocol)) = switched else {
            return Ok(response.map(|body| Either::Left(Inbound::new(body, connection))));
        };
        if let Some(protocol) = protocol {
            headers::set_upgrade(response.headers_mut(), protocol);
        }
        let upstream = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            tunnel::run(client, upstream).await;
            // The request's leases last as long as its tunnel.
            drop((flight, connection));
        });
        Ok(response.map(|_| Either::Right(Full::default())))
    }
}

/// Rewrites the head as far as can be done before an upstream is chosen.
fn prepare(head: &mut Parts, body: &Outbound, routes: &Routes) -> (Addressing, Option<tunnel::Client>) {
    let mut extensions = std::mem::take(&mut head.extensions);
    let (upgrade, client_upgrade) = headers::wanted_upgrade(head)
        .and_then(|protocol| Some((protocol, tunnel::Client::take(&mut extensions)?)))
        .unzip();
    headers::normalize(head);
    let peer = extensions.get::<SocketAddr>().map(|peer| peer.ip().to_canonical());
    headers::set_forwarded(&mut head.headers, peer, extensions.get::<Secure>().is_some(), &routes.client);
    let addressing = Addressing {
        host: head.headers.get(header::HOST).filter(|host| routes.proxy.preserve_host && !host.is_empty()).cloned(),
        upgrade,
        body_length: body.size_hint().exact(),
        from_http2: head.version == Version::HTTP_2,
    };
    (addressing, client_upgrade)
}
