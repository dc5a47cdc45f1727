//! A chain to present, with the key that proves it.

use std::path::Path;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::{Certificate, Error, Malformed, provider, read_certificates, read_key};

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error(transparent)]
    Certificate(#[from] Malformed),
    #[error("the key is not RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519")]
    UnsupportedKey,
    #[error("the key is not that of the first certificate")]
    KeyMismatch,
}

/// Takes the place of `CertifiedKey::from_der`, which cannot read every certificate that Go can.
pub fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<CertifiedKey, IdentityError> {
    let leaf = Certificate::parse(chain.first().ok_or(Malformed::Encoding)?)?;
    let key = provider().key_provider.load_private_key(key).map_err(|_| IdentityError::UnsupportedKey)?;
    let public_key = key.public_key().ok_or(IdentityError::UnsupportedKey)?;
    if public_key.as_ref() != leaf.public_key.as_slice() {
        return Err(IdentityError::KeyMismatch);
    }
    Ok(CertifiedKey::new(chain, key))
}

pub fn read_identity(cert: &Path, key: &Path) -> Result<CertifiedKey, Error> {
    identity(read_certificates(cert)?, read_key(key)?)
        .map_err(|error| Error::file(key, format!("cannot be used with {}: {error}", cert.display())))
}
