//! IP addresses, CIDRs, ports and the names that go with them.
//!
//! Fields that predate strict checking take leading zeros (read as decimal), IPv4 mapped into IPv6, and CIDRs with
//! host bits. They draw a warning instead. Newer fields take only the one canonical spelling.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use keelson_model::ValueExt;
use keelson_model::names::{self, Check, require};
use keelson_model::status::FieldErrors;

use crate::common::FieldRef;

pub const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

/// An address in any spelling that the older fields take. One that is mapped into IPv6 comes back as IPv4.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    parse_as_written(text).map(|address| address.to_canonical())
}

/// A CIDR in any spelling that the older fields take. Its address keeps the host bits.
pub fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let address = parse_as_written(address)?;
    let length = decimal(length)?;
    match address.to_canonical() {
        mapped if mapped != address && length >= 96 => IpNet::new(mapped, length - 96).ok(),
        _ => IpNet::new(address, length).ok(),
    }
}

fn parse_as_written(text: &str) -> Option<IpAddr> {
    if !text.contains(':') {
        let mut parts = text.split('.').map(decimal);
        let address = Ipv4Addr::new(parts.next()??, parts.next()??, parts.next()??, parts.next()??);
        return parts.next().is_none().then_some(address.into());
    }
    let unpadded = |group: &str| match group {
        "" => Some(String::new()),
        _ if group.contains('.') => parse_as_written(group).map(|address| address.to_string()),
        _ => u16::from_str_radix(group, 16)
            .ok()
            .filter(|_| !group.starts_with('+'))
            .map(|group| format!("{group:x}")),
    };
    let groups: Vec<_> = text.splitn(10, ':').map(unpadded).collect::<Option<_>>()?;
    groups.join(":").parse::<Ipv6Addr>().ok().map(IpAddr::V6)
}

