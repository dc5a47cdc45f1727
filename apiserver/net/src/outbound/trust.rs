//! Which servers a client believes, and what it shows them.

use std::sync::Arc;

use keelson_tls::{
    Authorities, ServerVerifier, WithoutAuthority, client_config_with, normalize_pem, parse_private_key,
};
use rustls::ClientConfig;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;

use crate::outbound::{Error, Settings};

pub(crate) fn config(settings: &Settings) -> Result<ClientConfig, Error> {
    let verifier: Arc<dyn ServerCertVerifier> = match (settings.insecure, settings.authorities.as_deref()) {
        (true, None) => Arc::new(WithoutAuthority::AcceptAny),
        (true, Some(_)) => return Err(Error::Setup("authorities are given, yet they are not to be checked".into())),
        (false, None) => Arc::new(ServerVerifier::System),
        (false, Some(pem)) => Arc::new(ServerVerifier::Given(Arc::new(authorities(pem)?))),
    };
    let identity = settings.identity.as_ref().map(|(chain, key)| identity(chain, key)).transpose()?;
    Ok(client_config_with(verifier, identity))
}

fn authorities(pem: &[u8]) -> Result<Authorities, Error> {
    let authorities = Authorities::skipping_malformed(&certificates(pem, "the bundle of authorities")?);
    if authorities.is_empty() {
        return Err(Error::Setup("the bundle of authorities holds no readable certificate".into()));
    }
    Ok(authorities)
}

fn identity(chain: &[u8], key: &[u8]) -> Result<CertifiedKey, Error> {
    let key = parse_private_key(key).map_err(|error| Error::Setup(format!("the client key {error}")))?;
    keelson_tls::identity(certificates(chain, "the client certificate")?, key)
        .map_err(|error| Error::Setup(format!("the client certificate cannot be used with its key: {error}")))
}

/// Damaged blocks are passed over, as Go's clients do.
fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&normalize_pem(pem)).flatten().collect();
    if found.is_empty() {
        Err(Error::Setup(format!("{what} holds no PEM certificate")))
    } else {
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_without_a_readable_certificate_does_not_fall_back_on_the_systems() {
        for pem in ["", "-----BEGIN CERTIFICATE-----\nYQ==\n-----END CERTIFICATE-----\n"] {
            assert!(config(&Settings { authorities: Some(pem.into()), ..Settings::default() }).is_err());
        }
    }
}
