//! Which addresses outbound HTTP may reach. This is the policy alone: it resolves and connects to nothing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use reqwest::Url;

/// Cloud metadata services that are not on a link-local address.
const METADATA: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254))];

/// The entries of `http.allow`.
#[derive(Debug, Clone)]
pub(crate) struct Reach(Vec<Entry>);

#[derive(Debug, Clone)]
struct Entry {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq)]
enum Hosts {
    Any,
    Name(String),
    /// With its leading dot.
    Below(String),
    Range(IpNet),
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0} is a link-local or metadata address, which flows may not reach unless `http.allow` names it")]
    Guarded(IpAddr),
    #[error("`http.allow` does not list {0}")]
    Unlisted(String),
}

/// The IPv4 address that an IPv6 one stands for, if it does: mapped, compatible, or behind NAT64.
fn plain(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(six) => match six.segments() {
            [0, 0, 0, 0, 0, 0, 0, _] => address,
            [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                Ipv4Addr::from(six.to_bits() as u32).into()
            }
            _ => address,
        },
        four => four,
    }
}

fn is_guarded(address: IpAddr) -> bool {
    METADATA.contains(&address)
        || match address {
            IpAddr::V4(four) => four.is_link_local(),
            IpAddr::V6(six) => six.is_unicast_link_local(),
        }
}

fn literal(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok().map(plain)
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        let with_port = text.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
        let (host, port) = match with_port {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (text, None),
        };
        // As a URL would have it: in lower case, and in punycode.
        let name = |name: &str| {
            let is_plain = name.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it));
            let url = Url::parse(&format!("http://{name}")).ok().filter(|_| is_plain)?;
            Some(url.domain()?.trim_end_matches('.').to_owned())
        };
        let hosts = match (literal(host), host.parse::<IpNet>(), host.strip_prefix("*.")) {
            _ if host == "*" => Hosts::Any,
            (Some(address), ..) => Hosts::Range(address.into()),
            (_, Ok(range), _) => Hosts::Range(range),
            (.., Some(parent)) => Hosts::Below(format!(".{}", name(parent)?)),
            _ => Hosts::Name(name(host)?),
        };
        Some(Self { hosts, port })
    }

    fn has_name(&self, name: &str) -> bool {
        match &self.hosts {
            Hosts::Any => true,
            Hosts::Name(own) => own == name,
            Hosts::Below(parent) => name.ends_with(parent),
            Hosts::Range(_) => false,
        }
    }

    /// A guarded address is had only by a range that has no others.
    fn has_address(&self, address: IpAddr) -> bool {
        match &self.hosts {
            Hosts::Range(range) if is_guarded(address) => {
                range.contains(&address) && is_guarded(range.network()) && is_guarded(range.broadcast())
            }
            Hosts::Range(range) => range.contains(&address),
            hosts => *hosts == Hosts::Any && !is_guarded(address),
        }
    }
}

impl Reach {
    pub fn parse(list: &str) -> Result<Self, String> {
        let entry = |text| {
            let forms = "api.example.com, *.example.com, localhost:8080, 10.0.0.0/8 or *";
            Entry::parse(text).ok_or_else(|| format!("`{text}` is not a host, an address or a range, as in {forms}"))
        };
        list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(entry).collect::<Result<_, _>>().map(Self)
    }

    /// Judges a URL before it is sent. If it passes by a name, [`Self::check_resolved`] must judge each address.
    /// A proxy resolves the name itself, so behind one no range can vouch for it.
    pub(crate) fn check_url(&self, url: &Url, is_proxied: bool) -> Result<(), Refusal> {
        let (host, port) = (url.host_str().unwrap_or_default().trim_end_matches('.'), url.port_or_known_default());
        let mut on_port = self.0.iter().filter(|entry| entry.port.is_none() || entry.port == port);
        let is_range = |entry: &Entry| entry.port.is_none() && matches!(entry.hosts, Hosts::Range(_));
        let is_allowed = match literal(host) {
            Some(address) => on_port.any(|entry| entry.has_address(address)),
            // The resolver is not told the port, so a name that is listed must be settled here.
            None if self.0.iter().any(|entry| entry.has_name(host)) => on_port.any(|entry| entry.has_name(host)),
            None => !is_proxied && self.0.iter().any(is_range),
        };
        match literal(host) {
            _ if is_allowed => Ok(()),
            Some(address) if is_guarded(address) => Err(Refusal::Guarded(address)),
            _ => Err(Refusal::Unlisted(format!("{host}:{}", port.unwrap_or_default()))),
        }
    }

