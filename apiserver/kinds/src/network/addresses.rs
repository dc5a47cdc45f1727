//! The syntax of IP addresses, CIDRs, port numbers and port names.
//!
//! There are two standards for an address. *Legacy* fields, which predate strict validation, accept leading zeros (read
//! as decimal), IPv4 mapped into IPv6, and CIDRs with host bits, and give a warning for them. *Strict* fields accept
//! only the canonical form. They are those of IPAddress, ServiceCIDR and device status.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use keelson_model::ValueExt;
use keelson_model::names::{self, Check, require};
use keelson_model::status::FieldErrors;

use crate::common::FieldRef;

pub const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];
/// The length of `::ffff:0:0/96`, the prefix under which IPv4 is mapped into IPv6.
const MAPPED_PREFIX_BITS: u8 = 96;

/// Parses an address in any form that legacy fields accept. An IPv4-mapped IPv6 address is returned as IPv4.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    parse_as_written(text).map(|address| address.to_canonical())
}

/// Parses a CIDR in any form that legacy fields accept. The result keeps the address's host bits.
pub fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let address = parse_as_written(address)?;
    let length = parse_decimal(length)?;
    let canonical = address.to_canonical();
    if canonical != address && length >= MAPPED_PREFIX_BITS {
        IpNet::new(canonical, length - MAPPED_PREFIX_BITS).ok()
    } else {
        IpNet::new(address, length).ok()
    }
}

/// Parses an address that may have leading zeros, which the standard library refuses. It stays in its own family.
fn parse_as_written(text: &str) -> Option<IpAddr> {
    if text.contains(':') {
        parse_ipv6(text).map(IpAddr::V6)
    } else {
        parse_ipv4(text).map(IpAddr::V4)
    }
}

fn parse_ipv4(text: &str) -> Option<Ipv4Addr> {
    let mut parts = text.split('.');
    let mut octets = [0; 4];
    for octet in &mut octets {
        *octet = parse_decimal(parts.next()?)?;
    }
    if parts.next().is_some() {
        return None;
    }
    Some(octets.into())
}

fn parse_ipv6(text: &str) -> Option<Ipv6Addr> {
    // No address has this many parts, so the limit only bounds the work on a hostile text.
    const MAX_PARTS: usize = 10;
    let groups: Vec<_> = text.splitn(MAX_PARTS, ':').map(without_leading_zeros).collect::<Option<_>>()?;
    groups.join(":").parse().ok()
}

/// Rewrites one part of an IPv6 address: a hexadecimal group, an embedded IPv4 address, or the gap inside `::`.
fn without_leading_zeros(group: &str) -> Option<String> {
    if group.is_empty() {
        return Some(String::new());
    }
    if group.contains('.') {
        return parse_as_written(group).map(|address| address.to_string());
    }
    if group.starts_with('+') {
        return None;
    }
    u16::from_str_radix(group, 16).ok().map(|group| format!("{group:x}"))
}

/// Rust's parser takes a leading `+`, and Go's does not.
fn parse_decimal(text: &str) -> Option<u8> {
    if text.starts_with('+') {
        return None;
    }
    text.parse().ok()
}

/// The address's IP family as the API names it: `IPv4` or `IPv6`.
pub fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

/// Checks an address in a legacy field.
pub fn check_ip(text: &str) -> Check {
    require(parse_ip(text).is_some(), "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)")
}

/// Checks a CIDR in a legacy field.
pub fn check_cidr(text: &str) -> Check {
    require(parse_cidr(text).is_some(), "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)")
}

/// Checks an address in a strict field.
pub fn check_strict_ip(text: &str) -> Check {
    let Some(address) = parse_ip(text) else { return check_ip(text) };
    let as_written: IpAddr = text.parse().map_err(|_| "must not have leading 0s")?;
    require(as_written == address, "must not be an IPv4-mapped IPv6 address")?;
    check_canonical(text, address)
}

/// Checks a CIDR in a strict field. It must name a network, so it may have no host bits.
pub fn check_strict_cidr(text: &str) -> Check {
    const LEADING_ZEROS: &str = "must not have leading 0s in IP or prefix length";
    let Some(network) = parse_cidr(text) else { return check_cidr(text) };
    let (address, length) = text.split_once('/').unwrap_or_default();
    require(length == "0" || !length.starts_with('0'), LEADING_ZEROS)?;
    let as_written: IpAddr = address.parse().map_err(|_| LEADING_ZEROS)?;
    require(as_written == as_written.to_canonical(), "must not have an IPv4-mapped IPv6 address")?;
    require(network.trunc() == network, "must not have bits set beyond the prefix length")?;
    check_canonical(text, network)
}

/// Checks an address together with the length of its network's prefix, such as `192.0.2.5/24`.
pub fn check_interface_address(text: &str) -> Check {
    let address =
        parse_cidr(text).ok_or("must be a valid address in CIDR form, (e.g. 10.9.8.7/24 or 2001:db8::1/64)")?;
    check_canonical(text, address)
}

fn check_canonical(text: &str, parsed: impl Display) -> Check {
    let canonical = parsed.to_string();
    if canonical == text {
        Ok(())
    } else {
        Err(format!("must be in canonical form (\"{canonical}\")").into())
    }
}

