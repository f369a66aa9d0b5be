//! The tower `Layer` and `Service`.

mod admission;
mod deliver;
mod future;
mod passage;
mod request_body;
mod response_body;
mod service;

pub use future::ResponseFuture;
pub use request_body::RequestBody;
pub use response_body::ResponseBody;
pub use service::{RateLimit, RateLimitLayer};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