fn decimal(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// `IPv4` or `IPv6`.
pub fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

/// For the older fields, which are all but those of IPAddress, ServiceCIDR and device status.
pub fn ip(text: &str) -> Check {
    parse_ip(text)
        .map(drop)
        .ok_or_else(|| "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)".into())
}

/// For the older fields.
pub fn cidr(text: &str) -> Check {
    parse_cidr(text)
        .map(drop)
        .ok_or_else(|| "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)".into())
}

pub fn strict_ip(text: &str) -> Check {
    let Some(address) = parse_ip(text) else { return ip(text) };
    let as_written: IpAddr = text.parse().map_err(|_| "must not have leading 0s")?;
    require(as_written == address, "must not be an IPv4-mapped IPv6 address")?;
    canonical(text, address)
}

/// A network, with no host bits.
pub fn strict_cidr(text: &str) -> Check {
    const PADDED: &str = "must not have leading 0s in IP or prefix length";
    let Some(network) = parse_cidr(text) else { return cidr(text) };
    let (address, length) = text.split_once('/').unwrap_or_default();
    require(length == "0" || !length.starts_with('0'), PADDED)?;
    let as_written: IpAddr = address.parse().map_err(|_| PADDED)?;
    require(as_written == as_written.to_canonical(), "must not have an IPv4-mapped IPv6 address")?;
    require(network.trunc() == network, "must not have bits set beyond the prefix length")?;
    canonical(text, network)
}

/// An address with its network's length, such as `192.0.2.5/24`.
pub fn interface_address(text: &str) -> Check {
    let address =
        parse_cidr(text).ok_or("must be a valid address in CIDR form, (e.g. 10.9.8.7/24 or 2001:db8::1/64)")?;
    canonical(text, address)
}

fn canonical(text: &str, parsed: impl Display) -> Check {
    let canonical = parsed.to_string();
    if canonical == text {
        Ok(())
    } else {
        Err(format!("must be in canonical form (\"{canonical}\")").into())
    }
}

/// An address that other machines can send traffic to.
pub fn endpoint_ip(text: &str) -> Check {
    let address = parse_ip(text).ok_or("must be a valid IP address")?;
    let (link_local, local_multicast) = match address {
        IpAddr::V4(address) => (address.is_link_local(), address.octets()[..3] == [224, 0, 0]),
        IpAddr::V6(address) => (address.is_unicast_link_local(), address.segments()[0] & 0xff0f == 0xff02),
    };
    if address.is_unspecified() {
        return Err(format!("may not be unspecified ({text})").into());
    }
    require(!address.is_loopback(), "may not be in the loopback range (127.0.0.0/8, ::1/128)")?;
    require(!link_local, "may not be in the link-local range (169.254.0.0/16, fe80::/10)")?;
    require(!local_multicast, "may not be in the link-local multicast range (224.0.0.0/24, ff02::/10)")
}

/// Warns of an address that is valid, but not in its canonical spelling.
pub fn ip_warning(field: impl Display, text: &str, warnings: &mut Vec<String>) {
    let Some(address) = parse_ip(text).filter(|address| address.to_string() != text) else {
        return;
    };
    warnings.push(if address.is_ipv6() && text.parse::<IpAddr>().is_ok() {
        format!("{field}: IPv6 address {text:?} should be in RFC 5952 canonical format (\"{address}\")")
    } else {
        format!(
            "{field}: non-standard IP address {text:?} will be considered invalid in a future Kubernetes release: \
             use \"{address}\""
        )
    });
}

/// Warns of a CIDR that is valid, but has host bits or is not in its canonical spelling.
pub fn cidr_warning(field: impl Display, text: &str, warnings: &mut Vec<String>) {
    let Some(network) = parse_cidr(text) else { return };
    let whole = network.trunc();
    let host = IpNet::from(network.addr());
    if whole != network {
        warnings.push(format!(
            "{field}: CIDR value {text:?} is ambiguous in this context (should be \"{whole}\" or \"{host}\"?)"
        ));
    }
    let standard = text.split_once('/').is_some_and(|(address, length)| {
        address.parse() == Ok(network.addr()) && length == network.prefix_len().to_string()
    });
    if !standard {
        warnings.push(format!(
            "{field}: non-standard CIDR value {text:?} will be considered invalid in a future Kubernetes release: \
             use \"{whole}\""
        ));
    } else if whole == network && network.to_string() != text {
        warnings
            .push(format!("{field}: IPv6 CIDR value {text:?} should be in RFC 5952 canonical format (\"{whole}\")"));
    }
}

/// An absent port is 0, and so is refused.
pub fn port(port: FieldRef, errors: &mut FieldErrors) {
    if !(1..=65535).contains(&port.number()) {
        errors.invalid(port, port.number(), "must be between 1 and 65535, inclusive");
    }
}

/// A service name as IANA has them, such as `http` or `dns-tcp`.
pub fn port_name(text: &str) -> Check {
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

pub fn port_number_or_name(place: FieldRef, errors: &mut FieldErrors) {
    match place.as_str() {
        Some(name) => errors.check(place, name, port_name),
        None => port(place, errors),
    }
}

/// The port of a Service that is called by the server itself.
pub fn called_port(port: FieldRef, errors: &mut FieldErrors) {
    if !(1..=65535).contains(&port.number()) {
        errors.invalid(port, port.number(), "port is not valid: must be between 1 and 65535, inclusive");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn older_fields_take_more_spellings_than_newer_ones() {
        for (text, meaning) in [("010.0.0.0001", "10.0.0.1"), ("::ffff:1.2.3.04", "1.2.3.4"), ("00001:A::", "1:a::")] {
            assert_eq!(parse_ip(text).unwrap().to_string(), meaning);
            assert!(strict_ip(text).is_err() && strict_ip(meaning).is_ok(), "{text}");
        }
        for text in ["", "1.2.3", "1.2.3.4.5", "1.2.3.256", "+1.2.3.4", "1::2::3", "fe80::1%eth0", "::+1", " ::1"] {
            assert_eq!(parse_ip(text), None, "{text}");
        }
        assert_eq!(parse_cidr("::ffff:10.0.0.0/104"), "10.0.0.0/8".parse().ok());
        assert!(cidr("10.0.0.1/08").is_ok() && cidr("10.0.0.0/33").is_err() && strict_cidr("10.0.0.1/8").is_err());
    }
}
