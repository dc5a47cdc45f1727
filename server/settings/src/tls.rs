//! The settings of TLS, which etcd has twice: once for clients and once for peers.

use std::path::PathBuf;

use crate::values::Values;
use crate::{Address, Error, Url};

/// TLS for clients, or for peers.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// The certificate that this member presents, and its key.
    pub identity: Option<IdentityFiles>,
    /// What this member presents when it dials a peer, if that is not `identity`.
    pub dial_identity: Option<IdentityFiles>,
    /// Whether to generate a certificate, and accept any from peers. That encrypts, but proves no identity. It is never
    /// set together with `identity`.
    pub self_signed: bool,
    /// The hosts that this member listens on, which a self-signed certificate names.
    pub hosts: Vec<String>,
    /// If given, the other end must present a certificate from one of the authorities in this file.
    pub trusted_ca: Option<PathBuf>,
    /// Whether the common name in a client's certificate is that client's user.
    pub client_cert_auth: bool,
    /// A file that lists revoked certificates.
    pub crl: Option<PathBuf>,
    /// Unless this is empty, the other end's certificate must have one of these common names.
    pub allowed_common_names: Vec<String>,
    /// Unless this is empty, the other end's certificate must be valid for one of these hosts.
    pub allowed_hostnames: Vec<String>,
    /// Whether a caller's address must be among those that its certificate names.
    pub checks_address: bool,
    /// The oldest version that is allowed.
    pub min_version: TlsVersion,
    /// The newest version that is allowed, which is not older than `min_version`.
    pub max_version: TlsVersion,
    /// Go's names of the suites that TLS 1.2 may use. If it is empty, all are allowed.
    pub cipher_suites: Vec<String>,
}

/// The PEM files of a certificate and of its private key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdentityFiles {
    /// The certificate, followed by any intermediates.
    pub cert: PathBuf,
    /// The key, which must not be encrypted.
    pub key: PathBuf,
}

/// A version of TLS. Later versions compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsVersion {
    /// TLS 1.2.
    Tls12,
    /// TLS 1.3.
    #[default]
    Tls13,
}

const VERSIONS: &[(&str, TlsVersion)] = &[("TLS1.2", TlsVersion::Tls12), ("TLS1.3", TlsVersion::Tls13)];

impl Tls {
    /// Reads the settings for the client URLs in `listen_urls`.
    pub(crate) fn for_clients(values: &Values, listen_urls: &[Url]) -> Result<Self, Error> {
        const PREFIX: &str = "";
        let common = Self::read_common(values, PREFIX, listen_urls)?;
        let tls = Self {
            crl: values.path("client-crl-file"),
            allowed_hostnames: values.list("client-cert-allowed-hostname"),
            ..common
        };
        tls.validate(PREFIX, listen_urls)?;
        Ok(tls)
    }

    /// Reads the settings for the peer URLs in `listen_urls`, and for dialling peers.
    pub(crate) fn for_peers(values: &Values, listen_urls: &[Url]) -> Result<Self, Error> {
        const PREFIX: &str = "peer-";
        let common = Self::read_common(values, PREFIX, listen_urls)?;
        let tls = Self {
            crl: values.path("peer-crl-file"),
            allowed_hostnames: values.list("peer-cert-allowed-hostname"),
            allowed_common_names: values.list("peer-cert-allowed-cn"),
            dial_identity: read_identity(values, "peer-client-")?,
            checks_address: !values.switch("peer-skip-client-san-verification")?,
            ..common
        };
        tls.validate(PREFIX, listen_urls)?;
        Ok(tls)
    }

    /// Reads the flags that clients and peers share, and those whose names differ only in `prefix`.
    fn read_common(values: &Values, prefix: &'static str, listen_urls: &[Url]) -> Result<Self, Error> {
        let identity = read_identity(values, prefix)?;
        let auto_tls = values.switch(&format!("{prefix}auto-tls"))?;
        let hosts = listen_urls.iter().filter_map(|url| match &url.address {
            Address::Tcp { host, .. } => Some(host.clone()),
            Address::Unix(_) => None,
        });
        Ok(Self {
            self_signed: auto_tls && identity.is_none(),
            identity,
            hosts: hosts.collect(),
            trusted_ca: values.path(&format!("{prefix}trusted-ca-file")),
            client_cert_auth: values.switch(&format!("{prefix}client-cert-auth"))?,
            min_version: values.choice("tls-min-version", VERSIONS)?,
            max_version: values.choice("tls-max-version", VERSIONS)?,
            cipher_suites: read_cipher_suites(values)?,
            ..Self::default()
        })
    }

    /// Checks that the settings agree with each other, and are enough to serve `listen_urls`.
    fn validate(&self, prefix: &'static str, listen_urls: &[Url]) -> Result<(), Error> {
        if self.min_version > self.max_version {
            return Err(Error::NoTlsVersion);
        }
        let Some(secure_url) = listen_urls.iter().find(|url| url.secure) else {
            return Ok(());
        };
        if self.identity.is_none() && !self.self_signed {
            return Err(Error::NoCertificate { url: secure_url.clone(), prefix });
        }
        let checks_certificates = self.client_cert_auth
            || self.crl.is_some()
            || !self.allowed_hostnames.is_empty()
            || !self.allowed_common_names.is_empty();
        if checks_certificates && self.trusted_ca.is_none() {
            return Err(Error::NoAuthority { prefix });
        }
        Ok(())
    }
}

fn read_identity(values: &Values, prefix: &'static str) -> Result<Option<IdentityFiles>, Error> {
    let cert = values.path(&format!("{prefix}cert-file"));
    let key = values.path(&format!("{prefix}key-file"));
    match (cert, key) {
        (Some(cert), Some(key)) => Ok(Some(IdentityFiles { cert, key })),
        (None, None) => Ok(None),
        _ => Err(Error::UnpairedCertificate { prefix }),
    }
}

/// Checks only the form of each name, since a list written for etcd may have suites that rustls lacks.
fn read_cipher_suites(values: &Values) -> Result<Vec<String>, Error> {
    let names = values.list("cipher-suites");
    for name in &names {
        let is_go_name = name.starts_with("TLS_") && (name.contains("_SHA") || name.ends_with("_POLY1305"));
        if !is_go_name {
            return Err(Error::InvalidCipherSuite(name.clone()));
        }
    }
    Ok(names)
}