    pub(crate) fn check_resolved(&self, name: &str, address: IpAddr) -> Result<(), Refusal> {
        let (name, address) = (name.trim_end_matches('.'), plain(address));
        if self.0.iter().any(|entry| entry.port.is_none() && entry.has_address(address)) {
            Ok(())
        } else if is_guarded(address) {
            Err(Refusal::Guarded(address))
        } else if self.0.iter().any(|entry| entry.has_name(name)) {
            Ok(())
        } else {
            Err(Refusal::Unlisted(format!("{name} or its address {address}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `resolved` is what the name, if it is one, is taken to resolve to. `None` is a proxy.
    fn judge(list: &str, url: &str, resolved: Option<&str>) -> Result<(), Refusal> {
        let (reach, url) = (Reach::parse(list).unwrap(), Url::parse(url).unwrap());
        reach.check_url(&url, resolved.is_none())?;
        url.domain()
            .zip(resolved)
            .map_or(Ok(()), |(name, address)| reach.check_resolved(name, address.parse().unwrap()))
    }

    #[test]
    fn a_link_local_address_is_refused_however_it_is_written() {
        let hosts = [
            "169.254.169.254",
            "169.254.0.1:8080",
            "169.254.169.254.",
            "2852039166",
            "0xa9fea9fe",
            "0251.0376.0251.0376",
            "169.254.43518",
            "a@169.254.169.254",
            "[::ffff:169.254.169.254]",
            "[::ffff:a9fe:a9fe]",
            "[::169.254.169.254]",
            "[64:ff9b::169.254.169.254]",
            "[fe80::1]",
            "[febf::1]",
            "[fd00:ec2::254]",
            "100.100.100.200",
        ];
        for (host, list) in hosts.iter().flat_map(|host| ["*", "0.0.0.0/0, ::/0", "a.test"].map(|list| (host, list))) {
            for resolved in [Some("10.0.0.1"), None] {
                let judged = judge(list, &format!("http://{host}/"), resolved);
                assert!(matches!(judged, Err(Refusal::Guarded(_))), "{host} under {list}: {judged:?}");
            }
        }
        for host in ["127.0.0.1", "[::1]", "10.0.0.1", "169.253.255.255", "169.255.0.0", "[fec0::1]", "a.test"] {
            assert_eq!(judge("*", &format!("http://{host}/"), Some("10.0.0.1")), Ok(()), "{host}");
        }
    }

    #[test]
    fn a_name_does_not_vouch_for_a_link_local_address_and_the_address_itself_does() {
        for address in ["169.254.169.254", "::ffff:169.254.169.254", "fe80::1"] {
            for list in ["*", "a.test", "*.test", "0.0.0.0/0, ::/0"] {
                assert!(matches!(judge(list, "http://a.test", Some(address)), Err(Refusal::Guarded(_))), "{list}");
            }
            assert_eq!(judge("*, 169.254.169.254, fe80::/10", "http://a.test", Some(address)), Ok(()));
        }
        assert_eq!(judge("169.254.0.0/16", "http://169.254.1.1", None), Ok(()));
        assert!(judge("*, 169.254.1.1", "http://169.254.1.2", None).is_err());
    }

    #[test]
    fn a_list_allows_what_it_names_and_nothing_else() {
        let list = " API.test., *.shop.test, b.test:8443, 10.0.0.0/8, [::1]:81, bücher.test,";
        let cases = [
            ("https://api.test.", "192.0.2.1", true),
            ("https://api.test.evil.test", "192.0.2.1", false),
            ("https://api.test@evil.test", "192.0.2.1", false),
            ("https://eu.api.shop.test", "192.0.2.1", true),
            ("https://shop.test", "192.0.2.1", false),
            ("https://workshop.test", "192.0.2.1", false),
            ("https://b.test:8443", "192.0.2.1", true),
            ("https://b.test", "192.0.2.1", false),
            ("http://BÜCHER.test", "192.0.2.1", true),
            ("http://other.test", "10.1.2.3", true),
            ("http://[::ffff:10.1.2.3]", "::1", true),
            ("http://11.0.0.1", "::1", false),
            ("http://[::1]:81", "::1", true),
            ("http://[::1]", "::1", false),
            ("http://localhost", "::1", false),
        ];
        for (url, address, is_allowed) in cases {
            assert_eq!(judge(list, url, Some(address)).is_ok(), is_allowed, "{url}");
        }
        assert!(judge(list, "http://other.test", None).is_err() && judge(list, "http://api.test", None).is_ok());
        assert!(judge("", "http://api.test", Some("10.0.0.1")).is_err());
        for entry in ["https://a.test", "a.test/path", "a.*.test", "a.test:http", "10.0.0.0/33", "10.1", "a b", "*."] {
            assert!(Reach::parse(entry).is_err(), "{entry}");
        }
    }
}
