//! Gateways, an upstream and a client, all on loopback.
//!
//! ```text
//! let upstream = Upstream::start().await;
//! let gateway = Gateway::before(&upstream, "[[policy]]\nname = 'p'\nrate = '1/h'").await;
//! assert_eq!(gateway.get("/").statuses(2).await, [200, 429]);
//! ```

mod client;
mod gateway;
mod port;
mod upstream;
mod wire;

use std::time::{Duration, Instant};

pub(crate) use client::{Call, Reply};
pub(crate) use gateway::{Gateway, weirgate};
pub(crate) use port::Port;
pub(crate) use upstream::Upstream;
pub(crate) use wire::{RawUpstream, Wire};

/// How long anything may take. Generous, because only a failing test waits it out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Polls `check` until it holds.
pub(crate) async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !check().await {
        assert!(Instant::now() < deadline, "not within {PATIENCE:?}: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Awaits `future`, failing the test rather than hanging it.
pub(crate) async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("not within {PATIENCE:?}: {what}"))
}
