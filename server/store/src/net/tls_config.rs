//! Turns the TLS settings, and the files that they name, into rustls's configurations.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelson_settings::{IdentityFiles, Tls, TlsVersion};
use keelson_tls::{Authorities, ClientVerifier, ServerVerifier, WithoutAuthority};
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateRevocationListDer, PrivatePkcs8KeyDer};
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ConfigBuilder, ServerConfig, SupportedProtocolVersion, WantsVerifier, version};

/// Why the TLS settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// A certificate, a key or a bundle of authorities cannot be loaded.
    #[error(transparent)]
    File(#[from] keelson_tls::Error),
    /// The file of revoked certificates cannot be loaded.
    #[error("{}: {cause}", path.display())]
    RevocationList {
        /// The file, as the flag names it.
        path: PathBuf,
        /// What is wrong with the file.
        cause: RevocationListError,
    },
    /// Every suite for TLS 1.2 that the settings list is one that rustls lacks.
    #[error("--cipher-suites lists no suite with ECDHE and GCM or ChaCha20, which are all that there are")]
    NoCipherSuite,
    /// The allowed versions and the allowed suites have nothing in common.
    #[error(transparent)]
    Versions(#[from] rustls::Error),
    /// A self-signed certificate cannot be generated.
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
    /// A self-signed certificate was generated, but cannot be used.
    #[error(transparent)]
    Generated(#[from] keelson_tls::IdentityError),
}

/// Why a file of revoked certificates cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum RevocationListError {
    #[error(transparent)]
    Read(#[from] std::io::Error),
    #[error(transparent)]
    Pem(#[from] pem::Error),
    #[error("is not a revocation list")]
    Malformed,
}

/// All that is loaded from one version of the files.
#[derive(Clone)]
pub(super) struct Configs {
    /// `None` if there is no certificate to serve.
    pub server: Option<Arc<ServerConfig>>,
    /// For dialling other members.
    pub client: Arc<ClientConfig>,
    /// The serial numbers of revoked certificates, big-endian.
    pub revoked_serials: Arc<HashSet<Vec<u8>>>,
}

impl Configs {
    pub fn load(settings: &Tls) -> Result<Self, TlsError> {
        let provider = Arc::new(provider_with_suites(&settings.cipher_suites)?);
        let versions = allowed_versions(settings);
        let authorities = match &settings.trusted_ca {
            Some(path) => Some(Arc::new(keelson_tls::read_authorities(path)?)),
            None => None,
        };
        let revoked_serials = match &settings.crl {
            Some(path) => {
                read_revoked_serials(path).map_err(|cause| TlsError::RevocationList { path: path.clone(), cause })?
            }
            None => HashSet::new(),
        };
        let identity = match &settings.identity {
            Some(files) => Some(read_identity(files)?),
            None if settings.self_signed => Some(self_signed_identity(&settings.hosts)?),
            None => None,
        };

        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;
        let server = identity.clone().map(|identity| server_config(builder, identity, authorities.clone()));

        let dial_identity = match &settings.dial_identity {
            Some(files) => Some(read_identity(files)?),
            None => identity,
        };
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
        let client = client_config(builder, dial_identity, peer_verifier(settings, authorities));
        Ok(Self { server, client, revoked_serials: Arc::new(revoked_serials) })
    }
}

/// With `authorities`, every client must present a certificate from one of them.
fn server_config(
    builder: ConfigBuilder<ServerConfig, WantsVerifier>,
    identity: Arc<SingleCertAndKey>,
    authorities: Option<Arc<Authorities>>,
) -> Arc<ServerConfig> {
    let verifies_clients = authorities.is_some();
    let builder = match authorities {
        Some(authorities) => builder.with_client_cert_verifier(Arc::new(ClientVerifier::requiring(authorities))),
        None => builder.with_no_client_auth(),
    };
    let mut config = builder.with_cert_resolver(identity);
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    if verifies_clients {
        // A resumed session skips the verifier, and so would outlive the client's certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
    }
    Arc::new(config)
}

fn client_config(
    builder: ConfigBuilder<ClientConfig, WantsVerifier>,
    identity: Option<Arc<SingleCertAndKey>>,
    verifier: Arc<dyn ServerCertVerifier>,
) -> Arc<ClientConfig> {
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(identity),
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

/// Checks the members that this one dials. Without authorities, `--peer-auto-tls` accepts any certificate, and
/// otherwise none is accepted.
fn peer_verifier(settings: &Tls, authorities: Option<Arc<Authorities>>) -> Arc<dyn ServerCertVerifier> {
    match authorities {
        Some(authorities) => Arc::new(ServerVerifier::Given(authorities)),
        None if settings.self_signed => Arc::new(WithoutAuthority::AcceptAny),
        None => Arc::new(WithoutAuthority::Refuse("a member's certificate needs --peer-trusted-ca-file")),
    }
}

fn allowed_versions(settings: &Tls) -> Vec<&'static SupportedProtocolVersion> {
    let allowed = settings.min_version..=settings.max_version;
    [(TlsVersion::Tls12, &version::TLS12), (TlsVersion::Tls13, &version::TLS13)]
        .into_iter()
        .filter(|(version, _)| allowed.contains(version))
        .map(|(_, protocol)| protocol)
        .collect()
}

/// The provider, with only the listed suites. As in Go, the list limits only TLS 1.2, and an empty list allows all.
///
/// The list may name weak suites that rustls lacks, as long as it also names one that rustls has.
fn provider_with_suites(names: &[String]) -> Result<CryptoProvider, TlsError> {
    let mut provider = CryptoProvider::clone(&keelson_tls::provider());
    if names.is_empty() {
        return Ok(provider);
    }

    // Go's older names for the ChaCha20 suites lack the hash at their end.
    let is_listed =
        |suite: &str| names.iter().any(|name| name == suite || Some(name.as_str()) == suite.strip_suffix("_SHA256"));
    provider
        .cipher_suites
        .retain(|suite| suite.tls13().is_some() || suite.suite().as_str().is_some_and(is_listed));

    // Only the names of suites for TLS 1.2 have the word WITH.
    let lists_tls12_suite = names.iter().any(|name| name.contains("WITH"));
    let has_tls12_suite = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
    if lists_tls12_suite && !has_tls12_suite {
        return Err(TlsError::NoCipherSuite);
    }
    Ok(provider)
}

/// Reads revocation lists in PEM, or one in DER. rustls's own reader would refuse the lists of version 1 that
/// `openssl ca` makes.
fn read_revoked_serials(path: &Path) -> Result<HashSet<Vec<u8>>, RevocationListError> {
    let bytes = std::fs::read(path)?;
    let pem = keelson_tls::normalize_pem(&bytes);
    let mut lists = CertificateRevocationListDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>()?;
    if lists.is_empty() {
        lists.push(bytes.into());
    }

    let mut serials = HashSet::new();
    for der in lists {
        let (_, list) = x509_parser::parse_x509_crl(&der).map_err(|_| RevocationListError::Malformed)?;
        serials.extend(list.iter_revoked_certificates().map(|revoked| revoked.serial().to_bytes_be()));
    }
    Ok(serials)
}

fn read_identity(files: &IdentityFiles) -> Result<Arc<SingleCertAndKey>, TlsError> {
    Ok(Arc::new(keelson_tls::read_identity(&files.cert, &files.key)?.into()))
}

/// Generates a key, and a certificate for `hosts` and `localhost`. Neither is ever written to the disk.
fn self_signed_identity(hosts: &[String]) -> Result<Arc<SingleCertAndKey>, TlsError> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let names = [hosts, &["localhost".into()]].concat();
    let certificate = rcgen::CertificateParams::new(names)?.self_signed(&key)?;
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    Ok(Arc::new(keelson_tls::identity(vec![certificate.into()], key.into())?.into()))
}
