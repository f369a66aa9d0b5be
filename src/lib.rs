//! A rate limiter for HTTP services that is exact across a fleet.

mod algorithm;
mod config;
mod control;
mod layer;
mod request;
mod response;
mod store;
mod telemetry;

pub use config::{Config, ConfigError};
