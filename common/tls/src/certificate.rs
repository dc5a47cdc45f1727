//! One X.509 certificate, parsed into the facts that the verification of a chain needs.

use std::collections::HashSet;
use std::net::IpAddr;

use x509_parser::asn1_rs::{Oid, Tag};
use x509_parser::oid_registry as oids;
use x509_parser::prelude::{AttributeTypeAndValue, ParsedExtension, X509Certificate, X509Extension, X509Version};

use crate::Usage;
use crate::constraints::NameConstraints;
use crate::der::sole_element;
use crate::names::Names;
use crate::policies::Policies;

/// Why a certificate cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// The bytes are not the DER of one certificate, or its fields contradict each other.
    #[error("a certificate is damaged")]
    Encoding,
    /// An extension appears more than once, so it is unclear which copy applies.
    #[error("a certificate has one extension twice")]
    RepeatedExtension,
    /// An extension that restricts the certificate cannot be read. The text is that extension's name.
    #[error("a certificate has an invalid {0} extension")]
    Extension(&'static str),
}

/// The extensions that verification depends on, with their names. If one of these cannot be read, the certificate is
/// refused.
const ENFORCED_EXTENSIONS: [(Oid<'static>, &str); 9] = [
    (oids::OID_X509_EXT_BASIC_CONSTRAINTS, "basic constraints"),
    (oids::OID_X509_EXT_KEY_USAGE, "key usage"),
    (oids::OID_X509_EXT_EXTENDED_KEY_USAGE, "extended key usage"),
    (oids::OID_X509_EXT_SUBJECT_ALT_NAME, "subject alternative name"),
    (oids::OID_X509_EXT_NAME_CONSTRAINTS, "name constraints"),
    (oids::OID_X509_EXT_CERTIFICATE_POLICIES, "certificate policies"),
    (oids::OID_X509_EXT_POLICY_MAPPINGS, "policy mappings"),
    (oids::OID_X509_EXT_POLICY_CONSTRAINTS, "policy constraints"),
    (oids::OID_X509_EXT_INHIBIT_ANY_POLICY, "inhibit any policy"),
];

/// A parsed certificate. Distinguished names and keys stay in DER, and are compared byte for byte.
#[derive(Debug, Default)]
pub struct Certificate {
    pub(crate) der: Vec<u8>,
    pub(crate) subject: Vec<u8>,
    pub(crate) issuer: Vec<u8>,
    /// The whole `SubjectPublicKeyInfo`.
    pub(crate) public_key: Vec<u8>,
    /// The first second in which the certificate is valid, since 1970.
    pub(crate) not_before: i64,
    /// The last second in which the certificate is valid, since 1970.
    pub(crate) not_after: i64,
    pub(crate) role: Role,
    /// The most intermediates that may stand between this certificate and a leaf.
    pub(crate) max_path_length: Option<u32>,
    /// Whether the certificate lists key usages, and signing certificates is not among them.
    pub(crate) forbids_signing: bool,
    /// The extended key usages, or `None` if the certificate may be used for anything.
    usages: Option<Vec<Usage>>,
    pub(crate) names: Names,
    pub(crate) name_constraints: Option<NameConstraints>,
    pub(crate) policies: Policies,
    pub(crate) has_unknown_critical_extension: bool,
    serial: Vec<u8>,
    common_name: Option<String>,
}

/// Whether a certificate may issue others, as its basic constraints say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    EndEntity,
    Authority,
    /// A certificate before version 3 has no extensions. It counts as an authority only if it is a trusted root.
    Unstated,
}

/// Whether a valid extension is fully enforced. A critical extension that is not makes its certificate unusable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Support {
    Understood,
    Unknown,
}

impl Certificate {
    /// Parses one certificate in DER. Its signature and its dates are not checked here.
    pub fn parse(der: &[u8]) -> Result<Self, Malformed> {
        let Ok(([], parsed)) = x509_parser::parse_x509_certificate(der) else {
            return Err(Malformed::Encoding);
        };
        let role = match parsed.version() {
            X509Version::V3 => Role::EndEntity,
            X509Version::V1 | X509Version::V2 if parsed.extensions().is_empty() => Role::Unstated,
            _ => return Err(Malformed::Encoding),
        };
        if parsed.signature_algorithm != parsed.tbs_certificate.signature {
            return Err(Malformed::Encoding);
        }
        let mut certificate = Self {
            der: der.to_vec(),
            subject: parsed.subject().as_raw().to_vec(),
            issuer: parsed.issuer().as_raw().to_vec(),
            public_key: parsed.public_key().raw.to_vec(),
            not_before: parsed.validity().not_before.timestamp(),
            not_after: parsed.validity().not_after.timestamp(),
            role,
            serial: parsed.serial.to_bytes_be(),
            common_name: parsed.subject().iter_common_name().last().and_then(attribute_text),
            ..Self::default()
        };
        certificate.read_extensions(&parsed)?;
        Ok(certificate)
    }

