//! IP addresses and CIDR ranges.
//!
//! Parsing is strict, as in Kubernetes: zones, leading zeros and IPv4 addresses that are mapped into IPv6 are refused.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::overload::Implementation::{Binary, Unary};
use super::overload::Library;
use crate::EvaluationError;
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Result, Val, failure};

pub(super) fn register(library: &mut Library) {
    library.function("ip(string) -> ip", CostRule::Scan, Unary(string_to_ip));
    library.function("isIP(string) -> bool", CostRule::Scan, Unary(is_ip));
    library.function("ip.isCanonical(string) -> bool", CostRule::ScanTwice, Unary(is_canonical));
    library.method("ip.family() -> int", CostRule::Constant, Unary(family));
    library.method("ip.isUnspecified() -> bool", CostRule::Constant, Unary(is_unspecified));
    library.method("ip.isLoopback() -> bool", CostRule::Constant, Unary(is_loopback));
    library.method("ip.isLinkLocalUnicast() -> bool", CostRule::Constant, Unary(is_link_local_unicast));
    library.method("ip.isLinkLocalMulticast() -> bool", CostRule::Constant, Unary(is_link_local_multicast));
    library.method("ip.isGlobalUnicast() -> bool", CostRule::Constant, Unary(is_global_unicast));

    library.function("cidr(string) -> cidr", CostRule::Scan, Unary(string_to_cidr));
    library.function("isCIDR(string) -> bool", CostRule::Scan, Unary(is_cidr));
    library.method("cidr.containsIP(string) -> bool", CostRule::ContainsIp, Binary(contains_ip));
    library.method("cidr.containsIP(ip) -> bool", CostRule::ContainsIp, Binary(contains_ip));
    library.method("cidr.containsCIDR(string) -> bool", CostRule::ContainsCidr, Binary(contains_cidr));
    library.method("cidr.containsCIDR(cidr) -> bool", CostRule::ContainsCidr, Binary(contains_cidr));
    library.method("cidr.ip() -> ip", CostRule::Constant, Unary(address_of));
    library.method("cidr.masked() -> cidr", CostRule::Constant, Unary(masked));
    library.method("cidr.prefixLength() -> int", CostRule::Constant, Unary(prefix_length));
}

fn string_to_ip(_: &Meter, text: &Val) -> Outcome<'static> {
    ip_argument(text).map(Val::Ip)
}

fn is_ip(_: &Meter, text: &Val) -> Outcome<'static> {
    Ok(Val::Bool(parse_ip(text.as_str()?).is_some()))
}

fn is_canonical(_: &Meter, text: &Val) -> Outcome<'static> {
    Ok(Val::Bool(ip_argument(text)?.to_string() == text.as_str()?))
}

fn family(_: &Meter, ip: &Val) -> Outcome<'static> {
    Ok(Val::Int(if ip.as_ip()?.is_ipv4() { 4 } else { 6 }))
}

fn is_unspecified(_: &Meter, ip: &Val) -> Outcome<'static> {
    Ok(Val::Bool(ip.as_ip()?.is_unspecified()))
}

fn is_loopback(_: &Meter, ip: &Val) -> Outcome<'static> {
    Ok(Val::Bool(ip.as_ip()?.is_loopback()))
}

fn is_link_local_unicast(_: &Meter, ip: &Val) -> Outcome<'static> {
    Ok(Val::Bool(is_link_local(ip.as_ip()?)))
}

fn is_link_local_multicast(_: &Meter, ip: &Val) -> Outcome<'static> {
    Ok(Val::Bool(match ip.as_ip()? {
        IpAddr::V4(address) => address.octets().starts_with(&[224, 0, 0]),
        // These are `ffX2::/16`, with any flags in place of the X.
        IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
    }))
}

/// As in Go, private addresses count as global.
fn is_global_unicast(_: &Meter, ip: &Val) -> Outcome<'static> {
    let address = ip.as_ip()?;
    let is_special = address.is_unspecified()
        || address.is_loopback()
        || address.is_multicast()
        || is_link_local(address)
        || address == Ipv4Addr::BROADCAST;
    Ok(Val::Bool(!is_special))
}

fn string_to_cidr(_: &Meter, text: &Val) -> Outcome<'static> {
    cidr_argument(text).map(Val::Cidr)
}

