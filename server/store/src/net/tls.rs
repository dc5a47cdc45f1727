//! TLS handshakes for one side of the member: its clients, or its peers.
//!
//! Every new connection checks whether the certificates' files have changed, and loads them again if so. Certificates
//! can therefore be renewed without a restart. Connections that are already open are not checked again.

use std::io;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use keelson_settings::{self as settings, Address, Url};
use keelson_tls::{Certificate, Malformed};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::tls_config::Configs;
use super::{Accepted, Stream, socket};
use crate::Error;

/// Accepts and dials connections under one set of TLS settings. Those for a URL without TLS pass through unchanged.
pub(crate) struct Tls {
    settings: settings::Tls,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    /// The files as they were just before the last attempt to load them, whether or not that succeeded.
    versions: Vec<Option<FileVersion>>,
    /// From the last attempt that succeeded. `None` until it is needed, if the settings name no certificate at all.
    configs: Option<Configs>,
}

/// A caller whose handshake has succeeded.
pub(crate) struct Authenticated {
    pub stream: Stream,
    /// The common name in the caller's certificate, if the settings make such names users.
    pub certificate_name: Option<Arc<str>>,
}

/// Why the other end is refused although its chain leads to a trusted authority.
#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the certificate {serial} is revoked")]
    Revoked { serial: String },
    #[error("the common name {0:?} is not allowed")]
    CommonName(Option<String>),
    #[error("the certificate is for none of the allowed host names")]
    Hostname,
    #[error("the certificate is not for the caller's address, {0}")]
    CallerAddress(IpAddr),
}

impl Tls {
    /// Loads the files for the first time, so that a mistake in them stops the start.
    pub fn new(settings: &settings::Tls) -> Result<Self, Error> {
        let versions = file_versions(settings);
        let is_used = settings.identity.is_some() || settings.self_signed || settings.trusted_ca.is_some();
        let configs = if is_used { Some(Configs::load(settings)?) } else { None };
        Ok(Self { settings: settings.clone(), loaded: Mutex::new(Loaded { versions, configs }) })
    }

    /// Ties a connection to the calling runtime, and does the server's handshake if its listener has TLS.
    pub async fn accept(&self, accepted: Accepted) -> io::Result<Authenticated> {
        let Accepted { from, secure, .. } = accepted;
        let stream = accepted.into_stream()?;
        if !secure {
            return Ok(Authenticated { stream, certificate_name: None });
        }

        let configs = self.current_configs()?;
        let config = configs.server.clone().ok_or_else(|| io::Error::other("there is no certificate to serve"))?;
        let stream = TlsAcceptor::from(config).accept(stream).await?;
        let (_, session) = stream.get_ref();
        let common_name =
            self.check_chain(session.peer_certificates(), &configs, from).await.map_err(io::Error::other)?;
        let certificate_name = if self.settings.client_cert_auth { common_name } else { None };
        Ok(Authenticated { stream: Box::new(stream), certificate_name })
    }

    /// Connects to another member. A certificate that is refused gives an error of the kind `InvalidData`.
    pub async fn dial(&self, url: &Url) -> io::Result<Stream> {
        let stream = socket::dial(&url.address).await?;
        if !url.secure {
            return Ok(stream);
        }

        let host = match &url.address {
            Address::Tcp { host, .. } => host,
            Address::Unix(_) => "localhost",
        };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let configs = self.current_configs()?;
        let stream = TlsConnector::from(configs.client.clone()).connect(name, stream).await?;
        // The Raft log goes to whoever is dialled, so refusing a member only when it calls would not be enough.
        let (_, session) = stream.get_ref();
        self.check_chain(session.peer_certificates(), &configs, None)
            .await
            .map_err(|rejection| io::Error::new(io::ErrorKind::InvalidData, rejection))?;
        Ok(Box::new(stream))
    }

    /// The configurations for a new connection, loaded again if any file has changed.
    fn current_configs(&self) -> io::Result<Configs> {
        let versions = file_versions(&self.settings);
        let mut loaded = self.loaded.lock();
        if loaded.versions != versions || loaded.configs.is_none() {
            loaded.versions = versions;
            match Configs::load(&self.settings) {
                Ok(configs) => {
                    tracing::info!("loaded the certificates again");
                    loaded.configs = Some(configs);
                }
                // A certificate and its key are rarely replaced in the same instant.
                Err(error) => tracing::warn!(%error, "keeping the certificates from before"),
            }
        }
        loaded.configs.clone().ok_or_else(|| io::Error::other("TLS is not set up"))
    }

