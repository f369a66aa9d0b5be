//! Keeps one pump running for every queue that the fleet has.

use std::{
    collections::HashMap,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::{Notify, Semaphore, watch},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{Destination, Queues, pump::Pump};
use crate::limiter::Engine;

const ROSTER_EVERY: Duration = Duration::from_secs(1);
/// Bounds deliveries under way, each taking one unit and another for every [`UNIT`] bytes.
const ROOM: u32 = 2048;
const UNIT: usize = 64 * 1024;

/// What all of a gateway's pumps share.
pub(super) struct Depot {
    pub(super) engine: Weak<Engine>,
    pub(super) queues: Arc<Queues>,
    pub(super) destination: Destination,
    pub(super) room: Arc<Semaphore>,
    pub(super) stopped: watch::Receiver<bool>,
}

pub(super) fn room_for(size: usize) -> u32 {
    u32::try_from(1 + size / UNIT).map_or(ROOM, |units| units.min(ROOM))
}

/// Delivery ends when this is stopped or dropped.
pub(crate) struct Courier {
    stop: watch::Sender<bool>,
    room: Arc<Semaphore>,
    policies_changed: Arc<Notify>,
}

impl Courier {
    pub(crate) fn start(engine: &Arc<Engine>, queues: Arc<Queues>, destination: Destination) -> Self {
        let ((stop, stopped), room) = (watch::channel(false), Arc::new(Semaphore::new(ROOM as usize)));
        queues.is_served.store(true, Relaxed);
        let depot = Depot { engine: Arc::downgrade(engine), queues, destination, room: room.clone(), stopped };
        let policies_changed = Arc::new(Notify::new());
        tokio::spawn(supervise(Arc::new(depot), policies_changed.clone()));
        Self { stop, room, policies_changed }
    }

    pub(crate) fn note_reload(&self) {
        self.policies_changed.notify_one();
    }

    /// Claims no more, and waits for the deliveries under way. Any that outlast `patience` are taken
    /// over by another gateway.
    pub(crate) async fn stop(self, patience: Duration) {
        self.stop.send_replace(true);
        let _ = timeout(patience, self.room.acquire_many(ROOM)).await;
    }
}

impl Depot {
    /// The engine, while there is reason to go on.
    pub(super) fn engine(&self) -> Option<Arc<Engine>> {
        self.engine.upgrade().filter(|_| !*self.stopped.borrow() && self.stopped.has_changed().is_ok())
    }
}

async fn supervise(depot: Arc<Depot>, policies_changed: Arc<Notify>) {
    let mut pumps = HashMap::<Arc<str>, JoinHandle<()>>::new();
    while let Some(engine) = depot.engine() {
        pumps.retain(|_, pump| !pump.is_finished());
        for name in depot.queues.names(&engine).await.unwrap_or_default() {
            pumps
                .entry(name)
                .or_insert_with_key(|name| tokio::spawn(Pump::new(depot.clone(), &engine, name.clone()).run()));
        }
        drop(engine);
        tokio::select! {
            () = sleep(ROSTER_EVERY) => {}
            () = policies_changed.notified() => {}
        }
    }
}
