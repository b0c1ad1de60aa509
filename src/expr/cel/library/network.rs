//! URLs, IP addresses and CIDR ranges.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use http::Uri;
use ipnet::IpNet;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Call, Function, global, method};
use crate::expr::Error;
use crate::expr::cel::val::{List, Opaque, Val};

/// Go accepts these in a path, and escapes them when it prints one.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');
/// Comparing two URLs is charged as one step.
const MAX_URL_BYTES: usize = 8 << 10;
const IP: &str = "an IP address";
const CIDR: &str = "a CIDR range";

pub(super) const FUNCTIONS: &[Function] = &[
    global("cidr", 1..=1, |call| call.opaque_result(Opaque::Cidr(call.parsed(0, CIDR, parse_cidr)?))),
    global("ip", 1..=1, |call| call.opaque_result(Opaque::Ip(call.parsed(0, IP, parse_ip)?))),
    global("ip.isCanonical", 1..=1, |call| Ok((call.parsed(0, IP, parse_ip)?.to_string() == call.string(0)?).into())),
    global("isCIDR", 1..=1, |call| Ok(parse_cidr(call.string(0)?).is_some().into())),
    global("isIP", 1..=1, |call| Ok(parse_ip(call.string(0)?).is_some().into())),
    global("isURL", 1..=1, |call| Ok(parse_url(call.string(0)?).is_some().into())),
    global("url", 1..=1, |call| call.opaque_result(call.parsed(0, "a URL", parse_url)?)),
    method("containsCIDR", 1..=1, |call| Ok(cidr(call, 0)?.contains(&cidr(call, 1)?).into())),
    method("containsIP", 1..=1, |call| Ok(cidr(call, 0)?.contains(&ip(call, 1)?).into())),
    method("family", 0..=0, |call| Ok(Val::Int(if ip(call, 0)?.is_ipv4() { 4 } else { 6 }))),
    method("getEscapedPath", 0..=0, escaped_path),
    method("getHost", 0..=0, host),
    method("getHostname", 0..=0, |call| call.text_result(url(call)?.host().unwrap_or("").trim_matches(['[', ']']))),
    method("getPort", 0..=0, |call| {
        call.text_result(url(call)?.port().map(|port| port.to_string()).unwrap_or_default())
    }),
    method("getQuery", 0..=0, query),
    method("getScheme", 0..=0, |call| call.text_result(url(call)?.scheme_str().unwrap_or_default())),
    method("ip", 0..=0, |call| call.opaque_result(Opaque::Ip(cidr(call, 0)?.addr()))),
    method("isGlobalUnicast", 0..=0, |call| Ok(is_global_unicast(ip(call, 0)?).into())),
    method("isLinkLocalMulticast", 0..=0, |call| Ok(is_link_local_multicast(ip(call, 0)?).into())),
    method("isLinkLocalUnicast", 0..=0, |call| Ok(is_link_local_unicast(ip(call, 0)?).into())),
    method("isLoopback", 0..=0, |call| Ok(ip(call, 0)?.is_loopback().into())),
    method("isUnspecified", 0..=0, |call| Ok(ip(call, 0)?.is_unspecified().into())),
    method("masked", 0..=0, |call| call.opaque_result(Opaque::Cidr(cidr(call, 0)?.trunc()))),
    method("prefixLength", 0..=0, |call| Ok(Val::Int(cidr(call, 0)?.prefix_len().into()))),
];

/// Kubernetes refuses an IPv4 address written as IPv6.
fn parse_ip(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn parse_cidr(text: &str) -> Option<IpNet> {
    parse_ip(text.split_once('/')?.0)?;
    text.parse().ok()
}

fn ip(call: &Call<'_>, position: usize) -> Result<IpAddr, Error> {
    match call.opaque(position) {
        Some(Opaque::Ip(address)) => Ok(*address),
        _ if position > 0 => call.parsed(position, IP, parse_ip),
        _ => Err(call.wrong_type(position, IP)),
    }
}

fn cidr(call: &Call<'_>, position: usize) -> Result<IpNet, Error> {
    match call.opaque(position) {
        Some(Opaque::Cidr(network)) => Ok(*network),
        _ if position > 0 => call.parsed(position, CIDR, parse_cidr),
        _ => Err(call.wrong_type(position, CIDR)),
    }
}

fn is_link_local_unicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

fn is_link_local_multicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(address.octets(), [224, 0, 0, _]),
        IpAddr::V6(address) => matches!(address.octets(), [0xff, scope, ..] if scope & 0x0f == 2),
    }
}

/// As in Go, private ranges count as global.
fn is_global_unicast(address: IpAddr) -> bool {
    !(address.is_unspecified()
        || address.is_loopback()
        || address.is_multicast()
        || address == Ipv4Addr::BROADCAST
        || is_link_local_unicast(address))
}

/// An absolute URL or an absolute path.
pub(super) fn parse_url(text: &str) -> Option<Opaque> {
    let text = Some(text).filter(|text| text.len() <= MAX_URL_BYTES && !text.contains(char::is_control))?;
    let uri: Uri = utf8_percent_encode(text, ESCAPED).to_string().parse().ok()?;
    let has_path = uri.path() != "/" || text.split(['?', '#']).next()?.ends_with('/');
    (uri.scheme().is_some() || text.starts_with('/')).then_some(Opaque::Url { uri, has_path })
}

fn url<'c>(call: &Call<'c>) -> Result<&'c Uri, Error> {
    if let Some(Opaque::Url { uri, .. }) = call.opaque(0) { Ok(uri) } else { Err(call.wrong_type(0, "a URL")) }
}

fn escaped_path(call: &Call<'_>) -> Result<Val, Error> {
    let has_none = matches!(call.opaque(0), Some(Opaque::Url { has_path: false, .. }));
    call.text_result(if has_none { "" } else { url(call)?.path() })
}

/// With the port, and without the user.
fn host(call: &Call<'_>) -> Result<Val, Error> {
    call.text_result(url(call)?.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or(""))
}

fn query(call: &Call<'_>) -> Result<Val, Error> {
    let mut values = BTreeMap::<_, List>::new();
    for (name, value) in form_urlencoded::parse(url(call)?.query().unwrap_or_default().as_bytes()) {
        values.entry(name).or_default().push(call.text_result(value)?, call.budget)?;
    }
    let entries = values.into_iter().map(|(name, values)| Ok((call.text_result(name)?, values.into())));
    Val::map(entries.collect::<Result<_, Error>>()?, call.budget)
}