    /// Applies the settings' further limits to a chain that the handshake has verified. Returns the common name of the
    /// leaf. `from` is the address of a caller, and `None` for a member that was dialled.
    async fn check_chain(
        &self,
        chain: Option<&[CertificateDer<'_>]>,
        configs: &Configs,
        from: Option<IpAddr>,
    ) -> Result<Option<Arc<str>>, Rejection> {
        let chain = chain.unwrap_or_default().iter().map(|der| Certificate::parse(der));
        let chain = chain.collect::<Result<Vec<_>, _>>()?;
        let Some(leaf) = chain.first() else { return Ok(None) };
        if let Some(revoked) = chain.iter().find(|certificate| configs.revoked_serials.contains(certificate.serial())) {
            let serial = revoked.serial().iter().map(|byte| format!("{byte:02x}")).collect();
            return Err(Rejection::Revoked { serial });
        }

        let settings::Tls { allowed_common_names, allowed_hostnames, checks_address, .. } = &self.settings;
        let common_name = leaf.common_name();
        let has_allowed_name = allowed_common_names.iter().any(|allowed| Some(allowed.as_str()) == common_name);
        if !allowed_common_names.is_empty() && !has_allowed_name {
            return Err(Rejection::CommonName(common_name.map(String::from)));
        }
        if !allowed_hostnames.is_empty() && !allowed_hostnames.iter().any(|host| leaf.matches_host(host)) {
            return Err(Rejection::Hostname);
        }
        if *checks_address
            && let Some(from) = from
            && !allows_address(leaf, from).await
        {
            return Err(Rejection::CallerAddress(from));
        }
        Ok(common_name.map(Arc::from))
    }
}

/// Whether a certificate lists `address`, or a DNS name that resolves to that address, or no host at all.
async fn allows_address(certificate: &Certificate, address: IpAddr) -> bool {
    if certificate.matches_host(&address.to_string()) {
        return true;
    }
    for host in certificate.dns_names() {
        // A wildcard cannot be resolved, and allows any address.
        if host.starts_with("*.") {
            return true;
        }
        if let Ok(mut resolved) = tokio::net::lookup_host((host.as_str(), 0)).await
            && resolved.any(|resolved| resolved.ip() == address)
        {
            return true;
        }
    }
    certificate.dns_names().is_empty() && certificate.addresses().is_empty()
}

/// Enough of a file's metadata to tell that the file was rewritten or replaced.
#[derive(PartialEq)]
struct FileVersion {
    inode: u64,
    len: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            len: metadata.len(),
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
        })
    }
}

/// The version of each file that the settings name, or `None` for a file that is missing.
fn file_versions(settings: &settings::Tls) -> Vec<Option<FileVersion>> {
    let identities = settings.identity.iter().chain(&settings.dial_identity);
    let paths = identities
        .flat_map(|files| [&files.cert, &files.key])
        .chain(&settings.trusted_ca)
        .chain(&settings.crl);
    paths.map(|path| FileVersion::of(path)).collect()
}

#[cfg(test)]
mod tests {

    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    use super::*;

    /// Writes `ca.crt`, a certificate and a key for each name, and `crl.der`, which revokes the last of them.
    fn make_pki(folder: &Path, names: &[&str]) {
        let params = |name: &str, serial: u64| {
            let mut params = CertificateParams::new(["127.0.0.1".into(), "localhost".into()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params.serial_number = Some(serial.into());
            params
        };
        let mut authority = params("ca", 1000);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(folder.join("ca.crt"), authority.pem()).unwrap();
        for (serial, name) in (1..).zip(names) {
            let key = KeyPair::generate().unwrap();
            let certificate = params(name, serial).signed_by(&key, &authority).unwrap();
            std::fs::write(folder.join(format!("{name}.crt")), certificate.pem()).unwrap();
            std::fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        let long_ago = rcgen::date_time_ymd(2020, 1, 1);
        let revoked = rcgen::RevokedCertParams {
            serial_number: (names.len() as u64).into(),
            revocation_time: long_ago,
            reason_code: None,
            invalidity_date: None,
        };
        let list = rcgen::CertificateRevocationListParams {
            this_update: long_ago,
            next_update: rcgen::date_time_ymd(2021, 1, 1),
            crl_number: 1u64.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: rcgen::KeyIdMethod::Sha256,
        };
        std::fs::write(folder.join("crl.der"), list.signed_by(&authority).unwrap().der()).unwrap();
    }

    /// Makes one connection. Returns the caller's result and then the callee's, with errors as their texts.
    async fn connect(caller: &settings::Tls, callee: &settings::Tls) -> [Result<(), String>; 2] {
        let listener = socket::bind(&["https://127.0.0.1:0".parse().unwrap()]).unwrap().remove(0);
        let url = listener.bound_url.clone();
        let (sender, mut callers) = tokio::sync::mpsc::channel(1);
        tokio::spawn(listener.run(keelson_listen::Callers::Peers, move |accepted, _| drop(sender.try_send(accepted))));
        let caller = Tls::new(caller).unwrap();
        let callee = Tls::new(callee).unwrap();
        let (dialled, accepted) =
            tokio::join!(caller.dial(&url), async { callee.accept(callers.recv().await.unwrap()).await });
        [dialled.map(drop), accepted.map(drop)].map(|result| result.map_err(|error| error.to_string()))
    }

    #[tokio::test]
    async fn a_member_that_is_not_allowed_or_is_revoked_is_neither_accepted_nor_dialled() {
        let pki = std::env::temp_dir().join(format!("keelson-pki-{:x}", crate::random::id()));
        std::fs::create_dir(&pki).unwrap();
        make_pki(&pki, &["member", "other", "revoked"]);
        let lenient = |name: &str| settings::Tls {
            identity: Some(settings::IdentityFiles {
                cert: pki.join(format!("{name}.crt")),
                key: pki.join(format!("{name}.key")),
            }),
            trusted_ca: Some(pki.join("ca.crt")),
            min_version: settings::TlsVersion::Tls12,
            max_version: settings::TlsVersion::Tls13,
            ..Default::default()
        };
        let allowed_common_names = vec!["member".into(), "revoked".into()];
        let strict = settings::Tls { allowed_common_names, crl: Some(pki.join("crl.der")), ..lenient("member") };
        assert_eq!(connect(&strict, &strict).await, [Ok(()), Ok(())]);
        for (name, cause) in [("other", "is not allowed"), ("revoked", "is revoked")] {
            assert!(connect(&strict, &lenient(name)).await[0].as_ref().unwrap_err().contains(cause));
            assert!(connect(&lenient(name), &strict).await[1].as_ref().unwrap_err().contains(cause));
        }
        std::fs::remove_dir_all(pki).unwrap();
    }
}
