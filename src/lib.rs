//! A rate limiter for HTTP services that is exact across a fleet.

mod algorithm;
mod config;
mod control;
#[cfg(feature = "http-client")]
mod http_client;
mod identity;
mod layer;
mod request;
mod response;
mod store;
mod telemetry;
#[cfg(test)]
#[path = "../tests/support/redis.rs"]
mod test_redis;

pub use config::{Config, ConfigError};
pub use identity::Identity;