/// Checks that other machines can send traffic to an address, so that it can be a Service's endpoint.
pub fn check_endpoint_ip(text: &str) -> Check {
    let address = parse_ip(text).ok_or("must be a valid IP address")?;
    let (link_local, local_multicast) = match address {
        IpAddr::V4(address) => (address.is_link_local(), address.octets()[..3] == [224, 0, 0]),
        // An IPv6 multicast address has its scope in its fourth hexadecimal digit, and scope 2 is the link.
        IpAddr::V6(address) => (address.is_unicast_link_local(), address.segments()[0] & 0xff0f == 0xff02),
    };
    if address.is_unspecified() {
        return Err(format!("may not be unspecified ({text})").into());
    }
    require(!address.is_loopback(), "may not be in the loopback range (127.0.0.0/8, ::1/128)")?;
    require(!link_local, "may not be in the link-local range (169.254.0.0/16, fe80::/10)")?;
    require(!local_multicast, "may not be in the link-local multicast range (224.0.0.0/24, ff02::/10)")
}

/// Warns of an address that is valid, but not in its canonical form.
pub fn warn_of_ip(field: impl Display, text: &str, warnings: &mut Vec<String>) {
    let Some(address) = parse_ip(text) else { return };
    if address.to_string() == text {
        return;
    }
    let warning = if address.is_ipv6() && text.parse::<IpAddr>().is_ok() {
        format!("{field}: IPv6 address {text:?} should be in RFC 5952 canonical format (\"{address}\")")
    } else {
        format!(
            "{field}: non-standard IP address {text:?} will be considered invalid in a future Kubernetes release: \
             use \"{address}\""
        )
    };
    warnings.push(warning);
}

/// Warns of a CIDR that is valid, but has host bits or is not in its canonical form.
pub fn warn_of_cidr(field: impl Display, text: &str, warnings: &mut Vec<String>) {
    let Some(network) = parse_cidr(text) else { return };
    let masked = network.trunc();
    let host = IpNet::from(network.addr());
    if masked != network {
        warnings.push(format!(
            "{field}: CIDR value {text:?} is ambiguous in this context (should be \"{masked}\" or \"{host}\"?)"
        ));
    }
    let is_standard = text.split_once('/').is_some_and(|(address, length)| {
        address.parse() == Ok(network.addr()) && length == network.prefix_len().to_string()
    });
    if !is_standard {
        warnings.push(format!(
            "{field}: non-standard CIDR value {text:?} will be considered invalid in a future Kubernetes release: \
             use \"{masked}\""
        ));
    } else if masked == network && network.to_string() != text {
        warnings
            .push(format!("{field}: IPv6 CIDR value {text:?} should be in RFC 5952 canonical format (\"{masked}\")"));
    }
}

/// Validates a port number. An absent port counts as 0, and so is refused.
pub fn validate_port(port: FieldRef, errors: &mut FieldErrors) {
    if !(1..=65535).contains(&port.number()) {
        errors.invalid(port, port.number(), "must be between 1 and 65535, inclusive");
    }
}

/// Checks a port's name, which follows IANA's rules for service names, such as `http` or `dns-tcp`.
pub fn check_port_name(text: &str) -> Check {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    names::all([
        names::max_length(text, 15),
        require(
            !text.is_empty() && text.bytes().all(is_allowed),
            "must contain only alpha-numeric characters (a-z, 0-9), and hyphens (-)",
        ),
        require(text.bytes().any(|byte| byte.is_ascii_lowercase()), "must contain at least one letter (a-z)"),
        require(!text.contains("--"), "must not contain consecutive hyphens"),
        require(!text.starts_with('-') && !text.ends_with('-'), "must not begin or end with a hyphen"),
    ])
}

pub fn validate_port_number_or_name(field: FieldRef, errors: &mut FieldErrors) {
    match field.as_str() {
        Some(name) => errors.check(field, name, check_port_name),
        None => validate_port(field, errors),
    }
}

/// Validates the port in a reference to a Service that the API server itself calls, such as a webhook's.
pub fn validate_service_reference_port(port: FieldRef, errors: &mut FieldErrors) {
    if !(1..=65535).contains(&port.number()) {
        errors.invalid(port, port.number(), "port is not valid: must be between 1 and 65535, inclusive");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn legacy_fields_accept_more_forms_than_strict_ones() {
        for (text, meaning) in [("010.0.0.0001", "10.0.0.1"), ("::ffff:1.2.3.04", "1.2.3.4"), ("00001:A::", "1:a::")] {
            assert_eq!(parse_ip(text).unwrap().to_string(), meaning);
            assert!(check_strict_ip(text).is_err() && check_strict_ip(meaning).is_ok(), "{text}");
        }
        for text in ["", "1.2.3", "1.2.3.4.5", "1.2.3.256", "+1.2.3.4", "1::2::3", "fe80::1%eth0", "::+1", " ::1"] {
            assert_eq!(parse_ip(text), None, "{text}");
        }
        assert_eq!(parse_cidr("::ffff:10.0.0.0/104"), "10.0.0.0/8".parse().ok());
        assert!(
            check_cidr("10.0.0.1/08").is_ok()
                && check_cidr("10.0.0.0/33").is_err()
                && check_strict_cidr("10.0.0.1/8").is_err()
        );
    }
}
