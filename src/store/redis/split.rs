//! An operation whose keys lie in several Cluster slots, run as one part for each.
//!
//! Nothing is ever over-admitted: a part takes its units before the request counts as admitted,
//! and gives them back if another part refuses or fails.

use std::sync::Arc;

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::Instant;

use super::RedisStore;
use crate::{
    algorithm::Algorithm,
    store::{
        Command, ControlCommand, Fault, Operation, Outcome, QueueCommand, Reading, Receipt, Reply, StoreError, Verb,
    },
};

/// Positions in the whole operation.
#[derive(Default)]
struct Part {
    slot: u16,
    steps: Vec<usize>,
    commands: Vec<usize>,
}

/// Gives back what the parts took, unless it is emptied first: the caller may be dropped midway.
struct Taken<'a>(&'a RedisStore, Vec<Operation>);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.1.drain(..).for_each(|undo| _ = self.0.send(undo));
    }
}

struct Split<'a> {
    store: &'a RedisStore,
    whole: &'a Operation,
    deadline: Instant,
    outcome: Outcome,
    taken: Taken<'a>,
    /// The steps whose readings include a charge.
    charged: Vec<usize>,
}

pub(super) async fn apply(store: &RedisStore, whole: &Operation, deadline: Instant) -> Result<Outcome, StoreError> {
    let unread = Reading { fits: true, ..Reading::default() };
    let outcome = Outcome {
        now: store.transport.now(),
        applied: true,
        readings: whole.steps.iter().map(|_| unread).collect(),
        replies: vec![Reply::Nil; whole.commands.len()],
    };
    let mut split = Split { store, whole, deadline, outcome, taken: Taken(store, Vec::new()), charged: Vec::new() };
    // A command cannot be undone, so its part runs when the rest has been taken.
    let is_final = |&index: &usize| !matches!(whole.commands[index], Command::Queue(_, QueueCommand::Behind { .. }));
    let (finals, others): (Vec<_>, Vec<_>) =
        parts(store, whole).into_iter().partition(|part| part.commands.iter().any(is_final));
    if whole.is_decision() {
        // Stock comes late too: a withdrawal that is given back has still pushed another out of the log.
        let has_stock =
            |part: &Part| part.steps.iter().any(|&index| whole.steps[index].rule.algorithm == Algorithm::Stock);
        let (stocks, others): (Vec<_>, Vec<_>) = others.into_iter().partition(has_stock);
        for stage in [others, stocks, finals] {
            split.run(&stage).await?;
        }
        split.conclude().await;
    } else if finals.is_empty() {
        split.run(&others).await.map_err(|error| StoreError { fault: Fault::Unknown, ..error })?;
    } else {
        // Settling follows the command that entitles this gateway to it.
        split.run(&finals).await?;
        others.iter().filter(|_| split.outcome.applied).for_each(|part| _ = store.send(split.operation_of(part)));
    }
    Ok(split.outcome)
}

fn parts(store: &RedisStore, whole: &Operation) -> Vec<Part> {
    let mut parts = Vec::<Part>::new();
    let position_for = |parts: &mut Vec<Part>, slot: u16| {
        parts.iter().position(|part| part.slot == slot).unwrap_or_else(|| {
            parts.push(Part { slot, ..Part::default() });
            parts.len() - 1
        })
    };
    for (index, step) in whole.steps.iter().enumerate() {
        let position = position_for(&mut parts, store.transport.slot_of(step.key.as_ref()));
        parts[position].steps.push(index);
    }
    for (index, command) in whole.commands.iter().enumerate().filter(|(_, command)| command.trigger().is_none()) {
        let position =
            position_for(&mut parts, command.routing_key().map_or(0, |key| store.transport.slot_of(key.as_ref())));
        parts[position].commands.push(index);
    }
    parts
}

