//! Signatures on certificates, on certificate requests and in handshakes, checked against a bare public key.

use aws_lc_rs::signature::{self as primitive, UnparsedPublicKey, VerificationAlgorithm};
use rustls::pki_types::{AlgorithmIdentifier, SignatureVerificationAlgorithm, alg_id};
use x509_parser::asn1_rs::Tag;
use x509_parser::prelude::X509CertificationRequest;

use crate::PROVIDER;
use crate::der::{bit_string, sole_element, split_element};

/// The identifiers of two signature algorithms that rustls lacks, in DER without the header of their sequence.
const RSA_SHA1: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x05\x05\x00";
const ECDSA_SHA1: &[u8] = b"\x06\x07\x2a\x86\x48\xce\x3d\x04\x01";

/// A `SubjectPublicKeyInfo`, in the parts that rustls's algorithms take.
pub(crate) struct PublicKey<'a> {
    algorithm: &'a [u8],
    bits: &'a [u8],
}

impl<'a> PublicKey<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let (algorithm, rest) = split_element(sole_element(der, Tag::Sequence)?, Tag::Sequence)?;
        Some(Self { algorithm, bits: bit_string(rest)? })
    }

    /// Whether this key made `signature` over `message`. False if the algorithm is for another kind of key.
    pub fn verifies(&self, algorithm: &dyn SignatureVerificationAlgorithm, message: &[u8], signature: &[u8]) -> bool {
        self.has_algorithm(algorithm.public_key_alg_id())
            && algorithm.verify_signature(self.bits, message, signature).is_ok()
    }

    fn has_algorithm(&self, kind: AlgorithmIdentifier) -> bool {
        kind.as_ref() == self.algorithm
    }
}

/// The outer structure of a certificate or of a certificate request: what is signed, how, and the signature.
pub(crate) struct Signed<'a> {
    /// The signed part, with its DER header.
    message: &'a [u8],
    algorithm: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Signed<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let contents = sole_element(der, Tag::Sequence)?;
        let (_, after_message) = split_element(contents, Tag::Sequence)?;
        let message = &contents[..contents.len() - after_message.len()];
        let (algorithm, rest) = split_element(after_message, Tag::Sequence)?;
        Some(Self { message, algorithm, signature: bit_string(rest)? })
    }

    /// Whether any key could have made the signature. MD5, SHA-1 and SHA-224 are unknown to the provider.
    pub fn has_known_algorithm(&self) -> bool {
        self.algorithms().next().is_some()
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.algorithms().any(|algorithm| key.verifies(algorithm, self.message, self.signature))
    }

    /// The provider's algorithms that match the signature's identifier. There may be several, since the identifier of
    /// an ECDSA signature does not name the curve.
    fn algorithms(&self) -> impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm> {
        let all = PROVIDER.signature_verification_algorithms.all.iter().copied();
        all.filter(|algorithm| algorithm.signature_alg_id().as_ref() == self.algorithm)
    }

    /// Checks the weak signatures that the provider refuses: those with SHA-1, and those by RSA keys of 1024 bits.
    fn is_weakly_signed_by(&self, key: &PublicKey) -> bool {
        let is_rsa = key.has_algorithm(alg_id::RSA_ENCRYPTION);
        let algorithm: &'static dyn VerificationAlgorithm = if is_rsa && self.algorithm == RSA_SHA1 {
            &primitive::RSA_PKCS1_1024_8192_SHA1_FOR_LEGACY_USE_ONLY
        } else if is_rsa && self.algorithm == alg_id::RSA_PKCS1_SHA256.as_ref() {
            &primitive::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY
        } else if is_rsa && self.algorithm == alg_id::RSA_PKCS1_SHA512.as_ref() {
            &primitive::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY
        } else if key.has_algorithm(alg_id::ECDSA_P256) && self.algorithm == ECDSA_SHA1 {
            &primitive::ECDSA_P256_SHA1_ASN1
        } else if key.has_algorithm(alg_id::ECDSA_P521) && self.algorithm == ECDSA_SHA1 {
            &primitive::ECDSA_P521_SHA1_ASN1
        } else {
            return false;
        };
        UnparsedPublicKey::new(algorithm, key.bits).verify(self.message, self.signature).is_ok()
    }
}

/// Whether a certificate request is signed by the key in it. That vouches for nothing but holding the key, so weak
/// signatures count here, as they do in Go.
pub fn is_request_signed(request: &X509CertificationRequest) -> bool {
    let key = PublicKey::parse(request.certification_request_info.subject_pki.raw);
    match (Signed::parse(request.as_raw()), key) {
        (Some(signed), Some(key)) => signed.is_signed_by(&key) || signed.is_weakly_signed_by(&key),
        _ => false,
    }
}
