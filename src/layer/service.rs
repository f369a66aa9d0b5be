//! [`RateLimitLayer`] and the service that it makes.

use std::{
    fmt,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
};

use axum::extract::{ConnectInfo, connect_info::MockConnectInfo};
use bytes::Bytes;
use http::{Extensions, Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::{BoxError, RequestBody, ResponseBody, ResponseFuture, admission::Arrival};
use crate::{api::Limiter, config::Config, policy::Scope};

type FindPeer = dyn Fn(&Extensions) -> Option<SocketAddr> + Send + Sync;

#[derive(Clone)]
pub(super) struct Gate {
    pub(super) limiter: Limiter,
    pub(super) scope: Scope,
    /// The inner service is the proxy: it says when a request is sent, and reads no `Decision`.
    pub(super) is_gateway: bool,
    find_peer: Option<Arc<FindPeer>>,
}

impl Gate {
    /// Whether responses carry their `Decision`, which the gateway needs only for its access log.
    pub(super) fn reports_decisions(&self, config: &Config) -> bool {
        self.is_gateway && config.log.access.is_some()
    }

    pub(super) fn peer(&self, extensions: &Extensions) -> Option<SocketAddr> {
        (self.find_peer.as_ref().and_then(|find| find(extensions)))
            .or_else(|| extensions.get::<SocketAddr>().copied())
            .or_else(|| extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0))
            .or_else(|| extensions.get::<MockConnectInfo<SocketAddr>>().map(|info| info.0))
    }
}

/// Puts a [`Limiter`] in front of an HTTP service.
///
/// A refusal is a response, and the inner service's errors pass through unchanged.
///
/// ```
/// use axum::{Extension, Router, routing::get};
/// use weirgate::{Decision, Limiter, RateLimitLayer};
///
/// # #[tokio::main] async fn main() -> Result<(), weirgate::Error> {
/// let limiter = Limiter::start("[[policy]]\nname = 'all'\nrate = '100/min'".parse()?).await?;
/// let app: Router = Router::new()
///     .route("/", get(|Extension(decision): Extension<Decision>| async move { format!("{:?}", decision.remaining()) }))
///     .layer(RateLimitLayer::new(limiter));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RateLimitLayer(Arc<Gate>);

impl RateLimitLayer {
    /// A layer that finds the peer in a [`SocketAddr`] extension, or in axum's `ConnectInfo<SocketAddr>`.
    pub fn new(limiter: Limiter) -> Self {
        Self(Arc::new(Gate { limiter, scope: Scope::Whole, is_gateway: false, find_peer: None }))
    }

    /// Finds the peer some other way first, such as in tonic's `TcpConnectInfo`.
    #[must_use]
    pub fn peer(mut self, find: impl Fn(&Extensions) -> Option<SocketAddr> + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).find_peer = Some(Arc::new(find));
        self
    }

    #[cfg(feature = "gateway")]
    pub(crate) fn for_gateway(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_gateway = true;
        self
    }

    /// Leaves out the policies that need a body or a response.
    #[cfg(feature = "gateway")]
    pub(crate) fn head_only(mut self) -> Self {
        Arc::make_mut(&mut self.0).scope = Scope::HeadOnly;
        self
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { gate: self.0.clone(), inner }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RateLimitLayer").field("limiter", &self.0.limiter).finish_non_exhaustive()
    }
}

/// The service that [`RateLimitLayer`] makes.
#[derive(Clone)]
pub struct RateLimit<S> {
    gate: Arc<Gate>,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for RateLimit<S>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>> + Clone,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
    R: Body,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        ResponseFuture::new(&mut self.inner, Arrival::begin(self.gate.clone(), request.map(RequestBody::streaming)))
    }
}

impl<S: fmt::Debug> fmt::Debug for RateLimit<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RateLimit").field("inner", &self.inner).finish_non_exhaustive()
    }
}
