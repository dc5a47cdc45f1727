//! Certificates and keys in PEM, and in files of it.

use std::path::{Path, PathBuf};

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Authorities;

/// Why TLS cannot be set up from files.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("a client certificate and its key must be given together")]
    Unpaired,
}

impl Error {
    pub(crate) fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// Each message is to follow the name of what holds the text. None quotes the text, which may be a key.
#[derive(Debug, thiserror::Error)]
pub enum PemError {
    #[error("is damaged PEM")]
    Damaged,
    #[error("holds no PEM certificate in ASCII or UTF-8")]
    NoCertificate,
    #[error("holds no unencrypted PEM private key")]
    NoKey,
}

/// Every certificate, of which there must be at least one.
pub fn parse_certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&normalize_pem(pem)).collect();
    let certificates = certificates.map_err(|_| PemError::Damaged)?;
    if certificates.is_empty() {
        return Err(PemError::NoCertificate);
    }
    Ok(certificates)
}

/// The first private key, in PKCS #1, PKCS #8 or SEC 1.
pub fn parse_private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, PemError> {
    PrivateKeyDer::from_pem_slice(&normalize_pem(pem)).map_err(|error| match error {
        pem::Error::NoItemsFound => PemError::NoKey,
        _ => PemError::Damaged,
    })
}

/// The authorities in a file, all of which must be readable.
pub fn read_authorities(path: &Path) -> Result<Authorities, Error> {
    Authorities::new(&read_certificates(path)?).map_err(|error| Error::file(path, error))
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    parse_certificates(&read(path)?).map_err(|error| Error::file(path, error))
}

pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    parse_private_key(&read(path)?).map_err(|error| Error::file(path, error))
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|error| Error::file(path, error))
}

/// The PEM reader silently passes over a block that does not begin its line: after a byte order mark, indented, or
/// joined to a file that lacked its last line break.
pub fn normalize_pem(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem)
        .replace('\u{feff}', "")
        .replace("----------BEGIN", "-----\n-----BEGIN");
    Vec::from_iter(text.split(['\n', '\r']).map(str::trim)).join("\n").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_block_of_an_untidy_bundle_is_lost_but_one_that_is_commented_out() {
        let block = "-----BEGIN CERTIFICATE-----\nYQ==\n-----END CERTIFICATE-----";
        let count = |pem: String| CertificateDer::pem_slice_iter(&normalize_pem(pem.as_bytes())).flatten().count();
        for between in ["", "\u{feff}", " \r\n\u{feff}", "\n\t ", "\n# A comment\n\n"] {
            assert_eq!(count(format!("\u{feff}{block}{between}{block}")), 2, "{between:?}");
        }
        assert_eq!(count(format!("{block}\n# {block}")), 1);
    }
}
