//! The store that a fleet shares.

mod commands;
mod outbox;
mod script;
mod split;
mod totals;
mod transport;
mod wire;

use std::sync::Arc;

use tokio::{task::JoinHandle, time::Instant};
pub(crate) use transport::NodeReport;

use self::{outbox::Outbox, transport::Transport};
use super::{Command, Operation, Outcome, StoreError};
use crate::{config::StoreConfig, telemetry::Metrics};

pub(super) struct RedisStore {
    pub(super) transport: Transport,
    outbox: Outbox,
}

impl RedisStore {
    pub(super) async fn connect(config: &StoreConfig, metrics: Arc<Metrics>) -> Result<Self, StoreError> {
        Ok(Self { transport: Transport::connect(config, metrics).await?, outbox: Outbox::new() })
    }

    pub(super) async fn apply(&self, operation: Arc<Operation>, deadline: Instant) -> Result<Outcome, StoreError> {
        if self.spans_slots(&operation) {
            // Boxed, so that the usual future stays small.
            return Box::pin(split::apply(self, &operation, deadline)).await;
        }
        self.transport.run(operation, deadline).await
    }

    pub(super) fn send(&self, operation: Operation) -> Option<JoinHandle<()>> {
        self.outbox.send(&self.transport, operation)
    }

    pub(super) async fn flush(&self) {
        self.outbox.flush().await;
    }

    fn spans_slots(&self, operation: &Operation) -> bool {
        let keys = operation
            .steps
            .iter()
            .map(|step| &step.key)
            .chain(operation.commands.iter().filter_map(Command::routing_key));
        let mut slots = keys.map(|key| self.transport.slot_of(key.as_ref()));
        self.transport.is_cluster() && slots.next().is_some_and(|first| slots.any(|slot| slot != first))
    }
}
