//! Rate headers and the gateway's own answers.

mod cors;
mod problem;
mod rate_headers;
mod refusal;

pub(crate) use cors::Cors;
pub(crate) use problem::{OwnAnswer, Problem, is_grpc};
pub(crate) use rate_headers::RateHeaders;
