//! What goes along with an admitted request until its response has ended.

use http::{Request, Response};

use super::{ResponseBody, service::Gate};
use crate::{
    algorithm::Algorithm,
    api::Decision,
    limiter::{Account, Case, Flight, Ruling, Settler},
    response::{Cors, OwnAnswer, RateHeaders},
    telemetry::RequestOutcome,
};

/// Leases to hold and charges to settle. However the exchange ends, dropping this does what is owed.
pub(super) struct Tab {
    pub(super) account: Account,
    settler: Settler,
    flight: Flight,
}

impl Drop for Tab {
    fn drop(&mut self) {
        if !self.flight.was_sent() {
            self.settler.send(self.account.refund_all());
        }
        self.settler.send(self.account.on_end());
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

    pub(super) fn arrive<R>(self, mut response: Response<R>) -> Response<ResponseBody<R>> {
        let mut tab = self.tab;
        if let Some(tab) = tab.as_mut().filter(|tab| tab.flight.was_sent()) {
            tab.settler.send(tab.account.on_head(response.status(), response.headers()));
        }
        self.headers.write(response.headers_mut());
        if response.extensions().get::<OwnAnswer>().is_some() {
            self.cors.allow(response.headers_mut());
        } else {
            self.cors.expose(response.headers_mut());
        }
        if let Some(decision) = self.decision {
            response.extensions_mut().insert(*decision);
        }
        response.map(|body| ResponseBody::inner(body, tab))
    }
}
