//! An identity: a chain of certificates to present, with the private key of the first.

use std::path::Path;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::{Certificate, Error, Malformed, provider, read_certificates, read_key};

/// Why a chain and a key do not make an identity.
#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    /// The chain is empty, or its first certificate cannot be parsed.
    #[error(transparent)]
    Certificate(#[from] Malformed),
    /// The provider cannot sign with the key.
    #[error("the key is not RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519")]
    UnsupportedKey,
    /// The certificate holds another public key.
    #[error("the key is not that of the first certificate")]
    KeyMismatch,
}

/// Pairs a chain with its key. This takes the place of `CertifiedKey::from_der`, which cannot read every certificate
/// that Go can.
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

/// Reads an identity from a PEM file of certificates and a PEM file with their key.
pub fn read_identity(cert: &Path, key: &Path) -> Result<CertifiedKey, Error> {
    let chain = read_certificates(cert)?;
    let private_key = read_key(key)?;
    identity(chain, private_key).map_err(|cause| Error::Identity { cert: cert.into(), key: key.into(), cause })
}
