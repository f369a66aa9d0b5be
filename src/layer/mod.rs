//! The tower `Layer` and `Service`.

mod flight;

pub(crate) use flight::Flight;
