//! Watches the limiter, off the path of requests: who is refused most, and when to raise an alert.

#[cfg(feature = "http-client")]
mod alerts;
mod top;

#[cfg(feature = "http-client")]
pub(crate) use alerts::watch_for_alerts;
pub(crate) use top::Top;
#[cfg(feature = "gateway")]
pub(crate) use top::{Listed, MOST_LISTED, Measure};

use crate::store::{Command, Key, Reply, Store, StoreError};

/// Runs a command of `scripts/lua/80-fleet.lua`.
async fn ask_fleet(
    store: &Store,
    name: &'static str,
    keys: Vec<Key>,
    arguments: Vec<Reply>,
) -> Result<Reply, StoreError> {
    store.command(Command::Fleet { family: "fleet", name, keys, arguments }).await
}
