//! Bodies on their way to an upstream and back. Each passes on one frame at a time, so back-pressure holds.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Either, Full, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{BoxError, endpoint::Connection, error::with_causes};
use crate::telemetry::Throttle;

/// How the sending of a request's body is going, which decides whose fault a delay or a failure is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Upload {
    WaitingForClient,
    WaitingForUpstream { since: Instant },
    Stalled,
    Malformed,
}

type AnyBody = UnsyncBoxBody<Bytes, BoxError>;

/// A request's body, with its type erased so that one pool serves every caller. An empty one allocates nothing.
#[derive(Default)]
pub(super) struct Outbound(Option<(AnyBody, Arc<Mutex<Upload>>)>);

impl Outbound {
    pub(super) fn new<B>(body: B) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        if body.is_end_stream() {
            return Self(None);
        }
        let upload = Upload::WaitingForUpstream { since: Instant::now() };
        Self(Some((body.map_err(Into::into).boxed_unsync(), Arc::new(Mutex::new(upload)))))
    }

    /// `None` if there is no body.
    pub(super) fn upload(&self) -> Option<Arc<Mutex<Upload>>> {
        self.0.as_ref().map(|(_, upload)| upload.clone())
    }
}

impl Body for Outbound {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some((body, upload)) = &mut self.0 else { return Poll::Ready(None) };
        let polled = Pin::new(body).poll_frame(cx);
        *upload.lock() = match &polled {
            Poll::Pending => Upload::WaitingForClient,
            Poll::Ready(Some(Err(error))) => match error.downcast_ref().map(io::Error::kind) {
                Some(io::ErrorKind::TimedOut) => Upload::Stalled,
                _ => Upload::Malformed,
            },
            Poll::Ready(_) => Upload::WaitingForUpstream { since: Instant::now() },
        };
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

/// An upstream's body, or the proxy's own answer.
pub(crate) type ProxyBody = Either<Inbound, Full<Bytes>>;

/// An upstream's body, which frees its connection for another request when dropped.
pub(crate) struct Inbound {
    body: Incoming,
    connection: Option<Connection>,
}

impl Inbound {
    pub(super) fn new(body: Incoming, connection: Connection) -> Self {
        Self { body, connection: Some(connection) }
    }
}

impl Body for Inbound {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        static LOG: Throttle = Throttle::new(5, 10);
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if let Poll::Ready(Some(Err(error))) = &polled
            && let Some(suppressed) = LOG.pass()
        {
            tracing::warn!(error = with_causes(error), suppressed, "an upstream's response broke off");
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.release();
        }
    }
}
