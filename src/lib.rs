//! A rate limiter for HTTP services that is exact across a fleet.

#[cfg(feature = "gateway")]
mod admin;
mod algorithm;
mod api;
#[cfg(feature = "gateway")]
mod cli;
mod config;
mod control;
#[cfg(feature = "http-client")]
mod http_client;
mod identity;
mod layer;
mod limiter;
mod monitor;
mod overload;
mod policy;
#[cfg(feature = "gateway")]
mod proxy;
mod request;
mod response;
#[cfg(feature = "gateway")]
mod server;
mod store;
mod telemetry;
#[cfg(test)]
#[path = "../tests/support/redis.rs"]
mod test_redis;

pub use api::{Decision, Error, Limiter, Permit};
#[cfg(feature = "gateway")]
#[doc(hidden)]
pub use cli::run_command_line;
pub use config::{Config, ConfigError};
pub use identity::Identity;
pub use layer::{RateLimit, RateLimitLayer, RequestBody, ResponseBody, ResponseFuture};
