//! [`ResponseBody`].

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::passage::Tab;
use crate::limiter::Settling;

pin_project! {
    /// The inner service's body, or that of a refusal.
    ///
    /// When it ends or is dropped, the request's `concurrency` slots are released and its cost is settled.
    pub struct ResponseBody<R> {
        #[pin]
        inner: Option<R>,
        own: Bytes,
        tab: Option<Box<Tab>>,
        last: Option<Box<Last>>,
    }
}

/// The end of a body, held back until the store knows of it, so that the client's next request finds it settled.
struct Last {
    frame: Option<Frame<Bytes>>,
    settling: Settling,
}

impl<R> ResponseBody<R> {
    pub(super) fn inner(body: R, tab: Option<Box<Tab>>) -> Self {
        Self { inner: Some(body), own: Bytes::new(), tab, last: None }
    }

    pub(super) fn own(body: Bytes) -> Self {
        Self { inner: None, own: body, tab: None, last: None }
    }
}

impl<R: Body<Data = Bytes>> Body for ResponseBody<R> {
    type Data = Bytes;
    type Error = R::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, R::Error>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(Some(std::mem::take(this.own)).filter(|own| !own.is_empty()).map(Frame::data).map(Ok));
        };
        if this.last.is_none() {
            let frame = ready!(inner.as_mut().poll_frame(context)).transpose()?;
            let Some(tab) = this.tab else { return Poll::Ready(frame.map(Ok)) };
            let data = frame.as_ref().and_then(Frame::data_ref);
            data.into_iter().for_each(|data| tab.account.on_data(data));
            let has_ended = data.is_none() || inner.is_end_stream();
            match this.tab.take_if(|_| has_ended).and_then(|mut tab| tab.close()) {
                Some(settling) => *this.last = Some(Box::new(Last { frame, settling })),
                None => return Poll::Ready(frame.map(Ok)),
            }
        }
        if let Some(last) = this.last {
            ready!(last.settling.as_mut().poll(context));
        }
        Poll::Ready(this.last.take().and_then(|last| last.frame).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.last.is_none() && self.inner.as_ref().map_or(self.own.is_empty(), R::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.last, &self.inner) {
            (Some(last), _) => {
                SizeHint::with_exact(last.frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64)
            }
            (None, Some(inner)) => inner.size_hint(),
            (None, None) => SizeHint::with_exact(self.own.len() as u64),
        }
    }
}

impl<R> Default for ResponseBody<R> {
    fn default() -> Self {
        Self::own(Bytes::new())
    }
}

impl<R> fmt::Debug for ResponseBody<R> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
