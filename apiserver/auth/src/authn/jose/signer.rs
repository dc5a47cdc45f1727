//! Signs service account tokens.

use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use keelson_net::files::{self, FileError};
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use x509_parser::prelude::FromDer;
use x509_parser::signature_value::EcdsaSigValue;

use super::public_key::{KeyError, PublicKey, load_private_key, strip_leading_zeros};
use crate::authn::ConfigError;

/// One scheme for each kind of key, matching [`PublicKey::algorithm`].
const SCHEMES: [SignatureScheme; 4] = [
    SignatureScheme::RSA_PKCS1_SHA256,
    SignatureScheme::ECDSA_NISTP256_SHA256,
    SignatureScheme::ECDSA_NISTP384_SHA384,
    SignatureScheme::ECDSA_NISTP521_SHA512,
];

/// The private key of service account tokens.
pub struct Signer {
    private: Box<dyn rustls::sign::Signer>,
    pub(in crate::authn) public: PublicKey,
}

impl Signer {
    /// Reads the first private key in a PEM file.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Self::from_pem(&files::read(path)?).map_err(|cause| ConfigError::Key(FileError::new(path, cause)))
    }

    pub(super) fn from_pem(pem: &[u8]) -> Result<Self, KeyError> {
        let der =
            PrivateKeyDer::from_pem_slice(&keelson_tls::normalize_pem(pem)).map_err(|_| KeyError::NoPrivateKey)?;
        let key = load_private_key(der)?;
        let public = PublicKey::of(&*key)?;
        let private = key.choose_scheme(&SCHEMES).ok_or(KeyError::Unsupported)?;
        Ok(Self { private, public })
    }

    /// Makes a JWT of `claims`. Returns `None` if the system has no random numbers to give.
    pub fn sign(&self, claims: &Value) -> Option<String> {
        let header = json!({"alg": self.public.algorithm(), "kid": self.public.id});
        let signed_part = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        let mut signature = self.private.sign(signed_part.as_bytes()).ok()?;
        if let Some(width) = self.public.ecdsa_number_bytes() {
            signature = to_fixed_width(&signature, width)?;
        }
        Some(format!("{signed_part}.{}", BASE64.encode(signature)))
    }
}

/// Converts an ECDSA signature from ASN.1, which rustls gives, to a JWT's form: its two numbers side by side, each
/// padded to `width` bytes.
fn to_fixed_width(asn1: &[u8], width: usize) -> Option<Vec<u8>> {
    let (_, EcdsaSigValue { r, s }) = EcdsaSigValue::from_der(asn1).ok()?;
    let mut signature = Vec::with_capacity(2 * width);
    for number in [r, s] {
        let digits = strip_leading_zeros(number.as_ref());
        signature.extend(std::iter::repeat_n(0, width.saturating_sub(digits.len())));
        signature.extend_from_slice(digits);
    }
    Some(signature)
}
