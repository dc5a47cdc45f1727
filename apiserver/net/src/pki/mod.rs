//! A certificate authority kept in a directory, the certificates it issues, and kubeconfigs that hold them.
//!
//! Invariants:
//! - A file appears whole or not at all, and only its owner can read it.
//! - An authority's key is never replaced, because every certificate that was handed out depends on it.
//!
//! The caller ensures that only one process uses a directory at a time.

mod authority;
mod files;
mod groups;

use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::files::FileError;

pub use authority::Authority;
pub use files::write_private;

/// A certificate and its key, both as files and as text.
pub struct Identity {
    /// The file that holds `cert_pem`.
    pub cert_path: PathBuf,
    /// The file that holds `key_pem`.
    pub key_path: PathBuf,
    /// The certificate alone, without its authority's.
    pub cert_pem: String,
    /// The private key, unencrypted.
    pub key_pem: String,
}

/// A certificate or a key cannot be made or used, with the path of its file.
pub type Error = FileError<Problem>;

/// What is wrong with the file of a certificate or a key. Each message follows the file's path.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// The file cannot be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// rcgen cannot parse, generate or sign the file's content.
    #[error(transparent)]
    Crypto(#[from] rcgen::Error),
    /// A new certificate cannot be taken apart to add its groups.
    #[error(transparent)]
    Encoding(#[from] yasna::ASN1Error),
    /// An authority has a certificate but no key.
    #[error("is missing; restore it, or remove its certificate to start anew")]
    MissingKey,
    /// An authority's certificate cannot be parsed.
    #[error("holds no PEM certificate")]
    NoCertificate,
    /// An authority's certificate is for another key than the one with this file stem.
    #[error("does not belong to {0}.key")]
    WrongKey(String),
    /// Issuing a certificate under this name would overwrite the authority's own.
    #[error("is the authority's own certificate")]
    AuthorityFile,
}

/// Creates a key for signing service account tokens at `path`, unless a file is there already. Returns `path`.
pub fn signing_key(path: &Path) -> Result<PathBuf, Error> {
    if files::read_if_present(path)?.is_none() {
        create_key(path)?;
    }
    Ok(path.to_owned())
}

/// Returns a self-contained kubeconfig for `user` at the URL `server`, whose certificate `authority` issued.
pub fn kubeconfig(server: &str, authority: &Authority, user: &Identity) -> String {
    let ca = BASE64_STANDARD.encode(authority.cert_pem());
    let cert = BASE64_STANDARD.encode(&user.cert_pem);
    let key = BASE64_STANDARD.encode(&user.key_pem);
    let server = server.replace('\'', "''");
    format!(
        "\
apiVersion: v1
kind: Config
current-context: keelson
contexts:
- name: keelson
  context:
    cluster: keelson
    user: keelson
clusters:
- name: keelson
  cluster:
    server: '{server}'
    certificate-authority-data: {ca}
users:
- name: keelson
  user:
    client-certificate-data: {cert}
    client-key-data: {key}
"
    )
}

/// Generates a key and saves it at `path`.
fn create_key(path: &Path) -> Result<rcgen::KeyPair, Error> {
    let key = generate_key().map_err(|error| Error::new(path, error))?;
    write_private(path, &key.serialize_pem())?;
    Ok(key)
}

/// Generates a P-256 key. Every client accepts that curve, and it signs several times faster than rcgen's default,
/// P-384.
fn generate_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
