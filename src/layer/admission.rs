//! The way of a request up to the inner service, or to an answer of the limiter's own.
//!
//! In order: who is calling, whether they are shut out, which policies apply, what the store says,
//! and where a refused request may wait. Each stage goes straight on to the next unless it has to
//! wait, so a decision made in memory needs no task switch and no boxed future.

use std::{net::SocketAddr, sync::Arc};

use axum::extract::OriginalUri;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body::Body;
use tokio::time::Instant;

use super::{BoxError, RequestBody, passage::Passage, service::Gate};
use crate::{
    api::Decision,
    identity::{Caller, Identity},
    limiter::{Case, Course, Inquiry, Ruling, Snapshot, Turned},
    overload::{Intake, Parcel, Queues, Redelivery, polled_ticket},
    policy::{PlanError, Scope},
    request::{BodyView, RequestView, Secure},
    response::{Cors, Problem, RateHeaders, is_grpc},
    telemetry::RequestOutcome,
};

/// A server notices that a client has left only once it has read the body, so one this small is
/// read before its request is delayed.
const READ_BEFORE_DELAY: u64 = 64 * 1024;

pub(super) enum Progress<B> {
    Admitted(Request<RequestBody<B>>, Passage),
    Answered(Response<Bytes>),
    /// Waits for the store, within its timeout.
    Soon(BoxFuture<'static, Self>),
    /// May wait long, so the inner service's readiness is not held meanwhile.
    Later(BoxFuture<'static, Self>),
}

pub(super) struct Arrival<B> {
    gate: Arc<Gate>,
    request: Request<RequestBody<B>>,
    peer: Option<SocketAddr>,
}

impl<B> Arrival<B>
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    pub(super) fn begin(gate: Arc<Gate>, request: Request<RequestBody<B>>) -> Progress<B> {
        if !gate.is_gateway && request.extensions().get::<Redelivery>().is_some() {
            return Progress::Admitted(request, Passage::default());
        }
        let snapshot = gate.limiter.engine().snapshot();
        let arrival = Self { peer: gate.peer(request.extensions()), gate, request };
        let fetch =
            snapshot.config.identity.jwt.as_ref().and_then(|_| snapshot.identifier.key_fetch(&arrival.inquiry().view));
        match fetch {
            None => arrival.open(snapshot),
            Some(fetch) => Progress::Later(Box::pin(async move {
                fetch.await;
                arrival.open(snapshot)
            })),
        }
    }

    fn open(mut self, snapshot: Arc<Snapshot>) -> Progress<B> {
        let (engine, started) = (self.gate.limiter.engine(), Instant::now());
        let peer = self.peer.map(|peer| peer.ip());
        snapshot.identifier.strip_untrusted(peer, self.request.headers_mut());
        let inquiry = self.inquiry();
        let caller = engine.identify(&snapshot, &inquiry);
        if let Err(turned) = engine.screen(&snapshot.config, &caller, || engine.store.now()) {
            return self.turn_away(&snapshot, &caller, Problem::turned(turned));
        }
        if self.gate.scope == Scope::Whole && polled_ticket(inquiry.view.uri.path()).is_some() {
            drop(inquiry);
            return Progress::Later(Box::pin(self.poll_ticket(snapshot, caller)));
        }
        let opened = engine.open(&snapshot, &inquiry, &caller);
        drop(inquiry);
        let case = match opened {
            Ok(case) => case,
            Err(Turned::Unplanned(PlanError::NeedsBody)) if self.request.body().buffered().is_none() => {
                return Progress::Later(Box::pin(async move {
                    match self.request.body_mut().buffer(&snapshot.config).await {
                        Ok(()) => self.open(snapshot),
                        Err(failure) => self.turn_away(&snapshot, &caller, failure),
                    }
                }));
            }
            Err(turned) => return self.turn_away(&snapshot, &caller, Problem::turned(turned)),
        };
        match self.gate.limiter.judge_at_once(&case, started) {
            Some(ruling) => self.follow(case, ruling),
            None => Progress::Soon(Box::pin(async move {
                let ruling = self.gate.limiter.judge(&case, started).await;
                self.follow(case, ruling)
            })),
        }
    }

    fn follow(self, case: Case, ruling: Ruling) -> Progress<B> {
        match ruling.course(&case) {
            Course::Admit => self.admit(&case, &ruling),
            Course::Unavailable => {
                self.answer(&case, &ruling, RequestOutcome::Unavailable, Err(Problem::unavailable()))
            }
            Course::Reject => self.reject(case, ruling),
            Course::Delay(_) => Progress::Later(Box::pin(self.delay(case, ruling))),
            // Neither could be given its answer through a ticket.
            Course::Queue(_)
                if is_grpc(self.request.headers()) || self.request.headers().contains_key(header::UPGRADE) =>
            {
                self.reject(case, ruling)
            }
            Course::Queue(position) => Progress::Later(Box::pin(self.queue(case, ruling, position))),
        }
    }

    fn admit(mut self, case: &Case, ruling: &Ruling) -> Progress<B> {
        let outcome = if case.waited_for.is_empty() { RequestOutcome::Allowed } else { RequestOutcome::Delayed };
        self.gate.limiter.record(case, ruling, outcome);
        let passage = Passage::new(&self.gate, case, ruling, outcome, &mut self.request);
        Progress::Admitted(self.request, passage)
    }

    fn reject(self, case: Case, mut ruling: Ruling) -> Progress<B> {
        if !ruling.refusing().any(|position| case.policy(position).bans_late()) {
            return self.answer(&case, &ruling, RequestOutcome::Rejected, Err(Problem::refusal(&case, &ruling)));
        }
        Progress::Later(Box::pin(async move {
            self.gate.limiter.engine().strike_late(&case, &mut ruling).await;
            self.answer(&case, &ruling, RequestOutcome::Rejected, Err(Problem::refusal(&case, &ruling)))
        }))
    }

    async fn delay(mut self, mut case: Case, ruling: Ruling) -> Progress<B> {
        let most = READ_BEFORE_DELAY.min(case.snapshot.config.max_buffered_body as u64);
        if self.request.body().size_hint().exact().is_some_and(|size| (1..=most).contains(&size))
            && let Err(failure) = self.request.body_mut().buffer(&case.snapshot.config).await
        {
            return self.turn_away(&case.snapshot, &case.caller, failure);
        }
        let limiter = &self.gate.limiter;
        let ruling = limiter.delay_lines().wait(limiter.engine(), &mut case, ruling).await;
        match ruling.course(&case) {
            Course::Delay(_) => self.reject(case, ruling),
            _ => self.follow(case, ruling),
        }
    }

    async fn queue(mut self, mut case: Case, mut ruling: Ruling, position: usize) -> Progress<B> {
        if let Err(failure) = self.request.body_mut().buffer(&case.snapshot.config).await {
            return self.turn_away(&case.snapshot, &case.caller, failure);
        }
        let (limiter, request) = (&self.gate.limiter, &self.request);
        let parcel = Parcel {
            method: request.method(),
            uri: whole_uri(request),
            headers: request.headers(),
            body: request.body().buffered().unwrap_or_default(),
            peer: self.peer,
            is_secure: request.extensions().get::<Secure>().is_some(),
        };
        match limiter.queues().admit(limiter.engine(), &mut case, &mut ruling, position, parcel).await {
            Intake::Queued(ticket) => self.answer(&case, &ruling, RequestOutcome::Queued, Ok(ticket)),
            Intake::Unavailable(problem) => self.answer(&case, &ruling, RequestOutcome::Unavailable, Err(problem)),
            Intake::Rejected => self.reject(case, ruling),
        }
    }

    async fn poll_ticket(self, snapshot: Arc<Snapshot>, caller: Caller) -> Progress<B> {
        let ticket = polled_ticket(whole_uri(&self.request).path()).unwrap_or_default().to_owned();
        let method = self.request.method().clone();
        let polled = match method {
            Method::GET | Method::HEAD => Queues::poll(self.gate.limiter.engine(), &ticket, caller.address).await,
            Method::OPTIONS => Ok(self.ticket_preflight()),
            _ => Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "A ticket is read with GET.")),
        };
        let outcome = match polled.as_ref().map_err(|problem| problem.status) {
            Err(StatusCode::TOO_MANY_REQUESTS) => RequestOutcome::Rejected,
            Err(StatusCode::SERVICE_UNAVAILABLE) => RequestOutcome::Unavailable,
            Err(StatusCode::METHOD_NOT_ALLOWED) => RequestOutcome::Invalid,
            _ => RequestOutcome::Allowed,
        };
        self.gate.limiter.telemetry().requests(outcome).inc();
        let mut response = self.respond(&snapshot, polled, || Decision::of_caller(&caller, outcome));
        if !matches!(method, Method::GET | Method::HEAD) {
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD, OPTIONS"));
        }
        Progress::Answered(response)
    }

    fn ticket_preflight(&self) -> Response<Bytes> {
        let mut response = Response::new(Bytes::new());
        *response.status_mut() = StatusCode::NO_CONTENT;
        let asked = self.request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS);
        response.headers_mut().extend(asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())));
        response
    }

    /// Answers a request that no policy has decided.
    fn turn_away(
        &self,
        snapshot: &Snapshot,
        caller: &Caller,
        (problem, outcome): (Problem, RequestOutcome),
    ) -> Progress<B> {
        self.gate.limiter.engine().tally_undecided(caller, outcome);
        Progress::Answered(self.respond(snapshot, Err(problem), || Decision::of_caller(caller, outcome)))
    }

    fn answer(
        &self,
        case: &Case,
        ruling: &Ruling,
        outcome: RequestOutcome,
        answer: Result<Response<Bytes>, Problem>,
    ) -> Progress<B> {
        self.gate.limiter.record(case, ruling, outcome);
        let mut response = self.respond(&case.snapshot, answer, || Decision::new(case, ruling, outcome));
        RateHeaders::new(case, ruling).write(response.headers_mut());
        Progress::Answered(response)
    }

    fn respond(
        &self,
        snapshot: &Snapshot,
        answer: Result<Response<Bytes>, Problem>,
        decision: impl FnOnce() -> Decision,
    ) -> Response<Bytes> {
        let mut response = answer.unwrap_or_else(|problem| problem.into_response(is_grpc(self.request.headers())));
        Cors::of(&snapshot.config, self.request.headers()).allow(response.headers_mut());
        if self.gate.reports_decisions(&snapshot.config) {
            response.extensions_mut().insert(decision());
        }
        response
    }

    fn inquiry(&self) -> Inquiry<'_> {
        let request = &self.request;
        let body = request.body().buffered().map_or(BodyView::Unread, BodyView::Read);
        Inquiry {
            view: RequestView::new(request.method(), whole_uri(request), request.headers(), body),
            peer: self.peer.map(|peer| peer.ip()),
            claimed: request.extensions().get::<Identity>(),
            scope: self.gate.scope,
        }
    }
}

/// Under axum's `nest`, the request's own path has lost its prefix.
fn whole_uri<B>(request: &Request<B>) -> &Uri {
    request.extensions().get::<OriginalUri>().map_or(request.uri(), |original| &original.0)
}
