//! Whether a client's certificate chain leads to an authority.
//!
//! rustls' verifier is made for the web. It refuses client certificates that Kubernetes takes and that common `openssl`
//! commands make: those of version 1, and those marked as authorities. It also trusts an authority that has expired or
//! is none. So paths are judged here, and rustls is asked only about name constraints.

use keelson_api::tls::provider;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA, OID_X509_EXT_NAME_CONSTRAINTS};
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509Version};

const MAX_CHAIN: usize = 10;
/// For one chain. Certificates that sign each other would otherwise make many paths.
const MAX_SIGNATURE_CHECKS: u32 = 32;

pub(crate) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(der).ok().filter(|(rest, _)| rest.is_empty()).map(|(_, parsed)| parsed)
}

/// A bundle of trusted certificates.
#[derive(Default)]
pub(crate) struct Authorities(pub Vec<CertificateDer<'static>>);

impl Authorities {
    pub fn from_pem(pem: &[u8]) -> Result<Self, &'static str> {
        let bundle: Vec<_> = CertificateDer::pem_slice_iter(&keelson_api::tls::tidy_pem(pem))
            .collect::<Result<_, _>>()
            .or(Err("is damaged PEM"))?;
        if bundle.is_empty() {
            Err("holds no PEM certificate in ASCII or UTF-8")
        } else if bundle.iter().any(|der| parse(der).is_none()) {
            Err("holds a damaged certificate")
        } else {
            Ok(Self(bundle))
        }
    }

    /// The last second in which `chain` is good, if it is good at `now`.
    pub(super) fn vouch_for(&self, chain: &[CertificateDer], now: i64) -> Result<i64, &'static str> {
        if chain.len() > MAX_CHAIN {
            return Err("its chain is too long");
        }
        let shown: Vec<_> = chain.iter().map(|der| parse(der)).collect::<Option<_>>().ok_or("it cannot be read")?;
        let (leaf, intermediates) = shown.split_first().ok_or("there is none")?;
        let until = usable_until(leaf, now)?;
        if self.0.iter().any(|trusted| *trusted == chain[0]) {
            return Ok(until);
        }
        let roots: Vec<_> = self.0.iter().filter_map(|der| parse(der)).collect();
        let mut search = Search { roots: &roots, intermediates, now, checks_left: MAX_SIGNATURE_CHECKS };
        let path = search.above(leaf, 0).ok_or("no trusted authority that is still valid has issued it")?;
        if path.is_constrained && !self.within_name_constraints(chain) {
            return Err("it is outside the name constraints of its authority");
        }
        Ok(until.min(path.until))
    }

    fn within_name_constraints(&self, chain: &[CertificateDer]) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.0.iter().cloned());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build();
        verifier.is_ok_and(|verifier| verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).is_ok())
    }
}

struct Search<'a> {
    roots: &'a [X509Certificate<'a>],
    intermediates: &'a [X509Certificate<'a>],
    now: i64,
    checks_left: u32,
}

/// The issuers from a certificate up to a root.
struct Path {
    until: i64,
    is_constrained: bool,
}

impl Search<'_> {
    /// `depth` counts the intermediates from the leaf up to and including `child`.
    fn above(&mut self, child: &X509Certificate, depth: u32) -> Option<Path> {
        if [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&child.signature_algorithm.algorithm) {
            return None;
        }
        let (roots, intermediates) = (self.roots, self.intermediates);
        for (issuer, is_root) in roots.iter().map(|root| (root, true)).chain(intermediates.iter().map(|it| (it, false)))
        {
            if issuer.subject().as_raw() != child.issuer().as_raw()
                || issuer.as_raw() == child.as_raw()
                || !may_issue(issuer, is_root, depth)
            {
                continue;
            }
            let Ok(until) = usable_until(issuer, self.now) else { continue };
            self.checks_left = self.checks_left.checked_sub(1)?;
            if child.verify_signature(Some(issuer.public_key())).is_err() {
                continue;
            }
            let is_constrained = issuer.extensions().iter().any(|each| each.oid == OID_X509_EXT_NAME_CONSTRAINTS);
            if is_root {
                return Some(Path { until, is_constrained });
            } else if let Some(rest) = self.above(issuer, depth + 1) {
                return Some(Path {
                    until: until.min(rest.until),
                    is_constrained: is_constrained || rest.is_constrained,
                });
            }
        }
        None
    }
}

/// What holds for every certificate of a path.
fn usable_until(certificate: &X509Certificate, now: i64) -> Result<i64, &'static str> {
    let (from, until) = (certificate.validity().not_before.timestamp(), certificate.validity().not_after.timestamp());
    if !(from..=until).contains(&now) {
        return Err("it has expired, or is not yet valid");
    }
    for extension in certificate.extensions() {
        match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(_)
            | ParsedExtension::KeyUsage(_)
            | ParsedExtension::ExtendedKeyUsage(_)
            | ParsedExtension::SubjectAlternativeName(_)
            | ParsedExtension::NameConstraints(_)
            | ParsedExtension::CertificatePolicies(_) => {}
            _ if extension.critical => return Err("it has a critical extension that is not understood"),
            _ => {}
        }
    }
    let uses = certificate.extended_key_usage();
    if !uses.is_ok_and(|uses| uses.is_none_or(|uses| uses.value.client_auth || uses.value.any)) {
        return Err("it is not for clients");
    }
    Ok(until)
}

fn may_issue(issuer: &X509Certificate, is_root: bool, depth: u32) -> bool {
    let is_authority = match issuer.basic_constraints() {
        Ok(Some(limits)) => limits.value.ca && limits.value.path_len_constraint.is_none_or(|most| depth <= most),
        // Version 1 cannot say, so only being in the bundle makes one an authority.
        Ok(None) => is_root && issuer.version() == X509Version::V1,
        Err(_) => false,
    };
    is_authority && issuer.key_usage().is_ok_and(|uses| uses.is_none_or(|uses| uses.value.key_cert_sign()))
}
