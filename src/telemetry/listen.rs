//! An address to listen on, as a flag gives it.

use std::{
    fmt, io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use tokio::net::TcpListener;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ListenAddress {
    One(SocketAddr),
    /// This port on every address, of both IP families where the host has them.
    Every(u16),
}

impl Default for ListenAddress {
    fn default() -> Self {
        Self::One((Ipv4Addr::LOCALHOST, 0).into())
    }
}

impl ListenAddress {
    pub async fn bind(self) -> io::Result<TcpListener> {
        match self {
            Self::One(address) => TcpListener::bind(address).await,
            // Linux gives the first IPv4 connections too. The second is for a kernel without IPv6.
            Self::Every(port) => {
                let addresses: [SocketAddr; 2] =
                    [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
                TcpListener::bind(addresses.as_slice()).await
            }
        }
    }
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let every = text.strip_prefix(':').and_then(|port| port.parse().ok()).map(Self::Every);
        let address = every.or_else(|| text.parse().ok().map(Self::One));
        address.ok_or("use an address such as 127.0.0.1:8000 or [::1]:8000, or :8000 for every address")
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(address) => address.fmt(f),
            Self::Every(port) => write!(f, ":{port}"),
        }
    }
}