    fn read_extensions(&mut self, parsed: &X509Certificate) -> Result<(), Malformed> {
        let mut seen = HashSet::new();
        for extension in parsed.extensions() {
            if !seen.insert(extension.oid.as_bytes()) {
                return Err(Malformed::RepeatedExtension);
            }
            let enforced = ENFORCED_EXTENSIONS.iter().find(|(oid, _)| *oid == extension.oid).map(|(_, name)| *name);
            let support = match (enforced, extension.parsed_extension()) {
                (Some(name), _) => self.read_enforced_extension(extension).ok_or(Malformed::Extension(name))?,
                // As in Go, this extension may be critical, although no list is fetched from the places that it names.
                (None, ParsedExtension::CRLDistributionPoints(_)) => Support::Understood,
                (None, _) => Support::Unknown,
            };
            self.has_unknown_critical_extension |= extension.critical && support == Support::Unknown;
        }
        Ok(())
    }

    /// Records what one of [`ENFORCED_EXTENSIONS`] says. Returns `None` if the extension is invalid.
    fn read_enforced_extension(&mut self, extension: &X509Extension) -> Option<Support> {
        match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(constraints) => {
                self.role = if constraints.ca { Role::Authority } else { Role::EndEntity };
                self.max_path_length = constraints.path_len_constraint;
            }
            ParsedExtension::KeyUsage(usage) => self.forbids_signing = usage.flags != 0 && !usage.key_cert_sign(),
            ParsedExtension::ExtendedKeyUsage(listed) => {
                let is_empty = sole_element(extension.value, Tag::Sequence)?.is_empty();
                if !listed.any && !is_empty {
                    let server = listed.server_auth.then_some(Usage::Server);
                    let client = listed.client_auth.then_some(Usage::Client);
                    self.usages = Some(server.into_iter().chain(client).collect());
                }
            }
            ParsedExtension::SubjectAlternativeName(names) => {
                self.names = Names::parse(&names.general_names)?;
                if self.names.is_empty() {
                    return Some(Support::Unknown);
                }
            }
            ParsedExtension::NameConstraints(_) => {
                let constraints = NameConstraints::parse(extension.value)?;
                let has_unknown_kind = constraints.has_unknown_kind;
                self.name_constraints = Some(constraints);
                if has_unknown_kind {
                    return Some(Support::Unknown);
                }
            }
            other => self.policies.read_extension(other)?,
        }
        Some(Support::Understood)
    }

    pub(crate) fn allows(&self, usage: Usage) -> bool {
        self.usages.as_ref().is_none_or(|usages| usages.contains(&usage))
    }

    /// The last second in which the certificate is valid, since 1970.
    pub fn not_after(&self) -> i64 {
        self.not_after
    }

    /// The serial number, big-endian and without leading zeros.
    pub fn serial(&self) -> &[u8] {
        &self.serial
    }

    /// The subject's common name. If there are several it is the last, as in Go.
    pub fn common_name(&self) -> Option<&str> {
        self.common_name.as_deref()
    }

    /// The DNS names among the subject alternative names. They may hold wildcards.
    pub fn dns_names(&self) -> &[String] {
        &self.names.dns
    }

    /// The IP addresses among the subject alternative names.
    pub fn addresses(&self) -> &[IpAddr] {
        &self.names.addresses
    }

    /// Whether an alternative name matches this DNS name or IP address. The common name does not count.
    pub fn matches_host(&self, host: &str) -> bool {
        self.names.match_host(host)
    }
}

/// The value of a subject's attribute, in any of the string types that Go reads.
pub fn attribute_text(attribute: &AttributeTypeAndValue) -> Option<String> {
    let value = attribute.attr_value();
    match value.tag() {
        Tag::T61String => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            let (units, []) = value.data.as_chunks() else { return None };
            units.iter().map(|unit| char::from_u32(u16::from_be_bytes(*unit).into())).collect()
        }
        _ => attribute.as_str().ok().map(str::to_owned),
    }
}
