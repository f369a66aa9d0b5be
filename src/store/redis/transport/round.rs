//! One trip to a node: the jobs that have gathered, as one script call for each slot, and what comes of them.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use redis::{Pipeline, ServerError, Value};
use tokio::time::{Instant, sleep};

use super::{
    endpoints,
    job::{Job, Routing},
    node::NodeState,
    not_run,
    rejection::{self, Rejection, Target},
    replication::ReplicaWait,
    router::Router,
};
use crate::{
    store::{Fault, Outcome, StoreError, redis::wire},
    telemetry::Throttle,
};

/// About a millisecond of Redis's time.
const CALL_WEIGHT: usize = 200;
/// A backlog goes as several calls at once, so that a distant Redis is not held to one call a round trip.
const ROUND_WEIGHT: usize = 5 * CALL_WEIGHT;
/// Ends a loop between nodes that disagree about a slot.
const MOST_BOUNCES: u8 = 100;
/// After this many, a job pauses between attempts.
const QUICK_BOUNCES: u8 = 4;
const BOUNCE_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Round {
    jobs: Vec<Job>,
    /// How many of `jobs` each call takes.
    calls: Vec<usize>,
}

/// Where the jobs of an answered round go.
pub(super) struct Dispatch<'a> {
    pub(super) node: &'a NodeState,
    pub(super) router: &'a Arc<Router>,
    /// `None` if the node has no replica.
    pub(super) replica_wait: Option<&'a ReplicaWait>,
    pub(super) sent: Instant,
    pub(super) received: Instant,
    /// Jobs that did not run and should be sent to this node again.
    pub(super) again: Vec<Job>,
    /// An error that concerns the node as a whole.
    pub(super) trouble: Option<ServerError>,
}

impl Round {
    /// Takes the oldest jobs that are still wanted.
    pub(super) fn cut(backlog: &mut VecDeque<Job>, now: Instant) -> Option<Self> {
        let mut jobs = Vec::with_capacity(backlog.len().min(ROUND_WEIGHT));
        let mut weight = 0;
        while weight < ROUND_WEIGHT
            && let Some(job) = backlog.pop_front()
        {
            if job.deadline <= now {
                job.fail(not_run("the deadline passed before Redis could be asked"));
            } else if !job.is_abandoned() {
                weight += job.operation.weight().max(1);
                jobs.push(job);
            }
        }
        // The sort is stable, which keeps each slot's order.
        jobs.sort_by_key(|job| job.slot);
        let mut calls = Vec::new();
        let mut rest = jobs.as_slice();
        while !rest.is_empty() {
            let length = call_length(rest);
            calls.push(length);
            rest = &rest[length..];
        }
        (!jobs.is_empty()).then_some(Self { jobs, calls })
    }

    pub(super) fn encode(&self, node: &NodeState, now: Instant) -> Pipeline {
        let mut pipeline = Pipeline::with_capacity(self.calls.len());
        let now = node.clock.at(now);
        let mut rest = self.jobs.as_slice();
        for &length in &self.calls {
            let jobs;
            (jobs, rest) = rest.split_at(length);
            let mut call = wire::Call::new();
            for job in jobs {
                call.push(&job.operation, node.clock.at(job.deadline), now);
            }
            if jobs[0].routing == Routing::Asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(node.settings.program.invoke(&call));
        }
        pipeline
    }

    pub(super) fn fail(self, error: &StoreError) {
        self.jobs.into_iter().for_each(|job| job.fail(error.clone()));
    }

    pub(super) fn settle(self, replies: Vec<Value>, dispatch: &mut Dispatch<'_>) {
        let (mut jobs, mut replies) = (self.jobs.into_iter(), replies.into_iter());
        for length in self.calls {
            let call = &jobs.as_slice()[..length];
            let reply = replies.nth(usize::from(call[0].routing == Routing::Asking)).unwrap_or(Value::Nil);
            if let Value::ServerError(error) = reply {
                jobs.by_ref().take(length).for_each(|job| dispatch.rejected(job, &error, length == 1));
                continue;
            }
            let decisions = call.iter().filter(|job| job.operation.is_decision()).count();
            if decisions > 0 {
                dispatch.node.settings.metrics.store_batch_size.observe(decisions as f64);
            }
            match wire::decode(reply, call.iter().map(|job| &*job.operation)) {
                Ok((time, answers)) => {
                    dispatch.node.clock.observe(time, dispatch.sent, dispatch.received);
                    jobs.by_ref().take(length).zip(answers).for_each(|(job, answer)| dispatch.answered(job, answer));
                }
                Err(error) => jobs.by_ref().take(length).for_each(|job| dispatch.failed(job, error.clone())),
            }
        }
    }
}

