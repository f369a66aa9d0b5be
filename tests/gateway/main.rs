//! Black-box tests: real gateway processes, driven over real sockets.

mod harness;
