//! Metrics and logs.

mod metrics;
mod printable;
mod throttle;

pub(crate) use metrics::{Metrics, RequestOutcome};
#[cfg(feature = "gateway")]
pub(crate) use printable::is_unprintable;
pub(crate) use printable::printable;
pub(crate) use throttle::Throttle;
