//! The limiter as a program sees it.

mod decision;
mod error;
mod limiter;
mod permit;

pub use decision::Decision;
pub use error::Error;
pub use limiter::Limiter;
pub use permit::Permit;
