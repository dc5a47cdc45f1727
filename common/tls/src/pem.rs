//! Certificates and keys in PEM, and in files of it.

use std::path::{Path, PathBuf};

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Authorities, IdentityError, Malformed};

/// Why TLS cannot be set up from files.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file cannot be read.
    #[error("{}: {cause}", path.display())]
    Read {
        /// The file that was to be read.
        path: PathBuf,
        /// What the operating system reported.
        cause: std::io::Error,
    },
    /// A file does not hold the PEM that was expected.
    #[error("{}: {cause}", path.display())]
    Pem {
        /// The file that was read.
        path: PathBuf,
        /// What is missing or damaged.
        cause: PemError,
    },
    /// A file of authorities holds a certificate that cannot be parsed.
    #[error("{}: {cause}", path.display())]
    Authority {
        /// The file of authorities.
        path: PathBuf,
        /// What is wrong with the certificate.
        cause: Malformed,
    },
    /// A certificate and a key were read, but do not make an identity.
    #[error("{}: cannot be used with {}: {cause}", key.display(), cert.display())]
    Identity {
        /// The file of certificates.
        cert: PathBuf,
        /// The file of the private key.
        key: PathBuf,
        /// Why they do not go together.
        cause: IdentityError,
    },
    /// Only one of a certificate and a key was given.
    #[error("a client certificate and its key must be given together")]
    Unpaired,
}

/// Why some text does not hold the PEM that was expected. Each message follows the name of whatever holds the text. No
/// message quotes the text, which may be a key.
#[derive(Debug, thiserror::Error)]
pub enum PemError {
    /// A block has a broken header or broken base64.
    #[error("is damaged PEM")]
    Damaged,
    /// There is no `CERTIFICATE` block.
    #[error("holds no PEM certificate in ASCII or UTF-8")]
    NoCertificate,
    /// There is no block with a private key, or the key is encrypted.
    #[error("holds no unencrypted PEM private key")]
    NoKey,
}

/// Every certificate in `pem`, of which there must be at least one.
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
    Authorities::new(&read_certificates(path)?).map_err(|cause| Error::Authority { path: path.into(), cause })
}

/// Every certificate in a PEM file, of which there must be at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    parse_certificates(&read(path)?).map_err(|cause| Error::Pem { path: path.into(), cause })
}

/// The first private key in a PEM file.
pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    parse_private_key(&read(path)?).map_err(|cause| Error::Pem { path: path.into(), cause })
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|cause| Error::Read { path: path.into(), cause })
}

/// Puts every block of `pem` at the start of a line.
///
/// rustls's reader silently skips a block that begins anywhere else: after a byte order mark, indented, or joined to a
/// file that lacked its last line break.
pub fn normalize_pem(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem)
        .replace(keelson_text::BYTE_ORDER_MARK, "")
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
