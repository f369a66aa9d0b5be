//! The handle that the layer, the gateway and an embedding program share.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Error;
use crate::{
    config::{Config, ConfigError},
    limiter::{Case, Engine, Ruling},
    monitor::Top,
    overload::{Courier, DelayLines, Destination, Queues},
    store::Store,
    telemetry::{Metrics, RequestOutcome},
};

struct Shared {
    engine: Arc<Engine>,
    delay_lines: Arc<DelayLines>,
    queues: Arc<Queues>,
    courier: Mutex<Option<Courier>>,
    top: Arc<Top>,
}

/// Decides requests against a [`Config`]. Clones are cheap, and share everything.
///
/// Its background tasks run on the Tokio runtime that started it, and end when the last clone is dropped.
#[derive(Clone)]
pub struct Limiter(Arc<Shared>);

impl Limiter {
    /// Connects to the store and loads its bans and users.
    ///
    /// A Redis that is away is no error: requests follow `store.on_failure` until it answers.
    ///
    /// # Errors
    ///
    /// If the store's settings or the identity's keys can never work.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let metrics = Arc::new(Metrics::new());
        let store = Store::open(&config.store, &metrics).await.map_err(|error| Error::Store(error.to_string()))?;
        let engine = Engine::start(config, store, metrics).await?;
        #[cfg(feature = "http-client")]
        tokio::spawn(crate::monitor::watch_for_alerts(Arc::downgrade(&engine)));
        Ok(Self(Arc::new(Shared {
            top: Top::start(&engine),
            engine,
            delay_lines: Arc::default(),
            queues: Arc::default(),
            courier: Mutex::default(),
        })))
    }

    /// Puts another configuration in force. Usage is kept where only an amount changed.
    ///
    /// # Errors
    ///
    /// If it changes what needs a restart, such as `[store]`. The running configuration then stays.
    pub fn reload(&self, config: Config) -> Result<(), ConfigError> {
        let reloaded = self.engine().reload(config);
        self.telemetry().config_reloads(reloaded.is_ok()).inc();
        self.0.courier.lock().iter().for_each(Courier::note_reload);
        reloaded.map(drop)
    }

    /// The metrics, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        let engine = self.engine();
        engine.metrics.bans_active.set(i64::try_from(engine.control.bans.len()).unwrap_or(i64::MAX));
        engine.metrics.render()
    }

    /// Stops delivering queued requests, waits up to `proxy.drain_timeout` for those under way, and
    /// sends the refunds and releases that are still owed. Call it once the server has drained.
    pub async fn shutdown(&self) {
        let courier = self.0.courier.lock().take();
        if let Some(courier) = courier {
            courier.stop(self.config().proxy.drain_timeout).await;
        }
        tokio::join!(self.engine().store.flush(), self.0.top.publish(self.engine()));
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.engine().config()
    }

    pub(crate) fn telemetry(&self) -> &Arc<Metrics> {
        &self.engine().metrics
    }

    pub(crate) fn delay_lines(&self) -> &Arc<DelayLines> {
        &self.0.delay_lines
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.0.queues
    }

    #[cfg(feature = "gateway")]
    pub(crate) fn top(&self) -> &Top {
        &self.0.top
    }

    pub(crate) fn start_courier(&self, destination: Destination) {
        *self.0.courier.lock() = Some(Courier::start(self.engine(), self.0.queues.clone(), destination));
    }

    /// The ruling, if it can be had without waiting.
    pub(crate) fn judge_at_once(&self, case: &Case, started: Instant) -> Option<Ruling> {
        let ruling =
            self.delay_lines().waiting_ahead(case).is_empty().then(|| self.engine().judge_at_once(case, started))??;
        self.telemetry().decision_duration.observe(started.elapsed().as_secs_f64());
        Some(ruling)
    }

    /// Asks the store, on behalf of a request that must not overtake any that is being delayed.
    pub(crate) async fn judge(&self, case: &Case, started: Instant) -> Ruling {
        let waiting = self.delay_lines().waiting_ahead(case);
        let ruling = if waiting.is_empty() {
            self.engine().judge(case, started).await
        } else {
            Box::pin(self.engine().judge_behind(case, waiting, started)).await
        };
        self.telemetry().decision_duration.observe(started.elapsed().as_secs_f64());
        ruling
    }

    /// Called once for each request that its policies decided.
    pub(crate) fn record(&self, case: &Case, ruling: &Ruling, outcome: RequestOutcome) {
        self.telemetry().requests(outcome).inc();
        self.engine().tally(case, ruling, outcome);
        self.0.top.record(case, ruling, outcome);
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Limiter").field("config", &self.config().hash).finish_non_exhaustive()
    }
}
