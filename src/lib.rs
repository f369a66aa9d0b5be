//! A rate limiter for HTTP services that is exact across a fleet.

mod algorithm;
mod api;
mod config;
mod control;
#[cfg(feature = "http-client")]
mod http_client;
mod identity;
mod layer;
mod limiter;
mod overload;
mod policy;
mod request;
mod response;
mod store;
mod telemetry;
#[cfg(test)]
#[path = "../tests/support/redis.rs"]
mod test_redis;

pub use api::{Decision, Error, Limiter, Permit};
pub use config::{Config, ConfigError};
pub use identity::Identity;
pub use layer::{RateLimit, RateLimitLayer, RequestBody, ResponseBody, ResponseFuture};
