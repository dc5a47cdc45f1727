//! Certificates, and the TLS settings that use them, for the store, the API server and every client.
//!
//! etcd and Kubernetes judge certificates with Go's `crypto/x509`, so people's certificates are those that Go takes.
//! rustls's own verifier is made for the web, and differs both ways: it refuses version 1 and an authority that serves,
//! yet trusts an authority that has expired. So rustls does the handshake and the cryptography, and chains are judged
//! here, in [`Authorities::verify`].
//!
//! Invariants:
//! - One parser, [`Certificate::parse`], gives both the key that a handshake proves and the facts that are judged.
//! - An extension that restricts a certificate and cannot be read is an error, never absent.
//! - The work for one chain is bounded, whatever its sender puts in it.
//!
//! Revocation lists, and what a name entitles its holder to, are left to the callers.

mod certificate;
mod chain;
mod client;
mod constraints;
mod der;
mod identity;
mod names;
mod pem;
mod policies;
mod signature;
#[cfg(test)]
mod tests;
mod verifiers;

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;

pub use certificate::{Certificate, Malformed, attribute_text};
pub use chain::{Authorities, ChainError, Usage};
pub use client::{client_config, client_config_with};
pub use identity::{IdentityError, identity, read_identity};
pub use pem::{
    Error, PemError, normalize_pem, parse_certificates, parse_private_key, read_authorities, read_certificates,
    read_key,
};
pub use signature::is_request_signed;
pub use verifiers::{ClientVerifier, ServerVerifier, WithoutAuthority};

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));

/// The one source of cryptography for every client and server.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::clone(&PROVIDER)
}
