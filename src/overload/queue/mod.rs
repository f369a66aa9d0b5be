//! The durable queue: a request is stored, answered with a ticket, and delivered by any gateway.

mod courier;
mod delivery;
mod entry;
mod intake;
mod pump;
mod record;
mod ticket;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicBool},
};

pub(crate) use courier::Courier;
pub(crate) use delivery::{Destination, Redelivery};
pub(crate) use intake::Intake;
use parking_lot::Mutex;
pub(crate) use record::Parcel;
#[cfg(feature = "gateway")]
pub(crate) use ticket::TICKETS_PATH;
pub(crate) use ticket::polled_ticket;
use tokio::sync::Notify;

use crate::{
    limiter::Engine,
    store::{Command, Key, Reply, StoreError},
};

/// The queues that this gateway knows of.
#[derive(Default)]
pub(crate) struct Queues {
    /// By policy name, what wakes the queue's pump. A queue stays here until it is empty, even if
    /// its policy is gone.
    known: Mutex<HashMap<Arc<str>, Arc<Notify>>>,
    /// Whether a courier runs here, or its absence has been logged.
    is_served: AtomicBool,
}

impl Queues {
    fn wake_of(&self, name: &Arc<str>) -> Arc<Notify> {
        self.known.lock().entry(name.clone()).or_default().clone()
    }

    /// Every queue that may hold requests, here or anywhere in the fleet, in order of name.
    pub(crate) async fn names(&self, engine: &Engine) -> Result<Vec<Arc<str>>, StoreError> {
        let mut names: Vec<Arc<str>> = self.known.lock().keys().cloned().collect();
        let snapshot = engine.snapshot();
        names.extend(
            snapshot.policies.all().iter().filter(|policy| policy.queue.is_some()).map(|policy| policy.name.clone()),
        );
        names.sort();
        names.dedup();
        let in_use: Reply = names.iter().map(|name| &**name).collect();
        let keys = vec![Key::control(engine.store.prefix(), "queues")];
        let roster = engine
            .store
            .command(Command::Fleet { family: "fleet", name: "roster", keys, arguments: vec![in_use] })
            .await?;
        names.extend(roster.list().iter().filter_map(Reply::text).map(Arc::from));
        names.sort();
        names.dedup();
        Ok(names)
    }
}
