//! The client's side of TLS. Servers are verified by `keelson_tls`, which accepts the certificates that Go accepts.

use std::sync::Arc;

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use keelson_tls::{Authorities, ServerVerifier, WithoutAuthority};
use rustls::ClientConfig;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::CertifiedKey;

use super::{ClientCertificate, Settings, SetupError};

pub(super) fn client_config(settings: &Settings) -> Result<ClientConfig, SetupError> {
    let verifier: Arc<dyn ServerCertVerifier> = match settings.authorities.as_deref() {
        Some(_) if settings.insecure => return Err(SetupError::InsecureWithAuthorities),
        Some(pem) => Arc::new(ServerVerifier::Given(Arc::new(parse_authorities(pem)?))),
        None if settings.insecure => Arc::new(WithoutAuthority::AcceptAny),
        None => Arc::new(ServerVerifier::System),
    };
    let identity = settings.identity.as_ref().map(parse_identity).transpose()?;
    Ok(keelson_tls::client_config_with(verifier, identity))
}

/// Wraps `tcp` in TLS for `https` URLs. A `server_name` is verified in place of the URL's host.
pub(super) fn connector(
    mut tcp: HttpConnector,
    config: ClientConfig,
    server_name: Option<&str>,
) -> Result<HttpsConnector<HttpConnector>, SetupError> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(config).https_or_http();
    if let Some(name) = server_name {
        let name = ServerName::try_from(name.to_owned()).map_err(|_| SetupError::ServerName(name.to_owned()))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    tcp.enforce_http(false);
    Ok(builder.enable_http1().wrap_connector(tcp))
}

pub(super) fn parse_identity(certificate: &ClientCertificate) -> Result<CertifiedKey, SetupError> {
    let key = keelson_tls::parse_private_key(&certificate.key).map_err(SetupError::ClientKey)?;
    let chain = undamaged_certificates(&certificate.chain);
    if chain.is_empty() {
        return Err(SetupError::NoClientCertificate);
    }
    keelson_tls::identity(chain, key).map_err(SetupError::KeyPair)
}

fn parse_authorities(pem: &[u8]) -> Result<Authorities, SetupError> {
    let certificates = undamaged_certificates(pem);
    if certificates.is_empty() {
        return Err(SetupError::NoAuthority);
    }
    let authorities = Authorities::skipping_malformed(&certificates);
    if authorities.is_empty() {
        return Err(SetupError::NoReadableAuthority);
    }
    Ok(authorities)
}

/// The certificates in `pem`. Damaged blocks are skipped, as Go's clients skip them.
fn undamaged_certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(&keelson_tls::normalize_pem(pem)).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_without_a_readable_certificate_does_not_fall_back_on_the_systems() {
        for pem in ["", "-----BEGIN CERTIFICATE-----\nYQ==\n-----END CERTIFICATE-----\n"] {
            assert!(client_config(&Settings { authorities: Some(pem.into()), ..Settings::default() }).is_err());
        }
    }
}
