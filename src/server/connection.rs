//! Serves one client connection, in any version of HTTP, until it ends, goes idle or is drained.

use std::{
    convert::Infallible,
    future::poll_fn,
    net::SocketAddr,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Version, header};
use http_body::Body;
use http_body_util::{Either, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use prometheus::IntCounter;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::watch,
};
use tokio_rustls::TlsAcceptor;
use tower_service::Service;

use super::{
    BoxError,
    activity::{Activity, Work},
    body::{ClientBody, WatchedBody},
    head,
    listener::Phase,
    socket::Socket,
};
use crate::{
    proxy::{BUFFER_SIZE, MAX_HEADER_LINES},
    request::Secure,
    response::is_grpc,
};

/// How long an idle connection gets to take its leave: an HTTP/2 GOAWAY, or a TLS close_notify.
const FAREWELL: Duration = Duration::from_millis(250);
const MAX_STREAMS: u32 = 256;

/// What a listener serves. Requests carry their peer as a `SocketAddr` extension, and [`Secure`] under TLS.
pub(crate) trait App:
    Service<Request<ClientBody>, Response = Response<Self::Body>, Error = Infallible, Future: Send> + Clone + Send + 'static
{
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> App for S
where
    S: Service<Request<ClientBody>, Response = Response<B>, Error = Infallible, Future: Send> + Clone + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

pub(super) fn http_builder() -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // Both are well above the limits in `head`, so that those can be named in the answer.
    builder.http1().header_read_timeout(None).max_headers(MAX_HEADER_LINES).max_buf_size(BUFFER_SIZE as usize);
    builder
        .http2()
        .max_header_list_size(BUFFER_SIZE / 2)
        .max_concurrent_streams(MAX_STREAMS)
        // Wider than a stream's, so that an upload which is being delayed does not stall the others.
        .initial_connection_window_size(BUFFER_SIZE * 8)
        .initial_stream_window_size(BUFFER_SIZE);
    builder
}

pub(super) struct Connection {
    pub(super) peer: SocketAddr,
    pub(super) http: Arc<auto::Builder<TokioExecutor>>,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) idle_timeout: Duration,
    pub(super) phase: watch::Receiver<Phase>,
    /// Counts the requests that are refused before they reach the app.
    pub(super) invalid: Option<IntCounter>,
}

impl Connection {
    pub(super) async fn serve(mut self, stream: TcpStream, app: impl App) {
        let activity = Arc::new(Activity::default());
        let (socket, dropped) = Socket::new(stream, activity.clone());
        match self.tls.clone() {
            None => self.speak_http(socket, app, &activity).await,
            // Boxed, so that plain connections do not carry the state of TLS.
            Some(tls) => Box::pin(self.speak_https(tls, socket, app, &activity)).await,
        }

        activity.tunnelling.store(true, Relaxed);
        tokio::select! {
            biased;
            _ = dropped => return,
            () = activity.idle_for(self.idle_timeout) => {}
            () = reached(&mut self.phase, Phase::Closed) => {}
        }
        activity.hangup.hang_up();
    }

    async fn speak_https(&mut self, tls: TlsAcceptor, socket: Socket, app: impl App, activity: &Arc<Activity>) {
        let handshake = tokio::select! {
            handshake = tokio::time::timeout(self.idle_timeout, tls.accept(socket)) => handshake,
            () = reached(&mut self.phase, Phase::Draining) => return,
        };
        match handshake {
            Ok(Ok(stream)) => self.speak_http(stream, app, activity).await,
            Ok(Err(error)) => tracing::debug!(peer = %self.peer, %error, "a TLS handshake failed"),
            Err(_) => tracing::debug!(peer = %self.peer, "a TLS handshake timed out"),
        }
    }

    async fn speak_http<I>(&mut self, io: I, app: impl App, activity: &Arc<Activity>)
    where
        I: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let client = Client {
            peer: self.peer,
            secure: self.tls.is_some(),
            idle_timeout: self.idle_timeout,
            invalid: self.invalid.clone(),
            activity: activity.clone(),
        };
        let service = service_fn(move |request| client.answer(request, app.clone()));
        let mut connection = pin!(self.http.serve_connection_with_upgrades(TokioIo::new(io), service));
        let mut idle = pin!(activity.idle_for(self.idle_timeout));
        let mut stop_at = Phase::Draining;
        loop {
            tokio::select! {
                biased;
                ended = connection.as_mut() => {
                    if let Err(error) = ended {
                        tracing::debug!(peer = %self.peer, %error, "a connection failed");
                    }
                    return;
                }
                () = idle.as_mut() => break,
                () = reached(&mut self.phase, stop_at) => {
                    if std::mem::replace(&mut stop_at, Phase::Closed) == Phase::Closed {
                        return;
                    }
                    connection.as_mut().graceful_shutdown();
                }
            }
        }
        connection.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(FAREWELL, connection).await;
    }
}

async fn reached(phase: &mut watch::Receiver<Phase>, wanted: Phase) {
    let _ = phase.wait_for(|&phase| phase >= wanted).await;
}

/// What the requests of one connection share.
struct Client {
    peer: SocketAddr,
    secure: bool,
    idle_timeout: Duration,
    invalid: Option<IntCounter>,
    activity: Arc<Activity>,
}

type Answer<B> = Response<WatchedBody<Either<B, Full<Bytes>>>>;

impl Client {
    fn answer<A: App>(
        &self,
        request: Request<Incoming>,
        mut app: A,
    ) -> impl Future<Output = Result<Answer<A::Body>, Infallible>> + use<A> {
        let mut work = Work::begin(self.activity.clone());
        let version = request.version();
        let mut request = request.map(|body| ClientBody::new(body, &self.activity, self.idle_timeout));
        let refusal = self.admit(&mut request).err();
        let pause_switch = if version == Version::HTTP_2 { request.body_mut().pause_switch() } else { None };
        async move {
            let response = match refusal {
                Some(refusal) => refusal.map(|body| Either::Right(Full::new(body))),
                None => {
                    poll_fn(|cx| app.poll_ready(cx)).await?;
                    app.call(request).await?.map(Either::Left)
                }
            };
            // From here it is a two-way stream, as in gRPC, on which a client may have nothing to say for hours.
            if let Some(switch) = pause_switch {
                switch.store(true, Relaxed);
            }
            work.set_working(false);
            Ok(response.map(|body| WatchedBody { body, work, http10: version == Version::HTTP_10 }))
        }
    }

    fn admit(&self, request: &mut Request<ClientBody>) -> Result<(), Box<Response<Bytes>>> {
        if let Err(problem) = head::check(request) {
            self.invalid.iter().for_each(IntCounter::inc);
            let mut refusal = problem.into_response(is_grpc(request.headers()));
            if request.version() < Version::HTTP_2 {
                // Whatever follows such a request cannot be trusted to start where it seems to.
                refusal.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            return Err(Box::new(refusal));
        }
        request.extensions_mut().insert(self.peer);
        if self.secure {
            request.extensions_mut().insert(Secure);
        }
        if request.headers().contains_key(header::UPGRADE) {
            request.extensions_mut().insert(self.activity.hangup.clone());
        }
        Ok(())
    }
}
