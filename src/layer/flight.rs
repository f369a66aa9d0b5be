//! What the proxy and the layer share about one admitted request.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

/// A request extension, present when there are leases to hold or charges to give back.
/// The leases are released when the last clone is dropped, so a tunnel keeps one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flight(Arc<AtomicBool>);

impl Flight {
    /// A request counts as sent once the inner service has it, unless that service says otherwise.
    pub(crate) fn set_sent(&self, sent: bool) {
        self.0.store(sent, Relaxed);
    }
}
