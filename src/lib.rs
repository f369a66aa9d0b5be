//! A rate limiter for HTTP services that is exact across a fleet.

mod algorithm;
mod config;
mod layer;
mod request;
mod response;
mod telemetry;

pub use config::{Config, ConfigError};
