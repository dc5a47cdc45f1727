//! A certificate authority kept in a directory, the certificates it issues, and kubeconfigs.
//!
//! Invariants:
//! - A file appears whole or not at all, and only its owner can read it.
//! - An authority's key is never replaced: every certificate handed out depends on it.
//!
//! One process uses a directory at a time. The caller sees to that.

mod authority;
mod files;
mod groups;

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};

pub use authority::Authority;
pub use files::write_private;

/// A certificate and its key, as PEM files and as their text.
pub struct Identity {
    pub cert_path: PathBuf,
    pub key_path: PathBuf,
    pub cert_pem: String,
    pub key_pem: String,
}

/// What went wrong, and with which file.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: String,
}

impl Error {
    fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// P-256 is what every client takes, and signs several times faster than rcgen's default, P-384.
fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Makes a P-256 key for signing service account tokens at `path`, unless a file is there. Gives `path`.
pub fn signing_key(path: &Path) -> Result<PathBuf, Error> {
    if files::read_if_present(path)?.is_none() {
        let key = new_key().map_err(|error| Error::new(path, error))?;
        write_private(path, &key.serialize_pem())?;
    }
    Ok(path.to_owned())
}

/// A kubeconfig for `user` at the URL `server`, whose certificate `authority` issued. It names no other file.
pub fn kubeconfig(server: &str, authority: &Authority, user: &Identity) -> String {
    let [ca, cert, key] = [authority.cert_pem(), &user.cert_pem, &user.key_pem].map(|pem| BASE64_STANDARD.encode(pem));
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
