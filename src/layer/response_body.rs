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

pin_project! {
    /// The inner service's body, or that of a refusal.
    ///
    /// When it ends or is dropped, the request's `concurrency` slots are released and its cost is settled.
    pub struct ResponseBody<R> {
        #[pin]
        inner: Option<R>,
        own: Bytes,
        tab: Option<Box<Tab>>,
    }
}

impl<R> ResponseBody<R> {
    pub(super) fn inner(body: R, tab: Option<Box<Tab>>) -> Self {
        Self { inner: Some(body), own: Bytes::new(), tab }
    }

    pub(super) fn own(body: Bytes) -> Self {
        Self { inner: None, own: body, tab: None }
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
        let frame = ready!(inner.as_mut().poll_frame(context));
        if let Some(tab) = this.tab {
            let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
            data.into_iter().for_each(|data| tab.account.on_data(data));
            // Settled before the last bytes go out, so that the client's next request finds it done.
            if data.is_none() || inner.is_end_stream() {
                *this.tab = None;
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.own.is_empty(), R::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or_else(|| SizeHint::with_exact(self.own.len() as u64), R::size_hint)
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
