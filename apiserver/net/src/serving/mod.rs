//! The server's side of a TLS handshake, with certificates that are reloaded when their files change.
//!
//! The handshake checks only that a client holds the key of its certificate. Authentication verifies the chain
//! afterwards, so that an unknown client gets a 401 that a person can read instead of a TLS alert.

mod flags;

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use keelson_model::names::dns_subdomain;
use keelson_tls::{Certificate, ClientVerifier, IdentityError, PemError};
use rustls::pki_types::CertificateDer;
use rustls::server::Acceptor;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ConfigBuilder, DistinguishedName, ServerConfig, WantsVerifier};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use self::flags::CertificateFiles;
use crate::files::{FileError, REFRESH_PERIOD, ReadError, Reloadable};

pub use flags::TlsFlags;

/// The position of the default certificate, which serves every name that no other certificate claims.
const DEFAULT_CERTIFICATE: usize = 0;

/// Accepts TLS connections, choosing a certificate by the name that the client asks for (SNI).
pub struct Tls {
    /// The default certificate, and then those of `--tls-sni-cert-key` in order.
    certificates: Vec<ServingCertificate>,
    /// The protocol versions and cipher suites, which all certificates share.
    builder: ConfigBuilder<ServerConfig, WantsVerifier>,
    alpn_protocols: Vec<Vec<u8>>,
    /// Gives the current subjects of the authorities that may sign client certificates.
    client_ca_names: Box<dyn Fn() -> Vec<DistinguishedName> + Send + Sync>,
    configs: ArcSwap<Configs>,
}

/// The certificates that a client presented, leaf first, or none.
///
/// Only a handshake makes one, so the client holds the key of the leaf. Nothing else about the chain is verified.
pub struct ClientChain(Vec<CertificateDer<'static>>);

impl ClientChain {
    /// The certificates, in the order in which the client sent them.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.0
    }
}

/// Why TLS cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file of a certificate or a key cannot be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// A file does not hold the certificate or the key that it should.
    #[error(transparent)]
    Pem(FileError<PemError>),
    /// A certificate and its key cannot be used together.
    #[error("cannot serve TLS with {} and {}: {cause}", cert.display(), key.display())]
    KeyPair {
        /// The certificate's file.
        cert: PathBuf,
        /// The key's file.
        key: PathBuf,
        /// What is wrong with the two.
        cause: IdentityError,
    },
    /// `--tls-cipher-suites` has a name that neither rustls nor Go knows.
    #[error("--tls-cipher-suites: {0:?} is not a cipher suite")]
    UnknownCipherSuite(String),
    /// No cipher suite fits the allowed versions of TLS.
    #[error(transparent)]
    Versions(rustls::Error),
}

struct ServingCertificate {
    files: CertificateFiles,
    key_pair: Reloadable<CertifiedKey>,
}

/// What a handshake needs, built again whenever a certificate or the client authorities change.
#[derive(Default)]
struct Configs {
    /// One for each of `Tls::certificates`, in the same order.
    per_certificate: Vec<Arc<ServerConfig>>,
    /// Positions in `per_certificate`, by host name in lower case. A name may be a wildcard, such as `*.example.com`.
    by_name: HashMap<String, usize>,
    /// The client authorities that these configs announce.
    client_ca_names: Vec<DistinguishedName>,
}

impl Tls {
    /// Loads the default certificate from `cert` and `key`, and any others that `flags` name.
    ///
    /// Handshakes announce the authorities that `client_ca_names` gives, so that a client can pick a certificate.
    pub fn new(
        cert: &Path,
        key: &Path,
        flags: &TlsFlags,
        client_ca_names: impl Fn() -> Vec<DistinguishedName> + Send + Sync + 'static,
    ) -> Result<Arc<Self>, Error> {
        let default = CertificateFiles { cert: cert.into(), key: key.into(), names: Vec::new() };
        let mut certificates = vec![ServingCertificate::load(default)?];
        for files in &flags.tls_sni_cert_key {
            certificates.push(ServingCertificate::load(files.clone())?);
        }
        let tls = Self {
            certificates,
            builder: flags.config_builder()?,
            alpn_protocols: flags.alpn_protocols(),
            client_ca_names: Box::new(client_ca_names),
            configs: ArcSwap::default(),
        };
        tls.rebuild_configs();
        Ok(Arc::new(tls))
    }

    /// Performs the handshake. The caller limits how long that may take.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(TlsStream<TcpStream>, ClientChain)> {
        let local_address = socket.local_addr()?.ip().to_canonical();
        let handshake = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let name = match handshake.client_hello().server_name() {
            Some(name) => name.to_owned(),
            // A client that dials an IP address sends no name.
            None => local_address.to_string(),
        };
        let config = self.configs.load().for_name(&name);
        let stream = handshake.into_stream(config).await?;

