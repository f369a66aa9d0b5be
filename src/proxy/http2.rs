//! The HTTP/2 connections to one upstream, each shared by many requests.

use std::sync::Arc;

use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{BUFFER_SIZE, body::Outbound, connect::Stream};

/// Past this many streams another connection is opened, so that long calls cannot make short ones wait.
const MAX_STREAMS: u32 = 100;

#[derive(Default)]
pub(super) struct Pool {
    open: Mutex<Vec<Connection>>,
    /// Held while connecting, so that a burst opens one connection and not one each.
    pub(super) opening: tokio::sync::Mutex<()>,
}

impl Pool {
    pub(super) fn share(&self, now: Instant) -> Option<Connection> {
        self.open.lock().iter().find(|connection| connection.is_usable(now) && connection.has_room()).cloned()
    }

    /// A connection that is dropped here closes when its last stream ends.
    pub(super) fn sweep(&self, now: Instant) {
        self.open.lock().retain(|connection| connection.is_usable(now));
    }

    pub(super) async fn handshake(&self, stream: Stream, expires: Instant) -> hyper::Result<Connection> {
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .initial_stream_window_size(BUFFER_SIZE)
            // Room for every stream's window, or one client that stops reading would stall the others.
            .initial_connection_window_size(BUFFER_SIZE * MAX_STREAMS)
            .max_header_list_size(BUFFER_SIZE)
            .handshake(stream)
            .await?;
        tokio::spawn(connection);
        let connection = Connection { sender, expires, users: Arc::new(()) };
        self.sweep(Instant::now());
        self.open.lock().push(connection.clone());
        Ok(connection)
    }
}

#[derive(Clone)]
pub(super) struct Connection {
    pub(super) sender: SendRequest<Outbound>,
    expires: Instant,
    /// One reference for the pool, and one for each stream.
    users: Arc<()>,
}

impl Connection {
    fn is_usable(&self, now: Instant) -> bool {
        now < self.expires && self.sender.is_ready()
    }

    fn has_room(&self) -> bool {
        Arc::strong_count(&self.users) <= MAX_STREAMS as usize
    }
}
