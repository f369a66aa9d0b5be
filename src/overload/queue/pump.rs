//! Takes requests off one queue as its limit allows.
//!
//! Every gateway looks at the same fronts of lines, and tries to claim each entry together with its
//! charge. The store grants a claim only for the first in a line, so the order holds whoever wins.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use compact_str::CompactString;
use futures_util::future::join_all;
use tokio::{sync::OwnedSemaphorePermit, time::timeout};

use super::{
    courier::{Depot, room_for},
    delivery::{Delivery, HOLD},
    record::{self, Meta},
};
use crate::{
    algorithm::{Algorithm, Millis, Wait, to_duration},
    limiter::{Engine, Snapshot},
    overload::{LONGEST_PAUSE, pause_for},
    store::{Command, KeySet, Operation, Outcome, QueueCommand, Reply, Step, StoreError, Verb, new_owner},
    telemetry::Throttle,
};

/// How soon a request queued at another gateway is noticed.
const IDLE_PAUSE: Millis = 100;
const FAULT_PAUSE: Millis = 250;
const APPETITE: std::ops::RangeInclusive<usize> = 2..=64;
/// With many lines waiting, each is looked at less often: together, once in this long.
const PAUSE_PER_LINE: Millis = 5;

/// An entry as `Due` lists it.
pub(super) struct Entry {
    pub(super) ticket: CompactString,
    /// Made so far.
    pub(super) attempts: i64,
    pub(super) may_have_been_sent: bool,
    pub(super) meta: Meta,
    /// One for each of the charges; 0 if it was not made when the request was queued.
    pub(super) receipts: Vec<i64>,
}

impl Entry {
    /// Fails with the ticket and its attempts.
    fn read(reply: &Reply) -> Result<Self, (CompactString, i64)> {
        let (ticket, attempts) =
            (CompactString::from(reply.item(0).text().unwrap_or_default()), reply.item(1).number().unwrap_or(0));
        let meta = reply.item(3).bytes().and_then(|meta| record::decode::<Meta>(meta));
        let Some(meta) = meta.filter(|meta| {
            meta.charges.len() <= 64 && meta.charges.iter().all(|charge| charge.rule.is_sound(charge.cost))
        }) else {
            return Err((ticket, attempts));
        };
        let receipts = reply.item(4).list().iter().map(|receipt| receipt.number().unwrap_or(0)).collect();
        Ok(Self { ticket, attempts, may_have_been_sent: reply.item(2).number() == Some(1), meta, receipts })
    }

    /// Gives back what was charged when it was queued, unless the upstream may have seen it.
    pub(super) fn refunds(&self) -> Vec<Step> {
        let charged = self
            .meta
            .charges
            .iter()
            .zip(&self.receipts)
            .filter(|(_, receipt)| **receipt != 0 && !self.may_have_been_sent);
        charged.map(|(charge, receipt)| charge.step(Verb::Refund, *receipt)).collect()
    }
}

struct Claim {
    line: usize,
    entry: Entry,
    owner: i64,
    operation: Arc<Operation>,
    room: OwnedSemaphorePermit,
}

pub(super) struct Pump {
    depot: Arc<Depot>,
    name: Arc<str>,
    keys: KeySet,
    /// How many entries to ask for: about twice what the last round used.
    appetite: usize,
    /// Set by a delivery that could not connect, so that a dead upstream is not tried flat out.
    upstream_is_down: Arc<AtomicBool>,
}

impl Pump {
    pub(super) fn new(depot: Arc<Depot>, engine: &Engine, name: Arc<str>) -> Self {
        let keys = KeySet::queue(engine.store.prefix(), &name);
        Self { depot, name, keys, appetite: *APPETITE.start(), upstream_is_down: Arc::default() }
    }

