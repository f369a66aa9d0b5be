//! The real limiter, cut off from everything outside this process.

use std::sync::Arc;

use crate::{Config, config::JwtKey, limiter::Engine, store::Store, telemetry::Metrics};

#[derive(Debug, thiserror::Error)]
#[error("cannot start the limiter: {0}")]
pub(crate) struct StartError(String);

/// Counts in memory whatever store the file names, and fetches no keys. Nothing runs in the background.
pub(crate) fn offline_engine(mut config: Config) -> Result<Arc<Engine>, StartError> {
    if config.store.redis.take().is_some() {
        // Redis would not forget a live counter.
        config.store.max_keys = usize::MAX;
    }
    config.identity.jwt.take_if(|jwt| matches!(jwt.key, JwtKey::Jwks(_)));
    let start = || -> Result<_, Box<dyn std::error::Error>> {
        // The engine's tasks end with this runtime. One of them would expire bans by the real clock.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let metrics = Arc::new(Metrics::new());
        let store = runtime.block_on(Store::open(&config.store, &metrics))?;
        Ok(runtime.block_on(Engine::start(config, store, metrics))?)
    };
    start().map_err(|error| StartError(error.to_string()))
}
