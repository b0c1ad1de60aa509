//! Which addresses a policy may call. Private ranges are open, because Services live there.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use ipnet::IpNet;

use super::CallError;

/// One IP address, or a range in CIDR notation.
#[derive(Debug, Clone)]
pub struct AddressRange(IpNet);

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let range = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        range.map(Self).ok_or_else(|| {
            format!("{text:?} is not an IP address or CIDR range: write it like 127.0.0.1, 127.0.0.0/8 or fe80::/10")
        })
    }
}

pub struct Guard {
    allowed: Vec<AddressRange>,
}

impl Guard {
    pub fn new(allowed: Vec<AddressRange>) -> Self {
        Self { allowed }
    }

    /// One bad address refuses the host, so that the verdict does not depend on which of them answers.
    pub fn permit(&self, host: &str, addresses: &[SocketAddr]) -> Result<(), CallError> {
        match addresses.iter().find_map(|address| self.objection(address.ip())) {
            None => Ok(()),
            Some(kind) => Err(CallError::Refused(format!(
                "{host} has {kind} address, which policies may not call: \
                 if it is meant, list the address in --allow-service-addresses"
            ))),
        }
    }

    fn objection(&self, address: IpAddr) -> Option<&'static str> {
        if self.allowed.iter().any(|range| range.0.contains(&address) || range.0.contains(&address.to_canonical())) {
            return None;
        }
        match address {
            IpAddr::V4(address) => objection_to_v4(address),
            IpAddr::V6(address) => objection_to_v6(address),
        }
    }
}

const LOOPBACK: &str = "a loopback";
const UNSPECIFIED: &str = "an unspecified";
const LINK_LOCAL: &str = "a link-local";
const MULTICAST: &str = "a multicast or broadcast";
const METADATA: &str = "a cloud metadata";

fn objection_to_v4(address: Ipv4Addr) -> Option<&'static str> {
    match address.octets() {
        // Most clouds, Alibaba, Azure's host agent, Oracle.
        [169, 254, 169, 254] | [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] => Some(METADATA),
        [0, ..] => Some(UNSPECIFIED),
        _ if address.is_loopback() => Some(LOOPBACK),
        _ if address.is_link_local() => Some(LINK_LOCAL),
        _ if address.is_multicast() || address.is_broadcast() => Some(MULTICAST),
        _ => None,
    }
}

fn objection_to_v6(address: Ipv6Addr) -> Option<&'static str> {
    match address.segments() {
        // AWS (Pod credentials too), Google, Oracle, Akamai, Scaleway.
        [0xfd00, 0xec2, 0, 0, ..]
        | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254]
        | [0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe]
        | [0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1]
        | [0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42] => Some(METADATA),
        _ if address.is_unspecified() => Some(UNSPECIFIED),
        _ if address.is_loopback() => Some(LOOPBACK),
        _ if address.is_unicast_link_local() => Some(LINK_LOCAL),
        _ if address.is_multicast() => Some(MULTICAST),
        _ => embedded_v4(address).and_then(objection_to_v4),
    }
}

/// The IPv4 address to which the kernel or a gateway would pass the connection.
fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let followed_by = |bits: u32| Some(Ipv4Addr::from_bits((address.to_bits() >> bits) as u32));
    match address.segments() {
        // Compatible, mapped, translated.
        [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0, 0, 0, 0, 0xffff, 0, ..] => followed_by(0),
        // NAT64. A local prefix may have 48, 56, 64 or 96 bits, which only the zeros at the end tell apart.
        [0x64, 0xff9b, 1, ..] => match address.octets() {
            [.., a, b, _, c, d, 0, 0, 0, 0, 0]
            | [.., a, _, b, c, d, 0, 0, 0, 0]
            | [.., a, b, c, d, 0, 0, 0]
            | [.., a, b, c, d] => Some(Ipv4Addr::new(a, b, c, d)),
        },
        [0x64, 0xff9b, ..] => followed_by(0),
        // 6to4, Teredo.
        [0x2002, ..] => followed_by(80),
        [0x2001, 0, ..] => followed_by(0).map(|inverted| !inverted),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(allowed: &[&str]) -> Guard {
        Guard::new(allowed.iter().map(|range| range.parse().unwrap()).collect())
    }

    #[test]
    fn verdicts_by_default() {
        let table = [
            (Some(LOOPBACK), "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::"),
            (Some(UNSPECIFIED), "0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0"),
            (Some(LINK_LOCAL), "169.254.0.1 169.254.170.2 fe80::1 febf::1 ::ffff:169.254.170.23"),
            (Some(MULTICAST), "224.0.0.1 239.255.255.250 255.255.255.255 ff02::1"),
            (Some(METADATA), "169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192"),
            (Some(METADATA), "fd00:ec2::254 fd00:ec2::23 fd20:ce::254 fd00:c1::a9fe:a9fe fd00:a9fe:a9fe::1"),
            (Some(METADATA), "::ffff:169.254.169.254 ::169.254.169.254 ::ffff:0:a9fe:a9fe 2001::5601:5601"),
            (Some(METADATA), "64:ff9b::100.100.100.200 64:ff9b:1::a9fe:a9fe 64:ff9b:1:0:a9:fea9:fe00:0"),
            (Some(METADATA), "64:ff9b:1:6464:64:c800:: 64:ff9b:1:a8:3f:8110::"),
            (None, "10.96.0.1 172.16.0.1 192.168.1.1 100.64.0.1 100.100.100.201 240.0.0.1 203.0.113.7"),
            (None, "fd00:10:96::1 2001:db8::7f00:1 ::ffff:10.0.0.1 64:ff9b::203.0.113.7 64:ff9b:1::203.0.113.7"),
        ];
        for (verdict, addresses) in table {
            for address in addresses.split(' ') {
                assert_eq!(guard(&[]).objection(address.parse().unwrap()), verdict, "{address}");
            }
        }
    }

    #[test]
    fn allowed_ranges_open_only_themselves() {
        let guard = guard(&["127.0.0.1", "169.254.20.0/24", "fe80::/64"]);
        for (address, is_open) in [
            ("127.0.0.1", true),
            ("::ffff:127.0.0.1", true),
            ("169.254.20.10", true),
            ("fe80::1", true),
            ("127.0.0.2", false),
            ("::1", false),
            ("169.254.169.254", false),
        ] {
            assert_eq!(guard.objection(address.parse().unwrap()).is_none(), is_open, "{address}");
        }
    }

    #[test]
    fn one_bad_address_refuses_the_host() {
        let addresses = ["10.0.0.1:80".parse().unwrap(), "127.0.0.1:80".parse().unwrap()];
        assert!(guard(&[]).permit("service", &addresses[..1]).is_ok());
        assert!(guard(&[]).permit("service", &addresses).is_err());
    }

    #[test]
    fn a_bad_range_is_answered_with_examples() {
        for text in ["", "localhost", "10.0.0.0/33", "10.0.0.1:80"] {
            assert!(text.parse::<AddressRange>().unwrap_err().contains("127.0.0.0/8"), "{text}");
        }
    }
}