    pub(super) async fn run(mut self) {
        while let Some(engine) = self.depot.engine() {
            let pause = match self.round(&engine).await {
                Ok(Some(_)) if self.upstream_is_down.swap(false, Relaxed) => FAULT_PAUSE,
                Ok(Some(pause)) => pause,
                Ok(None) => return,
                Err(error) => {
                    engine.report(&error);
                    FAULT_PAUSE
                }
            };
            drop(engine);
            let wake = self.depot.queues.wake_of(&self.name);
            if pause > 0 {
                let _ = timeout(to_duration(pause), wake.notified()).await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Returns how long to pause, or nothing once the queue is empty and its policy gone.
    async fn round(&mut self, engine: &Arc<Engine>) -> Result<Option<Millis>, StoreError> {
        let outcome =
            engine.store.apply_patiently(self.operation([], QueueCommand::Due { most: self.appetite })).await?;
        let (now, due, snapshot) = (outcome.now, outcome.into_reply(), engine.snapshot());
        let [waiting, line_count, stored] = [0, 1, 2].map(|index| due.item(0).item(index).number().unwrap_or(0));
        if stored == 0 && snapshot.policies.named(&self.name).is_none_or(|policy| policy.queue.is_none()) {
            if self.depot.queues.known.lock().remove(&self.name).is_some() {
                engine.metrics.waiting.with_label_values(&[&*self.name]).set(0);
            }
            return Ok(None);
        }
        engine.metrics.waiting.with_label_values(&[&*self.name]).set(waiting);
        due.item(2).list().iter().filter_map(Reply::text).for_each(|ticket| report_corrupt(&self.name, ticket));
        let lines = due.item(4).list();
        let (claims, endings) = self.sort_out(engine, &snapshot, due.item(3).list(), lines);
        let ended = join_all(endings.into_iter().map(|ending| engine.store.apply_patiently(ending))).await;
        let outcomes = join_all(claims.iter().map(|claim| engine.store.apply_patiently(claim.operation.clone()))).await;

        let (mut started, mut pauses, mut fault) = (0, vec![None; lines.len()], None);
        for (claim, outcome) in claims.into_iter().zip(outcomes) {
            match outcome {
                Ok(outcome) if outcome.applied => {
                    self.start(engine, &snapshot, claim, outcome);
                    started += 1;
                }
                Ok(outcome) => {
                    pauses[claim.line] = pauses[claim.line].or_else(|| pause_after(&claim.operation, &outcome))
                }
                Err(error) => fault = Some(error),
            }
        }
        let longest = LONGEST_PAUSE.max(line_count * PAUSE_PER_LINE);
        let postponed = lines.iter().zip(&pauses).filter_map(|(line, pause)| {
            let postpone = QueueCommand::Postpone { line: line.item(0).text()?.into(), delay: longest.min((*pause)?) };
            Some(engine.store.apply_patiently(self.operation([], postpone)))
        });
        let used = started + join_all(postponed).await.len();
        self.appetite = (2 * used).clamp(*APPETITE.start(), *APPETITE.end());
        Ok(Some(match fault {
            Some(error) => return Err(error),
            None if used > 0 || ended.iter().flatten().any(|outcome| outcome.applied) => 0,
            None => (due.item(1).number().unwrap_or(now) - now).clamp(1, IDLE_PAUSE),
        }))
    }

    /// The claims to try, and the operations that end what is overdue or unreadable.
    fn sort_out(
        &self,
        engine: &Engine,
        snapshot: &Snapshot,
        overdue: &[Reply],
        lines: &[Reply],
    ) -> (Vec<Claim>, Vec<Operation>) {
        let (mut claims, mut endings) = (Vec::new(), Vec::new());
        let set_aside = |(ticket, attempts): (CompactString, i64)| {
            report_corrupt(&self.name, &ticket);
            self.operation([], QueueCommand::Abandon { ticket, attempts, owner: 0, corrupt: true })
        };
        endings.extend(overdue.iter().map(Entry::read).map(|entry| {
            entry.map_or_else(set_aside, |entry| {
                let expire = QueueCommand::Abandon {
                    ticket: entry.ticket.clone(),
                    attempts: entry.attempts,
                    owner: 0,
                    corrupt: false,
                };
                self.operation(entry.refunds(), expire)
            })
        }));
        for (line, listed) in lines.iter().enumerate() {
            for entry in listed.item(1).list().iter().map(Entry::read) {
                let Ok(entry) = entry.map_err(|unreadable| endings.push(set_aside(unreadable))) else { continue };
                let Ok(room) = self.depot.room.clone().try_acquire_many_owned(room_for(entry.meta.size)) else { break };
                let owner = new_owner();
                let claim = QueueCommand::Claim { ticket: entry.ticket.clone(), owner, hold: HOLD };
                let operation = Arc::new(self.operation(takes(engine, snapshot, &entry.meta), claim));
                claims.push(Claim { line, entry, owner, operation, room });
            }
        }
        (claims, endings)
    }

    fn start(&self, engine: &Arc<Engine>, snapshot: &Arc<Snapshot>, claim: Claim, outcome: Outcome) {
        let steps = claim.operation.steps.iter().zip(&outcome.readings);
        let delivery = Delivery {
            engine: engine.clone(),
            snapshot: snapshot.clone(),
            queue: self.name.clone(),
            keys: self.keys.clone(),
            entry: claim.entry,
            owner: claim.owner,
            taken: steps.map(|(step, reading)| Step { receipt: reading.usage.ends, ..step.clone() }).collect(),
            upstream_is_down: self.upstream_is_down.clone(),
            _room: claim.room,
        };
        delivery.start(self.depot.destination.clone(), outcome.into_reply());
    }

    fn operation(&self, steps: impl IntoIterator<Item = Step>, command: QueueCommand) -> Operation {
        Operation::new(steps, vec![Command::Queue(self.keys.clone(), command)])
    }
}

/// One step for each deferred charge: under today's limit, or the stored one if its policy is gone.
/// One that is now unlimited, or on trial, only looks.
fn takes(engine: &Engine, snapshot: &Snapshot, meta: &Meta) -> Vec<Step> {
    let mut caller = meta.caller();
    caller.record = meta.user.as_ref().and_then(|id| engine.control.users.by_id(id));
    let deferred = meta.charges.iter().filter(|charge| charge.at_delivery);
    deferred
        .map(|charge| match snapshot.policies.named(&charge.policy) {
            Some(policy) if policy.algorithm != Algorithm::Stock => {
                let step = policy.step(&caller, &charge.subject, charge.cost).filter(|step| step.verb == Verb::Take);
                step.unwrap_or_else(|| charge.step(Verb::Peek, 0))
            }
            _ => charge.step(Verb::Take, new_owner()),
        })
        .collect()
}

/// How long the line should wait, if it was a limit that refused the claim.
fn pause_after(claim: &Operation, outcome: &Outcome) -> Option<Millis> {
    let refused =
        claim.steps.iter().zip(&outcome.readings).filter(|(step, reading)| step.verb == Verb::Take && !reading.fits);
    refused
        .map(|(step, reading)| match step.rule.wait(&reading.usage, step.cost) {
            Wait::For(wait) => pause_for(step.rule.algorithm, wait),
            Wait::Never => Millis::MAX,
        })
        .max()
}

/// A ticket lets its holder read the response, so the log gives only its end.
pub(super) fn report_corrupt(queue: &str, ticket: &str) {
    static THROTTLE: Throttle = Throttle::new(10, 10);
    if let Some(suppressed) = THROTTLE.pass() {
        let ticket_ends = ticket.get(ticket.len().saturating_sub(8)..);
        tracing::error!(queue, ticket_ends, suppressed, "a queued request is corrupt, and was set aside");
    }
}
