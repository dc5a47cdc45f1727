//! An authority's limits on the names of the certificates below it.
//!
//! For each kind of name, every name must be outside all excluded subtrees and, if any of its kind is permitted,
//! inside one of those. A name that cannot be read is outside what an authority with constraints may vouch for.

use std::net::IpAddr;

use x509_parser::asn1_rs::{Any, Class, FromDer, Tag};

use crate::names::{Names, ascii};
use crate::signature::{element, whole};

/// The tags of the two lists.
const PERMITTED: Tag = Tag(0);
const EXCLUDED: Tag = Tag(1);
/// The tags of a `GeneralName`.
const EMAIL: Tag = Tag(1);
const DNS: Tag = Tag(2);
const URI: Tag = Tag(6);
const ADDRESS: Tag = Tag(7);

#[derive(Debug, Default)]
pub(crate) struct NameConstraints {
    permitted: Subtrees,
    excluded: Subtrees,
    /// Whether some subtree is of a kind that is not enforced, such as a directory name.
    pub has_unknown_kind: bool,
}

#[derive(Debug, Default)]
struct Subtrees {
    dns: Vec<String>,
    networks: Vec<Network>,
    emails: Vec<String>,
    uris: Vec<String>,
}

/// Both parts have 4 bytes, or both 16.
#[derive(Debug)]
struct Network {
    address: Vec<u8>,
    mask: Vec<u8>,
}

impl NameConstraints {
    /// `None` if the extension is invalid. x509-parser is not used, as it takes a list that it cannot read for absent.
    pub fn parse(der: &[u8]) -> Option<Self> {
        let mut constraints = Self::default();
        let mut rest = whole(der, Tag::Sequence)?;
        let mut is_empty = true;
        for (tag, subtrees) in [(PERMITTED, &mut constraints.permitted), (EXCLUDED, &mut constraints.excluded)] {
            let Some((mut list, after_list)) = element(rest, tag) else {
                continue;
            };
            rest = after_list;
            while !list.is_empty() {
                let (subtree, after_subtree) = element(list, Tag::Sequence)?;
                list = after_subtree;
                is_empty = false;
                let (_, base) = Any::from_der(subtree).ok()?;
                constraints.has_unknown_kind |= !subtrees.add(&base)?;
            }
        }
        (rest.is_empty() && !is_empty).then_some(constraints)
    }

    /// An upper bound on the comparisons that `allow` makes.
    pub fn cost(&self, names: &Names) -> usize {
        let of = |subtrees: &Subtrees| {
            subtrees.dns.len() * names.dns.len()
                + subtrees.networks.len() * names.addresses.len()
                + subtrees.emails.len() * names.emails.len()
                + subtrees.uris.len() * names.uris.len()
        };
        of(&self.permitted) + of(&self.excluded)
    }

    pub fn allow(&self, names: &Names) -> bool {
        names.dns.iter().all(|name| self.allow_dns(name))
            && names.addresses.iter().all(|address| self.allow_address(*address))
            && names.emails.iter().all(|email| self.allow_email(email))
            && names.uris.iter().all(|uri| self.allow_uri(uri))
    }

    fn allow_dns(&self, name: &str) -> bool {
        is_domain(name)
            && passes(&self.permitted.dns, &self.excluded.dns, |subtree| is_within(name, subtree))
            && !self.excluded.dns.iter().any(|subtree| wildcard_reaches(name, subtree))
    }

    fn allow_address(&self, address: IpAddr) -> bool {
        passes(&self.permitted.networks, &self.excluded.networks, |network| network.contains(address))
    }

    fn allow_email(&self, email: &str) -> bool {
        let Some(mailbox) = Mailbox::parse(email) else { return false };
        passes(&self.permitted.emails, &self.excluded.emails, |subtree| match Mailbox::parse(subtree) {
            Some(only) => only.local == mailbox.local && only.domain.eq_ignore_ascii_case(mailbox.domain),
            None => is_within(mailbox.domain, subtree),
        })
    }

    fn allow_uri(&self, uri: &str) -> bool {
        if self.permitted.uris.is_empty() && self.excluded.uris.is_empty() {
            return true;
        }
        let Some(host) = domain_of(uri) else { return false };
        passes(&self.permitted.uris, &self.excluded.uris, |subtree| is_within(host, subtree))
    }
}

