//! A streaming reverse proxy, as a tower service.

mod body;
mod connect;
mod endpoint;
mod error;
mod exchange;
mod headers;
mod http1;
mod http2;
mod routes;
mod service;
mod tunnel;

pub(crate) use routes::Routes;
pub(crate) use service::Proxy;
pub(crate) use tunnel::Hangup;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The most header lines in an HTTP/1 message, from either side. hyper's own 100 is within reach of honest traffic,
/// but it allocates room for this many on every parse.
pub(crate) const MAX_HEADER_LINES: usize = 256;
/// The most that an HTTP/1 connection buffers in each direction, and an HTTP/2 stream may have in flight.
pub(crate) const BUFFER_SIZE: u32 = 256 * 1024;
