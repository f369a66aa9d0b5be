//! Gets one request to an upstream and its response's head back, trying again only where that is safe.

use std::{pin::pin, sync::Arc, time::Duration};

use http::{Request, Response, request::Parts};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{
    body::{Outbound, Upload},
    endpoint::{Connection, Endpoint},
    error::{ProxyError, with_causes},
    headers::Addressing,
};
use crate::{config::UpstreamScheme, limiter::Flight, telemetry::Throttle};

pub(super) struct Exchange<'a> {
    /// In the order to try them.
    pub(super) endpoints: &'a [&'a Endpoint],
    pub(super) addressing: Addressing,
    pub(super) grpc: bool,
    pub(super) flight: Option<&'a Flight>,
    pub(super) response_timeout: Duration,
}

impl Exchange<'_> {
    /// An upstream may close a pooled connection just as a request is put on it. The request then gets one more try,
    /// on a new connection, if it was never written, or is idempotent and has no body (RFC 9110, 9.2.2).
    pub(super) async fn run(
        &self,
        mut head: Parts,
        mut body: Outbound,
        mut now: Instant,
    ) -> Result<(Response<Incoming>, Connection), ProxyError> {
        let upload = body.upload();
        let repeatable = upload.is_none() && head.method.is_idempotent();
        let mut endpoints = self.endpoints.iter().peekable();
        let (mut retried, mut written) = (false, false);
        while let Some(endpoint) = endpoints.peek() {
            let http2 = self.wants_http2(endpoint);
            let pooled = if retried { None } else { endpoint.pooled(http2, now) };
            let reused = pooled.is_some();
            let connection = match pooled {
                Some(connection) => Some(connection),
                None => {
                    // Boxed, so that requests which find a connection do not carry the state of a TLS handshake.
                    let opened = Box::pin(endpoint.connect(http2)).await;
                    now = Instant::now();
                    opened
                }
            };
            let Some(mut connection) = connection else {
                endpoints.next();
                continue;
            };

            self.addressing.apply(&mut head, &endpoint.upstream, connection.is_http2());
            let spare = (reused && repeatable).then(|| head.clone());
            self.set_sent(true);
            let answer = tokio::select! {
                biased;
                answer = connection.send(Request::from_parts(head, body)) => answer,
                () = self.overdue(now, upload.as_ref()) => {
                    return Err(logged(endpoint, ProxyError::TooSlow(self.response_timeout)));
                }
            };
            let mut failure = match answer {
                Ok(response) => return Ok((response, connection)),
                Err(failure) => failure,
            };

            let unsent = failure.take_message();
            written |= unsent.is_none();
            self.set_sent(written);
            (head, body) = match (unsent, spare) {
                (Some(request), _) if !retried => request.into_parts(),
                (None, Some(spare)) if !failure.error().is_parse() => (spare, Outbound::default()),
                _ => {
                    return Err(match upload.map(|upload| *upload.lock()) {
                        Some(Upload::Stalled) => ProxyError::ClientStalled,
                        Some(Upload::Malformed) => ProxyError::ClientBody,
                        _ => logged(endpoint, ProxyError::Broken(failure.into_error().into())),
                    });
                }
            };
            retried = true;
        }
        Err(ProxyError::Unreachable)
    }

    /// Only HTTP/1.1 can switch protocols, and only gRPC cannot do without HTTP/2.
    fn wants_http2(&self, endpoint: &Endpoint) -> bool {
        match endpoint.upstream.scheme {
            UpstreamScheme::Http => false,
            UpstreamScheme::Https => self.grpc && self.addressing.from_http2,
            UpstreamScheme::H2c => self.addressing.upgrade.is_none(),
        }
    }

    fn set_sent(&self, sent: bool) {
        if let Some(flight) = self.flight {
            flight.set_sent(sent);
        }
    }

    /// Ends once the upstream has kept the request waiting too long. A long or slow upload is not held against it.
    async fn overdue(&self, sent: Instant, upload: Option<&Arc<Mutex<Upload>>>) {
        let mut timer = pin!(sleep_until(sent + self.response_timeout));
        loop {
            timer.as_mut().await;
            let deadline = match upload.map(|upload| *upload.lock()) {
                Some(Upload::WaitingForClient) => Instant::now() + self.response_timeout,
                Some(Upload::WaitingForUpstream { since }) => since + self.response_timeout,
                _ => return,
            };
            if deadline <= timer.deadline() {
                return;
            }
            timer.as_mut().reset(deadline);
        }
    }
}

fn logged(endpoint: &Endpoint, error: ProxyError) -> ProxyError {
    static LOG: Throttle = Throttle::new(5, 10);
    if let Some(suppressed) = LOG.pass() {
        let upstream = endpoint.upstream.authority.as_str();
        tracing::warn!(upstream, error = with_causes(&error), suppressed, "a request to an upstream failed");
    }
    error
}
