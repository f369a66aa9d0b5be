//! Copies bytes both ways after `101 Switching Protocols`.

use std::sync::Arc;

use http::Extensions;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::Notify;

/// An extension on a request that may become a tunnel, through which its listener can end it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hangup(Arc<Notify>);

impl Hangup {
    pub(crate) fn hang_up(&self) {
        self.0.notify_one();
    }
}

/// The client's end of a tunnel to be.
pub(super) struct Client {
    upgrade: OnUpgrade,
    hangup: Hangup,
}

impl Client {
    /// `None` for a request that came over no connection, as a queued one does.
    pub(super) fn take(extensions: &mut Extensions) -> Option<Self> {
        Some(Self { upgrade: extensions.remove()?, hangup: extensions.remove()? })
    }
}

/// Ends when both sides have closed, either fails, or the listener hangs up.
pub(super) async fn run(client: Client, upstream: OnUpgrade) {
    let copy = async {
        if let Ok((client, upstream)) = tokio::try_join!(client.upgrade, upstream) {
            // Peers commonly end a tunnel with a reset, which is no news.
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(upstream)).await;
        }
    };
    tokio::select! {
        () = copy => {}
        () = client.hangup.0.notified() => {}
    }
}
