//! Which servers a client believes, and what it shows them.

use std::sync::{Arc, LazyLock};

use keelson_api::tls::{WithoutAuthority, provider, tidy_pem};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::{Error, Settings};

/// Read on first use, because that takes milliseconds.
static SYSTEM: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// rustls' rules, and one of Go's: a certificate that is itself in the bundle needs no issuer. Many webhooks serve the
/// self-signed authority that their `caBundle` holds.
#[derive(Debug)]
struct Verifier {
    /// Empty for the system's authorities.
    bundle: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

pub(crate) fn config(settings: &Settings) -> Result<ClientConfig, Error> {
    let verifier: Arc<dyn ServerCertVerifier> = match (settings.insecure, settings.authorities.as_deref()) {
        (true, None) => Arc::new(WithoutAuthority::TakeAny),
        (true, Some(_)) => return Err(Error::Setup("authorities are given, yet they are not to be checked".into())),
        (false, authorities) => Arc::new(Verifier::new(authorities)?),
    };
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default protocol versions")
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let Some((chain, key)) = &settings.identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(&tidy_pem(key))
        .map_err(|_| Error::Setup("the client key is not an unencrypted PEM private key".into()))?;
    builder
        .with_client_auth_cert(certificates(chain, "the client certificate")?, key)
        .map_err(|error| Error::Setup(format!("the client certificate cannot be used with its key: {error}")))
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&tidy_pem(pem)).flatten().collect();
    if found.is_empty() { Err(Error::Setup(format!("{what} holds no PEM certificate"))) } else { Ok(found) }
}

impl Verifier {
    fn new(authorities: Option<&[u8]>) -> Result<Self, Error> {
        let bundle = authorities.map(|pem| certificates(pem, "the bundle of authorities")).transpose()?;
        let (bundle, mut roots) = (bundle.unwrap_or_default(), RootCertStore::empty());
        if let (0, 1..) = roots.add_parsable_certificates(bundle.iter().cloned()) {
            return Err(Error::Setup("the bundle of authorities holds no readable certificate".into()));
        }
        Ok(Self { bundle, roots, algorithms: provider().signature_verification_algorithms })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        if self.bundle.iter().any(|each| each == leaf) {
            let (_, facts) = x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
            if !facts.validity().is_valid() {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let roots = if self.bundle.is_empty() { &SYSTEM } else { &self.roots };
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, Certificate, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(until_year: i32) -> Certificate {
        let mut params = CertificateParams::new(["hook.test".to_owned()]).unwrap();
        (params.is_ca, params.not_after) = (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(until_year, 1, 1));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn a_certificate_in_the_bundle_serves_its_own_names_until_it_expires() {
        let (good, expired, stranger) = (self_signed(4000), self_signed(2001), self_signed(4000));
        let verifier = Verifier::new(Some((good.pem() + &expired.pem()).as_bytes())).unwrap();
        let believes = |certificate: &Certificate, name: &'static str| {
            verifier.verify_server_cert(certificate.der(), &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        assert!(believes(&good, "hook.test"));
        assert!(
            !believes(&good, "other.test") && !believes(&expired, "hook.test") && !believes(&stranger, "hook.test")
        );
        assert!(Verifier::new(Some(b"")).is_err());
    }
}
