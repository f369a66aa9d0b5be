//! [`ResponseFuture`].

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{RequestBody, ResponseBody, admission::Progress, passage::Passage};
use crate::limiter::Settling;

pin_project! {
    /// The future of a [`RateLimit`](super::RateLimit) service.
    pub struct ResponseFuture<S, B> where S: Service<Request<RequestBody<B>>> {
        #[pin]
        state: State<S, B, S::Future, S::Response>,
    }
}

pin_project! {
    #[project = Projected]
    #[project_replace = Owned]
    enum State<S, B, F, T> {
        Deciding { inner: S, decision: BoxFuture<'static, Progress<B>> },
        Readying { inner: S, admitted: Box<(Request<RequestBody<B>>, Passage)> },
        Calling { #[pin] response: F, passage: Passage },
        Settling { settling: Settling, arrived: Box<(T, Passage)> },
        Answered { response: Response<Bytes> },
        Done,
    }
}

impl<S, B> State<S, B, S::Future, S::Response>
where
    S: Service<Request<RequestBody<B>>>,
{
    /// `inner` must be ready.
    fn call(inner: &mut S, request: Request<RequestBody<B>>, passage: Passage) -> Self {
        passage.depart();
        Self::Calling { response: inner.call(request), passage }
    }
}

impl<S, B> ResponseFuture<S, B>
where
    S: Service<Request<RequestBody<B>>> + Clone,
{
    /// `ready` has been polled ready. A short wait takes it along and leaves a clone in its place.
    pub(super) fn new(ready: &mut S, progress: Progress<B>) -> Self {
        let mut take = || {
            let clone = ready.clone();
            std::mem::replace(ready, clone)
        };
        let state = match progress {
            Progress::Answered(response) => State::Answered { response },
            Progress::Soon(decision) => State::Deciding { inner: take(), decision },
            Progress::Later(decision) => State::Deciding { inner: take().clone(), decision },
            Progress::Admitted(request, passage) => State::call(ready, request, passage),
        };
        Self { state }
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>> + Clone,
    R: Body,
{
    type Output = Result<Response<ResponseBody<R>>, S::Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            let next = match state.as_mut().project() {
                Projected::Deciding { inner, decision } => match ready!(decision.as_mut().poll(context)) {
                    Progress::Soon(next) => {
                        *decision = next;
                        continue;
                    }
                    // A clone holds none of the original's readiness.
                    Progress::Later(decision) => State::Deciding { inner: inner.clone(), decision },
                    Progress::Answered(response) => State::Answered { response },
                    Progress::Admitted(request, passage) => match inner.poll_ready(context)? {
                        Poll::Ready(()) => State::call(inner, request, passage),
                        Poll::Pending => {
                            let clone = inner.clone();
                            State::Readying {
                                inner: std::mem::replace(inner, clone),
                                admitted: Box::new((request, passage)),
                            }
                        }
                    },
                },
                Projected::Readying { inner, .. } => {
                    ready!(inner.poll_ready(context))?;
                    let Owned::Readying { mut inner, admitted } = state.as_mut().project_replace(State::Done) else {
                        continue;
                    };
                    State::call(&mut inner, admitted.0, admitted.1)
                }
                Projected::Calling { response, passage } => {
                    let (response, mut passage) = (ready!(response.poll(context)), std::mem::take(passage));
                    state.set(State::Done);
                    let response = response?;
                    match passage.settle(&response) {
                        Some(settling) => State::Settling { settling, arrived: Box::new((response, passage)) },
                        None => return Poll::Ready(Ok(passage.arrive(response))),
                    }
                }
                Projected::Settling { settling, .. } => {
                    ready!(settling.as_mut().poll(context));
                    let Owned::Settling { arrived, .. } = state.as_mut().project_replace(State::Done) else { continue };
                    let (response, passage) = *arrived;
                    return Poll::Ready(Ok(passage.arrive(response)));
                }
                Projected::Answered { response } => {
                    let response = std::mem::take(response);
                    state.set(State::Done);
                    return Poll::Ready(Ok(response.map(ResponseBody::own)));
                }
                Projected::Done => panic!("`ResponseFuture` polled after completion"),
            };
            state.set(next);
        }
    }
}

impl<S: Service<Request<RequestBody<B>>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
