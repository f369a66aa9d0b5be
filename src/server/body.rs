//! The bodies of a client's request and of its response, watched for stalls.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};

use super::{
    BoxError,
    activity::{Activity, Work},
};

/// Fails with [`io::ErrorKind::TimedOut`] if the client keeps its reader waiting for too long.
pub(crate) struct ClientBody {
    body: Incoming,
    /// `None` for an empty body.
    watch: Option<Box<Watch>>,
}

struct Watch {
    activity: Arc<Activity>,
    timeout: Duration,
    stall: Option<Pin<Box<Sleep>>>,
    may_pause: Option<Arc<AtomicBool>>,
}

impl ClientBody {
    pub(super) fn new(body: Incoming, activity: &Arc<Activity>, timeout: Duration) -> Self {
        if body.is_end_stream() {
            activity.unread_input.store(false, Relaxed);
            return Self { body, watch: None };
        }
        Self {
            body,
            watch: Some(Box::new(Watch { activity: activity.clone(), timeout, stall: None, may_pause: None })),
        }
    }

    /// A switch that lifts the timeout.
    pub(super) fn pause_switch(&mut self) -> Option<Arc<AtomicBool>> {
        Some(self.watch.as_mut()?.may_pause.get_or_insert_default().clone())
    }
}

impl Body for ClientBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, watch } = self.get_mut();
        let Some(watch) = watch else { return Poll::Ready(None) };
        if let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) {
            watch.stall = None;
            watch.activity.progress();
            if frame.is_none() || body.is_end_stream() {
                watch.activity.unread_input.store(false, Relaxed);
            }
            return Poll::Ready(frame.map(|frame| frame.map_err(Into::into)));
        }
        if watch.may_pause.as_ref().is_some_and(|switch| switch.load(Relaxed)) {
            return Poll::Pending;
        }
        ready!(watch.stall.get_or_insert_with(|| Box::pin(sleep(watch.timeout))).as_mut().poll(cx));
        let message = format!("the client sent nothing for {:?} (proxy.idle_timeout)", watch.timeout);
        Poll::Ready(Some(Err(io::Error::new(io::ErrorKind::TimedOut, message).into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pin_project! {
    /// hyper asks for a frame only when the client has room for it, so after each frame it is the client's turn.
    pub(super) struct WatchedBody<B> {
        #[pin]
        pub(super) body: B,
        pub(super) work: Work,
        // The end of the connection is all that marks the end of an HTTP/1.0 body of unknown length.
        pub(super) http10: bool,
    }
}

impl<B: Body> Body for WatchedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let polled = this.body.poll_frame(cx);
        this.work.set_working(polled.is_pending());
        if *this.http10 && matches!(polled, Poll::Ready(Some(Err(_)))) {
            this.work.activity.truncated.store(true, Relaxed);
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
