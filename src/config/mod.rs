//! TOML to checked types, with errors that point at the line.

mod model;
mod policy;
mod user;

pub use model::Config;
pub(crate) use model::*;
pub(crate) use policy::*;
pub(crate) use user::{KeyDigest, UserRecord};

/// Why a configuration cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);
