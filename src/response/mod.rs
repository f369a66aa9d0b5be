//! Rate headers and the gateway's own answers.

mod problem;

pub(crate) use problem::{Problem, is_grpc};
