//! The subject alternative names of a certificate, and the hosts that they stand for.

use std::net::IpAddr;

use x509_parser::prelude::GeneralName;

/// A certificate's alternative names, of the four kinds that Go reads. All text is ASCII.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Names {
    pub dns: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub emails: Vec<String>,
    pub uris: Vec<String>,
}

impl Names {
    /// Sorts the names by kind, and skips other kinds. Returns `None` if a name is invalid.
    pub fn parse(listed: &[GeneralName]) -> Option<Self> {
        let mut names = Self::default();
        for name in listed {
            match name {
                GeneralName::DNSName(text) => names.dns.push(ascii_text(text.as_bytes())?),
                GeneralName::RFC822Name(text) => names.emails.push(ascii_text(text.as_bytes())?),
                GeneralName::URI(text) => names.uris.push(ascii_text(text.as_bytes())?),
                GeneralName::IPAddress(bytes) => names.addresses.push(parse_address(bytes)?),
                GeneralName::Invalid(..) => return None,
                _ => {}
            }
        }
        Some(names)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether one of the names matches `host`, which is a DNS name or an IP address.
    pub fn match_host(&self, host: &str) -> bool {
        let unbracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        match unbracketed.parse::<IpAddr>() {
            Ok(host_address) => {
                self.addresses.iter().any(|address| address.to_canonical() == host_address.to_canonical())
            }
            Err(_) => self.dns.iter().any(|pattern| matches_dns_name(pattern, host)),
        }
    }
}

/// Whether a certificate's DNS name matches `host`. A wildcard must be the pattern's whole first label, and stands for
/// exactly one label.
fn matches_dns_name(pattern: &str, host: &str) -> bool {
    let relative = host.strip_suffix('.').unwrap_or(host);
    if relative.is_empty() {
        return false;
    }
    if pattern.eq_ignore_ascii_case(host) || pattern.eq_ignore_ascii_case(relative) {
        return true;
    }
    match (pattern.strip_prefix("*."), relative.split_once('.')) {
        (Some(parent), Some((label, rest))) => !label.is_empty() && parent.eq_ignore_ascii_case(rest),
        _ => false,
    }
}

/// The bytes as text, or `None` if any of them is not ASCII.
pub(crate) fn ascii_text(bytes: &[u8]) -> Option<String> {
    bytes.is_ascii().then(|| String::from_utf8_lossy(bytes).into_owned())
}

fn parse_address(bytes: &[u8]) -> Option<IpAddr> {
    match <[u8; 4]>::try_from(bytes) {
        Ok(ipv4) => Some(ipv4.into()),
        Err(_) => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
    }
}
