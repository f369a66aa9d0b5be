//! Metrics and logs.

mod metrics;
mod throttle;

pub(crate) use metrics::{Metrics, RequestOutcome};
pub(crate) use throttle::Throttle;
