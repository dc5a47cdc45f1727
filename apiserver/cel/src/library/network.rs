//! IP addresses and CIDR ranges. Zones, leading zeros and IPv4 addresses mapped into IPv6 are refused.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::Table;
use crate::EvaluationError;
use crate::cost::Price;
use crate::run::{Val, fail};

pub(super) fn add(table: &mut Table) {
    table.priced(Price::Scan, "ip(string) ip", |_, a| address(&a[0]).map(Val::Ip));
    table.priced(Price::Scan, "isIP(string) bool", |_, a| Ok(parse_address(a[0].text()?).is_some().into()));
    table.priced(Price::ScanTwice, "ip.isCanonical(string) bool", |_, a| {
        Ok((address(&a[0])?.to_string() == a[0].text()?).into())
    });
    table.add("ip:family() int", |_, a| Ok(Val::Int(if a[0].ip()?.is_ipv4() { 4 } else { 6 })));
    table.add("ip:isUnspecified() bool", |_, a| Ok(a[0].ip()?.is_unspecified().into()));
    table.add("ip:isLoopback() bool", |_, a| Ok(a[0].ip()?.is_loopback().into()));
    table.add("ip:isLinkLocalUnicast() bool", |_, a| Ok(is_link_local(a[0].ip()?).into()));
    table.add("ip:isLinkLocalMulticast() bool", |_, a| {
        Ok(Val::Bool(match a[0].ip()? {
            IpAddr::V4(address) => address.octets().starts_with(&[224, 0, 0]),
            IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
        }))
    });
    table.add("ip:isGlobalUnicast() bool", |_, a| {
        let address = a[0].ip()?;
        let special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
        Ok((!special && !is_link_local(address) && address != Ipv4Addr::BROADCAST).into())
    });

    table.priced(Price::Scan, "cidr(string) cidr", |_, a| range(&a[0]).map(Val::Cidr));
    table.priced(Price::Scan, "isCIDR(string) bool", |_, a| Ok(parse_range(a[0].text()?).is_some().into()));
    table.priced(Price::HoldsIp, "cidr:containsIP(T) bool for string ip", |_, a| {
        Ok(a[0].cidr()?.contains(&address(&a[1])?).into())
    });
    table.priced(Price::HoldsCidr, "cidr:containsCIDR(T) bool for string cidr", |_, a| {
        Ok(a[0].cidr()?.contains(&range(&a[1])?).into())
    });
    table.add("cidr:ip() ip", |_, a| Ok(Val::Ip(a[0].cidr()?.addr())));
    table.add("cidr:masked() cidr", |_, a| Ok(Val::Cidr(a[0].cidr()?.trunc())));
    table.add("cidr:prefixLength() int", |_, a| Ok(Val::Int(a[0].cidr()?.prefix_len().into())));
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

fn parse_address(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn parse_range(text: &str) -> Option<IpNet> {
    let (address, digits) = text.split_once('/')?;
    let length = digits.parse().ok().filter(|length: &u8| length.to_string() == digits)?;
    IpNet::new(parse_address(address)?, length).ok()
}

fn address(value: &Val) -> Result<IpAddr, EvaluationError> {
    let Val::String(text) = value else { return value.ip() };
    let text: &str = text;
    parse_address(text).ok_or_else(|| match text.split_once('%') {
        Some((address, _)) if address.parse::<std::net::Ipv6Addr>().is_ok() => {
            fail(format!("IP address {text:?} with zone value is not allowed"))
        }
        _ if text.parse::<IpAddr>().is_ok() => fail(format!("IPv4-mapped IPv6 address {text:?} is not allowed")),
        _ => fail(format!("IP Address {text:?} parse error during conversion from string: {}", why_no_address(text))),
    })
}

fn range(value: &Val) -> Result<IpNet, EvaluationError> {
    const STEP: &str = "network address parse error during conversion from string";
    let Val::String(text) = value else { return value.cidr() };
    let text: &str = text;
    parse_range(text).ok_or_else(|| {
        let why = match text.rsplit_once('/') {
            None => "no '/'".to_owned(),
            Some((address, _)) if parse_address(address).is_none() => why_no_address(address),
            Some((_, bits)) if bits.parse::<u32>().is_ok() => "prefix length out of range".to_owned(),
            Some((_, bits)) => format!("bad bits after slash: {bits:?}"),
        };
        // Upstream names the step twice.
        fail(format!("{STEP}: {STEP}: netip.ParsePrefix({text:?}): {why}"))
    })
}

/// Go's words for the usual faults of an IPv4 address.
fn why_no_address(text: &str) -> String {
    let octets = || text.split('.');
    let why = if !text.contains('.') || !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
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
    format!("ParseAddr({text:?}): {why}")
}
