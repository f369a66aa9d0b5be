//! What goes along with an admitted request until its response has ended.

use http::{Request, Response};
use http_body::Body;

use super::{ResponseBody, service::Gate};
use crate::{
    algorithm::Algorithm,
    api::Decision,
    limiter::{Account, Case, Flight, Ruling, Settler, Settling},
    response::{Cors, OwnAnswer, RateHeaders},
    store::Step,
    telemetry::RequestOutcome,
};

/// Leases to hold and charges to settle. However the exchange ends, dropping this does what is owed.
pub(super) struct Tab {
    pub(super) account: Account,
    settler: Settler,
    flight: Flight,
}

impl Tab {
    pub(super) fn close(&mut self) -> Option<Settling> {
        let owed = self.owed_at_the_end();
        self.settler.confirm(owed)
    }

    fn owed_at_the_end(&mut self) -> Vec<Step> {
        let mut steps = if self.flight.was_sent() { self.account.on_end() } else { self.account.refund_all() };
        steps.extend(self.flight.land());
        steps
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        let owed = self.owed_at_the_end();
        self.settler.send(owed);
    }
}

#[derive(Default)]
pub(super) struct Passage {
    headers: RateHeaders,
    cors: Cors,
    tab: Option<Box<Tab>>,
    /// For the response's extensions.
    decision: Option<Box<Decision>>,
    /// The inner service says for itself when the request is sent.
    is_proxied: bool,
}

impl Passage {
    pub(super) fn new<B>(
        gate: &Gate,
        case: &Case,
        ruling: &Ruling,
        outcome: RequestOutcome,
        request: &mut Request<B>,
    ) -> Self {
        let config = &case.snapshot.config;
        let has_tab = case.policies().any(|policy| policy.follows_response() || !policy.algorithm.is_rate());
        let tab = has_tab.then(|| {
            let settler = gate.limiter.engine().settler(ruling);
            let account =
                Account::of(case, ruling, |policy| policy.follows_response() || policy.algorithm == Algorithm::Stock);
            account.prepare(request.headers_mut());
            Box::new(Tab { account, flight: Flight::of(&settler, case, ruling), settler })
        });
        if !gate.is_gateway {
            request.extensions_mut().insert(Decision::new(case, ruling, outcome));
        } else if let Some(tab) = &tab {
            request.extensions_mut().insert(tab.flight.clone());
        }
        Self {
            headers: RateHeaders::new(case, ruling),
            cors: Cors::of(config, request.headers()),
            tab,
            decision: gate.reports_decisions(config).then(|| Box::new(Decision::new(case, ruling, outcome))),
            is_proxied: gate.is_gateway && gate.scope == crate::policy::Scope::Whole,
        }
    }

    /// The inner service is about to be called.
    pub(super) fn depart(&self) {
        if let Some(tab) = self.tab.as_ref().filter(|_| !self.is_proxied) {
            tab.flight.set_sent(true);
        }
    }

    /// Sends what the response's head decides, and all the rest if it has no body.
    pub(super) fn settle<R: Body>(&mut self, response: &Response<R>) -> Option<Settling> {
        let tab = self.tab.as_mut()?;
        let mut steps = Vec::new();
        if tab.flight.was_sent() {
            steps = tab.account.on_head(response.status(), response.headers());
        }
        if response.body().is_end_stream() {
            steps.extend(tab.owed_at_the_end());
        }
        tab.settler.confirm(steps)
    }

    pub(super) fn arrive<R>(self, mut response: Response<R>) -> Response<ResponseBody<R>> {
        self.headers.write(response.headers_mut());
        if response.extensions().get::<OwnAnswer>().is_some() {
            self.cors.allow(response.headers_mut());
        } else {
            self.cors.expose(response.headers_mut());
        }
        if let Some(decision) = self.decision {
            response.extensions_mut().insert(*decision);
        }
        response.map(|body| ResponseBody::inner(body, self.tab))
    }
}
