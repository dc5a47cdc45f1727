//! One certificate, read into the facts that are judged.

use std::collections::HashSet;
use std::net::IpAddr;

use x509_parser::asn1_rs::{Oid, Tag};
use x509_parser::oid_registry as oids;
use x509_parser::prelude::{AttributeTypeAndValue, ParsedExtension, X509Certificate, X509Extension, X509Version};

use crate::Usage;
use crate::constraints::NameConstraints;
use crate::names::Names;
use crate::policies::Policies;
use crate::signature::whole;

/// Why a certificate cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a certificate is damaged")]
    Encoding,
    #[error("a certificate has one extension twice")]
    RepeatedExtension,
    #[error("a certificate has an invalid {0} extension")]
    Extension(&'static str),
}

/// The extensions that a verdict depends on, so that one that cannot be read must not be passed over.
const JUDGED_EXTENSIONS: [(Oid<'static>, &str); 9] = [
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

/// Names and keys are in DER, and are compared byte for byte.
#[derive(Debug, Default)]
pub struct Certificate {
    pub(crate) der: Vec<u8>,
    pub(crate) subject: Vec<u8>,
    pub(crate) issuer: Vec<u8>,
    /// The whole `SubjectPublicKeyInfo`.
    pub(crate) public_key: Vec<u8>,
    /// The first and the last second in which it is valid, since 1970.
    pub(crate) not_before: i64,
    pub(crate) not_after: i64,
    pub(crate) role: Role,
    /// The most intermediates that may stand between this certificate and a leaf.
    pub(crate) max_path_length: Option<u32>,
    /// Whether it lists key usages, and signing certificates is not among them.
    pub(crate) forbids_signing: bool,
    /// `None` if it may be used for anything.
    usages: Option<Vec<Usage>>,
    pub(crate) names: Names,
    pub(crate) name_constraints: Option<NameConstraints>,
    pub(crate) policies: Policies,
    pub(crate) has_unknown_critical_extension: bool,
    serial: Vec<u8>,
    common_name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    EndEntity,
    Authority,
    /// Before version 3 a certificate cannot say. It is an authority only if it is trusted as one.
    Unstated,
}

impl Certificate {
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
        certificate.take_extensions(&parsed)?;
        Ok(certificate)
    }

    fn take_extensions(&mut self, parsed: &X509Certificate) -> Result<(), Malformed> {
        let mut seen = HashSet::new();
        for extension in parsed.extensions() {
            if !seen.insert(extension.oid.as_bytes()) {
                return Err(Malformed::RepeatedExtension);
            }
            let is_understood = match JUDGED_EXTENSIONS.iter().find(|(oid, _)| *oid == extension.oid) {
                Some((_, name)) => self.take_judged(extension).ok_or(Malformed::Extension(name))?,
                None => matches!(extension.parsed_extension(), ParsedExtension::CRLDistributionPoints(_)),
            };
            self.has_unknown_critical_extension |= extension.critical && !is_understood;
        }
        Ok(())
    }

    /// Returns whether the extension is understood, or `None` if it is invalid.
    fn take_judged(&mut self, extension: &X509Extension) -> Option<bool> {
        match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(constraints) => {
                self.role = if constraints.ca { Role::Authority } else { Role::EndEntity };
                self.max_path_length = constraints.path_len_constraint;
            }
            ParsedExtension::KeyUsage(usage) => self.forbids_signing = usage.flags != 0 && !usage.key_cert_sign(),
            ParsedExtension::ExtendedKeyUsage(listed) => {
                let is_empty = whole(extension.value, Tag::Sequence)?.is_empty();
                if !listed.any && !is_empty {
                    let server = listed.server_auth.then_some(Usage::Server);
                    let client = listed.client_auth.then_some(Usage::Client);
                    self.usages = Some(server.into_iter().chain(client).collect());
                }
            }
            ParsedExtension::SubjectAlternativeName(names) => {
                self.names = Names::parse(&names.general_names)?;
                return Some(!self.names.is_empty());
            }
            ParsedExtension::NameConstraints(_) => {
                let constraints = NameConstraints::parse(extension.value)?;
                let is_understood = !constraints.has_unknown_kind;
                self.name_constraints = Some(constraints);
                return Some(is_understood);
            }
            other => self.policies.take(other)?,
        }
        Some(true)
    }

    pub(crate) fn allows(&self, usage: Usage) -> bool {
        self.usages.as_ref().is_none_or(|usages| usages.contains(&usage))
    }

    pub fn not_after(&self) -> i64 {
        self.not_after
    }

    /// Big-endian, without leading zeros.
    pub fn serial(&self) -> &[u8] {
        &self.serial
    }

    /// The subject's last one.
    pub fn common_name(&self) -> Option<&str> {
        self.common_name.as_deref()
    }

    pub fn dns_names(&self) -> &[String] {
        &self.names.dns
    }

    pub fn addresses(&self) -> &[IpAddr] {
        &self.names.addresses
    }

    /// Whether it is for this host name or IP address. The common name does not count.
    pub fn matches_host(&self, host: &str) -> bool {
        self.names.include(host)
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
