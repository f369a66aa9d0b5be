//! What an admitted request's response changes about its charges.

use std::sync::Arc;

use http::{HeaderMap, StatusCode, header};

use super::{
    Case, Ruling,
    cost_scanner::{CostScanner, parse_cost},
};
use crate::{
    algorithm::Algorithm,
    config::{Policy, Settle},
    store::{Step, Verb},
};

/// A charge that may yet change. The step holds its receipt.
#[derive(Debug)]
pub(crate) struct Due {
    pub(crate) step: Step,
    pub(crate) policy: Arc<Policy>,
}

impl Due {
    fn step(&self, verb: Verb, cost: i64) -> Step {
        Step { reference: self.step.reference.clone(), ..self.step.follow_up(verb, cost, self.step.receipt) }
    }

    fn refund(&self) -> Step {
        self.step(Verb::Refund, self.step.cost)
    }

    fn settle(&self, true_cost: i64) -> Option<Step> {
        match true_cost - self.step.cost {
            0 => None,
            more @ 1.. => Some(self.step(Verb::Force, more)),
            less => Some(self.step(Verb::Refund, -less)),
        }
    }
}

/// Each method returns the steps that have become due, and each charge is settled once.
#[derive(Debug, Default)]
pub(crate) struct Account {
    awaiting_head: Vec<Due>,
    awaiting_body: Vec<(Due, CostScanner)>,
}

impl Account {
    pub(crate) fn new(dues: impl IntoIterator<Item = Due>) -> Self {
        Self { awaiting_head: dues.into_iter().collect(), awaiting_body: Vec::new() }
    }

    /// The account of the charges that `is_open` picks.
    pub(crate) fn of(case: &Case, ruling: &Ruling, is_open: impl Fn(&Policy) -> bool) -> Self {
        let charged = case.policies().zip(&case.operation.steps).zip(&ruling.verdicts);
        Self::new(
            charged
                .filter(|((policy, _), _)| policy.algorithm != Algorithm::Concurrency && is_open(policy))
                .filter_map(|((policy, step), verdict)| {
                    Some(Due {
                        step: Step { receipt: verdict.receipt?, ..step.clone() },
                        policy: policy.policy.clone(),
                    })
                }),
        )
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.awaiting_head.is_empty() && self.awaiting_body.is_empty()
    }

    /// Asks the upstream not to compress a body that must be read.
    pub(crate) fn prepare(&self, request: &mut HeaderMap) {
        if self.awaiting_head.iter().any(|due| matches!(due.policy.settle, Some(Settle::Json(_)))) {
            request.insert(header::ACCEPT_ENCODING, header::HeaderValue::from_static("identity"));
        }
    }

    pub(crate) fn refund_all(&mut self) -> Vec<Step> {
        self.awaiting_head.drain(..).map(|due| due.refund()).collect()
    }

    pub(crate) fn settle_all(&mut self, true_cost: i64) -> Vec<Step> {
        self.awaiting_head.drain(..).filter_map(|due| due.settle(true_cost)).collect()
    }

    pub(crate) fn on_head(&mut self, status: StatusCode, headers: &HeaderMap) -> Vec<Step> {
        let mut steps = Vec::new();
        for due in self.awaiting_head.drain(..) {
            let policy = &due.policy;
            if policy.reset_on.as_ref().is_some_and(|statuses| statuses.contains(status)) {
                steps.push(due.step(Verb::Reset, 0));
            } else if policy.charge_on.as_ref().is_some_and(|statuses| !statuses.contains(status)) {
                steps.push(due.refund());
            } else if let Some(Settle::Header(name)) = &policy.settle {
                steps.extend(headers.get(name).and_then(|cost| due.settle(parse_cost(cost.as_bytes())?)));
            } else if let Some(Settle::Json(path)) = &policy.settle {
                let scanner = CostScanner::new(path, headers);
                self.awaiting_body.push((due, scanner));
            }
        }
        steps
    }

    pub(crate) fn on_data(&mut self, data: &[u8]) {
        self.awaiting_body.iter_mut().for_each(|(_, scanner)| scanner.feed(data));
    }

    /// However the body ended, the last cost seen in it counts.
    pub(crate) fn on_end(&mut self) -> Vec<Step> {
        self.awaiting_body.drain(..).filter_map(|(due, scanner)| due.settle(scanner.found()?)).collect()
    }
}
