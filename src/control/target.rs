//! Whom a ban falls on.

use std::{fmt, net::IpAddr};

use compact_str::{CompactString, format_compact};
use ipnet::IpNet;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    /// With no bits set beyond its prefix.
    Network(IpNet),
    User(CompactString),
}

impl Target {
    /// The network that one client counts as.
    pub(crate) fn client(address: IpAddr, ipv6_prefix: u8) -> Self {
        let prefix = if address.is_ipv4() { 32 } else { ipv6_prefix };
        Self::Network(IpNet::new(address, prefix).map_or(address.into(), |network| network.trunc()))
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Network(_) => "ip",
            Self::User(_) => "user",
        }
    }

    /// Its name in the store: `ip:192.0.2.1`, `ip:2001:db8::/64` or `user:acme`.
    pub(crate) fn stored(&self) -> CompactString {
        format_compact!("{}:{self}", self.kind())
    }

    pub(crate) fn from_stored(name: &str) -> Option<Self> {
        match name.split_once(':')? {
            ("ip", network) => crate::config::parse_network(network).ok().map(Self::Network),
            ("user", id) => Some(Self::User(id.into())),
            _ => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(network) if network.prefix_len() == network.max_prefix_len() => network.addr().fmt(formatter),
            Self::Network(network) => network.fmt(formatter),
            Self::User(id) => id.fmt(formatter),
        }
    }
}