impl Subtrees {
    /// Returns whether the kind is known, or `None` if the subtree is invalid.
    fn add(&mut self, base: &Any) -> Option<bool> {
        if base.class() != Class::ContextSpecific || base.header.is_constructed() {
            return Some(false);
        }
        match base.tag() {
            DNS => self.dns.push(ascii(base.data).filter(|text| is_domain_subtree(text))?),
            URI => self.uris.push(ascii(base.data).filter(|text| is_domain_subtree(text) && !is_address(text))?),
            EMAIL => self.emails.push(ascii(base.data).filter(|text| is_email_subtree(text))?),
            ADDRESS => self.networks.push(Network::parse(base.data)?),
            _ => return Some(false),
        }
        Some(true)
    }
}

impl Network {
    fn parse(bytes: &[u8]) -> Option<Self> {
        if ![8, 32].contains(&bytes.len()) {
            return None;
        }
        let (address, mask) = bytes.split_at(bytes.len() / 2);
        let mut aligned = [0; 16];
        aligned[..mask.len()].copy_from_slice(mask);
        let bits = u128::from_be_bytes(aligned);
        let is_prefix = bits.leading_ones() == bits.count_ones();
        is_prefix.then(|| Self { address: address.to_vec(), mask: mask.to_vec() })
    }

    fn contains(&self, address: IpAddr) -> bool {
        let bytes = match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        bytes.len() == self.address.len()
            && (0..bytes.len()).all(|index| (bytes[index] ^ self.address[index]) & self.mask[index] == 0)
    }
}

struct Mailbox<'a> {
    /// Without quotes and escapes, so that two spellings of one mailbox are equal.
    local: String,
    domain: &'a str,
}

impl<'a> Mailbox<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (local, domain) = text.rsplit_once('@')?;
        let is_quoted = local.starts_with('"');
        let is_valid = !local.is_empty() && (is_quoted || !local.contains(['@', ' '])) && is_domain(domain);
        is_valid.then(|| Self { local: local.replace(['"', '\\'], ""), domain })
    }
}

fn passes<T>(permitted: &[T], excluded: &[T], holds_name: impl Fn(&T) -> bool) -> bool {
    !excluded.iter().any(&holds_name) && (permitted.is_empty() || permitted.iter().any(&holds_name))
}

/// A subtree holds its own name and all below it. With a leading dot it holds only those below, and if empty, all.
fn is_within(domain: &str, subtree: &str) -> bool {
    let Some(split) = domain.len().checked_sub(subtree.len()) else {
        return false;
    };
    let (head, tail) = domain.split_at(split);
    let is_at_label = subtree.is_empty() || subtree.starts_with('.') || head.is_empty() || head.ends_with('.');
    is_at_label && tail.eq_ignore_ascii_case(subtree)
}

/// Whether a wildcard stands for the name at the top of a subtree, as `*.a.test` does for `b.a.test`.
fn wildcard_reaches(name: &str, subtree: &str) -> bool {
    match (name.strip_prefix("*."), subtree.split_once('.')) {
        (Some(parent), Some((_, subtree_parent))) => parent.eq_ignore_ascii_case(subtree_parent),
        _ => false,
    }
}

fn is_domain(text: &str) -> bool {
    text.split('.')
        .all(|label| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_graphic()))
}

fn is_domain_subtree(text: &str) -> bool {
    text.is_empty() || is_domain(text.strip_prefix('.').unwrap_or(text))
}

fn is_email_subtree(text: &str) -> bool {
    if text.contains('@') {
        Mailbox::parse(text).is_some()
    } else {
        is_domain_subtree(text)
    }
}

fn is_address(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok()
}

/// The host of a URI, if it has one and that is a domain name.
fn domain_of(uri: &str) -> Option<&str> {
    let (_scheme, rest) = uri.split_once(':')?;
    let authority = rest.strip_prefix("//")?.split(['/', '?', '#']).next()?;
    let host_and_port = authority.rsplit('@').next()?;
    let (host, port) = host_and_port.split_once(':').unwrap_or((host_and_port, ""));
    let is_plain = !authority.contains('\\') && !host.contains(['[', '%']);
    let is_valid = is_plain && port.bytes().all(|byte| byte.is_ascii_digit()) && is_domain(host);
    (is_valid && !is_address(host)).then_some(host)
}
