//! The TLS handshake, and who it shows the client to be.
//!
//! The handshake checks only that a client holds its certificate's key. The chain is judged afterwards, so that a
//! stranger gets a 401 that a person can read instead of a TLS alert.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use keelson_api::tls::provider;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_parser::parse_x509_certificate;

use keelson_model::user::User;

use crate::api::Credentials;

pub struct Tls {
    acceptor: TlsAcceptor,
    /// `None` if no authority is trusted.
    judge: Option<Arc<dyn ClientCertVerifier>>,
}

#[derive(Debug)]
struct KeyHolders {
    algorithms: WebPkiSupportedAlgorithms,
    authorities: Vec<DistinguishedName>,
}

impl Tls {
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        client_authorities: Vec<CertificateDer<'static>>,
    ) -> Result<Self, rustls::Error> {
        let mut roots = RootCertStore::empty();
        client_authorities.into_iter().try_for_each(|authority| roots.add(authority))?;
        let holders =
            KeyHolders { algorithms: provider().signature_verification_algorithms, authorities: roots.subjects() };
        let judge = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build().ok();
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(holders))
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), judge })
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<(TlsStream<TcpStream>, Credentials)> {
        let stream = self.acceptor.accept(socket).await?;
        let credentials = self.identify(stream.get_ref().1.peer_certificates().unwrap_or_default());
        Ok((stream, credentials))
    }

    fn identify(&self, chain: &[CertificateDer]) -> Credentials {
        let [leaf, intermediates @ ..] = chain else { return Credentials::None };
        match self.judge.as_ref().map(|judge| judge.verify_client_cert(leaf, intermediates, UnixTime::now())) {
            Some(Ok(_)) => subject(leaf).unwrap_or(Credentials::Untrusted),
            refusal => {
                tracing::debug!(?refusal, "a client certificate is not trusted");
                Credentials::Untrusted
            }
        }
    }
}

/// The common name is the user, and the organizations are the groups.
fn subject(certificate: &[u8]) -> Option<Credentials> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    let subject = certificate.subject();
    let name = subject.iter_common_name().last()?.as_str().ok().filter(|name| !name.is_empty())?.to_owned();
    let groups = subject.iter_organization().flat_map(|group| group.as_str()).map(str::to_owned).collect();
    let until = Duration::from_secs(certificate.validity().not_after.timestamp().try_into().ok()?);
    Some(Credentials::Trusted {
        user: User { name, groups, ..User::default() },
        until: SystemTime::UNIX_EPOCH.checked_add(until)?,
    })
}

impl ClientCertVerifier for KeyHolders {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.authorities
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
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
    use keelson_api::tls::{read_certificates, read_key};
    use keelson_pki::{Authority, Identity};

    use super::*;

    #[test]
    fn only_a_client_certificate_from_the_authority_names_a_user() {
        let directory = tempfile::tempdir().unwrap();
        let [ours, theirs] =
            ["a", "b"].map(|name| Authority::open(&directory.path().join(name), "ca", "same").unwrap());
        let chain = |identity: &Identity| read_certificates(&identity.cert_path).unwrap();
        let server = ours.server("server", &["localhost"]).unwrap();
        let tls = |authorities| Tls::new(chain(&server), read_key(&server.key_path).unwrap(), authorities).unwrap();
        let trusting = tls(read_certificates(ours.cert_path()).unwrap());
        let [member, stranger] = [&ours, &theirs].map(|ca| chain(&ca.client("user", "name", &["x", "y"]).unwrap()));

        let Credentials::Trusted { user, .. } = trusting.identify(&member) else { panic!("not trusted") };
        assert_eq!(user, User { name: "name".into(), groups: vec!["x".into(), "y".into()], ..User::default() });
        assert_eq!(trusting.identify(&stranger), Credentials::Untrusted);
        assert_eq!(trusting.identify(&chain(&server)), Credentials::Untrusted);
        assert_eq!(tls(Vec::new()).identify(&member), Credentials::Untrusted);
        assert_eq!(trusting.identify(&[]), Credentials::None);
    }
}
