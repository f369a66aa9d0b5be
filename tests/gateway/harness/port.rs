//! TCP ports that no other test, in this process or another, is given.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket},
    ops::Range,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

/// Above those of the tests' Redis servers, and below those that the kernel hands to outgoing connections.
const PORTS: Range<u32> = 30_100..32_700;

/// Holding the UDP port of the same number is the claim, which leaves the TCP port free to bind and rebind.
#[derive(Debug)]
pub(crate) struct Port(UdpSocket);

impl Port {
    pub(crate) fn claim() -> Self {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let count = PORTS.end - PORTS.start;
        let claimed = PORTS.into_iter().find_map(|_| {
            let offset = (std::process::id() % count * 211 + TRIED.fetch_add(1, Relaxed)) % count;
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, u16::try_from(PORTS.start + offset).ok()?));
            let claim = UdpSocket::bind(address).ok()?;
            // Bound but never listening: a child forked meanwhile cannot keep the port busy.
            let probe = tokio::net::TcpSocket::new_v4().ok()?;
            probe.set_reuseaddr(true).ok()?;
            probe.bind(address).ok()?;
            Some(Self(claim))
        });
        claimed.expect("a free port")
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub(crate) fn is_listening(&self) -> bool {
        TcpStream::connect(self.address()).is_ok()
    }
}

/// `127.0.0.1:PORT`.
impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(formatter)
    }
}
