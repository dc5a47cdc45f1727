//! The verifiers that rustls calls during a handshake. Each checks that the other end holds its certificate's key, and
//! decides whether to trust that certificate.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme};

use crate::signature::PublicKey;
use crate::{Authorities, Certificate, ChainError, PROVIDER, Usage};

/// The operating system's trusted certificates. They are read on first use, because that takes milliseconds.
static SYSTEM_AUTHORITIES: LazyLock<Authorities> =
    LazyLock::new(|| Authorities::skipping_malformed(&rustls_native_certs::load_native_certs().certs));

/// The methods that rustls's two verifier traits have in common.
macro_rules! handshake_signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            check_tls12_signature(message, &parse(certificate)?, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = parse(certificate)?.public_key.into();
            verify_tls13_signature_with_raw_key(message, &key, signed, &PROVIDER.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            PROVIDER.signature_verification_algorithms.supported_schemes()
        }
    };
}

/// Accepts a server whose certificate is for the name that was dialled, and leads to a trusted authority.
#[derive(Debug)]
pub enum ServerVerifier {
    /// Trusts the operating system's authorities.
    System,
    /// Trusts only these authorities.
    Given(Arc<Authorities>),
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let authorities: &Authorities = match self {
            Self::System => &SYSTEM_AUTHORITIES,
            Self::Given(authorities) => authorities,
        };
        let leaf = parse(leaf)?;
        verify(authorities, &leaf, intermediates, Usage::Server, now)?;
        if !leaf.matches_host(&name.to_str()) {
            let addresses = leaf.addresses().iter().map(ToString::to_string);
            let presented = leaf.dns_names().iter().map(|name| name.escape_debug().to_string()).chain(addresses);
            let expected = name.to_owned();
            return Err(CertificateError::NotValidForNameContext { expected, presented: presented.collect() }.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signature_methods!();
}

/// What to do with a server's certificate when there is no authority to check it against.
#[derive(Debug)]
pub enum WithoutAuthority {
    /// The server need only hold the key of the certificate that it shows.
    AcceptAny,
    /// Every server is refused, with this reason.
    Refuse(&'static str),
}

impl ServerCertVerifier for WithoutAuthority {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self {
            Self::AcceptAny => Ok(ServerCertVerified::assertion()),
            Self::Refuse(reason) => Err(Error::General((*reason).into())),
        }
    }

    handshake_signature_methods!();
}

/// Asks clients for certificates. A client that shows one must hold its key.
#[derive(Debug)]
pub struct ClientVerifier {
    /// The authorities that every client's chain must lead to. If `None`, the server verifies the chain by itself after
    /// the handshake.
    required: Option<Arc<Authorities>>,
    /// The names of the authorities that are listed in the request for a certificate.
    subjects: Vec<DistinguishedName>,
}

impl ClientVerifier {
    /// Refuses every client that has no certificate from one of these authorities.
    pub fn requiring(authorities: Arc<Authorities>) -> Self {
        Self { subjects: authorities.subjects(), required: Some(authorities) }
    }

    /// Accepts a client with any certificate or with none, and leaves the chain to the caller. A certificate is asked
    /// for only if there are `subjects` to name.
    pub fn deferring(subjects: Vec<DistinguishedName>) -> Self {
        Self { subjects, required: None }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn offer_client_auth(&self) -> bool {
        self.required.is_some() || !self.subjects.is_empty()
    }

    fn client_auth_mandatory(&self) -> bool {
        self.required.is_some()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Some(authorities) = &self.required {
            verify(authorities, &parse(leaf)?, intermediates, Usage::Client, now)?;
        }
        Ok(ClientCertVerified::assertion())
    }

    handshake_signature_methods!();
}

fn parse(der: &[u8]) -> Result<Certificate, Error> {
    Certificate::parse(der).map_err(|malformed| other_error(malformed.into()).into())
}

/// Verifies a chain, and translates a refusal. rustls chooses the alert that the other end gets by the kind of error,
/// so its own kinds are used where they fit.
fn verify(
    authorities: &Authorities,
    leaf: &Certificate,
    intermediates: &[CertificateDer],
    usage: Usage,
    time: UnixTime,
) -> Result<(), Error> {
    let now = i64::try_from(time.as_secs()).unwrap_or(i64::MAX);
    let Err(error) = authorities.verify(leaf, intermediates, usage, now) else {
        return Ok(());
    };
    let unix_time = |seconds: i64| UnixTime::since_unix_epoch(Duration::from_secs(seconds.try_into().unwrap_or(0)));
    Err(Error::InvalidCertificate(match error {
        ChainError::Expired { not_after } => CertificateError::ExpiredContext { time, not_after: unix_time(not_after) },
        ChainError::NotYetValid { not_before } => {
            CertificateError::NotValidYetContext { time, not_before: unix_time(not_before) }
        }
        ChainError::UnknownAuthority => CertificateError::UnknownIssuer,
        ChainError::WrongUsage => CertificateError::InvalidPurpose,
        _ => other_error(error),
    }))
}

fn other_error(error: ChainError) -> CertificateError {
    CertificateError::Other(OtherError(Arc::new(error)))
}

/// Checks a handshake signature of TLS 1.2. Its scheme does not name the curve, and so stands for several algorithms.
fn check_tls12_signature(
    message: &[u8],
    certificate: &Certificate,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = PublicKey::parse(&certificate.public_key).ok_or(CertificateError::BadEncoding)?;
    let schemes = PROVIDER.signature_verification_algorithms.mapping.iter();
    let mut algorithms = schemes.filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|(_, algorithms)| *algorithms);
    if algorithms.any(|algorithm| key.verifies(*algorithm, message, signed.signature())) {
        Ok(HandshakeSignatureValid::assertion())
    } else {
        Err(CertificateError::BadSignature.into())
    }
}