        let (_, connection) = stream.get_ref();
        let chain = ClientChain(connection.peer_certificates().unwrap_or_default().to_vec());
        Ok((stream, chain))
    }

    /// Follows changes of the certificates' files and of the client authorities. It never returns.
    pub async fn maintain(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REFRESH_PERIOD).await;
            let mut reloaded = false;
            for ServingCertificate { files, key_pair } in &self.certificates {
                reloaded |= key_pair.refresh(|contents| parse_key_pair(files, contents));
            }
            if reloaded || self.client_cas_changed() {
                self.rebuild_configs();
            }
        }
    }

    fn client_cas_changed(&self) -> bool {
        let latest = (self.client_ca_names)();
        let configs = self.configs.load();
        let announced = configs.client_ca_names.iter().map(AsRef::<[u8]>::as_ref);
        announced.ne(latest.iter().map(AsRef::<[u8]>::as_ref))
    }

    fn rebuild_configs(&self) {
        let client_ca_names = (self.client_ca_names)();
        let verifier = Arc::new(ClientVerifier::deferring(client_ca_names.clone()));
        let mut per_certificate = Vec::new();
        for certificate in &self.certificates {
            let resolver = SingleCertAndKey::from(Arc::clone(&certificate.key_pair.get()));
            let builder = self.builder.clone().with_client_cert_verifier(verifier.clone());
            let mut config = builder.with_cert_resolver(Arc::new(resolver));
            config.alpn_protocols.clone_from(&self.alpn_protocols);
            per_certificate.push(Arc::new(config));
        }
        let by_name = self.certificates_by_name();
        self.configs.store(Arc::new(Configs { per_certificate, by_name, client_ca_names }));
    }

    /// Names on the command line win over names in certificates, and earlier certificates win over later ones.
    fn certificates_by_name(&self) -> HashMap<String, usize> {
        let sni_certificates = || self.certificates.iter().enumerate().skip(DEFAULT_CERTIFICATE + 1);
        let mut by_name = HashMap::new();
        for (position, certificate) in sni_certificates() {
            for name in &certificate.files.names {
                by_name.entry(name.to_ascii_lowercase()).or_insert(position);
            }
        }
        for (position, certificate) in sni_certificates() {
            if certificate.files.names.is_empty() {
                for name in host_names(&certificate.key_pair.get().cert[0]) {
                    by_name.entry(name.to_ascii_lowercase()).or_insert(position);
                }
            }
        }
        by_name
    }
}

impl ServingCertificate {
    fn load(files: CertificateFiles) -> Result<Self, Error> {
        let paths = vec![files.cert.clone(), files.key.clone()];
        let key_pair = Reloadable::new(paths, |contents| parse_key_pair(&files, contents))?;
        Ok(Self { files, key_pair })
    }
}

impl Configs {
    /// The config for exactly this name, or else for a wildcard that covers it, or else the default.
    fn for_name(&self, name: &str) -> Arc<ServerConfig> {
        let by_wildcard = || {
            let (_, parent) = name.split_once('.')?;
            self.by_name.get(&format!("*.{parent}"))
        };
        let position = self.by_name.get(name).or_else(by_wildcard).copied().unwrap_or(DEFAULT_CERTIFICATE);
        Arc::clone(&self.per_certificate[position])
    }
}

fn parse_key_pair(files: &CertificateFiles, contents: &[Vec<u8>]) -> Result<CertifiedKey, Error> {
    let [cert_pem, key_pem] = contents else {
        unreachable!("a key pair is read from two files");
    };
    let chain =
        keelson_tls::parse_certificates(cert_pem).map_err(|cause| Error::Pem(FileError::new(&files.cert, cause)))?;
    let key = keelson_tls::parse_private_key(key_pem).map_err(|cause| Error::Pem(FileError::new(&files.key, cause)))?;
    keelson_tls::identity(chain, key).map_err(|cause| Error::KeyPair {
        cert: files.cert.clone(),
        key: files.key.clone(),
        cause,
    })
}

/// A certificate's DNS names, and its common name if that is a host name.
///
/// IP addresses are left out, since a proxy may hide the address that the client dialled.
fn host_names(der: &[u8]) -> Vec<String> {
    let Ok(certificate) = Certificate::parse(der) else {
        return Vec::new();
    };
    let mut names = Vec::new();
    if let Some(name) = certificate.common_name()
        && dns_subdomain(name).is_ok()
        && name.parse::<IpAddr>().is_err()
    {
        names.push(name.to_owned());
    }
    names.extend_from_slice(certificate.dns_names());
    names
}