impl Split<'_> {
    async fn run(&mut self, parts: &[Part]) -> Result<(), StoreError> {
        let (transport, deadline) = (&self.store.transport, self.deadline);
        let mut calls = FuturesUnordered::new();
        for part in parts.iter().filter(|part| self.outcome.applied || !part.steps.is_empty()) {
            let operation = Arc::new(self.operation_of(part));
            calls.push(async move { (part, transport.run(operation.clone(), deadline).await, operation) });
        }
        while let Some((part, result, operation)) = calls.next().await {
            let only_shadows =
                || operation.commands.is_empty() && operation.steps.iter().all(|step| step.verb == Verb::Shadow);
            let outcome = match result {
                Ok(outcome) => outcome,
                Err(_) if only_shadows() => continue,
                Err(error) => {
                    // The request may be in the queue, where it is owed its charges.
                    if error.fault == Fault::Unknown && operation.commands.iter().any(Command::keeps_charges) {
                        self.taken.1.clear();
                    }
                    return Err(error);
                }
            };
            self.taken.1.extend(operation.undo(&outcome));
            self.outcome.applied &= outcome.applied;
            for ((&index, step), reading) in part.steps.iter().zip(&operation.steps).zip(&outcome.readings) {
                self.outcome.readings[index] = *reading;
                self.charged.extend(outcome.receipt(step, reading).map(|_| index));
            }
            part.commands.iter().zip(outcome.replies).for_each(|(&index, reply)| self.outcome.replies[index] = reply);
        }
        Ok(())
    }

    /// Once something has refused, a part only reads.
    fn operation_of(&self, part: &Part) -> Operation {
        let steps = part.steps.iter().map(|&index| self.whole.steps[index].clone());
        if !self.outcome.applied {
            let peeks = steps.map(|step| step.follow_up(Verb::Peek, step.cost, step.receipt));
            return self.timed(Operation::of_steps(peeks));
        }
        let commands = part.commands.iter().map(|&index| {
            let mut command = self.whole.commands[index].clone();
            if let Command::Queue(_, QueueCommand::Enqueue(entry)) = &mut command {
                entry.receipts.iter_mut().for_each(|receipt| *receipt = self.receipt_in(part, *receipt));
            }
            command
        });
        self.timed(Operation::new(steps, commands.collect()))
    }

    fn receipt_in(&self, part: &Part, receipt: Receipt) -> Receipt {
        let Receipt::OfStep(index) = receipt else { return receipt };
        match part.steps.iter().position(|&own| own == index) {
            Some(position) => Receipt::OfStep(position),
            None if self.charged.contains(&index) => Receipt::Known(self.outcome.readings[index].usage.ends),
            None => Receipt::Known(0),
        }
    }

    /// Gives back and counts strikes before the refusal is reported, so the next request sees both.
    async fn conclude(&mut self) {
        let undos = std::mem::take(&mut self.taken.1);
        if self.outcome.applied {
            return;
        }
        let sent: Vec<_> =
            undos.into_iter().map(|undo| self.store.outbox.send(&self.store.transport, self.timed(undo))).collect();
        let _ = tokio::time::timeout_at(self.deadline, join_all(sent.into_iter().flatten())).await;
        for &index in &self.charged {
            let step = &self.whole.steps[index];
            self.outcome.readings[index].usage.used +=
                if step.rule.algorithm == Algorithm::Stock { step.cost } else { -step.cost };
        }
        for (index, command) in self.whole.commands.iter().enumerate() {
            let mut strike = match command.trigger() {
                Some(step) if !self.outcome.readings[step].fits => command.clone(),
                _ => continue,
            };
            if let Command::Control(_, ControlCommand::Strike { on_refusal_of, .. }) = &mut strike {
                *on_refusal_of = None;
            }
            let counted =
                self.store.transport.run(Arc::new(self.timed(Operation::of_command(strike))), self.deadline).await;
            self.outcome.replies[index] = counted.map(Outcome::into_reply).unwrap_or_default();
        }
    }

    fn timed(&self, operation: Operation) -> Operation {
        #[cfg(test)]
        let operation = Operation { time: self.whole.time, ..operation };
        operation
    }
}