fn is_cidr(_: &Meter, text: &Val) -> Outcome<'static> {
    Ok(Val::Bool(parse_cidr(text.as_str()?).is_some()))
}

fn contains_ip(_: &Meter, cidr: &Val, ip: &Val) -> Outcome<'static> {
    Ok(Val::Bool(cidr.as_cidr()?.contains(&ip_argument(ip)?)))
}

fn contains_cidr(_: &Meter, outer: &Val, inner: &Val) -> Outcome<'static> {
    Ok(Val::Bool(outer.as_cidr()?.contains(&cidr_argument(inner)?)))
}

/// Gives the address as it was written, with its host bits.
fn address_of(_: &Meter, cidr: &Val) -> Outcome<'static> {
    Ok(Val::Ip(cidr.as_cidr()?.addr()))
}

/// Clears the host bits.
fn masked(_: &Meter, cidr: &Val) -> Outcome<'static> {
    Ok(Val::Cidr(cidr.as_cidr()?.trunc()))
}

fn prefix_length(_: &Meter, cidr: &Val) -> Outcome<'static> {
    Ok(Val::Int(cidr.as_cidr()?.prefix_len().into()))
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// Reads an argument that is either an address or the text of one.
fn ip_argument(argument: &Val) -> Result<IpAddr> {
    match argument {
        Val::String(text) => parse_ip(text).ok_or_else(|| invalid_ip(text)),
        _ => argument.as_ip(),
    }
}

/// Reads an argument that is either a range or the text of one.
fn cidr_argument(argument: &Val) -> Result<IpNet> {
    match argument {
        Val::String(text) => parse_cidr(text).ok_or_else(|| invalid_cidr(text)),
        _ => argument.as_cidr(),
    }
}

fn parse_ip(text: &str) -> Option<IpAddr> {
    let address: IpAddr = text.parse().ok()?;
    let is_ipv4_mapped = address.to_canonical() != address;
    if is_ipv4_mapped { None } else { Some(address) }
}

fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, digits) = text.split_once('/')?;
    let prefix_length: u8 = digits.parse().ok()?;
    // Rust would accept a sign and leading zeros.
    if prefix_length.to_string() != digits {
        return None;
    }
    IpNet::new(parse_ip(address)?, prefix_length).ok()
}

fn invalid_ip(text: &str) -> EvaluationError {
    let has_zone = text.split_once('%').is_some_and(|(address, _)| address.parse::<Ipv6Addr>().is_ok());
    if has_zone {
        failure(format!("IP address {text:?} with zone value is not allowed"))
    } else if text.parse::<IpAddr>().is_ok() {
        failure(format!("IPv4-mapped IPv6 address {text:?} is not allowed"))
    } else {
        failure(format!("IP Address {text:?} parse error during conversion from string: {}", go_address_error(text)))
    }
}

fn invalid_cidr(text: &str) -> EvaluationError {
    const PREFIX: &str = "network address parse error during conversion from string";
    let problem = match text.rsplit_once('/') {
        None => "no '/'".to_owned(),
        Some((address, _)) if parse_ip(address).is_none() => go_address_error(address),
        Some((_, bits)) if bits.parse::<u32>().is_ok() => "prefix length out of range".to_owned(),
        Some((_, bits)) => format!("bad bits after slash: {bits:?}"),
    };
    // Upstream's message has the prefix twice.
    failure(format!("{PREFIX}: {PREFIX}: netip.ParsePrefix({text:?}): {problem}"))
}

/// The error of Go's `netip.ParseAddr`. It is exact for the usual mistakes in an IPv4 address, and general otherwise.
fn go_address_error(text: &str) -> String {
    let octets = || text.split('.');
    let looks_like_ipv4 = text.contains('.') && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let problem = if !looks_like_ipv4 {
        "unable to parse IP"
    } else if octets().any(|octet| octet.len() > 1 && octet.starts_with('0')) {
        "IPv4 field has octet with leading zero"
    } else if octets().any(str::is_empty) {
        "IPv4 field must have at least one digit"
    } else if octets().any(|octet| octet.parse::<u8>().is_err()) {
        "IPv4 field has value >255"
    } else if octets().count() < 4 {
        "IPv4 address too short"
    } else {
        "IPv4 address too long"
    };
    format!("ParseAddr({text:?}): {problem}")
}
