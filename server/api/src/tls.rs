//! Certificates and keys from PEM files, and the TLS settings of a client.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// Why TLS cannot be set up.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("a client certificate and its key must be given together")]
    Unpaired,
}

impl Error {
    fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// The one source of cryptography for every client and server.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Settings that trust the authorities in `ca`, or else the system's, and present `cert` if it is given.
pub fn client_config(ca: Option<&Path>, cert: Option<&Path>, key: Option<&Path>) -> Result<Arc<ClientConfig>, Error> {
    let roots = ca.map(read_roots).transpose()?.unwrap_or_else(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    });
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default protocol versions")
        .with_root_certificates(roots);
    Ok(Arc::new(match (cert, key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(cert), Some(key)) => builder
            .with_client_auth_cert(read_certificates(cert)?, read_key(key)?)
            .map_err(|error| Error::file(key, format!("cannot be used with {}: {error}", cert.display())))?,
        _ => return Err(Error::Unpaired),
    }))
}

/// What to do with a server's certificate when there is no authority to check it against.
#[derive(Debug)]
pub enum WithoutAuthority {
    /// The server need only hold the key of the certificate that it shows.
    TakeAny,
    Refuse(&'static str),
}

impl ServerCertVerifier for WithoutAuthority {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self {
            Self::TakeAny => Ok(ServerCertVerified::assertion()),
            Self::Refuse(reason) => Err(rustls::Error::General((*reason).into())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, cert, signed, &provider().signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, cert, signed, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

/// The authorities in a PEM file.
pub fn read_roots(path: &Path) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates(path)? {
        roots.add(certificate).map_err(|error| Error::file(path, error))?;
    }
    Ok(roots)
}

/// Every certificate in a PEM file, of which there must be at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&tidy_pem(&read(path)?)).collect();
    let certificates = certificates.map_err(|error| Error::file(path, error))?;
    if certificates.is_empty() {
        return Err(Error::file(path, "holds no PEM certificate in ASCII or UTF-8"));
    }
    Ok(certificates)
}

/// The first private key in a PEM file, in PKCS #1, PKCS #8 or SEC 1.
pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(&tidy_pem(&read(path)?)).map_err(|error| match error {
        pem::Error::NoItemsFound => Error::file(path, "holds no unencrypted PEM private key"),
        error => Error::file(path, error),
    })
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|error| Error::file(path, error))
}

/// The PEM reader silently passes over a block that does not begin its line: after a byte order mark, indented, or
/// joined to a file that lacked its last line break.
pub fn tidy_pem(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem).replace('\u{feff}', "").replace("----------BEGIN", "-----\n-----BEGIN");
    Vec::from_iter(text.split(['\n', '\r']).map(str::trim)).join("\n").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_block_of_an_untidy_bundle_is_lost_but_one_that_is_commented_out() {
        let block = "-----BEGIN CERTIFICATE-----\nYQ==\n-----END CERTIFICATE-----";
        let count = |pem: String| CertificateDer::pem_slice_iter(&tidy_pem(pem.as_bytes())).flatten().count();
        for between in ["", "\u{feff}", " \r\n\u{feff}", "\n\t ", "\n# A comment\n\n"] {
            assert_eq!(count(format!("\u{feff}{block}{between}{block}")), 2, "{between:?}");
        }
        assert_eq!(count(format!("{block}\n# {block}")), 1);
    }
}
