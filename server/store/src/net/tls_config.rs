//! From the TLS settings and their files to rustls's configurations.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelson_settings::Tls;
use keelson_tls::{ClientVerifier, ServerVerifier, WithoutAuthority, normalize_pem, provider, read_authorities};
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig, version};

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(super) struct Configs {
    pub server: Option<Arc<ServerConfig>>,
    pub client: Arc<ClientConfig>,
    /// Serial numbers.
    pub revoked: Arc<HashSet<Vec<u8>>>,
}

impl Configs {
    pub fn load(settings: &Tls) -> Result<Self, Failure> {
        let provider = Arc::new(with_suites(&settings.cipher_suites)?);
        let allowed = |(minor, _): &(u8, _)| (settings.min_version..=settings.max_version).contains(minor);
        let versions: Vec<_> = [(2, &version::TLS12), (3, &version::TLS13)]
            .into_iter()
            .filter(allowed)
            .map(|each| each.1)
            .collect();
        let roots = settings.trusted_ca.as_deref().map(read_authorities).transpose()?.map(Arc::new);
        let revoked = settings.crl.as_deref().map(read_revocations).transpose()?.unwrap_or_default();
        let own = match &settings.identity {
            Some(files) => Some(read_identity(files)?),
            None => settings.self_signed.then(|| made_up(&settings.hosts)).transpose()?,
        };

        let server = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;
        let server = match &roots {
            Some(roots) => server.with_client_cert_verifier(Arc::new(ClientVerifier::requiring(roots.clone()))),
            None => server.with_no_client_auth(),
        };
        let server = own.clone().map(|own| {
            let mut config = server.with_cert_resolver(own);
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            if roots.is_some() {
                // A resumed session skips the verifier, and so would outlive the client's certificate.
                config.session_storage = Arc::new(NoServerSessionStorage {});
                config.send_tls13_tickets = 0;
            }
            Arc::new(config)
        });

        let verifier: Arc<dyn ServerCertVerifier> = match roots {
            Some(roots) => Arc::new(ServerVerifier::Given(roots)),
            // `--peer-auto-tls` takes any certificate, and otherwise none is taken.
            None if settings.self_signed => Arc::new(WithoutAuthority::AcceptAny),
            None => Arc::new(WithoutAuthority::Refuse("a member's certificate needs --peer-trusted-ca-file")),
        };
        let dialling = settings.dial_identity.as_ref().map(read_identity).transpose()?;
        let client = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
        let client = client.dangerous().with_custom_certificate_verifier(verifier);
        let mut client = match dialling.or(own) {
            Some(identity) => client.with_client_cert_resolver(identity),
            None => client.with_no_client_auth(),
        };
        client.resumption = Resumption::disabled();
        Ok(Self { server, client: Arc::new(client), revoked: Arc::new(revoked) })
    }
}

/// As in Go, the list limits only TLS 1.2. Weak suites that rustls lacks may be listed, if one that it has is too.
fn with_suites(names: &[String]) -> Result<CryptoProvider, Failure> {
    let mut provider = CryptoProvider::clone(&provider());
    if !names.is_empty() {
        let listed =
            |name: &str| names.iter().any(|each| each == name || Some(each.as_str()) == name.strip_suffix("_SHA256"));
        provider
            .cipher_suites
            .retain(|suite| suite.tls13().is_some() || suite.suite().as_str().is_some_and(listed));
        if provider.cipher_suites.iter().all(|suite| suite.tls13().is_some())
            && names.iter().any(|name| name.contains("WITH"))
        {
            return Err(
                "--cipher-suites lists no suite with ECDHE and GCM or ChaCha20, which are all that there are".into()
            );
        }
    }
    Ok(provider)
}

fn in_file(path: &Path, cause: impl std::fmt::Display) -> Failure {
    format!("{}: {cause}", path.display()).into()
}

/// The serial numbers in a file of PEM or DER. rustls would refuse the version 1 lists that `openssl ca` makes.
fn read_revocations(path: &Path) -> Result<HashSet<Vec<u8>>, Failure> {
    let bytes = std::fs::read(path).map_err(|error| in_file(path, error))?;
    let lists: Result<Vec<_>, _> = CertificateRevocationListDer::pem_slice_iter(&normalize_pem(&bytes)).collect();
    let lists = lists.map_err(|error| in_file(path, error))?;
    let mut serials = HashSet::new();
    for der in if lists.is_empty() { vec![bytes.into()] } else { lists } {
        let (_, list) = x509_parser::parse_x509_crl(&der).map_err(|_| in_file(path, "is not a revocation list"))?;
        serials.extend(list.iter_revoked_certificates().map(|each| each.serial().to_bytes_be()));
    }
    Ok(serials)
}

fn read_identity((cert, key): &(PathBuf, PathBuf)) -> Result<Arc<SingleCertAndKey>, Failure> {
    Ok(Arc::new(keelson_tls::read_identity(cert, key)?.into()))
}

fn made_up(hosts: &[String]) -> Result<Arc<SingleCertAndKey>, Failure> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = rcgen::CertificateParams::new([hosts, &["localhost".into()]].concat())?.self_signed(&key)?;
    Ok(Arc::new(keelson_tls::identity(vec![certificate.into()], key.serialize_der().try_into()?)?.into()))
}