/// How many jobs from the front can share a call.
fn call_length(jobs: &[Job]) -> usize {
    let mut weight = 0;
    let shares = |job: &&Job| {
        weight += job.operation.weight();
        job.slot == jobs[0].slot && job.routing == Routing::Batched && weight <= CALL_WEIGHT
    };
    jobs.iter().take_while(shares).count().max(1)
}

impl Dispatch<'_> {
    fn answered(&mut self, job: Job, answer: Result<Outcome, StoreError>) {
        match (answer, self.replica_wait) {
            (Ok(outcome), Some(wait)) if outcome.applied && job.has_caller() && job.operation.is_durable() => {
                wait.hold(job, outcome);
            }
            (Ok(outcome), _) => job.complete(outcome, self.router),
            // Late by the node's clock but not by ours: the estimate was off, and this reply has corrected it.
            (Err(error), _) if error.fault == Fault::DidNotRun && job.deadline > self.received => {
                self.again.extend(bounced(job, &error));
            }
            (Err(error), _) => job.fail(error),
        }
    }

    fn rejected(&mut self, mut job: Job, error: &ServerError, was_alone: bool) {
        let cause = || not_run(format!("Redis at {}: {}", self.node.address, rejection::describe(error)));
        match (Rejection::of(error), self.node.settings.is_cluster) {
            (Rejection::Moved(target), true) => {
                self.router.doubt.notify_one();
                job.routing = Routing::Batched;
                self.redirect(bounced(job, &cause()), Some(&target));
            }
            (Rejection::Ask(_) | Rejection::TryAgain, true) if !was_alone => {
                job.routing = Routing::Alone;
                self.again.push(job);
            }
            (Rejection::Ask(target), true) => {
                job.routing = Routing::Asking;
                self.redirect(bounced(job, &cause()), Some(&target));
            }
            (Rejection::TryAgain, true) => {
                job.routing = Routing::Alone;
                self.redirect(bounced(job, &cause()), None);
            }
            (Rejection::NotLoaded, _) => {
                self.again.extend(bounced(job, &cause()));
                self.trouble.get_or_insert_with(|| error.clone());
            }
            (Rejection::Failed, _) => self.failed(job, StoreError { fault: Fault::Unknown, ..cause() }),
            _ => {
                job.fail(cause());
                self.trouble = Some(error.clone());
            }
        }
    }

    /// A failure of one call, on a node that goes on serving.
    fn failed(&self, job: Job, error: StoreError) {
        static LOG: Throttle = Throttle::new(1, 10);
        if let Some(suppressed) = LOG.pass() {
            tracing::error!(cause = %error, suppressed, "a Redis call failed");
        }
        job.fail(error);
    }

    /// Sends a job to `target`, or after a pause to whoever then owns its slot.
    fn redirect(&self, job: Option<Job>, target: Option<&Target<'_>>) {
        let Some(job) = job else { return };
        let address = target.map(|target| {
            let own_host = endpoints::host_and_port(&self.node.address).map_or("", |(host, _)| host);
            let host = if target.host.is_empty() { own_host } else { target.host };
            self.node.settings.endpoints.load().address(host, target.port)
        });
        if let Some(address) = address.as_ref().filter(|_| job.bounces <= QUICK_BOUNCES) {
            return self.router.submit_to(address, job);
        }
        let router = Arc::downgrade(self.router);
        tokio::spawn(async move {
            sleep(BOUNCE_PAUSE).await;
            match (router.upgrade(), address) {
                (Some(router), Some(address)) => router.submit_to(&address, job),
                (Some(router), None) => router.submit(job),
                (None, _) => {}
            }
        });
    }
}

/// Counts an attempt that did not run, and fails the job if there have been too many.
fn bounced(mut job: Job, cause: &StoreError) -> Option<Job> {
    job.bounces += 1;
    if job.bounces < MOST_BOUNCES {
        return Some(job);
    }
    job.fail(cause.clone());
    None
}
