//! A streaming reverse proxy, as a tower service.

mod connect;
mod endpoint;
mod error;
mod exchange;
mod headers;
mod http1;
mod http2;
mod inbound;
mod outbound;
mod routes;
mod service;
mod spare;
mod tcp;
mod tunnel;

pub(crate) use routes::Routes;
pub(crate) use service::Proxy;
pub(crate) use tcp::poll_write_slices;
pub(crate) use tunnel::Hangup;

use crate::layer::BoxError;

/// The most header lines in an HTTP/1 message, from either side. hyper's own 100 is within reach of honest traffic,
/// but it allocates room for this many on every parse. At 256 that room is the size of a connection's buffers, which
/// then reuse its dirtied pages, and an idle connection can take far more memory.
pub(crate) const MAX_HEADER_LINES: usize = 200;
/// The most that an HTTP/1 connection buffers in each direction, and an HTTP/2 stream may have in flight.
pub(crate) const BUFFER_SIZE: u32 = 256 * 1024;
