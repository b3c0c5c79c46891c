//! Where a server listens, and the URLs that lead there.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Endpoint {
    /// As it listens, so perhaps `0.0.0.0`.
    pub address: SocketAddr,
    pub has_tls: bool,
}

impl Endpoint {
    pub fn scheme(self) -> &'static str {
        if self.has_tls { "https" } else { "http" }
    }

    pub fn url(self) -> String {
        format!("{}://{}", self.scheme(), self.address)
    }

    /// The address by which this machine reaches it.
    pub fn local_address(self) -> SocketAddr {
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            other => other,
        };
        SocketAddr::new(ip, self.address.port())
    }

    pub fn local_url(self) -> String {
        Self { address: self.local_address(), ..self }.url()
    }

    /// A link that signs in to the console.
    pub fn console_link(self, token: &str) -> String {
        format!("{}/#token={token}", self.local_url())
    }

    /// Whether a connection to `target` reaches it.
    pub fn listens_at(self, target: SocketAddr) -> bool {
        let (own, target_ip) = (self.address.ip(), target.ip());
        let is_this_machine = target_ip.is_loopback() || target_ip.is_unspecified();
        // A listener on `::` takes IPv4 too, but one on `0.0.0.0` takes no IPv6.
        let is_covered = own.is_unspecified() && is_this_machine && (own.is_ipv6() || target_ip.is_ipv4());
        self.address.port() == target.port() && (own == target_ip || is_covered)
    }
}
