//! Name constraints: an authority's limits on the names of the certificates below it (RFC 5280, section 4.2.1.10).
//!
//! Every name must be outside all excluded subtrees. If any subtree of the name's kind is permitted, the name must also
//! be inside one of those. A name that cannot be read is refused.

use std::net::IpAddr;

use x509_parser::asn1_rs::{Any, Class, FromDer, Tag};

use crate::certificate::Support;
use crate::der::{sole_element, split_element};
use crate::names::{Names, ascii_text};

/// The tags of the extension's two lists of subtrees.
const PERMITTED: Tag = Tag(0);
const EXCLUDED: Tag = Tag(1);
/// The tags of the kinds of `GeneralName` that are enforced.
const EMAIL: Tag = Tag(1);
const DNS: Tag = Tag(2);
const URI: Tag = Tag(6);
const ADDRESS: Tag = Tag(7);

/// One authority's name constraints extension.
#[derive(Debug, Default)]
pub(crate) struct NameConstraints {
    permitted: Subtrees,
    excluded: Subtrees,
    /// Whether some subtree is of a kind that is not enforced, such as a directory name.
    pub has_unknown_kind: bool,
}

/// One list of subtrees, sorted by kind. All text is ASCII.
#[derive(Debug, Default)]
struct Subtrees {
    dns: Vec<String>,
    networks: Vec<Network>,
    emails: Vec<String>,
    uris: Vec<String>,
}

/// A range of IP addresses. The address and the mask both have 4 bytes, or both have 16.
#[derive(Debug)]
struct Network {
    address: Vec<u8>,
    mask: Vec<u8>,
}

impl NameConstraints {
    /// Returns `None` if the extension is invalid. x509-parser is not used here, because it treats a list that it
    /// cannot read as absent.
    pub fn parse(der: &[u8]) -> Option<Self> {
        let mut constraints = Self::default();
        let mut rest = sole_element(der, Tag::Sequence)?;
        let mut is_empty = true;
        for (tag, subtrees) in [(PERMITTED, &mut constraints.permitted), (EXCLUDED, &mut constraints.excluded)] {
            let Some((mut list, after_list)) = split_element(rest, tag) else {
                continue;
            };
            rest = after_list;
            while !list.is_empty() {
                let (subtree, after_subtree) = split_element(list, Tag::Sequence)?;
                list = after_subtree;
                is_empty = false;
                let (_, base) = Any::from_der(subtree).ok()?;
                constraints.has_unknown_kind |= subtrees.add(&base)? == Support::Unknown;
            }
        }
        (rest.is_empty() && !is_empty).then_some(constraints)
    }

    /// An upper bound on the comparisons that `allows` makes.
    pub fn cost(&self, names: &Names) -> usize {
        let comparisons = |subtrees: &Subtrees| {
            subtrees.dns.len() * names.dns.len()
                + subtrees.networks.len() * names.addresses.len()
                + subtrees.emails.len() * names.emails.len()
                + subtrees.uris.len() * names.uris.len()
        };
        comparisons(&self.permitted) + comparisons(&self.excluded)
    }

    /// Whether a certificate below this authority may have all these names.
    pub fn allows(&self, names: &Names) -> bool {
        names.dns.iter().all(|name| self.allows_dns_name(name))
            && names.addresses.iter().all(|address| self.allows_address(*address))
            && names.emails.iter().all(|email| self.allows_email(email))
            && names.uris.iter().all(|uri| self.allows_uri(uri))
    }

    fn allows_dns_name(&self, name: &str) -> bool {
        is_domain(name)
            && is_allowed(&self.permitted.dns, &self.excluded.dns, |subtree| is_within(name, subtree))
            && !self.excluded.dns.iter().any(|subtree| wildcard_reaches(name, subtree))
    }

    fn allows_address(&self, address: IpAddr) -> bool {
        is_allowed(&self.permitted.networks, &self.excluded.networks, |network| network.contains(address))
    }

    fn allows_email(&self, email: &str) -> bool {
        let Some(mailbox) = Mailbox::parse(email) else { return false };
        is_allowed(&self.permitted.emails, &self.excluded.emails, |subtree| match Mailbox::parse(subtree) {
            Some(subtree_mailbox) => {
                subtree_mailbox.local == mailbox.local && subtree_mailbox.domain.eq_ignore_ascii_case(mailbox.domain)
            }
            None => is_within(mailbox.domain, subtree),
        })
    }

    fn allows_uri(&self, uri: &str) -> bool {
        if self.permitted.uris.is_empty() && self.excluded.uris.is_empty() {
            return true;
        }
        let Some(host) = domain_of(uri) else { return false };
        is_allowed(&self.permitted.uris, &self.excluded.uris, |subtree| is_within(host, subtree))
    }
}

impl Subtrees {
    /// Adds the subtree with this base name, if its kind is enforced. Returns `None` if the subtree is invalid.
    fn add(&mut self, base: &Any) -> Option<Support> {
        if base.class() != Class::ContextSpecific || base.header.is_constructed() {
            return Some(Support::Unknown);
        }
        match base.tag() {
            DNS => self.dns.push(ascii_text(base.data).filter(|text| is_domain_subtree(text))?),
            URI => self
                .uris
                .push(ascii_text(base.data).filter(|text| is_domain_subtree(text) && !is_address(text))?),
            EMAIL => self.emails.push(ascii_text(base.data).filter(|text| is_email_subtree(text))?),
            ADDRESS => self.networks.push(Network::parse(base.data)?),
            _ => return Some(Support::Unknown),
        }
        Some(Support::Understood)
    }
}

impl Network {
    fn parse(bytes: &[u8]) -> Option<Self> {
        if ![8, 32].contains(&bytes.len()) {
            return None;
        }
        let (address, mask) = bytes.split_at(bytes.len() / 2);

        // The mask must be a run of ones and then a run of zeros.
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

/// An e-mail address.
struct Mailbox<'a> {
    /// The part before the `@`, without quotes and escapes, so that two ways of writing one mailbox are equal.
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

/// Applies the module's rule to one name. `contains_name` says whether a subtree contains that name.
fn is_allowed<T>(permitted: &[T], excluded: &[T], contains_name: impl Fn(&T) -> bool) -> bool {
    !excluded.iter().any(&contains_name) && (permitted.is_empty() || permitted.iter().any(&contains_name))
}

/// Whether `subtree` contains `domain`. A subtree contains its own name and all names below it. With a leading dot it
/// contains only those below, and an empty subtree contains every name.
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
