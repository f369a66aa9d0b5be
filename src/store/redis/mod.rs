//! The store that a fleet shares.

mod commands;
mod script;
mod transport;
mod wire;
